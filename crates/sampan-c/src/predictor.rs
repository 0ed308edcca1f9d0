//! `PD_Predictor`.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, MutexGuard};

use sampan::predictor::Handle;

use crate::arrays::{PD_IOInfo, PD_IOInfos, PD_OneDimArrayCstr};
use crate::boundary::{
    PD_GetLastErrorCode, Result, borrow_string, create_c_string, guard_call, lock, require_handle,
};
use crate::config::PD_Config;
use crate::tensor::PD_Tensor;
use crate::types::PD_Bool;
use crate::value::Value;

/// cbindgen:ignore
pub type Predictor = sampan::predictor::Predictor<Value>;

/// A loaded model with data for each input and output. Calls on one predictor are serialised, so use a clone for
/// each thread. It and its tensors may be destroyed in any order and on any thread.
pub struct PD_Predictor(Arc<Mutex<Predictor>>);

/// Selects either the inputs or the outputs.
struct IoDirection {
    list_names: fn(&Predictor) -> Vec<&str>,
    get_handle: fn(&Predictor, &str) -> sampan::Result<Handle>,
}

impl IoDirection {
    fn count_tensors(&self, predictor: Option<&PD_Predictor>) -> usize {
        guard_call(|| Ok((self.list_names)(&*lock_predictor(predictor)?).len()))
    }

    fn create_names(&self, predictor: Option<&PD_Predictor>) -> Option<Box<PD_OneDimArrayCstr>> {
        guard_call(|| {
            let predictor = lock_predictor(predictor)?;
            Ok(Some(
                (self.list_names)(&predictor)
                    .into_iter()
                    .map(create_c_string)
                    .collect(),
            ))
        })
    }

    fn create_infos(&self, predictor: Option<&PD_Predictor>) -> Option<Box<PD_IOInfos>> {
        guard_call(|| {
            let predictor = lock_predictor(predictor)?;
            let mut infos = Vec::new();
            for name in (self.list_names)(&predictor) {
                infos.push(PD_IOInfo::new(
                    predictor.get_signature((self.get_handle)(&predictor, name)?),
                ));
            }
            Ok(Some(infos.into_iter().collect()))
        })
    }

    /// # Safety
    /// `name` is null or a string.
    unsafe fn create_tensor(
        &self,
        predictor: Option<&PD_Predictor>,
        name: *const c_char,
    ) -> Option<Box<PD_Tensor>> {
        guard_call(|| {
            let predictor = &require_handle(predictor, "pd_predictor")?.0;
            // SAFETY: this is the function's own contract.
            let name = unsafe { borrow_string(name, "name") }?;
            let handle = (self.get_handle)(&lock(predictor), &name.to_string_lossy())?;
            Ok(Some(Box::new(PD_Tensor::new(
                predictor.clone(),
                handle,
                name.to_owned(),
            ))))
        })
    }
}

/// cbindgen:ignore
const INPUTS: IoDirection = IoDirection {
    list_names: Predictor::get_input_names,
    get_handle: Predictor::get_input_handle,
};
/// cbindgen:ignore
const OUTPUTS: IoDirection = IoDirection {
    list_names: Predictor::get_output_names,
    get_handle: Predictor::get_output_handle,
};

fn lock_predictor(predictor: Option<&PD_Predictor>) -> Result<MutexGuard<'_, Predictor>> {
    Ok(lock(&require_handle(predictor, "pd_predictor")?.0))
}

fn wrap_predictor(predictor: Predictor) -> Option<Box<PD_Predictor>> {
    Some(Box::new(PD_Predictor(Arc::new(Mutex::new(predictor)))))
}

fn run_predictor(predictor: &mut Predictor) -> Result<()> {
    let model = predictor.get_model().clone();
    let mut inputs = Vec::new();
    for (index, value) in predictor.begin_run()?.into_iter().enumerate() {
        inputs.push(
            value
                .view()
                .map_err(|cause| format!("input {:?}: {cause}", model.inputs()[index].name))?,
        );
    }
    let outputs = model
        .run_in_order(&inputs)?
        .into_iter()
        .map(Value::from_output);
    predictor.finish_run(outputs.collect::<Result<Vec<_>>>()?);
    Ok(())
}

/// Loads and compiles the model. As since Paddle 2.5, the caller still owns `pd_config`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorCreate(pd_config: Option<&PD_Config>) -> Option<Box<PD_Predictor>> {
    guard_call(|| {
        let model = require_handle(pd_config, "pd_config")?.load_model()?;
        Ok(wrap_predictor(Predictor::new(Arc::new(model))))
    })
}

/// PaddleSharp's form of `PD_PredictorCreate`, which returns `PD_GetLastErrorCode()`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorCreate2(
    pd_config: Option<&PD_Config>,
    out: Option<&mut MaybeUninit<Option<Box<PD_Predictor>>>>,
) -> c_int {
    write_result(out, || PD_PredictorCreate(pd_config))
}

fn write_result<T>(out: Option<&mut MaybeUninit<T>>, call: impl FnOnce() -> T) -> c_int {
    if let Some(out) = guard_call(|| require_handle(out, "out").map(Some)) {
        out.write(call());
    }
    PD_GetLastErrorCode()
}

/// Returns a predictor with no data that shares the weights, and can run in parallel with this one.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorClone(
    pd_predictor: Option<&PD_Predictor>,
) -> Option<Box<PD_Predictor>> {
    guard_call(|| {
        Ok(wrap_predictor(
            lock_predictor(pd_predictor)?.clone_unbound(),
        ))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorDestroy(pd_predictor: Option<Box<PD_Predictor>>) {
    drop(pd_predictor);
}

/// After a failure the outputs have no data, and the predictor can run again.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorRun(pd_predictor: Option<&PD_Predictor>) -> PD_Bool {
    guard_call(|| run_predictor(&mut *lock_predictor(pd_predictor)?).map(|()| 1))
}

/// PaddleSharp's form of `PD_PredictorRun`, which returns `PD_GetLastErrorCode()`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorRun2(
    pd_predictor: Option<&PD_Predictor>,
    out: Option<&mut MaybeUninit<PD_Bool>>,
) -> c_int {
    write_result(out, || PD_PredictorRun(pd_predictor))
}

/// Frees the memory that is cached between runs, and returns its size in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorTryShrinkMemory(pd_predictor: Option<&PD_Predictor>) -> u64 {
    guard_call(|| Ok(lock_predictor(pd_predictor)?.try_shrink_memory() as u64))
}

/// Frees the memory that is cached between runs.
#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorClearIntermediateTensor(pd_predictor: Option<&PD_Predictor>) {
    PD_PredictorTryShrinkMemory(pd_predictor);
}

/// The first line has the version of Paddle's API, which bindings act on. The second has sampan's.
#[unsafe(no_mangle)]
pub extern "C" fn PD_GetVersion() -> *const c_char {
    concat!(
        "version: 3.3.1\nsampan: ",
        env!("CARGO_PKG_VERSION"),
        "\n\0"
    )
    .as_ptr()
    .cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorGetInputNum(pd_predictor: Option<&PD_Predictor>) -> usize {
    INPUTS.count_tensors(pd_predictor)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorGetInputNames(
    pd_predictor: Option<&PD_Predictor>,
) -> Option<Box<PD_OneDimArrayCstr>> {
    INPUTS.create_names(pd_predictor)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorGetInputInfos(
    pd_predictor: Option<&PD_Predictor>,
) -> Option<Box<PD_IOInfos>> {
    INPUTS.create_infos(pd_predictor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_PredictorGetInputHandle(
    pd_predictor: Option<&PD_Predictor>,
    name: *const c_char,
) -> Option<Box<PD_Tensor>> {
    // SAFETY: `name` is null or a string, by the crate's contract.
    unsafe { INPUTS.create_tensor(pd_predictor, name) }
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorGetOutputNum(pd_predictor: Option<&PD_Predictor>) -> usize {
    OUTPUTS.count_tensors(pd_predictor)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorGetOutputNames(
    pd_predictor: Option<&PD_Predictor>,
) -> Option<Box<PD_OneDimArrayCstr>> {
    OUTPUTS.create_names(pd_predictor)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_PredictorGetOutputInfos(
    pd_predictor: Option<&PD_Predictor>,
) -> Option<Box<PD_IOInfos>> {
    OUTPUTS.create_infos(pd_predictor)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_PredictorGetOutputHandle(
    pd_predictor: Option<&PD_Predictor>,
    name: *const c_char,
) -> Option<Box<PD_Tensor>> {
    // SAFETY: `name` is null or a string, by the crate's contract.
    unsafe { OUTPUTS.create_tensor(pd_predictor, name) }
}
