//! The functions that read and write a tensor's data, for each of the five element types.

use std::mem::MaybeUninit;
use std::ptr;

use sampan::ir::Element;
use sampan::{DType, TensorView};

use super::{PD_Tensor, access_tensor, update_input};
use crate::boundary::{Result, require_handle};
use crate::types::{PD_PLACE_CPU, PD_PlaceType, get_place_name};
use crate::value::Value;

/// cbindgen:ignore
const NO_DATA: &str = "it has no data, because it was not set or no run has succeeded";

/// A run converts between widths, and fails if that changes an integer.
fn check_input_dtype(dtype: DType, declared_dtype: DType) -> Result<()> {
    if dtype.is_float() != declared_dtype.is_inexact() {
        return Err(format!("it takes {declared_dtype}, not {dtype}").into());
    }
    Ok(())
}

fn view_as<T: Element>(value: &Value) -> Result<TensorView<'_>> {
    let view = value.view()?;
    if view.dtype() != T::DTYPE {
        return Err(format!("it holds {}, not {}", view.dtype(), T::DTYPE).into());
    }
    Ok(view)
}

/// # Safety
/// Each pointer is null or valid for `byte_count` bytes.
unsafe fn copy_bytes(source: *const u8, destination: *mut u8, byte_count: usize) -> Result<()> {
    if byte_count > 0 && (source.is_null() || destination.is_null()) {
        return Err("data is null".into());
    }
    // SAFETY: a null pointer is valid for zero bytes. They overlap if C passes the tensor's own pointer.
    unsafe { ptr::copy(source, destination, byte_count) };
    Ok(())
}

/// # Safety
/// `data` is null or has as many elements as the tensor's shape.
unsafe fn copy_from_cpu<T: Element>(tensor: Option<&PD_Tensor>, data: *const T) {
    update_input(tensor, |buffer, declared_dtype| {
        check_input_dtype(T::DTYPE, declared_dtype)?;
        let (destination, byte_count) = buffer.allocate(T::DTYPE)?;
        // SAFETY: both have the size of the tensor's shape.
        unsafe { copy_bytes(data.cast(), destination, byte_count) }
    })
}

/// # Safety
/// `data` is null or has as many elements as the tensor's shape.
unsafe fn copy_to_cpu<T: Element>(tensor: Option<&PD_Tensor>, data: *mut T) {
    access_tensor(tensor, |predictor, handle| {
        let bytes = view_as::<T>(predictor.get_data(handle).ok_or(NO_DATA)?)?.bytes();
        // SAFETY: both have the size of the tensor's shape.
        unsafe { copy_bytes(bytes.as_ptr(), data.cast(), bytes.len()) }
    })
}

fn allocate_data<T: Element>(tensor: Option<&PD_Tensor>, place: PD_PlaceType) -> *mut T {
    update_input(tensor, |buffer, declared_dtype| {
        check_input_dtype(T::DTYPE, declared_dtype)?;
        if place != PD_PLACE_CPU {
            return Err(
                format!("place must be PD_PLACE_CPU, not {}", get_place_name(place)).into(),
            );
        }
        Ok(buffer.expose(T::DTYPE)?.cast())
    })
}

fn expose_data<T: Element>(
    tensor: Option<&PD_Tensor>,
    place: Option<&mut MaybeUninit<PD_PlaceType>>,
    size: Option<&mut MaybeUninit<i32>>,
) -> *mut T {
    access_tensor(tensor, |predictor, handle| {
        require_handle(place, "place")?.write(PD_PLACE_CPU);
        let size = require_handle(size, "size")?.write(0);
        let value = predictor.get_data_slot(handle).as_mut().ok_or(NO_DATA)?;
        let count = i32::try_from(view_as::<T>(value)?.count())?;
        let data = value.expose()?;
        *size = count;
        Ok(data.cast())
    })
}

/// Copies as many elements into an input as its shape has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyFromCpuFloat(
    pd_tensor: Option<&PD_Tensor>,
    data: *const f32,
) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_from_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyFromCpuInt64(
    pd_tensor: Option<&PD_Tensor>,
    data: *const i64,
) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_from_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyFromCpuInt32(
    pd_tensor: Option<&PD_Tensor>,
    data: *const i32,
) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_from_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyFromCpuUint8(pd_tensor: Option<&PD_Tensor>, data: *const u8) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_from_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyFromCpuInt8(pd_tensor: Option<&PD_Tensor>, data: *const i8) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_from_cpu(pd_tensor, data) }
}

/// Copies all elements out. On an error, such as another dtype, `data` is not written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyToCpuFloat(pd_tensor: Option<&PD_Tensor>, data: *mut f32) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_to_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyToCpuInt64(pd_tensor: Option<&PD_Tensor>, data: *mut i64) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_to_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyToCpuInt32(pd_tensor: Option<&PD_Tensor>, data: *mut i32) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_to_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyToCpuUint8(pd_tensor: Option<&PD_Tensor>, data: *mut u8) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_to_cpu(pd_tensor, data) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_TensorCopyToCpuInt8(pd_tensor: Option<&PD_Tensor>, data: *mut i8) {
    // SAFETY: `data` has the size of the shape, by the crate's contract.
    unsafe { copy_to_cpu(pd_tensor, data) }
}

/// Returns an input's memory for its current shape. It stays valid until a larger shape gets data.
#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorMutableDataFloat(
    pd_tensor: Option<&PD_Tensor>,
    place: PD_PlaceType,
) -> *mut f32 {
    allocate_data(pd_tensor, place)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorMutableDataInt64(
    pd_tensor: Option<&PD_Tensor>,
    place: PD_PlaceType,
) -> *mut i64 {
    allocate_data(pd_tensor, place)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorMutableDataInt32(
    pd_tensor: Option<&PD_Tensor>,
    place: PD_PlaceType,
) -> *mut i32 {
    allocate_data(pd_tensor, place)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorMutableDataUint8(
    pd_tensor: Option<&PD_Tensor>,
    place: PD_PlaceType,
) -> *mut u8 {
    allocate_data(pd_tensor, place)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorMutableDataInt8(
    pd_tensor: Option<&PD_Tensor>,
    place: PD_PlaceType,
) -> *mut i8 {
    allocate_data(pd_tensor, place)
}

/// Returns the data, and writes its element count to `size`. An output's is valid until the next run.
#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorDataFloat(
    pd_tensor: Option<&PD_Tensor>,
    place: Option<&mut MaybeUninit<PD_PlaceType>>,
    size: Option<&mut MaybeUninit<i32>>,
) -> *mut f32 {
    expose_data(pd_tensor, place, size)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorDataInt64(
    pd_tensor: Option<&PD_Tensor>,
    place: Option<&mut MaybeUninit<PD_PlaceType>>,
    size: Option<&mut MaybeUninit<i32>>,
) -> *mut i64 {
    expose_data(pd_tensor, place, size)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorDataInt32(
    pd_tensor: Option<&PD_Tensor>,
    place: Option<&mut MaybeUninit<PD_PlaceType>>,
    size: Option<&mut MaybeUninit<i32>>,
) -> *mut i32 {
    expose_data(pd_tensor, place, size)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorDataUint8(
    pd_tensor: Option<&PD_Tensor>,
    place: Option<&mut MaybeUninit<PD_PlaceType>>,
    size: Option<&mut MaybeUninit<i32>>,
) -> *mut u8 {
    expose_data(pd_tensor, place, size)
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TensorDataInt8(
    pd_tensor: Option<&PD_Tensor>,
    place: Option<&mut MaybeUninit<PD_PlaceType>>,
    size: Option<&mut MaybeUninit<i32>>,
) -> *mut i8 {
    expose_data(pd_tensor, place, size)
}
