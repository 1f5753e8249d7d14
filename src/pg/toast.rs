//! Packed values: compressed ones, and pointers to values that lie elsewhere.
//!
//! The core finds them in tuples, and hands them back as plain bytes. The server would believe any length or pointer
//! in those, so each is checked here first.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};
use wal2cdc_core::Error;
use wal2cdc_core::datum::tuple::Tuple;
use wal2cdc_core::datum::{Form, pglz};
use wal2cdc_core::error::Code;

use super::error::raise;
use super::tuple::{Descriptor, storage};
use super::{backend, datum, memory};

/// The first two bytes of a pointer: to a value in memory, and to one in a TOAST table.
const EXTERNAL: u8 = 1;
const INDIRECT: u8 = pg_sys::vartag_external::VARTAG_INDIRECT as u8;
const ON_DISK: u8 = pg_sys::vartag_external::VARTAG_ONDISK as u8;
const INFOMASK_AT: usize = std::mem::offset_of!(pg_sys::HeapTupleHeaderData, t_infomask);

thread_local! {
    /// The addresses of the indirect pointers in the tuple that is being decoded, in order.
    static INDIRECT_POINTERS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static LONGEST_VALUE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Makes it an error for this process to unpack a longer value. The work on one value cannot be cancelled.
pub fn refuse_longer_than(len: usize) {
    LONGEST_VALUE.set(Some(len));
}

/// A packed value that the server can read for `'a`.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a>(Datum, PhantomData<&'a [u8]>);

impl<'a> Packed<'a> {
    /// Raises an error unless `bytes` is a whole packed value, with its header.
    pub fn check(bytes: &'a [u8]) -> Self {
        let is_whole = match *bytes {
            [EXTERNAL, INDIRECT, ref pointer @ ..] => {
                let is_known =
                    INDIRECT_POINTERS.with_borrow(|all| all.binary_search(&bytes.as_ptr().addr()).is_ok());
                match pointer.try_into() {
                    Ok(pointer) if is_known => {
                        return Self(usize::from_le_bytes(pointer).into(), PhantomData);
                    }
                    _ => false,
                }
            }
            [EXTERNAL, ON_DISK, .., a, b, c, d] => {
                bytes.len() == 2 + size_of::<pg_sys::varatt_external>()
                    && is_toast_table(u32::from_le_bytes([a, b, c, d]))
            }
            [a, b, c, d, _, _, _, _, ..] => u32::from_le_bytes([a, b, c, d]) as usize == bytes.len() << 2 | 2,
            _ => false,
        };
        if !is_whole {
            raise(&Error::new(Code::Corrupt, "a packed value is malformed", "Check the table for damage."));
        }
        Self(bytes.as_ptr().into(), PhantomData)
    }

    pub fn datum(self) -> Datum {
        self.0
    }

    /// The length of its contents.
    pub fn unpacked_len(self) -> usize {
        // SAFETY: the value is whole.
        unsafe { pg_sys::toast_raw_datum_size(self.0) }.saturating_sub(pg_sys::VARHDRSZ)
    }

    /// # Safety
    /// The current memory context must live for `'a`.
    pub unsafe fn contents(self) -> &'a [u8] {
        if LONGEST_VALUE.get().is_some_and(|longest| self.unpacked_len() > longest) {
            raise(&Error::new(Code::LimitExceeded, "a value is too long to be read ahead", "Pull it."));
        }
        // SAFETY: the caller's promise.
        let expanded = unsafe { self.expand_pglz() };
        // SAFETY: the value is whole. The server checks the lengths as it fetches and decompresses.
        expanded.unwrap_or_else(|| unsafe { datum::varlena_contents(self.0) })
    }

    /// The contents of a value that lies in memory under pglz. Any other is left to the server, as is a damaged one.
    ///
    /// # Safety
    /// The current memory context must live for `'a`.
    unsafe fn expand_pglz(self) -> Option<&'a [u8]> {
        let start = self.0.cast_mut_ptr::<pg_sys::varlena>();
        // SAFETY: the value is whole, so its header gives its size.
        let value = pglz::Compressed::read(unsafe { memory::slice(start.cast(), pgrx::varsize_any(start)) })?;
        let room = value.len + pglz::SLACK;
        let flags = (pg_sys::MCXT_ALLOC_HUGE | pg_sys::MCXT_ALLOC_ZERO) as i32;
        // SAFETY: the allocation is new, and has so many bytes, all set. It fails by raising an error.
        value.expand(unsafe {
            std::slice::from_raw_parts_mut(pg_sys::palloc_extended(room, flags).cast(), room)
        })
    }
}

fn is_toast_table(relation: u32) -> bool {
    backend::require_transaction();
    // SAFETY: it only reads the catalogs.
    pg_sys::RELKIND_TOASTVALUE == unsafe { pg_sys::get_rel_relkind(relation.into()) } as u8
}

/// Whether a heap tuple has a pointer to a value that lies elsewhere.
#[inline]
pub(super) fn has_external(tuple: &[u8]) -> bool {
    tuple.get(INFOMASK_AT).is_some_and(|flags| u32::from(*flags) & pg_sys::HEAP_HASEXTERNAL != 0)
}

/// Lets the indirect pointers of one tuple be followed, for as long as it lives.
pub(super) struct IndirectPointers(());

impl IndirectPointers {
    /// # Safety
    /// The server must have made the tuple for this descriptor. It and its values must outlive the result.
    pub unsafe fn trust(tuple: &[u8], descriptor: Descriptor) -> Option<Self> {
        let mut values = Tuple::heap(tuple).ok()?;
        let data = values.data;
        let spans = descriptor
            .attributes()
            .iter()
            .map_while(|form| values.next(storage(form.attlen, form.attalign)).ok());
        let packed = spans.filter(|span| span.form == Form::Packed).map(|span| span.of(data).as_ptr().addr());
        INDIRECT_POINTERS.with_borrow_mut(|all| all.extend(packed));
        Some(Self(()))
    }
}

impl Drop for IndirectPointers {
    fn drop(&mut self) {
        INDIRECT_POINTERS.with_borrow_mut(Vec::clear);
    }
}
