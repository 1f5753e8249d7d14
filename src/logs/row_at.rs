//! `wal2cdc.row_at()`: feeds a [`Replay`] with a key's entries from the log table, the backlog and the slot.
//!
//! It runs as the caller, writes nothing, and gives back each lock before it waits for another table.

use std::collections::BTreeSet;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Answer, Image, Obstacle, Order, Replay, Step};
use wal2cdc_core::{Error, Result};

use super::catalog;
use super::erase::Masks;
use super::journal::{self, Journal, Readable, go_on};
use super::key::{self, KeyType, Spellings};
use super::table::statement;
use crate::api::give_way::{self, Wait, letting_go};
use crate::pg::catalog::partitions;
use crate::pg::fmgr::subtransaction::Conflict;
use crate::pg::fmgr::{role, spi};
use crate::pg::jsonb::Jsonb;
use crate::pg::locks::{Lock, Mode, holders};
use crate::pg::value::{Lsn, Timestamp};
use crate::pg::wal;

/// The entries up to the moment that leave no doubt about the row, the last first. Nothing before that one matters.
const ANCHORS: &str = "SELECT committed_at, commit_lsn, ordinal, key FROM {log}
    WHERE key = $1 AND committed_at BETWEEN $2 AND $3 AND (op <> 'u' OR old_key IS NOT NULL OR $4 AND unavailable IS NULL)
    ORDER BY commit_lsn DESC, ordinal DESC";
/// `{spellings}` has one index scan for each, so that they are merged without a sort.
const ENTRIES: &str = "SELECT committed_at, commit_lsn, ordinal, op, key, old_key, before, after, unavailable,
           partition IS NOT NULL
    FROM ({spellings} (SELECT * FROM {log} WHERE old_key = ANY ($1) AND key <> ALL ($1) OR key IS NULL AND op = 't'
                       ORDER BY commit_lsn, ordinal)) entries
    WHERE committed_at >= $2 AND (commit_lsn, ordinal) >= ($3, $4) ORDER BY commit_lsn, ordinal";
const LAST_ERASURE: &str =
    "SELECT max(erased_at) FROM wal2cdc._log_erasures WHERE log = $1 AND key = ANY ($2)";

/// How often the present row is read again because DDL has followed the read.
const MAX_TRIES: usize = 5;

/// One question to one log.
struct Question {
    log: Readable,
    key: Jsonb,
    moment: Timestamp,
}

/// What the log has to say.
struct RowAnswer {
    answer: Answer,
    /// As events spell it now.
    key: Image,
    /// The excluded columns, by their names at the moment and now.
    excluded: [BTreeSet<String>; 2],
    last_break: Option<Timestamp>,
}

/// A row as it was at a moment, if there was one with that key.
pub fn row_at(table: u32, key: Jsonb, moment: Timestamp) -> Result<Option<Jsonb>> {
    let question = Question { log: Readable::find(table, Some(moment))?, key, moment };
    let (mut reply, mut present) = (question.ask(moment)?, None);
    for tries in 1.. {
        let Answer::Present(rewind) = &reply.answer else { break };
        if rewind.as_logged.is_some() && !can_read(table) {
            reply.answer = Answer::Row(rewind.as_logged.clone());
            break;
        }
        // The row first, then all entries up to the present: these undo whatever came after the moment.
        let began = Timestamp::now();
        present = present_row(table, key::jsonb(&reply.key))?;
        reply = question.ask(Timestamp::now())?;
        match reply.last_break.filter(|&at| at >= began && matches!(reply.answer, Answer::Present(_))) {
            None => break,
            Some(at) if tries == MAX_TRIES => {
                reply.answer =
                    Answer::CannotTell(Obstacle { committed_at: at.0, what: "another schema change" });
            }
            Some(_) => {}
        }
    }
    let [excluded_then, excluded_now] = &reply.excluded;
    let row = match reply.answer {
        Answer::Row(row) => Ok(row),
        Answer::Present(rewind) => rewind.apply(present.map(|row| row.without(excluded_now))),
        Answer::CannotTell(obstacle) => Err(obstacle),
    };
    let row = row.map_err(|obstacle| question.cannot_tell(&reply.key, obstacle))?;
    Ok(row.map(|row| key::jsonb(&row.without(excluded_then))))
}

/// Whether this transaction has changed the table's rows or columns.
fn has_written(table: u32) -> bool {
    let own_locks = "SELECT relation, mode = 'RowExclusiveLock'
                            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND age(xmin) <= 0)
                     FROM pg_locks WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
                                     AND relation = ANY ($1)";
    let locked = spi::query(own_locks, &[&partitions::tree(table)], |row| (row.value(0), row.value(1)));
    locked.into_iter().any(|(member, was_written)| was_written || partitions::has_new_storage(member))
}

fn can_read(table: u32) -> bool {
    let may_read = "SELECT has_table_privilege($1, 'SELECT') AND NOT row_security_active($1)";
    !wal::is_standby() && spi::scalar(may_read, &[&table]) == Some(true) && !has_written(table)
}

fn present_row(table: u32, key: Jsonb) -> Result<Option<Image>> {
    if has_written(table) {
        return Err(Error::new(
            Code::ActiveTransaction,
            format!("this transaction has written to {}, which hides what the row was", catalog::name(table)),
            "Call row_at before writing, or in another transaction.",
        ));
    }
    let find = || {
        let (query, members) = ("SELECT wal2cdc._present_row($1, $2, $3)", partitions::tree(table));
        let read = |row: &spi::Row| row.get::<String>(0);
        Ok(spi::with_latest_snapshot(|latest| latest.query(query, &[&table, &key, &members], read)).pop())
    };
    Ok(when_readable(table, find)?.flatten().and_then(|row| Image::parse(&row)))
}

/// Runs a query of the table. It waits for DDL while it holds none of the table's partitions.
fn when_readable<T>(source: u32, query: impl Fn() -> Result<T>) -> Result<T> {
    let wait = Wait::new(format!("table {}", catalog::name(source)));
    let mut deadlocked_since = None;
    loop {
        match letting_go(|| give_way::briefly(give_way::patience(), &query))? {
            Ok(found) => return Ok(found),
            Err(Conflict::Serialization) => {
                let message = format!("could not serialize access to table {}", catalog::name(source));
                return Err(Error::new(Code::SerializationFailure, message, "Try the transaction again."));
            }
            // The lock may be an index's or a catalog's, whose holder is not waited for below.
            Err(Conflict::Deadlock) => wait.bear_deadlock(&mut deadlocked_since)?,
            Err(Conflict::LockTimeout) => deadlocked_since = None,
        }
        for holder in
            partitions::tree(source).into_iter().flat_map(|member| holders(member, Mode::AccessShare))
        {
            wait.for_any(&[Lock::EndOf(holder)])?;
        }
        wait.for_any(&[])?;
    }
}

impl Question {
    /// Goes by the entries that can have been committed up to `through`, and perhaps by later ones.
    fn ask(&self, through: Timestamp) -> Result<RowAnswer> {
        let Readable { table, reaches_back_to, refreshed_at, is_passed_on, .. } = self.log;
        let needs_slot = is_passed_on || refreshed_at.is_none_or(|refreshed_at| through >= refreshed_at);
        if needs_slot && wal::is_standby() {
            return Err(Error::new(
                Code::NotInRequiredState,
                format!("the log of {} does not show this row at that time yet", catalog::name(table)),
                "A standby cannot see the changes that wait in the primary's slot. Ask the primary.",
            ));
        }
        self.log.read(needs_slot, |journal| {
            let (key_type, timeline) = (KeyType::of(table, journal.latest), &journal.timeline);
            let key = key_type.as_meant(&self.key, key_type.typed(self.key.clone(), journal), journal)?;
            let spellings = key_type.spellings(&key, timeline.last_epoch(), journal)?;
            let mut breaks = journal.breaks.clone();
            breaks.retain(|it| it.committed_at >= reaches_back_to.0);
            let last_break = breaks.iter().map(|it| Timestamp(it.committed_at)).max();
            let erased_at = role::as_superuser(|| {
                journal.latest.query(LAST_ERASURE, &[&journal.log, &spellings.all()], |row| row.get(0)).pop()
            });
            let erased_at = erased_at.flatten().map(|at: Timestamp| at.0);
            let mut replay = Replay::new(journal.images, self.moment.0, breaks, erased_at);
            self.replay(journal, &spellings, &Masks::find(journal, &key_type)?, &mut replay)?;
            let excluded = journal.excluded();
            let epochs = [timeline.epoch((self.moment.0, u64::MAX, i64::MAX)), timeline.last_epoch()];
            let excluded = epochs.map(|epoch| excluded[epoch].clone());
            Ok(RowAnswer { answer: replay.finish(&excluded[0]), key, excluded, last_break })
        })
    }

    fn replay(
        &self,
        journal: &Journal,
        spellings: &Spellings,
        masks: &Masks,
        replay: &mut Replay,
    ) -> Result<()> {
        let since = self.log.reaches_back_to;
        // Returns whether the answer is settled.
        let mut push = |order: Order, key: Option<&str>, old_key: Option<&str>, step: Step| {
            let is_wanted = |key| spellings.has(key, journal.timeline.epoch(order));
            let (has_key, had_key) = (key.map(is_wanted), old_key.map(is_wanted));
            if order.0 < since.0 || !(step.op == "t" || has_key == Some(true) || had_key == Some(true)) {
                return false;
            }
            let [before, after] =
                [step.before, step.after].map(|image| Some(masks.apply(order, key, image?)));
            replay.push(&Step {
                position: (order.1, order.2),
                committed_at: order.0,
                moved_in: had_key == Some(false),
                moved_out: has_key == Some(false),
                before: before.as_deref(),
                after: after.as_deref(),
                ..step
            })
        };
        let ((lsn, ordinal), keys) = (self.anchor(journal, spellings)?, spellings.all());
        let scan = |place| {
            format!(
                "(SELECT * FROM {{log}} WHERE key = $1[{place}] AND commit_lsn >= $3 ORDER BY commit_lsn, ordinal) UNION ALL "
            )
        };
        let entries = ENTRIES.replace("{spellings}", &(1..=keys.len()).map(scan).collect::<String>());
        let mut is_settled = false;
        journal.latest.scan(
            statement(&entries, journal.log)?,
            &[&keys, &since, &Lsn(lsn), &ordinal],
            |row| {
                let texts = [3, 4, 5, 6, 7, 8].map(|column| row.get::<String>(column));
                let [op, key, old_key, before, after, unavailable] = texts.each_ref().map(Option::as_deref);
                let (op, is_partial) = (op.unwrap_or_default(), row.value(9));
                let step = Step { op, before, after, unavailable, is_partial, ..Step::default() };
                is_settled = push(journal::order(row, 0), key, old_key, step);
                Ok(go_on(is_settled))
            },
        )?;
        if is_settled {
            return Ok(());
        }
        journal.each_waiting(|entry| {
            let (op, before, after, unavailable) = (entry.op, entry.before, entry.after, entry.unavailable);
            let is_partial = entry.partition.is_some();
            let step = Step { op, before, after, unavailable, is_partial, ..Step::default() };
            Ok(push(entry.order(), entry.key, entry.old_key.as_deref(), step))
        })
    }

    /// The position from which the log table's entries matter.
    fn anchor(&self, journal: &Journal, spellings: &Spellings) -> Result<(u64, i64)> {
        let (since, whole) = (self.log.reaches_back_to, journal.images.give_whole_rows());
        let mut anchor = (0, 0);
        for key in spellings.all() {
            journal.latest.scan(
                statement(ANCHORS, journal.log)?,
                &[&key, &since, &self.moment, &whole],
                |row| {
                    let order = journal::order(row, 0);
                    let is_wanted = spellings.has(&row.value::<String>(3), journal.timeline.epoch(order));
                    if is_wanted {
                        anchor = anchor.max((order.1, order.2));
                    }
                    Ok(go_on(is_wanted))
                },
            )?;
        }
        Ok(anchor)
    }

    fn cannot_tell(&self, key: &Image, obstacle: Obstacle) -> Error {
        let message = "SELECT format('the log of %s cannot tell what row %s was at %s: at %s came %s',
                                     $1::regclass, $2, $3, $4, $5)";
        let (key, at) = (key::jsonb(key), Timestamp(obstacle.committed_at));
        let message = spi::scalar(message, &[&self.log.table, &key, &self.moment, &at, &obstacle.what]);
        Error::new(Code::NoData, message.unwrap_or(String::new()), "Ask for a later time.")
    }
}
