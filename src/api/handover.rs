//! Readying slots for `pg_upgrade`, which carries a slot over only if no commit follows its confirmed position.
//!
//! A stored position is itself a commit, and the new cluster's slots start elsewhere. So a handed-over position is
//! 0/0, which means "wherever the slot stands" until the next read.

use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::reading;
use crate::api::decoder::Request;
use crate::pg::fmgr::spi;
use crate::pg::value::Lsn;
use crate::plugin::feed_table;

/// A slot whose position is stored, with the options to read it under.
pub struct HandedOverSlot {
    pub slot: String,
    pub options: String,
}

/// The feeds that `pull` could read now. A replication client confirms its own slot.
pub fn pulled_feeds() -> Vec<HandedOverSlot> {
    let feeds = "SELECT name FROM wal2cdc._feeds JOIN wal2cdc._own_slots ON slot_name = name
                 WHERE active_pid IS NULL AND NOT two_phase AND wal2cdc._gap(name) IS NULL ORDER BY name";
    let options = r#"{"heartbeat.interval.ms": 0, "streaming": false}"#;
    spi::query(feeds, &[], |row| HandedOverSlot { slot: row.value(0), options: options.into() })
}

impl HandedOverSlot {
    /// Returns the position up to which there is no event.
    fn require_drained(&self, request: Request) -> Result<u64> {
        let feed = feed_table::find_stored(&self.slot)?;
        let request = Request { feed, options: self.options.clone(), max_events: 1, ..request };
        let progress = reading::read(&request, |_| Ok(()))?;
        if progress.events > 0 {
            return Err(Error::new(
                Code::NotInRequiredState,
                format!("replication slot \"{}\" has events that have not been read", self.slot),
                "Stop the writers, pull each feed until it is empty, and call wal2cdc.prepare_upgrade() again.",
            ));
        }
        Ok(progress.reached)
    }

    /// Confirms the slot up to its stored position, and lets the position follow the slot from the commit on.
    pub fn hand_over(&self) -> Result<()> {
        self.require_drained(reading::claim(&self.slot))?;
        spi::execute("UPDATE wal2cdc._positions SET lsn = '0/0' WHERE slot = $1", &[&self.slot]);
        Ok(())
    }

    /// Confirms the slot past the commit of [`HandedOverSlot::hand_over`]. It writes nothing.
    pub fn confirm_all(&self) -> Result<()> {
        spi::execute("LOCK wal2cdc._positions IN SHARE MODE", &[]);
        let confirmed =
            "SELECT confirmed_flush_lsn FROM wal2cdc._own_slots JOIN wal2cdc._positions ON slot = slot_name
                         WHERE slot = $1 AND lsn = '0/0'";
        let Lsn(confirmed) = spi::scalar(confirmed, &[&self.slot]).ok_or_else(|| {
            Error::new(
                Code::InUse,
                format!("replication slot \"{}\" is still being read", self.slot),
                "Stop its reader, and call wal2cdc.prepare_upgrade() again.",
            )
        })?;
        let end = self.require_drained(reading::from(&self.slot, confirmed))?;
        self.require_drained(Request { release: Some(end), ..reading::from(&self.slot, end) }).map(drop)
    }
}
