//! Describes a model without running it.

use std::collections::BTreeMap;

use sampan_formats::{ImportedProgram, Signature, count_ops};
use sampan_ir::{Node, Op, Program};
use serde::Serialize;

use crate::import::{self, Files};
use crate::lower::{ExecutionTarget, Placement, list_reference_ops, select_backend};
use crate::passes::{self, MissedOptimization};
use crate::{Device, Error, Result};

/// The result of compiling a model: its interface, op counts and missed optimisations.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    /// The inputs, in exported order.
    pub inputs: Vec<Signature>,
    /// The outputs, in exported order.
    pub outputs: Vec<Signature>,
    /// The count of each op before optimisation.
    pub imported_ops: BTreeMap<String, usize>,
    /// The count of each op that runs per call after optimisation. Empty if the model has
    /// unsupported ops.
    pub optimized_ops: BTreeMap<String, usize>,
    /// The ops that depend only on weights, and so run once at load time.
    pub load_time_ops: BTreeMap<String, usize>,
    /// The ops that have no tuned kernel, and so run on the reference interpreter in each call.
    pub reference_ops: BTreeMap<String, usize>,
    /// On a GPU, the ops that have no kernel there, and so run on the CPU.
    pub cpu_ops: BTreeMap<String, usize>,
    /// On a GPU, the ops that the host runs to prepare ids, masks, shapes and row indices.
    pub host_ops: BTreeMap<String, usize>,
    /// The ops that prevent the model from loading.
    pub unsupported_ops: Vec<String>,
    /// The number of tables in each fused embedding.
    pub embedding_tables: Vec<usize>,
    /// Whether padding removal applies to the encoder.
    pub packing: Packing,
    /// The fusions whose pattern matched but whose conditions failed.
    pub missed_optimizations: Vec<MissedOptimization>,
    /// The optimised program.
    #[serde(skip)]
    pub program: Program,
}

/// The outcome of padding removal, which runs attention blocks on variable-length rows.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Packing {
    /// Whether it applies to any block.
    pub applies: bool,
    /// The number of blocks that it applies to.
    pub blocks: usize,
    /// Why it does not apply to the other blocks.
    pub reasons: Vec<&'static str>,
}

impl Packing {
    fn new(program: &Program, missed: &[MissedOptimization]) -> Self {
        let blocks = program
            .nodes()
            .iter()
            .filter(|node| matches!(&node.op, Op::FusedAttentionBlock(op) if op.keys.is_some()))
            .count();
        let mut reasons: Vec<_> = missed.iter().map(|missed| missed.reason).collect();
        if blocks == 0 && reasons.is_empty() {
            reasons.push("there is no attention block to pack");
        }
        Self {
            applies: blocks > 0,
            blocks,
            reasons,
        }
    }
}

fn count_nodes<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> BTreeMap<String, usize> {
    count_ops(nodes.into_iter().map(|node| node.op.schema().reported_name))
}

/// Counts the ops that compute in each call and that `targets` assigns to `target`.
fn count_placed_ops(
    program: &Program,
    targets: &[ExecutionTarget],
    target: ExecutionTarget,
) -> BTreeMap<String, usize> {
    let mut nodes = Vec::new();
    for (node, node_target) in program.nodes().iter().zip(targets) {
        let computes = !program.is_constant_value(node.results[0]) && !node.op.schema().view;
        if computes && *node_target == target {
            nodes.push(node);
        }
    }
    count_nodes(nodes)
}

impl Report {
    pub(crate) fn new(
        source: &Program,
        optimized: &Program,
        missed: Vec<MissedOptimization>,
        device: Device,
    ) -> Self {
        let (missed_packing, missed_fusions): (Vec<_>, Vec<_>) = missed
            .into_iter()
            .partition(|missed| missed.fusion == passes::PADDING_REMOVAL);
        let (constant_nodes, per_call_nodes): (Vec<_>, Vec<_>) = optimized
            .nodes()
            .iter()
            .partition(|node| optimized.is_constant_value(node.results[0]));
        let targets = match select_backend(device) {
            Ok(Some(backend)) => {
                Placement::new(optimized, |node| backend.supports_op(optimized, node)).nodes
            }
            _ => Vec::new(),
        };
        let mut cpu_nodes = Vec::new();
        let mut embedding_tables = Vec::new();
        for (index, node) in optimized.nodes().iter().enumerate() {
            if targets.get(index) != Some(&ExecutionTarget::Gpu) {
                cpu_nodes.push(node);
            }
            if let Op::FusedEmbeddingEltwiseLayernorm(op) = &node.op {
                embedding_tables.push(op.embs.len());
            }
        }
        Self {
            inputs: Signature::list(source, source.inputs()),
            outputs: Signature::list(source, source.outputs()),
            imported_ops: count_nodes(source.nodes()),
            optimized_ops: count_nodes(per_call_nodes),
            load_time_ops: count_nodes(constant_nodes),
            reference_ops: count_ops(list_reference_ops(optimized, cpu_nodes)),
            cpu_ops: count_placed_ops(optimized, &targets, ExecutionTarget::Cpu),
            host_ops: count_placed_ops(optimized, &targets, ExecutionTarget::Host),
            unsupported_ops: Vec::new(),
            embedding_tables,
            packing: Packing::new(optimized, &missed_packing),
            missed_optimizations: missed_fusions,
            program: optimized.clone(),
        }
    }
}

/// Imports and optimises a model without opening `device`. An exported model needs only its program
/// file. Unsupported ops are listed in the report instead of causing an error.
pub fn inspect(files: &Files, device: Device) -> Result<Report> {
    select_backend(device)?;
    if files.is_checkpoint() {
        return create_report(&import::load_files(files, true)?.program, files, device);
    }
    let ImportedProgram {
        summary, program, ..
    } = import::read_program(&files.program)?;
    let Some(program) = program else {
        return Ok(Report {
            inputs: summary.inputs,
            outputs: summary.outputs,
            imported_ops: summary.op_counts,
            unsupported_ops: summary.unsupported_ops,
            ..Report::default()
        });
    };
    Ok(Report {
        imported_ops: summary.op_counts,
        ..create_report(&program, files, device)?
    })
}

fn create_report(program: &Program, files: &Files, device: Device) -> Result<Report> {
    let (optimized, missed) = passes::optimize(program, device, true)
        .map_err(|cause| Error::file(&files.program, cause))?;
    Ok(Report::new(program, &optimized, missed, device))
}
