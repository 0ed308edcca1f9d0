//! Runs a plan, with a pool of arenas so that concurrent callers each have their own.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use sampan_ir::Tensor;

use super::spare::{self, try_lock_briefly};
use super::{Arena, CallArguments, Frame, Plan, ShapeDependencies, diagnostics};
use crate::inputs::Inputs;
use crate::{Result, RunOptions};

/// A smaller arena stays with its executor, which is faster than the process-wide cache.
const MIN_BUDGETED_ARENA_BYTES: usize = 256 << 10;
const MAX_IDLE_GPU_ARENAS: usize = 8;

/// Called after each step with the index of its node.
pub type Observer<'a> = &'a mut dyn FnMut(usize, &Frame) -> Result<()>;

pub struct Executor {
    pub plan: Plan,
    /// Whether one idle arena is kept whatever its size. Others count against the process's budget.
    reserves_arena: bool,
    id: u64,
    idle_arenas: Mutex<Vec<Arena>>,
}

impl Drop for Executor {
    fn drop(&mut self) {
        while spare::take_for_plan::<Arena>(self.id).is_some() {}
    }
}

impl Executor {
    pub fn new(plan: Plan, reserves_arena: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            plan,
            reserves_arena,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            idle_arenas: Mutex::default(),
        }
    }

    pub(super) fn borrow_arena(&self) -> Arena {
        let idle = try_lock_briefly(&self.idle_arenas).and_then(|mut arenas| arenas.pop());
        idle.or_else(|| spare::take_for_plan(self.id))
            .unwrap_or_else(|| Arena::new(&self.plan.program))
    }

    pub(super) fn return_arena(&self, arena: Arena) {
        let Some(mut arenas) = try_lock_briefly(&self.idle_arenas) else {
            return;
        };
        if self.plan.gpu.is_some() {
            // The arena holds a stream and its graphs, and its host buffers are mostly untouched.
            if arenas.len() < MAX_IDLE_GPU_ARENAS {
                arenas.push(arena);
            }
            return;
        }
        let byte_count = arena.count_bytes();
        if (self.reserves_arena && arenas.is_empty()) || byte_count < MIN_BUDGETED_ARENA_BYTES {
            arenas.push(arena);
            return;
        }
        drop(arenas);
        spare::cache_for_plan(self.id, byte_count, arena);
    }

    /// Frees the memory that is cached between calls, and returns its approximate size in bytes.
    pub fn trim_memory(&self) -> usize {
        let arenas = try_lock_briefly(&self.idle_arenas).map(|mut arenas| mem::take(&mut *arenas));
        let byte_count: usize = arenas
            .into_iter()
            .flatten()
            .map(|arena| arena.count_bytes())
            .sum();
        byte_count + spare::trim_shared_memory()
    }

    pub fn run(
        &self,
        inputs: &Inputs,
        run_options: &RunOptions,
        observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        let views = inputs.views();
        let call = CallArguments {
            inputs: &views,
            symbols: &inputs.symbols,
            run_options,
        };
        let mut arena = self.borrow_arena();
        arena.bind(&self.plan, &views);
        let outputs = self
            .run_steps(&mut arena, call, observer)
            .and_then(|()| Ok(arena.take_outputs(&self.plan, call)?));
        self.return_arena(arena);
        outputs
    }

    pub(super) fn run_steps(
        &self,
        arena: &mut Arena,
        call: CallArguments,
        observer: Option<Observer>,
    ) -> Result<()> {
        let outcome = execute_plan(&self.plan, arena, call, observer);
        // After a failure, the shapes of the remaining steps are stale.
        arena.dirty_mask = if outcome.is_ok() {
            ShapeDependencies::DATA
        } else {
            ShapeDependencies::ALL
        };
        outcome
    }
}

fn execute_plan(
    plan: &Plan,
    arena: &mut Arena,
    call: CallArguments,
    mut observer: Option<Observer>,
) -> Result<()> {
    call.run_options.check_cancellation()?;
    if let Some((runtime, _)) = &plan.gpu {
        let state = match &mut arena.outputs.gpu {
            Some(state) => state,
            empty => empty.insert(runtime.create_state()?),
        };
        state.begin_call()?;
    }
    for step in &plan.steps {
        arena.fetch(plan, &step.fetches)?;
        let outcome = arena.execute(plan, step, call);
        // This comes first, since a loop reports cancellation as an error of its own.
        call.run_options.check_cancellation()?;
        if let Err(error) = outcome {
            return Err(diagnostics::attribute_error(
                &plan.program,
                step.node,
                &arena.make_frame(plan, call),
                error,
            ));
        }
        if let Some(observer) = &mut observer {
            if step.is_on_gpu {
                arena.fetch(plan, &plan.program.nodes()[step.node].results)?;
            }
            observer(step.node, &arena.make_frame(plan, call))?;
        }
    }
    if let Some((_, outputs)) = &plan.gpu {
        arena.fetch(plan, outputs)?;
    }
    Ok(())
}
