//! The steps of streamed and prepared transactions.

use super::Transaction;
use crate::json;
use crate::record::CONTROL_FIELDS;

/// The events that frame streamed and prepared transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control<'a> {
    StreamStart,
    StreamStop,
    StreamCommit,
    /// Takes back the transaction's events from `from_lsn` on.
    StreamAbort {
        xid: u32,
        from_lsn: u64,
    },
    BeginPrepare(&'a str),
    Prepare(&'a str),
    CommitPrepared(&'a str),
    RollbackPrepared(&'a str),
}

impl Control<'_> {
    /// Returns the JSON of its record's fields, with `None` for a null.
    pub(super) fn fields(self, transaction: &Transaction) -> [Option<String>; CONTROL_FIELDS.len()] {
        let (status, gid, abort) = match self {
            Self::StreamStart => ("STREAM_START", None, None),
            Self::StreamStop => ("STREAM_STOP", None, None),
            Self::StreamCommit => ("STREAM_COMMIT", None, None),
            Self::StreamAbort { xid, from_lsn } => ("STREAM_ABORT", None, Some((xid, from_lsn))),
            Self::BeginPrepare(gid) => ("BEGIN_PREPARE", Some(gid), None),
            Self::Prepare(gid) => ("PREPARE", Some(gid), None),
            Self::CommitPrepared(gid) => ("COMMIT_PREPARED", Some(gid), None),
            Self::RollbackPrepared(gid) => ("ROLLBACK_PREPARED", Some(gid), None),
        };
        [
            Some(json::quoted(status)),
            transaction.xid.map(|xid| xid.to_string()),
            abort.map(|(xid, _)| xid.to_string()),
            gid.map(json::quoted),
            abort.map(|(_, lsn)| lsn.to_string()),
            transaction.commit_lsn.map(|lsn| lsn.to_string()),
            transaction.commit_time.map(|micros| micros.div_euclid(1000).to_string()),
        ]
    }
}
