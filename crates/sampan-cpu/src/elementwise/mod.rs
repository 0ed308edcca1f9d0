//! Elementwise evaluation with broadcasting. A [`Formula`] is a list of vectorised loops that runs
//! on one short chunk of the output at a time, so a chain of ops makes one pass over memory.

mod cast;
mod functions;
mod loops;
mod pairs;
mod source;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use sampan_types::{ElementwiseFunction, FormulaWriter};
use smallvec::SmallVec;

use self::loops::Loop;
pub use self::source::Operand;
use self::source::Source;
use crate::buffer::Scratch;
use crate::{AllocResult, CpuContext, DType, Isa};

/// The L1 cache budget for a formula's chunk buffers, called registers here, and the size range of
/// one.
const REGISTER_FILE_BYTES: usize = 16 << 10;
const REGISTER_BYTES: Range<usize> = 4 << 10..8 << 10;

/// The reason that a formula failed.
#[derive(Clone, Copy, Debug)]
pub enum FormulaError {
    /// An integer was divided by zero.
    DivisionByZero,
    /// Scratch memory could not be allocated.
    Allocation,
}

/// An input, constant or intermediate of a formula.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    index: usize,
    dtype: DType,
    /// The function that computes it, unless it is an input, a constant, a cast or a pair of functions.
    function: Option<ElementwiseFunction>,
}

#[derive(Clone, Debug)]
enum Definition {
    Input,
    Constant([u8; 16]),
    Loop(Loop, SmallVec<Term, 3>),
}

/// Builds a [`Formula`].
#[derive(Clone, Debug, Default)]
pub struct FormulaBuilder {
    terms: Vec<(Definition, DType)>,
    /// The cost of one element, in equivalent bytes copied.
    cost: usize,
}

/// A function of one element of each input.
#[derive(Clone, Debug)]
pub struct Formula {
    inputs: Vec<DType>,
    constants: Vec<(DType, [u8; 16])>,
    steps: Vec<Step>,
    /// The number of registers that hold intermediates.
    registers: usize,
    max_element_size: usize,
    cost: usize,
}

#[derive(Clone, Debug)]
struct Step {
    run: Loop,
    args: SmallVec<(Location, usize), 3>,
    /// The size of an element of the result, and its register. The last step writes the output.
    size: usize,
    register: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Location {
    /// An input, or a constant numbered after them.
    Source(usize),
    Register(usize),
}

impl FormulaWriter for FormulaBuilder {
    type Term = Term;

    fn add_input(&mut self, dtype: DType) -> Term {
        assert!(
            self.terms
                .iter()
                .all(|(term, _)| matches!(term, Definition::Input))
        );
        self.push(Definition::Input, dtype, dtype.size())
    }

    fn add_constant(&mut self, dtype: DType, element: &[u8]) -> Term {
        let mut bytes = [0; 16];
        bytes[..dtype.size()].copy_from_slice(element);
        self.push(Definition::Constant(bytes), dtype, 0)
    }

    fn add_cast(&mut self, term: Term, to: DType) -> Term {
        match cast::find_cast_loop(term.dtype, to) {
            Ok(run) => self.push(
                Definition::Loop(run, [term].into_iter().collect()),
                to,
                to.size(),
            ),
            Err(via) => {
                let intermediate = self.add_cast(term, via);
                self.add_cast(intermediate, to)
            }
        }
    }

    fn add_call(&mut self, function: ElementwiseFunction, args: &[Term]) -> Option<Term> {
        let dtype = args.last()?.dtype;
        if matches!(dtype, DType::F16 | DType::BF16) {
            let widen = |&arg: &Term| {
                if arg.dtype == dtype {
                    self.add_cast(arg, DType::F32)
                } else {
                    arg
                }
            };
            let wide: SmallVec<Term, 3> = args.iter().map(widen).collect();
            let result = self.add_call(function, &wide)?;
            return Some(if result.dtype == DType::F32 {
                self.add_cast(result, dtype)
            } else {
                result
            });
        }
        let functions::ElementLoop { run, result, cost } = functions::find_loop(function, dtype)?;
        let cost = cost * dtype.size();
        if let Some(pair) = self.merge_with_producer(function, args) {
            return Some(self.push(pair, result, cost));
        }
        Some(Term {
            function: Some(function),
            ..self.push(Definition::Loop(run, args.into()), result, cost)
        })
    }
}

impl FormulaBuilder {
    fn push(&mut self, definition: Definition, dtype: DType, cost: usize) -> Term {
        self.terms.push((definition, dtype));
        self.cost += cost;
        Term {
            index: self.terms.len() - 1,
            dtype,
            function: None,
        }
    }

    /// Returns one loop for `function` and the function that computes its first argument, if there is one.
    fn merge_with_producer(
        &self,
        function: ElementwiseFunction,
        args: &[Term],
    ) -> Option<Definition> {
        let Definition::Loop(_, producer_args) = &self.terms[args[0].index].0 else {
            return None;
        };
        let (&[x, y], &z) = (
            <&[Term; 2]>::try_from(&producer_args[..]).ok()?,
            args.last()?,
        );
        if function == ElementwiseFunction::Where && args[1].index != x.index {
            return None;
        }
        let run = pairs::find_pair_loop(args[0].function?, function, z.dtype)?;
        Some(Definition::Loop(run, [x, y, z][..].into()))
    }

    /// Returns the index of the last loop that reads each term, among those that the result needs.
    fn find_last_readers(&self) -> Vec<Option<usize>> {
        let mut last_readers = vec![None; self.terms.len()];
        last_readers[self.terms.len() - 1] = Some(self.terms.len());
        for (index, (definition, _)) in self.terms.iter().enumerate().rev() {
            if let (Definition::Loop(_, args), Some(_)) = (definition, last_readers[index]) {
                for arg in args {
                    last_readers[arg.index].get_or_insert(index);
                }
            }
        }
        last_readers
    }

    /// The formula whose value is the term that was added last, which must be an op.
    pub fn finish(self) -> Formula {
        assert!(matches!(self.terms.last(), Some((Definition::Loop(..), _))));
        let max_element_size = self
            .terms
            .iter()
            .map(|(_, dtype)| dtype.size())
            .max()
            .unwrap_or(1);
        let mut inputs = Vec::new();
        let mut constants = Vec::new();
        let mut steps = Vec::new();
        let mut locations = Vec::new();
        // The last term that reads what each register holds.
        let mut last_uses: Vec<usize> = Vec::new();
        let last_readers = self.find_last_readers();
        for (index, (definition, dtype)) in self.terms.iter().enumerate() {
            locations.push(Location::Source(inputs.len() + constants.len()));
            match definition {
                Definition::Input => inputs.push(*dtype),
                Definition::Constant(bytes) => constants.push((*dtype, *bytes)),
                Definition::Loop(run, args) => {
                    let Some(last_reader) = last_readers[index] else {
                        continue;
                    };
                    let register = last_uses
                        .iter()
                        .position(|&last_use| last_use < index)
                        .unwrap_or(last_uses.len());
                    if index + 1 < self.terms.len() {
                        last_uses.resize(last_uses.len().max(register + 1), 0);
                        last_uses[register] = last_reader;
                    }
                    locations[index] = Location::Register(register);
                    let args = args
                        .iter()
                        .map(|arg| (locations[arg.index], arg.dtype.size()))
                        .collect();
                    steps.push(Step {
                        run: *run,
                        args,
                        size: dtype.size(),
                        register,
                    });
                }
            }
        }
        Formula {
            inputs,
            constants,
            steps,
            registers: last_uses.len(),
            max_element_size,
            cost: self.cost,
        }
    }
}

impl Formula {
    /// Computes every element of `out`.
    pub fn run(
        &self,
        cpu: CpuContext,
        inputs: &[Operand],
        out: &mut [u8],
    ) -> Result<(), FormulaError> {
        let element_size = self.steps[self.steps.len() - 1].size;
        let cost = (self.cost >> element_size.ilog2()) + 1;
        let has_division_by_zero = AtomicBool::new(false);
        let outcome = cpu.try_parallel_for_rows(out, element_size, cost, |positions, out| {
            if !self.run_range(cpu.isa, inputs, positions, out)? {
                has_division_by_zero.store(true, Relaxed);
            }
            Ok(())
        });
        outcome.map_err(|_| FormulaError::Allocation)?;
        if has_division_by_zero.into_inner() {
            Err(FormulaError::DivisionByZero)
        } else {
            Ok(())
        }
    }

    fn run_range(
        &self,
        isa: Isa,
        inputs: &[Operand],
        positions: Range<usize>,
        mut out: &mut [u8],
    ) -> AllocResult<bool> {
        if let ([step], [], true) = (
            &self.steps[..],
            &self.constants[..],
            inputs.iter().all(|input| input.layout.is_dense()),
        ) {
            let args = step.args(positions.len(), |location, size| match location {
                Location::Source(index) => &inputs[index].data[positions.start * size..],
                Location::Register(_) => &[],
            });
            return Ok((step.run)(isa, args, out));
        }

        let buffers = self.registers
            + self.constants.len()
            + inputs
                .iter()
                .filter(|input| source::needs_buffer(&input.layout))
                .count();
        let chunk_bytes = (REGISTER_FILE_BYTES / buffers.max(1).next_power_of_two())
            .clamp(REGISTER_BYTES.start, REGISTER_BYTES.end);
        let chunk = positions
            .len()
            .min(chunk_bytes >> self.max_element_size.ilog2());
        let buffer_bytes = chunk_bytes + source::EXTRA_ELEMENTS * self.max_element_size;
        let mut scratch = Scratch::new();
        let (registers, mut scratch_buffer) = scratch
            .elements(buffers * buffer_bytes)?
            .split_at_mut(self.registers * buffer_bytes);
        let mut take_buffer = || {
            scratch_buffer
                .split_off_mut(..buffer_bytes)
                .unwrap_or_default()
        };
        let mut sources = SmallVec::<Source, 6>::new();
        for (input, dtype) in inputs.iter().zip(&self.inputs) {
            sources.push(Source::new(
                isa,
                input,
                dtype.size(),
                chunk,
                &mut take_buffer,
            ));
        }
        for (dtype, bytes) in &self.constants {
            sources.push(Source::uniform(
                isa,
                &bytes[..dtype.size()],
                chunk,
                take_buffer(),
            ));
        }

        let mut position = positions.start;
        let mut succeeded = true;
        while position < positions.end {
            let count = sources
                .iter()
                .fold(chunk.min(positions.end - position), |count, source| {
                    source.limit_chunk_length(position, count)
                });
            for source in sources.iter_mut() {
                source.seek(isa, position, count);
            }
            for (index, step) in self.steps.iter().enumerate() {
                let is_last = index + 1 == self.steps.len();
                let (before, rest) = registers.split_at_mut(if is_last {
                    registers.len()
                } else {
                    step.register * buffer_bytes
                });
                let (target, after) = rest.split_at_mut(if is_last { 0 } else { buffer_bytes });
                let args = step.args(count, |location, _| match location {
                    Location::Source(index) => sources[index].get_chunk(),
                    Location::Register(other) if is_last || other < step.register => {
                        &before[other * buffer_bytes..]
                    }
                    Location::Register(other) => {
                        &after[(other - step.register - 1) * buffer_bytes..]
                    }
                });
                let result = if is_last {
                    out.split_off_mut(..count * step.size).unwrap_or_default()
                } else {
                    &mut target[..count * step.size]
                };
                succeeded &= (step.run)(isa, args, result);
            }
            position += count;
        }
        Ok(succeeded)
    }
}

impl Step {
    /// `count` elements of each argument, given where each starts.
    #[inline]
    fn args<'a>(&self, count: usize, start: impl Fn(Location, usize) -> &'a [u8]) -> [&'a [u8]; 3] {
        let mut args: [&[u8]; 3] = [&[]; 3];
        for (arg, &(location, size)) in args.iter_mut().zip(&self.args) {
            *arg = &start(location, size)[..count * size];
        }
        args
    }
}
