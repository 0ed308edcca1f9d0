//! The post-LN encoders whose attention has terms for the distance between two tokens.

use sampan_ir::{Activation, Builder, DType, Value, build};
use serde::Deserialize;
use serde_json::json;

use super::bert::{ROBERTA_CLASSIFIER, read_bert_settings};
use crate::checkpoint::blocks::{AttentionLayer, PositionTerms};
use crate::checkpoint::encoder_config::{read_activation, read_size};
use crate::checkpoint::heads::{Classifier, Pooler, build_head};
use crate::checkpoint::layers::{Dense, Inputs, LayerSettings, ModelBuilder, Outputs};
use crate::{Config, Result};

/// Bounds the table of buckets that a configuration can request.
const MAX_DISTANCE: i64 = 1 << 16;

/// Builds the bucket of each entry of a table of distances. `get_bucket` takes `key - query`, and is
/// constant beyond `max_distance`.
fn build_buckets(
    b: &mut Builder,
    inputs: &Inputs,
    max_distance: i64,
    get_bucket: impl Fn(i64) -> i64,
) -> sampan_ir::Result<Value> {
    let buckets: Vec<f64> = (-max_distance..=max_distance)
        .map(|distance| get_bucket(distance) as f64)
        .collect();
    let length = b.size(inputs.input_ids, 1)?;
    let distances = build!(b, subtract(build_range(multiply(length, 2)), length))?;
    let indices = build!(
        b,
        add(clamp(distances, -max_distance, max_distance), max_distance)
    )?;
    build!(b, gather(build_vector(&buckets, DType::I64), indices, 0))
}

/// Applies every layer. `build_terms` takes the query and key projections of each.
fn build_layers(
    model: &mut ModelBuilder,
    mut x: Value,
    inputs: &Inputs,
    settings: &LayerSettings,
    build_terms: impl Fn(&mut Builder, [Dense; 2]) -> sampan_ir::Result<PositionTerms>,
) -> sampan_ir::Result<Value> {
    let config = model.config;
    let naming = config.naming;
    let mask = model.build_strict_mask(inputs)?;
    for index in 0..config.layer_count {
        let layer = format!("{}{}.{index}", config.prefix, naming.layers);
        let mut load =
            |module| model.load_dense(&format!("{layer}.{module}"), [config.hidden_size; 2], true);
        let projections = [load(naming.query)?, load(naming.key)?, load(naming.value)?];
        let attention = AttentionLayer {
            output: load(naming.attention_output)?,
            projection: model.concat_layers(&projections)?,
            norm: Some(model.load_norm(
                &format!("{layer}.{}", naming.attention_norm),
                settings.epsilon,
                true,
            )?),
            is_pre_norm: false,
            positions: build_terms(&mut model.builder, [projections[0], projections[1]])?,
        };
        x = model.build_positional_attention(x, mask, attention)?;
        x = model.build_feed_forward_block(&layer, x, settings)?;
    }
    Ok(x)
}

/// T5's buckets (Raffel et al. 2019, arXiv:1910.10683), with the sizes that MPNet always uses: 16 for each
/// direction, of which 8 hold one distance, and the others a logarithmic range up to 128.
fn get_mpnet_bucket(distance: i64) -> i64 {
    let magnitude = distance.abs();
    // This is `8 + floor(8 * log16(magnitude / 8))` without rounding.
    let bucket = if magnitude < 8 {
        magnitude
    } else {
        i64::from((magnitude * magnitude).ilog2() + 2).min(15)
    };
    bucket + if distance > 0 { 16 } else { 0 }
}

/// MPNet (Song et al. 2020, arXiv:2004.09297): RoBERTa with a bias for each distance.
pub fn build_mpnet(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    const PAD_TOKEN_ID: i64 = 1;
    let settings = read_bert_settings(model.config, config)?;
    let inputs = model.add_inputs(false);
    let positions = model.build_positions_from_ids(&inputs, PAD_TOKEN_ID)?;
    let embeddings = model.build_embeddings(&inputs, Some(positions), None)?;
    let x = model.normalize_embeddings(&embeddings, settings.epsilon)?;
    let name = format!(
        "{}encoder.relative_attention_bias.weight",
        model.config.prefix
    );
    let table = model.load_parameter(&name, &[None, Some(model.config.attention_head_count)])?;
    let b = &mut model.builder;
    let buckets = build_buckets(b, &inputs, 128, get_mpnet_bucket)?;
    let terms = PositionTerms {
        relative_bias: Some(build!(b, gather(transpose(table, &[1, 0]), buckets, 1))?),
        ..PositionTerms::default()
    };
    let hidden_states = build_layers(model, x, &inputs, &settings, |_, _| Ok(terms))?;
    Ok(build_head(
        model,
        hidden_states,
        &inputs,
        ROBERTA_CLASSIFIER,
    )?)
}

/// DeBERTa's bucket of `query - key`, from `-span` up to `span`. It is computed in float32, as the
/// boundaries were in training.
fn get_deberta_bucket(distance: i64, span: i64, max_distance: Option<i64>) -> i64 {
    let middle = span / 2;
    let mut bucket = distance;
    if let Some(max_distance) = max_distance.filter(|_| distance.abs() > middle) {
        let range = (((max_distance - 1) as f64 / middle as f64) as f32).ln();
        let fraction = (distance.abs() as f32 / middle as f32).ln() / range;
        bucket = distance.signum()
            * ((fraction * (middle - 1) as f32).ceil() as i64).saturating_add(middle);
    }
    bucket.clamp(-span, span - 1)
}

#[derive(Deserialize)]
#[serde(untagged)]
enum AttentionTypes {
    Joined(String),
    List(Vec<String>),
}

/// Returns whether the scores have content-to-position terms, and position-to-content terms.
fn read_attention_types(config: &Config) -> Result<[bool; 2]> {
    let names = match config.get("pos_att_type")? {
        Some(AttentionTypes::Joined(text)) => text
            .split('|')
            .map(|name| name.trim().to_lowercase())
            .collect(),
        Some(AttentionTypes::List(names)) => names,
        None => Vec::new(),
    };
    Ok(["c2p", "p2c"].map(|expected| names.iter().any(|name| name == expected)))
}

pub fn check_deberta(config: &Config) -> Result<()> {
    let hidden_size = read_size(config, &["hidden_size"])?.unwrap_or(0);
    let head_count = read_size(config, &["num_attention_heads"])?.unwrap_or(1);
    for key in ["relative_attention", "share_att_key"] {
        if config.get(key)? != Some(true) {
            return Err(config.make_error(format!("{key:?} must be true, as in DeBERTa-v3")));
        }
    }
    config.require_values(&[
        ("conv_kernel_size", json!(0)),
        ("embedding_size", json!(hidden_size)),
        ("attention_head_size", json!(hidden_size / head_count)),
    ])
}

/// DeBERTa-v3 (He et al. 2021, arXiv:2111.09543), with disentangled attention.
pub fn build_deberta(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    let encoder = model.config;
    let mut settings = read_bert_settings(encoder, config)?;
    settings.epsilon = encoder.layer_norm_epsilon.unwrap_or(1e-7);
    let inputs = model.add_inputs(config.get::<u32>("type_vocab_size")?.unwrap_or(0) > 0);
    let mut positions = None;
    if config.get("position_biased_input")?.unwrap_or(true) {
        positions = Some(model.build_sequential_positions(&inputs, 0)?);
    }
    let embeddings = model.build_embeddings(&inputs, positions, None)?;
    let x = model.normalize_embeddings(&embeddings, settings.epsilon)?;

    let read_positive =
        |key| Ok::<_, crate::Error>(config.get::<i64>(key)?.filter(|&value| value > 0));
    let max_distance = read_positive("max_relative_positions")?
        .or(encoder.max_positions)
        .unwrap_or(512);
    let bucket_count = read_positive("position_buckets")?;
    let span = bucket_count.unwrap_or(max_distance);
    if max_distance.max(span) > MAX_DISTANCE
        || bucket_count.is_some_and(|count| count < 4 || count / 2 + 1 >= max_distance)
    {
        return Err(config.make_error(format!(
            "{span} position buckets for distances up to {max_distance} are not implemented"
        )));
    }
    let name = format!("{}encoder.rel_embeddings.weight", encoder.prefix);
    let mut table = model.load_parameter(&name, &[Some(2 * span), Some(encoder.hidden_size)])?;
    if config
        .get::<String>("norm_rel_ebd")?
        .is_some_and(|names| names.to_lowercase().contains("layer_norm"))
    {
        table = model.build_layer_norm(
            &format!("{}encoder.LayerNorm", encoder.prefix),
            table,
            settings.epsilon,
        )?;
    }
    let logarithmic_limit = bucket_count.map(|_| max_distance);
    let get_bucket = |distance: i64| get_deberta_bucket(-distance, span, logarithmic_limit) + span;
    let buckets = build_buckets(
        &mut model.builder,
        &inputs,
        2 * max_distance.max(span),
        get_bucket,
    )?;

    let [has_keys, has_queries] = read_attention_types(config)?;
    let term_count = 1 + i64::from(has_keys) + i64::from(has_queries);
    let head_width = encoder.hidden_size / encoder.attention_head_count;
    let hidden_states = build_layers(model, x, &inputs, &settings, |b, [query, key]| {
        let mut project = |layer: Dense| {
            let projected = layer.apply(b, table)?;
            b.gather(projected, buckets, 0)
        };
        Ok(PositionTerms {
            relative_keys: has_keys.then(|| project(key)).transpose()?,
            relative_queries: has_queries.then(|| project(query)).transpose()?,
            scale: Some(((head_width * term_count) as f64).sqrt().recip()),
            ..PositionTerms::default()
        })
    })?;
    let activation: Activation = read_activation(config, &["pooler_hidden_act"])?;
    let classifier = Classifier::new(Pooler::Head("pooler.dense", activation), "classifier");
    Ok(build_head(model, hidden_states, &inputs, classifier)?)
}
