//! Extractive question answering: finds the span of a text that answers a question.

use std::ops::Range;

use sampan::{Result, RunOptions};

use super::tag::group_words;
use crate::answer::Answer;
use crate::encoder::{Encoder, EncoderBuilder, RowOutputs, slice_tokens};
use crate::input::TaskInput;
use crate::output_kind::OutputKind;
use crate::softmax::compute_softmax;
use crate::task::{LoadedTask, Parameter, ParameterKind, Processor, TextTask};
use crate::tokenizer::{CharOffsetMap, Row, Tokens};
use crate::windows::cover_tokens;

const MAX_ANSWER_TOKENS: usize = 30;

const QUERY: Parameter = Parameter {
    short_name: Some('q'),
    ..Parameter::new("query", "The question", ParameterKind::Query)
};

pub struct AnswerTask;

impl TextTask for AnswerTask {
    fn get_name(&self) -> &'static str {
        "answer"
    }

    fn list_aliases(&self) -> &'static [&'static str] {
        &["question-answering"]
    }

    fn get_description(&self) -> &'static str {
        "Find the span of each text that answers a question"
    }

    fn get_example(&self) -> &'static str {
        "distilbert/distilbert-base-cased-distilled-squad --query \"Who flew?\" \"Maria flew to Lisbon.\""
    }

    fn list_parameters(&self) -> &'static [Parameter] {
        &[QUERY]
    }

    fn get_output_kind(&self) -> OutputKind {
        OutputKind::SpanLogits
    }

    fn list_head_outputs(&self) -> &'static [&'static str] {
        &["start_logits", "end_logits"]
    }

    fn load(&self, builder: EncoderBuilder) -> Result<LoadedTask> {
        let has_one_logit_per_token = |&output: &sampan::ir::Value| {
            let ty = builder.ir.ty(output);
            let is_probability = matches!(
                builder.ir.get_defining_op(output),
                Some(sampan::ir::Op::Sigmoid(_))
            );
            ty.dtype.is_float() && ty.rank() == 2 && !is_probability
        };
        let outputs = builder.outputs.clone();
        if outputs.len() != 2
            || builder.get_first_output_name() == "start_prob"
            || !outputs.iter().all(has_one_logit_per_token)
        {
            return Err(builder.make_output_mismatch_error("start and end logits for each token"));
        }
        Ok(LoadedTask::new(builder.finish(&outputs, None)?, Answerer))
    }
}

struct Answerer;

struct EncodedInput {
    question_ids: Vec<u32>,
    is_truncated: bool,
    tokens: Tokens,
}

#[derive(Clone)]
struct Candidate {
    tokens: Range<usize>,
    /// Unlike the probability, this is comparable between windows.
    logit_sum: f32,
    probability: f32,
}

/// Finds the best span among the tokens of `window`, which `row` holds.
fn find_best_span(window: &Range<usize>, row: &Row, outputs: &RowOutputs) -> Result<Candidate> {
    let positions = row.text_starts[1]..row.text_starts[1] + window.len();
    let starts = slice_tokens(&outputs[0], positions.clone())?;
    let ends = slice_tokens(&outputs[1], positions)?;
    let (mut first, mut last) = (0, 0);
    for start in 0..starts.len() {
        for end in start..ends.len().min(start + MAX_ANSWER_TOKENS) {
            if starts[start] + ends[end] > starts[first] + ends[last] {
                (first, last) = (start, end);
            }
        }
    }
    // The first token takes part, since a model points at it when the text has no answer.
    let compute_probability = |logits: &[f32], all_logits: &[f32], index| {
        compute_softmax(&[logits, &all_logits[..1]].concat())
            .nth(index)
            .unwrap_or(0.0)
    };
    Ok(Candidate {
        tokens: window.start + first..window.start + last + 1,
        logit_sum: starts[first] + ends[last],
        probability: compute_probability(starts, &outputs[0], first)
            * compute_probability(ends, &outputs[1], last),
    })
}

/// Extends the span to whole words.
fn create_answer(text: &str, input: &EncodedInput, best: Option<Candidate>) -> Answer {
    let mut bytes = 0..0;
    if let Some(Candidate { tokens, .. }) = &best {
        let words = group_words(text, &input.tokens.bytes);
        let find_word = |token| {
            words.get(
                words
                    .partition_point(|word| word.token <= token)
                    .saturating_sub(1),
            )
        };
        if let Some((first, last)) = find_word(tokens.start).zip(find_word(tokens.end - 1)) {
            bytes = first.bytes.start..last.bytes.end;
        }
    }
    let chars = CharOffsetMap::new(text).to_char_range(&bytes);
    Answer::Excerpt {
        answer: text[bytes].to_owned(),
        start: chars.start,
        end: chars.end,
        score: best.map_or(0.0, |best| best.probability),
        truncated: input.is_truncated,
    }
}

impl Processor for Answerer {
    fn run(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let tokenizer = &encoder.tokenizer;
        let capacity = encoder.max_length - tokenizer.count_special_tokens(2);
        let encoded = encoder.parallel_map(inputs, run_options, |input| {
            let question = input.query.expect("validation requires a query");
            let mut question_ids = tokenizer.encode_prefix(question, capacity / 2, run_options)?;
            let is_truncated = question_ids.len() > capacity / 2;
            question_ids.truncate(capacity / 2);
            Ok(EncodedInput {
                question_ids,
                is_truncated,
                tokens: tokenizer.encode(input.text, run_options)?,
            })
        })?;
        let non_empty = encoded
            .iter()
            .enumerate()
            .filter(|(_, input)| !input.tokens.ids.is_empty());
        let rows = non_empty.flat_map(
            |(
                index,
                EncodedInput {
                    question_ids,
                    tokens,
                    ..
                },
            )| {
                let windows = cover_tokens(tokens.ids.len(), capacity - question_ids.len());
                windows.into_iter().map(move |window| {
                    let row =
                        tokenizer.build_row(&[question_ids, &tokens.ids[window.tokens.clone()]]);
                    ((index, window.tokens), row)
                })
            },
        );
        let mut best: Vec<Option<Candidate>> = vec![None; inputs.len()];
        encoder.run_streamed(rows, run_options, |(index, window), row, outputs| {
            let candidate = find_best_span(&window, row, &outputs)?;
            if best[index]
                .as_ref()
                .is_none_or(|best| candidate.logit_sum > best.logit_sum)
            {
                best[index] = Some(candidate);
            }
            Ok(())
        })?;
        let results = inputs.iter().zip(&encoded).zip(best);
        Ok(results
            .map(|((input, encoded), best)| create_answer(input.text, encoded, best))
            .collect())
    }
}
