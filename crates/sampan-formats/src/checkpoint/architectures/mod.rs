//! One builder for each supported architecture. To add one, write its builder and list it in
//! `ARCHITECTURES`.

mod bert;
mod relative;
mod rotary;

use serde_json::json;

use super::encoder_config::{read_head, reject_unimplemented_features};
use super::layers::{ModelBuilder, Outputs};
use crate::{Config, Result};

type Build = fn(&mut ModelBuilder, &Config) -> Result<Outputs>;

pub struct Architecture {
    model_type: &'static str,
    /// Another `model_type`, or the class name by which PaddleNLP 2.4 identifies the architecture.
    alias: Option<&'static str>,
    /// Rejects the architecture's settings that are not implemented.
    check: fn(&Config) -> Result<()>,
    pub build: Build,
}

impl Architecture {
    const fn new(model_type: &'static str, alias: Option<&'static str>, build: Build) -> Self {
        Self {
            model_type,
            alias,
            check: check_standard_settings,
            build,
        }
    }
}

const ARCHITECTURES: [Architecture; 12] = [
    Architecture::new("bert", Some("BertModel"), bert::build_bert),
    Architecture::new("ernie", Some("ErnieModel"), bert::build_ernie),
    Architecture::new("ernie_m", Some("ErnieMModel"), bert::build_ernie_m),
    Architecture::new("roberta", Some("RobertaModel"), bert::build_roberta),
    Architecture::new(
        "xlm-roberta",
        Some("XLMRobertaModel"),
        bert::build_xlm_roberta,
    ),
    Architecture::new(
        "distilbert",
        Some("DistilBertModel"),
        bert::build_distilbert,
    ),
    Architecture::new("electra", None, bert::build_electra),
    Architecture::new("mpnet", None, relative::build_mpnet),
    Architecture {
        check: |config| {
            check_standard_settings(config).and_then(|()| relative::check_deberta(config))
        },
        ..Architecture::new("deberta-v2", None, relative::build_deberta)
    },
    Architecture::new("modernbert", None, rotary::build_modernbert),
    // These two were published with code of their own, so `auto_map` names the architecture itself.
    Architecture {
        check: rotary::check_nomic,
        ..Architecture::new("nomic_bert", None, rotary::build_nomic)
    },
    Architecture {
        check: rotary::check_gte,
        ..Architecture::new("gte", Some("new"), rotary::build_gte)
    },
];

fn check_standard_settings(config: &Config) -> Result<()> {
    config.require_values(&[
        ("position_embedding_type", json!("absolute")),
        ("auto_map", json!({})),
    ])
}

/// Fails unless the architecture, its head and its settings are all implemented.
pub fn find_architecture(config: &Config) -> Result<&'static Architecture> {
    let name: String = config
        .get_first(&["model_type", "init_class"])?
        .unwrap_or_default();
    let is_named = |architecture: &&Architecture| {
        name == architecture.model_type || Some(&*name) == architecture.alias
    };
    let Some(architecture) = ARCHITECTURES.iter().find(is_named) else {
        let supported = ARCHITECTURES
            .map(|architecture| architecture.model_type)
            .join(", ");
        return Err(config.make_error(format!(
            "\"model_type\" is {name:?}, but the supported types are: {supported}"
        )));
    };
    reject_unimplemented_features(config)?;
    (architecture.check)(config)?;
    read_head(config)?;
    Ok(architecture)
}
