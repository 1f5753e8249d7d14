//! The watch: looking for a deadlock all through a wait for a lock, where the server looks only once.
//!
//! Under a watch `deadlock_timeout` is 1 ms, so each wait looks at once, and a timer has the server look again and again.
//! The setting is the watch's only state, so whatever restores it ends the watch, an abort too.

use std::ffi::{CStr, c_int};
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use pgrx::pg_sys::panic::{CaughtError, ErrorReport};
use pgrx::{PgLogLevel, PgSqlErrorCode, PgTryBuilder, pg_sys};

use super::error::printable;
use super::settings::{self, Setting};
use super::timer::Timer;

unsafe extern "C-unwind" {
    /// Declared without pgrx's guard, which a signal handler cannot use.
    fn CheckDeadLockAlert();
}

/// What a call that has given way tells its caller.
pub const HINT: &str =
    "Another session is waiting for this transaction, so wal2cdc gives way. Roll back and try again.";

/// `deadlock_timeout` under a watch.
const AT_ONCE: c_int = 1;
/// With `log_lock_waits` each look would be logged.
const SETTINGS: [(&CStr, &CStr); 2] = [(c"deadlock_timeout", c"1"), (c"log_lock_waits", c"off")];
const LONGEST_INTERVAL: Duration = Duration::from_millis(250);

static TIMER: OnceLock<Timer> = OnceLock::new();
/// `deadlock_timeout` as it was before the watch.
static USUAL_TIMEOUT: AtomicI32 = AtomicI32::new(AT_ONCE);

fn present_timeout() -> c_int {
    // SAFETY: it only reads a setting, which is written in one piece.
    unsafe { (&raw const pg_sys::DeadlockTimeout).read_volatile() }
}

/// `deadlock_timeout` in milliseconds, as the application has it.
pub fn usual_timeout() -> i32 {
    match present_timeout() {
        AT_ONCE => USUAL_TIMEOUT.load(Ordering::SeqCst),
        timeout => timeout,
    }
}

/// The time between two looks, which is well within the application's `deadlock_timeout`.
pub fn interval() -> Duration {
    let timeout = Duration::from_millis(usual_timeout().unsigned_abs().into());
    (timeout / 4).clamp(Duration::from_millis(1), LONGEST_INTERVAL)
}

/// Runs in a signal handler.
extern "C" fn look_again() {
    if let Some(timer) = TIMER.get().filter(|_| present_timeout() == AT_ONCE) {
        // SAFETY: it is the handler of the server's own timeout, and sets a flag that each new wait clears.
        unsafe { CheckDeadLockAlert() };
        timer.start(interval());
    }
}

/// Starts the timer, once the settings are in place.
fn start_timer(usual_timeout: i32) {
    USUAL_TIMEOUT.store(usual_timeout, Ordering::SeqCst);
    // SAFETY: the handler only reads numbers, sets a flag and starts its own timer.
    let timer = TIMER.get_or_init(|| unsafe { Timer::register(look_again) });
    // Where 1 ms is the session's own setting, nothing would stop the timer.
    if usual_timeout != AT_ONCE && !timer.is_running() {
        timer.start(interval());
    }
}

fn watch_settings() -> [Setting<'static>; 2] {
    SETTINGS.map(|(name, value)| (name, Some(value)))
}

/// Runs `work` so that it is the victim of any deadlock that it is part of. It must not commit.
pub fn watching<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    watch(&mut || result = work.take().map(|work| work()));
    result.expect("work that raises no error returns")
}

fn watch(work: &mut dyn FnMut()) {
    let usual = usual_timeout();
    settings::with_settings(watch_settings(), || {
        start_timer(usual);
        PgTryBuilder::new(AssertUnwindSafe(work))
            .catch_when(PgSqlErrorCode::ERRCODE_T_R_DEADLOCK_DETECTED, explain)
            .execute();
    });
}

/// Says in the server's report of a deadlock that it is wal2cdc that gives way.
fn explain(error: CaughtError) {
    match &error {
        CaughtError::PostgresError(cause) if cause.function_name() == Some("DeadLockReport") => {
            let message = "deadlock detected while wal2cdc was waiting for a lock";
            ErrorReport::new(cause.sql_error_code(), message, "wal2cdc")
                .set_detail(printable(cause.detail().unwrap_or_default()))
                .set_hint(HINT)
                .report(PgLogLevel::ERROR);
        }
        _ => error.rethrow(),
    }
}

/// Watches until the innermost function that has a `SET` clause returns, or else until the transaction ends.
pub fn watch_function() {
    let usual = usual_timeout();
    settings::set_in_present_level(watch_settings());
    start_timer(usual);
}

/// Watches for as long as this worker lives. It needs no connection, and so covers the locks that making one takes.
pub fn watch_worker(usual_timeout: i32) {
    SETTINGS
        .iter()
        .for_each(|(name, value)| settings::fix(&name.to_string_lossy(), &value.to_string_lossy()));
    start_timer(usual_timeout);
}
