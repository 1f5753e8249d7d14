//! Under whose name a table's rows were sent at a past command, and which of them.

use std::collections::BTreeSet;

use super::catalog::CatalogReader;
use super::definition::TableDefinition;
use crate::capture::{CatalogTable, Decision, Membership, RelationKind};
use crate::error::Result;
use crate::model::{Operation, Operations};

const OPERATIONS: [Operation; 4] =
    [Operation::Create, Operation::Update, Operation::Delete, Operation::Truncate];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicationDefinition {
    pub oid: u32,
    pub all_tables: bool,
    pub via_root: bool,
    pub operations: Operations,
}

/// What a publication says of a table that it lists.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The expression as the catalog stores it.
    pub row_filter: Option<String>,
    pub columns: Option<BTreeSet<i16>>,
}

#[derive(Default, PartialEq, Eq)]
pub(super) struct PublishedRows {
    /// The place in the table's lineage of the one whose name the events carry.
    pub level: usize,
    /// That table's published columns. `None` without a column list.
    pub columns: Option<BTreeSet<i16>>,
    /// For each operation the filters that admit rows, or `None` if all rows are sent.
    rows: [Option<BTreeSet<String>>; 4],
}

impl CatalogReader<'_> {
    /// The table that may carry this one's rows.
    pub(super) fn parent(&self, table: &TableDefinition) -> Option<u32> {
        let logged = self.settings.logged_tables.as_ref();
        if let Some(&parent) = logged.and_then(|logs| table.parents.iter().find(|it| logs.contains_key(it))) {
            return Some(parent);
        }
        let follows =
            table.is_partition || self.settings.via_inheritance_root || self.settings.logged_tables.is_some();
        table.parents.first().copied().filter(|_| follows)
    }

    /// Reads the options' publications as they were at a command. `None` where publications have no say.
    fn publications(&self, command: u32) -> Option<Vec<PublicationDefinition>> {
        let wanted = self.settings.publications.as_ref()?;
        let found: Vec<_> =
            wanted.names.iter().filter_map(|name| self.catalog.publication(name, command)).collect();
        (found.len() == wanted.names.len() || !wanted.missing_takes_all).then_some(found)
    }

    /// Finds under whose name a table's rows are sent, and whether the lists take them. `lineage` is a table and then
    /// its parents. `None` if its rows are not sent, whatever the lists say.
    pub(super) fn route(
        &self,
        lineage: &[TableDefinition],
        command: u32,
    ) -> Result<Option<(PublishedRows, bool)>> {
        let Some(own) = lineage.first() else { return Ok(None) };
        let at = |level| PublishedRows { level, ..PublishedRows::default() };
        if let Some(logged) = &self.settings.logged_tables {
            let level = lineage.iter().position(|definition| logged.contains_key(&definition.oid));
            return Ok(level.map(|level| (at(level), true)));
        }
        let kind = match own.populated {
            Some(_) => RelationKind::MaterializedView,
            None if own.partitioned => RelationKind::Partitioned,
            None => RelationKind::Table,
        };
        let names: Vec<_> = lineage.iter().map(|definition| definition.name.clone()).collect();
        let table =
            CatalogTable { lineage: &names, kind, is_partition: own.is_partition, is_log_table: false };
        let publications = self.publications(command);
        let membership = |publication: &PublicationDefinition, levels: usize| {
            let has = |table| {
                publication.all_tables || self.catalog.listing(publication.oid, table, command).is_some()
            };
            Membership { via_root: publication.via_root, topmost: lineage[..levels].iter().rposition(has) }
        };
        let memberships =
            |levels| Some(publications.as_ref()?.iter().map(|it| membership(it, levels)).collect());
        let (route, is_listed) = match table.decide(memberships, self.settings, self.host)? {
            Decision::Captured(route) => (route, true),
            Decision::Filtered(route) => (route, false),
            Decision::Ignored => return Ok(None),
        };
        let Some(publications) = publications else { return Ok(Some((at(route.level), is_listed))) };
        let asked =
            route.publications.iter().zip(publications).filter_map(|(level, it)| Some(((*level)?, it)));
        Ok(self
            .published(asked.collect(), route.level, &lineage[route.level], command)
            .map(|it| (it, is_listed)))
    }

    /// What publications, each with the level that it asks for, take of the table at the highest one.
    fn published(
        &self,
        publications: Vec<(usize, PublicationDefinition)>,
        level: usize,
        table: &TableDefinition,
        command: u32,
    ) -> Option<PublishedRows> {
        let (deciding, lower): (Vec<_>, Vec<_>) = publications.iter().partition(|(asked, _)| *asked == level);
        let listing = |oid| self.catalog.listing(oid, table, command).unwrap_or_default();
        let listings: Vec<_> = deciding.iter().map(|(_, it)| (it.operations, listing(it.oid))).collect();
        let rows = OPERATIONS.map(|operation| {
            let mut taking = listings.iter().filter(|(operations, _)| operations.has(operation)).peekable();
            // One that asks for a lower level only adds its operations.
            if taking.peek().is_none() && lower.iter().any(|(_, other)| other.operations.has(operation)) {
                return None;
            }
            taking.map(|(_, listing)| listing.row_filter.clone()).collect()
        });
        Some(PublishedRows { level, columns: listings.first()?.1.columns.clone(), rows })
    }
}
