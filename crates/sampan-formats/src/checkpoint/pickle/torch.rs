//! Extracts the tensors of a file that `torch.save` wrote, by matching its object graph. No code in the
//! file is executed.

use std::collections::HashMap;
use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use sampan_ir::{DType, Error, Result, Storage, Tensor, fail, require};
use zip::{CompressionMethod, ZipArchive};

use super::graph::ObjectGraph;
use super::interpreter::{Object, ObjectId, make_corruption_error};
use super::layout::copy_strided;
use crate::Parameters;

const STORAGE_TYPES: [(&str, DType); 10] = [
    ("FloatStorage", DType::F32),
    ("DoubleStorage", DType::F64),
    ("HalfStorage", DType::F16),
    ("BFloat16Storage", DType::BF16),
    ("LongStorage", DType::I64),
    ("IntStorage", DType::I32),
    ("ShortStorage", DType::I16),
    ("CharStorage", DType::I8),
    ("ByteStorage", DType::U8),
    ("BoolStorage", DType::Bool),
];

const ALLOWED_FUNCTIONS: [&str; 3] = [
    "collections.OrderedDict",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_parameter",
];

/// The byte range of each storage in the file, by its key.
type StorageRanges = HashMap<String, Range<usize>>;

/// A strided view of a storage, in elements.
struct View<'a> {
    storage_key: &'a str,
    dtype: DType,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

fn is_allowed_global(name: &str) -> bool {
    let is_storage = |(class, _): &(&str, DType)| name.strip_prefix("torch.") == Some(class);
    ALLOWED_FUNCTIONS.contains(&name) || STORAGE_TYPES.iter().any(is_storage)
}

/// Returns the key and the dtype in a storage's persistent id.
fn decode_storage<'a>(graph: &ObjectGraph<'a>, id: ObjectId) -> Result<(&'a str, DType)> {
    let Object::PersistentId(fields) = graph.objects[id] else {
        return Err(make_corruption_error());
    };
    let [_, class, key] = graph.get_items(fields)?;
    let is_class = |(name, _): &&(&str, DType)| matches!(graph.objects[class], Object::Global(_, actual) if actual == name.as_bytes());
    let (_, dtype) = STORAGE_TYPES
        .iter()
        .find(is_class)
        .ok_or_else(make_corruption_error)?;
    Ok((graph.get_string(key)?, *dtype))
}

/// Returns `None` if `value` is not a tensor.
fn decode_view<'a>(graph: &ObjectGraph<'a>, mut value: ObjectId) -> Result<Option<View<'a>>> {
    if let Some((b"_rebuild_parameter", arguments, _)) = graph.get_call(value) {
        [value] = graph.get_items(arguments)?;
    }
    let Some((b"_rebuild_tensor_v2", arguments, _)) = graph.get_call(value) else {
        return Ok(None);
    };
    let [storage, offset, shape, strides] = graph.get_items(arguments)?;
    let (storage_key, dtype) = decode_storage(graph, storage)?;
    Ok(Some(View {
        storage_key,
        dtype,
        offset: graph.get_size(offset)?,
        shape: graph.get_sizes(shape)?,
        strides: graph.get_sizes(strides)?,
    }))
}

/// Reads the format of PyTorch 1.6 and later: an uncompressed zip archive.
fn read_archive(bytes: &[u8]) -> Result<(ObjectGraph<'_>, StorageRanges)> {
    let make_error = |cause| Error::new(format!("the file is corrupt or truncated: {cause}"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(make_error)?;
    let mut entries = StorageRanges::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(make_error)?;
        require!(
            entry.compression() == CompressionMethod::Stored,
            "a compressed archive is not implemented"
        );
        let start = entry.data_start().ok_or_else(make_corruption_error)? as usize;
        let range = start..start.saturating_add(entry.size() as usize);
        require!(range.end <= bytes.len(), "the file is truncated");
        let name = String::from_utf8_lossy(entry.name_raw());
        if let Some((_, name)) = name.split_once('/') {
            entries.insert(name.trim_start_matches("data/").to_owned(), range);
        }
    }
    let mut read_entry = |name| entries.remove(name).map(|range| &bytes[range]);
    require!(
        read_entry("byteorder").is_none_or(|order| order == b"little"),
        "big-endian data is not implemented"
    );
    let Some(mut pickle) = read_entry("data.pkl") else {
        fail!("the archive has no data.pkl, so `torch.save` did not write it")
    };
    Ok((ObjectGraph::parse(&mut pickle, is_allowed_global)?, entries))
}

/// Reads the earlier format: three pickles of header, the object, the keys of the storages, and then each
/// storage after its element count.
fn read_stream(bytes: &[u8]) -> Result<(ObjectGraph<'_>, StorageRanges)> {
    let mut remaining = bytes;
    for _ in 0..3 {
        ObjectGraph::parse(&mut remaining, is_allowed_global)?;
    }
    let graph = ObjectGraph::parse(&mut remaining, is_allowed_global)?;
    let mut dtypes = HashMap::new();
    for (id, object) in graph.objects.iter().enumerate() {
        if let Object::PersistentId(_) = object {
            dtypes.extend([decode_storage(&graph, id)?]);
        }
    }
    let keys = ObjectGraph::parse(&mut remaining, is_allowed_global)?;
    let mut ranges = StorageRanges::new();
    for &key in keys.get_sequence(keys.root)? {
        let key = keys.get_string(key)?;
        let dtype = dtypes.get(key).ok_or_else(make_corruption_error)?;
        let make_truncation_error = || Error::new("the file is truncated");
        let (count, data) = remaining
            .split_first_chunk()
            .ok_or_else(make_truncation_error)?;
        let byte_count = (u64::from_le_bytes(*count) as usize).saturating_mul(dtype.size());
        let start = bytes.len() - data.len();
        remaining = data.get(byte_count..).ok_or_else(make_truncation_error)?;
        ranges.insert(key.to_owned(), start..start + byte_count);
    }
    Ok((graph, ranges))
}

impl View<'_> {
    fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.shape
            .iter()
            .zip(&self.strides)
            .rev()
            .all(|(&size, &stride)| {
                let matches = size == 1 || stride == expected;
                expected = expected.saturating_mul(size);
                matches
            })
    }

    /// A view that is not contiguous is copied, which `copy_budget` limits in bytes.
    fn read(
        &self,
        file: &Arc<dyn Storage>,
        storage: &Range<usize>,
        copy_budget: &mut usize,
    ) -> Result<Tensor> {
        let byte_count = Tensor::byte_count(self.dtype, &self.shape)?;
        let element_size = self.dtype.size();
        let spans = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(size, stride)| size.saturating_sub(1).saturating_mul(*stride));
        let last = spans.fold(self.offset, usize::saturating_add);
        if byte_count == 0 {
            return Tensor::from_scalars(self.dtype, &self.shape, []);
        }
        require!(
            self.shape.len() == self.strides.len() && last < storage.len() / element_size,
            "it reaches past its storage"
        );
        let start = storage.start + self.offset * element_size;
        if self.is_contiguous() {
            return Tensor::from_storage(
                self.dtype,
                &self.shape,
                file.clone(),
                start..start + byte_count,
            );
        }
        let Some(remaining_budget) = copy_budget.checked_sub(byte_count) else {
            fail!("the strided tensors are larger than the file")
        };
        *copy_budget = remaining_budget;
        copy_strided(
            &file.bytes()[start..storage.end],
            self.dtype,
            &self.shape,
            &self.strides,
        )
    }
}

pub fn read_torch_file(file: &Arc<dyn Storage>) -> Result<Parameters> {
    let bytes = file.bytes();
    let (graph, storages) = if bytes.starts_with(b"PK") {
        read_archive(bytes)?
    } else {
        read_stream(bytes)?
    };
    let mut copy_budget = bytes.len();
    graph.collect_tensors(|value| {
        let Some(view) = decode_view(&graph, value)? else {
            return Ok(None);
        };
        let storage = storages
            .get(view.storage_key)
            .ok_or_else(|| Error::new("its storage is missing"))?;
        view.read(file, storage, &mut copy_budget).map(Some)
    })
}

#[test]
fn reads_views_in_both_formats() {
    for name in ["archive.bin", "stream.bin"] {
        let path = format!(
            "{}/../../tests/fixtures/families/{name}",
            env!("CARGO_MANIFEST_DIR")
        );
        let file: Arc<dyn Storage> = Arc::new(std::fs::read(path).unwrap());
        let tensors = read_torch_file(&file).unwrap();
        let read = |name: &str| {
            Vec::from_iter(
                tensors[name]
                    .view()
                    .scalars()
                    .map(|number| number.to_float() as i64),
            )
        };
        assert_eq!(tensors.len(), 5);
        assert_eq!(read("transposed"), [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]);
        assert_eq!(read("row"), [4, 5, 6, 7]);
        assert_eq!(read("ids"), [0, 1, 2, 0, 1, 2]);
        assert_eq!(read("half"), read("parameter"));
    }
}
