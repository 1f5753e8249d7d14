//! Whether the server's WAL is still the one that the sink was fed from.
//!
//! A server that is put back from a copy of its data folder keeps its identifier and timeline, and soon writes past
//! the stored position. But its slot is then behind that position, as after a crash. So the stretch between them
//! is read again, and must hold the last transaction that was sent, and none that is newer than the position.

use tracing::warn;

use super::continuity::diverged;
use super::position::{Position, SentTransaction};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::record::Record;
use crate::source::{Source, Stream, StreamStart, WalMessage};
use crate::stop::StopHandle;

/// Opens the stream at the stored position, and gives its first message if that has been read already.
///
/// `confirmed` is the slot's position, which stays where it is. `options` is the checksum of today's options.
pub fn resume(
    source: Box<dyn Source>,
    confirmed: Lsn,
    stored: &Position,
    options: u32,
    stop: &StopHandle,
) -> Result<(Box<dyn Stream>, Option<WalMessage>)> {
    // A position of release 0.1.0 has nothing to recognise.
    let from = if stored.read_at.is_some() { confirmed.min(stored.lsn) } else { stored.lsn };
    let mut replay = Replay::new(stored, from, options);
    let mut stream =
        source.stream(StreamStart { from, resume_at: stored.lsn, state: stored.source.clone() })?;
    let (mut reached, mut held) = (from, None);
    while held.is_none() && reached < replay.end() {
        if stop.is_requested() {
            return Err(Error::transient("stopped while reading up to the stored position"));
        }
        let Some(message) = stream.read()? else { continue };
        let mut records = Vec::new();
        Record::parse_lines(&message.data, &mut records)?;
        let first = records.first().map(|first| first.position);
        drop(records);
        first.and_then(|at| SentTransaction::of(&at, options)).map_or(Ok(()), |found| replay.see(found))?;
        reached = reached.max(message.lsn);
        held = first.is_some_and(|at| at.commit_lsn >= stored.lsn).then_some(message);
    }
    replay.finish().map(|()| (stream, held))
}

/// Compares the transactions that are read again with the stored position.
struct Replay<'a> {
    stored: &'a Position,
    /// The last transaction that was sent, until it has been seen, if it lies in the stretch.
    awaited: Option<SentTransaction>,
    options: u32,
}

impl<'a> Replay<'a> {
    fn new(stored: &'a Position, from: Lsn, options: u32) -> Self {
        Self { stored, awaited: stored.last_sent.filter(|last| last.commit_lsn >= from), options }
    }

    /// Gives the position to read up to. A half-sent transaction lies beyond the stored one.
    fn end(&self) -> Lsn {
        self.awaited.map_or(self.stored.lsn, |last| self.stored.lsn.max(Lsn(last.commit_lsn.0 + 1)))
    }

    fn see(&mut self, found: SentTransaction) -> Result<()> {
        if let Some(last) = self.awaited.take_if(|last| last.commit_lsn == found.commit_lsn) {
            let is_same = (last.xid, last.ts_us) == (found.xid, found.ts_us);
            return if is_same { Ok(()) } else { Err(diverged(self.stored.lsn)) };
        }
        // Clocks can be set back, so they decide only what the last transaction cannot.
        let is_settled_later = self
            .awaited
            .is_some_and(|last| last.options == self.options && found.commit_lsn < last.commit_lsn);
        let is_newer =
            found.commit_lsn < self.stored.lsn && self.stored.read_at.is_some_and(|at| found.ts_us > at);
        if is_newer && !is_settled_later { Err(diverged(self.stored.lsn)) } else { Ok(()) }
    }

    fn finish(self) -> Result<()> {
        match self.awaited {
            Some(last) if last.options == self.options => return Err(diverged(self.stored.lsn)),
            Some(_) => warn!(
                hint = "If the server was restored meanwhile, run reset, and rebuild what consumers keep.",
                "the new options leave out the last transaction sent, so it cannot be recognised"
            ),
            None => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: u32 = 7;
    /// The commit's LSN, the transaction id and the commit's time.
    const LAST: (u64, u32, i64) = (50, 5, 500);

    /// The sink has everything before 100, which the server had written by the time 1000.
    fn passes(from: u64, options: u32, found: &[(u64, u32, i64)]) -> bool {
        let sent = |(lsn, xid, ts_us)| SentTransaction { commit_lsn: Lsn(lsn), xid, ts_us, options: OPTIONS };
        let stored = Position {
            lsn: Lsn(100),
            last_sent: Some(sent(LAST)),
            read_at: Some(1000),
            ..Position::default()
        };
        let mut replay = Replay::new(&stored, Lsn(from), options);
        found.iter().try_for_each(|found| replay.see(sent(*found))).and_then(|()| replay.finish()).is_ok()
    }

    #[test]
    fn the_same_history_passes_whatever_the_options() {
        assert!(passes(10, OPTIONS, &[(20, 4, 400), LAST, (100, 6, 2000)]));
        assert!(passes(60, OPTIONS, &[]));
        assert!(passes(10, OPTIONS + 1, &[(70, 6, 700)]));
    }

    #[test]
    fn a_clock_that_was_set_back_is_no_restore() {
        assert!(passes(10, OPTIONS, &[(20, 4, 9000), LAST]));
    }

    #[test]
    fn another_history_is_refused() {
        assert!(!passes(10, OPTIONS, &[]));
        assert!(!passes(10, OPTIONS, &[(50, 5, 2000)]));
        assert!(!passes(10, OPTIONS, &[LAST, (70, 6, 2000)]));
        assert!(!passes(60, OPTIONS, &[(70, 6, 2000)]));
        assert!(!passes(10, OPTIONS + 1, &[(20, 4, 2000)]));
    }
}
