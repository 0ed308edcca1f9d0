//! Matrix multiplications and layer norms.

use std::sync::Arc;

use sampan_cpu::{
    Buffer, CpuContext, Kernels, Matrix, Norm, PackedMatrix, Strided, Weights, copy_strided,
};
use sampan_ir::ops::{FusedLinearTopClass, FusedResidualLayerNorm, LayerNorm, Linear, Matmul};
use sampan_ir::{Activation, DType, Node, Op, Result, Tensor, TensorView, Value};

use super::shared_weights::find_or_pack;
use super::{
    LoweringContext, broadcast, dispatch_float, get_scratch_buffers, get_scratch_elements,
    make_kernel, view_along_axis,
};
use crate::exec::{Frame, Kernel, ValueLocation};

pub fn select_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    Ok(match &node.op {
        Op::Linear(op) => dispatch_float!(cx, op.x, lower_linear(cx, op)),
        Op::FusedLinearTopClass(op) => dispatch_float!(cx, op.x, lower_top_class(cx, op)),
        Op::Matmul(op) if matches!(cx.program.ty(op.x).dtype, DType::I32 | DType::I64) => {
            Some(lower_integer_matmul(op))
        }
        Op::Matmul(op) => dispatch_float!(cx, op.x, lower_matmul(op)),
        Op::LayerNorm(op) => dispatch_float!(cx, op.x, lower_layer_norm(op)),
        Op::FusedResidualLayerNorm(op) => dispatch_float!(cx, op.x, lower_residual_layer_norm(op)),

        _ => None,
    })
}

/// A dense layer's operands, with the weights packed if they are constant.
pub struct DenseLayer<T> {
    weight: Value,
    /// Whether the weight is `[outputs, inputs]` instead of `[inputs, outputs]`.
    transposed: bool,
    packed: Option<Arc<PackedMatrix<T>>>,
    bias: Option<Value>,
    activation: Option<Activation>,
}

fn view_as_matrix<'a, T: Kernels>(
    data: &'a [T],
    shape: &[usize],
    transposed: bool,
) -> Matrix<'a, T> {
    let (columns, leading) = shape.split_last().unwrap_or((&1, &[]));
    let matrix = Matrix::new(data, leading.iter().product(), *columns);
    if transposed {
        matrix.transposed()
    } else {
        matrix
    }
}

pub fn convert_activation(activation: Activation) -> sampan_cpu::Activation {
    use sampan_cpu::Activation as Cpu;

    match activation {
        Activation::Relu => Cpu::Relu,
        Activation::Nonnegative => Cpu::Clamp(f64::INFINITY),
        Activation::Relu1 => Cpu::Clamp(1.0),
        Activation::Relu6 => Cpu::Clamp(6.0),
        Activation::Gelu => Cpu::Gelu,
        Activation::GeluTanh => Cpu::GeluTanh,
        Activation::Silu => Cpu::Silu,
        Activation::Tanh => Cpu::Tanh,
        Activation::Sigmoid => Cpu::Sigmoid,
        Activation::Hardswish => Cpu::Hardswish,
    }
}

impl<T: Kernels> DenseLayer<T> {
    pub fn new(
        cx: &mut LoweringContext,
        weight: Value,
        transposed: bool,
        bias: Option<Value>,
        activation: Option<Activation>,
    ) -> Result<Self> {
        let mut packed = None;
        if let ValueLocation::Constant(tensor) = &cx.locations[weight.index()] {
            packed = Some(find_or_pack(
                tensor,
                (transposed, cx.precision, cx.cpu.isa()),
                || {
                    let aligned = cx.buffer_pool.ensure_aligned(tensor)?;
                    let data = bytemuck::try_cast_slice(aligned.view().bytes()).unwrap_or_default();
                    Ok(T::pack(
                        cx.cpu,
                        view_as_matrix(data, tensor.shape(), transposed),
                        cx.precision,
                        cx.slab,
                    )?)
                },
            )?);
            cx.packed.push(weight);
        }
        Ok(Self {
            weight,
            transposed,
            packed,
            bias,
            activation,
        })
    }

    pub fn bind<'a>(&'a self, frame: &Frame<'a>) -> sampan_cpu::Linear<'a, T> {
        let weights = match &self.packed {
            Some(packed) => Weights::Packed(packed),
            None => Weights::Plain(view_as_matrix(
                frame.elements(self.weight),
                frame.shape(self.weight),
                self.transposed,
            )),
        };
        let activation = self.activation.map(convert_activation);
        sampan_cpu::Linear {
            weights,
            bias: self.bias.map(|bias| frame.elements(bias)),
            activation,
        }
    }
}

fn lower_linear<T: Kernels>(cx: &mut LoweringContext, op: &Linear) -> Result<Kernel> {
    let layer = DenseLayer::<T>::new(cx, op.weight, false, op.bias, op.activation)?;
    let x = op.x;
    let residual = op.residual;
    Ok(make_kernel(move |frame, outputs| {
        let x = view_as_matrix(frame.elements(x), frame.shape(x), false);
        let residual = residual.map(|residual| frame.elements(residual));
        T::linear(
            frame.cpu,
            x,
            layer.bind(frame),
            residual,
            outputs.results[0].elements(),
        )?;
        Ok(())
    }))
}

fn lower_top_class<T: Kernels>(
    cx: &mut LoweringContext,
    op: &FusedLinearTopClass,
) -> Result<Kernel> {
    let layer = DenseLayer::<T>::new(cx, op.weight, false, op.bias, None)?;
    let x = op.x;
    Ok(make_kernel(move |frame, outputs| {
        let x = view_as_matrix(frame.elements(x), frame.shape(x), false);
        let [probabilities, indices] = &mut outputs.results[..] else {
            unreachable!("the op has two results")
        };
        T::find_top_classes(
            frame.cpu,
            x,
            layer.bind(frame),
            probabilities.elements(),
            indices.elements(),
        )?;
        Ok(())
    }))
}

fn lower_matmul<T: Kernels>(op: &Matmul) -> Result<Kernel> {
    let Matmul {
        x,
        y,
        transpose_x,
        transpose_y,
    } = *op;
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let [x_shape, y_shape] = [x, y].map(|operand| frame.shape(operand));
        let [(x_batch, x_matrix_shape), (y_batch, y_matrix_shape)] =
            [x_shape, y_shape].map(|shape| shape.split_at(shape.len().saturating_sub(2)));
        let batch = &out.shape()[..x_batch.len().max(y_batch.len())];
        let count = batch.iter().product();
        let layouts =
            [x_batch, y_batch].map(|operand_shape| Strided::broadcast(operand_shape, batch));
        let get_matrix = |operand, layout: &Strided, matrix_shape: &[usize], index, transposed| {
            let start = layout.get_source_offset(index) * matrix_shape.iter().product::<usize>();
            view_as_matrix(
                &frame.elements::<T>(operand)[start..],
                matrix_shape,
                transposed,
            )
        };
        // A vector is a row on the left and a column on the right.
        let transpose_x = transpose_x && x_matrix_shape.len() == 2;
        let transpose_y = transpose_y || y_matrix_shape.len() == 1;
        if y_batch.is_empty() && !transpose_x {
            let pair = (
                view_as_matrix(frame.elements(x), x_shape, false),
                view_as_matrix(frame.elements(y), y_shape, transpose_y),
            );
            T::matmul(frame.cpu, 1, &|_| pair, out.elements())?;
        } else {
            let pair = |index| {
                (
                    get_matrix(x, &layouts[0], x_matrix_shape, index, transpose_x),
                    get_matrix(y, &layouts[1], y_matrix_shape, index, transpose_y),
                )
            };
            T::matmul(frame.cpu, count, &pair, out.elements())?;
        }
        Ok(())
    }))
}

/// Both operands are first broadcast to the result's batch shape, with the contracted axis last.
fn lower_integer_matmul(
    &Matmul {
        x,
        y,
        transpose_x,
        transpose_y,
    }: &Matmul,
) -> Kernel {
    make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let scratch_buffers = get_scratch_buffers(&mut outputs.scratch_pool, 2).split_at_mut(1);
        let [x, y] = [x, y].map(|operand| frame.get(operand));
        let batch = &out.shape()[..x.shape().len().max(y.shape().len()).saturating_sub(2)];
        // A vector's only axis is the contracted one.
        let (left, [rows, _]) = broadcast_matrices(
            frame.cpu,
            x,
            batch,
            transpose_x && x.shape().len() > 1,
            &mut scratch_buffers.0[0],
        )?;
        let (right, matrix_shape) = broadcast_matrices(
            frame.cpu,
            y,
            batch,
            !transpose_y && y.shape().len() > 1,
            &mut scratch_buffers.1[0],
        )?;
        sampan_cpu::integer_matmul(
            frame.cpu,
            left,
            rows,
            view_along_axis(y.dtype(), &matrix_shape, 0, right),
            out.bytes(),
        );
        Ok(())
    })
}

/// Copies the matrices of `x`, broadcast over `batch`, and returns them with the shape of one.
fn broadcast_matrices<'a>(
    cpu: CpuContext,
    x: TensorView,
    batch: &[usize],
    transposes: bool,
    scratch_buffer: &'a mut Buffer,
) -> Result<(&'a [u8], [usize; 2])> {
    let shape = [&[1, 1][..], &vec![1; batch.len()], x.shape()].concat();
    let operand_shape = &shape[shape.len() - batch.len() - 2..];
    let mut contiguous_stride = 1;
    let sizes = batch.iter().chain(&operand_shape[batch.len()..]);
    let mut axes: Vec<(usize, isize)> = sizes.map(|&size| (size, 0)).collect();
    for ((_, stride), &size) in axes.iter_mut().zip(operand_shape).rev() {
        *stride = if size == 1 { 0 } else { contiguous_stride };
        contiguous_stride *= size as isize;
    }
    axes.swap(batch.len(), batch.len() + usize::from(transposes));
    let sizes: Vec<usize> = axes.iter().map(|&(size, _)| size).collect();
    let copy = get_scratch_elements(scratch_buffer, Tensor::byte_count(x.dtype(), &sizes)?)?;
    copy_strided(
        cpu,
        &Strided::new(0, axes.into_iter()),
        x.dtype().size(),
        x.bytes(),
        copy,
    );
    Ok((copy, [sizes[batch.len()], sizes[batch.len() + 1]]))
}

pub fn get_norm<'a, T: Kernels>(
    frame: &Frame<'a>,
    width: usize,
    (scale, bias, epsilon): (Option<Value>, Option<Value>, f64),
) -> Norm<'a, T> {
    let [scale, bias] = [scale, bias].map(|vector| vector.map(|vector| frame.elements(vector)));
    Norm {
        width,
        scale,
        bias,
        epsilon: T::of(epsilon),
    }
}

fn lower_layer_norm<T: Kernels>(op: &LayerNorm) -> Result<Kernel> {
    let x = op.x;
    let axes = op.normalized_shape.len();
    let parameters = (op.weight, op.bias, op.epsilon);
    Ok(make_kernel(move |frame, outputs| {
        let width = frame.shape(x).iter().rev().take(axes).product();
        T::layer_norm(
            frame.cpu,
            frame.elements(x),
            None,
            get_norm(frame, width, parameters),
            outputs.results[0].elements(),
        );
        Ok(())
    }))
}

fn lower_residual_layer_norm<T: Kernels>(op: &FusedResidualLayerNorm) -> Result<Kernel> {
    let FusedResidualLayerNorm {
        x,
        residual,
        weight,
        bias,
        epsilon,
    } = *op;
    Ok(make_kernel(move |frame, outputs| {
        let out = &mut outputs.results[0];
        let (x_buffer, residual_buffer) =
            get_scratch_buffers(&mut outputs.scratch_pool, 2).split_at_mut(1);
        let x = bytemuck::cast_slice(broadcast(frame, x, out.shape(), &mut x_buffer[0])?);
        let residual = bytemuck::cast_slice(broadcast(
            frame,
            residual,
            out.shape(),
            &mut residual_buffer[0],
        )?);
        let norm = get_norm(
            frame,
            out.shape()[out.shape().len() - 1],
            (weight, bias, epsilon),
        );
        T::layer_norm(frame.cpu, x, Some(residual), norm, out.elements());
        Ok(())
    }))
}
