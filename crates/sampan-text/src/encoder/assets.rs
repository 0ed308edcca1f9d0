//! Reads the files that all tasks need from a model's directory.

use std::sync::Arc;
use std::{panic, thread};

use sampan::model_files::{Config, check_companions_match};
use sampan::{Files, Module, Result};

use crate::hub::check_not_missing_from_cache;
use crate::tokenizer::Tokenizer;

#[derive(Clone)]
pub struct ModelAssets {
    pub(super) files: Files,
    pub(super) config: Config,
    pub module: Module,
    pub tokenizer: Arc<Tokenizer>,
}

impl ModelAssets {
    /// Loads the tokenizer concurrently with `read_module`.
    pub fn read(files: Files, read_module: impl FnOnce(&Files) -> Result<Module>) -> Result<Self> {
        check_not_missing_from_cache(files.get_directory(), "tokenizer_config.json")?;
        check_companions_match(&files)?;
        let config = Config::of_model(files.get_directory())?;
        let (module, tokenizer) = thread::scope(|scope| {
            let loader = scope.spawn(|| Tokenizer::load(files.get_directory(), &config));
            let module = read_module(&files);
            match loader.join() {
                Ok(tokenizer) => (module, tokenizer),
                Err(payload) => panic::resume_unwind(payload),
            }
        });
        Ok(Self {
            files,
            config,
            module: module?,
            tokenizer: Arc::new(tokenizer?),
        })
    }
}
