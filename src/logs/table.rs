//! Writing to one log table. Its owner can break it or hang code on it, so each statement runs as that owner.

use std::time::Duration;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Batch, Entry, ParsedEntry, key_digest};
use wal2cdc_core::options::BeforeImage;
use wal2cdc_core::{Error, Result, json};

use super::catalog::Log;
use super::locks;
use crate::api::give_way;
use crate::pg::catalog::names::quoted_name;
use crate::pg::catalog::partitions;
use crate::pg::fmgr::{role, spi};
use crate::pg::jsonb::Jsonb;
use crate::pg::locks::{Lock, Mode};
use crate::pg::memory;
use crate::pg::settings::with_settings;
use crate::pg::value::{Lsn, Timestamp};

/// What a B-tree entry leaves for the key, beside the position.
const KEY_ROOM: usize = 2600;
pub const TIME_LIMIT: Duration = Duration::from_secs(10);
const TIME_PER_MEGABYTE: Duration = Duration::from_secs(1);

// In a select list, unlike in FROM, `unnest` stores nothing and so needs no temporary file.
const INSERT: &str = "INSERT INTO {log} (commit_lsn, ordinal, committed_at, xid, op, partition,
                                         key, old_key, before, after, context, unavailable)
                      SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6),
                             unnest($7), unnest($8), unnest($9), unnest($10), unnest($11), unnest($12)";

/// A statement with the log table's name in place of `{log}`. The table must be locked.
pub fn statement(text: &str, table: u32) -> Result<Vec<u8>> {
    let name = quoted_name(table).ok_or_else(|| {
        Error::new(Code::NotInRequiredState, "the log table was dropped", "Run wal2cdc.check().")
    })?;
    Ok(text.split("{log}").map(str::as_bytes).collect::<Vec<_>>().join(&name[..]))
}

/// A key as a log stores it: itself, or its digest if it is too long to index.
pub fn indexable(key: Jsonb) -> Jsonb {
    if key.fits(KEY_ROOM) { key } else { Jsonb::parse(&key_digest(&key.text())) }
}

/// Falls back on a string for JSON that jsonb cannot hold. No value may fail its batch, or it would block its log.
pub fn storable(text: &str) -> Option<Jsonb> {
    Jsonb::try_parse(text).or_else(|| Jsonb::try_parse(&json::quoted(text)))
}

/// Runs `work` as the owner of a locked table, for no longer than the limit. Only inside a subtransaction, which a
/// timeout leaves broken.
pub fn as_table_owner<T>(table: u32, time_limit: Duration, work: impl FnOnce() -> T) -> Result<T> {
    let owner = partitions::owner(table).ok_or_else(|| {
        Error::new(Code::NotInRequiredState, "the table was dropped", "Run wal2cdc.check().")
    })?;
    role::with_timeout(time_limit, || role::as_restricted(owner, work)).ok_or_else(|| {
        let message =
            format!("a statement on the table was cancelled, or took more than {} s", time_limit.as_secs());
        Error::new(
            Code::LimitExceeded,
            message,
            "Look at the triggers, rules and indexes that were added to it.",
        )
    })
}

impl Log {
    pub fn lock(&self) -> Lock {
        Lock::Table(self.table, Mode::RowExclusive)
    }

    /// Runs statements on `bytes` of entries as the table's owner. Only inside a subtransaction.
    pub fn as_owner<T>(&self, bytes: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let time_limit = TIME_LIMIT + TIME_PER_MEGABYTE * (bytes >> 20) as u32;
        let run = || {
            self.lock().acquire();
            as_table_owner(self.table, time_limit, work)?
        };
        locks::while_writing(|| {
            with_settings([(c"row_security", Some(c"off"))], || {
                give_way::with_short_waits(give_way::patience(), run)
            })
        })
    }

    /// Adds the batch's entries, but for those written before `start_lsn` and those that have expired.
    pub fn append(&self, batch: &Batch, start_lsn: u64) -> Result<()> {
        let append = || {
            let mut columns = EntryArrays::default();
            let is_wanted = |lsn, committed_at| {
                lsn >= start_lsn && Some(Timestamp::from_unix_micros(committed_at)) >= self.horizon
            };
            for (record, parsed) in batch.entries() {
                match parsed {
                    Some(entry) if is_wanted(entry.lsn, entry.committed_at) => {
                        columns.push_parsed(&entry, self.images.before)
                    }
                    Some(_) => {}
                    None => {
                        let entry = Entry::parse(record)?;
                        if is_wanted(entry.lsn, entry.committed_at) {
                            columns.push(entry, self.images.before);
                        }
                    }
                }
            }
            self.as_owner(batch.lines.len(), || {
                statement(INSERT, self.table).map(|insert| columns.insert(&insert))
            })
        };
        memory::scope(append)
    }
}

/// A delete's `before` is all that its entry has of the row.
fn keeps_before(op: &str, before_image: BeforeImage) -> bool {
    before_image != BeforeImage::None || op == "d"
}

/// An entry's `key`, `old_key`, `before`, `after`, `context` and `unavailable`, as a log table has them.
pub fn documents(entry: &Entry, before_image: BeforeImage) -> [Option<Jsonb>; 6] {
    let mut lost = Vec::new();
    let mut convert = |name, text: Option<&str>| {
        let value = storable(text?);
        lost.extend(value.is_none().then_some(name));
        value
    };
    [
        convert("key", entry.key).map(indexable),
        convert("old_key", entry.old_key.as_deref()).map(indexable),
        convert("before", entry.before.filter(|_| keeps_before(entry.op, before_image))),
        convert("after", entry.after),
        convert("context", entry.context),
        entry.unavailable_with(&lost).and_then(|names| Jsonb::try_parse(&names)),
    ]
}

/// Entries as one array for each column.
#[derive(Default)]
struct EntryArrays<'a> {
    commit_lsn: Vec<Lsn>,
    ordinal: Vec<i64>,
    committed_at: Vec<Timestamp>,
    xid: Vec<i64>,
    op: Vec<&'a str>,
    partition: Vec<Option<String>>,
    documents: [Vec<Option<Jsonb>>; 6],
}

impl<'a> EntryArrays<'a> {
    fn push(&mut self, entry: Entry<'a>, before_image: BeforeImage) {
        let Entry { commit_lsn, ordinal, lsn, committed_at, xid, op, .. } = entry;
        let head = ParsedEntry { commit_lsn, ordinal, lsn, committed_at, xid, op, documents: [None; 6] };
        let documents = documents(&entry, before_image);
        self.push_values(&head, entry.partition, documents);
    }

    fn push_parsed(&mut self, entry: &ParsedEntry<'a>, before_image: BeforeImage) {
        let [key, old_key, before, after, context, unavailable] = Jsonb::of_entry(entry);
        let before = before.filter(|_| keeps_before(entry.op, before_image));
        self.push_values(
            entry,
            None,
            [key.map(indexable), old_key.map(indexable), before, after, context, unavailable],
        );
    }

    fn push_values(
        &mut self,
        head: &ParsedEntry<'a>,
        partition: Option<String>,
        documents: [Option<Jsonb>; 6],
    ) {
        self.documents.iter_mut().zip(documents).for_each(|(column, value)| column.push(value));
        self.commit_lsn.push(Lsn(head.commit_lsn));
        self.ordinal.push(head.ordinal);
        self.committed_at.push(Timestamp::from_unix_micros(head.committed_at));
        self.xid.push(head.xid);
        self.op.push(head.op);
        self.partition.push(partition);
    }

    fn insert(mut self, statement: &[u8]) {
        self.documents.iter_mut().for_each(cut_last_nulls);
        cut_last_nulls(&mut self.partition);
        let Self { commit_lsn, ordinal, committed_at, xid, op, partition, documents } = &self;
        let [key, old_key, before, after, context, unavailable] = documents;
        spi::execute(
            statement,
            &[
                commit_lsn,
                ordinal,
                committed_at,
                xid,
                op,
                partition,
                key,
                old_key,
                before,
                after,
                context,
                unavailable,
            ],
        );
    }
}

/// Shortens a column's array. The statement fills a shorter one up with nulls, at less cost.
fn cut_last_nulls<T>(column: &mut Vec<Option<T>>) {
    column.truncate(column.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
}
