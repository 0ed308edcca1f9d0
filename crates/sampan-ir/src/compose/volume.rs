//! Convolutions of volumes, in terms of the 2-D convolutions of their slices.

use super::convolution::build_same_padding;
use super::vision::apply_channels_last;
use super::windows::{check_window_parameters, expand_per_axis, get_static_sizes, resolve_padding};
use crate::ops::{Conv3d, Conv3dTranspose};
use crate::{Border, Builder, Layout, Operand, Padding, Result, Value, build, require};

/// The geometry of both ops. SAME padding cancels dilation, as in Paddle.
struct Geometry {
    stride: [i64; 3],
    dilation: [i64; 3],
    padding: [[i64; 2]; 3],
    algorithm: Padding,
    kernel_depth: i64,
}

impl Geometry {
    fn new(
        b: &Builder,
        [x, weight]: [Value; 2],
        [stride, dilation, padding]: [&[i64]; 3],
        algorithm: Padding,
    ) -> Result<Self> {
        const MAX_KERNEL_DEPTH: i64 = 1024;
        require!(b.ty(x).rank() == 5, "`x` must have 5 axes, got {}", b.ty(x));
        let [_, _, kernel_depth, _, _] = get_static_sizes(b, weight)?;
        require!(
            (1..=MAX_KERNEL_DEPTH).contains(&kernel_depth),
            "the kernel's depth must be from 1 to {MAX_KERNEL_DEPTH}, got {kernel_depth}"
        );
        check_window_parameters(&[stride, dilation], padding)?;
        Ok(Self {
            stride: expand_per_axis(stride)?,
            dilation: if algorithm == Padding::Same {
                [1; 3]
            } else {
                expand_per_axis(dilation)?
            },
            padding: resolve_padding(padding, algorithm)?,
            algorithm,
            kernel_depth,
        })
    }

    fn get_depth_span(&self) -> i64 {
        (self.kernel_depth - 1) * self.dilation[0] + 1
    }

    /// Builds the leading and the total padding of the depth.
    fn build_depth_padding(&self, b: &mut Builder, depth: Value) -> Result<(Operand, Operand)> {
        if self.algorithm == Padding::Same {
            return build_same_padding(b, depth, self.get_depth_span(), self.stride[0]);
        }
        let [before, after] = self.padding[0];
        Ok((before.into(), (before + after).into()))
    }
}

pub fn conv3d(b: &mut Builder, op: &Conv3d) -> Result<Value> {
    let geometry = Geometry::new(
        b,
        [op.x, op.weight],
        [&op.stride, &op.dilation, &op.padding],
        op.padding_algorithm,
    )?;
    let convolve = |b: &mut Builder, slices, weight, bias| {
        b.conv2d(
            slices,
            weight,
            bias,
            &geometry.stride[1..],
            geometry.padding[1..].as_flattened(),
            &geometry.dilation[1..],
            op.groups,
            Layout::ChannelsLast,
            op.padding_algorithm,
        )
    };
    apply_channels_last(b, op.x, op.data_format, |b, x| {
        let depth = b.size(x, 1)?;
        let (before, total) = geometry.build_depth_padding(b, depth)?;
        let mut padding = vec![Operand::from(0); 10];
        padding[2] = before;
        padding[3] = b.subtract(total, before)?.into();
        let padded = b.pad(x, padding, Border::Constant, 0)?;
        let excess = build!(b, subtract(add(depth, total), geometry.get_depth_span()))?;
        let excess = b.ensure_non_negative(excess, "the volume is shallower than the kernel")?;
        let output_depth = build!(b, add(floor_divide(excess, geometry.stride[0]), 1))?;
        let starts = build!(b, multiply(build_range(output_depth), geometry.stride[0]))?;
        let mut tap_inputs = Vec::new();
        for tap in 0..geometry.kernel_depth {
            tap_inputs.push(build!(
                b,
                flatten(
                    gather(padded, add(starts, tap * geometry.dilation[0]), 1),
                    0,
                    1
                )
            )?);
        }

        let mut sum;
        if op.groups == 1 {
            // One convolution takes the slices of all taps as its channels.
            let slices = b.concat(&tap_inputs, 3)?;
            let weight = build!(b, flatten(move_axis(op.weight, 2, 1), 1, 2))?;
            sum = convolve(b, slices, weight, op.bias)?;
        } else {
            let weights = b.unstack(op.weight, 2)?;
            sum = convolve(b, tap_inputs[0], weights[0], op.bias)?;
            for (&slices, weight) in tap_inputs.iter().zip(weights).skip(1) {
                let term = convolve(b, slices, weight, None)?;
                sum = b.add(term, sum)?;
            }
        }
        let batch_size = b.size(x, 0)?;
        b.unflatten(sum, 0, &[batch_size.into(), output_depth.into()])
    })
}

/// Each slice is convolved to one slice for each depth of the kernel, and those are added where they
/// overlap.
pub fn conv3d_transpose(b: &mut Builder, op: &Conv3dTranspose) -> Result<Value> {
    let geometry = Geometry::new(
        b,
        [op.x, op.weight],
        [&op.stride, &op.dilation, &op.padding],
        op.padding_algorithm,
    )?;
    check_window_parameters(&[&op.output_size], &op.output_padding)?;
    let output_padding = if op.output_padding.is_empty() {
        [0; 3]
    } else {
        expand_per_axis(&op.output_padding)?
    };
    let output_size = if op.output_size.is_empty() {
        None
    } else {
        Some(expand_per_axis::<3>(&op.output_size)?)
    };
    apply_channels_last(b, op.x, op.data_format, |b, x| {
        let slice_size = match output_size {
            Some([_, height, width]) => Some(b.dims(vec![height.into(), width.into()])?),
            None => None,
        };
        let weight = build!(b, flatten(move_axis(op.weight, 2, 1), 1, 2))?;
        let slices = build!(
            b,
            conv2d_transpose(
                flatten(x, 0, 1),
                weight,
                None,
                &geometry.stride[1..],
                geometry.padding[1..].as_flattened(),
                &output_padding[1..],
                &geometry.dilation[1..],
                op.groups,
                slice_size,
                Layout::ChannelsLast,
                op.padding_algorithm
            )
        )?;
        let leading_sizes = b.list_sizes(x)?;
        let channel_sizes = [op.groups, geometry.kernel_depth, -1].map(Operand::from);
        let terms = build!(
            b,
            unflatten(unflatten(slices, 3, &channel_sizes), 0, &leading_sizes[..2])
        )?;
        let terms = build!(b, flatten(flatten(move_axis(terms, 5, 2), 5, 6), 1, 2))?;

        let depth = b.size(x, 1)?;
        let [stride, dilation] = [geometry.stride[0], geometry.dilation[0]];
        let starts = build!(b, unsqueeze(multiply(build_range(depth), stride), &[1]))?;
        let positions = build!(
            b,
            flatten_all(add(
                starts,
                multiply(build_range(geometry.kernel_depth), dilation)
            ))
        )?;
        let full_depth = b.scale(depth, stride, geometry.get_depth_span() - stride, true)?;
        let (before, total) = geometry.build_depth_padding(b, depth)?;
        let output_depth = match output_size {
            Some([size, _, _]) => Operand::from(size),
            None => build!(b, add(subtract(full_depth, total), output_padding[0]))?.into(),
        };
        let end = b.add(before, output_depth)?;
        let sum_depth = b.maximum(full_depth, end)?;
        let dtype = b.ty(x).dtype;
        let zeros = build!(b, zeros(replace_size(terms, 1, &[sum_depth.into()]), dtype))?;
        let out = build!(
            b,
            slice(
                index_add(zeros, positions, 1, terms),
                &[1],
                vec![before],
                end
            )
        )?;
        op.bias.map_or(Ok(out), |bias| b.add(out, bias))
    })
}
