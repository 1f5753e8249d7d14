//! Makes the server notice that a prepared transaction which it replays has been rolled back since.
//!
//! Majors: all. The mark `concurrent_abort` is set on 14 to 17.
//!
//! Reason: the server does not look for the rollback while it replays a subtransaction, and then fails for good on a
//! table that the rollback took away. Before 18 it also puts its mark on the subtransaction at hand, and calls the
//! prepare callback only if the top-level one has it.
//!
//! Test: `test_a_table_that_a_rollback_took_away_does_not_block_the_slot` in `tests/faults/test_two_phase.py`.

use pgrx::pg_sys::ReorderBufferTXN;

use super::subtransactions;
use crate::pg::compat;

/// Marks the subtransactions as prepared, and the prepare callback as due.
///
/// # Safety
/// `transaction` must be prepared, and about to be replayed.
pub unsafe fn expect_rollback(transaction: *mut ReorderBufferTXN) {
    // SAFETY: the caller's promise.
    unsafe { subtransactions::flag(transaction, compat::PREPARED_FLAG) };
    // SAFETY: the caller's promise.
    compat::concurrent_abort(unsafe { &mut *transaction }).into_iter().for_each(|is_due| *is_due = true);
}

/// Keeps the server from calling the prepare callback a second time.
pub fn note_prepared(transaction: &mut ReorderBufferTXN) {
    compat::concurrent_abort(transaction).into_iter().for_each(|is_due| *is_due = false);
}
