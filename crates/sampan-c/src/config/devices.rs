//! The functions that request a device, or a precision of Paddle's engines.

use std::ffi::c_char;

use super::{PD_Config, Switch, get_switch, read_config, set_switch, update_config};
use crate::boundary::borrow_string;
use crate::types::{PD_Bool, PD_PrecisionType};

/// Runs on an NVIDIA GPU. `PD_PRECISION_HALF` is the precision "fast".
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableUseGpu(
    pd_config: Option<&mut PD_Config>,
    memory_pool_init_size_mb: u64,
    device_id: i32,
    precision_mode: PD_PrecisionType,
) {
    update_config(pd_config, |config| {
        config.set_switch(Switch::Gpu, true);
        config.gpu_pool_megabytes = memory_pool_init_size_mb;
        config.gpu_index = device_id;
        config.gpu_precision = precision_mode;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigDisableGpu(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::Gpu, false)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigUseGpu(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Gpu)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigGpuDeviceId(pd_config: Option<&PD_Config>) -> i32 {
    read_config(pd_config, |config| config.gpu_index)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigMemoryPoolInitSizeMb(pd_config: Option<&PD_Config>) -> i32 {
    read_config(pd_config, |config| {
        config.gpu_pool_megabytes.try_into().unwrap_or(i32::MAX)
    })
}

/// Returns 0, since no memory is reserved in advance.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigFractionOfGpuMemoryForPool(pd_config: Option<&PD_Config>) -> f32 {
    read_config(pd_config, |_| 0.0)
}

/// Does nothing in float32, and is refused in another precision.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableTensorRtEngine(
    pd_config: Option<&mut PD_Config>,
    _workspace_size: i64,
    _max_batch_size: i32,
    _min_subgraph_size: i32,
    precision: PD_PrecisionType,
    _use_static: PD_Bool,
    _use_calib_mode: PD_Bool,
) {
    update_config(pd_config, |config| {
        config.set_switch(Switch::TensorRt, true);
        config.engine_precision = precision;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigTensorRtEngineEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::TensorRt)
}

/// Does nothing in float32, and is refused in another precision.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableLiteEngine(
    pd_config: Option<&mut PD_Config>,
    precision: PD_PrecisionType,
    _zero_copy: PD_Bool,
    _pass_count: usize,
    _passes: *mut *const c_char,
    _op_count: usize,
    _ops: *mut *const c_char,
) {
    update_config(pd_config, |config| {
        config.set_switch(Switch::Lite, true);
        config.engine_precision = precision;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigLiteEngineEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Lite)
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableXpu(
    pd_config: Option<&mut PD_Config>,
    _l3_workspace_size: i32,
    _locked: PD_Bool,
    _autotune: PD_Bool,
    _autotune_file: *const c_char,
    _precision: *const c_char,
    _adaptive_seqlen: PD_Bool,
    _enable_multi_stream: PD_Bool,
) {
    set_switch(pd_config, Switch::Xpu, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigUseXpu(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Xpu)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigXpuDeviceId(pd_config: Option<&PD_Config>) -> i32 {
    read_config(pd_config, |config| config.other_device_index)
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableNpu(pd_config: Option<&mut PD_Config>, device_id: i32) {
    update_config(pd_config, |config| {
        config.set_switch(Switch::Npu, true);
        config.other_device_index = device_id;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigUseNpu(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Npu)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigNpuDeviceId(pd_config: Option<&PD_Config>) -> i32 {
    read_config(pd_config, |config| config.other_device_index)
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigEnableCustomDevice(
    pd_config: Option<&mut PD_Config>,
    device_type: *mut c_char,
    device_id: i32,
    _precision: PD_PrecisionType,
) {
    update_config(pd_config, |config| {
        config.set_switch(Switch::CustomDevice, true);
        config.other_device_index = device_id;
        // SAFETY: `device_type` is null or a string, by the crate's contract.
        config.custom_device_type =
            unsafe { borrow_string(device_type, "device_type") }?.to_owned();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigUseCustomDevice(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::CustomDevice)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigCustomDeviceId(pd_config: Option<&PD_Config>) -> i32 {
    read_config(pd_config, |config| config.other_device_index)
}

/// Release the result with `free`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigCustomDeviceType(pd_config: Option<&PD_Config>) -> *mut c_char {
    read_config(pd_config, |config| {
        // SAFETY: the argument is a string.
        unsafe { libc::strdup(config.custom_device_type.as_ptr()) }
    })
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableOnednnBfloat16(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::OnednnBfloat16, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigOnednnBfloat16Enabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::OnednnBfloat16)
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableMkldnnBfloat16(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::OnednnBfloat16, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigMkldnnBfloat16Enabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::OnednnBfloat16)
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableOnednnInt8(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::OnednnInt8, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigOnednnInt8Enabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::OnednnInt8)
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableMkldnnInt8(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::OnednnInt8, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigMkldnnInt8Enabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::OnednnInt8)
}

/// `PD_PredictorCreate` refuses this.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableMkldnnQuantizer(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::OnednnInt8, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigMkldnnQuantizerEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::OnednnInt8)
}
