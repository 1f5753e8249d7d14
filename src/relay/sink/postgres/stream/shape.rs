//! Keeps the stream going when rows come in a new shape, for the migrations that need no look at the rows.
//!
//! Those are a new column, a longer type, a new label and a new partition. Today's catalog says what the copy needs for
//! them. Names, defaults and dropped columns wait for the next sync.

use std::collections::BTreeSet;
use std::sync::Arc;

use wal2cdc_core::plan::{Relation, RelationColumn};

use super::super::schema::columns::{self, NewColumns, keeps_text};
use super::super::schema::locks::lock_together;
use super::super::schema::{self, CopyTable, types};
use super::super::session::{attempt, of_copy};
use super::super::sink::Open;
use super::super::state::CopiedTable;
use super::mapping::Mapping;
use crate::error::{Error, Result};
use crate::postgres::{Connection, precedes};
use crate::source::definitions::{
    CatalogTable, ColumnDefinition, LEFT_OUT, TableDefinition, TypeKind, Types, describe_types, fill,
};

/// Whether the copy's table takes such rows as it is.
fn fits(definition: &TableDefinition, relation: &Relation) -> bool {
    let is_known = |sent: &RelationColumn| {
        definition.column(sent.number).is_some_and(|column| {
            (column.type_oid, column.modifier) == (sent.type_oid, sent.modifier)
                && column.masks.contains(&sent.mask)
                && (sent.not_null || !column.not_null)
        })
    };
    let sent: BTreeSet<_> = relation.columns.iter().map(|column| column.number).collect();
    relation.columns.iter().all(is_known)
        && definition
            .columns
            .iter()
            .all(|column| sent.contains(&column.number) || column.masks.contains(&LEFT_OUT))
}

/// Gives the definition that takes such rows, from the table as it is today. `None` if the rows must be compared.
fn extend(old: &TableDefinition, relation: &Relation, today: &CatalogTable) -> Option<TableDefinition> {
    let mut new = old.clone();
    for sent in &relation.columns {
        let attribute = today.attribute(sent.number);
        match (new.columns.iter_mut().find(|column| column.number == sent.number), attribute) {
            _ if sent.number == 0 || sent.number > today.last_number => return None,
            (Some(column), _)
                if !column.masks.contains(&sent.mask) || !keeps_text(column.type_oid, sent.type_oid) =>
            {
                return None;
            }
            (Some(column), Some(attribute)) => {
                let today = ColumnDefinition::new(attribute, &[Some(sent)]);
                keeps_text(column.type_oid, today.type_oid).then_some(())?;
                (column.type_oid, column.modifier) = (today.type_oid, today.modifier);
                column.type_name = if column.is_text { "text".into() } else { attribute.type_name.clone() };
                column.not_null &= sent.not_null;
            }
            (Some(column), None) => column.not_null &= sent.not_null,
            // It has been dropped since, so the copy never needs it.
            (None, None) => {}
            (None, Some(attribute)) => {
                let is_new =
                    sent.number > old.last_number && old.columns.iter().all(|it| it.name != attribute.name);
                (is_new && !attribute.is_generated && keeps_text(sent.type_oid, attribute.type_oid))
                    .then_some(())?;
                new.columns.push(ColumnDefinition {
                    not_null: false,
                    ..ColumnDefinition::new(attribute, &[Some(sent)])
                });
            }
        }
    }
    new.columns.sort_by_key(|column| column.number);
    for column in new.columns.iter_mut().filter(|column| !column.masks.contains(&LEFT_OUT)) {
        if relation.columns.iter().all(|sent| sent.number != column.number) {
            today.attribute(column.number).is_none().then_some(())?;
            column.not_null = false;
        }
    }
    // A key that could hold a null is gone, and in the copy it would keep that column's `NOT NULL` in place.
    let is_nullable = |number: &i16| new.columns.iter().any(|it| it.number == *number && !it.not_null);
    for key in [&mut new.primary_key, &mut new.identity_key] {
        if key.iter().any(is_nullable) {
            key.clear();
        }
    }
    Some(new)
}

/// Does the same, and adds what the new columns need.
fn look_up(
    source: &mut Connection,
    old: &TableDefinition,
    relation: &Relation,
) -> Result<Option<(TableDefinition, NewColumns, Types)>> {
    let today = CatalogTable::read(source, old.members.keys().copied().chain([old.oid]))?;
    let is_unwritten =
        old.members.iter().all(|(oid, file)| today.get(oid).is_some_and(|member| member.file == *file));
    let Some(new) =
        today.get(&old.oid).filter(|_| is_unwritten).and_then(|table| extend(old, relation, table))
    else {
        return Ok(None);
    };
    let mut added = NewColumns::default();
    for column in new.columns.iter().filter(|column| old.column(column.number).is_none()) {
        added.fills.insert(column.number, fill(source, old.members.keys().copied(), &column.name)?);
    }
    let types = describe_types(source, new.type_oids())?;
    Ok(Some((new, added, types)))
}

impl Open {
    /// Makes the mapping for a table's description. `None` if the table has become due.
    pub(super) fn map(&mut self, relation: &Relation) -> Result<Option<Mapping>> {
        let table = relation.owner;
        let found = match self.take_shape(relation) {
            Ok(copy) => copy,
            Err(error) if error.transient => return Err(error),
            // A sync that meets the same error stops the relay.
            Err(error) => {
                self.make_due(table, &error.message);
                return Ok(None);
            }
        };
        let entry = self.state.live(table).filter(|_| !self.due.contains(&table));
        entry.map(|entry| Mapping::new(found, &entry.definition, relation)).transpose()
    }

    fn take_shape(&mut self, relation: &Relation) -> Result<Arc<CopyTable>> {
        let mut entry = self.state.tables[&relation.owner].clone();
        let mut copy = match self.tables.get(&relation.owner) {
            Some(known) => Arc::clone(known),
            None => Arc::new(CopyTable::get(self.session.transaction()?, &entry.definition.sql_name())?),
        };
        let old = &entry.definition;
        if old.columns.iter().any(|column| copy.column(&column.name).is_none()) {
            return Err(Error::fatal("the copy lacks one of its columns"));
        }
        // Columns never change places, but pgoutput's are told by their names.
        if !relation.columns.is_sorted_by_key(|column| column.number) {
            return Err(Error::fatal("its columns have exchanged their names"));
        }
        let is_new_member = relation.leaf != old.oid && !old.members.contains_key(&relation.leaf);
        if is_new_member && (!old.is_partitioned || copy.is_partitioned()) {
            return Err(Error::fatal("it has a new partition or child"));
        }
        if is_new_member && !self.shows_rewrites && self.is_linked_in_this_transaction(relation.leaf)? {
            return Err(Error::fatal("a new partition may have been truncated as it was filled"));
        }
        let is_renamed =
            |sent: &RelationColumn| old.column(sent.number).is_some_and(|column| column.name != sent.name);
        let has_fit = fits(old, relation);
        self.is_migrated |= !has_fit || is_new_member || relation.columns.iter().any(is_renamed);
        if !has_fit {
            entry = self.alter_ahead(entry, &copy, relation)?;
            copy = Arc::new(CopyTable::get(self.session.transaction()?, &copy.name)?);
        }
        if is_new_member {
            // A table's first file has its oid for a number.
            entry.definition.members.insert(relation.leaf, relation.leaf);
            entry.unchecked_members.push(relation.leaf);
            self.state.put_table(self.session.transaction()?, entry)?;
        }
        self.tables.insert(relation.owner, Arc::clone(&copy));
        Ok(copy)
    }

    /// A truncate in the transaction that makes a table gives it no other file.
    fn is_linked_in_this_transaction(&mut self, member: u32) -> Result<bool> {
        let xid = self.batch.xid;
        let found = self.source.read_after(xid, |source| CatalogTable::read(source, [member]))?;
        let is_earlier = |writer: &u32| xid.is_some_and(|xid| precedes(*writer, xid));
        Ok(!found.values().flat_map(|table| &table.linked_by).all(is_earlier))
    }

    fn alter_ahead(
        &mut self,
        old: CopiedTable,
        copy: &CopyTable,
        relation: &Relation,
    ) -> Result<CopiedTable> {
        self.write_all()?;
        let changed = || Error::fatal("a migration has changed its columns");
        let found =
            self.source.read_after(self.batch.xid, |source| look_up(source, &old.definition, relation))?;
        let (new, mut added, wanted) = found.ok_or_else(changed)?;
        added.doubt_filled(self.session.transaction()?, &new, copy).map_err(of_copy)?;
        let alteration = columns::alter(&old, &new, copy, &added, self.config.ddl, false);
        if alteration.is_due || !types::only_adds(&self.state.types, &wanted) {
            return Err(changed());
        }
        self.add_types(&wanted)?;
        let (entry, ddl) = (CopiedTable { definition: new, kept: alteration.kept, ..old }, self.config.ddl);
        let locked = self.begin_ddl((!alteration.statements.is_empty()).then_some(relation.owner));
        let connection = self.session.transaction()?;
        let alter = |connection: &mut _| {
            lock_together(connection, &locked)?;
            schema::run(connection, ddl, &format!("table {}", copy.name), &alteration.statements)
        };
        attempt(connection, alter).map_err(of_copy)??;
        self.state.put_table(connection, entry.clone())?;
        self.batch.forget_mappings();
        Ok(entry)
    }

    fn add_types(&mut self, wanted: &Types) -> Result<()> {
        if wanted.iter().all(|(oid, new)| self.state.types.get(oid) == Some(new)) {
            return Ok(());
        }
        types::add_labels(&self.config, &mut self.session, &self.state.types, wanted)?;
        let (ddl, copied): (_, BTreeSet<_>) = (self.config.ddl, self.state.tables.keys().copied().collect());
        let (connection, state) = (self.session.transaction()?, &mut self.state);
        let follow = |connection: &mut _| {
            types::follow(connection, state, ddl, wanted, |table| copied.contains(&table))
        };
        attempt(connection, follow)
            .map_err(of_copy)?
            .or_else(|error| self.state.reread(connection).and(Err(error)))
    }

    /// Adds the labels that some tables' changes may have. No row's description shows a change of its types.
    pub(super) fn follow_labels(&mut self, tables: &[u32]) -> Result<()> {
        let changeable = |table: &u32| {
            let parts = types::with_parts(&self.state.types, self.state.live(*table)?.definition.type_oids());
            let oids =
                parts.iter().filter(|it| matches!(it.kind, TypeKind::Enum(_) | TypeKind::Composite { .. }));
            Some((*table, oids.map(|it| it.oid).collect::<Vec<_>>())).filter(|(_, oids)| !oids.is_empty())
        };
        let users: Vec<_> = tables.iter().filter_map(changeable).collect();
        if users.is_empty() {
            return Ok(());
        }
        let today = self
            .source
            .read(|source| describe_types(source, users.iter().flat_map(|(_, oids)| oids.clone())))?;
        for (table, oids) in users {
            let wanted: Types =
                types::with_parts(&today, oids.clone()).into_iter().map(|it| (it.oid, it.clone())).collect();
            let is_added = oids.iter().all(|oid| wanted.contains_key(oid))
                && types::only_adds(&self.state.types, &wanted);
            match if is_added {
                self.add_types(&wanted)
            } else {
                Err(Error::fatal("one of its types has changed"))
            } {
                Err(error) if !error.transient => self.make_due(table, &error.message),
                added => added?,
            }
        }
        Ok(())
    }
}
