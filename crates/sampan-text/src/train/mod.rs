//! Fine-tunes an encoder as a classifier or a tagger, and scores a pipeline on labelled data.
//!
//! ```no_run
//! use sampan_text::Task;
//! use sampan_text::train::{Dataset, DatasetFormat, TrainingSettings, train};
//!
//! let dataset = Dataset::read(Task::Tag, "train.bio".as_ref(), &DatasetFormat::default())?;
//! let settings = TrainingSettings::default();
//! let base = "sentence-transformers/all-MiniLM-L6-v2".as_ref();
//! let scores = train(base, dataset, "tagger".as_ref(), &settings, &Default::default(), |_| Ok(()))?;
//! # Ok::<(), sampan::Error>(())
//! ```

mod bio;
mod dataset;
mod examples;
mod network;
mod scores;
mod trainer;

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use sampan::{Error, Module, Options, Result, RunOptions};
use serde_json::{Map, Value};

pub use self::dataset::{Dataset, DatasetFormat};
use self::examples::{Example, encode_examples};
use self::network::Head;
pub use self::scores::{LabelScores, Scores, evaluate};
use self::trainer::Trainer;
use crate::encoder::{EncoderBuilder, ModelAssets};
use crate::{Pipeline, Settings, Task};

/// Attention stores a matrix of this size for each head during training.
const DEFAULT_MAX_LENGTH: usize = 512;
/// Three epochs of a small data set would end before the model has learnt it.
const MIN_DEFAULT_STEPS: usize = 200;
const WARMUP_FRACTION: f64 = 0.1;

/// The recipe: AdamW, with a learning rate that rises linearly for a tenth of the steps and then falls.
#[derive(Clone, Debug)]
pub struct TrainingSettings {
    /// The device and the thread count. The precision must be exact.
    pub options: Options,
    /// The default is 3, or up to 30 if that gives fewer than 200 steps.
    pub epochs: Option<NonZeroUsize>,
    /// The number of sequences in a step.
    pub batch_size: NonZeroUsize,
    /// The encoder's peak rate. The default is 5e-5 at a width of 768, and inversely proportional to it.
    pub learning_rate: Option<f64>,
    /// The maximum sequence length. The default is the model's, up to 512.
    pub max_length: Option<NonZeroUsize>,
    /// The share of the records that is held out for the validation score.
    pub validation_fraction: f64,
    /// Whether a tagger gets a CRF.
    pub has_crf: bool,
    /// Determines the order of the batches and the head's initial weights.
    pub seed: u64,
}

impl Default for TrainingSettings {
    fn default() -> Self {
        Self {
            options: Options::default(),
            epochs: None,
            batch_size: const { NonZeroUsize::new(16).unwrap() },
            learning_rate: None,
            max_length: None,
            validation_fraction: 0.1,
            has_crf: false,
            seed: 0,
        }
    }
}

impl TrainingSettings {
    fn validate(&self, task: Task) -> Result<()> {
        let message = if !(0.0..1.0).contains(&self.validation_fraction) {
            format!(
                "validation_fraction must be at least 0 and below 1, got {}",
                self.validation_fraction
            )
        } else if let Some(rate) = self
            .learning_rate
            .filter(|rate| !(rate.is_finite() && *rate > 0.0))
        {
            format!("learning_rate must be positive, got {rate}")
        } else if self.has_crf && task != Task::Tag {
            format!("only a tagger can have a CRF, and the task is {task}")
        } else if self.options.precision != sampan::Precision::Exact {
            "training needs the precision exact".into()
        } else {
            return Ok(());
        };
        Err(Error::Option(message))
    }
}

/// The state of a training run after a step.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The number of completed steps.
    pub step: usize,
    /// The number of steps in the run.
    pub step_count: usize,
    /// The current epoch, from 1.
    pub epoch: usize,
    /// Whether the step was the last of its epoch.
    pub ends_epoch: bool,
    /// The mean loss of the epoch so far.
    pub loss: f32,
}

/// Refuses, before any work is done, a directory whose files would be lost or mixed with the model's.
fn prepare_output_directory(directory: &Path) -> Result<()> {
    let make_error = |cause| Error::file(directory, cause);
    fs::create_dir_all(directory).map_err(make_error)?;
    sampan::AtomicFile::create(&directory.join("inference.pdiparams")).map_err(make_error)?;
    if let Some(name) = sampan::model_files::find_foreign_file(directory) {
        return Err(Error::file(
            directory,
            format!("it holds {name} from another model; choose a new directory"),
        ));
    }
    Ok(())
}

/// Returns the base model's configuration, with the labels of the new head.
fn create_config(base: &Module, labels: &[String]) -> Vec<u8> {
    let files = ["config.json", "model_config.json"].map(|name| base.companions.get(name));
    let text = String::from_utf8_lossy(files[0].or(files[1]).unwrap_or_default());
    let mut config: Map<String, Value> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    for key in [
        "architectures",
        "problem_type",
        "num_labels",
        "num_classes",
        "_num_labels",
    ] {
        config.shift_remove(key);
    }
    let labels = labels.iter().cloned().enumerate();
    config.insert(
        "id2label".into(),
        labels
            .clone()
            .map(|(id, label)| (id.to_string(), label))
            .collect(),
    );
    config.insert(
        "label2id".into(),
        labels.map(|(id, label)| (label, id)).collect(),
    );
    serde_json::to_vec_pretty(&config).expect("the keys are strings")
}

fn run_epochs(
    trainer: &mut Trainer,
    examples: &[Example],
    settings: &TrainingSettings,
    run_options: &RunOptions,
    mut report: impl FnMut(Progress) -> Result<()>,
) -> Result<()> {
    let steps_per_epoch = examples.len().div_ceil(settings.batch_size.get());
    let epochs = settings.epochs.map_or(
        MIN_DEFAULT_STEPS.div_ceil(steps_per_epoch).clamp(3, 30),
        usize::from,
    );
    let step_count = epochs.saturating_mul(steps_per_epoch);
    let peak_rate = settings
        .learning_rate
        .unwrap_or(5e-5 * 768.0 / trainer.get_hidden_size() as f64);
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(settings.seed);
    let mut order: Vec<&Example> = examples.iter().collect();
    for epoch in 0..epochs {
        order.shuffle(&mut generator);
        let mut loss_sum = 0.0;
        for (index, batch) in order.chunks(settings.batch_size.get()).enumerate() {
            let step = epoch * steps_per_epoch + index;
            let rising = (step + 1) as f64 / (WARMUP_FRACTION * step_count as f64);
            let falling =
                (step_count - step) as f64 / ((1.0 - WARMUP_FRACTION) * step_count as f64);
            loss_sum +=
                trainer.run_step(batch, peak_rate * rising.min(falling).min(1.0), run_options)?;
            report(Progress {
                step: step + 1,
                step_count,
                epoch: epoch + 1,
                ends_epoch: index + 1 == steps_per_epoch,
                loss: loss_sum / (index + 1) as f32,
            })?;
        }
    }
    Ok(())
}

/// Fine-tunes the encoder of the checkpoint `base` with a new head, and saves a model that the pipelines and
/// Paddle load. Returns the saved model's scores on the held-out records, if there are any. An error
/// from `report` stops the run.
pub fn train(
    base: &Path,
    mut dataset: Dataset,
    output_directory: &Path,
    settings: &TrainingSettings,
    run_options: &RunOptions,
    report: impl FnMut(Progress) -> Result<()>,
) -> Result<Option<Scores>> {
    let task = dataset.get_task();
    settings.validate(task)?;
    let labels = dataset.list_labels()?;
    let validation_set = dataset.split_off(settings.validation_fraction);
    let files = sampan_locate::locate_with(base, run_options)?;
    let assets = ModelAssets::read(files, Module::read_encoder)?;
    let pipeline_settings = Settings {
        options: settings.options,
        max_length: settings.max_length,
        ..Settings::default()
    };
    let builder = EncoderBuilder::new(assets.clone(), &[], &pipeline_settings)?;
    if !builder.is_headless() {
        return Err(
            builder.make_output_mismatch_error("last_hidden_state, which fine-tuning starts from")
        );
    }
    let mut max_length = builder.finish(&[], None)?.max_length;
    if settings.max_length.is_none() {
        max_length = max_length.min(DEFAULT_MAX_LENGTH);
    }
    prepare_output_directory(output_directory)?;

    let head = match task {
        Task::Tag if settings.has_crf => Head::CrfTagger,
        Task::Tag => Head::Tagger,
        _ => Head::Classifier,
    };
    let examples = encode_examples(
        &dataset,
        &labels,
        head,
        (&assets.tokenizer, max_length),
        run_options,
    )?;
    let mut trainer = Trainer::new(&assets, &examples, (head, labels.len()), settings)?;
    run_epochs(&mut trainer, &examples, settings, run_options, report)?;
    let companions = assets
        .module
        .companions
        .with_config(create_config(&assets.module, &labels));
    Module {
        companions,
        ..trainer.into_module()?
    }
    .save(output_directory.join("inference"))?;

    let Some(validation_set) = validation_set else {
        return Ok(None);
    };
    let pipeline = Pipeline::load(task, output_directory, &pipeline_settings)?;
    evaluate(&pipeline, &validation_set, run_options).map(Some)
}
