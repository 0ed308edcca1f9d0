//! The settings that all encoder architectures share.

use sampan_ir::Activation;
use serde_json::{Map, Value, json};

use super::naming::{self, TensorNaming};
use crate::{Config, Error, Parameters, Result};

/// The task head on top of the encoder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Head {
    None,
    SequenceClassification,
    TokenClassification,
    QuestionAnswering,
    /// The start and end probabilities of UIE.
    SpanExtraction,
    /// The configuration names no class. The encoder's outputs come first, followed by those of
    /// every head whose tensors are present.
    Unspecified,
}

/// The head for each class name suffix. Pretraining heads are dropped, as in `AutoModel`.
const HEADS: [(&str, Head); 9] = [
    ("Model", Head::None),
    ("ForMaskedLM", Head::None),
    ("ForPreTraining", Head::None),
    ("ForPretraining", Head::None),
    ("ForSequenceClassification", Head::SequenceClassification),
    ("ForTokenClassification", Head::TokenClassification),
    ("ForQuestionAnswering", Head::QuestionAnswering),
    ("UIE", Head::SpanExtraction),
    ("UIEM", Head::SpanExtraction),
];

/// An optional setting is `None` if the configuration omits it.
pub struct EncoderConfig {
    pub naming: &'static TensorNaming,
    /// The common prefix of the encoder's tensor names.
    pub prefix: String,
    /// Whether PaddleNLP wrote the checkpoint. Its dense weights are `[in, out]`, and PyTorch's are
    /// `[out, in]`.
    pub is_paddle: bool,
    pub head: Head,
    pub hidden_size: i64,
    /// The width of the embedding tables, which ELECTRA projects to `hidden_size`.
    pub embedding_size: i64,
    pub attention_head_count: i64,
    pub layer_count: usize,
    pub intermediate_size: Option<i64>,
    pub vocabulary_size: Option<i64>,
    pub max_positions: Option<i64>,
    pub label_count: Option<i64>,
    /// Whether some label has the BIO form, such as `B-PER`.
    pub has_bio_labels: bool,
    pub pad_token_id: Option<i64>,
    pub layer_norm_epsilon: Option<f64>,
    pub uses_task_id: bool,
}

impl EncoderConfig {
    pub fn read(config: &Config, tensors: &Parameters, is_pickle: bool) -> Result<Self> {
        let head = read_head(config)?;
        let prefix = naming::detect_prefix(tensors);
        let naming = naming::detect_naming(tensors, &prefix);
        let hidden_size = read_required_size(config, &["hidden_size", "dim", "n_embd"])?;
        let attention_head_count =
            read_required_size(config, &["num_attention_heads", "n_heads", "n_head"])?;
        if hidden_size % attention_head_count != 0 {
            return Err(config.make_error(format!(
                "hidden size {hidden_size} is not divisible by {attention_head_count} attention heads"
            )));
        }
        let labels = config.get::<Map<String, Value>>("id2label")?;
        let has_bio_labels = labels
            .iter()
            .flatten()
            .filter_map(|(_, label)| label.as_str())
            .any(|label| label.starts_with("B-") || label.ends_with("-B"));
        Ok(Self {
            naming,
            prefix,
            is_paddle: is_pickle || *naming == naming::PADDLENLP || config.is_paddlenlp(),
            head,
            hidden_size,
            embedding_size: match config.get::<String>("model_type")?.as_deref() {
                Some("electra") => read_size(config, &["embedding_size"])?.unwrap_or(128),
                _ => hidden_size,
            },
            attention_head_count,
            intermediate_size: read_size(config, &["intermediate_size", "hidden_dim", "n_inner"])?,
            layer_norm_epsilon: config.get("layer_norm_eps")?,
            layer_count: read_required_size(config, &["num_hidden_layers", "n_layers", "n_layer"])?
                as usize,
            vocabulary_size: read_size(config, &["vocab_size"])?,
            max_positions: read_size(
                config,
                &["max_position_embeddings", "max_trained_positions"],
            )?,
            label_count: labels.map(|labels| labels.len() as i64),
            has_bio_labels,
            uses_task_id: config.get("use_task_id")?.unwrap_or(false),
            pad_token_id: config.get::<u32>("pad_token_id")?.map(i64::from),
        })
    }
}

/// Reads a positive integer from the first of `keys` that is present.
pub fn read_size(config: &Config, keys: &[&str]) -> Result<Option<i64>> {
    match config.get_first::<u32>(keys)? {
        Some(0) => Err(config.make_error(format!("{:?} cannot be 0", keys[0]))),
        size => Ok(size.map(i64::from)),
    }
}

fn read_required_size(config: &Config, keys: &[&str]) -> Result<i64> {
    read_size(config, keys)?.ok_or_else(|| config.make_error(format!("{:?} is missing", keys[0])))
}

pub fn read_head(config: &Config) -> Result<Head> {
    let classes: Vec<String> = config.get("architectures")?.unwrap_or_default();
    let Some(class) = classes.last() else {
        return Ok(Head::Unspecified);
    };
    match HEADS.iter().find(|(suffix, _)| class.ends_with(suffix)) {
        Some(&(_, head)) => Ok(head),
        None => Err(config.make_error(format!("the architecture {class:?} is not implemented"))),
    }
}

/// Reads the activation from the first of `keys` that is present. The default is GELU.
pub fn read_activation(config: &Config, keys: &[&str]) -> Result<Activation> {
    let name = config.get_first::<String>(keys)?;
    match name.as_deref().unwrap_or("gelu") {
        "gelu" | "gelu_python" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Ok(Activation::GeluTanh),
        "relu" => Ok(Activation::Relu),
        "silu" | "swish" => Ok(Activation::Silu),
        "tanh" => Ok(Activation::Tanh),
        other => Err(config.make_error(format!(
            "{:?} is {other:?}, which is not implemented",
            keys[0]
        ))),
    }
}

/// Fails if the checkpoint uses a feature that would otherwise be ignored and change the results.
pub fn reject_unimplemented_features(config: &Config) -> Result<()> {
    config.require_values(&[
        ("is_decoder", json!(false)),
        ("add_cross_attention", json!(false)),
        ("fuse", json!(false)),
        ("pool_act", json!("tanh")),
        ("pooler_act", json!("tanh")),
        ("pruned_heads", json!({})),
        ("quantization_config", json!({})),
        ("is_causal", json!(false)),
        ("transformers_weights", json!("model.safetensors")),
    ])?;
    let adapter_path = config.get_path().with_file_name("adapter_config.json");
    if adapter_path.exists() {
        return Err(Error::file(
            &adapter_path,
            "adapters are not implemented; merge this one into the weights",
        ));
    }
    Ok(())
}
