//! Loads, compiles and runs the pipeline of any task.

use std::cmp::Reverse;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use sampan::{Error, Files, Model, Module, Result, RunOptions};
use sampan_locate::locate;

use crate::answer::Answer;
use crate::encoder::{Encoder, EncoderBuilder, ModelAssets};
use crate::input::{MAX_TEXT_BYTES, TaskInput};
use crate::settings::Settings;
use crate::task::{LoadedTask, ParameterKind, Processor};
use crate::tasks::Task;
use crate::tokenizer::CharOffsetMap;

/// The approximate amount of text that saturates a GPU for one batch.
const GPU_BATCH_BYTES: usize = 60 << 10;

/// Reads the specs of several tasks from one model. They share its weights and tokenizer.
pub struct PipelineReader(ModelAssets);

impl PipelineReader {
    /// Reads the tokenizer and configuration in `files`, from which `module` was read.
    pub fn new(files: Files, module: Module) -> Result<Self> {
        ModelAssets::read(files, |_| Ok(module)).map(Self)
    }

    /// Returns the id, the string and the byte range of each token of `text`. Special tokens have no range.
    pub fn list_tokens(
        &self,
        text: &str,
    ) -> Result<impl Iterator<Item = (u32, String, Option<Range<usize>>)>> {
        let tokenizer = &self.0.tokenizer;
        let tokens = tokenizer.encode(text, &RunOptions::default())?;
        let row = tokenizer.build_row(&[&tokens.ids]);
        let strings = tokenizer.list_token_strings(&row.ids);
        let get_range = move |position: usize| {
            tokens
                .bytes
                .get(position.checked_sub(row.text_starts[0])?)
                .cloned()
        };
        Ok(row
            .ids
            .into_iter()
            .zip(strings)
            .enumerate()
            .map(move |(position, (id, string))| (id, string, get_range(position))))
    }

    /// Fails if the model does not support `task`.
    pub fn read_spec(&self, task: Task, settings: &Settings) -> Result<PipelineSpec> {
        task.validate_options(&settings.task_options)?;
        PipelineSpec::new(task, self.0.clone(), settings)
    }
}

/// Everything that a [`Pipeline`] is compiled from. Later changes to the files do not affect it.
pub struct PipelineSpec {
    task: Task,
    loaded: LoadedTask,
}

impl PipelineSpec {
    fn new(task: Task, assets: ModelAssets, settings: &Settings) -> Result<Self> {
        let builder = EncoderBuilder::new(assets, task.list_head_outputs(), settings)?;
        Ok(Self {
            task,
            loaded: task.load(builder)?,
        })
    }

    /// Optimizes the model and packs its weights.
    pub fn compile(&self) -> Result<Pipeline> {
        Ok(Pipeline {
            task: self.task,
            encoder: self.loaded.encoder.compile()?,
            processor: self.loaded.processor.clone(),
        })
    }
}

/// A tokenizer, a model and a task. It can be shared between threads.
pub struct Pipeline {
    task: Task,
    encoder: Encoder,
    processor: Arc<dyn Processor>,
}

impl Pipeline {
    /// Loads a checkpoint, or an exported program with a tokenizer in its directory. See
    /// [`locate`].
    pub fn load(task: Task, model: impl AsRef<Path>, settings: &Settings) -> Result<Self> {
        Self::load_files(task, locate(model)?, settings)
    }

    /// Loads files that were already located.
    pub fn load_files(task: Task, files: Files, settings: &Settings) -> Result<Self> {
        task.validate_options(&settings.task_options)?;
        let lock = files.block_saves();
        let spec = PipelineSpec::new(task, ModelAssets::read(files, Module::read)?, settings)?;
        drop(lock);
        spec.compile()
    }

    /// Returns the task.
    pub fn task(&self) -> Task {
        self.task
    }

    /// Returns the compiled model, which includes the task's pooling or decoding ops.
    pub fn model(&self) -> &Model {
        &self.encoder.model
    }

    /// Returns the classes of a classifier or the entity types of a tagger, and otherwise nothing.
    pub fn list_labels(&self) -> &[String] {
        self.processor.list_labels()
    }

    /// Returns the pooling mode of an embedder, if it is known.
    pub fn get_pooling(&self) -> Option<&str> {
        self.processor.get_pooling()
    }

    /// Returns the number of tokens that the model has processed since the previous call of this method.
    pub fn take_token_count(&self) -> usize {
        self.encoder.token_count.swap(0, Ordering::Relaxed)
    }

    /// Returns the maximum sequence length in tokens.
    pub fn max_length(&self) -> usize {
        self.encoder.max_length
    }

    /// Returns each token's id, start and end in characters. Special tokens are omitted.
    pub fn tokenize(&self, text: &str) -> Result<Vec<(u32, usize, usize)>> {
        self.tokenize_with(text, &RunOptions::default())
    }

    /// Like [`Pipeline::tokenize`], but `run_options` can cancel the call.
    pub fn tokenize_with(
        &self,
        text: &str,
        run_options: &RunOptions,
    ) -> Result<Vec<(u32, usize, usize)>> {
        let tokens = self.encoder.tokenizer.encode(text, run_options)?;
        let char_offsets = CharOffsetMap::new(text);
        let mut spans = Vec::with_capacity(tokens.ids.len());
        for (&id, bytes) in tokens.ids.iter().zip(&tokens.bytes) {
            let chars = char_offsets.to_char_range(bytes);
            spans.push((id, chars.start, chars.end));
        }
        Ok(spans)
    }

    /// Returns the ids of the special tokens around a text, such as `[CLS]` and `[SEP]`.
    pub fn special_ids(&self) -> Vec<u32> {
        self.encoder.tokenizer.build_row(&[&[]]).ids
    }

    /// Checks that `input` has exactly the fields that the task requires, within the size limit.
    pub fn validate_input(&self, input: &TaskInput) -> Result<()> {
        let task = self.task;
        self.validate_presence(
            "query",
            task.takes(ParameterKind::Query),
            input.query.is_some(),
        )?;
        self.validate_presence(
            "schema",
            task.takes(ParameterKind::Schema),
            input.schema.is_some(),
        )?;
        if !task.takes(ParameterKind::Pair) {
            self.validate_presence("pair of texts", false, input.pair.is_some())?;
        }
        if let Some(options) = input.options {
            task.validate_options(options)?;
            let is_per_call = |name: &str| {
                task.find_parameter(name)
                    .is_some_and(|parameter| parameter.is_per_call)
            };
            if let Some(name) = options.keys().find(|name| !is_per_call(name)) {
                return Err(Error::Input(format!("a call of {task} takes no {name}")));
            }
        }
        self.processor.validate_input(input)?;
        let byte_count = input
            .text
            .len()
            .max(input.query.or(input.pair).map_or(0, str::len));
        if byte_count > MAX_TEXT_BYTES {
            return Err(Error::Input(format!(
                "a text has {byte_count} bytes, and the limit is {MAX_TEXT_BYTES}"
            )));
        }
        Ok(())
    }

    fn validate_presence(&self, name: &str, is_required: bool, is_present: bool) -> Result<()> {
        match (is_required, is_present) {
            (true, false) => Err(Error::Input(format!("{} needs a {name}", self.task))),
            (false, true) => Err(Error::Input(format!("{} takes no {name}", self.task))),
            _ => Ok(()),
        }
    }

    /// Returns one answer for each input, in order. No answer depends on the other inputs.
    pub fn run(&self, inputs: &[TaskInput]) -> Result<Vec<Answer>> {
        self.run_with(inputs, &RunOptions::default())
    }

    /// Like [`Pipeline::run`], but `run_options` can cancel the call.
    pub fn run_with(&self, inputs: &[TaskInput], run_options: &RunOptions) -> Result<Vec<Answer>> {
        for input in inputs {
            self.validate_input(input)?;
        }
        let byte_count: usize = inputs.iter().map(TaskInput::count_bytes).sum();
        if self.model().options().device.get_concurrency() > 1 && byte_count > GPU_BATCH_BYTES {
            return self.run_overlapped(inputs, byte_count, run_options);
        }
        self.processor.run(&self.encoder, inputs, run_options)
    }

    /// Runs groups of texts of similar length concurrently, so that one group is tokenized, copied
    /// or decoded while another runs on the GPU.
    fn run_overlapped(
        &self,
        inputs: &[TaskInput],
        byte_count: usize,
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let mut order: Vec<usize> = (0..inputs.len()).collect();
        order.sort_by_key(|&index| Reverse(inputs[index].count_bytes()));
        let bytes_per_group = byte_count.div_ceil(byte_count.div_ceil(GPU_BATCH_BYTES));
        let mut groups = vec![Vec::new()];
        let mut group_bytes = 0;
        for &index in &order {
            if group_bytes >= bytes_per_group {
                groups.push(Vec::new());
                group_bytes = 0;
            }
            let group = groups.last_mut().expect("`groups` is never empty");
            group.push(inputs[index]);
            group_bytes += inputs[index].count_bytes();
        }

        let results: Vec<_> = groups.iter().map(|_| OnceLock::new()).collect();
        self.model().for_each_batch(groups.len(), |index| {
            results[index].get_or_init(|| {
                self.processor
                    .run(&self.encoder, &groups[index], run_options)
            });
        });
        let mut answers = vec![None; inputs.len()];
        let mut indices = order.into_iter();
        for result in results.into_iter().filter_map(OnceLock::into_inner) {
            for (answer, index) in result?.into_iter().zip(&mut indices) {
                answers[index] = Some(answer);
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }
}
