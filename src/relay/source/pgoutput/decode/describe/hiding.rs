//! Keeps masks and exclusions on their columns through renames, and reports the rules that have lost theirs.

use wal2cdc_core::host::Host;
use wal2cdc_core::model::{ColumnHistory, Table, TableName};
use wal2cdc_core::options::UnmatchedRules;
use wal2cdc_core::plan::Plan;

use super::super::catalog::Catalog;
use super::super::context::Context;
use super::super::host::refused;
use super::super::memory::{Description, HiddenColumn};
use super::{SourceColumn, Sources, align};
use crate::error::Result;

/// `name`, `text`, `char(n)` and `varchar`.
const TEXT_TYPES: [u32; 4] = [19, 25, 1042, 1043];

impl Sources<'_> {
    /// Adds, to the remembered ones, the names under which rules hide columns now.
    pub(super) fn hidden(&self, ancestors: &[TableName]) -> Result<Vec<HiddenColumn>> {
        let Context { settings, host, .. } = self.context;
        if !settings.has_column_rules() {
            return Ok(Vec::new());
        }
        let mut named = self.remembered.map(|it| it.hidden.clone()).unwrap_or_default();
        for source in &self.columns {
            let column = &source.column;
            let alike = source.candidates.iter().filter(|it| it.type_oid == column.type_oid);
            let is_text = TEXT_TYPES.contains(&column.type_oid) || alike.clone().any(|it| it.is_text);
            for attribute in alike.chain(&source.attribute()) {
                let owners = [&self.relation.name].into_iter().chain(ancestors);
                named.extend(
                    owners.map(|it| HiddenColumn(attribute.number, format!("{it}.{}", column.name), is_text)),
                );
            }
            // A name that the column has given up may be borrowed from one that has had it only since.
            let has_same_table = self.facts.is_some_and(|facts| facts.name == self.relation.name);
            if let Some(attribute) = source.live().filter(|it| has_same_table && it.name == column.name) {
                named.extend(
                    source.borrowed.iter().map(|it| HiddenColumn(attribute.number, it.0.clone(), it.1)),
                );
            }
        }
        // Of two entries that differ only in whether the column was text, the one that says so stays.
        named.sort_unstable_by(|a, b| b.cmp(a));
        named.dedup_by(|a, b| (a.0, &a.1) == (b.0, &b.1));
        let mut hidden = Vec::new();
        for column in named {
            if settings.hides(std::slice::from_ref(&column.1), host).map_err(refused)? {
                hidden.push(column);
            }
        }
        Ok(hidden)
    }

    /// Adds, to the remembered ones, the names that hidden columns have now and under which they are not hidden.
    ///
    /// A partition has none: its columns are renamed with its root's.
    pub(super) fn later_names(&self, hidden: &[HiddenColumn]) -> Vec<(i16, String)> {
        let mut later = self.remembered.map(|it| it.later_names.clone()).unwrap_or_default();
        for source in self.columns.iter().filter(|_| self.facts.is_some_and(|facts| !facts.is_partition)) {
            let Some(attribute) = source.attribute() else { continue };
            let names = || hidden.iter().filter(|it| it.0 == attribute.number).map(|it| &it.1);
            // A copy of the table may take a name that it has given up.
            let tables = names().filter_map(|name| Some(name.rsplit_once('.')?.0.to_owned()));
            let tables = tables.chain(names().next().map(|_| self.relation.name.to_string()));
            let present = tables.map(|table| format!("{table}.{}", source.column.name));
            later.extend(
                present.filter(|name| !names().any(|it| it == name)).map(|it| (attribute.number, it)),
            );
        }
        later.sort_unstable();
        later.dedup();
        later
    }

    /// Whether a remembered column may be this one. In a dropped table, its name tells, or else its place.
    fn may_be(&self, description: &Description, hidden: &HiddenColumn, position: usize) -> bool {
        let has_name = |it: &SourceColumn| description.was_called(hidden.0, &it.column.name);
        match self.facts {
            Some(_) => self.columns[position].candidates.iter().any(|it| it.number == hidden.0),
            None if self.columns.iter().any(has_name) => has_name(&self.columns[position]),
            None => hidden.0 as usize == position + 1,
        }
    }

    /// Gives each column the other names by which rules find it: those of earlier, and those of today.
    pub fn histories(&self, description: &Description) -> impl Iterator<Item = (String, ColumnHistory)> {
        let has_rules = self.context.settings.has_column_rules();
        // A later column may have taken the name of a hidden one.
        let attributes =
            self.facts.filter(|_| !description.hidden.is_empty()).map_or(&[][..], |it| &it.attributes);
        let by_place = align::by_place(&self.relation.columns, attributes, |writer| self.is_later(writer));
        let history = move |(position, source): (usize, &SourceColumn)| {
            let mut history = ColumnHistory::default();
            let may_be = |it: &&HiddenColumn| {
                self.may_be(description, it, position) || by_place.get(position) == Some(&it.0)
            };
            let own = description.hidden.iter().filter(may_be).map(HiddenColumn::name);
            for (name, was_text) in own.chain(source.borrowed.iter().cloned()) {
                history.names.push(name);
                history.was_text |= was_text;
            }
            if let Some((facts, attribute)) = self.facts.zip(source.live())
                && (&facts.name, &attribute.name) != (&self.relation.name, &source.column.name)
            {
                let owners = facts.ancestors.iter().map(|ancestor| &ancestor.name).chain([&facts.name]);
                history.names.extend(owners.map(|table| format!("{table}.{}", attribute.name)));
            }
            (!history.names.is_empty()).then(|| (source.column.name.clone(), history))
        };
        self.columns.iter().filter(move |_| has_rules).enumerate().filter_map(history)
    }

    /// Warns or fails, as `column.rules.unmatched` says, if a rule has lost its column.
    pub fn check_rules(&self, table: &Table, plan: &Plan, catalog: &mut Catalog) -> Result<()> {
        let Context { settings, host, rules, .. } = self.context;
        if rules.is_empty() {
            return Ok(());
        }
        let report = |error: wal2cdc_core::Error| match settings.unmatched_rules {
            UnmatchedRules::Warn => {
                host.warn(&error);
                Ok(())
            }
            UnmatchedRules::Error => Err(refused(error)),
        };
        // A publication's column list may leave a hidden column out.
        let today = self.facts.iter().flat_map(|facts| facts.live()).map(|attribute| &attribute.name);
        let columns: Vec<_> = self.columns.iter().map(|it| &it.column.name).chain(today).collect();
        for owner in [&self.relation.name].into_iter().chain(&table.ancestors) {
            let present = columns.iter().map(|column| format!("{owner}.{column}"));
            let former = table.histories.values().flat_map(|history| history.names.iter().cloned());
            rules
                .unmatched(owner, present.chain(former))
                .map_err(refused)?
                .into_iter()
                .try_for_each(report)?;
        }
        for rule in plan.columns_in_clear().flat_map(|column| rules.naming(column)) {
            if rule.table != self.relation.name && !catalog.has_table(&rule.table)? {
                report(rule.lost_its_table(&plan.name))?;
            }
        }
        Ok(())
    }
}
