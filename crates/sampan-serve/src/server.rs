//! Registers models, and assembles the routes and middleware.

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router, middleware};
use sampan::Options;
use sampan_text::Settings;

use crate::admission::AdmissionControl;
use crate::config::ModelConfig;
use crate::http_error::HttpError;
use crate::limits::Limits;
use crate::listen::{self, Endpoint, Protocol};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::request_log::process_request;
use crate::served_model::{ModelSources, ServedOcr};
use crate::state::{ServerState, SharedState};
use crate::{grpc, ocr, openapi, repository, tensors, texts};

/// An HTTP and gRPC server for a set of models. It reports each request and each reload through `tracing`.
pub struct Server {
    state: ServerState,
    sources: ModelSources,
    grpc_listener: Option<TcpListener>,
}

impl Server {
    /// With an `api_key`, every route except the health checks requires it as a bearer token.
    pub fn new(limits: Limits, api_key: Option<String>) -> Self {
        sampan::enable_weight_sharing();
        let metrics = Arc::new(Metrics::new());
        let state = ServerState {
            registry: Registry::new(limits.max_queue_depth, metrics.clone()),
            ocr: None,
            admission: AdmissionControl::new(limits, api_key),
            metrics,
        };
        Self {
            state,
            sources: ModelSources::default(),
            grpc_listener: None,
        }
    }

    /// Loads a model, and returns the name that it is served under: `name`, or else the name of its
    /// directory or repository. A hub model is also served under its id.
    pub fn add(
        &mut self,
        name: Option<&str>,
        model: &Path,
        options: &Options,
    ) -> sampan::Result<String> {
        let settings = Settings {
            options: *options,
            ..Settings::default()
        };
        self.add_configured(
            name,
            ModelConfig {
                model: model.to_owned(),
                settings,
                ..ModelConfig::default()
            },
        )
    }

    /// Like [`Server::add`], with all settings.
    pub fn add_configured(
        &mut self,
        name: Option<&str>,
        config: ModelConfig,
    ) -> sampan::Result<String> {
        self.state.registry.add(name, config, &mut self.sources)
    }

    /// Loads the models that a TOML file lists, and returns their names. SIGHUP reads it again.
    pub fn add_config_file(
        &mut self,
        path: &Path,
        defaults: &Options,
    ) -> sampan::Result<Vec<String>> {
        self.state
            .registry
            .add_config_file(path, *defaults, &mut self.sources)
    }

    /// Loads an OCR pipeline for `/v1/ocr`, in place of any earlier one.
    pub fn add_ocr(&mut self, settings: &sampan_ocr::Settings) -> sampan::Result<()> {
        let metrics = self.state.metrics.get_model_metrics(ocr::MODEL_NAME);
        self.state.ocr = Some(ServedOcr::load(
            settings,
            metrics,
            self.state.admission.limits.max_queue_depth,
        )?);
        Ok(())
    }

    /// Also serves the Open Inference Protocol over gRPC on `listener`.
    pub fn add_grpc_listener(&mut self, listener: TcpListener) {
        self.grpc_listener = Some(listener);
    }

    /// Serves until SIGTERM or SIGINT, and then finishes the requests in flight. SIGHUP reloads the models.
    /// `on_ready` is called once the signal handlers are installed.
    pub fn run(self, listener: TcpListener, on_ready: impl FnOnce()) -> io::Result<()> {
        drop(self.sources);
        let state = Arc::new(self.state);
        let create_endpoint = |listener, protocol, routes: Router<Arc<ServerState>>| {
            let middleware = middleware::from_fn_with_state(state.clone(), process_request);
            let router = routes
                .layer(DefaultBodyLimit::disable())
                .layer(middleware)
                .with_state(state.clone());
            Endpoint {
                listener,
                protocol,
                router,
            }
        };
        let routes = tensors::create_router()
            .merge(repository::create_router())
            .merge(texts::create_router())
            .merge(ocr::create_router())
            .route("/metrics", get(get_metrics))
            .route(
                "/openapi.json",
                get(async || Json(openapi::create_document())),
            )
            .fallback(async || HttpError::new(StatusCode::NOT_FOUND, "there is no such route"));
        let mut endpoints = vec![create_endpoint(listener, Protocol::Http1, routes)];
        endpoints.extend(
            self.grpc_listener
                .map(|listener| create_endpoint(listener, Protocol::Http2, grpc::create_router())),
        );
        let timeout = state.admission.limits.timeout;
        listen::serve(endpoints, timeout, on_ready, move || {
            state.registry.reload_all()
        })
    }
}

async fn get_metrics(State(state): SharedState) -> impl IntoResponse {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let text = state.metrics.encode(state.admission.get_queue_depth());
    ([(header::CONTENT_TYPE, content_type)], text)
}
