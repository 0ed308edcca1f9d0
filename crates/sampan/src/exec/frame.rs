//! A kernel's view of its operands and results.

use bytemuck::Pod;
use sampan_cpu::{Buffer, CpuContext, Group, Ids, Workspace};
use sampan_ir::validate::ValidationContext;
use sampan_ir::{
    DType, Error, InferenceContext, Result, Scalar, Shape, Sizes, Tensor, TensorView, Type, Value,
};

use super::DeviceState;
use super::spare;
use crate::RunOptions;

/// Where a value's data is stored.
#[derive(Clone, Default)]
pub enum ValueLocation {
    /// The value is unused, or exists only as a kernel's packed weights.
    #[default]
    Absent,
    Input(usize),
    Constant(Tensor),
    /// A buffer of the caller's arena. Values with disjoint lifetimes share one.
    Slot(usize),
}

impl ValueLocation {
    #[inline]
    pub fn get_slot(&self) -> Option<usize> {
        match *self {
            Self::Slot(slot) => Some(slot),
            _ => None,
        }
    }
}

/// The arguments of one run of a plan.
#[derive(Clone, Copy)]
pub struct CallArguments<'a> {
    /// Aligned tensors that match the program's input types.
    pub inputs: &'a [TensorView<'a>],
    /// The value of each input symbol, as `(index, size)`.
    pub symbols: &'a [(u32, i64)],
    pub run_options: &'a RunOptions,
}

impl CallArguments<'_> {
    /// For evaluating values that depend on no input.
    pub const EMPTY: CallArguments<'static> = CallArguments {
        inputs: &[],
        symbols: &[],
        run_options: &RunOptions { is_cancelled: None },
    };
}

/// The values that have been computed in this call.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub(super) locations: &'a [ValueLocation],
    pub(super) types: &'a [(Type, Sizes)],
    pub(super) slots: &'a [Buffer],
    pub call: CallArguments<'a>,
    pub cpu: CpuContext,
}

impl<'a> Frame<'a> {
    pub fn shape(&self, value: Value) -> &'a [usize] {
        &self.types[value.index()].1
    }

    /// The slot of a value that a step has computed.
    #[cfg(feature = "cuda")]
    pub fn slot(&self, value: Value) -> usize {
        let ValueLocation::Slot(slot) = self.locations[value.index()] else {
            unreachable!("results live in slots")
        };
        slot
    }

    pub fn bytes(&self, value: Value) -> &'a [u8] {
        let (ty, sizes) = &self.types[value.index()];
        match &self.locations[value.index()] {
            ValueLocation::Input(index) => self.call.inputs[*index].bytes(),
            ValueLocation::Constant(tensor) => tensor.view().bytes(),
            ValueLocation::Slot(slot) => {
                &self.slots[*slot].bytes()[..sizes.iter().product::<usize>() * ty.dtype.size()]
            }
            ValueLocation::Absent => unreachable!("lowering keeps every value that a kernel reads"),
        }
    }

    pub fn get(&self, value: Value) -> TensorView<'a> {
        let view =
            TensorView::from_bytes(self.ty(value).dtype, self.shape(value), self.bytes(value));
        view.expect("a value's data has the size of its type")
    }

    pub fn elements<T: Pod>(&self, value: Value) -> &'a [T] {
        match self.bytes(value) {
            [] => &[],
            bytes => bytemuck::cast_slice(bytes),
        }
    }

    pub fn ids(&self, value: Value) -> Ids<'a> {
        if self.ty(value).dtype == DType::I32 {
            Ids::I32(self.elements(value))
        } else {
            Ids::I64(self.elements(value))
        }
    }
}

impl InferenceContext for Frame<'_> {
    fn ty(&self, value: Value) -> &Type {
        &self.types[value.index()].0
    }

    fn get_symbolic_values(&self, value: Value) -> Option<Shape> {
        self.get(value).get_symbolic_values()
    }

    fn scalar(&self, value: Value) -> Option<Scalar> {
        self.get(value).as_scalar()
    }
}

impl ValidationContext for Frame<'_> {
    fn get_shape(&self, value: Value) -> &[usize] {
        self.shape(value)
    }

    fn find_min_max(&self, value: Value) -> Option<[i64; 2]> {
        if matches!(self.ty(value).dtype, DType::I32 | DType::I64) {
            return self.ids(value).find_min_max(self.cpu);
        }
        // A scalar operand may have any integer dtype.
        self.get(value)
            .as_scalar()
            .map(|number| [number.to_int(); 2])
    }
}

/// A step's results, and scratch memory for its kernel.
#[derive(Default)]
pub struct Outputs {
    pub results: Vec<Output>,
    pub workspace: Workspace,
    pub scratch_pool: Vec<Buffer>,
    pub groups: Vec<Group>,
    pub gpu: Option<Box<dyn DeviceState>>,
}

/// One result. If its shape depends on data, the kernel sets it.
pub struct Output {
    dtype: DType,
    sizes: Option<Sizes>,
    length: usize,
    slot: usize,
    buffer: Buffer,
}

impl Output {
    pub(super) fn new(dtype: DType, slot: usize, buffer: Buffer) -> Self {
        Self {
            dtype,
            sizes: None,
            length: 0,
            slot,
            buffer,
        }
    }

    pub(super) fn into_parts(self) -> (Option<Sizes>, Buffer) {
        (self.sizes, self.buffer)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sizes.is_some() && self.length == 0
    }

    pub fn resize(&mut self, sizes: &[usize]) -> Result<()> {
        let length = Tensor::byte_count(self.dtype, sizes)?;
        if length > self.buffer.bytes().len()
            && let Some(buffer) = spare::take_buffer(length)
        {
            self.buffer = buffer;
        }
        self.buffer
            .reserve(length)
            .map_err(|_| Error::out_of_memory(format!("{}{sizes:?}", self.dtype)))?;
        self.sizes = Some(Sizes::from(sizes));
        self.length = length;
        Ok(())
    }

    #[cfg(feature = "cuda")]
    pub fn get_slot(&self) -> usize {
        self.slot
    }

    /// The number of rows, and the bytes in each.
    #[cfg(feature = "cuda")]
    pub fn get_row_layout(&self) -> (usize, usize) {
        let row_bytes = self.shape().last().unwrap_or(&1) * self.dtype.size();
        (self.length / row_bytes.max(1), row_bytes)
    }

    pub fn copy(&mut self, tensor: TensorView) -> Result<()> {
        self.resize(tensor.shape())?;
        self.bytes().copy_from_slice(tensor.bytes());
        Ok(())
    }

    /// Resizes to a shape that is no smaller than that of `operand`, and initialises the start with
    /// its data. Nothing is copied if this result reuses the operand's slot.
    pub fn resize_from_operand(
        &mut self,
        frame: &Frame,
        operand: Value,
        sizes: &[usize],
    ) -> Result<()> {
        let length = Tensor::byte_count(self.dtype, sizes)?;
        if frame.locations[operand.index()].get_slot() == Some(self.slot) {
            self.buffer.grow(length)?;
            return self.resize(sizes);
        }
        let bytes = frame.bytes(operand);
        self.resize(sizes)?;
        self.bytes()[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    pub fn shape(&self) -> &[usize] {
        self.sizes.as_deref().unwrap_or_default()
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer.bytes_mut()[..self.length]
    }

    pub fn elements<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes())
    }
}
