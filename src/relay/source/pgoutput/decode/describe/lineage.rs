//! What a table was a partition or a child of, and so under whose name its rows are sent.

use wal2cdc_core::capture::{CatalogTable, Decision, Membership, RelationKind};
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::Filter;

use super::super::catalog::{Ancestor, Catalog, TableFacts};
use super::super::context::Context;
use super::super::host::refused;
use super::super::memory::{Lineage, ParentName};
use super::Sources;
use crate::error::{Error, Result};
use crate::postgres::precedes;

/// Who has applied the publications.
#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    /// pgoutput, which has sent the table.
    Streamed,
    /// Nobody yet.
    Listed,
}

impl Lineage {
    pub fn of(facts: &TableFacts) -> Self {
        let parent = |it: &Ancestor| ParentName(it.oid, it.name.schema.clone(), it.name.table.clone());
        let parents: Vec<_> = facts.parents().map(parent).collect();
        Self { is_inherited: !facts.is_partition && !parents.is_empty(), parents }
    }

    /// The parent at a level. `None` for 0, which is the table itself.
    pub fn at(&self, level: usize) -> Option<&ParentName> {
        self.parents.get(level.checked_sub(1)?)
    }

    /// Whether both are of a partition of the same tables, whatever those are called.
    pub fn has_same_roots(&self, other: &Self) -> bool {
        !self.is_inherited
            && !other.is_inherited
            && self.parents.iter().map(|it| it.0).eq(other.parents.iter().map(|it| it.0))
    }

    pub fn names(&self, own: &TableName) -> Vec<TableName> {
        [own.clone()].into_iter().chain(self.parents.iter().map(ParentName::name)).collect()
    }

    /// Decides whether a table of this lineage is captured, and at which level.
    pub fn decide(
        &self,
        own: &TableName,
        facts: Option<&TableFacts>,
        routing: Routing,
        context: &Context,
    ) -> Result<Decision> {
        let is_partition = !self.is_inherited && !self.parents.is_empty();
        let table = CatalogTable {
            lineage: &self.names(own),
            kind: RelationKind::Table,
            is_partition,
            is_log_table: facts.is_some_and(|facts| facts.is_log_table),
        };
        let memberships = |levels| {
            let today = facts.filter(|facts| Self::of(facts) == *self);
            let today = today.map(|facts| facts.memberships(&context.publications, levels));
            if routing == Routing::Listed {
                return today.unwrap_or_default();
            }
            let topmost =
                today.map_or(levels - 1, |all| all.iter().filter_map(|it| it.topmost).max().unwrap_or(0));
            vec![Membership { via_root: false, topmost: Some(topmost) }]
        };
        let has_say = !context.publications.is_empty();
        table
            .decide(|levels| has_say.then(|| memberships(levels)), &context.settings, &context.host)
            .map_err(refused)
    }
}

impl<'a> Sources<'a> {
    pub fn ancestor(&self, parent: &ParentName) -> Option<&'a Ancestor> {
        self.facts?.ancestors.iter().find(|ancestor| ancestor.oid == parent.0)
    }

    /// The lineage at the change. Rows from before an `ATTACH` count as the new parent's, whose rows they become.
    pub(super) fn lineage(&self) -> Lineage {
        let remembered = self.remembered.map(|it| &it.lineage).filter(|lineage| !lineage.parents.is_empty());
        let Some(facts) = self.facts else { return remembered.cloned().unwrap_or_default() };
        let today = Lineage::of(facts);
        let is_newer = |remembered: &&Lineage| {
            // New names of a partition's roots come as a `Rename`.
            if self.moment.is_some() && today.has_same_roots(remembered) {
                return true;
            }
            let above =
                facts.ancestors.iter().flat_map(|it| [it.writer, it.name_writers.schema, it.link_writer]);
            // NO INHERIT shows only in the columns.
            let columns = facts.attributes.iter().filter(|_| remembered.is_inherited).map(|it| it.writer);
            above.chain(columns).chain([facts.writer]).any(|writer| self.is_later(writer))
        };
        remembered.filter(|remembered| **remembered != today).filter(is_newer).cloned().unwrap_or(today)
    }

    /// The tables whose rules hide its columns too: those of then, and those of today.
    pub(super) fn ancestors(&self, lineage: &Lineage) -> Vec<TableName> {
        let mut names: Vec<_> = lineage.parents.iter().map(ParentName::name).collect();
        for ancestor in self.facts.iter().flat_map(|facts| &facts.ancestors) {
            if !names.contains(&ancestor.name) {
                names.push(ancestor.name.clone());
            }
        }
        names
    }

    /// Whether a table without a known parent may have had one: it has been dropped or altered, and was not seen before.
    pub fn may_have_had_parent(&self, lineage: &Lineage) -> bool {
        self.moment.is_some()
            && lineage.parents.is_empty()
            && !self.was_seen()
            && self.facts.is_none_or(|facts| self.is_later(facts.writer))
    }

    /// Whether the remembered description is known to hold for the change.
    pub(super) fn was_seen(&self) -> bool {
        let holds = |since| self.moment.is_none_or(|moment| !precedes(moment.xid, since));
        self.remembered.is_some_and(|it| it.since.is_none_or(holds))
    }

    /// Lists the tables that such a table may have been part of, so that their rules hide its columns.
    ///
    /// Fails if its rows may belong under one of their names, and the options do not say what to do with them.
    pub fn possible_parents(&self, catalog: &mut Catalog, is_captured: bool) -> Result<Vec<TableName>> {
        let Context { settings, host, rules, publications, .. } = self.context;
        let (name, columns, is_gone) = (&self.relation.name, &self.relation.columns, self.facts.is_none());
        let is_settled = match is_captured {
            true => !is_gone || matches!(settings.tables, Filter::Include(_)),
            false => settings.excludes_table(name, host).map_err(refused)?,
        };
        let mut possible = Vec::new();
        for parent in catalog.parents()?.into_iter().filter(|parent| parent.name != *name) {
            let common = parent.columns.iter().filter(|it| self.relation.position(it).is_some()).count();
            let (all, lends_name) = match parent.is_partitioned {
                true => (
                    parent.columns.len().max(columns.len()),
                    settings.via_partition_root && publications.is_empty(),
                ),
                false => (parent.columns.len(), settings.via_inheritance_root),
            };
            let is_alike = 2 * common > all;
            // A copy needs no answer: the rows have left the parent, or were never in it.
            if is_alike
                && lends_name
                && !settings.record_relation
                && !is_settled
                && settings.captures(&parent.name, None, host).map_err(refused)?
            {
                return Err(unplaced(name, &parent.name, is_gone));
            }
            possible.extend((is_alike || (is_gone && common > 0)).then_some(parent.name));
        }
        // The parent may have been dropped with it.
        for column in columns.iter().filter(|_| is_gone) {
            for table in rules.tables_hiding(&column.name).map_err(refused)? {
                if !possible.contains(table) && !catalog.has_table(table)? {
                    possible.push(table.clone());
                }
            }
        }
        Ok(possible)
    }
}

fn unplaced(name: &TableName, parent: &TableName, is_gone: bool) -> Error {
    let fate = if is_gone { "dropped" } else { "altered" };
    Error::fatal(format!(
        "table {name} was {fate} before its changes were read, so nothing tells whether it was a part of {parent}"
    ))
    .hint(format!(
        "Add {name} to table.include.list to send its rows under its own name, with the masks of {parent}, \
         or to table.exclude.list to pass over them."
    ))
}
