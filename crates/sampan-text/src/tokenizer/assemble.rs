//! Builds a tokenizer from the files that a model has.
//!
//! As in transformers, a tokenizer class takes only the vocabulary and the added tokens from
//! `tokenizer.json`. It builds every other step from its settings.

use std::collections::BTreeMap;
use std::path::Path;

use sampan::model_files::{TOKENIZER_FILES, read_text};
use sampan::{Error, Result};
use serde::Deserialize;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::{
    self, BertNormalizer, Lowercase, NFC, Replace, Strip, replace::ReplacePattern,
};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::punctuation::Punctuation;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::pre_tokenizers::{
    bert::BertPreTokenizer, byte_level::ByteLevel, sequence::Sequence,
};
use tokenizers::processors::{bert::BertProcessing, roberta::RobertaProcessing};
use tokenizers::{
    AddedToken, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper,
    SplitDelimiterBehavior, Tokenizer, TruncationDirection, TruncationParams,
};

use super::settings::{DEBERTA_FILE, SENTENCEPIECE_FILE, TokenizerClass, TokenizerSettings};
use super::{ernie_m, sentencepiece};
use crate::sentence_transformers::TransformerSettings;

/// The characters that PaddleNLP isolates besides punctuation: symbols, and a few letters and
/// digits.
const PADDLE_SYMBOLS: &str = r"[\p{S}\u{b2}\u{b5}\u{ba}\u{d8}\u{14b}\u{1b1}\u{3007}]";

/// Each setting that names a special token, with its default.
const BERT_SPECIAL_TOKENS: [(&str, &str); 5] = [
    ("unk_token", "[UNK]"),
    ("sep_token", "[SEP]"),
    ("cls_token", "[CLS]"),
    ("pad_token", "[PAD]"),
    ("mask_token", "[MASK]"),
];
const ROBERTA_SPECIAL_TOKENS: [(&str, &str); 5] = [
    ("unk_token", "<unk>"),
    ("sep_token", "</s>"),
    ("cls_token", "<s>"),
    ("pad_token", "<pad>"),
    ("mask_token", "<mask>"),
];

/// The contents of `tokenizer.json`, or the equivalent from other files.
#[derive(Deserialize)]
struct TokenizerDefinition {
    model: ModelWrapper,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    truncation: Option<TruncationParams>,
    #[serde(default)]
    added_tokens: Vec<AddedTokenEntry>,
}

#[derive(Deserialize)]
struct AddedTokenEntry {
    id: u32,
    #[serde(flatten)]
    token: AddedToken,
}

impl TokenizerDefinition {
    fn new(model: impl Into<ModelWrapper>, normalizer: Option<NormalizerWrapper>) -> Self {
        Self {
            model: model.into(),
            normalizer,
            pre_tokenizer: None,
            post_processor: None,
            truncation: None,
            added_tokens: Vec::new(),
        }
    }
}

pub struct AssembledTokenizer {
    pub tokenizer: Tokenizer,
    pub ernie_m: Option<ernie_m::Vocabulary>,
    pub truncates_left: bool,
}

/// Returns the vocabulary file to read. `tokenizer.json` takes precedence over a SentencePiece
/// model, and that over a token list.
fn find_vocabulary_file(directory: &Path) -> Option<&'static str> {
    TOKENIZER_FILES
        .into_iter()
        .filter(|name| directory.join(name).is_file())
        .min_by_key(|&name| match name {
            "tokenizer.json" => 0,
            SENTENCEPIECE_FILE | DEBERTA_FILE => 1,
            _ => 2,
        })
}

pub fn assemble_tokenizer(settings: &TokenizerSettings) -> Result<AssembledTokenizer> {
    let directory = settings.directory;
    let Some(name) = find_vocabulary_file(directory) else {
        let message =
            "text needs a tokenizer in the model's directory: tokenizer.json or vocab.txt";
        return Err(Error::file(directory, message));
    };
    let assembled = if name == SENTENCEPIECE_FILE && directory.join("vocab.txt").is_file() {
        assemble_ernie_m(settings)
    } else {
        read_definition(settings, name)
            .and_then(|definition| build_tokenizer(settings, definition, name))
    };
    assembled.map_err(|cause| match cause.downcast::<Error>() {
        Ok(file_error) => *file_error,
        Err(cause) => Error::file(&directory.join(name), cause),
    })
}

fn read_vocabulary(settings: &TokenizerSettings) -> Result<Vocab> {
    Ok(read_text(&settings.directory.join("vocab.txt"))?
        .lines()
        .map(str::to_owned)
        .zip(0..)
        .collect())
}

fn read_definition(
    settings: &TokenizerSettings,
    name: &str,
) -> tokenizers::Result<TokenizerDefinition> {
    let path = settings.directory.join(name);
    Ok(match name {
        "tokenizer.json" => serde_json::from_str(&read_text(&path)?)?,
        "vocab.txt" => TokenizerDefinition::new(
            WordPiece::builder()
                .vocab(read_vocabulary(settings)?)
                .build()?,
            None,
        ),
        "vocab.json" => {
            let vocabulary: Vocab = serde_json::from_str(&read_text(&path)?)?;
            let merges = read_text(&settings.directory.join("merges.txt"))?;
            let mut pairs = Vec::new();
            for line in merges.lines() {
                if line.is_empty() || line.starts_with("#version") {
                    continue;
                }
                let (left, right) = line
                    .split_once(' ')
                    .ok_or("a line of merges.txt is not a pair")?;
                pairs.push((left.to_owned(), right.to_owned()));
            }
            TokenizerDefinition::new(
                BPE::builder().vocab_and_merges(vocabulary, pairs).build()?,
                None,
            )
        }
        DEBERTA_FILE => {
            let (model, normalizer) = sentencepiece::read_model(&path, false, |_| {})?;
            TokenizerDefinition::new(model, Some(normalizer))
        }
        _ => {
            // Its ids are fairseq's, which has four special tokens where SentencePiece has three.
            let (model, normalizer) = sentencepiece::read_model(&path, false, |pieces| {
                let make_special_piece = |name: &str| (name.to_owned(), 0.0);
                pieces.splice(
                    ..pieces.len().min(3),
                    ["<s>", "<pad>", "</s>", "<unk>"].map(make_special_piece),
                );
                pieces.push(make_special_piece("<mask>"));
            })?;
            TokenizerDefinition::new(model, Some(normalizer))
        }
    })
}

/// The class whose steps apply to the vocabulary in `file_name`.
fn select_class(
    settings: &TokenizerSettings,
    definition: &TokenizerDefinition,
    file_name: &str,
) -> Result<TokenizerClass> {
    let vocabulary_class = match definition.model {
        ModelWrapper::WordPiece(_) => TokenizerClass::Bert,
        ModelWrapper::BPE(_) => TokenizerClass::Roberta,
        ModelWrapper::Unigram(_)
            if file_name == DEBERTA_FILE
                || settings.class.or(settings.default_class) == Some(TokenizerClass::Deberta) =>
        {
            TokenizerClass::Deberta
        }
        ModelWrapper::Unigram(_) => TokenizerClass::XlmRoberta,
        ModelWrapper::WordLevel(_) => TokenizerClass::FromJson,
    };
    if file_name != "tokenizer.json" {
        // PaddleNLP's RobertaTokenizer dispatches to the class that matches the files.
        let is_ambiguous = settings.is_paddle && settings.class == Some(TokenizerClass::Roberta);
        if settings
            .class
            .is_some_and(|class| class != vocabulary_class)
            && !is_ambiguous
        {
            return Err(settings.config.make_error(format!(
                "\"tokenizer_class\" names a class that does not read {file_name}"
            )));
        }
        return Ok(vocabulary_class);
    }
    let is_self_contained = !settings.config.exists() && definition.post_processor.is_some();
    let class = settings
        .class
        .or(settings.default_class.filter(|_| !is_self_contained));
    Ok(class
        .filter(|&class| class == vocabulary_class)
        .unwrap_or(TokenizerClass::FromJson))
}

fn build_tokenizer(
    settings: &TokenizerSettings,
    mut definition: TokenizerDefinition,
    file_name: &str,
) -> tokenizers::Result<AssembledTokenizer> {
    let class = select_class(settings, &definition, file_name)?;
    let add_prefix_space = settings.get_flag(
        "add_prefix_space",
        matches!(class, TokenizerClass::XlmRoberta | TokenizerClass::Deberta),
    )?;
    match class {
        TokenizerClass::Bert => {
            apply_bert_steps(settings, &mut definition, file_name == "vocab.txt")?
        }
        TokenizerClass::Roberta => {
            definition.normalizer = definition
                .normalizer
                .filter(|_| settings.is_before_transformers_5);
            definition.pre_tokenizer = Some(
                ByteLevel::default()
                    .add_prefix_space(add_prefix_space)
                    .into(),
            );
        }
        TokenizerClass::XlmRoberta => {
            if file_name == "tokenizer.json" {
                definition.normalizer = definition.normalizer.and_then(find_precompiled);
            }
            let scheme = if add_prefix_space {
                PrependScheme::Always
            } else {
                PrependScheme::Never
            };
            let steps = vec![
                WhitespaceSplit.into(),
                Metaspace::new('▁', scheme, true).into(),
            ];
            definition.pre_tokenizer = Some(Sequence::new(steps).into());
        }
        TokenizerClass::Deberta => {
            apply_deberta_steps(settings, &mut definition, add_prefix_space)?
        }
        TokenizerClass::FromJson | TokenizerClass::ErnieM => {}
    }
    if let ModelWrapper::BPE(model) = &mut definition.model {
        model.dropout = None;
    }
    if TransformerSettings::read(settings.directory)?.lowercase {
        let steps = [Lowercase.into()]
            .into_iter()
            .chain(definition.normalizer)
            .collect();
        definition.normalizer = Some(normalizers::Sequence::new(steps).into());
    }

    let mut tokenizer = Tokenizer::new(definition.model);
    tokenizer
        .with_normalizer(definition.normalizer)?
        .with_pre_tokenizer(definition.pre_tokenizer);
    let defined = definition
        .added_tokens
        .into_iter()
        .map(|added| (added.id, added.token));
    add_tokens(settings, &mut tokenizer, class, defined.collect())?;
    let post_processor = build_post_processor(settings, &tokenizer, class, add_prefix_space)?;
    tokenizer.with_post_processor(post_processor.or(definition.post_processor));
    tokenizer.set_encode_special_tokens(settings.get_flag("split_special_tokens", false)?);
    Ok(AssembledTokenizer {
        tokenizer,
        ernie_m: None,
        truncates_left: is_left_truncation(settings, definition.truncation)?,
    })
}

/// Returns `None` if `class` uses the post-processor of `tokenizer.json`.
fn build_post_processor(
    settings: &TokenizerSettings,
    tokenizer: &Tokenizer,
    class: TokenizerClass,
    add_prefix_space: bool,
) -> tokenizers::Result<Option<PostProcessorWrapper>> {
    let find_special_token = |key: &str, default: &str| -> tokenizers::Result<(String, u32)> {
        let name = settings.get_special_token(key, default)?;
        let id = tokenizer
            .token_to_id(&name)
            .ok_or_else(|| format!("the vocabulary lacks {name:?}"))?;
        Ok((name, id))
    };
    Ok(match class {
        TokenizerClass::Bert | TokenizerClass::Deberta => {
            find_special_token("unk_token", "[UNK]")?;
            let separator = find_special_token("sep_token", "[SEP]")?;
            let class_token = find_special_token("cls_token", "[CLS]")?;
            Some(BertProcessing::new(separator, class_token).into())
        }
        TokenizerClass::Roberta => {
            let template = RobertaProcessing::new(
                find_special_token("sep_token", "</s>")?,
                find_special_token("cls_token", "<s>")?,
            );
            Some(
                template
                    .trim_offsets(settings.get_flag("trim_offsets", true)?)
                    .add_prefix_space(add_prefix_space)
                    .into(),
            )
        }
        TokenizerClass::XlmRoberta => {
            let template = RobertaProcessing::new(
                find_special_token("eos_token", "</s>")?,
                find_special_token("bos_token", "<s>")?,
            );
            Some(template.trim_offsets(false).into())
        }
        TokenizerClass::FromJson | TokenizerClass::ErnieM => None,
    })
}

fn apply_bert_steps(
    settings: &TokenizerSettings,
    definition: &mut TokenizerDefinition,
    is_from_token_list: bool,
) -> tokenizers::Result<()> {
    if let ModelWrapper::WordPiece(model) = &mut definition.model {
        model.unk_token = settings.get_special_token("unk_token", "[UNK]")?;
    }
    let mut normalizer =
        BertNormalizer::new(true, true, None, settings.get_flag("do_lower_case", true)?);
    if !settings.uses_only_case_setting() {
        normalizer.handle_chinese_chars = settings.get_flag("tokenize_chinese_chars", true)?;
        normalizer.strip_accents = settings.config.get("strip_accents")?;
    }
    // Earlier versions of transformers kept custom steps that replaced BERT's.
    let keeps_custom_steps = settings.is_before_transformers_5;
    if !keeps_custom_steps
        || matches!(
            definition.normalizer,
            None | Some(NormalizerWrapper::BertNormalizer(_))
        )
    {
        definition.normalizer = Some(normalizer.into());
    }
    if settings.is_paddle && is_from_token_list {
        let pattern = SplitPattern::Regex(PADDLE_SYMBOLS.into());
        let symbols = Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?;
        definition.pre_tokenizer =
            Some(Sequence::new(vec![BertPreTokenizer.into(), symbols.into()]).into());
    } else if !keeps_custom_steps || definition.pre_tokenizer.is_none() {
        definition.pre_tokenizer = Some(BertPreTokenizer.into());
    }
    Ok(())
}

fn apply_deberta_steps(
    settings: &TokenizerSettings,
    definition: &mut TokenizerDefinition,
    add_prefix_space: bool,
) -> tokenizers::Result<()> {
    let collapse = |pattern: &str| Replace::new(ReplacePattern::Regex(pattern.into()), " ");
    let strip_end = Strip::new(false, true).into();
    let mut steps: Vec<NormalizerWrapper> =
        match definition.normalizer.take().and_then(find_precompiled) {
            Some(precompiled) => vec![precompiled, strip_end, collapse(" {2,}")?.into()],
            None => vec![collapse(r"\s{2,}|[\n\r\t]")?.into(), NFC.into(), strip_end],
        };
    if settings.get_flag("do_lower_case", false)? {
        steps.insert(0, Lowercase.into());
    }
    definition.normalizer = Some(normalizers::Sequence::new(steps).into());
    let scheme = if add_prefix_space {
        PrependScheme::Always
    } else {
        PrependScheme::First
    };
    let mut splitters = vec![Metaspace::new('▁', scheme, true).into()];
    if settings.get_flag("split_by_punct", false)? {
        splitters.insert(0, Punctuation::default().into());
    }
    definition.pre_tokenizer = Some(Sequence::new(splitters).into());
    Ok(())
}

fn find_precompiled(normalizer: NormalizerWrapper) -> Option<NormalizerWrapper> {
    match normalizer {
        NormalizerWrapper::Precompiled(_) => Some(normalizer),
        NormalizerWrapper::Sequence(steps) => steps.into_iter().find_map(find_precompiled),
        _ => None,
    }
}

fn is_left_truncation(
    settings: &TokenizerSettings,
    defined: Option<TruncationParams>,
) -> Result<bool> {
    match settings.config.get::<String>("truncation_side")?.as_deref() {
        Some("left") => Ok(true),
        Some("right") => Ok(false),
        Some(other) => Err(settings.config.make_error(format!(
            "\"truncation_side\" must be \"left\" or \"right\", got {other:?}"
        ))),
        None => Ok(defined.is_some_and(|defined| defined.direction == TruncationDirection::Left)),
    }
}

/// Adds the tokens that have explicit ids, and then the special tokens, which must not be split.
fn add_tokens(
    settings: &TokenizerSettings,
    tokenizer: &mut Tokenizer,
    class: TokenizerClass,
    defined: BTreeMap<u32, AddedToken>,
) -> tokenizers::Result<()> {
    let added = settings.list_added_tokens(defined)?;
    let mut special_tokens = settings.list_special_tokens()?;
    let defaults: &[(&str, &str)] = match class {
        TokenizerClass::Bert | TokenizerClass::Deberta => &BERT_SPECIAL_TOKENS,
        TokenizerClass::Roberta | TokenizerClass::XlmRoberta => &ROBERTA_SPECIAL_TOKENS,
        TokenizerClass::FromJson | TokenizerClass::ErnieM => &[],
    };
    for (key, default) in defaults {
        let content = settings.get_special_token(key, default)?;
        if tokenizer.token_to_id(&content).is_some() {
            special_tokens.push(AddedToken::from(content, true));
        }
    }
    let mut tokens: Vec<AddedToken> = added.values().cloned().collect();
    for token in special_tokens {
        if !tokens.iter().any(|known| known.content == token.content) {
            tokens.push(token);
        }
    }
    for token in tokens
        .iter_mut()
        .filter(|token| settings.is_paddle && token.content == "<mask>")
    {
        token.lstrip = true;
    }
    tokenizer.add_tokens(tokens)?;
    match added
        .iter()
        .find(|&(&id, token)| tokenizer.token_to_id(&token.content) != Some(id))
    {
        Some((id, token)) => Err(format!(
            "the added token {:?} cannot have the id {id}",
            token.content
        )
        .into()),
        None => Ok(()),
    }
}

fn assemble_ernie_m(settings: &TokenizerSettings) -> tokenizers::Result<AssembledTokenizer> {
    if settings
        .class
        .is_some_and(|class| class != TokenizerClass::ErnieM)
    {
        let message = format!(
            "\"tokenizer_class\" names a class that does not read vocab.txt with \
             {SENTENCEPIECE_FILE}"
        );
        return Err(settings.config.make_error(message).into());
    }
    let vocabulary = ernie_m::Vocabulary::new(
        read_vocabulary(settings)?,
        &settings.get_special_token("unk_token", "[UNK]")?,
    );
    let added = settings.list_added_tokens(BTreeMap::new())?;
    let special_tokens = settings.list_special_tokens()?;
    let default_tokens = BERT_SPECIAL_TOKENS.map(|(_, token)| token);
    if let Some(token) = added
        .values()
        .chain(&special_tokens)
        .find(|token| !default_tokens.contains(&&*token.content))
    {
        return Err(format!(
            "ERNIE-M with the added token {:?} is not implemented",
            token.content
        )
        .into());
    }
    let find_special_token = |name: &str| {
        vocabulary
            .get_id(name)
            .map(|id| (name.to_owned(), id))
            .ok_or_else(|| format!("the vocabulary lacks {name:?}"))
    };
    let template =
        RobertaProcessing::new(find_special_token("[SEP]")?, find_special_token("[CLS]")?);
    let lowercase = settings.get_flag("do_lower_case", false)?;
    let (model, normalizer) = sentencepiece::read_model(
        &settings.directory.join(SENTENCEPIECE_FILE),
        lowercase,
        |_| {},
    )?;
    let mut tokenizer = Tokenizer::new(model);
    tokenizer
        .with_normalizer(Some(normalizer))?
        .with_pre_tokenizer(Some(Metaspace::default()))
        .with_post_processor(Some(template.trim_offsets(false)));
    tokenizer.add_special_tokens(default_tokens.map(|name| AddedToken::from(name, true)))?;
    Ok(AssembledTokenizer {
        tokenizer,
        ernie_m: Some(vocabulary),
        truncates_left: is_left_truncation(settings, None)?,
    })
}
