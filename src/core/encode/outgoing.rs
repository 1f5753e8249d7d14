//! Records on their way to the client.
//!
//! A transaction's last message is the only one whose position confirms the transaction, and its last event
//! says so. Which one is last is known only at the commit, so the newest event is always held back, with
//! the records that follow it.

use crate::json;

/// A buffer that one huge event has grown is not kept.
const KEPT_CAPACITY: usize = 4 << 20;

/// Takes the finished messages.
pub trait MessageSink {
    /// Sends one message. A client that acknowledges the message that `ends_transaction` must not get the transaction again;
    /// one that acknowledges any other must.
    fn send(&mut self, message: &[u8], ends_transaction: bool);
}

/// The places in the buffer of values that are only known later.
#[derive(Clone, Default)]
pub struct Marks {
    /// Where `false` stands for the newest event's `last`.
    pub last_event: Vec<usize>,
    /// Where `false` stands for the newest record's `last`.
    pub last_record: Vec<usize>,
    /// Where the newest event has its `source.snapshot`, if it is a table's row.
    pub snapshot: Vec<usize>,
}

/// Gathers records into messages.
#[derive(Clone)]
pub struct Outgoing {
    /// Finished records, each followed by a line feed; then perhaps a part of the next.
    buffer: Vec<u8>,
    /// Where each finished record ends, after its line feed.
    ends: Vec<usize>,
    marks: Marks,
    batch_bytes: usize,
    /// For databases that are not UTF-8: the server converts some clients' output and not others'.
    ascii: Option<Vec<u8>>,
}

impl Outgoing {
    pub fn new(batch_bytes: usize, ascii_only: bool) -> Self {
        let ascii = ascii_only.then(Vec::new);
        Self { buffer: Vec::new(), ends: Vec::new(), marks: Marks::default(), batch_bytes, ascii }
    }

    fn finished(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Prepares for a record, or for another try at one. An event releases what was held back.
    #[inline]
    pub fn begin_record(&mut self, is_event: bool, sink: &mut dyn MessageSink) {
        if is_event {
            self.marks.last_event.clear();
            self.marks.snapshot.clear();
            if self.finished() >= self.batch_bytes {
                self.flush(false, sink);
            }
        }
        self.marks.last_record.clear();
    }

    /// Lends the buffer for the next record, or for a trial of its values.
    #[inline]
    pub fn draft(&mut self) -> (&mut Vec<u8>, &mut Marks) {
        self.abandon_record();
        (&mut self.buffer, &mut self.marks)
    }

    /// Lends the buffer, which ends in the record that is being written.
    pub fn record(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Drops a half-written record. An error can leave one, and a streamed transaction's abort is such an error.
    #[inline]
    fn abandon_record(&mut self) {
        self.buffer.truncate(self.finished());
    }

    /// The size on the wire of the record that is being written.
    #[inline]
    pub fn record_len(&self) -> usize {
        let record = &self.buffer[self.finished()..];
        if self.ascii.is_some() { json::ascii_len(record) } else { record.len() }
    }

    #[inline]
    pub fn end_record(&mut self) {
        self.buffer.push(b'\n');
        self.ends.push(self.buffer.len());
    }

    /// Leaves the newest event's snapshot marks as they are for good.
    pub fn keep_snapshot_marks(&mut self) {
        self.marks.snapshot.clear();
    }

    /// Puts `mark` in the place of the newest event's snapshot marks, which are `len` bytes long.
    pub fn replace_snapshot_marks(&mut self, len: usize, mark: &[u8]) {
        // From the back, so that the earlier marks stay where they are.
        while let Some(at) = self.marks.snapshot.pop() {
            self.buffer.splice(at..at + len, mark.iter().copied());
            let places =
                self.ends.iter_mut().chain(&mut self.marks.last_event).chain(&mut self.marks.last_record);
            places.filter(|place| **place > at).for_each(|place| *place = *place - len + mark.len());
        }
    }

    /// Marks the newest event and record as the last, and sends everything.
    pub fn end_transaction(&mut self, sink: &mut dyn MessageSink) {
        self.abandon_record();
        // From the back, so that the earlier marks stay where they are.
        for &at in self.marks.last_record.iter().rev().chain(self.marks.last_event.iter().rev()) {
            if self.buffer.get(at..).is_some_and(|rest| rest.starts_with(b"false")) {
                self.buffer[at..at + 4].copy_from_slice(b"true");
                self.buffer.remove(at + 4);
                self.ends.iter_mut().rev().take_while(|end| **end > at).for_each(|end| *end -= 1);
            }
        }
        self.flush(true, sink);
    }

    pub fn flush(&mut self, ends_transaction: bool, sink: &mut dyn MessageSink) {
        let messages =
            if self.batch_bytes > 0 { &self.ends[self.ends.len().saturating_sub(1)..] } else { &self.ends };
        let mut start = 0;
        for (index, &end) in messages.iter().enumerate() {
            let mut message = &self.buffer[start..end - 1];
            if let Some(ascii) = self.ascii.as_mut().filter(|_| !message.is_ascii()) {
                ascii.clear();
                json::escape_non_ascii(ascii, message);
                message = ascii;
            }
            sink.send(message, ends_transaction && index + 1 == messages.len());
            start = end;
        }
        self.discard();
    }

    pub fn discard(&mut self) {
        self.ends.clear();
        self.marks.last_event.clear();
        self.marks.last_record.clear();
        self.marks.snapshot.clear();
        for buffer in std::iter::once(&mut self.buffer).chain(&mut self.ascii) {
            buffer.clear();
            if buffer.capacity() > KEPT_CAPACITY + 2 * self.batch_bytes {
                *buffer = Vec::new();
            }
        }
    }
}
