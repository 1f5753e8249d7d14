//! Sending one table's rows, a chunk at a time.

use std::time::{Duration, Instant};

use wal2cdc_core::backfill::pace::Budget;
use wal2cdc_core::backfill::progress::ScanBasis;
use wal2cdc_core::chunk::{self, Chunk, Seal};
use wal2cdc_core::error::Code;
use wal2cdc_core::model::TableName;
use wal2cdc_core::plan::Plan;
use wal2cdc_core::{Error, Result};

use super::Run;
use super::load::{Load, OF_LOAD, Pass};
use super::pacing::Pacer;
use crate::api::give_way::Wait;
use crate::pg::fmgr::spi;
use crate::pg::locks::{self, Lock, Mode};
use crate::pg::scan::key::{KeyScan, LockedRow};
use crate::pg::{backend, wal};

/// A chunk ends with the row that passes this.
const CHUNK_BYTES: usize = 4 << 20;
/// Well under the 1 GB of a WAL record.
const MAX_ROW_BYTES: usize = 512 << 20;

/// Under a condition that few rows meet, a chunk looks at up to this many, as long as that is quick.
const WIDEST_WINDOW: usize = 100_000;
const QUICK: Duration = Duration::from_millis(50);

/// Whether every transaction that has locked the table more strongly than a writer does has only the lock of a VACUUM.
const ONLY_MAINTAINED: &str = "
    SELECT bool_and(modes = '{ShareUpdateExclusiveLock}') FROM (
        SELECT array_agg(mode) AS modes FROM pg_locks
        WHERE relation = $1 AND granted AND mode NOT IN ('AccessShareLock', 'RowShareLock')
        GROUP BY virtualtransaction, database) holders
    WHERE modes <> '{RowExclusiveLock}'";

/// What one chunk has to do.
struct Task<'a> {
    load: &'a Load,
    pass: &'a Pass,
    table: u32,
    /// Whether the table's last chunk marks it as finished.
    finishes: bool,
    /// How many rows a condition is tried on.
    window: usize,
    budget: Budget,
}

#[derive(Default)]
struct ChunkRows {
    /// How many were locked, and how many of them the feed delivers.
    locked: usize,
    delivered: i64,
    last_key: Vec<u8>,
    is_last: bool,
}

enum ChunkOutcome {
    /// With the table's count so far, and the end of the message.
    Sent { rows: ChunkRows, total: i64, lsn: u64 },
    /// The slots have no room for this many bytes.
    TooLarge(u64),
    /// The table is not what it was, or another session has started it over.
    Overtaken,
}

impl Run<'_> {
    /// Returns how many of its rows have been sent, or `None` if the load must look at its tables again.
    pub(super) fn send_member(
        &self,
        load: &Load,
        pass: &Pass,
        table: u32,
        finishes: bool,
        pacer: &mut Pacer,
    ) -> Result<Option<i64>> {
        self.step(|| self.await_earlier_writers(load, table))?;
        let (mut window, mut needed) = (self.chunk_rows, 0);
        loop {
            let task = Task { load, pass, table, finishes, window, budget: self.await_turn(pacer, needed)? };
            let began = Instant::now();
            let (rows, total, lsn) = match self.step_on(table, || self.next_chunk(&task))? {
                ChunkOutcome::Sent { rows, total, lsn } => (rows, total, lsn),
                ChunkOutcome::TooLarge(bytes) => {
                    needed = bytes;
                    continue;
                }
                ChunkOutcome::Overtaken => return Ok(None),
            };
            needed = 0;
            if rows.delivered > 0 {
                pacer.note_sent(lsn);
            }
            if rows.is_last {
                return Ok(Some(total));
            }
            let widens = rows.locked * 2 <= self.chunk_rows && began.elapsed() < QUICK;
            window = if widens { window * 2 } else { window / 2 }.clamp(self.chunk_rows, WIDEST_WINDOW);
        }
    }

    /// Before a table's first chunk, waits for the transactions that are writing to it. What they wrote before it
    /// joined a publication is not in the stream, and no chunk would see their new rows.
    fn await_earlier_writers(&self, load: &Load, table: u32) -> Result<()> {
        let is_first =
            format!("SELECT key_index IS NULL FROM wal2cdc._backfills WHERE {OF_LOAD} AND relation = $4");
        if spi::scalar(is_first, &[&self.feed, &load.root, &load.request, &table]) != Some(true) {
            return Ok(());
        }
        let mut writers = locks::holders(table, Mode::Share);
        // A VACUUM or a concurrent index build writes no row, and can take hours.
        let maintainers = locks::holders(table, Mode::ShareUpdateExclusive);
        if !maintainers.is_empty() && spi::scalar(ONLY_MAINTAINED, &[&table]) == Some(true) {
            writers.retain(|writer| !maintainers.contains(writer));
        }
        let wait = Wait::new("the transactions that were writing to the table when its backfill began");
        writers.into_iter().try_for_each(|writer| wait.for_any(&[Lock::EndOf(writer)]))
    }

    fn next_chunk(&self, task: &Task) -> Result<ChunkOutcome> {
        let &Task { load, table, .. } = task;
        let (feed, root, request) = (&self.feed, &load.root, &load.request);
        let (settings, seal) = self.hold_feed()?;
        let stored = format!(
            "SELECT key_index, table_version, last_key, rows_sent, finished_at IS NOT NULL FROM wal2cdc._backfills
             WHERE {OF_LOAD} AND relation = $4 AND marker_id IS NOT DISTINCT FROM $5 FOR UPDATE"
        );
        let read = |row: &spi::Row| {
            let basis = row.get(0).map(|key_index| ScanBasis { key_index, version: row.get(1) });
            (basis, row.value::<Vec<u8>>(2), row.value::<i64>(3), row.value::<bool>(4))
        };
        let stored = spi::query(stored, &[feed, root, request, &table, &task.pass.id], read).pop();
        let Some((earlier, last_key, total, false)) = stored else { return Ok(ChunkOutcome::Overtaken) };

        Lock::Table(table, Mode::RowShare).acquire();
        let Some((member, plan)) = self.inspect(table, &settings)? else {
            return Ok(ChunkOutcome::Overtaken);
        };
        let is_same = member.root == load.root && member.name == load.name;
        let holds =
            |basis: &ScanBasis| is_same && earlier.as_ref().is_none_or(|earlier| earlier.holds(basis));
        let Some(basis) = member.basis.filter(holds) else { return Ok(ChunkOutcome::Overtaken) };

        let (mut chunk, mut rows) = (Chunk::new(table), ChunkRows { is_last: true, ..ChunkRows::default() });
        if member.has_rows {
            let scan =
                |_: &_| self.lock_rows(task, KeyScan::open(basis.key_index, &last_key)?, &plan, &mut chunk);
            rows = spi::with_latest_snapshot(scan)?;
        }
        if chunk.size() as u64 > task.budget.hard {
            return Ok(ChunkOutcome::TooLarge(chunk.size() as u64));
        }
        if rows.locked > 0 {
            write(&chunk, &seal)?;
        }
        let (lsn, total, finishes) =
            (wal::last_written(), total + rows.delivered, rows.is_last && task.finishes);
        let store = format!(
            "UPDATE wal2cdc._backfills SET key_index = $5, table_version = $6, last_key = $7, rows_sent = $8,
                                           finished_at = CASE WHEN $9 THEN clock_timestamp() END
             WHERE {OF_LOAD} AND relation = $4"
        );
        let (ScanBasis { key_index, version }, last_key) = (basis, &rows.last_key[..]);
        spi::execute(
            store,
            &[feed, root, request, &table, &key_index, &version, &last_key, &total, &finishes],
        );
        Ok(ChunkOutcome::Sent { rows, total, lsn })
    }

    /// Locks the rows that follow the last key, and adds them to the chunk.
    fn lock_rows(&self, task: &Task, mut scan: KeyScan, plan: &Plan, chunk: &mut Chunk) -> Result<ChunkRows> {
        let (mut rows, start) = (ChunkRows::default(), wal::insert_lsn());
        // A row that a publication's filter leaves out is sent all the same, since the reader's options decide.
        let mut add = |tuple: &[u8]| {
            chunk.push(tuple);
            rows.locked += 1;
            rows.delivered += i64::from(plan.takes_existing(tuple));
            let written = wal::last_written().saturating_sub(start) + chunk.size() as u64;
            rows.locked < self.chunk_rows && chunk.size() < CHUNK_BYTES && written < task.budget.soft
        };
        let table = scan.relation().name(&mut Vec::new());
        let mut take = |row: LockedRow| {
            row.with_whole_tuple(MAX_ROW_BYTES, &mut add).ok_or_else(|| row_too_large(&table))
        };
        rows.is_last = match &self.condition {
            Some(condition) => {
                let selector = condition.selector(&scan.relation(), self.subject(task.load))?;
                selector.apply(task.window, |selection| scan.lock_rows(Some(selection), &mut take))?
            }
            None => scan.lock_rows(None, take)?,
        };
        rows.last_key = scan.close();
        Ok(rows)
    }
}

fn row_too_large(table: &TableName) -> Error {
    Error::new(
        Code::LimitExceeded,
        format!("cannot backfill table {table}: a row is stored in more than {MAX_ROW_BYTES} bytes"),
        "Load this table with wal2cdc.snapshot().",
    )
}

/// Seals a chunk and writes it to the WAL. It reaches the feed when the transaction commits.
pub(super) fn write(chunk: &Chunk, seal: &Seal) -> Result<()> {
    let message = backend::random_bytes()
        .and_then(|nonce| seal.close(chunk, backend::xid(), nonce))
        .ok_or_else(|| {
            Error::new(
                Code::NotInRequiredState,
                "could not seal a backfill chunk",
                "Check the server's random source.",
            )
        })?;
    wal::write_message(chunk::PREFIX, &message);
    Ok(())
}
