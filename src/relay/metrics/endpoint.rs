//! The HTTP endpoint: `/metrics` for Prometheus, and `/healthz` and `/readyz` for a supervisor.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use tiny_http::{Header, Request, Response, Server};
use tracing::info;

use super::{Metrics, lock};
use crate::error::{Error, Result};
use crate::postgres::{Database, probe};

/// The longest that a pipeline waits at its end for the port to be free.
const CLOSING_TIME: Duration = Duration::from_secs(1);
/// The longest that a scrape waits for the server to say how far its WAL goes.
const PROBE_TIME: Duration = Duration::from_secs(2);
const QUEUED_SCRAPES: usize = 64;
const OPEN_METRICS: &str = "Content-Type: application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Closes when it is dropped.
pub struct MetricsEndpoint(Option<Arc<Server>>);

impl MetricsEndpoint {
    /// Starts serving. Scrapes have a thread of their own, so that a health check never waits for the database.
    pub fn serve(metrics: &Metrics, host: &str, port: u16, database: &Database) -> Result<Self> {
        let server = Server::http((host, port)).map(Arc::new).map_err(|cause| {
            Error::fatal(format!("cannot serve metrics on {host}:{port} (metrics.port): {cause}"))
        })?;
        info!(address = %server.server_addr(), "serving metrics");
        let endpoint = Self(Some(server.clone()));
        let (scrapes, queued) = bounded(QUEUED_SCRAPES);
        let (scraped, database) = (metrics.clone(), database.clone());
        thread::spawn(move || answer_scrapes(&queued, &scraped, &database));
        let metrics = metrics.clone();
        thread::spawn(move || {
            for request in server.incoming_requests() {
                let state = lock(&metrics.health).assess(Instant::now());
                // A cause may name hosts and quote a record, so it is for the log and `status` alone.
                let activity = state.activity.words();
                match request.url().split('?').next() {
                    Some("/metrics") => {
                        if let Err(full) = scrapes.try_send(request) {
                            answer(full.into_inner(), 503, "Too many scrapes at once");
                        }
                    }
                    Some("/healthz") => answer(request, 200, activity),
                    Some("/readyz") => answer(request, if state.is_ready { 200 } else { 503 }, activity),
                    _ => answer(request, 404, "Try /metrics, /healthz or /readyz"),
                }
            }
        });
        Ok(endpoint)
    }
}

impl Drop for MetricsEndpoint {
    fn drop(&mut self) {
        let Some(server) = self.0.take() else { return };
        let address = server.server_addr().to_ip();
        server.unblock();
        drop(server);
        // Another thread closes the socket. The next pipeline of this process may want the port at once.
        let deadline = Instant::now() + CLOSING_TIME;
        while address.is_some_and(|address| TcpListener::bind(address).is_err()) && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn answer(request: Request, status: u16, line: &str) {
    let _ = request.respond(Response::from_string(format!("{line}\n")).with_status_code(status));
}

/// Each scrape asks the server how far its WAL goes: a stream that is backed up cannot tell. One question is open at most.
fn answer_scrapes(queued: &Receiver<Request>, metrics: &Metrics, database: &Database) {
    let mut unanswered = None;
    for request in queued {
        let is_open =
            |(ended, _): &(Receiver<()>, Instant)| ended.try_recv().is_err_and(|cause| cause.is_empty());
        let (ended, deadline) = unanswered.take().filter(is_open).unwrap_or_else(|| {
            let ((alive, ended), metrics, database) = (bounded(0), metrics.clone(), database.clone());
            thread::spawn(move || {
                if let Ok(end) = probe::end_of_wal(&database) {
                    metrics.note_written(end, SystemTime::now());
                }
                drop(alive);
            });
            (ended, Instant::now() + PROBE_TIME)
        });
        if ended.recv_deadline(deadline) == Err(RecvTimeoutError::Timeout) {
            unanswered = Some((ended, deadline));
        }
        let mut response = Response::from_string(metrics.render());
        OPEN_METRICS.parse::<Header>().into_iter().for_each(|header| response.add_header(header));
        let _ = request.respond(response);
    }
}
