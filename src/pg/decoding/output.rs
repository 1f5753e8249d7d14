//! Sending messages to a slot's reader.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext};
use wal2cdc_core::encode::MessageSink;

use crate::pg::compat;
use crate::pg::workarounds::message_position::send_at_safe_position;
use crate::pg::workarounds::send_queue::{self, SendQueue};

// Declared again without pgrx's guard on each, so that one guard covers a message.
unsafe extern "C-unwind" {
    fn OutputPluginPrepareWrite(context: *mut LogicalDecodingContext, last_write: bool);
    fn OutputPluginWrite(context: *mut LogicalDecodingContext, last_write: bool);
    fn appendBinaryStringInfo(buffer: pg_sys::StringInfo, data: *const c_char, len: c_int);
}

/// The way out of one callback.
pub struct Output<'a> {
    context: *mut LogicalDecodingContext,
    queue: &'a SendQueue,
    /// The end of the record that finishes the transaction.
    end_lsn: u64,
}

impl<'a> Output<'a> {
    /// # Safety
    /// The value must live only inside a callback of `context` that may write.
    pub(super) unsafe fn new(
        context: *mut LogicalDecodingContext,
        queue: &'a SendQueue,
        end_lsn: u64,
    ) -> Self {
        Self { context, queue, end_lsn }
    }

    /// Lets the walsender answer its client and track lag. `skipped` is for a transaction that sent nothing.
    pub fn report_progress(&self, skipped: bool) {
        // SAFETY: this is inside a callback.
        unsafe { compat::update_progress(self.context, skipped) }
    }
}

impl MessageSink for Output<'_> {
    fn send(&mut self, message: &[u8], ends_transaction: bool) {
        let (context, len) = (self.context, c_int::try_from(message.len()).unwrap_or(c_int::MAX));
        // SAFETY: the context is live.
        let queued_at = self.queue.admit(unsafe { &*context }, message.len(), ends_transaction);
        // SAFETY: this is inside a callback that may write, and the server refuses a message of 1 GB. The guarded
        // closure owns nothing that a longjmp would leak.
        let write = || unsafe {
            pg_guard_ffi_boundary(|| {
                OutputPluginPrepareWrite(context, true);
                appendBinaryStringInfo((*context).out, message.as_ptr().cast(), len);
                match queued_at {
                    Some(time) => send_queue::enqueue(&mut *context, time),
                    None => OutputPluginWrite(context, true),
                }
            })
        };
        // SAFETY: this is inside a callback.
        unsafe { send_at_safe_position(context, ends_transaction.then_some(self.end_lsn), write) }
    }
}
