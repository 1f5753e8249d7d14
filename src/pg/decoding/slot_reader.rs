//! Decodes a slot record by record, the way `pg_logical_slot_peek_changes` does.
//!
//! Only a decoder may: decoding rebuilds the relation cache under old catalogs, and an error leaves the slot acquired.

use std::cell::{RefCell, RefMut};
use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext, XLogReaderState, XLogRecPtr};
use wal2cdc_core::Result;

use super::decoder::Caller;
use super::slots;
use crate::pg::encoding::{c_string, from_utf8};
use crate::pg::memory::{self, slice};
use crate::pg::scan::wal_reader::{LOCAL_WAL, next_record};
use crate::pg::{backend, compat, resource};

unsafe extern "C-unwind" {
    fn LogicalDecodingProcessRecord(decoding: *mut LogicalDecodingContext, record: *mut XLogReaderState);
}

/// Takes the messages that the plugin writes.
pub trait Receiver {
    fn receive(&mut self, message: &[u8]);
}

/// A slot that this process has acquired.
pub struct AcquiredSlot(*mut pg_sys::ReplicationSlot);

/// A read in progress.
pub struct SlotReader<'a, R> {
    slot: &'a AcquiredSlot,
    context: *mut LogicalDecodingContext,
    /// The memory context of the whole read, in which the reader allocates as it goes.
    memory: pg_sys::MemoryContext,
    receiver: &'a RefCell<&'a mut R>,
}

impl AcquiredSlot {
    /// Takes a slot. One that is in use is an error.
    pub fn acquire(_in_decoder: &Caller, name: &str) -> Self {
        backend::require_transaction();
        // SAFETY: it only checks the server's settings.
        unsafe { pg_sys::CheckLogicalDecodingRequirements() };
        slots::acquire(&c_string(name));
        Self(slots::held())
    }

    /// Raises an error if the process has let go of the slot meanwhile.
    fn check(&self) {
        assert!(slots::held() == self.0, "the slot is no longer held");
    }

    fn data(&self) -> pg_sys::ReplicationSlotPersistentData {
        self.check();
        // SAFETY: slots lie in shared memory for good, and only the holder writes to one.
        unsafe { (*self.0).data }
    }

    /// Where reading its WAL begins, or 0 if the slot is lost.
    pub fn restart_lsn(&self) -> u64 {
        self.data().restart_lsn
    }

    /// The position up to which its changes have been consumed.
    pub fn confirmed_lsn(&self) -> u64 {
        self.data().confirmed_flush
    }

    /// Waits until the standbys that a failover slot must not get ahead of have this much of the WAL.
    pub fn wait_for_standbys(&self, lsn: u64) {
        self.check();
        // SAFETY: the process holds the slot.
        unsafe { compat::wait_for_failover_standbys(lsn) }
    }

    /// Lets the slot forget the changes up to this position.
    pub fn confirm(&self, lsn: u64) {
        self.check();
        // SAFETY: the process holds the slot.
        unsafe { slots::confirm_held(lsn) }
    }

    /// Starts the plugin, gives `read` a reader at the slot's restart point, and releases the slot. Transactions that
    /// commit before `start` are skipped.
    pub fn decode<R: Receiver, T>(
        self,
        start: u64,
        options: &[(&CStr, &str)],
        receiver: &mut R,
        read: impl FnOnce(&SlotReader<R>) -> Result<T>,
    ) -> Result<T> {
        assert!(self.restart_lsn() != 0 && !resource::is_any_held(), "a slot cannot be decoded here");
        let (options, mut routine, receiver) = (option_list(options), LOCAL_WAL, RefCell::new(receiver));
        let (prepare, write, create) =
            (Some(clear as _), Some(receive::<R> as _), pg_sys::CreateDecodingContext);
        // SAFETY: the process holds the slot and has no relation open. The reader copies `routine`.
        let context = unsafe { create(start, options, false, &raw mut routine, prepare, write, None) };
        // SAFETY: the context is live, and the receiver outlives it.
        unsafe { (*context).output_writer_private = (&raw const receiver).cast_mut().cast() };
        let reader = SlotReader { slot: &self, context, memory: memory::current(), receiver: &receiver };
        // SAFETY: the restart point is the start of a record.
        unsafe { pg_sys::XLogBeginRead(reader.context().reader, self.restart_lsn()) };
        empty_caches();
        // SAFETY: the replay runs only subtransactions of its own, after which it leaves another resource owner in
        // place.
        let result = unsafe { backend::keeping_context(|| read(&reader)) }?;
        self.check();
        // SAFETY: it is not used again.
        unsafe { pg_sys::FreeDecodingContext(context) };
        slots::release();
        empty_caches();
        Ok(result)
    }
}

/// Keeps what was read from the present catalog and from a historic one apart.
fn empty_caches() {
    // SAFETY: the caches may be emptied at any time.
    unsafe { pg_sys::InvalidateSystemCaches() }
}

/// A plugin's options as a list in the current memory context.
fn option_list(options: &[(&CStr, &str)]) -> *mut pg_sys::List {
    let copy = |text: &CStr| memory::copy([text.to_bytes_with_nul()]).cast();
    options.iter().fold(null_mut(), |list, (name, value)| {
        let (name, value) = (copy(name), copy(&from_utf8(value)));
        // SAFETY: both are C strings in the same memory as the nodes.
        unsafe {
            pg_sys::lappend(list, pg_sys::makeDefElem(name, pg_sys::makeString(value).cast(), -1).cast())
        }
    })
}

impl<R> SlotReader<'_, R> {
    fn context(&self) -> &LogicalDecodingContext {
        // SAFETY: the context is live.
        unsafe { &*self.context }
    }

    /// Whether the plugin has asked for transactions in progress.
    pub fn is_streaming(&self) -> bool {
        self.context().streaming
    }

    /// Whether the plugin has asked for prepared transactions.
    pub fn is_two_phase(&self) -> bool {
        self.context().twophase
    }

    /// The end of the last record that was decoded.
    pub fn position(&self) -> u64 {
        // SAFETY: the context has its reader.
        unsafe { (*self.context().reader).EndRecPtr }
    }

    /// The start of the last record that was decoded.
    pub fn record_start(&self) -> u64 {
        // SAFETY: the context has its reader.
        unsafe { (*self.context().reader).ReadRecPtr }
    }

    /// The receiver, which must not be kept while a record is decoded.
    pub fn receiver(&self) -> RefMut<'_, R> {
        RefMut::map(self.receiver.borrow_mut(), |receiver| &mut **receiver)
    }

    /// Decodes the next record. It waits if that is not on disk yet.
    pub fn decode_record(&self) -> Result<()> {
        self.slot.check();
        let (context, reader) = (self.context, self.context().reader);
        let decode = || {
            // SAFETY: the reader is live, and has a position.
            if unsafe { next_record(reader) }?.is_some() {
                // SAFETY: the reader is at a record.
                unsafe { pg_guard_ffi_boundary(|| LogicalDecodingProcessRecord(context, reader)) };
            }
            Ok(())
        };
        // SAFETY: the context was current when the read began, and outlives it.
        unsafe { memory::switch_to(self.memory, decode) }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn clear(
    context: *mut LogicalDecodingContext,
    _lsn: XLogRecPtr,
    _xid: pg_sys::TransactionId,
    _last: bool,
) {
    // SAFETY: the server passes its live context.
    unsafe { pg_sys::resetStringInfo((*context).out) }
}

#[pg_guard]
unsafe extern "C-unwind" fn receive<R: Receiver>(
    context: *mut LogicalDecodingContext,
    _lsn: XLogRecPtr,
    _xid: pg_sys::TransactionId,
    _last: bool,
) {
    // SAFETY: `AcquiredSlot::decode` has set the receiver, before any callback that may write.
    let (receiver, out) =
        unsafe { (&*(*context).output_writer_private.cast::<RefCell<&mut R>>(), &*(*context).out) };
    // SAFETY: the buffer holds the message that the plugin has written.
    let message = unsafe { slice(out.data.cast::<u8>(), out.len as usize) };
    if !message.is_empty() {
        receiver.borrow_mut().receive(message);
    }
}
