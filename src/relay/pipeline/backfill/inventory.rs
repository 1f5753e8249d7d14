//! Which of the database's tables are captured, and whether the sink has had their rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::oids::{Checksums, Oids};
use crate::source::tables::CapturedTable;

/// What the relay knows of a table that holds rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// The settings leave it out.
    Excluded,
    /// The settings take it, but it gives no changes: it is in no publication, or is unlogged.
    Unpublished,
    /// The sink has its rows, under the name that has this checksum.
    Loaded(u32),
    /// It had rows when the settings began to take it, or when its first load was given up.
    Unloaded,
    /// It had rows when it began to give changes, or to give them under another name.
    Missed,
    /// The relay's own publication was late to take it, so the relay loads it unasked.
    Due,
}

impl Standing {
    /// Gives the standing of a table whose rows the sink has.
    pub fn loaded(table: &CapturedTable) -> Self {
        Self::Loaded(crc32fast::hash(table.event_name.quoted().as_bytes()))
    }

    pub fn is_captured(self) -> bool {
        !matches!(self, Self::Excluded | Self::Unpublished)
    }

    pub fn needs_notice(self) -> bool {
        matches!(self, Self::Unloaded | Self::Missed)
    }
}

/// Each table's standing. Clones share the tables, so that a commit neither copies nor compares them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Inventory {
    /// False until the first survey, to which every captured table counts as loaded.
    pub is_taken: bool,
    /// The checksum of the options under which tables may have been made since the last survey.
    pub unsurveyed: Option<u32>,
    /// The tables that a first load had finished when it was given up, until a survey has judged the others.
    pub given_up_after: Option<Oids>,
    pub tables: Arc<BTreeMap<u32, Standing>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    is_taken: bool,
    unsurveyed: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    given_up_after: Option<Oids>,
    loaded: Checksums,
    others: BTreeMap<Standing, Oids>,
}

impl From<Stored> for Inventory {
    fn from(Stored { is_taken, unsurveyed, given_up_after, loaded, others }: Stored) -> Self {
        let others = others.iter().flat_map(|(standing, oids)| oids.iter().map(|oid| (oid, *standing)));
        let tables = loaded.iter().map(|(oid, name)| (oid, Standing::Loaded(name))).chain(others).collect();
        Self { is_taken, unsurveyed, given_up_after, tables: Arc::new(tables) }
    }
}

impl From<Inventory> for Stored {
    fn from(Inventory { is_taken, unsurveyed, given_up_after, tables }: Inventory) -> Self {
        let mut stored = Self { is_taken, unsurveyed, given_up_after, ..Self::default() };
        for (&oid, &standing) in tables.iter() {
            match standing {
                Standing::Loaded(name) => stored.loaded.set(oid, name),
                _ => stored.others.entry(standing).or_default().insert(oid),
            }
        }
        stored
    }
}

impl Inventory {
    pub fn get(&self, table: u32) -> Option<Standing> {
        self.tables.get(&table).copied()
    }

    pub fn set(&mut self, table: u32, standing: Standing) {
        Arc::make_mut(&mut self.tables).insert(table, standing);
    }

    /// Lists the tables whose standing passes a test.
    pub fn select(&self, test: impl Fn(Standing) -> bool) -> Vec<u32> {
        self.tables.iter().filter(|(_, standing)| test(**standing)).map(|(oid, _)| *oid).collect()
    }

    /// Whether a first load that was given up was still to send some of a table.
    pub fn was_left_unfinished(&self, table: &CapturedTable) -> bool {
        let was_planned = !self.is_taken || matches!(self.get(table.oid), Some(Standing::Loaded(_)));
        let is_unfinished =
            self.given_up_after.as_ref().is_some_and(|finished| !finished.contains(table.oid));
        table.is_in_snapshot && was_planned && is_unfinished
    }

    /// Forgets all but the tables that are due.
    pub fn start_over(&mut self) {
        Arc::make_mut(&mut self.tables).retain(|_, standing| *standing == Standing::Due);
        (self.is_taken, self.given_up_after) = (false, None);
    }

    /// Takes a survey's result. What has changed since the survey began from `basis` is newer, and stays.
    pub fn merge(&mut self, basis: &Self, mut surveyed: BTreeMap<u32, Standing>) {
        surveyed.extend(self.tables.iter().filter(|(oid, standing)| basis.get(**oid) != Some(**standing)));
        (self.tables, self.is_taken, self.given_up_after) = (Arc::new(surveyed), true, None);
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::{Excluded, Loaded, Unloaded};
    use super::*;

    #[test]
    fn a_survey_does_not_undo_a_backfill_that_finished_meanwhile() {
        let mut inventory = Inventory::default();
        inventory.merge(&Inventory::default(), [(1, Unloaded), (2, Excluded), (3, Loaded(7))].into());
        let basis = inventory.clone();
        inventory.set(1, Loaded(7));
        inventory.merge(&basis, [(1, Unloaded), (2, Unloaded)].into());
        assert_eq!(*inventory.tables, [(1, Loaded(7)), (2, Unloaded)].into());
    }
}
