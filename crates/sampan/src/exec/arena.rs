//! One caller's buffers. Each grows to the largest size that it has held, so a repeated call
//! allocates only its outputs.

use std::mem;
use std::sync::Arc;

use sampan_cpu::Buffer;
use sampan_ir::{
    NamedValue, Node, Program, Result, Sizes, Storage, Tensor, TensorView, Type, Value, infer,
    require,
};

use super::spare::{self, MIN_CACHED_BUFFER_BYTES};
use super::{CallArguments, Frame, Output, Outputs, Plan, ShapeDependencies, Step, ValueLocation};

pub struct Arena {
    /// The type of each value in the current call, with its static sizes.
    pub(super) types: Vec<(Type, Sizes)>,
    pub(super) slots: Vec<Buffer>,
    /// What may have changed since the shapes in `types` were inferred.
    pub(super) dirty_mask: ShapeDependencies,
    /// Staging buffers for a loop's next variables, while the current ones are still live.
    pub(super) staged: Vec<Buffer>,
    pub(super) outputs: Outputs,
}

/// An output's buffer, which is cached for reuse when the caller drops the tensor.
struct OutputBuffer {
    buffer: Buffer,
}

impl Storage for OutputBuffer {
    fn bytes(&self) -> &[u8] {
        self.buffer.bytes()
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(self.buffer.bytes_mut())
    }
}

impl Drop for OutputBuffer {
    fn drop(&mut self) {
        if self.buffer.bytes().len() >= MIN_CACHED_BUFFER_BYTES {
            spare::cache_buffer(mem::take(&mut self.buffer));
        }
    }
}

impl Arena {
    pub fn new(program: &Program) -> Self {
        let types = program
            .types()
            .map(|ty| (ty.clone(), ty.sizes().unwrap_or_default()))
            .collect();
        Self {
            types,
            slots: Vec::new(),
            dirty_mask: ShapeDependencies::ALL,
            staged: Vec::new(),
            outputs: Outputs::default(),
        }
    }

    /// The total size of the host buffers.
    pub(super) fn count_bytes(&self) -> usize {
        let buffers = self
            .slots
            .iter()
            .chain(&self.staged)
            .chain(&self.outputs.scratch_pool);
        buffers.map(|buffer| buffer.bytes().len()).sum::<usize>()
            + self.outputs.workspace.count_bytes()
    }

    pub(super) fn bind(&mut self, plan: &Plan, inputs: &[TensorView]) {
        for (index, input) in (0..).zip(inputs) {
            self.bind_input(plan, index, input.shape());
        }
    }

    pub(super) fn bind_input(&mut self, plan: &Plan, index: usize, shape: &[usize]) {
        let current = &mut self.types[plan.program.inputs()[index].value.index()];
        if current.1[..] != *shape {
            *current = (Type::fixed(current.0.dtype, shape), shape.into());
            self.dirty_mask = self.dirty_mask | ShapeDependencies::input(index);
        }
    }

    pub(super) fn make_frame<'a>(&'a self, plan: &'a Plan, call: CallArguments<'a>) -> Frame<'a> {
        Frame {
            locations: &plan.locations,
            types: &self.types,
            slots: &self.slots,
            call,
            cpu: plan.cpu,
        }
    }

    /// Validates one step's operands, and runs its kernel.
    pub fn execute(&mut self, plan: &Plan, step: &Step, call: CallArguments) -> Result<()> {
        let node = &plan.program.nodes()[step.node];
        if step.shape_dependencies.overlaps(self.dirty_mask) {
            self.infer_result_types(plan, node, call)?;
        }
        let Some(kernel) = &step.kernel else {
            return Ok(());
        };

        let mut outcome = self.prepare_results(plan, node);
        if outcome.is_ok() && !self.outputs.results.iter().all(Output::is_empty) {
            let frame = Frame {
                locations: &plan.locations,
                types: &self.types,
                slots: &self.slots,
                call,
                cpu: plan.cpu,
            };
            outcome = node
                .op
                .validate_operands(&frame)
                .and_then(|()| kernel(&frame, &mut self.outputs));
        }
        self.store_results(plan, node);
        outcome.map_err(|error| error.in_op(node.op.schema().reported_name))
    }

    fn infer_result_types(&mut self, plan: &Plan, node: &Node, call: CallArguments) -> Result<()> {
        let types = infer(&node.op, &self.make_frame(plan, call), None)?;
        for (&result, ty) in node.results.iter().zip(types) {
            let expected = plan.program.ty(result);
            // A squeeze can drop an axis that later ops rely on. Only an output may change rank.
            require!(
                ty.rank() == expected.rank() || plan.program.is_only_output(result),
                "result rank mismatch: expected {expected}, got {ty}"
            );
            let sizes = ty.sizes().unwrap_or_default();
            self.types[result.index()] = (ty, sizes);
        }
        Ok(())
    }

    /// Moves the buffers of the results from their slots to `outputs`, even if an allocation fails.
    #[inline]
    fn prepare_results(&mut self, plan: &Plan, node: &Node) -> Result<()> {
        let mut outcome = Ok(());
        for result in &node.results {
            let Some(slot) = plan.locations[result.index()].get_slot() else {
                continue;
            };
            let buffer = mem::take(self.get_slot_mut(slot));
            let (ty, sizes) = &self.types[result.index()];
            let mut output = Output::new(ty.dtype, slot, buffer);
            // The kernel sets data-dependent sizes.
            if sizes.len() == ty.rank() {
                outcome = outcome.and(output.resize(sizes));
            }
            self.outputs.results.push(output);
        }
        outcome
    }

    #[inline]
    fn store_results(&mut self, plan: &Plan, node: &Node) {
        for (&result, output) in node.results.iter().zip(self.outputs.results.drain(..)) {
            let (sizes, buffer) = output.into_parts();
            let (ty, current_sizes) = &mut self.types[result.index()];
            if let Some(sizes) = sizes
                && sizes != *current_sizes
            {
                *ty = Type::fixed(ty.dtype, &sizes);
                *current_sizes = sizes;
            }
            if let Some(slot) = plan.locations[result.index()].get_slot() {
                self.slots[slot] = buffer;
            }
        }
    }

    /// Copies `values` from their slots on the GPU to the same slots on the host.
    #[inline]
    pub(super) fn fetch(&mut self, plan: &Plan, values: &[Value]) -> Result<()> {
        for value in values {
            if let (ValueLocation::Slot(slot), Some(gpu)) =
                (&plan.locations[value.index()], &mut self.outputs.gpu)
            {
                let (ty, sizes) = &self.types[value.index()];
                let out =
                    &mut self.slots[*slot].bytes_mut()[..Tensor::byte_count(ty.dtype, sizes)?];
                gpu.fetch_slot(*slot, out)?;
            }
        }
        Ok(())
    }

    pub fn get_slot_mut(&mut self, slot: usize) -> &mut Buffer {
        self.slots
            .resize_with(self.slots.len().max(slot + 1), Buffer::default);
        &mut self.slots[slot]
    }

    /// Returns outputs that each own their memory. One that aliases another value is copied.
    pub(super) fn take_outputs(&mut self, plan: &Plan, call: CallArguments) -> Result<Vec<Tensor>> {
        let outputs = plan.program.outputs();
        let get_slot = |output: &NamedValue| plan.locations[output.value.index()].get_slot();
        let mut tensors = Vec::with_capacity(outputs.len());
        for (index, output) in outputs.iter().enumerate() {
            let (ty, sizes) = &self.types[output.value.index()];
            let byte_count = Tensor::byte_count(ty.dtype, sizes)?;
            // A small result must not keep a large buffer alive.
            let max_capacity = MIN_CACHED_BUFFER_BYTES.max(2 * byte_count);
            let buffer = if let Some(slot) = get_slot(output)
                && outputs[index + 1..]
                    .iter()
                    .all(|later| get_slot(later) != Some(slot))
                && self.slots[slot].bytes().len() <= max_capacity
            {
                mem::take(&mut self.slots[slot])
            } else {
                let mut buffer =
                    spare::take_buffer(byte_count).map_or_else(|| Buffer::new(byte_count), Ok)?;
                sampan_cpu::copy(
                    plan.cpu,
                    self.make_frame(plan, call).bytes(output.value),
                    &mut buffer.bytes_mut()[..byte_count],
                );
                buffer
            };
            tensors.push(Tensor::from_storage(
                ty.dtype,
                sizes,
                Arc::new(OutputBuffer { buffer }),
                0..byte_count,
            )?);
        }
        Ok(tensors)
    }
}
