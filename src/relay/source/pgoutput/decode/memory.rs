//! The last description of each table. It is stored with the position, since the catalog shows only the present.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wal2cdc_core::model::TableName;

use crate::error::{Error, Result};
use crate::lsn::Lsn;

/// A larger state leaves out the outlines' texts.
const DETAILED_BYTES: usize = 256 << 10;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What pgoutput does not say of a table. The short names are the stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// `None` if the key is the replica identity, in the order of the columns.
    #[serde(rename = "k", skip_serializing_if = "is_default")]
    pub keys: Option<KeyNames>,
    #[serde(rename = "l", skip_serializing_if = "is_default")]
    pub lineage: Lineage,
    #[serde(rename = "h", skip_serializing_if = "is_default")]
    pub hidden: Vec<HiddenColumn>,
    /// The numbers of hidden columns, with the qualified names that they have had since and that no rule has.
    #[serde(rename = "n", skip_serializing_if = "is_default")]
    pub later_names: Vec<(i16, String)>,
    /// Whether it has partitions or children, and hidden columns.
    #[serde(rename = "r", skip_serializing_if = "is_default")]
    pub is_hiding_parent: bool,
    /// For a description that no change has been read with: the first transaction that it is known to hold for.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub since: Option<u32>,
    /// For schema events: a checksum of the table's outline, and the outline as JSON.
    #[serde(rename = "c", skip_serializing_if = "is_default")]
    pub checksum: Option<u32>,
    #[serde(rename = "o", skip_serializing_if = "is_default")]
    pub outline: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyNames {
    #[serde(rename = "p", skip_serializing_if = "is_default")]
    pub primary: Vec<String>,
    /// Only for a table without a primary key.
    #[serde(rename = "u", skip_serializing_if = "is_default")]
    pub unique: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    #[serde(rename = "i", skip_serializing_if = "is_default")]
    pub is_inherited: bool,
    /// The first parent, the first parent of that, and so on up to the root.
    #[serde(rename = "p")]
    pub parents: Vec<ParentName>,
}

/// A parent's oid, schema and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ParentName(pub u32, pub String, pub String);

/// A column's number, a qualified name under which a rule has hidden it, and whether it was text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HiddenColumn(pub i16, pub String, pub bool);

/// A qualified name that a rule hides, and whether the column was text.
pub type HiddenName = (String, bool);

impl HiddenColumn {
    pub fn name(&self) -> HiddenName {
        (self.1.clone(), self.2)
    }
}

impl Description {
    /// Whether a hidden column is known to have had this unqualified name.
    pub fn was_called(&self, number: i16, column: &str) -> bool {
        let hidden = self.hidden.iter().map(|it| (it.0, &it.1));
        let mut names = hidden.chain(self.later_names.iter().map(|it| (it.0, &it.1)));
        names.any(|it| it.0 == number && it.1.strip_suffix(column).is_some_and(|table| table.ends_with('.')))
    }
}

impl ParentName {
    pub fn name(&self) -> TableName {
        TableName { schema: self.1.clone(), table: self.2.clone() }
    }
}

/// Tables that are described alike, as partitions are, share an entry.
#[derive(Serialize, Deserialize)]
struct Stored {
    options: u32,
    tables: Vec<(Description, Vec<u32>)>,
}

/// The descriptions as of the change that is being decoded. Clones share them.
#[derive(Clone, Default)]
pub struct Descriptions(Arc<Mutex<Indexed>>);

#[derive(Default)]
struct Indexed {
    by_table: HashMap<u32, Arc<Description>>,
    /// The names that rules hide, by the later names of their columns.
    by_later_name: HashMap<String, BTreeSet<HiddenName>>,
    hiding_parents: BTreeSet<u32>,
    /// Whether all tables have been described once, so that any other is new.
    is_complete: bool,
}

impl Indexed {
    fn insert(&mut self, table: u32, description: Arc<Description>) {
        for (number, later) in &description.later_names {
            let names = description.hidden.iter().filter(|it| it.0 == *number).map(HiddenColumn::name);
            self.by_later_name.entry(later.clone()).or_default().extend(names);
        }
        self.hiding_parents.extend(description.is_hiding_parent.then_some(table));
        self.by_table.insert(table, description);
    }
}

impl Descriptions {
    fn all(&self) -> MutexGuard<'_, Indexed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, table: u32) -> Option<Arc<Description>> {
        self.all().by_table.get(&table).cloned()
    }

    pub fn tables(&self) -> Vec<u32> {
        self.all().by_table.keys().copied().collect()
    }

    /// Gives the names under which rules hide a column that has later had this qualified name.
    pub fn behind(&self, later: &str) -> BTreeSet<HiddenName> {
        self.all().by_later_name.get(later).cloned().unwrap_or_default()
    }

    pub fn hiding_parents(&self) -> Vec<u32> {
        self.all().hiding_parents.iter().copied().collect()
    }

    /// Whether all tables have been described once, so that any other is new.
    pub fn is_complete(&self) -> bool {
        self.all().is_complete
    }

    pub fn mark_complete(&self) {
        self.all().is_complete = true;
    }
}

/// Keeps the descriptions both for the decoder, and for the stored position that follows it at a distance.
pub struct Memory {
    pub current: Descriptions,
    stored: BTreeMap<u32, Arc<Description>>,
    /// What is to be stored once the position lies beyond the key. `None` forgets a table.
    pending: BTreeMap<Lsn, HashMap<u32, Option<Arc<Description>>>>,
    /// The checksum of the options.
    options: u32,
    state: Option<Value>,
}

impl Memory {
    /// Opens a stored state, and tells whether it was made under the same options.
    pub fn open(state: Option<Value>, options: u32, current: &Descriptions) -> Result<(Self, bool)> {
        let damaged = |cause| {
            Error::fatal(format!("the tables' descriptions in the stored position are damaged: {cause}"))
                .hint("Restore the position, or remove its member \"source\".")
        };
        let read = |state: Value| serde_json::from_str::<Stored>(state.as_str().unwrap_or_default());
        let state = state.map(read).transpose().map_err(damaged)?;
        let has_same_options = state.as_ref().is_some_and(|state| state.options == options);
        let mut indexed = Indexed { is_complete: state.is_some(), ..Indexed::default() };
        let mut stored = BTreeMap::new();
        for (description, tables) in state.into_iter().flat_map(|state| state.tables) {
            let description = Arc::new(description);
            stored.extend(tables.into_iter().map(|table| (table, Arc::clone(&description))));
        }
        stored.iter().for_each(|(table, description)| indexed.insert(*table, Arc::clone(description)));
        *current.all() = indexed;
        let memory =
            Self { current: current.clone(), stored, pending: BTreeMap::new(), options, state: None };
        Ok((memory, has_same_options))
    }

    /// Describes a table from the transaction that commits at `lsn` on.
    pub fn set(&mut self, table: u32, description: Description, lsn: Lsn) {
        if self.current.get(table).as_deref() != Some(&description) {
            let description = Arc::new(description);
            self.current.all().insert(table, Arc::clone(&description));
            self.pending.entry(lsn).or_default().insert(table, Some(description));
        }
    }

    /// Forgets a table, which has no change after `lsn`. The decoder must have passed that.
    pub fn forget(&mut self, table: u32, lsn: Lsn) {
        let mut current = self.current.all();
        current.by_table.remove(&table);
        current.hiding_parents.remove(&table);
        self.pending.entry(lsn).or_default().insert(table, None);
    }

    /// Gives what to store with a position. Positions do not go back.
    pub fn state(&mut self, lsn: Lsn) -> Option<Value> {
        while let Some(changes) = self.pending.first_entry().filter(|first| *first.key() < lsn) {
            for (table, description) in changes.remove() {
                match description {
                    Some(description) => self.stored.insert(table, description),
                    None => self.stored.remove(&table),
                };
            }
            self.state = None;
        }
        if self.state.is_none() {
            let outlines: usize =
                self.stored.values().filter_map(|it| Some(it.outline.as_ref()?.len())).sum();
            self.state = self.encode(outlines <= DETAILED_BYTES);
        }
        self.state.clone()
    }

    fn encode(&self, with_outlines: bool) -> Option<Value> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (table, description) in &self.stored {
            let mut description = Description::clone(description);
            description.outline.take_if(|_| !with_outlines);
            alike.entry(description).or_default().push(*table);
        }
        // As one string it is cheap to copy and to compare, which each commit does.
        let stored = Stored { options: self.options, tables: alike.into_iter().collect() };
        serde_json::to_string(&stored).ok().map(Value::String)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keyed(column: &str) -> Description {
        Description {
            keys: Some(KeyNames { primary: vec![column.into()], unique: vec![] }),
            ..Description::default()
        }
    }

    fn reopened(memory: &mut Memory, lsn: u64) -> Descriptions {
        Memory::open(memory.state(Lsn(lsn)), 0, &Descriptions::default()).unwrap().0.current
    }

    #[test]
    fn a_position_has_the_descriptions_of_the_transactions_before_it() {
        let (mut memory, _) = Memory::open(None, 0, &Descriptions::default()).unwrap();
        memory.set(1, keyed("old"), Lsn(10));
        memory.set(1, keyed("new"), Lsn(20));
        memory.forget(1, Lsn(30));
        let keys = [10, 20, 21, 31].map(|lsn| reopened(&mut memory, lsn).get(1).map(Arc::unwrap_or_clone));
        assert_eq!(keys, [None, Some(keyed("old")), Some(keyed("new")), None]);
    }

    #[test]
    fn ten_thousand_tables_take_little_room() {
        let (mut memory, _) = Memory::open(None, 0, &Descriptions::default()).unwrap();
        for table in 0..10_000 {
            let (checksum, outline) = (Some(u32::MAX - table), Some(format!("{table:400}")));
            memory.set(1_000_000 + table, Description { checksum, outline, ..keyed("order_id") }, Lsn(0));
        }
        assert!(memory.state(Lsn(1)).unwrap().to_string().len() < 640_000);
        assert_eq!(reopened(&mut memory, 1).tables().len(), 10_000);
    }
}
