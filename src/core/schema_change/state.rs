//! A table at one moment, as a reader sees it.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::CatalogReader;
use super::definition::TableDefinition;
use super::notice::{ChangeType, Notice};
use super::route::PublishedRows;
use super::rules::Treatment;
use crate::error::Result;
use crate::model::ColumnHistory;
use crate::plan::ColumnNames;

pub(super) struct TableState {
    pub command: u32,
    /// With only the columns that events carry.
    pub own: TableDefinition,
    /// For every column by number. `None` if it is left out.
    treatments: BTreeMap<i16, Option<Treatment>>,
    pub key: Vec<String>,
    /// The table that may carry its rows.
    pub parent: Option<TableDefinition>,
    /// The parent's columns that this table's events do not show in full.
    hidden_in_parent: BTreeSet<i16>,
    pub route: Option<PublishedRows>,
    /// The table under whose name its rows are sent, if they are.
    pub root: Option<u32>,
}

impl CatalogReader<'_> {
    /// A table, and then the ones that may carry its rows.
    pub(super) fn lineage(&self, table: u32, command: u32) -> Vec<TableDefinition> {
        let definition = |table| self.catalog.definition(table, command);
        std::iter::successors(definition(table), |child| definition(self.parent(child)?)).collect()
    }

    /// The ancestors that `lineage` lacks. Their rules hide a column too.
    pub(super) fn other_ancestors(&self, lineage: &[TableDefinition], command: u32) -> Vec<TableDefinition> {
        let mut seen: FxHashSet<_> = lineage.iter().map(|definition| definition.oid).collect();
        let mut next: Vec<_> = lineage.iter().flat_map(|definition| &definition.parents).copied().collect();
        let mut found = Vec::new();
        while let Some(table) = next.pop() {
            if seen.insert(table)
                && let Some(definition) = self.catalog.definition(table, command)
            {
                next.extend(&definition.parents);
                found.push(definition);
            }
        }
        found
    }

    /// The names that a feed has noted for these tables' columns, by the names that they have here.
    pub(super) fn histories(&self, tables: &[&TableDefinition]) -> FxHashMap<String, ColumnHistory> {
        let (known, mut histories) = (&self.settings.former_names, FxHashMap::<_, ColumnHistory>::default());
        for table in tables.iter().filter(|table| known.has_table(table.oid)) {
            for column in &table.columns {
                if let Some(ColumnHistory { names, was_text }) = known.history(table.oid, column.number) {
                    let history = histories.entry(column.name.clone()).or_default();
                    history.names.extend(names);
                    history.was_text |= was_text;
                }
            }
        }
        histories
    }

    /// Finds the treatment of each column of the first table of `lineage`.
    fn treatments(
        &self,
        lineage: &[TableDefinition],
        route: Option<&PublishedRows>,
        command: u32,
    ) -> Result<BTreeMap<i16, Option<Treatment>>> {
        let level = route.map_or(0, |route| route.level);
        let others = self.other_ancestors(lineage, command);
        // The root comes first, and then the table itself.
        let rest =
            lineage.iter().enumerate().filter(|(at, _)| *at != level).map(|(_, definition)| definition);
        let owners: Vec<_> = std::iter::once(&lineage[level]).chain(rest).chain(&others).collect();
        let (tables, histories) =
            (Vec::from_iter(owners.iter().map(|table| table.name.to_string())), self.histories(&owners));
        let published = route.and_then(|route| route.columns.as_ref());
        let carried: FxHashSet<_> = lineage[level]
            .columns
            .iter()
            .filter(|column| published.is_none_or(|list| list.contains(&column.number)))
            .map(|column| &column.name)
            .collect();
        let mut treatments = BTreeMap::new();
        for column in &lineage[0].columns {
            self.host.allow_cancel();
            let names = ColumnNames::new(&column.name, &histories, &tables, self.settings);
            let treatment = self.treatment(column, &names, 1 + usize::from(level > 0))?;
            treatments.insert(column.number, treatment.filter(|_| carried.contains(&column.name)));
        }
        Ok(treatments)
    }

    pub(super) fn state(&self, table: u32, command: u32) -> Result<Option<TableState>> {
        let lineage = self.lineage(table, command);
        if lineage.is_empty() {
            return Ok(None);
        }
        let (route, is_listed) = self.route(&lineage, command)?.unzip();
        let root = route.as_ref().filter(|_| is_listed == Some(true)).map(|route| lineage[route.level].oid);
        let treatments = self.treatments(&lineage, route.as_ref(), command)?;
        let mut lineage = lineage.into_iter();
        let Some(mut own) = lineage.next() else { return Ok(None) };
        let key = own.key.iter().filter_map(|&number| Some(own.column(number)?.name.clone())).collect();
        own.columns.retain(|column| treatments[&column.number].is_some());
        let clear: FxHashSet<_> = own
            .columns
            .iter()
            .filter(|column| treatments[&column.number] == Some(Treatment::Clear))
            .map(|column| &column.name)
            .collect();
        let parent = lineage.next();
        let hidden_in_parent = parent
            .iter()
            .flat_map(|parent| &parent.columns)
            .filter(|column| !clear.contains(&column.name))
            .map(|column| column.number)
            .collect();
        Ok(Some(TableState { command, own, treatments, key, parent, hidden_in_parent, route, root }))
    }
}

impl TableState {
    pub fn has_own_events(&self) -> bool {
        self.root == Some(self.own.oid)
    }

    pub fn parent_oid(&self) -> Option<u32> {
        self.parent.as_ref().map(|parent| parent.oid)
    }

    /// Whether the table has this column, sent or not.
    pub fn has_column(&self, number: i16) -> bool {
        self.treatments.contains_key(&number)
    }

    /// Returns how a column is sent. `None` for a column that is not sent.
    pub fn treatment(&self, number: i16) -> Option<Treatment> {
        self.treatments.get(&number).copied().flatten()
    }

    pub fn is_clear(&self, number: i16) -> bool {
        self.treatment(number) == Some(Treatment::Clear)
    }

    /// Whether a bound on these columns of the parent shows no hidden value. An expression may read any column.
    pub fn may_show_bound(&self, partition_key: &[i16]) -> bool {
        self.hidden_in_parent.is_empty()
            || partition_key.iter().all(|number| *number != 0 && !self.hidden_in_parent.contains(number))
    }

    pub fn notice(&self, change: ChangeType) -> Notice {
        Notice {
            change,
            table: self.own.clone(),
            key: self.key.clone(),
            previous_name: None,
            details: BTreeMap::new(),
            partitions: Vec::new(),
            reasons: BTreeSet::new(),
            rekeyed: false,
            captured: change != ChangeType::Drop && self.has_own_events(),
        }
    }
}
