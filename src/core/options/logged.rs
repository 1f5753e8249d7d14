//! `log.tables`: the tables of the change logs, by OID, so that a log follows its table through renames.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::keywords::{AfterImage, BeforeImage};
use super::reader::{OptionReader, OptionValue};
use crate::error::Result;

/// What a log knows of its table's identity, as in `wal2cdc._log_tracking`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracking {
    pub table: u32,
    /// Each name that an excluded column has had. A column that takes one is excluded as well.
    pub excluded_names: BTreeSet<String>,
    pub excluded_numbers: BTreeSet<i16>,
    /// The schema and name that the table gave up.
    pub former_name: Option<[String; 2]>,
    /// Whether the table has had no change since. Until it has, one that is renamed to that name takes over the log.
    pub is_retired: bool,
}

#[derive(Clone, Debug)]
pub struct LoggedTable {
    /// The OID that its table had when the read began, which is the topic of its records.
    pub id: u32,
    pub images: (BeforeImage, AfterImage),
    /// Earlier DDL does not concern it.
    pub start_lsn: u64,
    pub tracking: Tracking,
}

/// The logs by their present tables. A read changes them as it passes DDL.
#[derive(Clone, Debug)]
pub struct LoggedTables(RefCell<FxHashMap<u32, LoggedTable>>);

impl LoggedTables {
    pub fn contains_key(&self, table: &u32) -> bool {
        self.0.borrow().contains_key(table)
    }

    pub fn get(&self, table: u32) -> Option<LoggedTable> {
        self.0.borrow().get(&table).cloned()
    }

    /// Stores a log that was this table's.
    pub fn replace(&self, table: u32, log: LoggedTable) {
        let mut logs = self.0.borrow_mut();
        logs.remove(&table);
        logs.insert(log.tracking.table, log);
    }

    /// The logs whose tables have just given up their names.
    pub fn retired(&self) -> Vec<LoggedTable> {
        self.0.borrow().values().filter(|log| log.tracking.is_retired).cloned().collect()
    }
}

/// Reads the option, if it is given. A log's start and its tracking, as JSON in hex, may follow its images.
pub(super) fn read(reader: &OptionReader) -> Result<Option<LoggedTables>> {
    let Some(value) = reader.given("log.tables") else { return Ok(None) };
    let part = |text| OptionValue { text, ..value.clone() };
    let invalid = || value.invalid("Write it like 16384:full:full,16390:key:changed.");
    let entry = |entry| {
        let parts: Vec<_> = str::split(entry, ':').collect();
        let [oid, before, after, ref rest @ ..] = parts[..] else { return Err(invalid()) };
        let (start_lsn, tracking) = match rest {
            [] => Some((0, Tracking::default())),
            [start] => start.parse().ok().zip(Some(Tracking::default())),
            [start, text] => start
                .parse()
                .ok()
                .zip(hex::decode(text).ok().and_then(|text| serde_json::from_slice(&text).ok())),
            _ => None,
        }
        .ok_or_else(invalid)?;
        let id = part(oid).integer(u32::MAX as usize)? as u32;
        let images = (part(before).keyword()?, part(after).keyword()?);
        Ok((id, LoggedTable { id, images, start_lsn, tracking: Tracking { table: id, ..tracking } }))
    };
    value.list().map(entry).collect::<Result<_>>().map(|logs| Some(LoggedTables(RefCell::new(logs))))
}

/// Returns the few fields of `source` that the logs read beside the position, if the option is given.
pub(super) fn source_fields(reader: &OptionReader) -> Option<&'static [&'static str]> {
    reader.given("log.tables").map(|_| &["txId", "lsn", "ts_us"][..])
}
