//! Convolution and pooling.

use std::ops::Range;

use sampan_cpu::{
    Convolution, CpuContext, Epilogue, FeedForwardFilters, Filter, InputQuantization, Kernels,
    LayerKind, Matrix, Slab, WindowAxis,
};
use sampan_ir::ops::{
    FusedConv2d, FusedConvFeedforward, FusedSeparableConv2d, PoolWindows, QuantizedConv2d,
};
use sampan_ir::{InferenceContext, Node, Op, Pooling, Result, TensorView, Window};
use smallvec::SmallVec;

use super::dense::convert_activation;
use super::{
    LoweringContext, dispatch_float, get_scratch_buffers, get_scratch_elements, make_kernel,
};
use crate::Precision;
use crate::exec::{Frame, Kernel, ValueLocation};

pub fn select_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    Ok(match &node.op {
        Op::FusedSeparableConv2d(op) => dispatch_float!(cx, op.x, lower_separable(cx, op)),
        Op::FusedConvFeedforward(op) => dispatch_float!(cx, op.x, lower_feedforward(cx, op)),
        Op::FusedConv2d(op) => dispatch_float!(cx, op.x, lower_convolution(cx, op)),
        Op::PoolWindows(op) => dispatch_float!(cx, op.x, lower_pool(op)),
        Op::QuantizedConv2d(op) => dispatch_float!(cx, op.x, lower_quantized(cx, op)),
        _ => None,
    })
}

pub fn to_image_shape(shape: &[usize]) -> [usize; 4] {
    [shape[0], shape[1], shape[2], shape[3]]
}

fn prepare_filter<T: Kernels>(
    cpu: CpuContext,
    op: &FusedConv2d,
    weight: TensorView,
    quantization: (Precision, LayerKind),
    slab: &mut Slab,
) -> Result<Filter<T>> {
    let to_axis = |window: Window| WindowAxis {
        size: window.size as usize,
        stride: window.stride as usize,
        dilation: window.dilation as usize,
    };
    let windows = op.windows(&weight.ty())?.map(to_axis);
    let [height, width, inputs, outputs] = to_image_shape(weight.shape());
    let matrix = Matrix::new(
        bytemuck::try_cast_slice(weight.bytes()).unwrap_or_default(),
        height * width * inputs,
        outputs,
    );
    T::filter(cpu, matrix, windows, op.groups as usize, quantization, slab).map_err(Into::into)
}

/// A convolution, with its filter packed if that is a constant.
struct ConvolutionLayer<T> {
    op: FusedConv2d,
    kind: LayerKind,
    packed: Option<Filter<T>>,
}

impl<T: Kernels> ConvolutionLayer<T> {
    fn new(cx: &mut LoweringContext, op: FusedConv2d) -> Result<Self> {
        Self::with_kind(cx, op, LayerKind::Convolution)
    }

    fn with_kind(cx: &mut LoweringContext, op: FusedConv2d, kind: LayerKind) -> Result<Self> {
        let mut packed = None;
        if let ValueLocation::Constant(weight) = &cx.locations[op.weight.index()] {
            packed = Some(prepare_filter(
                cx.cpu,
                &op,
                cx.buffer_pool.ensure_aligned(weight)?.view(),
                (cx.precision, kind),
                cx.slab,
            )?);
            cx.packed.push(op.weight);
        }
        Ok(Self { op, kind, packed })
    }

    /// Returns the packed filter. A filter that is not constant is packed into `temporary`.
    fn prepare_filter<'a>(
        &'a self,
        frame: &Frame,
        temporary: &'a mut Option<Filter<T>>,
    ) -> Result<&'a Filter<T>> {
        Ok(match &self.packed {
            Some(filter) => filter,
            None => temporary.insert(prepare_filter(
                frame.cpu,
                &self.op,
                frame.get(self.op.weight),
                (Precision::Exact, self.kind),
                &mut Slab::default(),
            )?),
        })
    }

    fn get_epilogue<'a>(
        &self,
        frame: &'a Frame,
        [batch, height, width, channels]: [usize; 4],
    ) -> Epilogue<'a, T> {
        let op = &self.op;
        let vector = |value| frame.elements::<T>(value);
        Epilogue {
            bias: op.bias.map(vector),
            activation: op.activation.map(convert_activation),
            affine: op
                .scale
                .zip(op.shift)
                .map(|(scale, shift)| [vector(scale), vector(shift)]),
            residual: op
                .residual
                .map(|residual| Matrix::new(vector(residual), batch * height * width, channels)),
            residual_is_first: true,
        }
    }

    fn get_convolution_params<'a>(
        &self,
        frame: &'a Frame,
        result: [usize; 4],
    ) -> Result<Convolution<'a, T>> {
        let op = &self.op;
        let shape = to_image_shape(frame.shape(self.op.x));
        let windows = op.windows(frame.ty(op.weight))?;
        Ok(Convolution {
            x: frame.elements(op.x),
            shape,
            result: [result[1], result[2]],
            padding: [0, 1].map(|axis| windows[axis].padding(shape[axis + 1] as i64)[0] as usize),
            gate: op.gate.map(|gate| frame.elements(gate)),
            quantization: None,
            epilogue: self.get_epilogue(frame, result),
        })
    }
}

fn lower_convolution<T: Kernels>(cx: &mut LoweringContext, op: &FusedConv2d) -> Result<Kernel> {
    let layer = ConvolutionLayer::<T>::new(cx, op.clone())?;
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let mut temporary = None;
        let filter = layer.prepare_filter(frame, &mut temporary)?;
        let mut params = layer.get_convolution_params(frame, to_image_shape(out.shape()))?;
        if let Some(gate) = params.gate.take_if(|_| !filter.supports_gate()) {
            let [_, height, width, channels] = params.shape;
            let gated = get_scratch_elements::<T>(
                &mut get_scratch_buffers(&mut outputs.scratch_pool, 1)[0],
                params.x.len(),
            )?;
            for (position, (gated, &x)) in gated.iter_mut().zip(params.x).enumerate() {
                *gated = x * gate
                    [position / (height * width * channels) * channels + position % channels];
            }
            params.x = gated;
        }
        T::convolve(frame.cpu, filter, &params, out.elements())?;
        Ok(())
    }))
}

fn lower_quantized<T: Kernels>(cx: &mut LoweringContext, op: &QuantizedConv2d) -> Result<Kernel> {
    let layer =
        ConvolutionLayer::<T>::with_kind(cx, op.get_convolution(op.x), LayerKind::Quantized)?;
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let mut temporary = None;
        let filter = layer.prepare_filter(frame, &mut temporary)?;
        let mut params = layer.get_convolution_params(frame, to_image_shape(out.shape()))?;
        params.quantization = Some(InputQuantization {
            multiplier: frame.elements(op.multiplier)[0],
            range: [0, 1].map(|side| T::of(op.range[side] as f64)),
            rounds_half_away: op.rounds_half_away,
        });
        T::convolve(frame.cpu, filter, &params, out.elements())?;
        Ok(())
    }))
}

fn lower_separable<T: Kernels>(
    cx: &mut LoweringContext,
    op: &FusedSeparableConv2d,
) -> Result<Kernel> {
    let depthwise_layer = ConvolutionLayer::<T>::new(cx, op.depthwise())?;
    let pointwise_layer = ConvolutionLayer::new(cx, op.pointwise(op.x))?;
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let [mut depthwise_filter, mut pointwise_filter] = [None, None];
        let filters = [
            depthwise_layer.prepare_filter(frame, &mut depthwise_filter)?,
            pointwise_layer.prepare_filter(frame, &mut pointwise_filter)?,
        ];
        let result = to_image_shape(out.shape());
        T::convolve_separable(
            frame.cpu,
            filters,
            &depthwise_layer.get_convolution_params(frame, result)?,
            &pointwise_layer.get_epilogue(frame, result),
            out.elements(),
        )?;
        Ok(())
    }))
}

fn lower_feedforward<T: Kernels>(
    cx: &mut LoweringContext,
    op: &FusedConvFeedforward,
) -> Result<Kernel> {
    let kind = LayerKind::FeedForwardConvolution;
    let depthwise = op
        .get_depthwise()
        .map(|op| ConvolutionLayer::<T>::new(cx, op))
        .transpose()?;
    let expansion = ConvolutionLayer::with_kind(cx, op.get_expansion(op.x), kind)?;
    let projection = ConvolutionLayer::with_kind(cx, op.get_projection(op.x), kind)?;
    let adds_input = op.adds_input;
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let result = to_image_shape(out.shape());
        let [
            mut depthwise_filter,
            mut expansion_filter,
            mut projection_filter,
        ] = [None, None, None];
        let filters = FeedForwardFilters {
            depthwise: match &depthwise {
                Some(layer) => Some(layer.prepare_filter(frame, &mut depthwise_filter)?),
                None => None,
            },
            expansion: (
                expansion.prepare_filter(frame, &mut expansion_filter)?,
                expansion.get_epilogue(frame, result),
            ),
            projection: (
                projection.prepare_filter(frame, &mut projection_filter)?,
                projection.get_epilogue(frame, result),
            ),
            adds_input,
        };
        let first_layer = depthwise.as_ref().unwrap_or(&expansion);
        let params = first_layer.get_convolution_params(frame, result)?;
        T::convolve_feed_forward(frame.cpu, &filters, &params, out.elements())?;
        Ok(())
    }))
}

/// Lists the row ranges and the column ranges of the windows, each with its divisor for average
/// pooling.
pub fn list_pool_windows(
    op: &PoolWindows,
    windows: [Window; 2],
    input_shape: &[usize],
    output_shape: &[usize],
) -> [SmallVec<(Range<usize>, usize), 256>; 2] {
    [0, 1].map(|axis| {
        let get_extent = |index| op.extent(windows[axis], input_shape[axis + 1], index);
        (0..output_shape[axis + 1]).map(get_extent).collect()
    })
}

fn lower_pool<T: Kernels>(op: &PoolWindows) -> Result<Kernel> {
    let windows = op.windows()?;
    let op = op.clone();
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let shape = to_image_shape(frame.shape(op.x));
        let [rows, columns] = list_pool_windows(&op, windows, &shape, out.shape());
        let params = sampan_cpu::Pooling {
            x: frame.elements(op.x),
            shape,
            windows: [&rows, &columns],
            is_average: op.pooling_type == Pooling::Average,
        };
        T::pool(frame.cpu, &params, out.elements());
        Ok(())
    }))
}
