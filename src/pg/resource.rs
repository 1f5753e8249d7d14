//! Pointers that the server takes back when a transaction, a subtransaction or a query ends.
//!
//! A lifetime cannot say that, since such an end may come between two calls of one function. So each use checks.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::rc::{Rc, Weak};

use pgrx::pg_sys;

use super::backend;

thread_local! {
    static REGISTERED: Cell<bool> = const { Cell::new(false) };
    static HELD: RefCell<Vec<(pg_sys::ResourceOwner, Weak<Cell<bool>>)>> = const { RefCell::new(Vec::new()) };
}

/// An open relation, a scan or a snapshot, which belongs to the resource owner that was current when it was acquired.
pub(super) struct Owned<T> {
    resource: T,
    is_valid: Rc<Cell<bool>>,
}

impl<T: Copy> Owned<T> {
    pub fn acquire(acquire: impl FnOnce() -> T) -> Self {
        backend::require_transaction();
        watch_owners();
        let owned = Self { resource: acquire(), is_valid: Rc::new(Cell::new(true)) };
        HELD.with_borrow_mut(|held| {
            held.retain(|(_, is_valid)| is_valid.strong_count() > 0);
            held.push((backend::resource_owner(), Rc::downgrade(&owned.is_valid)));
        });
        owned
    }

    /// Raises an error if the server has taken the resource back.
    #[inline]
    pub fn get(&self) -> T {
        assert!(self.is_valid.get(), "wal2cdc used a resource after the end of its transaction");
        self.resource
    }
}

fn watch_owners() {
    if !REGISTERED.replace(true) {
        // SAFETY: the callback takes no argument, and the library is never unloaded.
        unsafe { pg_sys::RegisterResourceReleaseCallback(Some(owner_released), std::ptr::null_mut()) };
    }
}

/// Whether this library has anything open in this process.
pub(super) fn is_any_held() -> bool {
    HELD.with_borrow(|held| held.iter().any(|(_, is_valid)| is_valid.strong_count() > 0))
}

/// The server makes the owner current while it releases it.
extern "C-unwind" fn owner_released(_: pg_sys::ResourceReleasePhase::Type, _: bool, _: bool, _: *mut c_void) {
    let released = backend::resource_owner();
    HELD.with_borrow_mut(|held| {
        let lost = held.extract_if(.., |(owner, _)| *owner == released);
        lost.filter_map(|(_, is_valid)| is_valid.upgrade()).for_each(|is_valid| is_valid.set(false));
    });
}
