//! What the records of the WAL say.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, RmgrIds, TransactionId, XLogReaderState, XLogRecord};
use wal2cdc_core::Result;
use wal2cdc_core::progress::{Visit, WalRecord};

use super::wal_reader::WalReader;
use crate::pg::compat;
use crate::pg::memory::slice;
use crate::pg::value::Timestamp;

/// The kinds of heap record, from `heapam_xlog.h`.
const HEAP_KIND: u8 = 0x70;
const INSERT: u8 = 0x00;
const DELETE: u8 = 0x10;
const UPDATE: u8 = 0x20;
const TRUNCATE: u8 = 0x30;
const HOT_UPDATE: u8 = 0x40;
const INPLACE: u8 = 0x70;
const MULTI_INSERT: u8 = 0x50;
/// `SizeOfHeapTruncate`, which the oids follow.
const TRUNCATE_HEADER: usize = 12;

// The type of a file's identity has another name from 16 on, and the same three numbers.
unsafe extern "C-unwind" {
    fn XLogRecGetBlockTag(
        reader: *mut XLogReaderState,
        block: u8,
        file: *mut [u32; 3],
        fork: *mut c_void,
        number: *mut c_void,
    );
}

/// What a commit record says.
pub struct Commit {
    pub xid: u32,
    pub database: u32,
    pub at: Timestamp,
    pub was_prepared: bool,
    pub has_ddl: bool,
}

/// The record that a reader is at.
pub(in crate::pg) struct CurrentRecord<'a> {
    reader: *mut XLogReaderState,
    header: XLogRecord,
    lifetime: PhantomData<&'a ()>,
}

/// Visits the records that start from `from` on and before `to`, and returns how far it got. `end` is the end of a
/// record that is on disk. WAL that has been removed is an error of the server's.
pub fn scan(from: u64, to: u64, end: u64, visit: &mut Visit) -> Result<u64> {
    let (mut reader, to) = (WalReader::start_near(from, end), to.min(end));
    while let Some(record) = reader.next_before(to)? {
        let lsn = record.state().ReadRecPtr;
        if (from..to).contains(&lsn) && visit(lsn, record.header.xl_xid.into(), record.describe()).is_break()
        {
            return Ok(lsn);
        }
    }
    Ok(to)
}

impl<'a> CurrentRecord<'a> {
    /// # Safety
    /// The reader must stay at the record of this header for `'a`.
    pub(super) unsafe fn new(reader: *mut XLogReaderState, header: XLogRecord) -> Self {
        Self { reader, header, lifetime: PhantomData }
    }

    fn state(&self) -> &XLogReaderState {
        // SAFETY: the reader is live.
        unsafe { &*self.reader }
    }

    /// Whether it is the first record after a shutdown or a crash.
    pub fn marks_server_start(&self) -> bool {
        let kind = u32::from(self.header.xl_info) & !pg_sys::XLR_INFO_MASK;
        u32::from(self.header.xl_rmid) == RmgrIds::RM_XLOG_ID
            && matches!(kind, pg_sys::XLOG_CHECKPOINT_SHUTDOWN | pg_sys::XLOG_END_OF_RECOVERY)
    }

    fn describe(&self) -> WalRecord<'a> {
        match (u32::from(self.header.xl_rmid), self.header.xl_info & HEAP_KIND) {
            (RmgrIds::RM_HEAP_ID, UPDATE | HOT_UPDATE) => self.write(true),
            (RmgrIds::RM_HEAP_ID, INSERT | DELETE) | (RmgrIds::RM_HEAP2_ID, MULTI_INSERT) => {
                self.write(false)
            }
            (RmgrIds::RM_HEAP_ID, TRUNCATE) => self.truncate(),
            (RmgrIds::RM_LOGICALMSG_ID, _) => WalRecord::Message,
            (RmgrIds::RM_HEAP_ID, INPLACE) | (RmgrIds::RM_SMGR_ID, _) => WalRecord::Upkeep,
            _ => match self.commit() {
                Some((Commit { xid, database, at, .. }, subxids)) => {
                    WalRecord::Commit { xid, subxids, database, at: at.0 }
                }
                None => self.abort().unwrap_or(WalRecord::Other),
            },
        }
    }

    /// The change that a heap record makes to its first block.
    fn write(&self, is_update: bool) -> WalRecord<'a> {
        let (reader, mut file, mut len) = (self.reader, [0; 3], 0);
        // SAFETY: such a record has a block 0, and the server skips the null arguments.
        unsafe {
            pg_guard_ffi_boundary(|| XLogRecGetBlockTag(reader, 0, &raw mut file, null_mut(), null_mut()))
        };
        // SAFETY: as above.
        let data = is_update.then(|| unsafe { pg_sys::XLogRecGetBlockData(reader, 0, &raw mut len) });
        let data = data.unwrap_or(null_mut());
        // SAFETY: the block's data has that length, which stays 0 if it has none.
        WalRecord::Write { database: file[1], file: file[2], update: unsafe { slice(data.cast(), len) } }
    }

    fn truncate(&self) -> WalRecord<'a> {
        // SAFETY: the reader is at the record.
        let data = unsafe { compat::record_data(self.state()) };
        let (oids, _) = data.get(TRUNCATE_HEADER..).unwrap_or_default().as_chunks();
        WalRecord::Truncate(oids.iter().map(|oid| u32::from_ne_bytes(*oid)).collect())
    }

    /// Its main data, if it is a transaction's record of one of these kinds.
    fn transaction_data(&self, kinds: [u32; 2]) -> Option<*mut u8> {
        let kind = u32::from(self.header.xl_info) & pg_sys::XLOG_XACT_OPMASK;
        let matches = u32::from(self.header.xl_rmid) == RmgrIds::RM_XACT_ID && kinds.contains(&kind);
        // SAFETY: the reader is at the record.
        matches.then(|| unsafe { compat::record_data(self.state()) }.as_ptr().cast_mut())
    }

    /// The transaction that it ends. The record of a prepared one names it in its data.
    fn ended_xid(&self, prepared: TransactionId) -> u32 {
        if prepared == pg_sys::InvalidTransactionId { self.header.xl_xid } else { prepared }.into()
    }

    /// What it says if it is a commit, and the subtransactions.
    pub(super) fn commit(&self) -> Option<(Commit, &'a [u32])> {
        let data = self.transaction_data([pg_sys::XLOG_XACT_COMMIT, pg_sys::XLOG_XACT_COMMIT_PREPARED])?;
        let mut parsed = pg_sys::xl_xact_parsed_commit::default();
        // SAFETY: it is a commit record, whose data the parser only reads.
        unsafe { pg_sys::ParseCommitRecord(self.header.xl_info, data.cast(), &raw mut parsed) };
        let commit = Commit {
            xid: self.ended_xid(parsed.twophase_xid),
            database: parsed.dbId.into(),
            at: Timestamp(parsed.xact_time),
            was_prepared: parsed.twophase_xid != pg_sys::InvalidTransactionId,
            has_ddl: parsed.xinfo & pg_sys::XACT_XINFO_HAS_INVALS != 0,
        };
        // SAFETY: the parser points into the record for that many subtransactions.
        Some((commit, unsafe { slice(parsed.subxacts.cast(), parsed.nsubxacts as usize) }))
    }

    fn abort(&self) -> Option<WalRecord<'a>> {
        let data = self.transaction_data([pg_sys::XLOG_XACT_ABORT, pg_sys::XLOG_XACT_ABORT_PREPARED])?;
        let mut parsed = pg_sys::xl_xact_parsed_abort::default();
        // SAFETY: it is an abort record, whose data the parser only reads.
        unsafe { pg_sys::ParseAbortRecord(self.header.xl_info, data.cast(), &raw mut parsed) };
        // SAFETY: the parser points into the record for that many subtransactions.
        let subxids = unsafe { slice(parsed.subxacts.cast(), parsed.nsubxacts as usize) };
        Some(WalRecord::Abort { xid: self.ended_xid(parsed.twophase_xid), subxids })
    }
}
