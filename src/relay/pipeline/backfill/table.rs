//! Sends one table's own rows: in chunks of its key with the stream going on between them, or else in one go.

use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;
use wal2cdc_core::transform::Delivery;

use super::flow::{Flow, Halt, Step};
use super::state::{Cursor, Progress};
use super::watermark::Sessions;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::Connection;
use crate::source::tables::keys::{Bound, Key};
use crate::source::tables::{CapturedTable, Marks, Part, changed_since, sql_name};

const FIRST_ROWS: u64 = 256;
const MAX_ROWS: u64 = 16_384;
/// A slow network makes every chunk slow, so time alone makes none smaller than this.
const FEW_ROWS: u64 = 32;
const USUAL_BYTES: u64 = 4 << 20;
const USUAL_TIME: Duration = Duration::from_millis(250);
/// A chunk of several rows that passes either limit is given up for a smaller one.
const MAX_BYTES: usize = 16 << 20;
const MAX_TIME: Duration = Duration::from_secs(3);
/// How many pages of a table without a key are read under one lock.
const PAGES: u64 = 128;
/// A table of up to this many pages and without TOAST values is one chunk, so its key is not looked up.
const FEW_PAGES: u64 = 4;

/// What a chunk has led to.
pub enum Turn {
    More,
    Finished,
    /// The table has another version or another key. What was sent of it counts for nothing.
    Changed,
}

/// A table that is being sent.
pub struct Copy<'a> {
    table: &'a CapturedTable,
    condition: Option<&'a str>,
    /// `None` until it has been looked up.
    key: Option<Option<Key>>,
    /// The progress holds it too, unless the key is hidden.
    cursor: Option<Cursor>,
    chunk_rows: u64,
    /// Whether rows of a table without a key have gone out.
    is_under_way: bool,
}

/// The records of a range, and the key that it ends with, unless it is the last.
struct Chunk {
    lines: Vec<u8>,
    rows: u64,
    until: Option<Bound>,
}

/// A table's storage at present.
struct Storage {
    file: u32,
    pages: u64,
    has_toast: bool,
    /// Whether the role may select rows by their place.
    has_places: bool,
    /// The oldest transaction that the snapshot cannot see.
    xmin: u32,
}

impl<'a> Copy<'a> {
    pub fn new(table: &'a CapturedTable, condition: Option<&'a str>, progress: &Progress) -> Self {
        let cursor = progress.cursor.clone().filter(|cursor| cursor.table == table.oid);
        Self { table, condition, key: None, cursor, chunk_rows: FIRST_ROWS, is_under_way: false }
    }

    /// Forgets what may be the cause of an error, and says whether rows that were sent must be sent again.
    pub fn recover(&mut self) -> bool {
        self.key = None;
        std::mem::take(&mut self.is_under_way)
    }

    /// Whether some of its chunks have been sent.
    pub fn is_begun(&self) -> bool {
        self.cursor.is_some()
    }

    /// Sends the next chunk, and notes it in the progress. `say` is told of waits and of rows.
    ///
    /// A table's last chunk waits for the next commit that is due, since each stores a few bytes for every table.
    pub fn next_chunk(
        &mut self,
        flow: &mut Flow,
        sessions: &mut Sessions,
        progress: &mut Progress,
        say: &dyn Fn(u64, &str),
    ) -> Step<Turn> {
        let commit_lsn = sessions.place_snapshot(flow, |reason| say(progress.rows, reason))?;
        let storage = self.inspect(&mut sessions.reading)?;
        let is_untried = self.cursor.is_none() && self.chunk_rows == FIRST_ROWS;
        let is_small = is_untried && storage.pages <= FEW_PAGES && !storage.has_toast;
        let key = match &self.key {
            _ if is_small => None,
            Some(key) => key.clone(),
            None => self.key.insert(Key::find(&mut sessions.reading, self.table)?).clone(),
        };
        let version = (self.table.version(storage.file), key.as_ref().map_or(0, |key| key.index));
        if self.cursor.take_if(|cursor| cursor.version != version).is_some() {
            progress.cursor = None;
            return sessions.end().map(|()| Turn::Changed).map_err(Halt::from);
        }
        if key.is_some() || is_small {
            let Some(Chunk { lines, rows, until }) =
                self.read_range(flow, sessions, key.as_ref(), commit_lsn)?
            else {
                return Ok(Turn::More);
            };
            flow.send(&lines)?;
            count(flow, progress, rows);
            self.pass(until, version, storage.xmin);
        } else {
            self.send_whole(flow, sessions, &storage, commit_lsn, progress, say)?;
        }
        progress.cursor = self.cursor.clone().filter(|_| key.is_some_and(|key| !key.is_hidden));
        if self.cursor.is_some() {
            flow.state().save(progress);
            return flow.commit().map(|()| Turn::More);
        }
        progress.sent.set(self.table.oid, version.0);
        progress.open.insert(self.table.oid);
        flow.state().save(progress);
        Ok(Turn::Finished)
    }

    fn inspect(&self, connection: &mut Connection) -> Result<Storage> {
        let (oid, name) = (self.table.oid, sql_name(&self.table.name));
        let row = connection.query_one(&format!(
            "SELECT pg_catalog.pg_relation_size({oid}::oid) / pg_catalog.current_setting('block_size')::int8,
                    pg_catalog.pg_relation_filenode({oid}::oid), pg_catalog.to_regclass({})::oid,
                    pg_catalog.has_column_privilege({oid}::oid, 'ctid', 'SELECT'),
                    (SELECT pg_catalog.pg_relation_size(nullif(reltoastrelid, 0)) FROM pg_catalog.pg_class
                     WHERE oid = {oid}::oid) > 0 IS TRUE,
                    EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = {oid}::oid AND relpersistence = 'p'),
                    pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())",
            escape_literal(&name)
        ))?;
        if row.get::<Option<u32>>(2)? != Some(oid) || !row.get::<bool>(5)? {
            return Err(Error::transient(format!("the table {name} was dropped, renamed or made unlogged")));
        }
        Ok(Storage {
            pages: row.get(0)?,
            file: row.get(1)?,
            has_places: row.get(3)?,
            has_toast: row.get(4)?,
            xmin: row.get::<u64>(6)? as u32,
        })
    }

    fn part(&self, range: Option<String>, commit_lsn: Lsn, ordinal: u64) -> Part {
        // The newline ends a comment.
        let terms: Vec<_> =
            range.as_deref().into_iter().chain(self.condition).map(|term| format!("({term}\n)")).collect();
        let filter = (!terms.is_empty()).then(|| terms.join(" AND "));
        Part {
            table: self.table.clone(),
            filter,
            marks: Marks::Incremental,
            commit_lsn,
            ordinal,
            checks_fingerprint: true,
        }
    }

    /// Reads the next range into memory and lets go of the snapshot. `None` if a smaller range must be tried.
    ///
    /// Without a key the range is the whole table.
    fn read_range(
        &mut self,
        flow: &mut Flow,
        sessions: &mut Sessions,
        key: Option<&Key>,
        commit_lsn: Lsn,
    ) -> Step<Option<Chunk>> {
        let (started, after) =
            (Instant::now(), self.cursor.as_ref().and_then(|cursor| cursor.after.as_ref()));
        let until =
            key.map_or(Ok(None), |key| key.boundary(&mut sessions.reading, after, self.chunk_rows))?;
        let changed =
            self.cursor.as_ref().filter(|cursor| cursor.is_second_pass).map(|it| changed_since(it.since));
        let terms = key.and_then(|key| key.range(after, until.as_ref())).into_iter().chain(changed);
        let part = self.part(terms.reduce(|range, changed| format!("{range} AND {changed}")), commit_lsn, 0);
        let (mut lines, mut is_too_much, mut halt) = (Vec::new(), false, None);
        let read = flow.reader.clone().read(&mut sessions.reading, &part, &mut |more| {
            lines.extend_from_slice(&more);
            is_too_much = self.chunk_rows > 1 && (lines.len() > MAX_BYTES || started.elapsed() > MAX_TIME);
            halt = flow.check().err();
            if is_too_much || halt.is_some() {
                Err(Error::transient("the chunk was given up"))
            } else {
                Ok(())
            }
        });
        halt.map_or(Ok(()), Err)?;
        if is_too_much {
            self.chunk_rows = self.chunk_rows.div_ceil(16);
            *sessions = Sessions::open(flow)?;
            return Ok(None);
        }
        let rows = read?;
        sessions.end()?;
        self.chunk_rows = next_size(self.chunk_rows, lines.len() as u64, started.elapsed());
        Ok(Some(Chunk { lines, rows, until }))
    }

    /// Moves the cursor past a chunk. After the last there is none, unless a second pass is due.
    ///
    /// A row whose key moves into the sent part gets no chunk. That pass finds it, if its change lacks columns.
    fn pass(&mut self, until: Option<Bound>, version: (u32, u32), since: u32) {
        let has_partial_moves = self.table.has_partial_moves && self.table.delivery == Delivery::Rows;
        self.cursor = match (self.cursor.take(), until) {
            (None, after @ Some(_)) => {
                Some(Cursor { table: self.table.oid, version, after, since, is_second_pass: false })
            }
            (Some(cursor), after @ Some(_)) => Some(Cursor { after, ..cursor }),
            (Some(cursor), None) if has_partial_moves && !cursor.is_second_pass => {
                Some(Cursor { after: None, is_second_pass: true, ..cursor })
            }
            (_, None) => None,
        };
    }

    /// Sends a table without a key under one snapshot, since an update can move a row to any of its pages.
    fn send_whole(
        &mut self,
        flow: &mut Flow,
        sessions: &mut Sessions,
        storage: &Storage,
        commit_lsn: Lsn,
        progress: &mut Progress,
        say: &dyn Fn(u64, &str),
    ) -> Step<()> {
        let (reader, mut ordinal) = (flow.reader.clone(), 0);
        let step = if storage.has_places { PAGES } else { u64::MAX };
        sessions.reading.execute("SET LOCAL lock_timeout = '10s'")?;
        if !storage.has_places {
            sessions.reading.execute("SET LOCAL statement_timeout = 0")?;
        }
        for first in (0..storage.pages.max(1)).step_by(step as usize) {
            say(progress.rows, "it has no key to read it by, so live changes wait until it is sent");
            let range = storage
                .has_places
                .then(|| format!("ctid >= '({first},0)' AND ctid < '({},0)'", first + PAGES));
            let (mut lines, mut halt) = (Vec::new(), None);
            sessions.reading.execute("SAVEPOINT pages")?;
            let part = self.part(range, commit_lsn, ordinal);
            let read = reader.read(&mut sessions.reading, &part, &mut |more| {
                lines.extend_from_slice(&more);
                let step =
                    if lines.len() > MAX_BYTES { self.send_part(flow, &mut lines) } else { flow.check() };
                halt = step.err();
                if halt.is_some() { Err(Error::transient("the table was given up")) } else { Ok(()) }
            });
            halt.map_or(Ok(()), Err)?;
            let rows = read?;
            sessions.reading.execute("ROLLBACK TO pages; RELEASE pages")?;
            if storage.pages.saturating_sub(first) > step {
                self.send_part(flow, &mut lines)?;
            } else {
                self.is_under_way |= !lines.is_empty();
                flow.send(&lines)?;
            }
            count(flow, progress, rows);
            ordinal += rows;
        }
        Ok(sessions.end()?)
    }

    fn send_part(&mut self, flow: &mut Flow, lines: &mut Vec<u8>) -> Step<()> {
        self.is_under_way |= !lines.is_empty();
        flow.send(&std::mem::take(lines))?;
        flow.commit()?;
        flow.check()
    }
}

fn count(flow: &Flow, progress: &mut Progress, rows: u64) {
    progress.rows += rows;
    flow.backfills.metrics.backfill_rows.inc_by(rows);
}

/// Gives the number of rows that would take the usual bytes and time, going by the last chunk.
fn next_size(rows: u64, bytes: u64, time: Duration) -> u64 {
    let by_bytes = rows * USUAL_BYTES / bytes.max(1);
    let by_time = rows * USUAL_TIME.as_micros() as u64 / (time.as_micros() as u64).max(1);
    by_bytes.min(by_time.max(FEW_ROWS.min(rows))).clamp(1, MAX_ROWS.min(rows * 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_grows_slowly_and_shrinks_at_once() {
        let (quick, slow) = (Duration::from_millis(1), Duration::from_secs(1));
        assert_eq!(next_size(256, 1000, quick), 1024);
        assert_eq!(next_size(MAX_ROWS, 0, Duration::ZERO), MAX_ROWS);
        assert_eq!(next_size(1000, 2 * USUAL_BYTES, quick), 500);
        assert_eq!(next_size(1000, 1000, slow), 250);
        assert_eq!(next_size(FEW_ROWS, 1000, slow), FEW_ROWS);
        assert_eq!(next_size(1, 1 << 30, slow), 1);
    }
}
