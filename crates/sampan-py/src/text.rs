//! Text pipelines.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use sampan_text::{
    Answer, OutputKind, Schema, Settings, Task, TaskInput, TaskOptions, is_chunk_full,
};

use serde_json::json;

use crate::interrupt::run_without_gil;
use crate::model::parse_options;
use crate::{make_input_error, to_python_error};

#[pyclass(frozen, module = "sampan._native")]
pub struct Pipeline(pub sampan_text::Pipeline);

#[derive(FromPyObject)]
enum Item {
    Text(PyBackedStr),
    Pair(PyBackedStr, PyBackedStr),
}

#[pyfunction]
pub fn is_data_file_name(text: &str) -> bool {
    sampan_text::is_data_file_name(text)
}

fn parse_max_length(max_length: i64) -> PyResult<NonZeroUsize> {
    let parsed = usize::try_from(max_length).ok().and_then(NonZeroUsize::new);
    parsed.ok_or_else(|| make_input_error(format!("max_length must be positive, not {max_length}")))
}

#[pymethods]
impl Pipeline {
    #[new]
    fn new(
        py: Python,
        task: &str,
        files: (PathBuf, PathBuf),
        runtime: (String, Option<i64>, String),
        max_length: Option<i64>,
        task_options: TaskOptions,
    ) -> PyResult<Self> {
        let (device, threads, precision) = runtime;
        let settings = Settings {
            options: parse_options(&device, threads, &precision)?,
            max_length: max_length.map(parse_max_length).transpose()?,
            task_options,
        };
        let (program, weights) = files;
        let files = sampan::Files { program, weights };
        let task: Task = task.parse().map_err(to_python_error)?;
        py.detach(|| sampan_text::Pipeline::load_files(task, files, &settings))
            .map(Self)
            .map_err(to_python_error)
    }

    #[staticmethod]
    fn has_task_option(name: &str) -> bool {
        Task::find_any_parameter(name).is_some()
    }

    #[getter]
    fn max_length(&self) -> usize {
        self.0.max_length()
    }

    #[getter]
    fn task(&self) -> &'static str {
        self.0.task().get_name()
    }

    fn special_ids(&self) -> Vec<u32> {
        self.0.special_ids()
    }

    fn report(&self) -> String {
        crate::model::serialize_report(self.0.model())
    }

    fn tokenize(&self, py: Python, text: &str) -> PyResult<Vec<(u32, usize, usize)>> {
        run_without_gil(py, |run_options| self.0.tokenize_with(text, run_options))
    }

    /// Returns the answers as JSON, the matrix of their embeddings, and the number of truncated texts. Plain
    /// embeddings have no JSON, and that of chunks lacks their embeddings.
    fn run<'py>(
        &self,
        py: Python<'py>,
        texts: Vec<Item>,
        query: Option<&str>,
        schema: Option<&str>,
        options: TaskOptions,
    ) -> PyResult<Results<'py>> {
        let schema: Option<Schema> = schema
            .map(str::parse)
            .transpose()
            .map_err(to_python_error)?;
        let template = TaskInput {
            query,
            schema: schema.as_ref(),
            options: Some(&options).filter(|options| !options.is_empty()),
            ..TaskInput::default()
        };
        if texts.is_empty() {
            self.0.validate_input(&template).map_err(to_python_error)?;
        }
        if self.0.task().get_output_kind() == OutputKind::Embeddings {
            return self.run_to_matrix(py, &texts, template);
        }
        let mut answers = Vec::new();
        let truncated_count =
            self.run_in_chunks(py, &texts, template, |answer| answers.push(answer))?;
        let json = serde_json::to_string(&answers).expect("all keys of an answer are strings");
        Ok((Some(json), None, truncated_count))
    }
}

type Results<'py> = (Option<String>, Option<Bound<'py, PyArray2<f32>>>, usize);

impl Pipeline {
    fn run_to_matrix<'py>(
        &self,
        py: Python<'py>,
        texts: &[Item],
        template: TaskInput,
    ) -> PyResult<Results<'py>> {
        let mut elements = Vec::new();
        let mut width = 0;
        let mut chunk_rows: Option<Vec<_>> = None;
        let mut record = 0;
        let mut add_answer = |answer| {
            let mut add_row = |embedding: Vec<f32>| {
                width = embedding.len();
                elements.extend(embedding);
            };
            match answer {
                Answer::Embedding { embedding, .. } => add_row(embedding),
                Answer::Chunks { chunks } => {
                    for chunk in chunks {
                        let row = json!({ "record": record, "start": chunk.start, "end": chunk.end, "truncated": chunk.truncated });
                        chunk_rows.get_or_insert_default().push(row);
                        add_row(chunk.embedding);
                    }
                }
                _ => unreachable!("the task gives embeddings"),
            }
            record += 1;
        };
        let truncated_count = self.run_in_chunks(py, texts, template, &mut add_answer)?;
        if texts.is_empty() {
            // The width and the form of the result depend on the options.
            add_answer(
                run_without_gil(py, |run_options| self.0.run_with(&[template], run_options))?
                    .remove(0),
            );
            elements.clear();
            chunk_rows.iter_mut().for_each(Vec::clear);
        }
        let shape = [elements.len() / width.max(1), width];
        let matrix = PyArray1::from_vec(py, elements).reshape(shape)?;
        Ok((
            chunk_rows.map(|rows| json!(rows).to_string()),
            Some(matrix),
            truncated_count,
        ))
    }

    /// Runs `texts` with the query and schema of `template`, and passes each answer to
    /// `consume`. Returns the number of truncated texts.
    fn run_in_chunks(
        &self,
        py: Python,
        texts: &[Item],
        template: TaskInput,
        mut consume: impl FnMut(Answer),
    ) -> PyResult<usize> {
        let device = self.0.model().options().device;
        let mut chunk = Vec::new();
        let mut byte_count = 0;
        let mut truncated_count = 0;
        for (index, item) in texts.iter().enumerate() {
            let input = match item {
                Item::Text(text) => TaskInput { text, ..template },
                Item::Pair(..) if template.query.is_some() => {
                    return Err(make_input_error(
                        "a pair has its own query, so `query` must not be given",
                    ));
                }
                Item::Pair(first, second) => template.with_pair(self.0.task(), first, second),
            };
            byte_count += input.text.len();
            chunk.push(input);
            if index + 1 < texts.len() && !is_chunk_full(device, chunk.len(), byte_count) {
                continue;
            }
            let answers = run_without_gil(py, |run_options| self.0.run_with(&chunk, run_options))?;
            truncated_count += answers
                .iter()
                .filter(|answer| answer.is_truncated())
                .count();
            answers.into_iter().for_each(&mut consume);
            chunk.clear();
            byte_count = 0;
            py.check_signals()?;
        }
        Ok(truncated_count)
    }
}
