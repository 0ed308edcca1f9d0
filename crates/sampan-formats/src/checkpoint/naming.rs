//! The tensor names that each library uses for the parts of an encoder.

use crate::Parameters;

/// The names of an encoder's modules. Those of a layer are relative to `{layers}.{index}`.
#[derive(PartialEq, Eq)]
pub struct TensorNaming {
    pub embedding_norm: &'static str,
    pub layers: &'static str,
    pub query: &'static str,
    pub key: &'static str,
    pub value: &'static str,
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    pub intermediate: &'static str,
    pub feed_forward_output: &'static str,
    pub feed_forward_norm: &'static str,
}

const TRANSFORMERS_BERT: TensorNaming = TensorNaming {
    embedding_norm: "LayerNorm",
    layers: "encoder.layer",
    query: "attention.self.query",
    key: "attention.self.key",
    value: "attention.self.value",
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    intermediate: "intermediate.dense",
    feed_forward_output: "output.dense",
    feed_forward_norm: "output.LayerNorm",
};

const TRANSFORMERS_DISTILBERT: TensorNaming = TensorNaming {
    embedding_norm: "LayerNorm",
    layers: "transformer.layer",
    query: "attention.q_lin",
    key: "attention.k_lin",
    value: "attention.v_lin",
    attention_output: "attention.out_lin",
    attention_norm: "sa_layer_norm",
    intermediate: "ffn.lin1",
    feed_forward_output: "ffn.lin2",
    feed_forward_norm: "output_layer_norm",
};

const TRANSFORMERS_MPNET: TensorNaming = TensorNaming {
    query: "attention.attn.q",
    key: "attention.attn.k",
    value: "attention.attn.v",
    attention_output: "attention.attn.o",
    attention_norm: "attention.LayerNorm",
    ..TRANSFORMERS_BERT
};

const TRANSFORMERS_DEBERTA: TensorNaming = TensorNaming {
    query: "attention.self.query_proj",
    key: "attention.self.key_proj",
    value: "attention.self.value_proj",
    ..TRANSFORMERS_BERT
};

const TRANSFORMERS_ERNIE_M: TensorNaming = TensorNaming {
    query: "self_attn.self_attn.q_proj",
    key: "self_attn.self_attn.k_proj",
    value: "self_attn.self_attn.v_proj",
    ..PADDLENLP
};

pub const PADDLENLP: TensorNaming = TensorNaming {
    embedding_norm: "layer_norm",
    layers: "encoder.layers",
    query: "self_attn.q_proj",
    key: "self_attn.k_proj",
    value: "self_attn.v_proj",
    attention_output: "self_attn.out_proj",
    attention_norm: "norm1",
    intermediate: "linear1",
    feed_forward_output: "linear2",
    feed_forward_norm: "norm2",
};

/// Returns the common prefix of the encoder's tensor names, such as `bert.`.
pub fn detect_prefix(tensors: &Parameters) -> String {
    let suffixes = [
        "embeddings.word_embeddings.weight",
        "embeddings.position_embeddings.weight",
        "embeddings.tok_embeddings.weight",
    ];
    let prefixes = tensors
        .keys()
        .filter_map(|name| suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)));
    prefixes.min().unwrap_or_default().to_owned()
}

/// Returns the naming that matches most tensors of the first attention block. The last wins a tie.
pub fn detect_naming(tensors: &Parameters, prefix: &str) -> &'static TensorNaming {
    let mut best_naming = &TRANSFORMERS_BERT;
    // One match is not enough, since other architectures have a `norm1` too.
    let mut best_count = 2;
    for naming in [
        &TRANSFORMERS_DEBERTA,
        &TRANSFORMERS_BERT,
        &TRANSFORMERS_MPNET,
        &TRANSFORMERS_DISTILBERT,
        &TRANSFORMERS_ERNIE_M,
        &PADDLENLP,
    ] {
        let modules = [
            naming.query,
            naming.key,
            naming.value,
            naming.attention_output,
            naming.attention_norm,
        ];
        let match_count = modules
            .iter()
            .filter(|module| {
                tensors.contains_key(&format!("{prefix}{}.0.{module}.weight", naming.layers))
            })
            .count();
        if match_count >= best_count {
            best_naming = naming;
            best_count = match_count;
        }
    }
    best_naming
}
