//! The captured tables' rows at one position of the stream: a first load.
//!
//! Each `table` is cut into parts, which a `queue` hands to the threads of `worker`. Their records pass an `outlet`
//! each, and `merge` makes one sequence of them and keeps the `state`. `rounds` reads again, under a later snapshot
//! with its own `cut`, the tables that a migration has overtaken.

mod cut;
#[cfg(test)]
pub mod in_memory;
mod merge;
mod outlet;
mod queue;
mod rounds;
mod state;
mod table;
mod whole;
mod worker;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};

pub use self::cut::SnapshotCut;
use self::merge::{Merge, WorkerMessage};
use self::rounds::Rounds;
pub use self::state::LoadState;
use self::whole::WholeSnapshot;
use self::worker::SharedLoad;
use super::SourceConfig;
use super::tables::{CapturedTable, TableReader};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::{Connection, ExportedSnapshot};
use crate::settings::Document;
use crate::stop::StopHandle;

/// More would take memory and gain nothing, since one thread feeds the sink.
const MAX_THREADS: u64 = 32;
/// The longest that a thread waits before it looks whether to go on.
const MOMENT: Duration = Duration::from_millis(50);
/// The time that the threads get to close their connections.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// The first load's settings.
#[derive(Clone)]
pub struct SnapshotConfig {
    threads: usize,
}

impl SnapshotConfig {
    pub(crate) fn take(document: &mut Document) -> Result<Self> {
        let threads = document.number("snapshot.max.threads", 0..=u32::MAX.into())?.unwrap_or(1);
        Ok(Self { threads: threads.clamp(1, MAX_THREADS) as usize })
    }
}

/// The captured tables' rows at one position of the stream.
pub trait Snapshot {
    /// Gives that position. The rows show exactly the transactions that committed before it.
    fn lsn(&self) -> Lsn;

    /// Drops from `state` what no longer holds, and guesses the number of rows that are left.
    fn plan(&mut self, state: &mut LoadState) -> Result<u64>;

    /// Gives the next step, and notes in `state` what the earlier ones have finished. `None` after the last.
    fn next(&mut self, state: &mut LoadState) -> Result<Option<Step>>;

    /// Lists the tables that have been sent whole under a later snapshot, with their names of that time.
    fn read_again(&self) -> &[CapturedTable] {
        &[]
    }
}

/// What a first load needs done next.
#[derive(Debug)]
pub enum Step {
    /// Send these records, a line each. There are none if none came within a moment.
    Send(Vec<u8>),
    /// Store the state before anything more is sent.
    Store,
    /// The state has advanced, and is worth storing.
    Advanced,
    /// Send the stream's transactions that this sees. The rows that follow show them.
    Stream(Arc<SnapshotCut>),
}

/// Takes over a snapshot that a slot has exported. The exporting connection is free again afterwards.
pub(super) fn import(
    config: &SourceConfig,
    exported: &ExportedSnapshot,
    reader: Arc<dyn TableReader>,
    stop: &StopHandle,
) -> Result<Box<dyn Snapshot>> {
    let (mut connection, lsn) = (exported.import(&config.database)?, exported.lsn);
    connection.interrupt_on(stop);
    if let Some(query) = reader.whole_snapshot() {
        return Ok(Box::new(WholeSnapshot::new(config, connection, lsn, query)));
    }
    Ok(Box::new(PartedSnapshot {
        config: config.clone(),
        reader,
        lsn,
        connection: Some(connection),
        rounds: None,
        messages: bounded(0).1,
        merge: Merge::new(config.snapshot.threads > 1),
        abort: StopHandle::default(),
    }))
}

struct PartedSnapshot {
    config: SourceConfig,
    reader: Arc<dyn TableReader>,
    lsn: Lsn,
    /// Until the load is planned.
    connection: Option<Connection>,
    /// From then until its first step. No table is locked while the stream catches up.
    rounds: Option<Rounds>,
    messages: Receiver<WorkerMessage>,
    merge: Merge,
    /// Ends the threads.
    abort: StopHandle,
}

fn broke_off() -> Error {
    Error::fatal("the threads that read the snapshot have ended before it was finished")
}

impl Snapshot for PartedSnapshot {
    fn lsn(&self) -> Lsn {
        self.lsn
    }

    fn plan(&mut self, state: &mut LoadState) -> Result<u64> {
        let mut connection = self.connection.take().ok_or_else(broke_off)?;
        let listed = self.reader.snapshot_tables(&mut connection)?;
        let tables = table::measure(&mut connection, listed, None)?;
        state.keep_valid(tables.iter().map(|table| (table.oid(), table.version)));
        let left = tables.iter().filter(|table| !state.is_done(table.oid()));
        let sent = |oid| state.progress(oid).map_or(0, |progress| progress.rows);
        let rows: u64 = left.map(|table| table.rows.saturating_sub(sent(table.oid()))).sum();

        let (sender, messages) = bounded(2);
        connection.interrupt_on(&self.abort);
        let shared = SharedLoad::new(&self.config, Arc::clone(&self.reader), sender, &self.abort, state);
        self.rounds = Some(Rounds { shared, connection, lsn: self.lsn, tables, earlier: state.clone() });
        self.messages = messages;
        Ok(rows)
    }

    fn next(&mut self, state: &mut LoadState) -> Result<Option<Step>> {
        if let Some(rounds) = self.rounds.take() {
            thread::Builder::new()
                .name("snapshot".into())
                .spawn(|| rounds.run())
                .map_err(|cause| Error::transient(format!("cannot start a thread: {cause}")))?;
        }
        loop {
            if let Some(step) = self.merge.next(state) {
                return Ok(Some(step));
            }
            if self.merge.is_finished() {
                return Ok(None);
            }
            match self.messages.recv_timeout(MOMENT) {
                Ok(message) => self.merge.add(message)?,
                Err(RecvTimeoutError::Timeout) => return Ok(Some(Step::Send(Vec::new()))),
                Err(RecvTimeoutError::Disconnected) => return Err(broke_off()),
            }
        }
    }

    fn read_again(&self) -> &[CapturedTable] {
        &self.merge.read_again
    }
}

impl Drop for PartedSnapshot {
    fn drop(&mut self) {
        self.abort.stop();
        self.rounds = None;
        let deadline = Instant::now() + CLOSING_TIME;
        while self.messages.recv_deadline(deadline).is_ok() {}
    }
}
