//! The arrays and strings that the API returns. Each owns its elements, and `Drop` frees them.

use std::ffi::{CString, c_char};
use std::ptr;

use sampan::Signature;

use crate::boundary::create_c_string;
use crate::types::{PD_DataType, convert_dtype};

#[repr(C)]
pub struct PD_OneDimArrayInt32 {
    size: usize,
    data: *mut i32,
}

#[repr(C)]
pub struct PD_OneDimArrayInt64 {
    size: usize,
    data: *mut i64,
}

#[repr(C)]
pub struct PD_OneDimArraySize {
    pub size: usize,
    pub data: *mut usize,
}

#[repr(C)]
pub struct PD_OneDimArrayCstr {
    size: usize,
    data: *mut *mut c_char,
}

#[repr(C)]
pub struct PD_TwoDimArraySize {
    pub size: usize,
    pub data: *mut *mut PD_OneDimArraySize,
}

/// `size` includes the NUL.
#[repr(C)]
pub struct PD_Cstr {
    size: usize,
    data: *mut c_char,
}

/// A dynamic size in `shape` is -1.
#[repr(C)]
pub struct PD_IOInfo {
    name: Box<PD_Cstr>,
    shape: Box<PD_OneDimArrayInt64>,
    dtype: PD_DataType,
}

#[repr(C)]
pub struct PD_IOInfos {
    size: usize,
    io_info: *mut *mut PD_IOInfo,
}

/// Implements `FromIterator` and `Drop` for a struct of a size and a pointer. `$store` turns an item into an
/// element, and the unsafe `$restore` turns it back.
macro_rules! implement_array {
    ($array:ident.$field:ident, $item:ty) => {
        implement_array!(
            $array.$field,
            $item,
            std::convert::identity,
            std::convert::identity
        );
    };
    ($array:ident.$field:ident, $item:ty, $store:path, $restore:path) => {
        impl FromIterator<$item> for Box<$array> {
            fn from_iter<I: IntoIterator<Item = $item>>(items: I) -> Self {
                let elements: Box<[_]> = items.into_iter().map($store).collect();
                Box::new($array {
                    size: elements.len(),
                    // Go's runtime rejects the dangling pointer of an empty slice.
                    $field: if elements.is_empty() {
                        ptr::null_mut()
                    } else {
                        Box::into_raw(elements).cast()
                    },
                })
            }
        }

        impl Drop for $array {
            fn drop(&mut self) {
                if self.$field.is_null() {
                    return;
                }
                // SAFETY: Rust owns only arrays that `from_iter` made, and C does not change their fields.
                unsafe {
                    for element in
                        Box::from_raw(ptr::slice_from_raw_parts_mut(self.$field, self.size))
                    {
                        let _item = $restore(element);
                    }
                }
            }
        }
    };
}

implement_array!(PD_OneDimArrayInt32.data, i32);
implement_array!(PD_OneDimArrayInt64.data, i64);
implement_array!(PD_OneDimArraySize.data, usize);
implement_array!(PD_Cstr.data, c_char);
implement_array!(
    PD_OneDimArrayCstr.data,
    CString,
    CString::into_raw,
    CString::from_raw
);
implement_array!(
    PD_TwoDimArraySize.data,
    Box<PD_OneDimArraySize>,
    Box::into_raw,
    Box::from_raw
);
implement_array!(
    PD_IOInfos.io_info,
    Box<PD_IOInfo>,
    Box::into_raw,
    Box::from_raw
);

impl PD_Cstr {
    pub fn new(text: &str) -> Box<Self> {
        let bytes = create_c_string(text).into_bytes_with_nul();
        bytes.into_iter().map(|byte| byte as c_char).collect()
    }
}

impl PD_IOInfo {
    pub fn new(signature: &Signature) -> Box<Self> {
        Box::new(Self {
            name: PD_Cstr::new(&signature.name),
            shape: signature.shape.iter().copied().collect(),
            dtype: convert_dtype(signature.dtype),
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_OneDimArrayInt32Destroy(array: Option<Box<PD_OneDimArrayInt32>>) {
    drop(array);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_OneDimArrayInt64Destroy(array: Option<Box<PD_OneDimArrayInt64>>) {
    drop(array);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_OneDimArraySizeDestroy(array: Option<Box<PD_OneDimArraySize>>) {
    drop(array);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_OneDimArrayCstrDestroy(array: Option<Box<PD_OneDimArrayCstr>>) {
    drop(array);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_TwoDimArraySizeDestroy(array: Option<Box<PD_TwoDimArraySize>>) {
    drop(array);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_CstrDestroy(cstr: Option<Box<PD_Cstr>>) {
    drop(cstr);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_IOInfoDestroy(io_info: Option<Box<PD_IOInfo>>) {
    drop(io_info);
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_IOInfosDestroy(io_infos: Option<Box<PD_IOInfos>>) {
    drop(io_infos);
}
