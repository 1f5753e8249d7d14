//! `wal2cdc.erase()`: removes one row's values from its entries, in the log table and in the backlog.
//!
//! The caller's own changes cannot be decoded before it commits. So an erasure in a transaction that has changed the
//! table stays pending: the round that logs that transaction does it again before it commits, and readers mask until then.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Batch, ERASED, Entry, EpochNames, Order, erase_in_record, erase_values};
use wal2cdc_core::{Error, Result};

use super::catalog::{self, Log};
use super::doubts::END;
use super::history::trace;
use super::journal::{Journal, PARKED, Readable, arrays, no_log};
use super::key::KeyType;
use super::pending::Pending;
use super::sought::Sought;
use super::table::statement;
use super::{locks, refresh};
use crate::api::give_way::Wait;
use crate::pg::catalog::partitions;
use crate::pg::error;
use crate::pg::fmgr::subtransaction::{Conflict, Failure, attempt};
use crate::pg::fmgr::{role, spi};
use crate::pg::jsonb::Jsonb;
use crate::pg::value::Json;

/// One statement changes no more entries than this.
const MAX_ENTRIES: usize = 1000;

const UPDATE: &str = "UPDATE {log} SET (before, after) = (
        SELECT images[1], images[2] FROM (SELECT ARRAY(
            SELECT CASE WHEN jsonb_typeof(image) <> 'object' THEN to_jsonb($5) ELSE image || (
                SELECT coalesce(jsonb_object_agg(name, $5), '{}') FROM jsonb_object_keys(image) name
                WHERE ($6 OR name = ANY ($4)) AND (key ? name) IS NOT TRUE) END
            FROM unnest(ARRAY[before, after]) image) AS images) erased)
    FROM unnest($1, $2, $3) wanted (at, lsn, n) WHERE committed_at = at AND commit_lsn = lsn AND ordinal = n";
/// Takes the arguments of [`UPDATE`], and finds what it has left.
const LEFT: &str =
    "SELECT FROM {log}, unnest($1, $2, $3) wanted (at, lsn, n), unnest(ARRAY[before, after]) image
    WHERE committed_at = at AND commit_lsn = lsn AND ordinal = n AND CASE jsonb_typeof(image)
        WHEN 'object' THEN EXISTS (SELECT FROM jsonb_each(image) field (name, value)
            WHERE ($6 OR name = ANY ($4)) AND (key ? name) IS NOT TRUE AND value <> to_jsonb($5))
        ELSE image <> to_jsonb($5) END LIMIT 1";
const NAMED: &str = "SELECT FROM {log}, unnest($1, $2, $3) wanted (at, lsn, n)
    WHERE committed_at = at AND commit_lsn = lsn AND ordinal = n AND (before ? $4 OR after ? $4) LIMIT 1";
const FIELDS: &str = "SELECT DISTINCT name FROM {log}, unnest($1, $2, $3) wanted (at, lsn, n),
        unnest(ARRAY[before, after]) image, jsonb_each(CASE jsonb_typeof(image) WHEN 'object' THEN image END) field (name, value)
    WHERE committed_at = at AND commit_lsn = lsn AND ordinal = n AND value <> to_jsonb($4)";

/// Which values go.
struct Erasure {
    /// With their epochs.
    entries: BTreeMap<Order, usize>,
    /// `None` for all columns.
    names: Option<EpochNames>,
}

impl Erasure {
    fn new(journal: &Journal, entries: &BTreeSet<Order>, columns: Option<&[String]>) -> Self {
        Self {
            entries: entries.iter().map(|&entry| (entry, journal.timeline.epoch(entry))).collect(),
            names: columns.map(|columns| {
                // The alterations do not follow an excluded column, so it may have had any of the former names.
                let excluded = &journal.tracking.excluded_names;
                let mut columns = columns.to_vec();
                if columns.iter().any(|name| excluded.contains(name)) {
                    let present = journal.present_columns();
                    columns.extend(excluded.iter().filter(|name| !present.contains(name)).cloned());
                }
                journal.timeline.names_of(&columns, &journal.present_columns())
            }),
        }
    }

    fn again(pending: &Pending, journal: &Journal, key_type: &KeyType, through: Order) -> Result<Self> {
        let traced = trace(journal, key_type, &Sought::read(&pending.key, key_type, journal), through)?;
        Ok(Self::new(journal, &traced.entries, pending.columns.as_deref()))
    }

    fn names(&self, epoch: usize) -> Option<&BTreeSet<String>> {
        self.names.as_ref().map(|names| &names[epoch])
    }

    /// Warns of values that stay under a name whose fate the log does not know, as after changes that it missed.
    fn warn_of_unknown_columns(&self, journal: &Journal) -> Result<()> {
        let Some(erased) = &self.names else { return Ok(()) };
        let (present, mut unknown) = (journal.present_columns(), BTreeSet::new());
        let entries: Vec<_> = self.entries.iter().collect();
        for part in entries.chunk_by(|a, b| a.1 == b.1) {
            let epoch = *part[0].1;
            let (times, lsns, ordinals) = arrays(&part.iter().map(|(order, _)| **order).collect::<Vec<_>>());
            let fields = statement(FIELDS, journal.log)?;
            let names =
                journal.latest.query(fields, &[&times, &lsns, &ordinals, &ERASED], |row| row.value(0));
            let is_unknown = |name: &String| {
                let last = journal.timeline.last_name(epoch, name);
                !erased[epoch].contains(name) && last.is_some_and(|last| !present.iter().any(|it| it == last))
            };
            unknown.extend(names.into_iter().filter(is_unknown).map(|name| format!("\"{name}\"")));
        }
        if !unknown.is_empty() {
            let names = Vec::from_iter(unknown).join(", ");
            error::warn(&Error::new(
                Code::NoData,
                format!("the row's entries keep values under names that the table no longer has: {names}"),
                "The log does not know what became of those columns. If one is a former name, erase it too.",
            ));
        }
        Ok(())
    }

    /// Writes the erasure to the log. Only inside a subtransaction.
    fn apply(&self, log: &Log) -> Result<()> {
        if !self.entries.is_empty() {
            self.apply_to_backlog(log)?;
        }
        let entries: Vec<_> = self.entries.iter().collect();
        for part in entries.chunk_by(|a, b| a.1 == b.1).flat_map(|epoch| epoch.chunks(MAX_ENTRIES)) {
            let (times, lsns, ordinals) = arrays(&part.iter().map(|(order, _)| **order).collect::<Vec<_>>());
            let names: Vec<_> = self.names(*part[0].1).into_iter().flatten().cloned().collect();
            let all = self.names.is_none();
            let left = log.as_owner(part.len() << 16, || {
                let run = |text| {
                    let text = statement(text, log.table)?;
                    Ok(spi::execute(text, &[&times, &lsns, &ordinals, &names, &ERASED, &all]))
                };
                run(UPDATE).and_then(|_| run(LEFT))
            })?;
            if left > 0 {
                return Err(Error::new(
                    Code::NotInRequiredState,
                    format!(
                        "a trigger or rule on {} kept the values from being erased",
                        catalog::name(log.table)
                    ),
                    "Disable it for the transaction that erases. Nothing was erased.",
                ));
            }
        }
        Ok(())
    }

    fn apply_to_backlog(&self, log: &Log) -> Result<()> {
        let list = "SELECT id::text FROM wal2cdc._log_backlog WHERE source = $1";
        for id in spi::query(list, &[&log.source], |row| row.value::<String>(0)) {
            let batch = Batch::new(None, spi::scalar(PARKED, &[&log.source, &id]).unwrap_or_default());
            let erased = |record| {
                let entry = Entry::parse(record)?;
                let erase = |&epoch| Cow::Owned(erase_in_record(record, &entry, self.names(epoch)));
                Ok(self.entries.get(&entry.order()).map_or(Cow::Borrowed(record), erase))
            };
            let records = batch.records().map(erased).collect::<Result<Vec<_>>>()?;
            if records.iter().any(|record| matches!(record, Cow::Owned(_))) {
                let events: Vec<_> = records.iter().map(|record| Json(record)).collect();
                let write = "UPDATE wal2cdc._log_backlog SET events = $3 WHERE source = $1 AND id = $2::uuid";
                spi::execute(write, &[&log.source, &id, &events]);
            }
        }
        Ok(())
    }
}

/// Runs as the caller, and takes the logs' lock itself. Returns the number of the row's entries.
pub fn erase(table: u32, key: Jsonb, columns: Option<Vec<String>>) -> Result<i64> {
    let (caller, readable) = (role::current_user(), Readable::find(table, None)?);
    if spi::scalar("SELECT pg_catalog.has_table_privilege($1, 'UPDATE')", &[&readable.log]) != Some(true) {
        let message = format!("permission denied to erase from the log of {}", catalog::name(table));
        return Err(Error::new(Code::InsufficientPrivilege, message, "erase needs UPDATE on the log table."));
    }
    role::as_superuser(|| locks::lock_logs().and_then(|()| refresh::drain_if_behind()))?;
    let readable = readable.after_own_swap()?;
    let log = role::as_superuser(catalog::logs)?.remove(&readable.replaced.unwrap_or(table));
    let log = log.filter(|log| log.table == readable.log).ok_or_else(|| no_log(table))?;
    Wait::new("a change log").for_any(&[log.lock()])?;
    let (sought, erasure) = readable.read(false, |journal| {
        let key_type = KeyType::of(table, journal.latest);
        let sought = Sought::find(key, &key_type, journal)?;
        let traced = trace(journal, &key_type, &sought, END)?;
        columns
            .iter()
            .try_for_each(|columns| require_columns(columns, journal, &key_type, &traced.entries))?;
        traced.warn(journal);
        let erasure = Erasure::new(journal, &traced.entries, columns.as_deref());
        erasure.warn_of_unknown_columns(journal)?;
        Ok((sought, erasure))
    })?;
    role::as_superuser(|| {
        let wait = Wait::new("the entries to erase, which another transaction has locked");
        while let Err(failure) = attempt(|| erasure.apply(&log)) {
            match failure {
                Failure::Returned(error) => return Err(error),
                Failure::Raised(error) if matches!(error.conflict(), Some(Conflict::LockTimeout)) => {
                    wait.for_any(&[])?
                }
                Failure::Raised(error) => error.raise(),
            }
        }
        let count = erasure.entries.len() as i64;
        spi::execute(
            "SELECT wal2cdc._record_erasure($1, $2, $3, CASE WHEN $4 THEN $5 END, $6, $7, $8)",
            &[
                &log.source,
                &sought.shown(),
                &sought.written(),
                &columns.is_some(),
                &columns.unwrap_or_default(),
                &count,
                &caller,
                &partitions::tree(table),
            ],
        );
        Ok(count)
    })
}

fn require_columns(
    columns: &[String],
    journal: &Journal,
    key: &KeyType,
    entries: &BTreeSet<Order>,
) -> Result<()> {
    let (table, present) = (catalog::name(journal.tracking.table), journal.present_columns());
    if columns.is_empty() {
        return Err(Error::option("the list of columns to erase is empty", "Leave it out to erase all."));
    }
    if let Some(name) = columns.iter().find(|name| key.names.contains(name)) {
        return Err(Error::option(
            format!("cannot erase column \"{name}\": it is in the key of {table}"),
            "Entries are found by their key. To remove that too, delete them from the log table.",
        ));
    }
    let is_known = |name: &String| {
        present.contains(name)
            || journal.timeline.mentions(name)
            || journal.tracking.excluded_names.contains(name)
    };
    let (times, lsns, ordinals) = arrays(&entries.iter().copied().collect::<Vec<_>>());
    for name in columns.iter().filter(|name| !is_known(name)) {
        if journal
            .latest
            .query(statement(NAMED, journal.log)?, &[&times, &lsns, &ordinals, name], |_| ())
            .is_empty()
        {
            return Err(Error::option(
                format!("{table} has no column \"{name}\", and its log knows of none"),
                "Give a column's present or former name, without quotes. Nothing was erased.",
            ));
        }
    }
    Ok(())
}

/// Does a log's pending erasures again, now that a round has brought their transactions' changes. If the log table
/// refuses, they stay pending. `is_final` says that the round has read all that was committed.
pub fn finish(log: &Log, pending: &[Pending], is_final: bool) {
    let began = Instant::now();
    let redo = |pending: &Pending| {
        let find = |latest: &_| {
            let Some(journal) = Journal::open(latest, log.table, false)? else { return Ok(None) };
            let mut key_type = KeyType::of(log.source, latest);
            key_type.casts_as_owner = true;
            Erasure::again(pending, &journal, &key_type, pending.through).map(Some)
        };
        let erasure = log.as_owner(1 << 30, || spi::with_latest_snapshot(find))?;
        erasure.map_or(Ok(0), |erasure| erasure.apply(log).map(|()| erasure.entries.len()))
    };
    match attempt(|| pending.iter().map(redo).collect::<Result<Vec<_>>>()) {
        Ok(counts) => {
            pending.iter().zip(counts).for_each(|(it, count)| it.store(is_final.then_some(count as i64)))
        }
        Err(failure) => {
            pending.iter().for_each(|pending| pending.store(None));
            catalog::record_fault(log, failure.message(), began.elapsed());
        }
    }
}

/// The pending erasures of a log, for its readers.
pub struct Masks(Vec<Erasure>);

impl Masks {
    pub fn find(journal: &Journal, key_type: &KeyType) -> Result<Self> {
        let mut pending = role::as_superuser(|| Pending::of(journal.log, journal.latest));
        if !pending.is_empty() {
            journal.each_waiting(|entry| {
                pending.iter_mut().for_each(|pending| pending.note(entry));
                Ok(false)
            })?;
        }
        pending
            .iter()
            .map(|it| Erasure::again(it, journal, key_type, it.through))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// An image of this entry.
    pub fn apply<'a>(&self, entry: Order, key: Option<&str>, image: &'a str) -> Cow<'a, str> {
        self.0.iter().fold(image.into(), |image, erasure| match erasure.entries.get(&entry) {
            Some(&epoch) => erase_values(&image, key, erasure.names(epoch)).into(),
            None => image,
        })
    }
}
