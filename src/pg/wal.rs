//! Writing to the WAL, and its positions.

use pgrx::pg_sys;

use super::encoding::c_string;
use super::{backend, compat};

pub(super) const PAGE_BYTES: u64 = pg_sys::XLOG_BLCKSZ as u64;
pub(super) const PAGE_HEADER: u64 = size_of::<pg_sys::XLogPageHeaderData>().next_multiple_of(8) as u64;
pub(super) const SEGMENT_HEADER: u64 = size_of::<pg_sys::XLogLongPageHeaderData>().next_multiple_of(8) as u64;

pub(super) fn segment_bytes() -> i32 {
    // SAFETY: a setting that is fixed at the server's start.
    unsafe { pg_sys::wal_segment_size }
}

/// Writes a logical message, which readers get when the transaction commits.
pub fn write_message(prefix: &str, content: &[u8]) {
    backend::require_transaction();
    compat::log_transactional_message(&c_string(prefix), content);
}

/// How far the WAL is on disk, or on a standby how far it is replayed.
pub fn current_lsn() -> u64 {
    if is_standby() {
        // SAFETY: it only reads shared memory.
        return unsafe { pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut()) };
    }
    // SAFETY: a primary never goes back into recovery.
    unsafe { compat::flushed_lsn() }
}

/// The end of the last record that this transaction has written, or 0.
pub fn last_written() -> u64 {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::XactLastRecEnd }
}

/// Where the next record will go. Only on a primary.
pub fn insert_lsn() -> u64 {
    // SAFETY: it only reads shared memory.
    unsafe { pg_sys::GetXLogInsertRecPtr() }
}

/// Puts all that has been written on disk, asynchronous commits included, and returns the end of its last record.
pub fn flush() -> u64 {
    if is_standby() {
        return current_lsn();
    }
    // After a full page the insert position lies past the next page's header, which has not been written.
    let next = insert_lsn();
    let header = match (next % segment_bytes() as u64, next % PAGE_BYTES) {
        (SEGMENT_HEADER, _) => SEGMENT_HEADER,
        (_, PAGE_HEADER) => PAGE_HEADER,
        _ => 0,
    };
    // SAFETY: the position is the end of a record.
    unsafe { pg_sys::XLogFlush(next - header) };
    next - header
}

pub fn is_standby() -> bool {
    // SAFETY: it only reads shared memory.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// Writes the list of running transactions, from which decoding can later restart.
pub fn log_running_transactions() {
    if !is_standby() {
        // SAFETY: any backend of a primary may do this.
        unsafe { pg_sys::LogStandbySnapshot() };
    }
}
