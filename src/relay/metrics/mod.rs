//! What a pipeline tells of itself: counters, lag and health, over HTTP and in the log.

mod endpoint;
mod health;
mod lag;
mod render;
mod tables;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tracing::{info, warn};

use self::endpoint::MetricsEndpoint;
pub use self::health::Activity;
use self::health::{Health, News};
use self::lag::Lag;
use self::tables::TableCounts;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::Database;
use crate::record::Record;
use crate::settings::Document;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// `metrics.host` and `metrics.port`.
pub struct MetricsConfig {
    pub address: Option<(String, u16)>,
}

impl MetricsConfig {
    pub fn take(document: &mut Document) -> Result<Self> {
        let (host, port) = (document.text("metrics.host")?, document.number("metrics.port", 1..=65535)?);
        if host.is_some() && port.is_none() {
            document.ignored.push("metrics.host".into());
        }
        Ok(Self { address: port.map(|port| (host.unwrap_or("127.0.0.1".into()), port as u16)) })
    }
}

/// One pipeline's measurements. Clones share them.
#[derive(Clone, Default)]
pub struct Metrics {
    pub dead_letters: Counter,
    pub skipped: Counter,
    pub backfill_rows: Counter,
    pub unloaded_tables: Gauge,
    pub records: Counter,
    pub snapshot_rows: Counter,
    pub reconnects: Counter,
    pub connected: Gauge,
    pub snapshot_running: Gauge,
    lag: Arc<Mutex<Lag>>,
    health: Arc<Mutex<Health>>,
    /// `None` while nothing serves them: finding a record's table can take reading its value.
    tables: Arc<Mutex<Option<TableCounts>>>,
}

/// The endpoint and the thread that logs stalls, which end when this is dropped.
pub struct MetricsWatch {
    _endpoint: Option<MetricsEndpoint>,
    _alive: Sender<()>,
}

impl Metrics {
    /// Notes what the pipeline does from now on.
    pub fn enter(&self, activity: Activity) {
        lock(&self.health).enter(activity, Instant::now());
    }

    /// Notes what the pipeline does while `work` runs. It is called for each message, and must be cheap.
    pub fn during<T>(&self, activity: Activity, work: impl FnOnce() -> T) -> T {
        let outer = lock(&self.health).wait.replace((activity, Instant::now()));
        let outcome = work();
        lock(&self.health).end_wait(outer, Instant::now());
        outcome
    }

    /// Notes records that are about to go to the sink.
    pub fn note_sent(&self, records: &[Record]) {
        if let Some(tables) = &mut *lock(&self.tables) {
            records.iter().for_each(|record| tables.add(record.table(), record.operation()));
        }
    }

    /// Notes that the sink has the records that were sent.
    pub fn note_committed(&self, records: u64) {
        lock(&self.tables).iter_mut().for_each(TableCounts::commit);
        lock(&self.health).note_progress();
        self.records.inc_by(records);
    }

    /// Notes the error that has ended a session. Its uncommitted records come again.
    pub fn note_retry(&self, error: &Error) {
        lock(&self.tables).iter_mut().for_each(TableCounts::roll_back);
        lock(&self.health).note_failure(&error.message, Instant::now());
        self.reconnects.inc();
    }

    /// Notes an error that keeps the pipeline from committing, though its session goes on.
    pub fn note_holdup(&self, error: &Error) {
        lock(&self.health).note_holdup(&error.message, Instant::now());
    }

    /// Notes an error that a sink is waiting out by itself.
    pub fn note_sink_error(&self, error: &Error) {
        lock(&self.health).sink_error = Some((error.message.clone(), Instant::now()));
    }

    /// Notes that the WAL up to `lsn` had been written at the time `by`.
    pub fn note_written(&self, lsn: Lsn, by: SystemTime) {
        lock(&self.lag).note_written(lsn, by);
    }

    /// Notes that the sink has everything before `lsn`.
    pub fn note_confirmed(&self, lsn: Lsn) {
        lock(&self.lag).note_confirmed(lsn);
    }

    /// Says in a sentence what the pipeline is doing, and what holds it up.
    pub fn describe(&self) -> String {
        lock(&self.health).assess(Instant::now()).to_string()
    }

    /// Serves the endpoint, if one is configured, and logs stalls, until the result is dropped.
    pub fn watch(&self, config: &MetricsConfig, database: &Database) -> Result<MetricsWatch> {
        let serve = |(host, port): &(String, u16)| MetricsEndpoint::serve(self, host, *port, database);
        let endpoint = config.address.as_ref().map(serve).transpose()?;
        *lock(&self.tables) = endpoint.as_ref().map(|_| TableCounts::default());
        let ((alive, ended), health) = (bounded::<()>(0), self.health.clone());
        thread::spawn(move || {
            while ended.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // A log that blocks must not keep the lock.
                let news = lock(&health).news(Instant::now());
                match news {
                    Some(News::Stalled(state)) => {
                        warn!(stalled_seconds = state.stalled_for.as_secs(), "stalled: {state}");
                    }
                    Some(News::Passed(state, after)) => {
                        info!(stalled_seconds = after.as_secs(), "no longer stalled: {state}");
                    }
                    None => {}
                }
            }
        });
        Ok(MetricsWatch { _endpoint: endpoint, _alive: alive })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
