//! Writing to one log table. Its owner can break it or hang code on it, so each statement runs as that owner.

use std::time::Duration;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Batch, Entry, key_digest};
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
            for record in batch.records() {
                let is_wanted = |entry: &Entry| {
                    entry.lsn >= start_lsn
                        && Some(Timestamp::from_unix_micros(entry.committed_at)) >= self.horizon
                };
                if let Some(entry) = Some(Entry::parse(record)?).filter(is_wanted) {
                    columns.push(entry, self.images.before);
                }
            }
            self.as_owner(batch.lines.len(), || {
                statement(INSERT, self.table).map(|insert| columns.insert(&insert))
            })
        };
        memory::scope(append)
    }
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
        convert("before", entry.before.filter(|_| before_image != BeforeImage::None || entry.op == "d")),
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
        let documents = documents(&entry, before_image);
        self.documents.iter_mut().zip(documents).for_each(|(column, value)| column.push(value));
        self.commit_lsn.push(Lsn(entry.commit_lsn));
        self.ordinal.push(entry.ordinal);
        self.committed_at.push(Timestamp::from_unix_micros(entry.committed_at));
        self.xid.push(entry.xid);
        self.op.push(entry.op);
        self.partition.push(entry.partition);
    }

    fn insert(&self, statement: &[u8]) {
        let Self { commit_lsn, ordinal, committed_at, xid, op, partition, documents } = self;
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
