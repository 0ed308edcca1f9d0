//! The options of `embed` that apply to each call: the prompt before the model, and the width and the norm
//! after it.

use sampan::{Error, Result};

use crate::options::{Count, TaskOptions, accept_any, parse_option, read_flag};
use crate::sentence_transformers::Prompts;
use crate::task::{Parameter, ParameterKind, validate_as};

pub const PROMPT: Parameter = Parameter::value(
    "prompt",
    "TEXT",
    "A prefix for every text [default: the model's default prompt]",
    accept_any,
)
.per_call();
pub const PROMPT_NAME: Parameter = Parameter::value(
    "prompt_name",
    "NAME",
    "One of the model's saved prompts, such as query or document",
    accept_any,
)
.per_call();
pub const NORMALIZE: Parameter = Parameter::new(
    "normalize",
    "Scale each vector to length 1 [default: if the model does]",
    ParameterKind::Switch,
)
.per_call();
pub const DIMENSIONS: Parameter = Parameter::value(
    "dimensions",
    "N",
    "Keep the first N elements of each vector, before normalising",
    validate_as::<Count<1>>,
)
.per_call();

const MAX_PROMPT_BYTES: usize = 64 << 10;

/// What a model's files say about its vectors.
pub struct VectorDefaults {
    pub prompts: Prompts,
    pub width: usize,
    /// `truncate_dim`, which sentence-transformers applies after the model's normalisation.
    pub saved_dimensions: Option<usize>,
    pub normalizes: bool,
    /// Whether the pooling covers the prompt's tokens.
    pub pools_prompt: bool,
}

#[derive(Clone, Default)]
pub struct VectorOptions {
    pub prompt: String,
    normalizes: Option<bool>,
    dimensions: Option<usize>,
}

fn normalize(vector: &mut [f32]) {
    let square_sum: f64 = vector
        .iter()
        .map(|&element| f64::from(element).powi(2))
        .sum();
    let norm = square_sum.sqrt().max(1e-12) as f32;
    vector.iter_mut().for_each(|element| *element /= norm);
}

impl VectorOptions {
    pub fn new(defaults: &VectorDefaults) -> Self {
        Self {
            prompt: defaults.prompts.default.clone(),
            ..Self::default()
        }
    }

    /// Returns a copy with `options` applied.
    pub fn with_options(&self, options: &TaskOptions, defaults: &VectorDefaults) -> Result<Self> {
        let prompt = match [PROMPT, PROMPT_NAME].map(|parameter| options.get(parameter.name)) {
            [Some(_), Some(_)] => {
                return Err(Error::Option(
                    "prompt and prompt_name cannot both be given".into(),
                ));
            }
            [Some(prompt), None] => prompt,
            [None, Some(name)] => defaults.prompts.get(name)?,
            [None, None] => &*self.prompt,
        };
        if prompt.len() > MAX_PROMPT_BYTES {
            return Err(Error::Option(format!(
                "the prompt exceeds the limit of {MAX_PROMPT_BYTES} bytes"
            )));
        }
        if !prompt.is_empty() && !defaults.pools_prompt {
            return Err(Error::Option(
                "a prompt is not implemented for a model whose \"include_prompt\" is false".into(),
            ));
        }
        let dimensions = parse_option::<Count<1>>(options, DIMENSIONS.name)?.map(|count| count.0);
        if let Some(dimensions) = dimensions.filter(|&dimensions| dimensions > defaults.width) {
            return Err(Error::Option(format!(
                "this model's vectors have {} dimensions, so dimensions cannot be {dimensions}",
                defaults.width
            )));
        }
        Ok(Self {
            prompt: prompt.to_owned(),
            normalizes: read_flag(options, NORMALIZE.name).or(self.normalizes),
            dimensions: dimensions.or(self.dimensions),
        })
    }

    pub fn finish_vector(&self, mut vector: Vec<f32>, defaults: &VectorDefaults) -> Vec<f32> {
        let width = self
            .dimensions
            .or(defaults.saved_dimensions)
            .unwrap_or(defaults.width);
        if self.dimensions.is_some() || self.normalizes.is_some() {
            vector.truncate(width);
        }
        if self.normalizes.unwrap_or(defaults.normalizes) {
            normalize(&mut vector);
        }
        vector.truncate(width);
        vector
    }
}
