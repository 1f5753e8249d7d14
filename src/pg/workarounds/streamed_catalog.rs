//! Keeps a streamed transaction's own DDL in sight.
//!
//! Majors: all.
//!
//! Reason: between two of its blocks the server replays other transactions, which fill the caches with the catalog as
//! it was without that DDL. The server does not empty them before the next block.
//!
//! Test: `test_a_commit_between_two_blocks_does_not_hide_the_transactions_own_ddl` in `tests/faults/test_streaming.py`.

use pgrx::pg_sys::{self, ReorderBufferTXN};

/// Notes how many of the transaction's invalidations have been replayed.
pub fn end_block(transaction: &mut ReorderBufferTXN) {
    transaction.output_plugin_private = std::ptr::without_provenance_mut(transaction.ninvalidations as usize);
}

/// Replays the invalidations of the earlier blocks again.
///
/// # Safety
/// Only in the callback that starts a block, with its transaction.
pub unsafe fn start_block(transaction: &ReorderBufferTXN) {
    for at in 0..transaction.output_plugin_private.addr().min(transaction.ninvalidations as usize) {
        // SAFETY: the array has that many messages, and the block's historic snapshot is in place.
        unsafe { pg_sys::LocalExecuteInvalidationMessage(transaction.invalidations.add(at)) }
    }
}
