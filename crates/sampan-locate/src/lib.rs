//! Locates a model's files, and selects those to download from the hub.

#![forbid(unsafe_code)]

use std::path::Path;

use sampan::model_files::{
    CHECKPOINT_FILES, check_checkpoint_config, is_companion_file, is_safe_relative_path,
};
use sampan::{Error, Files, Result, RunOptions};
use sampan_hub::{Cancellation, FileSelection, Repository};

/// The owner of each well-known family whose ids are often written without one, by the start of its names.
const OWNERS: [(&str, &str); 8] = [
    ("google-bert", "bert-base- bert-large-"),
    ("distilbert", "distilbert-base- distilroberta-base"),
    ("FacebookAI", "roberta-base roberta-large xlm-roberta-"),
    (
        "sentence-transformers",
        "all-MiniLM- all-mpnet- all-distilroberta- paraphrase- multi-qa- msmarco- distiluse- LaBSE",
    ),
    ("cross-encoder", "ms-marco-"),
    ("answerdotai", "ModernBERT-"),
    ("microsoft", "deberta-v3- mdeberta-v3- mpnet-base"),
    (
        "PaddlePaddle",
        "uie-base uie-m uie-nano ernie-1.0- ernie-2.0- ernie-3.0- ernie-m- PP-OCRv",
    ),
];

/// Returns the files of a model, given its path or a hub id such as `owner/name` or
/// `owner/name@revision`. `model` is a hub id only if no directory `owner` exists.
///
/// The current revision is requested from the hub. If that fails, or `HF_HUB_OFFLINE` is set, the
/// cached revision is used.
pub fn locate(model: impl AsRef<Path>) -> Result<Files> {
    locate_with(model, &RunOptions::default())
}

/// Like [`locate`], but `run_options` can cancel the download.
pub fn locate_with(model: impl AsRef<Path>, run_options: &RunOptions) -> Result<Files> {
    let model = model.as_ref();
    let name = add_owner(model);
    let Some((id, revision)) = name.as_deref().and_then(parse_hub_id) else {
        return Files::find(model);
    };
    let is_cancelled = || run_options.check_cancellation().is_err();
    let result = Repository::new(id, revision)
        .and_then(|repository| repository.fetch(&ModelFileSelection, Cancellation(&is_cancelled)));
    match result {
        Ok(directory) => Files::find(&directory),
        Err(sampan_hub::Error::Cancelled) => Err(Error::Interrupted),
        Err(cause) => Err(Error::file(
            model,
            format!("there is no such directory, and as a hub id: {cause}"),
        )),
    }
}

/// Completes an id such as `bert-base-uncased`, unless a local model has that name.
fn add_owner(model: &Path) -> Option<String> {
    let name = model.to_str()?;
    let matches =
        |(_, prefixes): &&(&str, &str)| prefixes.split(' ').any(|prefix| name.starts_with(prefix));
    match OWNERS.iter().find(matches) {
        Some((owner, _))
            if !name.contains('/') && !model.exists() && Files::find(model).is_err() =>
        {
            Some(format!("{owner}/{name}"))
        }
        _ => Some(name.to_owned()),
    }
}

fn parse_hub_id(name: &str) -> Option<(&str, &str)> {
    let (id, revision) = sampan_hub::parse_repository_id(name)?;
    let (owner, _) = id.split_once('/')?;
    (!Path::new(owner).is_dir()).then_some((id, revision))
}

/// Selects the configuration and tokenizer files, followed by the model in one format.
struct ModelFileSelection;

impl FileSelection for ModelFileSelection {
    fn select<'a>(&self, available: &'a [String]) -> Result<Vec<&'a str>, String> {
        let mut names: Vec<&str> = available.iter().map(String::as_str).collect();
        names.retain(|name| is_safe_relative_path(name));
        let mut model_files = select_exported_program(&names);
        if model_files.is_empty() {
            model_files = select_checkpoint(&names)?;
        }
        let is_superseded = |name: &str| {
            let directory = name.strip_suffix("/pytorch_model.bin");
            directory.is_some_and(|directory| {
                available.contains(&format!("{directory}/model.safetensors"))
            })
        };
        names.retain(|name| is_companion_file(name) && !is_superseded(name));
        names.extend(model_files);
        Ok(names)
    }

    fn check_before_download(&self, directory: &Path, name: &str) -> Result<(), String> {
        if CHECKPOINT_FILES
            .iter()
            .any(|weights| *weights == name || is_shard_of(name, weights))
        {
            check_checkpoint_config(directory).map_err(|cause| cause.to_string())?;
        }
        Ok(())
    }

    fn is_cached_in(&self, directory: &Path) -> bool {
        Files::find(directory).is_ok()
    }
}

/// Returns the top-level programs and their weights, with the weights first.
fn select_exported_program<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let mut selected = Vec::new();
    for &name in names {
        if !name.contains('/')
            && let Some((stem, "json" | "pdmodel" | "pdiparams")) = name.rsplit_once('.')
            && names.contains(&format!("{stem}.pdiparams").as_str())
        {
            selected.push(name);
        }
    }
    selected.sort_by_key(|name| !name.ends_with(".pdiparams"));
    selected
}

/// Returns the weights file, preceded by its shards if it is an index.
fn select_checkpoint<'a>(names: &[&'a str]) -> Result<Vec<&'a str>, &'static str> {
    let Some(weights) = CHECKPOINT_FILES
        .into_iter()
        .find(|name| names.contains(name))
    else {
        return Err(
            "the repository has no exported program, model.safetensors, pytorch_model.bin or model_state.pdparams",
        );
    };
    let mut selected = names.to_vec();
    selected.retain(|name| is_shard_of(name, weights));
    selected.push(weights);
    Ok(selected)
}

/// Returns whether `name` is like `model-00001-of-00002.safetensors` for `model.safetensors.index.json`.
fn is_shard_of(name: &str, index_name: &str) -> bool {
    let parts = index_name
        .strip_suffix(".index.json")
        .and_then(|weights| weights.split_once('.'));
    parts.is_some_and(|(stem, extension)| {
        !name.contains('/')
            && name.starts_with(&format!("{stem}-"))
            && name.ends_with(&format!(".{extension}"))
    })
}
