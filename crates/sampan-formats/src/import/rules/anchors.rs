//! Rules for the ops that place the same boxes around each cell of a feature map.

use sampan_ir::{Builder, DType, Result, Value, build, fail, require};

use super::results::{RuleResult, wrap_results};
use crate::import::call::Call;

/// Far more than any detector has, and few enough to list.
const MAX_BOXES_PER_CELL: usize = 1 << 16;

fn check_box_count(count: f64) -> Result<()> {
    require!(
        count <= MAX_BOXES_PER_CELL as f64,
        "a cell may have at most {MAX_BOXES_PER_CELL} boxes, got {count}"
    );
    Ok(())
}

/// Builds the width and the height of an NCHW tensor, as a vector of `dtype`.
fn build_extent(b: &mut Builder, x: Value, dtype: DType) -> Result<Value> {
    let sizes = [b.build_size(x, 3)?, b.build_size(x, 2)?];
    build!(b, convert(stack(&sizes, 0), dtype))
}

/// Builds each cell's column and row, as `[height, width, 1, 2]`.
fn build_cells(b: &mut Builder, features: Value) -> Result<Value> {
    let coordinates = [
        b.build_positions(features, 3)?,
        b.build_positions(features, 2)?,
    ];
    let coordinates = b.broadcast_tensors(&coordinates)?;
    build!(
        b,
        cast_like(unsqueeze(stack(&coordinates, -1), &[2]), features)
    )
}

/// Builds the corners of `boxes`, which are relative to each of `centers`.
fn place_boxes(b: &mut Builder, centers: Value, boxes: &[[f64; 4]]) -> Result<Value> {
    let dtype = b.ty(centers).dtype;
    let offsets = build!(
        b,
        reshape(build_vector(boxes.as_flattened(), dtype), [-1, 4])
    )?;
    build!(b, add(tile(centers, [2]), offsets))
}

fn make_centered_box(width: f64, height: f64) -> [f64; 4] {
    [-width, -height, width, height].map(|side| side / 2.0)
}

/// Returns `boxes` and the attribute `variances`, which is repeated for each box.
fn attach_variances(b: &mut Builder, call: &mut Call, boxes: Value) -> RuleResult {
    let dtype = b.ty(boxes).dtype;
    let variances = b.build_vector(&call.take_floats("variances")?, dtype)?;
    wrap_results(
        b.expand_as(variances, boxes)
            .map(|variances| [boxes, variances]),
    )
}

/// The cells of SSD's ops, in pixels of the image.
struct PriorGrid {
    centers: Value,
    steps: Value,
    image_extent: Value,
}

impl PriorGrid {
    fn new(b: &mut Builder, call: &mut Call) -> Result<Self> {
        let features = call.get_value(0)?;
        let dtype = b.ty(features).dtype;
        let image_extent = build_extent(b, call.get_value(1)?, dtype)?;
        let given_steps = [call.take_float("step_w")?, call.take_float("step_h")?];
        let steps = if given_steps.contains(&0.0) {
            let feature_extent = build_extent(b, features, dtype)?;
            b.divide(image_extent, feature_extent)?
        } else {
            b.build_vector(&given_steps, dtype)?
        };
        let cells = build_cells(b, features)?;
        let offset = call.take_float("offset")?;
        let centers = build!(b, multiply(add(cells, offset), steps))?;
        Ok(Self {
            centers,
            steps,
            image_extent,
        })
    }

    /// Converts corners in pixels to fractions of the image.
    fn normalize_boxes(&self, b: &mut Builder, call: &mut Call, boxes: Value) -> Result<Value> {
        let normalized = build!(b, divide(boxes, tile(self.image_extent, [2])))?;
        if call.take_flag("clip") {
            b.clamp(normalized, 0, 1)
        } else {
            Ok(normalized)
        }
    }
}

pub fn translate_prior_box(b: &mut Builder, call: &mut Call) -> RuleResult {
    let given_ratios = call.take_floats("aspect_ratios")?;
    let min_sizes = call.take_floats("min_sizes")?;
    let max_sizes = call.take_floats("max_sizes")?;
    require!(
        max_sizes.is_empty() || max_sizes.len() == min_sizes.len(),
        "`max_sizes` must be empty or as long as `min_sizes`"
    );
    check_box_count((2 * given_ratios.len() + 2) as f64 * min_sizes.len().max(1) as f64)?;
    let flips = call.take_flag("flip");
    let mut ratios = vec![1.0];
    for ratio in given_ratios {
        if ratios
            .iter()
            .all(|other: &f64| (ratio - other).abs() >= 1e-6)
        {
            ratios.push(ratio);
            ratios.extend(flips.then(|| ratio.recip()));
        }
    }
    let is_large_box_second = call.take_flag("min_max_aspect_ratios_order");
    let mut boxes = Vec::new();
    for (index, size) in min_sizes.into_iter().enumerate() {
        let first = boxes.len();
        boxes.extend(
            ratios
                .iter()
                .map(|ratio| make_centered_box(size * ratio.sqrt(), size / ratio.sqrt())),
        );
        if let Some(max_size) = max_sizes.get(index) {
            let side = (size * max_size).sqrt();
            boxes.insert(
                if is_large_box_second {
                    first + 1
                } else {
                    boxes.len()
                },
                make_centered_box(side, side),
            );
        }
    }
    let grid = PriorGrid::new(b, call)?;
    let corners = place_boxes(b, grid.centers, &boxes)?;
    let corners = grid.normalize_boxes(b, call, corners)?;
    attach_variances(b, call, corners)
}

/// Each size is repeated on a grid of `density` by `density` centres within the cell.
pub fn translate_density_prior_box(b: &mut Builder, call: &mut Call) -> RuleResult {
    let sizes = call.take_floats("fixed_sizes")?;
    let ratios = call.take_floats("fixed_ratios")?;
    let densities = call.take_floats("densities")?;
    require!(
        sizes.len() == densities.len(),
        "`fixed_sizes` and `densities` must be equally long"
    );
    check_box_count(
        densities
            .iter()
            .map(|density| density * density * ratios.len().max(1) as f64)
            .sum(),
    )?;
    let mut boxes = Vec::new();
    let mut box_densities = Vec::new();
    let mut subcell_centers = Vec::new();
    for (size, density) in sizes.into_iter().zip(densities) {
        for ratio in &ratios {
            for row in 0..density as usize {
                for column in 0..density as usize {
                    boxes.push(make_centered_box(size * ratio.sqrt(), size / ratio.sqrt()));
                    box_densities.extend([density; 2]);
                    subcell_centers.extend([column as f64 + 0.5, row as f64 + 0.5]);
                }
            }
        }
    }
    let grid = PriorGrid::new(b, call)?;
    let dtype = b.ty(grid.centers).dtype;
    let step = build!(b, floor(mean(grid.steps, &[], false)))?;
    let shifts = build!(b, floor(divide(step, build_vector(&box_densities, dtype))))?;
    let offsets = build!(
        b,
        subtract(
            multiply(shifts, build_vector(&subcell_centers, dtype)),
            multiply(step, 0.5)
        )
    )?;
    let centers = build!(b, add(grid.centers, reshape(offsets, [-1, 2])))?;
    let corners = place_boxes(b, centers, &boxes)?;
    let corners = grid.normalize_boxes(b, call, corners)?;
    let lowest = b.build_vector(&[0.0, 0.0, f64::NEG_INFINITY, f64::NEG_INFINITY], dtype)?;
    let highest = b.build_vector(&[f64::INFINITY, f64::INFINITY, 1.0, 1.0], dtype)?;
    let mut corners = b.clamp(corners, lowest, highest)?;
    if call.take_flag("flatten_to_2d") {
        corners = b.flatten(corners, 0, 2)?;
    }
    attach_variances(b, call, corners)
}

/// The anchors of Faster R-CNN, whose corners are inclusive.
pub fn translate_anchor_generator(b: &mut Builder, call: &mut Call) -> RuleResult {
    let sizes = call.take_floats("anchor_sizes")?;
    let ratios = call.take_floats("aspect_ratios")?;
    check_box_count(sizes.len() as f64 * ratios.len() as f64)?;
    let [width, height] = call.take_floats("stride")?[..] else {
        fail!("`stride` must have a width and a height")
    };
    let mut boxes = Vec::new();
    for ratio in ratios {
        let base_width = (width * height / ratio).sqrt().round();
        let base_height = (base_width * ratio).round();
        for size in &sizes {
            boxes.push(make_centered_box(
                size / width * base_width - 1.0,
                size / height * base_height - 1.0,
            ));
        }
    }
    let cells = build_cells(b, call.get_value(0)?)?;
    let strides = b.build_vector(&[width, height], b.ty(cells).dtype)?;
    let offset = call.take_float("offset")?;
    let centers = build!(
        b,
        add(
            multiply(cells, strides),
            multiply(subtract(strides, 1), offset)
        )
    )?;
    let corners = place_boxes(b, centers, &boxes)?;
    attach_variances(b, call, corners)
}
