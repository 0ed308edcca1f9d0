//! The native module of the Python package. It converts arrays and errors, and releases the GIL
//! while Rust code runs. The public interface is written in Python, in `python/sampan`.

mod argument;
mod array;
mod error;
mod fine_tune;
mod interrupt;
mod model;
mod ocr;
mod op;
mod predictor;
mod text;
mod trace;
mod train;

use std::ffi::OsString;

use pyo3::prelude::*;

pub(crate) use self::error::{make_input_error, to_python_error};

#[pymodule(name = "_native")]
mod native {
    use super::*;

    #[pymodule_export]
    use super::fine_tune::{evaluate, fine_tune};
    #[pymodule_export]
    use super::model::{Model, find_files};
    #[pymodule_export]
    use super::ocr::{Ocr, PageStream};
    #[pymodule_export]
    use super::op::{Op, all_ops};
    #[pymodule_export]
    use super::predictor::{Handle, Predictor};
    #[pymodule_export]
    use super::text::{Pipeline, is_data_file_name};
    #[pymodule_export]
    use super::trace::{Function, Traced, Tracer};

    #[pymodule_export]
    use super::train::adamw;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn main(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| sampan_cli::main(args))
    }

    #[pyfunction]
    fn seed(seed: u64) {
        sampan::seed(seed);
    }
}
