//! `wal2cdc.history()`: finds one row's entries through its changes of key. It runs as the caller, and writes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::rc::Rc;

use serde_json::json;
use wal2cdc_core::Result;
use wal2cdc_core::history::{Image, Lives, Mark, Order, Trace};

use super::doubts::{self, Doubt, END};
use super::erase::Masks;
use super::journal::{self, Journal, Readable, arrays};
use super::key::{KeyType, Spellings};
use super::sought::{Scope, Sought};
use super::table::{documents, statement};
use crate::pg::catalog::partitions;
use crate::pg::fmgr::spi::Row;
use crate::pg::jsonb::Jsonb;
use crate::pg::value::{Lsn, Timestamp};
use crate::pg::wal;

const MARKS: &str = "SELECT committed_at, commit_lsn, ordinal, op, key, old_key FROM {log} WHERE key = ANY ($1)
                     UNION ALL SELECT committed_at, commit_lsn, ordinal, op, key, old_key FROM {log} WHERE old_key = ANY ($1)";
const KEYLESS: &str = "SELECT committed_at, commit_lsn, ordinal, op, before, after FROM {log}
    WHERE key IS NULL AND (before @> ANY ($1) OR after @> ANY ($1))";
const ENTRIES: &str = "SELECT e.* FROM unnest($1, $2, $3) wanted (at, lsn, n), LATERAL (
    SELECT committed_at, commit_lsn, ordinal, xid, op, partition, key, old_key, before, after, context, unavailable
    FROM {log} WHERE committed_at = at AND commit_lsn = lsn AND ordinal = n LIMIT 1) e";
const BRIDGE: &str = "SELECT committed_at, commit_lsn, ordinal, key FROM {log}
    WHERE (committed_at, commit_lsn, ordinal) < ($2, $3, $4) AND after @> ANY ($1) AND key IS NOT NULL
    ORDER BY committed_at DESC, commit_lsn DESC, ordinal DESC LIMIT 1";

/// One row's entries.
pub struct Traced {
    pub entries: BTreeSet<Order>,
    doubts: BTreeSet<Doubt>,
}

impl Traced {
    /// Tells the caller where the row may have other entries.
    pub fn warn(&self, journal: &Journal) {
        self.doubts.iter().for_each(|doubt| doubt.warn(journal));
    }
}

/// An entry with its documents taken apart.
pub struct StoredEntry {
    pub order: Order,
    pub op: String,
    pub key: Option<Image>,
    pub before: Option<Image>,
    pub after: Option<Image>,
}

pub fn entry_at(journal: &Journal, order: Order) -> Result<Option<StoredEntry>> {
    let mut found = None;
    each_entry(journal, &[order].into(), |order, _, op, _, [key, _, before, after, ..]| {
        let [key, before, after] = [key, before, after].map(|text| Image::parse(&text?));
        found = Some(StoredEntry { order, op: op.to_owned(), key, before, after });
        Ok(())
    })?;
    Ok(found)
}

/// Goes by the entries up to `through`.
pub fn trace(journal: &Journal, key_type: &KeyType, sought: &Sought, through: Order) -> Result<Traced> {
    if sought.key.names().next().is_none() {
        return Ok(Traced { entries: sought.entry().into_iter().collect(), doubts: BTreeSet::new() });
    }
    let spellings =
        key_type.spellings(&sought.key, journal.timeline.epoch(sought.entry().unwrap_or(END)), journal)?;
    let mut trace = Trace::default();
    match sought.scope {
        Scope::Entry(entry) => trace.link(sought.key.text(), entry),
        _ => trace = Trace::of(&lives(journal, &spellings, through)?),
    }
    let mut known = HashMap::<(String, usize), Rc<Lives>>::new();
    let mut lives_of = |key: &str, entry| {
        let name = (key.to_owned(), journal.timeline.epoch(entry));
        if !known.contains_key(&name) {
            let spellings = key_type.spellings_at(key, entry, journal)?;
            known.insert(name.clone(), Rc::new(lives(journal, &spellings, through)?));
        }
        Ok(Rc::clone(&known[&name]))
    };
    let is_partitioned = partitions::is_partitioned(journal.tracking.table);
    let mut moves = BTreeMap::new();
    let mut follow = |trace: &mut Trace| loop {
        trace.follow(&mut lives_of)?;
        if !is_partitioned || !link_moves(journal, trace, &mut moves)? {
            return Result::<()>::Ok(());
        }
    };
    follow(&mut trace)?;

    // Under other key columns, only its images can tell the row.
    let (mut keys, mut doubts) = (vec![spellings], BTreeSet::new());
    for rekeying in journal.timeline.rekeyings().filter(|&rekeying| rekeying <= through) {
        if trace.reaches_back_to(rekeying) {
            continue;
        }
        if let Some((key, entry)) = trace.first_key() {
            keys.push(key_type.spellings_at(&key, entry, journal)?);
        }
        if let Some((entry, key)) = last_with_values(journal, &keys[keys.len() - 1], rekeying)? {
            keys.push(key_type.spellings_at(&key, entry, journal)?);
            trace.link(key, entry);
            follow(&mut trace)?;
        } else if doubts.is_empty() && doubts::has_entries_before(journal, rekeying)? {
            doubts.insert(Doubt::Rekeyed(rekeying.0));
        }
    }
    if let Scope::Entry(entry) = sought.scope {
        trace.entries.insert(entry);
    }
    if doubts.is_empty() {
        doubts.extend(doubts::other_keys(journal, key_type, &trace, &keys)?);
    }
    let mut entries = trace.entries;
    doubts.extend(doubts::check_rewrites(journal, sought, &mut entries)?);
    doubts.extend(doubts::missing_old_key(journal, &entries)?);
    moves.retain(|entry, _| *entry <= through && !entries.contains(entry));
    doubts.extend(moves.into_values().map(Doubt::Moved));
    Ok(Traced { entries, doubts })
}

/// The last entry before a change of the key's columns that has these values in the new ones, and its key.
fn last_with_values(journal: &Journal, key: &Spellings, rekeying: Order) -> Result<Option<(Order, String)>> {
    let values: Vec<_> = key.of_epoch(journal.timeline.epoch(rekeying)).collect();
    let Some(sample) = values.first().and_then(|key| Image::parse(&key.to_utf8())) else { return Ok(None) };
    let (at, lsn) = (Timestamp(rekeying.0), Lsn(rekeying.1));
    let read = |row: &Row| (journal::order(row, 0), row.value::<String>(3));
    let mut last =
        journal.latest.query(statement(BRIDGE, journal.log)?, &[&values, &at, &lsn, &rekeying.2], read).pop();
    journal.each_waiting(|entry| {
        if let Some((old_key, after)) = entry.key.zip(entry.after.and_then(Image::parse)) {
            let in_key = after.renamed(|name| sample.names().find(|it| *it == name).map(str::to_owned));
            if entry.order() < rekeying && key.has(&in_key.text(), journal.timeline.epoch(entry.order())) {
                last = Some((entry.order(), old_key.to_owned()));
            }
        }
        Ok(entry.order() > rekeying)
    })?;
    Ok(last)
}

/// Links a delete to the insert right after it if they differ only in the key, as in a move to another partition.
/// The other such pairs go to `doubts`, with their keys. Returns whether it linked any.
fn link_moves(journal: &Journal, trace: &mut Trace, doubts: &mut BTreeMap<Order, String>) -> Result<bool> {
    let pairs = trace.possible_moves();
    let (wanted, mut found) = (pairs.iter().flatten().copied().collect(), BTreeMap::new());
    each_entry(journal, &wanted, |order, _, op, _, [key, _, before, after, ..]| {
        found.extend(key.map(|key| (order, (op.to_owned(), key, after.or(before).unwrap_or_default()))));
        Ok(())
    })?;
    let mut has_linked = false;
    for pair in pairs {
        let [Some((first, old_key, old)), Some((second, new_key, new))] = pair.map(|order| found.get(&order))
        else {
            continue;
        };
        if first != "d" || second != "c" {
            continue;
        }
        let [old, new, key] = [old, new, new_key].map(|text| Image::parse(text).unwrap_or_default());
        let is_move = old.differs_only_in(&new, &key);
        has_linked |= is_move;
        for (entry, key) in pair.into_iter().zip([old_key.clone(), new_key.clone()]) {
            if is_move {
                trace.link(key, entry);
            } else {
                doubts.insert(entry, key);
            }
        }
    }
    Ok(has_linked)
}

/// Gives `visit` each of these entries in order, with its xid, op, partition and [`documents`].
fn each_entry(
    journal: &Journal,
    entries: &BTreeSet<Order>,
    mut visit: impl FnMut(Order, i64, &str, Option<&str>, [Option<String>; 6]) -> Result<()>,
) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let (times, lsns, ordinals) = arrays(&entries.iter().copied().collect::<Vec<_>>());
    journal.latest.scan(statement(ENTRIES, journal.log)?, &[&times, &lsns, &ordinals], |row| {
        let (op, partition) = (row.value::<String>(4), row.get::<String>(5));
        let documents = [6, 7, 8, 9, 10, 11].map(|column| row.get(column));
        visit(journal::order(row, 0), row.value(3), &op, partition.as_deref(), documents)
            .map(ControlFlow::Continue)
    })?;
    journal.each_waiting(|entry| {
        if entries.contains(&entry.order()) {
            let documents =
                documents(entry, journal.images.before).map(|value| value.as_ref().map(Jsonb::to_utf8));
            visit(entry.order(), entry.xid, entry.op, None, documents)?;
        }
        Ok(false)
    })
}

fn lives(journal: &Journal, spellings: &Spellings, through: Order) -> Result<Lives> {
    let mut marks = BTreeMap::new();
    let mut take = |order: Order, op: &str, key: Option<&str>, old_key: Option<&str>| {
        let Some(key) = key.filter(|_| order <= through) else { return };
        let is_wanted = |key| spellings.has(key, journal.timeline.epoch(order));
        let mark = match (is_wanted(key), old_key.map(|old_key| (old_key, is_wanted(old_key))), op) {
            (true, Some((old_key, false)), _) => Mark::CameFrom(old_key.to_owned()),
            (false, Some((_, true)), _) => Mark::WentTo(key.to_owned()),
            (false, ..) => return,
            (true, _, "c") => Mark::Created,
            (true, _, "d") => Mark::Deleted,
            (true, ..) => Mark::Updated,
        };
        marks.insert(order, mark);
    };
    journal.latest.scan(statement(MARKS, journal.log)?, &[&spellings.all()], |row| {
        let [op, key, old_key] = [3, 4, 5].map(|column| row.get::<String>(column));
        take(journal::order(row, 0), op.as_deref().unwrap_or_default(), key.as_deref(), old_key.as_deref());
        Ok(ControlFlow::Continue(()))
    })?;
    // An entry from a time without a key has the key's columns in its images.
    let keys_in = |order, before: Option<&str>, after: Option<&str>| {
        let sample = spellings.of_epoch(journal.timeline.epoch(order)).next();
        let sample = sample.and_then(|key| Image::parse(&key.to_utf8()));
        let [old, new] =
            [before, after].map(|image| Some(Image::parse(image?)?.only(sample.as_ref()?.names())?.text()));
        (new.clone().or(old.clone()), old.filter(|old| new.is_some_and(|new| new != *old)))
    };
    journal.latest.scan(statement(KEYLESS, journal.log)?, &[&spellings.all()], |row| {
        let (order, [before, after]) =
            (journal::order(row, 0), [4, 5].map(|column| row.get::<String>(column)));
        let (key, old_key) = keys_in(order, before.as_deref(), after.as_deref());
        take(order, &row.value::<String>(3), key.as_deref(), old_key.as_deref());
        Ok(ControlFlow::Continue(()))
    })?;
    journal.each_waiting(|entry| {
        if entry.key.is_some() {
            take(entry.order(), entry.op, entry.key, entry.old_key.as_deref());
        } else {
            let (key, old_key) = keys_in(entry.order(), entry.before, entry.after);
            take(entry.order(), entry.op, key.as_deref(), old_key.as_deref());
        }
        Ok(false)
    })?;
    Ok(Lives::new(marks))
}

/// Gives `send` each entry as a JSON array in the database's encoding, in order.
pub fn history(table: u32, key: Jsonb, mut send: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    Readable::find(table, None)?.after_own_swap()?.read(!wal::is_standby(), |journal| {
        let key_type = KeyType::of(table, journal.latest);
        let traced = trace(journal, &key_type, &Sought::find(key, &key_type, journal)?, END)?;
        traced.warn(journal);
        let (masks, excluded) = (Masks::find(journal, &key_type)?, journal.excluded());
        each_entry(journal, &traced.entries, |order, xid, op, partition, documents| {
            let [key, old_key, before, after, context, unavailable] = documents;
            let [before, after] = [before, after].map(|image| {
                let image = masks.apply(order, key.as_deref(), &image?).into_owned();
                let excluded = &excluded[journal.timeline.epoch(order)];
                Some(Image::parse(&image).map_or(image, |image| image.without(excluded).text()))
            });
            let documents = [key, old_key, before, after, context, unavailable];
            let documents = documents.map(|text| text.unwrap_or_else(|| "null".into())).join(",");
            let head = json!([order.0, order.1, order.2, xid, op, partition]);
            send(&Jsonb::from_utf8(&format!("[{head},{documents}]")).text())
        })
    })
}
