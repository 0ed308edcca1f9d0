//! The state that all request handlers share.

use std::sync::Arc;

use crate::admission::AdmissionControl;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::served_model::ServedOcr;

pub struct ServerState {
    pub registry: Registry,
    pub ocr: Option<ServedOcr>,
    pub admission: AdmissionControl,
    pub metrics: Arc<Metrics>,
}

pub type SharedState = axum::extract::State<Arc<ServerState>>;
