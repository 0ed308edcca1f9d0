//! The data that is bound to an input or an output.

use sampan::{DType, Tensor, TensorView};

use crate::boundary::Result;
use crate::types::get_exposed_dtype;

pub enum Value {
    Buffer(Buffer),
    Tensor(Tensor),
    /// A call that set this failed. Most of those calls return nothing, so the run reports it too.
    Failed(String),
}

/// Memory that C may keep a pointer to. As in Paddle, it moves only when it has to grow.
#[derive(Default)]
pub struct Buffer {
    shape: Option<Vec<usize>>,
    /// `None` until there is data.
    dtype: Option<DType>,
    words: Vec<u64>,
    /// C has a pointer, so it can write data of a new shape without another call.
    is_exposed: bool,
    /// Why there is no data, if a call failed.
    failure: Option<String>,
}

impl Buffer {
    /// After a failure there is no data. The first cause is kept, since later ones may only follow from it.
    pub fn record_outcome(&mut self, failure: Option<String>) {
        if failure.is_some() {
            self.dtype = None;
        }
        self.failure = failure.map(|cause| self.failure.take().unwrap_or(cause));
    }

    /// If `read_shape` fails, the buffer has no shape, so that no data is read with an earlier one's size.
    pub fn reshape(&mut self, read_shape: impl FnOnce() -> Result<Vec<usize>>) -> Result<()> {
        let old_shape = self.shape.take();
        let shape = read_shape()?;
        let count = Tensor::byte_count(DType::U8, &shape)?;
        let keeps_data = match (self.dtype, old_shape) {
            (Some(dtype), _) if self.is_exposed => {
                count * dtype.size() <= size_of_val(&self.words[..])
            }
            (_, Some(old_shape)) => count == old_shape.iter().product::<usize>(),
            (_, None) => false,
        };
        self.dtype = self.dtype.filter(|_| keeps_data);
        self.shape = Some(shape);
        Ok(())
    }

    /// Returns memory for the current shape in `dtype`, and its size in bytes.
    pub fn allocate(&mut self, dtype: DType) -> Result<(*mut u8, usize)> {
        let shape = self
            .shape
            .as_ref()
            .ok_or("it has no shape, so call PD_TensorReshape first")?;
        let byte_count = Tensor::byte_count(dtype, shape)?;
        if byte_count > size_of_val(&self.words[..]) {
            self.words = Tensor::allocate_zeroed(dtype, shape)?;
            self.is_exposed = false;
        }
        self.dtype = Some(dtype);
        // This creates no reference, so pointers that were returned earlier stay valid.
        Ok((self.words.as_mut_ptr().cast(), byte_count))
    }

    /// Like `allocate`, for a pointer that is returned to C.
    pub fn expose(&mut self, dtype: DType) -> Result<*mut u8> {
        let (data, _) = self.allocate(dtype)?;
        self.is_exposed = true;
        Ok(data)
    }

    fn view(&self) -> Result<TensorView<'_>> {
        let (Some(shape), Some(dtype)) = (&self.shape, self.dtype) else {
            return Err(self
                .failure
                .as_deref()
                .unwrap_or("it has no data for its current shape")
                .into());
        };
        let bytes = &bytemuck::cast_slice(&self.words)[..Tensor::byte_count(dtype, shape)?];
        Ok(TensorView::from_bytes(dtype, shape, bytes)?)
    }
}

impl Value {
    pub fn from_output(tensor: Tensor) -> Result<Self> {
        let dtype = get_exposed_dtype(tensor.dtype());
        if dtype == tensor.dtype() {
            return Ok(Self::Tensor(tensor));
        }
        Ok(Self::Tensor(Tensor::from_scalars(
            dtype,
            tensor.shape(),
            tensor.view().scalars(),
        )?))
    }

    pub fn get_shape(&self) -> Option<&[usize]> {
        match self {
            Self::Buffer(buffer) => buffer.shape.as_deref(),
            Self::Tensor(tensor) => Some(tensor.shape()),
            Self::Failed(_) => None,
        }
    }

    pub fn view(&self) -> Result<TensorView<'_>> {
        match self {
            Self::Buffer(buffer) => buffer.view(),
            Self::Tensor(tensor) => Ok(tensor.view()),
            Self::Failed(message) => Err(message.as_str().into()),
        }
    }

    /// Returns a pointer through which C may read and write the existing data.
    pub fn expose(&mut self) -> Result<*mut u8> {
        let view = self.view()?;
        let (dtype, is_aligned) = (view.dtype(), view.is_aligned());
        if let Self::Buffer(buffer) = self {
            return buffer.expose(dtype);
        }
        if let Self::Tensor(tensor) = self
            && is_aligned
            && let Some(bytes) = tensor.bytes_mut()
        {
            return Ok(bytes.as_mut_ptr());
        }
        // An output can share its memory with a weight or with another output.
        let view = self.view()?;
        let mut buffer = Buffer::default();
        buffer.reshape(|| Ok(view.shape().to_vec()))?;
        buffer.allocate(dtype)?;
        bytemuck::cast_slice_mut(&mut buffer.words)[..view.bytes().len()]
            .copy_from_slice(view.bytes());
        *self = Self::Buffer(buffer);
        self.expose()
    }
}
