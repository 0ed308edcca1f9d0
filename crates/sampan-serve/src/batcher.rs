//! A request queue with dynamic batching. A worker takes the queued requests and never waits for
//! more, so an idle server adds no latency and a busy one forms batches. On a GPU there are several
//! workers, so that one batch is tokenized or copied while another runs.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use sampan::{ErrorKind, Model, RunOptions};
use tokio::sync::oneshot;

use crate::http_error::HttpError;
use crate::metrics::ModelMetrics;

/// The target number of tokens in a batch, for each thread.
pub const TARGET_BATCH_TOKENS: usize = 512;

/// A long request is submitted in chunks that take about this long, which is then the most that a short one
/// waits. With fewer tokens than the minimum, reading the weights would dominate.
const CHUNK_DURATION: Duration = Duration::from_millis(30);
const MIN_CHUNK_TOKENS: usize = 128;

/// Returns the target number of tokens in a batch.
pub fn get_batch_tokens(model: &Model) -> usize {
    TARGET_BATCH_TOKENS * model.threads().max(model.options().device.batch_factor())
}

/// What a batch processed, for the metrics.
#[derive(Default)]
pub struct Usage {
    pub token_count: usize,
    pub truncated_count: usize,
}

/// Runs batches of requests for a [`DynamicBatcher`].
pub trait Engine: Send + Sync + 'static {
    type Request: Send + Sync + 'static;
    type Response: Send + 'static;

    /// Whether long requests are submitted in chunks of [`DynamicBatcher::get_chunk_tokens`].
    const IS_CHUNKED: bool = false;

    fn get_model(&self) -> &Model;

    /// Returns the approximate number of tokens in `request`.
    fn estimate_cost(&self, request: &Self::Request) -> usize;

    fn can_merge(&self, first: &Self::Request, other: &Self::Request) -> bool;

    /// Returns one response for each request, or an error if any request is invalid.
    fn run_batch(
        &self,
        requests: &[&Self::Request],
        run_options: &RunOptions,
    ) -> sampan::Result<Vec<Self::Response>>;

    /// Is called once after each successful batch.
    fn measure_usage(&self, _requests: &[&Self::Request], _responses: &[Self::Response]) -> Usage {
        Usage::default()
    }
}

type ReplySender<E> = oneshot::Sender<Result<<E as Engine>::Response, HttpError>>;

struct QueuedJob<E: Engine> {
    /// The reference is weak, so a request is freed as soon as its client disconnects.
    request: Weak<E::Request>,
    submitted_at: Instant,
    reply: ReplySender<E>,
}

struct Job<E: Engine> {
    request: Arc<E::Request>,
    reply: ReplySender<E>,
}

pub struct DynamicBatcher<E: Engine> {
    sender: mpsc::Sender<QueuedJob<E>>,
    statistics: Arc<Statistics>,
}

/// What the workers measure.
struct Statistics {
    metrics: ModelMetrics,
    /// A moving average of the tokens that run in `CHUNK_DURATION`.
    chunk_tokens: AtomicUsize,
}

impl Statistics {
    fn record_batch(&self, model: &Model, request_count: usize, usage: Usage, duration: Duration) {
        self.metrics.batch_sizes.observe(request_count as f64);
        self.metrics.compute_seconds.observe(duration.as_secs_f64());
        self.metrics.tokens.inc_by(usage.token_count as u64);
        self.metrics
            .truncations
            .inc_by(usage.truncated_count as u64);
        if usage.token_count >= MIN_CHUNK_TOKENS / 2 {
            let measured =
                (usage.token_count as f64 * CHUNK_DURATION.div_duration_f64(duration)) as usize;
            let limited = measured.clamp(MIN_CHUNK_TOKENS, 4 * get_batch_tokens(model));
            self.chunk_tokens.store(
                self.chunk_tokens.load(Ordering::Relaxed).midpoint(limited),
                Ordering::Relaxed,
            );
        }
    }
}

impl<E: Engine> DynamicBatcher<E> {
    fn spawn(
        metrics: ModelMetrics,
        work: impl FnOnce(mpsc::Receiver<QueuedJob<E>>, &Statistics) + Send + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel();
        let statistics = Arc::new(Statistics {
            metrics,
            chunk_tokens: AtomicUsize::new(MIN_CHUNK_TOKENS),
        });
        let worker_statistics = statistics.clone();
        thread::spawn(move || {
            work(receiver, &worker_statistics);
            // The engine is now dropped. Its pages would otherwise stay in the allocator's arena of
            // whichever thread loaded it, so memory would grow with each reload.
            sampan::trim_shared_memory();
        });
        Self { sender, statistics }
    }

    pub fn start(engine: Arc<E>, metrics: ModelMetrics) -> Self {
        Self::spawn(metrics, move |receiver, statistics| {
            if let Ok(first_job) = receiver.recv() {
                run_workers(&*engine, first_job, receiver, statistics);
            }
        })
    }

    /// Returns the number of tokens in each chunk of a long request.
    pub fn get_chunk_tokens(&self) -> usize {
        self.statistics.chunk_tokens.load(Ordering::Relaxed)
    }

    /// Calls `load` on the worker thread when the first request arrives. If it fails, the queued
    /// requests get its error, and the next request retries it.
    pub fn start_lazily(
        load: impl Fn() -> Result<E, HttpError> + Send + 'static,
        metrics: ModelMetrics,
    ) -> Self {
        Self::spawn(metrics, move |receiver, statistics| {
            while let Ok(first_job) = receiver.recv() {
                let error = match catch_unwind(AssertUnwindSafe(&load)) {
                    Ok(Ok(engine)) => return run_workers(&engine, first_job, receiver, statistics),
                    Ok(Err(error)) => error,
                    Err(_panic) => make_panic_error(),
                };
                let jobs: Vec<_> = [first_job].into_iter().chain(receiver.try_iter()).collect();
                for job in jobs {
                    let _ = job.reply.send(Err(error.clone()));
                }
            }
        })
    }

    /// Dropping the returned future cancels the request.
    pub async fn submit(&self, request: E::Request) -> Result<E::Response, HttpError> {
        let request = Arc::new(request);
        let (reply, response) = oneshot::channel();
        let _ = self.sender.send(QueuedJob {
            submitted_at: Instant::now(),
            request: Arc::downgrade(&request),
            reply,
        });
        response.await.unwrap_or_else(|_| Err(make_panic_error()))
    }
}

fn make_panic_error() -> HttpError {
    HttpError::new(
        StatusCode::INTERNAL_SERVER_ERROR,
        "the model failed unexpectedly",
    )
}

/// Runs batches until the batcher is dropped.
fn run_workers<E: Engine>(
    engine: &E,
    first_job: QueuedJob<E>,
    receiver: mpsc::Receiver<QueuedJob<E>>,
    statistics: &Statistics,
) {
    let queue = Mutex::new(JobQueue {
        receiver,
        pending: VecDeque::from([first_job]),
        prefers_short_jobs: false,
    });
    let take_batch = || {
        queue
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take_batch(engine, statistics)
    };
    let model = engine.get_model();
    model.for_each_batch(model.options().device.get_concurrency(), |_| {
        while let Some(batch) = take_batch() {
            run_jobs(engine, batch, statistics);
        }
    });
}

struct JobQueue<E: Engine> {
    receiver: mpsc::Receiver<QueuedJob<E>>,
    /// Jobs that were received but are not yet in a batch.
    pending: VecDeque<QueuedJob<E>>,
    /// Set after a batch with a long job. Short jobs then run alone, so that neither kind starves the other.
    prefers_short_jobs: bool,
}

impl<E: Engine> JobQueue<E> {
    /// Waits for a job, and returns the oldest one with all that can join it within the token
    /// budget. Returns `None` once the batcher has been dropped.
    fn take_batch(&mut self, engine: &E, statistics: &Statistics) -> Option<Vec<Job<E>>> {
        let metrics = &statistics.metrics;
        if self.pending.is_empty() {
            self.pending.push_back(self.receiver.recv().ok()?);
        }
        self.pending.extend(self.receiver.try_iter());

        let is_short = |request: &E::Request| engine.estimate_cost(request) < MIN_CHUNK_TOKENS;
        let takes_only_short = self.prefers_short_jobs
            && self.pending.iter().any(|job| {
                job.request
                    .upgrade()
                    .is_some_and(|request| is_short(&request))
            });
        let mut budget = get_batch_tokens(engine.get_model());
        // Chunks together take at most one chunk's time, however many clients send them.
        let mut long_budget = statistics.chunk_tokens.load(Ordering::Relaxed);
        let mut batch: Vec<Job<E>> = Vec::new();
        let mut skipped = Vec::new();
        while budget > 0
            && let Some(job) = self.pending.pop_front()
        {
            let Some(request) = job.request.upgrade() else {
                metrics.dropped.inc();
                continue;
            };
            let cost = engine.estimate_cost(&request);
            let long_cost = if E::IS_CHUNKED && !is_short(&request) {
                cost
            } else {
                0
            };
            let fits = batch.first().is_none_or(|first| {
                cost <= budget
                    && long_cost <= long_budget
                    && engine.can_merge(&first.request, &request)
            });
            if fits && (!takes_only_short || is_short(&request)) {
                metrics
                    .queue_seconds
                    .observe(job.submitted_at.elapsed().as_secs_f64());
                budget = budget.saturating_sub(cost);
                long_budget = long_budget.saturating_sub(long_cost);
                batch.push(Job {
                    request,
                    reply: job.reply,
                });
            } else {
                skipped.push(job);
            }
        }
        for job in skipped.into_iter().rev() {
            self.pending.push_front(job);
        }
        self.prefers_short_jobs = batch.iter().any(|job| !is_short(&job.request));
        Some(batch)
    }
}

/// Runs `batch` and sends the replies. A failing batch is bisected to isolate the invalid request.
fn run_jobs<E: Engine>(engine: &E, mut batch: Vec<Job<E>>, statistics: &Statistics) {
    if batch.is_empty() {
        return;
    }
    let requests: Vec<&E::Request> = batch.iter().map(|job| &*job.request).collect();
    // The run is cancelled once `batch` holds the only reference to every request.
    let weak_requests: Vec<_> = batch
        .iter()
        .map(|job| Arc::downgrade(&job.request))
        .collect();
    let run_options = RunOptions::cancellable(move || {
        weak_requests
            .iter()
            .all(|request| request.strong_count() == 1)
    });
    let start = Instant::now();
    match catch_unwind(AssertUnwindSafe(|| {
        engine.run_batch(&requests, &run_options)
    })) {
        Ok(Ok(responses)) => {
            let usage = engine.measure_usage(&requests, &responses);
            statistics.record_batch(engine.get_model(), batch.len(), usage, start.elapsed());
            for (job, response) in batch.into_iter().zip(responses) {
                let _ = job.reply.send(Ok(response));
            }
        }
        Ok(Err(error)) if error.get_kind() == ErrorKind::Cancelled => {
            statistics.metrics.dropped.inc_by(batch.len() as u64);
        }
        _ if batch.len() > 1 => {
            let second_half = batch.split_off(batch.len() / 2);
            run_jobs(engine, batch, statistics);
            run_jobs(engine, second_half, statistics);
        }
        Ok(Err(error)) => {
            let _ = batch.remove(0).reply.send(Err(error.into()));
        }
        // Dropping the reply sender makes `submit` report the panic.
        Err(_panic) => {}
    }
}
