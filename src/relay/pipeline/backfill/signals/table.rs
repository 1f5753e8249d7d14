//! Reads the signal table.

use postgres_protocol::escape::escape_literal;
use wal2cdc_core::model::TableName;

use crate::error::{Error, Result};
use crate::postgres::{Connection, Row};
use crate::source::tables::sql_name;

const LIMITS: &str =
    "SET LOCAL lock_timeout = '100ms'; SET LOCAL statement_timeout = '60s'; SET LOCAL row_security = off";
/// Tells a row from all others, also from an equal one that was inserted before.
const MARK: &str =
    r#"pg_catalog.hashtext((s.xmin, s.id, s.kind, s.data)::text COLLATE "C")::int8 & 4294967295"#;
const HINT: &str =
    "It needs the three columns id, type and data, in this order, and the relay's role needs SELECT on it.";

pub struct SignalRow {
    pub mark: u32,
    pub id: String,
    pub kind: String,
    pub data: String,
}

/// Gives the marks of the rows that call for nothing. With `slot`, that is those from before all that it may yet send.
pub fn history(connection: &mut Connection, name: &str, slot: Option<&String>) -> Result<Vec<u32>> {
    let Some(rows) = find_rows(connection, name)? else { return Ok(Vec::new()) };
    let unread = slot.map_or("false".into(), |slot| {
        format!(
            "pg_catalog.age(s.xmin) BETWEEN 0 AND (SELECT pg_catalog.age(catalog_xmin) \
             FROM pg_catalog.pg_replication_slots WHERE slot_name = {})",
            escape_literal(slot)
        )
    });
    connection
        .query(&format!("{LIMITS}; SELECT {MARK} {rows} AND ({unread}) IS NOT TRUE"))?
        .iter()
        .map(|row| row.get(0))
        .collect()
}

/// Gives all signals in the order of their transactions, unless the table still has the `digest` of the last call.
pub fn poll(
    connection: &mut Connection,
    name: &str,
    digest: &mut Option<String>,
) -> Result<Option<Vec<SignalRow>>> {
    let missing = || Error::fatal(format!("there is no table {name}")).hint(format!("Create it. {HINT}"));
    let rows = find_rows(connection, name)?.ok_or_else(missing)?;
    let explain = |error: Error| {
        if error.sqlstate.as_ref().is_some_and(|it| it.starts_with("42")) { error.hint(HINT) } else { error }
    };
    let sum = format!("{LIMITS}; SELECT (pg_catalog.count(*), pg_catalog.sum({MARK}))::text {rows}");
    let now = Some(connection.query_one(&sum).map_err(explain)?.get(0)?);
    if now == *digest {
        return Ok(None);
    }
    let found = connection.query(&format!(
        "{LIMITS}; SELECT {MARK}, pg_catalog.left(s.id::text, 100), pg_catalog.left(s.kind::text, 100),
                          pg_catalog.left(s.data::text, 100000)
         {rows} ORDER BY pg_catalog.age(s.xmin) DESC, s.cmin::text::int8, s.ctid"
    ))?;
    let read = |row: &Row| {
        let text = |index| row.get::<Option<String>>(index).map(Option::unwrap_or_default);
        Ok(SignalRow { mark: row.get(0)?, id: text(1)?, kind: text(2)?, data: text(3)? })
    };
    // Rows that came in between make the next digest differ.
    *digest = now;
    found.iter().map(read).collect::<Result<_>>().map(Some)
}

/// Gives the `FROM` and `WHERE` for the table's signals, without the watermarks that Debezium has left in it.
fn find_rows(connection: &mut Connection, name: &str) -> Result<Option<String>> {
    let name = escape_literal(&name.replace('"', ""));
    let found = connection.query(&format!(
        "SELECT n.nspname, c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
              pg_catalog.concat(n.nspname, '.', c.relname) whole
         WHERE c.relkind IN ('r', 'p') AND pg_catalog.lower({name}) IN (
             pg_catalog.lower(whole), pg_catalog.lower(pg_catalog.current_database() || '.' || whole))
         ORDER BY whole <> {name} LIMIT 1"
    ))?;
    let Some(row) = found.first() else { return Ok(None) };
    let table = sql_name(&TableName { schema: row.get(0)?, table: row.get(1)? });
    Ok(Some(format!(
        "FROM {table} s (id, kind, data) WHERE (s.kind::text LIKE 'snapshot-window-%') IS NOT TRUE"
    )))
}
