//! Moves a reshape before a transpose.

use std::ops::Range;

use sampan_ir::{Builder, Dim, Operand, Result, Value};

use super::{Transposed, invert};

/// Adjacent axes of a reshape's input that have as many elements as adjacent axes of its result.
struct AxisGroup {
    /// The axes of the transpose's source, in the order in which they are merged.
    source_axes: Vec<i64>,
    result_axes: Range<usize>,
}

/// Divides the axes into the smallest groups. An axis of size 1 joins the following group.
fn find_groups(input: &[(i64, Dim)], result: &[Dim]) -> Option<Vec<AxisGroup>> {
    let mut groups: Vec<AxisGroup> = Vec::new();
    let mut rest = input;
    let mut start = 0;
    while !rest.is_empty() {
        let (count, end) = (1..=rest.len()).find_map(|count| {
            let size: Dim = rest[..count].iter().map(|(_, dim)| dim).product();
            let is_equal = |&end: &usize| result[start..end].iter().product::<Dim>() == size;
            Some((count, (start + 1..=result.len()).find(is_equal)?))
        })?;
        groups.push(AxisGroup {
            source_axes: rest[..count].iter().map(|&(axis, _)| axis).collect(),
            result_axes: start..end,
        });
        (rest, start) = (&rest[count..], end);
    }
    groups.last_mut()?.result_axes.end = result.len();
    Some(groups)
}

/// Builds the sizes of the result's axes in `group`, of which at most one is dynamic.
fn build_sizes(
    b: &mut Builder,
    source: Value,
    group: &AxisGroup,
    dims: &[Dim],
) -> Result<Vec<Operand>> {
    let mut count = b.size(source, group.source_axes[0] as usize)?;
    for &axis in &group.source_axes[1..] {
        let size = b.size(source, axis as usize)?;
        count = b.multiply(count, size)?;
    }
    let static_count: i64 = dims.iter().filter_map(Dim::as_static).product();
    let dynamic_size = Operand::from(b.floor_divide(count, static_count)?);
    Ok(dims
        .iter()
        .map(|dim| dim.as_static().map_or(dynamic_size, Operand::from))
        .collect())
}

/// Expresses `reshaped`, a reshape of `input`, as a transpose of a reshaped source. Returns `None` if
/// it merges axes that are apart in the source, or if its sizes cannot be derived.
pub fn reshape_source(
    b: &mut Builder,
    input: &Transposed,
    reshaped: Value,
) -> Result<Option<Transposed>> {
    let dims = b.ty(reshaped).shape.clone();
    let source_dims = b.ty(input.source).shape.clone();
    let is_unit = |&axis: &i64| source_dims[axis as usize] == 1;
    let list_dim = |&axis: &i64| (axis, source_dims[axis as usize].clone());
    let input_dims: Vec<_> = input
        .perm
        .iter()
        .filter(|axis| !is_unit(axis))
        .map(list_dim)
        .collect();
    let Some(mut groups) = find_groups(&input_dims, &dims) else {
        return Ok(None);
    };
    groups.sort_by_key(|group| group.source_axes.iter().min().copied());
    let is_derivable = |group: &AxisGroup| {
        let dims = &dims[group.result_axes.clone()];
        dims.iter().filter(|dim| dim.as_static().is_none()).count() <= 1
            && dims.iter().all(|dim| *dim != 0)
    };
    let is_before = |[first, second]: &[AxisGroup; 2]| {
        first.source_axes.iter().max() < second.source_axes.iter().min()
    };
    if !groups.iter().all(is_derivable) || !groups.array_windows().all(is_before) {
        return Ok(None);
    }

    let mut order: Vec<i64> = groups
        .iter()
        .flat_map(|group| group.source_axes.clone())
        .collect();
    let mut source = input.source;
    // A channel shuffle merges adjacent axes in another order, which still leaves the pixels in place.
    if !order.is_sorted() {
        order.extend(input.perm.iter().filter(|axis| is_unit(axis)));
        source = b.transpose(source, &order)?;
    }
    let mut sizes = Vec::new();
    let mut result_axes = Vec::new();
    for group in &groups {
        sizes.extend(build_sizes(
            b,
            input.source,
            group,
            &dims[group.result_axes.clone()],
        )?);
        result_axes.extend(group.result_axes.clone().map(|axis| axis as i64));
    }
    Ok(Some(Transposed {
        source: b.reshape(source, sizes)?,
        perm: invert(&result_axes),
    }))
}
