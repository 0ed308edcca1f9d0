//! Checks and decodes an input tensor, for HTTP and gRPC alike.

use sampan::{DType, Error, ErrorKind, Signature, Tensor, TensorView};

use super::protocol::{get_datatype_name, takes_ids};
use crate::http_error::HttpError;

/// What a request says about one input.
#[derive(Clone, Copy)]
pub struct InputDescription<'a> {
    pub name: &'a str,
    pub datatype: &'a str,
    pub shape: &'a [usize],
}

impl InputDescription<'_> {
    pub fn make_error(self, cause: Error) -> HttpError {
        if cause.get_kind() == ErrorKind::Memory {
            return cause.into();
        }
        HttpError::bad_request(format!("input {:?}: {cause}", self.name))
    }

    /// Fails if the input has ids, and more than `max_id_count`.
    pub fn count_elements(
        self,
        signatures: &[Signature],
        max_id_count: usize,
    ) -> Result<usize, HttpError> {
        let element_count = Tensor::byte_count(DType::U8, self.shape)
            .map_err(|cause| self.make_error(cause.into()))?;
        let has_ids =
            takes_ids(signatures, self.name) || matches!(self.datatype, "INT32" | "INT64");
        if element_count > max_id_count && has_ids {
            return Err(HttpError::payload_too_large(format!(
                "input {:?} has {element_count} ids, and the limit is {max_id_count}",
                self.name
            )));
        }
        Ok(element_count)
    }

    fn get_unsigned_size(self) -> Option<usize> {
        match self.datatype {
            "UINT16" => Some(2),
            "UINT32" => Some(4),
            "UINT64" => Some(8),
            _ => None,
        }
    }

    pub fn parse_dtype(self) -> sampan::Result<DType> {
        let is_named =
            |&dtype: &DType| get_datatype_name(dtype) == self.datatype && !dtype.is_complex();
        let dtype = DType::ALL
            .into_iter()
            .find(is_named)
            .or(self.get_unsigned_size().map(|_| DType::I64));
        dtype.ok_or_else(|| {
            Error::Input(format!(
                "the datatype {:.20?} is not supported",
                self.datatype
            ))
        })
    }

    /// Decodes little-endian elements.
    pub fn decode_bytes(self, bytes: &[u8]) -> Result<Tensor, HttpError> {
        let decode = || {
            let widened = self
                .get_unsigned_size()
                .map(|size| widen_to_i64(bytes, size))
                .transpose()?;
            Ok(TensorView::from_bytes(
                self.parse_dtype()?,
                self.shape,
                widened.as_deref().unwrap_or(bytes),
            )?
            .to_tensor()?)
        };
        decode().map_err(|cause| self.make_error(cause))
    }
}

/// Converts little-endian unsigned integers of `element_size` bytes to int64, since no model takes
/// an unsigned type wider than one byte.
fn widen_to_i64(bytes: &[u8], element_size: usize) -> sampan::Result<Vec<u8>> {
    let mut widened = vec![0; bytes.len() / element_size * 8];
    let (elements, _) = widened.as_chunks_mut::<8>();
    for (element, source) in elements.iter_mut().zip(bytes.chunks_exact(element_size)) {
        element[..element_size].copy_from_slice(source);
    }
    let has_overflow = elements
        .iter()
        .any(|&element| i64::from_le_bytes(element) < 0);
    if has_overflow || !bytes.len().is_multiple_of(element_size) {
        return Err(Error::Input(
            "its data must be whole numbers that fit in INT64".into(),
        ));
    }
    Ok(widened)
}
