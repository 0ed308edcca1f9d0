//! Serves models over HTTP and gRPC, with dynamic batching. Tensors use the Open Inference Protocol, and
//! texts use OpenAI's embeddings route or a similar route for each other task.
//!
//! ```no_run
//! use sampan_serve::{Limits, Server};
//!
//! let mut server = Server::new(Limits::default(), None);
//! server.add(None, "examples/tiny-ernie-crf".as_ref(), &Default::default())?;
//! server.run(std::net::TcpListener::bind("127.0.0.1:8000")?, || eprintln!("Ready."))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod admission;
mod batcher;
mod config;
mod grpc;
mod http_error;
mod json;
mod limits;
mod listen;
mod metrics;
mod ocr;
mod openapi;
mod queue_limit;
mod registry;
mod repository;
mod request_log;
mod served_model;
mod server;
mod state;
mod tensors;
mod texts;
mod timed_stream;
mod upload;

pub use config::ModelConfig;
pub use limits::Limits;
pub use server::Server;
