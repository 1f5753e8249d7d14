//! What a first load has sent, as it is stored with the position. The names of the fields are the stored format.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::source::tables::keys::Bound;

/// The ordinals that one connection has to itself, until the relay starts again.
pub(super) const ORDINAL_BLOCK: u64 = 100_000_000_000;

/// It is empty before the load and after its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadState {
    /// No event has had a higher ordinal.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) reserved: u64,
    /// The records that have been sent, over all attempts.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: u64,
    #[serde(skip_serializing_if = "is_default")]
    is_given_up: bool,
    /// The number of tables to load.
    #[serde(skip_serializing_if = "is_default")]
    tables: usize,
    /// The version of each table that has been sent whole, by its oid.
    #[serde(skip_serializing_if = "is_default")]
    done: BTreeMap<u32, u32>,
    #[serde(skip_serializing_if = "is_default")]
    begun: BTreeMap<u32, TableProgress>,
}

/// How far a table has been sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TableProgress {
    pub version: u32,
    /// The index whose rows have been sent up to and with `until`.
    pub index: u32,
    pub until: Bound,
    pub rows: u64,
    /// The oldest transaction that the first snapshot of these rows could not see.
    pub since: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl LoadState {
    /// Says in a sentence how far an unfinished first load is.
    pub fn describe(&self) -> String {
        match self.tables {
            _ if self.is_given_up => format!("given up under snapshot.mode=no_data: {} rows sent", self.rows),
            0 => format!("not finished: {} rows sent", self.rows),
            tables => {
                format!("not finished: {} of {tables} tables and {} rows sent", self.done.len(), self.rows)
            }
        }
    }

    /// Notes that a snapshot may have been sent in one piece, as release 0.1.0 does it, with ordinals from 1.
    pub fn reserve_first_block(&mut self) {
        self.reserved = self.reserved.max(ORDINAL_BLOCK);
    }

    /// Whether the load was left unfinished for good.
    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    /// Leaves the load unfinished for good, and gives the tables that it has sent whole.
    pub fn give_up(&mut self) -> impl Iterator<Item = u32> + use<> {
        let given_up = Self { rows: self.rows, is_given_up: true, ..Self::default() };
        std::mem::replace(self, given_up).done.into_keys()
    }

    /// Forgets the tables that are gone, no longer captured or of another version. If that is all, it starts over.
    pub(super) fn keep_valid(&mut self, versions: impl Iterator<Item = (u32, u32)>) {
        let is_empty = |state: &Self| state.done.is_empty() && state.begun.is_empty();
        let (versions, was_empty): (HashMap<_, _>, _) = (versions.collect(), is_empty(self));
        self.done.retain(|oid, version| versions.get(oid) == Some(version));
        self.begun.retain(|oid, progress| versions.get(oid) == Some(&progress.version));
        if is_empty(self) && !was_empty {
            self.forget_tables();
        }
        self.tables = versions.len();
    }

    pub(super) fn forget_tables(&mut self) {
        *self = Self { reserved: self.reserved, ..Self::default() };
    }

    pub(super) fn is_done(&self, table: u32) -> bool {
        self.done.contains_key(&table)
    }

    pub(super) fn progress(&self, table: u32) -> Option<&TableProgress> {
        self.begun.get(&table)
    }

    pub(super) fn note_progress(&mut self, table: u32, progress: TableProgress) {
        self.begun.insert(table, progress);
    }

    pub(super) fn note_done(&mut self, table: u32, version: u32) {
        self.begun.remove(&table);
        self.done.insert(table, version);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_done(tables: std::ops::Range<u32>) -> LoadState {
        let mut state = LoadState { reserved: ORDINAL_BLOCK, ..LoadState::default() };
        state.keep_valid(tables.clone().map(|oid| (oid, u32::MAX)));
        tables.for_each(|oid| state.note_done(oid, u32::MAX));
        state
    }

    #[test]
    fn it_is_empty_at_first_and_small_with_many_tables() {
        assert_eq!(serde_json::to_string(&LoadState::default()).unwrap(), "{}");
        let state = with_done(4_000_000_000..4_000_010_000);
        let stored = serde_json::to_string(&state).unwrap();
        assert!(stored.len() < 250_000);
        assert_eq!(serde_json::from_str::<LoadState>(&stored).unwrap(), state);
    }

    #[test]
    fn other_lists_keep_the_tables_that_are_still_the_same() {
        let mut state = with_done(1..4);
        state.keep_valid([(1, u32::MAX), (2, 7), (4, 7)].into_iter());
        assert_eq!([1, 2, 3, 4].map(|oid| state.is_done(oid)), [true, false, false, false]);
        assert_eq!(state.describe(), "not finished: 1 of 3 tables and 0 rows sent");
    }

    #[test]
    fn other_records_keep_only_the_ordinals() {
        let mut state = with_done(1..2);
        state.rows = 5;
        state.keep_valid([(1, 7)].into_iter());
        assert_eq!((state.is_done(1), state.rows, state.reserved), (false, 0, ORDINAL_BLOCK));
    }
}
