//! Named entity recognition: decodes one tag for each word, and groups the words into entities.

mod redaction;
mod scheme;
mod viterbi;
mod words;

use std::ops::Range;

use indexmap::IndexSet;
use sampan::ir::limits::check_available_memory;
use sampan::ir::{Op, Value};
use sampan::{Result, RunOptions};

use self::redaction::{REDACT, read_redacted_types, redact};
pub use self::scheme::Scheme;
use self::viterbi::ConstrainedDecoder;
use self::words::Word;
pub use self::words::group_words;
use crate::answer::{Answer, Entity};
use crate::encoder::{Encoder, EncoderBuilder, RowOutputs, slice_tokens};
use crate::input::TaskInput;
use crate::labels::read_labels;
use crate::output_kind::OutputKind;
use crate::softmax::compute_log_softmax;
use crate::task::{LoadedTask, Parameter, ParameterKind, Processor, TextTask};
use crate::tokenizer::{CharOffsetMap, Tokens};
use crate::windows::cover_tokens;

/// The approximate memory that decoding needs for each token, and for each of its scores.
const BYTES_PER_TOKEN: usize = 160;
const BYTES_PER_SCORE: usize = 24;

/// The log-probability penalty of a substitution. A tag with probability 0.9 or more outweighs it.
const ALTERNATIVE_TAG_PENALTY: f32 = -2.1;
/// The penalty inside a compound such as "al-Qaeda", where `I-` more likely continues an entity.
const COMPOUND_PENALTY: f32 = -4.5;

/// A CRF may have start and stop tags that `id2label` omits.
const CRF_BOUNDARY_TAG_COUNT: usize = 2;

const IOB1: Parameter = Parameter {
    name: "iob1",
    short_name: None,
    help: "Let I- start an entity without a penalty, for models that were trained on IOB1",
    kind: ParameterKind::Flag,
    is_exclusive: false,
    is_per_call: false,
};

pub struct TagTask;

impl TextTask for TagTask {
    fn get_name(&self) -> &'static str {
        "tag"
    }

    fn list_aliases(&self) -> &'static [&'static str] {
        &["ner", "token-classification"]
    }

    fn get_example(&self) -> &'static str {
        "dslim/bert-base-NER --redact PER \"Maria Keller flew to Lisbon.\""
    }

    fn get_description(&self) -> &'static str {
        "Find the entities in texts"
    }

    fn list_parameters(&self) -> &'static [Parameter] {
        &[REDACT, IOB1]
    }

    fn get_output_kind(&self) -> OutputKind {
        OutputKind::TokenScores
    }

    fn list_head_outputs(&self) -> &'static [&'static str] {
        &["token_logits", "tags"]
    }

    fn load(&self, mut builder: EncoderBuilder) -> Result<LoadedTask> {
        let tags = builder.outputs.iter().copied().find(|&output| {
            let ty = builder.ir.ty(output);
            ty.dtype.is_integer() && ty.rank() == 2
        });
        let logits = find_token_logits(&builder, tags);
        let class_count = logits.and_then(|logits| builder.get_width(logits));
        let (Some(logits), Some(class_count)) = (logits, class_count) else {
            return Err(builder.make_output_mismatch_error("scores for each token"));
        };
        let crf_tags =
            tags.filter(|&tags| !matches!(builder.ir.get_defining_op(tags), Some(Op::Argmax(_))));
        let unlabeled_count = if crf_tags.is_some() {
            CRF_BOUNDARY_TAG_COUNT
        } else {
            0
        };
        let labels = read_labels(&builder.config, class_count, unlabeled_count)?;
        let scheme = Scheme::new(&labels, builder.settings.is_flag_set(IOB1.name));
        let entity_types: IndexSet<_> = (0..labels.len())
            .filter_map(|tag| scheme.get_entity_type(tag))
            .collect();
        let entity_types: Vec<String> = entity_types.into_iter().map(str::to_owned).collect();
        let tagger = Tagger {
            redacted_types: read_redacted_types(
                Some(&builder.settings.task_options),
                &entity_types,
            )?,
            entity_types,
            scheme,
            class_count,
            decoder: crf_tags
                .is_none()
                .then(|| ConstrainedDecoder::new(class_count)),
        };
        let mut outputs = vec![builder.mask_padding(logits)?];
        if let Some(tags) = crf_tags {
            outputs.push(tags);
        }
        Ok(LoadedTask::new(builder.finish(&outputs, None)?, tagger))
    }
}

/// Returns the per-token logits: an output, or else the operand from which `tags` are decoded.
fn find_token_logits(builder: &EncoderBuilder, tags: Option<Value>) -> Option<Value> {
    if builder.is_headless() {
        return None;
    }
    let scores = match builder.find_float_output(3) {
        Some(output) => output,
        None => match builder.ir.get_defining_op(tags?)? {
            Op::ViterbiDecode(op) => op.potentials,
            Op::Argmax(op) => op.x,
            _ => return None,
        },
    };
    match builder.ir.get_defining_op(scores) {
        Some(Op::Softmax(op)) => Some(op.x),
        _ => Some(scores),
    }
}

/// A text's tokens and their model outputs, concatenated from the windows that own them.
struct ScoredText<'a> {
    input: &'a TaskInput<'a>,
    tokens: &'a Tokens,
    logits: Vec<f32>,
    crf_tags: Vec<f32>,
}

impl ScoredText<'_> {
    fn append(
        &mut self,
        outputs: &RowOutputs,
        positions: Range<usize>,
        class_count: usize,
    ) -> Result<()> {
        let logit_range = positions.start * class_count..positions.end * class_count;
        self.logits.extend(slice_tokens(&outputs[0], logit_range)?);
        if let Some(tags) = outputs.get(1) {
            self.crf_tags.extend(slice_tokens(tags, positions)?);
        }
        Ok(())
    }
}

struct Tagger {
    scheme: Scheme,
    entity_types: Vec<String>,
    /// The default of [`REDACT`].
    redacted_types: Option<Vec<String>>,
    class_count: usize,
    /// `None` if the model decodes its own tags with a CRF.
    decoder: Option<ConstrainedDecoder>,
}

impl Tagger {
    fn find_entities(&self, scored: &ScoredText, run_options: &RunOptions) -> Result<Vec<Entity>> {
        let text = scored.input.text;
        let words = group_words(text, &scored.tokens.bytes);
        let mut scores = Vec::with_capacity(words.len() * self.class_count);
        for word in &words {
            let logits = &scored.logits[word.token * self.class_count..][..self.class_count];
            scores.extend(compute_log_softmax(logits));
        }
        let tags: Vec<usize> = match &self.decoder {
            Some(decoder) if !words.is_empty() => {
                let potentials = self.compute_potentials(text, &words, &scores);
                decoder.decode(&self.scheme, potentials, run_options)?
            }
            _ => words
                .iter()
                .map(|word| scored.crf_tags[word.token] as usize)
                .collect(),
        };

        let char_offsets = CharOffsetMap::new(text);
        let mut entities = Vec::new();
        let mut first_word = 0;
        for group in tags
            .chunk_by(|&previous, &next| self.scheme.continues_entity(Some(previous), Some(next)))
        {
            if let Some(entity_type) = self.scheme.get_entity_type(group[0]) {
                let last_word = first_word + group.len() - 1;
                let bytes = words[first_word].bytes.start..words[last_word].bytes.end;
                let chars = char_offsets.to_char_range(&bytes);
                entities.push(Entity {
                    label: entity_type.to_owned(),
                    start: chars.start,
                    end: chars.end,
                    text: text[bytes].to_owned(),
                    score: self
                        .compute_mean_probability(group, &scores[first_word * self.class_count..]),
                });
            }
            first_word += group.len();
        }
        Ok(entities)
    }

    /// `scores` has a row of log-probabilities for each of `tags`. A tag that was decoded through a
    /// substitution has the probability of the substitute.
    fn compute_mean_probability(&self, tags: &[usize], scores: &[f32]) -> f32 {
        let mut sum = 0.0;
        for (&tag, row) in tags.iter().zip(scores.chunks_exact(self.class_count)) {
            let mut score = row[tag];
            if self.decoder.is_some() {
                for &substitute in self.scheme.list_substitutes(tag) {
                    if row[substitute] + ALTERNATIVE_TAG_PENALTY > row[tag] {
                        score = score.max(row[substitute]);
                    }
                }
            }
            sum += score.exp();
        }
        sum / tags.len() as f32
    }

    /// Raises each tag's score to that of its substitutes minus a penalty, such as `I-PER` for
    /// `B-PER`. A confident entity thus survives decoding even if its tags violate the scheme.
    fn compute_potentials(&self, text: &str, words: &[Word], scores: &[f32]) -> Vec<f32> {
        let mut potentials = scores.to_vec();
        let rows = potentials
            .chunks_exact_mut(self.class_count)
            .zip(scores.chunks_exact(self.class_count));
        let is_adjacent_to_previous =
            |index: usize| index > 0 && words[index - 1].bytes.end == words[index].bytes.start;
        for (index, (potentials, scores)) in rows.enumerate() {
            let is_in_compound = is_adjacent_to_previous(index)
                && is_adjacent_to_previous(index - 1)
                && matches!(&text[words[index - 1].bytes.clone()], "-" | ".");
            let penalty = if is_in_compound {
                COMPOUND_PENALTY
            } else {
                ALTERNATIVE_TAG_PENALTY
            };
            for (tag, potential) in potentials.iter_mut().enumerate() {
                for &substitute in self.scheme.list_substitutes(tag) {
                    *potential = potential.max(scores[substitute] + penalty);
                }
            }
        }
        potentials
    }
}

impl Processor for Tagger {
    fn list_labels(&self) -> &[String] {
        &self.entity_types
    }

    fn validate_input(&self, input: &TaskInput) -> Result<()> {
        read_redacted_types(input.options, &self.entity_types).map(drop)
    }

    fn run(
        &self,
        encoder: &Encoder,
        inputs: &[TaskInput],
        run_options: &RunOptions,
    ) -> Result<Vec<Answer>> {
        let tokenizer = &encoder.tokenizer;
        let tokens = encoder.parallel_map(inputs, run_options, |input| {
            tokenizer.encode(input.text, run_options)
        })?;
        let token_count: usize = tokens.iter().map(|tokens| tokens.ids.len()).sum();
        check_available_memory(
            token_count * (BYTES_PER_TOKEN + self.class_count * BYTES_PER_SCORE),
        )?;

        let capacity = encoder.max_length - tokenizer.count_special_tokens(1);
        let non_empty = tokens
            .iter()
            .enumerate()
            .filter(|(_, tokens)| !tokens.ids.is_empty());
        let rows = non_empty.flat_map(|(text_index, Tokens { ids, .. })| {
            let windows = cover_tokens(ids.len(), capacity);
            windows.into_iter().map(move |window| {
                let row = tokenizer.build_row(&[&ids[window.tokens.clone()]]);
                let start = row.text_starts[0] + window.owned.start - window.tokens.start;
                ((text_index, start..start + window.owned.len()), row)
            })
        });
        let mut texts = Vec::with_capacity(inputs.len());
        for (input, tokens) in inputs.iter().zip(&tokens) {
            texts.push(ScoredText {
                input,
                tokens,
                logits: Vec::new(),
                crf_tags: Vec::new(),
            });
        }
        encoder.run_streamed(rows, run_options, |(text_index, positions), _, outputs| {
            texts[text_index].append(&outputs, positions, self.class_count)
        })?;
        encoder.parallel_map(&texts, run_options, |scored| {
            let entities = self.find_entities(scored, run_options)?;
            let requested_types = read_redacted_types(scored.input.options, &self.entity_types)?;
            Ok(
                match requested_types.as_ref().or(self.redacted_types.as_ref()) {
                    Some(types) => Answer::Redacted {
                        redacted: redact(scored.input.text, &entities, types),
                        entities,
                    },
                    None => Answer::Entities { entities },
                },
            )
        })
    }
}
