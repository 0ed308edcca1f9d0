//! Reads texts from the arguments, a file or standard input.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use sampan::Device;
use sampan_text::{Encoding, Format, Record, Records, is_data_file_name, open_records_file};

use super::prefetch_queue::PrefetchQueue;

#[derive(clap::Args)]
pub struct InputArgs {
    /// The texts [default: those of --file, or of standard input]
    #[arg(value_name = "TEXT", conflicts_with_all = ["file", "column", "format", "keep", "encoding"])]
    texts: Vec<String>,
    /// A file of text lines, JSON Lines or CSV, or - for standard input
    #[arg(long, short)]
    pub file: Option<PathBuf>,
    /// The column or key that holds the text [default: text]
    #[arg(long, short)]
    column: Option<String>,
    /// lines, jsonl or csv [default: inferred from the file's extension and first line]
    #[arg(long)]
    format: Option<Format>,
    /// The file's encoding, such as gbk or windows-1252 [default: UTF-8, or UTF-16 with a byte-order mark]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// Copy this column or key to each result. It can be repeated
    #[arg(long, value_name = "COLUMN")]
    pub keep: Vec<String>,
    /// Write the results to a .jsonl, .csv, .tsv or .npy file, which is replaced only if the run succeeds
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print a line of JSON for each text, which is the default unless the output is a terminal
    #[arg(long)]
    json: bool,
}

pub struct TextStream {
    pub queue: Arc<PrefetchQueue>,
    /// Known only for a regular file.
    pub file_size: Option<u64>,
}

impl InputArgs {
    pub fn prints_json(&self) -> bool {
        self.json || !io::stdout().is_terminal()
    }

    pub fn is_interactive(&self) -> bool {
        self.texts.is_empty() && self.file.is_none() && io::stdin().is_terminal()
    }

    /// Starts reading the texts in the background, in chunks that suit `device`. A record's cells are those of
    /// `--keep`, and then that of `extra_column`.
    pub fn open(&self, device: Device, extra_column: Option<&String>) -> Result<TextStream> {
        if let Some(name) = self.texts.iter().find(|text| is_data_file_name(text)) {
            bail!(
                "{name:?} is a file, so pass it as --file {name:?}; to process the name itself, send it to standard input"
            );
        }
        let columns: Vec<String> = self.keep.iter().chain(extra_column).cloned().collect();
        if !self.texts.is_empty() {
            if !columns.is_empty() {
                bail!("texts that are given as arguments have no columns; use --file");
            }
            let texts = self.texts.clone().into_iter().map(|text| {
                Ok(Record {
                    text,
                    cells: Vec::new(),
                })
            });
            let queue = PrefetchQueue::start(texts, ProgressBar::hidden(), device);
            return Ok(TextStream {
                queue,
                file_size: None,
            });
        }
        let mut file_size = None;
        let queue = match self.file.as_deref().filter(|&path| path != "-") {
            Some(path) => {
                let file = open_records_file(path)?;
                if let Ok(metadata) = file.metadata()
                    && metadata.is_file()
                {
                    file_size = Some(metadata.len());
                }
                self.read_records(Box::new(file), path, columns, device)
            }
            None => self.read_records(
                Box::new(io::stdin()),
                Path::new("standard input"),
                columns,
                device,
            ),
        };
        Ok(TextStream { queue, file_size })
    }

    fn read_records(
        &self,
        reader: Box<dyn Read + Send>,
        name: &Path,
        columns: Vec<String>,
        device: Device,
    ) -> Arc<PrefetchQueue> {
        let byte_counter = ProgressBar::hidden();
        let encoding = self.encoding.unwrap_or_default();
        let reader = encoding.decode(byte_counter.wrap_read(reader));
        let records = Records::new(reader, name, self.format, self.column.as_deref());
        PrefetchQueue::start(
            records.with_columns(columns, encoding),
            byte_counter,
            device,
        )
    }

    pub fn create_progress_bar(&self, file_size: Option<u64>) -> ProgressBar {
        if !self.texts.is_empty() || self.is_interactive() {
            return ProgressBar::hidden();
        }
        let template = if file_size.is_some() {
            "{wide_bar} {msg}, {eta} left"
        } else {
            "{spinner} {msg} in {elapsed}"
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(file_size.unwrap_or(0))
            .with_style(style)
            .with_message("0 texts");
        bar.enable_steady_tick(Duration::from_millis(200));
        bar
    }
}
