//! `PD_Config`, and how it becomes a model.

mod devices;
mod model;
mod tuning;

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::num::NonZeroUsize;
use std::path::Path;

use sampan::predictor::{Config, ModelSource};
use sampan::{Device, Files, Model, Options, Precision};

use crate::arrays::PD_Cstr;
use crate::boundary::{Result, borrow_string, guard_call, require_handle};
use crate::types::{
    PD_Bool, PD_PRECISION_FLOAT32, PD_PRECISION_HALF, PD_PrecisionType, get_precision_name,
};

/// A setting that is on or off, and that a getter reports.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Switch {
    Cudnn,
    CustomDevice,
    FcPaddingDisabled,
    GlogInfoDisabled,
    Gpu,
    GpuMultiStream,
    Invalid,
    IrOptimDisabled,
    Lite,
    MemoryOptim,
    NewExecutor,
    NewIr,
    Npu,
    Onednn,
    OnednnBfloat16,
    OnednnInt8,
    OnnxRuntime,
    Profile,
    ShapeRangeCollection,
    TensorRt,
    TensorRtBuildAtRuntime,
    TensorRtDla,
    TensorRtDynamicShape,
    TensorRtOss,
    TensorRtTunedShape,
    Xpu,
}

/// The location of a model and the options to run it with. Switches that only tune Paddle's internals are
/// accepted and reported, and do nothing. A request that sampan cannot meet fails `PD_PredictorCreate`.
#[derive(Default)]
pub struct PD_Config {
    model_directory: CString,
    program_file: CString,
    weights_file: CString,
    /// The contents of the program file and the weights file.
    buffers: Option<[Vec<u8>; 2]>,
    thread_count: Option<NonZeroUsize>,
    precision: Precision,
    gpu_index: i32,
    gpu_precision: PD_PrecisionType,
    gpu_pool_megabytes: u64,
    /// The precision that was requested of TensorRT or Paddle Lite.
    engine_precision: PD_PrecisionType,
    other_device_index: i32,
    custom_device_type: CString,
    shape_range_path: CString,
    passes: Vec<CString>,
    switches: BTreeSet<Switch>,
    /// Why a setter failed. Setters return nothing, so loading reports it too.
    failure: Option<String>,
}

fn convert_path(path: &CStr) -> Result<&Path> {
    cfg_select! {
        unix => Ok(Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes()))),
        _ => Ok(Path::new(path.to_str().map_err(|_| format!("the path {path:?} is not UTF-8"))?)),
    }
}

impl PD_Config {
    fn set_switch(&mut self, switch: Switch, is_on: bool) {
        if is_on {
            self.switches.insert(switch);
        } else {
            self.switches.remove(&switch);
        }
    }

    fn find_source(&self) -> Result<ModelSource<'_>> {
        if let Some([program, weights]) = &self.buffers {
            return Ok(ModelSource::Memory {
                program: program.into(),
                weights: weights.into(),
            });
        }
        let (program, weights) = (
            convert_path(&self.program_file)?,
            convert_path(&self.weights_file)?,
        );
        let files = match (self.program_file.is_empty(), self.weights_file.is_empty()) {
            (true, _) if self.model_directory.is_empty() => {
                return Err("the config has no model; call PD_ConfigSetModel".into());
            }
            (true, _) => Files::find(convert_path(&self.model_directory)?)?,
            (false, true) => Files::find(program)?,
            (false, false) if program.is_dir() => Files::find(&program.join(weights))?,
            (false, false) => Files {
                program: program.into(),
                weights: weights.into(),
            },
        };
        Ok(ModelSource::Files(files))
    }

    fn create_options(&self) -> Result<Options> {
        for (switch, message) in [
            (Switch::Invalid, "the config was marked as invalid"),
            (Switch::Xpu, "sampan does not have an XPU back end"),
            (Switch::Npu, "sampan does not have an NPU back end"),
            (
                Switch::CustomDevice,
                "sampan does not have back ends for custom devices",
            ),
            (
                Switch::OnednnInt8,
                "sampan does not have oneDNN's calibrated int8; try sampan_config_set_precision with \"int8\"",
            ),
            (
                Switch::OnednnBfloat16,
                "sampan does not have bf16; try sampan_config_set_precision with \"fast\"",
            ),
        ] {
            if self.switches.contains(&switch) {
                return Err(message.into());
            }
        }
        let make_precision_error = |precision, context| {
            format!(
                "sampan does not have {} precision {context}",
                get_precision_name(precision)
            )
            .into()
        };
        if self.engine_precision != PD_PRECISION_FLOAT32 {
            return Err(make_precision_error(
                self.engine_precision,
                "with TensorRT or Paddle Lite",
            ));
        }
        let mut options = Options {
            threads: self.thread_count,
            precision: self.precision,
            ..Options::default()
        };
        if self.switches.contains(&Switch::Gpu) {
            let index = u16::try_from(self.gpu_index)
                .map_err(|_| format!("there is no GPU {}", self.gpu_index))?;
            options.device = Device::Cuda(index);
            match self.gpu_precision {
                PD_PRECISION_FLOAT32 => {}
                PD_PRECISION_HALF => options.precision = Precision::Fast,
                other => return Err(make_precision_error(other, "on a GPU")),
            }
        }
        Ok(options)
    }

    pub fn load_model(&self) -> Result<Model> {
        if let Some(cause) = &self.failure {
            return Err(format!("a call on the config failed: {cause}").into());
        }
        let config = Config {
            options: self.create_options()?,
            source: self.find_source()?,
        };
        Ok(config.load_model()?)
    }
}

fn read_config<T: Default>(config: Option<&PD_Config>, read: impl FnOnce(&PD_Config) -> T) -> T {
    guard_call(|| Ok(read(require_handle(config, "pd_config")?)))
}

fn update_config(
    config: Option<&mut PD_Config>,
    update: impl FnOnce(&mut PD_Config) -> Result<()>,
) {
    guard_call(|| {
        let config = require_handle(config, "pd_config")?;
        update(config).inspect_err(|cause| config.failure = Some(cause.to_string()))
    })
}

fn get_switch(config: Option<&PD_Config>, switch: Switch) -> PD_Bool {
    read_config(config, |config| config.switches.contains(&switch).into())
}

fn set_switch(config: Option<&mut PD_Config>, switch: Switch, is_on: bool) {
    update_config(config, |config| {
        config.set_switch(switch, is_on);
        Ok(())
    })
}

fn ignore_setting(config: Option<&mut PD_Config>) {
    update_config(config, |_| Ok(()))
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigCreate() -> Option<Box<PD_Config>> {
    guard_call(|| Ok(Some(Box::default())))
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigDestroy(pd_config: Option<Box<PD_Config>>) {
    drop(pd_config);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetInvalid(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::Invalid, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigIsValid(pd_config: Option<&PD_Config>) -> PD_Bool {
    read_config(pd_config, |config| {
        (config.failure.is_none() && !config.switches.contains(&Switch::Invalid)).into()
    })
}

/// Describes the settings that sampan acts on.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSummary(pd_config: Option<&PD_Config>) -> Option<Box<PD_Cstr>> {
    read_config(pd_config, |config| {
        let model = match config.find_source() {
            Ok(ModelSource::Files(files)) => files.program.display().to_string(),
            Ok(ModelSource::Memory { .. }) => "in memory".into(),
            Err(cause) => cause.to_string(),
        };
        let options = config
            .create_options()
            .map_or_else(|cause| cause.to_string(), |options| format!("{options:?}"));
        Some(PD_Cstr::new(&format!(
            "model: {model}\noptions: {options}\n"
        )))
    })
}

/// Sets the maximum number of threads in a run. 0, the default, is the process's CPU quota.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetCpuMathLibraryNumThreads(
    pd_config: Option<&mut PD_Config>,
    thread_count: i32,
) {
    update_config(pd_config, |config| {
        let count = usize::try_from(thread_count)
            .map_err(|_| format!("thread_count cannot be negative, got {thread_count}"))?;
        config.thread_count = NonZeroUsize::new(count);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigGetCpuMathLibraryNumThreads(pd_config: Option<&PD_Config>) -> i32 {
    read_config(pd_config, |config| {
        let count = config
            .thread_count
            .or_else(|| std::thread::available_parallelism().ok());
        count.map_or(1, |count| count.get() as i32)
    })
}

/// Chooses the arithmetic of dense layers: "exact", which is the default, "fast" or "int8".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_config_set_precision(
    pd_config: Option<&mut PD_Config>,
    precision: *const c_char,
) {
    update_config(pd_config, |config| {
        // SAFETY: `precision` is null or a string, by the crate's contract.
        config.precision = unsafe { borrow_string(precision, "precision") }?
            .to_string_lossy()
            .parse()?;
        config.gpu_precision = PD_PRECISION_FLOAT32;
        Ok(())
    })
}
