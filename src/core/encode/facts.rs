//! Writes what is known of a record beside its row: positions, counts and times.

use super::outgoing::Marks;
use super::subject::Subject;
use super::transaction::{Transaction, TransactionState};
use crate::codec::write_instant;
use crate::host::Host;
use crate::json::{self, Repeated};
use crate::record::Fact;

/// The text of the numbers that a transaction's events have in common, or those of one millisecond.
#[derive(Default)]
pub struct Stamps {
    commit_lsn: Repeated,
    xid: Repeated,
    commit_millis: Repeated,
    commit_micros: Repeated,
    commit_nanos: Repeated,
    now_millis: Repeated,
}

/// Writes the facts of one record.
pub struct Facts<'a> {
    transaction: &'a Transaction,
    state: &'a TransactionState,
    stamps: &'a mut Stamps,
    marks: &'a mut Marks,
    host: &'a dyn Host,
    /// Read on first use, so that a record's clocks agree.
    now: Option<i64>,
}

#[inline]
fn optional(out: &mut Vec<u8>, number: Option<impl Into<i128>>) {
    match number {
        Some(number) => json::integer(out, number),
        None => json::null(out),
    }
}

#[inline(always)]
fn repeated(out: &mut Vec<u8>, stamp: &mut Repeated, number: Option<impl Into<i128>>) {
    match number {
        Some(number) => stamp.write(out, number),
        None => json::null(out),
    }
}

impl<'a> Facts<'a> {
    #[inline]
    pub fn new(
        transaction: &'a Transaction,
        state: &'a TransactionState,
        stamps: &'a mut Stamps,
        marks: &'a mut Marks,
        host: &'a dyn Host,
    ) -> Self {
        Self { transaction, state, stamps, marks, host, now: None }
    }

    /// Writes the transaction's context after a comma, if it has one.
    #[inline]
    pub fn write_context(&self, out: &mut Vec<u8>) {
        let context = self.state.context();
        if !context.is_empty() {
            out.extend_from_slice(b",\"context\":");
            out.extend_from_slice(context);
        }
    }

    /// Writes a number as a string. A null stays one.
    #[inline(never)]
    pub fn write_quoted(&mut self, out: &mut Vec<u8>, fact: Fact, subject: &Subject) {
        let start = out.len();
        self.write(out, fact, subject);
        if out[start..] != *b"null" {
            out.insert(start, b'"');
            out.push(b'"');
        }
    }

    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, fact: Fact, subject: &Subject) {
        let (transaction, state, host) = (self.transaction, self.state, self.host);
        let mut now = || *self.now.get_or_insert_with(|| host.now());
        let stamps = &mut *self.stamps;
        match fact {
            Fact::Lsn => json::integer(out, subject.at.lsn),
            Fact::CommitLsn => repeated(out, &mut stamps.commit_lsn, transaction.commit_lsn),
            Fact::Sequence | Fact::BareSequence => {
                let quote = (fact == Fact::Sequence).then_some(b'"');
                out.extend(quote);
                // Debezium's first item is the previous commit, which a redelivery could not repeat. This one
                // sorts the same way.
                match transaction.commit_lsn {
                    Some(lsn) => {
                        out.extend_from_slice(b"[\\\"");
                        stamps.commit_lsn.write(out, lsn);
                        out.extend_from_slice(b"\\\",\\\"");
                    }
                    None => out.extend_from_slice(b"[null,\\\""),
                }
                json::integer(out, subject.at.lsn);
                out.extend_from_slice(b"\\\"]");
                out.extend(quote);
            }
            Fact::Ordinal => json::integer(out, state.ordinal()),
            Fact::RecordIndex => json::integer(out, state.records),
            Fact::LastEvent | Fact::LastRecord => {
                let marks = if fact == Fact::LastEvent {
                    &mut self.marks.last_event
                } else {
                    &mut self.marks.last_record
                };
                marks.push(out.len());
                json::boolean(out, false);
            }
            Fact::FirstRecord => {
                if let (1, Some(xid), Some(time)) = (state.records, transaction.xid, transaction.commit_time)
                {
                    out.extend_from_slice(b",\"xid\":");
                    json::integer(out, xid);
                    out.extend_from_slice(b",\"ts_us\":");
                    json::integer(out, time);
                }
            }
            Fact::TransactionId => repeated(out, &mut stamps.xid, transaction.xid),
            Fact::SubtransactionId => optional(out, subject.at.xid),
            Fact::TransactionName => {
                out.push(b'"');
                optional(out, transaction.xid);
                out.push(b':');
                json::integer(out, subject.at.lsn);
                out.push(b'"');
            }
            Fact::TotalOrder => json::integer(out, state.total_order),
            Fact::CollectionOrder => json::integer(out, state.collection_order),
            Fact::CommitMillis => repeated(
                out,
                &mut stamps.commit_millis,
                transaction.commit_time.map(|micros| micros.div_euclid(1000)),
            ),
            Fact::CommitMicros => repeated(out, &mut stamps.commit_micros, transaction.commit_time),
            Fact::CommitNanos => repeated(
                out,
                &mut stamps.commit_nanos,
                transaction.commit_time.and_then(|micros| micros.checked_mul(1000)),
            ),
            Fact::CommitTime => match transaction.commit_time {
                Some(micros) => write_instant(out, micros),
                None => json::null(out),
            },
            Fact::NowMillis => stamps.now_millis.write(out, now() / 1000),
            Fact::NowMicros => json::integer(out, now()),
            Fact::NowNanos => json::integer(out, now().saturating_mul(1000)),
            Fact::Origin => match &transaction.origin {
                Some((name, _)) => json::string(out, name),
                None => json::null(out),
            },
            Fact::OriginLsn => optional(out, transaction.origin.as_ref().map(|(_, lsn)| *lsn)),
            Fact::SnapshotMark => {
                self.marks.snapshot.push(out.len());
                out.extend_from_slice(subject.argument(0))
            }
        }
    }
}
