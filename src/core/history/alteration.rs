//! What one schema change did to the columns of a log's images.
//!
//! It is found by the columns' numbers and kept by their names, which a restore and a swap leave as they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Image;
use crate::schema_change::{ColumnDefinition, TableDefinition};

/// Types among which a key keeps its JSON, whatever their modifiers: int8, int2, int4 and numeric; text and varchar.
const SPELLED_ALIKE: [&[u32]; 2] = [&[20, 21, 23, 1700], &[25, 1043]];
/// timestamp and timestamptz.
const TIMESTAMPS: [u32; 2] = [1114, 1184];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Alteration {
    /// From the old name to the new.
    pub renamed: BTreeMap<String, String>,
    pub dropped: Vec<String>,
    pub added: Vec<String>,
    /// Whether the existing rows may have something else than null in the added columns.
    pub is_filled: bool,
    /// Whether other columns are the key now.
    pub is_rekeyed: bool,
    /// Whether the key has a type that writes equal values in another way.
    pub is_respelled: bool,
    /// Whether a timestamp in the key gained or lost its zone in place, which means that the zone was UTC.
    pub is_in_utc: bool,
    /// The columns whose values were computed anew, by their new names, if the key's may have been.
    pub rewritten: BTreeSet<String>,
    /// The renamed labels of the key's enums, from the old to the new, by the column's new name.
    pub relabelled: BTreeMap<String, BTreeMap<String, String>>,
    /// Whether rows were updated or deleted without their old keys. That alters no column.
    pub lacks_old_keys: bool,
}

impl Alteration {
    /// The definitions have only the logged columns. Those of two different tables are paired by name.
    pub fn between(before: &TableDefinition, after: &TableDefinition) -> Self {
        let successor = |old: &ColumnDefinition| match before.oid == after.oid {
            true => after.column(old.number),
            false => after.columns.iter().find(|new| new.name == old.name),
        };
        let (mut found, mut kept, mut key) = (Self::default(), Vec::new(), Vec::new());
        for old in &before.columns {
            let Some(new) = successor(old) else {
                found.dropped.push(old.name.clone());
                continue;
            };
            kept.push(new.number);
            if new.name != old.name {
                found.renamed.insert(old.name.clone(), new.name.clone());
            }
            if before.key.contains(&old.number) {
                key.push(new.number);
                found.is_respelled |= !is_spelled_alike(old, new);
                found.is_in_utc |= old.type_oid != new.type_oid
                    && [old, new].iter().all(|column| TIMESTAMPS.contains(&column.type_oid))
                    && before.file == after.file
                    && !after.partitioned;
            }
        }
        let added = after.columns.iter().filter(|new| !kept.contains(&new.number));
        found.added = added.map(|new| new.name.clone()).collect();
        found.is_rekeyed = key.len() != before.key.len()
            || key.len() != after.key.len()
            || !key.iter().all(|number| after.key.contains(number));
        found
    }

    pub fn is_empty(&self) -> bool {
        *self == Self { lacks_old_keys: self.lacks_old_keys, ..Self::default() }
    }

    /// Notes the columns that a rewrite of one table has computed anew.
    pub fn note_rewrite(&mut self, before: &TableDefinition, after: &TableDefinition) {
        let was_altered =
            |new: &&ColumnDefinition| before.column(new.number).is_some_and(|old| old.was_altered(new));
        let altered = || after.columns.iter().filter(was_altered);
        if (before.file != after.file || after.partitioned)
            && altered().any(|it| after.key.contains(&it.number))
        {
            // The columns after the one that a command names can get new catalog rows too.
            let is_retyped = |new: &&ColumnDefinition| {
                before
                    .column(new.number)
                    .is_some_and(|old| (old.type_oid, old.modifier) != (new.type_oid, new.modifier))
            };
            let named = altered().take(1).chain(altered().filter(is_retyped));
            self.rewritten = named.map(|column| column.name.clone()).collect();
        }
    }

    /// A key as it is spelled afterwards. `None` unless all its columns are there.
    pub fn later_key(&self, key: &Image) -> Option<Image> {
        key.names().all(|name| self.later_name(name).is_some()).then(|| {
            self.apply(key.clone()).with_strings(|name, old| self.relabelled.get(name)?.get(old).cloned())
        })
    }

    /// A key as it was spelled before. `None` unless all its columns were there.
    pub fn earlier_key(&self, key: &Image) -> Option<Image> {
        let old_label = |name: &str, label: &str| {
            self.relabelled.get(name)?.iter().find(|(_, new)| *new == label).map(|(old, _)| old.clone())
        };
        let is_whole = key.names().all(|name| self.earlier_name(name).is_some());
        is_whole.then(|| self.undo(key.clone().with_strings(old_label)))
    }

    /// A column's name afterwards. `None` if it was dropped, or was not there.
    pub fn later_name<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let mut absent = self.dropped.iter().chain(&self.added).chain(self.renamed.values());
        self.renamed
            .get(name)
            .map(String::as_str)
            .or_else(|| absent.all(|other| other != name).then_some(name))
    }

    /// A column's name before. `None` if it was added, or is not there.
    pub fn earlier_name<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let mut absent = self.dropped.iter().chain(&self.added).chain(self.renamed.keys());
        let renamed = self.renamed.iter().find(|(_, new)| *new == name).map(|(old, _)| old.as_str());
        renamed.or_else(|| absent.all(|other| other != name).then_some(name))
    }

    /// The image without the dropped columns, and under the new names.
    pub fn apply(&self, image: Image) -> Image {
        image.renamed(|name| self.later_name(name).map(str::to_owned))
    }

    /// The image without the added columns, and under the old names.
    pub fn undo(&self, image: Image) -> Image {
        image.renamed(|name| self.earlier_name(name).map(str::to_owned))
    }
}

fn is_spelled_alike(old: &ColumnDefinition, new: &ColumnDefinition) -> bool {
    (old.type_oid, old.modifier) == (new.type_oid, new.modifier)
        || SPELLED_ALIKE.iter().any(|types| types.contains(&old.type_oid) && types.contains(&new.type_oid))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Columns are numbered by their place, and an empty name is a dropped one.
    pub fn definition(oid: u32, names: &[&str], key: &[i16]) -> TableDefinition {
        let column = |(number, name): (i16, &&str)| ColumnDefinition {
            number,
            name: (*name).into(),
            ..Default::default()
        };
        let columns = (1..).zip(names).filter(|(_, name)| !name.is_empty()).map(column).collect();
        TableDefinition { oid, columns, key: key.into(), ..TableDefinition::default() }
    }

    #[test]
    fn a_column_that_takes_a_name_is_another_column() {
        let found = Alteration::between(
            &definition(1, &["id", "a", "b"], &[1]),
            &definition(1, &["key", "", "a", "b"], &[1]),
        );
        let image = |text| Image::parse(text).unwrap();
        assert_eq!(found.apply(image(r#"{"id":1,"a":2,"b":3}"#)).text(), r#"{"a":3,"key":1}"#);
        assert_eq!(found.undo(image(r#"{"key":1,"a":3,"b":4}"#)).text(), r#"{"b":3,"id":1}"#);
        assert!(!found.is_rekeyed);
    }

    #[test]
    fn a_key_is_known_by_number_in_one_table_and_by_name_across_two() {
        let before = definition(1, &["id", "new"], &[1]);
        assert!(Alteration::between(&before, &definition(1, &["", "id"], &[2])).is_rekeyed);
        assert!(Alteration::between(&before, &definition(2, &["new", "id"], &[2])).is_empty());
    }
}
