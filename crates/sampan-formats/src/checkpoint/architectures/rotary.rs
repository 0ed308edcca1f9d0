//! The encoders with rotary position embedding (Su et al. 2021, arXiv:2104.09864) and gated feed-forward
//! layers (Shazeer 2020, arXiv:2002.05202).

use sampan_ir::{Activation, DType, Value, build};
use serde::Deserialize;
use serde_json::json;

use super::bert::BERT_CLASSIFIER;
use crate::checkpoint::blocks::{AttentionLayer, GatedFeedForward, PositionTerms};
use crate::checkpoint::encoder_config::{read_activation, read_size};
use crate::checkpoint::heads::{Classifier, Pooler, PredictionLayer, build_head};
use crate::checkpoint::layers::{Dense, Inputs, ModelBuilder, Outputs};
use crate::{Config, Result};

/// The value of `rope_parameters` or `rope_scaling`.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RopeParameters {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    legacy_type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
}

/// ModernBERT's `rope_parameters`.
#[derive(Default, Deserialize)]
struct RopeByLayerType {
    full_attention: Option<RopeParameters>,
    sliding_attention: Option<RopeParameters>,
}

/// Builds the `[length, head width]` table of cosines and sines. The angles are rounded as float32
/// rounds them in transformers, since that error grows with the position.
fn build_rotary_table(
    model: &mut ModelBuilder,
    config: &Config,
    inputs: &Inputs,
    parameters: Option<RopeParameters>,
    default_theta: f64,
) -> Result<Value> {
    let scaling = config.get::<RopeParameters>("rope_scaling")?;
    let theta = parameters
        .as_ref()
        .and_then(|parameters| parameters.rope_theta);
    let parameters = scaling.or(parameters).unwrap_or_default();
    let mut theta = parameters.rope_theta.or(theta).unwrap_or(default_theta);
    let width = model.config.hidden_size / model.config.attention_head_count;
    let factor = parameters.factor.unwrap_or(1.0);
    let b = &mut model.builder;
    let mut length = b.size(inputs.input_ids, 1)?;
    let mut divisor = 1.0;
    match parameters.rope_type.or(parameters.legacy_type).as_deref() {
        None | Some("default") => {}
        Some("linear") => divisor = factor,
        Some("ntk") => (theta, divisor) = (theta * factor, factor.powf(2.0 / width as f64)),
        // This scales only longer sequences, by a factor that depends on the rest of the batch.
        Some("dynamic") => {
            let limit = model.config.max_positions.unwrap_or(2048);
            let message = format!(
                "dynamic rotary scaling is not implemented, so a sequence can have {limit} tokens"
            );
            length = build!(
                b,
                subtract(
                    limit,
                    ensure_non_negative(subtract(limit, length), &message)
                )
            )?;
        }
        Some(other) => {
            return Err(config.make_error(format!(
                "\"rope_type\" is {other:?}, which is not implemented"
            )));
        }
    }
    let get_frequency = |index: i64| {
        let period =
            f64::from(theta as f32).powf(f64::from((2 * index) as f32 / width as f32)) as f32;
        f64::from(period.recip() / divisor as f32)
    };
    let frequencies: Vec<f64> = (0..width / 2).map(get_frequency).collect();
    let steps = build!(b, unsqueeze(cast(build_range(length), DType::F32), &[1]))?;
    let angles = build!(b, multiply(steps, build_vector(&frequencies, DType::F32)))?;
    let waves = [b.cos(angles)?, b.sin(angles)?];
    Ok(b.concat(&waves, 1)?)
}

/// Returns whether each layer has local attention.
fn read_layer_types(config: &Config, layer_count: usize) -> Result<impl Fn(usize) -> bool + use<>> {
    let interval = read_size(config, &["global_attn_every_n_layers"])?.unwrap_or(3) as usize;
    let types = config.get::<Vec<String>>("layer_types")?;
    let is_known = |name: &String| name == "full_attention" || name == "sliding_attention";
    if types
        .as_ref()
        .is_some_and(|types| types.len() != layer_count || !types.iter().all(is_known))
    {
        return Err(config.make_error(
            "\"layer_types\" must list full_attention or sliding_attention for each layer",
        ));
    }
    Ok(move |index: usize| match &types {
        Some(types) => types[index] == "sliding_attention",
        None => !index.is_multiple_of(interval),
    })
}

fn build_prediction_layer(
    model: &mut ModelBuilder,
    config: &Config,
    epsilon: f64,
) -> Result<Option<PredictionLayer>> {
    if !model.has_layer("head.dense") || !model.has_layer("classifier") {
        return Ok(None);
    }
    let has_bias = config.get("classifier_bias")?.unwrap_or(false);
    Ok(Some(PredictionLayer {
        dense: model.load_dense("head.dense", [model.config.hidden_size; 2], has_bias)?,
        activation: read_activation(config, &["classifier_activation"])?,
        norm: model.load_norm(
            "head.norm",
            epsilon,
            config.get("norm_bias")?.unwrap_or(false),
        )?,
    }))
}

/// ModernBERT (Warner et al. 2024, arXiv:2412.13663): pre-LN, with local attention in most layers.
pub fn build_modernbert(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    let encoder = model.config;
    let (prefix, hidden_size) = (&encoder.prefix, encoder.hidden_size);
    let inner_size = encoder.intermediate_size.unwrap_or(1152);
    let epsilon = config.get("norm_eps")?.unwrap_or(1e-5);
    let read_flag = |key| Ok::<_, crate::Error>(config.get(key)?.unwrap_or(false));
    let has_norm_bias = read_flag("norm_bias")?;
    let has_attention_bias = read_flag("attention_bias")?;
    let has_mlp_bias = read_flag("mlp_bias")?;
    let activation = read_activation(config, &["hidden_activation"])?;
    let is_local = read_layer_types(config, encoder.layer_count)?;

    let inputs = model.add_inputs(false);
    let mask = model.build_strict_mask(&inputs)?;
    let rope = config
        .get::<RopeByLayerType>("rope_parameters")?
        .unwrap_or_default();
    let global_theta = config.get("global_rope_theta")?.unwrap_or(160_000.0);
    let local_theta = config.get("local_rope_theta")?.unwrap_or(10_000.0);
    let global_terms = PositionTerms {
        rotary: Some(build_rotary_table(
            model,
            config,
            &inputs,
            rope.full_attention,
            global_theta,
        )?),
        ..PositionTerms::default()
    };
    let window = read_size(config, &["local_attention"])?.unwrap_or(128) / 2;
    let local_terms = PositionTerms {
        rotary: Some(build_rotary_table(
            model,
            config,
            &inputs,
            rope.sliding_attention,
            local_theta,
        )?),
        window: Some(read_size(config, &["sliding_window"])?.unwrap_or(window)),
        ..PositionTerms::default()
    };

    let embeddings = model.build_lookup("tok", inputs.input_ids, encoder.vocabulary_size, None)?;
    let embedding_norm =
        model.load_norm(&format!("{prefix}embeddings.norm"), epsilon, has_norm_bias)?;
    let mut x = embedding_norm.apply(&mut model.builder, embeddings)?;
    for index in 0..encoder.layer_count {
        let name = |module| format!("{prefix}layers.{index}.{module}");
        let attention = AttentionLayer {
            projection: model.load_dense(
                &name("attn.Wqkv"),
                [3 * hidden_size, hidden_size],
                has_attention_bias,
            )?,
            output: model.load_dense(&name("attn.Wo"), [hidden_size; 2], has_attention_bias)?,
            norm: (index > 0)
                .then(|| model.load_norm(&name("attn_norm"), epsilon, has_norm_bias))
                .transpose()?,
            is_pre_norm: true,
            positions: if is_local(index) {
                local_terms
            } else {
                global_terms
            },
        };
        x = model.build_positional_attention(x, mask, attention)?;
        let feed_forward = GatedFeedForward {
            projection: model.load_dense(
                &name("mlp.Wi"),
                [2 * inner_size, hidden_size],
                has_mlp_bias,
            )?,
            output: model.load_dense(&name("mlp.Wo"), [hidden_size, inner_size], has_mlp_bias)?,
            norm: model.load_norm(&name("mlp_norm"), epsilon, has_norm_bias)?,
            is_pre_norm: true,
            activation,
        };
        x = model.build_gated_feed_forward(x, feed_forward)?;
    }
    let final_norm = model.load_norm(&format!("{prefix}final_norm"), epsilon, has_norm_bias)?;
    let hidden_states = final_norm.apply(&mut model.builder, x)?;
    let pooler = match config.get::<String>("classifier_pooling")?.as_deref() {
        None | Some("cls") => Pooler::FirstToken,
        Some("mean") => Pooler::Mean,
        Some(other) => {
            return Err(config.make_error(format!(
                "\"classifier_pooling\" is {other:?}, which is not implemented"
            )));
        }
    };
    let classifier = Classifier {
        prediction_layer: build_prediction_layer(model, config, epsilon)?,
        ..Classifier::new(pooler, "classifier")
    };
    Ok(build_head(model, hidden_states, &inputs, classifier)?)
}

/// The module names of a post-LN rotary encoder. Those of a layer are relative to `{layers}.{index}`.
struct RotaryNaming {
    embedding_norm: &'static str,
    layers: &'static str,
    /// The queries, keys and values, as one module or three.
    projections: &'static [&'static str],
    attention_output: &'static str,
    attention_norm: &'static str,
    /// The values and the gates, in that order, as one module or two.
    expansions: &'static [&'static str],
    contraction: &'static str,
    feed_forward_norm: &'static str,
}

const TRANSFORMERS: RotaryNaming = RotaryNaming {
    embedding_norm: "embeddings.LayerNorm",
    layers: "layers",
    projections: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_output: "self_attn.o_proj",
    attention_norm: "post_attention_layernorm",
    expansions: &["mlp.up_proj", "mlp.gate_proj"],
    contraction: "mlp.down_proj",
    feed_forward_norm: "post_mlp_layernorm",
};

const NOMIC: RotaryNaming = RotaryNaming {
    embedding_norm: "emb_ln",
    layers: "encoder.layers",
    projections: &["attn.Wqkv"],
    attention_output: "attn.out_proj",
    attention_norm: "norm1",
    expansions: &["mlp.fc11", "mlp.fc12"],
    contraction: "mlp.fc2",
    feed_forward_norm: "norm2",
};

const GTE: RotaryNaming = RotaryNaming {
    layers: "encoder.layer",
    projections: &["attention.qkv_proj"],
    attention_output: "attention.o_proj",
    attention_norm: "attn_ln",
    expansions: &["mlp.up_gate_proj"],
    feed_forward_norm: "mlp_ln",
    ..TRANSFORMERS
};

struct RotaryEncoder {
    /// The naming of the authors' checkpoints.
    naming: &'static RotaryNaming,
    /// Whether all but the expansions have biases.
    has_biases: bool,
    has_token_types: bool,
    activation: Activation,
    epsilon: f64,
    rope: Option<RopeParameters>,
    default_theta: f64,
}

/// Loads `modules` of a layer as one dense layer with `output_size` outputs.
fn load_concatenated(
    model: &mut ModelBuilder,
    layer: &str,
    modules: &[&str],
    output_size: i64,
    has_bias: bool,
) -> sampan_ir::Result<Dense> {
    let shape = [output_size / modules.len() as i64, model.config.hidden_size];
    let mut parts = Vec::new();
    for module in modules {
        parts.push(model.load_dense(&format!("{layer}.{module}"), shape, has_bias)?);
    }
    model.concat_layers(&parts)
}

fn build_post_norm_encoder(
    model: &mut ModelBuilder,
    config: &Config,
    settings: RotaryEncoder,
) -> Result<Outputs> {
    let encoder = model.config;
    let (prefix, hidden_size) = (&encoder.prefix, encoder.hidden_size);
    let inner_size = encoder.intermediate_size.unwrap_or(4 * hidden_size);
    let RotaryEncoder {
        mut naming,
        has_biases,
        epsilon,
        ..
    } = settings;
    if model.has_layer(&format!(
        "{prefix}layers.0.{}",
        TRANSFORMERS.attention_output
    )) {
        naming = &TRANSFORMERS;
    }
    config.require_values(&[(
        "head_dim",
        json!(hidden_size / encoder.attention_head_count),
    )])?;

    let inputs = model.add_inputs(settings.has_token_types);
    let mask = model.build_strict_mask(&inputs)?;
    let positions = PositionTerms {
        rotary: Some(build_rotary_table(
            model,
            config,
            &inputs,
            settings.rope,
            settings.default_theta,
        )?),
        ..PositionTerms::default()
    };
    let embeddings = model.build_embeddings(&inputs, None, None)?;
    let sum = model.sum_embeddings(&embeddings)?;
    let mut x =
        model.build_layer_norm(&format!("{prefix}{}", naming.embedding_norm), sum, epsilon)?;
    for index in 0..encoder.layer_count {
        let layer = format!("{prefix}{}.{index}", naming.layers);
        let name = |module| format!("{layer}.{module}");
        let attention = AttentionLayer {
            projection: load_concatenated(
                model,
                &layer,
                naming.projections,
                3 * hidden_size,
                has_biases,
            )?,
            output: model.load_dense(
                &name(naming.attention_output),
                [hidden_size; 2],
                has_biases,
            )?,
            norm: Some(model.load_norm(&name(naming.attention_norm), epsilon, true)?),
            is_pre_norm: false,
            positions,
        };
        x = model.build_positional_attention(x, mask, attention)?;
        let mut projection =
            load_concatenated(model, &layer, naming.expansions, 2 * inner_size, false)?;
        let halves = model.builder.split(projection.weight, [inner_size; 2], 0)?;
        projection.weight = model.builder.concat(&[halves[1], halves[0]], 0)?;
        let feed_forward = GatedFeedForward {
            projection,
            output: model.load_dense(
                &name(naming.contraction),
                [hidden_size, inner_size],
                has_biases,
            )?,
            norm: model.load_norm(&name(naming.feed_forward_norm), epsilon, true)?,
            is_pre_norm: false,
            activation: settings.activation,
        };
        x = model.build_gated_feed_forward(x, feed_forward)?;
    }
    Ok(build_head(model, x, &inputs, BERT_CLASSIFIER)?)
}

pub fn check_nomic(config: &Config) -> Result<()> {
    const DISABLED_FEATURES: &str = "prenorm parallel_block causal use_rms_norm qkv_proj_bias mlp_fc1_bias \
        mlp_fc2_bias rotary_emb_interleaved rotary_head_dim norm_mlp";
    for key in DISABLED_FEATURES.split_whitespace() {
        config.require_values(&[(key, json!(false))])?;
    }
    if config
        .get::<f64>("rotary_emb_fraction")?
        .is_some_and(|fraction| fraction != 1.0)
    {
        return Err(config.make_error("\"rotary_emb_fraction\" must be 1"));
    }
    config.require_values(&[
        ("activation_function", json!("swiglu")),
        ("rotary_emb_scale_base", json!(null)),
        ("moe_every_n_layers", json!(0)),
    ])
}

/// Nomic's BERT (Nussbaum et al. 2024, arXiv:2402.01613).
pub fn build_nomic(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    let mut rope = config.get::<RopeParameters>("rope_parameters")?;
    if rope.is_none() && config.get::<f64>("rotary_scaling_factor")?.is_some() {
        rope = Some(RopeParameters {
            rope_type: Some("dynamic".into()),
            ..RopeParameters::default()
        });
    }
    let has_activation = config.get::<String>("hidden_act")?.is_some();
    let settings = RotaryEncoder {
        naming: &NOMIC,
        has_biases: false,
        has_token_types: config.get("type_vocab_size")? != Some(0),
        activation: if has_activation {
            read_activation(config, &["hidden_act"])?
        } else {
            Activation::Silu
        },
        epsilon: config
            .get_first(&["layer_norm_eps", "layer_norm_epsilon"])?
            .unwrap_or(1e-12),
        rope,
        default_theta: config
            .get_first(&["rope_theta", "rotary_emb_base"])?
            .unwrap_or(1000.0),
    };
    build_post_norm_encoder(model, config, settings)
}

pub fn check_gte(config: &Config) -> Result<()> {
    config.require_values(&[
        ("position_embedding_type", json!("rope")),
        ("layer_norm_type", json!("layer_norm")),
        ("logn_attention_scale", json!(false)),
    ])
}

/// GTE (Zhang et al. 2024, arXiv:2407.19669).
pub fn build_gte(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    let is_legacy = config.get::<String>("model_type")?.as_deref() == Some("new");
    let settings = RotaryEncoder {
        naming: &GTE,
        has_biases: true,
        has_token_types: config.get("type_vocab_size")? != Some(0),
        activation: read_activation(config, &["hidden_act"])?,
        epsilon: model.config.layer_norm_epsilon.unwrap_or(1e-12),
        rope: config.get("rope_parameters")?,
        default_theta: config.get("rope_theta")?.unwrap_or(if is_legacy {
            10_000.0
        } else {
            160_000.0
        }),
    };
    build_post_norm_encoder(model, config, settings)
}
