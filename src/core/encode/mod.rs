//! The one encoder. A row gives the same JSON whether it comes from the stream, a snapshot or a backfill, and whether
//! it is a heap tuple or is given value by value.
//!
//! Each part knows only the next. The [`Encoder`] decides which events a change becomes. The `RecordStream` puts
//! them into their transaction. The `Emitter` finds each record's template, and has `Values` and `Facts` fill its
//! holes. `Outgoing` holds the newest event back until the next one or the commit.
//!
//! Once a table's plan and templates exist, a row of common types allocates nothing.

mod change;
mod control;
mod emit;
mod facts;
mod marker;
mod messages;
mod outbox_message;
mod outgoing;
mod oversize;
mod render;
mod row;
mod row_events;
mod rows;
mod schema_change;
mod shard;
mod stream;
mod subject;
#[cfg(test)]
mod tests;
mod transaction;
mod values;
mod variant;
mod warnings;

use std::rc::Rc;

pub use control::Control;
pub use messages::{CONTEXT_PREFIX, Message};
pub use outgoing::MessageSink;
pub use row::{Row, RowValues};
pub use transaction::{Position, Transaction};

use crate::cache::Cache;
use crate::datum::Span;
use crate::error::Result;
use crate::host::{Encoding, Host};
use crate::json;
use crate::options::Settings;
use crate::record::RecordKind;
use crate::snapshot::{ENDINGS, Neighbour, mark};
use crate::template::CustomRecord;
use stream::RecordStream;
use subject::Subject;
use warnings::Warnings;

/// The encoder's two ways out.
pub struct Io<'a> {
    pub host: &'a dyn Host,
    pub sink: &'a mut dyn MessageSink,
}

/// Turns the changes of one transaction after another into messages.
pub struct Encoder {
    settings: Rc<Settings>,
    stream: RecordStream,
    warnings: Warnings,
    /// Where the attributes of the old row and of the new one are.
    spans: [Vec<Span>; 2],
    /// The newest snapshot mark, as JSON.
    mark: Vec<u8>,
    outbox_plans: outbox_message::OutboxPlans,
}

impl Encoder {
    pub fn new(settings: Rc<Settings>, database: &str, encoding: Encoding) -> Self {
        Self {
            stream: RecordStream::new(Rc::clone(&settings), database, encoding),
            settings,
            warnings: Warnings::default(),
            spans: Default::default(),
            mark: Vec::new(),
            outbox_plans: Cache::new(outbox_message::PLAN_BYTES),
        }
    }

    /// Goes on under other settings. Only between two transactions, or blocks of streamed ones.
    pub fn reconfigure(&mut self, settings: Rc<Settings>, database: &str, encoding: Encoding) {
        let earlier = std::mem::replace(self, Self::new(settings, database, encoding));
        self.stream.continue_from(earlier.stream);
    }

    pub fn begin(&mut self, transaction: Transaction) {
        self.stream.begin(transaction);
    }

    /// Makes the next event's ordinal follow this one. It comes after [`begin`](Self::begin).
    pub fn number_after(&mut self, ordinal: u64) {
        self.stream.number_after(ordinal);
    }

    /// Ends a part of a snapshot, in place of a commit. `previous` is what precedes its last row.
    ///
    /// What follows that row is not known, so the last event is sent once for each of [`ENDINGS`], and the reader
    /// passes one on. `batch.bytes` must be 0.
    pub fn end_part(&mut self, previous: Neighbour, io: &mut Io) {
        for next in ENDINGS {
            let mark = json::quoted(mark(previous, next));
            self.stream.send_copy(&self.mark, mark.as_bytes(), next == Neighbour::Nothing, io);
        }
    }

    /// Ends the transaction, and returns whether anything was sent for it.
    pub fn commit(&mut self, end_lsn: u64, io: &mut Io) -> Result<bool> {
        self.stream.commit(end_lsn, io)
    }

    /// Handles a step of a streamed or prepared transaction. Returns whether it ended with something sent.
    pub fn control(
        &mut self,
        control: Control,
        transaction: Transaction,
        end_lsn: u64,
        io: &mut Io,
    ) -> Result<bool> {
        self.stream.control(control, transaction, end_lsn, io)
    }

    /// Sends an event of a kind that belongs to no table, in a record that the caller lays out.
    pub(crate) fn custom_event(
        &mut self,
        record: &CustomRecord,
        kind: RecordKind,
        arguments: &[&[u8]],
        at: Position,
        io: &mut Io,
    ) -> Result<()> {
        let subject = Subject { custom: Some(record), arguments, ..Subject::new(kind, at) };
        self.stream.event(&subject, &"".into(), io).map(drop)
    }

    /// Returns the top-level transaction that is being encoded.
    pub fn xid(&self) -> Option<u32> {
        self.stream.xid()
    }

    /// Notes that this transaction is a pull. If it caused a heartbeat, each pull would find the one before it and
    /// no loop of them would end.
    pub fn note_read(&mut self) {
        self.stream.suppress_heartbeat();
    }

    pub fn settings(&self) -> &Rc<Settings> {
        &self.settings
    }
}
