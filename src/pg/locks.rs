//! The server's heavyweight locks. One that is not released lasts until the transaction ends.

use std::time::Duration;

use pgrx::pg_sys;

use super::{backend, compat, memory};

/// What `pg_locks` shows as `objsubid`. The advisory locks of SQL have 1 or 2 there.
const PRIVATE_LOCKS: u16 = 0xCDC;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    AccessShare = pg_sys::AccessShareLock,
    RowShare = pg_sys::RowShareLock,
    RowExclusive = pg_sys::RowExclusiveLock,
    ShareUpdateExclusive = pg_sys::ShareUpdateExclusiveLock,
    Share = pg_sys::ShareLock,
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock,
    Exclusive = pg_sys::ExclusiveLock,
    AccessExclusive = pg_sys::AccessExclusiveLock,
}

/// Another session's open transaction.
#[derive(Clone, Copy)]
pub struct OpenTransaction(pg_sys::VirtualTransactionId);

impl PartialEq for OpenTransaction {
    fn eq(&self, other: &Self) -> bool {
        compat::transaction_key(&self.0) == compat::transaction_key(&other.0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lock {
    Table(u32, Mode),
    /// An exclusive advisory lock of this database that no SQL can take.
    Private(u32),
    /// Granted when the transaction has ended. Nothing is held afterwards.
    EndOf(OpenTransaction),
    /// The same for a transaction that has written, by its id.
    EndOfWriter(u32),
}

fn tag(kind: pg_sys::LockTagType::Type, method: u32, fields: (u32, u32, u32, u16)) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        locktag_field1: fields.0,
        locktag_field2: fields.1,
        locktag_field3: fields.2,
        locktag_field4: fields.3,
        locktag_type: kind as u8,
        locktag_lockmethodid: method as u8,
    }
}

fn private_tag(number: u32) -> pg_sys::LOCKTAG {
    let fields = (backend::database(), 0, number, PRIVATE_LOCKS);
    tag(pg_sys::LockTagType::LOCKTAG_ADVISORY, pg_sys::USER_LOCKMETHOD, fields)
}

/// What DROP DATABASE, a rename and a copy lock before they look for the database's sessions.
pub(super) fn database_tag(database: u32) -> pg_sys::LOCKTAG {
    let fields = (0, pg_sys::DatabaseRelationId.into(), database, 0);
    tag(pg_sys::LockTagType::LOCKTAG_OBJECT, pg_sys::DEFAULT_LOCKMETHOD, fields)
}

/// Runs `work` with the transaction as the locks' owner. A lock can be released only by its owner, and a subtransaction
/// that commits hands its locks to the transaction, not to the running query.
fn for_transaction<T>(work: impl FnOnce() -> T) -> T {
    backend::require_transaction();
    let query = backend::resource_owner();
    // SAFETY: the transaction's owner is live. After an error the abort sets the current one.
    unsafe { pg_sys::CurrentResourceOwner = pg_sys::CurTransactionResourceOwner };
    let result = work();
    // SAFETY: taking or releasing a lock does not end the query.
    unsafe { pg_sys::CurrentResourceOwner = query };
    result
}

/// Takes a lock by its tag. A lock `for_session` outlasts the transaction, and needs none.
pub(super) fn acquire_tag(tag: &pg_sys::LOCKTAG, mode: Mode, for_session: bool, wait: bool) -> bool {
    // SAFETY: any tag can be locked.
    let outcome = unsafe { pg_sys::LockAcquire(tag, mode as _, for_session, !wait) };
    outcome != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
}

fn release_tag(tag: &pg_sys::LOCKTAG, mode: Mode) -> bool {
    // SAFETY: releasing a lock that is not held is a warning.
    unsafe { pg_sys::LockRelease(tag, mode as _, false) }
}

impl Lock {
    /// Takes the lock if that needs no waiting.
    pub fn try_acquire(self) -> bool {
        self.request(false)
    }

    /// Takes the lock, and waits in its queue for that.
    pub fn acquire(self) {
        self.request(true);
    }

    fn request(self, wait: bool) -> bool {
        for_transaction(|| match self {
            Self::Table(table, mode) if wait => {
                // SAFETY: any oid can be locked.
                unsafe { pg_sys::LockRelationOid(table.into(), mode as _) };
                true
            }
            // SAFETY: any oid can be locked.
            Self::Table(table, mode) => unsafe {
                pg_sys::ConditionalLockRelationOid(table.into(), mode as _)
            },
            Self::Private(number) => acquire_tag(&private_tag(number), Mode::Exclusive, false, wait),
            // SAFETY: the server has given that id.
            Self::EndOf(transaction) => unsafe { pg_sys::VirtualXactLock(transaction.0, wait) },
            Self::EndOfWriter(xid) => {
                let tag =
                    tag(pg_sys::LockTagType::LOCKTAG_TRANSACTION, pg_sys::DEFAULT_LOCKMETHOD, (xid, 0, 0, 0));
                acquire_tag(&tag, Mode::Share, false, wait) && release_tag(&tag, Mode::Share)
            }
        })
    }

    /// Gives the lock back. Only the subtransaction that holds it can.
    pub fn release(self) {
        for_transaction(|| match self {
            // SAFETY: releasing a lock that is not held is a warning.
            Self::Table(table, mode) => unsafe { pg_sys::UnlockRelationOid(table.into(), mode as _) },
            Self::Private(number) => _ = release_tag(&private_tag(number), Mode::Exclusive),
            Self::EndOf(_) | Self::EndOfWriter(_) => {}
        })
    }
}

/// The other transactions whose locks on a table conflict with this mode.
pub fn holders(table: u32, mode: Mode) -> Vec<OpenTransaction> {
    let fields = (backend::database(), table, 0, 0);
    let tag = tag(pg_sys::LockTagType::LOCKTAG_RELATION, pg_sys::DEFAULT_LOCKMETHOD, fields);
    memory::scope(|| {
        let mut count = 0;
        // SAFETY: the tag is complete.
        let holders = unsafe { pg_sys::GetLockConflicts(&raw const tag, mode as _, &raw mut count) };
        // SAFETY: the array has `count` entries, which are copied before its memory goes.
        unsafe { memory::slice(holders, count as usize) }.iter().copied().map(OpenTransaction).collect()
    })
}

/// The session's `lock_timeout`, if it has one.
pub fn lock_timeout() -> Option<Duration> {
    // SAFETY: it only reads a setting.
    Some(Duration::from_millis(unsafe { pg_sys::LockTimeout } as u64)).filter(|limit| !limit.is_zero())
}
