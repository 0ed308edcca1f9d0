use super::*;
use crate::fail;
use crate::ops::{
    DepthToSpace, FusedConv2d, FusedConvFeedforward, FusedSeparableConv2d, PoolWindows,
    QuantizedConv2d,
};

/// Far above any real window size, and small enough that products of such values do not overflow.
pub(crate) const MAX_WINDOW_PARAMETER: i64 = 1 << 16;

/// The geometry of a sliding window along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// The kernel size.
    pub size: i64,
    /// The distance between windows.
    pub stride: i64,
    /// The distance between kernel elements.
    pub dilation: i64,
    padding: Option<[i64; 2]>,
    ceil_mode: bool,
}

impl Window {
    /// The vertical and the horizontal window. `padding` is `None` for SAME padding.
    fn new_pair(
        sizes: &[i64],
        strides: &[i64],
        dilations: &[i64],
        padding: Option<&[i64]>,
        ceil_mode: bool,
    ) -> Result<[Self; 2]> {
        let is_in_range = |values: &[i64], count, min_value| {
            values.len() == count
                && values
                    .iter()
                    .all(|value| (min_value..=MAX_WINDOW_PARAMETER).contains(value))
        };
        for (values, name) in [
            (sizes, "the window"),
            (strides, "`stride`"),
            (dilations, "`dilation`"),
        ] {
            require!(
                is_in_range(values, 2, 1),
                "{name} must be two sizes from 1 to {MAX_WINDOW_PARAMETER}, but is {values:?}"
            );
        }
        require!(
            padding.is_none_or(|padding| is_in_range(padding, 4, 0)),
            "`padding` must be four sizes from 0 to {MAX_WINDOW_PARAMETER}"
        );
        Ok([0, 1].map(|axis| Self {
            size: sizes[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            padding: padding.map(|padding| [padding[2 * axis], padding[2 * axis + 1]]),
            ceil_mode,
        }))
    }

    /// The dilated kernel size.
    pub fn span(self) -> i64 {
        (self.size - 1) * self.dilation + 1
    }

    /// The padding before and after an axis of `length` pixels. An odd remainder goes after.
    pub fn padding(self, length: i64) -> [i64; 2] {
        self.padding.unwrap_or_else(|| {
            let total =
                ((length - 1).div_euclid(self.stride) * self.stride + self.span() - length).max(0);
            [total / 2, total - total / 2]
        })
    }

    /// The output size. Paddle rounds towards zero, so an input that is shorter than the window by
    /// less than a stride still gives one output. `allows_partial_window` allows that.
    fn compute_output_size(self, length: &Dim, allows_partial_window: bool) -> Result<Dim> {
        let extra = match self.padding {
            None => self.stride - 1,
            Some([before, after]) => {
                before + after - self.span()
                    + self.stride
                    + if self.ceil_mode { self.stride - 1 } else { 0 }
            }
        };
        let steps = |extra: i64| {
            (length + &Dim::from(extra))
                .floor_div(&self.stride.into())
                .unwrap_or_else(|| 0.into())
        };
        let mut count = steps(extra);
        if allows_partial_window && extra + 1 < self.stride {
            count = count.maximum(&steps(extra + self.stride - 1).minimum(&1.into()));
        }
        require!(
            count.as_static().is_none_or(|count| count > 0),
            "an image of {length} pixels is too small for a window of {}",
            self.span()
        );
        Ok(count)
    }
}

impl FusedConv2d {
    /// The vertical and the horizontal window, given the type of the weight.
    pub fn windows(&self, weight: &Type) -> Result<[Window; 2]> {
        let sizes = [0, 1].map(|axis| weight.shape.get(axis).and_then(Dim::as_static));
        let [Some(height), Some(width)] = sizes else {
            fail!("the window of {weight} must have a fixed size")
        };
        Window::new_pair(
            &[height, width],
            &self.stride,
            &self.dilation,
            (!self.same).then_some(&self.padding),
            false,
        )
    }
}

impl PoolWindows {
    /// The vertical and the horizontal window.
    pub fn windows(&self) -> Result<[Window; 2]> {
        Window::new_pair(
            &self.kernel_size,
            &self.stride,
            &[1, 1],
            (!self.same).then_some(&self.padding),
            self.ceil_mode,
        )
    }

    /// Returns the input range of the window at `index` along an axis of `length`, and the divisor
    /// of average pooling along that axis.
    pub fn extent(
        &self,
        window: Window,
        length: usize,
        index: usize,
    ) -> (std::ops::Range<usize>, usize) {
        if self.adaptive {
            let range = index * length / window.size as usize
                ..((index + 1) * length).div_ceil(window.size as usize);
            return (range.clone(), range.len());
        }
        let (length, [before, _]) = (length as i64, window.padding(length as i64));
        let start = index as i64 * window.stride - before;
        // Paddle counts the padding before an axis on both of its sides.
        let end = (start + window.size).min(length + before);
        let range =
            start.clamp(0, length) as usize..end.clamp(start.clamp(0, length), length) as usize;
        (
            range.clone(),
            if self.exclusive {
                range.len()
            } else {
                (end - start).max(1) as usize
            },
        )
    }
}

pub fn fused_conv2d(cx: &ShapeContext, op: &FusedConv2d) -> Result<Type> {
    infer_convolution_type(cx, op, cx.dims(op.x, "x")?)
}

impl QuantizedConv2d {
    /// The convolution with the gate but without the quantisation, applied to `x`.
    pub fn get_convolution(&self, x: crate::Value) -> FusedConv2d {
        FusedConv2d {
            x,
            weight: self.weight,
            bias: self.bias,
            stride: self.stride.clone(),
            padding: self.padding.clone(),
            dilation: self.dilation.clone(),
            groups: 1,
            same: self.same,
            residual: self.residual,
            activation: self.activation,
            scale: self.scale,
            shift: self.shift,
            gate: self.gate,
        }
    }
}

pub fn quantized_conv2d(cx: &ShapeContext, op: &QuantizedConv2d) -> Result<Type> {
    require!(
        matches!(op.range[..], [-128..=0, 0..=127]),
        "`range` must be two bounds within int8 that include 0, got {:?}",
        op.range
    );
    cx.dims::<0>(op.multiplier, "multiplier")?;
    cx.check_same_dtype(op.x, [op.multiplier])?;
    fused_conv2d(cx, &op.get_convolution(op.x))
}

impl FusedSeparableConv2d {
    /// The depthwise convolution.
    pub fn depthwise(&self) -> FusedConv2d {
        FusedConv2d {
            x: self.x,
            weight: self.depthwise_weight,
            bias: self.depthwise_bias,
            stride: self.stride.clone(),
            padding: self.padding.clone(),
            dilation: self.dilation.clone(),
            groups: self.groups,
            same: self.same,
            residual: None,
            activation: self.depthwise_activation,
            scale: self.depthwise_scale,
            shift: self.depthwise_shift,
            gate: None,
        }
    }

    /// The pointwise convolution, applied to `x`.
    pub fn pointwise(&self, x: crate::Value) -> FusedConv2d {
        let &Self {
            weight,
            bias,
            residual,
            activation,
            scale,
            shift,
            ..
        } = self;
        FusedConv2d {
            bias,
            residual,
            activation,
            scale,
            shift,
            ..FusedConv2d::new_pointwise(x, weight)
        }
    }
}

impl FusedConv2d {
    /// A convolution with unit strides, no padding and no epilogue.
    fn new_pointwise(x: crate::Value, weight: crate::Value) -> Self {
        Self {
            x,
            weight,
            bias: None,
            stride: [1; 2][..].into(),
            padding: [0; 4][..].into(),
            dilation: [1; 2][..].into(),
            groups: 1,
            same: false,
            residual: None,
            activation: None,
            scale: None,
            shift: None,
            gate: None,
        }
    }
}

impl FusedConvFeedforward {
    /// The depthwise convolution, if there is one.
    pub fn get_depthwise(&self) -> Option<FusedConv2d> {
        Some(FusedConv2d {
            bias: self.depthwise_bias,
            stride: self.stride.clone(),
            padding: self.padding.clone(),
            dilation: self.dilation.clone(),
            groups: self.groups,
            same: self.same,
            ..FusedConv2d::new_pointwise(self.x, self.depthwise_weight?)
        })
    }

    /// The expanding convolution with the gate, applied to `x`.
    pub fn get_expansion(&self, x: crate::Value) -> FusedConv2d {
        FusedConv2d {
            bias: self.expansion_bias,
            activation: Some(self.activation),
            gate: self.gate,
            ..FusedConv2d::new_pointwise(x, self.expansion_weight)
        }
    }

    /// The projecting convolution without the residual, applied to `x`.
    pub fn get_projection(&self, x: crate::Value) -> FusedConv2d {
        FusedConv2d {
            bias: self.bias,
            ..FusedConv2d::new_pointwise(x, self.weight)
        }
    }
}

pub fn fused_conv_feedforward(cx: &ShapeContext, op: &FusedConvFeedforward) -> Result<Type> {
    let to_image_dims = |ty: &Type| std::array::from_fn(|axis| ty.shape[axis].clone());
    for (weight, name) in [
        (op.expansion_weight, "expansion_weight"),
        (op.weight, "weight"),
    ] {
        require!(
            cx.dims::<4>(weight, name)?[..2] == [1, 1],
            "`{name}` must be pointwise"
        );
    }
    let input = match op.get_depthwise() {
        Some(depthwise) => {
            let weight = cx.dims::<4>(depthwise.weight, "depthwise_weight")?;
            require!(
                op.groups > 1 && weight[2..] == [1, op.groups],
                "`depthwise_weight` must be depthwise"
            );
            require!(
                op.gate.is_none(),
                "`gate` and `depthwise_weight` exclude each other"
            );
            to_image_dims(&fused_conv2d(cx, &depthwise)?)
        }
        None => {
            let geometry = (&op.stride[..], &op.padding[..], op.groups);
            require!(
                op.depthwise_bias.is_none() && geometry == (&[1; 2], &[0; 4], 1),
                "`depthwise_bias`, `groups`, `stride` and `padding` need a `depthwise_weight`"
            );
            cx.dims::<4>(op.x, "x")?.clone()
        }
    };
    let hidden = infer_convolution_type(cx, &op.get_expansion(op.x), &input)?;
    let ty = infer_convolution_type(cx, &op.get_projection(op.x), &to_image_dims(&hidden))?;
    require!(
        !op.adds_input || may_equal(&ty.shape[3], &input[3]),
        "with `adds_input`, the result must have the input's {} channels",
        input[3]
    );
    Ok(ty)
}

pub fn fused_separable_conv2d(cx: &ShapeContext, op: &FusedSeparableConv2d) -> Result<Type> {
    let first = cx.dims::<4>(op.depthwise_weight, "depthwise_weight")?;
    let second = cx.dims::<4>(op.weight, "weight")?;
    require!(
        op.groups > 1 && first[2..] == [1, op.groups] && second[..2] == [1, 1],
        "the weights must be depthwise and pointwise"
    );
    let depthwise_shape = fused_conv2d(cx, &op.depthwise())?.shape;
    infer_convolution_type(
        cx,
        &op.pointwise(op.x),
        &std::array::from_fn(|axis| depthwise_shape[axis].clone()),
    )
}

/// Infers the result type of `op` for an input of the given shape.
fn infer_convolution_type(
    cx: &ShapeContext,
    op: &FusedConv2d,
    [batch, height, width, channels]: &[Dim; 4],
) -> Result<Type> {
    let others = [
        Some(op.weight),
        op.bias,
        op.residual,
        op.scale,
        op.shift,
        op.gate,
    ];
    let dtype = cx.check_same_dtype(op.x, others.into_iter().flatten())?;
    let [_, _, inputs, outputs] = cx.dims(op.weight, "weight")?;
    let groups = op.groups;
    require!(
        (1..=MAX_WINDOW_PARAMETER).contains(&groups)
            && outputs.as_static().is_none_or(|n| n % groups == 0),
        "{groups} groups do not divide {outputs} outputs"
    );
    let expected_channels = inputs * &Dim::from(groups);
    require!(
        may_equal(channels, &expected_channels),
        "the image has {channels} channels, but the weight takes {expected_channels}"
    );
    for (vector, name) in [(op.bias, "bias"), (op.scale, "scale"), (op.shift, "shift")] {
        cx.check_vector(vector, name, dtype, outputs)?;
    }
    require!(
        op.scale.is_some() == op.shift.is_some(),
        "`scale` and `shift` go together"
    );
    let [vertical, horizontal] = op.windows(cx.ty(op.weight))?;
    let ty = Type::new(
        dtype,
        [
            batch.clone(),
            vertical.compute_output_size(height, false)?,
            horizontal.compute_output_size(width, false)?,
            outputs.clone(),
        ],
    );
    let gate = [batch.clone(), 1.into(), 1.into(), channels.clone()];
    for (operand, name, shape) in [
        (op.residual, "residual", &ty.shape[..]),
        (op.gate, "gate", &gate),
    ] {
        let Some(operand) = operand else { continue };
        let actual = cx.dims::<4>(operand, name)?;
        let is_valid = actual.iter().zip(shape).all(|(x, y)| may_equal(x, y));
        require!(is_valid, "`{name}` must be {shape:?}");
    }
    Ok(ty)
}

pub fn pool_windows(cx: &ShapeContext, op: &PoolWindows) -> Result<Type> {
    let [batch, height, width, channels] = cx.dims(op.x, "x")?;
    let windows = op.windows()?;
    let count = |window: Window, length| {
        if op.adaptive {
            Ok(window.size.into())
        } else {
            window.compute_output_size(length, true)
        }
    };
    Ok(Type::new(
        cx.ty(op.x).dtype,
        [
            batch.clone(),
            count(windows[0], height)?,
            count(windows[1], width)?,
            channels.clone(),
        ],
    ))
}

pub fn depth_to_space(cx: &ShapeContext, op: &DepthToSpace) -> Result<Type> {
    let [batch, height, width, channels] = cx.dims(op.x, "x")?;
    let [rows, columns] = Window::new_pair(&op.block, &[1, 1], &[1, 1], None, false)?
        .map(|window| Dim::from(window.size));
    let area = &rows * &columns;
    let depth = channels
        .floor_div(&area)
        .filter(|depth| may_equal(&(depth * &area), channels));
    let Some(depth) = depth else {
        fail!("{channels} channels do not fill blocks of {area}")
    };
    Ok(Type::new(
        cx.ty(op.x).dtype,
        [batch.clone(), height * &rows, width * &columns, depth],
    ))
}
