//! Asks a running pipeline to stop, from another thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Stops a [`Pipeline`](crate::Pipeline). Clones stop the same one.
#[derive(Clone, Default)]
pub struct StopHandle(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Set under the lock, and read without it for each message.
    requested: AtomicBool,
    state: Mutex<State>,
    wakeup: Condvar,
}

#[derive(Default)]
struct State {
    is_delivering: bool,
    must_drain: bool,
}

impl StopHandle {
    /// Asks the pipeline to stop reading, commit what it has sent, and return from `run`. Does not wait for that.
    ///
    /// A call of the sink or an attempt to connect that is under way is not interrupted.
    pub fn stop(&self) {
        let mut state = self.state();
        state.must_drain |= state.is_delivering;
        self.0.requested.store(true, Ordering::SeqCst);
        self.0.wakeup.notify_all();
    }

    /// Whether [`stop`](Self::stop) has been called.
    pub fn is_requested(&self) -> bool {
        self.0.requested.load(Ordering::SeqCst)
    }

    /// Whether the stop came while records were being delivered. If not, there is nothing to wait for.
    pub fn must_drain(&self) -> bool {
        self.state().must_drain
    }

    pub(crate) fn set_delivering(&self, is_delivering: bool) {
        self.state().is_delivering = is_delivering;
    }

    /// Sleeps for `duration`, or until a stop is requested.
    pub(crate) fn sleep(&self, duration: Duration) {
        drop(self.0.wakeup.wait_timeout_while(self.state(), duration, |_| !self.is_requested()));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
