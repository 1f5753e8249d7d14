//! The replica identity that a log's images need. A partition or child does not inherit it, so each gets its own.

use std::time::Duration;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Images, ReplicaIdentity};
use wal2cdc_core::{Error, Result};

use super::catalog;
use crate::api::give_way;
use crate::pg::catalog::names::quoted_name;
use crate::pg::catalog::partitions;
use crate::pg::fmgr::spi;
use crate::pg::fmgr::subtransaction::attempt;
use crate::pg::locks::{Lock, Mode, holders};
use crate::pg::settings::with_settings;
use crate::pg::{error, worker};

/// How long a refresh stays in the queue of a table that is in use.
const SHORT_WAIT: Duration = Duration::from_millis(10);

/// The table and those of its partitions and children whose identity is too weak, each with the one that would do.
/// It needs no lock.
pub fn weak(table: u32, images: Images) -> Vec<(u32, &'static str)> {
    let weak = |member| Some((member, needed(member, member == table, images)?));
    partitions::tree(table).into_iter().filter_map(weak).collect()
}

/// The replica identity that a table needs, unless its own will do. A child by inheritance may have another key than
/// the log's, or none.
pub fn needed(table: u32, has_log: bool, images: Images) -> Option<&'static str> {
    images.needed_identity(match partitions::replica_identity(table)? {
        identity if has_log || identity == ReplicaIdentity::Full || partitions::is_partition(table) => {
            identity
        }
        _ => ReplicaIdentity::Other { has_primary_key: false },
    })
}

/// Sets a table's replica identity. The table must be locked against all other use.
pub fn set(table: u32, needed: &str) {
    let Some(name) = quoted_name(table) else { return };
    let alter = [b"ALTER TABLE ONLY ", &name[..], b" REPLICA IDENTITY ", needed.as_bytes()].concat();
    // Keeps the database's event triggers from running, as a superuser, for a command that no user gave.
    with_settings([(c"session_replication_role", Some(c"replica"))], || spi::execute(alter, &[]));
    error::notice(&format!(
        "set REPLICA IDENTITY {needed} on {}, as its change log needs",
        catalog::name(table)
    ));
}

/// Prepares a table that has just become a partition or a child. It needs no lock of ours, and neither waits nor fails.
pub fn prepare_partition(partition: u32) -> Result<()> {
    let logged = "SELECT before_image, after_image FROM wal2cdc._logs WHERE source = ANY ($1)";
    let ancestors = partitions::ancestors(partition);
    let logs = spi::with_latest_snapshot(|latest| {
        latest.query(logged, &[&ancestors], |row| catalog::images(row, 0))
    });
    for images in logs {
        let images = images?;
        for table in partitions::tree(partition) {
            let Some(needed) = needed(table, false, images) else { continue };
            if partitions::can_alter_at_once(table) {
                set(table, needed);
            } else {
                error::warn(&Error::new(
                    Code::InUse,
                    format!(
                        "could not set the replica identity of the logged partition {}",
                        catalog::name(table)
                    ),
                    "SELECT * FROM wal2cdc.check() gives the statement to run.",
                ));
            }
        }
    }
    Ok(())
}

/// Prepares the tables that came to a log unseen by the event trigger: one that replaced a logged table, and a
/// table's first children. It hardly waits for its locks, and must come last in a transaction of our own.
/// Returns whether any is left.
pub fn prepare_newcomers() -> Result<bool> {
    if !catalog::is_updated() {
        return Ok(false);
    }
    let unprepared = "SELECT source, before_image, after_image, NOT is_prepared, relhassubclass
                      FROM wal2cdc._logs JOIN wal2cdc._log_tracking USING (source) JOIN pg_class ON oid = source
                      WHERE NOT is_prepared OR relhassubclass AND NOT has_children";
    let read = |row: &spi::Row| (row.value(0), catalog::images(row, 1), row.value(3), row.value::<bool>(4));
    let mut is_any_left = false;
    for (table, images, is_new, has_children) in spi::query(unprepared, &[], read) {
        sync_trigger();
        let mut weak = weak(table, images?);
        weak.retain(|&(member, _)| is_new || member != table);
        let is_free = |&(member, _): &(u32, _)| Lock::Table(member, Mode::AccessExclusive).try_acquire();
        let prepare = || {
            if let Some(&(first, _)) = weak.first().filter(|(first, _)| may_become_free(*first)) {
                let lock = Lock::Table(first, Mode::AccessExclusive);
                give_way::with_short_waits(SHORT_WAIT.min(give_way::patience()), || lock.acquire());
            }
            if !weak.iter().all(is_free) {
                return Err(());
            }
            let set_all = || weak.iter().for_each(|&(member, needed)| set(member, needed));
            give_way::with_short_waits(Duration::ZERO, set_all);
            Ok(())
        };
        if attempt(prepare).is_ok() {
            let done =
                "UPDATE wal2cdc._log_tracking SET is_prepared = true, has_children = $2 WHERE source = $1";
            spi::execute(done, &[&table, &has_children]);
        } else {
            is_any_left = true;
        }
    }
    Ok(is_any_left)
}

/// Whether one session at most keeps using a table. Queueing would cancel an autovacuum, in vain if another stays too.
fn may_become_free(table: u32) -> bool {
    let before = holders(table, Mode::AccessExclusive);
    if before.len() <= 1 {
        return true;
    }
    worker::sleep(SHORT_WAIT);
    holders(table, Mode::AccessExclusive).iter().filter(|holder| before.contains(holder)).count() <= 1
}

/// Makes or drops the event trigger that calls [`prepare_partition`]. Before `ALTER EXTENSION … UPDATE` it stays.
pub fn sync_trigger() {
    if spi::scalar("SELECT to_regproc('wal2cdc._sync_partition_trigger') IS NOT NULL", &[]) == Some(true) {
        spi::execute("SELECT wal2cdc._sync_partition_trigger()", &[]);
    }
}
