//! Storing what the plugin tells a log besides its rows: breaks, and what it has learned of the table's identity.

use wal2cdc_core::Error;
use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Break, Entry, Tracking};

use super::catalog::{self, Log};
use crate::pg::error;
use crate::pg::fmgr::spi;
use crate::pg::jsonb::Jsonb;
use crate::pg::value::{Lsn, Timestamp};

impl Log {
    pub fn record_change(&mut self, entry: &Entry, is_updated: bool) {
        let at = Timestamp(entry.order().0);
        if let Some(tracking) = entry.change.as_ref().and_then(|change| change.tracking.as_ref()) {
            self.store_tracking(tracking, at, is_updated);
        }
        let Some(Break { position: (lsn, ordinal), op, alteration, .. }) = entry.as_break() else { return };
        let alteration = Jsonb::from_utf8(&serde_json::to_string(&alteration).unwrap_or_default());
        let insert = match is_updated {
            true => "INSERT INTO wal2cdc._log_breaks VALUES ($1, $2, $3, $4, $5, $6)",
            false => "INSERT INTO wal2cdc._log_breaks VALUES ($1, $2, $3, $4, $5)",
        };
        spi::execute(insert, &[&self.source, &at, &Lsn(lsn), &ordinal, &op, &alteration]);
    }

    fn store_tracking(&mut self, tracking: &Tracking, at: Timestamp, is_updated: bool) {
        if is_updated {
            let stored = Jsonb::from_utf8(&serde_json::to_string(tracking).unwrap_or_default());
            spi::execute("SELECT wal2cdc._store_tracking($1, $2, $3)", &[&self.source, &stored, &at]);
        }
        if tracking.table == self.source {
            return;
        }
        // In one statement, at whose end the foreign keys are checked.
        let pass_on = "WITH breaks AS (UPDATE wal2cdc._log_breaks SET source = $2 WHERE source = $1),
                            backlog AS (UPDATE wal2cdc._log_backlog SET source = $2 WHERE source = $1),
                            faults AS (UPDATE wal2cdc._log_faults SET source = $2 WHERE source = $1)
                       UPDATE wal2cdc._logs SET source = $2 WHERE source = $1";
        // A log whose table was dropped is unknown to the plugin.
        spi::execute("DELETE FROM wal2cdc._logs WHERE source = $1 AND log IS NULL", &[&tracking.table]);
        spi::execute(pass_on, &[&self.source, &tracking.table]);
        self.source = tracking.table;
        let [log, table] = [self.table, self.source].map(catalog::name);
        error::warn(&Error::new(
            Code::NotInRequiredState,
            format!("the change log {log} goes on with {table}, which has replaced its table"),
            "SELECT * FROM wal2cdc.check() tells whether the new table needs anything.",
        ));
    }
}
