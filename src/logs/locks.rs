//! The three locks of the change logs. None of them is on a user's table.

use std::cell::Cell;

use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use crate::api::give_way::Wait;
use crate::pg::catalog::extension;
use crate::pg::fmgr::spi;
use crate::pg::locks::{Lock, Mode};
use crate::pg::snapshot;

/// The right to use the logs' slot. It is held only during a read, so `row_at` waits for no open transaction.
pub const SLOT: Lock = Lock::Private(1);
/// The right to make or drop the slot. Making it waits for writers, and so must not hold up the other logs' users.
pub const SLOT_LIFE: Lock = Lock::Private(2);

thread_local! {
    static IS_WRITING: Cell<bool> = const { Cell::new(false) };
}

/// The right to change the logs and their position. It lasts until the transaction ends.
fn logs() -> Lock {
    let table = spi::scalar("SELECT 'wal2cdc._log_state'::regclass", &[]).unwrap_or_default();
    Lock::Table(table, Mode::ShareUpdateExclusive)
}

pub fn lock_logs() -> Result<()> {
    refuse_reentry()?;
    Wait::new("another transaction that uses the change logs").for_any(&[logs()])?;
    require_current_snapshot()
}

/// [`lock_logs`] for the worker, which does not wait. It also takes the extension's other tables beforehand, so that it
/// never waits for `DROP EXTENSION` while that waits for it.
pub fn try_lock_logs() -> bool {
    let own = "SELECT c.oid FROM pg_extension e JOIN pg_depend ON refclassid = e.tableoid AND refobjid = e.oid
               JOIN pg_class c ON classid = c.tableoid AND objid = c.oid WHERE extname = 'wal2cdc' AND deptype = 'e'";
    let tables: Vec<u32> = spi::query(own, &[], |row| row.value(0));
    tables.into_iter().all(|table| Lock::Table(table, Mode::RowExclusive).try_acquire())
        && extension::is_installed()
        && logs().try_acquire()
}

/// Waits for the slot, which the caller gives back with `SLOT.release()`.
pub fn lock_slot() -> Result<()> {
    refuse_reentry()?;
    Wait::new("the slot of the change logs").for_any(&[SLOT])
}

/// Under an old snapshot a refresh would skip a new log's changes, or take the slot for lost or unused.
fn require_current_snapshot() -> Result<()> {
    if !snapshot::is_kept_by_transaction() {
        return Ok(());
    }
    let versions = "SELECT concat(ARRAY(SELECT xmin FROM wal2cdc._logs ORDER BY source),
                                  ARRAY(SELECT xmin FROM wal2cdc._log_faults ORDER BY source),
                                  ARRAY(SELECT xmin FROM wal2cdc._positions WHERE slot = wal2cdc._log_slot()))";
    let latest =
        spi::with_latest_snapshot(|latest| latest.query(versions, &[], |row| row.value::<String>(0)));
    if spi::scalar(versions, &[]).as_ref() == latest.first() {
        return Ok(());
    }
    Err(Error::new(
        Code::SerializationFailure,
        "could not serialize access: the change logs have moved on since this transaction began",
        "Try again, or use READ COMMITTED.",
    ))
}

/// Marks the time in which a log table's owner's code can run.
pub fn while_writing<T>(work: impl FnOnce() -> T) -> T {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            IS_WRITING.set(false);
        }
    }
    let _reset = Reset;
    IS_WRITING.set(true);
    work()
}

/// The locks are this session's own then, and would not keep it from reading the same changes twice.
pub fn refuse_reentry() -> Result<()> {
    if !IS_WRITING.get() {
        return Ok(());
    }
    Err(Error::new(
        Code::InUse,
        "the change logs cannot be read ahead, refreshed or changed by code that runs while one is being written",
        "Take the call out of the log table's triggers, rules and defaults.",
    ))
}
