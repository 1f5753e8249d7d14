//! Follows the logged tables through DDL, and tells each log what it must know besides its rows.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use wal2cdc_core::Result;
use wal2cdc_core::encode::{Encoder, Io, Position};
use wal2cdc_core::history::{self, LogChange, LogEvents};
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{LoggedTable, LoggedTables, Settings};
use wal2cdc_core::plan::Plan;
use wal2cdc_core::schema_change::{CatalogReader, ChangeType, Notice, TableDefinition, Watch};

use super::schema_changes::HistoricCatalog;
use crate::pg::catalog::historic::{self, CatalogView, Replayed};
use crate::pg::catalog::{names, partitions};
use crate::pg::server::Server;

/// The logs' slot streams no transaction, so this knows one at a time.
#[derive(Default)]
pub struct LogWatch {
    watch: Watch,
    /// The logged tables that this transaction has changed, as they were last seen.
    definitions: FxHashMap<u32, TableDefinition>,
    /// The command before which each of them was last seen.
    seen_at: FxHashMap<u32, u32>,
    dropped: BTreeSet<u32>,
    /// The command after which replacements were last looked for.
    searched: u32,
    /// The logs for which this transaction has changed rows without saying which.
    untold: BTreeSet<u32>,
    /// The tables of the logs that wait for a replacement, by log. `None` until it is needed.
    retired: Option<FxHashMap<u32, u32>>,
    /// What is to be sent next, with the log that it is for.
    queue: Vec<(u32, LogChange)>,
    events: LogEvents,
}

impl LogWatch {
    /// Returns whether a log has passed to another table, which outdates the plans.
    pub fn before_row(
        &mut self,
        table: u32,
        at: Position,
        settings: &Settings,
        server: &Server,
    ) -> Result<bool> {
        let (now @ 1.., Some(logs)) = (historic::current_command(), &settings.logged_tables) else {
            return Ok(false);
        };
        let reader = CatalogReader { catalog: &HistoricCatalog(server), settings, host: server };
        let notices = self.watch.before_row(reader, table, now)?;
        self.follow(&notices, now, at, logs);
        Ok((!notices.is_empty() || self.searched != now) && self.find_replacements(now, at, logs))
    }

    /// Like [`LogWatch::before_row`], for the DDL that no row has followed.
    pub fn after_changes(
        &mut self,
        replayed: &Replayed,
        settings: &Settings,
        server: &Server,
    ) -> Result<bool> {
        let (now @ 1.., Some(logs)) = (historic::current_command(), &settings.logged_tables) else {
            return Ok(false);
        };
        let reader = CatalogReader { catalog: &HistoricCatalog(server), settings, host: server };
        let notices = self.watch.catch_up(reader, &replayed.touched_relations(0, &[]), now)?;
        self.follow(&notices, now, replayed.position(), logs);
        Ok(self.find_replacements(now, replayed.position(), logs))
    }

    fn follow(&mut self, notices: &[Notice], now: u32, at: Position, logs: &LoggedTables) {
        for notice in notices {
            let table = notice.table.oid;
            let Some(mut log) = logs.get(table) else { continue };
            let dropped = (notice.change == ChangeType::Drop).then(|| as_dropped(notice, now));
            let notice = dropped.as_ref().unwrap_or(notice);
            let before = self
                .definitions
                .insert(table, notice.table.clone())
                .or_else(|| CatalogView::before(0).definition(table));
            let since = self.seen_at.insert(table, now).unwrap_or(0);
            if at.lsn < log.start_lsn {
                continue;
            }
            let steps = steps(&log, table, since, now);
            let change = log.tracking.alter(before.as_ref().unwrap_or(&notice.table), &steps, notice);
            self.dropped.extend((notice.change == ChangeType::Drop).then_some(table));
            self.tell(table, log, change, logs);
        }
    }

    fn tell(&mut self, table: u32, log: LoggedTable, change: LogChange, logs: &LoggedTables) {
        let id = log.id;
        if change.tracking.is_some() {
            logs.replace(table, log);
            self.retired = None;
        }
        if change.op.is_some() || change.tracking.is_some() {
            self.queue.push((id, change));
        }
    }

    /// Passes each log whose table has been replaced on to the new one. Returns whether there was any.
    fn find_replacements(&mut self, now: u32, at: Position, logs: &LoggedTables) -> bool {
        self.searched = now;
        let mut tables: BTreeSet<_> = self.definitions.keys().copied().collect();
        tables.extend(self.retired(logs).values());
        let mut found = false;
        for table in tables {
            if let Some(mut log) = logs.get(table).filter(|log| at.lsn >= log.start_lsn)
                && let Some(old) = self
                    .definitions
                    .get(&table)
                    .cloned()
                    .or_else(|| CatalogView::before(now).definition(table))
                && let Some(new) =
                    self.replacement(&log, &old, now).filter(|new| !logs.contains_key(&new.oid))
            {
                // The new table may have been modelled on the old one, under the names of that moment.
                CatalogView::before(first_command(new.oid, now))
                    .definition(table)
                    .inspect(|then| log.tracking.learn(then));
                let steps = steps(&log, new.oid, 0, now);
                let change = log.tracking.pass_on(&old, &steps, &new);
                self.seen_at.insert(new.oid, now);
                self.tell(table, log, change, logs);
                self.definitions.insert(new.oid, new);
                found = true;
            }
        }
        found
    }

    /// The table to which this transaction has given the logged table's name. While the old one lives, only a rename
    /// counts: a table that is made under that name is a new one.
    fn replacement(&self, log: &LoggedTable, old: &TableDefinition, now: u32) -> Option<TableDefinition> {
        let is_dropped = self.dropped.contains(&old.oid);
        let took = |name: &TableName| {
            let new = CatalogView::before(now)
                .definition(names::relation_named(name)?)
                .filter(|new| new.oid != old.oid)?;
            let is_new = is_dropped && CatalogView::before(0).definition(new.oid).is_none();
            (is_new || first_name(new.oid, now).as_ref() != Some(name)).then_some(new)
        };
        let in_this_transaction =
            self.definitions.contains_key(&old.oid).then(|| CatalogView::before(0).definition(old.oid));
        if let Some(new) = in_this_transaction.flatten().and_then(|first| took(&first.name)) {
            return Some(new);
        }
        // Across transactions anyone could have taken the name.
        let [schema, table] = log.tracking.former_name.clone().filter(|_| log.tracking.is_retired)?;
        took(&TableName { schema, table })
            .filter(|new| is_dropped || partitions::owner(new.oid) == partitions::owner(old.oid))
    }

    fn retired(&mut self, logs: &LoggedTables) -> &FxHashMap<u32, u32> {
        self.retired
            .get_or_insert_with(|| logs.retired().iter().map(|log| (log.id, log.tracking.table)).collect())
    }

    /// Notes a row that is about to be encoded. Without its old key, nothing says which row an update or delete changed.
    pub fn note_row(&mut self, plan: &Plan, is_insert: bool, logs: &LoggedTables) {
        let Some(id) = history::log_of(plan) else { return };
        if let Some(&table) = self.retired(logs).get(&id)
            && let Some(mut log) = logs.get(table)
            && let Some(change) = log.tracking.note_use()
        {
            self.tell(table, log, change, logs);
        }
        if !is_insert && !plan.key_is_logged && self.untold.insert(id) {
            self.queue.push((id, LogChange::untold()));
        }
    }

    /// Forgets the transaction. No entry of it can be trusted that an untold change may have followed.
    pub fn end(&mut self) {
        let Self { untold, retired, mut queue, events, .. } = std::mem::take(self);
        queue.extend(untold.into_iter().map(|log| (log, LogChange::untold())));
        (self.retired, self.queue, self.events) = (retired, queue, events);
    }

    pub fn send(&mut self, at: Position, encoder: &mut Encoder, io: &mut Io) -> Result<()> {
        self.queue.drain(..).try_for_each(|(log, change)| self.events.send(log, &change, at, encoder, io))
    }
}

/// Each set of columns that a table has had between two commands, if the log has exclusions to follow through them.
/// No version of a column's catalog row comes back, so bisection finds them.
fn steps(log: &LoggedTable, table: u32, mut since: u32, now: u32) -> Vec<TableDefinition> {
    let definition = |command| CatalogView::before(command).definition(table);
    let columns = |command| definition(command).map(|definition| definition.columns);
    let mut steps = Vec::new();
    while log.tracking.has_exclusions() && since < now {
        steps.extend(definition(since));
        let known = columns(since);
        since = first_where(now, |command| command > since && columns(command) != known);
    }
    steps
}

/// The first command up to `now` for which a test holds that stays true once it is.
fn first_where(now: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let (mut fails_below, mut holds_at) = (0, now);
    while fails_below < holds_at {
        let middle = fails_below.midpoint(holds_at);
        if holds(middle) { holds_at = middle } else { fails_below = middle + 1 }
    }
    holds_at
}

/// The first command of the transaction that could see a table which exists now.
fn first_command(table: u32, now: u32) -> u32 {
    first_where(now, |command| CatalogView::before(command).definition(table).is_some())
}

/// The name that a table had when the transaction began, or made it.
fn first_name(table: u32, now: u32) -> Option<TableName> {
    Some(CatalogView::before(first_command(table, now)).definition(table)?.name)
}

/// A drop's notice with the columns that the table had last, which the same transaction may have renamed.
fn as_dropped(notice: &Notice, now: u32) -> Notice {
    let definition = |command| CatalogView::before(command).definition(notice.table.oid);
    let last = first_where(now, |command| definition(command).is_none()).checked_sub(1).and_then(definition);
    let columns = last.map_or_else(|| notice.table.columns.clone(), |last| last.columns);
    Notice { table: TableDefinition { columns, ..notice.table.clone() }, ..notice.clone() }
}
