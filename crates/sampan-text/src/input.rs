//! The input of a pipeline, and the limits on its size.

use sampan::Device;

use crate::options::TaskOptions;
use crate::schema::Schema;
use crate::task::ParameterKind;
use crate::tasks::Task;

/// The maximum size of one text, in bytes.
pub const MAX_TEXT_BYTES: usize = 8 << 20;

/// Returns whether this many texts and bytes saturate one pipeline call on `device`. Splitting a
/// stream into such chunks bounds its memory use.
pub fn is_chunk_full(device: Device, text_count: usize, byte_count: usize) -> bool {
    let factor = if device == Device::Cpu { 1 } else { 16 };
    text_count >= factor * 2048 || byte_count >= factor * (128 << 10)
}

/// A text, with the additional inputs that its task requires.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskInput<'a> {
    /// The text.
    pub text: &'a str,
    /// The query that is paired with the text, as in `rerank`.
    pub query: Option<&'a str>,
    /// The fields to find in the text, as in `extract`.
    pub schema: Option<&'a Schema>,
    /// The second text of a pair, as in `classify`.
    pub pair: Option<&'a str>,
    /// Overrides of the task's options, for those that can vary by call.
    pub options: Option<&'a TaskOptions>,
}

impl<'a> TaskInput<'a> {
    /// Returns a copy with a pair of texts: a query and a text if `task` takes a query.
    pub fn with_pair(self, task: Task, first: &'a str, second: &'a str) -> Self {
        if task.takes(ParameterKind::Query) {
            Self {
                query: Some(first),
                text: second,
                ..self
            }
        } else {
            Self {
                text: first,
                pair: Some(second),
                ..self
            }
        }
    }

    /// Returns the size of the text and query, with an allowance for special tokens.
    pub(crate) fn count_bytes(&self) -> usize {
        self.text.len() + self.query.or(self.pair).map_or(0, str::len) + 8
    }
}

impl<'a> From<&'a str> for TaskInput<'a> {
    fn from(text: &'a str) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }
}
