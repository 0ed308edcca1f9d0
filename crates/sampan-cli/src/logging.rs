//! The server's log.

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Lines beyond this many are dropped while standard error is blocked, so that requests never wait for it.
const MAX_BUFFERED_LINES: usize = 8192;

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct LogArgs {
    /// off, error, warn, info, debug or trace. Requests are logged at info, 4xx at warn and 5xx at error
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = parse_level)]
    log_level: LevelFilter,
    /// The format of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

fn parse_level(name: &str) -> anyhow::Result<LevelFilter> {
    Ok(if name.eq_ignore_ascii_case("warning") {
        LevelFilter::WARN
    } else {
        name.parse()?
    })
}

impl LogArgs {
    /// Dropping the result flushes the log.
    pub fn start_logging(&self) -> WorkerGuard {
        let (writer, guard) = NonBlockingBuilder::default()
            .buffered_lines_limit(MAX_BUFFERED_LINES)
            .finish(std::io::stderr());
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(writer)
            .with_target(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        // The events of libraries could hold headers, and with them keys.
        let filter = Targets::new().with_target("sampan", self.log_level);
        let _ = tracing_subscriber::registry()
            .with(layer.with_filter(filter))
            .try_init();
        guard
    }
}
