//! Carries masks and exclusions over to a table from its parents, and from the tables and columns that it replaces.
//!
//! A rule has the name that a column had when it was written. A table that is newer than a rename has never had that.

use std::collections::BTreeSet;

use super::super::catalog::{Catalog, TableFacts};
use super::super::host::refused;
use super::super::memory::{Description, Descriptions, HiddenColumn};
use super::{SourceColumn, Sources, wildcards};
use crate::error::Result;

/// A parent's columns in today's catalog, with their numbers. Empty if it has been dropped.
type Today<'a> = Vec<(i16, &'a String)>;

fn today(facts: Option<&TableFacts>) -> Today<'_> {
    facts.iter().flat_map(|facts| facts.live()).map(|it| (it.number, &it.name)).collect()
}

/// Reads the remembered parents with hidden columns, and gives them one by one.
fn each_parent(
    sources: &mut Sources,
    catalog: &mut Catalog,
    known: &Descriptions,
    mut visit: impl FnMut(&mut Sources, &Description, Option<&TableFacts>),
) -> Result<()> {
    let mut parents = known.hiding_parents();
    parents.retain(|parent| *parent != sources.relation.oid);
    for batch in parents.chunks(Catalog::BATCH) {
        let found = catalog.tables(batch, &sources.context.query())?;
        for (oid, parent) in batch.iter().filter_map(|&oid| Some((oid, known.get(oid)?))) {
            visit(sources, &parent, found.iter().find(|facts| facts.oid == oid));
        }
    }
    Ok(())
}

impl Sources<'_> {
    /// Gives each column the names by which rules hide its counterparts in other tables.
    pub fn borrow_names(&mut self, catalog: &mut Catalog, known: &Descriptions) -> Result<()> {
        if !self.context.settings.has_column_rules() {
            return Ok(());
        }
        let mut owners = self.ancestors(&self.lineage());
        owners.push(self.relation.name.clone());
        for source in &mut self.columns {
            for name in owners.iter().map(|table| format!("{table}.{}", source.column.name)) {
                let replaced = self.remembered.iter().flat_map(|it| &it.hidden).filter(|it| it.1 == name);
                source.borrowed.extend(replaced.map(HiddenColumn::name).chain(known.behind(&name)));
            }
        }
        for ancestor in self.facts.into_iter().flat_map(|facts| &facts.ancestors) {
            if let Some(parent) = known.get(ancestor.oid) {
                self.borrow_from(&parent, &ancestor.numbers.iter().copied().zip(&ancestor.columns).collect());
            }
        }
        self.borrow_from_former_parents(catalog, known)
    }

    /// Covers a new table that was detached before the relay saw it.
    ///
    /// The catalog has one trace of that: every column that came from the parent has been written again.
    fn borrow_from_former_parents(&mut self, catalog: &mut Catalog, known: &Descriptions) -> Result<()> {
        let is_new = self.remembered.is_none() && known.is_complete();
        let Some(facts) = self.facts.filter(|facts| is_new && facts.ancestors.is_empty()) else {
            return Ok(());
        };
        if facts.live().all(|it| it.writer == facts.creator) {
            return Ok(());
        }
        each_parent(self, catalog, known, |sources, parent, found| {
            let today = today(found);
            let is_common = |name| match found {
                Some(_) => today.iter().any(|it| it.1 == name),
                None => true,
            };
            let common: Vec<_> = facts.live().filter(|it| is_common(&it.name)).collect();
            if 2 * common.len() > today.len() && common.iter().all(|it| it.writer != facts.creator) {
                sources.borrow_from(parent, &today);
            }
        })
    }

    /// Covers a table that was dropped before the relay saw it, and so may have been a part of any other.
    pub fn borrow_from_any_parent(&mut self, catalog: &mut Catalog, known: &Descriptions) -> Result<()> {
        let (name, context) = (&self.relation.name, self.context);
        each_parent(self, catalog, known, |sources, parent, found| {
            sources.borrow_from(parent, &today(found))
        })?;
        for pattern in &context.rules.unnamed {
            let tables = wildcards::Tables::of(&pattern.source());
            let mut leaves_a_column = false;
            for source in &mut self.columns {
                let column = &source.column.name;
                if !pattern.matches(&format!("{name}.{column}")).map_err(refused)? {
                    source.borrowed.extend(tables.iter().filter_map(|it| Some((it.example(column)?, false))));
                    leaves_a_column |= source.borrowed.is_empty();
                }
            }
            if leaves_a_column && tables.is_none_or(|it| it.takes_whole_tables()) {
                let rule = pattern.source();
                context.host.doubt(
                    format!(
                        "table {name} has been dropped, and nothing tells whether the rule {rule} covered it"
                    ),
                    "Its columns may be sent in clear. To be safe, have the rule match partitions by their own names too.",
                );
            }
        }
        let hidden = self.columns.iter().filter(|it| !it.borrowed.is_empty());
        let hidden: Vec<_> = hidden.map(|it| it.column.name.as_str()).collect();
        if !hidden.is_empty() {
            context.host.doubt(
                format!(
                    "table {name} has been dropped, and may have been a part of one whose rules hide its columns {}",
                    hidden.join(", ")
                ),
                "They are hidden in the changes that are left of it.",
            );
        }
        Ok(())
    }

    /// Finds a parent's hidden columns among the table's.
    fn borrow_from(&mut self, parent: &Description, today: &Today) {
        let is_common = |it: &SourceColumn| today.iter().any(|column| *column.1 == it.column.name);
        let is_alike = 2 * self.columns.iter().filter(|it| is_common(it)).count() >= today.len();
        let may_guess = is_alike && !self.was_seen();
        for number in parent.hidden.iter().map(|it| it.0).collect::<BTreeSet<_>>() {
            let name = today.iter().find(|it| it.0 == number).map(|it| it.1);
            let is_it = |it: &SourceColumn| match it.live() {
                Some(attribute) if !today.is_empty() => Some(&attribute.name) == name,
                _ => Some(&it.column.name) == name || parent.was_called(number, &it.column.name),
            };
            // A column that is gone may have had a name that nothing recalls.
            let may_be_it = |position: usize, it: &SourceColumn| {
                it.live().is_none()
                    && if today.is_empty() { number as usize == position + 1 } else { !is_common(it) }
            };
            let is_found = self.columns.iter().any(is_it);
            for (position, source) in self.columns.iter_mut().enumerate() {
                if is_it(source) || (!is_found && may_guess && may_be_it(position, source)) {
                    source
                        .borrowed
                        .extend(parent.hidden.iter().filter(|it| it.0 == number).map(HiddenColumn::name));
                }
            }
        }
    }
}
