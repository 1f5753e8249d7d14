//! Queues a transaction's messages on a walsender's connection, past the walsender's own writer.
//!
//! Majors: all.
//!
//! Reason: that writer makes a system call for each message, which costs more than encoding the row. A transaction's
//! last message, and one in every 128 kB, still goes the usual way: that flushes the queue, waits for a slow client and
//! checks for timeouts. The bytes sent are the same.
//!
//! Test: `test_text_binary_and_streamed_reads_agree` in `tests/plugin/test_readers.py`.

use std::cell::Cell;
use std::ffi::c_char;

use pgrx::pg_sys::LogicalDecodingContext;

use crate::pg::backend;
use crate::pg::value::Timestamp;

/// How much a walsender may collect before it writes to the socket.
const MAX_BYTES: usize = 128 << 10;
/// A replication message starts with a letter, two positions and the time of sending.
const SEND_TIME_AT: usize = 1 + 8 + 8;
const COPY_DATA: c_char = b'd' as c_char;

/// `PQcommMethods` of libpq/libpq.h.
#[repr(C)]
struct Connection {
    reset_flush_and_blocking_methods: [usize; 5],
    put_message_without_blocking: unsafe extern "C-unwind" fn(kind: c_char, data: *const c_char, len: usize),
}

unsafe extern "C-unwind" {
    static PqCommMethods: *const Connection;
}

/// What a walsender has queued since it last wrote to the socket.
#[derive(Default)]
pub struct SendQueue {
    bytes: Cell<usize>,
    since: Cell<Timestamp>,
}

/// Whether the context's messages go to a replication client. Only the walsender's own writer has no private state.
#[inline]
pub fn goes_to_socket(context: &LogicalDecodingContext) -> bool {
    backend::is_walsender() && context.output_writer_private.is_null()
}

impl SendQueue {
    /// Counts a message in, and gives the time of sending for it. `None` if it must go the usual way.
    #[inline]
    pub fn admit(
        &self,
        context: &LogicalDecodingContext,
        len: usize,
        ends_transaction: bool,
    ) -> Option<Timestamp> {
        let queued = self.bytes.take();
        if !goes_to_socket(context) || ends_transaction || queued + len > MAX_BYTES {
            return None;
        }
        if queued == 0 {
            self.since.set(Timestamp::now());
        }
        self.bytes.set(queued + len);
        Some(self.since.get())
    }
}

/// Queues the prepared message, in place of `OutputPluginWrite`.
///
/// # Safety
/// The context's queue must have admitted the message. The caller must guard against the server's errors.
#[inline]
pub unsafe fn enqueue(context: &mut LogicalDecodingContext, time: Timestamp) {
    // SAFETY: the buffer is live.
    let out = unsafe { &*context.out };
    // SAFETY: the walsender's header has room for the time.
    unsafe { out.data.add(SEND_TIME_AT).cast::<[u8; 8]>().write(time.0.to_be_bytes()) };
    // SAFETY: the buffer has that length.
    unsafe { put_message(out.data, out.len as usize) };
    context.prepared_write = false;
}

/// Queues a replication message. The walsender flushes the queue before it waits.
///
/// # Safety
/// Only in a walsender, between two messages. The caller must guard against the server's errors.
#[inline]
pub(super) unsafe fn put_message(data: *const c_char, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { ((*PqCommMethods).put_message_without_blocking)(COPY_DATA, data, len) }
}
