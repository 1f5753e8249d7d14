//! One read of a slot by a decoder: the request, and both sides of it.
//!
//! The decoder owns the loop over the WAL. So one pass can release what was read before, skip what the caller's
//! transaction has read already, stop by events or bytes, and tell exactly where it stopped.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wal2cdc_core::error::Code;
use wal2cdc_core::read_ahead::{Allowance, Packer, ReadAhead};
use wal2cdc_core::{Error, Result};

use super::forwarder::{BATCH_BYTES, Forwarder};
use super::workers;
use crate::pg::decoding::decoder::{Caller, Decoder, Reply};
use crate::pg::decoding::slot_reader::{AcquiredSlot, SlotReader};
use crate::pg::decoding::slots;
use crate::pg::error::OrRaise;
use crate::pg::{backend, deadlocks, settings, toast, worker};
use crate::plugin::feed_table::{self, StoredFeed};

/// A longer value is left to the pull that asks for it.
const LONGEST_VALUE_AHEAD: usize = 4 << 20;

/// The settings that a decoder takes from its caller.
const INHERITED: [&str; 4] =
    ["logical_decoding_work_mem", "output_plugin_libraries", "client_min_messages", "lock_timeout"];

/// One read of a slot. It gives whole transactions, and stops at the first commit at or past either limit.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub slot: String,
    /// Reads a temporary copy of the slot, and so no earlier than the slot stands. Its own reader is not disturbed.
    pub from_copy: bool,
    /// The slot's feed, as the caller sees it.
    pub feed: Option<StoredFeed>,
    /// A JSON object of options, which are laid over the feed's.
    pub options: String,
    /// Transactions that commit before this are skipped.
    pub start: u64,
    /// The end of a record that is on disk.
    pub end: u64,
    /// To consume: the position that the reader has committed, up to which the slot may forget.
    pub release: Option<u64>,
    pub max_events: u64,
    pub max_bytes: u64,
    /// Lets the decoder read on past those limits, for later calls.
    pub read_ahead: Option<Allowance>,
    /// For the change logs: each batch of records comes after a message with their parsed entries.
    pub parses_entries: bool,
}

/// How a read ended.
#[derive(Serialize, Deserialize)]
pub struct ReadProgress {
    /// The position to go on from.
    pub reached: u64,
    pub events: u64,
    /// The time that it took to get from the slot's restart point to `start`.
    pub rereading: Duration,
    /// How long the decoder reads on after this, if it does.
    reads_ahead_for: Option<Duration>,
    /// The events that follow `reached`, as far as they were read ahead.
    #[serde(skip)]
    pub ahead: Option<ReadAhead>,
}

#[derive(Serialize, Deserialize)]
struct Job<R> {
    database: u32,
    deadlock_timeout: i32,
    settings: Vec<(String, String)>,
    request: R,
}

fn broke_off() -> Error {
    Error::new(
        Code::NotInRequiredState,
        "the background worker that decodes the slot ended before it had finished",
        "Nothing was consumed. The server's log has the cause.",
    )
}

pub fn moved(slot: &str) -> Error {
    Error::new(
        Code::NotInRequiredState,
        format!("replication slot \"{slot}\" was lost or moved just now"),
        "Its consumer needs a backfill; see the view wal2cdc.slots.",
    )
}

/// Has a decoder do the read. `None` if the server has no worker to spare.
///
/// `take` gets events with a line feed between them, in the database's encoding, and none now and then while it waits.
pub fn try_read(
    request: &Request,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Option<Result<ReadProgress>> {
    let settings = INHERITED.iter().filter_map(|&name| Some((name.to_owned(), settings::current(name)?)));
    let job = Job {
        database: backend::database(),
        deadlock_timeout: deadlocks::usual_timeout(),
        settings: settings.collect(),
        request,
    };
    Decoder::run(&serde_json::to_vec(&job).ok()?, |decoder| {
        let progress: ReadProgress = loop {
            match decoder.next() {
                Reply::Events(batch) => take(batch)?,
                Reply::Done(progress) => break serde_json::from_slice(progress).map_err(|_| broke_off())?,
                Reply::BrokenOff => return Err(broke_off()),
            }
        };
        let ahead = progress.reads_ahead_for.map(|_| collect_ahead(decoder, progress.reached));
        Ok(ReadProgress { ahead: ahead.transpose()?, ..progress })
    })
}

/// Takes what the decoder reads ahead, until it ends.
fn collect_ahead(decoder: &mut Decoder, start: u64) -> Result<ReadAhead> {
    let mut ahead = ReadAhead::new(start);
    while let Reply::Events(block) = decoder.next() {
        if !block.is_empty() {
            ahead.add(block)?;
        }
    }
    Ok(ahead)
}

/// Does the decoder's own side. It does nothing unless this process was started as one.
pub fn serve(segment: u64) {
    let Some(caller) = Caller::attach(segment) else { return };
    let job: Job<Request> = serde_json::from_slice(caller.job).map_err(|_| broke_off()).or_raise();
    // In the caller's lock group, a wait here is the caller's wait.
    deadlocks::watch_worker(job.deadlock_timeout);
    workers::connect(job.database);
    let progress = backend::in_transaction(|| {
        caller.use_database_encoding();
        job.settings.iter().for_each(|(name, value)| settings::fix(name, value));
        worker::report_activity(&format!("decoding slot {} for process {}", job.request.slot, caller.pid));
        // Raised in the transaction, which must not commit with the slot acquired.
        job.request.decode(&caller).or_raise()
    });
    progress.send(&caller);
}

impl ReadProgress {
    fn send(&self, caller: &Caller) {
        caller.send_result(&serde_json::to_vec(self).unwrap_or_default());
    }
}

impl Request {
    fn decode(mut self, caller: &Caller) -> Result<ReadProgress> {
        feed_table::hand_over(self.feed.take());
        let name = if self.from_copy { slots::copy_temporarily(&self.slot) } else { self.slot.clone() };
        let slot = AcquiredSlot::acquire(caller, &name);
        if self.from_copy {
            self.start = self.start.max(slot.confirmed_lsn());
        }
        if slot.restart_lsn() == 0 || slot.confirmed_lsn() > self.release.unwrap_or(self.start) {
            return Err(moved(&self.slot));
        }
        slot.wait_for_standbys(self.end);
        // Confirmed first: the plugin starts from the restart point that this leaves, and the pass moves it up.
        if let Some(committed) = self.release {
            slot.confirm(committed);
        }
        let options = [(c"batch.bytes", &*BATCH_BYTES.to_string()), (c"config", &self.options)];
        let mut forwarder = Forwarder::new(caller, self.parses_entries);
        slot.decode(self.start, &options, &mut forwarder, |reader| {
            let progress = self.read(reader)?;
            if let Some((allowance, time)) = self.read_ahead.zip(progress.reads_ahead_for) {
                progress.send(caller);
                self.read_ahead(reader, caller, allowance.bytes, time);
            }
            Ok(progress)
        })
    }

    fn read(&self, reader: &SlotReader<Forwarder>) -> Result<ReadProgress> {
        if reader.is_streaming() || reader.is_two_phase() {
            return Err(self.unfinished(if reader.is_streaming() { "streaming" } else { "two.phase" }));
        }
        let began = Instant::now();
        while reader.position() < self.start.min(self.end) {
            reader.decode_record()?;
        }
        let rereading = began.elapsed();
        let has_room = |sent: &Forwarder| sent.events < self.max_events && sent.bytes < self.max_bytes;
        while reader.position() < self.end && has_room(&reader.receiver()) {
            reader.decode_record()?;
        }
        reader.receiver().flush();
        let time = self.read_ahead.map(|allowance| allowance.time(rereading, began.elapsed()));
        Ok(ReadProgress {
            reached: reader.position().max(self.start),
            events: reader.receiver().events,
            rereading,
            reads_ahead_for: time.filter(|time| !time.is_zero() && reader.position() < self.end),
            ahead: None,
        })
    }

    /// Reads ahead until the time or the room is spent. An error, a huge value or a long transaction ends it earlier.
    fn read_ahead(&self, reader: &SlotReader<Forwarder>, caller: &Caller, room: usize, time: Duration) {
        let began = Instant::now();
        toast::refuse_longer_than(LONGEST_VALUE_AHEAD);
        reader.receiver().packer = Some(Packer::new(room));
        let read = || {
            while reader.decode_record().is_ok() {
                let Some(packer) = &mut reader.receiver().packer else { break };
                let is_last = reader.position() >= self.end || packer.is_full() || began.elapsed() >= time;
                if is_last || packer.has_unmarked() {
                    packer.mark(reader.record_start(), reader.position());
                }
                if is_last {
                    return true;
                }
            }
            false
        };
        let rest = || reader.receiver().packer.as_mut().map(Packer::pack).unwrap_or_default();
        caller.try_or_leave(time + time / 4, read, rest);
        caller.send_events(&rest());
    }

    /// The error for an option that would send unfinished transactions.
    fn unfinished(&self, option: &str) -> Error {
        Error::new(
            Code::NotSupported,
            format!(
                "option \"{option}\" cannot be used with pull, which returns only committed transactions"
            ),
            format!("Remove it with SELECT wal2cdc.alter_feed('{}', '{{\"{option}\": null}}').", self.slot),
        )
    }
}
