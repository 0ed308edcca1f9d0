//! The tokenizer settings in `tokenizer_config.json` and its related files.

use std::collections::BTreeMap;
use std::path::Path;

use sampan::Result;
use sampan::model_files::Config;
use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::AddedToken;

pub const SENTENCEPIECE_FILE: &str = "sentencepiece.bpe.model";

pub const DEBERTA_FILE: &str = "spm.model";

pub fn has_tokenizer_files(directory: &Path) -> bool {
    sampan::model_files::TOKENIZER_FILES
        .iter()
        .any(|name| directory.join(name).is_file())
}

/// The tokenizer classes of transformers and PaddleNLP, grouped by what they compute.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenizerClass {
    Bert,
    Roberta,
    XlmRoberta,
    Deberta,
    ErnieM,
    /// `tokenizer.json` is used unmodified.
    FromJson,
}

/// The class names, without the suffix `Tokenizer` or `TokenizerFast`.
const CLASSES: [(TokenizerClass, &str); 6] = [
    (
        TokenizerClass::Bert,
        "Bert DistilBert Electra ConvBert MobileBert SqueezeBert LayoutLM \
         Ernie ErnieGram RobertaChinese TinyBert PPMiniLM NeZha",
    ),
    (TokenizerClass::Roberta, "Roberta RobertaBPE"),
    (TokenizerClass::XlmRoberta, "XLMRoberta"),
    (TokenizerClass::Deberta, "DebertaV2"),
    (TokenizerClass::ErnieM, "ErnieM"),
    (
        TokenizerClass::FromJson,
        "PreTrained TokenizersBackend MPNet Albert Camembert Deberta",
    ),
];

/// PaddleNLP's classes that take `do_lower_case`, and ignore BERT's other settings.
const CASE_ONLY_CLASSES: [&str; 4] = ["Ernie", "ErnieGram", "RobertaChinese", "PPMiniLM"];

/// The settings that name a special token.
const SPECIAL_TOKEN_KEYS: [&str; 7] = [
    "bos_token",
    "eos_token",
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
];

/// The serialized form of an added token.
#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum TokenSpec {
    Content(String),
    Fields {
        content: String,
        special: Option<bool>,
        normalized: Option<bool>,
        #[serde(default)]
        single_word: bool,
        #[serde(default)]
        lstrip: bool,
        #[serde(default)]
        rstrip: bool,
    },
}

impl TokenSpec {
    fn into_token(self, is_special: bool) -> AddedToken {
        match self {
            Self::Content(content) => AddedToken::from(content, is_special),
            Self::Fields {
                content,
                special,
                normalized,
                single_word,
                lstrip,
                rstrip,
            } => {
                let special = is_special || special == Some(true);
                let normalized = normalized.unwrap_or(!special);
                AddedToken {
                    content,
                    single_word,
                    lstrip,
                    rstrip,
                    normalized,
                    special,
                }
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ExtraTokens {
    List(Vec<TokenSpec>),
    ByName(BTreeMap<String, TokenSpec>),
}

pub struct TokenizerSettings<'a> {
    pub directory: &'a Path,
    /// `tokenizer_config.json`.
    pub config: Config,
    /// `special_tokens_map.json`, which `added_tokens_decoder` supersedes.
    special_tokens_map: Option<Config>,
    /// The class that the files name, if any.
    pub class: Option<TokenizerClass>,
    /// The class that `model_type` implies.
    pub default_class: Option<TokenizerClass>,
    class_name: String,
    /// Whether the model was made with PaddleNLP's tokenizers.
    pub is_paddle: bool,
    pub is_before_transformers_5: bool,
}

impl<'a> TokenizerSettings<'a> {
    pub fn read(directory: &'a Path, model_config: &Config) -> Result<Self> {
        let config = Config::read(&directory.join("tokenizer_config.json"))?;
        let class_config = if config.get::<String>("tokenizer_class")?.is_some() {
            &config
        } else {
            model_config
        };
        let full_name = class_config
            .get::<String>("tokenizer_class")?
            .unwrap_or_default();
        let class_name = full_name
            .trim_end_matches("Fast")
            .trim_end_matches("Tokenizer");
        let mut classes = CLASSES.into_iter();
        let class =
            classes.find(|(_, names)| names.split_whitespace().any(|name| name == class_name));
        if class.is_none() && !full_name.is_empty() {
            return Err(class_config.make_error(format!(
                "\"tokenizer_class\" is {full_name:?}, which is not implemented"
            )));
        }
        let is_paddle = CASE_ONLY_CLASSES.contains(&class_name)
            || model_config.is_paddlenlp()
            || directory.join("model_state.pdparams").exists()
            || (!model_config.exists() && directory.join(SENTENCEPIECE_FILE).exists());
        let mut special_tokens_map = None;
        if is_paddle || config.get::<Value>("added_tokens_decoder")?.is_none() {
            special_tokens_map = Some(Config::read(&directory.join("special_tokens_map.json"))?);
        }
        let version = model_config
            .get::<String>("transformers_version")?
            .unwrap_or_default();
        let major_version = version
            .split('.')
            .next()
            .and_then(|major| major.parse::<u32>().ok());
        let settings = Self {
            directory,
            special_tokens_map,
            class: class.map(|(class, _)| class),
            default_class: match model_config.get::<String>("model_type")?.as_deref() {
                Some("bert" | "distilbert" | "ernie" | "electra" | "nomic_bert") => {
                    Some(TokenizerClass::Bert)
                }
                Some("roberta") => Some(TokenizerClass::Roberta),
                Some("xlm-roberta") => Some(TokenizerClass::XlmRoberta),
                Some("deberta-v2") => Some(TokenizerClass::Deberta),
                _ => None,
            },
            class_name: class_name.to_owned(),
            is_paddle,
            is_before_transformers_5: major_version.is_none_or(|major| major < 5),
            config,
        };
        settings.reject_unsupported_settings()?;
        Ok(settings)
    }

    fn reject_unsupported_settings(&self) -> Result<()> {
        self.config.require_values(&[
            ("auto_map", json!({})),
            ("init_inputs", json!([])),
            ("sp_model_kwargs", json!({})),
            ("fast_tokenizer_files", json!([])),
            ("fix_mistral_regex", json!(false)),
        ])?;
        if !self.is_paddle {
            return Ok(());
        }
        self.config
            .require_values(&[("split_special_tokens", json!(false))])?;
        if self.uses_only_case_setting() {
            return Ok(());
        }
        // transformers ignores these two.
        self.config.require_values(&[
            ("do_basic_tokenize", json!(true)),
            ("never_split", json!([])),
        ])
    }

    pub fn uses_only_case_setting(&self) -> bool {
        CASE_ONLY_CLASSES.contains(&&*self.class_name)
    }

    pub fn get_flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.config.get(key)?.unwrap_or(default))
    }

    /// Returns whether the reference library passes token type ids to the model. If not, all are 0.
    pub fn passes_token_types(&self) -> Result<bool> {
        if let Some(names) = self.config.get::<Vec<String>>("model_input_names")? {
            return Ok(names.iter().any(|name| name == "token_type_ids"));
        }
        Ok(match &*self.class_name {
            "DistilBert" => self.is_paddle,
            "TokenizersBackend" => false,
            "PreTrained" => self.is_before_transformers_5,
            _ => true,
        })
    }

    /// A setting that `special_tokens_map.json` may override.
    fn get_overridable<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let overriding = self
            .special_tokens_map
            .as_ref()
            .map(|special_tokens_map| special_tokens_map.get(key))
            .transpose()?;
        Ok(overriding.flatten().or(self.config.get(key)?))
    }

    pub fn get_special_token(&self, key: &str, default: &str) -> Result<String> {
        let spec = self.get_overridable::<TokenSpec>(key)?;
        Ok(spec.map_or(default.to_owned(), |spec| spec.into_token(true).content))
    }

    /// Every token that the settings declare special.
    pub fn list_special_tokens(&self) -> Result<Vec<AddedToken>> {
        let mut specs: Vec<TokenSpec> = Vec::new();
        for key in SPECIAL_TOKEN_KEYS {
            if let Some(spec) = self.get_overridable(key)? {
                specs.push(spec);
            }
        }
        for key in self
            .config
            .list_keys()
            .filter(|key| key.ends_with("_token") && !SPECIAL_TOKEN_KEYS.contains(key))
        {
            // Such a key may also be a flag, as `add_bos_token` is.
            if let Ok(Some(spec)) = self.config.get(key) {
                specs.push(spec);
            }
        }
        for key in ["extra_special_tokens", "additional_special_tokens"] {
            match self.get_overridable(key)? {
                Some(ExtraTokens::List(tokens)) => specs.extend(tokens),
                Some(ExtraTokens::ByName(tokens)) => specs.extend(tokens.into_values()),
                None => {}
            }
        }
        Ok(specs
            .into_iter()
            .map(|spec| spec.into_token(true))
            .collect())
    }

    /// Returns the added tokens by id. `defined` are those of `tokenizer.json`.
    pub fn list_added_tokens(
        &self,
        defined: BTreeMap<u32, AddedToken>,
    ) -> Result<BTreeMap<u32, AddedToken>> {
        let mut tokens = BTreeMap::new();
        if self.special_tokens_map.is_some() {
            let special_tokens = self.list_special_tokens()?;
            let listed = Config::read_as::<BTreeMap<String, u32>>(
                &self.directory.join("added_tokens.json"),
            )?;
            for (content, id) in listed.unwrap_or_default() {
                let is_special = special_tokens.iter().any(|token| token.content == content);
                tokens.insert(id, AddedToken::from(content, is_special));
            }
        }
        tokens.extend(defined);
        let decoder = self
            .config
            .get::<BTreeMap<u32, TokenSpec>>("added_tokens_decoder")?;
        for (id, spec) in decoder.unwrap_or_default() {
            tokens.insert(id, spec.into_token(false));
        }
        Ok(tokens)
    }
}
