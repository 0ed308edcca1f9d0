//! Replaces entities with their labels.

use sampan::Result;

use crate::answer::Entity;
use crate::labels::find_label;
use crate::options::{LabelList, TaskOptions, parse_option};
use crate::task::{Parameter, validate_as};

pub const REDACT: Parameter = Parameter::value(
    "redact",
    "LABEL,…",
    "Add `redacted`: the text with [LABEL] in place of each entity of these types",
    validate_as::<LabelList>,
)
.per_call();

/// A type that the model lacks is an error, since its entities would silently stay in the text.
pub fn read_redacted_types(
    options: Option<&TaskOptions>,
    entity_types: &[String],
) -> Result<Option<Vec<String>>> {
    let Some(LabelList(labels)) =
        options.map_or(Ok(None), |options| parse_option(options, REDACT.name))?
    else {
        return Ok(None);
    };
    labels
        .iter()
        .map(|label| find_label(entity_types, label).map(str::to_owned))
        .collect::<Result<_>>()
        .map(Some)
}

/// `entities` are in text order.
pub fn redact(text: &str, entities: &[Entity], types: &[String]) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut characters = text.chars();
    let mut offset = 0;
    for entity in entities
        .iter()
        .filter(|entity| types.contains(&entity.label))
    {
        redacted.extend(characters.by_ref().take(entity.start - offset));
        characters
            .by_ref()
            .take(entity.end - entity.start)
            .for_each(drop);
        redacted.extend(["[", &entity.label, "]"]);
        offset = entity.end;
    }
    redacted + characters.as_str()
}
