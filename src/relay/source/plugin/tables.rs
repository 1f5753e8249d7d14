//! Reads tables through the extension.

use std::sync::OnceLock;

use postgres_protocol::escape::escape_literal;
use serde::Deserialize;
use wal2cdc_core::model::TableName;
use wal2cdc_core::plan::{KeyFault, Relation};
use wal2cdc_core::snapshot::{ENDINGS, PartRequest};
use wal2cdc_core::transform::Delivery;

use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::postgres::Connection;
use crate::source::SourceConfig;
use crate::source::tables::{CapturedTable, Marks, Part, TableReader, is_overtaken, read_lines, sql_name};

/// The release whose extension has only `snapshot()`.
const FIRST_RELEASE: &str = "0.1.0";

pub struct PluginTables {
    config: SourceConfig,
    /// The version of the extension in this database, if it has been created there.
    extension: Option<String>,
    /// The checksum of the options, the feed's included, that a first load was planned under.
    planned_options: OnceLock<u32>,
}

/// An element of what `wal2cdc._snapshot_tables` gives.
#[derive(Deserialize)]
struct Listed {
    oid: u32,
    name: (String, String),
    event_name: (String, String),
    is_in_snapshot: bool,
    delivery: String,
    hidden_columns: Vec<String>,
    key_fault: Option<KeyFault>,
    has_partial_moves: bool,
    fingerprint: u32,
    options: u32,
    relation: Option<Box<Relation>>,
}

impl From<Listed> for CapturedTable {
    fn from(listed: Listed) -> Self {
        let name = |(schema, table)| TableName { schema, table };
        Self {
            oid: listed.oid,
            name: name(listed.name),
            event_name: name(listed.event_name),
            is_in_snapshot: listed.is_in_snapshot,
            delivery: match listed.delivery.as_str() {
                "outbox" => Delivery::Outbox,
                "dropped" => Delivery::Dropped,
                _ => Delivery::Rows,
            },
            hidden_columns: listed.hidden_columns,
            key_fault: listed.key_fault,
            has_partial_moves: listed.has_partial_moves,
            fingerprint: listed.fingerprint,
            relation: listed.relation,
            coverage: Vec::new(),
        }
    }
}

impl PluginTables {
    pub fn new(config: &SourceConfig, extension: Option<String>) -> Self {
        Self { config: config.clone(), extension, planned_options: OnceLock::new() }
    }

    /// Fails if a first load could not read one of its tables. One that a migration holds is left to the load.
    pub fn check_readable(&self, connection: &mut Connection) -> Result<()> {
        connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        connection.execute("SET LOCAL lock_timeout = '2s'; SET LOCAL client_min_messages = error")?;
        let tried = match self.whole_snapshot() {
            Some(query) => connection.execute(&format!("{query} LIMIT 1")),
            None => self.snapshot_tables(connection).map(drop),
        };
        match tried {
            Err(error) if is_overtaken(&error) || error.has_sqlstate(LOCK_NOT_AVAILABLE) => Ok(()),
            tried => tried,
        }
    }

    /// Gives the options as a literal, or fails if the extension lacks the functions that take them.
    fn options(&self) -> Result<String> {
        let database = &self.config.database.name;
        let (problem, command) = match self.extension.as_deref() {
            None => ("is missing", "CREATE EXTENSION wal2cdc"),
            Some(FIRST_RELEASE) => ("is too old", "ALTER EXTENSION wal2cdc UPDATE"),
            Some(_) => return Ok(escape_literal(&self.config.plugin.json)),
        };
        Err(Error::fatal(format!(
            "cannot read tables: the extension {problem} in the database \"{database}\""
        ))
        .hint(format!("Run {command}; there, and start the relay again.")))
    }

    fn list(&self, connection: &mut Connection, for_snapshot: bool) -> Result<Vec<CapturedTable>> {
        let sql = format!("SELECT wal2cdc._snapshot_tables({}, {for_snapshot})", self.options()?);
        let listed: Vec<Listed> =
            serde_json::from_slice(connection.query_one(&sql)?.get(0)?).map_err(|cause| {
                Error::fatal(format!("the extension's list of tables is unreadable: {cause}"))
            })?;
        if let Some(first) = listed.first().filter(|_| for_snapshot) {
            self.planned_options.get_or_init(|| first.options);
        }
        Ok(listed.into_iter().map(CapturedTable::from).collect())
    }
}

/// Gives the SQL for the places of the rows that meet a filter.
fn places(connection: &mut Connection, table: &CapturedTable, filter: &str) -> Result<String> {
    let oid = table.oid;
    let is_denied = format!("SELECT pg_catalog.has_column_privilege({oid}::oid, 'ctid', 'SELECT') IS FALSE");
    // A partition may be readable only through its root.
    let rows = if table.name != table.event_name && connection.query_one(&is_denied)?.get(0)? {
        format!("{} WHERE tableoid = {oid}::oid AND", sql_name(&table.event_name))
    } else {
        format!("ONLY {} WHERE", sql_name(&table.name))
    };
    Ok(format!(
        "(SELECT coalesce(pg_catalog.string_agg(pg_catalog.tidsend(ctid), ''), '') FROM {rows} ({filter}\n))"
    ))
}

impl TableReader for PluginTables {
    fn can_read_parts(&self) -> bool {
        self.options().is_ok()
    }

    fn tables(&self, connection: &mut Connection) -> Result<Vec<CapturedTable>> {
        self.list(connection, false)
    }

    fn snapshot_tables(&self, connection: &mut Connection) -> Result<Vec<CapturedTable>> {
        self.list(connection, true)
    }

    fn check_snapshot_tables(&self, connection: &mut Connection) -> Result<()> {
        Self::new(&self.config, self.extension.clone()).snapshot_tables(connection).map(drop)
    }

    fn feed_version(&self, connection: &mut Connection) -> Result<u64> {
        self.options()?;
        let sql = format!(
            "SELECT coalesce(max(revision) + 1, 0) FROM wal2cdc._feeds WHERE name = {}",
            escape_literal(&self.config.slot)
        );
        let found = connection.query_one(&sql);
        found
            .map_err(|error| Error {
                transient: error.transient || error.has_sqlstate(LOCK_NOT_AVAILABLE),
                ..error
            })?
            .get(0)
    }

    fn whole_snapshot(&self) -> Option<String> {
        (self.extension.as_deref() == Some(FIRST_RELEASE)).then(|| {
            format!(
                "SELECT data FROM wal2cdc.snapshot({})",
                escape_literal(&self.config.plugin.for_first_release())
            )
        })
    }

    fn read(
        &self,
        connection: &mut Connection,
        part: &Part,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<u64> {
        let (options, table) = (self.options()?, &part.table);
        let (before, lsn, copies) = match part.marks {
            Marks::Snapshot { before, lsn } => (Some(before), lsn, ENDINGS.len() as u64 - 1),
            Marks::Incremental => (None, part.commit_lsn, 0),
        };
        let request = PartRequest {
            table: table.oid,
            name: (table.name.schema.clone(), table.name.table.clone()),
            before,
            lsn: lsn.0,
            commit_lsn: part.commit_lsn.0,
            ordinal: part.ordinal,
            fingerprint: part.checks_fingerprint.then_some(table.fingerprint),
            options: self.planned_options.get().copied(),
        };
        let request = escape_literal(&serde_json::to_string(&request).expect("plain data serializes"));
        let places =
            part.filter.as_ref().map_or(Ok("NULL".into()), |filter| places(connection, table, filter))?;
        let sql = format!("SELECT wal2cdc._snapshot_part({options}, {request}, {places}, pg_catalog.now())");
        Ok(read_lines(connection, &sql, send)?.saturating_sub(copies))
    }
}
