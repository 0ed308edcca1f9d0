//! Loads checkpoints: a configuration and named tensors, with no program.
//!
//! Each function in `architectures` builds one architecture's program from `layers` and `heads`.

mod architectures;
mod blocks;
mod encoder_config;
mod heads;
mod layers;
mod naming;
mod pickle;
mod tensors;

use std::path::{Path, PathBuf};

use self::encoder_config::{EncoderConfig, Head};
use self::layers::ModelBuilder;
pub use self::tensors::read_tensors;
use crate::{Config, Error, ParameterizedProgram, Result, StorageLoader};

/// The file names of a checkpoint's weights, in order of preference.
pub const CHECKPOINT_FILES: [&str; 5] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "model_state.pdparams",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// Returns whether `path` has the extension of a checkpoint's weights.
pub fn is_weights_file(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    [
        ".safetensors",
        ".safetensors.index.json",
        ".pdparams",
        ".bin",
        ".bin.index.json",
    ]
    .iter()
    .any(|suffix| name.ends_with(suffix.as_bytes()))
}

/// Locates a checkpoint's weights, given their path or their directory.
pub fn find_weights_file(path: &Path) -> Option<PathBuf> {
    if is_weights_file(path) && path.is_file() {
        return Some(path.to_owned());
    }
    CHECKPOINT_FILES
        .iter()
        .map(|name| path.join(name))
        .find(|path| path.is_file())
}

/// Fails if the configuration in `directory` describes a checkpoint that cannot be loaded, whatever its
/// weights are.
pub fn check_checkpoint_config(directory: &Path) -> Result<()> {
    architectures::find_architecture(&Config::read_model_config(directory)?).map(drop)
}

/// Builds the program that the configuration next to `weights_path` describes. Unless `keeps_head`,
/// that is the encoder alone.
pub fn load_checkpoint(
    weights_path: &Path,
    loader: StorageLoader,
    keeps_head: bool,
) -> Result<ParameterizedProgram> {
    let config = Config::read_model_config(weights_path.parent().unwrap_or(weights_path))?;
    if !config.exists() {
        return Err(
            config.make_error("a checkpoint needs this file in the same directory as its weights")
        );
    }
    let architecture = architectures::find_architecture(&config)?;
    let tensors = read_tensors(weights_path, loader)?;
    let is_pickle = weights_path
        .extension()
        .is_some_and(|extension| extension == "pdparams");
    let mut encoder_config = EncoderConfig::read(&config, &tensors, is_pickle)?;
    if !keeps_head {
        encoder_config.head = Head::None;
    }

    let mut model = ModelBuilder::new(&encoder_config, tensors);
    match (architecture.build)(&mut model, &config) {
        Ok(outputs) => Ok(model.finish(outputs)),
        Err(Error::Ir(cause)) => Err(Error::file(weights_path, cause)),
        Err(error) => Err(error),
    }
}
