//! Parses the op files and reports each error with its file and line.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use serde_saphyr::Spanned;

type Field = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    op: Field,
    doc: String,
    args: Option<Field>,
    results: Option<Field>,
    accepts: Option<TypeConstraint>,
    promote: Option<Field>,
    #[serde(default)]
    traits: Vec<Trait>,
    shape: Option<Field>,
    kernel: Option<Field>,
    formula: Option<Field>,
    decompose: Option<Field>,
    compose: Option<Field>,
    invoke: Option<Field>,
    with_axis: Option<Field>,
    validate: Option<Field>,
    host_operands: Option<Field>,
    row_operands: Option<Field>,
    reported_as: Option<String>,
    #[serde(default)]
    backward: BTreeMap<String, Field>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TypeConstraint {
    Any,
    Number,
    Real,
    Ordered,
    Float,
    Inexact,
    Integral,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Trait {
    View,
    Stateful,
    IntegersToFloat,
    Float32Compute,
    ComputeIntensive,
    HostOnly,
}

/// Each YAML type with its `Kind` variant and the Rust type of its field.
const KINDS: &[(&str, &str, &str)] = &[
    ("Tensor", "Tensor", "Value"),
    ("Tensor[]", "Tensors", "Vec<Value>"),
    ("Scalar", "Scalar", "Value"),
    ("IntArray", "IntArray", "Value"),
    ("bool", "Bool", "bool"),
    ("int", "Int", "i64"),
    ("int[]", "Ints", "Vec<i64>"),
    ("float", "Float", "f64"),
    ("str", "Str", "String"),
    ("Dim[]", "Dims", "Vec<Dim>"),
    ("DType", "DType", "DType"),
    ("Activation", "Choice", "Activation"),
    ("DropoutMode", "Choice", "DropoutMode"),
    ("Border", "Choice", "Border"),
    ("Cell", "Choice", "Cell"),
    ("Combiner", "Choice", "Combiner"),
    ("Distribution", "Choice", "Distribution"),
    ("Layout", "Choice", "Layout"),
    ("Padding", "Choice", "Padding"),
    ("Pooling", "Choice", "Pooling"),
    ("Reduction", "Choice", "Reduction"),
    ("Sampling", "Choice", "Sampling"),
    ("SequencePoolType", "Choice", "SequencePoolType"),
    ("Data", "Data", "Tensor"),
    ("Region", "Region", "Region"),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Ints(Vec<i64>),
    Word(String),
}

pub struct Param {
    pub name: String,
    pub kind: &'static str,
    pub rust_type: &'static str,
    pub optional: bool,
    pub default: Option<Literal>,
}

/// A Rust function that gets the named arguments or, if there is no list, the whole op.
pub struct Function {
    pub name: String,
    pub args: Option<Vec<usize>>,
}

pub enum Forward {
    Arg(usize),
    DTypeOf(usize),
    Literal(Literal),
}

/// The rule that builds an operand's gradient.
pub enum Rule {
    /// `Grad` is the gradient of the op's result, and `Out` is the result itself.
    Grad,
    Out,
    Forwarded(Forward),
    Invoke(String, Vec<Rule>),
    Function(String),
}

pub enum Semantics {
    Kernel(Function),
    Formula(Function),
    Decompose(Function),
}

pub enum Body {
    Node {
        shape: Function,
        semantics: Semantics,
    },
    Compose(Function),
    Invoke {
        target: String,
        args: Vec<Forward>,
    },
}

pub struct Op {
    pub name: String,
    pub group: String,
    pub doc: String,
    pub params: Vec<Param>,
    pub results: Vec<String>,
    pub accepts: TypeConstraint,
    pub promote: Vec<usize>,
    pub traits: Vec<Trait>,
    pub body: Body,
    pub with_axis: Option<String>,
    pub validate: Option<Function>,
    pub host_operands: Vec<usize>,
    pub row_operands: Vec<usize>,
    pub reported_name: String,
    /// Each rule with the index of its operand among the arguments.
    pub backward: Vec<(usize, Rule)>,
}

impl Param {
    pub fn is_operand(&self) -> bool {
        self.rust_type.contains("Value")
    }

    fn accepts_literal(&self, literal: &Literal) -> bool {
        match literal {
            Literal::None => self.optional || self.kind == "Ints",
            Literal::Bool(_) => matches!(self.kind, "Bool" | "Scalar"),
            Literal::Int(_) => matches!(self.kind, "Int" | "Ints" | "Float" | "Scalar" | "Tensor"),
            Literal::Float(_) => matches!(self.kind, "Float" | "Scalar" | "Tensor"),
            Literal::Ints(_) => matches!(self.kind, "Ints" | "IntArray"),
            Literal::Word(_) => matches!(self.kind, "Str" | "DType" | "Choice"),
        }
    }
}

/// Reads `(path, text)` pairs.
pub fn read(files: &[(String, String)]) -> Result<Vec<Op>, String> {
    let mut ops: Vec<Op> = Vec::new();
    let mut references = Vec::new();
    for (path, text) in files {
        let entries: Vec<Entry> =
            serde_saphyr::from_str(text).map_err(|error| format!("{path}: {error}"))?;
        for entry in entries {
            let location = |field: &Field| format!("{path}:{}", field.referenced.line());
            let op = read_op(&entry, path)
                .map_err(|(field, error)| format!("{}: {error}", location(field)))?;
            if ops.iter().any(|other| other.name == op.name) {
                return Err(format!(
                    "{}: `{}` is declared twice",
                    location(&entry.op),
                    op.name
                ));
            }
            let referring_fields = [
                entry.invoke.as_ref(),
                entry.with_axis.as_ref(),
                entry.backward.values().next(),
            ];
            for field in referring_fields.into_iter().flatten() {
                references.push((ops.len(), location(field)));
            }
            ops.push(op);
        }
    }
    for (index, location) in references {
        check_references(&ops[index], &ops).map_err(|error| format!("{location}: {error}"))?;
    }
    Ok(ops)
}

fn read_op<'a>(entry: &'a Entry, path: &str) -> Result<Op, (&'a Field, String)> {
    fn read_list<T>(
        field: &Option<Field>,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, (&Field, String)> {
        let Some(field) = field else {
            return Ok(Vec::new());
        };
        split_arguments(&field.value)
            .map(read)
            .collect::<Result<_, _>>()
            .map_err(|error| (field, error))
    }

    let mut params = read_list(&entry.args, read_param)?;
    // Arguments are positional, so one that precedes a required argument cannot be omitted.
    let last_required = params.iter().rposition(|param| param.default.is_none());
    for param in &mut params[..last_required.unwrap_or(0)] {
        param.default = None;
    }
    let function =
        |field: &'a Field| read_function(&field.value, &params).map_err(|error| (field, error));
    let node = |semantics| match &entry.shape {
        Some(shape) => Ok(Body::Node {
            shape: function(shape)?,
            semantics,
        }),
        None => Err((&entry.op, "`shape` is missing".to_owned())),
    };
    let Entry {
        kernel,
        formula,
        decompose,
        compose,
        invoke,
        ..
    } = entry;
    let body = match (kernel, formula, decompose, compose, invoke) {
        (Some(field), None, None, None, None) => node(Semantics::Kernel(function(field)?))?,
        (None, Some(field), None, None, None) => node(Semantics::Formula(function(field)?))?,
        (None, None, Some(field), None, None) => node(Semantics::Decompose(function(field)?))?,
        (None, None, None, Some(field), None) => Body::Compose(function(field)?),
        (None, None, None, None, Some(field)) => {
            read_invocation(&field.value, &params).map_err(|error| (field, error))?
        }
        _ => {
            let keys = "`kernel`, `formula`, `decompose`, `compose` and `invoke`";
            return Err((&entry.op, format!("an op needs exactly one of {keys}")));
        }
    };
    if let (Some(shape), Body::Compose(_) | Body::Invoke { .. }) = (&entry.shape, &body) {
        return Err((
            shape,
            "an op that builds other ops has no `shape`".to_owned(),
        ));
    }
    let rule = |(operand, field): (&String, &'a Field)| {
        let read = || match (&body, find_param_index(operand, &params)?) {
            (Body::Node { .. }, index) if params[index].is_operand() => {
                Ok((index, read_rule(&field.value, &params)?))
            }
            _ => Err(format!(
                "`{operand}` is not the operand of an op that stays in the program"
            )),
        };
        read().map_err(|error| (field, error))
    };
    let backward = entry.backward.iter().map(rule).collect::<Result<_, _>>()?;
    let mut results = read_list(&entry.results, |result| Ok(result.to_owned()))?;
    if results.is_empty() {
        results.push("out".to_owned());
    }
    Ok(Op {
        name: read_identifier(&entry.op.value).map_err(|error| (&entry.op, error))?,
        group: Path::new(path)
            .file_stem()
            .unwrap_or_default()
            .display()
            .to_string(),
        doc: entry.doc.trim().to_owned(),
        results,
        accepts: entry.accepts.unwrap_or(TypeConstraint::Any),
        promote: read_list(&entry.promote, |name| find_param_index(name, &params))?,
        traits: entry.traits.clone(),
        validate: entry.validate.as_ref().map(function).transpose()?,
        host_operands: read_list(&entry.host_operands, |name| find_param_index(name, &params))?,
        row_operands: read_list(&entry.row_operands, |name| find_param_index(name, &params))?,
        reported_name: entry
            .reported_as
            .as_ref()
            .unwrap_or(&entry.op.value)
            .clone(),
        with_axis: entry.with_axis.as_ref().map(|field| field.value.clone()),
        params,
        body,
        backward,
    })
}

/// Splits at the commas that are outside brackets.
fn split_arguments(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let parts = text.split(move |c| {
        depth += i32::from("[(".contains(c)) - i32::from("])".contains(c));
        c == ',' && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty())
}

fn read_identifier(text: &str) -> Result<String, String> {
    let valid = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    valid
        .then(|| text.to_owned())
        .ok_or_else(|| format!("`{text}` is not a name"))
}

fn find_param_index(name: &str, params: &[Param]) -> Result<usize, String> {
    let index = params.iter().position(|param| param.name == name);
    index.ok_or_else(|| format!("the op has no argument `{name}`"))
}

fn read_param(text: &str) -> Result<Param, String> {
    let (declaration, default) = match text.split_once('=') {
        Some((declaration, default)) => (declaration.trim(), Some(read_literal(default.trim())?)),
        None => (text, None),
    };
    let (ty, name) = declaration
        .split_once(' ')
        .ok_or(format!("`{text}` is not `TYPE NAME`"))?;
    let optional = ty.ends_with('?');
    let entry_of_type = KINDS.iter().find(|kind| kind.0 == ty.trim_end_matches('?'));
    let &(_, kind, rust_type) = entry_of_type.ok_or(format!("`{ty}` is not a type"))?;
    let default = default.or(optional.then_some(Literal::None));
    let param = Param {
        name: read_identifier(name)?,
        kind,
        rust_type,
        optional,
        default,
    };
    match &param.default {
        Some(default) if !param.accepts_literal(default) => {
            Err(format!("the default in `{text}` is no {ty}"))
        }
        _ => Ok(param),
    }
}

fn read_literal(text: &str) -> Result<Literal, String> {
    if let Some(items) = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        let ints = split_arguments(items)
            .map(str::parse)
            .collect::<Result<_, _>>();
        return ints
            .map(Literal::Ints)
            .map_err(|_| format!("`{text}` is not a list of integers"));
    }
    Ok(match (text.parse(), text.parse(), text.parse()) {
        (Ok(value), _, _) => Literal::Bool(value),
        (_, Ok(value), _) => Literal::Int(value),
        (_, _, Ok(value)) => Literal::Float(value),
        _ if text == "none" => Literal::None,
        _ => Literal::Word(read_identifier(text.trim_matches('\''))?),
    })
}

fn read_call(text: &str) -> Result<(String, Option<Vec<&str>>), String> {
    let Some((name, rest)) = text.split_once('(') else {
        return Ok((read_identifier(text)?, None));
    };
    let args = rest
        .trim_end()
        .strip_suffix(')')
        .ok_or(format!("`{text}` lacks its `)`"))?;
    Ok((
        read_identifier(name)?,
        Some(split_arguments(args).collect()),
    ))
}

fn read_function(text: &str, params: &[Param]) -> Result<Function, String> {
    let (name, args) = read_call(text)?;
    let args = args.map(|args| {
        args.iter()
            .map(|arg| find_param_index(arg, params))
            .collect()
    });
    Ok(Function {
        name,
        args: args.transpose()?,
    })
}

fn read_forward(arg: &str, params: &[Param]) -> Result<Forward, String> {
    match (arg.strip_suffix(".dtype"), read_literal(arg)) {
        (Some(tensor), _) => find_param_index(tensor, params).map(Forward::DTypeOf),
        (_, Ok(Literal::Word(_))) if !arg.starts_with('\'') => {
            find_param_index(arg, params).map(Forward::Arg)
        }
        (_, literal) => literal.map(Forward::Literal),
    }
}

/// Parses a gradient rule. `fn name` names a Rust function, and `op(...)` invokes an op whose
/// arguments are themselves rules.
fn read_rule(text: &str, params: &[Param]) -> Result<Rule, String> {
    Ok(match (text, text.strip_prefix("fn ")) {
        ("grad", _) => Rule::Grad,
        ("out", _) => Rule::Out,
        (_, Some(name)) => Rule::Function(read_identifier(name)?),
        _ if text.contains('(') => {
            let (target, args) = read_call(text)?;
            let args = args.into_iter().flatten().map(|arg| read_rule(arg, params));
            Rule::Invoke(target, args.collect::<Result<_, _>>()?)
        }
        _ => Rule::Forwarded(read_forward(text, params)?),
    })
}

fn read_invocation(text: &str, params: &[Param]) -> Result<Body, String> {
    let forward = |arg| read_forward(arg, params);
    let (target, args) = read_call(text)?;
    let args = match args {
        Some(args) => args.into_iter().map(forward).collect::<Result<_, _>>()?,
        None => (0..params.len()).map(Forward::Arg).collect(),
    };
    Ok(Body::Invoke { target, args })
}

fn check_references(op: &Op, ops: &[Op]) -> Result<(), String> {
    let find = |name: &str| ops.iter().find(|other| other.name == name);
    if let Some(name) = &op.with_axis {
        find(name).ok_or(format!("there is no op `{name}`"))?;
    }
    let mut rules: Vec<&Rule> = op.backward.iter().map(|(_, rule)| rule).collect();
    while let Some(rule) = rules.pop() {
        let Rule::Invoke(name, args) = rule else {
            continue;
        };
        let params = &find(name).ok_or(format!("there is no op `{name}`"))?.params;
        if params
            .get(args.len()..)
            .is_none_or(|rest| rest.iter().any(|param| param.default.is_none()))
        {
            return Err(format!("`{name}` cannot take {} arguments", args.len()));
        }
        rules.extend(args);
    }
    let Body::Invoke { target: name, args } = &op.body else {
        return Ok(());
    };
    let target = find(name).ok_or(format!("there is no op `{name}`"))?;
    let callees = std::iter::successors(Some(target), |callee| match &callee.body {
        Body::Invoke { target, .. } => find(target),
        _ => None,
    });
    if callees.take(ops.len()).any(|callee| callee.name == op.name) {
        return Err(format!("`{}` ends up invoking itself", op.name));
    }
    if args.len() > target.params.len() {
        return Err(format!("`{name}` takes {} arguments", target.params.len()));
    }
    if op.results != target.results {
        return Err(format!("`{name}` returns {}", target.results.join(", ")));
    }
    for (index, param) in target.params.iter().enumerate() {
        let is_valid = match args.get(index) {
            None => param.default.is_some(),
            Some(Forward::Literal(literal)) => param.accepts_literal(literal),
            Some(&Forward::DTypeOf(arg)) => {
                param.kind == "DType" && op.params[arg].kind == "Tensor"
            }
            Some(&Forward::Arg(arg)) => {
                op.params[arg].rust_type == param.rust_type
                    && (param.optional || !op.params[arg].optional)
            }
        };
        if !is_valid {
            return Err(format!(
                "argument `{}` of `{name}` is missing or of another type",
                param.name
            ));
        }
    }
    Ok(())
}
