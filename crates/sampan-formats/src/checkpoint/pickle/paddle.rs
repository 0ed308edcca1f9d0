//! Extracts the NumPy arrays of a `.pdparams` file by matching its object graph. No code in the
//! file is executed.

use std::collections::HashMap;
use std::sync::Arc;

use sampan_ir::{DType, Result, Storage, Tensor, fail, require};

use super::graph::ObjectGraph;
use super::interpreter::{Object, ObjectId, make_corruption_error};
use super::layout::convert_to_row_major;
use crate::Parameters;

/// Every global that `paddle.save` references. It wraps some arrays in a call to `eval` or `tuple`.
const ALLOWED_GLOBALS: [&str; 10] = [
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray._reconstruct",
    "numpy.ndarray",
    "numpy.dtype",
    "collections.OrderedDict",
    "_codecs.encode",
    "builtins.eval",
    "builtins.tuple",
    "__builtin__.eval",
    "__builtin__.tuple",
];

struct ArrayDecoder<'a> {
    file: &'a Arc<dyn Storage>,
    graph: &'a ObjectGraph<'a>,
    /// The decoded tensors, by the id of the object that holds their bytes.
    tensor_cache: HashMap<ObjectId, Tensor>,
}

pub fn read_paddle_file(file: &Arc<dyn Storage>) -> Result<Parameters> {
    let graph = &ObjectGraph::parse(&mut file.bytes(), |name| ALLOWED_GLOBALS.contains(&name))?;
    let mut decoder = ArrayDecoder {
        file,
        graph,
        tensor_cache: HashMap::new(),
    };
    graph.collect_tensors(|value| {
        let state = decoder.find_array_state(value)?;
        state.map(|state| decoder.decode_tensor(state)).transpose()
    })
}

impl ArrayDecoder<'_> {
    /// Returns the pickled state of the array that `value` is or wraps.
    fn find_array_state(&self, value: ObjectId) -> Result<Option<ObjectId>> {
        let array = match (self.graph.get_call(value), &self.graph.objects[value]) {
            (Some((b"eval", arguments, _)), _) => {
                let [source, scope] = self.graph.get_items(arguments)?;
                match &self.graph.objects[scope] {
                    Object::Dict(entry)
                        if entry.len() == 2 && self.graph.get_string(source)? == "data" =>
                    {
                        entry[1]
                    }
                    _ => fail!("the pickle calls `eval`, which is not allowed in a weights file"),
                }
            }
            (Some((b"tuple", arguments, _)), _) => self
                .graph
                .get_items::<2>(self.graph.get_items::<1>(arguments)?[0])?[1],
            (_, Object::Sequence(named)) if named.len() == 2 => named[1],
            _ => value,
        };
        Ok(self
            .graph
            .get_call(array)
            .filter(|(name, ..)| *name == b"_reconstruct")
            .and_then(|(.., state)| state))
    }

    /// Decodes the state tuple of `numpy.ndarray.__reduce__`.
    fn decode_tensor(&mut self, state: ObjectId) -> Result<Tensor> {
        let [_version, shape, dtype, is_fortran, mut data] = self.graph.get_items(state)?;
        let shape = self.graph.get_sizes(shape)?;
        let dtype = self.decode_dtype(dtype)?;
        if let Some((b"encode", arguments, _)) = self.graph.get_call(data) {
            [data] = self.graph.get_items(arguments)?;
        }
        // Tied weights share their bytes, which are then copied at most once.
        if let Some(tensor) = self.tensor_cache.get(&data)
            && tensor.view().bytes().len() > 8
        {
            require!(
                tensor.dtype() == dtype && tensor.shape() == shape,
                "it shares its data with a tensor of a different dtype or shape"
            );
            return Ok(tensor.clone());
        }
        let mut tensor = self.decode_data(data, dtype, &shape)?;
        if matches!(self.graph.objects[is_fortran], Object::Int(1)) {
            tensor = convert_to_row_major(&tensor)?;
        }
        self.tensor_cache.insert(data, tensor.clone());
        Ok(tensor)
    }

    fn decode_data(&self, id: ObjectId, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        match self.graph.objects[id] {
            Object::Bytes(bytes) => {
                let start = bytes.as_ptr().addr() - self.file.bytes().as_ptr().addr();
                Tensor::from_storage(dtype, shape, self.file.clone(), start..start + bytes.len())
            }
            // Protocol 2 has no bytes type, so it stores each byte as a Latin-1 character.
            Object::Text(text) => {
                let text = str::from_utf8(text).map_err(|_| make_corruption_error())?;
                let bytes: Vec<u8> = text.chars().map(|character| character as u8).collect();
                let range = 0..bytes.len();
                Tensor::from_storage(dtype, shape, Arc::new(bytes), range)
            }
            _ => Err(make_corruption_error()),
        }
    }

    fn decode_dtype(&self, id: ObjectId) -> Result<DType> {
        let Some((b"dtype", arguments, Some(state))) = self.graph.get_call(id) else {
            return Err(make_corruption_error());
        };
        require!(
            self.graph
                .get_string(self.graph.get_items::<2>(state)?[1])?
                != ">",
            "big-endian data is not implemented"
        );
        Ok(
            match self
                .graph
                .get_string(self.graph.get_items::<1>(arguments)?[0])?
            {
                "b1" => DType::Bool,
                "u1" => DType::U8,
                "i1" => DType::I8,
                "i2" => DType::I16,
                "i4" => DType::I32,
                "i8" => DType::I64,
                "f2" => DType::F16,
                "u2" => DType::BF16,
                "f4" => DType::F32,
                "f8" => DType::F64,
                other => fail!("dtype {other:?} is not implemented"),
            },
        )
    }
}
