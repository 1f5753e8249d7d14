//! A record: an event with the topic, key and headers that Kafka Connect would give it.

mod envelope;
mod parse;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::value::RawValue;
pub use wal2cdc_core::plan::KeyFault;

pub(crate) use self::envelope::split_schema;
use self::envelope::{Contents, RecordSource};
pub use self::envelope::{Operation, TableName};
pub(crate) use self::parse::LINE_START;
use crate::lsn::Lsn;

/// One record, borrowed from the source's buffer.
///
/// A table's record knows its [`table`](Self::table) and [`operation`](Self::operation), also if it is a tombstone or
/// a transform has reworked it. The value is read at the first call that needs it, and only once, so a sink that passes
/// it on whole pays nothing for it.
pub struct Record<'a> {
    pub topic: Cow<'a, str>,
    /// JSON, or `None` for a record without a key.
    pub key: Option<&'a str>,
    /// JSON, or `None` for a tombstone. Under `schemas.enable` it holds both the schema and the payload.
    pub value: Option<&'a str>,
    /// Each header's name and JSON value.
    pub headers: Vec<(String, &'a RawValue)>,
    /// The partition that an outbox row has chosen.
    pub partition: Option<i32>,
    /// The timestamp that an outbox row has chosen.
    pub timestamp_ms: Option<i64>,
    pub position: RecordPosition,
    pub origin: Origin,
    source: Option<RecordSource<'a>>,
    line: &'a str,
    headers_end: usize,
    contents: OnceCell<Contents<'a>>,
}

/// Where a record comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Stream,
    /// A first load or a backfill, whose rows have no lasting position.
    Table,
}

/// A record that outlives the source's buffer.
pub struct OwnedRecord {
    line: Box<str>,
    origin: Origin,
}

impl From<&Record<'_>> for OwnedRecord {
    fn from(record: &Record) -> Self {
        Self { line: record.line.into(), origin: record.origin }
    }
}

impl OwnedRecord {
    pub fn record(&self) -> Record<'_> {
        Record { origin: self.origin, ..Record::parse(&self.line).expect("the line has been parsed before") }
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.line.len()
    }
}

/// A record's place in the stream, which is the same when it is sent again. It means nothing on a snapshot's rows.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct RecordPosition {
    pub commit_lsn: Lsn,
    /// Counts the transaction's records from 1.
    pub index: u64,
    /// Whether this is the transaction's last record.
    pub last: bool,
    /// The transaction's id, on its first record.
    pub xid: Option<u32>,
    /// The commit's time in microseconds since 1970, on the transaction's first record.
    pub ts_us: Option<i64>,
    /// Sums up the commit's time, and the topics and keys of the transaction's records up to this one.
    #[serde(skip)]
    pub(crate) checksum: u32,
}

impl<'a> Record<'a> {
    /// The table that the event is about.
    pub fn table(&self) -> Option<&TableName<'a>> {
        self.source.as_ref().map_or_else(|| &self.contents().table, |source| &source.table).as_ref()
    }

    /// What happened. `None` for a tombstone, a transaction's BEGIN and END, and a heartbeat.
    pub fn operation(&self) -> Option<&Operation> {
        self.source.as_ref().map_or_else(|| &self.contents().operation, |source| &source.operation).as_ref()
    }

    /// When the transaction committed.
    pub fn commit_time(&self) -> Option<SystemTime> {
        self.source.as_ref().map_or_else(|| self.contents().commit_time, |source| source.commit_time)
    }

    /// What keeps the key from standing for one row.
    pub fn key_fault(&self) -> Option<KeyFault> {
        self.source
            .as_ref()
            .and_then(|source| source.key_fault)
            .or(self.key.is_none().then_some(KeyFault::Missing))
    }

    /// Tells a streamed record from another that has had its position, as on a server before its restore.
    pub fn fingerprint(&self) -> u32 {
        // An insert and a delete can have the same topic and key.
        self.position.checksum ^ crc32fast::hash(self.operation().map_or("", Operation::op).as_bytes())
    }

    /// The value's Kafka Connect schema as JSON, which is there under `schemas.enable`.
    pub fn schema(&self) -> Option<&'a str> {
        self.contents().schema
    }

    /// The value without its schema, as JSON.
    pub fn payload(&self) -> Option<&'a str> {
        self.contents().payload
    }

    /// Appends the record as a `format=record` line, with its newline.
    pub fn write_line(&self, keep_position: bool, out: &mut Vec<u8>) {
        let end = if keep_position { self.line.len() - 1 } else { self.headers_end };
        out.extend_from_slice(&self.line.as_bytes()[..end]);
        out.extend_from_slice(b"}\n");
    }

    fn contents(&self) -> &Contents<'a> {
        self.contents.get_or_init(|| match (self.value, &self.source) {
            (None, _) => Contents::default(),
            (Some(value), Some(source)) => Contents::split(value, source.has_schema),
            (Some(value), None) => Contents::read(value),
        })
    }
}
