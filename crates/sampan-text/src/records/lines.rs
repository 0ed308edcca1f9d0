//! Reads numbered lines of UTF-8 that end in LF, CRLF or CR.

use std::io::BufRead;

use super::Encoding;
use crate::input::MAX_TEXT_BYTES;

pub struct Lines<R> {
    reader: R,
    /// The number of the last line that was read.
    pub number: usize,
    /// The encoding that `reader` converts from.
    pub encoding: Encoding,
    follows_carriage_return: bool,
    /// A stack of lines that were pushed back.
    unread: Vec<String>,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            number: 0,
            encoding: Encoding::default(),
            follows_carriage_return: false,
            unread: Vec::new(),
        }
    }

    pub fn unread(&mut self, line: String) {
        self.number -= 1;
        self.unread.push(line);
    }

    pub fn read_line(&mut self) -> Result<Option<String>, String> {
        let mut line = Vec::new();
        let number = self.number + 1;
        if let Some(line) = self.unread.pop() {
            self.number = number;
            return Ok(Some(line));
        }
        loop {
            let available = self.reader.fill_buf().map_err(|error| error.to_string())?;
            if std::mem::take(&mut self.follows_carriage_return) && available.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            let length = available
                .iter()
                .position(|byte| b"\r\n".contains(byte))
                .unwrap_or(available.len());
            if number == 1
                && line.is_empty()
                && [&b"PK\x03\x04"[..], b"\xd0\xcf\x11\xe0"]
                    .iter()
                    .any(|magic| available.starts_with(magic))
            {
                return Err(
                    "a workbook or an archive cannot be read; save its sheet as CSV".into(),
                );
            }
            line.extend(&available[..length]);
            if line.len() > MAX_TEXT_BYTES {
                return Err(format!(
                    "line {number} is longer than the limit of {MAX_TEXT_BYTES} bytes"
                ));
            }
            let end = available.get(length).copied();
            let is_eof = available.is_empty();
            self.reader.consume(length + usize::from(end.is_some()));
            self.follows_carriage_return = end == Some(b'\r');
            // Concatenated files have a byte-order mark at the start of each.
            if line.starts_with("\u{feff}".as_bytes()) {
                line.drain(..3);
            }
            if is_eof && line.is_empty() {
                return Ok(None);
            } else if is_eof || end.is_some() {
                break;
            }
        }
        self.number = number;
        // ASCII text in UTF-16 is valid UTF-8, with a NUL after each character.
        let text = String::from_utf8(line)
            .ok()
            .filter(|text| !text.contains('\0'));
        match (text, self.encoding.get_transcoded_name()) {
            // The decoder replaces each invalid sequence with U+FFFD.
            (Some(text), name) if name.is_none() || !text.contains('\u{fffd}') => Ok(Some(text)),
            (_, name) => Err(format!(
                "line {number} is not {} text; name the file's encoding with --encoding",
                name.unwrap_or("UTF-8")
            )),
        }
    }
}
