//! A row's key: from the way a caller spells it to each way in which a log may have stored it.

use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Image, Order};
use wal2cdc_core::{Error, Result, json};

use super::journal::{self, Journal};
use super::table::{indexable, statement, storable};
use crate::pg::catalog::partitions;
use crate::pg::fmgr::spi;
use crate::pg::fmgr::spi::Latest;
use crate::pg::fmgr::subtransaction::{Failure, attempt};
use crate::pg::jsonb::Jsonb;
use crate::pg::locks::{Lock, Mode};
use crate::pg::settings::with_settings;
use crate::pg::{error, memory};

/// How many stored keys one query compares.
const BATCH: usize = 1000;

/// A table's present primary key.
#[derive(Clone, Default)]
pub struct KeyType {
    table: u32,
    /// Empty if it has none.
    pub names: Vec<String>,
    /// Those of type bytea.
    byteas: Vec<String>,
    /// Whether equal values always have the same JSON.
    is_exact: bool,
    /// Whether casts run as the table's owner, and not as the present role. They can run a domain's checks.
    pub casts_as_owner: bool,
}

/// The stored spellings of one key, each with the epochs in which it means that key.
#[derive(Default)]
pub struct Spellings(Vec<(Jsonb, Vec<usize>)>);

impl Spellings {
    fn add(&mut self, key: Jsonb, epoch: usize) {
        match self.0.iter_mut().find(|(known, _)| known.equals(&key)) {
            Some((_, epochs)) => epochs.push(epoch),
            None => self.0.push((key, vec![epoch])),
        }
    }

    pub fn all(&self) -> Vec<Jsonb> {
        self.0.iter().map(|(key, _)| key.clone()).collect()
    }

    pub fn of_epoch(&self, epoch: usize) -> impl Iterator<Item = Jsonb> {
        self.0.iter().filter(move |(_, epochs)| epochs.contains(&epoch)).map(|(key, _)| key.clone())
    }

    /// Whether an entry of this epoch has the key.
    pub fn has(&self, key: &str, epoch: usize) -> bool {
        let is_known =
            |key| self.0.iter().any(|(known, epochs)| epochs.contains(&epoch) && known.equals(&key));
        as_stored(key).is_some_and(is_known)
    }
}

impl KeyType {
    pub fn of(table: u32, latest: &Latest) -> Self {
        let query = "SELECT name, is_exact, (name = ANY (byteas)) IS TRUE FROM wal2cdc._key_sql($1), unnest(names) name";
        let read = |row: &spi::Row| (row.value::<String>(0), row.value::<bool>(1), row.value::<bool>(2));
        let mut key = Self { table, is_exact: true, ..Self::default() };
        for (name, is_exact, is_bytea) in latest.query(query, &[&table], read) {
            key.byteas.extend(is_bytea.then(|| name.clone()));
            key.names.push(name);
            key.is_exact &= is_exact;
        }
        key
    }

    /// Whether new entries have this key.
    pub fn is_usable(&self, journal: &Journal) -> bool {
        !self.names.is_empty()
            && !self.names.iter().any(|name| journal.tracking.excluded_names.contains(name))
    }

    /// The values that an image of this entry has in the present key's columns.
    pub fn in_image(&self, image: Option<Image>, entry: Order, journal: &Journal) -> Option<Image> {
        let (epoch, last) = (journal.timeline.epoch(entry), journal.timeline.last_epoch());
        let key = journal
            .timeline
            .with_names_of(last, epoch, image?)
            .only(self.names.iter().map(String::as_str))?;
        Some(journal.timeline.with_names_of(epoch, last, key))
    }

    /// Settles a bytea that is valid both as base64, which `typed` has taken it for, and as SQL. It is SQL if only
    /// that names a row.
    pub fn as_meant(&self, given: &Jsonb, typed: Image, journal: &Journal) -> Result<Image> {
        if self.byteas.is_empty() {
            return Ok(typed);
        }
        let given = Image::parse(&given.to_utf8()).unwrap_or_default();
        let given = journal.timeline.with_present_names(&given, &self.names).unwrap_or(given);
        let as_sql = typed.clone().with_strings(|name, text| {
            let is_both = self.byteas.iter().any(|it| it == name) && given.value(name) == typed.value(name);
            is_both.then(|| text.bytes().fold(r"\x".to_owned(), |hex, byte| format!("{hex}{byte:02x}")))
        });
        let other = self.typed(jsonb(&as_sql), journal);
        if other.text() == typed.text() || self.has_row(&other, journal)? != Some(true) {
            return Ok(typed);
        }
        if self.has_row(&typed, journal)? == Some(false) {
            return Ok(other);
        }
        error::warn(&Error::new(
            Code::NoData,
            format!("the key {} is read as base64, and as SQL it is another row's", typed.text()),
            format!("For that row, pass {}.", as_sql.text()),
        ));
        Ok(typed)
    }

    /// Whether the log or the table has this key. `None` if the log has not, and the table cannot be read at once.
    fn has_row(&self, key: &Image, journal: &Journal) -> Result<Option<bool>> {
        let spellings = self.spellings(key, journal.timeline.last_epoch(), journal)?;
        if last_entry_with(&spellings.all(), journal)?.is_some() {
            return Ok(Some(true));
        }
        let members = partitions::tree(self.table);
        if !members.iter().all(|&member| Lock::Table(member, Mode::AccessShare).try_acquire()) {
            return Ok(None);
        }
        let query = "SELECT wal2cdc._present_row($1, $2, '{}') IS NOT NULL
                     WHERE has_table_privilege($1, 'SELECT') AND NOT row_security_active($1)";
        Ok(journal.latest.query(query, &[&self.table, &jsonb(key)], |row| row.value(0)).pop())
    }

    /// A caller's key as events spell it now. It may have the names that its columns had earlier.
    pub fn typed(&self, given: Jsonb, journal: &Journal) -> Image {
        let former = Image::parse(&given.to_utf8()).filter(|key| !key.has_exactly(&self.names));
        let renamed = former.and_then(|key| journal.timeline.with_present_names(&key, &self.names));
        let key = renamed.map_or(given, |key| jsonb(&key));
        let typed = "SELECT wal2cdc._typed_key($1, $2, $3)";
        let excluded: Vec<_> = journal.tracking.excluded_names.iter().cloned().collect();
        let typed =
            journal.latest.query(typed, &[&self.table, &key, &excluded], |row| row.value::<String>(0));
        typed.first().and_then(|key| Image::parse(key)).unwrap_or_default()
    }

    /// The spellings of a key as this entry has it.
    pub fn spellings_at(&self, key: &str, entry: Order, journal: &Journal) -> Result<Spellings> {
        self.spellings(&Image::parse(key).unwrap_or_default(), journal.timeline.epoch(entry), journal)
    }

    /// The spellings of a key that has the names of this epoch.
    pub fn spellings(&self, key: &Image, epoch: usize, journal: &Journal) -> Result<Spellings> {
        let mut spellings = Spellings::default();
        let mut add = |key: &Image, epoch| {
            for (epoch, key) in journal.timeline.translate(epoch, key).iter().enumerate() {
                key.iter().for_each(|key| spellings.add(indexable(jsonb(key)), epoch));
            }
        };
        add(key, epoch);
        let present = journal.timeline.translate(epoch, key).pop().flatten();
        if let Some(present) = present.filter(|key| key.has_exactly(&self.names))
            && (!self.is_exact || journal.timeline.is_respelled())
        {
            let zone = journal.timeline.is_in_utc().then_some((c"TimeZone", Some(c"UTC")));
            with_settings(zone, || self.equal_keys(&present, journal))?
                .iter()
                .for_each(|key| add(key, journal.timeline.last_epoch()));
        }
        Ok(spellings)
    }

    /// Compares each key of the log by the type's own equality.
    fn equal_keys(&self, key: &Image, journal: &Journal) -> Result<Vec<Image>> {
        let (mut batch, mut equal) = (Vec::new(), Vec::new());
        // A stored key need not be a value of the present type.
        self.compare(key, std::slice::from_ref(key), &mut equal)?;
        if equal.is_empty() {
            return Ok(equal);
        }
        journal.each_key(|stored, entry| {
            let Some(stored) = Image::parse(stored) else { return Ok(()) };
            let present = journal.timeline.translate(journal.timeline.epoch(entry), &stored).pop().flatten();
            batch.extend(present.filter(|key| key.has_exactly(&self.names)));
            if batch.len() >= BATCH {
                self.compare(key, &std::mem::take(&mut batch), &mut equal)?;
            }
            Ok(())
        })?;
        self.compare(key, &batch, &mut equal)?;
        equal.sort_by_cached_key(Image::text);
        equal.dedup_by_key(|key| key.text());
        Ok(equal)
    }

    /// A key from before a change of type may not be a value of the new one. Halving the batch finds it.
    fn compare(&self, key: &Image, stored: &[Image], equal: &mut Vec<Image>) -> Result<()> {
        if stored.is_empty() {
            return Ok(());
        }
        let texts: Vec<_> = stored.iter().map(Image::text).collect();
        let query = || {
            let stored = Jsonb::from_utf8(&format!("[{}]", texts.join(",")));
            let query = "SELECT wal2cdc._equal_keys($1, $2, $3)";
            spi::query(query, &[&self.table, &jsonb(key), &stored], |row| row.value::<i64>(0) as usize)
        };
        let run = || match self.casts_as_owner {
            true => super::table::as_table_owner(self.table, super::table::TIME_LIMIT, query),
            false => Ok(query()),
        };
        match memory::scope(|| attempt(run)) {
            Ok(places) => equal.extend(places.iter().filter_map(|place| stored.get(place - 1)).cloned()),
            Err(Failure::Returned(error)) => return Err(error),
            Err(Failure::Raised(error)) if !error.is_about_data() => error.raise(),
            Err(_) if stored.len() == 1 => {}
            Err(_) => {
                let (first, second) = stored.split_at(stored.len() / 2);
                self.compare(key, first, equal)?;
                self.compare(key, second, equal)?;
            }
        }
        Ok(())
    }
}

/// The last entry that has one of these stored keys as its key or its old key.
pub fn last_entry_with(keys: &[Jsonb], journal: &Journal) -> Result<Option<Order>> {
    let query = "SELECT * FROM (SELECT committed_at, commit_lsn, ordinal FROM {log}
                                WHERE key = ANY ($1) OR old_key = ANY ($1) OFFSET 0) entries
                 ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT 1";
    let mut last = journal
        .latest
        .query(statement(query, journal.log)?, &[&keys.to_vec()], |row| journal::order(row, 0))
        .pop();
    journal.each_waiting(|entry| {
        let mut stored = entry.key.into_iter().chain(entry.old_key.as_deref()).filter_map(as_stored);
        if stored.any(|stored| keys.iter().any(|key| key.equals(&stored))) {
            last = Some(entry.order());
        }
        Ok(false)
    })?;
    Ok(last)
}

fn as_stored(key: &str) -> Option<Jsonb> {
    // In ASCII, which every database encoding takes.
    storable(&json::rendered(|out| json::escape_non_ascii(out, key.as_bytes()))).map(indexable)
}

pub fn jsonb(image: &Image) -> Jsonb {
    Jsonb::from_utf8(&image.text())
}
