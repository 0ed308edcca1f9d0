//! Times a request through the C functions beside the same one through `sampan::predictor`.
//!
//! `cargo bench --package sampan-c`

use std::ffi::{CStr, c_char, c_void};
use std::hint::black_box;
use std::time::Instant;

use sampan::predictor::{Config, ModelSource, Predictor};
use sampan::{Files, Options, RunOptions, Tensor};
use sampan_c as _;

const MODEL: &CStr = c"../../examples/tiny-ernie-crf";
const INPUT_NAMES: [&CStr; 3] = [c"input_ids", c"token_type_ids", c"lengths"];
const OUTPUT_NAME: &CStr = c"fetch_name_1";
const ROUND_COUNT: usize = 2001;

unsafe extern "C" {
    fn PD_ConfigCreate() -> *mut c_void;
    fn PD_ConfigSetModelDir(config: *mut c_void, directory: *const c_char);
    fn PD_PredictorCreate(config: *mut c_void) -> *mut c_void;
    fn PD_PredictorGetInputHandle(predictor: *mut c_void, name: *const c_char) -> *mut c_void;
    fn PD_PredictorGetOutputHandle(predictor: *mut c_void, name: *const c_char) -> *mut c_void;
    fn PD_PredictorRun(predictor: *mut c_void) -> i8;
    fn PD_TensorReshape(tensor: *mut c_void, rank: usize, shape: *const i32);
    fn PD_TensorCopyFromCpuInt64(tensor: *mut c_void, data: *const i64);
    fn PD_TensorCopyToCpuInt64(tensor: *mut c_void, data: *mut i64);
}

type Request = [(Vec<usize>, Vec<i64>); 3];

fn create_c_caller() -> impl Fn(&Request) -> Vec<i64> {
    // SAFETY: the strings end in NUL, and the handles are never destroyed.
    let (predictor, inputs, output) = unsafe {
        let config = PD_ConfigCreate();
        PD_ConfigSetModelDir(config, MODEL.as_ptr());
        let predictor = PD_PredictorCreate(config);
        let inputs = INPUT_NAMES.map(|name| PD_PredictorGetInputHandle(predictor, name.as_ptr()));
        (
            predictor,
            inputs,
            PD_PredictorGetOutputHandle(predictor, OUTPUT_NAME.as_ptr()),
        )
    };
    move |request| {
        let mut tags = vec![0; request[0].1.len()];
        // SAFETY: each input has the size of its shape, and there is a tag for each id.
        unsafe {
            for (&input, (shape, data)) in inputs.iter().zip(request) {
                let sizes = [shape[0] as i32, shape[shape.len() - 1] as i32];
                PD_TensorReshape(input, shape.len(), sizes.as_ptr());
                PD_TensorCopyFromCpuInt64(input, data.as_ptr());
            }
            assert_eq!(PD_PredictorRun(predictor), 1);
            PD_TensorCopyToCpuInt64(output, tags.as_mut_ptr());
        }
        tags
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let call_c = create_c_caller();
    let source = ModelSource::Files(Files::find(MODEL.to_str()?.as_ref())?);
    let mut predictor = Predictor::load(&Config {
        source,
        options: Options::default(),
    })?;
    let inputs =
        INPUT_NAMES.map(|name| predictor.get_input_handle(&name.to_string_lossy()).unwrap());
    let output = predictor.get_output_handle(OUTPUT_NAME.to_str()?)?;
    let mut call_rust = |request: &Request| {
        for (&input, (shape, data)) in inputs.iter().zip(request) {
            predictor.set_data(input, Tensor::new(shape, data.clone()).unwrap());
        }
        predictor.run(&RunOptions::default()).unwrap();
        predictor.get_data(output).unwrap().to_vec::<i64>().unwrap()
    };
    for (batch_size, length) in [(1, 1), (1, 19), (13, 57)] {
        let request = [
            (vec![batch_size, length], vec![7; batch_size * length]),
            (vec![batch_size, length], vec![0; batch_size * length]),
            (vec![batch_size], vec![length as i64; batch_size]),
        ];
        assert_eq!(call_c(&request), call_rust(&request));
        let mut durations = [Vec::new(), Vec::new()];
        for index in 0..2 * ROUND_COUNT {
            let start = Instant::now();
            black_box(if index % 2 == 0 {
                call_c(&request)
            } else {
                call_rust(&request)
            });
            durations[index % 2].push(start.elapsed());
        }
        let [c, rust] = durations.map(|mut times| *times.select_nth_unstable(ROUND_COUNT / 2).1);
        println!("{batch_size}x{length}: C {c:.1?}, Rust {rust:.1?}");
    }
    Ok(())
}
