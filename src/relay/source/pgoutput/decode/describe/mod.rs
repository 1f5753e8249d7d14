//! Describes a table as it was at a change, from what pgoutput, today's catalog and the memory each know.
//!
//! pgoutput is right about the table's name, its columns' names and types, and its replica identity. The catalog
//! supplies the rest. Where its rows are newer than the change, the remembered description comes first.

mod align;
mod columns;
mod hiding;
mod keys;
mod lineage;
mod names;
mod relatives;
mod shards;
mod wildcards;

use std::cell::Cell;
use std::collections::BTreeSet;

use wal2cdc_core::model::{Attribute as StoredAttribute, CatalogIds, Table};
use wal2cdc_core::plan::TEXT_STORAGE;

pub use self::columns::without_composites;
pub use self::lineage::Routing;
use super::catalog::{Attribute, CatalogSnapshot, Parts, TableFacts, Types};
use super::context::Context;
use super::memory::{Description, HiddenName};
use super::message::{Relation, RelationColumn};
use crate::error::Result;
use crate::postgres::precedes;

/// The change that a table is described for.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    /// Under which the catalog has been read.
    pub snapshot: &'a CatalogSnapshot,
    pub xid: u32,
    /// The transaction in which pgoutput has last described the table.
    pub described_in: u32,
    /// Whether the table is known to have been altered since it was last described.
    pub is_altered: bool,
}

pub struct Sources<'a> {
    pub context: &'a Context,
    pub relation: &'a Relation,
    /// `None` if the table has been dropped.
    pub facts: Option<&'a TableFacts>,
    pub remembered: Option<&'a Description>,
    /// `None` for the present.
    pub moment: Option<Moment<'a>>,
    /// The relation's columns, and then the generated ones that its rows lack.
    pub columns: Vec<SourceColumn<'a>>,
    expires: Cell<Option<u32>>,
}

pub struct SourceColumn<'a> {
    pub column: RelationColumn,
    /// What it may be in today's catalog. Nearly always that is one attribute.
    candidates: Vec<&'a Attribute>,
    /// Whether rows have no value for it.
    pub is_absent: bool,
    /// The names by which rules hide other columns that it stands for.
    borrowed: BTreeSet<HiddenName>,
}

impl<'a> SourceColumn<'a> {
    fn new(column: RelationColumn, candidates: Vec<&'a Attribute>, is_absent: bool) -> Self {
        Self { column, candidates, is_absent, borrowed: BTreeSet::new() }
    }

    pub fn attribute(&self) -> Option<&'a Attribute> {
        self.candidates.first().copied().filter(|_| self.candidates.len() == 1)
    }

    /// Its attribute, unless that has been dropped.
    pub fn live(&self) -> Option<&'a Attribute> {
        self.attribute().filter(|attribute| !attribute.is_dropped)
    }

    pub fn is_generated(&self) -> bool {
        self.live().is_some_and(|attribute| attribute.is_generated)
    }
}

impl<'a> Sources<'a> {
    /// `level` is the place in the table's lineage whose column lists count.
    pub fn new(
        context: &'a Context,
        relation: &'a Relation,
        facts: Option<&'a TableFacts>,
        level: usize,
        remembered: Option<&'a Description>,
        moment: Option<Moment<'a>>,
    ) -> Self {
        let attributes = facts.map_or(&[][..], |facts| &facts.attributes);
        let may_be_newer =
            |writer| moment.is_some_and(|at| writer == at.xid || at.snapshot.is_later(writer, at.xid));
        let aligned = align::align(&relation.columns, attributes, may_be_newer);
        let sent = relation.columns.iter().cloned().zip(aligned);
        let columns = sent.map(|(column, candidates)| SourceColumn::new(column, candidates, false)).collect();
        let mut sources =
            Self { context, relation, facts, remembered, moment, columns, expires: Cell::new(None) };
        for attribute in attributes.iter().filter(|it| it.is_generated && !it.is_dropped) {
            let is_sent =
                |column: &SourceColumn| column.candidates.iter().any(|it| it.number == attribute.number);
            if !sources.columns.iter().any(is_sent)
                && facts.is_some_and(|facts| facts.publishes(level, &attribute.name))
                && !sources.is_later(attribute.writer)
            {
                let Attribute { name, type_oid, modifier, .. } = attribute.clone();
                let column = RelationColumn { name, type_oid, modifier, is_logged: false };
                sources.columns.push(SourceColumn::new(column, vec![attribute], true));
            }
        }
        sources
    }

    /// Whether a catalog row is newer than the change. If so, the description ends with that row's transaction.
    pub fn is_later(&self, writer: u32) -> bool {
        let is_later = self.moment.is_some_and(|at| at.snapshot.is_later(writer, at.xid));
        if is_later {
            self.expire_at(writer);
        }
        is_later
    }

    pub fn expire_at(&self, xid: u32) {
        self.expires.set(self.expires.get().filter(|known| precedes(*known, xid)).or(Some(xid)));
    }

    /// The first transaction for which the table must be described again.
    pub fn expires(&self) -> Option<u32> {
        self.expires.get()
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|it| it.column.name == name)
    }

    /// Gives what is to be remembered of the table.
    pub fn description(&self) -> Result<Description> {
        let lineage = self.lineage();
        let hidden = self.hidden(&self.ancestors(&lineage))?;
        let was_parent = self.remembered.is_some_and(|it| it.is_hiding_parent);
        Ok(Description {
            keys: self.keys_to_remember(),
            later_names: self.later_names(&hidden),
            is_hiding_parent: was_parent || (!hidden.is_empty() && self.facts.is_some_and(|it| it.is_parent)),
            hidden,
            lineage,
            since: None,
            ..self.remembered.cloned().unwrap_or_default()
        })
    }

    /// The oids of the columns' types.
    pub fn type_oids(&self) -> impl Iterator<Item = u32> {
        self.columns.iter().map(|it| it.column.type_oid)
    }

    /// Makes the table whose events carry the name at `level` of its lineage. Its types must have been loaded.
    pub fn table(&self, description: &Description, level: usize, types: &Types, parts: &mut Parts) -> Table {
        let root = description.lineage.at(level);
        let identify = |(position, source): (usize, &SourceColumn)| {
            (self.number(position, root).unwrap_or(0), source.column.type_oid, source.column.modifier)
        };
        let mut table = Table {
            oid: self.relation.oid,
            name: root.map_or_else(|| self.relation.name.clone(), |root| root.name()),
            partition: root.map(|_| self.relation.name.clone()),
            ancestors: self.ancestors(&description.lineage),
            histories: self.histories(description).collect(),
            layout: vec![StoredAttribute { storage: TEXT_STORAGE, missing: None }; self.columns.len()],
            columns: self
                .order(root)
                .into_iter()
                .map(|position| self.column(position, types, parts))
                .collect(),
            ids: CatalogIds {
                owner: root.map_or(self.relation.oid, |root| root.0),
                leaf: self.relation.oid,
                columns: self.columns.iter().enumerate().map(identify).collect(),
            },
            ..Table::default()
        };
        self.add_keys(&mut table, description);
        if let Some(root) =
            root.and_then(|root| self.ancestor(root)).filter(|_| description.lineage.is_inherited)
        {
            self.narrow(&mut table, root);
        }
        table
    }
}
