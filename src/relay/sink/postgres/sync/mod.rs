//! Makes the copy's tables what a snapshot of the source shows, at the place in the stream where it belongs.
//!
//! It goes in steps, each of which is whole or undone: first the names, types and columns, and then each table's rows.

mod step;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use self::step::{SyncStep, is_settled};
use super::Ddl;
use super::hiding::{self, Rules};
use super::rows::Reading;
use super::schema::locks::lock_together;
use super::schema::types;
use super::session::{attempt, of_copy};
use super::sink::{Ahead, Open};
use super::state::{CopiedTable, SCHEMA};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::{Connection, Visibility};
use crate::source::SourceConfig;
use crate::source::definitions::{self, CatalogTable, Members, TableDefinition, Types};
use crate::source::tables::CapturedTable;
use crate::stop::StopHandle;

/// The source's tables under one snapshot.
pub struct Cut {
    pub visibility: Visibility,
    /// All that it shows committed before this.
    pub until: Lsn,
    pub members: Members,
    tables: BTreeMap<u32, TableDefinition>,
    types: Types,
    /// The copy's tables that the source still has, but does not capture.
    left: BTreeMap<u32, CatalogTable>,
    ignored: Vec<u32>,
    stream: StreamFacts,
}

/// What a sync must know of the stream.
#[derive(Clone)]
pub struct StreamFacts {
    pub is_pgoutput: bool,
    rules: Rules,
}

impl StreamFacts {
    pub fn new(config: &SourceConfig, is_pgoutput: bool) -> Result<Self> {
        Ok(Self { is_pgoutput, rules: Rules::of(config)? })
    }

    /// Whether it tells of each rewrite. Otherwise a table whose file has changed is compared.
    pub fn shows_rewrites(&self) -> bool {
        !self.is_pgoutput
    }
}

/// How much of a table's rows a sync sees to.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Rows,
    /// The table is made or taken as it is, and gets only the stream's changes.
    NoRows,
}

impl Open {
    /// Describes the captured tables under the snapshot of a connection's transaction.
    pub fn describe(
        &self,
        source: &mut Connection,
        captured: Vec<CapturedTable>,
        (visibility, until): (Visibility, Lsn),
        stream: StreamFacts,
    ) -> Result<Cut> {
        let mut members = definitions::group(captured);
        let ignored = members
            .extract_if(.., |_, members| members[0].event_name.schema == SCHEMA)
            .map(|(oid, _)| oid)
            .collect();
        let mut tables = definitions::describe(source, &members)?;
        let unlisted: Vec<_> = self
            .state
            .tables
            .keys()
            .copied()
            .filter(|oid| self.state.live(*oid).is_some() && !tables.contains_key(oid))
            .collect();
        // The plugin lists the tables as they are by now, and so misses one that a later migration has taken away.
        if !stream.is_pgoutput && !unlisted.is_empty() {
            let names: Vec<_> =
                unlisted.iter().map(|oid| self.state.tables[oid].definition.name.clone()).collect();
            definitions::check_still_named(source, &unlisted, &names)?;
        }
        let mut left = CatalogTable::read(source, unlisted)?;
        // A table that has lost its last partition is listed no more, but still has to lose its rows.
        for (oid, _) in left.extract_if(.., |_, table| table.is_hollow) {
            tables.insert(
                oid,
                TableDefinition { members: BTreeMap::new(), ..self.state.tables[&oid].definition.clone() },
            );
            members.insert(oid, Vec::new());
        }
        let types =
            definitions::describe_types(source, tables.values().flat_map(TableDefinition::type_oids))?;
        Ok(Cut { visibility, until, members, tables, types, left, ignored, stream })
    }

    /// Follows the names, types and columns. Gives the tables that are due or new, whose rows are still to be seen to.
    pub fn follow(&mut self, cut: &Cut, source: &mut Connection, stop: &StopHandle) -> Result<Vec<u32>> {
        self.write_all()?;
        self.ignored = cut.ignored.iter().copied().collect();
        let is_same = |(oid, table): (&u32, &TableDefinition)| {
            self.state.live(*oid).is_some_and(|entry| is_settled(entry, table, cut))
        };
        let is_unchanged = cut.tables.iter().all(is_same)
            && cut.tables.len() == self.state.tables.values().filter(|entry| !entry.is_retired).count()
            && cut.types.iter().all(|(oid, new)| self.state.types.get(oid) == Some(new));
        if !is_unchanged {
            self.check_still_hidden(cut)?;
            if !self.is_rehearsal {
                types::add_labels(&self.config, &mut self.session, &self.state.types, &cut.types)?;
            }
            // A step that has failed has let go of its locks.
            self.locked.clear();
            let (due, locked) = (self.due.clone(), self.begin_ddl(self.in_need_of_ddl(cut)));
            let follow = |step: &mut SyncStep| {
                lock_together(step.copy, &locked)?;
                step.follow(cut, source, &due)
            };
            for table in self.step(cut, stop, follow)? {
                self.make_due(table, "a migration may have changed its rows");
            }
        }
        self.due.retain(|table| cut.tables.contains_key(table));
        let pending =
            cut.tables.keys().filter(|table| self.due.contains(table) || self.state.live(**table).is_none());
        Ok(pending.copied().collect())
    }

    /// Lists the copy's tables that are to be dropped, renamed or altered, also for the sake of a successor.
    fn in_need_of_ddl(&self, cut: &Cut) -> Vec<u32> {
        let new = cut.tables.values().filter(|table| !self.state.tables.contains_key(&table.oid));
        let successors: HashMap<_, _> = new.map(|table| ((&table.schema, &table.name), table)).collect();
        let needs_ddl = |entry: &&CopiedTable| {
            let old = &entry.definition;
            match cut.tables.get(&old.oid).or_else(|| successors.get(&(&old.schema, &old.name)).copied()) {
                Some(new) => !old.is_declared_like(new),
                None => self.config.ddl == Ddl::All && !entry.is_retired,
            }
        };
        self.state.tables.values().filter(needs_ddl).map(|entry| entry.definition.oid).collect()
    }

    /// Whether the copy follows a table under the name that this one's rows have.
    pub fn has_predecessor(&self, table: &CapturedTable) -> bool {
        let mut live = self.state.tables.values().filter(|entry| !entry.is_retired);
        live.any(|entry| entry.definition.table_name() == table.event_name)
    }

    pub fn follows(&self, table: &CapturedTable) -> bool {
        table.relation.as_ref().is_some_and(|relation| self.state.live(relation.owner).is_some())
    }

    fn check_still_hidden(&self, cut: &Cut) -> Result<()> {
        let is_new = |table: &&TableDefinition| !self.state.tables.contains_key(&table.oid);
        let added: Vec<_> = cut.tables.values().filter(is_new).collect();
        for old in self.state.tables.values().filter(|old| !old.definition.hidden.is_empty()) {
            let successor = || added.iter().copied().find(|new| new.name == old.definition.name);
            let parts =
                old.definition.members.keys().filter(|oid| **oid != old.definition.oid && !old.is_retired);
            let detached = parts.filter_map(|oid| cut.tables.get(oid));
            for new in cut.tables.get(&old.definition.oid).or_else(successor).into_iter().chain(detached) {
                hiding::check(old, new, &cut.stream.rules)?;
            }
        }
        Ok(())
    }

    /// Makes a table if it is new, and makes its rows the source's. Gives the number that it has written or deleted.
    pub fn sync_table(
        &mut self,
        cut: &Cut,
        table: u32,
        extent: Extent,
        source: &mut Reading,
        stop: &StopHandle,
    ) -> Result<u64> {
        let rows = self.step(cut, stop, |step| step.sync_table(cut, table, extent, source))?;
        self.due.remove(&table);
        if extent == Extent::Rows {
            if self.ahead.last().is_none_or(|ahead| ahead.until != cut.until) {
                self.ahead.push(Ahead {
                    visibility: cut.visibility.clone(),
                    until: cut.until,
                    tables: BTreeSet::new(),
                });
            }
            self.ahead.last_mut().into_iter().for_each(|ahead| ahead.tables.extend([table]));
        }
        Ok(rows)
    }

    /// Runs one step, whose waits end at a stop.
    fn step<T>(
        &mut self,
        cut: &Cut,
        stop: &StopHandle,
        work: impl FnOnce(&mut SyncStep) -> Result<T>,
    ) -> Result<T> {
        self.tables.clear();
        self.batch.forget_mappings();
        let (abort, state, ddl) = (self.session.abort.clone(), &mut self.state, self.config.ddl);
        let connection = self.session.transaction()?;
        connection.interrupt_on(stop);
        let done = attempt(connection, |copy| work(&mut SyncStep { copy, state, ddl, stream: &cut.stream }));
        let done =
            done.and_then(
                |done| if done.is_ok() { Ok(done) } else { self.state.reread(connection).map(|()| done) },
            );
        connection.interrupt_on(&abort);
        done.inspect_err(|_| self.session.abandon()).map_err(of_copy)?
    }
}

impl Cut {
    pub fn name(&self, table: u32) -> String {
        self.tables[&table].table_name().quoted()
    }
}
