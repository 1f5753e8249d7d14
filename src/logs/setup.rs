//! Starting, changing and stopping logs. These take the logs' lock themselves. `caller` is the role that asks.

use std::time::{Duration, Instant};

use serde_json::json;
use wal2cdc_core::history::{Images, WantedImages};
use wal2cdc_core::{Error, Result};

use super::{catalog, identity, locks, refresh, slot};
use crate::api::give_way::{self, Wait};
use crate::pg::catalog::partitions;
use crate::pg::fmgr::spi;
use crate::pg::fmgr::subtransaction::{Failure, attempt};
use crate::pg::jsonb::Jsonb;
use crate::pg::locks::{Lock, Mode, holders};
use crate::pg::value::Interval;

/// How long the first try stays in a table's queue. That is enough to make autovacuum step aside.
const FIRST_WAIT: Duration = Duration::from_millis(10);

/// Why a try at the locks was undone.
enum LockFailure {
    Busy(u32, Mode),
    /// The slot or the partitions are not as they were a moment ago.
    Changed,
    Failed(Error),
}

impl From<Error> for LockFailure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Returns the log table.
pub fn enable(
    caller: u32,
    table: Option<u32>,
    wanted: WantedImages,
    ttl: Option<Interval>,
    excluded: Option<Vec<String>>,
) -> Result<Option<u32>> {
    let excluded = excluded.map(|names| Jsonb::from_utf8(&json!(names).to_string()));
    let require_valid = || {
        let require = "SELECT wal2cdc._require_ttl($3), wal2cdc._require_loggable($1, $2),
                              wal2cdc._require_excludable($1, $4)";
        spi::execute(require, &[&table, &caller, &ttl, &excluded])
    };
    require_valid();
    let images = lock(table.unwrap_or_default(), wanted, &excluded)?;
    // Another transaction may have changed the table, or logged its parent, while this one waited.
    require_valid();
    let table = table.unwrap_or_default();
    identity::weak(table, images).into_iter().for_each(|(member, needed)| identity::set(member, needed));
    let [before, after] = images.words();
    let log = spi::scalar(
        "SELECT wal2cdc._store_log($1, $2, $3, $4, $5)",
        &[&table, &before, &after, &ttl, &caller],
    );
    spi::execute("SELECT wal2cdc._store_exclusions($1, $2)", &[&table, &excluded]);
    identity::sync_trigger();
    Ok(log)
}

/// Takes the logs' lock and the table's, all or nothing. It waits while it holds neither, outside the table's queue.
/// Returns the images that the log is to have.
fn lock(table: u32, wanted: WantedImages, excluded: &Option<Jsonb>) -> Result<Images> {
    locks::refuse_reentry()?;
    let wait = Wait::new(format!("the transactions that use table {}", catalog::name(table)));
    let held = "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'";
    let held: Vec<u32> = spi::query(held, &[], |row| row.value(0));
    let mut limit = FIRST_WAIT;
    loop {
        slot::make_if_missing()?;
        match attempt(|| try_locks(table, wanted, excluded, &held, limit.min(give_way::patience()))) {
            Ok(images) => return Ok(images),
            Err(Failure::Raised(error)) => error.raise(),
            Err(Failure::Returned(LockFailure::Failed(error))) => return Err(error),
            Err(Failure::Returned(LockFailure::Changed)) => {}
            Err(Failure::Returned(LockFailure::Busy(member, mode))) => {
                holders(member, mode)
                    .into_iter()
                    .try_for_each(|holder| wait.for_any(&[Lock::EndOf(holder)]))?;
            }
        }
        wait.for_any(&[])?;
        // A table that is never free needs a longer stay in its queue.
        limit = give_way::patience().min(2 * limit);
    }
}

/// It does not queue for the tables that the caller has `held` before. Another holder who asked for a stronger lock would
/// be a deadlock's victim at once.
fn try_locks(
    table: u32,
    wanted: WantedImages,
    excluded: &Option<Jsonb>,
    held: &[u32],
    limit: Duration,
) -> Result<Images, LockFailure> {
    locks::lock_logs()?;
    if !slot::exists() {
        return Err(LockFailure::Changed);
    }
    slot::close_gap();
    catalog::forget_dropped_log_tables();
    // The table may have replaced a logged one since the last refresh.
    if spi::scalar("SELECT wal2cdc._log_source($1) <> $1", &[&table]) == Some(true) {
        refresh::drain()?;
    }
    spi::execute("SELECT wal2cdc._take_over_log($1)", &[&table]);
    let stored = "SELECT before_image, after_image, true FROM wal2cdc._ended_log($1)
                  UNION ALL SELECT before_image, after_image, log IS NULL FROM wal2cdc._logs WHERE source = $1";
    let (earlier, was_dropped) =
        spi::query(stored, &[&table], |row| (catalog::images(row, 0), row.value(2))).pop().unzip();
    let (earlier, is_new) = (earlier.transpose()?, was_dropped.unwrap_or(true));
    let images = wanted.over(earlier);
    if !is_new && (earlier != Some(images) || excluded.is_some()) {
        spi::execute("SELECT wal2cdc._exclude_by_number($1, $2)", &[&table, excluded]);
        refresh::drain()?;
    }
    let ends_exclusion =
        !is_new && spi::scalar("SELECT wal2cdc._ends_exclusion($1, $2)", &[&table, excluded]) == Some(true);
    let needed_locks = || needed_locks(table, images, is_new || ends_exclusion, excluded.is_some());
    let (needed, began) = (needed_locks(), Instant::now());
    for &(member, mode) in &needed {
        let lock = Lock::Table(member, mode);
        let may_queue = began.elapsed() <= limit && !held.contains(&member);
        if !lock.try_acquire() && (!may_queue || give_way::queue_for(lock, limit)?.is_err()) {
            return Err(LockFailure::Busy(member, mode));
        }
    }
    if ends_exclusion {
        // What was written while the lock was awaited is still logged without the column.
        refresh::drain_if_behind()?;
    }
    if needed == needed_locks() { Ok(images) } else { Err(LockFailure::Changed) }
}

/// The one lock that each of a table's partitions and children needs, so that none is upgraded later.
fn needed_locks(table: u32, images: Images, stops_writers: bool, names_columns: bool) -> Vec<(u32, Mode)> {
    let needed = |member| match identity::needed(member, member == table, images) {
        Some(_) => Some((member, Mode::AccessExclusive)),
        // No transaction that has written to the table is open then, so none is logged in part.
        None if stops_writers => Some((member, Mode::ShareRowExclusive)),
        // Its columns keep their names until the exclusions are stored.
        None => (names_columns && member == table).then_some((member, Mode::AccessShare)),
    };
    partitions::tree(table).into_iter().filter_map(needed).collect()
}

pub fn disable(caller: u32, table: Option<u32>) -> Result<()> {
    let require_log = || spi::execute("SELECT wal2cdc._require_own_log($1, $2)", &[&table, &caller]);
    require_log();
    locks::lock_logs()?;
    require_log();
    // A round would not wait for a locked log table, and the changes that it put aside would go with the log.
    if let Some(log) = catalog::logs()?.remove(&table.unwrap_or_default()) {
        Wait::new("a change log").for_any(&[log.lock()])?;
    }
    refresh::drain()?;
    spi::execute("SELECT wal2cdc._end_log($1)", &[&table]);
    identity::sync_trigger();
    slot::drop_if_unused()
}

/// Resumes the logs after a restore, or the loss of their slot.
pub fn restart() -> Result<()> {
    locks::refuse_reentry()?;
    if catalog::has_logs() {
        slot::make_if_missing()?;
        locks::lock_logs()?;
        slot::close_gap();
        identity::sync_trigger();
    }
    Ok(())
}
