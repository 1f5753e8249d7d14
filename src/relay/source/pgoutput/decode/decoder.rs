//! Follows pgoutput's transactions, and hands their changes to the encoder.

use std::collections::VecDeque;

use bytes::Bytes;
use wal2cdc_core::encode::{self, CONTEXT_PREFIX, Encoder, Io, MessageSink, Position, Row, Transaction};
use wal2cdc_core::host::{Encoding, Host};
use wal2cdc_core::model::{Identity, Operation};
use wal2cdc_core::options::Origin;

use super::context::Context;
use super::host::refused;
use super::message::{Message, RowChange};
use super::planner::{Capture, Commit};
use super::relations::{Relations, malformed};
use super::rows::{RowBuffer, TextPlan, UnreadableColumn};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::source::{StreamStart, WalMessage};

/// The messages that are ready.
#[derive(Default)]
pub struct Output {
    pub messages: VecDeque<WalMessage>,
    /// The end of the last transaction, which is all that a message inside the next one may confirm.
    reached: Lsn,
    /// The end of the transaction that is being finished.
    end: Lsn,
    sent_at: i64,
}

impl MessageSink for Output {
    fn send(&mut self, message: &[u8], ends_transaction: bool) {
        if ends_transaction {
            self.reached = self.reached.max(self.end);
        }
        let data = Bytes::copy_from_slice(message);
        self.messages.push_back(WalMessage { lsn: self.reached, data, sent_at: self.sent_at });
    }
}

impl Output {
    /// Moves the position, with records or without.
    fn reach(&mut self, lsn: Lsn, records: &[u8]) {
        self.end = lsn;
        self.send(records, true);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Handling {
    Encode,
    /// It was replicated from elsewhere, and `origin` is `none`.
    Drop,
    /// The sink has it. It is only to be recognised, and only if it has changes.
    Recognise {
        has_changes: bool,
    },
}

#[derive(Clone, Copy)]
struct OpenTransaction {
    commit: Commit,
    time: i64,
    handling: Handling,
}

pub struct Decoder {
    context: Context,
    encoder: Encoder,
    pub relations: Relations,
    pub output: Output,
    /// The old row and the new one.
    rows: [RowBuffer; 2],
    open: Option<OpenTransaction>,
    resume_at: Lsn,
    /// The end of the WAL at the start. A half-sent transaction lies before it, and must be the first to give records.
    started_at: Lsn,
}

impl OpenTransaction {
    fn described(self, origin: Option<(String, u64)>) -> Transaction {
        Transaction {
            xid: Some(self.commit.xid),
            commit_lsn: Some(self.commit.lsn.0),
            commit_time: Some(self.time),
            origin,
        }
    }

    /// Stands for its first record. It is made without the catalog, which may no longer fit its tables.
    fn first_record(self) -> String {
        let Self { commit: Commit { xid, lsn: Lsn(lsn) }, time, .. } = self;
        let position = format!(r#"{{"commit_lsn":{lsn},"index":1,"last":true,"xid":{xid},"ts_us":{time}}}"#);
        format!(r#"{{"topic":"","key":null,"value":null,"headers":{{}},"position":{position}}}"#)
    }
}

impl Decoder {
    pub fn new(
        context: Context,
        mut relations: Relations,
        start: &StreamStart,
        end_of_wal: Lsn,
    ) -> Result<Self> {
        relations.survey(start.from, &context)?;
        Ok(Self {
            encoder: context.encoder(),
            context,
            relations,
            output: Output { reached: start.from, ..Output::default() },
            rows: Default::default(),
            open: None,
            resume_at: start.resume_at,
            started_at: end_of_wal.max(start.resume_at),
        })
    }

    pub fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    /// Takes a message of pgoutput, or a keepalive.
    pub fn take(&mut self, wal: &WalMessage) -> Result<()> {
        self.output.sent_at = wal.sent_at;
        self.context.host.free_memory();
        if wal.data.is_empty() {
            return self.keepalive(wal.lsn);
        }
        match (Message::parse(&wal.data).ok_or_else(malformed)?, self.open) {
            (Message::Row(change), Some(open)) => {
                self.relations.note_change(Some(change.relation), &self.context)?;
                self.if_wanted(open, |decoder| decoder.row(change, open.commit, wal.lsn))
            }
            (Message::Truncate(tables), Some(open)) => {
                self.relations.note_change(None, &self.context)?;
                self.if_wanted(open, |decoder| decoder.truncate(&tables, open.commit, wal.lsn))
            }
            (Message::Logical { transactional: true, lsn, prefix, content }, Some(open)) => {
                self.if_wanted(open, |decoder| decoder.logical(&prefix, content, lsn, Some(open.commit.xid)))
            }
            (Message::Logical { transactional: false, lsn, prefix, content }, None) => {
                if Lsn(lsn) <= self.resume_at {
                    self.output.reach(Lsn(lsn), b"");
                    return Ok(());
                }
                self.begin_before(Lsn(lsn));
                self.logical(&prefix, content, lsn, None)?;
                self.finish(Lsn(lsn))
            }
            (Message::Begin { commit_lsn, time, xid }, None) => {
                let commit = Commit { xid, lsn: Lsn(commit_lsn) };
                self.relations.watch_names(commit.lsn, Some(xid), &self.context)?;
                let is_sent = commit.lsn < self.resume_at;
                let handling =
                    if is_sent { Handling::Recognise { has_changes: false } } else { Handling::Encode };
                self.encoder
                    .begin(self.open.insert(OpenTransaction { commit, time, handling }).described(None));
                Ok(())
            }
            (Message::Origin { lsn, name }, Some(open)) => {
                if self.context.settings.origin == Origin::None {
                    self.open = Some(OpenTransaction { handling: Handling::Drop, ..open });
                }
                self.encoder.begin(open.described(Some((name.into(), lsn))));
                Ok(())
            }
            (Message::Commit { end_lsn }, Some(open)) => self.commit(open, Lsn(end_lsn)),
            (Message::Relation(relation), Some(open)) => {
                let Commit { xid, lsn } = open.commit;
                self.relations.describe(relation, &wal.data, xid, lsn >= self.resume_at);
                Ok(())
            }
            (Message::Type { oid, is_built_in, name }, Some(_)) => {
                self.relations.planner.types.announce(oid, &name, is_built_in);
                Ok(())
            }
            (Message::StreamAbort, None) => Ok(()),
            _ => Err(malformed()),
        }
    }

    #[inline]
    fn if_wanted(
        &mut self,
        open: OpenTransaction,
        encode: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        match open.handling {
            Handling::Encode => return encode(self),
            Handling::Drop => {}
            Handling::Recognise { .. } => {
                self.open =
                    Some(OpenTransaction { handling: Handling::Recognise { has_changes: true }, ..open });
            }
        }
        Ok(())
    }

    fn commit(&mut self, open: OpenTransaction, end: Lsn) -> Result<()> {
        self.open = None;
        match open.handling {
            Handling::Encode => return self.finish(end),
            Handling::Recognise { has_changes: true } => {
                self.output.reach(end, open.first_record().as_bytes())
            }
            _ => self.output.reach(end, b""),
        }
        Ok(())
    }

    /// Begins a transaction that the WAL does not have. It sorts after all that end before `end`, and before the rest.
    fn begin_before(&mut self, end: Lsn) {
        let (commit_lsn, commit_time) = (Some(end.0.saturating_sub(1)), Some(self.context.host.now()));
        self.encoder.begin(Transaction { commit_lsn, commit_time, ..Transaction::default() });
    }

    fn finish(&mut self, end: Lsn) -> Result<()> {
        self.output.end = end;
        let io = &mut Io { host: &self.context.host, sink: &mut self.output };
        if !self.encoder.commit(end.0, io).map_err(refused)? {
            self.output.reach(end, b"");
        }
        self.relations.survey(end, &self.context)
    }

    /// pgoutput leaves out transactions without published changes, so a keepalive stands for them in heartbeats.
    fn keepalive(&mut self, lsn: Lsn) -> Result<()> {
        if self.open.is_some() || lsn <= self.output.reached {
            return Ok(());
        }
        // The sooner a rename is found, the fewer changes are in doubt.
        self.relations.watch_names(lsn, None, &self.context)?;
        if lsn <= self.started_at {
            self.output.reach(lsn, b"");
            return Ok(());
        }
        self.begin_before(lsn);
        self.finish(lsn)
    }

    /// Sends the schema events that a new plan has brought.
    #[inline]
    fn announce(&mut self, at: Position) -> Result<()> {
        let io = &mut Io { host: &self.context.host, sink: &mut self.output };
        for event in self.relations.planner.events.drain(..) {
            self.encoder.schema_change(&event.notice, &event, at, io).map_err(refused)?;
        }
        Ok(())
    }

    fn row(&mut self, change: RowChange, commit: Commit, lsn: Lsn) -> Result<()> {
        let table = self.relations.plan(change.relation, commit, &self.context)?;
        let at = Position { lsn: lsn.0, xid: Some(commit.xid) };
        self.announce(at)?;
        let io = &mut Io { host: &self.context.host, sink: &mut self.output };
        let planned = match &table.capture {
            Capture::Planned(planned) => planned,
            Capture::Filtered => return self.encoder.skip(change.operation, at, io).map_err(refused),
            Capture::Ignored => return Ok(()),
        };
        if change.old.iter().chain(&change.new).any(|tuple| tuple.len != planned.width) {
            return Err(malformed());
        }
        let mut fill = |plan: &TextPlan| -> std::result::Result<(), UnreadableColumn> {
            for (tuple, buffer) in [change.old, change.new].into_iter().zip(&mut self.rows) {
                tuple.map_or(Ok(()), |tuple| plan.fill(buffer, || tuple.values()))?;
            }
            Ok(())
        };
        let plan = match (fill(&planned.usual), &planned.as_text) {
            (Ok(()), _) => &planned.usual.plan,
            (Err(_), Some(as_text)) => {
                fill(as_text).map(|()| &as_text.plan).map_err(|it| as_text.refuse(it))?
            }
            (Err(column), None) => return Err(planned.usual.refuse(column)),
        };
        let (old, new) = (change.old.map(|_| Row::Values(&self.rows[0].row)), Row::Values(&self.rows[1].row));
        // Partitions without a common identity give old rows of which nothing can be believed.
        let old = old.filter(|_| plan.identity != Identity::Nothing);
        match change.operation {
            Operation::Create => self.encoder.insert(plan, new, at, io),
            Operation::Update => self.encoder.update(plan, old, new, at, io),
            _ => self.encoder.delete(plan, old, at, io),
        }
        .map_err(refused)
    }

    fn truncate(&mut self, tables: &[u32], commit: Commit, lsn: Lsn) -> Result<()> {
        let plans = self.relations.truncated(tables, commit, &self.context)?;
        let at = Position { lsn: lsn.0, xid: Some(commit.xid) };
        self.announce(at)?;
        let io = &mut Io { host: &self.context.host, sink: &mut self.output };
        let mut send = |capture: &Capture| match capture {
            Capture::Planned(planned) => self.encoder.truncate(&planned.usual.plan, at, io),
            Capture::Filtered => self.encoder.skip(Operation::Truncate, at, io),
            Capture::Ignored => Ok(()),
        };
        plans.iter().try_for_each(|plan| send(&plan.capture)).map_err(refused)
    }

    fn logical(&mut self, prefix: &str, content: &[u8], lsn: u64, xid: Option<u32>) -> Result<()> {
        let Context { settings, database, host, .. } = &self.context;
        // The server converts all text but a message's content.
        let is_text =
            || prefix == CONTEXT_PREFIX || settings.outbox_prefixes.matches(prefix, host).unwrap_or(false);
        let mut converted = None;
        if database.encoding == Encoding::Other && !content.is_ascii() && is_text() {
            converted = self.relations.catalog.convert(content)?;
        }
        let content = converted.as_ref().map_or(content, String::as_bytes);
        let message = encode::Message { prefix, content, transactional: xid.is_some() };
        let io = &mut Io { host, sink: &mut self.output };
        self.encoder.message(message, Position { lsn, xid }, io).map_err(refused)
    }
}
