//! Reads all tables, and then again those that a migration has overtaken.
//!
//! Such a table gets a new snapshot. If that is overtaken too, the table is locked before the next is taken, and read
//! in one piece. So its rows are sent at most three times.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;

use postgres_protocol::escape::escape_literal;
use tracing::{info, warn};

use super::cut::{SnapshotCut, settle};
use super::queue::{Overtaken, WorkQueue};
use super::state::LoadState;
use super::table::{SnapshotTable, TableCursor, measure};
use super::worker::{SharedLoad, Worker, aborted};
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, Result};
use crate::lsn::Lsn;
use crate::postgres::{Connection, Mode};
use crate::source::tables::{CapturedTable, is_overtaken, sql_name};

const TRANSACTION: &str = "ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// A round with a lock fails only for a table that is replaced at that moment, or that the role may not lock.
const MAX_ROUNDS: usize = 20;

/// A load that has been planned. `connection` has its snapshot.
pub struct Rounds {
    pub shared: SharedLoad,
    pub connection: Connection,
    pub lsn: Lsn,
    pub tables: Vec<Arc<SnapshotTable>>,
    pub earlier: LoadState,
}

impl Rounds {
    pub fn run(self) {
        let Self { shared, connection, lsn, tables, earlier } = self;
        let (known, mut cursors) = (tables.iter().map(|table| table.oid()).collect(), Vec::new());
        for table in tables.into_iter().filter(|table| !earlier.is_done(table.oid())) {
            let progress = earlier.progress(table.oid()).cloned();
            progress.iter().for_each(|_| shared.note_begun(&table));
            cursors.push(TableCursor::in_parts(table, progress));
        }
        let mut leader = Leader { shared: &shared, worker: Worker::new(&shared, connection, 0), known };
        let outcome = leader.read_in_parts(cursors, lsn).and_then(|overtaken| leader.read_again(overtaken));
        drop(leader);
        shared.finish(outcome);
    }
}

/// The first thread, whose snapshots the others import.
struct Leader<'a> {
    shared: &'a SharedLoad,
    worker: Worker<'a>,
    /// The tables that any snapshot has listed.
    known: HashSet<u32>,
}

impl Leader<'_> {
    /// Reads tables under the snapshot of its transaction, and ends that.
    fn read_in_parts(&mut self, cursors: Vec<TableCursor>, lsn: Lsn) -> Result<Vec<Overtaken>> {
        let shared = self.shared;
        let are_small = cursors.iter().all(|cursor| cursor.table.is_small);
        let threads = if are_small { shared.threads.min(cursors.len()) } else { shared.threads };
        let mut snapshot = String::new();
        if threads > 1 {
            snapshot = self.worker.connection.query_one("SELECT pg_catalog.pg_export_snapshot()")?.get(0)?;
        }
        let queue = WorkQueue::new(cursors.into(), lsn, threads.max(1));
        thread::scope(|scope| {
            let (queue, snapshot) = (&queue, &snapshot);
            for number in 1..threads {
                let helper = thread::Builder::new().name("snapshot".into());
                if let Err(cause) = helper.spawn_scoped(scope, move || help(shared, queue, snapshot, number))
                {
                    warn!("the snapshot goes on with fewer connections: cannot start a thread: {cause}");
                }
            }
            let _guard = FailOnPanic(shared);
            if let Err(error) = self.worker.work(queue) {
                shared.fail(error);
            }
        });
        if shared.abort.is_requested() {
            return Err(aborted());
        }
        self.worker.connection.execute("ROLLBACK")?;
        Ok(queue.into_overtaken())
    }

    fn read_again(&mut self, mut overtaken: Vec<Overtaken>) -> Result<()> {
        for round in 1..MAX_ROUNDS {
            if overtaken.is_empty() {
                break;
            }
            for Overtaken { table, cause } in &overtaken {
                info!(table = %table.captured.name, cause = cause.message, "reading a table again under a new snapshot");
            }
            let tables = self.successors(&overtaken)?;
            overtaken.clear();
            if round == 1 {
                let (lsn, tables) = self.take_snapshot(tables, false, &mut overtaken)?;
                let cursors = tables.into_iter().map(|table| TableCursor::in_parts(table, None)).collect();
                overtaken.extend(self.read_in_parts(cursors, lsn)?);
            } else {
                tables.into_iter().try_for_each(|table| self.read_locked(table, &mut overtaken))?;
            }
        }
        overtaken.first().map_or(Ok(()), |Overtaken { table, cause }| {
            let name = &table.captured.name;
            Err(Error::transient(format!("table {name} has changed under each of {MAX_ROUNDS} snapshots: {}", cause.message))
                .hint("Grant SELECT on the whole table, so that it can be locked, or leave it out of snapshot.include.collection.list."))
        })
    }

    /// Lists the same tables as they are now, and those that have taken their names.
    fn successors(&mut self, overtaken: &[Overtaken]) -> Result<Vec<CapturedTable>> {
        let oids: HashSet<_> = overtaken.iter().map(|it| it.table.oid()).collect();
        let names: HashSet<_> = overtaken.iter().map(|it| sql_name(&it.table.captured.name)).collect();
        let connection = &mut self.worker.connection;
        connection.begin(TRANSACTION)?;
        let mut tables = self.shared.reader.tables(connection)?;
        connection.execute("ROLLBACK")?;
        let roots: HashSet<_> = overtaken.iter().map(|it| sql_name(&it.table.captured.event_name)).collect();
        tables.retain(|table| {
            let is_new_partition =
                roots.contains(&sql_name(&table.event_name)) && !self.known.contains(&table.oid);
            table.is_in_snapshot
                && (oids.contains(&table.oid) || names.contains(&sql_name(&table.name)) || is_new_partition)
        });
        self.known.extend(tables.iter().map(|table| table.oid));
        Ok(tables)
    }

    /// Begins a transaction with a snapshot of the present, and looks the tables up under it.
    fn take_snapshot(
        &mut self,
        tables: Vec<CapturedTable>,
        with_lock: bool,
        overtaken: &mut Vec<Overtaken>,
    ) -> Result<(Lsn, Vec<Arc<SnapshotTable>>)> {
        let connection = &mut self.worker.connection;
        let oids: Vec<_> = tables.iter().map(|table| table.oid).collect();
        let from = settle(connection, &oids, &self.shared.abort)?;
        connection.begin(TRANSACTION)?;
        for table in tables.iter().filter(|_| with_lock) {
            match connection
                .execute(&format!("SAVEPOINT lock; LOCK ONLY {} IN ACCESS SHARE MODE", sql_name(&table.name)))
            {
                Err(error) if is_overtaken(&error) || error.has_sqlstate(INSUFFICIENT_PRIVILEGE) => {
                    connection.execute("ROLLBACK TO lock")?;
                }
                locked => locked?,
            }
        }
        let cut = Arc::new(SnapshotCut::take(connection, from)?);
        let (tables, gone): (Vec<_>, Vec<_>) =
            measure(connection, tables, Some(cut))?.into_iter().partition(|table| table.exists);
        let cause = Error::transient("it was dropped or replaced");
        overtaken.extend(gone.into_iter().map(|table| Overtaken { table, cause: cause.clone() }));
        Ok((from, tables))
    }

    fn read_locked(&mut self, table: CapturedTable, overtaken: &mut Vec<Overtaken>) -> Result<()> {
        let (lsn, mut tables) = self.take_snapshot(vec![table], true, overtaken)?;
        if let Some(table) = tables.pop() {
            let range = TableCursor::whole(Arc::clone(&table)).advance(&mut self.worker.connection, 0)?;
            match self.worker.read(&range, lsn, "ROLLBACK") {
                Err(cause) if is_overtaken(&cause) => overtaken.push(Overtaken { table, cause }),
                read => return read.map(drop),
            }
        }
        self.worker.connection.execute("ROLLBACK")
    }
}

/// Reads parts beside the leader, if a connection can be had.
fn help(shared: &SharedLoad, queue: &WorkQueue, snapshot: &str, number: usize) {
    let _guard = FailOnPanic(shared);
    let connect = || {
        let mut connection = Connection::open(&shared.database, Mode::Sql)?;
        connection.interrupt_on(&shared.abort);
        connection.begin(TRANSACTION)?;
        connection.execute(&format!("SET TRANSACTION SNAPSHOT {}", escape_literal(snapshot)))?;
        Result::Ok(connection)
    };
    let outcome = match connect() {
        Ok(connection) => Worker::new(shared, connection, number).work(queue),
        Err(_) if shared.abort.is_requested() => return,
        Err(error) => return warn!("the snapshot goes on with fewer connections: {}", error.message),
    };
    if let Err(error) = outcome {
        shared.fail(error);
    }
}

/// Keeps the other threads from waiting for one that has panicked.
struct FailOnPanic<'a>(&'a SharedLoad);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.abort.stop();
        }
    }
}
