//! Keeps the described tables under the right names where pgoutput does not tell of new ones.

use std::rc::Rc;

use super::super::catalog::{Catalog, NameWatch};
use super::super::context::Context;
use super::super::memory::Description;
use super::super::message::Relation;
use super::super::partitions::Partitions;
use super::super::planner::{Commit, TablePlan};
use super::super::renames::Names;
use super::Relations;
use crate::error::Result;
use crate::lsn::Lsn;

impl Relations {
    /// Follows the names that pgoutput does not tell of, before a transaction that commits at `lsn` or at a keepalive.
    pub fn watch_names(&mut self, lsn: Lsn, xid: Option<u32>, context: &Context) -> Result<()> {
        self.take_listed_names(lsn, context);
        if !self.planner.names.has_changed(lsn, xid, &mut self.catalog)? {
            return Ok(());
        }
        let has_rules = context.settings.has_column_rules();
        self.plans.clear();
        self.renames.retain_holders(|_| false);
        self.partitions.values_mut().for_each(|it| it.is_stale |= has_rules);
        self.survey.is_wanted |= has_rules;
        // A table may be renamed again before its next change.
        if !self.described.is_empty() {
            let list = |catalog: &mut Catalog, _| Ok((catalog.list_tables()?, NameWatch::now(catalog)?));
            self.listed = Some(self.catalog.read(None, list)?);
        }
        self.take_listed_names(lsn, context);
        Ok(())
    }

    /// Gives the tables the names that were listed last, once the stream has passed that moment.
    fn take_listed_names(&mut self, lsn: Lsn, context: &Context) {
        let Some((tables, seen)) = self.listed.take_if(|(_, seen)| lsn >= seen.lsn) else { return };
        for table in tables {
            let Ok(Relation { name, .. }) = self.relation(table.oid) else { continue };
            let own = context.unannounced_name(&name, &table.name, table.is_partitioned);
            if own != name {
                let lineage = self
                    .planner
                    .memory
                    .current
                    .get(table.oid)
                    .map(|it| it.lineage.clone())
                    .unwrap_or_default();
                let present = Names { own, lineage: lineage.clone() };
                self.renames.assume(table.oid, &present, Some((Names { own: name, lineage }, seen.next_xid)));
                self.rename(table.oid, present, lsn);
            }
        }
    }

    /// Notes a root's partitions again if names have changed, since lists and masks may name them or their parents.
    pub(super) fn refresh_partitions(&mut self, root: &Relation, context: &Context) -> Result<()> {
        let stale = self.partitions.get_mut(&root.oid).map(Partitions::take_stale).unwrap_or_default();
        for batch in stale.chunks(Catalog::BATCH) {
            let found = self.facts(batch, context)?;
            for &oid in batch {
                let Ok(mut leaf) = self.relation(oid) else { continue };
                let facts = found.iter().find(|facts| facts.oid == oid);
                if facts.is_some_and(|facts| facts.name.schema == root.name.schema) {
                    leaf.name.schema.clone_from(&root.name.schema);
                }
                self.note_partition(root, &leaf, facts, context)?;
            }
        }
        Ok(())
    }

    /// Gives a table's plan, under the names that it has in a transaction.
    #[inline]
    pub fn plan(&mut self, table: u32, commit: Commit, context: &Context) -> Result<Rc<TablePlan>> {
        if let Some(former) = self.renames.go_back(table, commit.xid) {
            self.rename(table, former, commit.lsn);
        }
        loop {
            let plan = self.known_plan(table, commit, context)?;
            let Some(rename) = &plan.rename else { return Ok(plan) };
            // pgoutput is right about the name in the transaction in which it gives it.
            let is_told = rename.former.own != rename.present.own
                && self.described.get(&table).is_some_and(|it| it.xid == commit.xid);
            match if is_told { None } else { self.renames.go_on(table, rename, commit, &context.host) } {
                Some(present) => self.rename(table, present, commit.lsn),
                None => return Ok(plan),
            }
        }
    }

    /// Has a table planned again, after `renames` has given it other names.
    #[cold]
    fn rename(&mut self, table: u32, names: Names, lsn: Lsn) {
        self.plans.remove(&table);
        self.partitions.entry(table).and_modify(|partitions| partitions.is_stale = true);
        if let Some(known) = self.planner.memory.current.get(table) {
            let description = Description { lineage: names.lineage, ..Description::clone(&known) };
            self.planner.memory.set(table, description, lsn);
        }
    }
}
