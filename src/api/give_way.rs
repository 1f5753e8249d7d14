//! Waiting for locks without holding the application up, and without making it a deadlock's victim.
//!
//! The server looks for a deadlock once, when a session has waited for `deadlock_timeout`, and that session is the
//! victim. So each call of ours runs under a watch ([`deadlocks`]), which finds the deadlock first, whichever code waits.
//! Where the application could queue behind us our waits are also short, and between two of them we are in no queue.

use std::ffi::CString;
use std::time::{Duration, Instant};

use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use crate::pg::deadlocks::{self, watching};
use crate::pg::fmgr::subtransaction::{Conflict, Failure, attempt};
use crate::pg::locks::{self, Lock};
use crate::pg::settings::with_settings;
use crate::pg::worker;

/// How long one wait may last while we hold something that the application could want.
pub fn patience() -> Duration {
    deadlocks::interval()
}

/// Runs `work` so that a wait for a lock fails after `limit`, and at once if it would be a deadlock.
pub fn with_short_waits<T>(limit: Duration, work: impl FnOnce() -> T) -> T {
    let limit = CString::new(limit.as_millis().max(1).to_string()).unwrap_or_default();
    watching(|| with_settings([(c"lock_timeout", Some(&*limit))], work))
}

/// Runs `work` with short waits. If it runs into another transaction it is undone, and holds nothing afterwards.
pub fn briefly<T>(limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<Result<T, Conflict>> {
    match attempt(|| with_short_waits(limit, work)) {
        Ok(value) => Ok(Ok(value)),
        Err(Failure::Returned(error)) => Err(error),
        Err(Failure::Raised(error)) => Ok(Err(error.conflict().unwrap_or_else(|| error.raise()))),
    }
}

/// Runs `work`, which must not write, and gives back the locks that it took.
pub fn letting_go<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match attempt(|| Err(work())) {
        Ok(result) | Err(Failure::Returned(result)) => result,
        Err(Failure::Raised(error)) => error.raise(),
    }
}

/// Queues for a lock, for no longer than `limit`.
pub fn queue_for(lock: Lock, limit: Duration) -> Result<Result<(), Conflict>> {
    briefly(limit, || {
        lock.acquire();
        Ok(())
    })
}

/// One stretch of waiting, which obeys the session's `lock_timeout`.
pub struct Wait {
    /// Completes "waiting for …".
    purpose: String,
    began: Instant,
}

impl Wait {
    pub fn new(purpose: impl Into<String>) -> Self {
        Self { purpose: purpose.into(), began: Instant::now() }
    }

    /// Takes the first of the locks that can be had. With none given it only pauses.
    pub fn for_any(&self, locks: &[Lock]) -> Result<()> {
        let mut deadlocked_since = None;
        for &lock in locks.iter().cycle() {
            if locks.iter().any(|lock| lock.try_acquire()) {
                return Ok(());
            }
            match queue_for(lock, patience().min(self.time_left()?))? {
                Ok(()) => return Ok(()),
                Err(Conflict::Deadlock) => self.bear_deadlock(&mut deadlocked_since)?,
                Err(_) if locks.len() == 1 => deadlocked_since = None,
                Err(_) => {}
            }
        }
        worker::sleep((patience() / 5).min(self.time_left()?));
        Ok(())
    }

    /// Pauses after a deadlock, or fails if it has lasted. One with other work of ours ends when that has lost its
    /// patience.
    pub fn bear_deadlock(&self, since: &mut Option<Instant>) -> Result<()> {
        if since.get_or_insert_with(Instant::now).elapsed() >= 2 * patience() {
            return Err(self.deadlock());
        }
        worker::sleep(patience() / 2);
        Ok(())
    }

    fn time_left(&self) -> Result<Duration> {
        let Some(limit) = locks::lock_timeout() else { return Ok(Duration::MAX) };
        limit.checked_sub(self.began.elapsed()).ok_or_else(|| {
            Error::new(
                Code::LockTimeout,
                format!("canceling statement due to lock timeout while waiting for {}", self.purpose),
                "Try again, or raise lock_timeout.",
            )
        })
    }

    fn deadlock(&self) -> Error {
        Error::new(
            Code::Deadlock,
            format!("deadlock detected while waiting for {}", self.purpose),
            deadlocks::HINT,
        )
    }
}
