//! Compiles an encoder, and runs token sequences through it.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use sampan::{Error, Model, Module, Options, Result, RunOptions, Tensor};

use super::batches::{Batch, BatchPlan, Padding};
use crate::tokenizer::{Row, Tokenizer};

/// The approximate limit on the tokens whose rows and outputs are in memory at once.
const MAX_STREAMED_TOKENS: usize = 1 << 17;

/// One row's slice of each output. A per-token output includes the padding.
pub type RowOutputs = Vec<Vec<f32>>;

/// The first output of the model for one text.
pub struct TextOutput {
    pub values: Vec<f32>,
    pub token_count: usize,
    pub is_truncated: bool,
}

/// An encoder that is ready to compile. It no longer depends on any file.
pub struct EncoderSpec {
    pub(super) module: Module,
    pub(super) options: Options,
    pub tokenizer: Arc<Tokenizer>,
    pub max_length: usize,
    pub(super) batch_size: Option<usize>,
    pub padding: Padding,
    pub(super) has_mask_input: bool,
}

impl EncoderSpec {
    pub fn compile(&self) -> Result<Encoder> {
        let mut encoder = Encoder {
            model: Model::new(self.module.clone(), &self.options)?,
            tokenizer: self.tokenizer.clone(),
            max_length: self.max_length,
            batch_size: self.batch_size,
            padding: self.padding,
            token_count: AtomicUsize::new(0),
            thread_pool_lock: (self.options.device.get_concurrency() > 1).then(Mutex::default),
        };
        if self.padding == Padding::Longest
            && !self.has_mask_input
            && encoder.is_sensitive_to_padding()?
        {
            encoder.padding = Padding::Disabled;
        }
        Ok(encoder)
    }
}

/// A compiled model that takes rows of tokens.
pub struct Encoder {
    pub model: Model,
    pub tokenizer: Arc<Tokenizer>,
    pub max_length: usize,
    /// The static batch size of an exported model.
    batch_size: Option<usize>,
    padding: Padding,
    /// The number of tokens that have run, without padding.
    pub token_count: AtomicUsize,
    /// On a GPU, serializes the use of the model's thread pool by concurrent batches.
    thread_pool_lock: Option<Mutex<()>>,
}

impl Encoder {
    /// A model without a mask input usually derives its mask from the ids, but not always.
    fn is_sensitive_to_padding(&self) -> Result<bool> {
        let run_options = RunOptions::default();
        let tokens = self.tokenizer.encode("a", &run_options)?;
        let row = self.tokenizer.build_row(&[&tokens.ids]);
        let unpadded = self.run_batch(&[&row], row.ids.len(), &run_options)?;
        let padded = self.run_batch(&[&row], row.ids.len() + 4, &run_options)?;
        let differs = |(x, y): (&f32, &f32)| (x - y).abs() > 1e-5 * x.abs().max(1.0);
        Ok(unpadded[0][0].iter().zip(&padded[0][0]).any(differs))
    }

    /// Applies `function` to each item on the model's thread pool.
    pub fn parallel_map<T: Sync, U: Send + Sync>(
        &self,
        items: &[T],
        run_options: &RunOptions,
        function: impl Fn(&T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let results: Vec<OnceLock<Result<U>>> = items.iter().map(|_| OnceLock::new()).collect();
        // Without the lock, a caller that finds the pool busy would process its items serially.
        let _guard = match &self.thread_pool_lock {
            Some(lock) if items.len() > 1 => Some(lock.lock()),
            _ => None,
        };
        self.model.for_each(items.len(), |index| {
            results[index].get_or_init(|| {
                run_options.check_cancellation()?;
                function(&items[index])
            });
        });
        results
            .into_iter()
            .filter_map(OnceLock::into_inner)
            .collect()
    }

    /// Runs one row for each input. `encode` returns the row, and whether it was truncated.
    pub fn run_texts<T: Sync>(
        &self,
        inputs: &[T],
        run_options: &RunOptions,
        encode: impl Fn(&T) -> Result<(Row, bool)> + Sync,
    ) -> Result<Vec<TextOutput>> {
        let encoded = self.parallel_map(inputs, run_options, encode)?;
        let (rows, truncation_flags): (Vec<_>, Vec<_>) = encoded.into_iter().unzip();
        let mut text_outputs = Vec::with_capacity(rows.len());
        for (index, mut outputs) in self.run_rows(&rows, run_options)?.into_iter().enumerate() {
            text_outputs.push(TextOutput {
                values: outputs.swap_remove(0),
                token_count: rows[index].ids.len(),
                is_truncated: truncation_flags[index],
            });
        }
        Ok(text_outputs)
    }

    /// Passes each row to `consume` in order, with its key and outputs. The number of rows in
    /// memory is bounded.
    pub fn run_streamed<K>(
        &self,
        mut keyed_rows: impl Iterator<Item = (K, Row)>,
        run_options: &RunOptions,
        mut consume: impl FnMut(K, &Row, RowOutputs) -> Result<()>,
    ) -> Result<()> {
        loop {
            let mut keys = Vec::new();
            let mut rows = Vec::new();
            let mut token_count = 0;
            while token_count < MAX_STREAMED_TOKENS
                && let Some((key, row)) = keyed_rows.next()
            {
                token_count += self.padding.get_row_length(row.ids.len());
                keys.push(key);
                rows.push(row);
            }
            if rows.is_empty() {
                return Ok(());
            }
            let outputs = self.run_rows(&rows, run_options)?;
            for ((key, row), outputs) in keys.into_iter().zip(&rows).zip(outputs) {
                consume(key, row, outputs)?;
            }
        }
    }

    /// Returns the outputs of each row, in the order of `rows`.
    fn run_rows(&self, rows: &[Row], run_options: &RunOptions) -> Result<Vec<RowOutputs>> {
        let lengths: Vec<usize> = rows
            .iter()
            .map(|row| self.padding.get_row_length(row.ids.len()))
            .collect();
        let plan = BatchPlan::new(&lengths, self.padding, self.batch_size, &self.model);
        let sorted_rows: Vec<&Row> = plan.order.iter().map(|&index| &rows[index]).collect();
        let run_batch = |batch: &Batch| {
            self.run_batch(
                &sorted_rows[batch.rows.clone()],
                batch.padded_length,
                run_options,
            )
        };
        let batch_outputs = if plan.is_parallel {
            self.parallel_map(&plan.batches, run_options, run_batch)?
        } else {
            plan.batches.iter().map(run_batch).collect::<Result<_>>()?
        };
        self.token_count.fetch_add(
            rows.iter().map(|row| row.ids.len()).sum(),
            Ordering::Relaxed,
        );
        let mut outputs = vec![RowOutputs::new(); rows.len()];
        for (&index, row_outputs) in plan.order.iter().zip(batch_outputs.into_iter().flatten()) {
            outputs[index] = row_outputs;
        }
        Ok(outputs)
    }

    fn run_batch(
        &self,
        rows: &[&Row],
        length: usize,
        run_options: &RunOptions,
    ) -> Result<Vec<RowOutputs>> {
        // A static batch is filled by repeating the rows.
        let batch_size = self.batch_size.unwrap_or(rows.len());
        let batch: Vec<&Row> = rows.iter().copied().cycle().take(batch_size).collect();
        let inputs = build_inputs(&self.tokenizer, self.padding, &batch, length)?;
        let tensors = self
            .model
            .run_in_order_with(&inputs.each_ref().map(Tensor::view), run_options)?;

        let mut outputs = vec![RowOutputs::new(); rows.len()];
        for tensor in tensors {
            let elements = tensor.to_vec::<f32>()?;
            if tensor.shape().first() != Some(&batch_size) || elements.is_empty() {
                return Err(Error::Input(
                    "a model output does not have one row for each text".into(),
                ));
            }
            // A fold has no early exit, so it is vectorized.
            let is_finite = elements
                .iter()
                .fold(true, |all, element| all & element.is_finite());
            if !is_finite {
                return Err(Error::Input(
                    "a model output has values that are not finite".into(),
                ));
            }
            let row_width = elements.len() / batch_size;
            for (row_outputs, values) in outputs.iter_mut().zip(elements.chunks(row_width)) {
                row_outputs.push(values.to_vec());
            }
        }
        Ok(outputs)
    }
}

/// Returns the inputs in the order of `InputRole::ALL`, with each row padded to `length`.
pub fn build_inputs(
    tokenizer: &Tokenizer,
    padding: Padding,
    rows: &[&Row],
    length: usize,
) -> Result<[Tensor; 5]> {
    let masked_id = tokenizer.masked_id;
    // A model that masks by id also attends to its padding.
    let attends_to_padding = masked_id.is_some() && padding != Padding::Longest;
    let lengths = rows.iter().map(|row| row.ids.len() as i64).collect();
    Ok([
        build_padded_matrix(rows, length, tokenizer.pad_id, |row, position| {
            row.ids[position]
        })?,
        build_padded_matrix(rows, length, 0, |row, position| row.type_ids[position])?,
        build_padded_matrix(rows, length, 0, |_, position| position as u32)?,
        build_padded_matrix(rows, length, attends_to_padding.into(), |row, position| {
            u32::from(Some(row.ids[position]) != masked_id)
        })?,
        Tensor::new(&[rows.len()], lengths)?,
    ])
}

fn build_padded_matrix(
    rows: &[&Row],
    length: usize,
    padding_value: u32,
    get_element: impl Fn(&Row, usize) -> u32,
) -> Result<Tensor> {
    let mut elements = Vec::with_capacity(rows.len() * length);
    for row in rows {
        for position in 0..length {
            let element = if position < row.ids.len() {
                get_element(row, position)
            } else {
                padding_value
            };
            elements.push(i64::from(element));
        }
    }
    Ok(Tensor::new(&[rows.len(), length], elements)?)
}

/// Returns `range` of a per-token output, or an error if the output is too short.
pub fn slice_tokens(output: &[f32], range: Range<usize>) -> Result<&[f32]> {
    output
        .get(range)
        .ok_or_else(|| Error::Input("a model output has fewer scores than there are tokens".into()))
}
