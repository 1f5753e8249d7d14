//! One log's entries wherever they are: in its table, in the backlog, or still in the slot.
//!
//! It runs as the caller and writes nothing. Under one snapshot each entry is in exactly one place, and the places are
//! in the log's order.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Break, Entry, EpochNames, Images, Order, Timeline, Tracking};
use wal2cdc_core::{Error, Result};

use super::slot::{self, LogPosition};
use super::table::statement;
use super::{catalog, locks};
use crate::api::decoder::Request;
use crate::api::give_way::{Wait, letting_go};
use crate::api::reading;
use crate::pg::fmgr::role;
use crate::pg::fmgr::spi::{self, Latest, Row};
use crate::pg::locks::{Lock, Mode};
use crate::pg::memory::MemoryContext;
use crate::pg::value::{Lsn, Timestamp};

/// Up to this much of the slot's records is kept, so that they need not be decoded again.
const MAX_HELD_BYTES: usize = 4 << 20;

/// One batch of the backlog.
pub const PARKED: &str =
    r"SELECT array_to_string(events, E'\n') FROM wal2cdc._log_backlog WHERE source = $1 AND id = $2::uuid";

/// A log that the caller may read.
pub struct Readable {
    /// The table that was asked for.
    pub table: u32,
    pub log: u32,
    pub reaches_back_to: Timestamp,
    pub refreshed_at: Option<Timestamp>,
    /// Whether the log is still listed under another table, which this one may have replaced.
    pub is_passed_on: bool,
    /// That other table, if this transaction has replaced it.
    pub replaced: Option<u32>,
}

enum Unread {
    Held(Vec<u8>),
    InSlot(Request),
}

pub struct Journal<'a> {
    pub latest: &'a Latest,
    /// The table that the log is listed under.
    pub source: u32,
    pub log: u32,
    pub images: Images,
    /// As of the last entry.
    pub tracking: Tracking,
    pub breaks: Vec<Break>,
    pub timeline: Timeline,
    start_lsn: u64,
    unread: Unread,
}

/// From the columns `committed_at`, `commit_lsn` and `ordinal`, of which the first has this index.
pub fn order(row: &Row, column: usize) -> Order {
    (row.value::<Timestamp>(column).0, row.value::<Lsn>(column + 1).0, row.value(column + 2))
}

/// One array for each of those three columns.
pub fn arrays(orders: &[Order]) -> (Vec<Timestamp>, Vec<Lsn>, Vec<i64>) {
    orders.iter().map(|&(at, lsn, ordinal)| (Timestamp(at), Lsn(lsn), ordinal)).collect()
}

pub fn go_on(is_done: bool) -> ControlFlow<()> {
    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

pub fn no_log(table: u32) -> Error {
    let message = format!("{} has no change log", catalog::name(table));
    Error::new(Code::NotInRequiredState, message, "The view wal2cdc.logs lists the tables that have one.")
}

impl Readable {
    /// Finds a table's log. With a moment, the log must reach back to it.
    pub fn find(table: u32, moment: Option<Timestamp>) -> Result<Self> {
        let log =
            "SELECT log_name, reaches_back_to, refreshed_at, table_name FROM wal2cdc._readable_log($1, $2)";
        let read = |row: &Row| Self {
            table,
            log: row.value(0),
            reaches_back_to: row.value(1),
            refreshed_at: row.get(2),
            is_passed_on: row.value::<u32>(3) != table,
            replaced: None,
        };
        spi::with_latest_snapshot(|latest| latest.query(log, &[&table, &moment], read))
            .pop()
            .ok_or_else(|| no_log(table))
    }

    /// Takes account of a swap by this transaction, which the log cannot learn of before the commit.
    pub fn after_own_swap(self) -> Result<Self> {
        if !self.is_passed_on {
            return Ok(self);
        }
        // While the old table lives, one that was made under its name does not replace it.
        let swap = "SELECT source, NOT EXISTS (SELECT FROM pg_class WHERE oid = source) OR EXISTS (
                        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = $1 AND age(xmin) > 0)
                    FROM wal2cdc._logs WHERE log = $2 AND 2 = (
                        SELECT count(*) FROM pg_locks
                        WHERE pid = pg_backend_pid() AND relation IN (source, $1) AND mode = 'AccessExclusiveLock')";
        let read = |row: &Row| (row.value::<u32>(0), row.value::<bool>(1));
        match spi::with_latest_snapshot(|latest| latest.query(swap, &[&self.table, &self.log], read)).pop() {
            Some((source, false)) => Err(Error::new(
                Code::ActiveTransaction,
                format!(
                    "the log learns only at the commit whether it goes on with {}",
                    catalog::name(self.table)
                ),
                format!("Commit first, or name {}, which has the log until then.", catalog::name(source)),
            )),
            swap => Ok(Self { replaced: swap.map(|(source, _)| source), ..self }),
        }
    }

    /// Gives back its locks afterwards.
    pub fn read<T>(&self, with_slot: bool, work: impl FnOnce(&Journal) -> Result<T>) -> Result<T> {
        letting_go(|| {
            // Before the slot's lock, which must not be held while waiting for a table.
            Wait::new("a change log").for_any(&[Lock::Table(self.log, Mode::AccessShare)])?;
            if with_slot {
                locks::lock_slot()?;
            }
            spi::with_latest_snapshot(|latest| {
                let mut journal = Journal::open(latest, self.log, with_slot)?;
                if let Some(journal) = journal.as_mut().filter(|it| Some(it.tracking.table) == self.replaced)
                {
                    journal.tracking.table = self.table;
                    journal.tracking.excluded_numbers.clear();
                }
                work(
                    &journal
                        .filter(|it| it.tracking.table == self.table)
                        .ok_or_else(|| no_log(self.table))?,
                )
            })
        })
    }
}

impl<'a> Journal<'a> {
    /// Opens the log that is stored in this table, if any. Reading the slot takes its lock, from before the snapshot.
    pub fn open(latest: &'a Latest, log: u32, with_slot: bool) -> Result<Option<Self>> {
        let settings = "SELECT source, before_image, after_image, start_lsn, tracking
                        FROM wal2cdc._logs JOIN wal2cdc._tracked_logs USING (source) WHERE log = $1";
        let read = |row: &Row| {
            Ok(Self {
                latest,
                source: row.value(0),
                log,
                images: catalog::images(row, 1)?,
                tracking: catalog::tracking(row, 4),
                breaks: Vec::new(),
                timeline: Timeline::default(),
                start_lsn: row.value::<Lsn>(3).0,
                unread: Unread::Held(Vec::new()),
            })
        };
        let Some(mut journal) = latest.query(settings, &[&log], read).pop().transpose()? else {
            return Ok(None);
        };
        let breaks = "SELECT commit_lsn, ordinal, committed_at, op, alteration FROM wal2cdc._log_breaks
                      WHERE source = $1 ORDER BY commit_lsn, ordinal";
        journal.breaks = latest.query(breaks, &[&journal.source], |row| Break {
            position: (row.value::<Lsn>(0).0, row.value(1)),
            committed_at: row.value::<Timestamp>(2).0,
            op: row.value(3),
            alteration: row.get::<String>(4).and_then(|text| serde_json::from_str(&text).ok()),
        });
        if with_slot {
            role::as_superuser(|| journal.read_ahead())?;
        }
        journal.timeline = Timeline::new(&journal.breaks);
        Ok(Some(journal))
    }

    /// Learns of the DDL that waits in the slot.
    fn read_ahead(&mut self) -> Result<()> {
        self.latest.query("SELECT wal2cdc._require_log_slot()", &[], |_| ());
        let Some(position) = LogPosition::find(self.latest) else { return Ok(()) };
        let options = Images::slot_options([(&self.tracking, self.images, self.start_lsn)].into_iter());
        let request = Request { options, ..reading::from(&slot::name(), position.lsn) };
        if position.first_unread_commit(0, request.end)?.is_none() {
            return Ok(());
        }
        let mut held = Some(Vec::new());
        reading::read(&request, |batch| {
            for record in reading::events(batch).filter(|record| Entry::is_log_change(record)) {
                let entry = Entry::parse(record)?;
                self.breaks.extend(entry.as_break().filter(|_| entry.lsn >= self.start_lsn));
                if let Some(tracking) = entry.change.and_then(|change| change.tracking) {
                    self.tracking = tracking;
                }
            }
            held.take_if(|held| held.len() + batch.len() > MAX_HELD_BYTES);
            held.iter_mut().for_each(|held| held.extend(batch.iter().chain(b"\n")));
            Ok(())
        })?;
        self.unread = held.map_or(Unread::InSlot(request), Unread::Held);
        Ok(())
    }

    /// Visits the entries that are not in the log table yet, until `visit` returns true.
    pub fn each_waiting(&self, mut visit: impl FnMut(&Entry) -> Result<bool>) -> Result<()> {
        let (mut is_done, mut memory) = (false, MemoryContext::for_rows());
        let mut take = |batch: &[u8], start_lsn| -> Result<bool> {
            for record in reading::events(batch).filter(|record| !Entry::is_log_change(record)) {
                if is_done {
                    break;
                }
                let entry = Entry::parse(record)?;
                is_done = entry.lsn >= start_lsn && memory.scope(|| visit(&entry))?;
            }
            Ok(is_done)
        };
        // One batch at a time, since `visit` must not run with a superuser's rights.
        let list =
            "SELECT id::text, start_lsn FROM wal2cdc._log_backlog WHERE source = $1 ORDER BY parked_at";
        let list =
            || self.latest.query(list, &[&self.source], |row| (row.value::<String>(0), row.value::<Lsn>(1)));
        for (id, start) in role::as_superuser(list) {
            let batch = role::as_superuser(|| {
                self.latest.query(PARKED, &[&self.source, &id], |row| row.value::<Vec<u8>>(0))
            });
            if take(&batch.concat(), start.0)? {
                return Ok(());
            }
        }
        match &self.unread {
            Unread::Held(records) => take(records, self.start_lsn).map(drop),
            Unread::InSlot(request) => {
                reading::read(request, |batch| take(batch, self.start_lsn).map(drop)).map(drop)
            }
        }
    }

    /// Visits each key and old key, with an entry that has it. One can come more than once.
    pub fn each_key(&self, mut visit: impl FnMut(&str, Order) -> Result<()>) -> Result<()> {
        // A key means the same all through an epoch.
        let keys = match self.timeline.last_epoch() {
            0 => {
                "(SELECT DISTINCT ON (key) key, committed_at, commit_lsn, ordinal FROM {log} WHERE key IS NOT NULL)"
            }
            _ => "SELECT key, committed_at, commit_lsn, ordinal FROM {log} WHERE key IS NOT NULL",
        };
        let old_keys =
            "SELECT old_key, committed_at, commit_lsn, ordinal FROM {log} WHERE old_key IS NOT NULL";
        self.latest.scan(statement(&format!("{keys} UNION ALL {old_keys}"), self.log)?, &[], |row| {
            visit(&row.value::<String>(0), order(row, 1)).map(ControlFlow::Continue)
        })?;
        self.each_waiting(|entry| {
            let mut keys = entry.key.into_iter().chain(entry.old_key.as_deref());
            keys.try_for_each(|key| visit(key, entry.order())).map(|()| false)
        })
    }

    /// The names of the table's columns now.
    pub fn present_columns(&self) -> Vec<String> {
        let columns =
            "SELECT attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped";
        self.latest.query(columns, &[&self.tracking.table], |row| row.value(0))
    }

    /// The names under which entries may have a column that is excluded now.
    pub fn excluded(&self) -> EpochNames {
        let mut excluded = self.tracking.excluded_names.clone();
        if excluded.is_empty() && self.tracking.excluded_numbers.is_empty() {
            return vec![BTreeSet::new(); self.timeline.last_epoch() + 1];
        }
        let numbers: Vec<_> =
            self.tracking.excluded_numbers.iter().map(|&number| i64::from(number)).collect();
        let renamed = "SELECT attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY ($2)";
        excluded.extend(self.latest.query(renamed, &[&self.tracking.table, &numbers], |row| row.value(0)));
        self.timeline.names_of_excluded(&excluded)
    }
}
