//! What the extension's tables say about the logs.

use std::collections::BTreeMap;
use std::time::Duration;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Images, Tracking, pace};
use wal2cdc_core::{Error, Result};

pub use crate::pg::catalog::names::shown_name as name;
use crate::pg::error;
use crate::pg::fmgr::spi;
use crate::pg::value::{Lsn, Timestamp};

pub struct Log {
    pub source: u32,
    pub table: u32,
    pub images: Images,
    /// Rows that were written earlier are not logged.
    pub start_lsn: u64,
    /// Entries older than this have expired. `None` without a ttl.
    pub horizon: Option<Timestamp>,
    /// No entry is older than this.
    pub expired_before: Timestamp,
    /// When to try again, if the log is broken.
    pub retry_at: Option<Timestamp>,
    pub tracking: Tracking,
}

/// Whether the extension's tables are this release's. They are 0.1.0's until `ALTER EXTENSION … UPDATE`.
pub fn is_updated() -> bool {
    spi::scalar("SELECT to_regclass('wal2cdc._log_tracking') IS NOT NULL", &[]) == Some(true)
}

/// The logs that have their table, by the table that they log. It needs no lock.
pub fn logs() -> Result<BTreeMap<u32, Log>> {
    let tracked = match is_updated() {
        true => "wal2cdc._tracked_logs",
        false => "(SELECT source, jsonb_build_object('table', source::int8) AS tracking FROM wal2cdc._logs)",
    };
    let logs = format!(
        "SELECT source, log, before_image, after_image, start_lsn, clock_timestamp() - ttl, expired_before, retry_at, tracking
         FROM wal2cdc._logs JOIN {tracked} t USING (source) LEFT JOIN wal2cdc._log_faults USING (source)
         WHERE log IS NOT NULL"
    );
    let read = |row: &spi::Row| {
        let log = Log {
            source: row.value(0),
            table: row.value(1),
            images: images(row, 2)?,
            start_lsn: row.value::<Lsn>(4).0,
            horizon: row.get(5),
            expired_before: row.value(6),
            retry_at: row.get(7),
            tracking: tracking(row, 8),
        };
        Ok((log.source, log))
    };
    spi::query(logs, &[], read).into_iter().collect()
}

/// From the columns `before_image` and `after_image`, of which the first has this index.
pub fn images(row: &spi::Row, column: usize) -> Result<Images> {
    Images::parse(row.get::<String>(column).as_deref(), row.get::<String>(column + 1).as_deref())
}

pub fn tracking(row: &spi::Row, column: usize) -> Tracking {
    serde_json::from_str(&row.value::<String>(column)).unwrap_or_default()
}

pub fn slot_options(logs: &BTreeMap<u32, Log>) -> String {
    Images::slot_options(logs.values().map(|log| (&log.tracking, log.images, log.start_lsn)))
}

/// Whether any table has a log, or had one whose table was dropped.
pub fn has_logs() -> bool {
    spi::scalar("SELECT EXISTS (SELECT FROM wal2cdc._logs)", &[]) == Some(true)
}

/// Marks a log as broken, so that its changes wait in the backlog. Returns when it is tried again.
pub fn record_fault(log: &Log, problem: &str, took: Duration) -> Timestamp {
    if log.retry_at.is_none() {
        error::warn(&Error::new(
            Code::NotInRequiredState,
            format!("cannot write to the change log {}: {problem}", name(log.table)),
            "Its changes are kept, and logged once it is mended.",
        ));
    }
    let oldest = "SELECT min(parked_at) FROM wal2cdc._log_backlog WHERE source = $1";
    let waited = spi::scalar(oldest, &[&log.source]).map(|parked_at| Timestamp::now().since(parked_at));
    let pause = pace::retry_pause(took, waited.or(log.retry_at.is_none().then_some(Duration::ZERO)));
    let retry_at = Timestamp(Timestamp::now().0 + pause.as_micros() as i64);
    let store = "INSERT INTO wal2cdc._log_faults VALUES ($1, $2, $3)
                 ON CONFLICT (source) DO UPDATE SET problem = excluded.problem, retry_at = excluded.retry_at";
    spi::execute(store, &[&log.source, &error::printable(problem), &retry_at]);
    retry_at
}

/// Records that every transaction that committed before this time has been read.
pub fn record_refresh(at: Timestamp) {
    if spi::execute("UPDATE wal2cdc._log_state SET refreshed_at = $1", &[&at]) == 0 {
        spi::execute("INSERT INTO wal2cdc._log_state VALUES ($1)", &[&at]);
    }
}

/// A crash empties an unlogged table and leaves no sign of that, so such a log vouches for no past time.
pub fn distrust_unlogged_log_tables() {
    let update = "UPDATE wal2cdc._logs SET complete_since = clock_timestamp()
                  WHERE (SELECT relpersistence = 'u' FROM pg_class WHERE oid = log)";
    spi::execute(update, &[]);
}

/// A log whose table was dropped stays listed, so that `check()` can report it.
pub fn forget_dropped_log_tables() {
    spi::execute("SELECT wal2cdc._forget_dropped_log_tables()", &[]);
}
