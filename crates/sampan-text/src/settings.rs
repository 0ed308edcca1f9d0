//! The load-time configuration of a pipeline.

use std::num::NonZeroUsize;
use std::str::FromStr;

use sampan::{Error, Options, Result};

use crate::options::{TaskOptions, parse_option, read_flag};

/// The load-time configuration of a pipeline.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The device, thread count and precision.
    pub options: Options,
    /// The maximum sequence length in tokens. The default comes from the model's files.
    pub max_length: Option<NonZeroUsize>,
    /// The task's own options by name, such as `problem_type`, with values as on the command line.
    /// A flag is `true` or `false`. See
    /// [`TextTask::list_parameters`](crate::TextTask::list_parameters).
    pub task_options: TaskOptions,
}

impl Settings {
    pub(crate) fn is_flag_set(&self, name: &str) -> bool {
        read_flag(&self.task_options, name) == Some(true)
    }

    pub(crate) fn parse_option<T: FromStr<Err = Error>>(&self, name: &str) -> Result<Option<T>> {
        parse_option(&self.task_options, name)
    }
}
