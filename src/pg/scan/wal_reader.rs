//! Reading records from the server's own WAL.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, XLogReaderState, XLogRecPtr, XLogRecord};
use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::wal_records::{Commit, CurrentRecord};
use crate::pg::encoding::c_bytes;
use crate::pg::memory::MemoryContext;
use crate::pg::wal::{self, PAGE_BYTES, PAGE_HEADER, SEGMENT_HEADER};

// pgrx has these only behind Rust wrappers that the server cannot call.
unsafe extern "C-unwind" {
    fn read_local_xlog_page(
        reader: *mut XLogReaderState,
        page: XLogRecPtr,
        length: c_int,
        record: XLogRecPtr,
        buffer: *mut c_char,
    ) -> c_int;
    fn wal_segment_open(
        reader: *mut XLogReaderState,
        segment: pg_sys::XLogSegNo,
        timeline: *mut pg_sys::TimeLineID,
    );
    fn wal_segment_close(reader: *mut XLogReaderState);
}

/// A reader with these routines waits for WAL that is not on disk yet.
pub(in crate::pg) const LOCAL_WAL: pg_sys::XLogReaderRoutine = pg_sys::XLogReaderRoutine {
    page_read: Some(read_local_xlog_page),
    segment_open: Some(wal_segment_open),
    segment_close: Some(wal_segment_close),
};

/// Moves on to the next record, and returns its header.
///
/// # Safety
/// `reader` must be live, and have been given a position.
pub(in crate::pg) unsafe fn next_record(reader: *mut XLogReaderState) -> Result<Option<XLogRecord>> {
    pgrx::check_for_interrupts!();
    let mut problem = null_mut();
    // SAFETY: the caller's promise. It gives a record or null.
    let record = unsafe { pg_sys::XLogReadRecord(reader, &raw mut problem).as_ref() };
    if problem.is_null() {
        return Ok(record.copied());
    }
    // SAFETY: the problem's text lasts until the next call.
    let message = format!("could not read the WAL: {}", String::from_utf8_lossy(unsafe { c_bytes(problem) }));
    Err(Error::new(Code::Corrupt, message, "Check the server's log and its pg_wal directory."))
}

/// A pass over the WAL's records that decodes nothing.
pub struct WalReader {
    reader: *mut XLogReaderState,
    memory: MemoryContext,
}

impl WalReader {
    /// Starts at a record. If none starts at that position, reading is an error.
    pub fn start_at(record: u64) -> Self {
        let (memory, mut routine) = (MemoryContext::new(c"wal2cdc WAL reader"), LOCAL_WAL);
        // SAFETY: the reader copies `routine`.
        let allocate = || unsafe {
            pg_sys::XLogReaderAllocate(wal::segment_bytes(), null(), &raw mut routine, null_mut())
        };
        let reader = memory.enter(allocate);
        if reader.is_null() {
            pgrx::ereport!(ERROR, pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory");
        }
        Self { reader, memory }.at(record)
    }

    /// Starts at the first record on the page of `position`, or on a later one. `end` must be on disk.
    pub(super) fn start_near(position: u64, end: u64) -> Self {
        let reader = Self::start_at(end);
        let first = (position - position % PAGE_BYTES..end).step_by(PAGE_BYTES as usize).find_map(|page| {
            let header = reader.page_header(page);
            let has = |flag| u32::from(header.xlp_info) & flag != 0;
            let continued = if has(pg_sys::XLP_FIRST_IS_CONTRECORD) { header.xlp_rem_len } else { 0 };
            let offset = if has(pg_sys::XLP_LONG_HEADER) { SEGMENT_HEADER } else { PAGE_HEADER }
                + u64::from(continued).next_multiple_of(8);
            // The rest of a segment that was switched is blank.
            (offset < PAGE_BYTES && header.xlp_pageaddr == page).then_some(page + offset)
        });
        reader.at(first.unwrap_or(end))
    }

    fn at(self, record: u64) -> Self {
        // SAFETY: the reader is live.
        unsafe { pg_sys::XLogBeginRead(self.reader, record) };
        self
    }

    fn page_header(&self, page: u64) -> pg_sys::XLogPageHeaderData {
        pgrx::check_for_interrupts!();
        let mut buffer = [0_u64; PAGE_BYTES as usize / 8];
        let (reader, buffer, len) = (self.reader, buffer.as_mut_ptr(), PAGE_HEADER as c_int);
        // SAFETY: the reader is live, and the buffer has room for a page.
        unsafe { pg_guard_ffi_boundary(|| read_local_xlog_page(reader, page, len, page, buffer.cast())) };
        // SAFETY: the buffer is aligned, and any bytes will do for a header.
        unsafe { *buffer.cast() }
    }

    /// The next record, if the last one has ended before `end`.
    pub(in crate::pg) fn next_before(&mut self, end: u64) -> Result<Option<CurrentRecord<'_>>> {
        // SAFETY: the reader is live.
        if unsafe { (*self.reader).EndRecPtr } >= end {
            return Ok(None);
        }
        // SAFETY: the reader is live and has a position. It allocates in the current context, so that must be its own.
        let header = self.memory.enter(|| unsafe { next_record(self.reader) })?;
        // SAFETY: the reader stays at that record while `self` is borrowed.
        Ok(header.map(|header| unsafe { CurrentRecord::new(self.reader, header) }))
    }

    /// The next commit that starts before `end`.
    pub fn next_commit_before(&mut self, end: u64) -> Result<Option<Commit>> {
        while let Some(record) = self.next_before(end)? {
            if let Some((commit, _)) = record.commit() {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }
}

impl Drop for WalReader {
    fn drop(&mut self) {
        // SAFETY: it closes the segment and frees memory, neither of which can fail.
        unsafe { pg_sys::XLogReaderFree(self.reader) }
    }
}
