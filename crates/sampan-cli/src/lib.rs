//! The argument parsing and output of the `sampan` command. The binary and the wheel both call
//! [`main`].

mod arguments;
mod bench;
mod check;
mod inspect;
mod logging;
mod npz;
mod ocr;
mod run;
mod serve;
mod terminal;
mod text;

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::terminal::EscapingWriter;

/// Compiles and runs PaddlePaddle models.
#[derive(Parser)]
#[command(name = "sampan", bin_name = "sampan", version)]
enum Command {
    /// Read the text in images and PDF files
    #[command(after_help = format_example("ocr scan.png --pdf searchable.pdf"))]
    Ocr(ocr::ReadFiles),
    #[command(flatten)]
    Task(text::TaskCommand),
    /// Show the tokens, ids and offsets that a model's tokenizer produces
    #[command(after_help = format_example("tokenize sentence-transformers/all-MiniLM-L6-v2 \"Hello world\""))]
    Tokenize(text::Tokenize),
    /// Fine-tune an encoder as a classifier or a tagger
    #[command(after_help = format_example("train classify sentence-transformers/all-MiniLM-L6-v2 --file reviews.csv --output reviews"))]
    Train(text::Train),
    /// Score a classifier or a tagger on labelled data
    #[command(after_help = format_example("eval tag dslim/bert-base-NER --file test.bio --precision int8"))]
    Eval(text::Eval),
    #[command(flatten)]
    Model(ModelCommand),
    /// Serve models over HTTP and gRPC
    #[command(after_help = format_example("serve sentence-transformers/all-MiniLM-L6-v2 --port 8000"))]
    Serve(serve::Serve),
    /// Print a shell's completion script
    #[command(after_help = format_example("completions bash > ~/.local/share/bash-completion/completions/sampan"))]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum ModelCommand {
    /// Run a model once
    #[command(after_help = format_example("run examples/tiny-ernie-crf --input examples/tiny-ernie-crf/input.npz"))]
    Run(run::Run),
    /// Show a model's inputs, outputs and ops, before and after optimisation
    #[command(after_help = format_example("inspect examples/tiny-ernie-crf --json"))]
    Inspect(inspect::Inspect),
    /// Time a model, as a whole and by op
    #[command(after_help = format_example("bench examples/tiny-ernie-crf --batch 8 --length 32"))]
    Bench(bench::Bench),
    /// Compare the tuned kernels with the reference interpreter
    #[command(after_help = format_example("check examples/tiny-ernie-crf"))]
    Check(check::Check),
}

fn format_example(arguments: &str) -> String {
    format!("Example:\n  sampan {arguments}")
}

impl Command {
    fn execute(self, writer: &mut impl Write) -> Result<()> {
        match self {
            Self::Ocr(command) => command.execute(writer)?,
            Self::Task(command) => command.execute(writer)?,
            Self::Tokenize(command) => command.execute(writer)?,
            Self::Train(command) => command.execute(writer)?,
            Self::Eval(command) => command.execute(writer)?,
            // These commands print names from a model's files, which are untrusted.
            Self::Model(command) => command.execute(&mut EscapingWriter(&mut *writer))?,
            Self::Serve(command) => command.execute()?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "sampan", &mut script);
                writer.write_all(&script)?;
            }
        }
        Ok(writer.flush()?)
    }
}

impl ModelCommand {
    fn execute(self, writer: &mut impl Write) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(writer),
            Self::Inspect(command) => command.execute(writer),
            Self::Bench(command) => command.execute(writer),
            Self::Check(command) => command.execute(writer),
        }
    }
}

/// Prints `error` and returns the exit status, which is 1 for every [`sampan::ErrorKind`]. A closed
/// output pipe is not a failure.
fn report_error(error: &anyhow::Error) -> u8 {
    if let Some(error) = error.downcast_ref::<io::Error>()
        && error.kind() == io::ErrorKind::BrokenPipe
    {
        return 0;
    }
    let _ = writeln!(EscapingWriter(io::stderr()), "error: {error:#}");
    1
}

/// Runs the command line, whose first item is the program's name, and returns the exit status.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let command = match Command::try_parse_from(args) {
        Ok(command) => command,
        Err(usage) => return usage.print().map_or(1, |()| usage.exit_code() as u8),
    };
    match command.execute(&mut io::stdout().lock()) {
        Ok(()) => 0,
        Err(error) => report_error(&error),
    }
}
