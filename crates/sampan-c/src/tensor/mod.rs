//! `PD_Tensor`: its shape, dtype and sequence offsets.

mod data;

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::{Arc, Mutex};

use sampan::predictor::Handle;
use sampan::{DType, Tensor};

use crate::arrays::{PD_OneDimArrayInt32, PD_TwoDimArraySize};
use crate::boundary::{Result, borrow_slice, guard_call, lock, require_handle};
use crate::predictor::Predictor;
use crate::types::{PD_DATA_UNK, PD_DataType, convert_dtype};
use crate::value::{Buffer, Value};

/// The handle of an input or an output. It keeps its predictor's data alive.
pub struct PD_Tensor {
    predictor: Arc<Mutex<Predictor>>,
    handle: Handle,
    name: CString,
}

impl PD_Tensor {
    pub fn new(predictor: Arc<Mutex<Predictor>>, handle: Handle, name: CString) -> Self {
        Self {
            predictor,
            handle,
            name,
        }
    }
}

/// Runs the body of an exported function, and adds the tensor's name to its error.
fn access_tensor<T: Default>(
    tensor: Option<&PD_Tensor>,
    body: impl FnOnce(&mut Predictor, Handle) -> Result<T>,
) -> T {
    guard_call(|| {
        let PD_Tensor {
            predictor,
            handle,
            name,
        } = require_handle(tensor, "pd_tensor")?;
        let kind = if handle.is_output() {
            "output"
        } else {
            "input"
        };
        body(&mut lock(predictor), *handle)
            .map_err(|cause| format!("{kind} {:?}: {cause}", name.to_string_lossy()).into())
    })
}

/// `update` gets the input's buffer and its declared dtype. If it fails, the input has no data, so that a run
/// cannot use that of an earlier request.
fn update_input<T: Default>(
    tensor: Option<&PD_Tensor>,
    update: impl FnOnce(&mut Buffer, DType) -> Result<T>,
) -> T {
    access_tensor(tensor, |predictor, handle| {
        let dtype = predictor.get_signature(handle).dtype;
        if handle.is_output() {
            return Err("only an input can be written".into());
        }
        let Value::Buffer(buffer) = predictor
            .get_data_slot(handle)
            .get_or_insert_with(|| Value::Buffer(Buffer::default()))
        else {
            unreachable!("an input's data is always a buffer");
        };
        let outcome = update(buffer, dtype);
        buffer.record_outcome(outcome.as_ref().err().map(ToString::to_string));
        outcome
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorDestroy(pd_tensor: Option<Box<PD_Tensor>>) {
    drop(pd_tensor);
}

/// The result is valid as long as `pd_tensor`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetName(pd_tensor: Option<&PD_Tensor>) -> *const c_char {
    access_tensor(pd_tensor, |_, _| {
        Ok(pd_tensor.map_or(ptr::null(), |tensor| tensor.name.as_ptr()))
    })
}

/// Returns the dtype of the data, or the declared one if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetDataType(pd_tensor: Option<&PD_Tensor>) -> PD_DataType {
    let dtype = access_tensor(pd_tensor, |predictor, handle| {
        let view = predictor
            .get_data(handle)
            .and_then(|value| value.view().ok());
        Ok(Some(
            view.map_or(predictor.get_signature(handle).dtype, |view| view.dtype()),
        ))
    });
    dtype.map_or(PD_DATA_UNK, convert_dtype)
}

/// Sets an input's shape, which must precede its data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorReshape(
    pd_tensor: Option<&PD_Tensor>,
    shape_size: usize,
    shape: *mut i32,
) {
    update_input(pd_tensor, |buffer, _| {
        buffer.reshape(|| {
            // SAFETY: `shape` is null or has `shape_size` elements, by the crate's contract.
            let shape = unsafe { borrow_slice(shape, shape_size, "shape") }?;
            let sizes: Option<_> = shape
                .iter()
                .map(|&size| usize::try_from(size).ok())
                .collect();
            Ok(sizes.ok_or_else(|| format!("the shape {shape:?} has a negative size"))?)
        })
    })
}

/// The shape of a tensor that has none is `[0]`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetShape(
    pd_tensor: Option<&PD_Tensor>,
) -> Option<Box<PD_OneDimArrayInt32>> {
    access_tensor(pd_tensor, |predictor, handle| {
        let shape = predictor
            .get_data(handle)
            .and_then(Value::get_shape)
            .unwrap_or(&[0]);
        let sizes: Option<_> = shape.iter().map(|&size| i32::try_from(size).ok()).collect();
        Ok(Some(sizes.ok_or_else(|| {
            format!("the shape {shape:?} does not fit in int32_t")
        })?))
    })
}

/// # Safety
/// Each pointer in `lod` is null or has as many elements as its size.
unsafe fn convert_lod(lod: Option<&PD_TwoDimArraySize>) -> Result<Option<Value>> {
    let lod = require_handle(lod, "lod")?;
    // SAFETY: this is the function's own contract.
    let offsets = unsafe {
        match borrow_slice(lod.data, lod.size, "lod->data")? {
            [] => return Ok(None),
            [level] => {
                let level = require_handle(level.as_ref(), "lod->data[0]")?;
                borrow_slice(level.data, level.size, "lod->data[0]->data")?
            }
            _ => return Err(format!("sequences must have one level, not {}", lod.size).into()),
        }
    };
    let offsets: Vec<_> = offsets.iter().map(|&offset| offset as i64).collect();
    Ok(Some(Value::Tensor(Tensor::new(&[offsets.len()], offsets)?)))
}

/// Sets one level of sequence offsets: the first row of each sequence, and then the row count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorSetLod(
    pd_tensor: Option<&PD_Tensor>,
    lod: Option<&PD_TwoDimArraySize>,
) {
    access_tensor(pd_tensor, |predictor, handle| {
        let slot = predictor.get_lod_slot(handle);
        // SAFETY: the pointers match their sizes, by the crate's contract.
        let outcome = unsafe { convert_lod(lod) };
        *slot = outcome.inspect_err(|cause| *slot = Some(Value::Failed(cause.to_string())))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorGetLod(
    pd_tensor: Option<&PD_Tensor>,
) -> Option<Box<PD_TwoDimArraySize>> {
    access_tensor(pd_tensor, |predictor, handle| {
        let level = predictor
            .get_lod(handle)
            .and_then(|value| value.view().ok());
        let levels = level.map(|offsets| {
            offsets
                .scalars()
                .map(|offset| offset.to_int() as usize)
                .collect()
        });
        Ok(Some(levels.into_iter().collect()))
    })
}
