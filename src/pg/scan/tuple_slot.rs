//! The slots in which a scan puts its rows.

use std::ptr::null_mut;

use pgrx::pg_sys;

use crate::pg::catalog::relation::Relation;
use crate::pg::resource::Owned;
use crate::pg::tuple::Row;

/// A slot for the rows of one table. It keeps its row's buffer pinned.
pub(super) struct TupleSlot(Owned<*mut pg_sys::TupleTableSlot>);

impl TupleSlot {
    /// # Safety
    /// The slot must not be used once the current memory context is gone.
    pub unsafe fn new(table: &Relation) -> Self {
        // SAFETY: the table is open.
        Self(Owned::acquire(|| unsafe { pg_sys::table_slot_create(table.as_ptr(), null_mut()) }))
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut pg_sys::TupleTableSlot {
        self.0.get()
    }

    /// The row that a scan or a lock has put here.
    #[inline]
    pub fn row(&self) -> Row<'_> {
        let slot = self.as_ptr();
        // SAFETY: the slot is live.
        let (flags, descriptor) = unsafe { ((*slot).tts_flags, (*slot).tts_tupleDescriptor) };
        assert!(u32::from(flags) & pg_sys::TTS_FLAG_EMPTY == 0);
        // SAFETY: it has a row that fits its descriptor, and pins both.
        unsafe { Row::new(pg_sys::ExecFetchSlotHeapTuple(slot, false, null_mut()), descriptor) }
    }

    /// Frees the slot. After an error the abort does this.
    pub fn release(self) {
        // SAFETY: it is not used again.
        unsafe { pg_sys::ExecDropSingleTupleTableSlot(self.as_ptr()) }
    }
}

/// A table's access method. The server's own wrappers of its functions are inline, and so not exported.
pub(super) fn access_method(table: &Relation) -> &'static pg_sys::TableAmRoutine {
    // SAFETY: it is null for a relation without storage, and otherwise static.
    unsafe { table.data().rd_tableam.as_ref() }.expect("a relation without storage cannot be scanned")
}

/// For a function of an access method.
pub(super) const REQUIRED: &str = "the server refuses an access method that lacks it";
