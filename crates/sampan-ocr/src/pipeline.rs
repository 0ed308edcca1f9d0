//! Runs the stages of the pipeline on pages.

use sampan::{Error, Model, Result, RunOptions};
use serde::Serialize;

use crate::classifier::OrientationClassifier;
use crate::detection::Detector;
use crate::document::{DecodedPage, Document, MAX_PIXELS};
use crate::geometry::{Point, TextBox};
use crate::orientation::{LineReader, OrientedPage};
use crate::page::Page;
use crate::parallel::{map_by_cost, map_in_parallel};
use crate::raster::Raster;
use crate::reading_order::sort_lines;
use crate::recognition::{Recognizer, build_line};
use crate::settings::Settings;

/// Beyond this, more pages in a batch would only add memory: their lines keep the threads busy.
const MAX_BATCH_PAGES: usize = 16;

/// The rasters of large pages fragment the heap, so memory would otherwise grow with the page count.
const MIN_PIXELS_TO_TRIM_HEAP: u64 = 2_000_000;

/// An OCR pipeline. It is immutable, so any number of threads can share it.
pub struct Ocr {
    detector: Detector,
    recognizer: Recognizer,
    classifier: Option<OrientationClassifier>,
    min_score: f32,
}

/// The result for a page, with the pixels that it was read from.
pub struct ScannedPage {
    /// The document of the page.
    pub document: Document,
    /// The result.
    pub page: Page,
    pub(crate) decoded: DecodedPage,
}

impl ScannedPage {
    /// Returns the page as one line of JSON, with the document's name as `file`.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Record<'a> {
            file: &'a str,
            #[serde(flatten)]
            page: &'a Page,
        }

        let record = Record {
            file: self.document.get_name(),
            page: &self.page,
        };
        serde_json::to_string(&record).expect("all keys are strings")
    }
}

fn estimate_pixels(batch: &[(Document, usize)]) -> u64 {
    batch
        .iter()
        .map(|(document, index)| document.estimate_pixels(*index))
        .sum()
}

impl Ocr {
    /// Loads the models. A hub model is downloaded first, if necessary.
    pub fn load(settings: &Settings) -> Result<Self> {
        Self::load_with(settings, &RunOptions::default())
    }

    /// Like [`Ocr::load`], but `run_options` can cancel the downloads.
    pub fn load_with(settings: &Settings, run_options: &RunOptions) -> Result<Self> {
        let &Settings {
            ref options,
            min_score,
            ..
        } = settings;
        if !(0.0..=1.0).contains(&min_score) {
            return Err(Error::Option(format!(
                "min_score must be from 0 to 1, not {min_score}"
            )));
        }
        let dictionary = settings.dictionary.as_deref();
        let load_classifier = |path| OrientationClassifier::load(path, options, run_options);
        Ok(Self {
            detector: Detector::load(&settings.detector, options, run_options)?,
            recognizer: Recognizer::load(&settings.recognizer, dictionary, options, run_options)?,
            classifier: settings
                .line_orientation
                .as_deref()
                .map(load_classifier)
                .transpose()?,
            min_score,
        })
    }

    /// The recogniser, whose threads and options are those of every model.
    pub fn get_model(&self) -> &Model {
        self.recognizer.get_model()
    }

    /// Whether `batch` has enough pages for [`Ocr::read_pages`] to use every thread, or as many
    /// pixels as it should hold in memory.
    pub fn is_batch_full(&self, batch: &[(Document, usize)]) -> bool {
        batch.len() >= self.get_model().threads().min(MAX_BATCH_PAGES)
            || estimate_pixels(batch) >= MAX_PIXELS
    }

    /// Reads pages together, each given by its document and its index from 0. A page that cannot be
    /// decoded has its own error. A page's result does not depend on the others.
    pub fn read_pages(
        &self,
        batch: &[(Document, usize)],
        run_options: &RunOptions,
    ) -> Result<Vec<Result<ScannedPage>>> {
        run_options.check_cancellation()?;
        if estimate_pixels(batch) >= MIN_PIXELS_TO_TRIM_HEAP {
            sampan::trim_heap();
        }
        let model = self.detector.get_model();
        let decoded = map_in_parallel(model, batch, |(document, index)| {
            document.decode_page(*index)
        });
        let rasters: Vec<&Raster> = decoded.iter().flatten().map(|page| &*page.raster).collect();
        // The first resolution is about the same for every page.
        let boxes = map_by_cost(
            model,
            &rasters,
            |_| 1,
            |raster| self.detector.detect(raster, run_options),
        );
        let boxes = boxes.into_iter().collect::<Result<Vec<_>>>()?;

        let reader = LineReader {
            recognizer: &self.recognizer,
            classifier: self.classifier.as_ref(),
            run_options,
        };
        let inputs: Vec<_> = rasters
            .into_iter()
            .zip(boxes.iter().map(Vec::as_slice))
            .collect();
        let mut readings = reader.read_pages(&inputs)?.into_iter();

        let mut results = Vec::with_capacity(batch.len());
        for ((document, index), decoded) in batch.iter().zip(decoded) {
            results.push(decoded.map(|decoded| {
                let lines = readings.next().expect("each decoded page was read");
                ScannedPage {
                    document: document.clone(),
                    page: self.build_page(*index, &decoded.raster, lines),
                    decoded,
                }
            }));
        }
        Ok(results)
    }

    fn build_page(&self, index: usize, raster: &Raster, oriented: OrientedPage) -> Page {
        let get_corners = |text_box: &TextBox| {
            text_box
                .get_corners()
                .map(|corner| to_original_pixels(raster, corner))
        };
        let mut boxes = Vec::new();
        let mut unsorted_lines = Vec::new();
        for (text_box, reading) in &oriented.lines {
            if reading.get_score() >= self.min_score
                && let Some(line) =
                    build_line(reading, &self.recognizer.classes, text_box, get_corners)
            {
                boxes.push(*text_box);
                unsorted_lines.push(line);
            }
        }
        let order = sort_lines(&unsorted_lines, &boxes, oriented.quarter_turns).into_iter();
        let lines: Vec<_> = order.map(|index| unsorted_lines[index].clone()).collect();
        let texts: Vec<&str> = lines.iter().map(|line| line.text.as_str()).collect();
        let [width, height] = raster.original_size;
        Page {
            page: index + 1,
            width,
            height,
            text: texts.join("\n"),
            lines,
        }
    }
}

/// Maps a point of the raster into the original image, to a tenth of a pixel.
fn to_original_pixels(raster: &Raster, point: Point) -> [f32; 2] {
    let size = raster.get_size();
    [(0, point.x), (1, point.y)].map(|(axis, coordinate)| {
        let fraction = (coordinate / size[axis] as f64).clamp(0.0, 1.0);
        ((fraction * f64::from(raster.original_size[axis]) * 10.0).round() / 10.0) as f32
    })
}
