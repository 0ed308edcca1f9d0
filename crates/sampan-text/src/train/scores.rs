//! Scores a pipeline against labelled data.

use std::collections::{BTreeMap, HashSet};

use sampan::{Error, Result, RunOptions};
use serde::Serialize;

use super::dataset::{Dataset, Examples, TaggedText};
use crate::answer::{Answer, Entity};
use crate::input::{TaskInput, is_chunk_full};
use crate::labels::find_label;
use crate::pipeline::Pipeline;
use crate::tokenizer::CharOffsetMap;

/// The scores of one label, or their micro-average. A ratio of nothing is 0, as in seqeval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[allow(missing_docs)]
pub struct LabelScores {
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    /// The number of expected entities or texts.
    pub support: usize,
}

/// The scores of a pipeline on a data set.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Scores {
    /// For a classifier, the share of texts whose label is right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// For a tagger, the scores over all entities. One is right if its words and its type are.
    #[serde(flatten)]
    pub entities: Option<LabelScores>,
    /// The scores of each class or entity type.
    pub labels: BTreeMap<String, LabelScores>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    expected: usize,
    predicted: usize,
    correct: usize,
}

impl Counts {
    fn compute_scores(self) -> LabelScores {
        let divide = |count: usize, total: usize| count as f64 / total.max(1) as f64;
        LabelScores {
            precision: divide(self.correct, self.predicted),
            recall: divide(self.correct, self.expected),
            f1: divide(2 * self.correct, self.predicted + self.expected),
            support: self.expected,
        }
    }
}

#[derive(Default)]
struct Tally {
    total: Counts,
    by_label: BTreeMap<String, Counts>,
}

impl Tally {
    fn update(&mut self, label: &str, update: impl Fn(&mut Counts)) {
        update(&mut self.total);
        update(self.by_label.entry(label.to_owned()).or_default());
    }

    fn add_prediction(&mut self, label: &str, is_correct: bool) {
        self.update(label, |counts| {
            counts.predicted += 1;
            counts.correct += usize::from(is_correct);
        });
    }

    /// A predicted entity covers the words whose first character it holds.
    fn add_entities(&mut self, tagged: &TaggedText, predicted: &[Entity]) {
        let offsets = CharOffsetMap::new(&tagged.text);
        let starts: Vec<usize> = tagged
            .words
            .iter()
            .map(|bytes| offsets.to_char_range(bytes).start)
            .collect();
        let expected: HashSet<_> = tagged
            .entities
            .iter()
            .map(|(words, label)| (words.clone(), label))
            .collect();
        for (_, label) in &tagged.entities {
            self.update(label, |counts| counts.expected += 1);
        }
        for entity in predicted {
            let [first, end] = [entity.start, entity.end]
                .map(|offset| starts.partition_point(|&start| start < offset));
            if first < end {
                self.add_prediction(
                    &entity.label,
                    expected.contains(&(first..end, &entity.label)),
                );
            }
        }
    }
}

/// Returns the model's label for one in the data, which may differ in case or be its index.
fn resolve_class<'a>(model_labels: &'a [String], label: &str) -> Result<&'a str> {
    let by_index = || {
        model_labels
            .get(label.parse::<usize>().ok()?)
            .map(String::as_str)
    };
    find_label(model_labels, label).or_else(|error| by_index().ok_or(error))
}

/// Runs `pipeline` on every text of `dataset`, which must be for its task.
pub fn evaluate(
    pipeline: &Pipeline,
    dataset: &Dataset,
    run_options: &RunOptions,
) -> Result<Scores> {
    if pipeline.task() != dataset.get_task() {
        return Err(Error::Input(format!(
            "the data is for {}, but the pipeline is {}",
            dataset.get_task(),
            pipeline.task()
        )));
    }
    let mut classes = Vec::new();
    if let Examples::Classified(pairs) = &dataset.0 {
        for (_, label) in pairs {
            classes.push(resolve_class(pipeline.list_labels(), label)?);
        }
    }
    let mut tally = Tally::default();
    let mut texts = dataset.list_texts().into_iter().peekable();
    let mut index = 0;
    while texts.peek().is_some() {
        let mut chunk: Vec<TaskInput> = Vec::new();
        let mut byte_count = 0;
        while !is_chunk_full(pipeline.model().options().device, chunk.len(), byte_count)
            && let Some(text) = texts.next()
        {
            byte_count += text.len();
            chunk.push(text.into());
        }
        for answer in pipeline.run_with(&chunk, run_options)? {
            match (&dataset.0, answer) {
                (
                    Examples::Tagged(texts),
                    Answer::Entities { entities } | Answer::Redacted { entities, .. },
                ) => {
                    tally.add_entities(&texts[index], &entities);
                }
                (_, Answer::Class { label, .. }) => {
                    tally.update(classes[index], |counts| counts.expected += 1);
                    tally.add_prediction(&label, label == classes[index]);
                }
                _ => unreachable!("the task is that of the data"),
            }
            index += 1;
        }
    }
    let total = tally.total.compute_scores();
    Ok(Scores {
        accuracy: (!classes.is_empty()).then_some(total.recall),
        entities: classes.is_empty().then_some(total),
        labels: tally
            .by_label
            .into_iter()
            .map(|(label, counts)| (label, counts.compute_scores()))
            .collect(),
    })
}
