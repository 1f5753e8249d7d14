//! Passes a decoder's events on to its caller, and counts them.

use wal2cdc_core::history::parse_entries;
use wal2cdc_core::read_ahead::Packer;

use crate::pg::decoding::decoder::Caller;
use crate::pg::decoding::slot_reader::Receiver;

/// Small transactions are passed on together, up to this size.
pub const BATCH_BYTES: usize = 64 << 10;

pub struct Forwarder<'a> {
    caller: &'a Caller,
    batch: Vec<u8>,
    /// The buffer for a batch's parsed entries, if the caller wants them.
    parsed: Option<Vec<u8>>,
    pub events: u64,
    pub bytes: u64,
    /// Takes the messages instead, once the decoder reads ahead.
    pub packer: Option<Packer>,
}

impl Receiver for Forwarder<'_> {
    fn receive(&mut self, message: &[u8]) {
        if let Some(packer) = &mut self.packer {
            return packer.add(message).iter().for_each(|block| self.caller.send_events(block));
        }
        self.events += 1 + memchr::memchr_iter(b'\n', message).count() as u64;
        self.bytes += message.len() as u64;
        if self.batch.len() + message.len() >= BATCH_BYTES {
            self.flush();
        }
        if message.len() >= BATCH_BYTES {
            return send(self.caller, message, &mut self.parsed);
        }
        self.batch.extend((!self.batch.is_empty()).then_some(b'\n'));
        self.batch.extend_from_slice(message);
    }
}

impl<'a> Forwarder<'a> {
    pub fn new(caller: &'a Caller, parses_entries: bool) -> Self {
        Self {
            caller,
            batch: Vec::new(),
            parsed: parses_entries.then(Vec::new),
            events: 0,
            bytes: 0,
            packer: None,
        }
    }

    pub fn flush(&mut self) {
        if !self.batch.is_empty() {
            send(self.caller, &self.batch, &mut self.parsed);
            self.batch.clear();
        }
    }
}

fn send(caller: &Caller, lines: &[u8], parsed: &mut Option<Vec<u8>>) {
    if let Some(parsed) = parsed {
        parse_entries(lines, parsed);
        caller.send_events(parsed);
    }
    caller.send_events(lines);
}
