//! Translates an op whose axis is computed at run time, as one branch for each axis that it can take.

use sampan_ir::{Arg, Builder, DType, Result, Value, build, fail};

use super::arguments::{flatten_values, replace_values};
use super::call::Call;
use super::rules::Rule;

/// Returns the index of the op's axis operand, if that is one number which is not a constant.
pub fn find_dynamic_axis(b: &Builder, op_name: &str, call: &Call) -> Option<usize> {
    let index = match op_name {
        "argmax" | "argmin" | "concat" | "cumsum" | "max" | "mean" | "min" | "prod"
        | "split_with_num" | "sum" => 1,
        "gather" | "split" => 2,
        _ => return None,
    };
    let [axis] = flatten_values(call.operands.get(index..=index)?)[..] else {
        return None;
    };
    let may_be_one = b
        .ty(axis)
        .count()
        .as_static()
        .is_none_or(|count| count == 1);
    (may_be_one && b.get_integers(axis).is_none()).then_some(index)
}

struct Branches<'a> {
    rule: &'a Rule,
    call: &'a Call,
    axis_index: usize,
}

impl Branches<'_> {
    /// Applies the rule with a constant axis, and with `values` as its operands' values.
    fn apply_rule(&self, b: &mut Builder, axis: i64, values: &[Value]) -> Result<Vec<Arg>> {
        let mut call = self.call.clone();
        call.operands = replace_values(&call.operands, &mut values.iter().copied());
        call.operands[self.axis_index] = b.scalar(axis, DType::I64)?.into();
        let results = self.rule.apply(b, &mut call)?;
        call.check_attributes_consumed()?;
        Ok(results)
    }

    /// Builds a chain of branches over `axes`. The last of `values` is the index of the one to take.
    fn build_chain(&self, b: &mut Builder, axes: &[i64], values: &[Value]) -> Result<Vec<Value>> {
        let (&axis, earlier_axes) = axes.split_last().expect("some axis is valid");
        if earlier_axes.is_empty() {
            return Ok(flatten_values(&self.apply_rule(b, axis, values)?));
        }
        let is_last = b.equal(values[values.len() - 1], earlier_axes.len() as i64)?;
        let results = b.build_cond(is_last, values, |b, is_last, values| {
            self.build_chain(
                b,
                if is_last {
                    &axes[earlier_axes.len()..]
                } else {
                    earlier_axes
                },
                values,
            )
        })?;
        Ok(results.to_vec())
    }
}

pub fn apply_for_each_axis(
    b: &mut Builder,
    rule: &Rule,
    call: &Call,
    axis_index: usize,
) -> Result<Vec<Arg>> {
    let branches = Branches {
        rule,
        call,
        axis_index,
    };
    let mut values = flatten_values(&call.operands);
    let rank = b.ty(values[0]).rank().max(1) as i64;
    let mut valid_axes = Vec::new();
    let mut structure = Vec::new();
    // An axis that the fixed sizes rule out has no branch, and gives an index error.
    let mut choices = vec![rank as f64; rank as usize];
    for axis in 0..rank {
        if let Ok(results) = branches.apply_rule(b, axis, &values) {
            choices[axis as usize] = valid_axes.len() as f64;
            valid_axes.push(axis);
            structure = results;
        }
    }
    if valid_axes.is_empty() {
        branches.apply_rule(b, 0, &values)?;
        fail!("no axis is valid")
    }
    let axis = flatten_values(&call.operands[axis_index..])[0];
    let choice = build!(
        b,
        gather(build_vector(&choices, DType::I64), reshape(axis, []), 0)
    )?;
    values.push(build!(
        b,
        gather(build_range(valid_axes.len() as i64), choice, 0)
    )?);
    // With one valid axis, two equal branches still make the result depend on that check.
    if let [axis] = valid_axes[..] {
        valid_axes.push(axis);
    }
    let results = branches.build_chain(b, &valid_axes, &values)?;
    Ok(replace_values(&structure, &mut results.into_iter()))
}
