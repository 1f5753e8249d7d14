//! Which of a table's unique indexes identify its rows.

use crate::model::Identity;

/// What the catalog says of a valid unique index.
pub struct UniqueIndex {
    pub name: String,
    pub is_primary: bool,
    pub is_replica_identity: bool,
    pub is_deferrable: bool,
    /// The numbers of its columns in the table, where 0 stands for an expression. INCLUDE columns come last.
    pub columns: Vec<i16>,
    /// How many of them are the key.
    pub key_count: usize,
}

/// A table's keys, as attribute positions in index order. See [`crate::model::Table`].
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Keys {
    pub primary_key: Vec<usize>,
    pub unique_key: Vec<usize>,
    pub identity: Identity,
    pub has_deferrable_key: bool,
}

impl Keys {
    /// Chooses among the indexes that are on plain columns. `logs_whole_row` is `REPLICA IDENTITY FULL`.
    ///
    /// The unique key is Debezium's: the first other index by name, with its INCLUDE columns.
    pub fn of(mut indexes: Vec<UniqueIndex>, logs_whole_row: bool) -> Self {
        let identity = if logs_whole_row { Identity::Full } else { Identity::Nothing };
        let mut keys = Self { identity, ..Self::default() };
        indexes.sort_by(|a, b| a.name.cmp(&b.name));
        for index in indexes {
            let position = |&number: &i16| usize::try_from(number).ok()?.checked_sub(1);
            let Some(columns) = index.columns.iter().map(position).collect::<Option<Vec<_>>>() else {
                continue;
            };
            let key: Vec<_> = columns.iter().copied().take(index.key_count).collect();
            if index.is_replica_identity {
                keys.identity = Identity::Columns(key.clone());
            }
            if index.is_primary {
                (keys.primary_key, keys.has_deferrable_key) = (key, index.is_deferrable);
            } else if keys.unique_key.is_empty() {
                keys.unique_key = columns;
            }
        }
        keys
    }

    /// The key that events have unless an option says otherwise.
    pub fn declared(&self) -> &[usize] {
        declared_key(&self.primary_key, &self.identity)
    }
}

/// The primary key, or else the replica identity's index. Empty if the table has neither.
pub(crate) fn declared_key<'a>(primary_key: &'a [usize], identity: &'a Identity) -> &'a [usize] {
    match identity {
        Identity::Columns(positions) if primary_key.is_empty() => positions,
        _ => primary_key,
    }
}
