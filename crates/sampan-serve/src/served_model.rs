//! One version of a served model: its batchers for tensors and for each text task. Also that of OCR.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sampan::{Error, Files, Model, Module, Result, Signature, Tensor};
use sampan_text::{ParameterKind, Pipeline, PipelineReader, Schema, Settings, Task, TaskInput};

use crate::batcher::DynamicBatcher;
use crate::config::ModelConfig;
use crate::http_error::HttpError;
use crate::metrics::ModelMetrics;
use crate::queue_limit::QueueLimit;
use crate::tensors::TensorEngine;

/// Everything that was read from a model's files, at one time.
struct ModelSource {
    module: Module,
    inferred_task: Option<Task>,
    /// The tensor routes need no tokenizer, so this error is reported only to text requests.
    reader: Result<PipelineReader, HttpError>,
    revision: String,
}

/// The models of one load, so that names over the same files share their weights and tokenizer.
#[derive(Default)]
pub struct ModelSources {
    files: BTreeMap<PathBuf, Files>,
    sources: BTreeMap<PathBuf, Arc<ModelSource>>,
}

/// Returns the commit of a snapshot of the hub, or else a digest of the contents.
fn find_revision(files: &Files, module: &Module) -> String {
    match sampan_hub::SnapshotLocation::from_directory(files.get_directory()) {
        Some(_) => files
            .get_directory()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        None => format!("{:032x}", module.compute_digest()),
    }
}

impl ModelSources {
    pub fn locate(&mut self, model: &Path) -> Result<Files> {
        if !self.files.contains_key(model) {
            self.files
                .insert(model.to_owned(), sampan_text::locate(model)?);
        }
        Ok(self.files[model].clone())
    }

    fn read(&mut self, model: &Path) -> Result<Arc<ModelSource>> {
        let files = self.locate(model)?;
        let directory = files
            .get_directory()
            .join(".")
            .canonicalize()
            .map_err(|cause| Error::file(model, cause))?;
        let key = directory
            .join(files.program.file_name().unwrap_or_default())
            .join(files.weights.file_name().unwrap_or_default());
        if let Some(source) = self.sources.get(&key) {
            return Ok(source.clone());
        }
        let _lock = files.block_saves();
        let module = Module::read(&files)?;
        let source = Arc::new(ModelSource {
            inferred_task: Task::infer(&files, &module)?,
            revision: find_revision(&files, &module),
            reader: PipelineReader::new(files, module.clone()).map_err(HttpError::from),
            module,
        });
        self.sources.insert(key, source.clone());
        Ok(source)
    }
}

/// Only one use of the model is compiled when it is loaded, and any other on its first request. All share
/// the packed weights of their dense layers.
pub struct ServedModel {
    pub name: String,
    pub revision: String,
    /// The task that is compiled at once, if it is a text model.
    pub task: Option<Task>,
    pub inputs: Vec<Signature>,
    pub outputs: Vec<Signature>,
    pub queue_limit: QueueLimit,
    source: Arc<ModelSource>,
    /// The pipeline of `task`.
    pipeline: Option<Arc<Pipeline>>,
    // The batchers are dropped last, since their threads return the freed memory to the system.
    pub tensor_batcher: DynamicBatcher<TensorEngine>,
    pub text_batchers: BTreeMap<Task, DynamicBatcher<Pipeline>>,
}

impl ServedModel {
    pub fn load(
        name: &str,
        config: &ModelConfig,
        sources: &mut ModelSources,
        (metrics, queue_limit): (ModelMetrics, QueueLimit),
    ) -> Result<Self> {
        let source = sources.read(&config.model)?;
        let options = config.settings.options;
        let has_text_settings =
            config.settings.max_length.is_some() || !config.settings.task_options.is_empty();
        let task = config.task.or(source
            .inferred_task
            .filter(|_| source.reader.is_ok() || has_text_settings));
        let module = source.module.clone();
        let compile_tensors =
            move || Ok::<_, Error>(TensorEngine::new(Model::new(module.clone(), &options)?));
        let (pipeline, tensor_batcher) = match (task, &source.reader) {
            (Some(task), Ok(reader)) => (
                Some(Arc::new(
                    reader.read_spec(task, &config.settings)?.compile()?,
                )),
                DynamicBatcher::start_lazily(move || Ok(compile_tensors()?), metrics.clone()),
            ),
            (Some(_), Err(error)) => return Err(Error::file(&config.model, error.get_message())),
            (None, _) if has_text_settings => {
                return Err(Error::file(
                    &config.model,
                    "its settings are for a text model, so name its task",
                ));
            }
            (None, _) => {
                let engine = Arc::new(compile_tensors()?);
                (None, DynamicBatcher::start(engine, metrics.clone()))
            }
        };

        let settings = Settings {
            task_options: Default::default(),
            ..config.settings.clone()
        };
        let mut text_batchers = BTreeMap::new();
        for &other_task in Task::ALL {
            let batcher = match &pipeline {
                Some(pipeline) if Some(other_task) == task => {
                    DynamicBatcher::start(pipeline.clone(), metrics.clone())
                }
                _ => {
                    let reader = source.reader.as_ref().map_err(HttpError::clone);
                    let spec =
                        reader.and_then(|reader| Ok(reader.read_spec(other_task, &settings)?));
                    DynamicBatcher::start_lazily(
                        move || Ok(spec.as_ref().map_err(HttpError::clone)?.compile()?),
                        metrics.clone(),
                    )
                }
            };
            text_batchers.insert(other_task, batcher);
        }
        Ok(Self {
            name: name.to_owned(),
            revision: source.revision.clone(),
            task,
            inputs: source.module.inputs(),
            outputs: source.module.outputs(),
            queue_limit,
            tensor_batcher,
            text_batchers,
            source,
            pipeline,
        })
    }

    pub fn get_reader(&self) -> Result<&PipelineReader, HttpError> {
        self.source.reader.as_ref().map_err(HttpError::clone)
    }

    /// Returns the pipeline of `task`.
    pub fn get_pipeline(&self) -> Option<&Pipeline> {
        self.pipeline.as_deref()
    }

    /// Fails if a weight is NaN, or if a text model cannot process a sentence. No synthetic input is known to
    /// be valid for a model of tensors.
    pub fn check_outputs(&self) -> Result<()> {
        if let Some((name, _)) = self
            .source
            .module
            .parameters
            .iter()
            .find(|(_, tensor)| has_nan(tensor))
        {
            return Err(Error::Input(format!("the weights {name:?} hold NaN")));
        }
        let Some(pipeline) = self.get_pipeline() else {
            return Ok(());
        };
        let schema: Schema = "name".parse()?;
        let input = TaskInput {
            query: pipeline
                .task()
                .takes(ParameterKind::Query)
                .then_some("Which?"),
            schema: pipeline
                .task()
                .takes(ParameterKind::Schema)
                .then_some(&schema),
            ..TaskInput::from("A short sentence.")
        };
        pipeline.run(&[input])?;
        pipeline.take_token_count();
        Ok(())
    }
}

fn has_nan(tensor: &Tensor) -> bool {
    let view = tensor.view();
    let has_nan = match view.dtype() {
        // A fold has no early exit, so it is vectorized.
        sampan::DType::F32 => view
            .bytes()
            .as_chunks()
            .0
            .iter()
            .fold(false, |any, &bytes| {
                any | f32::from_le_bytes(bytes).is_nan()
            }),
        dtype => dtype.is_float() && view.scalars().any(|number| number.to_float().is_nan()),
    };
    tensor.release();
    has_nan
}

/// The batcher of the OCR pipeline.
pub struct ServedOcr {
    pub batcher: DynamicBatcher<sampan_ocr::Ocr>,
    pub queue_limit: QueueLimit,
    pub thread_count: usize,
}

impl ServedOcr {
    pub fn load(
        settings: &sampan_ocr::Settings,
        metrics: ModelMetrics,
        max_queue: usize,
    ) -> Result<Self> {
        let ocr = sampan_ocr::Ocr::load(settings)?;
        Ok(Self {
            thread_count: ocr.get_model().threads(),
            queue_limit: QueueLimit::new(max_queue, metrics.queue_depth.clone()),
            batcher: DynamicBatcher::start(Arc::new(ocr), metrics),
        })
    }
}
