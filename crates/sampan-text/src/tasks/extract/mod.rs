//! Information extraction with UIE (Lu et al., "Unified Structure Generation for Universal
//! Information Extraction", 2022). For a prompt and a text, PaddleNLP's model predicts the start
//! and end positions of the matching spans.

mod prompt;
mod spans;

use sampan::ir::Value;
use sampan::ir::limits::check_available_memory;
use sampan::{Result, RunOptions};

use self::prompt::{Language, Prompt};
use self::spans::{Match, SpanReader, TokenizedText};
use crate::answer::{Answer, Fields, Span};
use crate::encoder::{Encoder, EncoderBuilder, Padding};
use crate::input::TaskInput;
use crate::output_kind::OutputKind;
use crate::schema::Schema;
use crate::task::{LoadedTask, Parameter, ParameterKind, Processor, TextTask, validate_as};
use crate::tokenizer::CharOffsetMap;
use crate::windows::{Window, center_on_token, cover_tokens};

/// The sequence length that UIE was trained with. Its position table may be longer.
const TRAINED_LENGTH: usize = 512;

const MAX_PROMPTS_PER_CHUNK: usize = 8192;

/// The approximate peak memory for one span of an answer.
const BYTES_PER_SPAN: usize = 512;
const SPANS_PER_MEMORY_CHECK: usize = 1 << 14;

const SCHEMA: Parameter = Parameter {
    name: "schema",
    short_name: Some('s'),
    help: "Comma-separated names, JSON in Taskflow's format, or a .json file",
    kind: ParameterKind::Schema,
    is_exclusive: true,
    is_per_call: false,
};

const SCHEMA_LANGUAGE: Parameter = Parameter {
    name: "schema_lang",
    short_name: None,
    help: "zh or en: how a nested name is joined to its subject [default: zh, but en for \
           uie-base-en]",
    kind: ParameterKind::Value {
        value_name: "LANGUAGE",
        validate: validate_as::<Language>,
    },
    is_exclusive: false,
    is_per_call: false,
};

pub struct ExtractTask;

impl TextTask for ExtractTask {
    fn get_name(&self) -> &'static str {
        "extract"
    }

    fn list_aliases(&self) -> &'static [&'static str] {
        &["information_extraction"]
    }

    fn get_example(&self) -> &'static str {
        "PaddlePaddle/uie-base --schema 时间,人物 \"2月8日，王小明到了北京。\""
    }

    fn get_description(&self) -> &'static str {
        "Extract the fields of a schema from texts, with UIE"
    }

    fn list_parameters(&self) -> &'static [Parameter] {
        &[SCHEMA, SCHEMA_LANGUAGE]
    }

    fn get_output_kind(&self) -> OutputKind {
        OutputKind::SpanProbabilities
    }

    fn list_head_outputs(&self) -> &'static [&'static str] {
        &["start_prob", "end_prob"]
    }

    fn load(&self, mut builder: EncoderBuilder) -> Result<LoadedTask> {
        let Some(mut outputs) = find_span_probabilities(&builder) else {
            return Err(builder.make_output_mismatch_error("UIE's start and end probabilities"));
        };
        for output in &mut outputs {
            let column = builder.ir.unsqueeze(*output, &[2])?;
            *output = builder.mask_padding(column)?;
        }
        let language = match builder.settings.parse_option(SCHEMA_LANGUAGE.name)? {
            Some(language) => language,
            None => Language::infer(builder.files.get_directory()),
        };
        let mut encoder = builder.finish(&outputs, Some(TRAINED_LENGTH))?;
        // UIE-M attends to its padding, so the padded length must match training and Taskflow.
        if encoder.tokenizer.masked_id.is_some() && !matches!(encoder.padding, Padding::Fixed(_)) {
            encoder.padding = Padding::Fixed(encoder.max_length);
        }
        Ok(LoadedTask::new(encoder, Extractor { language }))
    }
}

fn find_span_probabilities(builder: &EncoderBuilder) -> Option<[Value; 2]> {
    let outputs: [Value; 2] = builder.outputs[..].try_into().ok()?;
    let first_name = builder.get_first_output_name();
    let are_logits = first_name == "start_logits"
        || (builder.files.is_checkpoint() && first_name != "start_prob");
    let are_per_token = outputs.iter().all(|&output| {
        let ty = builder.ir.ty(output);
        ty.rank() == 2 && ty.dtype.is_float()
    });
    (are_per_token && !are_logits && !builder.is_headless()).then_some(outputs)
}

/// A schema to apply to a text.
struct Search<'a> {
    text: &'a TokenizedText<'a>,
    schema: &'a Schema,
    /// For a nested schema, the span that its parent matched.
    subject: Option<&'a str>,
    /// If set, only the window around this token is searched.
    anchor_token: Option<usize>,
}

impl Search<'_> {
    fn list_windows(&self, capacity: usize) -> Vec<Window> {
        let token_count = self.text.tokens.ids.len();
        match self.anchor_token {
            _ if token_count == 0 => Vec::new(),
            Some(token) => vec![center_on_token(token, token_count, capacity)],
            None => cover_tokens(token_count, capacity),
        }
    }
}

/// One top-level name of a search's schema.
struct FieldQuery<'a> {
    search_index: usize,
    search: &'a Search<'a>,
    name: &'a str,
    nested_schema: &'a Schema,
}

struct Extractor {
    language: Language,
}

impl Extractor {
    /// Runs the top level of all `searches` together, and then recurses into the nested schemas.
    fn run_searches(
        &self,
        encoder: &Encoder,
        searches: &[Search],
        run_options: &RunOptions,
    ) -> Result<Vec<Fields>> {
        if searches.is_empty() {
            return Ok(Vec::new());
        }
        let mut queries = Vec::new();
        for (search_index, search) in searches.iter().enumerate() {
            for (name, nested_schema) in search.schema.list_entries() {
                queries.push(FieldQuery {
                    search_index,
                    search,
                    name,
                    nested_schema,
                });
            }
        }
        let mut matches_by_query = Vec::new();
        for chunk in queries.chunks(MAX_PROMPTS_PER_CHUNK) {
            matches_by_query.extend(self.find_matches(encoder, chunk, run_options)?);
        }

        let mut nested_searches = Vec::new();
        for (query, matches) in queries.iter().zip(&matches_by_query) {
            for Match { span, start_token } in matches {
                nested_searches.push(Search {
                    text: query.search.text,
                    schema: query.nested_schema,
                    subject: Some(&span.text),
                    anchor_token: start_token.or(query.search.anchor_token),
                });
            }
        }
        let mut nested_results = self
            .run_searches(encoder, &nested_searches, run_options)?
            .into_iter();

        let mut results = vec![Fields::default(); searches.len()];
        for (query, matches) in queries.iter().zip(matches_by_query) {
            let mut spans = Vec::with_capacity(matches.len());
            for (Match { span, .. }, relations) in matches.into_iter().zip(&mut nested_results) {
                spans.push(Span { relations, ..span });
            }
            if !spans.is_empty() {
                let Fields(fields) = &mut results[query.search_index];
                fields.push((query.name.to_owned(), spans));
            }
        }
        Ok(results)
    }

    /// Returns the matches of each query.
    fn find_matches(
        &self,
        encoder: &Encoder,
        queries: &[FieldQuery],
        run_options: &RunOptions,
    ) -> Result<Vec<Vec<Match>>> {
        let tokenizer = &encoder.tokenizer;
        let pair_capacity = encoder.max_length - tokenizer.count_special_tokens(2);
        let prompts = encoder.parallel_map(queries, run_options, |query| {
            let subject = query.search.subject;
            let text = self.language.format_prompt(query.name, subject);
            Prompt::encode(
                text,
                subject.is_some(),
                tokenizer,
                pair_capacity,
                run_options,
            )
        })?;
        let rows = queries.iter().enumerate().flat_map(|(index, query)| {
            let prompt_ids = &prompts[index].tokens.ids;
            let text_ids = &query.search.text.tokens.ids;
            let windows = query.search.list_windows(pair_capacity - prompt_ids.len());
            windows.into_iter().map(move |window| {
                let row = tokenizer.build_row(&[prompt_ids, &text_ids[window.tokens.clone()]]);
                ((index, window), row)
            })
        });

        let mut readers = vec![SpanReader::default(); queries.len()];
        let mut span_count = 0;
        encoder.run_streamed(rows, run_options, |(index, window), row, outputs| {
            let reader = &mut readers[index];
            let previous_count = span_count;
            span_count -= reader.count_spans();
            reader.read_window(
                queries[index].search.text,
                &prompts[index],
                &window,
                row,
                &outputs,
            )?;
            span_count += reader.count_spans();
            if span_count / SPANS_PER_MEMORY_CHECK > previous_count / SPANS_PER_MEMORY_CHECK {
                check_available_memory(span_count * BYTES_PER_SPAN)?;
            }
            Ok(())
        })?;
        Ok(readers.into_iter().map(SpanReader::finish).collect())
    }
}

impl Processor for Extractor {
    fn run(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let texts = encoder.parallel_map(inputs, run_options, |&TaskInput { text, .. }| {
            Ok(TokenizedText {
                text,
                tokens: encoder.tokenizer.encode_as_taskflow(text, run_options)?,
                char_offsets: CharOffsetMap::new(text),
            })
        })?;
        let mut searches = Vec::with_capacity(inputs.len());
        for (input, text) in inputs.iter().zip(&texts) {
            searches.push(Search {
                text,
                schema: input.schema.expect("validation requires a schema"),
                subject: None,
                anchor_token: None,
            });
        }
        let results = self.run_searches(encoder, &searches, run_options)?;
        Ok(results.into_iter().map(Answer::Fields).collect())
    }
}
