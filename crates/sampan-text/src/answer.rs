//! The results of tasks. Each serializes to the JSON that the manual describes.

use std::ops::Range;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// The result for one text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Answer {
    /// From `tag`, in text order.
    Entities { entities: Vec<Entity> },
    /// From `tag` with `redact`: also the text with `[LABEL]` in place of each such entity.
    Redacted {
        entities: Vec<Entity>,
        redacted: String,
    },
    /// From `classify`: the top label, and the score and logit of every label in descending order.
    Class {
        label: String,
        score: f32,
        #[serde(serialize_with = "serialize_as_map")]
        scores: Vec<(String, f32)>,
        #[serde(serialize_with = "serialize_as_map")]
        logits: Vec<(String, f32)>,
        truncated: bool,
    },
    /// From `embed`, with the number of input tokens.
    Embedding {
        embedding: Vec<f32>,
        truncated: bool,
        #[serde(skip)]
        token_count: usize,
    },
    /// From `embed` with `chunk_size`.
    Chunks { chunks: Vec<Chunk> },
    /// From `answer`: a span of the text, with its offsets in characters and its probability.
    Excerpt {
        answer: String,
        start: usize,
        end: usize,
        score: f32,
        truncated: bool,
    },
    /// From `rerank`.
    Relevance { score: f32, truncated: bool },
    /// From `extract`.
    Fields(Fields),
    /// From a task that defines its own result type.
    Json(JsonAnswer),
}

impl Answer {
    /// Returns whether the input was truncated to the maximum sequence length.
    pub fn is_truncated(&self) -> bool {
        match self {
            Self::Class { truncated, .. }
            | Self::Embedding { truncated, .. }
            | Self::Excerpt { truncated, .. }
            | Self::Relevance { truncated, .. } => *truncated,
            Self::Chunks { chunks } => chunks.iter().any(|chunk| chunk.truncated),
            Self::Json(answer) => answer.is_truncated,
            Self::Entities { .. } | Self::Redacted { .. } | Self::Fields(_) => false,
        }
    }

    /// Returns the lines of a file of results: one for each chunk, and otherwise the answer itself.
    pub fn list_rows(&self, record: usize) -> Vec<AnswerRow<'_>> {
        match self {
            Self::Chunks { chunks } => chunks
                .iter()
                .map(|chunk| AnswerRow::Chunk { record, chunk })
                .collect(),
            _ => vec![AnswerRow::Whole(self)],
        }
    }
}

/// One line of a file of results.
#[derive(Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum AnswerRow<'a> {
    Whole(&'a Answer),
    /// A chunk of the record at index `record`.
    Chunk {
        record: usize,
        #[serde(flatten)]
        chunk: &'a Chunk,
    },
}

/// The embedding of a part of a text.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Chunk {
    /// The offset of its first character.
    pub start: usize,
    /// `start` plus its length in characters.
    pub end: usize,
    /// Equal to the embedding of that part as a text of its own.
    pub embedding: Vec<f32>,
    /// Whether the part had more tokens on its own than the model takes.
    pub truncated: bool,
}

/// A result that its task has serialized. The interfaces pass the JSON on unchanged.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct JsonAnswer {
    /// The result, as from [`serde_json::value::to_raw_value`].
    pub json: Box<RawValue>,
    /// Whether the input was truncated.
    #[serde(skip)]
    pub is_truncated: bool,
}

impl PartialEq for JsonAnswer {
    fn eq(&self, other: &Self) -> bool {
        self.json.get() == other.json.get() && self.is_truncated == other.is_truncated
    }
}

/// A labelled span of a text.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Entity {
    /// The text of the span.
    pub text: String,
    /// The entity type, without a prefix such as `B-`.
    pub label: String,
    /// The offset of its first character.
    pub start: usize,
    /// `start` plus its length in characters.
    pub end: usize,
    /// The mean probability of its words' tags.
    pub score: f32,
}

/// The spans for each name of a schema. Names without spans are omitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Fields(#[serde(serialize_with = "serialize_as_map")] pub Vec<(String, Vec<Span>)>);

impl Fields {
    /// Returns whether there are no spans.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A span of the text, or one of the options that a name of the schema lists.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Span {
    /// The text of the span or option.
    pub text: String,
    /// The character offsets of the span, or `None` for an option.
    #[serde(flatten)]
    pub range: Option<Range<usize>>,
    /// The product of the start and end probabilities.
    pub probability: f32,
    /// The results of the nested schema, with this span as the subject.
    #[serde(skip_serializing_if = "Fields::is_empty")]
    pub relations: Fields,
}

fn serialize_as_map<S: Serializer>(
    entries: &[(String, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(name, value)| (name, value)))
}
