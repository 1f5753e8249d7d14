//! Makes creating and dropping a slot follow the transaction, which the server's own functions do not.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_void};
use std::panic::AssertUnwindSafe;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid, SubTransactionId, SubXactEvent, XactEvent};
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_guard};
use wal2cdc_core::Error;
use wal2cdc_core::error::Code;

use crate::pg::encoding::{c_string, to_name};
use crate::pg::error::raise;
use crate::pg::{backend, compat};

/// What is to become of a slot when the transaction ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    DropOnAbort,
    DropOnCommit,
    /// Takes back an earlier `DropOnCommit`.
    Keep,
}

struct PendingFate {
    slot: CString,
    fate: Fate,
    made_in: SubTransactionId,
}

thread_local! {
    static PENDING: RefCell<Vec<PendingFate>> = const { RefCell::new(Vec::new()) };
    /// The subtransaction that is making a slot.
    static MAKING_IN: Cell<Option<SubTransactionId>> = const { Cell::new(None) };
    static REGISTERED: Cell<bool> = const { Cell::new(false) };
}

/// Copies a slot, which may be in use, for as long as this process lives. Returns the copy's name.
pub fn copy_temporarily(slot: &str) -> String {
    backend::require_transaction();
    let copy = format!("wal2cdc_peek_{}", std::process::id());
    let names = [slot, &copy].map(|name| to_name(name.as_bytes()));
    let [from, to] = names.each_ref().map(|name| Datum::from(name.data.as_ptr()));
    let function = pg_sys::F_PG_COPY_LOGICAL_REPLICATION_SLOT_NAME_NAME_BOOL.into();
    // SAFETY: the arguments are the function's.
    unsafe { pg_sys::OidFunctionCall3Coll(function, Oid::INVALID, from, to, true.into()) };
    copy
}

/// Makes a slot of this plugin, which a rollback drops again. It waits for the transactions that are writing.
pub fn create(slot: &str, two_phase: bool, failover: bool) {
    backend::require_transaction();
    let names = [slot, "wal2cdc"].map(|name| to_name(name.as_bytes()));
    let [name, plugin] = names.each_ref().map(|name| Datum::from(name.data.as_ptr()));
    let [temporary, two_phase, failover] = [false, two_phase, failover].map(Datum::from);
    let (function, call) =
        (pg_sys::F_PG_CREATE_LOGICAL_REPLICATION_SLOT.into(), pg_sys::OidFunctionCall5Coll);
    // SAFETY: the arguments are the function's; before 17 it does not read the last.
    let create = || unsafe { call(function, Oid::INVALID, name, plugin, temporary, two_phase, failover) };
    follow_transactions();
    MAKING_IN.set(Some(backend::subtransaction_id()));
    // SAFETY: it runs only subtransactions of its own, after which it leaves the transaction's resource owner in place.
    unsafe { backend::keeping_context(create) };
    MAKING_IN.set(None);
    decide(slot, Fate::DropOnAbort);
}

/// The slot that this process holds, or null.
pub(super) fn held() -> *mut pg_sys::ReplicationSlot {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::MyReplicationSlot }
}

/// Releases the slot that this process holds, if any. An earlier error may have left it with one.
pub(super) fn release() {
    if !held().is_null() {
        // SAFETY: there is a slot.
        unsafe { pg_sys::ReplicationSlotRelease() }
    }
}

/// Takes a slot for this process. One that is in use is an error.
pub(super) fn acquire(slot: &CStr) {
    assert!(!backend::has_historic_snapshot(), "a slot is being decoded");
    release();
    // SAFETY: the process holds no slot now.
    unsafe { compat::acquire_slot(slot) }
}

/// Acquires and releases a slot, which the server then does not take for idle. One that is in use is an error.
pub fn touch(slot: &CStr) {
    acquire(slot);
    release();
}

/// Lets the slot that this process holds forget the changes up to this position.
///
/// # Safety
/// The process must hold a slot.
pub(super) unsafe fn confirm_held(lsn: u64) {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::LogicalConfirmReceivedLocation(lsn) };
    // SAFETY: as above.
    unsafe { pg_sys::ReplicationSlotMarkDirty() };
}

/// Confirms a slot without decoding it. False if it is lost, or is past that position. One that is in use is an error.
pub fn confirm(slot: &str, lsn: u64) -> bool {
    acquire(&c_string(slot));
    // SAFETY: the process holds the slot.
    let data = unsafe { (*held()).data };
    let can_follow = data.restart_lsn != 0 && data.confirmed_flush <= lsn;
    if can_follow {
        // SAFETY: the process holds the slot.
        unsafe { confirm_held(lsn) };
    }
    release();
    can_follow
}

/// Notes what is to become of a slot.
pub fn decide(slot: &str, fate: Fate) {
    let slot = c_string(slot);
    if fate == Fate::Keep && !doomed().contains(&slot) {
        return;
    }
    follow_transactions();
    PENDING.with_borrow_mut(|pending| {
        pending.push(PendingFate { slot, fate, made_in: backend::subtransaction_id() })
    });
}

fn follow_transactions() {
    if !REGISTERED.replace(true) {
        // SAFETY: the callback takes no argument, and the library is never unloaded.
        unsafe { pg_sys::RegisterXactCallback(Some(transaction_ends), null_mut()) };
        // SAFETY: as above.
        unsafe { pg_sys::RegisterSubXactCallback(Some(subtransaction_ends), null_mut()) };
    }
}

/// The slots that a commit would drop.
fn doomed() -> Vec<CString> {
    let mut slots = Vec::new();
    PENDING.with_borrow(|pending| {
        for decision in pending.iter().filter(|decision| decision.fate != Fate::DropOnAbort) {
            slots.retain(|slot| *slot != decision.slot);
            slots.extend((decision.fate == Fate::DropOnCommit).then(|| decision.slot.clone()));
        }
    });
    slots
}

/// The pid of the process that holds a slot, or 0. `None` if there is no such slot.
fn holder(slot: &CStr) -> Option<i32> {
    // SAFETY: it takes a C string.
    let found = unsafe { pg_sys::SearchNamedReplicationSlot(slot.as_ptr(), true) };
    // SAFETY: slots lie in shared memory for good, and the pid is read in one piece.
    (!found.is_null()).then(|| unsafe { (&raw const (*found).active_pid).read_volatile() })
}

/// Fails the commit if a client has taken the slot meanwhile: it would go on without the feed's options.
fn prepare_to_drop(slot: &CStr) {
    // A crash must not undo the commit once the slot is gone.
    // SAFETY: it only sets a flag.
    unsafe { pg_sys::ForceSyncCommit() };
    if let Some(holder) = holder(slot).filter(|&pid| pid != 0) {
        let message = format!("replication slot {slot:?} is active for PID {holder}");
        raise(&Error::new(Code::InUse, message, "Stop the client that reads it, then try again."))
    }
}

/// Drops a slot after the transaction's outcome is settled. That must not fail, so an error becomes a warning.
fn drop_after(outcome: &str, slot: &CStr) {
    // SAFETY: it only reads a global.
    let held_interrupts = unsafe { pg_sys::InterruptHoldoffCount };
    PgTryBuilder::new(AssertUnwindSafe(|| {
        release();
        if holder(slot).is_some() {
            // SAFETY: the process holds no slot.
            unsafe { pg_sys::ReplicationSlotDrop(slot.as_ptr(), true) };
        }
    }))
    .catch_others(|_| {
        // SAFETY: raising an error resets this count, which the end of a transaction relies on.
        unsafe { pg_sys::InterruptHoldoffCount = held_interrupts };
        pgrx::warning!(
            "replication slot {slot:?} outlives the {outcome}; drop it with pg_drop_replication_slot()"
        );
    })
    .execute();
}

/// Undoes the decisions of an aborted subtransaction and its children, whose ids are those from `first` on.
fn abort_from(first: SubTransactionId) {
    // Releasing an unfinished slot drops it. The server does not do that for an error that a function catches.
    if MAKING_IN.get().is_some_and(|making_in| making_in >= first) {
        MAKING_IN.set(None);
        release();
    }
    let undone: Vec<_> = PENDING
        .with_borrow_mut(|pending| pending.extract_if(.., |decision| decision.made_in >= first).collect());
    for decision in undone.iter().filter(|decision| decision.fate == Fate::DropOnAbort) {
        drop_after("rollback", &decision.slot);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn transaction_ends(event: XactEvent::Type, _argument: *mut c_void) {
    match event {
        XactEvent::XACT_EVENT_PRE_COMMIT => doomed().iter().for_each(|slot| prepare_to_drop(slot)),
        // Not before: a serializable transaction can still fail after the last callback that precedes its commit.
        XactEvent::XACT_EVENT_COMMIT => {
            let slots = doomed();
            PENDING.with_borrow_mut(Vec::clear);
            slots.iter().for_each(|slot| drop_after("commit", slot));
        }
        XactEvent::XACT_EVENT_ABORT => abort_from(0),
        XactEvent::XACT_EVENT_PRE_PREPARE if !PENDING.with_borrow(Vec::is_empty) => {
            pgrx::ereport!(
                ERROR,
                PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                "cannot PREPARE a transaction that has created or dropped a slot of wal2cdc"
            );
        }
        _ => {}
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn subtransaction_ends(
    event: SubXactEvent::Type,
    id: SubTransactionId,
    _parent: SubTransactionId,
    _argument: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        abort_from(id);
    }
}
