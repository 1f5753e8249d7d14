//! What [`super::streamed_aborts`] and [`super::prepared_rollback`] share: marking a transaction's subtransactions.

use pgrx::pg_sys::ReorderBufferTXN;

/// Sets a flag on each subtransaction that has changes.
///
/// # Safety
/// `transaction` must be live.
pub(super) unsafe fn flag(transaction: *mut ReorderBufferTXN, flag: u32) {
    // SAFETY: the caller's promise.
    let (head, mut node) =
        unsafe { (&raw mut (*transaction).subtxns.head, (*transaction).subtxns.head.next) };
    while !node.is_null() && node != head {
        let child =
            node.wrapping_byte_sub(std::mem::offset_of!(ReorderBufferTXN, node)).cast::<ReorderBufferTXN>();
        // SAFETY: `subtxns` is a circular list of live transactions, linked by their `node`.
        let child = unsafe { &mut *child };
        if child.nentries > 0 {
            child.txn_flags |= flag;
        }
        node = child.node.next;
    }
}
