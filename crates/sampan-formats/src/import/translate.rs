//! Translates the main block of a program file into an SSA program.

use std::collections::BTreeSet;
use std::path::Path;

use sampan_ir::limits::{MAX_INPUTS_OR_OUTPUTS, check_op_count};
use sampan_ir::{Builder, Dim, Error, Program, Result, Tensor, Type, Value, require};

use super::call::Call;
use super::rules;
use super::scope::Scope;
use super::source::{Block, DeclaredType, Op, add_op_context};
use crate::{ParameterTypes, ProgramSummary, Signature, count_ops};

/// The ops that are translated without a rule, besides those of the interface.
const CONTROL_FLOW_OPS: [&str; 4] = ["if", "while", "conditional_block", "select_input"];

/// The contents of a program file.
pub struct ImportedProgram {
    /// The inputs, outputs and ops that the file declares.
    pub summary: ProgramSummary,
    /// `None` if some ops are not supported.
    pub program: Option<Program>,
    /// The tensors that the weights file must hold.
    pub parameter_types: ParameterTypes,
}

impl ImportedProgram {
    /// Returns the program and its parameter types, or an error that lists the unsupported ops.
    pub fn into_supported(self, path: &Path) -> crate::Result<(Program, ParameterTypes)> {
        match self.program {
            Some(program) => Ok((program, self.parameter_types)),
            None => Err(crate::Error::Unsupported {
                path: path.to_owned(),
                ops: self.summary.unsupported_ops,
            }),
        }
    }
}

pub fn translate_program(block: &Block) -> Result<ImportedProgram> {
    let ops = block.collect_ops();
    check_op_count(ops.len())?;
    let mut unsupported_ops = BTreeSet::new();
    for op in &ops {
        let is_structural = op.is_interface() || CONTROL_FLOW_OPS.contains(&&*op.rule);
        if !is_structural && rules::find_rule(&op.rule).is_none() {
            unsupported_ops.insert(op.name.clone());
        }
    }
    let mut translator = Translator {
        is_supported: unsupported_ops.is_empty(),
        summary: ProgramSummary {
            op_counts: count_ops(ops.iter().map(|op| &*op.name)),
            unsupported_ops: unsupported_ops.into_iter().collect(),
            ..ProgramSummary::default()
        },
        ..Translator::default()
    };
    for (index, op) in block.ops.iter().enumerate() {
        translator
            .translate_op(op)
            .map_err(|error| add_op_context(error, index, &op.name))?;
    }
    translator.finish()
}

struct Output {
    /// The index among the outputs, from the `col` attribute.
    column: i64,
    name: String,
    value: Value,
}

#[derive(Default)]
struct Translator {
    /// If false, only the inputs and outputs are recorded.
    is_supported: bool,
    builder: Builder,
    scope: Scope,
    outputs: Vec<Output>,
    parameter_types: ParameterTypes,
    symbol_count: u32,
    summary: ProgramSummary,
}

fn require_declared_type(op: &Op) -> Result<&DeclaredType> {
    op.declared_type
        .as_ref()
        .ok_or_else(|| Error::new("the result must be a dense tensor of a supported dtype"))
}

/// Paddle 2 saves a parameter that the program computes, such as a dynamic filter, with the value that
/// it had during the export.
fn is_saved_temporary(op: &Op) -> bool {
    let is_stored = op.attributes.contains(&("is_stored".into(), true.into()));
    is_stored
        && op
            .declared_type
            .as_ref()
            .is_some_and(|(_, shape)| shape.contains(&-1))
}

impl Translator {
    /// Expects a record in the weights file, and leaves the variable undefined until it is assigned.
    fn add_saved_temporary(
        &mut self,
        call: &mut Call,
        (dtype, shape): &DeclaredType,
    ) -> Result<()> {
        let dims = shape
            .iter()
            .map(|&size| if size < 0 { Dim::input(0) } else { size.into() });
        self.parameter_types
            .push((call.take_string("name")?, Type::new(*dtype, dims)));
        Ok(())
    }

    fn translate_op(&mut self, op: &Op) -> Result<()> {
        let mut call = Call::new(Vec::new(), op.attributes.clone());
        let value = match &*op.rule {
            "parameter" if is_saved_temporary(op) => {
                return self.add_saved_temporary(&mut call, require_declared_type(op)?);
            }
            "parameter" => self.add_parameter(&mut call, require_declared_type(op)?)?,
            "data" | "feed" => {
                self.add_input(call.take_string("name")?, require_declared_type(op)?)?
            }
            "fetch" | "shadow_output" => return self.add_output(&mut call, op),
            _ if self.is_supported => return self.scope.translate_op(&mut self.builder, op),
            _ => return Ok(()),
        };
        self.scope.assign(&op.results, vec![value.into()]);
        Ok(())
    }

    fn add_parameter(&mut self, call: &mut Call, (dtype, shape): &DeclaredType) -> Result<Value> {
        if !call.take_flag("is_stored") {
            // Only training uses such state, for example for the dropout of a recurrent layer.
            return self
                .builder
                .constant(Tensor::from_scalars(*dtype, &[0], [])?);
        }
        let name = call.take_string("name")?;
        let value = self.builder.parameter(&name, *dtype, shape)?;
        self.parameter_types
            .push((name, self.builder.ty(value).clone()));
        Ok(value)
    }

    fn add_input(&mut self, name: String, (dtype, shape): &DeclaredType) -> Result<Value> {
        let mut dims = Vec::new();
        for &size in shape {
            if size < 0 {
                dims.push(Dim::input(self.symbol_count));
                self.symbol_count += 1;
            } else {
                dims.push(size.into());
            }
        }
        let ty = Type::new(*dtype, dims);
        ty.check()?;
        self.summary.inputs.push(Signature::new(&name, &ty));
        Ok(self.builder.input(name, ty))
    }

    fn add_output(&mut self, call: &mut Call, op: &Op) -> Result<()> {
        let name = call
            .take_string("name")
            .or_else(|_| call.take_string("output_name"))?;
        if self.is_supported {
            call.operands = self.scope.resolve_operands(&mut self.builder, op)?;
            self.outputs.push(Output {
                column: call.take_int("col").unwrap_or(0),
                name,
                value: call.get_value(0)?,
            });
        } else if let Some((dtype, shape)) = op.declared_type.clone() {
            self.summary.outputs.push(Signature { name, dtype, shape });
        }
        Ok(())
    }

    fn finish(mut self) -> Result<ImportedProgram> {
        require!(
            !self.is_supported || !self.outputs.is_empty(),
            "the program has no outputs"
        );
        let interface_size = self.summary.inputs.len().max(self.outputs.len());
        require!(
            interface_size <= MAX_INPUTS_OR_OUTPUTS,
            "the program has {interface_size} inputs or outputs; the limit is {MAX_INPUTS_OR_OUTPUTS}"
        );
        self.parameter_types
            .sort_by(|left, right| left.0.cmp(&right.0));
        self.parameter_types.dedup();
        self.outputs.sort_by_key(|output| output.column);
        let outputs = self
            .outputs
            .into_iter()
            .map(|output| (output.name, output.value));
        let program = self.builder.finish(outputs);
        let input_names: BTreeSet<_> = program.inputs().iter().map(|input| &input.name).collect();
        require!(
            input_names.len() == program.inputs().len(),
            "two inputs have the same name"
        );
        Ok(ImportedProgram {
            summary: self.summary,
            program: self.is_supported.then_some(program),
            parameter_types: self.parameter_types,
        })
    }
}
