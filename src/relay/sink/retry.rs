//! Retries after transient errors, and the back-off that every wait in the relay uses.

use std::time::{Duration, Instant};

use tracing::warn;

use crate::error::Result;
use crate::metrics::Metrics;
use crate::stop::StopHandle;

const RECONNECT: Backoff = Backoff::new(Duration::from_millis(100), 2.0, Duration::from_secs(5));
/// An attempt that lasted this long was healthy, and the back-off starts anew.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// Delays that grow by a factor, up to a limit.
pub struct Backoff {
    next: Duration,
    factor: f64,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, factor: f64, longest: Duration) -> Self {
        Self { next: first, factor, longest }
    }

    /// Gives the next delay, and lengthens the one after it.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.mul_f64(self.factor).min(self.longest);
        delay
    }
}

/// Repeats `attempt` until it succeeds, fails for good or is stopped.
///
/// After a stop a transient error is returned only if it has cut the draining short.
pub fn retry(stop: &StopHandle, metrics: &Metrics, mut attempt: impl FnMut() -> Result<()>) -> Result<()> {
    let mut backoff = RECONNECT;
    while !stop.is_requested() {
        let started = Instant::now();
        let error = match attempt() {
            Err(error) if error.transient && !stop.must_drain() => error,
            outcome => return outcome,
        };
        if stop.is_requested() {
            break;
        }
        if started.elapsed() > HEALTHY_AFTER {
            backoff = RECONNECT;
        }
        let delay = backoff.next_delay();
        warn!(hint = error.hint, retry_in_ms = delay.as_millis() as u64, "{}", error.message);
        metrics.note_retry(&error);
        stop.sleep(delay);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_their_limit() {
        let mut backoff = RECONNECT;
        let delays = [(); 8].map(|()| backoff.next_delay().as_millis());
        assert_eq!(delays, [100, 200, 400, 800, 1600, 3200, 5000, 5000]);
    }
}
