//! Builds the results of a rule.

use sampan_ir::{Arg, Builder, DType, Result, Scalar, Tensor, Value, require};

/// One argument for each result of the Paddle op. `Arg::None` marks one that is not computed.
pub type RuleResult = Result<Vec<Arg>>;

/// Wraps the value of an op that has a single result.
pub fn wrap_result(value: Result<Value>) -> RuleResult {
    Ok(vec![value?.into()])
}

pub fn wrap_results<const COUNT: usize>(values: Result<[Value; COUNT]>) -> RuleResult {
    Ok(values?.map(Arg::from).into())
}

pub fn build_constant(
    b: &mut Builder,
    dtype: DType,
    shape: &[i64],
    numbers: Vec<Scalar>,
) -> RuleResult {
    let sizes: Vec<usize> = shape.iter().map(|&size| size.max(0) as usize).collect();
    let element_count = Tensor::byte_count(DType::U8, &sizes)?;
    require!(
        element_count == numbers.len(),
        "shape {shape:?} cannot hold {} values",
        numbers.len()
    );
    wrap_result(b.constant(Tensor::from_scalars(dtype, &sizes, numbers)?))
}
