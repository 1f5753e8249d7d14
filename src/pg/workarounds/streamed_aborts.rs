//! Makes the server report each abort of a streamed subtransaction, and keep up with the catalog after one.
//!
//! Majors: all.
//!
//! Reason: the server overlooks a subtransaction that it reads back from disk in several batches, and that one's rows
//! would pass for committed. And when it finds that a subtransaction has aborted, it drops the rest of the block, and
//! with it the news of other transactions' DDL. Later rows would be read in an old shape, or stop the slot for good.
//! PostgreSQL 18 also reports aborts in transactions that it never streamed, even to a reader without streaming.
//!
//! Tests: `test_a_subtransaction_that_was_spilled_before_it_was_streamed_is_taken_back`,
//! `test_others_ddl_during_a_block_that_is_cut_short_is_not_forgotten` and
//! `test_an_abort_is_sent_only_for_what_was_streamed` in `tests/faults/test_streaming.py`.

use pgrx::pg_sys::{self, LogicalDecodingContext, ReorderBufferTXN, SnapshotData, TransactionId};

use super::subtransactions;
use crate::pg::compat;

/// Marks the subtransactions that have changes in the coming block as streamed.
///
/// # Safety
/// `transaction` must be about to be streamed.
pub unsafe fn expect_aborts(transaction: *mut ReorderBufferTXN) {
    // SAFETY: the caller's promise.
    unsafe { subtransactions::flag(transaction, pg_sys::RBTXN_IS_STREAMED) }
}

/// Whether a block of this top-level transaction has been streamed.
pub fn was_streamed(transaction: &ReorderBufferTXN) -> bool {
    transaction.txn_flags & pg_sys::RBTXN_IS_STREAMED != 0
}

/// Brings a streamed transaction's view of the catalog up to date.
///
/// Between blocks the transaction owns its snapshot, as one allocation that is marked `copied`. The next block copies
/// the committed ids from it, fills in the transaction's own, and frees it.
///
/// # Safety
/// Only when the abort of a streamed subtransaction of `transaction` is decoded: all its earlier rows are then sent.
pub unsafe fn renew_snapshot(context: &LogicalDecodingContext, transaction: &mut ReorderBufferTXN) {
    // SAFETY: the snapshot is null or live.
    let Some(&stale) = unsafe { transaction.snapshot_now.as_ref() }.filter(|stale| stale.copied) else {
        return;
    };
    // SAFETY: this is inside a callback.
    let SnapshotData { xmin, xmax, xip: ids, xcnt, .. } =
        unsafe { *compat::current_snapshot(context.snapshot_builder) };
    let size = size_of::<SnapshotData>() + xcnt as usize * size_of::<TransactionId>();
    // SAFETY: the reorder buffer's memory is live.
    let copy = unsafe { pg_sys::MemoryContextAlloc((*context.reorder).context, size) }.cast::<SnapshotData>();
    let xip = copy.wrapping_add(1).cast::<TransactionId>();
    let renewed =
        SnapshotData { xmin, xmax, xip, xcnt, subxip: xip.wrapping_add(xcnt as usize), subxcnt: 0, ..stale };
    // SAFETY: the allocation has room for the snapshot.
    unsafe { copy.write(renewed) };
    // SAFETY: and for the ids after it.
    unsafe { xip.copy_from_nonoverlapping(ids, xcnt as usize) };
    // SAFETY: only the transaction had the stale one.
    unsafe { pg_sys::pfree(std::mem::replace(&mut transaction.snapshot_now, copy).cast()) };
}
