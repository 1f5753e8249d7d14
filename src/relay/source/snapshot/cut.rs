//! Where the stream meets a snapshot that no slot has exported.
//!
//! A table that is truncated all the time can only be read under a snapshot that is taken while it is locked. A slot
//! cannot give that one: it would wait for the migration that waits for the lock.

use tracing::info;

use super::MOMENT;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::{Connection, Visibility, probe};
use crate::stop::StopHandle;

/// The transactions that a snapshot sees.
#[derive(Debug)]
pub struct SnapshotCut {
    /// It sees the changes to its tables that committed before this.
    from: Lsn,
    /// The stream is sure to get this far.
    pub flushed: Lsn,
    /// It sees nothing from here on. An asynchronous commit before this is soon flushed, but other WAL may not be.
    pub until: Lsn,
    visibility: Visibility,
}

impl SnapshotCut {
    /// Whether the snapshot sees what the stream has at `lsn`.
    pub fn sees(&self, lsn: Lsn, xid: Option<u32>) -> bool {
        lsn < self.from || (lsn < self.until && xid.is_none_or(|xid| self.visibility.sees(xid)))
    }

    /// Takes the snapshot of a transaction that has none yet. `from` comes from [`settle`].
    pub(super) fn take(connection: &mut Connection, from: Lsn) -> Result<Self> {
        let row = connection.query_one(
            "SELECT pg_catalog.pg_current_snapshot(), \
             CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_wal_flush_lsn() END, \
             CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_wal_insert_lsn() END",
        )?;
        let text: String = row.get(0)?;
        // A standby does not tell which transactions are running.
        let position = |column| row.get::<Option<Lsn>>(column).map(|lsn| lsn.unwrap_or(from));
        Self::parse(&text, [from, position(1)?, position(2)?])
    }

    fn parse(snapshot: &str, [from, flushed, until]: [Lsn; 3]) -> Result<Self> {
        Ok(Self { from, flushed, until, visibility: snapshot.parse()? })
    }
}

/// Gives a position, once all that committed to these tables before it is visible.
///
/// A commit that waits for a synchronous standby is in the stream before it is visible, but it still has its locks.
pub(super) fn settle(connection: &mut Connection, tables: &[u32], abort: &StopHandle) -> Result<Lsn> {
    let position = probe::ask_end_of_wal(connection)?;
    let tables = tables.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let query = format!(
        "SELECT DISTINCT virtualtransaction FROM pg_catalog.pg_locks \
         WHERE relation = ANY ('{{{tables}}}') AND granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') \
           AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()) \
           AND NOT pg_catalog.pg_is_in_recovery()"
    );
    let mut writers =
        || connection.query(&query)?.iter().map(|row| row.get(0)).collect::<Result<Vec<String>>>();
    let mut awaited = writers()?;
    if !awaited.is_empty() {
        info!("taking a new snapshot, once the transactions that are writing to its tables have ended");
    }
    while !awaited.is_empty() && !abort.is_requested() {
        abort.sleep(MOMENT * 2);
        let running = writers()?;
        awaited.retain(|writer| running.contains(writer));
    }
    Ok(position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sees_what_has_ended_also_across_a_wraparound() {
        let cut =
            SnapshotCut::parse("4294967290:4294967300:4294967290,4294967299", [10, 15, 20].map(Lsn)).unwrap();
        let seen =
            [4_294_967_289, 4_294_967_290, 4_294_967_295, 3, 4].map(|xid| cut.sees(Lsn(15), Some(xid)));
        assert_eq!(seen, [true, false, true, false, false]);
        assert!(cut.sees(Lsn(9), Some(3)) && cut.sees(Lsn(19), None) && !cut.sees(Lsn(20), None));
        assert!(
            SnapshotCut::parse("7:7:", [Lsn(0); 3]).is_ok() && SnapshotCut::parse("7", [Lsn(0); 3]).is_err()
        );
    }
}
