//! Parses and validates the body of a request to a task's route.

use sampan_text::{Schema, Task};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::engine::SharedInputs;
use crate::config::convert_task_options;
use crate::http_error::HttpError;

const MAX_FIELD_BYTES: usize = 64 << 10;

/// An unknown field is rejected, since the client may expect it to affect the result.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request<'a> {
    pub model: Option<String>,
    #[serde(borrow)]
    pub input: &'a RawValue,
    query: Option<String>,
    schema: Option<&'a RawValue>,
    pub encoding_format: Option<Encoding>,
    pub top_n: Option<usize>,
    /// OpenAI's identifier of the end user.
    #[serde(rename = "user")]
    _user: Option<IgnoredAny>,
    // The task options that a call can override.
    activation: Option<&'a RawValue>,
    dimensions: Option<&'a RawValue>,
    hypothesis_template: Option<&'a RawValue>,
    labels: Option<&'a RawValue>,
    normalize: Option<&'a RawValue>,
    prompt: Option<&'a RawValue>,
    prompt_name: Option<&'a RawValue>,
    redact: Option<&'a RawValue>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Float,
    Base64,
}

fn parse_small_field(name: &str, json: &RawValue) -> Result<serde_json::Value, HttpError> {
    if json.get().len() > MAX_FIELD_BYTES {
        return Err(HttpError::payload_too_large(format!(
            "the {name} is longer than the limit of {MAX_FIELD_BYTES} bytes"
        )));
    }
    Ok(serde_json::from_str(json.get())?)
}

pub fn validate_top_n(top_n: Option<usize>) -> Result<(), HttpError> {
    if top_n == Some(0) {
        return Err(HttpError::bad_request("\"top_n\" must be at least 1"));
    }
    Ok(())
}

impl Request<'_> {
    /// Rejects the fields that belong to another task.
    pub fn take_shared_inputs(&mut self, task: Task) -> Result<SharedInputs, HttpError> {
        let make_unexpected_error =
            |name: &str| HttpError::bad_request(format!("{task} takes no {name:?}"));
        if self.encoding_format == Some(Encoding::Base64) && task != Task::Embed {
            return Err(make_unexpected_error("encoding_format"));
        }
        if self.top_n.is_some() && task != Task::Rerank {
            return Err(make_unexpected_error("top_n"));
        }
        validate_top_n(self.top_n)?;
        let mut options = Vec::new();
        for (name, json) in [
            ("activation", self.activation),
            ("dimensions", self.dimensions),
            ("hypothesis_template", self.hypothesis_template),
            ("labels", self.labels),
            ("normalize", self.normalize),
            ("prompt", self.prompt),
            ("prompt_name", self.prompt_name),
            ("redact", self.redact),
        ] {
            let Some(json) = json else { continue };
            task.find_parameter(name)
                .ok_or_else(|| make_unexpected_error(name))?;
            options.push((name.to_owned(), parse_small_field(name, json)?));
        }
        let schema = self
            .schema
            .map(|json| parse_small_field("schema", json))
            .transpose()?;
        Ok(SharedInputs {
            query: self.query.take(),
            schema: schema.as_ref().map(Schema::from_json).transpose()?,
            options: convert_task_options(options),
        })
    }
}
