//! `ModelInfer`.

use std::sync::Arc;

use prost::bytes::Bytes;
use sampan::ir::limits::MAX_RANK;
use sampan::{Signature, Tensor};

use super::messages::{InferRequest, InferResponse, InputTensor, Parameters, TensorContents};
use super::{describe_tensor, find_model};
use crate::http_error::HttpError;
use crate::json::run_conversion;
use crate::state::ServerState;
use crate::tensors::{InputDescription, MODEL_VERSION, find_output_indices};

fn reject_extensions(parameters: &Parameters) -> Result<(), HttpError> {
    match ["classification", "shared_memory_region"]
        .into_iter()
        .find(|name| parameters.contains_key(*name))
    {
        Some(name) => Err(HttpError::bad_request(format!(
            "the parameter {name:?} is not supported"
        ))),
        None => Ok(()),
    }
}

/// Returns the low `size` bytes of each integer, if `T` holds them all.
fn narrow<T: TryFrom<i64>>(integers: impl Iterator<Item = i64>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for integer in integers {
        T::try_from(integer).ok()?;
        bytes.extend(&integer.to_le_bytes()[..size_of::<T>()]);
    }
    Some(bytes)
}

/// Converts the typed field for `datatype` to little-endian bytes.
fn encode_contents(datatype: &str, contents: &TensorContents) -> Option<Vec<u8>> {
    let ints = contents.ints.iter().map(|&integer| i64::from(integer));
    let uints = contents.uints.iter().map(|&integer| i64::from(integer));
    match datatype {
        "BOOL" => Some(contents.bools.iter().map(|&flag| u8::from(flag)).collect()),
        "INT8" => narrow::<i8>(ints),
        "INT16" => narrow::<i16>(ints),
        "INT32" => narrow::<i32>(ints),
        "INT64" => narrow::<i64>(contents.int64s.iter().copied()),
        "UINT8" => narrow::<u8>(uints),
        "UINT16" => narrow::<u16>(uints),
        "UINT32" => narrow::<u32>(uints),
        "UINT64" => Some(
            contents
                .uint64s
                .iter()
                .flat_map(|integer| integer.to_le_bytes())
                .collect(),
        ),
        "FP32" => Some(
            contents
                .floats
                .iter()
                .flat_map(|number| number.to_le_bytes())
                .collect(),
        ),
        "FP64" => Some(
            contents
                .doubles
                .iter()
                .flat_map(|number| number.to_le_bytes())
                .collect(),
        ),
        _ => None,
    }
}

fn convert_input(
    input: &InputTensor,
    raw: Option<&Bytes>,
    signatures: &[Signature],
    max_id_count: usize,
) -> Result<Tensor, HttpError> {
    let make_error = |cause| HttpError::bad_request(format!("input {:?}: {cause}", input.name));
    reject_extensions(&input.parameters)?;
    if input.shape.len() > MAX_RANK || input.shape.iter().any(|size| size.is_negative()) {
        return Err(make_error("its shape has a negative size or too many axes"));
    }
    let shape: Vec<usize> = input.shape.iter().map(|&size| size as usize).collect();
    let description = InputDescription {
        name: &input.name,
        datatype: &input.datatype,
        shape: &shape,
    };
    description.count_elements(signatures, max_id_count)?;
    match (raw, &input.contents) {
        (Some(bytes), None) => description.decode_bytes(bytes),
        (None, Some(contents)) => {
            let bytes = encode_contents(&input.datatype, contents)
                .ok_or_else(|| make_error("its contents do not fit its datatype"))?;
            description.decode_bytes(&bytes)
        }
        (None, None) => description.decode_bytes(&[]),
        (Some(_), Some(_)) => Err(make_error("it has both contents and raw contents")),
    }
}

/// Lets a response borrow a tensor's data.
struct TensorBytes(Tensor);

impl AsRef<[u8]> for TensorBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.view().bytes()
    }
}

pub async fn run_inference(
    state: Arc<ServerState>,
    request: InferRequest,
) -> Result<InferResponse, HttpError> {
    let model = find_model(&state, &request.model_name, &request.model_version)?;
    let raw_contents = &request.raw_input_contents;
    if !raw_contents.is_empty() && raw_contents.len() != request.inputs.len() {
        return Err(HttpError::bad_request(
            "raw_input_contents must have one item for each input",
        ));
    }
    request
        .outputs
        .iter()
        .try_for_each(|output| reject_extensions(&output.parameters))?;
    let names: Vec<&str> = request
        .outputs
        .iter()
        .map(|output| output.name.as_str())
        .collect();
    let indices = find_output_indices(&names, &model.outputs)?;
    let _permit = model.queue_limit.acquire()?;
    let mut inputs = Vec::new();
    for (index, input) in request.inputs.iter().enumerate() {
        let raw = raw_contents.get(index);
        let tensor = run_conversion(raw.map_or(0, Bytes::len), || {
            convert_input(input, raw, &model.inputs, state.admission.limits.max_tokens)
        })?;
        inputs.push((input.name.clone(), tensor));
    }
    inputs.sort_by(|(name, _), (other_name, _)| name.cmp(other_name));
    let tensors = model.tensor_batcher.submit(inputs).await?;

    let mut response = InferResponse {
        model_name: request.model_name,
        model_version: MODEL_VERSION.into(),
        id: request.id,
        ..InferResponse::default()
    };
    for index in indices {
        let tensor = &tensors[index];
        let shape = tensor.shape().iter().map(|&size| size as i64).collect();
        response.outputs.push(describe_tensor(&Signature {
            name: model.outputs[index].name.clone(),
            dtype: tensor.dtype(),
            shape,
        }));
        response
            .raw_output_contents
            .push(Bytes::from_owner(TensorBytes(tensor.clone())));
    }
    Ok(response)
}
