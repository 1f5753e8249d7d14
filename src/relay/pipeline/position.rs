//! How far the sink has got, and the format in which that is stored.
//!
//! Invariant: the relay confirms an LSN to the server only after a position with that LSN is stored. So a slot
//! behind the stored position has merely fallen back in a crash, and a slot ahead of it has been recreated or
//! moved by someone else.

use openssl::sha::sha256;
use serde::{Deserialize, Serialize};

use super::backfill::BackfillState;
use super::copy::CopyState;
use super::load::LoadState;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::ServerInfo;
use crate::record::RecordPosition;
use crate::sink::Skips;

const FORMAT_VERSION: u32 = 1;

/// What the sink has, and from which server and slot. The names of the fields are the stored format.
/// A position of release 0.1.0 ends with `partial`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub system_id: String,
    /// Unknown on a standby, whose timeline can change in the middle of a session.
    pub timeline: Option<u32>,
    pub slot: String,
    pub snapshot_pending: bool,
    /// The slot was made only for `snapshot.mode=initial_only`, and goes when the snapshot is done.
    pub slot_is_disposable: bool,
    /// The sink has every transaction that committed before this.
    pub lsn: Lsn,
    /// The next transaction, if the sink has a part of it.
    pub partial: Option<PartialTransaction>,
    /// The last transaction of which the sink has a record.
    pub last_sent: Option<SentTransaction>,
    /// A time by which the server had written the WAL up to `lsn`, by its own clock, in microseconds since 1970.
    pub read_at: Option<i64>,
    #[serde(default)]
    pub load: LoadState,
    #[serde(default)]
    pub backfill: BackfillState,
    #[serde(default)]
    pub skips: Skips,
    #[serde(default, skip_serializing_if = "CopyState::is_empty")]
    pub copy: CopyState,
    /// Counts the times that the sink may have got records beyond this position that will not come again as they were.
    #[serde(default)]
    pub epoch: u32,
    /// What the source must know to resume here.
    pub source: Option<serde_json::Value>,
}

impl Position {
    /// Gives the number of [`SinkContext::series`](crate::sink::SinkContext::series).
    ///
    /// The server's start is part of it, since a restored server writes other changes in the same places.
    pub fn series(&self, server: &ServerInfo, options: u32) -> u64 {
        let Self { system_id, slot, epoch, .. } = self;
        let hash = sha256(format!("{system_id} {} {slot} {options} {epoch}", server.started_at).as_bytes());
        u64::from_be_bytes(std::array::from_fn(|index| hash[index]))
    }
}

/// The first records of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartialTransaction {
    pub commit_lsn: Lsn,
    pub records: u64,
    /// A CRC of their topics and keys.
    pub checksum: u32,
    /// The checksum of the options that they were read with.
    pub options: Option<u32>,
}

/// What tells a transaction from one that a restored server has written in the same place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentTransaction {
    pub commit_lsn: Lsn,
    pub xid: u32,
    /// The commit's time, in microseconds since 1970.
    pub ts_us: i64,
    /// The checksum of the options that it was read with. Under others it may give no record.
    pub options: u32,
}

impl SentTransaction {
    /// Reads it from the position of a transaction's first record.
    pub fn of(first: &RecordPosition, options: u32) -> Option<Self> {
        Some(Self { commit_lsn: first.commit_lsn, xid: first.xid?, ts_us: first.ts_us?, options })
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(rename = "checkpoint")]
    position: T,
}

/// Gives the bytes to store. `None` stores that there is no position, as before the first start.
pub fn encode(position: Option<&Position>) -> Vec<u8> {
    serde_json::to_vec(&Stored { version: FORMAT_VERSION, position }).expect("plain data serializes")
}

/// Reads what a position store has given.
pub fn decode_stored(stored: Option<Vec<u8>>) -> Result<Option<Position>> {
    stored.map_or(Ok(None), |bytes| decode(&bytes))
}

fn decode(bytes: &[u8]) -> Result<Option<Position>> {
    let damaged = |cause| {
        Error::fatal(format!("the stored position is damaged: {cause}"))
            .hint("Restore it, or start over with: wal2cdc-relay reset CONFIG.json")
    };
    let stored: Stored<serde_json::Value> = serde_json::from_slice(bytes).map_err(damaged)?;
    if stored.version != FORMAT_VERSION {
        return Err(Error::fatal(format!("the stored position has format version {}", stored.version))
            .hint("A newer wal2cdc-relay wrote it. Use that release."));
    }
    let is_of_first_release = stored.position.get("load").is_none();
    let mut position: Option<Position> = serde_json::from_value(stored.position).map_err(damaged)?;
    // That release's unfinished snapshot has used the ordinals from 1.
    if let Some(position) =
        position.as_mut().filter(|position| position.snapshot_pending && is_of_first_release)
    {
        position.load.reserve_first_block();
    }
    Ok(position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_stored_format_stays_readable() {
        let stored =
            br#"{"version":1,"checkpoint":{"system_id":"7","timeline":1,"slot":"s","snapshot_pending":false,
            "slot_is_disposable":false,"lsn":99,"partial":{"commit_lsn":100,"records":2,"checksum":5}}}"#;
        assert_eq!(decode(stored).unwrap().unwrap().lsn, Lsn(99));
        assert!(decode(br#"{"version":2,"checkpoint":[]}"#).unwrap_err().message.contains("version 2"));
    }
}
