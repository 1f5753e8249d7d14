//! Follows the source's partitions in a table that the user has partitioned in the copy too.

use super::super::state::State;
use super::{CopyTable, Statement};
use crate::error::Result;
use crate::postgres::Connection;
use crate::source::definitions::partitions;

/// Gives the statements for the source's partitions that the copy lacks. They fail if it is partitioned otherwise.
pub fn add_missing(source: &mut Connection, copy: &mut Connection, table: u32) -> Result<Vec<Statement>> {
    let mut statements = Vec::new();
    for partition in partitions(source, table)? {
        let (name, parent, bound) = (&partition.name, &partition.parent, &partition.bound);
        let key = partition.key.map_or(String::new(), |key| format!(" PARTITION BY {key}"));
        statements.extend(match CopyTable::find(copy, name)? {
            None => Some(format!("CREATE TABLE {name} PARTITION OF {parent} {bound}{key}")),
            Some(table) => table
                .parent
                .is_none()
                .then(|| format!("ALTER TABLE {parent} ATTACH PARTITION {name} {bound}")),
        });
    }
    Ok(statements.into_iter().map(Statement::optional).collect())
}

/// Gives the statement that detaches a table which is now captured by itself from a table that is captured too.
pub fn detach(copy: &mut Connection, state: &State, table: &CopyTable) -> Result<Option<Statement>> {
    let (Some(parent), Some(root)) = (&table.parent, &table.root) else { return Ok(None) };
    let root = CopyTable::get(copy, root)?;
    let mut followed = state.tables.values().filter(|entry| !entry.is_retired).map(|entry| &entry.definition);
    let is_followed = followed.any(|it| it.is_partitioned && it.name == root.short_name);
    Ok(is_followed
        .then(|| Statement::needed(format!("ALTER TABLE {parent} DETACH PARTITION {}", table.name))))
}
