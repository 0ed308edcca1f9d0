//! The sentence-transformers modules that reduce token embeddings to one vector for each text.

use std::path::Path;

use sampan::ir::{DType, Value};
use sampan::model_files::Config;
use sampan::{Error, Result};
use serde::Deserialize;

use crate::encoder::EncoderBuilder;
use crate::sentence_transformers::SavedModel;
use crate::task::Parameter;

#[derive(Deserialize)]
#[serde(untagged)]
enum PoolingModes {
    One(String),
    Several(Vec<String>),
}

/// Each pooling mode with its flag in older files, in the order of concatenation.
const POOLING_MODE_FLAGS: [(&str, &str); 6] = [
    ("cls", "pooling_mode_cls_token"),
    ("max", "pooling_mode_max_tokens"),
    ("mean", "pooling_mode_mean_tokens"),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    ("weightedmean", "pooling_mode_weightedmean_tokens"),
    ("lasttoken", "pooling_mode_lasttoken"),
];

pub const POOLING: Parameter = Parameter::value(
    "pooling",
    "MODE",
    "cls, max, mean, mean_sqrt_len_tokens, weightedmean or lasttoken [default: the model's, or mean]",
    validate_pooling,
);

fn validate_pooling(mode: &str) -> Result<()> {
    let modes = POOLING_MODE_FLAGS.map(|(mode, _)| mode);
    if modes.contains(&mode) {
        return Ok(());
    }
    Err(Error::Option(format!(
        "pooling must be one of {}, got {mode:?}",
        modes.join(", ")
    )))
}

/// One vector for each text.
pub struct Pooled {
    pub vectors: Value,
    /// Empty if the model does the pooling itself.
    pub modes: Vec<String>,
    /// Whether the model ends in a normalisation, which is left to the caller.
    pub normalizes: bool,
    pub pools_prompt: bool,
}

/// Applies the modules in `modules.json`. The default is mean pooling.
pub fn apply_modules(
    builder: &mut EncoderBuilder,
    mut x: Value,
    saved: &SavedModel,
) -> Result<Pooled> {
    let requested_mode = builder.settings.task_options.get(POOLING.name).cloned();
    let mut normalizes = false;
    let mut pools_prompt = true;
    let mut modes = vec![requested_mode.clone().unwrap_or("mean".into())];
    for (index, module) in saved.modules.iter().enumerate() {
        let config = Config::read(&module.directory.join("config.json"))?;
        config.require_values(&[
            ("module_input_name", "sentence_embedding".into()),
            ("module_output_name", "sentence_embedding".into()),
        ])?;
        let is_pooled = builder.ir.ty(x).rank() == 2;
        match (&*module.class_name, is_pooled) {
            ("Dropout", _) => {}
            ("Pooling", false) => {
                check_config_exists(&config)?;
                pools_prompt = config.get("include_prompt")? != Some(false);
                if !pools_prompt && !saved.prompts.default.is_empty() {
                    return Err(
                        config.make_error("\"include_prompt\" is false, which is not implemented")
                    );
                }
                if requested_mode.is_none() {
                    modes = read_pooling_modes(&config)?;
                }
                x = apply_pooling(builder, x, &modes)?;
            }
            ("Dense", true) => x = apply_dense(builder, x, &config, &module.directory)?,
            ("Normalize", true) if index + 1 == saved.modules.len() => normalizes = true,
            ("Normalize", true) => x = builder.ir.normalize(x, 2.0, 1, 1e-12)?,
            _ => return Err(saved.make_unsupported_module_error(module)),
        }
    }
    if builder.ir.ty(x).rank() == 3 {
        x = apply_pooling(builder, x, &modes)?;
    }
    Ok(Pooled {
        vectors: x,
        modes,
        normalizes,
        pools_prompt,
    })
}

fn check_config_exists(config: &Config) -> Result<()> {
    if !config.exists() {
        return Err(config.make_error("modules.json needs this file, which is missing"));
    }
    Ok(())
}

fn read_pooling_modes(config: &Config) -> Result<Vec<String>> {
    let mut modes = match config.get("pooling_mode")? {
        Some(PoolingModes::One(mode)) => vec![mode],
        Some(PoolingModes::Several(modes)) => modes,
        None => Vec::new(),
    };
    if modes.is_empty() {
        for (mode, flag) in POOLING_MODE_FLAGS {
            if config.get(flag)? == Some(true) {
                modes.push(mode.to_owned());
            }
        }
    }
    if let Some(mode) = modes.iter().find(|mode| validate_pooling(mode).is_err()) {
        return Err(config.make_error(format!("the pooling mode {mode:?} is not implemented")));
    }
    if modes.is_empty() {
        modes.push("mean".into());
    }
    Ok(modes)
}

fn apply_pooling(builder: &mut EncoderBuilder, x: Value, modes: &[String]) -> Result<Value> {
    let mut pooled = Vec::new();
    for mode in modes {
        pooled.push(match &**mode {
            "cls" => builder.ir.gather(x, 0, 1)?,
            "max" => {
                let mask = builder.build_token_mask()?;
                let masked = builder.ir.r#where(mask, x, f64::NEG_INFINITY)?;
                builder.ir.max(masked, &[1], false)?
            }
            "mean" => build_weighted_mean(builder, x, None, 1.0)?,
            "mean_sqrt_len_tokens" => build_weighted_mean(builder, x, None, 0.5)?,
            "weightedmean" => {
                let positions = builder.build_positions()?;
                let weights = builder.ir.add(positions, 1)?;
                build_weighted_mean(builder, x, Some(weights), 1.0)?
            }
            "lasttoken" => {
                let positions = builder.build_positions()?;
                let last_position = builder.ir.subtract(builder.lengths, 1)?;
                let last_position = builder.ir.unsqueeze(last_position, &[1, 2])?;
                let is_last = builder.ir.equal(positions, last_position)?;
                build_weighted_mean(builder, x, Some(is_last), 1.0)?
            }
            _ => unreachable!("the modes were validated"),
        });
    }
    Ok(builder.ir.concat(&pooled, 1)?)
}

/// Computes `sum(w * x) / sum(w)^power` over the tokens, where `w` is 0 for padding.
fn build_weighted_mean(
    builder: &mut EncoderBuilder,
    x: Value,
    weights: Option<Value>,
    power: f64,
) -> Result<Value> {
    let mask = builder.build_token_mask()?;
    let ir = &mut builder.ir;
    let x = ir.convert(x, DType::F32)?;
    let mut masked_weights = ir.cast(mask, DType::F32)?;
    if let Some(weights) = weights {
        let weights = ir.cast(weights, DType::F32)?;
        masked_weights = ir.multiply(masked_weights, weights)?;
    }
    let terms = ir.multiply(x, masked_weights)?;
    let sum = ir.sum(terms, &[1], None, false)?;
    let weight_sum = ir.sum(masked_weights, &[1], None, false)?;
    let divisor = ir.pow(weight_sum, power)?;
    Ok(ir.divide(sum, divisor)?)
}

fn apply_dense(
    builder: &mut EncoderBuilder,
    x: Value,
    config: &Config,
    directory: &Path,
) -> Result<Value> {
    check_config_exists(config)?;
    if config.get("use_residual")? == Some(true) {
        return Err(config.make_error("\"use_residual\" is true, which is not implemented"));
    }
    let paths = ["model.safetensors", "pytorch_model.bin"].map(|name| directory.join(name));
    let path = paths
        .iter()
        .find(|path| path.exists())
        .unwrap_or(&paths[0])
        .clone();
    let mut tensors = sampan::model_files::read_tensors(&path)?;
    let mut load_parameter = |name: &str| {
        let Some(tensor) = tensors.remove(name) else {
            return Err(Error::file(&path, format!("tensor {name:?} is missing")));
        };
        builder.add_parameter(format!("{}.{name}", builder.ir.value_count()), tensor)
    };
    let weight = load_parameter("linear.weight")?;
    let mut bias = None;
    if config.get("bias")?.unwrap_or(true) {
        bias = Some(load_parameter("linear.bias")?);
    }

    let ir = &mut builder.ir;
    let make_error = |cause| Error::file(&path, cause);
    let mut linear = ir.matmul(x, weight, false, true).map_err(make_error)?;
    if let Some(bias) = bias {
        linear = ir.add(linear, bias).map_err(make_error)?;
    }
    let activation: String = config.get("activation_function")?.unwrap_or("Tanh".into());
    Ok(match activation.rsplit('.').next().unwrap_or_default() {
        "Identity" => linear,
        "Tanh" => ir.tanh(linear)?,
        "ReLU" => ir.relu(linear)?,
        "GELU" => ir.gelu(linear, false)?,
        "Sigmoid" => ir.sigmoid(linear)?,
        _ => {
            let message = format!("the activation {activation:?} is not implemented");
            return Err(config.make_error(message));
        }
    })
}
