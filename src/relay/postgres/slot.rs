//! Looks up, creates and drops replication slots, and imports the snapshots that they export.

use std::process;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tracing::{info, warn};

use super::{Connection, Database, Mode, Row, Server};
use crate::error::Result;
use crate::lsn::Lsn;

const FIRST_WITH_FAILOVER: u32 = 170_000;

/// A row of `pg_replication_slots`.
#[derive(Clone, Default)]
pub struct Slot {
    /// `None` for a physical slot, as is `database`.
    pub plugin: Option<String>,
    pub database: Option<String>,
    /// Zero for a slot that is physical or still being created.
    pub confirmed: Lsn,
    /// The server process that is using it.
    pub active_pid: Option<u32>,
    pub is_lost: bool,
    pub two_phase: bool,
    pub is_failover: bool,
    /// Whether it is a copy of a primary's failover slot.
    pub is_synced: bool,
}

/// A snapshot that sees exactly the transactions that committed before `lsn`. It can be imported until the
/// connection that exported it runs its next command.
pub struct ExportedSnapshot {
    name: String,
    pub lsn: Lsn,
}

impl ExportedSnapshot {
    /// Opens a connection with a read-only transaction under this snapshot.
    pub fn import(&self, database: &Database) -> Result<Connection> {
        let mut connection = Connection::open(database, Mode::Sql)?;
        connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        connection.execute(&format!("SET TRANSACTION SNAPSHOT {}", escape_literal(&self.name)))?;
        Ok(connection)
    }
}

impl Server {
    /// Looks a slot up.
    pub fn slot(&mut self, name: &str) -> Result<Option<Slot>> {
        let failover =
            if self.info.version >= FIRST_WITH_FAILOVER { "failover, synced" } else { "false, false" };
        let found = self.connection.query(&format!(
            "SELECT plugin, database, confirmed_flush_lsn, active_pid, wal_status, two_phase, {failover} \
             FROM pg_catalog.pg_replication_slots WHERE slot_name = {}",
            escape_literal(name)
        ))?;
        let read = |row: &Row| {
            Ok(Slot {
                plugin: row.get(0)?,
                database: row.get(1)?,
                confirmed: row.get::<Option<Lsn>>(2)?.unwrap_or_default(),
                active_pid: row.get(3)?,
                is_lost: row.get::<Option<String>>(4)?.is_some_and(|status| status == "lost"),
                two_phase: row.get(5)?,
                is_failover: row.get(6)?,
                is_synced: row.get(7)?,
            })
        };
        found.first().map(read).transpose()
    }

    /// Creates a logical slot, which waits for the transactions that are running now.
    pub fn create_slot(&mut self, name: &str, plugin: &str, failover: bool) -> Result<ExportedSnapshot> {
        let options =
            if failover && self.has_failover() { "(SNAPSHOT 'export', FAILOVER)" } else { "EXPORT_SNAPSHOT" };
        self.create(&format!("{} LOGICAL {plugin} {options}", escape_identifier(name)))
    }

    /// Makes the slot a failover slot, if it exists and is none.
    pub fn enable_failover(&mut self, name: &str) -> Result<()> {
        if !self.has_failover() {
            warn!("slot.failover needs a primary of PostgreSQL 17 or later; the slot is an ordinary one");
        } else if self.slot(name)?.is_some_and(|slot| !slot.is_failover) {
            self.connection
                .execute(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER)", escape_identifier(name)))?;
            info!(slot = name, "made the slot a failover slot");
        }
        Ok(())
    }

    fn has_failover(&self) -> bool {
        self.info.version >= FIRST_WITH_FAILOVER && !self.info.is_standby
    }

    /// Exports a snapshot through a temporary slot, since only a slot tells a snapshot's WAL position.
    pub fn export_snapshot(&mut self, plugin: &str) -> Result<ExportedSnapshot> {
        let name = format!("wal2cdc_relay_snapshot_{}_{:x}", process::id(), self.info.end_of_wal.0);
        self.create(&format!("{name} TEMPORARY LOGICAL {plugin} EXPORT_SNAPSHOT"))
    }

    fn create(&mut self, definition: &str) -> Result<ExportedSnapshot> {
        let row = self.connection.query_one(&format!("CREATE_REPLICATION_SLOT {definition}"))?;
        Ok(ExportedSnapshot { lsn: row.get(1)?, name: row.get(2)? })
    }

    /// Drops a slot, once it is not in use.
    pub fn drop_slot(&mut self, name: &str) -> Result<()> {
        self.connection.execute(&format!("DROP_REPLICATION_SLOT {} WAIT", escape_identifier(name)))
    }
}
