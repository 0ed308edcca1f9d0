//! Text pipelines. This crate locates a model in a directory or on the hub, tokenizes texts, runs
//! them in batches, and decodes the outputs. It also reads texts from files.
//!
//! ```no_run
//! use sampan_text::{Answer, Pipeline, Settings, Task};
//!
//! let tagger = Pipeline::load(Task::Tag, "dslim/bert-base-NER", &Settings::default())?;
//! for answer in tagger.run(&["Maria Keller flew from Zürich to Lisbon.".into()])? {
//!     if let Answer::Entities { entities } = answer {
//!         for entity in entities {
//!             println!("{}: {}", entity.label, entity.text);
//!         }
//!     }
//! }
//! # Ok::<(), sampan::Error>(())
//! ```

#![forbid(unsafe_code)]

mod answer;
mod encoder;
mod hub;
mod input;
mod labels;
mod logits;
mod options;
mod output_kind;
mod pipeline;
mod records;
mod results;
mod schema;
mod sentence_transformers;
mod settings;
mod softmax;
mod task;
mod tasks;
mod tokenization;
mod tokenizer;
pub mod train;
mod windows;

pub use answer::{Answer, AnswerRow, Chunk, Entity, Fields, JsonAnswer, Span};
pub use input::{MAX_TEXT_BYTES, TaskInput, is_chunk_full};
pub use options::TaskOptions;
pub use output_kind::OutputKind;
pub use pipeline::{Pipeline, PipelineReader, PipelineSpec};
pub use records::{
    Encoding, Format, Record, Records, convert_to_text, is_data_file_name, open_records_file,
};
pub use results::{KeptColumns, ResultFile, write_json_line};
pub use sampan_locate::{locate, locate_with};
pub use schema::Schema;
pub use settings::Settings;
pub use task::{Parameter, ParameterKind, TextTask};
pub use tasks::Task;
pub use tokenization::{TextTokenizer, Tokenization};
