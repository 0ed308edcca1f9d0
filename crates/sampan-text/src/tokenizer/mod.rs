//! Converts texts to tokens with offsets, and tokens to the input rows of a model.

mod ascii;
mod assemble;
mod char_offsets;
mod chunks;
mod ernie_m;
mod sentencepiece;
mod settings;
mod tokens;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use sampan::model_files::Config;
use sampan::{Error, Result, RunOptions};
use tokenizers::{Encoding, Token};

use self::ascii::AsciiSplitter;
use self::assemble::{AssembledTokenizer, assemble_tokenizer};
pub use self::char_offsets::CharOffsetMap;
use self::settings::TokenizerSettings;
pub use self::settings::has_tokenizer_files;
pub use self::tokens::{Row, Tokens};

/// In a template, the id `TEXT_PLACEHOLDER + n` denotes the tokens of text `n`.
const TEXT_PLACEHOLDER: u32 = u32::MAX - 1;
const MAX_TEMPLATE_LENGTH: usize = 6;

/// A special token or a placeholder in the layout of a row.
struct TemplateEntry {
    id: u32,
    type_id: u32,
}

/// The `tokenizers` crate panics on some invalid files, either on loading or on encoding.
fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref::<&str>().copied());
        format!(
            "the tokenizer's files are invalid: {}",
            message.unwrap_or("unknown cause")
        )
    })
}

/// Derives the layout of a row of `text_count` texts, by post-processing placeholders.
fn read_template(
    tokenizer: &tokenizers::Tokenizer,
    text_count: u32,
    has_type_ids: bool,
) -> tokenizers::Result<Vec<TemplateEntry>> {
    let make_placeholder = |index| {
        let token = Token::new(TEXT_PLACEHOLDER + index, String::new(), (0, 0));
        Encoding::from_tokens(vec![token], index)
    };
    let second_text = (text_count == 2).then(|| make_placeholder(1));
    let encoding = tokenizer.post_process(make_placeholder(0), second_text, true)?;
    let mut template = Vec::new();
    for (&id, &type_id) in encoding.get_ids().iter().zip(encoding.get_type_ids()) {
        let type_id = if has_type_ids { type_id } else { 0 };
        template.push(TemplateEntry { id, type_id });
    }
    let placeholders = template
        .iter()
        .map(|entry| entry.id)
        .filter(|&id| id >= TEXT_PLACEHOLDER);
    let expected = (0..text_count).map(|index| TEXT_PLACEHOLDER + index);
    if template.len() > MAX_TEMPLATE_LENGTH || !placeholders.eq(expected) {
        return Err("the tokenizer's template is not one of an encoder".into());
    }
    Ok(template)
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    ascii: Option<AsciiSplitter>,
    ernie_m: Option<ernie_m::Vocabulary>,
    /// The layout of a row of one text, and that of a pair.
    templates: [Vec<TemplateEntry>; 2],
    /// The id of the unknown token, if PaddleNLP's rule for its offsets applies.
    paddle_unknown_id: Option<u32>,
    /// Whether truncation keeps the end of a text.
    truncates_left: bool,
    is_paddle: bool,
    pub pad_id: u32,
    /// An id that the attention mask excludes at any position.
    pub masked_id: Option<u32>,
    pub max_length: Option<usize>,
}

impl Tokenizer {
    pub fn load(directory: &Path, model_config: &Config) -> Result<Self> {
        let json_path = directory.join("tokenizer.json");
        let path = if json_path.is_file() {
            &json_path
        } else {
            directory
        };
        catch_panic(|| Self::read_files(directory, model_config))
            .map_err(|cause| Error::file(path, cause))?
    }

    fn read_files(directory: &Path, model_config: &Config) -> Result<Self> {
        let settings = TokenizerSettings::read(directory, model_config)?;
        let AssembledTokenizer {
            tokenizer: inner,
            ernie_m,
            truncates_left,
        } = assemble_tokenizer(&settings)?;
        let has_type_ids = settings.passes_token_types()?;
        let make_error = |cause| Error::file(directory, cause);
        let templates = [
            read_template(&inner, 1, has_type_ids).map_err(make_error)?,
            read_template(&inner, 2, has_type_ids).map_err(make_error)?,
        ];
        let find_id = |token: &str| match &ernie_m {
            Some(vocabulary) => vocabulary.get_id(token),
            None => inner.token_to_id(token),
        };
        let pad_token = settings.get_special_token("pad_token", "[PAD]")?;
        let pad_id = find_id(&pad_token).or_else(|| find_id("<pad>"));
        let unknown_id = find_id(&settings.get_special_token("unk_token", "[UNK]")?);
        // A tokenizer without a length limit specifies a very large one.
        let max_length = settings
            .config
            .first::<f64>(&["model_max_length", "max_len"])?
            .filter(|&length| length < 1e6);
        Ok(Self {
            templates,
            truncates_left,
            is_paddle: settings.is_paddle,
            paddle_unknown_id: unknown_id.filter(|_| settings.is_paddle && ernie_m.is_none()),
            pad_id: pad_id.or(model_config.get("pad_token_id")?).unwrap_or(0),
            // PaddleNLP's ERNIE-M masks id 0 as padding, although it is [CLS], and is trained so.
            masked_id: (ernie_m.is_some() && settings.is_paddle).then_some(0),
            max_length: max_length.map(|length| length as usize),
            ascii: AsciiSplitter::new(&inner),
            inner,
            ernie_m,
        })
    }

    pub fn encode(&self, text: &str, run_options: &RunOptions) -> Result<Tokens> {
        chunks::encode_in_chunks(text, usize::MAX, run_options, |chunk| {
            self.encode_without_panic(chunk)
        })
    }

    /// Returns all ids of `text`, or more than `max_token_count` from the side that truncation
    /// keeps.
    pub fn encode_kept_side(
        &self,
        text: &str,
        max_token_count: usize,
        run_options: &RunOptions,
    ) -> Result<Vec<u32>> {
        if !self.truncates_left {
            return self.encode_prefix(text, max_token_count, run_options);
        }
        chunks::encode_suffix(text, max_token_count, run_options, |chunk| {
            self.encode_without_panic(chunk)
        })
    }

    /// Returns all ids of `text`, or more than `max_token_count` from its start.
    pub fn encode_prefix(
        &self,
        text: &str,
        max_token_count: usize,
        run_options: &RunOptions,
    ) -> Result<Vec<u32>> {
        let encode = |chunk: &str| self.encode_without_panic(chunk);
        Ok(chunks::encode_in_chunks(text, max_token_count, run_options, encode)?.ids)
    }

    pub fn list_token_strings(&self, ids: &[u32]) -> Vec<String> {
        let find_token = |&id: &u32| match &self.ernie_m {
            Some(vocabulary) => vocabulary.get_token(id).map(str::to_owned),
            None => self.inner.id_to_token(id),
        };
        ids.iter()
            .map(|id| find_token(id).unwrap_or_default())
            .collect()
    }

    fn encode_without_panic(&self, text: &str) -> Result<Tokens> {
        catch_panic(|| self.encode_chunk(text)).map_err(Error::Input)?
    }

    fn encode_chunk(&self, text: &str) -> Result<Tokens> {
        if let Some(splitter) = &self.ascii
            && let Some(tokens) = splitter.encode(self.inner.get_model(), text)
        {
            return Ok(tokens);
        }
        let encoding = self
            .inner
            .encode(text, false)
            .map_err(|cause| Error::Input(format!("the text cannot be tokenized: {cause}")))?;
        let align_to_chars = |&(start, end): &(usize, usize)| {
            text.floor_char_boundary(start)..text.ceil_char_boundary(end.max(start))
        };
        let bytes = encoding.get_offsets().iter().map(align_to_chars);
        Ok(match &self.ernie_m {
            Some(vocabulary) => {
                vocabulary.split_pieces(text, encoding.get_tokens().iter().zip(bytes))
            }
            None => Tokens {
                ids: encoding.get_ids().to_vec(),
                bytes: bytes.collect(),
            },
        })
    }

    /// As in PaddleNLP, an unknown token spans all text between its neighbors, including spaces.
    pub fn encode_as_taskflow(&self, text: &str, run_options: &RunOptions) -> Result<Tokens> {
        let Tokens { ids, mut bytes } = self.encode(text, run_options)?;
        for (index, &id) in ids.iter().enumerate() {
            if Some(id) != self.paddle_unknown_id {
                continue;
            }
            let start = if index == 0 { 0 } else { bytes[index - 1].end };
            let end = match bytes.get(index + 1) {
                Some(_) if ids[index + 1] == id => text.ceil_char_boundary(start + 1),
                Some(next) => next.start.max(start),
                None => text.len(),
            };
            bytes[index] = start..end;
        }
        Ok(Tokens { ids, bytes })
    }

    /// Returns the number of special tokens in a row of `text_count` texts.
    pub fn count_special_tokens(&self, text_count: usize) -> usize {
        self.templates[text_count - 1].len() - text_count
    }

    /// Adds the special tokens to the ids of one or two texts.
    pub fn build_row(&self, texts: &[&[u32]]) -> Row {
        let mut row = Row::default();
        for entry in &self.templates[texts.len() - 1] {
            if let Some(text_index) = entry.id.checked_sub(TEXT_PLACEHOLDER) {
                row.text_starts.push(row.ids.len());
                row.ids.extend(texts[text_index as usize]);
            } else {
                row.ids.push(entry.id);
            }
            row.type_ids.resize(row.ids.len(), entry.type_id);
        }
        row
    }

    /// Returns a row of at most `max_length` tokens, and whether `text` was truncated.
    pub fn encode_truncated(
        &self,
        text: &str,
        max_length: usize,
        run_options: &RunOptions,
    ) -> Result<(Row, bool)> {
        let ids = self.encode_kept_side(text, max_length, run_options)?;
        Ok(self.build_truncated_row(vec![&ids], max_length))
    }

    /// Like `encode_truncated`, for a pair. `query_ids` is `encode_kept_side` of `query`.
    pub fn encode_pair_truncated(
        &self,
        query: &str,
        query_ids: &[u32],
        text: &str,
        max_length: usize,
        run_options: &RunOptions,
    ) -> Result<(Row, bool)> {
        let mut text_ids = self.encode_kept_side(text, max_length, run_options)?;
        let mut query_ids = query_ids.to_vec();
        // With an odd capacity the longer text keeps one more token, so find out which is longer.
        let mut limit = max_length;
        while query_ids.len() > limit && text_ids.len() > limit {
            limit = 2 * query_ids.len().min(text_ids.len());
            query_ids = self.encode_kept_side(query, limit, run_options)?;
            text_ids = self.encode_kept_side(text, limit, run_options)?;
        }
        Ok(self.build_truncated_row(vec![&query_ids, &text_ids], max_length))
    }

    /// Truncates the longer text first.
    pub fn build_truncated_row(&self, mut texts: Vec<&[u32]>, max_length: usize) -> (Row, bool) {
        let text_count = texts.len();
        let mut capacity = max_length - self.count_special_tokens(text_count);
        let is_truncated = texts.iter().map(|ids| ids.len()).sum::<usize>() > capacity;
        let mut shorter_first: Vec<_> = texts.iter_mut().collect();
        if self.is_paddle {
            // In PaddleNLP, the first text keeps the extra token regardless of the lengths.
            shorter_first.reverse();
            shorter_first.sort_by_key(|ids| ids.len().min(capacity / 2 + 1));
        } else {
            shorter_first.sort_by_key(|ids| ids.len());
        }
        for (index, ids) in shorter_first.into_iter().enumerate() {
            let kept_count = ids.len().min(capacity / (text_count - index));
            *ids = if self.truncates_left {
                &ids[ids.len() - kept_count..]
            } else {
                &ids[..kept_count]
            };
            capacity -= kept_count;
        }
        (self.build_row(&texts), is_truncated)
    }
}
