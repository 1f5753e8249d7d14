//! When the next chunk may be written: not while the feed's reader is far behind, and never at the cost of a slot.

use std::time::Duration;

/// The most WAL that a chunk writes, with the pages of the rows that it locks.
const CHUNK_WAL: u64 = 16 << 20;
const LARGEST_RESERVE: u64 = 1 << 30;

/// How long a client that has been sent everything may take to acknowledge it.
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotConsumer {
    None,
    /// A worker or another database may be reading, which cannot be seen from here.
    Unknown,
    Connected,
}

impl SlotConsumer {
    /// How long a full slot may stand still before the backfill stops.
    fn patience(self) -> Duration {
        Duration::from_secs(match self {
            Self::None => 0,
            Self::Unknown => 15,
            Self::Connected => 90,
        })
    }
}

#[derive(Clone, Debug)]
pub struct SlotUsage {
    pub name: String,
    pub reader: SlotConsumer,
    /// How far it has been read.
    pub confirmed: u64,
    /// How far its replication client has been sent the WAL.
    pub sent: u64,
    pub restart: u64,
    /// The WAL that can be written before it is lost. `None` without `max_slot_wal_keep_size`.
    pub room: Option<i64>,
}

impl SlotUsage {
    fn room_beyond(&self, reserve: u64) -> u64 {
        self.room.map_or(u64::MAX, |room| room.max(0).cast_unsigned().saturating_sub(reserve))
    }
}

/// The cluster's working slots at one moment.
pub struct Sight<'a> {
    pub wal_end: u64,
    /// `max_slot_wal_keep_size`, in bytes.
    pub keep_size: u64,
    pub own: &'a SlotUsage,
    pub all: &'a [SlotUsage],
}

/// How much WAL the next chunk may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// It ends with the row that passes this.
    pub soft: u64,
    /// A row that passes this is not written.
    pub hard: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Pacing<'a> {
    Go(Budget),
    /// The feed's slot is full, but releases WAL once its reader has one more event to acknowledge.
    SendOneRow(Budget),
    AwaitReader {
        lag: u64,
    },
    AwaitRoom {
        slot: &'a str,
    },
    Stop {
        slot: &'a str,
    },
}

pub struct Pace {
    max_lag: u64,
    /// A reader that has confirmed this position has had all that the backfill has sent.
    last_sent: u64,
    has_sent: bool,
    /// The restart point of the slot that is being waited for, and when it last moved.
    awaited: Option<(u64, Duration)>,
    /// The restart point of the feed's slot when one row was last allowed, and whether that has been sent.
    one_row: Option<(u64, bool)>,
}

impl Pace {
    pub fn new(max_lag: u64, wal_end: u64) -> Self {
        Self { max_lag, last_sent: wal_end, has_sent: false, awaited: None, one_row: None }
    }

    pub fn note_sent(&mut self, lsn: u64) {
        (self.last_sent, self.has_sent) = (lsn, true);
        self.one_row = self.one_row.map(|(restart, _)| (restart, true));
    }

    /// Decides whether the next chunk may go. `needed` is the least WAL that the chunk takes, and `waited` how long it
    /// has been held up so far.
    pub fn next<'a>(&mut self, sight: &Sight<'a>, needed: u64, waited: Duration) -> Pacing<'a> {
        let awaited = self.awaited.take();
        let lag = sight.wal_end.saturating_sub(sight.own.confirmed);
        if sight.own.reader == SlotConsumer::Connected
            && lag > self.max_lag
            && !self.is_idle(sight.own, waited)
        {
            return Pacing::AwaitReader { lag };
        }
        // The application's own writes get a share.
        let reserve = (sight.keep_size / 4).min(LARGEST_RESERVE);
        let spare = |slot: &SlotUsage| slot.room_beyond(reserve);
        let full = sight.all.iter().filter(|slot| spare(slot) <= needed);
        let Some(slot) = full.min_by_key(|slot| (slot.reader.patience(), slot.restart)) else {
            let hard = sight.all.iter().map(spare).min().unwrap_or(u64::MAX);
            return Pacing::Go(Budget { soft: (hard / 2).min(CHUNK_WAL), hard });
        };
        let hard = sight.all.iter().map(|slot| slot.room_beyond(reserve / 2)).min().unwrap_or(0);
        if slot.name == sight.own.name
            && slot.reader == SlotConsumer::Connected
            && self.is_idle(slot, waited)
            && self.one_row != Some((slot.restart, true))
            && hard > needed
        {
            self.one_row = Some((slot.restart, false));
            return Pacing::SendOneRow(Budget { soft: 0, hard });
        }
        let since =
            awaited.filter(|&(restart, _)| restart == slot.restart).map_or(waited, |(_, since)| since);
        self.awaited = Some((slot.restart, since));
        if needed > sight.keep_size.max(CHUNK_WAL) || waited.saturating_sub(since) >= slot.reader.patience() {
            return Pacing::Stop { slot: &slot.name };
        }
        Pacing::AwaitRoom { slot: &slot.name }
    }

    /// Many clients acknowledge only events. One that is behind by others' WAL alone will not move until it gets more.
    fn is_idle(&self, slot: &SlotUsage, waited: Duration) -> bool {
        slot.confirmed >= self.last_sent
            || (!self.has_sent && slot.sent >= self.last_sent && waited >= ACKNOWLEDGEMENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;
    const END: u64 = 1000 * MB;

    fn slot(name: &str, reader: SlotConsumer, lag_mb: u64, room_mb: Option<i64>) -> SlotUsage {
        let confirmed = END - lag_mb * MB;
        let room = room_mb.map(|room| room << 20);
        SlotUsage { name: name.into(), reader, confirmed, sent: confirmed, restart: confirmed, room }
    }

    fn step<'a>(pace: &mut Pace, all: &'a [SlotUsage], seconds: u64) -> Pacing<'a> {
        let sight = Sight { wal_end: END, keep_size: 96 * MB, own: &all[0], all };
        pace.next(&sight, 0, Duration::from_secs(seconds))
    }

    #[test]
    fn only_a_connected_reader_that_is_far_behind_is_waited_for() {
        let pace = &mut Pace::new(10 * MB, END);
        assert_eq!(
            step(pace, &[slot("f", SlotConsumer::Connected, 11, None)], 999),
            Pacing::AwaitReader { lag: 11 * MB }
        );
        assert!(matches!(step(pace, &[slot("f", SlotConsumer::Connected, 10, None)], 0), Pacing::Go(_)));
        assert!(matches!(step(pace, &[slot("f", SlotConsumer::None, 500, None)], 0), Pacing::Go(_)));
    }

    #[test]
    fn a_reader_with_nothing_to_acknowledge_gets_a_chunk() {
        let quiet = [SlotUsage { sent: END, ..slot("f", SlotConsumer::Connected, 50, None) }];
        let pace = &mut Pace::new(MB, END);
        assert!(matches!(step(pace, &quiet, 1), Pacing::AwaitReader { .. }));
        assert!(matches!(step(pace, &quiet, 15), Pacing::Go(_)));
        pace.note_sent(END - MB);
        assert!(matches!(step(pace, &quiet, 999), Pacing::AwaitReader { .. }));
        pace.note_sent(END - 50 * MB);
        assert!(matches!(step(pace, &quiet, 0), Pacing::Go(_)));
    }

    #[test]
    fn any_slot_limits_the_chunk_and_stops_the_run() {
        let pace = &mut Pace::new(256 * MB, END);
        let with_other = |room| {
            [
                slot("f", SlotConsumer::Connected, 0, Some(96)),
                slot("other", SlotConsumer::None, 60, Some(room)),
            ]
        };
        assert_eq!(step(pace, &with_other(28), 0), Pacing::Go(Budget { soft: 2 * MB, hard: 4 * MB }));
        assert_eq!(step(pace, &with_other(24), 0), Pacing::Stop { slot: "other" });
        assert_eq!(step(pace, &with_other(-5), 0), Pacing::Stop { slot: "other" });
    }

    #[test]
    fn a_full_slot_that_has_been_read_gets_one_row_for_each_restart_point() {
        let pace = &mut Pace::new(256 * MB, END);
        let at = |restart, room| [SlotUsage { restart, ..slot("f", SlotConsumer::Connected, 0, Some(room)) }];
        let one_row = Pacing::SendOneRow(Budget { soft: 0, hard: 8 * MB });
        assert_eq!(step(pace, &at(1, 20), 0), one_row);
        assert_eq!(step(pace, &at(1, 20), 0), one_row);
        pace.note_sent(END);
        assert_eq!(step(pace, &at(1, 20), 0), Pacing::AwaitRoom { slot: "f" });
        assert_eq!(step(pace, &at(2, 12), 0), Pacing::AwaitRoom { slot: "f" });
        assert_eq!(step(pace, &at(2, 20), 0), one_row);
    }

    #[test]
    fn a_full_slot_is_waited_for_while_it_moves() {
        let pace = &mut Pace::new(256 * MB, END);
        let at = |lag| [slot("f", SlotConsumer::Connected, lag, Some(1))];
        assert_eq!(step(pace, &at(90), 0), Pacing::AwaitRoom { slot: "f" });
        assert_eq!(step(pace, &at(89), 80), Pacing::AwaitRoom { slot: "f" });
        assert_eq!(step(pace, &at(89), 160), Pacing::AwaitRoom { slot: "f" });
        assert_eq!(step(pace, &at(89), 170), Pacing::Stop { slot: "f" });
    }
}
