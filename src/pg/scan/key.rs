//! Walks a table in the order of a unique index and locks its rows, for a backfill.
//!
//! It uses the index directly. A query would depend on `search_path` and on the text form of keys, and planning one
//! can run the table owner's functions with the extension's privileges.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, LockWaitPolicy, Oid, ScanKeyData, TM_Result};
use wal2cdc_core::error::Code;
use wal2cdc_core::{Error, Result};

use super::candidates::Candidates;
use super::key_position;
use super::tuple_slot::{REQUIRED, TupleSlot, access_method};
use crate::pg::catalog::relation::{LockedTable, Relation};
use crate::pg::locks::Mode;
use crate::pg::memory::{MemoryContext, slice};
use crate::pg::resource::Owned;
use crate::pg::tuple::tuple_bytes;
use crate::pg::{backend, compat, snapshot, toast};

/// A walk along an index. The locks on it and its table last until the transaction ends.
pub struct KeyScan {
    table: LockedTable,
    index: Owned<pg_sys::Relation>,
    columns: Vec<KeyColumn>,
    /// The row that the index has given, and the version of it that is locked.
    found: TupleSlot,
    locked: TupleSlot,
    holds_rows: bool,
    /// The key of the last row dealt with; empty before the first.
    last_key: Vec<u8>,
    _slots: MemoryContext,
}

/// A column of the index's key, and how it is compared.
struct KeyColumn {
    attribute: pg_sys::FormData_pg_attribute,
    family: Oid,
    operand: Oid,
    collation: Oid,
    descends: bool,
}

/// Narrows a scan to the rows that meet a condition.
pub struct Selection<'a> {
    /// The positions of the columns that the condition may see.
    pub columns: &'a [usize],
    /// How many rows are looked at.
    pub window: usize,
    /// Tells for each row whether it is wanted.
    pub choose: &'a dyn Fn(Candidates) -> Vec<bool>,
}

/// A row that is locked.
pub struct LockedRow<'a>(&'a TupleSlot);

#[derive(Clone, Copy, PartialEq, Eq)]
enum LockOutcome {
    Held,
    /// On a later version than the one that was found.
    HeldNewer,
    RowGone,
    Busy,
}

fn unfit(what: &str) -> Error {
    let message = format!("cannot go on with the backfill: {what}");
    Error::new(Code::NotInRequiredState, message, "Call it again with restart => true.")
}

/// An index's key columns, if it is a B-tree on plain columns of the table.
fn key_columns(index: &pg_sys::RelationData, table: &Relation) -> Option<Vec<KeyColumn>> {
    // SAFETY: an open index has its rows of pg_class and pg_index.
    let (method, form) = unsafe { ((*index.rd_rel).relam, &*index.rd_index) };
    let (count, attributes) = (form.indnkeyatts as usize, table.attributes());
    // SAFETY: these arrays have an entry for each key column.
    let (numbers, options) =
        unsafe { (slice(form.indkey.values.as_ptr(), count), slice(index.rd_indoption, count)) };
    let arrays = [index.rd_opfamily, index.rd_opcintype, index.rd_indcollation];
    // SAFETY: as above.
    let [families, operands, collations] = arrays.map(|array| unsafe { slice(array, count) });
    let column = |at: usize| {
        Some(KeyColumn {
            attribute: *attributes.get(usize::try_from(numbers[at] - 1).ok()?)?,
            family: families[at],
            operand: operands[at],
            collation: collations[at],
            descends: options[at] & pg_sys::INDOPTION_DESC as i16 != 0,
        })
    };
    (0..count).map(column).collect::<Option<_>>().filter(|_| method == pg_sys::BTREE_AM_OID)
}

impl KeyColumn {
    /// The condition that this column, which has that number in the index, compares to the value in that way.
    fn compare(&self, number: i16, strategy: u32, value: Option<Datum>) -> ScanKeyData {
        let Self { family, operand, collation, .. } = *self;
        // SAFETY: they only read the catalogs.
        let function = unsafe {
            pg_sys::get_opcode(pg_sys::get_opfamily_member(family, operand, operand, strategy as i16))
        };
        let (flags, value) = value.map_or((pg_sys::SK_ISNULL as c_int, Datum::null()), |value| (0, value));
        let (mut key, strategy, initialize) =
            (ScanKeyData::default(), strategy as u16, pg_sys::ScanKeyEntryInitialize);
        // SAFETY: it only fills the struct in.
        unsafe {
            initialize(&raw mut key, flags, number, strategy, Oid::INVALID, collation, function, value)
        };
        key
    }
}

impl KeyScan {
    /// Starts after `last_key`, which is empty or comes from a scan of the same index.
    pub fn open(index: u32, last_key: &[u8]) -> Result<Self> {
        backend::require_transaction();
        // SAFETY: the server raises an error for an oid that is no index.
        let table = unsafe { pg_sys::IndexGetRelation(index.into(), false) };
        let table =
            LockedTable::open(table.into(), Mode::RowShare).ok_or_else(|| unfit("the table is gone"))?;
        // SAFETY: as above.
        let index = Owned::acquire(|| unsafe { pg_sys::index_open(index.into(), Mode::AccessShare as _) });
        // SAFETY: the index is open.
        let columns = key_columns(unsafe { &*index.get() }, &table.relation());
        let columns = columns.ok_or_else(|| unfit("its index is no B-tree on plain columns"))?;
        let memory = MemoryContext::new(c"wal2cdc scan");
        // SAFETY: the scan owns the memory.
        let [found, locked] = [(); 2].map(|()| memory.enter(|| unsafe { TupleSlot::new(&table.relation()) }));
        let last_key = last_key.to_vec();
        Ok(Self { table, index, columns, found, locked, holds_rows: false, last_key, _slots: memory })
    }

    pub fn relation(&self) -> Relation<'_> {
        self.table.relation()
    }

    /// Ends the scan, and returns the key to go on from. After an error the abort does the closing.
    pub fn close(self) -> Vec<u8> {
        self.found.release();
        self.locked.release();
        // SAFETY: it is open, and is not used again.
        unsafe { pg_sys::index_close(self.index.get(), pg_sys::NoLock as _) };
        self.table.close();
        self.last_key
    }

    /// Locks rows and hands them to `take`, until that returns false, a row is busy or the selection's window ends.
    /// True at the end of the table.
    pub fn lock_rows(
        &mut self,
        selection: Option<&Selection>,
        mut take: impl FnMut(LockedRow) -> Result<bool>,
    ) -> Result<bool> {
        // Both walks have the same snapshot, so they meet the same rows.
        let mut wanted =
            selection.map(|selection| self.look_ahead(selection)).transpose()?.map(Vec::into_iter);
        self.walk(|scan| {
            let Some(is_wanted) = wanted.as_mut().map_or(Some(true), Iterator::next) else {
                return Ok(false);
            };
            let is_taken = match is_wanted.then(|| scan.lock_found()) {
                Some(LockOutcome::Busy) => return Ok(false),
                Some(LockOutcome::Held) => true,
                Some(LockOutcome::HeldNewer) => {
                    selection.is_none_or(|selection| scan.is_still_wanted(selection))
                }
                Some(LockOutcome::RowGone) | None => false,
            };
            scan.pass();
            Ok(!is_taken || take(LockedRow(&scan.locked))?)
        })
    }

    /// Tells which of the next rows are wanted. It locks none.
    pub fn look_ahead(&mut self, selection: &Selection) -> Result<Vec<bool>> {
        let mut candidates = Candidates::new(&self.relation(), selection.columns);
        self.walk(|scan| {
            candidates.push(scan.found.row());
            Ok(candidates.count() < selection.window)
        })?;
        Ok((selection.choose)(candidates))
    }

    fn is_still_wanted(&self, selection: &Selection) -> bool {
        let mut candidates = Candidates::new(&self.relation(), selection.columns);
        candidates.push(self.locked.row());
        (selection.choose)(candidates) == [true]
    }

    /// Puts each row after the last key into `found`, until `visit` returns false. True at the end of the table.
    fn walk(&mut self, mut visit: impl FnMut(&mut Self) -> Result<bool>) -> Result<bool> {
        let (mut memory, forward) = (MemoryContext::for_rows(), pg_sys::ScanDirection::ForwardScanDirection);
        for mut keys in self.ranges_after_last_key()? {
            let (table, index, count) = (self.relation().as_ptr(), self.index.get(), keys.len() as c_int);
            // SAFETY: the relations are open, and the active snapshot outlives this call.
            let scan = unsafe { compat::begin_index_scan(table, index, snapshot::active(), count) };
            // SAFETY: the keys fit the index, and outlive the scan.
            unsafe { pg_sys::index_rescan(scan, keys.as_mut_ptr(), count, null_mut(), 0) };
            let mut goes_on = Ok(true);
            // SAFETY: the scan has the same owner as the slot, which is live.
            let next = |slot| unsafe { pg_sys::index_getnext_slot(scan, forward, slot) };
            while matches!(goes_on, Ok(true)) && next(self.found.as_ptr()) {
                pgrx::check_for_interrupts!();
                goes_on = memory.scope(|| visit(self));
            }
            // SAFETY: it is not used again.
            unsafe { pg_sys::index_endscan(scan) };
            if !goes_on? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What follows the key (1, 2), in order: a = 1 and b after 2, then a after 1.
    fn ranges_after_last_key(&self) -> Result<Vec<Vec<ScanKeyData>>> {
        if self.last_key.is_empty() {
            return Ok(vec![Vec::new()]);
        }
        let (mut rest, mut equal, mut ranges) = (&self.last_key[..], Vec::new(), Vec::new());
        for (number, column) in (1..).zip(&self.columns) {
            let value = key_position::read(&mut rest, &column.attribute);
            let value = value.ok_or_else(|| unfit("its stored position does not fit the index"))?;
            let after =
                if column.descends { pg_sys::BTLessStrategyNumber } else { pg_sys::BTGreaterStrategyNumber };
            ranges.insert(0, [&equal[..], &[column.compare(number, after, value)]].concat());
            equal.push(column.compare(number, pg_sys::BTEqualStrategyNumber, value));
        }
        Ok(ranges)
    }

    /// Locks the row that was found. It waits only while it holds no row, so it causes no deadlock. That row is
    /// followed to its latest version, or one that is updated all the time would never be caught.
    fn lock_found(&mut self) -> LockOutcome {
        let (wait, flags) = match self.holds_rows {
            true => (LockWaitPolicy::LockWaitSkip, 0),
            false => (LockWaitPolicy::LockWaitBlock, pg_sys::TUPLE_LOCK_FLAG_FIND_LAST_VERSION as u8),
        };
        let (lock, mode) = (
            access_method(&self.relation()).tuple_lock.expect(REQUIRED),
            pg_sys::LockTupleMode::LockTupleShare,
        );
        let (table, slot, view) = (self.relation().as_ptr(), self.locked.as_ptr(), snapshot::active());
        // SAFETY: the slot is live, and there is a transaction.
        let (mut place, command) =
            unsafe { ((*self.found.as_ptr()).tts_tid, pg_sys::GetCurrentCommandId(true)) };
        let mut failure = pg_sys::TM_FailureData::default();
        let (row, why) = (&raw mut place, &raw mut failure);
        // SAFETY: the place is that of a row which the active snapshot sees.
        let result = unsafe {
            pg_guard_ffi_boundary(|| lock(table, row, view, slot, command, mode, wait, flags, why))
        };
        self.holds_rows |= result == TM_Result::TM_Ok;
        match result {
            TM_Result::TM_Ok if failure.traversed => LockOutcome::HeldNewer,
            TM_Result::TM_Ok => LockOutcome::Held,
            TM_Result::TM_Deleted => LockOutcome::RowGone,
            _ => LockOutcome::Busy,
        }
    }

    /// Moves past the row that was found. The key is the one that the index had: a followed row may have another.
    fn pass(&mut self) {
        let values = self.found.row().deform();
        self.last_key.clear();
        for KeyColumn { attribute, .. } in &self.columns {
            // SAFETY: the value is that attribute's, in a row that the active snapshot sees.
            unsafe {
                key_position::write(&mut self.last_key, values[attribute.attnum as usize - 1], attribute)
            };
        }
    }
}

impl LockedRow<'_> {
    /// Gives `read` the heap tuple with its TOAST values inside, compressed as they were: they may be gone by the time
    /// it is decoded. `None` if they have more than `max_bytes`.
    pub fn with_whole_tuple<T>(&self, max_bytes: usize, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let row = self.0.row();
        if !toast::has_external(row.bytes()) {
            return Some(read(row.bytes()));
        }
        let (mut values, mut size) = (row.deform(), 0);
        for (value, attribute) in values.iter_mut().zip(row.descriptor().attributes()) {
            value.take_if(|_| attribute.attisdropped);
            if let Some(value) = value.as_mut().filter(|_| attribute.attlen == -1) {
                // SAFETY: it is a varlena.
                size += unsafe { pg_sys::toast_datum_size(*value) };
                if size > max_bytes {
                    return None;
                }
                // SAFETY: the row's lock protects its TOAST rows. A value that is not external comes back as it is.
                *value = unsafe { pg_sys::detoast_external_attr(value.cast_mut_ptr()) }.into();
            }
        }
        // SAFETY: the values are the row's own. The new tuple is in the current memory context, which outlives `read`.
        unsafe { tuple_bytes(row.descriptor().form_tuple(&values)) }.map(read)
    }
}
