//! Opens a file of records in its text encoding, and recognises files that are given by mistake.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::str::FromStr;

use encoding_rs_io::DecodeReaderBytesBuilder;
use sampan::{Error, Result};

const WORKBOOK_EXTENSIONS: [&str; 6] = ["xlsx", "xlsm", "xlsb", "xls", "ods", "numbers"];
const DATA_EXTENSIONS: [&str; 9] = [
    "txt", "csv", "tsv", "json", "jsonl", "ndjson", "md", "bio", "pdf",
];

/// A text encoding, such as `gbk` or `windows-1252`, by any of its names in the WHATWG Encoding Standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Default for Encoding {
    fn default() -> Self {
        Self(encoding_rs::UTF_8)
    }
}

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        encoding_rs::Encoding::for_label_no_replacement(name.as_bytes()).map(Self).ok_or_else(|| {
            Error::Option(format!(
                "{name:?} is not a standard name of an encoding, such as utf-8, utf-16le, gbk, big5, shift_jis or windows-1252"
            ))
        })
    }
}

impl Encoding {
    /// Returns the name, unless this is UTF-8, whose bytes are passed on unchecked.
    pub(super) fn get_transcoded_name(self) -> Option<&'static str> {
        (self != Self::default()).then(|| self.0.name())
    }

    /// Converts `reader` to UTF-8. A byte-order mark overrides the encoding.
    pub fn decode(self, reader: impl Read + Send + 'static) -> Box<dyn BufRead + Send> {
        let encoding = self.get_transcoded_name().map(|_| self.0);
        let mut reader = BufReader::new(reader);
        // The decoder waits for three bytes, which would withhold a pipe's first line if that is shorter.
        if encoding.is_none()
            && reader
                .fill_buf()
                .is_ok_and(|bytes| bytes.first().is_none_or(u8::is_ascii))
        {
            return Box::new(reader);
        }
        let mut builder = DecodeReaderBytesBuilder::new();
        builder
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true);
        Box::new(BufReader::new(builder.build(reader)))
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| {
        extensions
            .iter()
            .any(|extension| actual.eq_ignore_ascii_case(extension))
    })
}

/// Opens a file of records, and refuses a workbook.
pub fn open_records_file(path: &Path) -> Result<File> {
    if has_extension(path, &WORKBOOK_EXTENSIONS) {
        return Err(Error::file(
            path,
            "a workbook cannot be read; save its sheet as CSV",
        ));
    }
    File::open(path).map_err(|cause| Error::file(path, cause))
}

/// Returns whether `text` is the name of an existing data file, which its user most likely meant to open.
pub fn is_data_file_name(text: &str) -> bool {
    let path = Path::new(text);
    (has_extension(path, &DATA_EXTENSIONS) || has_extension(path, &WORKBOOK_EXTENSIONS))
        && path.is_file()
}
