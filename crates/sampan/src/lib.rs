//! Loads the models that PaddlePaddle exports, compiles them and runs them.
//!
//! A model goes one way through this crate: `import` reads it into a [`ir::Program`], `passes`
//! simplify and fuse it, `lower` picks a kernel and a buffer for each op, and `exec` runs the
//! resulting plan. `reference` is the slow interpreter that defines what every op means.
//!
//! ```
//! use sampan::{Model, Options, Tensor};
//!
//! # std::env::set_current_dir("../..").unwrap();
//! let model = Model::load("examples/tiny-ernie-crf", &Options::default())?;
//! let ids = Tensor::new(&[1, 4], vec![1i64, 17, 23, 2])?;
//! let types = Tensor::new(&[1, 4], vec![0i64; 4])?;
//! let lengths = Tensor::new(&[1], vec![4i64])?;
//! let outputs = model.run([("input_ids", &ids), ("token_type_ids", &types), ("lengths", &lengths)])?;
//! let tags = outputs[1].to_vec::<i64>()?;
//! assert_eq!(tags.len(), 4);
//! # Ok::<(), sampan::Error>(())
//! ```

mod atomic_file;
mod check;
mod companions;
mod control_flow;
mod error;
mod exec;
mod export;
mod function;
mod grad;
mod import;
mod inputs;
mod inspect;
mod kernel_support;
mod lower;
mod model;
mod module;
mod options;
#[doc(hidden)]
pub mod passes;
mod pointwise;
pub mod predictor;
mod random;
pub mod reference;
mod run_options;
mod sample;

pub use atomic_file::AtomicFile;
pub use check::{Check, Difference, relative_error};
pub use error::{Error, Result};
pub use exec::trim_shared_memory;
pub use function::{Function, evaluate};
pub use grad::{AdamW, adamw, value_and_grad};
pub use import::Files;
pub use inspect::{Packing, Report, inspect};
pub use lower::shared_weights::enable_weight_sharing;
pub use model::{Model, OpTime};
pub use module::Module;
pub use options::{Device, Options};
#[doc(hidden)]
pub use pointwise::Pointwise;
pub use random::seed;
pub use run_options::RunOptions;
pub use sampan_cpu::{Isa, map_large_allocations, trim_heap};
pub use sampan_formats::{Parameters, Signature};
pub use sampan_ir as ir;
pub use sampan_ir::{DType, Tensor, TensorView};
pub use sampan_types::{ErrorKind, Precision};

/// Reads auxiliary files with the same size and file-type checks as model files.
pub mod model_files {
    pub use sampan_formats::checkpoint::{CHECKPOINT_FILES, check_checkpoint_config};
    pub use sampan_formats::is_safe_relative_path;

    pub use crate::companions::{
        Companions, TOKENIZER_FILES, TRANSFORMER_SETTINGS_FILES, check_companions_match,
        find_foreign_file, is_companion_file,
    };
    pub use crate::import::{Config, read_file, read_tensors, read_text, snapshot_file};
}
