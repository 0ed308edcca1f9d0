//! A program with its weights, before it is compiled.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::path::Path;

use sampan_formats::{ParameterizedProgram, Parameters, Signature};
use sampan_ir::ops::Parameter;
use sampan_ir::{Builder, NamedValue, Op, Program, Tensor, Type, Value, Values};
use xxhash_rust::xxh3::Xxh3;

use crate::companions::Companions;
use crate::import::{self, Files};
use crate::{Error, Result, export};

/// A program and its weights. Extend it with [`sampan_ir::Builder::inline`], and compile it with
/// [`Model::new`](crate::Model::new).
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// The program, before any optimisation.
    pub program: Program,
    /// The weights, by name.
    pub parameters: Parameters,
    /// The tokenizer, label and pooling files, which [`Module::save`] writes next to the program.
    pub companions: Companions,
}

impl Module {
    /// Loads a checkpoint directory, or the directory, prefix or program file of an exported model.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(&Files::find(path.as_ref())?)
    }

    /// Loads files that are already located.
    pub fn read(files: &Files) -> Result<Self> {
        Self::read_files(files, true)
    }

    /// Like [`Module::read`], but without the task head of a checkpoint.
    pub fn read_encoder(files: &Files) -> Result<Self> {
        Self::read_files(files, false)
    }

    fn read_files(files: &Files, keeps_head: bool) -> Result<Self> {
        let _lock = files.block_saves();
        let companions = Companions::read(files)?;
        let ParameterizedProgram {
            program,
            parameters,
        } = import::load_files(files, keeps_head)?;
        Ok(Self {
            program,
            parameters,
            companions,
        })
    }

    /// Loads the contents of a program file and of a combined weights file.
    pub(crate) fn load_bytes(program_bytes: &[u8], weight_bytes: Vec<u8>) -> Result<Self> {
        let ParameterizedProgram {
            program,
            parameters,
        } = import::load_bytes(program_bytes, weight_bytes)?;
        Ok(Self {
            program,
            parameters,
            ..Self::default()
        })
    }

    /// Parses the contents of a program file. The caller supplies `parameters` afterwards.
    pub fn without_weights(program: &[u8]) -> Result<Self> {
        Ok(Self {
            program: import::parse_program(program)?,
            ..Self::default()
        })
    }

    /// Writes `prefix.json` and `prefix.pdiparams` with no fused ops, so that both sampan and
    /// Paddle 3.3 can load them. On failure, existing files are unchanged.
    pub fn save(&self, prefix: impl AsRef<Path>) -> Result<()> {
        export::save_model(
            &self.program,
            &self.parameters,
            &self.companions,
            prefix.as_ref(),
        )
    }

    /// Returns a hash of the program, the weights and the companion files, which tells versions apart.
    pub fn compute_digest(&self) -> u128 {
        let mut hasher = Xxh3::new();
        hasher.update(self.program.to_string().as_bytes());
        for (name, tensor) in BTreeMap::from_iter(&self.parameters) {
            hasher.update(name.as_bytes());
            hasher.update(tensor.view().bytes());
            tensor.release();
        }
        self.companions.hash(&mut hasher);
        hasher.digest128()
    }

    /// Returns the inputs, in exported order.
    pub fn inputs(&self) -> Vec<Signature> {
        Signature::list(&self.program, self.program.inputs())
    }

    /// Returns the outputs, in exported order.
    pub fn outputs(&self) -> Vec<Signature> {
        Signature::list(&self.program, self.program.outputs())
    }

    /// Returns whether concatenating inputs along axis 0, and splitting the outputs again, provably
    /// leaves every result unchanged.
    pub fn rows_are_independent(&self) -> bool {
        crate::passes::rows_are_independent(&self.program)
    }

    /// Inlines the program into `builder`, applied to `inputs`. `overrides` replaces parameters by
    /// name, and the other parameters become constants.
    pub fn apply(
        &self,
        builder: &mut Builder,
        overrides: &HashMap<String, Value>,
        inputs: &[Value],
    ) -> Result<Values> {
        for (name, &value) in overrides {
            self.validate_parameter(name, builder.ty(value))?;
        }
        let mut converted_inputs = Vec::new();
        for (declared, &input) in self.program.inputs().iter().zip(inputs) {
            converted_inputs.push(self.convert_input(builder, declared, input)?);
        }
        let outputs =
            self.inline_with_parameters(builder, &converted_inputs, |builder, op| {
                match (overrides.get(&op.name), self.parameters.get(&op.name)) {
                    (Some(&value), _) => builder.ensure_shape(value, &op.shape),
                    (None, Some(tensor)) => builder.constant(tensor.clone()),
                    (None, None) => builder.insert_one(op.clone()),
                }
            })?;
        Ok(outputs)
    }

    /// Replaces some parameters by name. A float parameter may change to another float dtype.
    pub fn with_parameters(mut self, parameters: Parameters) -> Result<Self> {
        for (name, tensor) in &parameters {
            self.validate_parameter(name, &tensor.view().ty())?;
        }
        let mut builder = Builder::new();
        let inputs = builder.copy_inputs(&self.program);
        let outputs = self.inline_with_parameters(&mut builder, &inputs, |builder, op| {
            let dtype = parameters.get(&op.name).map_or(op.dtype, Tensor::dtype);
            builder.parameter(&op.name, dtype, &op.shape)
        })?;
        let output_names = self.program.outputs().iter().map(|output| &output.name);
        self.program = builder.finish(output_names.zip(outputs));
        self.parameters.extend(parameters);
        Ok(self)
    }

    /// Checks the shape of `input` against `declared`, and converts it to the declared dtype.
    fn convert_input(
        &self,
        builder: &mut Builder,
        declared: &NamedValue,
        input: Value,
    ) -> Result<Value> {
        let name = &declared.name;
        let expected = Signature::new(name, self.program.ty(declared.value));
        let actual_dtype = builder.ty(input).dtype;
        let is_narrowing = actual_dtype.is_inexact()
            && expected.dtype.promote_with(actual_dtype) != expected.dtype;
        if is_narrowing && !(actual_dtype.is_float() && expected.dtype.is_float()) {
            return Err(Error::Input(format!(
                "input {name:?} must be {}, but is {actual_dtype}",
                expected.dtype
            )));
        }
        let checked_input = builder
            .ensure_shape(input, &expected.shape)
            .map_err(|error| Error::Input(format!("input {name:?}: {}", error.message)))?;
        Ok(builder.convert(checked_input, expected.dtype)?)
    }

    /// Inlines the program, calling `build_parameter` for the value of each parameter.
    fn inline_with_parameters(
        &self,
        builder: &mut Builder,
        inputs: &[Value],
        mut build_parameter: impl FnMut(&mut Builder, &Parameter) -> sampan_ir::Result<Value>,
    ) -> sampan_ir::Result<Values> {
        builder.inline_with(&self.program, inputs, |builder, op| {
            let Op::Parameter(op) = op else {
                return Ok(None);
            };
            let mut value = build_parameter(builder, op)?;
            // Rounding to the stored dtype would only lose precision if every user casts again.
            if builder.ty(value).dtype != op.dtype && !self.is_used_only_by_casts(&op.name) {
                value = builder.cast(value, op.dtype)?;
            }
            Ok(Some([value].into_iter().collect()))
        })
    }

    fn is_used_only_by_casts(&self, parameter_name: &str) -> bool {
        let is_parameter = |&operand: &Value| match self.program.get_defining_op(operand) {
            Some(Op::Parameter(op)) => op.name == parameter_name,
            _ => false,
        };
        self.program
            .nodes()
            .iter()
            .filter(|node| node.op.operands().iter().any(is_parameter))
            .all(|node| matches!(node.op, Op::Cast(_)))
    }

    /// Checks that a value of type `actual` can replace the parameter `name`.
    fn validate_parameter(&self, name: &str, actual: &Type) -> Result<()> {
        let Some(parameter) = self.parameters.get(name) else {
            return Err(Error::Input(format!("the model has no parameter {name:?}")));
        };
        let expected = parameter.view().ty();
        let is_dtype_compatible = expected.dtype == actual.dtype
            || (expected.dtype.is_float() && actual.dtype.is_float());
        let is_shape_compatible = expected.rank() == actual.rank()
            && expected
                .shape
                .iter()
                .zip(&actual.shape)
                .all(|(expected, actual)| expected == actual || actual.as_static().is_none());
        if !is_dtype_compatible || !is_shape_compatible {
            return Err(Error::Input(format!(
                "parameter {name:?} must be {expected}, but is {actual}"
            )));
        }
        // Inlining does not visit the parameters inside a region.
        let has_regions = self
            .program
            .nodes()
            .iter()
            .any(|node| matches!(node.op, Op::Cond(_) | Op::WhileLoop(_) | Op::Scan(_)));
        if has_regions {
            return Err(Error::Input(
                "the parameters of a model with branches or loops cannot be replaced".into(),
            ));
        }
        Ok(())
    }
}
