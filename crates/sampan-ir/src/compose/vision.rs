//! Layouts, norms and shuffles of images.

use crate::ops::{
    BatchNorm, ChannelShuffle, GroupNorm, Lrn, PixelShuffle, PixelUnshuffle, Prelu, TemporalShift,
};
use crate::{Border, Builder, Layout, Operand, Result, Value, build, require};

/// Applies `op`, which takes and gives channels-last tensors, to one of either layout.
pub(super) fn apply_channels_last(
    b: &mut Builder,
    x: Value,
    layout: Layout,
    op: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let rank = b.ty(x).rank() as i64;
    require!(
        rank >= 2,
        "`x` must have a batch and channels, but is {}",
        b.ty(x)
    );
    if layout == Layout::ChannelsLast {
        return op(b, x);
    }
    let transposed = b.transpose(
        x,
        &[0].into_iter()
            .chain(2..rank)
            .chain([1])
            .collect::<Vec<_>>(),
    )?;
    let result = op(b, transposed)?;
    b.transpose(
        result,
        &[0, rank - 1]
            .into_iter()
            .chain(1..rank - 1)
            .collect::<Vec<_>>(),
    )
}

/// Applies `op`, which accepts either layout. It runs channels-last, as convolutions do, unless `x`
/// is a program input: then there is no earlier transpose to cancel against.
pub(super) fn apply_in_either_layout(
    b: &mut Builder,
    x: Value,
    layout: Layout,
    op: impl FnOnce(&mut Builder, Value, Layout) -> Result<Value>,
) -> Result<Value> {
    let compute_layout = if b.get_defining_op(x).is_none() {
        layout
    } else {
        Layout::ChannelsLast
    };
    let source_layout = if compute_layout == layout {
        Layout::ChannelsLast
    } else {
        layout
    };
    apply_channels_last(b, x, source_layout, |b, x| op(b, x, compute_layout))
}

pub(super) fn check_image(b: &Builder, x: Value) -> Result<Value> {
    require!(
        b.ty(x).rank() == 4,
        "`x` must have 4 axes, but is {}",
        b.ty(x)
    );
    Ok(x)
}

pub fn pixel_shuffle(b: &mut Builder, op: &PixelShuffle) -> Result<Value> {
    let factor = op.upscale_factor;
    require!(factor > 0, "`upscale_factor` must be positive");
    apply_in_either_layout(b, check_image(b, op.x)?, op.data_format, |b, x, layout| {
        if layout == Layout::ChannelsFirst {
            let blocks = b.unflatten(x, 1, &[-1, factor, factor].map(Operand::from))?;
            let interleaved = b.transpose(blocks, &[0, 1, 4, 2, 5, 3])?;
            let merged_columns = b.flatten(interleaved, 4, 5)?;
            return b.flatten(merged_columns, 2, 3);
        }
        let by_pixel = shuffle_axis(b, x, 3, [-1, factor.saturating_mul(factor)])?;
        b.depth_to_space(by_pixel, &[factor, factor])
    })
}

pub fn channel_shuffle(b: &mut Builder, op: &ChannelShuffle) -> Result<Value> {
    require!(op.groups > 0, "`groups` must be positive");
    apply_in_either_layout(b, check_image(b, op.x)?, op.data_format, |b, x, layout| {
        shuffle_axis(
            b,
            x,
            if layout == Layout::ChannelsFirst {
                1
            } else {
                3
            },
            [op.groups, -1],
        )
    })
}

/// Splits `axis` into two axes of sizes `sizes`, swaps them and merges them again.
fn shuffle_axis(b: &mut Builder, x: Value, axis: usize, sizes: [i64; 2]) -> Result<Value> {
    let split = b.unflatten(x, axis as i64, &sizes.map(Operand::from))?;
    let mut order = [0, 1, 2, 3, 4];
    order.swap(axis, axis + 1);
    let transposed = b.transpose(split, &order)?;
    b.flatten(transposed, axis as i64, axis as i64 + 1)
}

/// A vector with one element for each channel, shaped to broadcast against `x` and of its dtype.
fn reshape_per_channel(b: &mut Builder, vector: Value, x: Value, layout: Layout) -> Result<Value> {
    let trailing = if layout == Layout::ChannelsLast {
        0
    } else {
        b.ty(x).rank().saturating_sub(2)
    };
    let shaped = b.reshape(vector, [vec![-1], vec![1; trailing]].concat())?;
    b.convert(shaped, b.ty(x).dtype)
}

fn apply_channel_affine(
    b: &mut Builder,
    x: Value,
    scale: Option<Value>,
    shift: Option<Value>,
    layout: Layout,
) -> Result<Value> {
    let mut result = x;
    if let Some(scale) = scale {
        let scale = reshape_per_channel(b, scale, x, layout)?;
        result = b.multiply(result, scale)?;
    }
    if let Some(shift) = shift {
        let shift = reshape_per_channel(b, shift, x, layout)?;
        result = b.add(result, shift)?;
    }
    Ok(result)
}

pub fn batch_norm(b: &mut Builder, op: &BatchNorm) -> Result<Value> {
    let variance = b.add(op.running_var, op.epsilon)?;
    let inverse_deviation = b.rsqrt(variance)?;
    let scale = match op.weight {
        Some(weight) => b.multiply(inverse_deviation, weight)?,
        None => inverse_deviation,
    };
    let scaled_mean = b.multiply(op.running_mean, scale)?;
    let shift = b.subtract(op.bias.map_or(0.into(), Operand::from), scaled_mean)?;
    apply_channel_affine(b, op.x, Some(scale), Some(shift), op.data_format)
}

pub fn group_norm(b: &mut Builder, op: &GroupNorm) -> Result<Value> {
    apply_in_either_layout(b, op.x, op.data_format, |b, x, layout| {
        let shape = b.shape(x)?;
        let last = b.ty(x).rank() - 1;
        let is_channels_first = layout == Layout::ChannelsFirst;
        let channels = b.size(x, if is_channels_first { 1 } else { last })?;
        let groups = op.num_groups.map_or(channels.into(), Operand::from);
        let same_size = Operand::from(0);
        let inferred_size = Operand::from(-1);
        let (pixels, sizes, order) = match (is_channels_first, last) {
            (_, 1) => (
                b.unsqueeze(x, &[1])?,
                [same_size, same_size, groups, inferred_size],
                [0, 2, 1, 3],
            ),
            (true, _) => (
                b.flatten(x, 2, -1).and_then(|x| b.unsqueeze(x, &[2]))?,
                [same_size, groups, inferred_size, same_size],
                [0, 1, 2, 3],
            ),
            (false, _) => (
                b.flatten(x, 1, -2)?,
                [same_size, same_size, groups, inferred_size],
                [0, 2, 1, 3],
            ),
        };
        let by_group = b.reshape(pixels, sizes.to_vec())?;
        let rows = b.transpose(by_group, &order)?;
        let normalised = b.layer_norm(rows, &[-1, -1], None, None, op.epsilon)?;
        let by_pixel = b.transpose(normalised, &order)?;
        let normalised = b.reshape(by_pixel, shape)?;
        apply_channel_affine(b, normalised, op.weight, op.bias, layout)
    })
}

pub fn prelu(b: &mut Builder, op: &Prelu) -> Result<Value> {
    let is_whole_sample = b
        .ty(op.weight)
        .shape
        .iter()
        .filter(|&dim| *dim != 1)
        .count()
        > 1;
    let slope = if is_whole_sample {
        op.weight
    } else {
        reshape_per_channel(b, op.weight, op.x, op.data_format)?
    };
    let positive = b.greater_than(op.x, 0)?;
    let negative = b.multiply(op.x, slope)?;
    b.r#where(positive, op.x, negative)
}

pub fn pixel_unshuffle(b: &mut Builder, op: &PixelUnshuffle) -> Result<Value> {
    let factor = op.downscale_factor;
    require!(
        factor > 0,
        "`downscale_factor` must be positive, got {factor}"
    );
    let sizes = [-1, factor].map(Operand::from);
    apply_in_either_layout(b, check_image(b, op.x)?, op.data_format, |b, x, layout| {
        let (height_axis, channel_axis) = match layout {
            Layout::ChannelsFirst => (2, 1),
            Layout::ChannelsLast => (1, 3),
        };
        // The same permutation puts each block's row and column after the channel in both layouts.
        let order = [0, 1, 3, 5, 2, 4];
        let blocks = build!(
            b,
            unflatten(unflatten(x, height_axis + 1, &sizes), height_axis, &sizes)
        )?;
        build!(
            b,
            flatten(transpose(blocks, &order), channel_axis, channel_axis + 2)
        )
    })
}

pub fn temporal_shift(b: &mut Builder, op: &TemporalShift) -> Result<Value> {
    require!(
        op.seg_num > 0,
        "`seg_num` must be positive, got {}",
        op.seg_num
    );
    apply_in_either_layout(b, check_image(b, op.x)?, op.data_format, |b, x, layout| {
        let channel_axis = if layout == Layout::ChannelsFirst {
            2
        } else {
            4
        };
        let clips = b.unflatten(x, 0, &[-1, op.seg_num].map(Operand::from))?;
        let channel_count = b.build_size(clips, channel_axis)?;
        let share = b.multiply(channel_count, op.shift_ratio)?;
        let first_end = b.cast_like(share, channel_count)?;
        let second_end = build!(b, cast_like(multiply(share, 2), channel_count))?;
        let delayed = build!(
            b,
            shift_forward(slice(clips, &[channel_axis], [0], first_end), 1, 0)
        )?;
        let later = b.slice(clips, &[channel_axis], first_end, second_end)?;
        let later = b.pad(later, [0, 0, 0, 1, 0, 0, 0, 0, 0, 0], Border::Constant, 0)?;
        let advanced = b.slice(later, &[1], [1], [op.seg_num.saturating_add(1)])?;
        let unshifted = b.slice(clips, &[channel_axis], second_end, channel_count)?;
        build!(
            b,
            flatten(concat(&[delayed, advanced, unshifted], channel_axis), 0, 1)
        )
    })
}

pub fn lrn(b: &mut Builder, op: &Lrn) -> Result<Value> {
    require!(
        (1..=1024).contains(&op.n),
        "`n` must be from 1 to 1024, got {}",
        op.n
    );
    apply_channels_last(b, check_image(b, op.x)?, op.data_format, |b, x| {
        let padding = [0, 0, 0, 0, 0, 0, (op.n - 1) / 2, op.n / 2];
        let squares = build!(b, pad(square(x), padding, Border::Constant, 0))?;
        let mut total = b.scalar(0, b.ty(x).dtype)?;
        for offset in 0..op.n {
            total = build!(
                b,
                add(
                    total,
                    slice(squares, &[3], [offset], add(size(x, 3), offset))
                )
            )?;
        }
        build!(
            b,
            multiply(x, pow(scale(total, op.alpha, op.k, true), -op.beta))
        )
    })
}
