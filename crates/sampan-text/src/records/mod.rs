//! Streams the texts of a plain-text, JSON Lines or CSV file.

mod cells;
mod columns;
mod file;
mod lines;
mod table;

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use indexmap::IndexMap;
use sampan::{Error, Result};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use self::columns::{DEFAULT_COLUMN, describe_missing_column, find_column};
pub use self::file::{Encoding, is_data_file_name, open_records_file};
pub(crate) use self::lines::Lines;
use self::table::Table;

const MAX_LEADING_BLANK_LINES: usize = 1 << 20;

/// The format of a file of texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A text on each line.
    Lines,
    /// A JSON object, or a JSON string, on each line.
    JsonLines,
    /// A table with a header, separated by commas, semicolons, tabs or vertical bars.
    Csv,
}

impl FromStr for Format {
    type Err = Error;

    /// Parses a format's name or file extension.
    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_lowercase() {
            "lines" => Ok(Self::Lines),
            "jsonl" | "ndjson" | "json" => Ok(Self::JsonLines),
            "csv" | "tsv" => Ok(Self::Csv),
            _ => Err(Error::Option(format!(
                "the format must be lines, jsonl or csv, not {name:?}"
            ))),
        }
    }
}

/// A text, with the values of other columns.
#[derive(Debug, Default)]
pub struct Record {
    /// The value of the text column.
    pub text: String,
    /// The JSON of each requested column, as the file has it. A cell of a table is a string.
    pub cells: Vec<Box<RawValue>>,
}

/// Returns the text of a string, of a number as it is written, or of null, which is empty.
pub fn convert_to_text(value: &RawValue) -> Result<String, String> {
    let json = value.get();
    match json.as_bytes()[0] {
        b'"' => serde_json::from_str(json).map_err(|_| "a string is not valid Unicode".into()),
        b'n' => Ok(String::new()),
        b'[' | b'{' => Err("a list or an object was found where a text was expected".into()),
        _ => Ok(json.to_owned()),
    }
}

enum State {
    /// No record has been read. The format is `None` if it must be detected.
    Unread(Option<Format>),
    Lines,
    JsonLines,
    /// With the index of each of the other columns.
    Table(Box<Table>, Vec<usize>),
    Finished,
}

/// An iterator over a file's texts, one for each record. It ends after its first error.
pub struct Records<R> {
    lines: Lines<R>,
    name: PathBuf,
    column: Option<String>,
    other_columns: Vec<String>,
    state: State,
}

impl<R: BufRead> Records<R> {
    /// Without a `format`, it is inferred from the extension of `name`, or else from the first
    /// non-blank line and the presence of `column`. The default column is `text`.
    pub fn new(reader: R, name: &Path, format: Option<Format>, column: Option<&str>) -> Self {
        let extension = name.extension().and_then(|extension| extension.to_str());
        let is_plain = extension.is_some_and(|extension| extension.eq_ignore_ascii_case("txt"))
            && column.is_none();
        let format = format
            .or_else(|| extension?.parse().ok())
            .or(is_plain.then_some(Format::Lines));
        Self {
            lines: Lines::new(reader),
            name: name.to_owned(),
            column: column.map(str::to_owned),
            other_columns: Vec::new(),
            state: State::Unread(format),
        }
    }

    /// Returns the records with the values of `columns`. `encoding` is the one that the reader
    /// [decodes](Encoding::decode).
    pub fn with_columns(
        mut self,
        columns: Vec<String>,
        encoding: Encoding,
    ) -> impl Iterator<Item = Result<Record>> {
        self.other_columns = columns;
        self.lines.encoding = encoding;
        std::iter::from_fn(move || self.read_next())
    }

    fn has_columns(&self) -> bool {
        self.column.is_some() || !self.other_columns.is_empty()
    }

    fn find_other_columns(&self, names: &[String]) -> Result<Vec<usize>, String> {
        let find = |column: &String| {
            find_column(names, column)?.ok_or_else(|| describe_missing_column(Some(column), names))
        };
        self.other_columns.iter().map(find).collect()
    }

    fn read_next(&mut self) -> Option<Result<Record>> {
        let record = self
            .read_record()
            .map_err(|cause| Error::file(&self.name, cause))
            .transpose();
        if !matches!(record, Some(Ok(_))) {
            self.state = State::Finished;
        }
        record
    }

    fn read_record(&mut self) -> Result<Option<Record>, String> {
        // Leading blank lines are records only if the format turns out to be plain lines.
        let mut blank_lines = Vec::new();
        loop {
            let line = match &mut self.state {
                State::Finished => None,
                State::Table(table, indices) => {
                    return Ok(table.read_row(&mut self.lines)?.map(|mut row| Record {
                        cells: indices
                            .iter()
                            .map(|&index| to_raw_value(&row[index]).expect("a string is JSON"))
                            .collect(),
                        text: row.swap_remove(table.column),
                    }));
                }
                _ => self.lines.read_line()?,
            };
            let Some(line) = line else {
                if blank_lines.is_empty() || self.has_columns() {
                    return Ok(None);
                }
                self.read_as_lines(std::mem::take(&mut blank_lines));
                continue;
            };
            if let State::Unread(format) = self.state {
                let is_blank = line.trim().is_empty();
                if format.is_none() && is_blank {
                    blank_lines.push(line);
                    if blank_lines.len() <= MAX_LEADING_BLANK_LINES {
                        continue;
                    }
                    return Err(format!(
                        "it starts with more than {MAX_LEADING_BLANK_LINES} blank lines, so its \
                         format is unknown; give --format"
                    ));
                }
                let is_object = line.trim_start().starts_with('{')
                    && serde_json::from_str::<Value>(&line).is_ok();
                self.state = match (format, self.has_columns()) {
                    (Some(Format::JsonLines), _) => State::JsonLines,
                    (None, _) if is_object => State::JsonLines,
                    (Some(Format::Lines), true) => {
                        return Err("the lines format has no columns".into());
                    }
                    (Some(Format::Lines) | None, false) => {
                        blank_lines.push(line);
                        self.read_as_lines(std::mem::take(&mut blank_lines));
                        continue;
                    }
                    (Some(Format::Csv) | None, _) => {
                        let table = Table::open(&mut self.lines, line, self.column.as_deref())?;
                        let indices = self.find_other_columns(&table.names)?;
                        self.state = State::Table(table.into(), indices);
                        continue;
                    }
                };
            }
            match self.state {
                State::JsonLines if line.trim().is_empty() => {}
                State::JsonLines => {
                    return self
                        .read_json_record(&line)
                        .map(Some)
                        .map_err(|message| format!("line {}: {message}", self.lines.number));
                }
                _ => {
                    return Ok(Some(Record {
                        text: line,
                        cells: Vec::new(),
                    }));
                }
            }
        }
    }

    /// Switches to plain lines, and rereads `consumed_lines`.
    fn read_as_lines(&mut self, consumed_lines: Vec<String>) {
        for line in consumed_lines.into_iter().rev() {
            self.lines.unread(line);
        }
        self.state = State::Lines;
    }

    fn read_json_record(&self, line: &str) -> Result<Record, String> {
        let describe_error = |error: serde_json::Error| {
            let column = error.column();
            format!("JSON Lines has one object per line, but this is invalid at character {column}")
        };
        if !line.trim_start().starts_with('{') {
            let text = convert_to_text(serde_json::from_str(line).map_err(describe_error)?)?;
            self.find_other_columns(&[])?;
            return Ok(Record {
                text,
                cells: Vec::new(),
            });
        }
        let fields: IndexMap<String, &RawValue> =
            serde_json::from_str(line).map_err(describe_error)?;
        let (names, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        let column = self.column.as_deref();
        let Some(index) = find_column(&names, column.unwrap_or(DEFAULT_COLUMN))? else {
            return Err(describe_missing_column(column, &names));
        };
        Ok(Record {
            text: convert_to_text(values[index])?,
            cells: self
                .find_other_columns(&names)?
                .into_iter()
                .map(|index| values[index].to_owned())
                .collect(),
        })
    }
}

impl<R: BufRead> Iterator for Records<R> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        self.read_next().map(|record| Ok(record?.text))
    }
}
