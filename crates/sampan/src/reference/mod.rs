//! The reference interpreter: slow, simple, and the definition of every op.
//!
//! It computes each element separately in the widest type of its category, and rounds once. The
//! tuned kernels are tested against it, and it is tested against Paddle. It also runs the few ops
//! and dtypes that have no tuned kernel.

mod formulas;
mod frame;
mod kernels;

use sampan_ir::{
    Builder, Error, InferenceContext, Op, Program, Result, Scalar, Shape, Tensor, TensorView, Type,
    Value, infer,
};

use self::frame::Frame;
use crate::Parameters;
use crate::inputs::Inputs;

pub(crate) use self::kernels::{evaluate_dims, get_matrix_nms_params, get_slice_ranges};

pub(crate) use self::formulas::DIVISION_BY_ZERO;

/// Runs an unoptimised program on inputs in its order.
pub fn run(program: &Program, inputs: &[TensorView]) -> crate::Result<Vec<Tensor>> {
    run_with(program, inputs, &Parameters::new())
}

fn run_with(
    program: &Program,
    inputs: &[TensorView],
    parameters: &Parameters,
) -> crate::Result<Vec<Tensor>> {
    let inputs = Inputs::in_order(program, inputs)?;
    Ok(Interpreter::new(program, &inputs.views(), &inputs.symbols, parameters).finish()?)
}

/// Computes one op.
pub(crate) fn evaluate<'a>(
    op: &Op,
    operands: &dyn Fn(Value) -> TensorView<'a>,
    symbols: &[(u32, i64)],
    parameters: &Parameters,
) -> Result<Vec<Tensor>> {
    let types = op
        .operands()
        .into_iter()
        .map(|value| (value, operands(value), operands(value).ty()));
    let typed_operands = Operands(types.collect());
    let results = infer(op, &typed_operands, None)?;
    let frame = &Frame {
        operands: &|value| typed_operands.find(value).1,
        results: &results,
        symbols,
        parameters,
        run_region: run_with,
    };
    let computed: Option<Result<kernels::Results>> =
        sampan_ir::dispatch_kernel!(op, frame, kernels, formulas);
    let computed = computed.map_or_else(
        || evaluate_decomposition(op, &typed_operands),
        |results| Ok(results?.0),
    );
    computed.map_err(|error| error.in_op(op.schema().reported_name))
}

/// Runs the plain ops that define a fused op.
fn evaluate_decomposition(op: &Op, typed_operands: &Operands) -> Result<Vec<Tensor>> {
    let mut builder = Builder::new();
    let inner = op.map_operands(|value| builder.input("", typed_operands.ty(value).clone()));
    let results = inner
        .decompose(&mut builder)
        .unwrap_or_else(|| Err(Error::new("the op has no kernel")))?;
    let program = builder.finish(results.into_iter().map(|result| ("", result)));
    let inputs: Vec<TensorView> = typed_operands.0.iter().map(|operand| operand.1).collect();
    Interpreter::new(&program, &inputs, &[], &Parameters::new())
        .finish()
        .map_err(|error| {
            let invalid_operand = error
                .invalid_operand
                .and_then(|value| typed_operands.0.get(value.index()))
                .map(|operand| operand.0);
            Error {
                invalid_operand,
                ..error
            }
        })
}

struct Operands<'a>(Vec<(Value, TensorView<'a>, Type)>);

impl<'a> Operands<'a> {
    fn find(&self, value: Value) -> &(Value, TensorView<'a>, Type) {
        self.0
            .iter()
            .find(|operand| operand.0 == value)
            .expect("an op asks only about its operands")
    }
}

impl InferenceContext for Operands<'_> {
    fn ty(&self, value: Value) -> &Type {
        &self.find(value).2
    }

    fn get_symbolic_values(&self, value: Value) -> Option<Shape> {
        self.find(value).1.get_symbolic_values()
    }

    fn scalar(&self, value: Value) -> Option<Scalar> {
        self.find(value).1.as_scalar()
    }
}

/// Runs a program one node at a time, and drops each value after its last use.
pub(crate) struct Interpreter<'a> {
    program: &'a Program,
    symbols: &'a [(u32, i64)],
    parameters: &'a Parameters,
    inputs: Vec<Option<TensorView<'a>>>,
    values: Vec<Option<Tensor>>,
    last_use: Vec<usize>,
    next: usize,
}

impl<'a> Interpreter<'a> {
    pub fn new(
        program: &'a Program,
        arguments: &[TensorView<'a>],
        symbols: &'a [(u32, i64)],
        parameters: &'a Parameters,
    ) -> Self {
        let mut inputs = vec![None; program.value_count()];
        for (named_value, &view) in program.inputs().iter().zip(arguments) {
            inputs[named_value.value.index()] = Some(view);
        }
        let values = vec![None; inputs.len()];
        let last_use = program.find_last_uses();
        Self {
            program,
            symbols,
            parameters,
            inputs,
            values,
            last_use,
            next: 0,
        }
    }

    fn get(&self, value: Value) -> TensorView<'_> {
        let computed = self.values[value.index()].as_ref().map(Tensor::view);
        computed
            .or(self.inputs[value.index()])
            .expect("a value is kept until its last use")
    }

    pub fn advance_through(&mut self, last: usize) -> Result<()> {
        for (index, node) in self
            .program
            .nodes()
            .iter()
            .enumerate()
            .take(last + 1)
            .skip(self.next)
        {
            let results = evaluate(
                &node.op,
                &|value| self.get(value),
                self.symbols,
                self.parameters,
            )?;
            for (value, tensor) in node.results.iter().zip(results) {
                self.values[value.index()] = Some(tensor);
            }
            for operand in node
                .op
                .operands()
                .iter()
                .filter(|operand| self.last_use[operand.index()] == index)
            {
                self.values[operand.index()] = None;
            }
            self.next = index + 1;
        }
        Ok(())
    }

    pub fn replace(&mut self, value: Value, tensor: Tensor) -> Option<Tensor> {
        self.values[value.index()].replace(tensor)
    }

    pub fn finish(mut self) -> Result<Vec<Tensor>> {
        self.advance_through(self.program.nodes().len())?;
        self.program
            .outputs()
            .iter()
            .map(|named_value| self.get(named_value.value).to_tensor())
            .collect()
    }
}
