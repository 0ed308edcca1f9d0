//! Zero-shot classification: a model of natural language inference scores a hypothesis for each label (Yin
//! et al. 2019, arXiv:1909.00161).

use sampan::{Error, Result, RunOptions};

use crate::encoder::Encoder;
use crate::logits::ProblemType;
use crate::options::{LabelList, TaskOptions, parse_option};
use crate::task::{Parameter, validate_as};
use crate::tokenizer::Row;

const MAX_TEMPLATE_BYTES: usize = 1024;

pub const LABELS: Parameter = Parameter::value(
    "labels",
    "LABEL,…",
    "Choose among these labels, with a model of natural language inference",
    validate_as::<LabelList>,
)
.per_call();

pub const TEMPLATE: Parameter = Parameter::value(
    "hypothesis_template",
    "TEXT",
    "The hypothesis for --labels, with {} for the label [default: \"This example is {}.\"]",
    validate_template,
)
.per_call();

fn validate_template(template: &str) -> Result<()> {
    if template.matches("{}").count() != 1 || template.len() > MAX_TEMPLATE_BYTES {
        return Err(Error::Option(format!(
            "hypothesis_template must contain {{}} once, and have at most {MAX_TEMPLATE_BYTES} bytes"
        )));
    }
    Ok(())
}

/// The indices of a model's classes for entailment, and for its opposite.
#[derive(Clone, Copy)]
pub struct InferenceClasses {
    entailment: usize,
    contradiction: usize,
}

impl InferenceClasses {
    pub fn find(model_labels: &[String]) -> Result<Self> {
        let find = |prefix| {
            model_labels
                .iter()
                .position(|label| label.to_lowercase().starts_with(prefix))
        };
        let Some(entailment) = find("entail").filter(|_| model_labels.len() > 1) else {
            return Err(Error::Option(format!(
                "labels needs a model of natural language inference, with a class \"entailment\", but this one has {:.300}",
                model_labels.join(", ")
            )));
        };
        let opposite_end = if entailment == 0 {
            model_labels.len() - 1
        } else {
            0
        };
        Ok(Self {
            entailment,
            contradiction: find("contradict").unwrap_or(opposite_end),
        })
    }
}

#[derive(Clone, Default)]
pub struct Hypotheses {
    pub labels: Vec<String>,
    template: Option<String>,
}

impl Hypotheses {
    /// Returns a copy with `options` applied.
    pub fn with_options(&self, options: &TaskOptions) -> Result<Self> {
        let labels = parse_option::<LabelList>(options, LABELS.name)?;
        Ok(Self {
            labels: labels.map_or_else(|| self.labels.clone(), |labels| labels.0),
            template: options
                .get(TEMPLATE.name)
                .or(self.template.as_ref())
                .cloned(),
        })
    }

    pub fn has_template(&self) -> bool {
        self.template.is_some()
    }

    /// Returns the ids of each label's hypothesis.
    pub fn encode(&self, encoder: &Encoder, run_options: &RunOptions) -> Result<Vec<Vec<u32>>> {
        let template = self.template.as_deref().unwrap_or("This example is {}.");
        let max_count = (encoder.max_length - encoder.tokenizer.count_special_tokens(2)) / 2;
        let encode = |label: &String| {
            let ids = encoder
                .tokenizer
                .encode(&template.replace("{}", label), run_options)?
                .ids;
            if ids.len() > max_count {
                return Err(Error::Input(format!(
                    "a hypothesis has {} tokens, and the limit is {max_count}",
                    ids.len()
                )));
            }
            Ok(ids)
        };
        self.labels.iter().map(encode).collect()
    }

    /// Several labels compete by their entailment logits. An independent label has the log-odds of
    /// entailment against contradiction.
    pub fn compute_logit(
        &self,
        classes: InferenceClasses,
        problem_type: ProblemType,
        logits: &[f32],
    ) -> f32 {
        if problem_type == ProblemType::SingleLabel && self.labels.len() > 1 {
            logits[classes.entailment]
        } else {
            logits[classes.entailment] - logits[classes.contradiction]
        }
    }
}

/// Returns the row of a premise and a hypothesis, and whether the premise was truncated.
pub fn build_pair_row(encoder: &Encoder, premise: &[u32], hypothesis: &[u32]) -> (Row, bool) {
    encoder
        .tokenizer
        .build_truncated_row(vec![premise, hypothesis], encoder.max_length)
}
