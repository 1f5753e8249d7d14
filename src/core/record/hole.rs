//! The places in a record that the encoder fills for each event.

use super::Side;
use crate::options::Expansion;

/// Something known about the change or its transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    Lsn,
    CommitLsn,
    Sequence,
    /// The same without its quotes, as a part of another string.
    BareSequence,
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
    /// In ISO 8601, to the millisecond.
    CommitTime,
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
    /// A number as a string, or null.
    QuotedFact(Fact),
    /// An object of the image's columns, or null.
    Image(Side),
    /// The image's columns without braces, each followed by a comma.
    ImageFields(Side),
    Column {
        side: Side,
        index: usize,
        masked: bool,
    },
    /// Follows the `len` bytes that stand for a masked column, and replaces them with null if the column is null.
    NullForMask {
        side: Side,
        index: usize,
        len: u32,
    },
    /// Where a field is left out because its value is unavailable. Nothing is written, but the record notes it.
    Omitted {
        side: Side,
        index: usize,
        /// Whether a fetched value may go here, under the column's own name.
        is_fetchable: bool,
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
