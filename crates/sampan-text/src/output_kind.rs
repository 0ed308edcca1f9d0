//! Classifies a text model by the names and shapes of its outputs.

use sampan::model_files::Config;
use sampan::{Files, Module, Result};

use crate::encoder::InputRole;
use crate::tokenizer::has_tokenizer_files;

/// What a text model outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// Class scores or tags for each token.
    TokenScores,
    /// Two or more class scores for each sequence.
    ClassScores,
    /// One score for each sequence.
    SingleScore,
    /// Hidden states, or one vector for each sequence.
    Embeddings,
    /// Start and end probabilities for each token, as in UIE.
    SpanProbabilities,
    /// Start and end logits for each token, as in extractive question answering.
    SpanLogits,
}

impl OutputKind {
    /// Returns `None` unless the model has a tokenizer, takes only tokens and has known outputs.
    pub(crate) fn infer(files: &Files, module: &Module) -> Result<Option<Self>> {
        let takes_tokens = module
            .inputs()
            .iter()
            .all(|input| InputRole::infer(&input.name, input.shape.len()).is_some());
        if !takes_tokens || !has_tokenizer_files(files.get_directory()) {
            return Ok(None);
        }
        let config = Config::of_model(files.get_directory())?;
        let hidden_size = config.first::<i64>(&["hidden_size", "dim", "n_embd"])?;
        let outputs = module.outputs();
        let has_tags = outputs
            .iter()
            .any(|output| output.dtype.is_integer() && output.shape.len() == 2);
        Ok(match (&*outputs[0].name, &outputs[0].shape[..]) {
            _ if has_tags => Some(Self::TokenScores),
            ("start_logits", _) => Some(Self::SpanLogits),
            (_, [_, -1]) => (outputs.len() == 2).then_some(Self::SpanProbabilities),
            (name, &[_, .., width]) if name != "logits" && Some(width) == hidden_size => {
                Some(Self::Embeddings)
            }
            (_, [_, _, _]) => Some(Self::TokenScores),
            (_, [_, 1]) => Some(Self::SingleScore),
            (_, [_, _]) => Some(Self::ClassScores),
            _ => None,
        })
    }
}
