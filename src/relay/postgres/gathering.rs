//! Lets the messages of a busy stream gather between two reads.
//!
//! A reader that is always waiting is woken for each transaction. That costs the server and the relay more than a small
//! transaction does. Over loopback the server also pays for the whole way of each packet, which doubles the cost of
//! pgoutput. There the reader keeps a small window and pauses longer, so that the messages leave in large packets.

use std::time::{Duration, Instant};

use super::database::{Database, Place};

/// The receive buffer that makes a small window. On a network it would limit the rate.
pub const SMALL_BUFFER: usize = 32 << 10;

const PAUSE: Duration = Duration::from_micros(500);
const LONG_PAUSE: Duration = Duration::from_millis(4);
/// A stream is busy once it has brought so many messages within a window.
const BUSY_MESSAGES: usize = 200;
const WINDOW: Duration = Duration::from_millis(10);
/// After a read of this size, a pause might let the socket's buffer fill up.
const LARGE_READ: usize = 96 << 10;

pub fn has_small_window(database: &Database, place: &Place) -> bool {
    database.has_small_messages && place.address.is_some_and(|address| address.ip().is_loopback())
}

pub struct Gathering {
    pause: Duration,
    since: Instant,
    messages: usize,
    was_busy: bool,
}

impl Gathering {
    pub fn new(has_small_window: bool, now: Instant) -> Self {
        Self {
            pause: if has_small_window { LONG_PAUSE } else { PAUSE },
            since: now,
            messages: 0,
            was_busy: false,
        }
    }

    /// Notes a read, and gives the pause before the next one.
    pub fn after_read(&mut self, messages: usize, bytes: usize, now: Instant) -> Option<Duration> {
        if now >= self.since + WINDOW {
            let was_busy = self.messages >= BUSY_MESSAGES && now < self.since + 2 * WINDOW;
            (self.since, self.messages, self.was_busy) = (now, 0, was_busy);
        }
        self.messages += messages;
        (self.was_busy && bytes < LARGE_READ).then_some(self.pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_small_reads_of_a_busy_stream_are_followed_by_a_pause() {
        let mut now = Instant::now();
        let mut gathering = Gathering::new(false, now);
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
