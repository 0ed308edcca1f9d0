//! `sampan ocr`.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use sampan::{AtomicFile, RunOptions};
use sampan_ocr::image::codecs::png::PngEncoder;
use sampan_ocr::{Document, Ocr, PageStream, ScannedPage, SearchablePdf, draw_page};

use crate::arguments::{OcrModelArgs, RuntimeArgs};
use crate::terminal::{EscapingWriter, replace_control_characters};

/// The progress bar's units for each file, so that it can advance by pages.
const STEPS_PER_FILE: u64 = 10_000;

#[derive(clap::Args)]
pub struct ReadFiles {
    /// PNG, JPEG, WebP, BMP, TIFF or PDF files, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    model_args: OcrModelArgs,
    #[command(flatten)]
    runtime_args: RuntimeArgs,
    /// Print a line of JSON for each page, with the boxes of its lines and words
    #[arg(long)]
    json: bool,
    /// Write all pages to a searchable PDF
    #[arg(long, value_name = "OUT")]
    pdf: Option<PathBuf>,
    /// Write an image of each page with its boxes into this directory
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
}

impl ReadFiles {
    pub fn execute(self, writer: &mut impl Write) -> Result<()> {
        sampan::map_large_allocations();
        let mut pdf = self
            .pdf
            .as_deref()
            .map(|path| self.create_pdf(path))
            .transpose()?;
        let ocr = Ocr::load(&self.model_args.to_settings(&self.runtime_args))?;
        let mut drawings = self
            .draw
            .as_deref()
            .map(DrawingDirectory::create)
            .transpose()?;
        let progress_bar = create_progress_bar(self.files.len());
        let mut stream = PageStream::new(self.files.iter().map(|path| open_document(path)));
        let mut page_count = 0;
        let mut failure_count = 0;
        while let Some(result) = stream.read_next(&ocr, &RunOptions::default())? {
            let scanned = match result {
                Ok(scanned) => scanned,
                Err(error) => {
                    failure_count += 1;
                    progress_bar
                        .suspend(|| writeln!(EscapingWriter(io::stderr()), "error: {error}"))?;
                    continue;
                }
            };
            if let Some(pdf) = &mut pdf {
                pdf.add_page(&scanned).context("cannot write the PDF")?;
            }
            if let Some(drawings) = &mut drawings {
                drawings.write_page(&scanned)?;
            }
            let printed =
                progress_bar.suspend(|| self.print_page(&scanned, page_count == 0, writer));
            // A reader such as `head` may close the pipe before the files are written.
            let writes_files = pdf.is_some() || drawings.is_some();
            match printed {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe && writes_files => {}
                other => other?,
            }
            page_count += 1;
            progress_bar.inc(STEPS_PER_FILE / scanned.document.count_pages() as u64);
            progress_bar.set_message(format!("{page_count} pages"));
        }
        progress_bar.finish_and_clear();
        if let Some(pdf) = pdf.filter(|pdf| pdf.count_pages() > 0) {
            pdf.finish()
                .and_then(AtomicFile::commit)
                .context("cannot write the PDF")?;
        }
        if failure_count > 0 {
            bail!(
                "{failure_count} of {} files or pages could not be read",
                failure_count + page_count
            );
        }
        Ok(())
    }

    fn create_pdf(&self, path: &Path) -> Result<SearchablePdf<AtomicFile>> {
        if self
            .files
            .iter()
            .any(|file| same_file::is_same_file(file, path).unwrap_or(false))
        {
            bail!(
                "--pdf {} is also an input, which it would replace",
                path.display()
            );
        }
        // `--pdf *.png` would take the first image as the output.
        let extension = path.extension().unwrap_or_default();
        if path.is_file() && !extension.eq_ignore_ascii_case("pdf") {
            bail!(
                "--pdf {} would replace a file that is not a PDF",
                path.display()
            );
        }
        let pdf = AtomicFile::create(path).and_then(SearchablePdf::new);
        pdf.with_context(|| format!("cannot write {}", path.display()))
    }

    fn print_page(
        &self,
        scanned: &ScannedPage,
        is_first: bool,
        writer: &mut impl Write,
    ) -> io::Result<()> {
        let ScannedPage { document, page, .. } = scanned;
        let mut text = String::new();
        if self.json {
            text = scanned.to_json() + "\n";
        } else {
            if self.files.len() > 1 || document.count_pages() > 1 {
                let separator = if is_first { "" } else { "\n" };
                let name = replace_control_characters(document.get_name().chars());
                text = match document.count_pages() {
                    1 => format!("{separator}==> {name} <==\n"),
                    _ => format!("{separator}==> {name}, page {} <==\n", page.page),
                };
            }
            for line in &page.lines {
                text += &replace_control_characters(line.text.chars());
                text.push('\n');
            }
        }
        writer.write_all(text.as_bytes())?;
        writer.flush()
    }
}

fn open_document(path: &Path) -> sampan::Result<Document> {
    if path != "-" {
        return Document::open(path);
    }
    let mut bytes = Vec::new();
    io::stdin()
        .read_to_end(&mut bytes)
        .map_err(|cause| sampan::Error::Input(format!("standard input: {cause}")))?;
    Document::from_bytes("-", bytes)
}

fn create_progress_bar(file_count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {msg}, {eta} left")
        .expect("the template is valid");
    let bar = ProgressBar::new(file_count as u64 * STEPS_PER_FILE)
        .with_style(style)
        .with_message("0 pages");
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// The directory of `--draw`, and the names that this run has used in it.
struct DrawingDirectory<'a> {
    path: &'a Path,
    used_names: HashSet<String>,
}

impl<'a> DrawingDirectory<'a> {
    fn create(path: &'a Path) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self {
            path,
            used_names: HashSet::new(),
        })
    }

    /// Returns a name that differs from the input's, and from those of other inputs' pages.
    fn select_name(&mut self, scanned: &ScannedPage) -> String {
        let input_path = Path::new(scanned.document.get_name());
        let mut stem = input_path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        if scanned.document.count_pages() > 1 {
            stem = format!("{stem}-{}", scanned.page.page);
        }
        let mut name = format!("{stem}.ocr.png");
        let mut copy_number = 1;
        while !self.used_names.insert(name.to_lowercase()) {
            copy_number += 1;
            name = format!("{stem}.{copy_number}.ocr.png");
        }
        name
    }

    fn write_page(&mut self, scanned: &ScannedPage) -> Result<()> {
        let path = self.path.join(self.select_name(scanned));
        let write_image = || -> Result<()> {
            let mut file = AtomicFile::create(&path)?;
            draw_page(scanned).write_with_encoder(PngEncoder::new(&mut file))?;
            Ok(file.commit()?)
        };
        write_image().with_context(|| format!("cannot write {}", path.display()))
    }
}
