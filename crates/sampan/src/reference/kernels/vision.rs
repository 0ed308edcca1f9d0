use sampan_ir::ops::PoolWindows;
use sampan_ir::{DType, Pooling};

use super::*;

/// The value from which a pooled maximum starts.
pub fn get_lowest_float(dtype: DType) -> f64 {
    if dtype == DType::F64 {
        f64::MIN
    } else {
        f32::MIN.into()
    }
}

pub fn pool_windows(frame: &Frame, op: &PoolWindows) -> Result<Tensor> {
    let x = frame.get(op.x);
    let windows = op.windows()?;
    let lowest = get_lowest_float(x.dtype());
    frame.build(|index| {
        let [(rows, row_divisor), (columns, column_divisor)] =
            [0, 1].map(|axis| op.extent(windows[axis], x.shape()[axis + 1], index[axis + 1]));
        let pixels = rows.flat_map(|row| {
            columns
                .clone()
                .map(move |column| get_element(x, &[index[0], row, column, index[3]]))
        });
        match op.pooling_type {
            Pooling::Max => {
                let keep_larger =
                    |max_value: f64, pixel: f64| if max_value > pixel { max_value } else { pixel };
                Ok(pixels
                    .map(|pixel| pixel.to_float())
                    .fold(lowest, keep_larger)
                    .into())
            }
            Pooling::Average => Ok((pixels.fold(0.0, |sum, pixel| sum + pixel.to_float())
                / (row_divisor * column_divisor) as f64)
                .into()),
        }
    })
}
