//! Attention and the transformer blocks.

use sampan_cpu::{
    Attention, AttentionLayout, Buffer, Dropout, FeedForward, Group, Ids, Kernels, Mask, Matrix,
    NormPosition, Positions, Precision, Residual, SelfAttention,
};
use sampan_ir::ops::{self, FusedAttentionBlock, FusedFeedforwardBlock, ScaledDotProductAttention};
use sampan_ir::validate::check_rows;
use sampan_ir::{InferenceContext, Node, Op, Result, Value, require};

use super::dense::{DenseLayer, get_norm};
use super::packing::{get_checked_positions, get_mask_sizes, list_source_rows};
use super::{
    LoweringContext, broadcast, dispatch_float, get_scratch_buffers, get_scratch_elements,
    make_kernel,
};
use crate::exec::{Frame, Kernel, Outputs};

pub fn select_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    Ok(match &node.op {
        Op::FusedFeedforwardBlock(op) => dispatch_float!(cx, op.x, lower_feed_forward(cx, op)),
        Op::FusedAttentionBlock(op) => dispatch_float!(cx, op.x, lower_self_attention(cx, op)),
        Op::ScaledDotProductAttention(op) => {
            dispatch_float!(cx, op.query, lower_attention(op, cx.precision))
        }
        Op::SelfAttention(op) => dispatch_float!(cx, op.qkv, lower_qkv_attention(op, None)),
        Op::SelfAttentionGrad(op) => {
            dispatch_float!(
                cx,
                op.qkv,
                lower_qkv_attention(&op.forward(), Some(op.grad))
            )
        }

        _ => None,
    })
}

fn get_norm_position(has_norm: bool, is_pre_norm: bool) -> NormPosition {
    match (has_norm, is_pre_norm) {
        (false, _) => NormPosition::Absent,
        (true, true) => NormPosition::Before,
        (true, false) => NormPosition::After,
    }
}

fn lower_feed_forward<T: Kernels>(
    cx: &mut LoweringContext,
    op: &FusedFeedforwardBlock,
) -> Result<Kernel> {
    let expand = DenseLayer::<T>::new(
        cx,
        op.linear1_weight,
        false,
        op.linear1_bias,
        Some(op.activation),
    )?;
    let contract = DenseLayer::new(cx, op.linear2_weight, false, op.linear2_bias, None)?;
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let norm = get_norm(frame, frame.shape(op.linear1_weight)[0], op.norm());
        let residual = Residual {
            norm,
            norm_position: get_norm_position(true, op.pre_layer_norm),
            adds_input: op.add_residual,
        };
        let block = FeedForward {
            up_projection: expand.bind(frame),
            down_projection: contract.bind(frame),
            is_gated: op.gated,
            residual,
        };
        T::feed_forward(
            frame.cpu,
            frame.elements(op.x),
            &block,
            outputs.results[0].elements(),
        )?;
        Ok(())
    }))
}

/// A mask that broadcasts to `[batch, heads, queries, keys]`, and its stride over the batch.
pub fn get_mask<'a, T: Kernels>(
    frame: &Frame<'a>,
    mask: Option<Value>,
) -> (Option<Mask<'a, T>>, usize) {
    let Some(mask) = mask else { return (None, 0) };
    let mut strides = [0; 4];
    let mut contiguous_stride = 1;
    for (stride, &size) in strides.iter_mut().rev().zip(frame.shape(mask).iter().rev()) {
        *stride = if size == 1 { 0 } else { contiguous_stride };
        contiguous_stride *= size;
    }
    let [batch_stride, head_stride, query_stride, key_stride] = strides;
    (
        Some(Mask {
            data: frame.elements(mask),
            head_stride,
            query_stride,
            varies_by_key: key_stride != 0,
        }),
        batch_stride,
    )
}

pub fn resolve_scale<T: Kernels>(scale: Option<f64>, width: usize) -> T {
    T::of(scale.unwrap_or((width as f64).sqrt().recip()))
}

/// The shapes that the queries, keys and values broadcast to. Each keeps its own batch size.
pub fn get_operand_shapes(
    frame: &Frame,
    op: &ScaledDotProductAttention,
    output_shape: &[usize],
) -> [[usize; 4]; 3] {
    let [query, key, value] = [op.query, op.key, op.value].map(|operand| frame.shape(operand));
    let query_count = output_shape[1];
    let head_count = output_shape[2];
    [
        [query[0], query_count, head_count, query[3]],
        [key[0], value[1], head_count, key[3]],
        [value[0], value[1], head_count, value[3]],
    ]
}

/// Lists the query, key and value rows of each sequence of the result.
pub fn list_groups(
    [query, key, value]: [[usize; 4]; 3],
    batch: usize,
    mask_stride: usize,
) -> impl Iterator<Item = Group> {
    let rows = |shape: [usize; 4], sequence: usize| {
        let start = sequence % shape[0] * shape[1];
        start..start + shape[1]
    };
    (0..batch).map(move |sequence| Group {
        queries: rows(query, sequence),
        keys: rows(key, sequence),
        first_value: rows(value, sequence).start,
        mask_start: sequence * mask_stride,
    })
}

fn lower_attention<T: Kernels>(
    op: &ScaledDotProductAttention,
    precision: Precision,
) -> Result<Kernel> {
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let (mask, mask_stride) = get_mask(frame, op.attn_mask);
        outputs.groups.clear();
        let shapes = get_operand_shapes(frame, &op, out.shape());
        outputs
            .groups
            .extend(list_groups(shapes, out.shape()[0], mask_stride));
        let (buffers, _) = get_scratch_buffers(&mut outputs.scratch_pool, 3)
            .split_first_chunk_mut()
            .expect("there are three");
        let [query_buffer, key_buffer, value_buffer] = buffers;
        let read_matrix = |operand, shape: [usize; 4], buffer| {
            let bytes = broadcast(frame, operand, &shape, buffer);
            bytes.map(|bytes| {
                Matrix::new(
                    bytemuck::try_cast_slice(bytes).unwrap_or_default(),
                    shape[0] * shape[1],
                    shape[2] * shape[3],
                )
            })
        };
        let query = read_matrix(op.query, shapes[0], query_buffer)?;
        let key = read_matrix(op.key, shapes[1], key_buffer)?;
        let value = read_matrix(op.value, shapes[2], value_buffer)?;
        let heads = out.shape()[2];
        let scale = resolve_scale::<T>(op.scale, frame.shape(op.query)[3]);
        T::attention(
            frame.cpu,
            &Attention {
                query,
                key,
                value,
                heads,
                scale,
                mask,
                groups: &outputs.groups,
                dropout: None,
                precision,
                positions: None,
            },
            out.elements(),
        )?;
        Ok(())
    }))
}

fn lower_self_attention<T: Kernels>(
    cx: &mut LoweringContext,
    op: &FusedAttentionBlock,
) -> Result<Kernel> {
    let project = DenseLayer::<T>::new(cx, op.qkv_weight, !op.transpose_qkv_wb, op.qkv_bias, None)?;
    let output = DenseLayer::new(cx, op.linear_weight, false, op.linear_bias, None)?;
    let precision = cx.precision;
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let groups = &mut outputs.groups;
        let (step_buffer, scratch_pool) = get_scratch_buffers(&mut outputs.scratch_pool, 3)
            .split_first_mut()
            .expect("there are three");
        groups.clear();
        let (x, layout) = match (op.keys, op.positions, op.rows) {
            (Some(keys), Some(positions), Some(rows)) => (
                frame.bytes(op.x),
                get_unpadded_layout(
                    frame,
                    op.x,
                    op.attn_mask,
                    [keys, positions, rows],
                    groups,
                    scratch_pool,
                )?,
            ),
            _ => (
                broadcast(frame, op.x, out.shape(), &mut scratch_pool[0])?,
                get_padded_layout(frame, op.attn_mask, out.shape(), groups),
            ),
        };
        let (heads, width) = op.heads(frame.ty(op.qkv_weight))?;
        let [heads, width] = [heads, width].map(|dim| dim.as_static().unwrap_or_default() as usize);
        let norm = get_norm(frame, frame.shape(op.linear_weight)[1], op.norm());
        let block = SelfAttention {
            qkv_projection: project.bind(frame),
            output: output.bind(frame),
            residual: Residual {
                norm,
                norm_position: get_norm_position(op.has_norm, op.pre_layer_norm),
                adds_input: op.add_residual,
            },
            scale: resolve_scale(op.scale, width),
            heads,
            precision,
            layout,
            positions: op
                .is_positional()
                .then(|| bind_positions(frame, &op, out.shape(), step_buffer))
                .transpose()?,
        };
        let x = bytemuck::try_cast_slice(x).unwrap_or_default();
        T::self_attention(frame.cpu, x, &block, &mut outputs.workspace, out.elements())
            .map_err(Into::into)
    }))
}

/// Reads the position tables, and finds the step of each key and query.
fn bind_positions<'a, T: Kernels>(
    frame: &Frame<'a>,
    op: &FusedAttentionBlock,
    output_shape: &[usize],
    buffer: &'a mut Buffer,
) -> Result<Positions<'a, T>> {
    let length = op.rows.map_or(output_shape[1], |rows| frame.shape(rows)[1]);
    let (key_steps, query_steps) = if let Some((keys, positions)) = op.keys.zip(op.positions) {
        let [keys, positions] = [keys, positions].map(|value| frame.elements::<i64>(value));
        let steps = get_scratch_elements::<usize>(buffer, keys.len() + positions.len())?;
        for (step, &position) in steps.iter_mut().zip(keys.iter().chain(positions)) {
            *step = position as usize % length;
        }
        steps.split_at(keys.len())
    } else {
        let steps = get_scratch_elements::<usize>(buffer, output_shape[0] * length)?;
        for (position, step) in steps.iter_mut().enumerate() {
            *step = position % length;
        }
        (&*steps, &*steps)
    };
    let read_matrix = |table| Matrix::new(frame.elements(table), 2 * length, frame.shape(table)[1]);
    Ok(Positions {
        length,
        key_steps,
        query_steps,
        rotary: op.rotary.map(|table| frame.elements(table)),
        window: usize::try_from(op.window)
            .ok()
            .map(|window| window.min(length)),
        bias: op.relative_bias.map(|table| frame.elements(table)),
        relative_keys: op.relative_keys.map(read_matrix),
        relative_queries: op.relative_queries.map(read_matrix),
    })
}

/// Attention over concatenated queries, keys and values or, given `grad`, its gradient.
fn lower_qkv_attention<T: Kernels>(op: &ops::SelfAttention, grad: Option<Value>) -> Result<Kernel> {
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        run_qkv_attention::<T>(frame, &op, grad, outputs)
    }))
}

fn run_qkv_attention<T: Kernels>(
    frame: &Frame,
    op: &ops::SelfAttention,
    grad: Option<Value>,
    outputs: &mut Outputs,
) -> Result<()> {
    let out = outputs.results[0].elements::<T>();
    let groups = &mut outputs.groups;
    let ([gathered, query_grad], scratch_pool) = get_scratch_buffers(&mut outputs.scratch_pool, 4)
        .split_first_chunk_mut()
        .expect("there are four");
    let qkv = frame.elements::<T>(op.qkv);
    let shape = frame.shape(op.qkv);
    let stride = shape[shape.len() - 1];
    let heads = frame.get(op.num_heads).get(0).to_int() as usize;
    groups.clear();
    let AttentionLayout {
        queries,
        mask,
        groups,
        ..
    } = match (op.keys, op.positions, op.rows) {
        (Some(keys), Some(positions), Some(rows)) => get_unpadded_layout(
            frame,
            op.qkv,
            op.attn_mask,
            [keys, positions, rows],
            groups,
            scratch_pool,
        )?,
        _ => get_padded_layout(frame, op.attn_mask, shape, groups),
    };
    let query_rows = match queries {
        Some(rows) => sampan_cpu::gather_rows(frame.cpu, qkv, stride, rows, gathered)?,
        None => qkv,
    };
    let inner = stride / 3;
    let count = query_rows.len() / stride;
    let [query, key, value] =
        [(query_rows, 0), (qkv, inner), (qkv, 2 * inner)].map(|(rows, start)| {
            Matrix::with_stride(&rows[start..], rows.len() / stride, inner, stride)
        });
    let dropout = op.seed.map(|seed| Dropout {
        rate: op.dropout_rate,
        seed: frame.ids(seed).get(0) as u64,
    });
    let attention = Attention {
        query,
        key,
        value,
        heads,
        scale: resolve_scale(op.scale, inner / heads),
        mask,
        groups,
        dropout,
        // The gradient recomputes these weights in the operands' own dtype.
        precision: Precision::Exact,
        positions: None,
    };
    let Some(grad) = grad else {
        T::attention(frame.cpu, &attention, out)?;
        return Ok(());
    };
    let query_grad = get_scratch_elements(query_grad, count * inner)?;
    T::attention_grad(
        frame.cpu,
        &attention,
        Matrix::new(frame.elements(grad), count, inner),
        query_grad,
        out,
    )?;
    for (index, terms) in query_grad.chunks_exact(inner).enumerate() {
        let row = queries.map_or(index, |rows| rows[index] as usize);
        for (sum, &term) in out[row * stride..].iter_mut().zip(terms) {
            *sum += term;
        }
    }
    Ok(())
}

pub fn get_padded_layout<'a, T: Kernels>(
    frame: &Frame<'a>,
    attn_mask: Option<Value>,
    shape: &[usize],
    groups: &'a mut Vec<Group>,
) -> AttentionLayout<'a, T> {
    let (mask, mask_stride) = get_mask(frame, attn_mask);
    let length = shape[1];
    groups.extend((0..shape[0]).map(|sequence| {
        let rows = sequence * length..(sequence + 1) * length;
        Group {
            queries: rows.clone(),
            first_value: rows.start,
            keys: rows,
            mask_start: sequence * mask_stride,
        }
    }));
    AttentionLayout {
        keys: shape[0] * length,
        queries: None,
        mask,
        groups,
    }
}

pub fn get_unpadded_layout<'a, T: Kernels>(
    frame: &Frame<'a>,
    x: Value,
    attn_mask: Option<Value>,
    [keys, positions, rows]: [Value; 3],
    groups: &'a mut Vec<Group>,
    scratch_pool: &'a mut [Buffer],
) -> Result<AttentionLayout<'a, T>> {
    let count = frame.shape(x)[0];
    let length = frame.shape(rows)[1] as i64;
    let position_rows = frame.elements::<i64>(rows);
    let keys = get_checked_positions(frame, keys, rows)?;
    let positions = get_checked_positions(frame, positions, rows)?;
    let are_keys_first = keys.len() <= count
        && keys.is_sorted()
        && (0..)
            .zip(keys)
            .all(|(row, &key)| position_rows[key as usize] == row);
    require!(
        are_keys_first,
        "`keys` must list the first rows of `x`, in order"
    );

    let (query_buffer, bias_buffer) = scratch_pool.split_at_mut(1);
    let queries = get_scratch_elements::<i64>(&mut query_buffer[0], positions.len())?;
    for (row, &position) in queries.iter_mut().zip(positions) {
        *row = position_rows[position as usize];
    }
    check_rows(
        rows,
        Ids::I64(queries).list_extremes(frame.cpu),
        0..count as i64,
    )?;
    let mut first = 0;
    while let Some(position) = positions.get(first) {
        let sequence = position / length * length..(position / length + 1) * length;
        let run_length = positions[first..]
            .iter()
            .take_while(|&position| sequence.contains(position))
            .count();
        let [start, end] =
            [sequence.start, sequence.end].map(|bound| keys.partition_point(|&key| key < bound));
        groups.push(Group {
            queries: first..first + run_length,
            keys: start..end,
            first_value: start,
            mask_start: start,
        });
        first += run_length;
    }

    let mut mask = None;
    if let Some(padded_mask) = attn_mask {
        let sizes = get_mask_sizes(frame.shape(padded_mask));
        let biases = frame.elements::<T>(padded_mask);
        let data = get_scratch_elements::<T>(&mut bias_buffer[0], keys.len())?;
        for (bias, row) in data
            .iter_mut()
            .zip(list_source_rows(&sizes, keys, length as usize))
        {
            *bias = biases[row];
        }
        // After padding removal, a padding mask is usually all zeros.
        let has_nonzero = data.iter().any(|bias| !bias.is_zero());
        mask = has_nonzero.then_some(Mask {
            data,
            head_stride: 0,
            query_stride: 0,
            varies_by_key: true,
        });
    }
    let is_every_row = queries.iter().copied().eq(0..count as i64);
    Ok(AttentionLayout {
        keys: keys.len(),
        queries: (!is_every_row).then_some(queries),
        mask,
        groups,
    })
}
