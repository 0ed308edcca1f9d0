//! Converts mutable variables to SSA values. An outer variable that a branch or a loop assigns
//! becomes one of its results.

use std::collections::HashMap;

use sampan_ir::{Arg, Builder, DType, Error, Result, Scalar, Tensor, Type, Value, fail, require};

use super::arguments::{flatten_values, replace_values};
use super::call::Call;
use super::dynamic_axis::{apply_for_each_axis, find_dynamic_axis};
use super::rules;
use super::source::{Block, Op, Slot, VariableId, VariableUsage, add_op_context};

/// The variables of an enclosing scope that a branch or a loop accesses.
struct OuterVariables {
    /// Those that it reads or assigns.
    used: Vec<VariableId>,
    /// Those that it assigns.
    modified: Vec<VariableId>,
}

/// The current binding of each variable: a value, or a list of values and numbers.
#[derive(Default)]
pub struct Scope(HashMap<VariableId, Arg>);

impl Scope {
    fn get(&self, id: VariableId) -> Result<Arg> {
        self.0.get(&id).cloned().ok_or_else(|| {
            Error::new(format!(
                "value {id} is not defined, or is a result that sampan does not compute"
            ))
        })
    }

    fn get_all(&self, ids: &[VariableId]) -> Result<Vec<Arg>> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    pub fn resolve_operands(&self, b: &mut Builder, op: &Op) -> Result<Vec<Arg>> {
        let resolve_slot = |slot: &Slot| match slot {
            Slot::Absent => Ok(Arg::None),
            Slot::Variable(id) => self.get(*id),
            Slot::List(ids) => self.get_all(ids).map(Arg::List),
            Slot::Literal(numbers) => build_literal(b, numbers).map(Arg::from),
        };
        op.operands.iter().map(resolve_slot).collect()
    }

    pub fn assign(&mut self, slots: &[Slot], results: Vec<Arg>) {
        for (slot, result) in slots.iter().zip(results) {
            match (slot, result) {
                (_, Arg::None) => {}
                (Slot::List(ids), Arg::List(items)) => {
                    self.0.extend(ids.iter().copied().zip(items))
                }
                (_, result) => {
                    if let Some(&id) = slot.get_ids().first() {
                        self.0.insert(id, result);
                    }
                }
            }
        }
    }

    pub fn translate_op(&mut self, b: &mut Builder, op: &Op) -> Result<()> {
        if op.is_dead {
            return Ok(());
        }
        let call = Call::new(self.resolve_operands(b, op)?, op.attributes.clone());
        let results = match (&*op.rule, &op.blocks[..]) {
            ("if", [then_block, else_block]) => {
                self.translate_branch(b, op, call.get_value(0)?, then_block, Some(else_block))?
            }
            ("conditional_block", [block]) => {
                self.translate_branch(b, op, call.get_value(0)?, block, None)?
            }
            ("while", [body]) => self.translate_loop(b, op, &call, body)?,
            ("select_input", []) => translate_select(b, &call)?,
            _ => self.apply_rule(b, op, call)?,
        };
        self.assign(&op.results, results);
        Ok(())
    }

    fn apply_rule(&mut self, b: &mut Builder, op: &Op, mut call: Call) -> Result<Vec<Arg>> {
        let Some(rule) = rules::find_rule(&op.rule) else {
            fail!("the op is not allowed in a nested block, or has the wrong number of blocks")
        };
        call.declared_type.clone_from(&op.declared_type);
        if let Some(axis_index) = find_dynamic_axis(b, &op.rule, &call) {
            return apply_for_each_axis(b, &rule, &call, axis_index);
        }
        let results = rule.apply(b, &mut call)?;
        call.check_attributes_consumed()?;
        if let Some(id) = op.get_overwritten_variable()
            && let Some(result) = results.first()
        {
            self.0.insert(id, result.clone());
        }
        Ok(results)
    }

    /// Finds the variables of this scope that the blocks of `op` access.
    fn find_outer_variables(&self, op: &Op) -> OuterVariables {
        let VariableUsage { read, assigned } = op.collect_variable_usage();
        let is_defined = |id: &&VariableId| self.0.contains_key(id);
        OuterVariables {
            used: read.union(&assigned).filter(is_defined).copied().collect(),
            modified: assigned.iter().filter(is_defined).copied().collect(),
        }
    }

    /// Translates `block` in a new scope that holds `variables`. Returns its yields, followed by
    /// the final values of `modified`.
    fn translate_block(
        b: &mut Builder,
        block: &Block,
        variables: impl Iterator<Item = (VariableId, Arg)>,
        modified: &[VariableId],
    ) -> Result<Vec<Arg>> {
        let mut scope = Self(variables.collect());
        for (index, op) in block.ops.iter().enumerate() {
            scope
                .translate_op(b, op)
                .map_err(|error| add_op_context(error, index, &op.name))?;
        }
        scope.get_all(&[&block.yields, modified].concat())
    }

    /// Without an `else_block`, the results are empty tensors when `condition` is false.
    fn translate_branch(
        &mut self,
        b: &mut Builder,
        op: &Op,
        condition: Value,
        then_block: &Block,
        else_block: Option<&Block>,
    ) -> Result<Vec<Arg>> {
        let OuterVariables { used, modified } = self.find_outer_variables(op);
        let captured = self.get_all(&used)?;
        let translate_arm = |b: &mut Builder, block: &Block, inner_values: &[Value]| {
            let bindings = replace_values(&captured, &mut inner_values.iter().copied());
            Self::translate_block(b, block, used.iter().copied().zip(bindings), &modified)
        };

        let mut then_results = Vec::new();
        let mut then_types = Vec::new();
        let values = b.build_cond(
            condition,
            &flatten_values(&captured),
            |b, is_then_arm, inner_values| {
                if is_then_arm {
                    then_results = translate_arm(b, then_block, inner_values)?;
                    let values = flatten_values(&then_results);
                    then_types = values.iter().map(|&value| b.ty(value).clone()).collect();
                    return Ok(values);
                }
                if let Some(block) = else_block {
                    return Ok(flatten_values(&translate_arm(b, block, inner_values)?));
                }
                let unmodified =
                    flatten_values(&translate_arm(b, &Block::default(), inner_values)?);
                let yield_count = then_types.len() - unmodified.len();
                let mut values = build_placeholders(b, &then_types[..yield_count])?;
                values.extend(unmodified);
                Ok(values)
            },
        )?;

        let results = replace_values(&then_results, &mut values.into_iter());
        let mut results = self.assign_modified(&modified, results);
        if else_block.is_none() {
            // A variable that was already defined keeps its value instead of taking a placeholder.
            for (result, id) in results.iter_mut().zip(&then_block.yields) {
                if modified.contains(id) {
                    *result = Arg::None;
                }
            }
        }
        Ok(results)
    }

    /// The first operand of `op`, and the first yield of `body`, are the loop condition.
    fn translate_loop(
        &mut self,
        b: &mut Builder,
        op: &Op,
        call: &Call,
        body: &Block,
    ) -> Result<Vec<Arg>> {
        let condition = call.get_value(0)?;
        let OuterVariables {
            used: mut read_only,
            modified,
        } = self.find_outer_variables(op);
        read_only.retain(|id| !modified.contains(id));
        let operand_count = call.operands.len();
        require!(
            body.arguments.len() + 1 == operand_count && body.yields.len() == operand_count,
            "a loop with {operand_count} operands cannot have {} block arguments and {} yields",
            body.arguments.len(),
            body.yields.len()
        );
        let initial_state = [&call.operands[1..], &self.get_all(&modified)?].concat();
        let captured = self.get_all(&read_only)?;

        let mut body_results = Vec::new();
        let values = b.build_while(
            condition,
            &flatten_values(&initial_state),
            &flatten_values(&captured),
            |b, state_values, inner_values| {
                let mut bindings =
                    replace_values(&initial_state, &mut state_values.iter().copied());
                bindings.extend(replace_values(&captured, &mut inner_values.iter().copied()));
                let ids = body
                    .arguments
                    .iter()
                    .chain(&modified)
                    .chain(&read_only)
                    .copied();
                body_results = Self::translate_block(b, body, ids.zip(bindings), &modified)?;
                Ok(flatten_values(&body_results))
            },
        )?;
        let results = replace_values(&body_results[1..], &mut values.into_iter());
        Ok(self.assign_modified(&modified, results))
    }

    /// Assigns the last results to `modified` and returns the others.
    fn assign_modified(&mut self, modified: &[VariableId], mut results: Vec<Arg>) -> Vec<Arg> {
        let new_bindings = results.split_off(results.len() - modified.len());
        self.0.extend(modified.iter().copied().zip(new_bindings));
        results
    }
}

/// Builds a tensor of zeros for each of `types`, with 0 for every dynamic size.
fn build_placeholders(b: &mut Builder, types: &[Type]) -> Result<Vec<Value>> {
    let mut placeholders = Vec::new();
    for ty in types {
        let shape: Vec<i64> = ty
            .shape
            .iter()
            .map(|dim| dim.as_static().unwrap_or(0))
            .collect();
        placeholders.push(b.zeros(shape, ty.dtype)?);
    }
    Ok(placeholders)
}

/// Translates `select_input`, which merges the results of two `conditional_block` ops.
fn translate_select(b: &mut Builder, call: &Call) -> Result<Vec<Arg>> {
    let choices = call.get_values(0)?;
    require!(
        choices.len() == 2,
        "expected 2 values to select from, got {}",
        choices.len()
    );
    let condition = b.cast(call.get_value(1)?, DType::Bool)?;
    let results = b.build_cond(condition, &choices, |_, is_true, inner_values| {
        Ok(vec![inner_values[usize::from(is_true)]])
    })?;
    Ok(vec![results[0].into()])
}

fn build_literal(b: &mut Builder, literal: &Arg) -> Result<Value> {
    let (items, shape) = match literal {
        Arg::List(items) => (&items[..], vec![items.len()]),
        scalar => (std::slice::from_ref(scalar), Vec::new()),
    };
    let mut numbers = Vec::new();
    for item in items {
        let Arg::Scalar(number) = item else {
            fail!("an attribute that is used as an operand must be a number")
        };
        numbers.push(*number);
    }
    let has_float = numbers
        .iter()
        .any(|number| matches!(number, Scalar::Float(_)));
    let dtype = if has_float { DType::F64 } else { DType::I64 };
    b.constant(Tensor::from_scalars(dtype, &shape, numbers)?)
}
