//! Completes what the server knows when a slot restarts at a shutdown checkpoint.
//!
//! Majors: 14 and 15.
//!
//! Reason: a transaction that began before the restart point counts as DDL only if the server knows that it was running
//! there. It learns that from a record of running transactions, and a shutdown checkpoint is none, although prepared
//! transactions outlive it. Their DDL then stays out of the historic catalog: later rows are read in an old shape, or
//! stop the slot for good.
//!
//! Test: `test_later_rows_have_the_new_shape` in `tests/faults/test_restart_point.py`.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext, XLogRecPtr, xl_running_xacts};
use wal2cdc_core::Result;

use crate::pg::scan::wal_reader::WalReader;
use crate::pg::{compat, memory, wal};

unsafe extern "C-unwind" {
    fn SnapBuildProcessRunningXacts(
        builder: *mut pg_sys::SnapBuild,
        lsn: XLogRecPtr,
        running: *mut xl_running_xacts,
    );
}

/// Gives the server the record of running transactions that the restart point lacks, if any of them matters.
///
/// # Safety
/// Only in the startup callback of an existing slot, whose restart point must not move before the read begins.
pub unsafe fn recall_prepared_ddl(context: &LogicalDecodingContext) -> Result<()> {
    // SAFETY: this process holds the slot.
    let slot = unsafe { (*context.slot).data };
    if compat::SERVER_RECALLS_PREPARED_DDL || slot.restart_lsn == 0 {
        return Ok(());
    }
    // Whatever runs at the restart point has ended by the confirmed position, which a client can put past the WAL.
    let xids =
        prepared_ddl(WalReader::start_at(slot.restart_lsn), slot.confirmed_flush.min(wal::current_lsn()))?;
    if xids.is_empty() {
        return Ok(());
    }
    let ids: Vec<_> = xids.iter().flat_map(|xid| xid.to_le_bytes()).collect();
    let running = memory::copy([&[0; size_of::<xl_running_xacts>()], &ids]).cast::<xl_running_xacts>();
    // SAFETY: the record has just been made, with the ids after its header. Reading the next id only takes a lock.
    let (header, next) = unsafe { (&mut *running, pg_sys::ReadNextFullTransactionId()) };
    (header.xcnt, header.oldestRunningXid, header.nextXid) =
        (xids.len() as i32, slot.catalog_xmin, (next.value as u32).into());
    let (builder, lsn) = (context.snapshot_builder, slot.restart_lsn);
    // SAFETY: the builder has read nothing yet, so it only loads the snapshot that was saved at that position, and
    // copies the ids.
    unsafe { pg_guard_ffi_boundary(|| SnapBuildProcessRunningXacts(builder, lsn, running)) };
    Ok(())
}

/// The prepared transactions with DDL that commit before `end`, if the first record marks a server start. Naming one
/// that began later does no harm.
fn prepared_ddl(mut reader: WalReader, end: XLogRecPtr) -> Result<Vec<u32>> {
    let mut xids = Vec::new();
    if !reader.next_before(end)?.is_some_and(|record| record.marks_server_start()) {
        return Ok(xids);
    }
    while let Some(commit) = reader.next_commit_before(end)? {
        xids.extend((commit.was_prepared && commit.has_ddl).then_some(commit.xid));
    }
    Ok(xids)
}
