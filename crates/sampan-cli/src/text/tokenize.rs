//! `sampan tokenize`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use sampan_text::{TextTokenizer, Tokenization};

use super::input::InputArgs;
use super::output::Output;

#[derive(clap::Args)]
pub struct Tokenize {
    /// A hub id or a directory
    model: PathBuf,
    #[command(flatten)]
    input: InputArgs,
}

impl Tokenize {
    pub fn execute(self, writer: &mut impl Write) -> Result<()> {
        let mut output = Output::create(&self.input)?;
        let stream = self.input.open(sampan::Device::Cpu, None)?;
        let tokenizer = TextTokenizer::load(&self.model)?;
        while let Some(chunk) = stream.queue.take_chunk()? {
            for record in &chunk.records {
                let tokenization = tokenizer.tokenize(&record.text)?;
                output.write(record, &tokenization, |buffer| {
                    write_table(buffer, &tokenization)
                })?;
            }
            output.flush(writer)?;
        }
        output.commit()
    }
}

fn write_table(writer: &mut impl Write, tokenization: &Tokenization) -> io::Result<()> {
    let Tokenization {
        tokens,
        ids,
        offsets,
    } = tokenization;
    writeln!(writer, "     id  start    end  token")?;
    for ((token, id), [start, end]) in tokens.iter().zip(ids).zip(offsets) {
        writeln!(writer, "{id:7} {start:6} {end:6}  {}", token.escape_debug())?;
    }
    Ok(())
}
