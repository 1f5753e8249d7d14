//! Recognises a record when it is read again.

use std::borrow::Cow;
use std::fmt;

use openssl::sha::{Sha256, sha256};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wal2cdc_core::json::Members;

use crate::lsn::Lsn;
use crate::record::{Origin, Record, split_schema};

/// The ends of the names of fields and headers that tell when and where a row was read, not what it holds.
const READING_NAMES: [&str; 10] =
    ["source", "transaction", "ts_ms", "ts_us", "ts_ns", "lsn", "txId", "snapshot", "sequence", "ordinal"];
const SHOWN_KEY_BYTES: usize = 100;

/// Names one record. Its text is the POSITION of `skip --event`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordId {
    /// The commit's position and the record's index. `None` for a table's row.
    pub place: Option<(u64, u64)>,
    /// A hash of what the record holds, since other options can put another record in its place.
    digest: [u8; 8],
}

impl RecordId {
    pub fn of(record: &Record) -> Self {
        let mut hash = Sha256::new();
        let mut add = |text: &str| {
            hash.update(&(text.len() as u64).to_be_bytes());
            hash.update(text.as_bytes());
        };
        add(&record.topic);
        add(record.key.unwrap_or_default());
        let payload = record.payload().unwrap_or_default();
        let fields = serde_json::from_str(payload).map(|Members::<&RawValue>(fields)| fields);
        if fields.is_err() {
            add(payload);
        }
        for (name, value) in fields.iter().flatten().chain(&record.headers) {
            if !READING_NAMES.iter().any(|end| name.ends_with(end)) {
                add(name);
                add(value.get());
            }
        }
        let hash = hash.finish();
        Self {
            place: (record.origin == Origin::Stream).then(|| place_of(record)),
            digest: std::array::from_fn(|index| hash[index]),
        }
    }
}

pub fn place_of(record: &Record) -> (u64, u64) {
    (record.position.commit_lsn.0, record.position.index)
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Some((lsn, index)) => write!(f, "{}:{index}", Lsn(lsn))?,
            None => f.write_str("row")?,
        }
        write!(f, ":{:016x}", u64::from_be_bytes(self.digest))
    }
}

/// Gives a key as it is if it fits, and else its SHA-256 in hex, which keeps a key's records together too.
pub fn fitting_key(key: &str, fits: bool) -> Cow<'_, str> {
    if fits { key.into() } else { hex::encode(sha256(key.as_bytes())).into() }
}

/// Names a record for a person.
pub fn describe(record: &Record) -> String {
    let key = record.key.unwrap_or("null");
    let key = split_schema(key).map_or(key, |(_, payload)| payload);
    let key = &key[key.floor_char_boundary(key.len().saturating_sub(SHOWN_KEY_BYTES))..];
    let table = record.table().map(|table| format!(" of {table}")).unwrap_or_default();
    format!("the record{table} with the key {key} for the topic \"{}\"", record.topic)
}
