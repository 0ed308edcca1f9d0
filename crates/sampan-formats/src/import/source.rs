//! The common form that both program formats are parsed into. Ops have their PIR signatures, but a
//! variable may be assigned more than once.

use std::collections::BTreeSet;

use sampan_ir::{Arg, DType, Error};

pub type VariableId = i64;

/// A dtype and a shape, with -1 for a dynamic size.
pub type DeclaredType = (DType, Vec<i64>);

/// Prefixes `error` with the op's index in its block and its name.
pub fn add_op_context(error: Error, index: usize, op_name: &str) -> Error {
    Error::new(format!("op {index} ({op_name}): {}", error.message))
}

#[derive(Default)]
pub struct VariableUsage {
    pub read: BTreeSet<VariableId>,
    pub assigned: BTreeSet<VariableId>,
}

/// An operand or a result.
#[derive(Clone)]
pub enum Slot {
    Absent,
    Variable(VariableId),
    List(Vec<VariableId>),
    /// A number or a list of numbers, where PIR would have a constant operand.
    Literal(Arg),
}

#[derive(Default)]
pub struct Op {
    /// The name in the file.
    pub name: String,
    /// The name of the rule that translates it.
    pub rule: String,
    pub operands: Vec<Slot>,
    pub results: Vec<Slot>,
    pub attributes: Vec<(String, Arg)>,
    pub blocks: Vec<Block>,
    /// The declared type of the first result. It is reliable only for inputs and parameters.
    pub declared_type: Option<DeclaredType>,
    /// No output depends on the op, so it is not translated.
    pub is_dead: bool,
}

#[derive(Default)]
pub struct Block {
    pub arguments: Vec<VariableId>,
    pub ops: Vec<Op>,
    pub yields: Vec<VariableId>,
}

impl Slot {
    pub fn get_ids(&self) -> &[VariableId] {
        match self {
            Self::Variable(id) => std::slice::from_ref(id),
            Self::List(ids) => ids,
            Self::Absent | Self::Literal(_) => &[],
        }
    }
}

impl Op {
    pub fn new(name: &str, rule: &str) -> Self {
        Self {
            name: name.into(),
            rule: rule.into(),
            ..Self::default()
        }
    }

    /// Returns whether the op declares an input, an output or a parameter of the program.
    pub fn is_interface(&self) -> bool {
        ["parameter", "data", "feed", "fetch", "shadow_output"].contains(&&*self.rule)
    }

    /// Returns the variable that an in-place op modifies. `batch_norm_` and `rnn_` modify only
    /// training state.
    pub fn get_overwritten_variable(&self) -> Option<VariableId> {
        if !self.rule.ends_with('_') || self.rule == "batch_norm_" || self.rule == "rnn_" {
            return None;
        }
        let operand_index = if self.rule == "assign_out_" { 1 } else { 0 };
        self.operands.get(operand_index)?.get_ids().first().copied()
    }

    /// Collects the variables that this op's blocks read and assign, at any depth.
    pub fn collect_variable_usage(&self) -> VariableUsage {
        let mut usage = VariableUsage::default();
        for block in &self.blocks {
            usage.read.extend(&block.yields);
        }
        let ops = self.blocks.iter().flat_map(Block::collect_ops);
        for op in ops.filter(|op| !op.is_dead) {
            usage
                .read
                .extend(op.operands.iter().flat_map(Slot::get_ids));
            usage
                .read
                .extend(op.blocks.iter().flat_map(|block| &block.yields));
            usage
                .assigned
                .extend(op.results.iter().flat_map(Slot::get_ids));
            if let Some(id) = op.get_overwritten_variable() {
                usage.assigned.insert(id);
            }
        }
        usage
    }
}

impl Block {
    /// Returns every op, including those of nested blocks.
    pub fn collect_ops(&self) -> Vec<&Op> {
        let inner = self
            .ops
            .iter()
            .flat_map(|op| &op.blocks)
            .flat_map(Self::collect_ops);
        self.ops.iter().chain(inner).collect()
    }
}
