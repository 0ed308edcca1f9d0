//! Prometheus metrics. No label value comes from a request, so their cardinality is bounded.

use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    request_seconds: Family<Labels, Histogram>,
    queue_depth: Gauge,
    model_queue_depth: Family<Labels, Gauge>,
    batch_sizes: Family<Labels, Histogram>,
    dropped: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    truncations: Family<Labels, Counter>,
    queue_seconds: Family<Labels, Histogram>,
    compute_seconds: Family<Labels, Histogram>,
}

#[derive(Clone)]
pub struct ModelMetrics {
    pub queue_depth: Gauge,
    pub batch_sizes: Histogram,
    pub dropped: Counter,
    pub tokens: Counter,
    pub truncations: Counter,
    pub queue_seconds: Histogram,
    pub compute_seconds: Histogram,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn create_durations() -> Family<Labels, Histogram> {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 17)))
}

fn create_model_label(name: &str) -> (&'static str, String) {
    // The encoder does not escape label values.
    ("model", name.replace(['"', '\\', '\n'], "_"))
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("sampan");
        let batch_sizes: Family<Labels, Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 2.0, 9)));
        Self {
            requests: register(
                &mut registry,
                "requests",
                "Completed requests",
                Family::default(),
            ),
            request_seconds: register(
                &mut registry,
                "request_seconds",
                "Request latency",
                create_durations(),
            ),
            queue_depth: register(
                &mut registry,
                "queue_depth",
                "Requests that are uploading, waiting or running",
                Gauge::default(),
            ),
            model_queue_depth: register(
                &mut registry,
                "model_queue_depth",
                "A model's requests that are waiting or running",
                Family::default(),
            ),
            batch_sizes: register(
                &mut registry,
                "batch_requests",
                "Requests per batch",
                batch_sizes,
            ),
            dropped: register(
                &mut registry,
                "dropped",
                "Requests cancelled by a disconnect or timeout",
                Family::default(),
            ),
            tokens: register(
                &mut registry,
                "tokens",
                "Tokens that the model processed",
                Family::default(),
            ),
            truncations: register(
                &mut registry,
                "truncations",
                "Texts that were truncated",
                Family::default(),
            ),
            queue_seconds: register(
                &mut registry,
                "queue_seconds",
                "Time from a request's submission to its batch",
                create_durations(),
            ),
            compute_seconds: register(
                &mut registry,
                "compute_seconds",
                "Time to run a batch",
                create_durations(),
            ),
            registry,
        }
    }

    pub fn get_model_metrics(&self, name: &str) -> ModelMetrics {
        let labels = &vec![create_model_label(name)];
        ModelMetrics {
            queue_depth: self.model_queue_depth.get_or_create_owned(labels),
            batch_sizes: self.batch_sizes.get_or_create_owned(labels),
            dropped: self.dropped.get_or_create_owned(labels),
            tokens: self.tokens.get_or_create_owned(labels),
            truncations: self.truncations.get_or_create_owned(labels),
            queue_seconds: self.queue_seconds.get_or_create_owned(labels),
            compute_seconds: self.compute_seconds.get_or_create_owned(labels),
        }
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub fn encode(&self, queue_depth: usize) -> String {
        self.queue_depth.set(queue_depth as i64);
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }

    pub fn record_request(&self, route: &str, model: &str, status: u16, duration: Duration) {
        let mut labels = vec![create_model_label(model), ("route", route.to_owned())];
        self.request_seconds
            .get_or_create(&labels)
            .observe(duration.as_secs_f64());
        labels.push(("status", status.to_string()));
        self.requests.get_or_create(&labels).inc();
    }
}
