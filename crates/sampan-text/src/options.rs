//! The values of a task's options, which every interface passes as text.

use std::collections::BTreeMap;
use std::str::FromStr;

use sampan::{Error, Result};

/// A task's options by name, with values as on the command line. A flag is `true` or `false`, and a list
/// is comma-separated or a JSON array.
pub type TaskOptions = BTreeMap<String, String>;

pub fn parse_option<T: FromStr<Err = Error>>(
    options: &TaskOptions,
    name: &str,
) -> Result<Option<T>> {
    options.get(name).map(|value| value.parse()).transpose()
}

pub fn read_flag(options: &TaskOptions, name: &str) -> Option<bool> {
    options.get(name).map(|value| value == "true")
}

/// The validator of an option that takes any text.
pub fn accept_any(_: &str) -> Result<()> {
    Ok(())
}

/// An integer of at least `MIN`.
pub struct Count<const MIN: usize>(pub usize);

impl<const MIN: usize> FromStr for Count<MIN> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(count) if count >= MIN => Ok(Self(count)),
            _ => Err(Error::Option(format!(
                "expected an integer of at least {MIN}, got {text:?}"
            ))),
        }
    }
}

/// One or more distinct labels.
#[derive(Clone)]
pub struct LabelList(pub Vec<String>);

impl FromStr for LabelList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const MAX_COUNT: usize = 1024;
        const MAX_BYTES: usize = 64 << 10;
        if text.len() > MAX_BYTES {
            return Err(Error::Option(format!(
                "the labels exceed the limit of {MAX_BYTES} bytes"
            )));
        }
        let mut labels: Vec<String> = if text.starts_with('[') {
            serde_json::from_str(text)
                .map_err(|_| Error::Option("a list of labels must hold texts".into()))?
        } else {
            text.split([',', '，'])
                .map(|label| label.trim().to_owned())
                .collect()
        };
        labels.retain(|label| !label.is_empty());
        if !(1..=MAX_COUNT).contains(&labels.len()) {
            return Err(Error::Option(format!(
                "expected 1 to {MAX_COUNT} labels, got {}",
                labels.len()
            )));
        }
        if (0..labels.len()).any(|index| labels[..index].contains(&labels[index])) {
            return Err(Error::Option("a label is listed twice".into()));
        }
        Ok(Self(labels))
    }
}
