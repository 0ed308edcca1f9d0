//! Locates a model's files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sampan_formats::{checkpoint, has_program_header};

use crate::{Error, Result};

/// The paths of a model's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files {
    /// The program file, or a checkpoint's configuration file.
    pub program: PathBuf,
    /// The combined weights file, or the directory that has one file per tensor.
    pub weights: PathBuf,
}

/// In order of preference.
const PROGRAM_EXTENSIONS: [&str; 2] = ["json", "pdmodel"];
const WEIGHTS_EXTENSION: &str = "pdiparams";

/// The file stem of a program whose tensors are stored in separate files.
const SEPARATE_WEIGHTS_STEM: &str = "__model__";

impl Files {
    /// Locates the model at `path`, which is a directory, a prefix, or one of the model's files. An
    /// exported program takes precedence over a checkpoint in the same directory.
    pub fn find(path: &Path) -> Result<Self> {
        let Some(program) = find_program(path)? else {
            let weights =
                checkpoint::find_weights_file(path).ok_or_else(|| make_not_found_error(path))?;
            return Ok(Self {
                program: weights.with_file_name("config.json"),
                weights,
            });
        };
        let has_separate_weights = program
            .file_stem()
            .is_some_and(|stem| stem == SEPARATE_WEIGHTS_STEM);
        let weights = match program.parent() {
            Some(directory) if has_separate_weights => directory.join("."),
            _ => program.with_extension(WEIGHTS_EXTENSION),
        };
        Ok(Self { program, weights })
    }

    /// Returns the directory that contains the model and its tokenizer.
    pub fn get_directory(&self) -> &Path {
        self.program.parent().unwrap_or(&self.program)
    }

    /// Takes a shared lock that blocks saves into the model's directory until the result is
    /// dropped, so that all files read meanwhile come from the same save.
    pub fn block_saves(&self) -> Option<File> {
        lock_directory(self.get_directory(), File::lock_shared)
    }

    /// Returns whether the model is a checkpoint rather than an exported program.
    pub fn is_checkpoint(&self) -> bool {
        checkpoint::is_weights_file(&self.weights) && self.program.ends_with("config.json")
    }
}

/// Takes an advisory lock that lasts until the result is dropped. Returns `None` if the system
/// cannot lock directories.
pub fn lock_directory(directory: &Path, lock: fn(&File) -> io::Result<()>) -> Option<File> {
    let file = File::open(Path::new(".").join(directory)).ok()?;
    lock(&file).ok()?;
    Some(file)
}

fn make_not_found_error(path: &Path) -> Error {
    let cause = if path.is_dir() {
        "this directory has no program, which `paddle.jit.save` writes as a .json or .pdmodel file, \
         and no model.safetensors, pytorch_model.bin or model_state.pdparams"
    } else {
        "no such directory, program file or program file prefix; a hub id has the form owner/name"
    };
    Error::file(path, cause)
}

fn find_program(path: &Path) -> Result<Option<PathBuf>> {
    if path.is_file() {
        if path
            .extension()
            .is_some_and(|extension| extension == WEIGHTS_EXTENSION)
        {
            return Ok(find_program_with_prefix(&path.with_extension("")));
        }
        if checkpoint::is_weights_file(path) {
            return Ok(None);
        }
        return Ok(Some(path.to_owned()));
    }
    match find_program_with_prefix(path) {
        None if path.is_dir() => find_program_in_directory(path),
        program => Ok(program),
    }
}

fn find_program_with_prefix(prefix: &Path) -> Option<PathBuf> {
    PROGRAM_EXTENSIONS
        .iter()
        .map(|extension| prefix.with_added_extension(extension))
        .find(|path| path.is_file())
}

fn find_program_in_directory(directory: &Path) -> Result<Option<PathBuf>> {
    for stem in ["inference", SEPARATE_WEIGHTS_STEM] {
        if let Some(program) = find_program_with_prefix(&directory.join(stem)) {
            return Ok(Some(program));
        }
    }
    let entries = fs::read_dir(directory).map_err(|cause| Error::file(directory, cause))?;
    let mut programs = Vec::new();
    for entry in entries.flatten() {
        let path = entry.path();
        let is_preferred_format =
            find_program_with_prefix(&path.with_extension("")).as_ref() == Some(&path);
        // The extension is not enough, since tokenizer and configuration files are JSON too.
        if is_preferred_format
            && (path.with_extension(WEIGHTS_EXTENSION).exists() || has_program_header(&path))
        {
            programs.push(path);
        }
    }
    programs.sort();
    match &programs[..] {
        [program] => Ok(Some(program.clone())),
        [] => Ok(Some(directory.join(SEPARATE_WEIGHTS_STEM)).filter(|program| program.is_file())),
        _ => {
            let names: Vec<_> = programs
                .iter()
                .filter_map(|path| path.file_name())
                .map(|name| name.to_string_lossy())
                .collect();
            let cause = format!(
                "this directory has several programs; specify one of: {}",
                names.join(", ")
            );
            Err(Error::file(directory, cause))
        }
    }
}
