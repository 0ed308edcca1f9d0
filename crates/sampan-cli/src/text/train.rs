//! `sampan train` and `sampan eval`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use sampan::RunOptions;
use sampan_text::train::{
    Dataset, DatasetFormat, LabelScores, Scores, TrainingSettings, evaluate, train,
};
use sampan_text::{Encoding, Format, Pipeline, Settings, Task};

use crate::arguments::RuntimeArgs;
use crate::terminal::replace_control_characters;

#[derive(clap::Args)]
struct DataArgs {
    /// classify or tag
    task: Task,
    /// A hub id or a directory
    model: PathBuf,
    /// CSV or JSON Lines for classify. For tag, a word and its BIO tag on each line, and an empty line between sentences
    #[arg(long, short, value_name = "DATA")]
    file: PathBuf,
    /// The column or key that holds the text [default: text]
    #[arg(long, short)]
    column: Option<String>,
    /// The column or key that holds the label [default: label]
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// jsonl or csv [default: inferred from the file's extension and first line]
    #[arg(long)]
    format: Option<Format>,
    /// The file's encoding, such as gbk or windows-1252 [default: UTF-8, or UTF-16 with a byte-order mark]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// The maximum sequence length [default: from the model's files]
    #[arg(long, value_name = "TOKENS")]
    max_length: Option<NonZeroUsize>,
    #[command(flatten)]
    runtime_args: RuntimeArgs,
    /// Print the scores as JSON
    #[arg(long)]
    json: bool,
}

impl DataArgs {
    fn read_dataset(&self) -> Result<Dataset> {
        let format = DatasetFormat {
            format: self.format,
            text_column: self.column.clone(),
            label_column: self.label_column.clone(),
            encoding: self.encoding.unwrap_or_default(),
        };
        Ok(Dataset::read(self.task, &self.file, &format)?)
    }

    fn write_scores(&self, writer: &mut impl Write, scores: &Scores) -> Result<()> {
        if self.json {
            return Ok(writeln!(writer, "{}", serde_json::to_string(scores)?)?);
        }
        writeln!(writer, "precision  recall      F1  support  label")?;
        let labels = scores
            .labels
            .iter()
            .map(|(label, scores)| (label.as_str(), scores));
        for (
            label,
            LabelScores {
                precision,
                recall,
                f1,
                support,
            },
        ) in labels.chain(
            scores
                .entities
                .iter()
                .map(|scores| ("all entities", scores)),
        ) {
            let label = replace_control_characters(label.chars());
            writeln!(
                writer,
                "{precision:9.4} {recall:7.4} {f1:7.4} {support:8}  {label}"
            )?;
        }
        if let Some(accuracy) = scores.accuracy {
            writeln!(writer, "accuracy {accuracy:.4}")?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    data_args: DataArgs,
    /// The directory to save the model in
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// The number of passes over the data [default: 3, or up to 30 for a small file]
    #[arg(long, value_name = "N")]
    epochs: Option<NonZeroUsize>,
    /// The number of sequences in a step
    #[arg(long, value_name = "N", default_value_t = TrainingSettings::default().batch_size)]
    batch_size: NonZeroUsize,
    /// The encoder's peak learning rate [default: 5e-5 at a width of 768, and 1e-4 at 384]
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f64>,
    /// The share of the records that is held out for the validation score, from 0 up to 1
    #[arg(long, value_name = "FRACTION", default_value_t = TrainingSettings::default().validation_fraction)]
    validation_fraction: f64,
    /// Give the tagger a conditional random field
    #[arg(long)]
    crf: bool,
    /// The seed of the batch order and of the head's initial weights
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Train {
    pub fn execute(self, writer: &mut impl Write) -> Result<()> {
        let args = &self.data_args;
        let settings = TrainingSettings {
            options: args.runtime_args.to_options(),
            epochs: self.epochs,
            batch_size: self.batch_size,
            learning_rate: self.learning_rate,
            max_length: args.max_length,
            validation_fraction: self.validation_fraction,
            has_crf: self.crf,
            seed: self.seed,
        };
        let style = ProgressStyle::with_template("{wide_bar} {msg}, {eta} left")
            .expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style);
        let scores = train(
            &args.model,
            args.read_dataset()?,
            &self.output,
            &settings,
            &RunOptions::default(),
            |progress| {
                let message = format!("epoch {}: loss {:.4}", progress.epoch, progress.loss);
                if progress.ends_epoch {
                    bar.suspend(|| eprintln!("{message}"));
                }
                bar.set_length(progress.step_count as u64);
                bar.set_message(message);
                bar.set_position(progress.step as u64);
                Ok(())
            },
        )?;
        bar.finish_and_clear();
        eprintln!("Saved the model in {}.", self.output.display());
        if let Some(scores) = scores {
            eprintln!("Validation scores, on the held-out records:");
            args.write_scores(writer, &scores)?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Eval {
    #[command(flatten)]
    data_args: DataArgs,
}

impl Eval {
    pub fn execute(self, writer: &mut impl Write) -> Result<()> {
        let args = &self.data_args;
        let dataset = args.read_dataset()?;
        let settings = Settings {
            options: args.runtime_args.to_options(),
            max_length: args.max_length,
            ..Settings::default()
        };
        let pipeline = Pipeline::load(args.task, &args.model, &settings)?;
        args.write_scores(
            writer,
            &evaluate(&pipeline, &dataset, &RunOptions::default())?,
        )
    }
}
