//! Refuses a snapshot that a migration has overtaken.
//!
//! Rows are read as of the snapshot, but lists and masks go by the present names. After a rename they would leave rows
//! out, or send hidden values.

use wal2cdc_core::error::Code;
use wal2cdc_core::model::TableName;
use wal2cdc_core::{Error, Result};

use crate::pg::catalog::relation::LockedTable;
use crate::pg::catalog::tables::{self, ListedTable};
use crate::pg::memory::MemoryContext;
use crate::pg::snapshot::Snapshot;

pub fn overtaken(table: &TableName, change: &str) -> Error {
    Error::new(
        Code::SerializationFailure,
        format!("table {table} {change} after the snapshot was taken"),
        "Its rows could be left out, or sent without their masks. Start over with a new snapshot.",
    )
}

/// Checks the tables whose lineage was `wanted` at the snapshot.
pub fn check_tables(snapshot: &Snapshot, wanted: impl Fn(&[TableName]) -> Result<bool>) -> Result<()> {
    let check = |listed: &ListedTable| match check_table(snapshot, listed) {
        Err(error) if listed.is_logged && wanted(&listed.lineage_at(snapshot))? => Err(error),
        _ => Ok(()),
    };
    let mut memory = MemoryContext::for_rows();
    tables::list(snapshot).iter().try_for_each(|listed| memory.scope(|| check(listed)))
}

/// Checks that a table has kept its name and its place. One that was dropped and not replaced may be left out.
pub fn check_table(snapshot: &Snapshot, listed: &ListedTable) -> Result<()> {
    let (then, now) = (listed.lineage_at(snapshot), listed.lineage());
    match then.first() {
        Some(name) if now.is_empty() && listed.has_successor(snapshot) => {
            Err(overtaken(name, "was replaced"))
        }
        Some(name) if !now.is_empty() && then != now => {
            Err(overtaken(name, "was renamed, attached or detached"))
        }
        _ => Ok(()),
    }
}

/// Checks that a table has the rows that the snapshot sees.
pub fn check_file(listed: &ListedTable, table: &LockedTable, name: &TableName) -> Result<()> {
    if !listed.was_rewritten(table) {
        return Ok(());
    }
    Err(Error::new(
        Code::SerializationFailure,
        format!("table {name} was truncated or rewritten after the snapshot was taken"),
        "Its earlier rows may be gone. Start over with a new snapshot.",
    ))
}

/// Checks that a locked table's columns have kept their names.
pub fn check_columns(snapshot: &Snapshot, listed: &ListedTable, name: &TableName) -> Result<()> {
    if listed.has_renamed_column(snapshot) { Err(overtaken(name, "had a column renamed")) } else { Ok(()) }
}
