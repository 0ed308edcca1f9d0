//! The post-LN encoders with a table of absolute positions.

use sampan_ir::Activation;

use crate::checkpoint::encoder_config::{EncoderConfig, read_activation};
use crate::checkpoint::heads::{Classifier, Pooler, build_head};
use crate::checkpoint::layers::{LayerSettings, ModelBuilder, Outputs};
use crate::{Config, Result};

const BERT_EPSILON: f64 = 1e-12;
const ACTIVATION_KEYS: [&str; 2] = ["hidden_act", "activation"];

pub const BERT_CLASSIFIER: Classifier = Classifier::new(Pooler::Encoder, "classifier");
pub const ROBERTA_CLASSIFIER: Classifier = Classifier::new(
    Pooler::Head("classifier.dense", Activation::Tanh),
    "classifier.out_proj",
);

/// Reads the layer settings with BERT's keys and defaults.
pub fn read_bert_settings(encoder: &EncoderConfig, config: &Config) -> Result<LayerSettings> {
    Ok(LayerSettings {
        intermediate_size: encoder.intermediate_size,
        activation: read_activation(config, &ACTIVATION_KEYS)?,
        epsilon: encoder.layer_norm_epsilon.unwrap_or(BERT_EPSILON),
    })
}

fn has_token_types(config: &Config) -> Result<bool> {
    Ok(config.get("type_vocab_size")? != Some(0))
}

/// BERT (Devlin et al. 2018, arXiv:1810.04805).
pub fn build_bert(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    build_bert_variant(model, config, BERT_CLASSIFIER)
}

/// ELECTRA's discriminator (Clark et al. 2020, arXiv:2003.10555): BERT whose embeddings may be narrower.
pub fn build_electra(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    if model.config.is_paddle {
        return Err(config.make_error("PaddleNLP's checkpoints of ELECTRA are not implemented"));
    }
    let pooler = Pooler::Head("classifier.dense", Activation::Gelu);
    build_bert_variant(
        model,
        config,
        Classifier::new(pooler, "classifier.out_proj"),
    )
}

fn build_bert_variant(
    model: &mut ModelBuilder,
    config: &Config,
    classifier: Classifier,
) -> Result<Outputs> {
    let settings = read_bert_settings(model.config, config)?;
    let inputs = model.add_inputs(has_token_types(config)?);
    let positions = model.build_sequential_positions(&inputs, 0)?;
    let embeddings = model.build_embeddings(&inputs, Some(positions), None)?;
    let hidden_states = model.build_encoder(&embeddings, &inputs, &settings)?;
    Ok(build_head(model, hidden_states, &inputs, classifier)?)
}

/// ERNIE 1.0 to 3.0 (Sun et al. 2021, arXiv:2107.02137): BERT with an optional task embedding.
pub fn build_ernie(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    let mut settings = read_bert_settings(model.config, config)?;
    let mut padding_index = None;
    if model.config.is_paddle {
        // PaddleNLP ignores `layer_norm_eps`, and embeds the padding id as zeros.
        settings.epsilon = BERT_EPSILON;
        padding_index = Some(model.config.pad_token_id.unwrap_or(0));
    }
    let inputs = model.add_inputs(has_token_types(config)?);
    let positions = model.build_sequential_positions(&inputs, 0)?;
    let mut task_ids = None;
    if model.config.uses_task_id {
        let task_id: i64 = config.get("task_id")?.unwrap_or(0);
        task_ids = Some(model.builder.full_like(inputs.input_ids, task_id, None)?);
    }
    let mut embeddings = model.build_embeddings(&inputs, Some(positions), padding_index)?;
    if let Some(task_ids) = task_ids {
        embeddings.push(model.build_lookup("task_type", task_ids, None, None)?);
    }
    let hidden_states = model.build_encoder(&embeddings, &inputs, &settings)?;
    Ok(build_head(model, hidden_states, &inputs, BERT_CLASSIFIER)?)
}

/// ERNIE-M (Ouyang et al. 2020, arXiv:2012.15674): no token types, and positions start at 2.
pub fn build_ernie_m(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    const EPSILON: f64 = 1e-5;
    let mut settings = read_bert_settings(model.config, config)?;
    settings.epsilon = model.config.layer_norm_epsilon.unwrap_or(EPSILON);
    if model.config.is_paddle {
        // PaddleNLP ignores `layer_norm_eps` and `intermediate_size`.
        settings.epsilon = EPSILON;
        settings.intermediate_size = None;
    }
    let inputs = model.add_inputs(false);
    let positions = model.build_sequential_positions(&inputs, 2)?;
    let embeddings = model.build_embeddings(&inputs, Some(positions), None)?;
    let hidden_states = model.build_encoder(&embeddings, &inputs, &settings)?;
    Ok(build_head(model, hidden_states, &inputs, BERT_CLASSIFIER)?)
}

/// RoBERTa (Liu et al. 2019, arXiv:1907.11692). PaddleNLP embeds its padding id as zeros.
pub fn build_roberta(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    let has_zero_padding = model.config.is_paddle;
    build_roberta_variant(model, config, has_zero_padding)
}

/// XLM-RoBERTa (Conneau et al. 2019, arXiv:1911.02116).
pub fn build_xlm_roberta(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    build_roberta_variant(model, config, false)
}

fn build_roberta_variant(
    model: &mut ModelBuilder,
    config: &Config,
    has_zero_padding: bool,
) -> Result<Outputs> {
    let settings = read_bert_settings(model.config, config)?;
    let pad_token_id = model.config.pad_token_id.unwrap_or(1);
    let inputs = model.add_inputs(has_token_types(config)?);
    let positions = model.build_positions_from_ids(&inputs, pad_token_id)?;
    let padding_index = has_zero_padding.then_some(pad_token_id);
    let embeddings = model.build_embeddings(&inputs, Some(positions), padding_index)?;
    let hidden_states = model.build_encoder(&embeddings, &inputs, &settings)?;
    Ok(build_head(
        model,
        hidden_states,
        &inputs,
        ROBERTA_CLASSIFIER,
    )?)
}

/// DistilBERT (Sanh et al. 2019, arXiv:1910.01108): no token types, and a fixed epsilon.
pub fn build_distilbert(model: &mut ModelBuilder, config: &Config) -> Result<Outputs> {
    // transformers ignores `hidden_act` for this architecture.
    let activation_keys: &[&str] = if model.config.is_paddle {
        &ACTIVATION_KEYS
    } else {
        &["activation"]
    };
    let settings = LayerSettings {
        intermediate_size: model.config.intermediate_size,
        activation: read_activation(config, activation_keys)?,
        epsilon: BERT_EPSILON,
    };
    let inputs = model.add_inputs(false);
    let positions = model.build_sequential_positions(&inputs, 0)?;
    let embeddings = model.build_embeddings(&inputs, Some(positions), None)?;
    let hidden_states = model.build_encoder(&embeddings, &inputs, &settings)?;
    let classifier = Classifier::new(
        Pooler::Head("pre_classifier", Activation::Relu),
        "classifier",
    );
    Ok(build_head(model, hidden_states, &inputs, classifier)?)
}
