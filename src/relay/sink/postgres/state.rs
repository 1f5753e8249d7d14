//! What the copy stores of itself in the schema `wal2cdc_relay`: the position, and the tables and types as of that.

use std::collections::{BTreeMap, BTreeSet};

use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use super::PostgresConfig;
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::sink::position_table::create_schema;
use crate::source::definitions::{TableDefinition, TypeDefinition, Types};

pub const SCHEMA: &str = "wal2cdc_relay";

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS wal2cdc_relay.positions (source text PRIMARY KEY, position json NOT NULL, due json NOT NULL);
    CREATE TABLE IF NOT EXISTS wal2cdc_relay.tables (
        source text, oid oid, name text NOT NULL, state json NOT NULL, PRIMARY KEY (source, oid));
    CREATE INDEX IF NOT EXISTS tables_name ON wal2cdc_relay.tables (name);
    CREATE TABLE IF NOT EXISTS wal2cdc_relay.types (source text, oid oid, state json NOT NULL, PRIMARY KEY (source, oid))";

/// A table of the copy. The fields' names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopiedTable {
    pub definition: TableDefinition,
    /// Whether the table was there before the relay. Its constraints are then never tightened.
    pub is_adopted: bool,
    /// Whether the source has dropped it, or captures it no longer.
    pub is_retired: bool,
    /// The columns that it has kept, though the source sends them no longer.
    pub kept: Vec<String>,
    /// The partitions that the stream has shown since the last sync. They may have had rows before.
    pub unchecked_members: Vec<u32>,
    /// The checksum of the column rules under which it was defined.
    pub rules: u32,
    /// The qualified names that its hidden columns had when those rules first met them, by their numbers.
    pub hidden_as: BTreeMap<i16, String>,
}

impl CopiedTable {
    /// Makes the entry of a definition, which may follow an earlier one.
    pub fn new(definition: &TableDefinition, rules: u32, earlier: Option<&Self>) -> Self {
        let known = earlier.filter(|old| old.rules == rules && old.definition.oid == definition.oid);
        let first_name = |(number, name): (&i16, &String)| {
            let former = known.and_then(|old| old.hidden_as.get(number)).cloned();
            (*number, former.unwrap_or_else(|| format!("{}.{name}", definition.table_name())))
        };
        Self {
            definition: definition.clone(),
            is_adopted: earlier.is_some_and(|old| old.is_adopted),
            rules,
            hidden_as: definition.hidden.iter().map(first_name).collect(),
            ..Self::default()
        }
    }
}

/// One source's rows of that schema. Each change is written at once, in the open transaction.
#[derive(Default)]
pub struct State {
    source_id: String,
    pub tables: BTreeMap<u32, CopiedTable>,
    pub types: Types,
}

/// The stored position, and the tables that were due at it.
pub struct Checkpoint {
    pub position: Vec<u8>,
    pub due: BTreeSet<u32>,
}

fn exists(connection: &mut Connection) -> Result<bool> {
    connection.query_one("SELECT to_regclass('wal2cdc_relay.types') IS NOT NULL")?.get(0)
}

/// Makes the schema if it is missing. It needs a transaction.
pub fn install(connection: &mut Connection, config: &PostgresConfig) -> Result<()> {
    if exists(connection)? {
        return Ok(());
    }
    create_schema(connection, &config.copy)?;
    connection.execute(TABLES)
}

impl Checkpoint {
    pub fn read(connection: &mut Connection, source_id: &str) -> Result<Option<Self>> {
        if !exists(connection)? {
            return Ok(None);
        }
        let sql = "SELECT position, due FROM wal2cdc_relay.positions WHERE source = $1";
        let found = connection.query_with(sql, &[Some(source_id)])?.pop();
        found.map(|row| Ok(Self { position: row.get::<&[u8]>(0)?.to_vec(), due: row.json(1)? })).transpose()
    }
}

impl State {
    pub fn read(connection: &mut Connection, source_id: &str) -> Result<Self> {
        let mut state = Self { source_id: source_id.into(), ..Self::default() };
        let select = |table| format!("SELECT oid, state FROM {SCHEMA}.{table} WHERE source = $1");
        for row in connection.query_with(&select("tables"), &[Some(source_id)])? {
            state.tables.insert(row.get(0)?, row.json(1)?);
        }
        for row in connection.query_with(&select("types"), &[Some(source_id)])? {
            state.types.insert(row.get(0)?, row.json(1)?);
        }
        Ok(state)
    }

    /// Reads it again after a rollback.
    pub fn reread(&mut self, connection: &mut Connection) -> Result<()> {
        *self = Self::read(connection, &self.source_id)?;
        Ok(())
    }

    /// Finds a table that is being followed.
    pub fn live(&self, oid: u32) -> Option<&CopiedTable> {
        self.tables.get(&oid).filter(|entry| !entry.is_retired)
    }

    pub fn save_position(
        &self,
        connection: &mut Connection,
        position: &[u8],
        due: &BTreeSet<u32>,
    ) -> Result<()> {
        let sql = "INSERT INTO wal2cdc_relay.positions VALUES ($1, $2, $3)
                   ON CONFLICT (source) DO UPDATE SET position = excluded.position, due = excluded.due";
        self.write(connection, sql, &[&String::from_utf8_lossy(position), &json(due)])
    }

    pub fn put_table(&mut self, connection: &mut Connection, entry: CopiedTable) -> Result<()> {
        let oid = entry.definition.oid;
        let sql = "INSERT INTO wal2cdc_relay.tables VALUES ($1, $2, $3, $4)
                   ON CONFLICT (source, oid) DO UPDATE SET name = excluded.name, state = excluded.state";
        self.write(connection, sql, &[&oid.to_string(), &entry.definition.sql_name(), &json(&entry)])?;
        self.tables.insert(oid, entry);
        Ok(())
    }

    pub fn remove_table(&mut self, connection: &mut Connection, oid: u32) -> Result<Option<CopiedTable>> {
        self.write(
            connection,
            "DELETE FROM wal2cdc_relay.tables WHERE (source, oid) = ($1, $2)",
            &[&oid.to_string()],
        )?;
        Ok(self.tables.remove(&oid))
    }

    pub fn put_type(&mut self, connection: &mut Connection, definition: TypeDefinition) -> Result<()> {
        let sql = "INSERT INTO wal2cdc_relay.types VALUES ($1, $2, $3)
                   ON CONFLICT (source, oid) DO UPDATE SET state = excluded.state";
        self.write(connection, sql, &[&definition.oid.to_string(), &json(&definition)])?;
        self.types.insert(definition.oid, definition);
        Ok(())
    }

    pub fn remove_type(&mut self, connection: &mut Connection, oid: u32) -> Result<()> {
        self.types.remove(&oid);
        self.write(
            connection,
            "DELETE FROM wal2cdc_relay.types WHERE (source, oid) = ($1, $2)",
            &[&oid.to_string()],
        )
    }

    /// Fails if another slot's relay keeps a table of this name. Each would delete the other's rows.
    pub fn check_unclaimed(&self, connection: &mut Connection, name: &str) -> Result<()> {
        let sql = "SELECT source FROM wal2cdc_relay.tables
                   WHERE source <> $1 AND name = $2 AND NOT (state ->> 'is_retired')::bool";
        let Some(row) = connection.query_with(sql, &[Some(&self.source_id), Some(name)])?.pop() else {
            return Ok(());
        };
        let other: String = row.get(0)?;
        Err(Error::fatal(format!("the copy's table {name} is kept from another server or slot, {other}")).hint(format!(
            "If that one is retired, run DELETE FROM wal2cdc_relay.tables WHERE source = {}; in the copy's database. \
             If you give up this relay instead, drop its slot, which holds WAL.",
            escape_literal(&other).trim_start()
        )))
    }

    fn write(&self, connection: &mut Connection, sql: &str, values: &[&str]) -> Result<()> {
        let values: Vec<_> = [self.source_id.as_str()].iter().chain(values).copied().map(Some).collect();
        connection.query_with(sql, &values).map(drop)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data serializes")
}
