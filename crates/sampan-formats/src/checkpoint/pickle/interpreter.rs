//! Interprets pickle protocols 2 to 4 (see CPython's `pickletools.py`). It records imports and
//! calls as data, and never performs them. Objects refer to each other by index, so memory use is
//! linear in the opcode count despite nesting and sharing.

use std::collections::HashMap;

use sampan_ir::{Error, Result, fail, require};

use super::opcodes;

/// About fifty times the opcode count of the largest encoder checkpoints.
const MAX_OPCODES: usize = 1_000_000;

pub type ObjectId = usize;

pub enum Object<'a> {
    Int(i64),
    /// `None` and floats, which no tensor depends on.
    Other,
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// A tuple or a list.
    Sequence(Vec<ObjectId>),
    /// Alternating keys and values.
    Dict(Vec<ObjectId>),
    Global(&'a [u8], &'a [u8]),
    /// A reference to data outside the pickle, with the object that identifies it.
    PersistentId(ObjectId),
    Call {
        function: ObjectId,
        arguments: ObjectId,
        state: Option<ObjectId>,
    },
}

struct Interpreter<'a> {
    remaining: &'a [u8],
    objects: Vec<Object<'a>>,
    stack: Vec<ObjectId>,
    marks: Vec<usize>,
    memo: HashMap<usize, ObjectId>,
}

pub fn make_corruption_error() -> Error {
    Error::new("the pickle is corrupt")
}

/// Consumes a pickle. Returns every object in it, and the id of the root object.
pub fn parse_objects<'a>(bytes: &mut &'a [u8]) -> Result<(Vec<Object<'a>>, ObjectId)> {
    require!(
        matches!(bytes, [opcodes::PROTO, 2..=4, ..]),
        "this is not a pickle that `paddle.save` or `torch.save` wrote"
    );
    let mut interpreter = Interpreter {
        remaining: &bytes[2..],
        objects: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
    };
    for _ in 0..MAX_OPCODES {
        match interpreter.read_bytes(1)?[0] {
            opcodes::STOP => {
                *bytes = interpreter.remaining;
                return interpreter.pop().map(|root| (interpreter.objects, root));
            }
            opcode => interpreter.execute_opcode(opcode)?,
        }
    }
    fail!("the pickle has more than {MAX_OPCODES} opcodes")
}

impl<'a> Interpreter<'a> {
    fn execute_opcode(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            opcodes::FRAME => {
                self.read_bytes(8)?;
            }
            opcodes::MARK => self.marks.push(self.stack.len()),
            opcodes::MEMOIZE => self.store_memo(self.memo.len())?,
            opcodes::BINPUT | opcodes::LONG_BINPUT => {
                let key = self.read_uint(if opcode == opcodes::BINPUT { 1 } else { 4 })?;
                self.store_memo(key)?;
            }
            opcodes::BINGET => self.load_memo(1)?,
            opcodes::LONG_BINGET => self.load_memo(4)?,
            opcodes::APPEND | opcodes::SETITEM => {
                let items = self.pop_many(if opcode == opcodes::APPEND { 1 } else { 2 })?;
                self.append_items(items)?;
            }
            opcodes::APPENDS | opcodes::SETITEMS => {
                let items = self.pop_to_mark()?;
                self.append_items(items)?;
            }
            opcodes::BUILD => self.set_state()?,
            _ => {
                let object = self.create_object(opcode)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    /// Executes an opcode that pushes a new object.
    fn create_object(&mut self, opcode: u8) -> Result<Object<'a>> {
        Ok(match opcode {
            opcodes::NONE => Object::Other,
            opcodes::BINFLOAT => {
                self.read_bytes(8)?;
                Object::Other
            }
            opcodes::LONG1 => {
                self.read_length_prefixed(1)?;
                Object::Other
            }
            opcodes::BINPERSID => Object::PersistentId(self.pop()?),
            opcodes::NEWTRUE => Object::Int(1),
            opcodes::NEWFALSE => Object::Int(0),
            opcodes::BININT1 => Object::Int(self.read_uint(1)? as i64),
            opcodes::BININT2 => Object::Int(self.read_uint(2)? as i64),
            opcodes::BININT => Object::Int((self.read_uint(4)? as i32).into()),
            opcodes::SHORT_BINUNICODE => Object::Text(self.read_length_prefixed(1)?),
            opcodes::BINUNICODE => Object::Text(self.read_length_prefixed(4)?),
            opcodes::BINUNICODE8 => Object::Text(self.read_length_prefixed(8)?),
            opcodes::SHORT_BINBYTES | opcodes::SHORT_BINSTRING => {
                Object::Bytes(self.read_length_prefixed(1)?)
            }
            opcodes::BINBYTES | opcodes::BINSTRING => Object::Bytes(self.read_length_prefixed(4)?),
            opcodes::BINBYTES8 => Object::Bytes(self.read_length_prefixed(8)?),
            opcodes::EMPTY_TUPLE | opcodes::EMPTY_LIST => Object::Sequence(Vec::new()),
            opcodes::TUPLE1 => Object::Sequence(self.pop_many(1)?),
            opcodes::TUPLE2 => Object::Sequence(self.pop_many(2)?),
            opcodes::TUPLE3 => Object::Sequence(self.pop_many(3)?),
            opcodes::TUPLE => Object::Sequence(self.pop_to_mark()?),
            opcodes::EMPTY_DICT => Object::Dict(Vec::new()),
            opcodes::GLOBAL => Object::Global(self.read_line()?, self.read_line()?),
            opcodes::STACK_GLOBAL => {
                let name = self.pop()?;
                let module = self.pop()?;
                match (&self.objects[module], &self.objects[name]) {
                    (&Object::Text(module), &Object::Text(name)) => Object::Global(module, name),
                    _ => return Err(make_corruption_error()),
                }
            }
            opcodes::REDUCE => {
                let arguments = self.pop()?;
                let function = self.pop()?;
                match self.objects[function] {
                    Object::Global(b"collections", b"OrderedDict") => Object::Dict(Vec::new()),
                    _ => Object::Call {
                        function,
                        arguments,
                        state: None,
                    },
                }
            }
            _ => fail!("pickle opcode {opcode:#04x} is not allowed in a weights file"),
        })
    }

    fn read_bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.remaining
            .split_off(..count)
            .ok_or_else(|| Error::new("the file is truncated"))
    }

    /// Reads a little-endian integer of `width` bytes.
    fn read_uint(&mut self, width: usize) -> Result<usize> {
        let mut number = 0;
        for &byte in self.read_bytes(width)?.iter().rev() {
            number = number << 8 | usize::from(byte);
        }
        Ok(number)
    }

    fn read_length_prefixed(&mut self, prefix_width: usize) -> Result<&'a [u8]> {
        let length = self.read_uint(prefix_width)?;
        self.read_bytes(length)
    }

    fn read_line(&mut self) -> Result<&'a [u8]> {
        let length = self
            .remaining
            .iter()
            .position(|&byte| byte == b'\n')
            .ok_or_else(make_corruption_error)?;
        Ok(&self.read_bytes(length + 1)?[..length])
    }

    fn peek_top(&self) -> Result<ObjectId> {
        self.stack.last().copied().ok_or_else(make_corruption_error)
    }

    fn pop(&mut self) -> Result<ObjectId> {
        self.stack.pop().ok_or_else(make_corruption_error)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<ObjectId>> {
        let start = self
            .stack
            .len()
            .checked_sub(count)
            .ok_or_else(make_corruption_error)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ObjectId>> {
        match self.marks.pop() {
            Some(mark) if mark <= self.stack.len() => Ok(self.stack.split_off(mark)),
            _ => Err(make_corruption_error()),
        }
    }

    fn store_memo(&mut self, key: usize) -> Result<()> {
        self.memo.insert(key, self.peek_top()?);
        Ok(())
    }

    fn load_memo(&mut self, width: usize) -> Result<()> {
        let key = self.read_uint(width)?;
        self.stack
            .push(*self.memo.get(&key).ok_or_else(make_corruption_error)?);
        Ok(())
    }

    fn append_items(&mut self, new_items: Vec<ObjectId>) -> Result<()> {
        let top = self.peek_top()?;
        let (Object::Sequence(items) | Object::Dict(items)) = &mut self.objects[top] else {
            return Err(make_corruption_error());
        };
        items.extend(new_items);
        Ok(())
    }

    fn set_state(&mut self) -> Result<()> {
        let new_state = self.pop()?;
        let top = self.peek_top()?;
        if let Object::Call { state, .. } = &mut self.objects[top] {
            *state = Some(new_state);
        }
        Ok(())
    }
}
