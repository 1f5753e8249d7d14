//! Lets the messages of a busy stream gather between two reads.
//!
//! A reader that is always waiting is woken for each transaction. That costs the server and the relay more than a small
//! transaction does.

use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_micros(500);
/// A stream is busy once it has brought so many messages within a window.
const BUSY_MESSAGES: usize = 200;
const WINDOW: Duration = Duration::from_millis(10);
/// After a read of this size, a pause might let the socket's buffer fill up.
const LARGE_READ: usize = 96 << 10;

pub struct Gathering {
    since: Instant,
    messages: usize,
    was_busy: bool,
}

impl Gathering {
    pub fn new(now: Instant) -> Self {
        Self { since: now, messages: 0, was_busy: false }
    }

    /// Notes a read, and gives the pause before the next one.
    pub fn after_read(&mut self, messages: usize, bytes: usize, now: Instant) -> Option<Duration> {
        if now >= self.since + WINDOW {
            let was_busy = self.messages >= BUSY_MESSAGES && now < self.since + 2 * WINDOW;
            *self = Self { was_busy, ..Self::new(now) };
        }
        self.messages += messages;
        (self.was_busy && bytes < LARGE_READ).then_some(PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_small_reads_of_a_busy_stream_are_followed_by_a_pause() {
        let mut now = Instant::now();
        let mut gathering = Gathering::new(now);
        let mut pauses = |micros, messages, bytes| {
            let mut read = |_: &u32| {
                now += Duration::from_micros(micros);
                gathering.after_read(messages, bytes, now).is_some()
            };
            (0..1000).filter(&mut read).count()
        };
        assert_eq!(pauses(200, 3, 500), 0);
        assert!(pauses(20, 1, 500) >= 400);
        assert_eq!(pauses(500, 25, 12_000), 1000);
        assert_eq!(pauses(500, 25, 200_000), 0);
        assert_eq!(pauses(50_000, 1, 500), 0);
    }
}
