//! Which transactions a reading of the catalog has seen, and which of its rows are newer than a change.

use super::Catalog;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::precedes;

/// All that has committed lies before this position.
pub(super) const END_OF_WAL: &str =
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END";

#[derive(Default)]
pub struct CatalogSnapshot {
    pub xmin: u32,
    pub xmax: u32,
    /// `None` on a standby, which does not list them.
    pub running: Option<Vec<u32>>,
    /// All that it sees committed before this.
    pub lsn: Lsn,
}

impl Catalog<'_> {
    pub fn snapshot(&mut self) -> Result<CatalogSnapshot> {
        let row = self.0.query_one(&format!(
            "SELECT pg_snapshot_xmin(s), pg_snapshot_xmax(s), \
             CASE WHEN NOT pg_is_in_recovery() THEN array_to_string(ARRAY(SELECT pg_snapshot_xip(s)), ',') END, \
             {END_OF_WAL} FROM pg_current_snapshot() s"
        ))?;
        let xids =
            |list: String| list.split(',').filter_map(|xid| Some(xid.parse::<u64>().ok()? as u32)).collect();
        Ok(CatalogSnapshot {
            xmin: row.get::<u64>(0)? as u32,
            xmax: row.get::<u64>(1)? as u32,
            running: row.get::<Option<String>>(2)?.map(xids),
            lsn: row.get(3)?,
        })
    }
}

impl CatalogSnapshot {
    /// Whether it is sure to see a transaction that has committed.
    pub fn sees(&self, xid: u32) -> bool {
        precedes(xid, self.xmin)
            || (precedes(xid, self.xmax)
                && self.running.as_ref().is_some_and(|running| !running.contains(&xid)))
    }

    /// Whether a catalog row that `writer` made is newer than transaction `xid`. A frozen row keeps its writer's
    /// id, which in time seems to lie in the future.
    pub fn is_later(&self, writer: u32, xid: u32) -> bool {
        precedes(xid, writer) && precedes(writer, self.xmax)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_a_wraparound() {
        let snapshot = CatalogSnapshot {
            xmin: u32::MAX - 5,
            xmax: 10,
            running: Some(vec![4]),
            ..CatalogSnapshot::default()
        };
        assert_eq!(
            [u32::MAX - 9, u32::MAX, 4, 5, 10].map(|xid| snapshot.sees(xid)),
            [true, true, false, true, false]
        );
        assert_eq!(
            [u32::MAX - 9, 5, 1 << 30].map(|row| snapshot.is_later(row, u32::MAX)),
            [false, true, false]
        );
    }
}
