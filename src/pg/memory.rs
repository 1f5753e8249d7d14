//! The server's memory contexts.
//!
//! Nothing that this layer exports points into the current context: a value owns its context, or borrows from
//! something that does. So emptying a context cannot leave the caller with a dangling pointer.

use std::ffi::CStr;

use pgrx::pg_sys;

/// A memory context that lives as long as this value does.
#[derive(Debug)]
pub struct MemoryContext(pg_sys::MemoryContext);

impl MemoryContext {
    /// The name shows in `pg_backend_memory_contexts`.
    pub fn new(name: &'static CStr) -> Self {
        Self::with_blocks(name, pg_sys::ALLOCSET_DEFAULT_INITSIZE, pg_sys::ALLOCSET_DEFAULT_MAXSIZE)
    }

    /// Makes a context of which there may be thousands.
    pub(super) fn small(name: &'static CStr) -> Self {
        Self::with_blocks(name, pg_sys::ALLOCSET_SMALL_INITSIZE, pg_sys::ALLOCSET_SMALL_MAXSIZE)
    }

    /// Makes a context for the work on one row.
    pub fn for_rows() -> Self {
        Self::new(c"wal2cdc row")
    }

    fn with_blocks(name: &'static CStr, first: u32, largest: u32) -> Self {
        let (name, first, largest) = (name.as_ptr(), first as usize, largest as usize);
        // SAFETY: the name is static, as a context's must be, and the parent lasts as the process does.
        Self(unsafe { pg_sys::AllocSetContextCreateInternal(top(), name, 0, first, largest) })
    }

    /// Runs `work` with this as the current context.
    #[inline]
    pub(super) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as `self`.
        unsafe { switch_to(self.0, work) }
    }

    /// Frees all that the context holds.
    #[inline]
    pub(super) fn reset(&mut self) {
        // SAFETY: the context is live.
        if !unsafe { (*self.0).isReset } {
            // SAFETY: whatever points into the context borrows `self`.
            unsafe { pg_sys::MemoryContextReset(self.0) }
        }
    }

    /// Runs `work`, and frees what the server has allocated for it.
    #[inline]
    pub fn scope<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let result = self.enter(work);
        self.reset();
        result
    }
}

impl Drop for MemoryContext {
    /// Deletes the context. After an error it goes with the transaction, whose abort may still look at what is in it.
    fn drop(&mut self) {
        // SAFETY: it only reads a global.
        let transaction = unsafe { pg_sys::CurTransactionContext };
        if std::thread::panicking() && !transaction.is_null() {
            // SAFETY: both are live, and this one is not used again.
            unsafe { pg_sys::MemoryContextSetParent(self.0, transaction) }
        } else {
            // SAFETY: whatever points into the context borrows `self`, and deleting one cannot fail.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}

/// Runs `work` once, and frees what the server has allocated for it.
pub fn scope<T>(work: impl FnOnce() -> T) -> T {
    MemoryContext::for_rows().enter(work)
}

pub(super) fn current() -> pg_sys::MemoryContext {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::CurrentMemoryContext }
}

/// The context that lasts as the process does.
pub(super) fn top() -> pg_sys::MemoryContext {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::TopMemoryContext }
}

/// Runs `work` with `context` as the current one, and switches back after an error too.
///
/// # Safety
/// `context` must be live until `work` ends.
#[inline]
pub(super) unsafe fn switch_to<T>(context: pg_sys::MemoryContext, work: impl FnOnce() -> T) -> T {
    struct SwitchBack(pg_sys::MemoryContext);

    impl Drop for SwitchBack {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: it was current before, and belongs to a caller that has not returned.
            unsafe { pg_sys::CurrentMemoryContext = self.0 }
        }
    }

    let _outer = SwitchBack(current());
    // SAFETY: the caller's promise.
    unsafe { pg_sys::CurrentMemoryContext = context };
    work()
}

/// Copies the parts, one after the other, to an aligned allocation in the current context.
pub(super) fn copy<const N: usize>(parts: [&[u8]; N]) -> *mut u8 {
    let len = parts.iter().map(|part| part.len()).sum();
    // SAFETY: it fails by raising an error.
    let start = unsafe { pg_sys::palloc_extended(len, pg_sys::MCXT_ALLOC_HUGE as i32) }.cast::<u8>();
    let mut at = 0;
    for part in parts {
        // SAFETY: the allocation has room for all parts.
        unsafe { start.add(at).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        at += part.len();
    }
    start
}

/// A C array as a slice. The pointer of an empty one may be null.
///
/// # Safety
/// `start` must point to `len` items that stay as they are for `'a`.
#[inline]
pub(super) unsafe fn slice<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}
