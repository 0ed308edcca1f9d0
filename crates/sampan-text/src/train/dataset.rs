//! Labelled texts, from a table or a BIO file.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use sampan::{Error, Result};

use super::bio::read_bio;
use crate::records::{Encoding, Format, Records, convert_to_text, open_records_file};
use crate::tasks::Task;

/// More distinct labels than this are ids or texts from a wrong column.
const MAX_LABELS: usize = 1 << 16;

/// How a file of labelled texts is read.
#[derive(Clone, Debug, Default)]
pub struct DatasetFormat {
    /// The default comes from the extension, and is otherwise CSV or JSON Lines.
    pub format: Option<Format>,
    /// The default is `text`.
    pub text_column: Option<String>,
    /// The default is `label`.
    pub label_column: Option<String>,
    /// The encoding of the file.
    pub encoding: Encoding,
}

/// A sentence of a BIO file.
#[derive(Clone)]
pub(super) struct TaggedText {
    pub text: String,
    /// The byte range of each word in `text`.
    pub words: Vec<Range<usize>>,
    /// The indices of each entity's words, and its type.
    pub entities: Vec<(Range<usize>, String)>,
}

#[derive(Clone)]
pub(super) enum Examples {
    /// Each text with its label.
    Classified(Vec<(String, String)>),
    Tagged(Vec<TaggedText>),
}

/// Labelled texts for [`Task::Classify`] or [`Task::Tag`]. There is at least one.
#[derive(Clone)]
pub struct Dataset(pub(super) Examples);

fn read_classified(path: &Path, format: &DatasetFormat) -> Result<Vec<(String, String)>> {
    let reader = format.encoding.decode(open_records_file(path)?);
    let label_column = format.label_column.as_deref().unwrap_or("label");
    let records = Records::new(reader, path, format.format, format.text_column.as_deref());
    let mut pairs = Vec::new();
    for record in records.with_columns(vec![label_column.into()], format.encoding) {
        let record = record?;
        let make_error = |cause| Error::file(path, format!("record {}: {cause}", pairs.len() + 1));
        let label = convert_to_text(&record.cells[0])
            .map_err(make_error)?
            .trim()
            .to_owned();
        // A spreadsheet often ends in rows of empty cells.
        match (label.is_empty(), record.text.trim().is_empty()) {
            (true, true) => {}
            (true, false) => {
                return Err(make_error(format!("the column {label_column:?} is empty")));
            }
            (false, _) => pairs.push((record.text, label)),
        }
    }
    Ok(pairs)
}

/// Moves a random `fraction` of `items` to the result. The same items are chosen in every run.
fn split_randomly<T>(items: &mut Vec<T>, fraction: f64) -> Option<Vec<T>> {
    let count = ((items.len() as f64 * fraction).round() as usize).min(items.len() - 1);
    items.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(0));
    (count > 0).then(|| items.split_off(items.len() - count))
}

impl Dataset {
    /// Reads a table or JSON Lines for `classify`. For `tag`, the file has a word and its tag on each line,
    /// and an empty line between sentences.
    pub fn read(task: Task, path: &Path, format: &DatasetFormat) -> Result<Self> {
        let has_columns = format.format.is_some()
            || format.text_column.is_some()
            || format.label_column.is_some();
        let dataset = Self(match task {
            Task::Classify => Examples::Classified(read_classified(path, format)?),
            Task::Tag if has_columns => {
                return Err(Error::Option(
                    "a BIO file has no format or named columns".into(),
                ));
            }
            Task::Tag => Examples::Tagged(read_bio(path, format.encoding)?),
            _ => {
                return Err(Error::Option(format!(
                    "the task must be classify or tag, not {task}"
                )));
            }
        });
        if dataset.list_texts().is_empty() {
            return Err(Error::file(path, "it has no labelled text"));
        }
        Ok(dataset)
    }

    /// Returns the task that the labels are for.
    pub fn get_task(&self) -> Task {
        match self.0 {
            Examples::Classified(_) => Task::Classify,
            Examples::Tagged(_) => Task::Tag,
        }
    }

    /// Returns each text. A sentence's words are joined.
    pub fn list_texts(&self) -> Vec<&str> {
        match &self.0 {
            Examples::Classified(pairs) => pairs.iter().map(|(text, _)| text.as_str()).collect(),
            Examples::Tagged(texts) => texts.iter().map(|tagged| tagged.text.as_str()).collect(),
        }
    }

    /// Returns the sorted classes, or `O` followed by `B-` and `I-` of each sorted entity type.
    pub(super) fn list_labels(&self) -> Result<Vec<String>> {
        let labels: Vec<String> = match &self.0 {
            Examples::Classified(pairs) => {
                let classes: BTreeSet<_> = pairs.iter().map(|(_, label)| label.clone()).collect();
                classes.into_iter().collect()
            }
            Examples::Tagged(texts) => {
                let types: BTreeSet<_> = texts
                    .iter()
                    .flat_map(|text| &text.entities)
                    .map(|(_, name)| name)
                    .collect();
                let tags = types
                    .into_iter()
                    .flat_map(|name| [format!("B-{name}"), format!("I-{name}")]);
                ["O".to_owned()].into_iter().chain(tags).collect()
            }
        };
        if !(2..=MAX_LABELS).contains(&labels.len()) {
            return Err(Error::Input(format!(
                "training needs 2 to {MAX_LABELS} distinct labels, but the data has {}",
                labels.len()
            )));
        }
        Ok(labels)
    }

    pub(super) fn split_off(&mut self, fraction: f64) -> Option<Self> {
        match &mut self.0 {
            Examples::Classified(pairs) => {
                split_randomly(pairs, fraction).map(Examples::Classified)
            }
            Examples::Tagged(texts) => split_randomly(texts, fraction).map(Examples::Tagged),
        }
        .map(Self)
    }
}
