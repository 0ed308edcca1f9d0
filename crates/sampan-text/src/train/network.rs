//! The head that fine-tuning adds to an encoder, and its loss.

use sampan::ir::{Builder, DType, Reduction, Result, Value, build};

/// The label of a token that the loss skips.
pub const IGNORED_LABEL: i64 = -100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    /// A dense layer on the mean of the tokens.
    Classifier,
    Tagger,
    CrfTagger,
}

/// The values that a head is built from.
pub struct HeadInputs<'a> {
    pub hidden_states: Value,
    pub attention_mask: Value,
    /// In the order of [`Head::list_parameters`].
    pub parameters: &'a [Value],
}

impl Head {
    /// Returns the name and the shape of each parameter.
    pub fn list_parameters(
        self,
        hidden_size: usize,
        label_count: usize,
    ) -> Vec<(&'static str, Vec<usize>)> {
        let mut parameters = vec![
            ("classifier.weight", vec![hidden_size, label_count]),
            ("classifier.bias", vec![label_count]),
        ];
        if self == Self::CrfTagger {
            parameters.push(("crf.transitions", vec![label_count; 2]));
        }
        parameters
    }

    fn build_logits(self, b: &mut Builder, inputs: &HeadInputs) -> Result<Value> {
        let mut x = inputs.hidden_states;
        if self == Self::Classifier {
            let weights = build_token_weights(b, inputs)?;
            x = build!(
                b,
                divide(
                    sum(multiply(x, weights), &[1], None, false),
                    sum(weights, &[1], None, false)
                )
            )?;
        }
        build!(
            b,
            add(
                matmul(x, inputs.parameters[0], false, false),
                inputs.parameters[1]
            )
        )
    }

    pub fn build_outputs(
        self,
        b: &mut Builder,
        inputs: &HeadInputs,
    ) -> Result<Vec<(&'static str, Value)>> {
        let logits = self.build_logits(b, inputs)?;
        if self != Self::CrfTagger {
            return Ok(vec![("logits", logits)]);
        }
        let lengths = build_lengths(b, inputs)?;
        let [_, tags] = b.viterbi_decode(logits, inputs.parameters[2], lengths, false)?;
        Ok(vec![("logits", logits), ("tags", tags)])
    }

    /// Builds the mean loss of a sequence or, for a tagger without a CRF, of a word.
    pub fn build_loss(self, b: &mut Builder, inputs: &HeadInputs, labels: Value) -> Result<Value> {
        let mut logits = self.build_logits(b, inputs)?;
        if self == Self::CrfTagger {
            let lengths = build_lengths(b, inputs)?;
            return build!(
                b,
                mean(
                    crf_loss(logits, inputs.parameters[2], labels, lengths, false),
                    &[],
                    false
                )
            );
        }
        let is_labelled = b.not_equal(labels, IGNORED_LABEL)?;
        if self == Self::Tagger {
            // Masking shows padding removal which tokens the loss depends on.
            logits = build!(
                b,
                multiply(logits, unsqueeze(cast(is_labelled, DType::F32), &[2]))
            )?;
        }
        let sum = b.cross_entropy(
            logits,
            labels,
            None,
            IGNORED_LABEL,
            Reduction::Sum,
            false,
            -1,
            true,
            0.0,
        )?;
        build!(
            b,
            divide(sum, sum(cast(is_labelled, DType::F32), &[], None, false))
        )
    }
}

fn build_token_weights(b: &mut Builder, inputs: &HeadInputs) -> Result<Value> {
    build!(b, unsqueeze(cast(inputs.attention_mask, DType::F32), &[2]))
}

/// The length reaches the last token that the mask keeps, since ERNIE-M's mask also excludes the first.
fn build_lengths(b: &mut Builder, inputs: &HeadInputs) -> Result<Value> {
    let mask = inputs.attention_mask;
    build!(
        b,
        max(
            multiply(add(build_positions(mask, 1), 1), mask),
            &[1],
            false
        )
    )
}
