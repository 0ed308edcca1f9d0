//! The registry of text tasks. To add one, implement [`TextTask`] in a module here, and add a row
//! to `register_tasks!`.

mod answer;
mod classify;
mod embed;
mod extract;
mod rerank;
pub(crate) mod tag;

use std::fmt;
use std::mem::discriminant;
use std::ops::Deref;
use std::str::FromStr;

use sampan::{Error, Files, Module, Result};

use crate::options::TaskOptions;
use crate::output_kind::OutputKind;
use crate::task::{Parameter, ParameterKind, TextTask};

macro_rules! register_tasks {
    ($($variant:ident => $definition:expr,)+) => {
        /// A registered task. It dereferences to its [`TextTask`] definition.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Task {
            $(#[doc = concat!("The `", stringify!($variant), "` task.")] $variant,)+
        }

        impl Task {
            /// All tasks, in the order of the command-line help.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl Deref for Task {
            type Target = dyn TextTask;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$variant => &$definition,)+
                }
            }
        }
    };
}

register_tasks! {
    Tag => tag::TagTask,
    Classify => classify::ClassifyTask,
    Embed => embed::EmbedTask,
    Rerank => rerank::RerankTask,
    Extract => extract::ExtractTask,
    Answer => answer::AnswerTask,
}

impl Task {
    /// Returns the first task that is designed for the outputs of `module`, if it is a text model.
    pub fn infer(files: &Files, module: &Module) -> Result<Option<Self>> {
        let kind = OutputKind::infer(files, module)?;
        Ok(Self::ALL
            .iter()
            .copied()
            .find(|task| Some(task.get_output_kind()) == kind))
    }

    /// Returns the parameter `name` of the first task that has one.
    pub fn find_any_parameter(name: &str) -> Option<&'static Parameter> {
        Self::ALL.iter().find_map(|task| task.find_parameter(name))
    }

    /// Returns whether the task has a parameter of that kind.
    pub fn takes(self, kind: ParameterKind) -> bool {
        self.list_parameters()
            .iter()
            .any(|parameter| discriminant(&parameter.kind) == discriminant(&kind))
    }

    /// Returns the task's parameter `name`.
    pub fn find_parameter(self, name: &str) -> Option<&'static Parameter> {
        self.list_parameters()
            .iter()
            .find(|parameter| parameter.name == name)
    }

    /// Checks the names and values of `options`.
    pub(crate) fn validate_options(self, options: &TaskOptions) -> Result<()> {
        for (name, value) in options {
            let make_unexpected_error = || Error::Option(format!("{self} takes no {name}"));
            let task_parameter = self.find_parameter(name);
            let Some(parameter) = task_parameter.or(Self::find_any_parameter(name)) else {
                return Err(make_unexpected_error());
            };
            match parameter.kind {
                ParameterKind::Value { validate, .. } => {
                    validate(value).map_err(|cause| add_option_name(name, cause))?
                }
                ParameterKind::Flag | ParameterKind::Switch
                    if value == "true" || value == "false" => {}
                ParameterKind::Flag | ParameterKind::Switch => {
                    return Err(Error::Option(format!(
                        "{name} must be true or false, got {value:?}"
                    )));
                }
                ParameterKind::Query | ParameterKind::Schema | ParameterKind::Pair => {
                    return Err(Error::Option(format!("{name} is an input, not an option")));
                }
            }
            if task_parameter.is_none() && parameter.is_exclusive {
                return Err(make_unexpected_error());
            }
        }
        Ok(())
    }
}

fn add_option_name(name: &str, cause: Error) -> Error {
    if cause.to_string().contains(name) {
        cause
    } else {
        Error::Option(format!("{name}: {cause}"))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.get_name())
    }
}

impl FromStr for Task {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(&task) = Self::ALL
            .iter()
            .find(|task| task.get_name() == name || task.list_aliases().contains(&name))
        {
            return Ok(task);
        }
        let names: Vec<_> = Self::ALL.iter().map(|task| task.get_name()).collect();
        let (last, others) = names.split_last().expect("a task is registered");
        Err(Error::Option(format!(
            "the task must be {} or {last}, not {name:?}",
            others.join(", ")
        )))
    }
}
