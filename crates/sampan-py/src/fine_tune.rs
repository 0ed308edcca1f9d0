//! Fine-tuning and evaluation from files.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use pyo3::prelude::*;
use sampan_text::Task;
use sampan_text::train::{self, Dataset, DatasetFormat, TrainingSettings};
use serde_json::json;

use crate::interrupt::run_without_gil;
use crate::model::parse_options;
use crate::text::Pipeline;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct DataFile {
    file: PathBuf,
    column: Option<String>,
    label_column: Option<String>,
    encoding: String,
}

impl DataFile {
    fn read(self, task: Task) -> sampan::Result<Dataset> {
        let format = DatasetFormat {
            format: None,
            text_column: self.column,
            label_column: self.label_column,
            encoding: self.encoding.parse()?,
        };
        Dataset::read(task, &self.file, &format)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Recipe {
    epochs: Option<NonZeroUsize>,
    batch_size: NonZeroUsize,
    learning_rate: Option<f64>,
    max_length: Option<NonZeroUsize>,
    validation_fraction: f64,
    crf: bool,
    seed: u64,
    device: String,
    threads: Option<i64>,
}

/// Returns the validation scores as JSON. `report` takes the step, the step count, the epoch and its loss.
#[pyfunction]
pub fn fine_tune(
    py: Python,
    task: &str,
    base: PathBuf,
    output: PathBuf,
    data: DataFile,
    recipe: Recipe,
    report: Py<PyAny>,
) -> PyResult<String> {
    let settings = TrainingSettings {
        options: parse_options(&recipe.device, recipe.threads, "exact")?,
        epochs: recipe.epochs,
        batch_size: recipe.batch_size,
        learning_rate: recipe.learning_rate,
        max_length: recipe.max_length,
        validation_fraction: recipe.validation_fraction,
        has_crf: recipe.crf,
        seed: recipe.seed,
    };
    let mut report_error = None;
    let scores = run_without_gil(py, |run_options| {
        train::train(
            &base,
            data.read(task.parse()?)?,
            &output,
            &settings,
            run_options,
            |progress| {
                let arguments = (
                    progress.step,
                    progress.step_count,
                    progress.epoch,
                    progress.loss,
                );
                Python::attach(|py| report.call1(py, arguments))
                    .map(drop)
                    .map_err(|error| {
                        report_error = Some(error);
                        sampan::Error::Interrupted
                    })
            },
        )
    });
    report_error.map_or_else(|| Ok(json!(scores?).to_string()), Err)
}

#[pyfunction]
pub fn evaluate(py: Python, pipeline: &Pipeline, data: DataFile) -> PyResult<String> {
    let scores = run_without_gil(py, |run_options| {
        train::evaluate(&pipeline.0, &data.read(pipeline.0.task())?, run_options)
    })?;
    Ok(json!(scores).to_string())
}
