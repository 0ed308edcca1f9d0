//! The rows of a CSV file.

use std::io::BufRead;

use super::cells::{CellSplitter, NO_SEPARATOR, SEPARATORS, count_non_empty};
use super::columns::{DEFAULT_COLUMN, describe_missing_column, find_column};
use super::lines::Lines;

/// The maximum number of title and note rows above the header.
const MAX_PREAMBLE_ROWS: usize = 20;

pub struct Table {
    splitter: CellSplitter,
    /// The index of the text column.
    pub column: usize,
    pub names: Vec<String>,
}

/// A possible header row, split at one separator.
struct HeaderCandidate {
    separator: u8,
    skips_initial_space: bool,
    names: Vec<String>,
}

impl HeaderCandidate {
    fn new(row: &str, separator: u8) -> Self {
        let skips_initial_space = row.contains(char::from(separator))
            && row
                .split(char::from(separator))
                .skip(1)
                .all(|rest| rest.starts_with(' '));
        let names = CellSplitter::new(separator, skips_initial_space)
            .split_row(row.to_owned(), || Ok(None));
        Self {
            separator,
            skips_initial_space,
            names: names.unwrap_or_default(),
        }
    }

    /// Splits `row` at each separator. The results are in descending order of cell count.
    fn list_for_row(row: &str) -> [Self; 4] {
        let mut candidates = SEPARATORS.map(|separator| Self::new(row, separator));
        candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.names.len()));
        candidates
    }

    /// Returns whether this can be the header below `title`. A data row may contain the column's
    /// name, but then the preceding rows have the same structure.
    fn may_follow(&self, title: &str) -> bool {
        let title_row = Self::new(title, self.separator);
        let is_prose = title_row.skips_initial_space && !self.skips_initial_space;
        count_non_empty(&title_row.names) < count_non_empty(&self.names).max(2)
            || is_prose
            || title.starts_with("sep=")
    }
}

/// Returns whether the next non-empty row is a wider header, in which case the previous row is a
/// title.
fn header_follows(lines: &mut Lines<impl BufRead>, column: &str) -> Result<bool, String> {
    let mut lookahead_lines = Vec::new();
    let mut is_header = false;
    while let Some(line) = lines.read_line()? {
        let [
            HeaderCandidate {
                names,
                skips_initial_space,
                ..
            },
            ..,
        ] = HeaderCandidate::list_for_row(&line);
        lookahead_lines.push(line);
        if count_non_empty(&names) > 0 || lookahead_lines.len() == MAX_PREAMBLE_ROWS {
            // A row with numbers, or with spaces after its separators as in prose, is data.
            let is_name = |name: &String| name.parse::<f64>().is_err() && !skips_initial_space;
            is_header = count_non_empty(&names) > 1
                && names.iter().all(is_name)
                && find_column(&names, column)?.is_some();
            break;
        }
    }
    for line in lookahead_lines.into_iter().rev() {
        lines.unread(line);
    }
    Ok(is_header)
}

impl Table {
    /// Reads up to and including the header: the first row that contains the column's name, with
    /// any separator.
    pub fn open(
        lines: &mut Lines<impl BufRead>,
        first: String,
        column: Option<&str>,
    ) -> Result<Self, String> {
        let mut preamble_rows: Vec<String> = Vec::new();
        let mut widest = Vec::new();
        let mut next = Some(first);
        let column_name = column.unwrap_or(DEFAULT_COLUMN);
        while let Some(mut row) = next.filter(|_| lines.number <= MAX_PREAMBLE_ROWS) {
            while row.matches('"').count() % 2 == 1
                && lines.number <= MAX_PREAMBLE_ROWS
                && opens_cell(&row)
            {
                let Some(line) = lines.read_line()? else {
                    break;
                };
                row.extend(["\n", &line]);
            }
            let candidates = HeaderCandidate::list_for_row(&row);
            for candidate @ HeaderCandidate {
                separator,
                skips_initial_space,
                names,
            } in &candidates
            {
                if let Some(column) = find_column(names, column_name)?
                    && preamble_rows
                        .iter()
                        .all(|title| candidate.may_follow(title))
                    && (count_non_empty(names) > 1 || !header_follows(lines, column_name)?)
                {
                    let separator = if names.len() == 1 {
                        NO_SEPARATOR
                    } else {
                        *separator
                    };
                    let splitter = CellSplitter::new(separator, *skips_initial_space);
                    return Ok(Self {
                        splitter,
                        column,
                        names: names.clone(),
                    });
                }
            }
            let [HeaderCandidate { names, .. }, ..] = candidates;
            match count_non_empty(&names) {
                0 => preamble_rows.clear(),
                _ => preamble_rows.push(row),
            }
            if count_non_empty(&names) > count_non_empty(&widest) && count_non_empty(&widest) < 2 {
                widest = names;
            }
            next = lines.read_line()?;
        }
        Err(describe_missing_column(column, &widest))
    }

    /// Returns a cell for each of `names`.
    pub fn read_row(
        &mut self,
        lines: &mut Lines<impl BufRead>,
    ) -> Result<Option<Vec<String>>, String> {
        while let Some(line) = lines.read_line()? {
            // A spreadsheet saves an empty cell of a single-column table as a blank line.
            match (line.trim_matches(' ').is_empty(), self.names.len()) {
                (true, 1) => return Ok(Some(vec![line])),
                (true, _) => continue,
                _ => {}
            }
            let number = lines.number;
            let add_line_number = |message: String| {
                if message.starts_with("line ") {
                    message
                } else {
                    format!("line {number} {message}")
                }
            };
            let mut cells = self
                .splitter
                .split_row(line, || lines.read_line())
                .map_err(add_line_number)?;
            if count_non_empty(cells.get(self.names.len()..).unwrap_or_default()) > 0 {
                return Err(format!(
                    "line {number} has {} cells, but the header has {}; a cell with a separator \
                     in it needs quotes",
                    cells.len(),
                    self.names.len()
                ));
            }
            cells.resize(self.names.len(), String::new());
            return Ok(Some(cells));
        }
        Ok(None)
    }
}

/// Returns whether the last quote of `row` starts a cell, which then continues on the next line.
fn opens_cell(row: &str) -> bool {
    row.rsplit_once('"').is_some_and(|(before, _)| {
        before
            .bytes()
            .last()
            .is_none_or(|last| SEPARATORS.contains(&last))
    })
}
