//! Writes results as JSON Lines, as CSV or as a NumPy matrix.

mod matrix;
mod table;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use sampan::{AtomicFile, Error, Result};
use serde::Serialize;
use serde_json::value::RawValue;

use self::matrix::MatrixWriter;
use self::table::TableWriter;
use crate::answer::Answer;

/// The names of a record's columns that are copied to its results, and their values as JSON.
pub type KeptColumns<'a> = (&'a [String], &'a [Box<RawValue>]);

type Fields<'a> = IndexMap<String, &'a RawValue>;

/// Returns the kept columns, followed by the fields of the object `result_json`. A kept column whose name
/// the result has too gets the prefix `input_`.
fn join_fields<'a>(
    (names, values): KeptColumns<'a>,
    result_json: &'a str,
) -> io::Result<Fields<'a>> {
    let result: Fields = serde_json::from_str(result_json)?;
    let mut fields = Fields::new();
    for (name, value) in names.iter().zip(values) {
        let mut key = name.clone();
        while result.contains_key(&key) || (key != *name && names.contains(&key)) {
            key.insert_str(0, "input_");
        }
        fields.insert(key, value);
    }
    fields.extend(result);
    Ok(fields)
}

/// Writes the kept columns and the fields of `result` as one line of JSON.
pub fn write_json_line(
    writer: &mut impl Write,
    kept: KeptColumns,
    result: &impl Serialize,
) -> io::Result<()> {
    let mut json = serde_json::to_string(result)?;
    if !kept.0.is_empty() {
        json = serde_json::to_string(&join_fields(kept, &json)?)?;
    }
    json.push('\n');
    writer.write_all(json.as_bytes())
}

enum Destination {
    JsonLines(AtomicFile),
    Table(Box<TableWriter>),
    Matrix(MatrixWriter),
}

/// A file of results. The file at its path is unchanged until [`ResultFile::commit`].
pub struct ResultFile {
    path: PathBuf,
    destination: Destination,
}

impl ResultFile {
    /// The extension selects the format: `jsonl`, `json` or `ndjson`; `csv` or `tsv`; or `npy`.
    pub fn create(path: &Path) -> Result<Self> {
        let extension = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let create_file = || AtomicFile::create(path).map_err(|cause| Error::file(path, cause));
        let destination = match &*extension {
            "jsonl" | "json" | "ndjson" => Destination::JsonLines(create_file()?),
            "csv" => Destination::Table(TableWriter::new(create_file()?, b',').into()),
            "tsv" => Destination::Table(TableWriter::new(create_file()?, b'\t').into()),
            "npy" => Destination::Matrix(MatrixWriter::new(create_file()?)),
            _ => {
                return Err(Error::file(
                    path,
                    "the name of an output file must end in .jsonl, .csv, .tsv or .npy",
                ));
            }
        };
        Ok(Self {
            path: path.to_owned(),
            destination,
        })
    }

    /// Returns whether the file holds nothing but one embedding for each record.
    pub fn is_matrix(&self) -> bool {
        matches!(self.destination, Destination::Matrix(_))
    }

    /// Writes a result that serializes to an object.
    pub fn write(&mut self, kept: KeptColumns, result: &impl Serialize) -> Result<()> {
        let outcome = match &mut self.destination {
            Destination::JsonLines(file) => write_json_line(file, kept, result),
            Destination::Table(table) => serde_json::to_string(result)
                .map_err(io::Error::from)
                .and_then(|json| table.write_row(&join_fields(kept, &json)?)),
            Destination::Matrix(_) => Err(io::Error::other(
                "a .npy file holds only one embedding for each record; use .jsonl or .csv",
            )),
        };
        outcome.map_err(|cause| Error::file(&self.path, cause))
    }

    /// Writes the rows for the answer to the record at index `record`.
    pub fn write_answer(
        &mut self,
        kept: KeptColumns,
        record: usize,
        answer: &Answer,
    ) -> Result<()> {
        match (&mut self.destination, answer) {
            (Destination::Matrix(matrix), Answer::Embedding { embedding, .. })
                if kept.0.is_empty() =>
            {
                matrix
                    .write_row(embedding)
                    .map_err(|cause| Error::file(&self.path, cause))
            }
            // The names that are present vary by record, and the columns of a table cannot.
            (Destination::Table(_), Answer::Fields(fields)) => {
                self.write(kept, &IndexMap::from([("fields", fields)]))
            }
            _ => answer
                .list_rows(record)
                .iter()
                .try_for_each(|row| self.write(kept, row)),
        }
    }

    /// Replaces the file at the path.
    pub fn commit(self) -> Result<()> {
        let file = match self.destination {
            Destination::JsonLines(file) => Ok(file),
            Destination::Table(table) => table.finish(),
            Destination::Matrix(matrix) => matrix.finish(),
        };
        file.and_then(AtomicFile::commit)
            .map_err(|cause| Error::file(&self.path, cause))
    }
}
