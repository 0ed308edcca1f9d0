//! Selects the CPU kernel for each op. An op without one runs on the reference interpreter.

use sampan_cpu::{CpuContext, Isa, Slab};
use sampan_ir::{Arg, Node, Program, Result};

use super::buffer_pool::BufferPool;
use super::fallback::make_reference_kernel;
use super::{
    LoweringContext, control, dense, detection, elementwise, encoder, layout, lists, lookup,
    packing, reduction, training, vision,
};
use crate::exec::{Kernel, ValueLocation};
use crate::{Precision, passes};

/// Returns the kernel for `node` if its module has one for that op and dtype.
type Selector = fn(&mut LoweringContext, &Node) -> Result<Option<Kernel>>;

const SELECTORS: [Selector; 12] = [
    elementwise::select_kernel,
    dense::select_kernel,
    encoder::select_kernel,
    vision::select_kernel,
    detection::select_kernel,
    lookup::select_kernel,
    layout::select_kernel,
    reduction::select_kernel,
    packing::select_kernel,
    training::select_kernel,
    control::select_kernel,
    lists::select_kernel,
];

/// Returns `None` for a view, which needs no kernel.
pub fn select_cpu_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    if node.op.schema().view {
        return Ok(None);
    }
    let tuned = select_tuned_kernel(cx, node)?;
    Ok(Some(
        tuned.unwrap_or_else(|| make_reference_kernel(node.op.clone())),
    ))
}

fn select_tuned_kernel(cx: &mut LoweringContext, node: &Node) -> Result<Option<Kernel>> {
    for select in SELECTORS {
        if let Some(kernel) = select(cx, node)? {
            return Ok(Some(kernel));
        }
    }
    Ok(None)
}

/// Lists the ops among `nodes` of an optimised program, and in their regions, that the CPU runs on
/// the reference interpreter in each call. It needs no weights.
pub fn list_reference_ops(program: &Program, nodes: Vec<&Node>) -> Vec<&'static str> {
    let mut cx = LoweringContext {
        program,
        locations: &vec![ValueLocation::Absent; program.value_count()],
        cpu: CpuContext::new(Isa::best(), Some(1)),
        precision: Precision::Exact,
        buffer_pool: &BufferPool::default(),
        slab: &mut Slab::default(),
        compile_region: &|_, _| unreachable!("ops with compiled regions are handled below"),
        packed: Vec::new(),
        unaligned: Vec::new(),
    };
    let mut names = Vec::new();
    for node in nodes {
        if program.is_constant_value(node.results[0]) || node.op.schema().view {
            continue;
        }
        if !control::is_control_flow(&node.op) {
            if matches!(select_tuned_kernel(&mut cx, node), Ok(None)) {
                names.push(node.op.schema().reported_name);
            }
            continue;
        }
        for arg in node.op.args() {
            if let Arg::Region(region) = arg
                && let Ok((optimized, _)) = passes::optimize(&region, crate::Device::Cpu, true)
            {
                names.extend(list_reference_ops(
                    &optimized,
                    optimized.nodes().iter().collect(),
                ));
            }
        }
    }
    names
}
