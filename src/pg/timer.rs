//! The server's timeouts, which call a function from the handler of SIGALRM.

use std::ffi::c_int;
use std::time::Duration;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

unsafe extern "C-unwind" {
    fn RegisterTimeout(reason: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_after(reason: c_int, milliseconds: c_int);
    fn disable_timeout(reason: c_int, keep_indicator: bool);
    fn get_timeout_active(reason: c_int) -> bool;
}

/// Any reason past the server's own, whose number differs by major, asks for a free one.
const NEW_TIMEOUT: c_int = 100;

/// A registered timeout. None of its methods can fail.
#[derive(Clone, Copy)]
pub(super) struct Timer(c_int);

impl Timer {
    /// `statement_timeout`, whose place in the server's list is the same in every major.
    pub const STATEMENT: Self = Self(3);

    /// Registers a timeout for as long as the process lives. There is room for few.
    ///
    /// # Safety
    /// `handler` must be async-signal-safe.
    pub unsafe fn register(handler: extern "C" fn()) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { pg_guard_ffi_boundary(|| RegisterTimeout(NEW_TIMEOUT, handler)) })
    }

    /// Has it strike once. Its own handler may call this: the server has taken it off its list by then.
    pub fn start(self, delay: Duration) {
        // SAFETY: the timeout is registered.
        unsafe { enable_timeout_after(self.0, c_int::try_from(delay.as_millis()).unwrap_or(c_int::MAX)) }
    }

    pub fn stop(self) {
        // SAFETY: the timeout is registered.
        unsafe { disable_timeout(self.0, false) }
    }

    pub fn is_running(self) -> bool {
        // SAFETY: it only reads the timeout's state.
        unsafe { get_timeout_active(self.0) }
    }
}
