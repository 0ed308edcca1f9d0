//! Ops that combine the elements along an axis.

use sampan_cpu::{AxisView, Ids, Kernels, Reduction, Viterbi};
use sampan_ir::limits::check_available_memory;
use sampan_ir::ops::{Accumulate, Fft, Softmax, Topk, ViterbiDecode};
use sampan_ir::validate::{check_lengths, make_nan_error};
use sampan_ir::{
    Combiner, DType, InferenceContext, Node, Op, Program, Result, Value, get_axis_mask,
    normalize_axis,
};

use super::{LoweringContext, dispatch_float};
use crate::exec::{Frame, Kernel};

pub fn select_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    Ok(match &node.op {
        Op::ViterbiDecode(op) => dispatch_float!(cx, op.potentials, lower_viterbi(op)),
        Op::Softmax(op) => dispatch_float!(cx, op.x, lower_softmax(op)),
        Op::Accumulate(op) if op.combiner == Combiner::LogAddExp => {
            dispatch_float!(cx, op.x, lower_log_sum(op))
        }
        Op::Fft(op) => Some(lower_fft(op)),
        _ => lower_reduction(cx.program, node),
    })
}

/// Returns the element count of `axes`, which legalisation has made adjacent, and that of the
/// following axes.
pub fn get_reduction_sizes(shape: &[usize], axes: &[i64]) -> Result<[usize; 2]> {
    let reduced = get_axis_mask(axes, shape.len())?;
    let sizes = || shape.iter().zip(&reduced);
    let length = sizes()
        .filter(|(_, reduced)| **reduced)
        .map(|(size, _)| size)
        .product();
    let inner = sizes()
        .rev()
        .take_while(|(_, reduced)| !**reduced)
        .map(|(size, _)| size)
        .product();
    Ok([length, inner])
}

fn view_axes<'a>(frame: &Frame<'a>, x: Value, axes: &[i64]) -> Result<AxisView<'a>> {
    let x = frame.get(x);
    let [length, inner] = get_reduction_sizes(x.shape(), axes)?;
    Ok(AxisView {
        dtype: x.dtype(),
        data: x.bytes(),
        length,
        inner,
    })
}

fn reduce(reduction: Reduction, x: Value, axes: Vec<i64>, averages: bool) -> Kernel {
    super::make_kernel(move |frame, outputs| {
        let x = view_axes(frame, x, &axes)?;
        let out = &mut outputs.results[0];
        sampan_cpu::reduce(frame.cpu, reduction, x, out.bytes())?;
        match x.dtype {
            sampan_cpu::DType::F32 if averages => out
                .elements::<f32>()
                .iter_mut()
                .for_each(|sum| *sum /= x.length as f32),
            sampan_cpu::DType::F64 if averages => out
                .elements::<f64>()
                .iter_mut()
                .for_each(|sum| *sum /= x.length as f64),
            _ => {}
        }
        Ok(())
    })
}

fn lower_argmax(smallest: bool, x: Value, axis: Option<i64>) -> Kernel {
    super::make_kernel(move |frame, outputs| {
        sampan_cpu::argmax(
            frame.cpu,
            smallest,
            view_axes(frame, x, axis.as_slice())?,
            outputs.results[0].elements(),
        )?;
        Ok(())
    })
}

fn lower_topk(
    Topk {
        x, axis, largest, ..
    }: Topk,
) -> Kernel {
    super::make_kernel(move |frame, outputs| {
        let view = view_axes(frame, x, &[axis])?;
        let (values, indices) = outputs.results.split_at_mut(1);
        let count = indices[0].shape()[normalize_axis(axis, indices[0].shape().len())?];
        sampan_cpu::compute_topk_indices(frame.cpu, view, count, largest, indices[0].elements())?;
        sampan_cpu::take_along_axis(
            frame.cpu,
            view,
            Ids::I64(indices[0].elements()),
            count,
            values[0].bytes(),
        );
        Ok(())
    })
}

fn lower_reduction(program: &Program, node: &Node) -> Option<Kernel> {
    let &x = node
        .op
        .operands()
        .first()
        .filter(|&&x| AxisView::supports(program.ty(x).dtype))?;
    Some(match node.op.clone() {
        Op::Sum(op) => reduce(Reduction::Sum, x, op.axis, false),
        Op::Mean(op) => reduce(Reduction::Sum, x, op.axis, true),
        Op::Prod(op) => reduce(Reduction::Product, x, op.axis, false),
        Op::Topk(op) => lower_topk(op),
        Op::Max(op) => reduce(Reduction::Max, x, op.axis, false),
        Op::Min(op) => reduce(Reduction::Min, x, op.axis, false),
        Op::Argmax(op) if op.dtype == DType::I64 => lower_argmax(false, x, op.axis),
        Op::Argmin(op) if op.dtype == DType::I64 => lower_argmax(true, x, op.axis),
        Op::Cumsum(op) => lower_prefix_reduction(Reduction::Sum, x, op.axis),
        Op::Accumulate(op) => {
            lower_prefix_reduction(convert_combiner(op.combiner)?, x, Some(op.axis))
        }
        Op::Searchsorted(op) => super::make_kernel(move |frame, outputs| {
            let sorted = view_axes(frame, x, &[-1])?;
            sampan_cpu::search_sorted(
                frame.cpu,
                sorted,
                frame.bytes(op.values),
                op.right,
                outputs.results[0].elements(),
            );
            Ok(())
        }),
        _ => return None,
    })
}

pub fn convert_combiner(combiner: Combiner) -> Option<Reduction> {
    match combiner {
        Combiner::Product => Some(Reduction::Product),
        Combiner::Max => Some(Reduction::Max),
        Combiner::Min => Some(Reduction::Min),
        Combiner::LogAddExp => None,
    }
}

fn lower_prefix_reduction(reduction: Reduction, x: Value, axis: Option<i64>) -> Kernel {
    super::make_kernel(move |frame, outputs| {
        let x = view_axes(frame, x, axis.as_slice())?;
        sampan_cpu::accumulate(frame.cpu, reduction, x, outputs.results[0].bytes());
        Ok(())
    })
}

fn lower_log_sum<T: Kernels>(&Accumulate { x, axis, .. }: &Accumulate) -> Result<Kernel> {
    Ok(super::make_kernel(move |frame, outputs| {
        T::accumulate_log_sum(
            frame.cpu,
            view_axes(frame, x, &[axis])?,
            outputs.results[0].elements(),
        );
        Ok(())
    }))
}

fn lower_fft(&Fft { x, axis }: &Fft) -> Kernel {
    // Bluestein's algorithm for prime lengths needs tables and scratch of several lines.
    const SCRATCH_BYTES_PER_ELEMENT: usize = 256;
    super::make_kernel(move |frame, outputs| {
        let sizes = get_reduction_sizes(frame.shape(x), &[axis])?;
        let output = &mut outputs.results[0];
        check_available_memory(sizes[0].saturating_mul(SCRATCH_BYTES_PER_ELEMENT))?;
        if frame.ty(x).dtype == DType::C64 {
            sampan_cpu::transform_fourier::<f32>(
                frame.cpu,
                frame.elements(x),
                sizes,
                output.elements(),
            );
        } else {
            sampan_cpu::transform_fourier::<f64>(
                frame.cpu,
                frame.elements(x),
                sizes,
                output.elements(),
            );
        }
        Ok(())
    })
}

fn lower_softmax<T: Kernels>(&Softmax { x, .. }: &Softmax) -> Result<Kernel> {
    Ok(super::make_kernel(move |frame, outputs| {
        T::softmax(
            frame.cpu,
            frame.elements(x),
            *frame.shape(x).last().unwrap_or(&1),
            outputs.results[0].elements(),
        );
        Ok(())
    }))
}

/// Validates the operands of a CRF, and returns them with the maximum length.
pub fn get_crf_operands<'a, T: Kernels>(
    frame: &Frame<'a>,
    op: &ViterbiDecode,
) -> Result<(Viterbi<'a, T>, usize)> {
    let shape = frame.shape(op.potentials);
    let lengths = frame.ids(op.lengths);
    let potentials = frame.elements::<T>(op.potentials);
    let transitions = frame.elements::<T>(op.transition_params);
    let has_nan = transitions
        .iter()
        .fold(false, |found, score| found | score.is_nan());
    let steps = shape[1];
    let tags = shape[2];
    let start_and_stop = op.include_bos_eos_tag;
    Ok((
        Viterbi {
            potentials,
            transitions,
            lengths,
            steps,
            tags,
            start_and_stop,
        },
        check_lengths(op, lengths.iter(), steps, has_nan)?,
    ))
}

fn lower_viterbi<T: Kernels>(op: &ViterbiDecode) -> Result<Kernel> {
    let op = op.clone();
    Ok(super::make_kernel(move |frame, outputs| {
        let (params, width) = get_crf_operands::<T>(frame, &op)?;
        let (scores, paths) = outputs.results.split_at_mut(1);
        paths[0].resize(&[params.lengths.count(), width])?;
        match T::viterbi(
            frame.cpu,
            &params,
            scores[0].elements(),
            paths[0].elements(),
        )? {
            Some((sequence, step)) => Err(make_nan_error(sequence, step)),
            None => Ok(()),
        }
    }))
}
