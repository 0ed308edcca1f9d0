//! Loads a model from the file system. `sampan-formats` decodes the bytes.

mod config;
mod files;
mod snapshot;

use std::path::Path;
use std::sync::Arc;

use sampan_formats::{ImportedProgram, ParameterizedProgram, Parameters, checkpoint, weights};
use sampan_ir::Program;

pub use self::config::Config;
pub use self::files::{Files, lock_directory};
pub use self::snapshot::snapshot_file;
use crate::Result;

/// The names of in-memory sources in error messages.
const PROGRAM_BUFFER_NAME: &str = "the program's buffer";
const WEIGHTS_BUFFER_NAME: &str = "the weights' buffer";

/// Reads a program, configuration or tokenizer file, after checking its type and size.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    Ok(sampan_formats::read_file(path)?)
}

/// Reads a UTF-8 file with the checks of [`read_file`], and strips its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(sampan_formats::read_text(path)?)
}

/// Reads a `.safetensors` file, an index of such shards, or a `.pdparams` file. No code in a file
/// is executed.
pub fn read_tensors(path: &Path) -> Result<Parameters> {
    Ok(checkpoint::read_tensors(path, snapshot_file)?)
}

/// Reads a program file without its weights.
pub fn read_program(path: &Path) -> Result<ImportedProgram> {
    Ok(sampan_formats::parse_program(path, &read_file(path)?)?)
}

/// Loads a program and its weights. The caller holds [`Files::block_saves`] if the two must come
/// from the same save. `keeps_head` applies to a checkpoint.
pub fn load_files(files: &Files, keeps_head: bool) -> Result<ParameterizedProgram> {
    if files.is_checkpoint() {
        return Ok(checkpoint::load_checkpoint(
            &files.weights,
            snapshot_file,
            keeps_head,
        )?);
    }
    let imported = read_program(&files.program)?;
    let (program, parameter_types) = imported.into_supported(&files.program)?;
    let parameters = weights::read_weights(&files.weights, &parameter_types, snapshot_file)?;
    Ok(ParameterizedProgram {
        program,
        parameters,
    })
}

/// Parses the contents of a program file.
pub fn parse_program(bytes: &[u8]) -> Result<Program> {
    let name = Path::new(PROGRAM_BUFFER_NAME);
    let (program, _) = sampan_formats::parse_program(name, bytes)?.into_supported(name)?;
    Ok(program)
}

/// Loads a model from the contents of its program file and of its combined weights file.
pub fn load_bytes(program_bytes: &[u8], weight_bytes: Vec<u8>) -> Result<ParameterizedProgram> {
    let program_name = Path::new(PROGRAM_BUFFER_NAME);
    let imported = sampan_formats::parse_program(program_name, program_bytes)?;
    let (program, parameter_types) = imported.into_supported(program_name)?;
    let weights_name = Path::new(WEIGHTS_BUFFER_NAME);
    let parameters = weights::read_records(weights_name, Arc::new(weight_bytes), &parameter_types)?;
    Ok(ParameterizedProgram {
        program,
        parameters,
    })
}
