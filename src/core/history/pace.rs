//! When the log worker runs a round. Each round reads the WAL again from the slot's restart point, which an open
//! transaction can pin far back, so rounds that can achieve nothing must not happen.

use std::time::Duration;

/// The time between rounds while there is work.
pub const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Less WAL than this is not worth a round of its own.
const RELEASE_BYTES: u64 = 256 << 10;

/// Where the logs' slot stands in the WAL.
#[derive(Clone, Copy)]
pub struct Retention {
    pub restart: u64,
    pub position: u64,
    pub end: u64,
    /// Whether a transaction that was open during the last round still is.
    pub is_pinned: bool,
}

impl Retention {
    /// Whether to run a round although the database has no new commit.
    pub fn is_worth_a_round(self) -> bool {
        let reread = self.position.saturating_sub(self.restart);
        let unread = self.end.saturating_sub(self.position);
        // A pinned slot can release nothing. Its position still moves on, at no more than twice the cost of one pass.
        if self.is_pinned { unread > reread.max(RELEASE_BYTES) } else { reread + unread > RELEASE_BYTES }
    }
}

/// The pause after a round that has caught up. Reading the same WAL again gets a fifth of the worker's time at most.
pub fn pause_after(rereading: Duration) -> Duration {
    (4 * rereading).clamp(PAUSE, LONGEST_PAUSE)
}

/// The pause before a broken log is tried again. Each try costs transaction ids, so it grows with the time for which
/// changes have `waited`, if any do. A log that fails slowly gets a small share of the worker's time.
pub fn retry_pause(took: Duration, waited: Option<Duration>) -> Duration {
    let by_age = waited.map_or(LONGEST_PAUSE / 6, |waited| (waited / 4).min(LONGEST_PAUSE));
    by_age.max(Duration::from_secs(1) + 20 * took)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_wal_behind_an_open_transaction_is_read_twice_at_most() {
        let (mut slot, mut read) = (Retention { restart: 0, position: 0, end: 0, is_pinned: true }, 0);
        for tick in 0..10_000 {
            slot.end += if tick < 5000 { 100_000 } else { 0 };
            if slot.is_worth_a_round() {
                read += slot.end - slot.restart;
                slot.position = slot.end;
            }
        }
        assert!((slot.end / 2..=2 * slot.end).contains(&read), "{read}");
        assert!(Retention { is_pinned: false, ..slot }.is_worth_a_round());
    }

    #[test]
    fn a_log_that_stays_broken_is_tried_ever_less_often() {
        let pause =
            |waited: Option<u64>| retry_pause(Duration::ZERO, waited.map(Duration::from_secs)).as_secs();
        assert_eq!([Some(0), Some(100), Some(86_400), None].map(pause), [1, 25, 60, 10]);
        assert_eq!(retry_pause(Duration::from_secs(10), None).as_secs(), 201);
    }

    #[test]
    fn a_little_wal_is_left_alone() {
        assert!(!Retention { restart: 100, position: 900, end: 5000, is_pinned: false }.is_worth_a_round());
    }

    #[test]
    fn slow_rereading_lengthens_the_pause() {
        assert_eq!(
            [0, 1, 100].map(|seconds| pause_after(Duration::from_secs(seconds)).as_secs()),
            [0, 4, 60]
        );
    }
}
