//! The functions that tune Paddle's internals. They cannot change a result, so they are only recorded.

use std::ffi::{c_char, c_void};

use super::{
    PD_Config, Switch, get_switch, ignore_setting, read_config, set_switch, update_config,
};
use crate::arrays::PD_OneDimArrayCstr;
use crate::boundary::borrow_string;
use crate::types::PD_Bool;

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableONEDNN(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::Onednn, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigOnednnEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Onednn)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableMKLDNN(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::Onednn, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigMkldnnEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Onednn)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableCudnn(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::Cudnn, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigCudnnEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Cudnn)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableGpuMultiStream(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::GpuMultiStream, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigThreadLocalStreamEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::GpuMultiStream)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableProfile(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::Profile, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigProfileEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::Profile)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigDisableGlogInfo(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::GlogInfoDisabled, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigGlogInfoDisabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::GlogInfoDisabled)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableONNXRuntime(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::OnnxRuntime, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigONNXRuntimeEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::OnnxRuntime)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableVarseqlen(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::TensorRtOss, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigTensorRtOssEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::TensorRtOss)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableTensorRtOSS(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::TensorRtOss, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigDisableONNXRuntime(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::OnnxRuntime, false)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableMemoryOptim(pd_config: Option<&mut PD_Config>, x: PD_Bool) {
    set_switch(pd_config, Switch::MemoryOptim, x != 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigMemoryOptimEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::MemoryOptim)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableNewExecutor(pd_config: Option<&mut PD_Config>, x: PD_Bool) {
    set_switch(pd_config, Switch::NewExecutor, x != 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigNewExecutorEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::NewExecutor)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableNewIR(pd_config: Option<&mut PD_Config>, x: PD_Bool) {
    set_switch(pd_config, Switch::NewIr, x != 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigNewIREnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::NewIr)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSwitchIrOptim(pd_config: Option<&mut PD_Config>, x: PD_Bool) {
    set_switch(pd_config, Switch::IrOptimDisabled, x == 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigIrOptim(pd_config: Option<&PD_Config>) -> PD_Bool {
    read_config(pd_config, |config| {
        (!config.switches.contains(&Switch::IrOptimDisabled)).into()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigDisableFCPadding(pd_config: Option<&mut PD_Config>) {
    set_switch(pd_config, Switch::FcPaddingDisabled, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigUseFcPadding(pd_config: Option<&PD_Config>) -> PD_Bool {
    read_config(pd_config, |config| {
        (!config.switches.contains(&Switch::FcPaddingDisabled)).into()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableTensorRtDla(pd_config: Option<&mut PD_Config>, _dla_core: i32) {
    set_switch(pd_config, Switch::TensorRtDla, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigTensorRtDlaEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::TensorRtDla)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetTrtDynamicShapeInfo(
    pd_config: Option<&mut PD_Config>,
    _tensor_count: usize,
    _tensor_names: *mut *const c_char,
    _ranks: *mut usize,
    _min_shapes: *mut *mut i32,
    _max_shapes: *mut *mut i32,
    _optimal_shapes: *mut *mut i32,
    _disable_trt_plugin_fp16: PD_Bool,
) {
    set_switch(pd_config, Switch::TensorRtDynamicShape, true)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigTensorRtDynamicShapeEnabled(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::TensorRtDynamicShape)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigEnableTunedTensorRtDynamicShape(
    pd_config: Option<&mut PD_Config>,
    shape_range_info_path: *const c_char,
    allow_build_at_runtime: PD_Bool,
) {
    update_config(pd_config, |config| {
        config.set_switch(Switch::TensorRtTunedShape, true);
        config.set_switch(Switch::TensorRtBuildAtRuntime, allow_build_at_runtime != 0);
        // SAFETY: `shape_range_info_path` is null or a string, by the crate's contract.
        config.shape_range_path =
            unsafe { borrow_string(shape_range_info_path, "shape_range_info_path") }?.to_owned();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigTunedTensorRtDynamicShape(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::TensorRtTunedShape)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigTrtAllowBuildAtRuntime(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::TensorRtBuildAtRuntime)
}

/// No file is written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigCollectShapeRangeInfo(
    pd_config: Option<&mut PD_Config>,
    shape_range_info_path: *const c_char,
) {
    update_config(pd_config, |config| {
        config.set_switch(Switch::ShapeRangeCollection, true);
        // SAFETY: `shape_range_info_path` is null or a string, by the crate's contract.
        config.shape_range_path =
            unsafe { borrow_string(shape_range_info_path, "shape_range_info_path") }?.to_owned();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigShapeRangeInfoCollected(pd_config: Option<&PD_Config>) -> PD_Bool {
    get_switch(pd_config, Switch::ShapeRangeCollection)
}

/// Release the result with `free`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigShapeRangeInfoPath(pd_config: Option<&PD_Config>) -> *const c_char {
    read_config(pd_config, |config| {
        // SAFETY: the argument is a string.
        unsafe { libc::strdup(config.shape_range_path.as_ptr()) }.cast_const()
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigInsertPass(
    pd_config: Option<&mut PD_Config>,
    index: usize,
    pass: *const c_char,
) {
    update_config(pd_config, |config| {
        // SAFETY: `pass` is null or a string, by the crate's contract.
        let pass = unsafe { borrow_string(pass, "pass") }?.to_owned();
        config.passes.insert(index.min(config.passes.len()), pass);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigAppendPass(
    pd_config: Option<&mut PD_Config>,
    pass: *const c_char,
) {
    // SAFETY: the two functions have the same contract.
    unsafe { PD_ConfigInsertPass(pd_config, usize::MAX, pass) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigDeletePass(
    pd_config: Option<&mut PD_Config>,
    pass: *const c_char,
) {
    update_config(pd_config, |config| {
        // SAFETY: `pass` is null or a string, by the crate's contract.
        let pass = unsafe { borrow_string(pass, "pass") }?.to_owned();
        config.passes.retain(|other| *other != pass);
        Ok(())
    })
}

/// Returns the passes that were added. None of them is run.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigAllPasses(
    pd_config: Option<&PD_Config>,
) -> Option<Box<PD_OneDimArrayCstr>> {
    read_config(pd_config, |config| {
        Some(config.passes.iter().cloned().collect())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetOptimCacheDir(
    pd_config: Option<&mut PD_Config>,
    _directory: *const c_char,
) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigEnableORTOptimization(pd_config: Option<&mut PD_Config>) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigDisableTensorRtOPs(
    pd_config: Option<&mut PD_Config>,
    _op_count: usize,
    _ops: *mut *const c_char,
) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSwitchIrDebug(pd_config: Option<&mut PD_Config>, _x: PD_Bool) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigUseOptimizedModel(pd_config: Option<&mut PD_Config>, _x: PD_Bool) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetOnednnCacheCapacity(
    pd_config: Option<&mut PD_Config>,
    _capacity: i32,
) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetMkldnnCacheCapacity(
    pd_config: Option<&mut PD_Config>,
    _capacity: i32,
) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetOnednnOp(
    pd_config: Option<&mut PD_Config>,
    _op_count: usize,
    _ops: *mut *const c_char,
) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetMkldnnOp(
    pd_config: Option<&mut PD_Config>,
    _op_count: usize,
    _ops: *mut *const c_char,
) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetBfloat16Op(
    pd_config: Option<&mut PD_Config>,
    _op_count: usize,
    _ops: *mut *const c_char,
) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigSetExecStream(pd_config: Option<&mut PD_Config>, _stream: *mut c_void) {
    ignore_setting(pd_config)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigPartiallyRelease(pd_config: Option<&mut PD_Config>) {
    ignore_setting(pd_config)
}
