//! The erasures whose own transactions' changes have not been logged yet. See [`super::erase`].

use std::collections::BTreeMap;

use wal2cdc_core::Result;
use wal2cdc_core::history::{Batch, Entry, Image, Order};

use super::{catalog, erase, journal};
use crate::pg::fmgr::spi::{self, Latest};
use crate::pg::value::{Lsn, Timestamp};

pub struct Pending {
    id: String,
    log: u32,
    pub key: Image,
    pub columns: Option<Vec<String>>,
    xid: u32,
    /// Where the WAL ended at the call.
    lsn: u64,
    /// The last entry that it is known to cover.
    pub through: Order,
}

/// Those of the transaction that asks are left out: none of its changes can be read yet.
const SELECT: &str =
    "SELECT id::text, log, p.key, to_jsonb(columns), xid(xid), lsn, committed_at, commit_lsn, ordinal
    FROM wal2cdc._log_pending_erasures p JOIN wal2cdc._log_erasures USING (id)
    WHERE xid IS DISTINCT FROM pg_current_xact_id_if_assigned() AND log = coalesce($1, log)";

impl Pending {
    pub fn of(log: u32, latest: &Latest) -> Vec<Self> {
        latest.query(SELECT, &[&log], Self::read)
    }

    fn read(row: &spi::Row) -> Self {
        Self {
            id: row.value(0),
            log: row.value(1),
            key: Image::parse(&row.value::<String>(2)).unwrap_or_default(),
            columns: row.get::<String>(3).and_then(|names| serde_json::from_str(&names).ok()),
            xid: row.value(4),
            lsn: row.value::<Lsn>(5).0,
            through: journal::order(row, 6),
        }
    }

    /// Extends it to an entry that its transaction wrote before the call.
    pub fn note(&mut self, entry: &Entry) {
        if entry.xid as u32 == self.xid
            && (entry.lsn..=entry.commit_lsn).contains(&self.lsn)
            && entry.lsn != self.lsn
        {
            self.through = self.through.max(entry.order());
        }
    }

    /// Stores how far it has got. With the number of entries that it covered, it is done.
    pub fn store(&self, entries: Option<i64>) {
        let done = "WITH done AS (DELETE FROM wal2cdc._log_pending_erasures WHERE id = $1::uuid)
                    UPDATE wal2cdc._log_erasures SET entries = $2 WHERE id = $1::uuid";
        let extend =
            "UPDATE wal2cdc._log_pending_erasures SET (committed_at, commit_lsn, ordinal) = ($2, $3, $4)
                      WHERE id = $1::uuid";
        let (at, lsn, ordinal) = self.through;
        match entries {
            Some(entries) => spi::execute(done, &[&self.id, &entries]),
            None => spi::execute(extend, &[&self.id, &Timestamp(at), &Lsn(lsn), &ordinal]),
        };
    }
}

/// What one round has to finish, by log table.
#[derive(Default)]
pub struct Agenda(BTreeMap<u32, Vec<Pending>>);

impl Agenda {
    /// Lists the erasures. It must come before the end of the round's read is fixed, so that their transactions lie
    /// within it.
    pub fn list() -> Self {
        let mut agenda = Self::default();
        if catalog::is_updated() {
            for pending in
                spi::with_latest_snapshot(|latest| latest.query(SELECT, &[&None::<u32>], Pending::read))
            {
                agenda.0.entry(pending.log).or_default().push(pending);
            }
        }
        agenda
    }

    pub fn note(&mut self, log: u32, batch: &Batch) -> Result<()> {
        let Some(pending) = self.0.get_mut(&log) else { return Ok(()) };
        for record in batch.records() {
            let entry = Entry::parse(record)?;
            pending.iter_mut().for_each(|pending| pending.note(&entry));
        }
        Ok(())
    }

    /// `is_final` says that the round has read all that was committed.
    pub fn finish(mut self, is_final: bool) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        for log in catalog::logs()?.values() {
            self.0.remove(&log.table).inspect(|pending| erase::finish(log, pending, is_final));
        }
        // Their logs have ended.
        for pending in self.0.values().flatten() {
            spi::execute("DELETE FROM wal2cdc._log_pending_erasures WHERE id = $1::uuid", &[&pending.id]);
        }
        Ok(())
    }
}
