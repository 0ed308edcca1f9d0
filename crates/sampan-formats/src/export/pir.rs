//! Writes a program as the JSON of Paddle 3, format version 4.

use std::collections::HashMap;

use sampan_ir::{
    DType, Error, Node, Op, Pooling, Program, Result, Scalar, Tensor, Type, Value, normalize_axis,
    ops, require,
};
use serde_json::{Value as Json, json};

use super::encode::{
    Attributes, encode_array, encode_bool, encode_dtype, encode_f64, encode_i32, encode_i64,
    encode_place, encode_string, encode_tagged, encode_tensor_type, encode_window_attributes,
};
use crate::summary::get_paddle_shape;

/// The id of a value in PIR. 0 means an absent operand.
type ValueId = usize;

struct Writer<'a> {
    program: &'a Program,
    ids: HashMap<Value, ValueId>,
    parameters: HashMap<&'a str, ValueId>,
    value_count: ValueId,
    ops: Vec<Json>,
}

pub fn encode_program(program: &Program) -> Result<Json> {
    let mut writer = Writer {
        program,
        ids: HashMap::new(),
        parameters: HashMap::new(),
        value_count: 0,
        ops: Vec::new(),
    };
    for named in program.inputs() {
        let ty = program.ty(named.value);
        let shape = encode_tagged("1.a_intarray", get_paddle_shape(ty));
        let attributes = vec![
            ("name", encode_string(&named.name)),
            ("shape", shape),
            ("dtype", encode_dtype(ty.dtype)),
            ("place", encode_place()),
        ];
        let id = writer.emit_op("1.data", &[], attributes, vec![encode_tensor_type(ty)]);
        writer.ids.insert(named.value, id);
    }
    for node in program.nodes() {
        let first = writer
            .emit_node(node)
            .map_err(|error| error.in_op(node.op.name()))?;
        writer.ids.extend(node.results.iter().copied().zip(first..));
    }
    for (column, named) in (0..).zip(program.outputs()) {
        let attributes = vec![
            ("name", encode_string(&named.name)),
            ("col", encode_i32(column)),
        ];
        writer.emit_op(
            "1.fetch",
            &[writer.ids[&named.value]],
            attributes,
            vec![encode_tensor_type(program.ty(named.value))],
        );
    }
    let block = json!({ "#": "block_0", "args": [], "ops": writer.ops });
    Ok(json!({
        "base_code": { "magic": "pir", "trainable": true, "version": 4 },
        "program": { "regions": [{ "#": "region_0", "blocks": [block] }] },
    }))
}

fn get_paddle_name(op: &Op) -> &'static str {
    match op {
        Op::IndexWrite(op) if op.accumulate => "index_add",
        Op::IndexWrite(_) => "scatter",
        Op::FusedConv2d(_) => "conv2d",
        Op::PoolWindows(_) => "pool2d",
        Op::Shape(_) => "shape64",
        Op::Pow(_) => "elementwise_pow",
        Op::TruncDivide(_) => "divide",
        _ => op.name(),
    }
}

impl<'a> Writer<'a> {
    /// Appends an op, and returns the id of its first result.
    fn emit_op(
        &mut self,
        tag: &str,
        operands: &[ValueId],
        attributes: Attributes,
        results: Vec<Json>,
    ) -> ValueId {
        let first_id = self.value_count + 1;
        self.value_count += results.len();
        let encode_attribute = |(name, value)| json!({ "AT": value, "N": name });
        let stop_gradient = encode_array(&vec![false; results.len()], encode_bool);
        let attributes: Vec<_> = attributes.into_iter().map(encode_attribute).collect();
        let operands: Vec<_> = operands.iter().map(|id| json!({ "%": id })).collect();
        let results: Vec<_> = (first_id..)
            .zip(results)
            .map(|(id, ty)| json!({ "%": id, "TT": ty }))
            .collect();
        self.ops.push(json!({
            "#": tag,
            "A": attributes,
            "I": operands,
            "OA": [encode_attribute(("stop_gradient", stop_gradient))],
            "O": results,
        }));
        first_id
    }

    fn emit_int_array(&mut self, numbers: &[i64]) -> ValueId {
        let attributes = vec![
            ("value", encode_array(numbers, encode_i64)),
            ("dtype", encode_dtype(DType::I64)),
            ("place", encode_place()),
        ];
        self.emit_op(
            "1.full_int_array",
            &[],
            attributes,
            vec![encode_tensor_type(&Type::fixed(
                DType::I64,
                &[numbers.len()],
            ))],
        )
    }

    fn emit_full(&mut self, ty: &Type, number: f64) -> ValueId {
        let shape = encode_tagged("1.a_intarray", get_paddle_shape(ty));
        let attributes = vec![
            ("shape", shape),
            ("value", encode_f64(number)),
            ("dtype", encode_dtype(ty.dtype)),
            ("place", encode_place()),
        ];
        self.emit_op("1.full", &[], attributes, vec![encode_tensor_type(ty)])
    }

    fn emit_axis(&mut self, axis: i64) -> ValueId {
        self.emit_full(&Type::fixed(DType::I32, &[1]), axis as f64)
    }

    fn emit_constant(&mut self, value: &Tensor) -> Result<ValueId> {
        let view = value.view();
        let ty = view.ty();
        require!(
            !ty.dtype.is_complex(),
            "complex constants are not implemented"
        );
        let shape = get_paddle_shape(&ty);
        // Every op but `full_int_array` rounds its values to float64.
        let is_exact_in_f64 = view
            .scalars()
            .all(|number| number.to_int().unsigned_abs() < 1 << 53);
        if ty.dtype == DType::I64 && (ty.rank() == 1 || !is_exact_in_f64) {
            let flat = self.emit_int_array(&view.scalars().map(Scalar::to_int).collect::<Vec<_>>());
            if ty.rank() == 1 {
                return Ok(flat);
            }
            let operands = [flat, self.emit_int_array(&shape)];
            return Ok(self.emit_op(
                "1.reshape",
                &operands,
                Vec::new(),
                vec![encode_tensor_type(&ty)],
            ));
        }
        let numbers: Vec<f64> = view.scalars().map(Scalar::to_float).collect();
        let buffer = self.emit_full(&ty, numbers.first().copied().unwrap_or(0.0));
        if numbers.len() <= 1 {
            return Ok(buffer);
        }
        let attributes = vec![
            ("shape", encode_array(&shape, encode_i32)),
            ("dtype", encode_dtype(ty.dtype)),
            ("values", encode_array(&numbers, encode_f64)),
            ("place", encode_place()),
        ];
        Ok(self.emit_op(
            "1.assign_value_",
            &[buffer],
            attributes,
            vec![encode_tensor_type(&ty)],
        ))
    }

    /// Emits each parameter only once.
    fn emit_parameter(&mut self, name: &'a str, ty: &Type) -> ValueId {
        if let Some(&id) = self.parameters.get(name) {
            return id;
        }
        self.value_count += 1;
        let result = json!({ "%": self.value_count, "TT": encode_tensor_type(ty) });
        self.ops.push(json!({
            "#": "p", "A": [0, 1, 1, name], "DA": [], "O": result, "OA": [1, 0, 1], "QA": [],
        }));
        self.parameters.insert(name, self.value_count);
        self.value_count
    }

    fn encode_types(&self, values: &[Value]) -> Vec<Json> {
        values
            .iter()
            .map(|&value| encode_tensor_type(self.program.ty(value)))
            .collect()
    }

    /// Emits the ops for `node`, and returns the id of its first result.
    fn emit_node(&mut self, node: &'a Node) -> Result<ValueId> {
        match &node.op {
            Op::Constant(op) => self.emit_constant(&op.value),
            Op::Dims(op) => {
                // Inlining has already replaced dynamic sizes with ops.
                let sizes: Vec<i64> = op.values.iter().filter_map(|dim| dim.as_static()).collect();
                Ok(self.emit_int_array(&sizes))
            }
            Op::Parameter(op) => {
                Ok(self.emit_parameter(&op.name, self.program.ty(node.results[0])))
            }
            Op::Split(op) => self.emit_split(op, &node.results),
            op => {
                let mut operands: Vec<ValueId> = op
                    .operands()
                    .iter()
                    .map(|operand| self.ids[operand])
                    .collect();
                let result_type = self.program.ty(node.results[0]);
                let attributes = self.convert_arguments(op, result_type, &mut operands)?;
                let mut result_types = self.encode_types(&node.results);
                if let Op::LayerNorm(op) = op {
                    // Paddle also returns the mean and the variance.
                    let batch_rank = result_type.rank() - op.normalized_shape.len();
                    let batch_shape = result_type.shape[..batch_rank].iter().cloned();
                    let statistics_type =
                        Type::new(result_type.dtype.promote_with(DType::F32), batch_shape);
                    result_types.extend(vec![encode_tensor_type(&statistics_type); 2]);
                }
                let tag = format!("1.{}", get_paddle_name(op));
                Ok(self.emit_op(&tag, &operands, attributes, result_types))
            }
        }
    }

    /// Paddle's `split` returns one list, which the builtin `split` unpacks.
    fn emit_split(&mut self, op: &ops::Split, results: &[Value]) -> Result<ValueId> {
        let x = self.ids[&op.x];
        // Paddle's kernel misreads a negative axis, which its Python layer never passes.
        let axis = self.emit_axis(normalize_axis(op.axis, self.program.ty(op.x).rank())? as i64);
        let result_types = self.encode_types(results);
        let list_type = vec![encode_tagged("0.t_vec", result_types.clone())];
        let list = if self.program.ty(op.num_or_sections).rank() == 0 {
            let attributes = vec![("num", encode_i32(results.len() as i64))];
            self.emit_op("1.split_with_num", &[x, axis], attributes, list_type)
        } else {
            let sections = self.ids[&op.num_or_sections];
            self.emit_op("1.split", &[x, sections, axis], Vec::new(), list_type)
        };
        Ok(self.emit_op("0.split", &[list], Vec::new(), result_types))
    }

    /// Returns the attributes of the Paddle op for `op`, and edits `operands` to match its
    /// signature. Paddle takes many axes and sizes as operands, so those are emitted here.
    fn convert_arguments(
        &mut self,
        op: &Op,
        result_type: &Type,
        operands: &mut Vec<ValueId>,
    ) -> Result<Attributes> {
        let program = self.program;
        let rank = op
            .operands()
            .first()
            .map_or(0, |&first| program.ty(first).rank());
        Ok(match op {
            Op::Sum(op) => {
                operands.push(self.emit_int_array(&op.axis));
                vec![
                    ("dtype", encode_dtype(result_type.dtype)),
                    ("keepdim", encode_bool(op.keepdim)),
                ]
            }
            Op::Mean(ops::Mean { axis, keepdim, .. })
            | Op::Max(ops::Max { axis, keepdim, .. })
            | Op::Min(ops::Min { axis, keepdim, .. }) => {
                operands.push(self.emit_int_array(axis));
                vec![("keepdim", encode_bool(*keepdim))]
            }
            Op::Prod(op) => {
                operands.push(self.emit_int_array(&op.axis));
                vec![
                    ("keepdim", encode_bool(op.keepdim)),
                    ("reduce_all", encode_bool(op.axis.is_empty())),
                ]
            }
            Op::Argmax(ops::Argmax { axis, keepdim, .. })
            | Op::Argmin(ops::Argmin { axis, keepdim, .. }) => {
                operands.push(self.emit_axis(axis.unwrap_or(0)));
                vec![
                    ("keepdims", encode_bool(*keepdim)),
                    ("flatten", encode_bool(axis.is_none())),
                    ("dtype", encode_dtype(result_type.dtype)),
                ]
            }
            Op::Cumsum(op) => {
                operands.push(self.emit_axis(op.axis.unwrap_or(0)));
                ["flatten", "exclusive", "reverse"]
                    .map(|name| (name, encode_bool(false)))
                    .into()
            }
            Op::Topk(op) => vec![
                ("axis", encode_i32(op.axis)),
                ("largest", encode_bool(op.largest)),
                ("sorted", encode_bool(true)),
            ],
            Op::Squeeze(ops::Squeeze { axis, .. }) | Op::Unsqueeze(ops::Unsqueeze { axis, .. }) => {
                operands.push(self.emit_int_array(axis));
                Vec::new()
            }
            Op::Flatten(op) => vec![
                ("start_axis", encode_i32(op.start_axis)),
                ("stop_axis", encode_i32(op.stop_axis)),
            ],
            Op::Transpose(op) => vec![("perm", encode_array(&op.perm, encode_i32))],
            Op::StridedSlice(op) => {
                let axes: Vec<i64> = op
                    .axes
                    .iter()
                    .map(|axis| axis.rem_euclid(rank as i64))
                    .collect();
                vec![("axes", encode_array(&axes, encode_i32))]
            }
            Op::Concat(op) => {
                let list_type = encode_tagged("0.t_vec", self.encode_types(&op.x));
                let list = self.emit_op("0.combine", operands, Vec::new(), vec![list_type]);
                *operands = vec![list, self.emit_axis(op.axis)];
                Vec::new()
            }
            Op::Gather(op) => {
                operands.push(self.emit_axis(normalize_axis(op.axis, rank)? as i64));
                Vec::new()
            }
            Op::TakeAlongAxis(op) => {
                vec![("axis", encode_i32(normalize_axis(op.axis, rank)? as i64))]
            }
            Op::IndexWrite(op) if op.accumulate => vec![("axis", encode_i32(0))],
            Op::IndexWrite(_) => vec![("overwrite", encode_bool(true))],
            Op::Arange(_) => vec![
                ("dtype", encode_dtype(result_type.dtype)),
                ("place", encode_place()),
            ],
            Op::Cast(op) => vec![("dtype", encode_dtype(op.dtype))],
            Op::Gelu(op) => vec![("approximate", encode_bool(op.approximate))],
            Op::Matmul(op) => vec![
                ("transpose_x", encode_bool(op.transpose_x)),
                ("transpose_y", encode_bool(op.transpose_y)),
            ],
            Op::Softmax(op) => vec![("axis", encode_i32(op.axis))],
            Op::Embedding(op) => {
                let row_count = program.ty(op.weight).shape[0]
                    .as_static()
                    .unwrap_or(i64::MAX);
                let padding_index = op
                    .padding_idx
                    .map_or(-1, |index| index.rem_euclid(row_count));
                vec![
                    ("padding_idx", encode_i64(padding_index)),
                    ("sparse", encode_bool(false)),
                ]
            }
            Op::LayerNorm(op) => {
                let get_id = |operand: Option<Value>| operand.map_or(0, |value| self.ids[&value]);
                *operands = vec![self.ids[&op.x], get_id(op.weight), get_id(op.bias)];
                let begin_axis = rank - op.normalized_shape.len();
                vec![
                    ("epsilon", encode_tagged("0.a_f32", op.epsilon)),
                    ("begin_norm_axis", encode_i32(begin_axis as i64)),
                ]
            }
            Op::ViterbiDecode(op) => {
                vec![("include_bos_eos_tag", encode_bool(op.include_bos_eos_tag))]
            }
            Op::FusedConv2d(op) => {
                operands[1] = self.emit_oihw_weight(op.weight);
                let mut attributes =
                    encode_window_attributes(&op.stride, &op.padding, op.same, encode_i32);
                attributes.push(("dilations", encode_array(&op.dilation, encode_i32)));
                attributes.push(("groups", encode_i32(op.groups)));
                attributes
            }
            Op::PoolWindows(op) => {
                operands.push(self.emit_int_array(&op.kernel_size));
                let pooling_type = if op.pooling_type == Pooling::Max {
                    "max"
                } else {
                    "avg"
                };
                let mut attributes = vec![
                    ("ceil_mode", encode_bool(op.ceil_mode)),
                    ("exclusive", encode_bool(op.exclusive)),
                    ("global_pooling", encode_bool(false)),
                    ("adaptive", encode_bool(op.adaptive)),
                    ("pooling_type", encode_string(pooling_type)),
                ];
                attributes.extend(encode_window_attributes(
                    &op.stride,
                    &op.padding,
                    op.same,
                    encode_i64,
                ));
                attributes
            }
            Op::Shape(_)
            | Op::Pow(_)
            | Op::TruncDivide(_)
            | Op::Reshape(_)
            | Op::Expand(_)
            | Op::Tile(_)
            | Op::GatherNd(_)
            | Op::OneHot(_)
            | Op::Nonzero(_) => Vec::new(),
            _ if op.schema().elementwise => Vec::new(),
            _ => return Err(Error::new("the op has no equivalent in Paddle")),
        })
    }

    /// Transposes a convolution weight from the IR's HWIO layout to Paddle's OIHW.
    fn emit_oihw_weight(&mut self, weight: Value) -> ValueId {
        const HWIO_TO_OIHW: [i64; 4] = [3, 2, 0, 1];
        let ty = self.program.ty(weight);
        let shape = HWIO_TO_OIHW.map(|axis| ty.shape[axis as usize].clone());
        let result_type = encode_tensor_type(&Type::new(ty.dtype, shape));
        let attributes = vec![("perm", encode_array(&HWIO_TO_OIHW, encode_i32))];
        self.emit_op(
            "1.transpose",
            &[self.ids[&weight]],
            attributes,
            vec![result_type],
        )
    }
}
