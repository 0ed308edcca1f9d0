//! Elementwise ops, copies, lookups, reductions and Viterbi decoding.

use std::ops::Range;

use sampan_cpu::{AxisView, Reduction, Strided};
use sampan_cuda::{Formula, ReduceKind, Viterbi, ViterbiError};
use sampan_ir::ops::{
    Concat, Embedding, Gather, PackRows, Split, UnpackRows, ViterbiDecode, WeightedGather,
};
use sampan_ir::validate::{check_lengths, make_nan_error};
use sampan_ir::{DType, InferenceContext, Node, Op, Program, Result, Value, normalize_axis};

use super::launch_context::{LaunchContext, LaunchFn, get_matrix_shape, make_launch_fn};
use super::state::convert_cuda_error;
use crate::lower::layout::{get_layout_fn, make_part_layouts};
use crate::lower::packing::{get_checked_positions, list_source_rows};
use crate::lower::{elementwise, reduction::get_reduction_sizes};

pub fn select_launch_fn(program: &Program, node: &Node) -> Option<LaunchFn> {
    if uses_complex_dtype(program, node) {
        return None;
    }
    let operands = node.op.operands();
    if let Some(formula) = elementwise::build_formula::<Formula>(program, node) {
        return make_launch_fn(move |cx| record_formula(cx, &formula, &operands));
    }
    let &x = operands.first()?;
    if let Some(compute_layout) = get_layout_fn(&node.op) {
        return make_launch_fn(move |cx| {
            let shape = cx.get_result_shape();
            let input = cx.read_operand(x);
            let output = cx.allocate_result(0);
            cx.state.session.copy(
                shape.iter().product(),
                cx.frame.ty(x).dtype.size(),
                (input, &compute_layout(cx.frame, &shape)?),
                (output, &make_contiguous_layout(&shape)),
            );
            Ok(())
        });
    }
    let dtype = program.ty(x).dtype;
    let select_reduction = |kind: ReduceKind, axes: Vec<i64>| {
        if !AxisView::supports(dtype) {
            return None;
        }
        make_launch_fn(move |cx| record_reduction(cx, kind, x, &axes))
    };
    match node.op.clone() {
        Op::Sum(op) => select_reduction(ReduceKind::Combine(Reduction::Sum), op.axis),
        Op::Prod(op) => select_reduction(ReduceKind::Combine(Reduction::Product), op.axis),
        Op::Max(op) => select_reduction(ReduceKind::Combine(Reduction::Max), op.axis),
        Op::Min(op) => select_reduction(ReduceKind::Combine(Reduction::Min), op.axis),
        Op::Mean(op) => select_reduction(ReduceKind::Mean, op.axis),
        Op::Argmax(op) => select_reduction(ReduceKind::Argmax, op.axis.into_iter().collect()),
        Op::Argmin(op) => select_reduction(ReduceKind::Argmin, op.axis.into_iter().collect()),
        Op::Concat(op) => make_launch_fn(move |cx| record_concat(cx, &op)),
        Op::Split(op) => make_launch_fn(move |cx| record_split(cx, &op)),
        Op::Gather(op) => make_launch_fn(move |cx| record_gather(cx, &op)),
        Op::WeightedGather(op) if dtype == DType::F32 => {
            make_launch_fn(move |cx| record_weighted_gather(cx, &op))
        }
        Op::Embedding(op) => make_launch_fn(move |cx| record_embedding(cx, &op)),
        Op::PackRows(op) => make_launch_fn(move |cx| record_pack_rows(cx, &op)),
        Op::UnpackRows(op) => make_launch_fn(move |cx| record_unpack_rows(cx, &op)),
        Op::ViterbiDecode(op) if dtype == DType::F32 => {
            make_launch_fn(move |cx| record_viterbi(cx, &op))
        }
        _ => None,
    }
}

fn uses_complex_dtype(program: &Program, node: &Node) -> bool {
    if let Op::FusedElementwise(op) = &node.op
        && op.body.types().any(|ty| ty.dtype.is_complex())
    {
        return true;
    }
    node.op
        .operands()
        .iter()
        .chain(&node.results)
        .any(|&value| program.ty(value).dtype.is_complex())
}

fn make_contiguous_layout(shape: &[usize]) -> Strided {
    Strided::broadcast(shape, shape)
}

fn record_formula(cx: &mut LaunchContext, formula: &Formula, operands: &[Value]) -> Result<()> {
    let shape = cx.get_result_shape();
    let output = cx.allocate_result(0);
    let mut inputs = Vec::with_capacity(operands.len());
    for &operand in operands {
        let layout = Strided::broadcast(cx.frame.shape(operand), &shape);
        inputs.push((cx.read_operand(operand), layout));
    }
    cx.state
        .session
        .apply_formula(formula, &inputs, shape.iter().product(), output);
    Ok(())
}

fn record_reduction(
    cx: &mut LaunchContext,
    kind: ReduceKind,
    x: Value,
    axes: &[i64],
) -> Result<()> {
    let [length, inner_size] = get_reduction_sizes(cx.frame.shape(x), axes)?;
    let dtype = cx.frame.ty(x).dtype;
    let result_count = cx.get_result_shape().iter().product();
    let input = cx.read_operand(x);
    let output = cx.allocate_result(0);
    cx.state.session.reduce(
        kind,
        dtype,
        input,
        [result_count, length, inner_size],
        output,
    );
    Ok(())
}

fn record_concat(cx: &mut LaunchContext, op: &Concat) -> Result<()> {
    let frame = cx.frame;
    let output_shape = cx.get_result_shape();
    let output = cx.allocate_result(0);
    let mut get_next_layout = make_part_layouts(&output_shape, op.axis)?;
    for &part in op.x.iter() {
        let shape = frame.shape(part);
        let input = cx.read_operand(part);
        cx.state.session.copy(
            shape.iter().product(),
            frame.ty(part).dtype.size(),
            (input, &make_contiguous_layout(shape)),
            (output, &get_next_layout(shape)),
        );
    }
    Ok(())
}

fn record_split(cx: &mut LaunchContext, op: &Split) -> Result<()> {
    let element_bytes = cx.frame.ty(op.x).dtype.size();
    let input = cx.read_operand(op.x);
    let mut get_next_layout = make_part_layouts(cx.frame.shape(op.x), op.axis)?;
    for index in 0..cx.results.len() {
        let output = cx.allocate_result(index);
        let shape = cx.results[index].shape();
        cx.state.session.copy(
            shape.iter().product(),
            element_bytes,
            (input, &get_next_layout(shape)),
            (output, &make_contiguous_layout(shape)),
        );
    }
    Ok(())
}

/// Gathers the rows `ids` of `x`, where a row index runs over the flattened `axes`.
fn gather_rows(
    cx: &mut LaunchContext,
    x: Value,
    axes: Range<usize>,
    ids: impl Iterator<Item = i64>,
) {
    let shape = cx.frame.shape(x);
    let block_count = shape[..axes.start].iter().product();
    let row_width: usize = shape[axes.end..].iter().product();
    let row_count = shape[axes].iter().product();
    let row_bytes = row_width * cx.frame.ty(x).dtype.size();
    let input = cx.read_operand(x);
    let output = cx.allocate_result(0);
    let ids: Vec<i64> = ids.collect();
    cx.state
        .session
        .gather(input, [block_count, row_count, row_bytes], &ids, output);
}

fn record_weighted_gather(cx: &mut LaunchContext, op: &WeightedGather) -> Result<()> {
    let shape = cx.frame.shape(op.x);
    let axis = normalize_axis(op.axis, shape.len())?;
    let sizes = [
        shape[..axis].iter().product(),
        shape[axis],
        shape[axis + 1..].iter().product(),
    ];
    let [sum_count, _] = get_matrix_shape(cx.frame.shape(op.index));
    let ids: Vec<i64> = cx.frame.ids(op.index).iter().collect();
    let operands = [cx.read_operand(op.x), cx.read_operand(op.weight)];
    let output = cx.allocate_result(0);
    cx.state
        .session
        .gather_weighted(operands, sizes, (&ids, sum_count), output);
    Ok(())
}

fn record_gather(cx: &mut LaunchContext, op: &Gather) -> Result<()> {
    let ids = cx.frame.ids(op.index);
    let axis = normalize_axis(op.axis, cx.frame.shape(op.x).len())?;
    let size = cx.frame.shape(op.x)[axis];

    gather_rows(
        cx,
        op.x,
        axis..axis + 1,
        ids.iter().map(|id| id.rem_euclid(size as i64)),
    );
    Ok(())
}

fn record_embedding(cx: &mut LaunchContext, op: &Embedding) -> Result<()> {
    let ids = cx.frame.ids(op.x);
    let row_count = cx.frame.shape(op.weight)[0];

    let padding_id = op.padding_idx.map(|id| id.rem_euclid(row_count as i64));
    let rows = ids
        .iter()
        .map(|id| if Some(id) == padding_id { -1 } else { id });
    gather_rows(cx, op.weight, 0..1, rows);
    Ok(())
}

fn record_pack_rows(cx: &mut LaunchContext, op: &PackRows) -> Result<()> {
    let frame = cx.frame;
    let padded_length = frame.shape(op.rows)[1];
    let positions = get_checked_positions(frame, op.positions, op.rows)?;
    let rows = list_source_rows(frame.shape(op.x), positions, padded_length);
    gather_rows(cx, op.x, 0..2, rows.map(|row| row as i64));
    Ok(())
}

fn record_unpack_rows(cx: &mut LaunchContext, op: &UnpackRows) -> Result<()> {
    let ids = cx.frame.ids(op.rows);

    gather_rows(cx, op.x, 0..1, ids.iter());
    Ok(())
}

fn record_viterbi(cx: &mut LaunchContext, op: &ViterbiDecode) -> Result<()> {
    let shape = cx.frame.shape(op.potentials);
    let lengths: Vec<i64> = cx.frame.ids(op.lengths).iter().collect();
    let validate = |has_nan| check_lengths(op, lengths.iter().copied(), shape[1], has_nan);
    let batch = Viterbi {
        potentials: cx.read_operand(op.potentials),
        transitions: cx.read_operand(op.transition_params),
        lengths: &lengths,
        step_count: shape[1],
        tag_count: shape[2],
        max_length: validate(false)?,
        has_start_and_stop: op.include_bos_eos_tag,
    };
    cx.results[1].resize(&[lengths.len(), batch.max_length])?;
    let scores = cx.allocate_result(0);
    let paths = cx.allocate_result(1);
    match cx
        .state
        .session
        .decode_viterbi(&batch, scores, paths)
        .map_err(convert_cuda_error)?
    {
        Some(ViterbiError::Potentials { sequence, step }) => Err(make_nan_error(sequence, step)),
        error => validate(error.is_some()).map(drop),
    }
}
