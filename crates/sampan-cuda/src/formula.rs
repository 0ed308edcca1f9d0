//! Generates a kernel for a chain of elementwise ops. Half-precision terms are held as floats, and
//! rounded after each op, as on the CPU.

use std::fmt::Write;
use std::sync::OnceLock;

use sampan_types::ElementwiseFunction::{self, *};
use sampan_types::FormulaWriter;
use sampan_types::{DType, Strided};

use crate::kernel::{Kernel, KernelSource};
use crate::memory::DeviceSlice;
use crate::parameters::{Parameter, parameters};
use crate::session::Session;

/// The maximum number of ops in a kernel's name.
const MAX_NAMED_OPS: usize = 4;

/// A variable of the kernel.
#[derive(Clone, Copy)]
pub struct Term(usize, DType);

/// A function of one element of each input, whose value is the last term added. Complex dtypes are
/// not supported.
#[derive(Default)]
pub struct Formula {
    /// The statements that load each input.
    loads: String,
    /// The statements that compute one element.
    body: String,
    input_count: usize,
    op_names: Vec<String>,
    dtypes: Vec<DType>,
    kernel: OnceLock<Kernel>,
}

/// Returns the C++ type of an element in memory.
pub(crate) fn get_storage_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 => "unsigned char",
        DType::I8 => "signed char",
        DType::I16 => "short",
        DType::I32 => "int",
        DType::I64 => "Int",
        DType::F16 | DType::BF16 => "Half",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::C64 | DType::C128 => unreachable!("complex numbers stay on the CPU"),
    }
}

/// Returns the C++ type of a variable, and the functions that convert a stored element to it and
/// back.
fn get_variable_type(dtype: DType) -> [&'static str; 3] {
    match dtype {
        DType::Bool => ["bool", "", ""],
        DType::F16 => ["float", "f16_to_f32", "f32_to_f16"],
        DType::BF16 => ["float", "bf16_to_f32", "f32_to_bf16"],
        _ => [get_storage_type(dtype), "", ""],
    }
}

/// Returns the C++ expression of `function` over `$0`, `$1` and `$2`, and whether its result is a
/// bool. Integer division can fail, so it is not supported.
fn get_expression_template(function: ElementwiseFunction, dtype: DType) -> Option<(String, bool)> {
    let is_float = dtype.is_float();
    let is_bool = dtype == DType::Bool;
    let predicate = match function {
        Equal => "$0 == $1",
        NotEqual => "$0 != $1",
        LessThan => "$0 < $1",
        LessEqual => "$0 <= $1",
        GreaterThan => "$0 > $1",
        GreaterEqual => "$0 >= $1",
        Isnan if is_float => "$0 != $0",
        Isinf if is_float => "fabs($0) == infinity()",
        Isfinite if is_float => "fabs($0) < infinity()",
        _ => "",
    };
    let value = match function {
        _ if !predicate.is_empty() => return Some((predicate.into(), true)),
        Where => "$0 ? $1 : $2",
        Maximum => "maximum($0, $1)",
        Minimum => "minimum($0, $1)",
        Fmax => "$0 >= $1 || $1 != $1 ? $0 : $1",
        Fmin => "$0 <= $1 || $1 != $1 ? $0 : $1",
        BitwiseNot if is_bool => "!$0",
        BitwiseNot => "~$0",
        BitwiseAnd => "$0 & $1",
        BitwiseOr => "$0 | $1",
        BitwiseXor => "$0 ^ $1",
        Relu => "relu($0)",
        Sign => "$0 > 0 ? 1 : $0 < 0 ? -1 : $0 == 0 ? 0 : $0",
        _ if !is_float => match function {
            Add => "(Bits)$0 + (Bits)$1",
            Subtract => "(Bits)$0 - (Bits)$1",
            Multiply => "(Bits)$0 * (Bits)$1",
            Neg => "0 - (Bits)$0",
            Abs => "$0 < 0 ? 0 - (Bits)$0 : (Bits)$0",
            Floor | Ceil | Trunc | Rint => "$0",
            _ => return None,
        },
        Add => "$0 + $1",
        Subtract => "$0 - $1",
        Multiply => "$0 * $1",
        Divide => "$0 / $1",
        TruncDivide => "trunc($0 / $1)",
        FloorDivide => "floored_quotient($0, $1)",
        Remainder => "floored_remainder($0, $1)",
        Pow => "pow($0, $1)",
        Atan2 => "atan2($0, $1)",
        Neg => "-$0",
        Abs => "fabs($0)",
        Rsqrt => "1 / sqrt($0)",
        Exp => "exp($0)",
        Expm1 => "expm1($0)",
        Log => "log($0)",
        Log2 => "log2($0)",
        Log10 => "log10($0)",
        Log1p => "log1p($0)",
        Sin => "sin($0)",
        Cos => "cos($0)",
        Tan => "tan($0)",
        Asin => "asin($0)",
        Acos => "acos($0)",
        Atan => "atan($0)",
        Sinh => "sinh($0)",
        Cosh => "cosh($0)",
        Tanh => "tanh($0)",
        Asinh => "asinh($0)",
        Acosh => "acosh($0)",
        Atanh => "atanh($0)",
        Erf => "erf($0)",
        Sqrt => "sqrt($0)",
        Floor => "floor($0)",
        Ceil => "ceil($0)",
        Trunc => "trunc($0)",
        Rint => "rint($0)",
        RoundHalfAway => "round($0)",
        Copysign => "copysign($0, $1)",
        Sigmoid => "sigmoid($0)",
        Silu => "silu($0)",
        Hardswish => "hardswish($0)",
        Gelu { approximate: false } => "gelu($0)",
        Gelu { approximate: true } => "gelu_tanh($0)",
        _ => return None,
    };
    Some((value.into(), false))
}

impl Formula {
    fn make_kernel(&self) -> Kernel {
        let last = self.dtypes.len() - 1;
        let narrow = get_variable_type(self.dtypes[last])[2];
        let names = &self.op_names[..self.op_names.len().min(MAX_NAMED_OPS)];
        let mut kernel = Kernel::new(KernelSource::Elementwise, 256);
        kernel.define(
            "OPS",
            if names.is_empty() {
                "cast".into()
            } else {
                names.join("_")
            },
        );
        kernel.define("OUTPUT_TYPE", get_storage_type(self.dtypes[last]));
        kernel.define("INPUT_COUNT", self.input_count.max(1));
        kernel.define("LOADS", self.loads.clone());
        kernel.define(
            "BODY",
            format!("{}result.lanes[lane] = {narrow}(t{last});", self.body),
        );
        kernel
    }

    fn define(&mut self, dtype: DType, expression: &str) -> Term {
        let [ty, widen, narrow] = get_variable_type(dtype);
        let index = self.dtypes.len();
        write!(
            self.body,
            "{ty} t{index} = {widen}({narrow}(({ty})({expression}))); "
        )
        .expect("writing to a string cannot fail");
        self.dtypes.push(dtype);
        Term(index, dtype)
    }
}

impl FormulaWriter for Formula {
    type Term = Term;

    fn add_input(&mut self, dtype: DType) -> Term {
        let index = self.input_count;
        let ty = get_storage_type(dtype);
        self.input_count += 1;
        write!(self.loads, "LOAD({ty}, {index}) ").expect("writing to a string cannot fail");
        self.define(
            dtype,
            &format!("{}(input{index}.lanes[lane])", get_variable_type(dtype)[1]),
        )
    }

    fn add_constant(&mut self, dtype: DType, element: &[u8]) -> Term {
        let bits = element
            .iter()
            .rev()
            .fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
        let decode = match dtype {
            DType::F32 => "__uint_as_float",
            DType::F64 => "__longlong_as_double",
            _ => get_variable_type(dtype)[1],
        };
        self.define(dtype, &format!("{decode}({bits:#x}ull)"))
    }

    fn add_cast(&mut self, Term(index, from): Term, to: DType) -> Term {
        let convert = match to {
            DType::I64 if from.is_float() => "saturated<Int>",
            DType::U8 | DType::I8 | DType::I16 | DType::I32 if from.is_float() => "saturated<int>",
            _ => "",
        };
        self.define(to, &format!("{convert}(t{index})"))
    }

    fn add_call(&mut self, function: ElementwiseFunction, args: &[Term]) -> Option<Term> {
        let dtype = args.last()?.1;
        let (mut expression, is_predicate) = get_expression_template(function, dtype)?;
        // The name becomes part of a C identifier, so it leaves out the attributes.
        let name = format!("{function:?}")
            .chars()
            .take_while(char::is_ascii_alphanumeric)
            .collect::<String>();
        self.op_names.push(name.to_lowercase());
        for (position, Term(index, _)) in args.iter().enumerate() {
            expression = expression.replace(&format!("${position}"), &format!("t{index}"));
        }
        let result_dtype = if is_predicate { DType::Bool } else { dtype };
        Some(self.define(result_dtype, &expression))
    }
}

impl Session {
    /// Computes `count` elements. Each input comes with the layout that broadcasts it.
    pub fn apply_formula(
        &mut self,
        formula: &Formula,
        inputs: &[(DeviceSlice, Strided)],
        count: usize,
        output: DeviceSlice,
    ) {
        // A broadcast's innermost stride is 0 or 1, and its other strides are multiples of that axis.
        let has_whole_vectors =
            |(_, layout): &(_, Strided)| layout.parts().1[0].0.is_multiple_of(4);
        let lane_count = if count.is_multiple_of(4) && inputs.iter().all(has_whole_vectors) {
            4
        } else {
            1
        };
        let mut kernel = formula.kernel.get_or_init(|| formula.make_kernel()).clone();
        kernel.define("LANES", lane_count);
        let mut parameters = parameters![count, output];
        for (data, layout) in inputs {
            parameters![*data, self.stage_layout(layout, 1)].append_to(&mut parameters);
        }
        self.launch(&kernel, count / lane_count, &parameters);
    }
}
