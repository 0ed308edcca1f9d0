//! The names of a model's classes.

use std::collections::BTreeMap;

use sampan::model_files::Config;
use sampan::{Error, Result};
use serde_json::Value;

/// Reads `id2label`, which defaults to `LABEL_0` and so on. `class_count` may include
/// `unlabeled_count` classes without a label, such as the start and stop tags of a CRF.
pub fn read_labels(
    config: &Config,
    class_count: usize,
    unlabeled_count: usize,
) -> Result<Vec<String>> {
    let Some(mut labels_by_id) = config.get::<BTreeMap<String, Value>>("id2label")? else {
        return Ok((0..class_count)
            .map(|index| format!("LABEL_{index}"))
            .collect());
    };
    let label_count = labels_by_id.len();
    if class_count != label_count && class_count != label_count + unlabeled_count {
        return Err(config.make_error(format!(
            "\"id2label\" has {label_count} labels, but the model has {class_count}"
        )));
    }
    let mut labels = Vec::with_capacity(label_count);
    for index in 0..label_count {
        labels.push(match labels_by_id.remove(&index.to_string()) {
            Some(Value::String(label)) => label,
            Some(label @ (Value::Number(_) | Value::Bool(_))) => label.to_string(),
            _ => return Err(config.make_error(format!("\"id2label\" has no label {index}"))),
        });
    }
    Ok(labels)
}

/// Returns the one of `labels` that equals `label`, or else that differs from it only in case.
pub fn find_label<'a>(labels: &'a [String], label: &str) -> Result<&'a str> {
    let exact = labels.iter().find(|known| *known == label);
    let found = exact.or_else(|| {
        labels
            .iter()
            .find(|known| known.to_lowercase() == label.to_lowercase())
    });
    found.map(String::as_str).ok_or_else(|| {
        Error::Input(format!(
            "the model has no label \"{label:.100}\"; its labels are {:.500}",
            labels.join(", ")
        ))
    })
}
