//! The places in a record that the encoder fills for each event.

use super::Side;
use crate::options::Expansion;

/// Something known about the change or its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    Lsn,
    CommitLsn,
    Sequence,
    Ordinal,
    LastEvent,
    RecordIndex,
    LastRecord,
    /// The transaction's id and time, each after a comma, in its first record alone.
    FirstRecord,
    TransactionId,
    SubtransactionId,
    TransactionName,
    TotalOrder,
    CollectionOrder,
    CommitMillis,
    CommitMicros,
    CommitNanos,
    NowMillis,
    NowMicros,
    NowNanos,
    Origin,
    OriginLsn,
    SnapshotMark,
}

/// Where a value that differs between records comes from.
#[derive(Clone, Copy, Debug)]
pub enum Hole {
    Fact(Fact),
    /// An object of the image's columns, or null.
    Image(Side),
    /// The image's columns without braces, each followed by a comma.
    ImageFields(Side),
    Column {
        side: Side,
        index: usize,
        masked: bool,
    },
    /// A new value that is nested in the record if it is JSON.
    Payload {
        index: usize,
        expansion: Expansion,
    },
    /// A new timestamp, in milliseconds.
    Millis(usize),
    /// JSON that the encoder made for this one record.
    Argument(usize),
    /// `unavailable` and `context`, each after a comma.
    Notes,
}
