//! The scalar types of the API.

use sampan::DType;

/// 0 is false, and any other value is true.
pub type PD_Bool = i8;

/// One of the `PD_PRECISION_` constants.
pub type PD_PrecisionType = i32;
pub const PD_PRECISION_FLOAT32: PD_PrecisionType = 0;
pub const PD_PRECISION_INT8: PD_PrecisionType = 1;
pub const PD_PRECISION_HALF: PD_PrecisionType = 2;

/// One of the `PD_PLACE_` constants. The data of a tensor is always on the CPU.
pub type PD_PlaceType = i32;
pub const PD_PLACE_UNK: PD_PlaceType = -1;
pub const PD_PLACE_CPU: PD_PlaceType = 0;
pub const PD_PLACE_GPU: PD_PlaceType = 1;
pub const PD_PLACE_XPU: PD_PlaceType = 2;
pub const PD_PLACE_CUSTOM: PD_PlaceType = 3;

/// One of the `PD_DATA_` constants.
pub type PD_DataType = i32;
pub const PD_DATA_UNK: PD_DataType = -1;
pub const PD_DATA_FLOAT32: PD_DataType = 0;
pub const PD_DATA_INT32: PD_DataType = 1;
pub const PD_DATA_INT64: PD_DataType = 2;
pub const PD_DATA_UINT8: PD_DataType = 3;
pub const PD_DATA_INT8: PD_DataType = 4;

/// Returns the dtype through which C reads and writes a tensor of `dtype`, since the API has only five.
pub fn get_exposed_dtype(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::F64 => DType::F32,
        DType::Bool => DType::U8,
        DType::I16 => DType::I32,
        other => other,
    }
}

pub fn convert_dtype(dtype: DType) -> PD_DataType {
    match get_exposed_dtype(dtype) {
        DType::F32 => PD_DATA_FLOAT32,
        DType::I32 => PD_DATA_INT32,
        DType::I64 => PD_DATA_INT64,
        DType::U8 => PD_DATA_UINT8,
        DType::I8 => PD_DATA_INT8,
        _ => PD_DATA_UNK,
    }
}

pub fn get_precision_name(precision: PD_PrecisionType) -> &'static str {
    match precision {
        PD_PRECISION_FLOAT32 => "float32",
        PD_PRECISION_INT8 => "int8",
        PD_PRECISION_HALF => "half",
        _ => "an unknown",
    }
}

pub fn get_place_name(place: PD_PlaceType) -> &'static str {
    match place {
        PD_PLACE_CPU => "PD_PLACE_CPU",
        PD_PLACE_GPU => "PD_PLACE_GPU",
        PD_PLACE_XPU => "PD_PLACE_XPU",
        PD_PLACE_CUSTOM => "PD_PLACE_CUSTOM",
        PD_PLACE_UNK => "PD_PLACE_UNK",
        _ => "an unknown value",
    }
}
