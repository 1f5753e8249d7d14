//! Follows a finished transaction with a keepalive that asks for a reply, if its commit may be waiting for this client.
//!
//! Majors: all.
//!
//! Reason: the commit waits for the end of its record, which is one byte past the last message. A client that takes
//! that position from an ordinary keepalive reports it only with its next status.
//!
//! Test: `test_no_commit_waits_for_the_clients_status_interval` in `tests/harm/test_synchronous_client.py`.

use std::ffi::c_char;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext};

use super::send_queue::{goes_to_socket, put_message};
use crate::pg::encoding::c_bytes;
use crate::pg::value::Timestamp;

const KEEPALIVE: u8 = b'k';

/// Sends the keepalive, if the transaction that ends at `end_lsn` finishes the record being decoded.
///
/// # Safety
/// Only inside a callback of `context`, between two messages.
pub unsafe fn ask_for_reply(context: &LogicalDecodingContext, end_lsn: u64) {
    // SAFETY: the context has its reader.
    let finishes_record = end_lsn == unsafe { (*context.reader).EndRecPtr };
    if finishes_record && goes_to_socket(context) && is_synchronous_standby() {
        let message =
            [&[KEEPALIVE][..], &end_lsn.to_be_bytes(), &Timestamp::now().0.to_be_bytes(), &[1]].concat();
        // SAFETY: this is a walsender, and the guarded closure owns nothing.
        unsafe { pg_guard_ffi_boundary(|| put_message(message.as_ptr().cast(), message.len())) };
    }
}

/// Whether `synchronous_standby_names` lists this walsender's client.
fn is_synchronous_standby() -> bool {
    // SAFETY: they are globals.
    let (setting, is_cascading) = unsafe { (pg_sys::SyncRepConfig, pg_sys::am_cascading_walsender) };
    if setting.is_null() || is_cascading {
        return false;
    }
    // SAFETY: the parsed setting is live.
    let (count, mut next) =
        unsafe { ((*setting).nmembers, (&raw const (*setting).member_names).cast::<c_char>()) };
    (0..count).any(|_| {
        // SAFETY: the setting has that many C strings in a row, and the client's name is one too.
        let (name, client) = unsafe { (c_bytes(next), c_bytes(pg_sys::application_name)) };
        next = next.wrapping_add(name.len() + 1);
        name == b"*" || name.eq_ignore_ascii_case(client)
    })
}
