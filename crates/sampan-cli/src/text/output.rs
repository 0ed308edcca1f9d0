//! Sends results to a file, or to standard output as JSON or for a terminal.

use std::io::{self, Write};

use anyhow::{Result, bail};
use sampan_text::{Answer, Record, ResultFile, write_json_line};
use serde::Serialize;

use super::display::write_answer;
use super::input::InputArgs;
use crate::terminal::replace_control_characters;

pub struct Output<'a> {
    kept_names: &'a [String],
    file: Option<ResultFile>,
    prints_json: bool,
    /// What is not yet written to standard output.
    buffer: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn create(args: &'a InputArgs) -> Result<Self> {
        if let (Some(input), Some(output)) = (&args.file, &args.output)
            && let Ok(input) = input.canonicalize()
            && output.canonicalize().is_ok_and(|output| output == input)
        {
            bail!("--output must not be the input file {}", input.display());
        }
        let output = Self {
            kept_names: &args.keep,
            file: args.output.as_deref().map(ResultFile::create).transpose()?,
            prints_json: args.prints_json(),
            buffer: Vec::new(),
        };
        if output.is_matrix() && !args.keep.is_empty() {
            bail!(
                "a .npy file cannot hold the columns of --keep; its rows are in input order, or use .jsonl or .csv"
            );
        }
        Ok(output)
    }

    pub fn is_matrix(&self) -> bool {
        self.file.as_ref().is_some_and(ResultFile::is_matrix)
    }

    /// `display` formats the result for a terminal.
    pub fn write(
        &mut self,
        record: &Record,
        result: &impl Serialize,
        display: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> Result<()> {
        let kept = (self.kept_names, &record.cells[..]);
        match &mut self.file {
            Some(file) => file.write(kept, result)?,
            None if self.prints_json => write_json_line(&mut self.buffer, kept, result)?,
            None => {
                for cell in &record.cells[..self.kept_names.len()] {
                    write!(
                        self.buffer,
                        "{}  ",
                        replace_control_characters(cell.get().chars())
                    )?;
                }
                display(&mut self.buffer)?;
                self.buffer.push(b'\n');
            }
        }
        Ok(())
    }

    pub fn write_answer(&mut self, record: &Record, index: usize, answer: &Answer) -> Result<()> {
        match &mut self.file {
            Some(file) => Ok(file.write_answer((self.kept_names, &record.cells), index, answer)?),
            None if self.prints_json => answer
                .list_rows(index)
                .iter()
                .try_for_each(|row| self.write(record, row, |_| Ok(()))),
            None => self.write(record, answer, |buffer| {
                write_answer(buffer, &record.text, answer)
            }),
        }
    }

    pub fn flush(&mut self, writer: &mut impl Write) -> io::Result<()> {
        writer.write_all(&self.buffer)?;
        self.buffer.clear();
        writer.flush()
    }

    pub fn commit(self) -> Result<()> {
        Ok(self.file.map_or(Ok(()), ResultFile::commit)?)
    }
}
