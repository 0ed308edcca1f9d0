//! Matrix products, norms, attention and the transformer blocks.

use sampan_cpu::{AttentionLayout, Group, Ids};
use sampan_cuda::{
    Attention, AttentionTiles, DeviceSlice, GemmShape, HeadMatrix, Mask, Matrix, Norm, NormInput,
    TransformerBlock,
};
use sampan_ir::ops::{
    FusedAttentionBlock, FusedEmbeddingEltwiseLayernorm, FusedFeedforwardBlock, Linear, Matmul,
    ScaledDotProductAttention,
};
use sampan_ir::{InferenceContext, Op, Result, Value};

use super::launch_context::{LaunchContext, LaunchFn, get_matrix_shape, make_launch_fn};
use super::state::TilesKey;
use crate::lower::encoder::{
    get_mask, get_operand_shapes, get_padded_layout, get_unpadded_layout, list_groups,
    resolve_scale,
};
use crate::lower::{get_scratch_buffers, lookup::get_token_ids};

impl LaunchContext<'_> {
    fn read_norm(
        &mut self,
        width: usize,
        (scale, bias, epsilon): (Option<Value>, Option<Value>, f64),
    ) -> Norm {
        Norm {
            width,
            scale: self.read_matrix(scale),
            bias: self.read_matrix(bias),
            epsilon,
        }
    }

    /// Writes the first result and, if there is a second, the sum before it is normalised.
    fn normalize(&mut self, input: NormInput, norm: Norm) {
        let row_count = self.get_result_shape().iter().product::<usize>() / norm.width;
        let mut sum_output = Matrix::default();
        if self.results.len() > 1 {
            sum_output = Matrix::new(self.allocate_result(1), norm.width);
        }
        let destination = self.get_destination();
        self.state
            .session
            .normalize(row_count, input, &norm, destination, sum_output);
    }

    fn make_tiles(
        &mut self,
        groups: &[Group],
        queries: Option<&[i64]>,
        mask: Option<(DeviceSlice, sampan_cpu::Mask<f32>)>,
    ) -> AttentionTiles {
        let mask = mask.map(|(data, layout)| Mask {
            data,
            strides: [
                layout.head_stride,
                layout.query_stride,
                layout.varies_by_key.into(),
            ],
        });
        self.state
            .session
            .make_tiles(groups, queries, mask.unwrap_or_default())
    }
}

/// `op` must have a float32 result.
pub fn select_launch_fn(op: &Op) -> Option<LaunchFn> {
    match op.clone() {
        _ if crate::kernel_support::is_cpu_only_block(op) => None,
        Op::Linear(op) => make_launch_fn(move |cx| record_linear(cx, &op)),
        Op::Matmul(op) => make_launch_fn(move |cx| record_matmul(cx, &op)),
        Op::LayerNorm(op) => make_launch_fn(move |cx| {
            let width = cx
                .get_result_shape()
                .iter()
                .rev()
                .take(op.normalized_shape.len())
                .product();
            let input = Matrix::new(cx.read_operand(op.x), width);
            let norm = cx.read_norm(width, (op.weight, op.bias, op.epsilon));
            cx.normalize(
                NormInput {
                    input,
                    ..NormInput::default()
                },
                norm,
            );
            Ok(())
        }),
        Op::FusedResidualLayerNorm(op) => make_launch_fn(move |cx| {
            let shape = cx.get_result_shape();
            let width = get_matrix_shape(&shape)[1];
            let mut sum = NormInput {
                input: Matrix::new(cx.read_broadcast(op.x, &shape, 0), width),
                ..NormInput::default()
            };
            sum.residual.matrix = Matrix::new(cx.read_broadcast(op.residual, &shape, 1), width);
            let norm = cx.read_norm(width, (op.weight, op.bias, op.epsilon));
            cx.normalize(sum, norm);
            Ok(())
        }),
        Op::FusedEmbeddingEltwiseLayernorm(op) => {
            make_launch_fn(move |cx| record_embedding(cx, &op))
        }
        Op::FusedFeedforwardBlock(op) => make_launch_fn(move |cx| record_feed_forward(cx, &op)),
        Op::FusedAttentionBlock(op) => make_launch_fn(move |cx| record_self_attention(cx, &op)),
        Op::ScaledDotProductAttention(op) => make_launch_fn(move |cx| record_attention(cx, &op)),
        Op::Softmax(op) => make_launch_fn(move |cx| {
            let [row_count, width] = get_matrix_shape(&cx.get_result_shape());
            let input = cx.read_operand(op.x);
            let output = cx.allocate_result(0);
            cx.state
                .session
                .apply_softmax(input, row_count, width, output);
            Ok(())
        }),
        _ => None,
    }
}

fn record_linear(cx: &mut LaunchContext, op: &Linear) -> Result<()> {
    let mut layer = cx.read_layer(op.weight, false, op.bias, op.activation);
    layer.epilogue.residual.matrix = cx.read_matrix(op.residual);
    let input = cx.read_activations(op.x, layer.get_input_format());
    let row_count = get_matrix_shape(cx.frame.shape(op.x))[0];
    let output = Matrix::new(cx.allocate_result(0), layer.output_width);
    cx.state
        .session
        .apply_dense(input, row_count, &layer, output);
    Ok(())
}

fn record_matmul(cx: &mut LaunchContext, op: &Matmul) -> Result<()> {
    let shape = cx.get_result_shape();
    let [x, y] = [op.x, op.y].map(|operand| cx.frame.shape(operand));
    let [(x_batch, x_matrix), (y_batch, y_matrix)] =
        [x, y].map(|sizes| sizes.split_at(sizes.len().saturating_sub(2)));
    // A vector is a row on the left and a column on the right.
    let transposed = [
        op.transpose_x && x.len() > 1,
        op.transpose_y || y.len() == 1,
    ];
    let [x_sizes, y_sizes] = [x_matrix, y_matrix].map(get_matrix_shape);
    let batch = &shape[..x_batch.len().max(y_batch.len())];
    let mut product = GemmShape {
        batch_size: batch.iter().product(),
        m: x_sizes[usize::from(transposed[0])],
        k: x_sizes[usize::from(!transposed[0])],
        n: y_sizes[usize::from(!transposed[1])],
        transposed,
    };
    let (left, right);
    if y_batch.is_empty() && !transposed[0] {
        product.m *= product.batch_size;
        product.batch_size = 1;
        left = cx.read_operand(op.x);
        right = cx.read_operand(op.y);
    } else {
        left = cx.read_broadcast(op.x, &[batch, x_matrix].concat(), 0);
        right = cx.read_broadcast(op.y, &[batch, y_matrix].concat(), 1);
    }
    let output = cx.allocate_result(0);
    cx.state.session.multiply(product, left, right, output);
    Ok(())
}

fn record_embedding(cx: &mut LaunchContext, op: &FusedEmbeddingEltwiseLayernorm) -> Result<()> {
    let shape = cx.get_result_shape();
    let mut tables = Vec::new();
    let (tokens, width) = shape.split_at(shape.len() - 1);
    for (index, &table) in op.embs.iter().enumerate() {
        let [index_buffer, scratch_pool] = get_scratch_buffers(cx.scratch_pool, 2) else {
            unreachable!("two buffers were requested")
        };
        let padding = op.padding_idx.get(index).copied();
        let ids = get_token_ids(cx.frame, op, index, tokens, index_buffer, scratch_pool)?;
        let replace_padding = |id| if Some(id) == padding { -1 } else { id };
        let ids: Vec<i64> = match ids {
            Ids::I32(ids) => ids.iter().map(|&id| replace_padding(id.into())).collect(),
            Ids::I64(ids) => ids.iter().map(|&id| replace_padding(id)).collect(),
        };
        tables.push([cx.read_operand(table), cx.state.session.stage(&ids)]);
    }
    let norm = cx.read_norm(width[0], (op.scale, op.bias, op.epsilon));
    cx.normalize(
        NormInput {
            tables: &tables,
            ..NormInput::default()
        },
        norm,
    );
    Ok(())
}

fn record_feed_forward(cx: &mut LaunchContext, op: &FusedFeedforwardBlock) -> Result<()> {
    let [row_count, width] = get_matrix_shape(&cx.get_result_shape());
    let block = TransformerBlock {
        first_layer: cx.read_layer(
            op.linear1_weight,
            false,
            op.linear1_bias,
            Some(op.activation),
        ),
        last_layer: cx.read_layer(op.linear2_weight, false, op.linear2_bias, None),
        norm: cx.read_norm(width, op.norm()),
        pre_norm: op.pre_layer_norm,
        adds_residual: op.add_residual,
    };
    let x = cx.read_activations(op.x, block.get_input_format());
    let output = cx.get_destination();
    cx.state
        .session
        .apply_feed_forward(x, row_count, &block, output);
    Ok(())
}

/// The layers of an encoder share one `plan_rows` result, so its attention tiles are cached for the
/// call.
fn get_variable_length_tiles(
    cx: &mut LaunchContext,
    op: &FusedAttentionBlock,
    plan: [Value; 3],
) -> Result<AttentionTiles> {
    let key = TilesKey {
        row_plan: plan,
        mask: op.attn_mask,
        row_count: cx.frame.shape(op.x)[0],
    };
    if let Some((cached_key, tiles)) = cx.state.tiles
        && cached_key == key
    {
        return Ok(tiles);
    }
    let mut groups = Vec::new();
    let mut scratch = [Default::default(), Default::default()];
    let AttentionLayout {
        queries,
        mask,
        groups,
        ..
    } = get_unpadded_layout::<f32>(
        cx.frame,
        op.x,
        op.attn_mask,
        plan,
        &mut groups,
        &mut scratch,
    )?;
    let mask = mask.map(|mask| (cx.state.session.stage(mask.data), mask));
    let tiles = cx.make_tiles(groups, queries, mask);
    cx.state.tiles = Some((key, tiles));
    Ok(tiles)
}

fn record_self_attention(cx: &mut LaunchContext, op: &FusedAttentionBlock) -> Result<()> {
    let frame = cx.frame;
    let shape = cx.get_result_shape();
    let width = get_matrix_shape(&shape)[1];
    let block = TransformerBlock {
        first_layer: cx.read_layer(op.qkv_weight, !op.transpose_qkv_wb, op.qkv_bias, None),
        last_layer: cx.read_layer(op.linear_weight, false, op.linear_bias, None),
        norm: cx.read_norm(width, op.norm()),
        pre_norm: op.pre_layer_norm,
        adds_residual: op.add_residual,
    };
    let (row_count, tiles);
    if let (Some(keys), Some(positions), Some(rows)) = (op.keys, op.positions, op.rows) {
        row_count = frame.shape(op.x)[0];
        tiles = get_variable_length_tiles(cx, op, [keys, positions, rows])?;
    } else {
        let mut groups = Vec::new();
        let AttentionLayout {
            mask, groups, keys, ..
        } = get_padded_layout::<f32>(frame, op.attn_mask, &shape, &mut groups);
        let mask = op.attn_mask.map(|value| cx.read_operand(value)).zip(mask);
        row_count = keys;
        tiles = cx.make_tiles(groups, None, mask);
    }
    let x = if op.keys.is_none() && cx.needs_broadcast(op.x, &shape) {
        Matrix::new(cx.read_broadcast(op.x, &shape, 0), width)
    } else {
        cx.read_activations(op.x, block.get_input_format())
    };
    let (head_count, head_width) = op.heads(frame.ty(op.qkv_weight))?;
    let [head_count, head_width] =
        [head_count, head_width].map(|dim| dim.as_static().unwrap_or_default() as usize);
    let heads = (head_count, resolve_scale(op.scale, head_width));
    let output = cx.get_destination();
    cx.state
        .session
        .apply_self_attention(x, row_count, &block, heads, tiles, output);
    Ok(())
}

fn record_attention(cx: &mut LaunchContext, op: &ScaledDotProductAttention) -> Result<()> {
    let shape = cx.get_result_shape();
    let (mask, mask_stride) = get_mask::<f32>(cx.frame, op.attn_mask);
    let shapes = get_operand_shapes(cx.frame, op, &shape[..]);
    let groups: Vec<Group> = list_groups(shapes, shape[0], mask_stride).collect();
    let mask = op.attn_mask.map(|value| cx.read_operand(value)).zip(mask);
    let head_count = shape[2];
    let [query, key, value] = std::array::from_fn(|index| {
        let operand = [op.query, op.key, op.value][index];
        let head_width = shapes[index][3];
        HeadMatrix {
            matrix: Matrix::new(
                cx.read_broadcast(operand, &shapes[index], index as u8),
                head_count * head_width,
            ),
            first_column: 0,
            head_width,
        }
    });
    let tiles = cx.make_tiles(&groups, None, mask);
    let output = Matrix::new(cx.allocate_result(0), head_count * value.head_width);
    let scale = resolve_scale(op.scale, query.head_width);
    cx.state.session.apply_attention(
        &Attention {
            query,
            key,
            value,
            head_count,
            scale,
            tiles,
        },
        output,
    );
    Ok(())
}
