//! Reads and writes `.pdiparams` files: one record per tensor, sorted by name.
//!
//! A record holds a `u32` version, a `u64` count of level-of-detail (LoD) tables, those tables, a
//! second `u32` version, a `TensorDesc` with a `u32` length prefix, and the data. Records have no
//! names, so each is checked against the type that the program expects.

use std::io::{self, Write};
use std::path::Path;
use std::slice;
use std::sync::Arc;

use prost::Message;
use sampan_ir::{DType, Storage, Tensor, Type};

use crate::detect::{describe_file_type, make_not_weights_error};
use crate::dtype::{TensorDesc, decode_dtype, encode_dtype_code};
use crate::file::{is_safe_relative_path, load_storage};
use crate::{Error, Parameters, Result, StorageLoader};

/// Reads the tensors of `parameter_types` from a combined file, or from one file per tensor if
/// `path` is a directory.
pub fn read_weights(
    path: &Path,
    parameter_types: &[(String, Type)],
    loader: StorageLoader,
) -> Result<Parameters> {
    if parameter_types.is_empty() {
        return Ok(Parameters::new());
    }
    if !path.is_dir() {
        return read_records(path, load_storage(path, loader)?, parameter_types);
    }
    let mut parameters = Parameters::new();
    for entry @ (name, _) in parameter_types {
        if !is_safe_relative_path(name) {
            let cause = format!("the tensor name {name:?} is a path outside this directory");
            return Err(Error::file(path, cause));
        }
        let tensor_path = path.join(name);
        let storage = load_storage(&tensor_path, loader)?;
        parameters.extend(read_records(&tensor_path, storage, slice::from_ref(entry))?);
    }
    Ok(parameters)
}

/// Reads one record for each of `parameter_types`. `path` names the source in errors.
pub fn read_records(
    path: &Path,
    storage: Arc<dyn Storage>,
    parameter_types: &[(String, Type)],
) -> Result<Parameters> {
    let bytes = storage.bytes();
    if !parameter_types.is_empty()
        && !bytes.starts_with(&[0; 4])
        && let Some(description) = describe_file_type(bytes)
    {
        return Err(make_not_weights_error(path, description));
    }
    let mut parameters = Parameters::new();
    let mut remaining = bytes;
    for (name, expected) in parameter_types {
        let make_error = |cause: &str| Error::file(path, format!("tensor {name:?} {cause}"));
        let make_truncation_error = || {
            make_error(&format!(
                "is truncated: the file ends after {} bytes; is it incomplete, or another model's?",
                bytes.len()
            ))
        };
        let actual = match read_header(&mut remaining) {
            Some(ty) => ty,
            None if remaining.is_empty() => return Err(make_truncation_error()),
            None => return Err(make_error("has a corrupt header")),
        };
        let Some(shape) = actual.sizes().filter(|_| matches_type(&actual, expected)) else {
            return Err(make_error(&format!(
                "should be {expected}, but is {actual}; are these another model's weights?"
            )));
        };
        let start = bytes.len() - remaining.len();
        let byte_count = Tensor::byte_count(actual.dtype, &shape)?;
        read_bytes(&mut remaining, byte_count).ok_or_else(make_truncation_error)?;
        let tensor = Tensor::from_storage(
            actual.dtype,
            &shape,
            storage.clone(),
            start..start + byte_count,
        )?;
        parameters.insert(name.clone(), convert_to_type(tensor, expected)?);
    }
    if !remaining.is_empty() {
        let cause = format!(
            "{} bytes follow the program's {} tensors; are these another model's weights?",
            remaining.len(),
            parameter_types.len()
        );
        return Err(Error::file(path, cause));
    }
    // Reading the headers made the surrounding pages resident.
    storage.release(0..bytes.len());
    Ok(parameters)
}

/// A size of `expected` that is not static matches any.
/// PaddleSlim stores integer weights as int8, and scales with extra axes, whatever the program declares.
fn matches_type(actual: &Type, expected: &Type) -> bool {
    let mut sizes = actual.shape.iter().zip(&expected.shape);
    let is_quantized = (actual.dtype, expected.dtype) == (DType::I8, DType::F32);
    let is_same_shape = actual.rank() == expected.rank()
        && sizes.all(|(actual, expected)| actual == expected || expected.as_static().is_none());
    let is_same_vector = [actual, expected]
        .iter()
        .all(|ty| ty.shape.iter().filter(|&size| *size != 1).count() <= 1)
        && actual.count() == expected.count();
    (actual.dtype == expected.dtype || is_quantized) && (is_same_shape || is_same_vector)
}

/// Converts a tensor for which `matches_type` holds.
fn convert_to_type(mut tensor: Tensor, expected: &Type) -> sampan_ir::Result<Tensor> {
    if tensor.dtype() != expected.dtype {
        let bytes = tensor.view().bytes().iter();
        let floats = bytes.map(|byte| f32::from(byte.cast_signed())).collect();
        tensor = Tensor::new(tensor.shape(), floats)?;
    }
    match expected.sizes() {
        Some(shape) => tensor.reshaped(&shape),
        None => Ok(tensor),
    }
}

/// Consumes `count` bytes. If fewer remain, consumes them all and returns `None`.
fn read_bytes<'a>(remaining: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    let bytes = remaining.split_off(..count.min(remaining.len()))?;
    (bytes.len() == count).then_some(bytes)
}

/// Consumes a little-endian integer of `WIDTH` bytes.
fn read_uint<const WIDTH: usize>(remaining: &mut &[u8]) -> Option<usize> {
    let mut bytes = [0; 8];
    bytes[..WIDTH].copy_from_slice(read_bytes(remaining, WIDTH)?);
    u64::from_le_bytes(bytes).try_into().ok()
}

fn read_header(remaining: &mut &[u8]) -> Option<Type> {
    let lod_version = read_uint::<4>(remaining)?;
    if lod_version != 0 {
        return None;
    }
    let lod_table_count = read_uint::<8>(remaining)?;
    for _ in 0..lod_table_count {
        let byte_count = read_uint::<8>(remaining)?;
        read_bytes(remaining, byte_count)?;
    }
    let tensor_version = read_uint::<4>(remaining)?;
    if tensor_version != 0 {
        return None;
    }
    let byte_count = read_uint::<4>(remaining)?;
    let descriptor = TensorDesc::decode(read_bytes(remaining, byte_count)?).ok()?;
    let shape = descriptor.dims.into_iter().map(Into::into);
    Some(Type::new(decode_dtype(descriptor.dtype)?, shape))
}

/// Writes the record of `tensor`.
pub fn write_record(writer: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let descriptor = TensorDesc {
        dtype: encode_dtype_code(tensor.dtype()),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
    };
    let descriptor_bytes = descriptor.encode_to_vec();
    // The two versions and the count of LoD tables are all 0.
    writer.write_all(&[0; 16])?;
    writer.write_all(&(descriptor_bytes.len() as u32).to_le_bytes())?;
    writer.write_all(&descriptor_bytes)?;
    writer.write_all(tensor.view().bytes())
}
