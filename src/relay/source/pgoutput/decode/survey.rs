//! Describes tables before they change, so that the memory has them if they are later renamed, detached or dropped.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use wal2cdc_core::capture::Decision;

use super::catalog::{Catalog, CatalogSnapshot, TableFacts};
use super::context::Context;
use super::describe::{Routing, Sources};
use super::host::refused;
use super::memory::{Description, Lineage, Memory};
use super::schema_changes::Outline;
use crate::error::Result;
use crate::lsn::Lsn;

const INTERVAL: Duration = Duration::from_secs(60);

pub struct Survey {
    ran_at: Option<Instant>,
    /// Whether it is due before its time.
    pub is_wanted: bool,
    /// Whether the remembered tables are to be looked at again, since the options are new.
    has_new_options: bool,
    /// The tables that were found not to be captured.
    passed: HashSet<u32>,
    /// The tables' versions at the last run, if there are rules to keep on their columns.
    versions: HashMap<u32, u64>,
    /// The tables that are gone, with a position after their last change.
    gone: HashMap<u32, Lsn>,
}

impl Survey {
    pub fn new(has_new_options: bool) -> Self {
        Self {
            ran_at: None,
            is_wanted: false,
            has_new_options,
            passed: HashSet::new(),
            versions: HashMap::new(),
            gone: HashMap::new(),
        }
    }

    pub fn is_due(&self) -> bool {
        self.is_wanted || self.ran_at.is_none_or(|at| at.elapsed() >= INTERVAL)
    }

    /// Remembers the new tables, and the names of hidden columns. Forgets and returns the dropped ones whose changes lie before `reached`.
    pub fn run(
        &mut self,
        catalog: &mut Catalog,
        snapshot: &CatalogSnapshot,
        reached: Lsn,
        memory: &mut Memory,
        context: &Context,
    ) -> Result<Vec<u32>> {
        let (mut existing, mut due) = (HashSet::new(), Vec::new());
        let versions = if context.settings.has_column_rules() { catalog.versions()? } else { HashMap::new() };
        for table in catalog.list_tables()? {
            existing.insert(table.oid);
            let is_known = memory.current.get(table.oid).is_some();
            let is_new = !is_known && !self.passed.contains(&table.oid);
            let is_altered = versions.get(&table.oid) != self.versions.get(&table.oid);
            let is_listed = || context.settings.captures(&table.name, None, &context.host).map_err(refused);
            if (is_new || is_altered || self.has_new_options)
                && (is_known || table.has_parent || table.is_parent || is_listed()?)
            {
                due.push((!is_known, !table.is_parent, table.oid));
            }
        }
        // Tables take rules from known ones and from parents, so those come first.
        due.sort_unstable();
        let due: Vec<_> = due.into_iter().map(|(.., table)| table).collect();
        for batch in due.chunks(Catalog::BATCH) {
            let mut found = catalog.tables(batch, &context.query())?;
            found.sort_by_key(|facts| batch.iter().position(|table| *table == facts.oid));
            for facts in found {
                // What the decoder has remembered since the stored position must not be stored before its time.
                let is_ahead = self.ran_at.is_some() && memory.current.get(facts.oid).is_some();
                let from = Lsn(if is_ahead { reached.0.saturating_sub(1) } else { 0 });
                match self.describe(&facts, catalog, snapshot, memory, context)? {
                    Some(description) => memory.set(facts.oid, description, from),
                    None => drop(self.passed.insert(facts.oid)),
                }
            }
        }
        memory.current.mark_complete();
        self.versions = versions;
        self.passed.retain(|table| existing.contains(table));
        self.gone.retain(|table, _| !existing.contains(table));
        for table in memory.current.tables().into_iter().filter(|table| !existing.contains(table)) {
            self.gone.entry(table).or_insert(snapshot.lsn);
        }
        let forgotten: Vec<_> =
            self.gone.extract_if(|_, lsn| *lsn <= reached).map(|(table, _)| table).collect();
        forgotten.iter().for_each(|&table| memory.forget(table, reached));
        (self.ran_at, self.is_wanted, self.has_new_options) = (Some(Instant::now()), false, false);
        Ok(forgotten)
    }

    /// `None` for a table that is not captured, unless others may take rules from it.
    fn describe(
        &self,
        facts: &TableFacts,
        catalog: &mut Catalog,
        snapshot: &CatalogSnapshot,
        memory: &Memory,
        context: &Context,
    ) -> Result<Option<Description>> {
        let remembered = memory.current.get(facts.oid);
        let may_lend_rules = context.settings.has_column_rules() && (facts.is_parent || remembered.is_some());
        let (level, is_captured) =
            match Lineage::of(facts).decide(&facts.name, Some(facts), Routing::Listed, context)? {
                Decision::Captured(route) => (route.level, true),
                // The lists may name its partitions.
                Decision::Filtered(route) if facts.is_partitioned => (route.level, true),
                _ if may_lend_rules => (0, false),
                _ => return Ok(None),
            };
        let relation = facts.relation(level);
        let mut sources = Sources::new(context, &relation, Some(facts), level, remembered.as_deref(), None);
        sources.borrow_names(catalog, &memory.current)?;
        let today = sources.description()?;
        let mut description = match remembered.as_deref() {
            Some(remembered) => Description {
                hidden: today.hidden.clone(),
                later_names: today.later_names.clone(),
                is_hiding_parent: today.is_hiding_parent,
                ..remembered.clone()
            },
            None if !is_captured && !today.is_hiding_parent => return Ok(None),
            None => Description { since: Some(snapshot.xmax), ..today.clone() },
        };
        // A table that turns up later has no outline, and so is announced with its first row.
        if !context.settings.schema_changes {
            (description.checksum, description.outline) = (None, None);
        } else if self.has_new_options && is_captured && level == 0 && description.checksum.is_none() {
            Outline::of(&sources, &today, None).remember(&mut description);
        }
        Ok(Some(description))
    }
}
