//! A table as it is today: its name, its columns, and the condition that finds rows by their keys.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use wal2cdc_core::model::TableName;
use wal2cdc_core::template::reselect::{ColumnId, KeyPart};
use wal2cdc_core::transform::Delivery;

use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::lsn::Lsn;
use crate::postgres::{Connection, Row};
use crate::source::tables::{CapturedTable, Marks, Part, is_overtaken, sql_name};

/// Each column with its type under all domains, and the schema of that type's equality.
const COLUMNS: &str = "WITH RECURSIVE c(number, name, type) AS ( \
       SELECT attnum, attname, atttypid FROM pg_catalog.pg_attribute \
       WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped \
     UNION ALL \
       SELECT number, name, typbasetype FROM c JOIN pg_catalog.pg_type t ON t.oid = type AND typtype = 'd') \
     SELECT number - 1, name, pg_catalog.format_type(type, -1), coalesce(( \
       SELECT typnamespace::pg_catalog.regnamespace::pg_catalog.text FROM pg_catalog.pg_operator \
       WHERE oprname = '=' AND oprleft = type AND oprright = type AND oprnamespace = typnamespace), 'pg_catalog') \
     FROM c JOIN pg_catalog.pg_type t ON t.oid = type AND typtype <> 'd'";

pub struct ReselectTable {
    oid: u32,
    /// Its own name, and the one to read it by.
    names: [TableName; 2],
    is_partitioned: bool,
    columns: Vec<Column>,
    /// Whether a column's position in a request is its attribute's, by which it is known after a rename.
    knows_positions: bool,
}

pub struct Column {
    pub name: String,
    position: u32,
    /// As SQL.
    base_type: String,
    /// As SQL.
    operator_schema: String,
}

impl ReselectTable {
    /// Locks the table against DDL for the rest of the transaction, and describes it. `None` if it is gone.
    pub fn lock(connection: &mut Connection, oid: u32, knows_positions: bool) -> Result<Option<Self>> {
        let mut locked = None;
        // Until the lock is there, a name may pass to another table.
        while let Some((names, is_partitioned)) = names_of(connection, oid)? {
            if locked.as_ref() == Some(&names) {
                let rows = connection.query_with(COLUMNS, &[Some(&oid.to_string())])?;
                let columns = rows.iter().map(Column::read).collect::<Result<_>>()?;
                return Ok(Some(Self { oid, names, is_partitioned, columns, knows_positions }));
            }
            // Unlike LOCK TABLE, this takes no more than a privilege on some column.
            connection
                .execute(&format!("SELECT FROM ONLY {} LIMIT 0", sql_name(&names[1])))
                .map_err(as_busy)?;
            locked = Some(names);
        }
        Ok(None)
    }

    /// Finds what has become of a column.
    pub fn column(&self, then: &ColumnId) -> Option<&Column> {
        self.columns.iter().find(|column| {
            if self.knows_positions {
                column.position as usize == then.position
            } else {
                column.name == then.name
            }
        })
    }

    /// Gives the condition for one row. `None` if a column of the key is gone.
    pub fn condition(&self, key: &[KeyPart]) -> Option<String> {
        let test = |part: &KeyPart| {
            let Column { name, base_type, operator_schema, .. } = self.column(&part.column)?;
            let name = escape_identifier(name);
            Some(match part.text.as_deref().map(escape_literal) {
                Some(text) => {
                    format!("{name}::{base_type} OPERATOR({operator_schema}.=) {text}::{base_type}")
                }
                None => format!("{name} IS NULL"),
            })
        };
        Some(key.iter().map(test).collect::<Option<Vec<_>>>()?.join(" AND "))
    }

    /// Gives the rows that meet any of the conditions. pgoutput may name a partitioned table, whose partitions
    /// have them.
    pub fn parts(&self, connection: &mut Connection, conditions: &[String]) -> Result<Vec<Part>> {
        let (filter, [name, read_as]) = (conditions.join(" OR "), &self.names);
        let part = |oid, name| {
            let (event_name, hidden_columns) = (read_as.clone(), Vec::new());
            let table = CapturedTable {
                oid,
                name,
                event_name,
                is_in_snapshot: true,
                delivery: Delivery::Rows,
                hidden_columns,
                key_fault: None,
                has_partial_moves: false,
                fingerprint: 0,
                relation: None,
                coverage: Vec::new(),
            };
            Part {
                table,
                filter: Some(filter.clone()),
                marks: Marks::Incremental,
                commit_lsn: Lsn(0),
                ordinal: 0,
                checks_fingerprint: false,
            }
        };
        if !self.is_partitioned {
            return Ok(vec![part(self.oid, name.clone())]);
        }
        let partitions = connection.query(&format!(
            "SELECT c.oid, nspname, relname FROM pg_catalog.pg_class c \
             JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
             WHERE c.oid = ANY (ARRAY(SELECT DISTINCT tableoid FROM {} WHERE {filter}))",
            sql_name(name)
        ))?;
        let of_partition =
            |row: &Row| Ok(part(row.get(0)?, TableName { schema: row.get(1)?, table: row.get(2)? }));
        partitions.iter().map(of_partition).collect()
    }
}

impl Column {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            position: row.get(0)?,
            name: row.get(1)?,
            base_type: row.get(2)?,
            operator_schema: row.get(3)?,
        })
    }
}

/// A name that has gone while we waited for its lock is worth another try, like the lock itself.
fn as_busy(error: Error) -> Error {
    if is_overtaken(&error) { Error { sqlstate: Some(LOCK_NOT_AVAILABLE.into()), ..error } } else { error }
}

/// Gives a table's own name and the one to read it by, and whether it is partitioned. A partition may be readable
/// only through its root.
fn names_of(connection: &mut Connection, oid: u32) -> Result<Option<([TableName; 2], bool)>> {
    let rows = connection.query(&format!(
        "SELECT nspname, relname, relkind = 'p' \
         FROM (VALUES (1, {oid}::pg_catalog.oid), (2, coalesce( \
           CASE WHEN NOT pg_catalog.has_any_column_privilege({oid}::pg_catalog.oid, 'SELECT') \
           THEN pg_catalog.pg_partition_root({oid}::pg_catalog.oid)::pg_catalog.oid END, {oid}::pg_catalog.oid))) v(place, id) \
         JOIN pg_catalog.pg_class c ON c.oid = id JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
         ORDER BY place"
    ))?;
    let name = |row: &Row| Ok(TableName { schema: row.get(0)?, table: row.get(1)? });
    let [own, read_as] = &rows[..] else { return Ok(None) };
    Ok(Some(([name(own)?, name(read_as)?], own.get(2)?)))
}

/// Whether a session holds, or waits for, a lock that keeps readers from the table.
pub fn is_locked(connection: &mut Connection, oid: u32) -> Result<bool> {
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid = l.database \
         WHERE datname = pg_catalog.current_database() AND relation = {oid} AND mode = 'AccessExclusiveLock')"
    );
    connection.query_one(&sql)?.get(0)
}
