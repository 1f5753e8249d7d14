//! Sends each message at a position that is safe to acknowledge.
//!
//! Majors: all.
//!
//! Reason: a slot restarts with the first transaction whose commit record starts at or after the acknowledged position,
//! and some clients acknowledge a message's position plus one. So a transaction's last message is placed on the last
//! byte of its commit record, and every other message on the byte before the record that is being decoded.
//!
//! Test: `test_a_crashing_client_loses_no_row` in `tests/plugin/test_acknowledgement.py`.

use pgrx::pg_sys::LogicalDecodingContext;

/// Runs `send` with the context's `write_location` replaced. A transaction's last message gives the transaction's end.
///
/// # Safety
/// Only inside a callback of `context`.
#[inline]
pub unsafe fn send_at_safe_position(
    context: *mut LogicalDecodingContext,
    ends_at: Option<u64>,
    send: impl FnOnce(),
) {
    // SAFETY: the caller's promise.
    let (reader, location) = unsafe { (&*(*context).reader, &raw mut (*context).write_location) };
    // A prepare that is replayed at its COMMIT PREPARED does not finish that record.
    let position = if ends_at == Some(reader.EndRecPtr) { reader.EndRecPtr } else { reader.ReadRecPtr } - 1;
    // SAFETY: the context is live.
    let own = unsafe { location.replace(position) };
    send();
    // SAFETY: the context is live.
    unsafe { location.write(own) };
}
