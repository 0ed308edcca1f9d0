//! A model's companion files: its tokenizer, labels and pooling configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use sampan_formats::checkpoint::CHECKPOINT_FILES;
use sampan_formats::{add_paddlenlp_marker, is_safe_relative_path, read_file, read_json};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{AtomicFile, Error, Files, Result};

/// A text model has at least one of these.
pub const TOKENIZER_FILES: [&str; 5] = [
    "tokenizer.json",
    "spm.model",
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
];

/// The file names that sentence-transformers has used for the settings of its first module.
pub const TRANSFORMER_SETTINGS_FILES: [&str; 4] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_xlm-roberta_config.json",
];

const OTHER_FILES: [&str; 10] = [
    "config.json",
    "model_config.json",
    "adapter_config.json",
    "inference.yml",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "modules.json",
    "config_sentence_transformers.json",
];

const MODULE_FILES: [&str; 3] = ["config.json", "model.safetensors", "pytorch_model.bin"];

const MANIFEST_FILE: &str = ".sampan-files";

/// Records the companion files that earlier saves wrote into a directory.
#[derive(Default, Deserialize, Serialize)]
struct Manifest {
    /// The program that the files belong to.
    program: String,
    /// The SHA-256 of each file. A later save replaces only files that still match.
    hashes: BTreeMap<String, String>,
    /// Programs whose companion files were not written because they conflict with these.
    mismatched_programs: BTreeSet<String>,
}

impl Manifest {
    fn read(directory: &Path) -> Self {
        read_json(&directory.join(MANIFEST_FILE))
            .unwrap_or(None)
            .unwrap_or_default()
    }
}

fn get_file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Fails if the tokenizer in a saved program's directory belongs to another model.
pub fn check_companions_match(files: &Files) -> Result<()> {
    let manifest = Manifest::read(files.get_directory());
    if manifest
        .mismatched_programs
        .contains(&get_file_name(&files.program))
    {
        let cause = format!(
            "the tokenizer and settings in this directory belong to {:?}; save each text model in its own directory",
            manifest.program
        );
        return Err(Error::file(&files.program, cause));
    }
    Ok(())
}

/// Returns the name of a model's file in `directory` that no save wrote there, or that was edited since.
pub fn find_foreign_file(directory: &Path) -> Option<&'static str> {
    let manifest = Manifest::read(directory);
    let is_foreign = |name: &&str| {
        let path = directory.join(name);
        let hash = || {
            read_file(&path)
                .ok()
                .map(|contents| compute_hash(&contents))
        };
        path.exists()
            && manifest
                .hashes
                .get(*name)
                .is_none_or(|expected| hash().as_ref() != Some(expected))
    };
    let companions = TOKENIZER_FILES
        .into_iter()
        .chain(OTHER_FILES)
        .chain(CHECKPOINT_FILES);
    let program = (manifest.program != "inference.json").then_some("inference.pdiparams");
    companions.chain(program).find(is_foreign)
}

/// Returns whether the relative path `name` is a companion file.
pub fn is_companion_file(name: &str) -> bool {
    match name.split_once('/') {
        None => TOKENIZER_FILES
            .iter()
            .chain(&TRANSFORMER_SETTINGS_FILES)
            .chain(&OTHER_FILES)
            .any(|known| *known == name),
        // sentence-transformers keeps its later modules in directories such as `1_Pooling`.
        Some((directory, file)) => {
            directory.starts_with(|first| matches!(first, '1'..='9'))
                && MODULE_FILES.contains(&file)
        }
    }
}

/// The contents of a model's companion files at load time, by relative path.
#[derive(Clone, Default, Hash)]
pub struct Companions(Arc<BTreeMap<String, Vec<u8>>>);

impl fmt::Debug for Companions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(self.0.keys()).finish()
    }
}

fn compute_hash(contents: &[u8]) -> String {
    base16ct::lower::encode_string(&Sha256::digest(contents))
}

impl Companions {
    pub(crate) fn read(files: &Files) -> Result<Self> {
        let directory = files.get_directory().join(".");
        // Without a tokenizer, a `config.json` next to a program may be unrelated to it.
        if !files.is_checkpoint()
            && !TOKENIZER_FILES
                .iter()
                .any(|name| directory.join(name).is_file())
        {
            return Ok(Self::default());
        }
        let mut contents = BTreeMap::new();
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            let entry_name = entry.file_name().to_string_lossy().into_owned();
            let nested_names = MODULE_FILES.map(|file| format!("{entry_name}/{file}"));
            for name in nested_names.into_iter().chain([entry_name]) {
                let path = directory.join(&name);
                if is_companion_file(&name) && path.is_file() {
                    contents.insert(name, read_file(&path)?);
                }
            }
        }
        // PaddleNLP's tokenizers behave differently, and the name of the weights file may be the
        // only sign of PaddleNLP. A save does not keep that name, so the configuration records it.
        if directory.join("model_state.pdparams").exists()
            && let Some(config) = contents.get_mut("config.json")
        {
            add_paddlenlp_marker(&directory.join("config.json"), config)?;
        }
        Ok(Self(Arc::new(contents)))
    }

    /// Returns the tokenizer's files, with `config` as the only other one. They describe a model that has a
    /// new head.
    pub fn with_config(&self, config: Vec<u8>) -> Self {
        let mut files = (*self.0).clone();
        files.retain(|name, _| {
            !name.contains('/')
                && ![
                    "modules.json",
                    "config_sentence_transformers.json",
                    "model_config.json",
                ]
                .contains(&&**name)
        });
        files.insert("config.json".into(), config);
        Self(Arc::new(files))
    }

    /// Returns the contents of the file at the relative path `name`.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// Stages these files as the companions of `program_path`. Never overwrites a file that no save
    /// wrote, that was edited since, or that another program uses.
    pub(crate) fn stage(
        &self,
        directory: &Path,
        program_path: &Path,
    ) -> io::Result<StagedCompanions> {
        let mut staged = StagedCompanions::default();
        let mut manifest = Manifest::read(directory);
        let program = get_file_name(program_path);
        let was_mismatched = manifest.mismatched_programs.remove(&program);
        let is_manifest_changed = !self.0.is_empty()
            && self.stage_files(directory, program, &mut manifest, &mut staged)?;
        if is_manifest_changed || was_mismatched {
            let manifest_json = serde_json::to_vec(&manifest)?;
            staged.files.push(AtomicFile::stage(
                &directory.join(MANIFEST_FILE),
                &manifest_json,
            )?);
        }
        Ok(staged)
    }

    /// Adds the files to `staged` and updates `manifest`. Returns `false`, and changes neither, if
    /// `directory` holds a tokenizer that the user supplied.
    fn stage_files(
        &self,
        directory: &Path,
        program: String,
        manifest: &mut Manifest,
        staged: &mut StagedCompanions,
    ) -> io::Result<bool> {
        let read_hash = |name: &str| {
            let contents = read_file(&directory.join(name)).ok()?;
            Some(compute_hash(&contents))
        };
        let hashes: BTreeMap<String, String> = self
            .0
            .iter()
            .map(|(name, contents)| (name.clone(), compute_hash(contents)))
            .collect();
        let mut replaceable = manifest.hashes.clone();
        replaceable.retain(|name, hash| {
            is_safe_relative_path(name)
                && is_companion_file(name)
                && read_hash(name).as_ref() == Some(hash)
        });
        let is_protected = |name: &str| {
            directory.join(name).symlink_metadata().is_ok() && !replaceable.contains_key(name)
        };

        // Added files could take precedence over the user's tokenizer.
        let has_custom_tokenizer = TOKENIZER_FILES
            .iter()
            .any(|&name| is_protected(name) && read_hash(name).as_ref() != hashes.get(name));
        if has_custom_tokenizer {
            return Ok(false);
        }

        let is_used_by_other_program =
            manifest.program != program && directory.join(&manifest.program).is_file();
        if is_used_by_other_program {
            if manifest.hashes != hashes {
                manifest.mismatched_programs.insert(program);
            }
            return Ok(true);
        }

        for name in replaceable.keys() {
            if !hashes.contains_key(name) {
                staged.obsolete_paths.push(directory.join(name));
            }
        }
        manifest.hashes = hashes;
        manifest
            .hashes
            .retain(|name, _| *name != program && !is_protected(name));
        manifest.program = program;
        for name in manifest.hashes.keys() {
            let path = directory.join(name);
            fs::create_dir_all(path.with_file_name(""))?;
            staged.files.push(AtomicFile::stage(&path, &self.0[name])?);
        }
        Ok(true)
    }
}

/// Changes to the companion files that are written but not yet committed.
#[derive(Default)]
pub(crate) struct StagedCompanions {
    files: Vec<AtomicFile>,
    obsolete_paths: Vec<PathBuf>,
}

impl StagedCompanions {
    pub fn commit(self) -> io::Result<()> {
        for path in self.obsolete_paths {
            fs::remove_file(path)?;
        }
        for file in self.files {
            file.commit()?;
        }
        Ok(())
    }
}
