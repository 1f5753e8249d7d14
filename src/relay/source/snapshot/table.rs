//! A table of a first load, and how it is cut into parts.
//!
//! Ranges of a key can be resumed under a later snapshot. Ranges of pages cannot, since an update moves a row to any
//! page. They only let several connections share a table without a key, and keep its lock short.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wal2cdc_core::transform::Delivery;

use super::SnapshotCut;
use super::state::TableProgress;
use crate::error::Result;
use crate::postgres::Connection;
use crate::source::tables::keys::{Bound, Key};
use crate::source::tables::{CapturedTable, changed_since};

/// A table of up to this size is one part.
const SMALL_BYTES: u64 = 128 << 10;
/// The size that a part's records should have.
const PART_BYTES: u64 = 16 << 20;
/// The size of a part while nothing is known of the records.
const FIRST_ROWS: u64 = 1000;
const FIRST_PAGES: u64 = 16;
const MAX_PAGES: u64 = 1024;
/// The size that a record with TOAST values is taken to have until some have been seen.
const UNKNOWN_WIDTH: u64 = 2 << 20;
/// The SQLSTATEs for text that cannot be sent as UTF-8.
const BAD_ENCODING: [&str; 2] = ["22021", "22P05"];

/// Describes the tables `$tables`, in that order.
const MEASURES: &str = "
    SELECT c.relfilenode, greatest(c.reltuples::int8, pg_catalog.pg_stat_get_live_tuples(c.oid), 0),
           coalesce(pg_catalog.pg_relation_size(c.oid), 0), pg_catalog.current_setting('block_size'),
           coalesce(pg_catalog.pg_relation_size(nullif(c.reltoastrelid, 0)), 0),
           (pg_catalog.has_column_privilege(c.oid, 'ctid', 'SELECT')
            AND pg_catalog.has_column_privilege(c.oid, 'xmin', 'SELECT')
            AND pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE')) IS TRUE,
           pg_catalog.current_setting('server_version_num')::int >= 140000,
           (c.relreplident = 'f') IS TRUE, pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())
    FROM pg_catalog.unnest('{$tables}'::oid[]) WITH ORDINALITY listed (id, place)
    LEFT JOIN pg_catalog.pg_class c ON c.oid = listed.id ORDER BY listed.place";

/// A table under one snapshot.
pub struct SnapshotTable {
    pub captured: CapturedTable,
    /// Where the stream meets the snapshot, unless that is the load's first.
    pub cut: Option<Arc<SnapshotCut>>,
    /// Whether the snapshot sees it.
    pub exists: bool,
    /// See [`CapturedTable::version`].
    pub version: u32,
    /// The planner's guess.
    pub rows: u64,
    pub is_small: bool,
    /// Whether the role may select ranges of it.
    is_divisible: bool,
    /// The number of pages, or 0 if the server cannot scan a range of them.
    pages: u64,
    has_toast: bool,
    /// Whether the stream lacks some values of a row that gets another key, such as unchanged TOAST values.
    has_partial_moves: bool,
    /// The oldest transaction that the snapshot cannot see.
    xmin: u32,
    /// The bytes of records for each row or page of the latest part, and those of the longest record. 0 is unknown.
    unit_bytes: AtomicU64,
    widest: AtomicU64,
}

/// Looks the tables up under the connection's snapshot.
pub fn measure(
    connection: &mut Connection,
    tables: Vec<CapturedTable>,
    cut: Option<Arc<SnapshotCut>>,
) -> Result<Vec<Arc<SnapshotTable>>> {
    let oids = tables.iter().map(|table| table.oid.to_string()).collect::<Vec<_>>().join(",");
    let rows = connection.query(&MEASURES.replace("$tables", &oids))?;
    let described = tables.into_iter().zip(&rows).map(|(captured, row)| {
        let (file, bytes, toast): (Option<u32>, u64, u64) = (row.get(0)?, row.get(2)?, row.get(4)?);
        let loses_toast = toast > 0 && !row.get::<bool>(7)?;
        Ok(Arc::new(SnapshotTable {
            cut: cut.clone(),
            exists: file.is_some(),
            version: captured.version(file.unwrap_or(0)),
            rows: row.get(1)?,
            is_small: bytes + toast <= SMALL_BYTES,
            is_divisible: row.get(5)?,
            pages: if row.get(6)? { bytes / row.get::<u64>(3)?.max(1) } else { 0 },
            has_toast: toast > 0,
            has_partial_moves: (loses_toast || captured.has_partial_moves)
                && captured.delivery == Delivery::Rows,
            xmin: row.get::<u64>(8)? as u32,
            unit_bytes: AtomicU64::new(0),
            widest: AtomicU64::new(0),
            captured,
        }))
    });
    described.collect()
}

impl SnapshotTable {
    pub fn oid(&self) -> u32 {
        self.captured.oid
    }

    /// Guesses the bytes of its longest record.
    pub fn width(&self) -> u64 {
        match self.widest.load(Relaxed) {
            0 if self.has_toast => UNKNOWN_WIDTH,
            widest => widest,
        }
    }

    pub fn note_width(&self, bytes: usize) {
        self.widest.fetch_max(bytes as u64, Relaxed);
    }

    fn units_per_part(&self, first: u64, most: u64) -> u64 {
        PART_BYTES.checked_div(self.unit_bytes.load(Relaxed)).map_or(first, |units| units.clamp(1, most))
    }
}

/// One part of a table.
pub struct Range {
    pub table: Arc<SnapshotTable>,
    /// Counts the table's parts from 0.
    pub number: u64,
    pub is_last: bool,
    pub filter: Option<String>,
    /// What can be stored once this part and those before it have been sent.
    pub progress: Option<TableProgress>,
    /// The rows or pages that it spans. `None` if it has no end.
    units: Option<u64>,
}

impl Range {
    /// Whether its records are few enough to be put aside on disk as a matter of course.
    pub fn is_bounded(&self) -> bool {
        self.units.is_some() || self.table.is_small
    }

    /// Notes the size of its records, to size the next parts by.
    pub fn note_bytes(&self, bytes: u64) {
        if let Some(units) = self.units {
            self.table.unit_bytes.store((bytes / units).max(1), Relaxed);
        }
    }
}

/// What is left of a table.
pub struct TableCursor {
    pub table: Arc<SnapshotTable>,
    /// How far an earlier attempt got.
    earlier: Option<TableProgress>,
    number: u64,
    next: Next,
}

enum Next {
    Unplanned,
    Whole,
    Keys { key: Key, after: Option<Bound>, rows: u64 },
    Pages { from: u64, filter: Option<String> },
}

impl TableCursor {
    pub fn in_parts(table: Arc<SnapshotTable>, earlier: Option<TableProgress>) -> Self {
        let is_divided = table.is_divisible && !table.is_small;
        Self { table, earlier, number: 0, next: if is_divided { Next::Unplanned } else { Next::Whole } }
    }

    pub fn whole(table: Arc<SnapshotTable>) -> Self {
        Self { table, earlier: None, number: 0, next: Next::Whole }
    }

    /// Cuts the next part off, with at most `most_rows` rows if it can be resumed. It may be tried again after an error.
    pub fn advance(&mut self, connection: &mut Connection, most_rows: u64) -> Result<Range> {
        let table = Arc::clone(&self.table);
        let mut range =
            Range { table, number: self.number, is_last: true, filter: None, progress: None, units: None };
        let table = &self.table;
        match &mut self.next {
            Next::Unplanned => {
                self.plan(connection)?;
                return self.advance(connection, most_rows);
            }
            Next::Whole => {}
            Next::Keys { key, after, rows } => {
                let size = table.units_per_part(FIRST_ROWS, most_rows);
                let until = boundary(key, connection, after.as_ref(), size)?;
                range.filter = key.range(after.as_ref(), until.as_ref());
                if let Some(until) = until {
                    *rows += size;
                    *after = Some(until.clone());
                    let since = self.earlier.as_ref().map_or(table.xmin, |earlier| earlier.since);
                    let progress =
                        TableProgress { version: table.version, index: key.index, until, rows: *rows, since };
                    (range.progress, range.units, range.is_last) = (Some(progress), Some(size), false);
                } else if let Some(earlier) = self.earlier.as_ref().filter(|_| table.has_partial_moves) {
                    self.next = Next::Pages { from: 0, filter: Some(moved_rows(key, earlier)) };
                    range.is_last = false;
                }
            }
            Next::Pages { from, filter } => {
                let size = table.units_per_part(FIRST_PAGES, MAX_PAGES);
                let (start, end) = (*from, *from + size);
                range.is_last = end >= table.pages;
                let conditions = [
                    (start > 0).then(|| format!("ctid >= '({start},0)'")),
                    (!range.is_last).then(|| format!("ctid < '({end},0)'")),
                    filter.clone(),
                ];
                range.filter =
                    conditions.into_iter().flatten().reduce(|all, next| format!("{all} AND {next}"));
                (*from, range.units) = (end, (table.pages > 0).then_some(size));
            }
        }
        self.number += 1;
        Ok(range)
    }

    fn plan(&mut self, connection: &mut Connection) -> Result<()> {
        let key = Key::find(connection, &self.table.captured)?.filter(|key| !key.is_hidden);
        self.earlier.take_if(|earlier| key.as_ref().is_none_or(|key| key.index != earlier.index));
        let earlier = self.earlier.as_ref();
        let (after, rows) = (earlier.map(|it| it.until.clone()), earlier.map_or(0, |it| it.rows));
        self.next = key.map_or(Next::Pages { from: 0, filter: None }, |key| Next::Keys { key, after, rows });
        Ok(())
    }
}

/// Finds where a part ends. At a key that cannot be written down, the part takes the rest of the table.
fn boundary(
    key: &Key,
    connection: &mut Connection,
    after: Option<&Bound>,
    rows: u64,
) -> Result<Option<Bound>> {
    match key.boundary(connection, after, rows) {
        Err(error) if BAD_ENCODING.iter().any(|code| error.has_sqlstate(code)) => {
            connection.execute("ROLLBACK TO boundary; RELEASE boundary").map(|()| None)
        }
        found => found,
    }
}

/// Gives the filter for the rows that may have moved into the ranges of earlier attempts since those were read.
///
/// The stream has not given all values of such a row, and no snapshot has sent it.
fn moved_rows(key: &Key, earlier: &TableProgress) -> String {
    let sent = key.range(None, Some(&earlier.until)).unwrap_or_default();
    format!("{} AND ({sent}) IS TRUE", changed_since(earlier.since))
}
