//! `sampan serve`.

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::{num::NonZeroUsize, path::Path, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use sampan_serve::{Limits, Server};

use crate::arguments::{OcrModelArgs, RuntimeArgs};
use crate::logging::LogArgs;

#[derive(clap::Args)]
pub struct Serve {
    /// Directories or hub ids. Each is served under its own name, or that of NAME=MODEL
    #[arg(value_name = "MODEL", required_unless_present_any = ["config", "ocr", "OcrModelArgs"])]
    models: Vec<String>,
    /// A TOML file that gives each served name its model and settings. SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Serve /v1/ocr. Any of the OCR options that follow implies this
    #[arg(long)]
    ocr: bool,
    #[command(flatten)]
    ocr_args: Option<OcrModelArgs>,
    #[command(flatten)]
    runtime_args: RuntimeArgs,
    /// The address to listen on. A non-loopback address requires an API key
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into(), value_parser = parse_address)]
    host: IpAddr,
    /// The port, or 0 for any free port
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// Also serve the Open Inference Protocol over gRPC on this port, or on any free port for 0
    #[arg(long, value_name = "PORT")]
    grpc_port: Option<u16>,
    #[command(flatten)]
    log_args: LogArgs,
    /// The key that clients must send as a bearer token
    #[arg(long, env = "SAMPAN_API_KEY", hide_env_values = true, value_parser = parse_api_key)]
    api_key: Option<String>,
    /// Serve other machines without a key, such as behind an authenticating gateway
    #[arg(long)]
    allow_unauthenticated: bool,
    /// The maximum size of a request body
    #[arg(long, value_name = "BYTES", default_value_t = Limits::default().max_body_bytes)]
    max_body: usize,
    /// The maximum number of ids in one input tensor
    #[arg(long, value_name = "TOKENS", default_value_t = Limits::default().max_tokens)]
    max_tokens: usize,
    /// The maximum number of requests that are queued or running, for each model
    #[arg(long, value_name = "REQUESTS", default_value_t = get_default_max_queue())]
    max_queue: NonZeroUsize,
    /// The maximum duration of a request
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().timeout.as_secs_f64())]
    timeout: f64,
}

fn get_default_max_queue() -> NonZeroUsize {
    NonZeroUsize::new(Limits::default().max_queue_depth).expect("the default is positive")
}

fn parse_address(text: &str) -> Result<IpAddr> {
    Ok(if text == "localhost" {
        Ipv4Addr::LOCALHOST.into()
    } else {
        text.parse()?
    })
}

/// A key that is read from a file often ends in a line break.
fn parse_api_key(text: &str) -> Result<String> {
    let key = text.trim();
    if key.is_empty() {
        bail!("the key is empty");
    }
    Ok(key.to_owned())
}

impl Serve {
    pub fn execute(self) -> Result<()> {
        sampan::map_large_allocations();
        let Self { host, port, .. } = self;
        if !host.is_loopback() && self.api_key.is_none() && !self.allow_unauthenticated {
            bail!(
                "other machines can reach {host}, so set SAMPAN_API_KEY or pass \
                 --allow-unauthenticated"
            );
        }
        let timeout = Duration::try_from_secs_f64(self.timeout)
            .ok()
            .filter(|timeout| !timeout.is_zero())
            .context("--timeout must be positive")?;
        let limits = Limits {
            max_body_bytes: self.max_body,
            max_tokens: self.max_tokens,
            max_queue_depth: self.max_queue.get(),
            timeout,
        };
        let mut server = Server::new(limits, self.api_key);
        let mut names = Vec::new();
        if let Some(path) = &self.config {
            names = server.add_config_file(path, &self.runtime_args.to_options())?;
        }
        for model in &self.models {
            let (name, model) = match model.split_once('=') {
                Some((name, path)) if !Path::new(model).exists() => (Some(name), path),
                _ => (None, model.as_str()),
            };
            names.push(server.add(name, model.as_ref(), &self.runtime_args.to_options())?);
        }
        if self.ocr || self.ocr_args.is_some() {
            let settings = match &self.ocr_args {
                Some(ocr_args) => ocr_args.to_settings(&self.runtime_args),
                None => sampan_ocr::Settings {
                    options: self.runtime_args.to_options(),
                    ..Default::default()
                },
            };
            server.add_ocr(&settings)?;
            names.push("OCR".into());
        }
        let listen = |port| {
            TcpListener::bind((host, port))
                .with_context(|| format!("cannot listen on {host}, port {port}"))
        };
        let listener = listen(port)?;
        let mut announcement = format!("Serving {}", names.join(", ").escape_debug());
        if let Some(port) = self.grpc_port {
            let grpc_listener = listen(port)?;
            announcement += &format!(" with gRPC at {} and", grpc_listener.local_addr()?);
            server.add_grpc_listener(grpc_listener);
        }
        // Scripts read the address from the end of the first line.
        announcement += &format!(" at http://{}", listener.local_addr()?);
        let _guard = self.log_args.start_logging();
        Ok(server.run(listener, || eprintln!("{announcement}"))?)
    }
}
