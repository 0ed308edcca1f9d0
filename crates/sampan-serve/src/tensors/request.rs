//! Parses the input tensors of a request, from its JSON or from the binary data that follows it.

use std::borrow::Cow;
use std::{fmt, sync::Arc};

use axum::http::HeaderMap;
use sampan::ir::Scalar;
use sampan::ir::limits::{MAX_INPUTS_OR_OUTPUTS, MAX_RANK, check_available_memory};
use sampan::{DType, Error, Signature, Tensor};
use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::input::InputDescription;
use super::protocol::{JSON_LENGTH_HEADER, get_datatype_name};
use crate::http_error::HttpError;
use crate::json::BoundedList;

#[derive(Deserialize)]
pub struct Request<'a> {
    pub id: Option<String>,
    #[serde(borrow)]
    inputs: BoundedList<Input<'a>, MAX_INPUTS_OR_OUTPUTS>,
    outputs: Option<BoundedList<Output, MAX_INPUTS_OR_OUTPUTS>>,
    parameters: Option<Parameters>,
}

#[derive(Deserialize)]
struct Input<'a> {
    name: String,
    shape: BoundedList<usize, MAX_RANK>,
    datatype: String,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    parameters: Option<Parameters>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    parameters: Option<Parameters>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Parameters {
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    binary_data_output: Option<bool>,
    classification: Option<u64>,
    shared_memory_region: Option<de::IgnoredAny>,
}

fn validate_parameters(parameters: Option<Parameters>) -> Result<Parameters, HttpError> {
    match parameters.unwrap_or_default() {
        Parameters {
            classification: Some(1..),
            ..
        } => Err(HttpError::bad_request(
            "the classification extension is not supported",
        )),
        Parameters {
            shared_memory_region: Some(_),
            ..
        } => Err(HttpError::bad_request("shared memory is not supported")),
        parameters => Ok(parameters),
    }
}

impl Request<'_> {
    /// Returns the index of each requested output, and whether to send it as binary data.
    pub fn list_requested_outputs(
        &self,
        outputs: &[Signature],
    ) -> Result<Vec<(usize, bool)>, HttpError> {
        let all_binary = validate_parameters(self.parameters)?
            .binary_data_output
            .unwrap_or(false);
        let requested = self.outputs.as_deref().map_or(&[][..], Vec::as_slice);
        let names: Vec<&str> = requested
            .iter()
            .map(|output| output.name.as_str())
            .collect();
        let mut selected = Vec::new();
        for (position, index) in find_output_indices(&names, outputs)?
            .into_iter()
            .enumerate()
        {
            let parameters =
                validate_parameters(requested.get(position).and_then(|output| output.parameters))?;
            selected.push((index, parameters.binary_data.unwrap_or(all_binary)));
        }
        Ok(selected)
    }
}

/// Returns the index of each of `names`, or of every output if there are none.
pub fn find_output_indices(names: &[&str], outputs: &[Signature]) -> Result<Vec<usize>, HttpError> {
    if names.is_empty() {
        return Ok((0..outputs.len()).collect());
    }
    if names.len() > outputs.len() {
        return Err(HttpError::bad_request(format!(
            "the model has only {} outputs",
            outputs.len()
        )));
    }
    let find_index = |name: &&str| {
        let index = outputs.iter().position(|output| output.name == *name);
        index.ok_or_else(|| HttpError::bad_request(format!("the model has no output {name:?}")))
    };
    names.iter().map(find_index).collect()
}

/// Returns the request, and its inputs sorted by name.
pub fn parse_request<'a>(
    json: &'a [u8],
    mut binary_data: &[u8],
    signatures: &[Signature],
    max_id_count: usize,
) -> Result<(Request<'a>, Vec<(String, Tensor)>), HttpError> {
    let body_length = json.len() + binary_data.len();
    let request: Request = serde_json::from_slice(json)?;
    let mut inputs = Vec::new();
    for input in request.inputs.iter() {
        let description = InputDescription {
            name: &input.name,
            datatype: &input.datatype,
            shape: &input.shape,
        };
        let element_count = description.count_elements(signatures, max_id_count)?;
        // An element takes at least 1 byte in the body, and at most 8 when decoded.
        check_available_memory(element_count.min(body_length) * size_of::<i64>())?;
        let tensor = match (
            validate_parameters(input.parameters)?.binary_data_size,
            input.data,
        ) {
            (Some(size), None) => {
                let (bytes, remainder) = binary_data.split_at(size.min(binary_data.len()));
                binary_data = remainder;
                description.decode_bytes(bytes)?
            }
            (None, Some(data)) => {
                let tensor = description
                    .parse_dtype()
                    .and_then(|dtype| input.parse_json_data(dtype, element_count, data));
                tensor.map_err(|cause| description.make_error(cause))?
            }
            _ => {
                return Err(description.make_error(Error::Input(
                    "it must have either \"data\" or \"binary_data_size\"".into(),
                )));
            }
        };
        inputs.push((input.name.clone(), tensor));
    }
    if !binary_data.is_empty() {
        return Err(HttpError::bad_request(format!(
            "{} bytes follow the last input's data",
            binary_data.len()
        )));
    }
    inputs.sort_by(|(name, _), (other_name, _)| name.cmp(other_name));
    Ok((request, inputs))
}

/// Splits `body` into its JSON and its binary data.
pub fn split_body<'a>(
    headers: &HeaderMap,
    body: &'a [u8],
    signatures: &[Signature],
) -> Result<(Cow<'a, [u8]>, &'a [u8]), HttpError> {
    let json_length = headers
        .get(JSON_LENGTH_HEADER)
        .map_or(Some(body.len()), |value| value.to_str().ok()?.parse().ok());
    match json_length.and_then(|length| body.split_at_checked(length)) {
        Some(([], data)) if !data.is_empty() => {
            Ok((describe_raw_request(data.len(), signatures)?.into(), data))
        }
        Some((json, data)) => Ok((quote_non_finite_numbers(json)?, data)),
        None => Err(HttpError::bad_request(format!(
            "{JSON_LENGTH_HEADER} is not a length within the body"
        ))),
    }
}

/// Returns the JSON that Triton's raw binary request stands for. If several sizes vary, the first is a batch of 1.
fn describe_raw_request(byte_count: usize, signatures: &[Signature]) -> Result<Vec<u8>, HttpError> {
    let make_error = || {
        HttpError::bad_request(
            "a raw binary request needs a model with one input, of which one size at most varies besides the batch",
        )
    };
    let [Signature { name, dtype, shape }] = signatures else {
        return Err(make_error());
    };
    let mut shape = shape.clone();
    if let [first @ -1, rest @ ..] = &mut shape[..]
        && rest.contains(&-1)
    {
        *first = 1;
    }
    let static_count: i64 = shape.iter().filter(|size| size.is_positive()).product();
    if let Some(size) = shape.iter_mut().find(|size| size.is_negative()) {
        *size = (byte_count / dtype.size()) as i64 / static_count;
    }
    if shape.contains(&-1) {
        return Err(make_error());
    }
    let input = json!({ "name": name, "datatype": get_datatype_name(*dtype), "shape": shape, "parameters": { "binary_data_size": byte_count } });
    Ok(
        json!({ "inputs": [input], "parameters": { "binary_data_output": true } })
            .to_string()
            .into_bytes(),
    )
}

/// The numbers that Python's `json` module and Triton's clients write, although JSON lacks them.
const NON_FINITE_NUMBERS: [(&str, f64); 3] = [
    ("NaN", f64::NAN),
    ("Infinity", f64::INFINITY),
    ("-Infinity", f64::NEG_INFINITY),
];

/// Turns those numbers into strings, which the parser accepts.
fn quote_non_finite_numbers(json: &[u8]) -> Result<Cow<'_, [u8]>, HttpError> {
    if !str::from_utf8(json).is_ok_and(|text| text.contains("NaN") || text.contains("Infinity")) {
        return Ok(json.into());
    }
    check_available_memory(2 * json.len())?;
    let mut quoted = Vec::with_capacity(json.len());
    let mut is_in_string = false;
    let mut rest = json;
    while let Some(&byte) = rest.first() {
        let number = NON_FINITE_NUMBERS
            .iter()
            .find(|(name, _)| !is_in_string && rest.starts_with(name.as_bytes()));
        let length = number.map_or(1 + usize::from(byte == b'\\'), |(name, _)| name.len());
        let (token, remainder) = rest.split_at(length.min(rest.len()));
        let quote = number.map(|_| b'"');
        quoted.extend(quote.iter().chain(token).chain(&quote));
        is_in_string ^= byte == b'"';
        rest = remainder;
    }
    Ok(quoted.into())
}

impl Input<'_> {
    fn parse_json_data(
        &self,
        dtype: DType,
        expected_count: usize,
        data: &RawValue,
    ) -> sampan::Result<Tensor> {
        let mut bytes = Vec::with_capacity(expected_count.min(data.get().len()) * dtype.size());
        let mut actual_count = 0;
        let writer = ElementWriter {
            dtype,
            bytes: &mut bytes,
            count: &mut actual_count,
        };
        writer
            .deserialize(data)
            .map_err(|cause| Error::Input(cause.to_string()))?;
        if actual_count != expected_count {
            return Err(Error::Input(format!(
                "shape {:?} has {expected_count} elements, but {actual_count} were given",
                *self.shape
            )));
        }
        let range = 0..bytes.len();
        Ok(Tensor::from_storage(
            dtype,
            &self.shape,
            Arc::new(bytes),
            range,
        )?)
    }
}

/// Appends the numbers of a flat or nested list, and rejects any that `dtype` cannot represent.
struct ElementWriter<'a> {
    dtype: DType,
    /// Elements past its capacity are only counted.
    bytes: &'a mut Vec<u8>,
    count: &'a mut usize,
}

impl ElementWriter<'_> {
    fn push<E: de::Error>(self, number: Scalar) -> Result<(), E> {
        let stored = number.cast(self.dtype);
        let fits = if self.dtype.is_float() {
            stored.to_float().is_finite() == number.to_float().is_finite()
        } else {
            (stored.to_float(), stored.to_int()) == (number.to_float(), number.to_int())
        };
        if !fits {
            return Err(E::custom(format!(
                "{} cannot hold {number}",
                get_datatype_name(self.dtype)
            )));
        }
        let start = self.bytes.len();
        if start + self.dtype.size() <= self.bytes.capacity() {
            self.bytes.resize(start + self.dtype.size(), 0);
            stored.write(self.dtype, &mut self.bytes[start..]);
        }
        *self.count += 1;
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ElementWriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ElementWriter<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("numbers")
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<(), E> {
        self.push(Scalar::Bool(flag))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.push(Scalar::Int(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.push(Scalar::Int(
            number
                .try_into()
                .map_err(|_| E::custom(format!("{number} is too large")))?,
        ))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.push(Scalar::Float(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match NON_FINITE_NUMBERS.iter().find(|(name, _)| *name == text) {
            Some(&(_, number)) => self.push(Scalar::Float(number)),
            None => Err(E::invalid_type(de::Unexpected::Other("a string"), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items
            .next_element_seed(ElementWriter {
                dtype: self.dtype,
                bytes: self.bytes,
                count: self.count,
            })?
            .is_some()
        {}
        Ok(())
    }
}
