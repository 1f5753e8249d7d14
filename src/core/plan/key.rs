//! Which columns identify a row.

use serde::{Deserialize, Serialize};

use crate::capture::declared_key;
use crate::error::Result;
use crate::host::Host;
use crate::model::Table;
use crate::options::{KeyFallback, Settings};

/// Why a consumer that keeps one row for each key would go wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyFault {
    Missing,
    /// The replica identity lacks it, so a delete has another key and a change of key goes unseen.
    Unlogged,
    /// Two rows can have it in the middle of a transaction.
    Deferrable,
}

impl KeyFault {
    pub(super) fn of(table: &Table, key: &[usize], is_logged: bool) -> Option<Self> {
        match key {
            [] => Some(Self::Missing),
            _ if table.has_deferrable_key && key == columns_at(table, &table.primary_key) => {
                Some(Self::Deferrable)
            }
            _ => (!is_logged).then_some(Self::Unlogged),
        }
    }
}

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
