//! Short questions to the server. Most get a connection of their own, since the others are busy.

use wal2cdc_core::model::TableName;

use super::{Connection, Database, Mode, Row};
use crate::error::Result;
use crate::lsn::Lsn;

/// Asks how far the WAL is flushed, or on a standby replayed.
pub fn end_of_wal(database: &Database) -> Result<Lsn> {
    ask_end_of_wal(&mut Connection::open(database, Mode::Sql)?)
}

/// The same, on a connection that is at hand.
pub fn ask_end_of_wal(connection: &mut Connection) -> Result<Lsn> {
    let row = connection.query_one(
        "SELECT CASE WHEN pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_last_wal_replay_lsn() \
         ELSE pg_catalog.pg_current_wal_flush_lsn() END",
    )?;
    row.get(0)
}

pub fn is_shutting_down(database: &Database) -> bool {
    const CANNOT_CONNECT_NOW: &str = "57P03";
    Connection::open(database, Mode::Sql).is_err_and(|error| error.has_sqlstate(CANNOT_CONNECT_NOW))
}

/// A table with the planner's guess at its size.
pub struct TableSize {
    pub name: TableName,
    pub rows: u64,
}

/// Estimates the rows of each table. Partitions count under their root's name, as the table filters see them.
pub fn table_sizes(connection: &mut Connection) -> Result<Vec<TableSize>> {
    let tables = connection.query(
        "SELECT n.nspname, root.relname, greatest(c.reltuples::int8, pg_catalog.pg_stat_get_live_tuples(c.oid)) \
         FROM pg_catalog.pg_class c \
         JOIN pg_catalog.pg_class root ON root.oid = coalesce(pg_catalog.pg_partition_root(c.oid), c.oid) \
         JOIN pg_catalog.pg_namespace n ON n.oid = root.relnamespace \
         WHERE c.relkind = 'r' AND c.relpersistence = 'p' \
           AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'wal2cdc')",
    )?;
    let read = |row: &Row| {
        Ok(TableSize { name: TableName { schema: row.get(0)?, table: row.get(1)? }, rows: row.get(2)? })
    };
    tables.iter().map(read).collect()
}
