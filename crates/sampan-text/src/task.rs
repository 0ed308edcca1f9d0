//! The interface between a text task and the CLI, the server and Python.

use std::str::FromStr;
use std::sync::Arc;

use sampan::{Error, Result, RunOptions};

use crate::answer::Answer;
use crate::encoder::{Encoder, EncoderBuilder, EncoderSpec};
use crate::input::TaskInput;
use crate::output_kind::OutputKind;

/// The definition of a text task. Each implementation that is registered in
/// [`Task`](crate::Task) gets a command, an HTTP route and a Python pipeline.
pub trait TextTask: Sync {
    /// Returns the name of the command, the route and the Python pipeline.
    fn get_name(&self) -> &'static str;

    /// Lists the names of the task in transformers and PaddleNLP, which are accepted too.
    fn list_aliases(&self) -> &'static [&'static str] {
        &[]
    }

    /// Returns the one-line help of the command.
    fn get_description(&self) -> &'static str;

    /// Returns the arguments of an example of the command.
    fn get_example(&self) -> &'static str;

    /// Lists the task's own options and additional inputs.
    fn list_parameters(&self) -> &'static [Parameter] {
        &[]
    }

    /// Returns the kind of model that the task is designed for. The server compiles such a model
    /// for this task at start-up. Python returns the answers of [`OutputKind::Embeddings`] as a
    /// matrix.
    fn get_output_kind(&self) -> OutputKind;

    /// Lists the outputs of the task's head, for a checkpoint that has several heads.
    fn list_head_outputs(&self) -> &'static [&'static str] {
        &[]
    }

    /// Checks that the model suits the task, and appends the task's own ops to it.
    fn load(&self, builder: EncoderBuilder) -> Result<LoadedTask>;
}

/// An option or additional input of a task.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// The Python keyword. The command-line option has hyphens in place of underscores.
    pub name: &'static str,
    /// The short command-line option.
    pub short_name: Option<char>,
    /// The command-line help.
    pub help: &'static str,
    /// The type of its value.
    pub kind: ParameterKind,
    /// Whether passing it to another task is an error. Otherwise that task ignores it.
    pub is_exclusive: bool,
    /// Whether [`TaskInput::options`] may override it.
    pub is_per_call: bool,
}

impl Parameter {
    pub(crate) const fn new(name: &'static str, help: &'static str, kind: ParameterKind) -> Self {
        Self {
            name,
            short_name: None,
            help,
            kind,
            is_exclusive: true,
            is_per_call: false,
        }
    }

    pub(crate) const fn value(
        name: &'static str,
        value_name: &'static str,
        help: &'static str,
        validate: fn(&str) -> Result<()>,
    ) -> Self {
        Self::new(
            name,
            help,
            ParameterKind::Value {
                value_name,
                validate,
            },
        )
    }

    pub(crate) const fn per_call(self) -> Self {
        Self {
            is_per_call: true,
            ..self
        }
    }
}

/// The type of a [`Parameter`].
#[derive(Clone, Copy, Debug)]
pub enum ParameterKind {
    /// A Boolean entry of [`Settings::task_options`](crate::Settings::task_options).
    Flag,
    /// Like a flag, but its absence differs from `false`.
    Switch,
    /// Any other entry of [`Settings::task_options`](crate::Settings::task_options).
    Value {
        /// The name of the value in the command-line help.
        value_name: &'static str,
        /// Checks a value before any file is read.
        validate: fn(&str) -> Result<()>,
    },
    /// [`TaskInput::query`], which every input must then have.
    Query,
    /// [`TaskInput::schema`], which every input must then have.
    Schema,
    /// [`TaskInput::pair`], which an input may have.
    Pair,
}

/// The validator of an option of type `T`.
pub fn validate_as<T: FromStr<Err = Error>>(value: &str) -> Result<()> {
    value.parse::<T>()?;
    Ok(())
}

/// The run-time half of a task: it tokenizes inputs, runs the encoder and decodes its outputs.
pub trait Processor: Send + Sync {
    /// Lists the classes or the entity types that the answers can have.
    fn list_labels(&self) -> &[String] {
        &[]
    }

    /// Returns how an embedder pools its tokens.
    fn get_pooling(&self) -> Option<&str> {
        None
    }

    /// Checks what depends on the model, such as the input's options.
    fn validate_input(&self, _input: &TaskInput) -> Result<()> {
        Ok(())
    }

    /// Returns one answer for each input, in order.
    fn run(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>>;
}

/// A task applied to one model, before compilation.
pub struct LoadedTask {
    pub(crate) encoder: EncoderSpec,
    pub(crate) processor: Arc<dyn Processor>,
}

impl LoadedTask {
    pub(crate) fn new(encoder: EncoderSpec, processor: impl Processor + 'static) -> Self {
        Self {
            encoder,
            processor: Arc::new(processor),
        }
    }
}
