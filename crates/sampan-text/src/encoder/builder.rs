//! Wraps a model in a program with the standard inputs, to which a task appends its own ops.

use std::sync::Arc;

use sampan::ir::{Builder, DType, Dim, Program, Type, Value};
use sampan::model_files::Config;
use sampan::{Error, Files, Module, Result, Tensor};

use super::assets::ModelAssets;
use super::batches::Padding;
use super::compiled::EncoderSpec;
use super::input_role::InputRole;
use crate::settings::Settings;
use crate::tokenizer::Tokenizer;

/// The maximum sequence length of a model whose files specify none.
const DEFAULT_MAX_LENGTH: usize = 512;
const SMALLEST_MAX_LENGTH: usize = 8;

/// A model and its tokenizer, before compilation.
pub struct EncoderBuilder<'a> {
    pub files: Files,
    pub config: Config,
    pub settings: &'a Settings,
    /// Holds the model's ops, followed by those of the task.
    pub ir: Builder,
    /// The outputs of the model, or of the task's head if there are several heads.
    pub outputs: Vec<Value>,
    /// The number of tokens in each row.
    pub lengths: Value,
    tokenizer: Arc<Tokenizer>,
    output_names: Vec<String>,
    ids: Value,
    module: Module,
    has_mask_input: bool,
}

fn infer_input_roles(program: &Program, files: &Files) -> Result<Vec<InputRole>> {
    let mut roles = Vec::new();
    for input in program.inputs() {
        let rank = program.ty(input.value).rank();
        match InputRole::infer(&input.name, rank) {
            Some(role) => roles.push(role),
            None if program.inputs().len() == 1 && rank == 2 => roles.push(InputRole::Ids),
            None => {
                let supported = InputRole::ALL.map(InputRole::get_name).join(", ");
                let message = format!(
                    "a text pipeline cannot supply the input {:?}, only {supported}",
                    input.name
                );
                return Err(Error::file(&files.program, message));
            }
        }
    }
    Ok(roles)
}

/// A checkpoint without a declared class outputs its hidden states and then the results of several
/// heads. This keeps only `head_outputs` of such a checkpoint.
fn select_head_outputs(outputs: &mut Vec<(String, Value)>, head_outputs: &[&str]) {
    let is_head_output = |(name, _): &(String, Value)| head_outputs.contains(&name.as_str());
    let starts_with_hidden_states = outputs
        .first()
        .is_some_and(|(name, _)| name == "last_hidden_state");
    if starts_with_hidden_states && outputs.iter().any(is_head_output) {
        outputs.retain(is_head_output);
    }
}

impl<'a> EncoderBuilder<'a> {
    pub fn new(assets: ModelAssets, head_outputs: &[&str], settings: &'a Settings) -> Result<Self> {
        let ModelAssets {
            files,
            config,
            module,
            tokenizer,
        } = assets;
        let program = &module.program;
        let roles = infer_input_roles(program, &files)?;
        let Some(ids_index) = roles.iter().position(|&role| role == InputRole::Ids) else {
            return Err(Error::file(
                &files.program,
                "the model has no input for token ids",
            ));
        };
        let declared_shape = &program.ty(program.inputs()[ids_index].value).shape;
        let shape = [0, 1].map(|axis| {
            declared_shape[axis]
                .as_static()
                .map_or(Dim::input(axis as u32), Dim::from)
        });

        let mut ir = Builder::new();
        let inputs = InputRole::ALL.map(|role| {
            let rank = if role == InputRole::Lengths { 1 } else { 2 };
            ir.input(
                role.get_name(),
                Type::new(DType::I64, shape[..rank].iter().cloned()),
            )
        });
        let mut arguments = Vec::new();
        for (input, &role) in program.inputs().iter().zip(&roles) {
            arguments.push(ir.convert(inputs[role as usize], program.ty(input.value).dtype)?);
        }
        let results = ir
            .inline(program, &arguments)
            .map_err(|cause| Error::file(&files.program, cause))?;
        let names = program.outputs().iter().map(|output| output.name.clone());
        let mut named_outputs = names.zip(results).collect();
        select_head_outputs(&mut named_outputs, head_outputs);
        let (output_names, outputs) = named_outputs.into_iter().unzip();
        Ok(Self {
            files,
            config,
            settings,
            ir,
            outputs,
            lengths: inputs[InputRole::Lengths as usize],
            tokenizer,
            output_names,
            ids: inputs[InputRole::Ids as usize],
            module,
            has_mask_input: roles.contains(&InputRole::Mask),
        })
    }

    /// Returns the first floating-point output of the given rank.
    pub fn find_float_output(&self, rank: usize) -> Option<Value> {
        self.outputs.iter().copied().find(|&output| {
            let ty = self.ir.ty(output);
            ty.dtype.is_float() && ty.rank() == rank
        })
    }

    /// Returns whether the model is an encoder without a task head.
    pub fn is_headless(&self) -> bool {
        self.get_first_output_name() == "last_hidden_state"
    }

    pub fn get_first_output_name(&self) -> &str {
        self.output_names.first().map_or("", String::as_str)
    }

    /// Returns the error for a model whose outputs are not the `expected` ones.
    pub fn make_output_mismatch_error(&self, expected: &str) -> Error {
        let program = &self.module.program;
        let outputs: Vec<_> = program
            .outputs()
            .iter()
            .map(|output| format!("{}: {}", output.name, program.ty(output.value)))
            .collect();
        let message = format!(
            "this model does not give {expected}; its outputs are {}",
            outputs.join(", ")
        );
        Error::file(self.files.get_directory(), message)
    }

    /// Returns the size of the last axis, if it is static and positive.
    pub fn get_width(&self, value: Value) -> Option<usize> {
        let width = self.ir.ty(value).shape.last()?.as_static()? as usize;
        (width > 0).then_some(width)
    }

    pub fn add_parameter(&mut self, name: String, tensor: Tensor) -> Result<Value> {
        let shape: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
        let value = self.ir.parameter(&name, tensor.dtype(), &shape)?;
        self.module.parameters.insert(name, tensor);
        Ok(self.ir.convert(value, DType::F32)?)
    }

    /// Returns the index of each position, with shape `[1, length, 1]`.
    pub fn build_positions(&mut self) -> Result<Value> {
        let length = self.ir.size(self.ids, 1)?;
        let positions = self.ir.arange(length, None, 1, None)?;
        Ok(self.ir.unsqueeze(positions, &[0, 2])?)
    }

    /// Returns a mask of shape `[batch, length, 1]` that is false for padding.
    pub fn build_token_mask(&mut self) -> Result<Value> {
        let positions = self.build_positions()?;
        let lengths = self.ir.unsqueeze(self.lengths, &[1, 2])?;
        Ok(self.ir.less_than(positions, lengths)?)
    }

    /// Zeroes the padding of `x`, of shape `[batch, length, width]`, which enables padding removal.
    pub fn mask_padding(&mut self, x: Value) -> Result<Value> {
        let mask = self.build_token_mask()?;
        let mask = self.ir.cast(mask, self.ir.ty(x).dtype)?;
        Ok(self.ir.multiply(x, mask)?)
    }

    fn get_static_input_size(&self, axis: usize) -> Option<usize> {
        Some(self.ir.ty(self.ids).shape[axis].as_static()? as usize)
    }

    /// Returns the number of usable rows in the position embedding table.
    fn read_position_capacity(&self) -> Result<Option<usize>> {
        let row_count = self.config.get::<usize>("max_position_embeddings")?;
        let reserved_count = match self.config.get::<String>("model_type")?.as_deref() {
            Some("roberta" | "xlm-roberta" | "mpnet") => {
                let pad_id = self.config.get::<usize>("pad_token_id")?.unwrap_or(1);
                pad_id.saturating_add(1)
            }
            Some("ernie_m") => 2,
            _ => 0,
        };
        Ok(row_count.map(|row_count| row_count.saturating_sub(reserved_count)))
    }

    fn resolve_max_length(&self, task_max_length: Option<usize>) -> Result<usize> {
        let trained_length = self.read_position_capacity()?;
        // Rotary embedding has no table, and may be used beyond the trained length.
        let model_type = self.config.get::<String>("model_type")?;
        let is_rotary = matches!(
            model_type.as_deref(),
            Some("modernbert" | "nomic_bert" | "gte" | "new")
        );
        let capacity = self
            .get_static_input_size(1)
            .or(trained_length.filter(|_| !is_rotary));
        let Some(requested) = self.settings.max_length.map(usize::from) else {
            let configured = task_max_length.or(self.tokenizer.max_length);
            let default =
                trained_length.filter(|_| capacity.is_none() && task_max_length.is_none());
            let limits = [configured, capacity, default].into_iter().flatten();
            return Ok(limits.min().unwrap_or(DEFAULT_MAX_LENGTH));
        };
        if let Some(capacity) = capacity
            && requested > capacity
        {
            return Err(Error::Option(format!(
                "max_length must be at most {capacity} for this model, got {requested}"
            )));
        }
        Ok(requested)
    }

    /// Ends the program with `outputs`. `task_max_length` overrides the tokenizer's length limit.
    pub fn finish(
        mut self,
        outputs: &[Value],
        task_max_length: Option<usize>,
    ) -> Result<EncoderSpec> {
        let batch_size = self.get_static_input_size(0);
        let padding = self
            .get_static_input_size(1)
            .map_or(Padding::Longest, Padding::Fixed);
        let max_length = self.resolve_max_length(task_max_length)?;
        if max_length < SMALLEST_MAX_LENGTH || batch_size == Some(0) {
            return Err(Error::Option(format!(
                "max_length must be at least {SMALLEST_MAX_LENGTH}, got {max_length}"
            )));
        }
        let mut named_outputs = Vec::new();
        for (index, &output) in outputs.iter().enumerate() {
            named_outputs.push((index.to_string(), self.ir.convert(output, DType::F32)?));
        }
        let program = self.ir.finish(named_outputs);
        Ok(EncoderSpec {
            module: Module {
                program,
                ..self.module
            },
            options: self.settings.options,
            tokenizer: self.tokenizer,
            max_length,
            batch_size,
            padding,
            has_mask_input: self.has_mask_input,
        })
    }
}
