//! Imports a Paddle program. `pir` and `legacy` parse the two file formats into the common form of
//! `source`, and `translate` converts that to the IR with the per-op `rules`.

mod arguments;
mod call;
mod dynamic_axis;
mod legacy;
mod liveness;
mod pir;
mod rules;
mod scope;
mod source;
mod translate;

use std::path::Path;

use sampan_ir::{fail, limits};

pub use self::translate::ImportedProgram;
use crate::detect::{describe_file_type, is_protobuf_program};
use crate::file::BYTE_ORDER_MARK;
use crate::{Error, Result};

/// An upper bound on the memory that parsing needs per byte of the file.
const MAX_MEMORY_PER_BYTE: usize = 64;

/// Parses and translates the contents of a program file. `path` names the source in errors.
pub fn parse_program(path: &Path, bytes: &[u8]) -> Result<ImportedProgram> {
    let mut block = parse_main_block(bytes).map_err(|cause| Error::file(path, cause))?;
    liveness::mark_dead_code(&mut block);
    translate::translate_program(&block).map_err(|cause| Error::file(path, cause))
}

fn parse_main_block(bytes: &[u8]) -> sampan_ir::Result<source::Block> {
    let text = bytes
        .strip_prefix(BYTE_ORDER_MARK.as_bytes())
        .unwrap_or(bytes)
        .trim_ascii_start();
    let is_protobuf = is_protobuf_program(bytes);
    if !is_protobuf && !text.starts_with(b"{") {
        match describe_file_type(text) {
            Some(description) => fail!("expected a program, but the file is {description}"),
            None => fail!("the file is not a Paddle program"),
        }
    }
    limits::check_available_memory(bytes.len().saturating_mul(MAX_MEMORY_PER_BYTE))?;
    if is_protobuf {
        legacy::read_program(bytes)
    } else {
        pir::read_program(text)
    }
}
