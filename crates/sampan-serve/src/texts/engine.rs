//! Runs the texts of several requests as one batch.

use std::sync::Arc;

use sampan::{Model, Result, RunOptions};
use sampan_text::{Answer, Pipeline, Schema, TaskInput, TaskOptions};

use crate::batcher::{Engine, TARGET_BATCH_TOKENS, Usage};

pub enum Item {
    Text(String),
    Pair(String, String),
}

impl Item {
    pub fn count_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Pair(first, second) => first.len() + second.len(),
        }
    }
}

/// What applies to every text of a request.
#[derive(Default)]
pub struct SharedInputs {
    pub query: Option<String>,
    pub schema: Option<Schema>,
    pub options: TaskOptions,
}

impl SharedInputs {
    /// Returns about how often the model processes each text: once for each name or label.
    pub fn count_passes(&self) -> usize {
        let label_count = self
            .options
            .get("labels")
            .map_or(1, |labels| labels.split(',').count());
        self.schema
            .as_ref()
            .map_or(label_count, Schema::count_names)
    }

    /// The exact count is unknown until the worker thread tokenizes the item.
    pub fn estimate_tokens(&self, item: &Item) -> usize {
        let query_tokens = self.query.as_ref().map_or(0, |query| query.len() / 4);
        2 + item.count_bytes() / 4 + query_tokens.min(TARGET_BATCH_TOKENS)
    }
}

/// Consecutive texts of one request.
pub struct TextChunk {
    pub items: Vec<Item>,
    pub shared: Arc<SharedInputs>,
    /// The approximate number of tokens that the model processes.
    pub cost: usize,
}

impl Engine for Pipeline {
    type Request = TextChunk;
    type Response = Vec<Answer>;

    const IS_CHUNKED: bool = true;

    fn get_model(&self) -> &Model {
        self.model()
    }

    fn estimate_cost(&self, chunk: &TextChunk) -> usize {
        chunk.cost
    }

    fn can_merge(&self, _: &TextChunk, _: &TextChunk) -> bool {
        true
    }

    fn run_batch(
        &self,
        chunks: &[&TextChunk],
        run_options: &RunOptions,
    ) -> Result<Vec<Vec<Answer>>> {
        let mut inputs = Vec::new();
        for chunk in chunks {
            let SharedInputs {
                query,
                schema,
                options,
            } = &*chunk.shared;
            let template = TaskInput {
                query: query.as_deref(),
                schema: schema.as_ref(),
                options: Some(options).filter(|options| !options.is_empty()),
                ..TaskInput::default()
            };
            inputs.extend(chunk.items.iter().map(|item| match item {
                Item::Text(text) => TaskInput { text, ..template },
                Item::Pair(first, second) => template.with_pair(self.task(), first, second),
            }));
        }
        let mut answers = self.run_with(&inputs, run_options)?.into_iter();
        Ok(chunks
            .iter()
            .map(|chunk| answers.by_ref().take(chunk.items.len()).collect())
            .collect())
    }

    fn measure_usage(&self, _: &[&TextChunk], responses: &[Vec<Answer>]) -> Usage {
        Usage {
            token_count: self.take_token_count(),
            truncated_count: responses
                .iter()
                .flatten()
                .filter(|answer| answer.is_truncated())
                .count(),
        }
    }
}
