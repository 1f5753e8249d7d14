//! Where records go, and where the position is kept.
//!
//! A [`Sink`] only delivers. Commits (`batch`), reconnecting (`retry`), dead letters and skips (`refusal`), the
//! snapshot and the check for gaps are the same for all sinks. Those that make requests also share `dispatch`.
//! A built-in sink is a folder here and a line in `registry`.

mod batch;
#[cfg(any(feature = "kinesis", feature = "pubsub"))]
mod cloud;
mod context;
mod dead_letter;
mod destination;
mod dispatch;
mod endpoint;
mod file;
mod identity;
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
mod lines;
#[cfg(any(feature = "kinesis", feature = "pubsub", feature = "pulsar"))]
mod message;
mod opensearch;
mod position_config;
mod position_file;
mod position_table;
pub(crate) mod postgres;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(feature = "pulsar")]
mod pulsar;
mod refusal;
mod registry;
mod retry;
mod skip;
mod stdout;
#[cfg(test)]
mod tests;
mod webhook;

pub(crate) use self::batch::{Batch, BatchPolicy};
pub(crate) use self::context::Routes;
pub use self::context::{Rehearsal, RoutedTable, SinkContext, TopicProblem};
pub use self::dead_letter::DeadLetter;
pub(crate) use self::dead_letter::DeadLetterConfig;
pub use self::destination::Destination;
pub use self::position_file::PositionFile;
pub(crate) use self::registry::{SinkConfig, take_config};
pub(crate) use self::retry::retry;
pub(crate) use self::skip::Skips;
pub use crate::error::Refused;
use crate::error::{Error, Result};
use crate::record::{OwnedRecord, Record};

/// Delivers records to one destination.
///
/// The pipeline calls [`open`](Self::open), and then [`send`](Self::send) and [`flush`](Self::flush) in any
/// number, all from one thread. After each flush it stores its position in a [`PositionStore`], and only then
/// lets the server discard those changes.
///
/// **Repeats.** After an error or a crash the pipeline goes on from the stored position, so the records since
/// then come again, in the same order. [`Record::position`] tells a streamed record that has come before. An
/// interrupted snapshot starts over. To have no repeats in the stream, see [`Destination::combined`].
///
/// **Errors.** Return [`Error::transient`] if trying again may help: the pipeline waits,
/// with back-off, and calls `open` again. Return [`Error::fatal`] if it needs a person: the
/// pipeline stops with that error. Nothing is lost either way, so a sink needs no retry loop of its own.
///
/// **Refusals.** For a record that the destination will never take, return an error made with
/// [`Error::refusing`]. The pipeline then sees to dead letters, `skip`, and the stop.
///
/// **Back pressure.** Any call may block for as long as the destination is slow. The pipeline stops reading
/// meanwhile, and keeps its connection alive.
pub trait Sink: Send {
    /// Receives the means to report a wait and to notice a stop: before the first `open` of a run, and again
    /// whenever the slot begins to be read.
    fn attach(&mut self, _context: SinkContext) {}

    /// Tries what a run needs, without changing anything, and gives the topics whose records it would refuse.
    ///
    /// The `check` command calls it without `open`. A run calls it after `open`, before it makes the slot.
    fn rehearse(&mut self, _rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        Ok(vec![])
    }

    /// Whether the sink has a place of its own for dead letters.
    fn has_dead_letter_place(&self) -> bool {
        false
    }

    /// Puts a refused record there, to be safe after the next flush. `false` if there is no such place.
    ///
    /// It may refuse the record as `send` does, with the index 0.
    fn send_dead_letter(&mut self, _record: &Record, _letter: &DeadLetter) -> Result<bool> {
        Ok(false)
    }

    /// Gives the records behind a [`Refused::Earlier`], each with the reason. The sink holds them no longer.
    fn take_refused(&mut self) -> Vec<(OwnedRecord, Error)> {
        vec![]
    }

    /// Tests the destination without changing it. Only the `check` command calls this, and without `open`.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// Connects, at the start and after every transient error of the sink or the source. Records that were sent
    /// but not flushed will come again: drop them, or at least never deliver them after later ones.
    fn open(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes one or more records, to be delivered after all earlier ones with the same key.
    ///
    /// It may buffer them until the next flush, and must then copy what it needs. A transaction may span many
    /// calls. Records of a kind that the sink has no use for are no error: later releases add kinds.
    fn send(&mut self, records: &[Record]) -> Result<()>;

    /// Returns once every record sent so far would survive a crash.
    ///
    /// It is called about every `sink.commit.interval.ms`, between transactions unless one is long. It may
    /// come with no record since the last, if the position has moved. While the server is idle it is not called.
    fn flush(&mut self) -> Result<()>;
}

/// Keeps the pipeline's position: a few hundred bytes of JSON that the store need not understand.
///
/// [`PositionFile`] keeps it in a file. Errors mean what they mean for a [`Sink`].
pub trait PositionStore: Send {
    /// Gives the last saved position, after each [`Sink::open`].
    ///
    /// `None` makes this a first start, with a snapshot and no check for gaps, so return an error when in doubt.
    /// `source_id` names the server, database and slot, for a store that serves several.
    fn load(&mut self, source_id: &str) -> Result<Option<Vec<u8>>>;

    /// Gives the last saved position to the `check` command. The sink is not open, and a relay may be running.
    fn peek(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        self.load(source_id)
    }

    /// Replaces the position, after each [`Sink::flush`]. It must be atomic, and durable when it returns.
    fn save(&mut self, position: &[u8]) -> Result<()>;
}
