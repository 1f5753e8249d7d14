//! Puts events into their transactions: ordinary, streamed in blocks, and prepared.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::change::Change;
use super::emit::{Emitter, RecordBuffer};
use super::outgoing::Outgoing;
use super::subject::Subject;
use super::transaction::TransactionState;
use super::{Control, Io, Position, Transaction};
use crate::error::Result;
use crate::host::{Encoding, Host};
use crate::options::{Settings, Shard};
use crate::record::{RecordKind, Side};

/// A block's STREAM_START waits for its first record, so that a filtered block sends nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    None,
    Unannounced,
    Announced,
}

#[derive(Default)]
struct Heartbeat {
    sent_at: i64,
    /// Whether the transaction asks for one.
    is_requested: bool,
    /// Whether the transaction is a pull.
    is_suppressed: bool,
}

/// The sequence of records. It adds those that frame a transaction, and heartbeats.
pub struct RecordStream {
    settings: Rc<Settings>,
    emitter: Emitter,
    outgoing: Outgoing,
    transaction: Transaction,
    state: TransactionState,
    /// Streamed transactions between their blocks.
    suspended: FxHashMap<u32, TransactionState>,
    block: Block,
    heartbeat: Heartbeat,
}

impl RecordStream {
    pub fn new(settings: Rc<Settings>, database: &str, encoding: Encoding) -> Self {
        Self {
            emitter: Emitter::new(Rc::clone(&settings), database),
            outgoing: Outgoing::new(settings.batch_bytes, encoding != Encoding::Utf8),
            settings,
            transaction: Transaction::default(),
            state: TransactionState::default(),
            suspended: FxHashMap::default(),
            block: Block::None,
            heartbeat: Heartbeat::default(),
        }
    }

    /// Takes over the streamed transactions that another has suspended.
    pub fn continue_from(&mut self, earlier: Self) {
        self.suspended = earlier.suspended;
    }

    pub fn xid(&self) -> Option<u32> {
        self.transaction.xid
    }

    pub fn request_heartbeat(&mut self) {
        self.heartbeat.is_requested = true;
    }

    pub fn suppress_heartbeat(&mut self) {
        self.heartbeat.is_suppressed = true;
    }

    /// Sets the context of the transaction's events from `lsn` on.
    pub fn set_context(&mut self, lsn: u64, json: Vec<u8>) {
        self.state.set_context(lsn, json, self.block != Block::None);
    }

    pub fn begin(&mut self, transaction: Transaction) {
        self.state.shard = self.settings.shard.filter(|_| transaction.commit_lsn == Some(0));
        self.transaction = transaction;
        self.state.reset();
        self.outgoing.discard();
    }

    pub fn number_after(&mut self, ordinal: u64) {
        (self.state.events, self.state.records) = (ordinal, ordinal);
    }

    /// Sends a copy of the event that is held back, with another snapshot mark. Both marks are JSON.
    pub fn send_copy(&self, old: &[u8], new: &[u8], is_last: bool, io: &mut Io) {
        let mut copy = self.outgoing.clone();
        copy.replace_snapshot_marks(old.len(), new);
        if is_last { copy.end_transaction(io.sink) } else { copy.flush(false, io.sink) }
    }

    pub fn commit(&mut self, end_lsn: u64, io: &mut Io) -> Result<bool> {
        self.end_metadata(end_lsn, io)?;
        self.finish(io)
    }

    pub fn control(
        &mut self,
        control: Control,
        transaction: Transaction,
        end_lsn: u64,
        io: &mut Io,
    ) -> Result<bool> {
        let xid = transaction.xid.unwrap_or_default();
        let resumed = self.suspended.remove(&xid);
        // Only these two follow changes directly.
        if control != Control::StreamStop && (resumed.is_some() || !matches!(control, Control::Prepare(_))) {
            self.begin(transaction);
        } else {
            self.transaction = transaction;
        }
        if let Some(state) = resumed {
            self.state = state;
        }
        let was_sent = self.state.records > 0;
        match control {
            Control::StreamStart => self.block = Block::Unannounced,
            Control::BeginPrepare(_) => self.announce(control, io)?,
            Control::StreamStop | Control::StreamAbort { .. } => {
                let announced = std::mem::replace(&mut self.block, Block::None) == Block::Announced;
                if announced || (was_sent && control != Control::StreamStop) {
                    self.announce(control, io)?;
                }
                self.outgoing.flush(false, io.sink);
                let mut state = std::mem::take(&mut self.state);
                match control {
                    Control::StreamAbort { xid: aborted, .. } if aborted == xid => return Ok(false),
                    Control::StreamAbort { from_lsn, .. } => state.undo_from(from_lsn),
                    _ => {}
                }
                self.suspended.insert(xid, state);
            }
            Control::StreamCommit
            | Control::Prepare(_)
            | Control::CommitPrepared(_)
            | Control::RollbackPrepared(_) => {
                self.end_metadata(end_lsn, io)?;
                // A prepared transaction's outcome may be read in another session, which cannot know that it was empty.
                if was_sent || control != Control::StreamCommit {
                    self.announce(control, io)?;
                }
                return self.finish(io);
            }
        }
        Ok(false)
    }

    /// Sends an event of a table or other `collection`, and returns whether a record was made.
    #[inline]
    pub fn event(&mut self, subject: &Subject, collection: &Rc<str>, io: &mut Io) -> Result<bool> {
        self.before_event(subject.kind, collection, subject.at, io)?;
        self.emit(subject, true, io)
    }

    /// Sends what must come before an event, and counts the event for transaction metadata.
    #[inline]
    pub fn before_event(
        &mut self,
        kind: RecordKind,
        collection: &Rc<str>,
        at: Position,
        io: &mut Io,
    ) -> Result<()> {
        if self.block == Block::Unannounced || self.settings.transaction_metadata {
            self.open(kind.is_transactional(), at, io)?;
            if self.settings.transaction_metadata && kind.is_transactional() {
                self.state.count(collection);
            }
        }
        Ok(())
    }

    /// Sends one record with nothing before it, and returns whether it was made. Only events take an ordinal.
    #[inline]
    pub fn emit(&mut self, subject: &Subject, is_event: bool, io: &mut Io) -> Result<bool> {
        let Self { transaction, state, outgoing, .. } = self;
        self.emitter.emit(subject, is_event, &mut RecordBuffer { transaction, state, outgoing }, io)
    }

    /// Notes a change that is filtered out, which may still give its transaction a BEGIN and an END.
    #[inline]
    pub fn note_filtered(&mut self, at: Position, io: &mut Io) -> Result<()> {
        if self.settings.transaction_metadata && self.settings.filtered_transactions {
            self.open(true, at, io)
        } else {
            Ok(())
        }
    }

    /// Runs `send` if the key on this side is the shard's. Even a record that a transform drops takes its ordinal, since
    /// the other shards cannot know of that.
    #[inline(never)]
    pub fn for_shard(
        &mut self,
        shard: Shard,
        (change, side): (&Change, Side),
        at: Position,
        io: &mut Io,
        send: impl FnOnce(&mut Self, &mut Io) -> Result<()>,
    ) -> Result<()> {
        if !self.emitter.has_key(shard, change, side, self.outgoing.draft().0, io.host) {
            return self.pass_over(at, io);
        }
        let ordinal = self.state.events + 1;
        send(self, io).map(|()| self.state.events = ordinal)
    }

    /// Notes another shard's event. It takes its ordinal here too, so that no two shards give the same.
    pub fn pass_over(&mut self, at: Position, io: &mut Io) -> Result<()> {
        self.state.events += 1;
        if self.transaction.xid.is_some() { self.note_filtered(at, io) } else { Ok(()) }
    }

    /// Whether a column's old and new values give different JSON. Nothing is sent.
    pub fn shows_change(&mut self, change: &Change, index: usize, masked: bool, host: &dyn Host) -> bool {
        self.emitter.shows_change(change, index, masked, self.outgoing.draft().0, host)
    }

    /// Leaves the newest event's snapshot mark as it is for good.
    pub fn keep_snapshot_mark(&mut self) {
        self.outgoing.keep_snapshot_marks();
    }

    /// Replaces the newest event's snapshot mark. Both are JSON.
    pub fn replace_snapshot_mark(&mut self, old: &[u8], new: &[u8]) {
        self.outgoing.replace_snapshot_marks(old.len(), new);
    }

    fn open(&mut self, with_metadata: bool, at: Position, io: &mut Io) -> Result<()> {
        if self.block == Block::Unannounced {
            self.block = Block::Announced;
            self.announce(Control::StreamStart, io)?;
        }
        if with_metadata && self.settings.transaction_metadata && !self.state.began {
            self.state.began = true;
            self.emit(&Subject::new(RecordKind::Begin, at), false, io)?;
        }
        Ok(())
    }

    fn end_metadata(&mut self, end_lsn: u64, io: &mut Io) -> Result<()> {
        if self.state.began {
            let mut collections = Vec::new();
            self.state.write_collections(&mut collections);
            let end = Subject::new(RecordKind::End, Position { lsn: end_lsn, xid: None });
            self.emit(&Subject { arguments: &[&collections], ..end }, false, io)?;
        }
        Ok(())
    }

    /// Sends the transaction's last message: a heartbeat, if it has no other and one is due.
    fn finish(&mut self, io: &mut Io) -> Result<bool> {
        let interval = self.settings.heartbeat_ms as i64 * 1000;
        let is_requested = std::mem::take(&mut self.heartbeat.is_requested);
        let is_suppressed = std::mem::take(&mut self.heartbeat.is_suppressed);
        if interval > 0 && self.outgoing.is_empty() && (is_requested || !is_suppressed) {
            let now = io.host.now();
            if is_requested || !(0..interval).contains(&(now - self.heartbeat.sent_at)) {
                self.heartbeat.sent_at = now;
                self.emit(&Subject::new(RecordKind::Heartbeat, Position::default()), false, io)?;
            }
        }
        let sent = !self.outgoing.is_empty();
        self.outgoing.end_transaction(io.sink);
        Ok(sent)
    }

    fn announce(&mut self, control: Control, io: &mut Io) -> Result<()> {
        let fields = control.fields(&self.transaction);
        let arguments = fields.each_ref().map(|value| value.as_deref().unwrap_or("null").as_bytes());
        let subject =
            Subject { arguments: &arguments, ..Subject::new(RecordKind::Control, Position::default()) };
        self.emit(&subject, false, io).map(drop)
    }
}
