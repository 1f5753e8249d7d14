//! A thread that reads parts over a connection of its own.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{SendTimeoutError, Sender};
use wal2cdc_core::snapshot::{ENDINGS, Neighbour};

use super::MOMENT;
use super::merge::{PartEnd, RowOrigin, WorkerMessage};
use super::outlet::Outlet;
use super::queue::WorkQueue;
use super::state::{LoadState, ORDINAL_BLOCK};
use super::table::{Range, SnapshotTable};
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::lsn::Lsn;
use crate::postgres::{Connection, Database};
use crate::source::SourceConfig;
use crate::source::tables::{Marks, Part, TableReader, is_overtaken, sql_name};
use crate::stop::StopHandle;

/// Keeps each part to its own rows. It also gives way before a migration would find itself in a deadlock with us.
const SETTINGS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; \
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL lock_timeout = '500ms'";
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What all threads of a load have in common.
pub struct SharedLoad {
    pub database: Database,
    pub threads: usize,
    pub reader: Arc<dyn TableReader>,
    pub abort: StopHandle,
    pub spool_warning: Once,
    messages: Sender<WorkerMessage>,
    failure: OnceLock<Error>,
    /// Where the next block of ordinals starts.
    next_block: AtomicU64,
    /// Whether the load's first record is on its way. Until then only one thread reads.
    has_begun: AtomicBool,
    /// The names in the events that are on their way.
    begun_tables: Mutex<HashSet<String>>,
}

pub fn aborted() -> Error {
    Error::transient("the snapshot was broken off")
}

impl SharedLoad {
    pub fn new(
        config: &SourceConfig,
        reader: Arc<dyn TableReader>,
        messages: Sender<WorkerMessage>,
        abort: &StopHandle,
        state: &LoadState,
    ) -> Self {
        Self {
            database: config.database.clone(),
            threads: config.snapshot.threads,
            reader,
            abort: abort.clone(),
            spool_warning: Once::new(),
            messages,
            failure: OnceLock::new(),
            next_block: AtomicU64::new(state.reserved),
            has_begun: AtomicBool::new(state.rows > 0),
            begun_tables: Mutex::default(),
        }
    }

    /// Gives the message back if the sink has not taken it by the deadline.
    fn send(&self, mut message: WorkerMessage, deadline: Option<Instant>) -> Result<Option<WorkerMessage>> {
        while !self.abort.is_requested() {
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            match self.messages.send_timeout(message, if is_late { Duration::ZERO } else { MOMENT }) {
                Ok(()) => return Ok(None),
                Err(SendTimeoutError::Timeout(unsent)) if is_late => return Ok(Some(unsent)),
                Err(SendTimeoutError::Timeout(unsent)) => message = unsent,
                Err(SendTimeoutError::Disconnected(_)) => break,
            }
        }
        Err(aborted())
    }

    /// Gives the lines back if the sink has not taken them by the deadline.
    pub fn send_lines(
        &self,
        origin: &RowOrigin,
        lines: Vec<u8>,
        deadline: Option<Instant>,
    ) -> Result<Option<Vec<u8>>> {
        if let Some(WorkerMessage::Lines(_, unsent)) =
            self.send(WorkerMessage::Lines(origin.clone(), lines), deadline)?
        {
            return Ok(Some(unsent));
        }
        self.note_begun(&origin.table);
        Ok(None)
    }

    /// Ends all threads. The first error is the load's.
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.abort.stop();
    }

    /// Sends the last message. It may wait for the sink, so the connections must be closed.
    pub fn finish(self, outcome: Result<()>) {
        let failure = self.failure.into_inner().or(outcome.err());
        let _ = self.messages.send(failure.map_or(WorkerMessage::Finished, WorkerMessage::Failed));
    }

    pub fn note_begun(&self, table: &SnapshotTable) {
        self.begun_tables().insert(sql_name(&table.captured.event_name));
        self.has_begun.store(true, SeqCst);
    }

    /// What precedes the first row of a table's next part.
    fn before(&self, table: &SnapshotTable) -> Neighbour {
        if !self.has_begun.load(SeqCst) {
            Neighbour::Nothing
        } else if self.begun_tables().contains(&sql_name(&table.captured.event_name)) {
            Neighbour::SameTable
        } else {
            Neighbour::OtherTable
        }
    }

    fn begun_tables(&self) -> MutexGuard<'_, HashSet<String>> {
        self.begun_tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Worker<'a> {
    shared: &'a SharedLoad,
    pub connection: Connection,
    /// Counts the threads from 0.
    number: usize,
    /// The last ordinal that it has used, and the last that it may use.
    ordinal: u64,
    reserved: u64,
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a SharedLoad, connection: Connection, number: usize) -> Self {
        let ordinal = shared.next_block.fetch_add(ORDINAL_BLOCK, SeqCst);
        Self { shared, connection, number, ordinal, reserved: ordinal + ORDINAL_BLOCK }
    }

    /// Reads parts until the queue is empty. It locks one table at a time, and only for one part.
    pub fn work(&mut self, queue: &WorkQueue) -> Result<()> {
        let shared = self.shared;
        self.connection.execute(&format!("{SETTINGS}; SAVEPOINT part"))?;
        while let Some(mut cursor) = queue.take(self.number, || shared.has_begun.load(SeqCst), &shared.abort)
        {
            let table = Arc::clone(&cursor.table);
            let range = self
                .persist(queue, &table, |worker| cursor.advance(&mut worker.connection, queue.part_rows()))?;
            queue.give_back(range.as_ref().is_some_and(|range| !range.is_last).then_some(cursor));
            if let Some(range) = range {
                let read = |worker: &mut Self| worker.read(&range, queue.lsn, "ROLLBACK TO part");
                queue.note_read(self.persist(queue, &table, read)?.unwrap_or(0));
            }
        }
        if shared.abort.is_requested() { Err(aborted()) } else { Ok(()) }
    }

    /// Tries again while the table is locked. `None` if it has been overtaken.
    fn persist<T>(
        &mut self,
        queue: &WorkQueue,
        table: &Arc<SnapshotTable>,
        mut attempt: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let (ordinal, mut pause) = (self.ordinal, MOMENT);
        loop {
            let error = match attempt(self) {
                Ok(done) => return Ok(Some(done)),
                Err(error) if is_overtaken(&error) || error.has_sqlstate(LOCK_NOT_AVAILABLE) => error,
                Err(error) => return Err(error),
            };
            self.connection.execute("ROLLBACK TO part")?;
            if is_overtaken(&error) || self.ordinal != ordinal {
                queue.note_overtaken(table, error);
                return Ok(None);
            }
            self.shared.abort.sleep(pause);
            if self.shared.abort.is_requested() {
                return Err(aborted());
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Reads a part, and unlocks its table with the statement `release`. Gives the number of rows.
    pub fn read(&mut self, range: &Range, lsn: Lsn, release: &str) -> Result<u64> {
        let (shared, table) = (self.shared, &range.table);
        let part = Part {
            table: table.captured.clone(),
            filter: range.filter.clone(),
            marks: Marks::Snapshot { before: shared.before(table), lsn },
            commit_lsn: Lsn(0),
            ordinal: self.ordinal,
            checks_fingerprint: false,
        };
        let origin = RowOrigin { table: Arc::clone(table), reserved: self.reserved };
        let mut outlet = Outlet::new(shared, &origin, range.is_bounded());
        let read = shared.reader.read(&mut self.connection, &part, &mut |lines| outlet.add(&lines));
        self.ordinal += outlet.line_count;
        let rows = read?;
        self.connection.execute(release)?;
        range.note_bytes(outlet.bytes);

        let endings = outlet.finish()?;
        let has_rows = endings.is_some();
        let end = PartEnd { number: range.number, is_last: range.is_last, progress: range.progress.clone() };
        shared.send(WorkerMessage::End(origin, end, endings), None)?;
        if has_rows {
            self.ordinal -= ENDINGS.len() as u64 - 1;
            shared.note_begun(table);
        }
        Ok(rows)
    }
}
