//! Reads a table's rows in storage order, as the bytes that the encoder takes.

use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ScanDirection, ScanOptions};

use super::tuple_slot::{REQUIRED, TupleSlot, access_method};
use crate::pg::catalog::relation::LockedTable;
use crate::pg::memory::MemoryContext;
use crate::pg::snapshot::Snapshot;

/// A sequential scan, which can be kept from one call of a function to the next. It owns all that it needs.
pub struct TableScan {
    table: LockedTable,
    snapshot: Snapshot,
    scan: pg_sys::TableScanDesc,
    slot: TupleSlot,
    memory: MemoryContext,
}

impl TableScan {
    pub fn begin(table: LockedTable, snapshot: &Snapshot) -> Self {
        let (memory, snapshot) = (MemoryContext::new(c"wal2cdc scan"), snapshot.share());
        let begin = access_method(&table.relation()).scan_begin.expect(REQUIRED);
        let flags =
            ScanOptions::SO_TYPE_SEQSCAN | ScanOptions::SO_ALLOW_STRAT | ScanOptions::SO_ALLOW_PAGEMODE;
        let (relation, view) = (table.relation().as_ptr(), snapshot.as_ptr());
        // SAFETY: the table is locked and has storage. The scan owns it, the snapshot and the memory.
        let scan =
            || unsafe { pg_guard_ffi_boundary(|| begin(relation, view, 0, null_mut(), null_mut(), flags)) };
        // SAFETY: the scan owns the memory.
        let (scan, slot) = memory.enter(|| (scan(), unsafe { TupleSlot::new(&table.relation()) }));
        Self { table, snapshot, scan, slot, memory }
    }

    /// The next heap tuple, whose TOAST pointers hold while the scan lasts.
    pub fn next(&mut self) -> Option<&[u8]> {
        pgrx::check_for_interrupts!();
        let next = access_method(&self.table.relation()).scan_getnextslot.expect(REQUIRED);
        let (scan, slot, forward) = (self.scan, self.slot.as_ptr(), ScanDirection::ForwardScanDirection);
        // SAFETY: the scan has the same owner as the slot, which is live.
        let fetch = || unsafe { pg_guard_ffi_boundary(|| next(scan, forward, slot)) };
        self.memory.enter(|| fetch().then(|| self.slot.row().bytes()))
    }

    /// The heap tuple at a place, given as `tidsend` writes it. `None` if the snapshot sees no row there.
    pub fn fetch(&mut self, [a, b, c, d, e, f]: [u8; 6]) -> Option<&[u8]> {
        pgrx::check_for_interrupts!();
        let [bi_hi, bi_lo, ip_posid] = [[a, b], [c, d], [e, f]].map(u16::from_be_bytes);
        let mut place = pg_sys::ItemPointerData { ip_blkid: pg_sys::BlockIdData { bi_hi, bi_lo }, ip_posid };
        let method = access_method(&self.table.relation());
        let is_valid = method.tuple_tid_valid.expect(REQUIRED);
        let fetch = method.tuple_fetch_row_version.expect(REQUIRED);
        let (table, view) = (self.table.relation().as_ptr(), self.snapshot.as_ptr());
        let (scan, slot, place) = (self.scan, self.slot.as_ptr(), &raw mut place);
        // SAFETY: the scan and the slot are live. The first call checks the page, and the second the item on it.
        let fetch =
            || unsafe { pg_guard_ffi_boundary(|| is_valid(scan, place) && fetch(table, place, view, slot)) };
        self.memory.enter(|| fetch().then(|| self.slot.row().bytes()))
    }

    /// Ends the scan, and unlocks the table. After an error the abort does this.
    pub fn end(self) {
        self.slot.release();
        let (end, scan) = (access_method(&self.table.relation()).scan_end.expect(REQUIRED), self.scan);
        // SAFETY: the scan is live, and is not used again.
        unsafe { pg_guard_ffi_boundary(|| end(scan)) };
        self.snapshot.release();
        self.table.release();
    }
}
