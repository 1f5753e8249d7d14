//! Finds where a row's entries may be other than those that its keys lead to, so that the caller can be told.

use std::collections::BTreeSet;

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Alteration, Image, Order, Trace};
use wal2cdc_core::{Error, Result};

use super::catalog;
use super::history::{StoredEntry, entry_at};
use super::journal::{self, Journal, arrays};
use super::key::{KeyType, Spellings};
use super::sought::Sought;
use super::table::statement;
use crate::pg::error;
use crate::pg::value::Timestamp;

pub const END: Order = (i64::MAX, 0, 0);

/// The log's first key, and its last one before each of the given places.
const SAMPLES: &str = "(SELECT committed_at, commit_lsn, ordinal, key FROM {log} WHERE key IS NOT NULL ORDER BY 1, 2, 3 LIMIT 1)
    UNION SELECT e.* FROM unnest($1, $2, $3) place (at, lsn, n), LATERAL (
        SELECT committed_at, commit_lsn, ordinal, key FROM {log}
        WHERE (committed_at, commit_lsn, ordinal) < (at, lsn, n) AND key IS NOT NULL ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT 1) e";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// A key that the row may have had in another partition.
    Moved(String),
    /// Entries have a key of these columns, and nothing links it to the row's.
    OtherKey(Vec<String>),
    /// An update at this time was logged without its old key.
    NoOldKey(i64),
    /// Keys were computed anew at this time, and nothing shows whether the row kept its own.
    Rewritten(i64),
    /// The same, but the entries on the far side have other values, and were left out.
    Renumbered(i64),
    /// Other columns became the key at this time, and the row was not found before it.
    Rekeyed(i64),
}

impl Doubt {
    pub fn warn(&self, journal: &Journal) {
        let time = |at: &i64| {
            let text =
                journal.latest.query("SELECT $1::text", &[&Timestamp(*at)], |row| row.value::<String>(0));
            text.concat()
        };
        let look = format!(
            "Look for the row's other entries in {}, and name one with wal2cdc.log_entry.",
            catalog::name(journal.log)
        );
        let (message, hint) = match self {
            Self::Moved(key) => (
                format!("the row may have had the key {key} in another partition"),
                "The log cannot tell a move from a delete and an insert. If it is the same row, pass that key too."
                    .into(),
            ),
            Self::OtherKey(names) => (
                format!("the row may have further entries under a key of other columns: ({})", names.join(", ")),
                "The log cannot link that key to the one that you gave. Pass the row's key in those columns too.".into(),
            ),
            Self::NoOldKey(at) => (
                format!("the row may have changed its key at {}, in an update whose old key was not logged", time(at)),
                look,
            ),
            Self::Rewritten(at) => (
                format!("the row is taken to have kept its key at {}, when ALTER TABLE computed all keys anew", time(at)),
                format!("If that changed their values, this key was another row's before: roll an erasure back. {look}"),
            ),
            Self::Renumbered(at) => (
                format!("the row could not be followed past {}, when ALTER TABLE gave its key to another row", time(at)),
                look,
            ),
            Self::Rekeyed(at) => (
                format!("the row could not be followed back past {}, when other columns became its table's key", time(at)),
                look,
            ),
        };
        error::warn(&Error::new(Code::NoData, message, hint));
    }
}

/// Whether the log table has an entry from before this place.
pub fn has_entries_before(journal: &Journal, place: Order) -> Result<bool> {
    let earlier = statement("SELECT FROM {log} WHERE committed_at < $1 LIMIT 1", journal.log)?;
    let mut found = !journal.latest.query(earlier, &[&Timestamp(place.0)], |_| ()).is_empty();
    if !found {
        journal.each_waiting(|entry| {
            found = entry.order() < place;
            Ok(true)
        })?;
    }
    Ok(found)
}

/// The row's entries on either side of a place.
fn around(journal: &Journal, entries: &BTreeSet<Order>, place: Order) -> Result<[Option<StoredEntry>; 2]> {
    let read = |order: Option<&Order>| order.map_or(Ok(None), |&order| entry_at(journal, order));
    Ok([read(entries.range(..place).next_back())?, read(entries.range(place..).next())?])
}

/// Checks by the row's other values that it kept its key through each `ALTER … TYPE`, and takes out the entries of a
/// row that did not.
pub fn check_rewrites(
    journal: &Journal,
    sought: &Sought,
    entries: &mut BTreeSet<Order>,
) -> Result<Vec<Doubt>> {
    let mut rewrites: Vec<_> = journal.timeline.key_rewrites().collect();
    // Outwards from the entry that was asked for.
    let start = sought.entry().unwrap_or(END);
    rewrites.sort_by_key(|(place, _)| place.0.abs_diff(start.0));
    let (mut doubts, mut is_cut) = (Vec::new(), [false; 2]);
    for (place, alteration) in rewrites {
        let side = usize::from(place > start);
        if is_cut[side] {
            continue;
        }
        let [earlier, later] = around(journal, entries, place)?;
        let was_there = earlier.as_ref().is_some_and(|entry| entry.op != "d");
        let is_same = match (&earlier, &later) {
            (_, Some(later)) if later.op == "c" => Some(!was_there),
            (Some(_), Some(_)) if !was_there => Some(false),
            (Some(earlier), Some(later)) => has_same_values(journal, earlier, later, place, alteration),
            (Some(_), None) if !was_there && sought.entry().is_some() => Some(true),
            (Some(_), None) => None,
            (None, _) => (!has_entries_before(journal, place)?).then_some(true),
        };
        match is_same {
            Some(true) => {}
            Some(false) => {
                entries.retain(|&entry| (entry < place) == (start < place));
                is_cut[side] = true;
                doubts.push(Doubt::Renumbered(place.0));
            }
            None => doubts.push(Doubt::Rewritten(place.0)),
        }
    }
    Ok(doubts)
}

/// Whether the later entry starts from the values that the earlier one left. `None` if they have none to compare.
fn has_same_values(
    journal: &Journal,
    earlier: &StoredEntry,
    later: &StoredEntry,
    place: Order,
    alteration: &Alteration,
) -> Option<bool> {
    let timeline = &journal.timeline;
    let comparable = |entry: &StoredEntry, image: &Option<Image>| {
        let key = entry.key.iter().flat_map(Image::names).map(str::to_owned).collect();
        let image = image.clone()?.without(&key);
        let image = timeline.with_names_of(timeline.epoch(place) + 1, timeline.epoch(entry.order), image);
        Some(image.without(&alteration.rewritten))
    };
    comparable(earlier, &earlier.after)?.agrees_with(&comparable(later, &later.before)?)
}

/// Finds an update without its old key that may have brought the row from another key, or taken it to one.
pub fn missing_old_key(journal: &Journal, entries: &BTreeSet<Order>) -> Result<Option<Doubt>> {
    let lacking =
        journal.breaks.iter().filter(|it| it.alteration.as_ref().is_some_and(|it| it.lacks_old_keys));
    let commits: BTreeSet<_> = lacking.map(|it| (it.committed_at, it.position.0, 0)).collect();
    let is_there = |entry: &Option<StoredEntry>| entry.as_ref().is_some_and(|entry| entry.op != "d");
    // One commit stands for all that lie between the same two entries.
    let mut seen = BTreeSet::new();
    for &commit in commits.iter().rev() {
        let next = entries.range(commit..).next();
        if !seen.insert(next) {
            continue;
        }
        let [earlier, later] = around(journal, entries, commit)?;
        let is_in_doubt = match later {
            Some(later) if later.op == "c" => is_there(&earlier),
            Some(_) => !is_there(&earlier) && has_entries_before(journal, commit)?,
            None => is_there(&earlier),
        };
        if is_in_doubt {
            return Ok(Some(Doubt::NoOldKey(commit.0)));
        }
    }
    Ok(None)
}

/// Finds the keys of other columns that the log has had in the row's time, such as before a rename that it missed.
/// `known` are the row's keys.
pub fn other_keys(
    journal: &Journal,
    key_type: &KeyType,
    trace: &Trace,
    known: &[Spellings],
) -> Result<Vec<Doubt>> {
    let gaps = journal.breaks.iter().filter(|it| it.alteration.is_none());
    let gaps = gaps.map(|it| (it.committed_at, it.position.0, it.position.1));
    let places: Vec<_> = gaps.chain(journal.timeline.rekeyings()).chain([END]).collect();
    let (times, lsns, ordinals) = arrays(&places);
    let mut samples =
        journal.latest.query(statement(SAMPLES, journal.log)?, &[&times, &lsns, &ordinals], |row| {
            let key =
                Image::parse(&row.value::<String>(3)).filter(|key| !key.is_digest()).unwrap_or_default();
            (journal::order(row, 0), key.names().map(str::to_owned).collect::<Vec<_>>())
        });
    samples.push((END, key_type.names.clone()));
    let mut doubts = Vec::new();
    for (order, names) in samples {
        let mut keys = known.iter().flat_map(|key| key.of_epoch(journal.timeline.epoch(order)));
        let is_like = |key: Image| key.is_digest() || key.has_exactly(&names);
        if names.is_empty()
            || keys.any(|key| Image::parse(&key.to_utf8()).is_some_and(is_like))
            || trace.was_made_after(order)
        {
            continue;
        }
        let had_ended =
            matches!(around(journal, &trace.entries, order)?, [Some(last), None] if last.op == "d");
        doubts.extend((!had_ended).then_some(Doubt::OtherKey(names)));
    }
    Ok(doubts)
}
