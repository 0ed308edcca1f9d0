//! The attributes of sliding windows, and the ops that copy windows to columns and back.

use super::vision::check_image;
use crate::ops::{Fold, Unfold};
use crate::shape::MAX_WINDOW_PARAMETER;
use crate::{Border, Builder, Operand, Padding, Result, Value, build, fail, require};

/// Expands one value for all spatial axes to one for each.
pub(super) fn expand_per_axis<const RANK: usize>(values: &[i64]) -> Result<[i64; RANK]> {
    match (values, values.try_into()) {
        (_, Ok(each)) => Ok(each),
        (&[all], _) => Ok([all; RANK]),
        _ => fail!("{values:?} must be one number or {RANK}"),
    }
}

/// Returns the padding before and after each spatial axis.
pub(super) fn resolve_padding<const RANK: usize>(
    padding: &[i64],
    algorithm: Padding,
) -> Result<[[i64; 2]; RANK]> {
    if algorithm != Padding::Explicit {
        Ok([[0; 2]; RANK])
    } else if padding.len() == 2 * RANK {
        Ok(std::array::from_fn(|axis| {
            [padding[2 * axis], padding[2 * axis + 1]]
        }))
    } else {
        Ok(expand_per_axis::<RANK>(padding)?.map(|both| [both; 2]))
    }
}

/// Checks that window attributes are small enough for their products not to overflow.
pub(super) fn check_window_parameters(positive: &[&[i64]], non_negative: &[i64]) -> Result<()> {
    for (values, min_value) in positive
        .iter()
        .map(|&values| (values, 1))
        .chain([(non_negative, 0)])
    {
        require!(
            values
                .iter()
                .all(|value| (min_value..=MAX_WINDOW_PARAMETER).contains(value)),
            "the window attribute {values:?} must be from {min_value} to {MAX_WINDOW_PARAMETER}"
        );
    }
    Ok(())
}

pub(super) fn get_static_sizes<const RANK: usize>(
    b: &Builder,
    weight: Value,
) -> Result<[i64; RANK]> {
    let ty = b.ty(weight);
    let sizes: Option<Vec<i64>> = ty.shape.iter().map(|dim| dim.as_static()).collect();
    let Some(Ok(sizes)) = sizes.map(<[i64; RANK]>::try_from) else {
        fail!("`weight` must have {RANK} axes of fixed size, but is {ty}")
    };
    Ok(sizes)
}

/// The windows of `unfold` and `fold`, in the padded image.
struct PatchGrid {
    /// The top, the bottom, the left and the right.
    padding: [i64; 4],
    /// For each axis, the position of each kernel element in each window.
    positions: [Value; 2],
}

impl PatchGrid {
    fn new(
        b: &mut Builder,
        lengths: [Operand; 2],
        [sizes, strides, dilations]: [&[i64]; 3],
        paddings: &[i64],
    ) -> Result<Self> {
        check_window_parameters(&[sizes, strides, dilations], paddings)?;
        // Paddle lists the paddings of these ops as top, left, bottom and right.
        let padding = match *paddings {
            [top, left, bottom, right] => [[top, bottom], [left, right]],
            _ => resolve_padding(paddings, Padding::Explicit)?,
        };
        let sizes = expand_per_axis::<2>(sizes)?;
        let strides = expand_per_axis::<2>(strides)?;
        let dilations = expand_per_axis::<2>(dilations)?;
        let mut build_positions = |axis: usize| {
            let [before, after] = padding[axis];
            let excess = b.add(
                lengths[axis],
                before + after - (sizes[axis] - 1) * dilations[axis] - 1,
            )?;
            let excess = b.ensure_non_negative(excess, "the image is smaller than one window")?;
            let count = build!(b, add(floor_divide(excess, strides[axis]), 1))?;
            let offsets = build!(
                b,
                unsqueeze(multiply(build_range(sizes[axis]), dilations[axis]), &[1])
            )?;
            build!(b, add(offsets, multiply(build_range(count), strides[axis])))
        };
        Ok(Self {
            positions: [build_positions(0)?, build_positions(1)?],
            padding: [padding[0][0], padding[0][1], padding[1][0], padding[1][1]],
        })
    }

    /// Builds the pixel indices of `[kernel elements, windows]` in a padded image of the given width.
    fn build_pixel_indices(&self, b: &mut Builder, width: Operand) -> Result<Value> {
        let [rows, columns] = self.positions;
        let rows = b.unsqueeze(rows, &[1, 3])?;
        let columns = b.unsqueeze(columns, &[0, 2])?;
        build!(
            b,
            flatten(flatten(add(multiply(rows, width), columns), 2, 3), 0, 1)
        )
    }
}

pub fn unfold(b: &mut Builder, op: &Unfold) -> Result<Value> {
    let sizes = b.list_sizes(check_image(b, op.x)?)?;
    let grid = PatchGrid::new(
        b,
        [sizes[2], sizes[3]],
        [&op.kernel_sizes, &op.strides, &op.dilations],
        &op.paddings,
    )?;
    let padded = b.pad(op.x, [[0; 4], grid.padding].concat(), Border::Constant, 0)?;
    let padded_sizes = b.list_sizes(padded)?;
    let indices = grid.build_pixel_indices(b, padded_sizes[3])?;
    build!(b, flatten(gather(flatten(padded, 2, 3), indices, 2), 1, 2))
}

pub fn fold(b: &mut Builder, op: &Fold) -> Result<Value> {
    require!(
        b.ty(op.x).rank() == 3,
        "`x` must have 3 axes, got {}",
        b.ty(op.x)
    );
    let [height, width] = expand_per_axis(&op.output_sizes)?;
    require!(
        [height, width]
            .iter()
            .all(|size| (1..1 << 30).contains(size)),
        "`output_sizes` must be positive, got {:?}",
        op.output_sizes
    );
    let grid = PatchGrid::new(
        b,
        [height.into(), width.into()],
        [&op.kernel_sizes, &op.strides, &op.dilations],
        &op.paddings,
    )?;
    let [top, bottom, left, right] = grid.padding;
    let [padded_height, padded_width] = [height + top + bottom, width + left + right];
    let indices = grid.build_pixel_indices(b, padded_width.into())?;
    let element_count = b.size(indices, 0)?;
    let terms = build!(
        b,
        flatten(
            unflatten(op.x, 1, &[(-1).into(), element_count.into()]),
            2,
            3
        )
    )?;
    let dtype = b.ty(op.x).dtype;
    let zeros = build!(
        b,
        zeros(
            replace_size(terms, 2, &[(padded_height * padded_width).into()]),
            dtype
        )
    )?;
    let sums = build!(b, index_add(zeros, flatten_all(indices), 2, terms))?;
    let padded = b.unflatten(sums, 2, &[padded_height.into(), padded_width.into()])?;
    b.slice(padded, &[2, 3], [top, left], [top + height, left + width])
}
