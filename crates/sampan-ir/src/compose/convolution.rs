//! Convolutions in terms of `fused_conv2d`, which is channels-last, and that op in terms of matrix
//! multiplications.

use super::vision::apply_channels_last;
use super::windows::{expand_per_axis, get_static_sizes, resolve_padding};
use crate::ops::{
    Conv2d, Conv2dTranspose, DepthToSpace, FusedConv2d, FusedConvFeedforward, FusedSeparableConv2d,
    QuantizedConv2d,
};
use crate::{Border, Builder, Operand, Padding, Result, Value, require};

pub fn conv2d(b: &mut Builder, op: &Conv2d) -> Result<Value> {
    let same = op.padding_algorithm == Padding::Same;
    // As in Paddle, SAME padding cancels dilation.
    let dilation = if same {
        [1, 1]
    } else {
        expand_per_axis::<2>(&op.dilation)?
    };
    let stride = expand_per_axis::<2>(&op.stride)?.into();
    let padding = resolve_padding::<2>(&op.padding, op.padding_algorithm)?.concat();
    let weight = b.transpose(op.weight, &[2, 3, 1, 0])?;
    apply_channels_last(b, op.x, op.data_format, |b, x| {
        b.insert_one(FusedConv2d {
            bias: op.bias,
            stride,
            padding,
            dilation: dilation.into(),
            groups: op.groups,
            same,
            ..FusedConv2d::new(x, weight)
        })
    })
}

/// Uses the sub-pixel decomposition (Shi et al., 2016, arXiv:1609.07009): each position in a block
/// of `stride` output pixels is an ordinary convolution with every `stride`-th kernel element.
/// These phases are computed as channels, and `depth_to_space` interleaves them.
pub fn conv2d_transpose(b: &mut Builder, op: &Conv2dTranspose) -> Result<Value> {
    let [channels, outputs, height, width] = get_static_sizes(b, op.weight)?;
    let groups = op.groups;
    let same = op.padding_algorithm == Padding::Same;
    let stride = expand_per_axis::<2>(&op.stride)?;
    let dilation = if same {
        [1, 1]
    } else {
        expand_per_axis::<2>(&op.dilation)?
    };
    let output_padding = if op.output_padding.is_empty() {
        [0, 0]
    } else {
        expand_per_axis::<2>(&op.output_padding)?
    };
    let explicit_padding = resolve_padding::<2>(&op.padding, op.padding_algorithm)?.concat();
    let is_in_range = |values: &[i64], min_value| {
        values
            .iter()
            .all(|value| (min_value..=1024).contains(value))
    };
    require!(
        is_in_range(&stride, 1)
            && is_in_range(&dilation, 1)
            && is_in_range(&output_padding, 0)
            && is_in_range(&explicit_padding, 0)
            && is_in_range(&[height, width], 1),
        "a stride, dilation, padding or size is out of range"
    );
    require!(
        groups > 0 && channels % groups == 0,
        "{groups} groups do not divide {channels} channels"
    );
    let span = [
        (height - 1) * dilation[0] + 1,
        (width - 1) * dilation[1] + 1,
    ];
    let block_counts = [0, 1].map(|axis| (span[axis] + stride[axis] - 1) / stride[axis]);

    let axes = [0, 1].map(|axis| TransposedAxis {
        size: [height, width][axis],
        stride: stride[axis],
        dilation: dilation[axis],
        block_count: block_counts[axis],
    });
    let weight = b.reshape(
        op.weight,
        [groups, channels / groups, outputs, height, width],
    )?;

    apply_channels_last(b, op.x, op.data_format, |b, x| {
        let is_regular = |axis: &TransposedAxis| axis.dilation == 1 && axis.size % axis.stride == 0;
        let blocks = if axes.iter().all(is_regular) {
            convolve_all_phases(b, x, weight, [groups, outputs], axes)?
        } else {
            convolve_each_phase(b, x, weight, groups, axes)?
        };
        let mut out = b.depth_to_space(blocks, &stride)?;
        for axis in 0..2 {
            let [before, after] = [explicit_padding[2 * axis], explicit_padding[2 * axis + 1]];
            let excess_size = block_counts[axis] * stride[axis] - span[axis];
            let has_padding = before != 0 || after != 0 || output_padding[axis] != 0 || same;
            if !has_padding && excess_size == 0 && op.output_size.is_none() {
                continue;
            }
            let length = b.size(x, axis + 1)?;
            let (before, total) = if same {
                build_same_padding(b, length, span[axis], stride[axis])?
            } else {
                (before.into(), (before + after).into())
            };
            let size = match op.output_size {
                Some(sizes) => {
                    let size = b.gather(sizes, axis as i64, 0)?;
                    b.convert(size, crate::DType::I64)?
                }
                None => {
                    let offset = span[axis] - stride[axis] + output_padding[axis];
                    let uncropped = b.scale(length, stride[axis], offset, true)?;
                    b.subtract(uncropped, total)?
                }
            };
            let mut trailing_padding = [0; 8];
            trailing_padding[2 * axis + 3] = stride[axis].max(output_padding[axis]);
            let padded = b.pad(out, trailing_padding, Border::Constant, 0)?;
            let end = b.add(size, before)?;
            out = b.slice(padded, &[axis as i64 + 1], vec![before], end)?;
        }
        match op.bias {
            Some(bias) => b.add(out, bias),
            None => Ok(out),
        }
    })
}

#[derive(Clone, Copy)]
struct TransposedAxis {
    size: i64,
    stride: i64,
    dilation: i64,
    /// The number of blocks of `stride` outputs that one input pixel contributes to.
    block_count: i64,
}

/// The kernel elements that contribute to one position of a block, as a convolution along one axis.
#[derive(Clone, Copy)]
struct Phase {
    first_tap: i64,
    tap_step: i64,
    dilation: i64,
    padding: [i64; 2],
}

impl TransposedAxis {
    fn find_phase(self, position: i64) -> Option<Phase> {
        let reaches_position = |tap: &i64| tap * self.dilation % self.stride == position;
        let taps: Vec<i64> = (0..self.size).filter(reaches_position).collect();
        let first_tap = *taps.first()?;
        let last_tap = *taps.last()?;
        let get_block = |tap: i64| tap * self.dilation / self.stride;
        let second_tap = taps.get(1).copied().unwrap_or(self.size);
        Some(Phase {
            first_tap,
            tap_step: second_tap - first_tap,
            dilation: (get_block(second_tap) - get_block(first_tap)).max(1),
            padding: [
                get_block(last_tap),
                self.block_count - 1 - get_block(first_tap),
            ],
        })
    }
}

/// One convolution, where all phases have equally many taps. `weight` has its groups on axis 0.
fn convolve_all_phases(
    b: &mut Builder,
    x: Value,
    weight: Value,
    [groups, outputs]: [i64; 2],
    [rows, columns]: [TransposedAxis; 2],
) -> Result<Value> {
    let phases = b.reshape(
        weight,
        [
            0,
            0,
            0,
            rows.block_count,
            rows.stride,
            columns.block_count,
            columns.stride,
        ],
    )?;
    let phases = b.flip(phases, &[3, 5])?;
    let weight = b.transpose(phases, &[3, 5, 1, 0, 4, 6, 2])?;
    let weight = b.flatten(weight, 3, 6)?;
    let padding = [[rows.block_count - 1; 2], [columns.block_count - 1; 2]].concat();
    let blocks = b.insert_one(FusedConv2d {
        padding,
        groups,
        ..FusedConv2d::new(x, weight)
    })?;
    if groups == 1 {
        return Ok(blocks);
    }
    let by_group = b.reshape(
        blocks,
        [0, 0, 0, groups, rows.stride * columns.stride, outputs],
    )?;
    let by_phase = b.transpose(by_group, &[0, 1, 2, 4, 3, 5])?;
    b.flatten(by_phase, 3, 5)
}

/// One convolution for each phase. Filling the missing taps with zeros would waste work, and would
/// turn an infinite pixel into NaN outside its window.
fn convolve_each_phase(
    b: &mut Builder,
    x: Value,
    weight: Value,
    groups: i64,
    axes: [TransposedAxis; 2],
) -> Result<Value> {
    let [row_phases, column_phases] = axes.map(|axis| {
        (0..axis.stride)
            .map(|position| axis.find_phase(position))
            .collect::<Vec<_>>()
    });
    let mut blocks = Vec::new();
    for row in row_phases {
        for &column in &column_phases {
            let Some((row, column)) = row.zip(column) else {
                // The first phase always has the first tap.
                blocks.push(b.zeros_like(blocks[0], None)?);
                continue;
            };
            let starts = [row.first_tap, column.first_tap];
            let steps = [row.tap_step, column.tap_step];
            let taps =
                b.strided_slice(weight, &[3, 4], starts, axes.map(|axis| axis.size), steps)?;
            let taps = b.flip(taps, &[3, 4])?;
            let taps = b.transpose(taps, &[3, 4, 1, 0, 2])?;
            let taps = b.flatten(taps, 3, 4)?;
            blocks.push(b.insert_one(FusedConv2d {
                padding: [row.padding, column.padding].concat(),
                dilation: vec![row.dilation, column.dilation],
                groups,
                ..FusedConv2d::new(x, taps)
            })?);
        }
    }
    b.concat(&blocks, 3)
}

/// Returns the leading and the total SAME padding for an axis of `length`.
pub(super) fn build_same_padding(
    b: &mut Builder,
    length: Value,
    span: i64,
    stride: i64,
) -> Result<(Operand, Operand)> {
    let last = b.subtract(length, 1)?;
    let remainder = b.remainder(last, stride)?;
    let total = b.subtract(span - 1, remainder)?;
    let total = b.maximum(total, 0)?;
    Ok((b.floor_divide(total, 2)?.into(), total.into()))
}

pub fn fused_conv2d(b: &mut Builder, op: &FusedConv2d) -> Result<Value> {
    let windows = op.windows(b.ty(op.weight))?;
    let [_, _, inputs, outputs] = get_static_sizes(b, op.weight)?;
    let mut padding = vec![Operand::from(0); 8];
    for (axis, window) in windows.into_iter().enumerate() {
        let [before, after] = window.padding(0).map(Operand::from);
        padding[2 * axis + 2] = before;
        padding[2 * axis + 3] = after;
        if op.same {
            let length = b.size(op.x, axis + 1)?;
            let (before, total) = build_same_padding(b, length, window.span(), window.stride)?;
            padding[2 * axis + 2] = before;
            padding[2 * axis + 3] = b.subtract(total, before)?.into();
        }
    }
    let x = match op.gate {
        Some(gate) => b.multiply(op.x, gate)?,
        None => op.x,
    };
    let padded = b.pad(x, padding, Border::Constant, 0)?;

    let mut shifted = Vec::new();
    for tap in
        (0..windows[0].size).flat_map(|row| (0..windows[1].size).map(move |column| [row, column]))
    {
        let starts = [0, 1].map(|axis| tap[axis] * windows[axis].dilation);
        let ends = [0, 1].map(|axis| {
            Some(starts[axis] + 1 - windows[axis].span())
                .filter(|&end| end < 0)
                .unwrap_or(i64::MAX)
        });
        let pixels = b.strided_slice(padded, &[1, 2], starts, ends, &op.stride[..])?;
        shifted.push(b.reshape(pixels, [0, 0, 0, op.groups, inputs])?);
    }
    let patches = b.concat(&shifted, 4)?;
    let weight = b.reshape(op.weight, [-1, op.groups, outputs / op.groups])?;
    let sums = b.einsum("nhwgk,kgo->nhwgo", &[patches, weight])?;
    let mut out = b.flatten(sums, 3, 4)?;

    let mut flat =
        |vector: Option<Value>| vector.map(|vector| b.flatten(vector, 0, -1)).transpose();
    let bias = flat(op.bias)?;
    let scale = flat(op.scale)?;
    let shift = flat(op.shift)?;
    for &term in bias.iter().chain(&op.residual) {
        out = b.add(out, term)?;
    }
    if let Some(activation) = op.activation {
        out = activation.build(b, out)?;
    }
    if let Some((scale, shift)) = scale.zip(shift) {
        out = b.multiply(out, scale)?;
        out = b.add(out, shift)?;
    }
    Ok(out)
}

pub fn depth_to_space(b: &mut Builder, op: &DepthToSpace) -> Result<Value> {
    let [rows, columns] = expand_per_axis::<2>(&op.block)?;
    let channels = b.size(op.x, 3)?;
    let depth = b.floor_divide(channels, rows * columns)?;
    let sizes = [0, 0, 0, rows, columns]
        .map(Operand::from)
        .into_iter()
        .chain([depth.into()]);
    let blocks = b.reshape(op.x, sizes.collect::<Vec<_>>())?;
    let interleaved = b.transpose(blocks, &[0, 1, 3, 2, 4, 5])?;
    let merged_columns = b.flatten(interleaved, 3, 4)?;
    b.flatten(merged_columns, 1, 2)
}

pub fn fused_conv_feedforward(b: &mut Builder, op: &FusedConvFeedforward) -> Result<Value> {
    let mut input = op.x;
    if let Some(depthwise) = op.get_depthwise() {
        input = b.insert_one(depthwise)?;
    }
    if let Some(gate) = op.gate {
        input = b.multiply(input, gate)?;
    }
    let hidden = b.insert_one(FusedConv2d {
        gate: None,
        ..op.get_expansion(input)
    })?;
    b.insert_one(FusedConv2d {
        residual: op.adds_input.then_some(input),
        ..op.get_projection(hidden)
    })
}

pub fn fused_separable_conv2d(b: &mut Builder, op: &FusedSeparableConv2d) -> Result<Value> {
    let intermediate = b.insert_one(op.depthwise())?;
    b.insert_one(op.pointwise(intermediate))
}

pub fn quantized_conv2d(b: &mut Builder, op: &QuantizedConv2d) -> Result<Value> {
    let gated = op.gate.map_or(Ok(op.x), |gate| b.multiply(op.x, gate))?;
    let scaled = b.multiply(gated, op.multiplier)?;
    let rounded = if op.rounds_half_away {
        b.round_half_away(scaled)?
    } else {
        b.rint(scaled)?
    };
    let integers = b.clamp(rounded, op.range[0], op.range[1])?;
    b.insert_one(FusedConv2d {
        gate: None,
        ..op.get_convolution(integers)
    })
}
