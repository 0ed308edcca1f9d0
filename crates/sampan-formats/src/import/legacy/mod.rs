//! Reads the protobuf programs of Paddle 1 and 2.

mod proto;
mod table;
mod unread;

use std::collections::{HashMap, HashSet};

use prost::Message;
use sampan_ir::limits::{MAX_NESTING, check_available_memory, make_nesting_error};
use sampan_ir::{Arg, DType, Error, Result, Scalar, fail};

use self::table::{FieldMapping, OpMapping};
use super::source::{Block, Op, Slot, VariableId, add_op_context};
use crate::dtype::decode_dtype;

/// The suffix that names the sequence offsets (Paddle's level of detail, LoD) of an input or
/// output.
const OFFSETS_SUFFIX: &str = ".lod";

/// The ops whose semantics changed in Paddle 3. Their rules get the attribute `is_before_paddle_3`.
const CHANGED_IN_PADDLE_3: [&str; 6] = [
    "matrix_rank",
    "strided_slice",
    "set_value",
    "round",
    "hard_shrink",
    "sigmoid_cross_entropy_with_logits",
];

pub fn read_program(bytes: &[u8]) -> Result<Block> {
    let make_decode_error =
        |cause| Error::new(format!("the program is corrupt or truncated: {cause}"));
    check_available_memory(
        proto::AttributeCounter::decode(bytes)
            .map_err(make_decode_error)?
            .estimate_memory(),
    )?;
    let program = proto::Program::decode(bytes).map_err(make_decode_error)?;
    let mut reader = Reader {
        blocks: program.blocks.iter().map(Some).collect(),
        is_before_paddle_3: program.is_before_paddle_3(),
        ..Reader::default()
    };
    let body = reader.convert_block(0)?.ops;
    reader.feeds.sort_by_key(|(column, _)| *column);
    let has_used_offsets = |op: &Op| {
        op.results
            .iter()
            .chain(&op.operands)
            .flat_map(Slot::get_ids)
            .any(|id| reader.used_offsets.contains(id))
    };
    let mut ops = reader.parameters;
    ops.extend(reader.feeds.into_iter().map(|(_, feed)| feed));
    ops.extend(
        reader
            .offset_feeds
            .into_iter()
            .filter(has_used_offsets)
            .chain(body),
    );
    ops.extend(reader.offset_fetches.into_iter().filter(has_used_offsets));
    Ok(Block {
        ops,
        ..Block::default()
    })
}

#[derive(Default)]
struct Reader<'a> {
    is_before_paddle_3: bool,
    /// The blocks of the file. Each is taken when it is converted.
    blocks: Vec<Option<&'a proto::Block>>,
    /// The variable names of each open block, outermost first.
    scopes: Vec<HashMap<&'a str, VariableId>>,
    /// The declaration of each variable id. Sequence offsets have none.
    variables: Vec<Option<&'a proto::Variable>>,
    parameters: Vec<Op>,
    feeds: Vec<(i64, Op)>,
    /// The offsets variable of each variable that holds concatenated sequences.
    offsets: HashMap<VariableId, VariableId>,
    /// Offsets become inputs and outputs only if an op uses them.
    used_offsets: HashSet<VariableId>,
    offset_feeds: Vec<Op>,
    offset_fetches: Vec<Op>,
}

impl<'a> Reader<'a> {
    fn declare_variable(&mut self, variable: Option<&'a proto::Variable>) -> VariableId {
        self.variables.push(variable);
        self.variables.len() as VariableId - 1
    }

    fn resolve_name(&self, name: &str) -> Result<VariableId> {
        let id = self
            .scopes
            .iter()
            .rev()
            .find_map(|scope| scope.get(name).copied());
        id.ok_or_else(|| Error::new(format!("variable {name:?} is not declared")))
    }

    fn resolve_names(&self, names: &[String]) -> Result<Vec<VariableId>> {
        names.iter().map(|name| self.resolve_name(name)).collect()
    }

    /// Creates an op that defines the variable `id` as `name`, or returns it if `kind` is `fetch`.
    fn create_interface_op(&self, kind: &str, id: VariableId, name: &str) -> Op {
        let mut op = Op::new(kind, kind);
        if kind == "fetch" {
            op.operands.push(Slot::Variable(id));
        } else {
            op.results.push(Slot::Variable(id));
        }
        op.attributes.push(("name".into(), Arg::Str(name.into())));
        op.declared_type = match self.variables[id as usize] {
            Some(variable) => variable.get_declared_type(),
            None => Some((DType::I64, vec![-1])),
        };
        op
    }

    fn convert_block(&mut self, index: i32) -> Result<Block> {
        let Some(source) = self.blocks.get_mut(index as usize).and_then(Option::take) else {
            fail!("block {index} is missing or is used twice")
        };
        if self.scopes.len() > MAX_NESTING {
            return Err(make_nesting_error());
        }
        let mut block = Block::default();
        let mut scope = HashMap::new();
        for variable in &source.variables {
            // A weight may be declared again in each block that reads it.
            if variable.persistable && self.resolve_name(&variable.name).is_ok() {
                continue;
            }
            let id = self.declare_variable(Some(variable));
            scope.insert(&*variable.name, id);
            if variable.ty.array.is_some() {
                block.ops.push(Op {
                    attributes: Vec::new(),
                    ..self.create_interface_op("create_array", id, "")
                });
            } else if variable.persistable && variable.ty.dense.is_some() {
                let mut parameter = self.create_interface_op("parameter", id, &variable.name);
                parameter.attributes.push(("is_stored".into(), true.into()));
                self.parameters.push(parameter);
            }
        }
        self.scopes.push(scope);
        for (index, op) in source.ops.iter().enumerate() {
            let converted = self
                .convert_op(op)
                .map_err(|error| add_op_context(error, index, &op.kind))?;
            if let Some(converted) = converted {
                block.ops.push(converted);
            }
        }
        self.scopes.pop();

        Ok(block)
    }

    /// Returns `None` for a `feed` op, which is moved to the start of the program.
    fn convert_op(&mut self, source: &proto::Op) -> Result<Option<Op>> {
        match &*source.kind {
            "feed" => {
                self.add_feed(source)?;
                Ok(None)
            }
            "fetch" => self.convert_fetch(source).map(Some),
            kind => match table::find_mapping(kind) {
                Some(mapping) => self.apply_mapping(source, mapping).map(Some),
                // No rule has an empty name, so the op is reported as unsupported.
                None => Ok(Some(Op::new(kind, ""))),
            },
        }
    }

    fn apply_mapping(&mut self, source: &proto::Op, mapping: OpMapping) -> Result<Op> {
        unread::check_unmapped_fields(source, mapping)?;
        let mut op = Op::new(&source.kind, mapping.rule);
        let mut offsets = self.find_input_offsets(source, "");
        for field in FieldMapping::parse_column(mapping.operands) {
            if let Some(input_name) = field.name.strip_prefix('@') {
                let id = self.find_input_offsets(source, input_name);
                self.used_offsets.extend(id);
                op.operands.push(id.map_or(Slot::Absent, Slot::Variable));
            } else {
                op.operands.push(self.resolve_slot(source, field, true)?);
            }
        }
        for field in FieldMapping::parse_column(mapping.results) {
            if field.name != "@" {
                op.results.push(self.resolve_slot(source, field, false)?);
            } else if offsets.is_some() || op.rule != "ctc_align" {
                let id = self.declare_variable(None);
                self.used_offsets.insert(id);
                offsets = Some(id);
                op.results.push(Slot::Variable(id));
            }
        }
        for field in FieldMapping::parse_column(mapping.attributes) {
            let name = field.name;
            if let Some(value) = convert_attribute(source, field)? {
                op.attributes.push((name.to_owned(), value));
            }
        }
        if self.is_before_paddle_3 && CHANGED_IN_PADDLE_3.contains(&&*source.kind) {
            op.attributes
                .push(("is_before_paddle_3".into(), true.into()));
        }
        // Results inherit the offsets, except after pooling or padding, which leave one row per sequence.
        for &id in op.results.iter().flat_map(Slot::get_ids) {
            match offsets {
                Some(offsets) if !matches!(&*op.rule, "sequence_pool" | "sequence_pad") => {
                    self.offsets.insert(id, offsets)
                }
                _ => self.offsets.remove(&id),
            };
        }
        if let Some(attribute) = source.find_attribute("sub_block") {
            self.attach_block(source, attribute.block, &mut op)?;
        }
        Ok(op)
    }

    /// Returns the sequence offsets of the input `name` or, if that is empty, of the first that has any.
    fn find_input_offsets(&self, source: &proto::Op, name: &str) -> Option<VariableId> {
        source
            .inputs
            .iter()
            .filter(|slot| name.is_empty() || slot.name == name)
            .flat_map(|slot| self.resolve_names(&slot.variables).unwrap_or_default())
            .find_map(|id| self.offsets.get(&id).copied())
    }

    /// Converts the body of a loop, which yields its condition, or of a branch, which yields its
    /// results.
    fn attach_block(&mut self, source: &proto::Op, block_index: i32, op: &mut Op) -> Result<()> {
        let yields;
        if op.rule == "while" {
            yields = self.resolve_names(proto::get_slot_variables(&source.inputs, "Condition"))?;
            op.results.clear();
        } else {
            yields = self.resolve_names(proto::get_slot_variables(&source.outputs, "Out"))?;
            op.results = yields.iter().copied().map(Slot::Variable).collect();
        }
        op.blocks.push(Block {
            yields,
            ..self.convert_block(block_index)?
        });
        Ok(())
    }

    fn add_feed(&mut self, source: &proto::Op) -> Result<()> {
        let (name, column) =
            read_name_and_column(source, proto::get_slot_variables(&source.outputs, "Out"))?;
        let id = self.resolve_name(name)?;
        let mut op = self.create_interface_op("feed", id, name);
        if let Some(variable) = self.variables[id as usize]
            && let Some(tensor) = &variable.ty.dense
            && tensor.lod_level > 0
        {
            let offsets = self.declare_variable(None);
            self.offsets.insert(id, offsets);
            let feed =
                self.create_interface_op("feed", offsets, &format!("{name}{OFFSETS_SUFFIX}"));
            self.offset_feeds.push(feed);
        }
        // Paddle does not enforce the declared size of an NCHW image, and PaddleOCR uses others.
        if let Some((DType::F32, shape)) = &mut op.declared_type
            && let [_, 1..=4, height, width] = &mut shape[..]
        {
            *height = -1;
            *width = -1;
        }
        self.feeds.push((column.to_int(), op));
        Ok(())
    }

    fn convert_fetch(&mut self, source: &proto::Op) -> Result<Op> {
        let (name, column) =
            read_name_and_column(source, proto::get_slot_variables(&source.inputs, "X"))?;
        let id = self.resolve_name(name)?;
        let mut op = self.create_interface_op("fetch", id, name);
        op.attributes.push(("col".into(), column.into()));
        if let Some(&offsets) = self.offsets.get(&id) {
            let mut fetch =
                self.create_interface_op("fetch", offsets, &format!("{name}{OFFSETS_SUFFIX}"));
            fetch.attributes.push(("col".into(), i64::MAX.into()));
            self.offset_fetches.push(fetch);
        }
        Ok(op)
    }

    /// Resolves an operand or a result from the first source of `field` that is set and not empty.
    fn resolve_slot(&self, op: &proto::Op, field: FieldMapping, is_operand: bool) -> Result<Slot> {
        let mut empty_list = None;
        for (name, mut is_list) in field.list_sources() {
            // An op that writes to a tensor array lists it only among its outputs.
            let slots = if is_operand && name != "Out" {
                &op.inputs
            } else {
                &op.outputs
            };
            let attribute = if is_operand {
                op.find_attribute(name)
            } else {
                None
            };
            let mut variables = proto::get_slot_variables(slots, name);
            if variables.is_empty()
                && let Some(attribute) = attribute
            {
                // An attribute may refer to variables instead of holding a value.
                is_list = attribute.variable.is_none();
                variables = if is_list {
                    &attribute.variables
                } else {
                    attribute.variable.as_slice()
                };
            }
            let ids = self.resolve_names(variables)?;
            if let Some(&first_id) = ids.first() {
                return Ok(if is_list {
                    Slot::List(ids)
                } else {
                    Slot::Variable(first_id)
                });
            }
            match attribute.and_then(proto::Attribute::get_value) {
                Some(value) if is_empty_list(&value) => empty_list = Some(value),
                Some(value) => return Ok(Slot::Literal(value)),
                None => {}
            }
        }
        Ok(field
            .default
            .or(empty_list)
            .map_or(Slot::Absent, Slot::Literal))
    }
}

fn is_empty_list(value: &Arg) -> bool {
    matches!(value, Arg::List(items) if items.is_empty())
}

/// Returns the name of the only variable of a `feed` or `fetch` op, and its `col` attribute.
fn read_name_and_column<'a>(op: &proto::Op, variables: &'a [String]) -> Result<(&'a str, Scalar)> {
    let column = op
        .find_attribute("col")
        .and_then(proto::Attribute::get_value);
    match (variables, column) {
        ([name], Some(Arg::Scalar(column))) => Ok((name, column)),
        _ => fail!("expected exactly one variable and a `col` attribute"),
    }
}

/// Returns the value of an attribute, or `None` if it is unset and has no default.
fn convert_attribute(op: &proto::Op, field: FieldMapping) -> Result<Option<Arg>> {
    let mut values = Vec::new();
    for (name, _) in field.list_sources() {
        if let Some(attribute) = op.find_attribute(name) {
            let Some(value) = attribute.get_value() else {
                fail!("`{}` must be a constant", field.name)
            };
            values.push(value);
        }
    }
    let first_non_empty = values.iter().find(|value| !is_empty_list(value));
    match first_non_empty
        .or(values.first())
        .cloned()
        .or(field.default)
    {
        Some(Arg::Scalar(code)) if field.name.ends_with("dtype") => {
            convert_dtype_code(code.to_int())
        }
        value => Ok(value),
    }
}

/// The code -1 means that the dtype is unset.
fn convert_dtype_code(code: i64) -> Result<Option<Arg>> {
    match decode_dtype(code as i32) {
        Some(dtype) => Ok(Some(Arg::Str(dtype.name().into()))),
        None if code == -1 => Ok(None),
        None => fail!("the dtype with code {code} is not supported"),
    }
}
