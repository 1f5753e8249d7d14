//! Which columns identify a row.

use crate::capture::declared_key;
use crate::error::Result;
use crate::host::Host;
use crate::model::Table;
use crate::options::{KeyFallback, Settings};

/// Returns indexes into the table's columns, for attribute positions.
pub(super) fn columns_at(table: &Table, positions: &[usize]) -> Vec<usize> {
    positions.iter().filter_map(|at| table.columns.iter().position(|column| column.position == *at)).collect()
}

/// Chooses the key: the user's choice, else the primary key, else the identity's index, else perhaps a unique one.
pub(super) fn choose(
    table: &Table,
    names: &[String],
    settings: &Settings,
    host: &dyn Host,
) -> Result<Vec<usize>> {
    if let Some(chosen) = chosen_by_user(table, names, settings, host)? {
        return Ok(chosen);
    }
    let positions = match declared_key(&table.primary_key, &table.identity) {
        [] if settings.key_fallback == KeyFallback::UniqueIndex => &table.unique_key,
        declared => declared,
    };
    Ok(columns_at(table, positions))
}

fn chosen_by_user(
    table: &Table,
    names: &[String],
    settings: &Settings,
    host: &dyn Host,
) -> Result<Option<Vec<usize>>> {
    let entries = settings.key_columns.of(names, host)?;
    // A column's place in the key is that of the first pattern that names it.
    let mut key = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        host.allow_cancel();
        for (entry, patterns) in entries.iter().enumerate() {
            if let Some(pattern) = patterns.position(&column.name, host)? {
                key.push((entry, pattern, index));
                break;
            }
        }
    }
    key.sort_unstable();
    Ok((!key.is_empty()).then(|| key.into_iter().map(|(.., index)| index).collect()))
}
