//! Copies strided arrays into C order.

use std::sync::Arc;

use sampan_ir::{DType, Result, Tensor};

/// Returns a row-major copy of a tensor whose data is column-major.
pub fn convert_to_row_major(tensor: &Tensor) -> Result<Tensor> {
    let shape = tensor.shape();
    let strides: Vec<usize> = (0..shape.len())
        .map(|axis| shape[..axis].iter().product())
        .collect();
    copy_strided(tensor.view().bytes(), tensor.dtype(), shape, &strides)
}

/// `strides` are in elements, and must stay inside `source`.
pub fn copy_strided(
    source: &[u8],
    dtype: DType,
    shape: &[usize],
    strides: &[usize],
) -> Result<Tensor> {
    let element_size = dtype.size();
    let byte_count = Tensor::byte_count(dtype, shape)?;
    let mut words = Tensor::allocate_zeroed(dtype, shape)?;
    let destination: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    let mut index = vec![0; shape.len()];
    let mut offset = 0;
    for element in destination[..byte_count].chunks_exact_mut(element_size) {
        element.copy_from_slice(&source[offset * element_size..][..element_size]);
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                offset += strides[axis];
                break;
            }
            offset -= strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
    Tensor::from_storage(dtype, shape, Arc::new(words), 0..byte_count)
}

#[test]
fn converts_every_rank() {
    let convert = |shape: &[usize]| {
        let count = shape.iter().product::<usize>() as i32;
        let tensor = Tensor::new(shape, (0..count).collect()).unwrap();
        convert_to_row_major(&tensor)
            .unwrap()
            .to_vec::<i32>()
            .unwrap()
    };
    assert_eq!(convert(&[]), [0]);
    assert!(convert(&[2, 0]).is_empty());
    assert_eq!(convert(&[2, 3]), [0, 2, 4, 1, 3, 5]);
    assert_eq!(convert(&[2, 2, 2]), [0, 4, 2, 6, 1, 5, 3, 7]);
}
