//! Reads files of named tensors without copying their data.

use std::collections::{BTreeMap, BTreeSet};
use std::{path::Path, sync::Arc};

use safetensors::{Dtype, SafeTensors};
use sampan_ir::{DType, Storage, Tensor};

use super::pickle;
use crate::detect::{describe_file_type, make_not_weights_error};
use crate::file::{is_safe_relative_path, load_storage};
use crate::{Config, Error, Parameters, Result, StorageLoader};

/// Reads a `.safetensors`, `.pdparams` or PyTorch `.bin` file, or an index of shards. No code in a file is
/// executed.
pub fn read_tensors(path: &Path, loader: StorageLoader) -> Result<Parameters> {
    let extension = path.extension().unwrap_or_default();
    if extension == "json" {
        return read_shards(path, loader);
    }
    let file = load_storage(path, loader)?;
    let result = if extension == "pdparams" {
        pickle::read_paddle_file(&file)
    } else if extension == "bin" {
        pickle::read_torch_file(&file)
    } else {
        read_safetensors(&file)
    };
    let tensors = result.map_err(|cause| {
        // The binary header of a corrupt file could resemble another file type by chance.
        let is_text = file
            .bytes()
            .iter()
            .take(8)
            .all(|byte| (1..128).contains(byte));
        match describe_file_type(file.bytes()) {
            Some(description) if is_text => make_not_weights_error(path, description),
            _ => Error::file(path, cause),
        }
    })?;
    file.release(0..file.bytes().len());
    Ok(tensors)
}

fn read_shards(index_path: &Path, loader: StorageLoader) -> Result<Parameters> {
    let weight_map: BTreeMap<String, String> = Config::read(index_path)?
        .get("weight_map")?
        .unwrap_or_default();
    let mut tensors = Parameters::new();
    for shard in weight_map.values().collect::<BTreeSet<_>>() {
        if !is_safe_relative_path(shard)
            || !(shard.ends_with(".safetensors") || shard.ends_with(".bin"))
        {
            let cause = format!("{shard:?} is not a .safetensors or .bin file in this directory");
            return Err(Error::file(index_path, cause));
        }
        tensors.extend(read_tensors(&index_path.with_file_name(shard), loader)?);
    }
    Ok(tensors)
}

fn read_safetensors(file: &Arc<dyn Storage>) -> sampan_ir::Result<Parameters> {
    let (header_size, metadata) = SafeTensors::read_metadata(file.bytes()).map_err(|cause| {
        sampan_ir::Error::new(format!("the file is corrupt or truncated: {cause}"))
    })?;
    let start = size_of::<u64>() + header_size;
    let mut tensors = Parameters::new();
    for (name, info) in metadata.tensors() {
        let dtype = match info.dtype {
            Dtype::BOOL => DType::Bool,
            Dtype::U8 => DType::U8,
            Dtype::I8 => DType::I8,
            Dtype::I16 => DType::I16,
            Dtype::I32 => DType::I32,
            Dtype::I64 => DType::I64,
            Dtype::F16 => DType::F16,
            // Paddle saves bfloat16 as uint16, since NumPy has no bfloat16.
            Dtype::BF16 | Dtype::U16 => DType::BF16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            other => {
                sampan_ir::fail!("tensor {name:?} has dtype {other:?}, which is not implemented")
            }
        };
        let range = start + info.data_offsets.0..start + info.data_offsets.1;
        tensors.insert(
            name,
            Tensor::from_storage(dtype, &info.shape, file.clone(), range)?,
        );
    }
    Ok(tensors)
}
