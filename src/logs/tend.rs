//! The care of logs between rounds: expiring entries, and trying broken logs again. It writes nothing if nothing is due.

use std::time::{Duration, Instant};

use wal2cdc_core::Result;
use wal2cdc_core::history::Batch;

use super::catalog::{self, Log};
use super::refresh::ROUND_BYTES;
use crate::pg::fmgr::spi;
use crate::pg::fmgr::subtransaction::{Failure, attempt};
use crate::pg::value::{Lsn, Timestamp};

/// One transaction stops at the log that passes this many expired entries, or a round's bytes of backlog.
const MAX_DELETED: u64 = 200_000;
const MAX_BATCHES: i64 = 10_000;

#[derive(Default)]
pub struct Tended {
    /// Whether it stopped at a bound, and should be called again.
    pub has_more: bool,
    /// How long until more is due, if no transaction commits meanwhile.
    pub next_in: Option<Duration>,
    deleted: u64,
    appended_bytes: u64,
}

/// If `thorough`, every broken log is tried, and expiry looks at the whole of each log.
pub fn tend(thorough: bool) -> Result<Tended> {
    catalog::forget_dropped_log_tables();
    if thorough {
        spi::execute("UPDATE wal2cdc._log_faults SET retry_at = clock_timestamp()", &[]);
    }
    let (mut tended, began) = (Tended::default(), Timestamp::now());
    for log in catalog::logs()?.values() {
        if tended.deleted >= MAX_DELETED || tended.appended_bytes >= ROUND_BYTES {
            tended.has_more = true;
            break;
        }
        tended.visit(log, thorough);
    }
    // A break lasts as long as the entries whose columns it explains.
    let expire_breaks = "DELETE FROM wal2cdc._log_breaks b USING wal2cdc._logs l
                         WHERE b.source = l.source AND b.committed_at < $1 - l.ttl
                           AND l.source NOT IN (SELECT source FROM wal2cdc._log_faults)";
    if !tended.has_more {
        spi::execute(expire_breaks, &[&began]);
    }
    Ok(tended)
}

impl Tended {
    fn again_in(&mut self, pause: Duration) {
        self.next_in = Some(self.next_in.map_or(pause, |sooner| sooner.min(pause)));
    }

    fn visit(&mut self, log: &Log, thorough: bool) {
        match log.retry_at {
            Some(retry_at) if retry_at > Timestamp::now() => {
                return self.again_in(retry_at.since(Timestamp::now()));
            }
            None if log.horizon.is_none() => return,
            _ if !log.lock().try_acquire() => return self.again_in(Duration::ZERO),
            _ => {}
        }
        let expired = log.horizon.is_none_or(|horizon| self.expire(log, horizon, thorough));
        if log.retry_at.is_some() && self.empty_backlog(log) && expired {
            spi::execute("DELETE FROM wal2cdc._log_faults WHERE source = $1", &[&log.source]);
        }
    }

    /// Does work on a log table. If that fails it is undone, and the log is marked as broken.
    fn try_on<T>(&mut self, log: &Log, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let began = Instant::now();
        let record = |failure: Failure<_>| {
            self.again_in(
                catalog::record_fault(log, failure.message(), began.elapsed()).since(Timestamp::now()),
            );
        };
        attempt(work).map_err(record).ok()
    }

    /// Returns whether the log allowed it.
    fn expire(&mut self, log: &Log, horizon: Timestamp, thorough: bool) -> bool {
        let Some(expired) = self.try_on(log, || log.expire(horizon, thorough)) else { return false };
        self.deleted += expired.deleted;
        if let Some(oldest) = expired.oldest {
            self.has_more |= expired.deleted > 0 && oldest < horizon;
            self.again_in(oldest.since(horizon));
        }
        true
    }

    /// Returns whether the whole backlog has reached the log. It goes in groups that double, so that it takes few
    /// subtransactions, and a batch that the log still refuses is soon the first and costs little to try.
    fn empty_backlog(&mut self, log: &Log) -> bool {
        spi::execute(
            "DELETE FROM wal2cdc._log_backlog WHERE source = $1 AND parked_at < $2",
            &[&log.source, &log.horizon],
        );
        let waiting =
            "SELECT id::text FROM wal2cdc._log_backlog WHERE source = $1 ORDER BY parked_at LIMIT $2";
        let ids: Vec<String> = spi::query(waiting, &[&log.source, &MAX_BATCHES], |row| row.value(0));
        let mut done = 0;
        while done < ids.len() && self.appended_bytes < ROUND_BYTES {
            let group = &ids[done..ids.len().min(2 * done + 1)];
            let append = || group.iter().map(|id| append_parked(log, id)).sum::<Result<u64>>();
            let Some(bytes) = self.try_on(log, append) else { return false };
            self.appended_bytes += bytes;
            done += group.len();
        }
        let is_empty = done == ids.len() && done < MAX_BATCHES as usize;
        self.has_more |= !is_empty;
        is_empty
    }
}

/// Moves one batch from the backlog to the log, and returns its bytes.
fn append_parked(log: &Log, id: &str) -> Result<u64> {
    let take = r"DELETE FROM wal2cdc._log_backlog WHERE source = $1 AND id = $2::uuid
                 RETURNING start_lsn, array_to_string(events, E'\n')";
    let read = |row: &spi::Row| (row.value::<Lsn>(0), Batch::new(Some(log.source), row.value(1)));
    let Some((start, batch)) = spi::query(take, &[&log.source, &id], read).pop() else { return Ok(0) };
    log.append(&batch, start.0).map(|()| batch.lines.len() as u64)
}
