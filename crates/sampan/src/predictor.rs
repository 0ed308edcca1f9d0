//! The handle-based interface of Paddle Inference, which the language bindings share.
//!
//! ```
//! use sampan::predictor::{Config, ModelSource, Predictor};
//! use sampan::{Files, Options, RunOptions, Tensor};
//!
//! # std::env::set_current_dir("../..").unwrap();
//! let source = ModelSource::Files(Files::find("examples/tiny-ernie-crf".as_ref())?);
//! let mut predictor = Predictor::load(&Config { source, options: Options::default() })?;
//! for (name, tensor) in [
//!     ("input_ids", Tensor::new(&[1, 4], vec![1i64, 17, 23, 2])?),
//!     ("token_type_ids", Tensor::new(&[1, 4], vec![0i64; 4])?),
//!     ("lengths", Tensor::new(&[1], vec![4i64])?),
//! ] {
//!     let handle = predictor.get_input_handle(name)?;
//!     predictor.set_data(handle, tensor);
//! }
//! predictor.run(&RunOptions::default())?;
//! let tags = predictor.get_output_handle("fetch_name_1")?;
//! assert_eq!(predictor.get_data(tags).map(Tensor::shape), Some(&[1, 4][..]));
//! # Ok::<(), sampan::Error>(())
//! ```

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Error, Files, Model, Options, Result, RunOptions, Signature, Tensor};

/// The input or output `x.lod` holds the sequence offsets (LoD) of `x`.
const LOD_SUFFIX: &str = ".lod";

/// Where a model is read from.
#[derive(Clone, Debug)]
pub enum ModelSource<'a> {
    /// A program file and its weights.
    Files(Files),
    /// The contents of those files.
    Memory {
        /// The contents of the program file.
        program: Cow<'a, [u8]>,
        /// The contents of the combined weights file.
        weights: Cow<'a, [u8]>,
    },
}

/// A model's source and the options to compile it with.
#[derive(Clone, Debug)]
pub struct Config<'a> {
    /// Where the model is read from.
    pub source: ModelSource<'a>,
    /// The device, thread count and precision.
    pub options: Options,
}

impl Config<'_> {
    /// Loads and compiles the model.
    pub fn load_model(&self) -> Result<Model> {
        match &self.source {
            ModelSource::Files(files) => Model::load_files(files, &self.options),
            ModelSource::Memory { program, weights } => {
                Model::load_bytes(program, weights.to_vec(), &self.options)
            }
        }
    }
}

/// Identifies an input or an output of a [`Predictor`] and of its clones. A predictor of another
/// model may panic on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    is_output: bool,
    data_index: usize,
    lod_index: usize,
}

impl Handle {
    /// Returns whether this identifies an output.
    pub fn is_output(self) -> bool {
        self.is_output
    }
}

/// The values bound to a model's inputs, or to its outputs.
struct Bindings<T> {
    is_output: bool,
    signatures: Arc<[Signature]>,
    /// A value for each signature, and then a LoD for each. As in Paddle, any handle can hold a LoD,
    /// so the second half stores those that the model has no signature for.
    values: Vec<Option<T>>,
}

impl<T> Bindings<T> {
    fn new(signatures: Arc<[Signature]>, is_output: bool) -> Self {
        let mut values = Vec::new();
        values.resize_with(2 * signatures.len(), || None);
        Self {
            is_output,
            signatures,
            values,
        }
    }

    fn find_index(&self, name: &str) -> Option<usize> {
        self.signatures
            .iter()
            .rposition(|signature| signature.name == name)
    }

    /// Whether `name` is the LoD of another signature, and so has no handle of its own.
    fn is_lod(&self, name: &str) -> bool {
        name.strip_suffix(LOD_SUFFIX)
            .is_some_and(|owner| self.find_index(owner).is_some())
    }

    fn list_names(&self) -> Vec<&str> {
        let names = self
            .signatures
            .iter()
            .map(|signature| signature.name.as_str());
        names.filter(|name| !self.is_lod(name)).collect()
    }

    fn get_handle(&self, name: &str) -> Result<Handle> {
        if let Some(data_index) = self.find_index(name)
            && !self.is_lod(name)
        {
            let lod_index = self
                .find_index(&format!("{name}{LOD_SUFFIX}"))
                .unwrap_or(self.signatures.len() + data_index);
            return Ok(Handle {
                is_output: self.is_output,
                data_index,
                lod_index,
            });
        }
        let kind = if self.is_output { "output" } else { "input" };
        let names = self.list_names().join(", ");
        Err(Error::Input(format!(
            "there is no {kind} \"{name}\"; the model has {names}"
        )))
    }
}

/// A model with a value bound to each named input and output. Use one for each thread.
///
/// `T` is the type of the values. A language binding stores its own array type, which avoids
/// copies, and runs the model between [`Predictor::begin_run`] and [`Predictor::finish_run`].
pub struct Predictor<T = Tensor> {
    model: Arc<Model>,
    inputs: Bindings<T>,
    outputs: Bindings<T>,
}

impl Predictor {
    /// Loads the model of `config`.
    pub fn load(config: &Config) -> Result<Self> {
        Ok(Self::new(Arc::new(config.load_model()?)))
    }

    /// Runs the model on the bound inputs, and binds the outputs.
    pub fn run(&mut self, run_options: &RunOptions) -> Result<()> {
        let model = self.model.clone();
        let inputs: Vec<_> = self.begin_run()?.into_iter().map(Tensor::view).collect();
        let outputs = model.run_in_order_with(&inputs, run_options)?;
        self.finish_run(outputs);
        Ok(())
    }
}

impl<T> Predictor<T> {
    /// Creates a predictor with no bound values.
    pub fn new(model: Arc<Model>) -> Self {
        Self {
            inputs: Bindings::new(model.inputs().into(), false),
            outputs: Bindings::new(model.outputs().into(), true),
            model,
        }
    }

    /// Creates a predictor that shares this one's model and has no bound values, as Paddle's
    /// `Clone` does.
    pub fn clone_unbound(&self) -> Self {
        Self {
            model: self.model.clone(),
            inputs: Bindings::new(self.inputs.signatures.clone(), false),
            outputs: Bindings::new(self.outputs.signatures.clone(), true),
        }
    }

    /// Returns the compiled model.
    pub fn get_model(&self) -> &Arc<Model> {
        &self.model
    }

    /// Returns the names of the input handles, in exported order.
    pub fn get_input_names(&self) -> Vec<&str> {
        self.inputs.list_names()
    }

    /// Returns the names of the output handles, in exported order.
    pub fn get_output_names(&self) -> Vec<&str> {
        self.outputs.list_names()
    }

    /// Looks up an input. The error lists the valid names.
    pub fn get_input_handle(&self, name: &str) -> Result<Handle> {
        self.inputs.get_handle(name)
    }

    /// Looks up an output. The error lists the valid names.
    pub fn get_output_handle(&self, name: &str) -> Result<Handle> {
        self.outputs.get_handle(name)
    }

    /// Returns the name, dtype and shape that the model declares for `handle`.
    pub fn get_signature(&self, handle: Handle) -> &Signature {
        &self.get_bindings(handle).signatures[handle.data_index]
    }

    /// Returns the bound value. An output has one only if the latest run succeeded.
    pub fn get_data(&self, handle: Handle) -> Option<&T> {
        self.get_bindings(handle).values[handle.data_index].as_ref()
    }

    /// Binds a value. Its dtype and shape are validated when the model runs.
    pub fn set_data(&mut self, handle: Handle, data: T) {
        *self.get_data_slot(handle) = Some(data);
    }

    /// Gives access to the bound value, to change or remove it.
    pub fn get_data_slot(&mut self, handle: Handle) -> &mut Option<T> {
        &mut self.get_bindings_mut(handle).values[handle.data_index]
    }

    /// Returns the bound sequence offsets.
    pub fn get_lod(&self, handle: Handle) -> Option<&T> {
        self.get_bindings(handle).values[handle.lod_index].as_ref()
    }

    /// Binds one level of sequence offsets: the first row of each sequence, and then the row count.
    /// A run ignores them if the input is not a LoD tensor.
    pub fn set_lod(&mut self, handle: Handle, offsets: T) {
        *self.get_lod_slot(handle) = Some(offsets);
    }

    /// Gives access to the bound sequence offsets, to change or remove them.
    pub fn get_lod_slot(&mut self, handle: Handle) -> &mut Option<T> {
        &mut self.get_bindings_mut(handle).values[handle.lod_index]
    }

    /// Unbinds the outputs, so that a failed run leaves no stale result, and returns the model's
    /// inputs in exported order. The error lists every missing input.
    pub fn begin_run(&mut self) -> Result<Vec<&T>> {
        self.outputs.values.fill_with(|| None);
        let mut inputs = Vec::with_capacity(self.inputs.signatures.len());
        let mut errors = Vec::new();
        for (signature, value) in self.inputs.signatures.iter().zip(&self.inputs.values) {
            match value {
                Some(value) => inputs.push(value),
                None => errors.push(format!("input \"{}\" is missing", signature.name)),
            }
        }
        if errors.is_empty() {
            return Ok(inputs);
        }
        let names: Vec<_> = self
            .inputs
            .signatures
            .iter()
            .map(|signature| format!("\"{}\"", signature.name))
            .collect();
        Err(Error::Input(format!(
            "{}; the model takes {}",
            errors.join("; "),
            names.join(", ")
        )))
    }

    /// Binds the model's outputs, which are in exported order.
    pub fn finish_run(&mut self, outputs: impl IntoIterator<Item = T>) {
        for (value, output) in self.outputs.values.iter_mut().zip(outputs) {
            *value = Some(output);
        }
    }

    /// Frees the memory that is cached between runs, and returns about how many bytes that was.
    pub fn try_shrink_memory(&self) -> usize {
        self.model.trim_memory()
    }

    fn get_bindings(&self, handle: Handle) -> &Bindings<T> {
        if handle.is_output {
            &self.outputs
        } else {
            &self.inputs
        }
    }

    fn get_bindings_mut(&mut self, handle: Handle) -> &mut Bindings<T> {
        if handle.is_output {
            &mut self.outputs
        } else {
            &mut self.inputs
        }
    }
}
