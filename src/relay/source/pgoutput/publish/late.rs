//! Finds the captured tables that joined a publication after the slot began, and so have changes that were not sent.
//!
//! A publication's entry tells which transaction made it, whoever ran that. So one transaction id, stored with the
//! position, says which entries have been dealt with.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::catalog::{Publication, Table};
use super::plan::Change;
use super::survey::PublicationSurvey;
use crate::error::Result;
use crate::postgres::{Connection, Mode};
use crate::source::SourceConfig;

/// How far the stored mark may fall behind while no table joins. Each move changes the stored position.
const MAX_MARK_LAG: u64 = 1 << 20;

/// The late tables on their way from the thread that finds them to the backfills. Clones share them.
#[derive(Clone, Default)]
pub struct LateTables(Arc<Mutex<Handover>>);

#[derive(Default)]
pub struct Handover {
    tables: Vec<u32>,
    offered: u64,
    /// The tables that joined before this transaction have been taken.
    pub taken: u64,
}

impl LateTables {
    /// Adds a table whose changes the decoder has passed over.
    pub fn add(&self, table: u32) {
        self.lock().tables.push(table);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Handover> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handover {
    pub fn starting_at(mark: u64) -> Self {
        Self { tables: Vec::new(), offered: mark, taken: mark }
    }

    pub fn offer(&mut self, joined: Joined) {
        self.tables.extend(joined.tables);
        self.offered = joined.before;
        if self.tables.is_empty() && self.offered > self.taken + MAX_MARK_LAG {
            self.taken = self.offered;
        }
    }

    fn take(&mut self) -> Vec<u32> {
        if !self.tables.is_empty() {
            self.taken = self.offered;
        }
        std::mem::take(&mut self.tables)
    }
}

impl SourceConfig {
    /// Takes the oids of the tables that need a backfill because they were published late.
    ///
    /// The next position that is stored counts them as dealt with, so it must hold their backfills too.
    pub fn take_late_tables(&self) -> Vec<u32> {
        self.pgoutput.late_tables.lock().take()
    }

    /// Whether each table whose changes have been left out so far has been published since, and found to be late.
    pub fn has_all_late_tables(&self) -> Result<bool> {
        let survey = PublicationSurvey::take(self, &mut Connection::open(&self.database, Mode::Sql)?)?;
        let recent = self.pgoutput.late_tables.lock().offered..survey.catalog.next_xid;
        let publications = survey.publications();
        let mut entries = publications.iter().flat_map(|publication| publication.entries.values());
        Ok(!entries.any(|entry| recent.contains(&entry.xid))
            && !survey.plan.changes.iter().any(Change::is_allowed))
    }
}

/// The tables that joined before a transaction, and after those found earlier.
pub struct Joined {
    pub tables: Vec<u32>,
    before: u64,
    /// A transaction before this one may have written rows before its table joined, and commit them later.
    writers_before: u64,
}

/// Follows the publications' entries from one survey to the next.
pub struct JoinWatch {
    since: u64,
    /// The entries that are known to be old. Their ids would look new again after a wraparound.
    settled: BTreeSet<u32>,
    waiting: Option<Joined>,
}

impl JoinWatch {
    pub fn new(since: u64) -> Self {
        Self { since, settled: BTreeSet::new(), waiting: None }
    }

    /// Gives the tables that have joined, once a backfill would see every row that the stream lacks.
    pub fn advance(&mut self, survey: &PublicationSurvey) -> Option<Joined> {
        let joined = self.waiting.take().unwrap_or_else(|| self.look(survey));
        if joined.tables.is_empty() || survey.catalog.oldest_xid >= joined.writers_before {
            return Some(joined);
        }
        self.waiting = Some(joined);
        None
    }

    fn look(&mut self, survey: &PublicationSurvey) -> Joined {
        let (catalog, publications) = (&survey.catalog, survey.publications());
        let before = catalog.oldest_xid.max(self.since);
        let joined_one = |table: &Table, publication: &Publication| {
            let at_level = |level: &Table| match publication.entries.get(&level.oid) {
                _ if publication.has_unlisted(level) => Some(0),
                entry => entry.map(|entry| if self.settled.contains(&entry.oid) { 0 } else { entry.xid }),
            };
            catalog.partition_lineage(table).filter_map(at_level).min()
        };
        let is_late = |table: &&Table| {
            let joined = |needs_identity: bool| {
                let kind = publications.iter().filter(|it| it.needs_identity() == needs_identity);
                kind.filter_map(|publication| joined_one(table, publication)).min()
            };
            joined(true).or_else(|| joined(false)).is_some_and(|xid| (self.since..before).contains(&xid))
        };
        let tables = survey.captured().filter(is_late).map(|table| table.oid).collect();
        let entries = publications.iter().flat_map(|publication| publication.entries.values());
        let is_recent = |xid| (before..catalog.next_xid).contains(&xid);
        let settled = entries.filter(|entry| self.settled.contains(&entry.oid) || !is_recent(entry.xid));
        self.settled = settled.map(|entry| entry.oid).collect();
        self.since = before;
        Joined { tables, before, writers_before: catalog.next_xid }
    }
}
