//! Makes the cursors that are running the present call fail if its work is rolled back.
//!
//! Majors: all.
//!
//! Reason: a cursor from before a savepoint survives the rollback to it, with the rows that a function has made since.
//! It would give events that count as unread.
//!
//! Test: `test_a_cursor_does_not_keep_the_events_of_a_pull_that_was_rolled_back` in `tests/harm/test_decoder.py`.

use std::ffi::CStr;

use pgrx::PgSubXactCallbackEvent::AbortSub;
use pgrx::pg_sys::{self, PortalData, PortalStatus};

use crate::pg::fmgr::spi;
use crate::pg::{backend, encoding};

/// The subtransaction and the time in which a cursor was opened, which tell it from a later one of its name.
type Opening = (pg_sys::SubTransactionId, pg_sys::TimestampTz);

/// Watches the present subtransaction, if there is one.
pub fn fail_on_rollback() {
    if !backend::is_in_subtransaction() {
        return;
    }
    let made_in = backend::subtransaction_id();
    for name in
        spi::query("SELECT name FROM pg_cursors", &[], |row| encoding::c_string(row.value::<Vec<u8>>(0)))
    {
        let is_running = |portal: &PortalData| {
            portal.status == PortalStatus::PORTAL_ACTIVE && portal.createSubid != made_in
        };
        if let Some((_, portal)) = find(&name).filter(|(_, portal)| is_running(portal)) {
            let opening = (portal.createSubid, portal.creation_time);
            pgrx::register_subxact_callback(AbortSub, move |aborted, _| {
                // Subtransactions are numbered as they begin, so an earlier one that was still open is a parent.
                if aborted <= made_in {
                    fail(&name, opening);
                }
            });
        }
    }
}

/// A cursor, and a copy of its state.
fn find(name: &CStr) -> Option<(pg_sys::Portal, PortalData)> {
    // SAFETY: it takes a C string.
    let portal = unsafe { pg_sys::GetPortalByName(name.as_ptr()) };
    // SAFETY: it has given a live portal or null.
    Some((portal, *unsafe { portal.as_ref() }?))
}

/// Does what the server does to a cursor that raised the error. Only while a subtransaction is being aborted.
fn fail(name: &CStr, opening: Opening) {
    let Some((portal, state)) = find(name) else { return };
    if state.status == PortalStatus::PORTAL_READY
        && state.createSubid <= opening.0
        && state.creation_time == opening.1
        && !state.resowner.is_null()
    {
        // SAFETY: the portal is not running.
        unsafe { pg_sys::MarkPortalFailed(portal) };
        // SAFETY: the abort goes on to release what the new parent holds.
        unsafe { pg_sys::ResourceOwnerNewParent(state.resowner, pg_sys::CurTransactionResourceOwner) };
        // SAFETY: the portal is still live.
        unsafe { (*portal).resowner = std::ptr::null_mut() };
    }
}
