//! Reading a slot exactly once, for `pull` and the change logs.
//!
//! A slot is not transactional, so its reader's position lives in the table `wal2cdc._positions`. The slot follows
//! behind: it is only ever confirmed up to a position whose transaction has committed and is on disk.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;
use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result, json};

use super::decoder::{self, ReadProgress, Request};
use super::give_way::Wait;
use crate::pg::fmgr::spi;
use crate::pg::locks::Lock;
use crate::pg::value::Lsn;
use crate::pg::{wal, worker};

/// How long a read waits for a background worker to become free.
const WAIT_FOR_WORKER: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// A read of all that has been committed after `start`, which consumes nothing.
pub fn from(slot: &str, start: u64) -> Request {
    Request {
        slot: slot.to_owned(),
        from_copy: false,
        feed: None,
        options: "{}".into(),
        start,
        // This also puts the reader's position on disk, however that was committed, before the slot forgets anything.
        end: wal::flush(),
        release: None,
        max_events: u64::MAX,
        max_bytes: u64::MAX,
        read_ahead: None,
        parses_entries: false,
    }
}

/// Waits for the transaction that is reading a feed. Waiting for the row of its position would not give way.
pub fn lock_feed(feed: &str) -> Result<()> {
    // The low numbers are the change logs'.
    let lock = Lock::Private(FxBuildHasher.hash_one(feed) as u32 | 1 << 31);
    Wait::new(format!("another transaction that reads feed \"{feed}\"")).for_any(&[lock])
}

/// Makes the caller the slot's only reader until its transaction ends. Gives a read from the stored position.
pub fn claim(slot: &str) -> Request {
    let claim = "SELECT lsn, committed_lsn FROM wal2cdc._claim_position($1, true)";
    let positions = spi::query(claim, &[&slot], |row| (row.value::<Lsn>(0).0, row.value::<Lsn>(1).0));
    let (start, committed) = positions.first().copied().unwrap_or_default();
    Request { release: Some(committed), ..from(slot, start) }
}

/// Stores the position that a claimed read has reached.
pub fn advance(slot: &str, reached: u64) {
    spi::execute("UPDATE wal2cdc._positions SET lsn = $2 WHERE slot = $1", &[&slot, &Lsn(reached)]);
}

/// The events of a batch.
pub fn events(batch: &[u8]) -> impl Iterator<Item = &[u8]> {
    json::lines(batch).filter(|event| !event.is_empty())
}

/// Has a decoder do the read. `take` gets batches of [`events`], and an empty one now and then while it waits.
pub fn read(request: &Request, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<ReadProgress> {
    let began = Instant::now();
    while began.elapsed() < WAIT_FOR_WORKER {
        if let Some(outcome) = decoder::try_read(request, &mut take) {
            return outcome;
        }
        take(&[])?;
        worker::sleep(RETRY_PAUSE);
    }
    Err(Error::new(
        Code::ConfigurationLimit,
        format!("no background worker is free to decode replication slot \"{}\"", request.slot),
        format!(
            "Nothing was consumed. Try again, or raise max_worker_processes, which is {}, and restart the server.",
            worker::max_worker_processes()
        ),
    ))
}
