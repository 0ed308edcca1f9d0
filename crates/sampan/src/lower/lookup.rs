//! Ops that read rows by index. Their tables stay in the memory map.

use std::borrow::Cow;

use bytemuck::cast_slice;
use sampan_cpu::{AxisView, Buffer, Ids, Kernels, Lookup, Reduction};
use sampan_ir::ops::{
    Bitcast, Embedding, EnsureNonNegative, FusedEmbeddingEltwiseLayernorm, Gather, GatherNd,
    IndexWrite, Nonzero, OneHot, TakeAlongAxis, WeightedGather,
};
use sampan_ir::validate::check_indices;
use sampan_ir::{DType, Node, Op, Result, Sizes, normalize_axis};
use smallvec::SmallVec;

use super::dense::get_norm;
use super::packing::{gather_positions, get_checked_positions};
use super::reduction::convert_combiner;
use super::{
    LoweringContext, broadcast, dispatch_float, get_scratch_buffers, get_scratch_elements,
    make_kernel, view_along_axis,
};
use crate::exec::{Frame, Kernel};

pub fn select_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    Ok(match &node.op {
        Op::FusedEmbeddingEltwiseLayernorm(op) => {
            dispatch_float!(cx, op.embs[0], lower_fused_embedding(cx, op))
        }
        Op::Embedding(op) => Some(lower_embedding(cx, op)),
        Op::Gather(op) => Some(lower_gather(cx, op)),
        Op::GatherNd(op) => Some(lower_gather_nd(op)),
        Op::IndexWrite(op) if !op.accumulate || AxisView::supports(cx.program.ty(op.x).dtype) => {
            Some(lower_index_write(
                op,
                op.accumulate.then_some(Reduction::Sum),
            ))
        }
        Op::IndexCombine(op) if AxisView::supports(cx.program.ty(op.x).dtype) => {
            let write = IndexWrite::new(op.x, op.index, op.axis, op.value);
            convert_combiner(op.combiner)
                .map(|reduction| lower_index_write(&write, Some(reduction)))
        }
        Op::WeightedGather(op) => dispatch_float!(cx, op.x, lower_weighted_gather(op)),
        Op::Bitcast(Bitcast { x, .. }) | Op::EnsureNonNegative(EnsureNonNegative { x, .. }) => {
            Some(lower_copy(*x))
        }
        Op::TakeAlongAxis(op) => Some(lower_take_along_axis(op)),
        Op::Nonzero(op) if cx.program.ty(op.x).dtype == DType::Bool => Some(lower_nonzero(op)),
        Op::OneHot(op) => Some(lower_one_hot(op)),

        _ => None,
    })
}

/// Returns the ids of one table for the tokens that are computed.
pub fn get_token_ids<'a>(
    frame: &Frame<'a>,
    op: &FusedEmbeddingEltwiseLayernorm,
    table: usize,
    token_shape: &[usize],
    index_buffer: &mut Buffer,
    id_buffer: &'a mut Buffer,
) -> Result<Ids<'a>> {
    let ids = op.ids[table];

    let Some((positions, rows)) = op.positions.zip(op.rows) else {
        return Ok(cast_to_ids(
            frame.ids(ids),
            broadcast(frame, ids, token_shape, id_buffer)?,
        ));
    };
    let padded_ids = frame.get(ids);
    let positions = get_checked_positions(frame, positions, rows)?;
    let packed = get_scratch_elements(id_buffer, positions.len() * padded_ids.dtype().size())?;
    gather_positions(
        frame.cpu,
        padded_ids,
        positions,
        frame.shape(rows)[1],
        index_buffer,
        packed,
    )?;
    Ok(cast_to_ids(frame.ids(ids), packed))
}

fn lower_fused_embedding<T: Kernels>(
    cx: &mut LoweringContext,
    op: &FusedEmbeddingEltwiseLayernorm,
) -> Result<Kernel> {
    cx.unaligned.extend(
        op.embs
            .iter()
            .filter(|&&table| ![op.scale, op.bias].contains(&Some(table))),
    );
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let (out, sum) = outputs.results.split_at_mut(1);
        let (token_shape, width) = out[0].shape().split_at(out[0].shape().len() - 1);
        let ([index_buffer], scratch_buffers) =
            get_scratch_buffers(&mut outputs.scratch_pool, 1 + op.ids.len()).split_at_mut(1)
        else {
            unreachable!("it was split at 1")
        };
        let mut lookups = SmallVec::<Lookup, 8>::new();
        for (index, id_buffer) in scratch_buffers.iter_mut().enumerate() {
            lookups.push(Lookup {
                ids: get_token_ids(frame, &op, index, token_shape, index_buffer, id_buffer)?,
                table: frame.bytes(op.embs[index]),
                padding: op.padding_idx.get(index).copied().unwrap_or(-1),
            });
        }
        let norm = get_norm::<T>(frame, width[0], (op.scale, op.bias, op.epsilon));
        T::embed(
            frame.cpu,
            &lookups,
            norm,
            out[0].elements(),
            sum.first_mut().map(|sum| sum.elements()),
        );
        Ok(())
    }))
}

fn lower_embedding(cx: &mut LoweringContext, op: &Embedding) -> Kernel {
    let Embedding {
        x,
        weight,
        padding_idx,
    } = *op;
    if weight != x {
        cx.unaligned.push(weight);
    }
    make_kernel(move |frame, outputs| {
        let ids = frame.ids(x);
        let table = frame.get(weight);
        let rows = table.shape()[0];
        let row_bytes = table.shape()[1] * table.dtype().size();

        let zero_id = padding_idx.map(|padding| padding.rem_euclid(rows as i64));
        sampan_cpu::gather(
            frame.cpu,
            table.bytes(),
            [rows, row_bytes],
            ids,
            zero_id,
            outputs.results[0].bytes(),
        );
        Ok(())
    })
}

fn lower_gather(cx: &mut LoweringContext, op: &Gather) -> Kernel {
    let Gather { x, index, axis } = *op;
    if x != index {
        cx.unaligned.push(x);
    }
    make_kernel(move |frame, outputs| {
        let ids = frame.ids(index);
        let source = frame.get(x);
        let shape = &source.shape()[normalize_axis(axis, source.shape().len())?..];

        let row_bytes = shape[1..].iter().product::<usize>() * source.dtype().size();
        sampan_cpu::gather(
            frame.cpu,
            source.bytes(),
            [shape[0], row_bytes],
            ids,
            None,
            outputs.results[0].bytes(),
        );
        Ok(())
    })
}

fn lower_gather_nd(&GatherNd { x, index }: &GatherNd) -> Kernel {
    make_kernel(move |frame, outputs| {
        let source = frame.get(x);
        let ids = frame.ids(index);
        let (&depth, leading) = frame.shape(index).split_last().unwrap_or((&0, &[]));
        let (outer, inner) = source.shape().split_at(depth);
        let rows = get_scratch_elements::<i64>(
            &mut get_scratch_buffers(&mut outputs.scratch_pool, 1)[0],
            leading.iter().product(),
        )?;
        rows.fill(0);
        for (axis, &size) in outer.iter().enumerate() {
            let coordinates = (0..rows.len()).map(|row| ids.get(row * depth + axis));
            check_indices(index, coordinates.clone(), size)?;
            for (row, coordinate) in rows.iter_mut().zip(coordinates) {
                *row = (*row + i64::from(coordinate < 0)) * size as i64 + coordinate;
            }
        }
        let sizes = [
            outer.iter().product(),
            inner.iter().product::<usize>() * source.dtype().size(),
        ];
        sampan_cpu::gather(
            frame.cpu,
            source.bytes(),
            sizes,
            Ids::I64(rows),
            None,
            outputs.results[0].bytes(),
        );
        Ok(())
    })
}

fn lower_take_along_axis(&TakeAlongAxis { arr, indices, axis }: &TakeAlongAxis) -> Kernel {
    make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let scratch_buffers = get_scratch_buffers(&mut outputs.scratch_pool, 2).split_at_mut(1);
        let axis = normalize_axis(axis, out.shape().len())?;
        let mut shape = Sizes::from(out.shape());
        let count = std::mem::replace(&mut shape[axis], frame.shape(arr)[axis]);

        let ids = cast_to_ids(
            frame.ids(indices),
            broadcast(frame, indices, out.shape(), &mut scratch_buffers.0[0])?,
        );
        let x = view_along_axis(
            frame.get(arr).dtype(),
            &shape,
            axis,
            broadcast(frame, arr, &shape, &mut scratch_buffers.1[0])?,
        );
        sampan_cpu::take_along_axis(frame.cpu, x, ids, count, out.bytes());
        Ok(())
    })
}

/// Interprets `bytes` as ids with the integer width of `ids`.
fn cast_to_ids<'a>(ids: Ids, bytes: &'a [u8]) -> Ids<'a> {
    if let Ids::I32(_) = ids {
        Ids::I32(cast_slice(bytes))
    } else {
        Ids::I64(cast_slice(bytes))
    }
}

fn lower_copy(x: sampan_ir::Value) -> Kernel {
    make_kernel(move |frame, outputs| {
        outputs.results[0].bytes().copy_from_slice(frame.bytes(x));
        Ok(())
    })
}

fn lower_weighted_gather<T: Kernels>(op: &WeightedGather) -> Result<Kernel> {
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let shape = frame.shape(op.x);
        let axis = normalize_axis(op.axis, shape.len())?;
        let indices = match frame.ids(op.index) {
            Ids::I64(indices) => Cow::Borrowed(indices),
            narrow_indices => narrow_indices.iter().collect(),
        };
        let params = sampan_cpu::WeightedGather {
            x: frame.elements(op.x),
            row_count: shape[axis],
            width: shape[axis + 1..].iter().product(),
            indices: &indices,
            weights: frame.elements(op.weight),
            term_count: frame.shape(op.index).last().copied().unwrap_or(0),
        };
        T::gather_weighted(frame.cpu, &params, outputs.results[0].elements());
        Ok(())
    }))
}

/// With no `reduction`, a slice replaces the old one.
fn lower_index_write(
    &IndexWrite {
        x,
        index,
        axis,
        value,
        ..
    }: &IndexWrite,
    reduction: Option<Reduction>,
) -> Kernel {
    make_kernel(move |frame, outputs| {
        let x = frame.get(x);
        let ids = frame.ids(index);
        let mut slices = Sizes::from(x.shape());
        let axis = normalize_axis(axis, slices.len())?;
        slices[axis] = ids.count();
        let values = broadcast(
            frame,
            value,
            &slices,
            &mut get_scratch_buffers(&mut outputs.scratch_pool, 1)[0],
        )?;
        let x = view_along_axis(x.dtype(), x.shape(), axis, x.bytes());
        let out = outputs.results[0].bytes();
        match reduction {
            Some(reduction) => sampan_cpu::combine_rows(frame.cpu, reduction, x, ids, values, out),
            None => sampan_cpu::write_rows(frame.cpu, x, ids, values, out),
        }
        Ok(())
    })
}

fn lower_nonzero(&Nonzero { x }: &Nonzero) -> Kernel {
    make_kernel(move |frame, outputs| {
        let flags = frame.bytes(x);
        let shape = frame.shape(x);
        let out = &mut outputs.results[0];
        let count_nonzero =
            |run: &[u8]| usize::from(run.iter().map(|&flag| u8::from(flag != 0)).sum::<u8>());
        out.resize(&[flags.chunks(128).map(count_nonzero).sum(), shape.len()])?;
        sampan_cpu::nonzero(flags, shape, out.elements());
        Ok(())
    })
}

fn lower_one_hot(&OneHot { x, .. }: &OneHot) -> Kernel {
    make_kernel(move |frame, outputs| {
        let ids = frame.ids(x);
        let out = outputs.results[0].elements::<f32>();
        let classes = out.len() / ids.count();

        out.fill(0.0);
        for (id, row) in ids.iter().zip(out.chunks_exact_mut(classes)) {
            row[id as usize] = 1.0;
        }
        Ok(())
    })
}
