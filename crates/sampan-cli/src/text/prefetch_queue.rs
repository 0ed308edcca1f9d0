//! Reads one chunk ahead of the model. A file yields full chunks, and a slow pipe yields its lines
//! as they arrive.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use indicatif::ProgressBar;
use sampan::{Device, Result};
use sampan_text::{Record, is_chunk_full};

#[derive(Default)]
pub struct Chunk {
    pub records: Vec<Record>,
    /// The number of bytes that had been read after the last of `records`.
    pub file_offset: u64,
    byte_count: usize,
}

#[derive(Default)]
struct State {
    chunk: Chunk,
    /// Set when the reader thread finishes.
    reader_result: Option<Result<()>>,
}

#[derive(Default)]
pub struct PrefetchQueue {
    device: Device,
    state: Mutex<State>,
    state_changed: Condvar,
}

impl PrefetchQueue {
    /// `byte_counter` counts the bytes that `records` has read.
    pub fn start(
        records: impl Iterator<Item = Result<Record>> + Send + 'static,
        byte_counter: ProgressBar,
        device: Device,
    ) -> Arc<Self> {
        let queue = Arc::new(Self {
            device,
            ..Self::default()
        });
        let producer = queue.clone();
        thread::spawn(move || {
            let result = producer.push_all(records, &byte_counter);
            producer.wait_until(|_| true).reader_result = Some(result);
            producer.state_changed.notify_all();
        });
        queue
    }

    fn wait_until(&self, condition: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.state_changed
            .wait_while(state, |state| !condition(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn push_all(
        &self,
        records: impl Iterator<Item = Result<Record>>,
        byte_counter: &ProgressBar,
    ) -> Result<()> {
        let has_capacity = |State { chunk, .. }: &State| {
            !is_chunk_full(self.device, chunk.records.len(), chunk.byte_count)
        };
        for record in records {
            let record = record?;
            let file_offset = byte_counter.position();
            let mut state = self.wait_until(has_capacity);
            state.chunk.byte_count += record.text.len()
                + record
                    .cells
                    .iter()
                    .map(|cell| cell.get().len())
                    .sum::<usize>();
            state.chunk.file_offset = file_offset;
            state.chunk.records.push(record);
            self.state_changed.notify_all();
        }
        Ok(())
    }

    /// Waits for texts, and returns all that have arrived. An error is returned only after all the
    /// texts that precede it.
    pub fn take_chunk(&self) -> Result<Option<Chunk>> {
        let mut state = self
            .wait_until(|state| !state.chunk.records.is_empty() || state.reader_result.is_some());
        self.state_changed.notify_all();
        if !state.chunk.records.is_empty() {
            return Ok(Some(mem::take(&mut state.chunk)));
        }
        match state.reader_result.take() {
            Some(Err(error)) => Err(error),
            _ => Ok(None),
        }
    }
}
