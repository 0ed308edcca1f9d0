//! Streams rows of float32 into a `.npy` file, whose header is written once their number is known.

use std::io::{self, Seek, Write};

use sampan::AtomicFile;

/// The magic string, version 1.0, and the length of the text that fills `HEADER_BYTES`.
const PREAMBLE: &[u8; 10] = b"\x93NUMPY\x01\x00\x76\x00";
const HEADER_BYTES: usize = 128;

pub struct MatrixWriter {
    file: AtomicFile,
    row_count: usize,
    width: usize,
}

impl MatrixWriter {
    pub fn new(file: AtomicFile) -> Self {
        Self {
            file,
            row_count: 0,
            width: 0,
        }
    }

    pub fn write_row(&mut self, row: &[f32]) -> io::Result<()> {
        if self.row_count == 0 {
            self.file.write_all(&[0; HEADER_BYTES])?;
            self.width = row.len();
        }
        if row.len() != self.width {
            return Err(io::Error::other("the embeddings differ in width"));
        }
        self.row_count += 1;
        row.iter()
            .try_for_each(|element| self.file.write_all(&element.to_le_bytes()))
    }

    pub fn finish(mut self) -> io::Result<AtomicFile> {
        let Self {
            row_count, width, ..
        } = self;
        let text =
            format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({row_count}, {width})}}");
        self.file.rewind()?;
        self.file.write_all(PREAMBLE)?;
        writeln!(self.file, "{text:0$}", HEADER_BYTES - PREAMBLE.len() - 1)?;
        Ok(self.file)
    }
}
