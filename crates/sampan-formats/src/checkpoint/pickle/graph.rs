//! Typed access to the objects of a parsed pickle.

use sampan_ir::limits::MAX_RANK;
use sampan_ir::{Error, Result, Tensor, fail, require};

use super::interpreter::{Object, ObjectId, make_corruption_error, parse_objects};
use crate::Parameters;

const MAX_NAME_LENGTH: usize = 1024;

pub struct ObjectGraph<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: ObjectId,
}

impl<'a> ObjectGraph<'a> {
    /// Consumes one pickle. Fails if it references a global whose qualified name is not allowed.
    pub fn parse(bytes: &mut &'a [u8], is_allowed: fn(&str) -> bool) -> Result<Self> {
        let (objects, root) = parse_objects(bytes)?;
        for object in &objects {
            if let Object::Global(module, name) = object {
                let [module, name] =
                    [module, name].map(|part| String::from_utf8_lossy(&part[..part.len().min(64)]));
                let qualified_name = format!("{module}.{name}");
                require!(
                    is_allowed(&qualified_name),
                    "the pickle references {qualified_name:?}, which is not allowed in a weights file"
                );
            }
        }
        Ok(Self { objects, root })
    }

    /// Decodes each value of the root dict. `decode` returns `None` for one that is not a tensor.
    pub fn collect_tensors(
        &self,
        mut decode: impl FnMut(ObjectId) -> Result<Option<Tensor>>,
    ) -> Result<Parameters> {
        let Object::Dict(entries) = &self.objects[self.root] else {
            fail!("the pickle does not hold a dict of tensors")
        };
        let mut tensors = Parameters::new();
        for &[key, value] in entries.as_chunks().0 {
            let name = self.get_string(key)?;
            let add_context =
                |error: Error| Error::new(format!("tensor {name:?}: {}", error.message));
            if let Some(tensor) = decode(value).map_err(add_context)? {
                tensors.insert(name.to_owned(), tensor);
            }
        }
        Ok(tensors)
    }

    pub fn get_string(&self, id: ObjectId) -> Result<&'a str> {
        match self.objects[id] {
            Object::Text(text) | Object::Bytes(text) if text.len() <= MAX_NAME_LENGTH => {
                str::from_utf8(text).map_err(|_| make_corruption_error())
            }
            _ => Err(make_corruption_error()),
        }
    }

    pub fn get_sequence(&self, id: ObjectId) -> Result<&[ObjectId]> {
        match &self.objects[id] {
            Object::Sequence(items) => Ok(items),
            _ => Err(make_corruption_error()),
        }
    }

    /// Returns the first `N` items of a sequence.
    pub fn get_items<const N: usize>(&self, id: ObjectId) -> Result<[ObjectId; N]> {
        self.get_sequence(id)?
            .first_chunk()
            .copied()
            .ok_or_else(make_corruption_error)
    }

    pub fn get_size(&self, id: ObjectId) -> Result<usize> {
        match self.objects[id] {
            Object::Int(size) => usize::try_from(size).map_err(|_| make_corruption_error()),
            _ => Err(make_corruption_error()),
        }
    }

    /// Decodes a shape or strides.
    pub fn get_sizes(&self, id: ObjectId) -> Result<Vec<usize>> {
        let sizes = self.get_sequence(id)?;
        require!(
            sizes.len() <= MAX_RANK,
            "rank {} exceeds the limit of {MAX_RANK}",
            sizes.len()
        );
        sizes.iter().map(|&size| self.get_size(size)).collect()
    }

    /// Returns the function name, arguments and state of the object `id`, if it is a call.
    pub fn get_call(&self, id: ObjectId) -> Option<(&'a [u8], ObjectId, Option<ObjectId>)> {
        let Object::Call {
            function,
            arguments,
            state,
        } = self.objects[id]
        else {
            return None;
        };
        let Object::Global(_, name) = self.objects[function] else {
            return None;
        };
        Some((name, arguments, state))
    }
}
