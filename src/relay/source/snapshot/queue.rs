//! The tables that are left under one snapshot, shared by the threads that read them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::MOMENT;
use super::table::{SnapshotTable, TableCursor};
use crate::error::Error;
use crate::lsn::Lsn;
use crate::stop::StopHandle;

/// The memory for long records, of which a thread holds several at once. It limits the threads on a wide table.
const RECORD_MEMORY: u64 = 48 << 20;
const RECORDS_PER_THREAD: u64 = 12;
/// The parts that are under way at a kill are sent again. Together they should be this fraction of the load.
const PARTS_PER_THREAD: u64 = 100;
const MIN_ROWS: u64 = 400;
const MAX_ROWS: u64 = 50_000;

/// A table that was truncated, rewritten, renamed or replaced after the snapshot was taken.
pub struct Overtaken {
    pub table: Arc<SnapshotTable>,
    pub cause: Error,
}

pub struct WorkQueue {
    /// The snapshot's position.
    pub lsn: Lsn,
    threads: u64,
    estimated_rows: u64,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    cursors: VecDeque<TableCursor>,
    /// The cursors that threads have taken to cut a part off.
    lent: usize,
    rows_read: u64,
    overtaken: Vec<Overtaken>,
}

impl WorkQueue {
    pub fn new(cursors: VecDeque<TableCursor>, lsn: Lsn, threads: usize) -> Self {
        Self {
            lsn,
            threads: threads as u64,
            estimated_rows: cursors.iter().map(|cursor| cursor.table.rows).sum(),
            state: Mutex::new(State { cursors, lent: 0, rows_read: 0, overtaken: Vec::new() }),
            changed: Condvar::new(),
        }
    }

    /// Lends the first table that is narrow enough for the thread of this number. `None` when none is left.
    ///
    /// Only thread 0 gets one before `is_open`.
    pub fn take(&self, thread: usize, is_open: impl Fn() -> bool, abort: &StopHandle) -> Option<TableCursor> {
        let fits = |cursor: &TableCursor| {
            cursor.table.width() * RECORDS_PER_THREAD * (thread as u64 + 1) <= RECORD_MEMORY
        };
        let mut state = self.state();
        while !abort.is_requested() && (state.lent > 0 || !state.cursors.is_empty()) {
            if (thread == 0 || is_open())
                && let Some(at) = state.cursors.iter().position(|cursor| thread == 0 || fits(cursor))
            {
                state.lent += 1;
                return state.cursors.remove(at);
            }
            state = self.changed.wait_timeout(state, MOMENT).unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }

    /// Ends a loan, with what is left of the table.
    pub fn give_back(&self, rest: Option<TableCursor>) {
        let mut state = self.state();
        state.lent -= 1;
        if let Some(rest) = rest.filter(|rest| !state.is_overtaken(&rest.table)) {
            state.cursors.push_front(rest);
        }
        self.changed.notify_all();
    }

    /// The most rows that a part should have.
    pub fn part_rows(&self) -> u64 {
        let rows = self.estimated_rows.max(self.state().rows_read);
        (rows / (PARTS_PER_THREAD * self.threads)).clamp(MIN_ROWS, MAX_ROWS)
    }

    pub fn note_read(&self, rows: u64) {
        self.state().rows_read += rows;
    }

    /// Gives a table up for this snapshot.
    pub fn note_overtaken(&self, table: &Arc<SnapshotTable>, cause: Error) {
        let mut state = self.state();
        if !state.is_overtaken(table) {
            state.cursors.retain(|cursor| cursor.table.oid() != table.oid());
            state.overtaken.push(Overtaken { table: Arc::clone(table), cause });
        }
    }

    pub fn into_overtaken(self) -> Vec<Overtaken> {
        std::mem::take(&mut self.state().overtaken)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_overtaken(&self, table: &SnapshotTable) -> bool {
        self.overtaken.iter().any(|overtaken| overtaken.table.oid() == table.oid())
    }
}
