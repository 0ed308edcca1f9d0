//! Semantics-preserving optimisations. Each pass builds a new program.

mod channels_last;
mod fuse;
mod graph;
mod hoist;
mod legalize;
mod missed;
mod pack;
mod rewrite;
mod rows;
mod simplify;

use sampan_ir::{Program, Result, remove_dead_code};

pub use self::missed::MissedOptimization;
pub(crate) use self::missed::UNKNOWN_SIZES;
pub(crate) use self::{pack::PADDING_REMOVAL, rows::rows_are_independent};
use crate::Device;

/// A pass, which appends the optimisations that it could not apply to the list.
pub type Pass = fn(&Program, &mut Vec<MissedOptimization>) -> Result<Program>;

/// The passes by name, in the order in which they run.
pub const PIPELINE: &[(&str, Pass)] = &[
    ("hoist", hoist::hoist),
    ("legalize", legalize::legalize),
    ("simplify", simplify::simplify),
    ("channels-last", channels_last::channels_last),
    ("fuse-convolution", fuse::convolution),
    ("fuse-conv-feedforward", fuse::feedforward),
    ("fuse-separable", fuse::separable),
    ("fuse-embedding", fuse::embedding),
    ("fuse-linear", fuse::linear::<false>),
    ("fuse-attention", fuse::attention),
    ("simplify", simplify::simplify),
    ("fuse-blocks", fuse::blocks),
    ("fuse-residual", fuse::residual),
    ("simplify", simplify::simplify),
    ("pack", pack::pack::<false>),
    ("legalize", legalize::legalize),
    ("simplify", simplify::simplify),
    ("fuse-top-class", fuse::top_class),
    ("fuse-quantization", fuse::quantization),
    ("fuse-elementwise", fuse::elementwise),
    ("prune", |program, _| remove_dead_code(program)),
];

/// The passes whose ops have only CPU kernels. A GPU is faster on the ops that they would fuse.
const CPU_PASSES: [&str; 3] = [
    "fuse-conv-feedforward",
    "fuse-top-class",
    "fuse-quantization",
];

/// Runs every pass that suits `device`. `removes_padding` enables padding removal.
pub fn optimize(
    program: &Program,
    device: Device,
    removes_padding: bool,
) -> Result<(Program, Vec<MissedOptimization>)> {
    let mut optimized = None;
    let mut missed_optimizations = Vec::new();
    if device != Device::Cpu {
        optimized = Some(legalize::legalize_for_gpu(
            program,
            &mut missed_optimizations,
        )?);
    }
    for (name, pass) in PIPELINE
        .iter()
        .filter(|(name, _)| removes_padding || *name != "pack")
        .filter(|(name, _)| device == Device::Cpu || !CPU_PASSES.contains(name))
    {
        let next = pass(
            optimized.as_ref().unwrap_or(program),
            &mut missed_optimizations,
        )?;
        debug_assert!(next.verify().is_ok(), "after {name}: {:?}", next.verify());
        optimized = Some(next);
    }
    Ok((optimized.unwrap_or_default(), missed_optimizations))
}

/// Fuses the encoder blocks of a program that is to be differentiated, and removes their padding.
/// Their gradients then use the tuned kernels on unpadded rows. All other fusion runs after
/// differentiation.
pub(crate) fn prepare_for_gradients(program: &Program) -> Result<Program> {
    let passes: [Pass; 9] = [
        legalize::legalize_for_gradients,
        simplify::simplify,
        fuse::embedding,
        fuse::linear::<true>,
        fuse::attention,
        simplify::simplify,
        fuse::blocks,
        simplify::simplify,
        pack::pack::<true>,
    ];
    let mut program = program.clone();
    for pass in passes {
        program = pass(&program, &mut Vec::new())?;
    }
    remove_dead_code(&program)
}
