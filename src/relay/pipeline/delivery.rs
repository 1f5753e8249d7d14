//! Sends records to the destination, commits them in batches, and confirms to the server what is committed.

use std::time::SystemTime;

use tracing::warn;

use super::position::{self, Position};
use super::session::Session;
use super::tracker::{Action, Tracker};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::metrics::Activity;
use crate::record::{Origin, Record};
use crate::sink::postgres::PostgresSink;
use crate::sink::{Batch, Destination, Refused};
use crate::source::{Stream, WalMessage};
use crate::stop::StopHandle;

/// An open stream and an open destination. While it lives, a stop must wait for a last commit.
pub struct Delivery<'a> {
    stream: Box<dyn Stream>,
    /// A message that has been read, and is not to be delivered yet.
    held: Option<WalMessage>,
    /// How many records the last message with any had: the guess for the next one.
    expected_records: usize,
    destination: &'a mut Destination,
    tracker: Tracker,
    committed: Position,
    batch: Batch,
    /// Whether the batch has rows of a first load or a backfill.
    has_rows: bool,
    session: &'a Session<'a>,
    /// Last, so that it is dropped after the stream has sent its last confirmation.
    _active: Active<'a>,
}

/// What comes next in the stream, between two transactions.
#[derive(Clone, Copy, Debug)]
pub struct Upcoming {
    /// A transaction's commit, or how far the server has read. All that committed before it has been sent.
    pub lsn: Lsn,
    /// `None` for a keepalive, a heartbeat or a message outside a transaction, and from a plugin of release 0.1.0.
    pub xid: Option<u32>,
}

impl<'a> Delivery<'a> {
    /// Starts at `from`, which must be what the destination has stored. `held` is the stream's first message.
    pub fn new(
        stream: Box<dyn Stream>,
        held: Option<WalMessage>,
        destination: &'a mut Destination,
        from: Position,
        session: &'a Session,
    ) -> Self {
        session.metrics.connected.set(1);
        session.stop.set_delivering(true);
        Self {
            stream,
            held,
            expected_records: 0,
            destination,
            tracker: Tracker::new(from.clone(), session.config.source.plugin.checksum()),
            committed: from,
            batch: Batch::new(session.config.batch),
            has_rows: false,
            session,
            _active: Active(session.stop),
        }
    }

    /// Gives the position that the next commit stores, with the progress of loads.
    pub fn position(&mut self) -> &mut Position {
        &mut self.tracker.position
    }

    /// Gives the sink if it keeps a copy.
    pub fn copy(&mut self) -> Option<&mut PostgresSink> {
        self.destination.copy()
    }

    /// Whether a stop has been requested, and may take effect now.
    ///
    /// A destination with transactions first gets the rest of a short source transaction, so that it shows whole.
    pub fn must_stop(&mut self) -> bool {
        let is_inside = self.tracker.position.partial.is_some() && !self.batch.is_empty();
        self.session.stop.is_requested() && !(is_inside && self.destination.is_transactional())
    }

    /// Delivers the transactions that committed before `limit`, or as many as come before a stop.
    pub fn stream_until(&mut self, limit: Lsn) -> Result<()> {
        while self.tracker.position.lsn < limit && !self.must_stop() {
            if self.advance(|next| next.lsn < limit)?.is_some() {
                self.pass_to(limit);
            }
        }
        self.commit()
    }

    /// Delivers the stream's next message, if one comes within a moment, and commits if that is due. For a copy the
    /// caller commits.
    ///
    /// Between transactions it first asks `admit`. What that turns away is returned, and stays the next message.
    pub fn advance(&mut self, admit: impl FnOnce(Upcoming) -> bool) -> Result<Option<Upcoming>> {
        if let Some(message) = self.next_message()? {
            let mut records =
                Vec::with_capacity(if message.data.is_empty() { 0 } else { self.expected_records });
            Record::parse_lines(&message.data, &mut records)?;
            let upcoming = match records.first().map(|first| first.position) {
                None if self.tracker.is_inside_transaction() => None,
                None => Some(Upcoming { lsn: message.lsn, xid: None }),
                Some(first) => {
                    (first.index == 1).then_some(Upcoming { lsn: first.commit_lsn, xid: first.xid })
                }
            };
            if upcoming.is_some_and(|upcoming| !admit(upcoming)) {
                drop(records);
                self.held = Some(message);
                return Ok(upcoming);
            }
            self.send_changes(records, &message.data)?;
            self.tracker.pass_lsn(message.lsn, message.sent_at);
        }
        if self.copy().is_none() {
            self.commit_if_due(self.tracker.position.partial.is_none())?;
        }
        Ok(None)
    }

    /// Moves the position up to `lsn`, which must not lie beyond what [`advance`](Self::advance) has turned away.
    pub fn pass_to(&mut self, lsn: Lsn) {
        if let Some(held) = &self.held {
            self.tracker.pass_lsn(lsn, held.sent_at);
        }
    }

    fn next_message(&mut self) -> Result<Option<WalMessage>> {
        if self.held.is_some() {
            return Ok(self.held.take());
        }
        self.stream.read().or_else(|error| {
            let would_show_a_part = self.copy().is_some()
                || (self.destination.is_transactional() && self.tracker.position.partial.is_some());
            if would_show_a_part { Err(error) } else { self.commit().and(Err(error)) }
        })
    }

    fn send_changes(&mut self, mut records: Vec<Record>, message: &[u8]) -> Result<()> {
        let Some(first) = records.first() else { return Ok(()) };
        self.expected_records = records.len();
        if self.batch.is_empty() {
            let committed_at = first.commit_time().unwrap_or_else(SystemTime::now);
            self.session.metrics.note_written(first.position.commit_lsn, committed_at);
        }
        let (mark, mut action) = (self.tracker.mark(), Action::Send);
        records.retain_mut(|record| {
            if action != Action::Reread {
                action = self.tracker.pass_record(record);
                record.position.checksum = self.tracker.checksum(record);
            }
            action == Action::Send
        });
        if action == Action::Reread {
            warn!("a half-sent transaction has come back with other records; its first records may repeat");
            self.tracker.position.epoch += 1;
            return self.commit().and(Err(Error::transient("reading the transaction again")));
        }
        self.tracker.position.skips.apply(&mut records, self.session.metrics);
        let Some((refused, error)) = self.send(&records)? else { return Ok(()) };
        // The position is to end just before the refused record.
        self.tracker.rewind(mark);
        self.tracker.position.epoch += 1;
        let mut all = Vec::new();
        Record::parse_lines(message, &mut all)?;
        for record in all.iter().take_while(|record| record.position.index < records[refused].position.index)
        {
            self.tracker.pass_record(record);
        }
        self.commit().and(Err(error))
    }

    /// Sends rows of a first load or a backfill, which do not move the position.
    ///
    /// It commits before it fails for a refused row, so the position must not count these rows yet.
    pub fn send_rows(&mut self, mut records: Vec<Record>) -> Result<()> {
        records.iter_mut().for_each(|record| record.origin = Origin::Table);
        self.has_rows |= !records.is_empty();
        self.send(&records)?.map_or(Ok(()), |(_, error)| self.commit().and(Err(error)))
    }

    /// Whether such rows are still to be committed.
    pub fn has_uncommitted_rows(&self) -> bool {
        self.has_rows
    }

    /// Gives the index of a record that must stop the relay, and the error. The sink has those before it.
    fn send(&mut self, records: &[Record]) -> Result<Option<(usize, Error)>> {
        if records.is_empty() {
            return Ok(None);
        }
        let (metrics, skips) = (self.session.metrics, &mut self.tracker.position.skips);
        self.batch.add(records.len());
        metrics.note_sent(records);
        match metrics.during(Activity::WaitingForSink, || self.destination.send(records, skips)) {
            Err(error @ Error { refused: Some(Refused::Record(index)), .. }) => Ok(Some((index, error))),
            sent => sent.map(|()| None),
        }
    }

    pub fn commit_if_due(&mut self, between_transactions: bool) -> Result<()> {
        if self.batch.is_due(between_transactions) { self.commit() } else { Ok(()) }
    }

    /// Whether a commit is due, and would store anything. It must be asked between two transactions.
    pub fn has_due_news(&mut self) -> bool {
        self.batch.is_due(true) && (!self.batch.is_empty() || self.tracker.position != self.committed)
    }

    /// Commits the batch and the position, if there is news, and then confirms the position.
    pub fn commit(&mut self) -> Result<()> {
        let (position, metrics) = (&mut self.tracker.position, self.session.metrics);
        position.skips.forget_before(position.lsn, position.snapshot_pending);
        position.source = self.stream.state(position.lsn);
        let has_altered = self.destination.copy().is_some_and(|copy| copy.is_in_transaction());
        if self.batch.is_empty() && *position == self.committed && !has_altered {
            self.batch.finish();
            return Ok(());
        }
        metrics.during(Activity::WaitingForSink, || self.destination.flush())?;
        // The lead has gone with the connection, and only a transaction would keep us from overwriting a successor.
        if let Some(loss) = self.stream.watch()().filter(|_| !self.destination.is_transactional()) {
            metrics.note_committed(self.batch.finish());
            self.session.unsaved.set(Some((self.committed.clone(), position.clone())));
            return Err(loss);
        }
        metrics
            .during(Activity::WaitingForSink, || self.destination.save(&position::encode(Some(position))))?;
        self.stream.confirm(position.lsn);
        metrics.note_committed(self.batch.finish());
        metrics.note_confirmed(position.lsn);
        (self.committed, self.has_rows) = (position.clone(), false);
        Ok(())
    }
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        self.session.metrics.connected.set(0);
        self.session.metrics.snapshot_running.set(0);
    }
}

/// Tells the stop handle when there is nothing left to drain.
struct Active<'a>(&'a StopHandle);

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.0.set_delivering(false);
    }
}
