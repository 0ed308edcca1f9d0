//! Text embeddings, computed with the modules that sentence-transformers saves with a model.

mod chunks;
mod modules;
mod vectors;

use std::collections::HashMap;

use sampan::ir::limits::check_available_memory;
use sampan::ir::{Op, Value};
use sampan::{Error, Result, RunOptions};

use self::chunks::Chunking;
use self::modules::{POOLING, Pooled, apply_modules};
use self::vectors::{DIMENSIONS, NORMALIZE, PROMPT, PROMPT_NAME, VectorDefaults, VectorOptions};
use crate::answer::{Answer, Chunk};
use crate::encoder::{Encoder, EncoderBuilder};
use crate::hub::check_not_missing_from_cache;
use crate::input::TaskInput;
use crate::options::Count;
use crate::output_kind::OutputKind;
use crate::sentence_transformers::{ModelKind, SavedModel, prepend_prompt};
use crate::settings::Settings;
use crate::task::{LoadedTask, Parameter, Processor, TextTask, validate_as};
use crate::tokenizer::CharOffsetMap;

/// A final linear layer with fewer outputs than this is taken to be a classifier, not a projection.
const MIN_PROJECTION_WIDTH: usize = 64;

const CHUNK_SIZE: Parameter = Parameter::value(
    "chunk_size",
    "TOKENS",
    "Split each text into chunks of at most this many tokens, and embed each",
    validate_as::<Count<1>>,
);
const CHUNK_OVERLAP: Parameter = Parameter::value(
    "chunk_overlap",
    "TOKENS",
    "The number of tokens that consecutive chunks share [default: 0]",
    validate_as::<Count<0>>,
);

pub struct EmbedTask;

impl TextTask for EmbedTask {
    fn get_name(&self) -> &'static str {
        "embed"
    }

    fn list_aliases(&self) -> &'static [&'static str] {
        &["feature-extraction", "sentence-similarity"]
    }

    fn get_example(&self) -> &'static str {
        "sentence-transformers/all-MiniLM-L6-v2 --file texts.csv --keep id --output vectors.jsonl"
    }

    fn get_description(&self) -> &'static str {
        "Compute the embeddings of texts"
    }

    fn list_parameters(&self) -> &'static [Parameter] {
        &[
            PROMPT,
            PROMPT_NAME,
            POOLING,
            NORMALIZE,
            DIMENSIONS,
            CHUNK_SIZE,
            CHUNK_OVERLAP,
        ]
    }

    fn get_output_kind(&self) -> OutputKind {
        OutputKind::Embeddings
    }

    fn load(&self, mut builder: EncoderBuilder) -> Result<LoadedTask> {
        let output = builder.outputs[0];
        let rank = builder.ir.ty(output).rank();
        if builder.get_width(output).is_none()
            || !matches!(rank, 2 | 3)
            || is_classifier_output(&builder, output)?
        {
            return Err(builder.make_output_mismatch_error("vectors"));
        }
        let directory = builder.files.get_directory();
        check_not_missing_from_cache(directory, "modules.json")?;
        let saved = SavedModel::read(directory, ModelKind::SentenceTransformer)?;
        let settings = builder.settings;
        let Pooled {
            modes,
            vectors,
            normalizes,
            pools_prompt,
        } = if rank == 3 {
            apply_modules(&mut builder, output, &saved)?
        } else if settings.task_options.contains_key(POOLING.name) {
            return Err(Error::Option(
                "pooling cannot be set, since this model outputs pooled vectors".into(),
            ));
        } else {
            Pooled {
                vectors: output,
                modes: Vec::new(),
                normalizes: false,
                pools_prompt: true,
            }
        };
        let defaults = VectorDefaults {
            width: builder
                .get_width(vectors)
                .ok_or_else(|| builder.make_output_mismatch_error("vectors"))?,
            saved_dimensions: saved.config.get("truncate_dim")?,
            prompts: saved.prompts,
            normalizes,
            pools_prompt,
        };
        let options =
            VectorOptions::new(&defaults).with_options(&settings.task_options, &defaults)?;
        let encoder = builder.finish(&[vectors], saved.max_length)?;
        let prompt_length = encoder
            .tokenizer
            .encode(&options.prompt, &RunOptions::default())?
            .ids
            .len();
        let capacity = encoder
            .max_length
            .saturating_sub(encoder.tokenizer.count_special_tokens(1) + prompt_length);
        let chunking = read_chunking(settings, capacity)?;
        Ok(LoadedTask::new(
            encoder,
            Embedder {
                defaults,
                options,
                chunking,
                pooling: modes.join("+"),
            },
        ))
    }
}

fn read_chunking(settings: &Settings, capacity: usize) -> Result<Option<Chunking>> {
    let size = settings.parse_option::<Count<1>>(CHUNK_SIZE.name)?;
    let overlap = settings
        .parse_option::<Count<0>>(CHUNK_OVERLAP.name)?
        .map_or(0, |count| count.0);
    let message = match size {
        None if overlap == 0 => return Ok(None),
        None => "chunk_overlap needs chunk_size".to_owned(),
        Some(Count(size)) if size > capacity => format!(
            "chunk_size must be at most {capacity} for this model and max_length, got {size}"
        ),
        Some(Count(size)) if overlap >= size => {
            format!("chunk_overlap must be less than chunk_size {size}, got {overlap}")
        }
        Some(Count(size)) => return Ok(Some(Chunking { size, overlap })),
    };
    Err(Error::Option(message))
}

/// Returns whether `output` comes from a classification head. An exported program does not record
/// this, so it is inferred from the last op and the width.
fn is_classifier_output(builder: &EncoderBuilder, output: Value) -> Result<bool> {
    if builder.files.is_checkpoint() || builder.is_headless() {
        return Ok(!builder.is_headless());
    }
    let last_op = builder.ir.get_defining_op(output);
    if builder.get_first_output_name().contains("logit") || matches!(last_op, Some(Op::Softmax(_)))
    {
        return Ok(true);
    }
    let config = &builder.config;
    let width = builder.get_width(output);
    if width == config.first::<usize>(&["hidden_size", "dim"])? {
        return Ok(false);
    }
    let labels = config.get::<HashMap<String, serde_json::Value>>("id2label")?;
    let label_count = labels
        .map(|labels| labels.len())
        .or(config.first(&["num_labels", "num_classes"])?);
    let ends_in_linear_layer = match last_op {
        Some(Op::Matmul(_) | Op::Sigmoid(_)) => true,
        Some(Op::Add(sum)) => matches!(builder.ir.get_defining_op(sum.x), Some(Op::Matmul(_))),
        _ => false,
    };
    Ok(width == label_count || (ends_in_linear_layer && width < Some(MIN_PROJECTION_WIDTH)))
}

struct Embedder {
    defaults: VectorDefaults,
    options: VectorOptions,
    chunking: Option<Chunking>,
    pooling: String,
}

impl Embedder {
    fn get_options(&self, input: &TaskInput) -> Result<VectorOptions> {
        input.options.map_or_else(
            || Ok(self.options.clone()),
            |options| self.options.with_options(options, &self.defaults),
        )
    }

    fn embed(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let outputs = encoder.run_texts(inputs, run_options, |input| {
            let text = prepend_prompt(&self.get_options(input)?.prompt, input.text);
            encoder
                .tokenizer
                .encode_truncated(&text, encoder.max_length, run_options)
        })?;
        let mut answers = Vec::with_capacity(inputs.len());
        for (input, output) in inputs.iter().zip(outputs) {
            answers.push(Answer::Embedding {
                embedding: self
                    .get_options(input)?
                    .finish_vector(output.values, &self.defaults),
                truncated: output.is_truncated,
                token_count: output.token_count,
            });
        }
        Ok(answers)
    }

    fn embed_chunks(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        chunking: Chunking,
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let ranges = encoder.parallel_map(inputs, run_options, |input| {
            Ok(chunking.split(
                input.text,
                &encoder.tokenizer.encode(input.text, run_options)?,
            ))
        })?;
        let mut parts = Vec::new();
        for (input, ranges) in inputs.iter().zip(&ranges) {
            parts.extend(ranges.iter().map(|bytes| TaskInput {
                text: &input.text[bytes.clone()],
                ..*input
            }));
        }
        check_available_memory(
            parts
                .len()
                .saturating_mul(8 * (self.defaults.width + chunking.size)),
        )?;
        let mut embeddings = self.embed(encoder, &parts, run_options)?.into_iter();
        let mut answers = Vec::with_capacity(inputs.len());
        for (input, ranges) in inputs.iter().zip(&ranges) {
            let offsets = CharOffsetMap::new(input.text);
            let mut chunks = Vec::with_capacity(ranges.len());
            for (bytes, answer) in ranges.iter().zip(&mut embeddings) {
                if let Answer::Embedding {
                    embedding,
                    truncated,
                    ..
                } = answer
                {
                    let chars = offsets.to_char_range(bytes);
                    chunks.push(Chunk {
                        start: chars.start,
                        end: chars.end,
                        embedding,
                        truncated,
                    });
                }
            }
            answers.push(Answer::Chunks { chunks });
        }
        Ok(answers)
    }
}

impl Processor for Embedder {
    fn get_pooling(&self) -> Option<&str> {
        Some(&*self.pooling).filter(|pooling| !pooling.is_empty())
    }

    fn validate_input(&self, input: &TaskInput) -> Result<()> {
        self.get_options(input).map(drop)
    }

    fn run(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        match self.chunking {
            Some(chunking) => self.embed_chunks(encoder, inputs, chunking, run_options),
            None => self.embed(encoder, inputs, run_options),
        }
    }
}
