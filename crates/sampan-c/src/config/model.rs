//! The functions that say where the model is.

use std::ffi::c_char;

use super::{PD_Config, read_config, update_config};
use crate::boundary::{Result, borrow_slice, borrow_string};
use crate::types::PD_Bool;

/// # Safety
/// `data` is null or has `size` bytes.
unsafe fn copy_buffer(data: *const c_char, size: usize, name: &str) -> Result<Vec<u8>> {
    // SAFETY: this is the function's own contract.
    let bytes = unsafe { borrow_slice(data.cast::<u8>(), size, name) }?;
    let mut copy = Vec::new();
    copy.try_reserve_exact(size)?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// Takes a program file and a weights file, or a directory and a prefix.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigSetModel(
    pd_config: Option<&mut PD_Config>,
    prog_file_path: *const c_char,
    params_file_path: *const c_char,
) {
    update_config(pd_config, |config| {
        // SAFETY: `prog_file_path` is null or a string, by the crate's contract.
        config.program_file =
            unsafe { borrow_string(prog_file_path, "prog_file_path") }?.to_owned();
        // SAFETY: `params_file_path` is null or a string, by the crate's contract.
        config.weights_file =
            unsafe { borrow_string(params_file_path, "params_file_path") }?.to_owned();
        config.buffers = None;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigSetProgFile(
    pd_config: Option<&mut PD_Config>,
    prog_file_path: *const c_char,
) {
    update_config(pd_config, |config| {
        // SAFETY: `prog_file_path` is null or a string, by the crate's contract.
        config.program_file =
            unsafe { borrow_string(prog_file_path, "prog_file_path") }?.to_owned();
        config.buffers = None;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigSetParamsFile(
    pd_config: Option<&mut PD_Config>,
    params_file_path: *const c_char,
) {
    update_config(pd_config, |config| {
        // SAFETY: `params_file_path` is null or a string, by the crate's contract.
        config.weights_file =
            unsafe { borrow_string(params_file_path, "params_file_path") }?.to_owned();
        config.buffers = None;
        Ok(())
    })
}

/// Takes the directory of an exported program or of a checkpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigSetModelDir(
    pd_config: Option<&mut PD_Config>,
    model_dir: *const c_char,
) {
    update_config(pd_config, |config| {
        // SAFETY: `model_dir` is null or a string, by the crate's contract.
        config.model_directory = unsafe { borrow_string(model_dir, "model_dir") }?.to_owned();
        config.buffers = None;
        config.program_file = Default::default();
        Ok(())
    })
}

/// Copies the contents of the program file and the weights file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_ConfigSetModelBuffer(
    pd_config: Option<&mut PD_Config>,
    prog_buffer: *const c_char,
    prog_buffer_size: usize,
    params_buffer: *const c_char,
    params_buffer_size: usize,
) {
    update_config(pd_config, |config| {
        // SAFETY: each buffer is null or has its size, by the crate's contract.
        config.buffers = Some(unsafe {
            [
                copy_buffer(prog_buffer, prog_buffer_size, "prog_buffer")?,
                copy_buffer(params_buffer, params_buffer_size, "params_buffer")?,
            ]
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigModelFromMemory(pd_config: Option<&PD_Config>) -> PD_Bool {
    read_config(pd_config, |config| config.buffers.is_some().into())
}

/// This string and the next two are valid until `pd_config` changes.
#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigGetModelDir(pd_config: Option<&PD_Config>) -> *const c_char {
    read_config(pd_config, |config| config.model_directory.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigGetProgFile(pd_config: Option<&PD_Config>) -> *const c_char {
    read_config(pd_config, |config| config.program_file.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_ConfigGetParamsFile(pd_config: Option<&PD_Config>) -> *const c_char {
    read_config(pd_config, |config| config.weights_file.as_ptr())
}
