//! Deleting a log's entries once their ttl has passed.

use wal2cdc_core::Result;

use super::catalog::Log;
use super::table::statement;
use crate::pg::fmgr::spi;
use crate::pg::settings::with_settings;
use crate::pg::value::Timestamp;

/// One statement deletes no more entries than this, and stops at the first that passes the bytes.
const MAX_ENTRIES: i64 = 50_000;
const MAX_BYTES: i64 = 32 << 20;

// `pg_column_size` gives the stored size of a value that is out of line without fetching it.
const DELETE: &str = "DELETE FROM ONLY {log} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM (
        SELECT ctid, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS earlier
        FROM (SELECT ctid, coalesce(pg_column_size(before), 0) + coalesce(pg_column_size(after), 0) AS bytes
              FROM ONLY {log} WHERE committed_at >= $1 AND committed_at < $2 ORDER BY committed_at LIMIT $3) expired
    ) summed WHERE earlier < $4))";
const OLDEST: &str =
    "SELECT committed_at FROM ONLY {log} WHERE committed_at >= $1 ORDER BY committed_at LIMIT 1";

pub struct Expired {
    pub deleted: u64,
    /// The time of the oldest entry that is left.
    pub oldest: Option<Timestamp>,
}

impl Log {
    /// Deletes a bounded part of the entries before `horizon`. Only inside a subtransaction.
    /// Unless `thorough`, the scan starts where the last one ended, past the index entries that await VACUUM.
    pub fn expire(&self, horizon: Timestamp, thorough: bool) -> Result<Expired> {
        let from = if thorough { Timestamp::MIN } else { self.expired_before };
        let delete = || {
            let deleted =
                spi::execute(statement(DELETE, self.table)?, &[&from, &horizon, &MAX_ENTRIES, &MAX_BYTES]);
            Ok(Expired { deleted, oldest: spi::scalar(statement(OLDEST, self.table)?, &[&from]) })
        };
        let by_index = [(c"enable_seqscan", Some(c"off")), (c"enable_bitmapscan", Some(c"off"))];
        let expired = with_settings(by_index, || self.as_owner(0, delete))?;
        if expired.deleted > 0 {
            let reached = expired.oldest.map_or(horizon, |oldest| oldest.min(horizon));
            spi::execute(
                "UPDATE wal2cdc._logs SET expired_before = $2 WHERE source = $1",
                &[&self.source, &reached],
            );
        }
        Ok(expired)
    }
}
