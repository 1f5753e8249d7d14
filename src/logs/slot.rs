//! The slot that a database's logs share: making it, dropping it, and where it stands.

use wal2cdc_core::Result;
use wal2cdc_core::history::slot_of_database;

use super::{catalog, locks};
use crate::api::give_way::Wait;
use crate::pg::backend;
use crate::pg::fmgr::spi::{self, Latest};
use crate::pg::scan::wal_reader::WalReader;
use crate::pg::value::{Lsn, Timestamp};

pub fn name() -> String {
    slot_of_database(backend::database())
}

/// Why reading on would miss changes. It needs no lock.
pub fn gap() -> Option<String> {
    spi::scalar("SELECT wal2cdc._gap($1)", &[&name()])
}

/// Whether it is there, ready, and not lost. It needs no lock.
pub fn exists() -> bool {
    let usable = "SELECT confirmed_flush_lsn IS NOT NULL AND wal_status <> 'lost' FROM wal2cdc._own_slots
                  WHERE slot_name = $1";
    spi::scalar(usable, &[&name()]) == Some(true)
}

/// Makes the logs' slot. It must come before the transaction's first write, and before the logs' lock. [`close_gap`]
/// must follow.
pub fn make_if_missing() -> Result<()> {
    if gap().is_some() {
        Wait::new("another transaction that makes the slot of the change logs")
            .for_any(&[locks::SLOT_LIFE])?;
        if !exists() {
            spi::execute("SELECT wal2cdc._replace_slot($1)", &[&name()]);
        }
    }
    Ok(())
}

/// Gives up on the changes that the logs have missed, if any, and goes on from where the slot stands.
pub fn close_gap() {
    if let Some(gap) = gap() {
        spi::execute("SELECT wal2cdc._restart_logs($1)", &[&gap]);
    }
}

/// Has the commit drop the slot if no log is left, unless another transaction is making it for its first log.
pub fn drop_if_unused() -> Result<()> {
    if !catalog::has_logs() && locks::SLOT_LIFE.try_acquire() {
        locks::lock_slot()?;
        spi::execute("SELECT wal2cdc._drop_slot($1)", &[&name()]);
    }
    Ok(())
}

/// How far the logs have read.
pub struct LogPosition {
    pub lsn: u64,
    pub restart_lsn: u64,
    /// Whether a transaction that was open during the last round still is.
    pub is_pinned: bool,
    /// See [`crate::api::handover`].
    pub is_handed_over: bool,
    /// Whether a round has stored it, so that a record starts there.
    is_exact: bool,
    /// That round's transaction, if it did nothing else.
    empty_round: Option<u32>,
}

impl LogPosition {
    /// Reads the logs' position, if they have one and a slot. It needs no lock.
    pub fn find(latest: &Latest) -> Option<Self> {
        let position = "SELECT coalesce(nullif(lsn, '0/0'), confirmed_flush_lsn), restart_lsn,
                               pg_snapshot_xmin(pg_current_snapshot()) < reader, lsn = '0/0',
                               reader IS NOT NULL AND lsn <> '0/0', CASE WHEN committed_lsn IS NULL THEN xid(reader) END
                        FROM wal2cdc._positions JOIN pg_replication_slots ON slot_name = slot WHERE slot = $1";
        let read = |row: &spi::Row| Self {
            lsn: row.value::<Lsn>(0).0,
            restart_lsn: row.value::<Lsn>(1).0,
            is_pinned: row.value(2),
            is_handed_over: row.value(3),
            is_exact: row.value(4),
            empty_round: row.get(5),
        };
        latest.query(position, &[&name()], read).pop()
    }

    /// Records that this transaction has done nothing but move the position, so that its commit calls for no round.
    pub fn mark_round_as_empty() {
        spi::execute("UPDATE wal2cdc._positions SET committed_lsn = NULL WHERE slot = $1", &[&name()]);
    }

    /// The time of the database's first commit between the position and `end`, found without decoding.
    /// `clear_until` is where an earlier call found none. Where it cannot tell, it gives the earliest time there is.
    pub fn first_unread_commit(&self, clear_until: u64, end: u64) -> Result<Option<Timestamp>> {
        if !self.is_exact {
            return Ok(Some(Timestamp::MIN));
        }
        let mut scan = WalReader::start_at(self.lsn.max(clear_until));
        while let Some(commit) = scan.next_commit_before(end)? {
            if commit.database == backend::database() && Some(commit.xid) != self.empty_round {
                return Ok(Some(commit.at));
            }
        }
        Ok(None)
    }
}
