//! Finds the ops and the loop variables that no output depends on.
//!
//! Paddle's exporter carries every local variable of a Python loop or branch, and starts an
//! undefined one with a placeholder of any type. Such a program is well typed only without them.

use std::collections::{HashMap, HashSet};

use super::source::{Block, Op, Slot, VariableId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Variable(VariableId),
    /// An op, by its index in a depth-first walk.
    Op(usize),
}

/// What each node needs. The order of assignments is ignored, which can only keep more alive.
#[derive(Default)]
struct Dependencies {
    edges: HashMap<Node, Vec<Node>>,
    roots: Vec<Node>,
    op_count: usize,
}

impl Dependencies {
    fn add_edge(&mut self, from: Node, to: Node) {
        self.edges.entry(from).or_default().push(to);
    }

    fn add_slot_edges(&mut self, from: Node, slot: &Slot) {
        for &id in slot.get_ids() {
            self.add_edge(from, Node::Variable(id));
        }
    }

    fn add_block(&mut self, block: &Block, parent: Option<Node>) {
        for op in &block.ops {
            let node = Node::Op(self.op_count);
            self.op_count += 1;
            self.edges.entry(node).or_default().extend(parent);
            if op.blocks.is_empty() && op.results.is_empty() || op.is_interface() {
                self.roots.push(node);
            }
            let results = op.results.iter().flat_map(Slot::get_ids).copied();
            for id in results.chain(op.get_overwritten_variable()) {
                self.add_edge(Node::Variable(id), node);
            }
            self.add_operands(op, node);
            for inner in &op.blocks {
                self.add_block(inner, Some(node));
            }
        }
    }

    fn add_operands(&mut self, op: &Op, node: Node) {
        let carried_count = count_carried_values(op);
        for slot in &op.operands[..op.operands.len().saturating_sub(count_loop_variables(op))] {
            self.add_slot_edges(node, slot);
        }
        for block in &op.blocks {
            let (conditions, yields) = block.yields.split_at(block.yields.len() - carried_count);
            self.add_slot_edges(node, &Slot::List(conditions.to_vec()));
            for (index, (result, &yielded)) in op.results.iter().zip(yields).enumerate() {
                let mut carrier = yielded;
                if let Some(&argument) = block.arguments.get(index) {
                    self.add_edge(Node::Variable(argument), Node::Variable(yielded));
                    self.add_slot_edges(Node::Variable(argument), &op.operands[index + 1]);
                    carrier = argument;
                }
                for &id in result.get_ids() {
                    self.add_edge(Node::Variable(id), Node::Variable(carrier));
                }
            }
        }
    }

    fn find_reachable(mut self) -> HashSet<Node> {
        let mut reached = HashSet::new();
        while let Some(node) = self.roots.pop() {
            if reached.insert(node) {
                self.roots
                    .extend(self.edges.remove(&node).into_iter().flatten());
            }
        }
        reached
    }
}

/// Returns how many results the blocks of `op` yield, or 0 if they disagree with it. Nothing is then
/// removed, and the translation reports the mismatch.
fn count_carried_values(op: &Op) -> usize {
    let count = op.results.len();
    let is_consistent = |block: &Block| match &*op.rule {
        "while" => {
            [
                block.arguments.len() + 1,
                block.yields.len(),
                op.operands.len(),
            ] == [count + 1; 3]
        }
        _ => block.yields.len() == count && block.arguments.is_empty(),
    };
    if !op.blocks.is_empty() && op.blocks.iter().all(is_consistent) {
        count
    } else {
        0
    }
}

fn count_loop_variables(op: &Op) -> usize {
    if op.rule == "while" {
        count_carried_values(op)
    } else {
        0
    }
}

/// Keeps the last items for which `flags` holds, and all that come before those.
fn retain_last<T>(items: &mut Vec<T>, flags: &[bool]) {
    let mut flags = std::iter::repeat_n(&true, items.len() - flags.len()).chain(flags);
    items.retain(|_| flags.next() == Some(&true));
}

fn mark_block(block: &mut Block, live: &HashSet<Node>, op_count: &mut usize) {
    let is_live = |id: &VariableId| live.contains(&Node::Variable(*id));
    for op in &mut block.ops {
        op.is_dead = !live.contains(&Node::Op(*op_count));
        *op_count += 1;
        let is_loop = count_loop_variables(op) > 0;
        let flags: Vec<bool> = if is_loop {
            op.blocks[0].arguments.iter().map(is_live).collect()
        } else {
            let results = &op.results[..count_carried_values(op)];
            results
                .iter()
                .map(|slot| slot.get_ids().iter().any(is_live))
                .collect()
        };
        retain_last(&mut op.results, &flags);
        if is_loop {
            retain_last(&mut op.operands, &flags);
        }
        for inner in &mut op.blocks {
            retain_last(&mut inner.yields, &flags);
            if is_loop {
                retain_last(&mut inner.arguments, &flags);
            }
            mark_block(inner, live, op_count);
        }
    }
}

/// Sets `is_dead` on each op, and removes the dead results of branches and loops.
pub fn mark_dead_code(block: &mut Block) {
    let mut dependencies = Dependencies::default();
    dependencies.add_block(block, None);
    mark_block(block, &dependencies.find_reachable(), &mut 0);
}
