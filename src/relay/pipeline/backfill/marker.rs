//! The events around a table's backfill, under `backfill.markers=true`.

use std::rc::Rc;
use std::time::SystemTime;

use wal2cdc_core::backfill::{Marker, MarkerEvent, Scope, Status};
use wal2cdc_core::encode::{Encoder, Io, MessageSink, Position, Transaction};
use wal2cdc_core::host::{Encoding, Host};
use wal2cdc_core::model::TextOutput;

use super::survey;
use super::targets::Load;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::source::SourceConfig;

/// Makes the records of markers.
pub struct Markers(Encoder);

impl Markers {
    /// `None` unless the settings ask for markers.
    pub fn new(source: &SourceConfig) -> Result<Option<Self>> {
        let mut settings = survey::settings(source)?;
        // A marker belongs to no transaction.
        settings.transaction_metadata = false;
        let is_wanted = settings.backfill_markers;
        Ok(is_wanted.then(|| Self(Encoder::new(Rc::new(settings), &source.database.name, Encoding::Utf8))))
    }

    /// Gives a marker's line.
    pub fn encode(
        &mut self,
        status: Status,
        id: &str,
        load: &Load,
        has_condition: bool,
        at: Lsn,
    ) -> Result<Vec<u8>> {
        let (members, left_out) = (Vec::new(), Vec::new());
        let marker = Marker { status, id: id.into(), whole: None, members, left_out, has_condition };
        let event = MarkerEvent {
            table: load.name.clone(),
            scope: match (has_condition, load.is_whole) {
                (true, _) => Scope::Condition,
                (false, true) => Scope::Table,
                (false, false) => Scope::Partitions,
            },
            partitions: (!load.is_whole)
                .then(|| load.members.iter().map(|member| member.name.table.clone()).collect()),
        };
        let mut lines = Lines(Vec::new());
        let io = &mut Io { host: &Clock, sink: &mut lines };
        self.0.begin(Transaction {
            commit_lsn: Some(at.0),
            commit_time: Some(Clock.now()),
            ..Transaction::default()
        });
        self.0
            .marker(&marker, &event, Position { lsn: at.0, xid: None }, io)
            .and_then(|()| self.0.commit(at.0, io))
            .map_err(|error| Error::fatal(&error.message).hint(&error.hint))?;
        Ok(lines.0)
    }
}

/// Makes a random UUID.
pub fn new_id() -> Result<String> {
    let mut bytes = crate::random::bytes()?;
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

struct Lines(Vec<u8>);

impl MessageSink for Lines {
    fn send(&mut self, message: &[u8], _: bool) {
        self.0.extend_from_slice(message);
        self.0.push(b'\n');
    }
}

/// A marker holds no column's value, so it needs only the time of its host.
struct Clock;

impl Host for Clock {
    fn encoding(&self) -> Encoding {
        Encoding::Utf8
    }

    fn unpacked_len(&self, packed: &[u8]) -> usize {
        packed.len()
    }

    fn unpack<'a>(&'a self, packed: &'a [u8]) -> &'a [u8] {
        packed
    }

    fn briefly(&self, work: &mut dyn FnMut(&dyn Host)) {
        work(self);
    }

    fn text_of(&self, _: &TextOutput, _: &[u8]) -> &[u8] {
        &[]
    }

    fn to_utf8(&self, _: &[u8]) -> (&[u8], bool) {
        (&[], true)
    }

    fn now(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
    }

    fn warn(&self, warning: &wal2cdc_core::Error) {
        tracing::warn!("{}", warning.message);
    }
}
