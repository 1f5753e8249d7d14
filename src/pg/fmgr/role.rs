//! Whose rights a piece of work has, and how long it may take.

use std::ffi::c_int;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, Oid};
use pgrx::{PgSqlErrorCode, PgTryBuilder};

use crate::pg::settings::{NestLevel, Setting};
use crate::pg::timer::Timer;
use crate::pg::{backend, encoding};

/// What the extension's own queries run under.
const FIXED: [Setting; 2] = [(c"search_path", Some(c"pg_catalog, pg_temp")), (c"jit", Some(c"off"))];

static TIMED_OUT: AtomicBool = AtomicBool::new(false);

/// The role that a guard must go by. Inside SECURITY DEFINER code, a trigger on a log table or the query of a
/// materialized view, that is their owner and not the session's role.
pub fn current_user() -> u32 {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::GetUserId() }.into()
}

/// Raises an error for any other role, whatever has been granted.
pub fn require_superuser() {
    if !backend::is_superuser() {
        pgrx::ereport!(
            ERROR,
            PgSqlErrorCode::ERRCODE_INSUFFICIENT_PRIVILEGE,
            "only a superuser may call an internal function of wal2cdc"
        );
    }
}

/// Runs `work` as `user`, and undoes any setting that it changes. After an error the abort does that.
fn as_user<T>(user: Oid, security: u32, settings: &[Setting], work: impl FnOnce() -> T) -> T {
    let (caller, callers_security) = user_and_security();
    set_user(user, callers_security | security as c_int);
    let level = NestLevel::open(settings.iter().copied());
    let result = work();
    level.roll_back();
    set_user(caller, callers_security);
    result
}

fn user_and_security() -> (Oid, c_int) {
    let (mut user, mut security) = (Oid::INVALID, 0);
    // SAFETY: it only reads the backend's user.
    unsafe { pg_sys::GetUserIdAndSecContext(&raw mut user, &raw mut security) };
    (user, security)
}

fn set_user(user: Oid, security: c_int) {
    // SAFETY: it only sets the backend's user.
    unsafe { pg_sys::SetUserIdAndSecContext(user, security) }
}

/// Does what SECURITY DEFINER does, for a function that must first see who its caller is.
pub fn as_superuser<T>(work: impl FnOnce() -> T) -> T {
    as_user(pg_sys::BOOTSTRAP_SUPERUSERID.into(), pg_sys::SECURITY_LOCAL_USERID_CHANGE, &FIXED, work)
}

/// Runs `work` as `role`, the way VACUUM runs an owner's code: it can neither change role nor leave a deferred trigger
/// or a temporary object.
pub fn as_restricted<T>(role: u32, work: impl FnOnce() -> T) -> T {
    as_user(role.into(), pg_sys::SECURITY_RESTRICTED_OPERATION, &FIXED, work)
}

/// Like [`as_restricted`], read-only and with this `search_path`.
pub fn as_reader<T>(role: u32, search_path: &str, work: impl FnOnce() -> T) -> T {
    // SAFETY: it only sets a global. After an error the abort restores it.
    let set_read_only = |value| unsafe { (&raw mut pg_sys::XactReadOnly).replace(value) };
    let search_path = encoding::from_utf8(search_path);
    let was_read_only = set_read_only(true);
    let result = as_user(
        role.into(),
        pg_sys::SECURITY_RESTRICTED_OPERATION,
        &[(c"search_path", Some(&search_path))],
        work,
    );
    set_read_only(was_read_only);
    result
}

fn set_cancel_pending(is_pending: bool) {
    // SAFETY: the server's own signal handlers write the flag in the same way.
    unsafe { (&raw mut pg_sys::QueryCancelPending).write_volatile(is_pending.into()) };
}

/// Cancels the running query, as the server's handler of SIGINT does. It runs in a signal handler.
extern "C" fn cancel() {
    TIMED_OUT.store(true, Ordering::SeqCst);
    set_cancel_pending(true);
    // SAFETY: as for that flag. The timeout machinery sets the latch.
    unsafe { (&raw mut pg_sys::InterruptPending).write_volatile(1) };
}

/// Runs `work`, and gives `None` if it runs out of time or raises `query_canceled` itself. A user's cancel is passed
/// on. Only for use in a subtransaction, which must then be rolled back.
pub fn with_timeout<T>(limit: Duration, work: impl FnOnce() -> T) -> Option<T> {
    assert!(backend::is_in_subtransaction(), "a timeout needs a subtransaction");
    cancelling_after(limit, work)
}

/// [`with_timeout`] for a caller that aborts in another way.
pub(in crate::pg) fn cancelling_after<T>(limit: Duration, work: impl FnOnce() -> T) -> Option<T> {
    static TIMER: OnceLock<Timer> = OnceLock::new();
    // SAFETY: the handler is async-signal-safe.
    let timer = TIMER.get_or_init(|| unsafe { Timer::register(cancel) });
    TIMED_OUT.store(false, Ordering::SeqCst);
    timer.start(limit);
    PgTryBuilder::new(AssertUnwindSafe(|| Some(work())))
        .catch_when(PgSqlErrorCode::ERRCODE_QUERY_CANCELED, |error| {
            if is_interrupt(&error) && !TIMED_OUT.load(Ordering::SeqCst) { error.rethrow() } else { None }
        })
        .finally(|| {
            timer.stop();
            if TIMED_OUT.load(Ordering::SeqCst) {
                set_cancel_pending(false);
            }
        })
        .execute()
}

/// Whether the error comes from a signal, and not from a `RAISE query_canceled`.
fn is_interrupt(error: &CaughtError) -> bool {
    matches!(error, CaughtError::PostgresError(report) if report.function_name() == Some("ProcessInterrupts"))
}
