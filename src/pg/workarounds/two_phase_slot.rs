//! Makes a slot forget that it was two-phase, when it is read without that option.
//!
//! Majors: 15 and later. 14 has no way back, so there the slot stays as it is.
//!
//! Reason: such a read passes prepared transactions by, and a later read with the option would take them for sent.
//!
//! Test: `test_a_read_without_it_loses_nothing_for_a_later_read_with_it` in `tests/faults/test_two_phase.py`.

use pgrx::pg_sys;

use crate::pg::compat;

/// Clears the slot's flag, on disk too.
///
/// # Safety
/// This process must hold `slot`.
pub unsafe fn leave_two_phase(slot: *mut pg_sys::ReplicationSlot) {
    // SAFETY: only the holder writes to a slot, and no reader can see half of a `bool`.
    if compat::READER_CHOOSES_TWO_PHASE && unsafe { (&raw mut (*slot).data.two_phase).replace(false) } {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::ReplicationSlotMarkDirty() };
        // SAFETY: the caller's promise.
        unsafe { pg_sys::ReplicationSlotSave() };
    }
}
