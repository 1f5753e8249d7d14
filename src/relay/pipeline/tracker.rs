//! Moves a position along the stream, and resumes a half-sent transaction.

use tracing::warn;

use super::position::{PartialTransaction, Position, SentTransaction};
use crate::lsn::Lsn;
use crate::record::Record;

/// What to do with a streamed record.
#[derive(Debug, PartialEq)]
pub enum Action {
    Send,
    /// The sink has it from before a restart.
    Skip,
    /// The transaction no longer starts with the records that the sink has: it must be read again, whole.
    Reread,
}

pub struct Tracker {
    pub position: Position,
    /// The checksum of the options that the stream is read with.
    options: u32,
    checksum: crc32fast::Hasher,
    is_inside_transaction: bool,
}

/// Where a tracker stood between two records.
pub struct Mark(Option<PartialTransaction>, Option<SentTransaction>, crc32fast::Hasher, bool);

impl Tracker {
    /// Starts at `position`. A half-sent transaction is sent whole if the options are no longer the same: an insert
    /// and a delete can have the same topic and key, so nothing tells which records the sink has.
    pub fn new(mut position: Position, options: u32) -> Self {
        if position.partial.take_if(|partial| partial.options.is_some_and(|then| then != options)).is_some() {
            warn!("the options changed while a transaction was half sent; its first records may repeat");
        }
        Self { position, options, checksum: crc32fast::Hasher::new(), is_inside_transaction: false }
    }

    /// Whether this stream has given a transaction's first record, and not yet its last.
    pub fn is_inside_transaction(&self) -> bool {
        self.is_inside_transaction
    }

    /// Sums up the commit's time, and the topics and keys so far, of the record that has just been passed.
    pub fn checksum(&self, record: &Record) -> u32 {
        let own = self.position.last_sent.filter(|sent| sent.commit_lsn == record.position.commit_lsn);
        self.checksum.clone().finalize() ^ own.map_or(0, |sent| sent.ts_us as u32)
    }

    pub fn mark(&self) -> Mark {
        Mark(
            self.position.partial,
            self.position.last_sent,
            self.checksum.clone(),
            self.is_inside_transaction,
        )
    }

    /// Takes back the records that have been passed since `mark`.
    pub fn rewind(&mut self, mark: Mark) {
        Mark(self.position.partial, self.position.last_sent, self.checksum, self.is_inside_transaction) =
            mark;
    }

    /// Moves past a streamed record, and says what to do with it.
    pub fn pass_record(&mut self, record: &Record) -> Action {
        let at = record.position;
        self.is_inside_transaction = !at.last;
        if at.index == 1 {
            self.checksum.reset();
            self.position.last_sent = SentTransaction::of(&at, self.options).or(self.position.last_sent);
        }
        self.checksum.update(record.topic.as_bytes());
        self.checksum.update(record.key.unwrap_or_default().as_bytes());
        let here = PartialTransaction {
            commit_lsn: at.commit_lsn,
            records: at.index,
            checksum: self.checksum.clone().finalize(),
            options: Some(self.options),
        };

        match self.position.partial {
            Some(sent) if sent.commit_lsn == at.commit_lsn && at.index <= sent.records => {
                if !at.last && (at.index < sent.records || here.checksum == sent.checksum) {
                    return Action::Skip;
                }
                self.position.partial = None;
                Action::Reread
            }
            _ => {
                self.position.partial = (!at.last).then_some(here);
                Action::Send
            }
        }
    }

    /// Moves up to the LSN of a message that is finished with, or of a keepalive. The server sent it at `sent_at`.
    pub fn pass_lsn(&mut self, lsn: Lsn, sent_at: i64) {
        if lsn > self.position.lsn {
            (self.position.lsn, self.position.read_at) = (lsn, Some(sent_at));
        }
        self.position.partial.take_if(|partial| partial.commit_lsn < lsn);
    }
}

#[cfg(test)]
mod tests {
    use super::Action::{Reread, Send, Skip};
    use super::*;
    use crate::pipeline::position::{decode_stored, encode};

    const OPTIONS: u32 = 7;

    /// Passes a transaction's first records, one for each key; `whole` makes the final one its last.
    fn pass(tracker: &mut Tracker, keys: &[u32], whole: bool) -> Vec<Action> {
        let pass_one = |(index, key)| {
            let last = whole && index == keys.len();
            let position = format!(r#"{{"commit_lsn":100,"index":{index},"last":{last}}}"#);
            let line =
                format!(r#"{{"topic":"t","key":{key},"value":null,"headers":{{}},"position":{position}}}"#);
            let mut records = Vec::new();
            Record::parse_lines(line.as_bytes(), &mut records).unwrap();
            tracker.pass_record(&records[0])
        };
        (1..).zip(keys).map(pass_one).collect()
    }

    fn restarted_after(keys: &[u32]) -> Tracker {
        let mut tracker = Tracker::new(Position::default(), OPTIONS);
        pass(&mut tracker, keys, false);
        Tracker::new(decode_stored(Some(encode(Some(&tracker.position)))).unwrap().unwrap(), OPTIONS)
    }

    #[test]
    fn a_transaction_resumes_after_the_records_that_the_sink_has() {
        let mut tracker = restarted_after(&[1, 2]);
        tracker.pass_lsn(Lsn(100), 0);
        assert_eq!(pass(&mut tracker, &[1, 2, 3, 4], true), [Skip, Skip, Send, Send]);
        assert_eq!(tracker.position.partial, None);
    }

    #[test]
    fn a_transaction_that_comes_back_different_is_read_again() {
        assert_eq!(pass(&mut restarted_after(&[1, 2]), &[7, 2], false), [Skip, Reread]);
        assert_eq!(pass(&mut restarted_after(&[1, 2, 3]), &[1, 2], true), [Skip, Reread]);
    }

    #[test]
    fn under_other_options_the_same_keys_prove_nothing() {
        let mut tracker = Tracker::new(restarted_after(&[1, 2]).position, OPTIONS + 1);
        assert_eq!(pass(&mut tracker, &[1, 2, 3], true), [Send, Send, Send]);
    }

    #[test]
    fn a_transaction_that_never_comes_back_is_forgotten() {
        let mut tracker = restarted_after(&[1]);
        tracker.pass_lsn(Lsn(101), 0);
        assert_eq!(tracker.position.partial, None);
    }
}
