//! The task heads that follow an encoder.

use sampan_ir::{Activation, DType, Result, Value, build, fail};

use super::encoder_config::Head;
use super::layers::{Dense, Inputs, ModelBuilder, Norm, Outputs};

/// The tensor name prefixes of pretraining heads, which some fine-tuned checkpoints still contain.
const PRETRAINING_PREFIXES: [&str; 3] = ["cls.", "lm_head.", "vocab_"];

/// The layers of an architecture's sequence classification head.
#[derive(Clone, Copy)]
pub struct Classifier {
    pub pooler: Pooler,
    pub output_layer: &'static str,
    /// Precedes the output layer of every head.
    pub prediction_layer: Option<PredictionLayer>,
}

impl Classifier {
    pub const fn new(pooler: Pooler, output_layer: &'static str) -> Self {
        Self {
            pooler,
            output_layer,
            prediction_layer: None,
        }
    }
}

/// Computes `norm(activation(dense(x)))`.
#[derive(Clone, Copy)]
pub struct PredictionLayer {
    pub dense: Dense,
    pub activation: Activation,
    pub norm: Norm,
}

/// How the hidden states become one vector.
#[derive(Clone, Copy)]
pub enum Pooler {
    FirstToken,
    /// The mean over the tokens that are not padding.
    Mean,
    /// The first token, through the encoder's `pooler.dense` and tanh.
    Encoder,
    /// The first token, through a layer of the head, with its name and activation.
    Head(&'static str, Activation),
}

struct HeadBuilder<'a, 'b> {
    model: &'a mut ModelBuilder<'b>,
    hidden_states: Value,
    inputs: &'a Inputs,
    classifier: Classifier,
}

/// Builds the configured head, and checks that no tensor is left unused by mistake.
pub fn build_head(
    model: &mut ModelBuilder,
    hidden_states: Value,
    inputs: &Inputs,
    classifier: Classifier,
) -> Result<Outputs> {
    let head = model.config.head;
    let mut head_builder = HeadBuilder {
        model,
        hidden_states,
        inputs,
        classifier,
    };
    let outputs = head_builder.build_outputs(head)?;
    check_unused_tensors(model)?;
    Ok(outputs)
}

/// Rejects LoRA adapters and layers that a subclass added, which would be silently skipped.
fn check_unused_tensors(model: &ModelBuilder) -> Result<()> {
    let has_task_head = !matches!(model.config.head, Head::None | Head::Unspecified);
    let is_ignorable = |name: &str| {
        if PRETRAINING_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
        {
            return true;
        }
        !name.contains("lora_") && (!has_task_head || name.starts_with(&model.config.prefix))
    };
    let unexpected_names = model
        .unused_tensors
        .keys()
        .filter(|name| !is_ignorable(name));
    if let Some(name) = unexpected_names.min() {
        fail!("tensor {name:?} belongs to no layer of this architecture")
    }
    Ok(())
}

impl HeadBuilder<'_, '_> {
    fn build_outputs(&mut self, head: Head) -> Result<Outputs> {
        match head {
            Head::Unspecified => self.build_detected_heads(),
            Head::None => self.build_encoder_outputs(),
            Head::SequenceClassification => self.build_sequence_classification(),
            Head::TokenClassification => self.build_token_classification(),
            Head::QuestionAnswering => self.build_question_answering(),
            Head::SpanExtraction => self.build_span_extraction(),
        }
    }

    /// Builds every head whose tensors are present. BERT's sequence and token classifiers have the
    /// same tensors, so the pipeline's task selects between their outputs.
    fn build_detected_heads(&mut self) -> Result<Outputs> {
        let mut outputs = Vec::new();
        for head in self.detect_heads() {
            for (mut name, value) in self.build_outputs(head)? {
                if head == Head::TokenClassification && name == "logits" {
                    name = "token_logits";
                }
                outputs.push((name, value));
            }
        }
        Ok(outputs)
    }

    fn detect_heads(&self) -> Vec<Head> {
        let model = &*self.model;
        let has_pooler = self.has_pooler(self.classifier.pooler);
        let is_pooler_in_head = matches!(self.classifier.pooler, Pooler::Head(..));
        let mut heads = vec![Head::None];
        if has_pooler
            && model.has_layer(self.classifier.output_layer)
            && (is_pooler_in_head || !model.config.has_bio_labels)
        {
            heads.push(Head::SequenceClassification);
        }
        if model.has_layer("classifier")
            && !(has_pooler && is_pooler_in_head)
            && model.config.label_count != Some(1)
        {
            heads.push(Head::TokenClassification);
        }
        if model.has_layer("qa_outputs") {
            heads.push(Head::QuestionAnswering);
        }
        if model.has_layer("linear_start") && self.inputs.token_type_ids.is_some() {
            heads.push(Head::SpanExtraction);
        }
        heads
    }

    fn build_encoder_outputs(&mut self) -> Result<Outputs> {
        let mut outputs = vec![("last_hidden_state", self.hidden_states)];
        if self.has_pooler(Pooler::Encoder) {
            outputs.push(("pooler_output", self.build_pooler(Pooler::Encoder)?));
        }
        Ok(outputs)
    }

    fn build_sequence_classification(&mut self) -> Result<Outputs> {
        let pooled = self.build_pooler(self.classifier.pooler)?;
        let label_count = self.model.config.label_count;
        let logits = self.build_output_layer(self.classifier.output_layer, pooled, label_count)?;
        Ok(vec![("logits", logits)])
    }

    fn build_token_classification(&mut self) -> Result<Outputs> {
        if self.model.unused_tensors.contains_key("crf.transitions") {
            return self.build_crf();
        }
        let label_count = self.model.config.label_count;
        let logits = self.build_output_layer("classifier", self.hidden_states, label_count)?;
        Ok(vec![("logits", logits)])
    }

    fn build_question_answering(&mut self) -> Result<Outputs> {
        let name = if self.model.has_layer("qa_outputs") {
            "qa_outputs"
        } else {
            "classifier"
        };
        let logits = self.build_output_layer(name, self.hidden_states, Some(2))?;
        let columns = self.model.builder.unstack(logits, 2)?;
        Ok(vec![
            ("start_logits", columns[0]),
            ("end_logits", columns[1]),
        ])
    }

    fn build_span_extraction(&mut self) -> Result<Outputs> {
        let mut outputs = Vec::new();
        for (name, layer) in [("start_prob", "linear_start"), ("end_prob", "linear_end")] {
            let column = self.model.build_activated_dense(
                layer,
                self.hidden_states,
                1,
                Activation::Sigmoid,
            )?;
            outputs.push((name, self.model.builder.squeeze(column, &[-1])?));
        }
        Ok(outputs)
    }

    fn build_output_layer(
        &mut self,
        name: &str,
        mut x: Value,
        output_size: Option<i64>,
    ) -> Result<Value> {
        if let Some(PredictionLayer {
            dense,
            activation,
            norm,
        }) = self.classifier.prediction_layer
        {
            let b = &mut self.model.builder;
            x = dense.apply(b, x)?;
            x = activation.build(b, x)?;
            x = norm.apply(b, x)?;
        }
        self.model.build_dense(name, x, output_size)
    }

    /// Returns the name and the activation of the pooler's dense layer, if it has one.
    fn get_pooler_layer(&self, pooler: Pooler) -> Option<(String, Activation)> {
        match pooler {
            Pooler::FirstToken | Pooler::Mean => None,
            Pooler::Encoder => Some((
                format!("{}pooler.dense", self.model.config.prefix),
                Activation::Tanh,
            )),
            Pooler::Head(name, activation) => Some((name.to_owned(), activation)),
        }
    }

    fn has_pooler(&self, pooler: Pooler) -> bool {
        self.get_pooler_layer(pooler)
            .is_none_or(|(name, _)| self.model.has_layer(&name))
    }

    fn build_pooler(&mut self, pooler: Pooler) -> Result<Value> {
        let b = &mut self.model.builder;
        if let Pooler::Mean = pooler {
            let weights = build!(
                b,
                unsqueeze(cast(self.inputs.attention_mask, DType::F32), &[2])
            )?;
            let sums = build!(
                b,
                sum(multiply(self.hidden_states, weights), &[1], None, false)
            )?;
            return build!(b, divide(sums, sum(weights, &[1], None, false)));
        }
        let first_token = b.gather(self.hidden_states, 0, 1)?;
        let Some((name, activation)) = self.get_pooler_layer(pooler) else {
            return Ok(first_token);
        };
        let hidden_size = self.model.config.hidden_size;
        self.model
            .build_activated_dense(&name, first_token, hidden_size, activation)
    }

    /// Builds a linear-chain CRF (Lafferty et al. 2001). PaddleNLP may add a start tag and a stop
    /// tag, whereas `pytorch-crf` stores a vector of scores for each end of the sequence.
    fn build_crf(&mut self) -> Result<Outputs> {
        let logits = self.build_output_layer("classifier", self.hidden_states, None)?;
        let model = &mut *self.model;
        let tag_count = model.builder.ty(logits).shape[2].as_static();
        let transitions = model.load_parameter("crf.transitions", &[tag_count, tag_count])?;
        let is_token = model.builder.not_equal(self.inputs.attention_mask, 0)?;
        let lengths = model.builder.sum(is_token, &[1], None, false)?;
        let has_boundary_tags = model
            .config
            .label_count
            .is_some_and(|count| Some(count + 2) == tag_count);
        let potentials = if model.unused_tensors.contains_key("crf.start_transitions") {
            self.add_boundary_scores(logits, lengths, tag_count)?
        } else {
            logits
        };
        let [_, tags] = self.model.builder.viterbi_decode(
            potentials,
            transitions,
            lengths,
            has_boundary_tags,
        )?;
        Ok(vec![("logits", logits), ("tags", tags)])
    }

    /// Adds the start scores to the first token of each sequence, and the end scores to the last.
    fn add_boundary_scores(
        &mut self,
        logits: Value,
        lengths: Value,
        tag_count: Option<i64>,
    ) -> Result<Value> {
        let b = &mut self.model.builder;
        let padded_length = b.size(self.inputs.attention_mask, 1)?;
        let positions = b.arange(padded_length, None, 1, None)?;
        let last_positions = b.subtract(lengths, 1)?;
        let last_positions = b.unsqueeze(last_positions, &[1])?;
        let is_first = b.equal(positions, 0)?;
        let is_last = b.equal(positions, last_positions)?;
        let mut potentials = logits;
        for (name, is_boundary) in [
            ("crf.start_transitions", is_first),
            ("crf.end_transitions", is_last),
        ] {
            let scores = self.model.load_parameter(name, &[tag_count])?;
            let b = &mut self.model.builder;
            let mask = b.cast(is_boundary, DType::F32)?;
            let mask = b.unsqueeze(mask, &[-1])?;
            let masked_scores = b.multiply(mask, scores)?;
            potentials = b.add(potentials, masked_scores)?;
        }
        Ok(potentials)
    }
}
