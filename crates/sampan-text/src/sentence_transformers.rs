//! The settings that sentence-transformers saves with a model.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sampan::model_files::{Config, TRANSFORMER_SETTINGS_FILES};
use sampan::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::hub::check_not_missing_from_cache;

/// The supported values of `model_type`.
#[derive(Clone, Copy)]
pub enum ModelKind {
    SentenceTransformer,
    CrossEncoder,
}

/// `sentence_bert_config.json`, which configures the first module.
pub struct TransformerSettings {
    config: Config,
    pub lowercase: bool,
    pub max_length: Option<usize>,
}

impl TransformerSettings {
    pub fn read(directory: &Path) -> Result<Self> {
        let paths = TRANSFORMER_SETTINGS_FILES.map(|name| directory.join(name));
        let config = Config::read(paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]))?;
        Ok(Self {
            lowercase: config.get("do_lower_case")?.unwrap_or(false),
            max_length: config.get("max_seq_length")?,
            config,
        })
    }

    fn reject_unsupported_settings(&self, kind: ModelKind) -> Result<()> {
        /// The last four affect only padding removal, and encoding a text as a query or a document.
        const ANY_VALUE_KEYS: [&str; 6] = [
            "do_lower_case",
            "max_seq_length",
            "unpad_inputs",
            "query_length",
            "document_length",
            "query_expansion",
        ];
        let (task, model_output, module_output) = match kind {
            ModelKind::SentenceTransformer => (
                "feature-extraction",
                "last_hidden_state",
                "token_embeddings",
            ),
            ModelKind::CrossEncoder => ("sequence-classification", "logits", "scores"),
        };
        let mut implemented = vec![
            ("transformer_task", json!(task)),
            (
                "modality_config",
                json!({ "text": { "method": "forward", "method_output_name": model_output } }),
            ),
            ("module_output_name", json!(module_output)),
        ];
        // Every other key passes arguments to the model or the tokenizer.
        for key in self.config.list_keys() {
            if !ANY_VALUE_KEYS.contains(&key) && !implemented.iter().any(|(known, _)| *known == key)
            {
                implemented.push((key, json!({})));
            }
        }
        self.config.require_values(&implemented)
    }
}

#[derive(Deserialize)]
struct ListedModule {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

/// A module that follows the transformer.
pub struct SavedModule {
    /// Such as `Pooling`.
    pub class_name: String,
    pub directory: PathBuf,
}

pub struct SavedModel {
    /// `config_sentence_transformers.json`.
    pub config: Config,
    pub max_length: Option<usize>,
    pub prompts: Prompts,
    pub modules: Vec<SavedModule>,
    pub module_list_path: PathBuf,
}

impl SavedModel {
    /// Returns the defaults for a directory that sentence-transformers did not save.
    pub fn read(directory: &Path, kind: ModelKind) -> Result<Self> {
        let module_list_path = directory.join("modules.json");
        if module_list_path.exists() {
            check_not_missing_from_cache(directory, "sentence_bert_config.json")?;
            check_not_missing_from_cache(directory, "config_sentence_transformers.json")?;
        }
        let config = Config::read(&directory.join("config_sentence_transformers.json"))?;
        let model_type = match kind {
            ModelKind::SentenceTransformer => "SentenceTransformer",
            ModelKind::CrossEncoder => "CrossEncoder",
        };
        config.require_values(&[("model_type", Value::from(model_type))])?;
        let transformer = TransformerSettings::read(directory)?;
        transformer.reject_unsupported_settings(kind)?;
        Ok(Self {
            prompts: Prompts::read(&config)?,
            modules: read_modules(&module_list_path)?,
            max_length: transformer.max_length,
            config,
            module_list_path,
        })
    }

    pub fn make_unsupported_module_error(&self, module: &SavedModule) -> Error {
        Error::file(
            &self.module_list_path,
            format!(
                "the module {:?} is not implemented in that position",
                module.class_name
            ),
        )
    }
}

pub fn prepend_prompt<'a>(prompt: &str, text: &'a str) -> Cow<'a, str> {
    if prompt.is_empty() {
        text.into()
    } else {
        [prompt, text].concat().into()
    }
}

/// The prefixes that a model was trained with.
#[derive(Default)]
pub struct Prompts {
    /// The prefix of every text, or of the query of every pair.
    pub default: String,
    by_name: BTreeMap<String, Option<String>>,
}

impl Prompts {
    fn read(config: &Config) -> Result<Self> {
        let mut prompts = Self {
            by_name: config.get("prompts")?.unwrap_or_default(),
            ..Self::default()
        };
        // sentence-transformers always defines these two.
        for name in ["query", "document"] {
            prompts.by_name.entry(name.into()).or_default();
        }
        if let Some(name) = config.get::<String>("default_prompt_name")? {
            let make_error = |_| {
                config.make_error(format!(
                    "\"default_prompt_name\" is {name:?}, which is not in \"prompts\""
                ))
            };
            prompts.default = prompts.get(&name).map_err(make_error)?.to_owned();
        }
        Ok(prompts)
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        let Some(prompt) = self.by_name.get(name) else {
            let names: Vec<&str> = self.by_name.keys().map(String::as_str).collect();
            return Err(Error::Option(format!(
                "prompt_name must be one of {}, got \"{name:.100}\"",
                names.join(", ")
            )));
        };
        Ok(prompt.as_deref().unwrap_or_default())
    }
}

fn read_modules(list_path: &Path) -> Result<Vec<SavedModule>> {
    let mut modules = Vec::new();
    let listed = Config::read_as::<Vec<ListedModule>>(list_path)?.unwrap_or_default();
    for (index, ListedModule { path, class }) in listed.into_iter().enumerate() {
        if !sampan::model_files::is_safe_relative_path(&path) {
            return Err(Error::file(
                list_path,
                format!("{path:?} is outside this directory"),
            ));
        }
        // A class from another package keeps its qualified name, so that it matches no supported
        // module.
        let is_standard = class.starts_with("sentence_transformers.");
        let class_name = class
            .rsplit('.')
            .next()
            .filter(|_| is_standard)
            .unwrap_or(&class);
        if (index, class_name, &*path) != (0, "Transformer", "") {
            let directory = list_path.with_file_name("").join(&path);
            modules.push(SavedModule {
                class_name: class_name.to_owned(),
                directory,
            });
        }
    }
    Ok(modules)
}
