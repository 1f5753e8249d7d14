//! Checks the SQL of `--where` before it becomes part of any query.

use wal2cdc_core::model::TableName;

use super::watermark::Sessions;
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::source::tables::sql_name;

const HINT: &str =
    "A condition is one Boolean expression over the table's columns, as after WHERE. It may not write.";

/// Fails unless the text is one Boolean expression over a table. It reads no row.
///
/// Only such a text is valid both with and without parentheses, and the server takes one statement at a time here.
pub fn check(sessions: &mut Sessions, table: &TableName, condition: &str) -> Result<()> {
    sessions.begin()?;
    for (open, close) in [("(", ")"), ("", "")] {
        let sql = format!("EXPLAIN SELECT FROM ONLY {} WHERE {open}{condition}\n{close}", sql_name(table));
        sessions.reading.query_with(&sql, &[]).map_err(|error| {
            if error.transient || error.has_sqlstate(LOCK_NOT_AVAILABLE) {
                return error;
            }
            Error::fatal(format!("invalid condition for the table {}: {}", table.quoted(), error.message))
                .hint(HINT)
        })?;
    }
    sessions.end()
}
