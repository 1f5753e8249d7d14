//! Every difference between the supported major versions.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

/// Before 16 the server sends no keepalives during a transaction unless the plugin reports progress.
pub const SERVER_REPORTS_PROGRESS: bool = !cfg!(any(feature = "pg14", feature = "pg15"));

/// From 16 on a saved snapshot lists the running transactions that have changed the catalog.
pub const SERVER_RECALLS_PREPARED_DDL: bool = !cfg!(any(feature = "pg14", feature = "pg15"));

/// From 15 on a reader can turn two-phase decoding on for a slot that was made without it.
pub const READER_CHOOSES_TWO_PHASE: bool = !cfg!(feature = "pg14");

#[cfg(not(feature = "pg18"))]
pub const PREPARED_FLAG: u32 = pg_sys::RBTXN_PREPARE;
#[cfg(feature = "pg18")]
pub const PREPARED_FLAG: u32 = pg_sys::RBTXN_IS_PREPARED;

/// The cache of the schemas in publications. They came in 15, with row filters and column lists.
#[cfg(feature = "pg14")]
pub const PUBLISHED_SCHEMAS: Option<pg_sys::SysCacheIdentifier::Type> = None;
#[cfg(not(feature = "pg14"))]
pub const PUBLISHED_SCHEMAS: Option<pg_sys::SysCacheIdentifier::Type> =
    Some(pg_sys::SysCacheIdentifier::PUBLICATIONNAMESPACEMAP);

/// Where a descriptor's attributes start.
///
/// # Safety
/// `descriptor` must be live.
#[inline]
pub unsafe fn first_attribute(descriptor: pg_sys::TupleDesc) -> *const pg_sys::FormData_pg_attribute {
    #[cfg(not(feature = "pg18"))]
    // SAFETY: the caller's promise.
    return unsafe { &raw const (*descriptor).attrs }.cast();
    #[cfg(feature = "pg18")]
    // SAFETY: the caller's promise. The full attributes follow the compact ones.
    return unsafe { (*descriptor).compact_attrs.as_ptr().add((*descriptor).natts as usize) }.cast();
}

/// The old and new tuple, either of which may be null.
///
/// # Safety
/// `change` must be an insert, update or delete.
pub unsafe fn tuples(change: *mut pg_sys::ReorderBufferChange) -> [pg_sys::HeapTuple; 2] {
    // SAFETY: those actions use this member of the union.
    let tuples = unsafe { [(*change).data.tp.oldtuple, (*change).data.tp.newtuple] };
    #[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
    let tuples = tuples.map(|buffer| {
        // SAFETY: a buffer that is not null is live.
        unsafe { buffer.as_mut() }.map_or(std::ptr::null_mut(), |buffer| &raw mut buffer.tuple)
    });
    tuples
}

/// When it committed or was prepared.
pub fn commit_time(transaction: &pg_sys::ReorderBufferTXN) -> pg_sys::TimestampTz {
    #[cfg(feature = "pg14")]
    return transaction.commit_time;
    #[cfg(not(feature = "pg14"))]
    // SAFETY: every member of the union is a timestamp.
    return unsafe { transaction.xact_time.commit_time };
}

/// The main data of the record that is being decoded.
///
/// # Safety
/// `reader` must stay at a record for `'a`.
pub unsafe fn record_data<'a>(reader: &pg_sys::XLogReaderState) -> &'a [u8] {
    #[cfg(feature = "pg14")]
    let record = reader;
    #[cfg(not(feature = "pg14"))]
    // SAFETY: the caller's promise.
    let record = unsafe { &*reader.record };
    // SAFETY: the record has that much data.
    unsafe { super::memory::slice(record.main_data.cast(), record.main_data_len as usize) }
}

/// Lets a walsender answer its client. `_skipped` makes it release a synchronous commit for which nothing was sent.
///
/// # Safety
/// Only inside a callback of `context`.
pub unsafe fn update_progress(context: *mut pg_sys::LogicalDecodingContext, _skipped: bool) {
    #[cfg(feature = "pg14")]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::OutputPluginUpdateProgress(context) };
    #[cfg(not(feature = "pg14"))]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::OutputPluginUpdateProgress(context, _skipped) };
}

/// Asks for prepared transactions, and returns whether the slot will decode them.
pub fn request_two_phase(context: &mut pg_sys::LogicalDecodingContext, slot_has_it: bool) -> bool {
    context.twophase = true;
    #[cfg(not(feature = "pg14"))]
    {
        context.twophase_opt_given = true;
    }
    slot_has_it || READER_CHOOSES_TWO_PHASE
}

/// Takes a slot for this process. One that is in use is an error.
///
/// # Safety
/// The backend must hold no slot.
pub unsafe fn acquire_slot(name: &CStr) {
    #[cfg(not(feature = "pg18"))]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::ReplicationSlotAcquire(name.as_ptr(), true) };
    #[cfg(feature = "pg18")]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::ReplicationSlotAcquire(name.as_ptr(), true, true) };
}

/// Waits for the standbys in `synchronized_standby_slots`, which a failover slot's reader must not get ahead of.
///
/// # Safety
/// The backend must hold a slot.
pub unsafe fn wait_for_failover_standbys(_lsn: pg_sys::XLogRecPtr) {
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::WaitForStandbyConfirmation(_lsn) };
}

/// How far the WAL is on disk.
///
/// # Safety
/// Not during recovery.
pub unsafe fn flushed_lsn() -> pg_sys::XLogRecPtr {
    #[cfg(feature = "pg14")]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::GetFlushRecPtr() };
    #[cfg(not(feature = "pg14"))]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::GetFlushRecPtr(std::ptr::null_mut()) };
}

pub fn log_transactional_message(prefix: &CStr, content: &[u8]) {
    unsafe extern "C-unwind" {
        fn LogLogicalMessage(
            prefix: *const c_char,
            content: *const c_char,
            size: usize,
            transactional: bool,
            #[cfg(any(feature = "pg17", feature = "pg18"))] flush: bool,
        ) -> pg_sys::XLogRecPtr;
    }
    let (prefix, start, len) = (prefix.as_ptr(), content.as_ptr().cast(), content.len());
    #[cfg(not(any(feature = "pg17", feature = "pg18")))]
    // SAFETY: the closure is one call into C, which copies both.
    let _ = unsafe { pg_guard_ffi_boundary(|| LogLogicalMessage(prefix, start, len, true)) };
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    // SAFETY: the closure is one call into C, which copies both.
    let _ = unsafe { pg_guard_ffi_boundary(|| LogLogicalMessage(prefix, start, len, true, false)) };
}

/// Begins an index scan with room for that many keys.
///
/// # Safety
/// Both relations must be open, and the snapshot must outlive the scan.
pub unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: i32,
) -> pg_sys::IndexScanDesc {
    #[cfg(not(feature = "pg18"))]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::index_beginscan(table, index, snapshot, keys, 0) };
    #[cfg(feature = "pg18")]
    // SAFETY: the caller's promise.
    return unsafe { pg_sys::index_beginscan(table, index, snapshot, std::ptr::null_mut(), keys, 0) };
}

pub fn may_use_schema(schema: pg_sys::Oid, user: pg_sys::Oid) -> bool {
    let usage = pg_sys::ACL_USAGE as _;
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    // SAFETY: it only reads the catalogs.
    let result = unsafe { pg_sys::pg_namespace_aclcheck(schema, user, usage) };
    #[cfg(not(any(feature = "pg14", feature = "pg15")))]
    // SAFETY: it only reads the catalogs.
    let result = unsafe { pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, user, usage) };
    result == pg_sys::AclResult::ACLCHECK_OK
}

/// The catalog as of the record that is being decoded.
///
/// # Safety
/// Only inside a callback of the builder's decoding context.
pub unsafe fn current_snapshot(builder: *mut pg_sys::SnapBuild) -> pg_sys::Snapshot {
    unsafe extern "C-unwind" {
        fn SnapBuildGetOrBuildSnapshot(
            builder: *mut pg_sys::SnapBuild,
            #[cfg(any(feature = "pg14", feature = "pg15"))] unused_xid: u32,
        ) -> pg_sys::Snapshot;
    }
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    // SAFETY: the builder is consistent once callbacks run.
    return unsafe { pg_guard_ffi_boundary(|| SnapBuildGetOrBuildSnapshot(builder, 0)) };
    #[cfg(not(any(feature = "pg14", feature = "pg15")))]
    // SAFETY: the builder is consistent once callbacks run.
    return unsafe { pg_guard_ffi_boundary(|| SnapBuildGetOrBuildSnapshot(builder)) };
}

/// The server's mark that a rollback has cut a replay short. 18 has none.
pub fn concurrent_abort(_transaction: &mut pg_sys::ReorderBufferTXN) -> Option<&mut bool> {
    #[cfg(not(feature = "pg18"))]
    return Some(&mut _transaction.concurrent_abort);
    #[cfg(feature = "pg18")]
    return None;
}

/// Makes SIGTERM end the process at its next interrupt check, as in an ordinary backend. A worker's default handler
/// exits from wherever the signal strikes.
pub fn die_on_sigterm() {
    unsafe extern "C-unwind" {
        fn die(signal: std::ffi::c_int);
    }
    #[cfg(not(feature = "pg18"))]
    let set_handler = pg_sys::pqsignal;
    #[cfg(feature = "pg18")]
    let set_handler = pg_sys::pqsignal_be;
    // SAFETY: `die` is the server's own signal handler.
    unsafe { set_handler(pg_sys::SIGTERM as i32, Some(die)) };
}

/// Whether the current transaction has truncated or rewritten the relation.
pub fn has_new_storage(relation: &pg_sys::RelationData) -> bool {
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    return relation.rd_firstRelfilenodeSubid != 0;
    #[cfg(not(any(feature = "pg14", feature = "pg15")))]
    return relation.rd_firstRelfilelocatorSubid != 0;
}

/// What tells a running transaction from all others, whether or not it has an id.
pub fn transaction_key(transaction: &pg_sys::VirtualTransactionId) -> (i32, u32) {
    #[cfg(not(any(feature = "pg17", feature = "pg18")))]
    return (transaction.backendId, transaction.localTransactionId);
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    return (transaction.procNumber, transaction.localTransactionId);
}
