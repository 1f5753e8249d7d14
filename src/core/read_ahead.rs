//! Events that a decoder has read beyond one `pull`, kept compressed for the session's next calls.
//!
//! The decoder's [`Packer`] makes blocks of them, and the session's [`ReadAhead`] gives them out by position.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};

const BLOCK_BYTES: usize = 64 << 10;
/// A decoder reads ahead for this many times what it took to reach its start, so that rereading stays a small share.
const TIMES_REREADING: u32 = 3;
const LEAST_TIME: Duration = Duration::from_millis(100);

/// How far a decoder may read ahead.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Allowance {
    /// The memory that the session may spend.
    pub bytes: usize,
    /// The session's `statement_timeout`.
    pub timeout: Option<Duration>,
}

impl Allowance {
    /// The time for reading ahead, after `rereading` the WAL and `elapsed` in all. It ends far short of the timeout.
    pub fn time(&self, rereading: Duration, elapsed: Duration) -> Duration {
        let left = self.timeout.map_or(Duration::MAX, |timeout| (timeout / 4).saturating_sub(elapsed));
        (rereading * TIMES_REREADING).max(LEAST_TIME).min(left)
    }
}

/// A record of the WAL after which a `pull` may stop.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Boundary {
    start_lsn: u64,
    end_lsn: u64,
    /// How many events were read ahead up to here.
    events: u64,
}

/// The first line of a block. The compressed events follow it.
#[derive(Default, Serialize, Deserialize)]
struct Header {
    /// How many events were read ahead up to the block's end.
    events: u64,
    boundaries: Vec<Boundary>,
}

/// Makes blocks of a decoder's messages, until the room is spent.
pub struct Packer {
    header: Header,
    /// Events, each followed by a line feed.
    lines: Vec<u8>,
    /// The number of events at the last boundary.
    marked: u64,
    /// `None` once a message has not fitted. All that follows is left out.
    room: Option<usize>,
}

impl Packer {
    pub fn new(room: usize) -> Self {
        Self { header: Header::default(), lines: Vec::new(), marked: 0, room: Some(room) }
    }

    pub fn is_full(&self) -> bool {
        self.room.is_none()
    }

    /// Takes events with a line feed between them, and returns a block if one is due.
    pub fn add(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        if self.room? < self.lines.len() + message.len() {
            let block = self.pack();
            self.room = None;
            return Some(block);
        }
        self.header.events += 1 + memchr::memchr_iter(b'\n', message).count() as u64;
        self.lines.extend_from_slice(message);
        self.lines.push(b'\n');
        (self.lines.len() >= BLOCK_BYTES).then(|| self.pack())
    }

    /// Whether events have come since the last boundary.
    pub fn has_unmarked(&self) -> bool {
        self.header.events > self.marked
    }

    /// Notes that all events up to the end of this record have come.
    pub fn mark(&mut self, start_lsn: u64, end_lsn: u64) {
        if let Some(room) = &mut self.room {
            *room = room.saturating_sub(2 * size_of::<Boundary>());
            self.marked = self.header.events;
            self.header.boundaries.push(Boundary { start_lsn, end_lsn, events: self.marked });
        }
    }

    /// Returns what has come since the last block.
    pub fn pack(&mut self) -> Vec<u8> {
        let mut block = serde_json::to_vec(&self.header).unwrap_or_default();
        let compressed = lz4_flex::compress_prepend_size(&self.lines);
        self.room = self.room.map(|room| room.saturating_sub(compressed.len()));
        block.push(b'\n');
        block.extend(compressed);
        self.header.boundaries.clear();
        self.lines.clear();
        block
    }
}

struct Block {
    /// How many events were read ahead up to its end.
    events: u64,
    compressed: Box<[u8]>,
}

/// The events of a stretch of the WAL.
pub struct ReadAhead {
    start_lsn: u64,
    boundaries: Vec<Boundary>,
    blocks: Vec<Block>,
}

/// What [`ReadAhead::serve`] has given out.
#[derive(Debug, PartialEq, Eq)]
pub struct Served {
    /// The position to go on from.
    pub reached: u64,
    pub events: u64,
}

fn damaged() -> Error {
    Error::new(
        Code::Corrupt,
        "the events that were read ahead are damaged",
        "Nothing was consumed. Try again.",
    )
}

impl ReadAhead {
    /// An empty stretch that starts at this position.
    pub fn new(start_lsn: u64) -> Self {
        Self { start_lsn, boundaries: Vec::new(), blocks: Vec::new() }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let compressed: usize = self.blocks.iter().map(|block| block.compressed.len()).sum();
        compressed + self.boundaries.capacity() * size_of::<Boundary>()
    }

    /// Takes a [`Packer`]'s next block.
    pub fn add(&mut self, block: &[u8]) -> Result<()> {
        let (header, compressed) = block.split_at(memchr::memchr(b'\n', block).ok_or_else(damaged)? + 1);
        let Header { events, boundaries } = serde_json::from_slice(header).map_err(|_| damaged())?;
        self.boundaries.extend(boundaries);
        self.blocks.push(Block { events, compressed: compressed.into() });
        Ok(())
    }

    /// Gives `take` the whole transactions that commit from `start` on, up to the first at or past `max_events`, or as
    /// many as it has. The events come in batches, with line feeds.
    pub fn serve(
        &self,
        start: u64,
        max_events: u64,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Served> {
        let (past, coming) =
            self.boundaries.split_at(self.boundaries.partition_point(|it| it.start_lsn < start));
        let first = past.last().map_or(0, |boundary| boundary.events);
        let last = coming.get(coming.partition_point(|it| it.events - first < max_events)).or(coming.last());
        let Some(last) = last.filter(|_| start >= self.start_lsn && max_events > 0) else {
            return Ok(Served { reached: start, events: 0 });
        };
        let (passed, blocks) = self.blocks.split_at(self.blocks.partition_point(|it| it.events <= first));
        let mut before = passed.last().map_or(0, |block| block.events);
        for block in blocks {
            if before >= last.events {
                break;
            }
            let lines = lz4_flex::decompress_size_prepended(&block.compressed).map_err(|_| damaged())?;
            let [from, to] =
                [first, last.events].map(|events| after_lines(&lines, events.saturating_sub(before)));
            take(&lines[from..to])?;
            before = block.events;
        }
        Ok(Served { reached: last.end_lsn, events: last.events - first })
    }
}

/// Where the text goes on after so many lines, or its end.
fn after_lines(text: &[u8], count: u64) -> usize {
    let Some(index) = (count as usize).checked_sub(1) else { return 0 };
    memchr::memchr_iter(b'\n', text).nth(index).map_or(text.len(), |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Transaction `n` commits in the record from `100 * n + 50` to `100 * n + 100`.
    fn transactions(seed: u64) -> Vec<Vec<String>> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut transaction = |n| {
            let size = *random.choice(&[1, 1, 2, 7, 400]).unwrap();
            (0..size).map(|i| format!("[{n},{i},{:1$}]", random.u64(..), random.usize(0..900))).collect()
        };
        (0..200).map(&mut transaction).collect()
    }

    fn read_ahead(transactions: &[Vec<String>], room: usize) -> ReadAhead {
        let (mut packer, mut ahead) = (Packer::new(room), ReadAhead::new(10));
        for (n, events) in (0..).zip(transactions) {
            let blocks = events.chunks(50).filter_map(|message| packer.add(message.join("\n").as_bytes()));
            blocks.for_each(|block| ahead.add(&block).unwrap());
            assert!(packer.has_unmarked() || packer.is_full());
            packer.mark(100 * n + 50, 100 * n + 100);
        }
        ahead.add(&packer.pack()).unwrap();
        ahead
    }

    fn serve(ahead: &ReadAhead, start: u64, max_events: u64) -> (Served, Vec<String>) {
        let mut text = Vec::new();
        let take = |batch: &[u8]| {
            text.extend_from_slice(batch);
            Ok(())
        };
        let served = ahead.serve(start, max_events, take).unwrap();
        (served, str::from_utf8(&text).unwrap().lines().map(str::to_owned).collect())
    }

    #[test]
    fn any_start_gets_whole_transactions_up_to_the_limit() {
        let (all, mut random) = (transactions(1), fastrand::Rng::with_seed(2));
        let ahead = read_ahead(&all, usize::MAX);
        for _ in 0..300 {
            let (start, max_events) = (random.u64(10..21_000), *random.choice(&[0, 1, 2, 9, 1000]).unwrap());
            let (mut events, mut reached) = (Vec::new(), start);
            for (n, transaction) in (0..).zip(&all).filter(|(n, _)| 100 * n + 50 >= start) {
                if (events.len() as u64) < max_events {
                    events.extend_from_slice(transaction);
                    reached = 100 * n + 100;
                }
            }
            assert_eq!(
                serve(&ahead, start, max_events),
                (Served { reached, events: events.len() as u64 }, events)
            );
        }
    }

    #[test]
    fn a_start_before_the_stretch_gets_nothing() {
        let ahead = read_ahead(&transactions(3), usize::MAX);
        assert_eq!(serve(&ahead, 9, 5), (Served { reached: 9, events: 0 }, Vec::new()));
    }

    #[test]
    fn what_does_not_fit_is_left_out_from_its_transaction_on() {
        let all = transactions(4);
        for room in [0, 1000, 70_000, 200_000] {
            let ahead = read_ahead(&all, room);
            let (served, events) = serve(&ahead, 10, u64::MAX);
            let whole = served.reached as usize / 100;
            assert!(whole < all.len() && ahead.bytes() <= room + 200, "{room}");
            assert!(whole > 0 || room < 200_000);
            assert_eq!(events, all[..whole].concat());
        }
    }

    #[test]
    fn the_time_grows_with_the_rereading_and_keeps_clear_of_the_timeout() {
        let ms = Duration::from_millis;
        let (free, limited) =
            (Allowance { bytes: 0, timeout: None }, Allowance { bytes: 0, timeout: Some(ms(2000)) });
        assert_eq!([free.time(ms(1), ms(5)), free.time(ms(400), ms(410))], [ms(100), ms(1200)]);
        assert_eq!([limited.time(ms(400), ms(410)), limited.time(ms(600), ms(610))], [ms(90), ms(0)]);
    }
}
