//! What a served name refers to, and the TOML file that lists such names.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use sampan::{Error, Files, Options, Result};
use sampan_text::{Settings, Task, TaskOptions};
use serde::Deserialize;
use serde_json::Value;

/// The model behind a served name, and how it is run.
#[derive(Clone, Debug, Default)]
pub struct ModelConfig {
    /// A directory or a hub id.
    pub model: PathBuf,
    /// The task that is compiled at start-up. The default is inferred from the model's outputs.
    pub task: Option<Task>,
    /// Its task options apply only to `task`.
    pub settings: Settings,
    /// The maximum number of requests that are queued or running. The default is the server's.
    pub max_queue: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    models: BTreeMap<String, Section>,
}

#[derive(Deserialize)]
struct Section {
    model: PathBuf,
    task: Option<String>,
    precision: Option<String>,
    device: Option<String>,
    threads: Option<NonZeroUsize>,
    max_length: Option<NonZeroUsize>,
    max_queue: Option<NonZeroUsize>,
    #[serde(flatten)]
    task_options: BTreeMap<String, Value>,
}

/// Converts values to the text that tasks parse. Null leaves an option unset.
pub fn convert_task_options(values: impl IntoIterator<Item = (String, Value)>) -> TaskOptions {
    let convert = |(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, text)),
        other => Some((name, other.to_string())),
    };
    values.into_iter().filter_map(convert).collect()
}

impl Section {
    /// A relative path is resolved from `directory`, if a model is there.
    fn into_config(self, directory: &Path, defaults: Options) -> Result<ModelConfig> {
        if let Some(key) = self
            .task_options
            .keys()
            .find(|key| Task::find_any_parameter(key).is_none())
        {
            return Err(Error::Option(format!("{key:?} is not a setting")));
        }
        let options = Options {
            device: self
                .device
                .as_deref()
                .map_or(Ok(defaults.device), str::parse)?,
            precision: self
                .precision
                .as_deref()
                .map_or(Ok(defaults.precision), str::parse)
                .map_err(|cause| Error::Option(cause.to_string()))?,
            threads: self.threads.or(defaults.threads),
            ..defaults
        };
        let local_path = directory.join(&self.model);
        Ok(ModelConfig {
            model: if local_path.exists() || Files::find(&local_path).is_ok() {
                local_path
            } else {
                self.model
            },
            task: self.task.as_deref().map(str::parse).transpose()?,
            settings: Settings {
                options,
                max_length: self.max_length,
                task_options: convert_task_options(self.task_options),
            },
            max_queue: self.max_queue,
        })
    }
}

pub fn read_config_file(path: &Path, defaults: Options) -> Result<BTreeMap<String, ModelConfig>> {
    let text = sampan::model_files::read_text(path)?;
    let file: ConfigFile = toml::from_str(&text).map_err(|cause| Error::file(path, cause))?;
    if file.models.is_empty() {
        return Err(Error::file(path, "it lists no model"));
    }
    let mut configs = BTreeMap::new();
    for (name, section) in file.models {
        let make_error =
            |cause: &dyn std::fmt::Display| Error::file(path, format!("model {name:?}: {cause}"));
        if name.is_empty() || name.contains('/') {
            return Err(make_error(&"a name cannot be empty or contain a slash"));
        }
        let config = section
            .into_config(&path.with_file_name(""), defaults)
            .map_err(|cause| make_error(&cause))?;
        configs.insert(name, config);
    }
    Ok(configs)
}
