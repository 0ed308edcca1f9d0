//! The served names and the current version of each one's model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use axum::http::StatusCode;
use sampan::{Error, Files, Result};
use serde::Serialize;

use crate::config::{ModelConfig, read_config_file};
use crate::http_error::HttpError;
use crate::metrics::Metrics;
use crate::queue_limit::QueueLimit;
use crate::request_log::record_model;
use crate::served_model::{ModelSources, ServedModel};

#[derive(Clone)]
struct Entry {
    config: ModelConfig,
    /// The hub id with its revision, if it has one.
    hub_id: Option<String>,
    is_from_file: bool,
    /// `None` while it is unloaded.
    model: Option<Arc<ServedModel>>,
    /// Why the latest reload failed.
    failure: Option<String>,
}

/// A row of the protocol's repository index.
#[derive(Serialize)]
pub struct IndexRow {
    pub name: String,
    pub version: &'static str,
    pub state: &'static str,
    pub reason: String,
}

/// A configuration file, and the defaults for what it omits.
struct ConfigFile {
    path: PathBuf,
    defaults: sampan::Options,
}

pub struct Registry {
    entries: RwLock<BTreeMap<String, Entry>>,
    /// Its lock also serializes loads, so that at most one extra model is in memory.
    config_file: Mutex<Option<ConfigFile>>,
    default_max_queue: usize,
    metrics: Arc<Metrics>,
}

fn strip_revision(id: &str) -> &str {
    id.split('@').next().unwrap_or_default()
}

/// Returns the name of a model's repository or directory.
fn derive_name(model: &Path, files: &Files) -> String {
    if Files::find(model).is_err() {
        return strip_revision(&model.file_name().unwrap_or_default().to_string_lossy()).to_owned();
    }
    let directory = files
        .get_directory()
        .join(".")
        .canonicalize()
        .unwrap_or_default();
    // A symbolic link is served under its own name, not that of its target.
    let name = model
        .file_name()
        .filter(|_| model.is_dir())
        .or(directory.file_name());
    name.unwrap_or_default().to_string_lossy().into_owned()
}

impl Registry {
    pub fn new(default_max_queue: usize, metrics: Arc<Metrics>) -> Self {
        Self {
            entries: RwLock::default(),
            config_file: Mutex::default(),
            default_max_queue,
            metrics,
        }
    }

    fn read_entries(&self) -> RwLockReadGuard<'_, BTreeMap<String, Entry>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn update_entries<T>(&self, update: impl FnOnce(&mut BTreeMap<String, Entry>) -> T) -> T {
        update(&mut self.entries.write().unwrap_or_else(PoisonError::into_inner))
    }

    /// Loads and checks a model, and then makes it the one that `name` serves. Requests in flight finish on
    /// the version that they started with.
    fn install(
        &self,
        name: &str,
        config: ModelConfig,
        is_from_file: bool,
        sources: &mut ModelSources,
    ) -> Result<Arc<ServedModel>> {
        let previous = self.read_entries().get(name).cloned();
        let previous_model = previous.as_ref().and_then(|entry| entry.model.as_ref());
        let metrics = self.metrics.get_model_metrics(name);
        let max_queue = config.max_queue.map_or(self.default_max_queue, usize::from);
        let queue_limit = QueueLimit::new(max_queue, metrics.queue_depth.clone());
        // An update must still do what clients use the name for.
        let task = config.task.or(previous_model.and_then(|model| model.task));
        let model = ServedModel::load(
            name,
            &ModelConfig {
                task,
                ..config.clone()
            },
            sources,
            (metrics, queue_limit),
        )?;
        if previous.is_some() {
            model.check_outputs()?;
        }
        let model = Arc::new(model);
        let hub_id = Files::find(&config.model)
            .is_err()
            .then(|| config.model.to_string_lossy().into_owned());
        let entry = Entry {
            config,
            hub_id,
            is_from_file,
            model: Some(model.clone()),
            failure: None,
        };
        self.update_entries(|entries| entries.insert(name.to_owned(), entry));
        Ok(model)
    }

    fn check_new_name(&self, name: &str, model: &Path) -> Result<()> {
        if name.is_empty() || name.contains('/') || self.read_entries().contains_key(name) {
            return Err(Error::Option(format!(
                "{} cannot be served as {name:?}; give it a name, as NAME=MODEL",
                model.display()
            )));
        }
        Ok(())
    }

    pub fn add(
        &self,
        name: Option<&str>,
        config: ModelConfig,
        sources: &mut ModelSources,
    ) -> Result<String> {
        let name = match name {
            Some(name) => name.to_owned(),
            None => derive_name(&config.model, &sources.locate(&config.model)?),
        };
        self.check_new_name(&name, &config.model)?;
        self.install(&name, config, false, sources)?;
        Ok(name)
    }

    pub fn add_config_file(
        &self,
        path: &Path,
        defaults: sampan::Options,
        sources: &mut ModelSources,
    ) -> Result<Vec<String>> {
        let mut config_file = self
            .config_file
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if config_file.is_some() {
            return Err(Error::Option(
                "a server takes one configuration file".into(),
            ));
        }
        let mut names = Vec::new();
        for (name, config) in read_config_file(path, defaults)? {
            self.check_new_name(&name, &config.model)?;
            self.install(&name, config, true, sources)
                .map_err(|cause| Error::file(path, format!("model {name:?}: {cause}")))?;
            names.push(name);
        }
        *config_file = Some(ConfigFile {
            path: path.to_owned(),
            defaults,
        });
        Ok(names)
    }

    fn reload_entry(
        &self,
        name: &str,
        config: ModelConfig,
        is_from_file: bool,
        sources: &mut ModelSources,
    ) -> Result<(), HttpError> {
        match self.install(name, config, is_from_file, sources) {
            Ok(model) => {
                tracing::info!(model = name, revision = model.revision, "loaded");
                Ok(())
            }
            Err(cause) => {
                tracing::error!(
                    model = name,
                    error = cause.to_string(),
                    "the update was rejected"
                );
                let error = HttpError::from(cause);
                self.update_entries(|entries| {
                    entries
                        .entry(name.to_owned())
                        .and_modify(|entry| entry.failure = Some(error.get_message().to_owned()));
                });
                Err(error)
            }
        }
    }

    /// Loads the current files of one name, also if it was unloaded.
    pub fn reload(&self, name: &str) -> Result<(), HttpError> {
        let _lock = self
            .config_file
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let (name, entry) =
            self.find_entry(name, |name, entry| (name.to_owned(), entry.clone()))?;
        self.reload_entry(
            &name,
            entry.config,
            entry.is_from_file,
            &mut ModelSources::default(),
        )
    }

    /// Reads the configuration file again, and reloads every model that is not unloaded. Failures are logged.
    pub fn reload_all(&self) {
        let config_file = self
            .config_file
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let mut configs = BTreeMap::new();
        if let Some(ConfigFile { path, defaults }) = &*config_file {
            match read_config_file(path, *defaults) {
                Ok(listed) => configs = listed,
                Err(cause) => {
                    return tracing::error!(
                        error = cause.to_string(),
                        "the configuration was rejected"
                    );
                }
            }
        }
        let mut updates: BTreeMap<_, _> = configs
            .into_iter()
            .map(|(name, config)| (name, (config, true)))
            .collect();
        self.update_entries(|entries| {
            entries.retain(|name, entry| !entry.is_from_file || updates.contains_key(name));
            for (name, entry) in entries {
                if !entry.is_from_file {
                    updates.insert(name.clone(), (entry.config.clone(), false));
                }
                if entry.model.is_none()
                    && let Some((config, _)) = updates.remove(name)
                {
                    entry.config = config;
                }
            }
        });
        let mut sources = ModelSources::default();
        for (name, (config, is_from_file)) in updates {
            let _ = self.reload_entry(&name, config, is_from_file, &mut sources);
        }
    }

    pub fn unload(&self, name: &str) -> Result<(), HttpError> {
        let _lock = self
            .config_file
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let name = self.find_entry(name, |name, _| name.to_owned())?;
        let _model = self.update_entries(|entries| entries.get_mut(&name)?.model.take());
        Ok(())
    }

    /// `name` is only a lookup key, so a request can never refer to a file. A hub id without a revision
    /// refers to the default revision, if that is served too.
    fn find_entry<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str, &Entry) -> T,
    ) -> Result<T, HttpError> {
        let entries = self.read_entries();
        let find_by_id = |convert: fn(&str) -> &str| {
            entries
                .iter()
                .find(|(_, entry)| entry.hub_id.as_deref().map(convert) == Some(name))
        };
        let Some((name, entry)) = entries
            .get_key_value(name)
            .or_else(|| find_by_id(|id| id))
            .or_else(|| find_by_id(strip_revision))
        else {
            let names: Vec<&str> = entries.keys().map(String::as_str).collect();
            let message = format!(
                "there is no such model; this server has: {}",
                names.join(", ")
            );
            return Err(HttpError::new(StatusCode::NOT_FOUND, message));
        };
        record_model(name);
        Ok(read(name, entry))
    }

    pub fn find_model(&self, name: &str) -> Result<Arc<ServedModel>, HttpError> {
        let model = self.find_entry(name, |_, entry| entry.model.clone())?;
        model.ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "the model is unloaded"))
    }

    /// Finds the model of a request that may omit its name: the only one, or the only one that `is_suitable`.
    pub fn select_model(
        &self,
        name: Option<&str>,
        is_suitable: impl Fn(&ServedModel) -> bool,
    ) -> Result<Arc<ServedModel>, HttpError> {
        if let Some(name) = name {
            return self.find_model(name);
        }
        let mut models = self.list_models();
        if models.len() > 1 {
            models.retain(|model| is_suitable(model));
        }
        let Ok([model]) = <[_; 1]>::try_from(models) else {
            return Err(HttpError::bad_request("\"model\" is missing"));
        };
        record_model(&model.name);
        Ok(model)
    }

    pub fn list_models(&self) -> Vec<Arc<ServedModel>> {
        self.read_entries()
            .values()
            .filter_map(|entry| entry.model.clone())
            .collect()
    }

    pub fn list_index(&self, only_ready: bool) -> Vec<IndexRow> {
        let entries = self.read_entries();
        let listed = entries
            .iter()
            .filter(|(_, entry)| entry.model.is_some() || !only_ready);
        let create_row = |(name, entry): (&String, &Entry)| IndexRow {
            name: name.clone(),
            version: crate::tensors::MODEL_VERSION,
            state: if entry.model.is_some() {
                "READY"
            } else {
                "UNAVAILABLE"
            },
            reason: entry.failure.clone().unwrap_or_default(),
        };
        listed.map(create_row).collect()
    }
}
