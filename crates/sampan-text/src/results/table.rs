//! Writes results as CSV.

use std::io;

use sampan::AtomicFile;
use serde_json::value::RawValue;

use super::Fields;

pub struct TableWriter {
    writer: csv::Writer<AtomicFile>,
    has_header: bool,
}

/// Prefixes an apostrophe to a text that a spreadsheet would evaluate. A signed number is not a formula.
fn escape_formula(mut text: String) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    if !is_number
        && (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']))
    {
        text.insert(0, '\'');
    }
    text
}

/// A list or an object stays JSON.
fn format_cell(value: &RawValue) -> String {
    match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => escape_formula(text.unwrap_or_default()),
        Err(_) => value.get().to_owned(),
    }
}

impl TableWriter {
    pub fn new(file: AtomicFile, separator: u8) -> Self {
        Self {
            writer: csv::WriterBuilder::new()
                .delimiter(separator)
                .from_writer(file),
            has_header: false,
        }
    }

    pub fn write_row(&mut self, fields: &Fields) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            self.writer
                .write_record(fields.keys().cloned().map(escape_formula))?;
        }
        Ok(self
            .writer
            .write_record(fields.values().map(|value| format_cell(value)))?)
    }

    pub fn finish(self) -> io::Result<AtomicFile> {
        self.writer
            .into_inner()
            .map_err(csv::IntoInnerError::into_error)
    }
}
