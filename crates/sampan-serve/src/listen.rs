//! Accepts connections until the process receives a stop signal.

use std::sync::Arc;
use std::{io, time::Duration};

use axum::Router;
use futures_util::future::select_all;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};

use crate::timed_stream::TimedStream;

/// These threads do only I/O, since the models have their own.
const MAX_THREADS: usize = 4;

/// The timeout of an idle connection. It exceeds the usual keep-alive time of load balancers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

#[derive(Clone, Copy)]
pub enum Protocol {
    Http1,
    Http2,
}

pub struct Endpoint {
    pub listener: std::net::TcpListener,
    pub protocol: Protocol,
    pub router: Router,
}

fn spawn_connection(
    stream: TcpStream,
    (protocol, router): (Protocol, &Router),
    request_timeout: Duration,
    connections: &GracefulShutdown,
) {
    let _ = stream.set_nodelay(true);
    let io = TokioIo::new(TimedStream::new(stream, request_timeout));
    let service = TowerToHyperService::new(router.clone());
    match protocol {
        Protocol::Http1 => {
            let mut builder = http1::Builder::new();
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT);
            tokio::spawn(connections.watch(builder.serve_connection(io, service)))
        }
        Protocol::Http2 => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .timer(TokioTimer::new())
                .keep_alive_interval(IDLE_TIMEOUT);
            tokio::spawn(connections.watch(builder.serve_connection(io, service)))
        }
    };
}

/// Calls `reload` on another thread after each SIGHUP. Signals that arrive meanwhile cause one more call.
#[cfg(unix)]
fn spawn_reloader(reload: Arc<dyn Fn() + Send + Sync>) -> io::Result<()> {
    let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            let reload = reload.clone();
            let _ = tokio::task::spawn_blocking(move || reload()).await;
        }
    });
    Ok(())
}

#[cfg(windows)]
fn spawn_reloader(_: Arc<dyn Fn() + Send + Sync>) -> io::Result<()> {
    Ok(())
}

pub fn serve(
    endpoints: Vec<Endpoint>,
    request_timeout: Duration,
    on_ready: impl FnOnce(),
    reload: impl Fn() + Send + Sync + 'static,
) -> io::Result<()> {
    let thread_count = std::thread::available_parallelism()?
        .get()
        .div_ceil(4)
        .min(MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(thread_count)
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        let mut listeners = Vec::new();
        for Endpoint {
            listener,
            protocol,
            router,
        } in endpoints
        {
            listener.set_nonblocking(true)?;
            listeners.push((TcpListener::from_std(listener)?, protocol, router));
        }
        let connections = GracefulShutdown::new();
        let mut signals = StopSignals::new()?;
        spawn_reloader(Arc::new(reload))?;
        on_ready();
        loop {
            let accept = select_all(
                listeners
                    .iter()
                    .map(|(listener, ..)| Box::pin(listener.accept())),
            );
            let (accepted, index) = tokio::select! {
                (accepted, index, _) = accept => (accepted, index),
                () = signals.receive() => break,
            };
            // File descriptor exhaustion is temporary: it ends when connections close.
            let Ok((stream, _)) = accepted else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let (_, protocol, router) = &listeners[index];
            spawn_connection(stream, (*protocol, router), request_timeout, &connections);
            // The first listener that is ready wins, so they take turns at being first.
            listeners.rotate_left(1);
        }
        drop(listeners);
        tokio::select! {
            _ = tokio::time::timeout(request_timeout, connections.shutdown()) => Ok(()),
            () = signals.receive() => {
                Err(io::Error::other("a second signal dropped the requests in flight"))
            }
        }
    });
    runtime.shutdown_background();
    result
}

#[cfg(unix)]
struct StopSignals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl StopSignals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    async fn receive(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct StopSignals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl StopSignals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn receive(&mut self) {
        self.0.recv().await;
    }
}
