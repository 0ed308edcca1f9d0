//! The attention and feed-forward blocks of a transformer layer.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::attention::attention;
use crate::buffer::Scratch;
use crate::norm::layer_norm;
use crate::{
    Activation, AllocResult, Attention, Buffer, CpuContext, Epilogue, Float, Group, Ids, Linear,
    Mask, Matrix, Norm, Positions, Precision, Weights, gather,
};

/// The number of rows per thread that a feed-forward block processes at a time, so that their
/// hidden activations stay in the cache.
const ROWS_PER_THREAD: usize = 192;

/// Where a block normalises.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NormPosition {
    /// Before its layers.
    Before,
    /// After the residual sum.
    After,
    /// Nowhere.
    Absent,
}

/// The residual connection and the layer norm around a block.
#[derive(Clone, Copy)]
pub struct Residual<'a, T> {
    /// The block's layer norm.
    pub norm: Norm<'a, T>,
    /// Where the norm is applied.
    pub norm_position: NormPosition,
    /// Whether the block's input is added to its output.
    pub adds_input: bool,
}

/// The parameters of a feed-forward block.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct FeedForward<'a, T> {
    pub up_projection: Linear<'a, T>,
    pub down_projection: Linear<'a, T>,
    /// Whether the activation of the first half of the up projection multiplies the second half.
    pub is_gated: bool,
    pub residual: Residual<'a, T>,
}

/// The parameters of a self-attention block, and the layout of its rows.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct SelfAttention<'a, T> {
    /// Produces the concatenated queries, keys and values.
    pub qkv_projection: Linear<'a, T>,
    pub output: Linear<'a, T>,
    pub residual: Residual<'a, T>,
    pub heads: usize,
    pub scale: T,
    /// The precision of the attention itself. That of each layer is fixed when it is packed.
    pub precision: Precision,
    pub layout: AttentionLayout<'a, T>,
    pub positions: Option<Positions<'a, T>>,
}

/// The attention pattern over the rows of a block's input.
#[derive(Clone, Copy)]
pub struct AttentionLayout<'a, T> {
    /// The number of leading input rows that are keys.
    pub keys: usize,
    /// The indices of the input rows that are queries. `None` selects all rows.
    pub queries: Option<&'a [i64]>,
    /// The additive attention mask.
    pub mask: Option<Mask<'a, T>>,
    /// The attention groups, whose queries must cover each output row once, in order.
    pub groups: &'a [Group],
}

/// One caller's buffers for a block's intermediate results.
#[derive(Default)]
pub struct Workspace {
    normalised: Buffer,
    gathered: [Buffer; 2],
    projected: Buffer,
    context: Buffer,
}

impl Workspace {
    /// The total size of the buffers.
    pub fn count_bytes(&self) -> usize {
        let [first, second] = &self.gathered;
        let buffers = [
            &self.normalised,
            first,
            second,
            &self.projected,
            &self.context,
        ];
        buffers.iter().map(|buffer| buffer.bytes().len()).sum()
    }
}

/// Returns a row stride that avoids cache set conflicts between consecutive rows.
fn get_padded_stride<T>(width: usize) -> usize {
    if (width * size_of::<T>()).is_multiple_of(2048) {
        width + 64 / size_of::<T>()
    } else {
        width
    }
}

impl<T: Float> Residual<'_, T> {
    fn has_pre_norm(&self) -> bool {
        self.norm_position == NormPosition::Before
    }

    /// Returns the block's input: `x`, or its layer norm in `buffer`.
    fn apply_pre_norm<'a>(&self, cpu: CpuContext, x: &'a [T], buffer: &'a mut [T]) -> &'a [T] {
        if !self.has_pre_norm() {
            return x;
        }
        layer_norm(cpu, x, None, self.norm, buffer);
        buffer
    }

    /// Applies the block's last layer to `inner`, adds `x`, and normalises.
    fn apply_output_layer(
        &self,
        cpu: CpuContext,
        last: &Linear<T>,
        inner: Matrix<T>,
        x: &[T],
        out: &mut [T],
    ) -> AllocResult {
        let width = self.norm.width;
        last.apply(
            cpu,
            inner,
            self.adds_input.then(|| Matrix::new(x, inner.rows(), width)),
            0..width,
            out,
            width,
        )?;
        if self.norm_position == NormPosition::After {
            self.norm.apply_in_place(cpu, out);
        }
        Ok(())
    }
}

/// Replaces the first `width` elements of each row with their activation times the next `width`.
fn apply_gates<T: Float>(
    cpu: CpuContext,
    activation: Option<Activation>,
    rows: &mut [T],
    [width, stride]: [usize; 2],
) {
    if rows.is_empty() {
        return;
    }
    let epilogue = Epilogue {
        activation,
        ..Epilogue::default()
    };
    cpu.parallel_for_rows(rows, stride, 8, |_, rows| {
        with_simd!(cpu.isa, |simd| for row in rows.chunks_exact_mut(stride) {
            let (gates, values) = row.split_at_mut(width);
            epilogue.apply_after_bias(simd, 0, gates);
            gates
                .iter_mut()
                .zip(values)
                .for_each(|(gate, value)| *gate *= *value);
        });
    });
}

pub(crate) fn feed_forward<T: Float>(
    cpu: CpuContext,
    x: &[T],
    block: &FeedForward<T>,
    out: &mut [T],
) -> AllocResult {
    let FeedForward {
        up_projection,
        down_projection,
        is_gated,
        residual,
    } = block;
    let Some(rows @ 1..) = x.len().checked_div(residual.norm.width) else {
        return Ok(());
    };
    let inner = down_projection.weights.inputs();
    let stride = get_padded_stride::<T>(up_projection.weights.outputs());
    // Unpacked weights are packed again for each batch of rows, so they get larger batches.
    let max_rows = ROWS_PER_THREAD
        * cpu.threads
        * if let Weights::Packed(_) = up_projection.weights {
            1
        } else {
            4
        };
    let step = rows.div_ceil(rows.div_ceil(max_rows)) * residual.norm.width;
    let mut normalised = Scratch::new();
    let mut hidden = Scratch::new();
    for (x, out) in x.chunks(step).zip(out.chunks_mut(step)) {
        let width = residual.norm.width;
        let buffer = normalised.elements(if residual.has_pre_norm() { x.len() } else { 0 })?;
        let input = Matrix::new(
            residual.apply_pre_norm(cpu, x, buffer),
            x.len() / width,
            width,
        );
        let hidden = hidden.elements(input.rows() * stride)?;
        if *is_gated {
            let linear = Linear {
                activation: None,
                ..*up_projection
            };
            linear.apply(cpu, input, None, 0..2 * inner, hidden, stride)?;
            apply_gates(cpu, up_projection.activation, hidden, [inner, stride]);
        } else {
            up_projection.apply(cpu, input, None, 0..inner, hidden, stride)?;
        }
        residual.apply_output_layer(
            cpu,
            down_projection,
            Matrix::with_stride(hidden, input.rows(), inner, stride),
            x,
            out,
        )?;
    }
    Ok(())
}

pub(crate) fn self_attention<T: Float>(
    cpu: CpuContext,
    x: &[T],
    block: &SelfAttention<T>,
    workspace: &mut Workspace,
    out: &mut [T],
) -> AllocResult {
    let SelfAttention {
        qkv_projection,
        output,
        residual,
        heads,
        scale,
        precision,
        layout,
        positions,
    } = *block;
    let AttentionLayout {
        keys,
        queries,
        mask,
        groups,
    } = layout;
    let width = residual.norm.width;
    let Some(rows @ 1..) = out.len().checked_div(width) else {
        return Ok(());
    };
    let Workspace {
        normalised,
        gathered: [gathered_x, gathered_input],
        projected,
        context,
    } = workspace;
    let inner = output.weights.inputs();
    let stride = get_padded_stride::<T>(qkv_projection.weights.outputs());
    // If the queries are different rows from the keys, they are stored after them.
    let first_query = if queries.is_some() { keys } else { 0 };

    let normalised = normalised.elements(if residual.has_pre_norm() { x.len() } else { 0 })?;
    let input = residual.apply_pre_norm(cpu, x, normalised);
    let (x, query_input) = match queries {
        Some(queries) if residual.has_pre_norm() => (
            gather_rows(cpu, x, width, queries, gathered_x)?,
            gather_rows(cpu, input, width, queries, gathered_input)?,
        ),
        Some(queries) => {
            gather_rows(cpu, x, width, queries, gathered_x).map(|gathered| (gathered, gathered))?
        }
        None => (x, &input[keys * width..]),
    };

    let projected = projected.elements((first_query + rows) * stride)?;
    let (key_rows, query_rows) = projected.split_at_mut(keys * stride);
    let columns = if queries.is_some() { inner } else { 0 }..3 * inner;
    qkv_projection.apply(
        cpu,
        Matrix::new(input, keys, width),
        None,
        columns,
        key_rows,
        stride,
    )?;
    qkv_projection.apply(
        cpu,
        Matrix::new(query_input, query_input.len() / width, width),
        None,
        0..inner,
        query_rows,
        stride,
    )?;

    if let Some(positions) = positions {
        let head_width = inner / heads;
        positions.rotate(
            cpu,
            &mut projected[..keys * stride],
            positions.key_steps,
            inner..2 * inner,
            head_width,
        );
        positions.rotate(
            cpu,
            &mut projected[first_query * stride..],
            positions.query_steps,
            0..inner,
            head_width,
        );
    }

    let part = |start: usize, rows| {
        Matrix::with_stride(
            projected.get(start..).unwrap_or_default(),
            rows,
            inner,
            stride,
        )
    };
    let query = part(first_query * stride, rows);
    let key = part(inner, keys);
    let value = part(2 * inner, keys);
    let context = context.elements(rows * inner)?;
    attention(
        cpu,
        &Attention {
            query,
            key,
            value,
            heads,
            scale,
            mask,
            groups,
            dropout: None,
            precision,
            positions,
        },
        context,
    )?;
    residual.apply_output_layer(cpu, &output, Matrix::new(context, rows, inner), x, out)?;
    Ok(())
}

/// Copies the listed rows of `x` to `scratch_buffer`.
pub fn gather_rows<'a, T: Float>(
    cpu: CpuContext,
    x: &[T],
    width: usize,
    rows: &[i64],
    scratch_buffer: &'a mut Buffer,
) -> AllocResult<&'a [T]> {
    let out = scratch_buffer.elements::<T>(rows.len() * width)?;
    gather(
        cpu,
        cast_slice(x),
        [x.len() / width, width * size_of::<T>()],
        Ids::I64(rows),
        None,
        cast_slice_mut(out),
    );
    Ok(out)
}
