//! Snapshots: which rows a read sees.

use std::ffi::c_int;

use pgrx::pg_sys;

use super::backend;
use super::resource::Owned;

/// A registered snapshot, which can be kept from one call of a function to the next.
pub struct Snapshot(Owned<pg_sys::Snapshot>);

impl Snapshot {
    /// The running query's view of the data.
    pub fn of_query() -> Self {
        // SAFETY: the active snapshot is live.
        unsafe { Self::register(active()) }
    }

    /// The view that look-ups in the catalogs have now.
    pub(super) fn of_catalog() -> Self {
        backend::require_transaction();
        // SAFETY: the snapshot is registered before anything can replace it.
        unsafe { Self::register(pg_sys::GetCatalogSnapshot(pg_sys::RelationRelationId)) }
    }

    /// The same view, to be released on its own.
    pub(super) fn share(&self) -> Self {
        // SAFETY: it is registered.
        unsafe { Self::register(self.as_ptr()) }
    }

    /// # Safety
    /// `snapshot` must be live.
    unsafe fn register(snapshot: pg_sys::Snapshot) -> Self {
        // SAFETY: the caller's promise.
        Self(Owned::acquire(|| unsafe { pg_sys::RegisterSnapshot(snapshot) }))
    }

    pub(super) fn as_ptr(&self) -> pg_sys::Snapshot {
        self.0.get()
    }

    /// Gives the snapshot back. After an error the abort does this.
    pub fn release(self) {
        // SAFETY: it is registered, and is not used again.
        unsafe { pg_sys::UnregisterSnapshot(self.as_ptr()) }
    }

    /// The first transaction that it cannot see.
    pub fn next_xid(&self) -> u32 {
        // SAFETY: it is registered.
        unsafe { (*self.as_ptr()).xmax }.into()
    }
}

/// The snapshot of the running query. Raises an error if there is none.
pub(super) fn active() -> pg_sys::Snapshot {
    // SAFETY: the second runs only if there is a snapshot.
    unsafe { pg_sys::ActiveSnapshotSet().then(|| pg_sys::GetActiveSnapshot()) }
        .expect("wal2cdc needs a snapshot here")
}

/// Which snapshot [`with_active`] takes.
pub(super) enum Take {
    /// The one that the isolation level gives a new query.
    Transaction,
    /// All that is committed now, and the transaction's own work.
    Latest,
}

/// Runs `work` with a new active snapshot. After an error the abort drops it.
pub(super) fn with_active<T>(take: Take, work: impl FnOnce() -> T) -> T {
    push(take);
    let result = work();
    pop();
    result
}

fn push(take: Take) {
    backend::require_transaction();
    let snapshot = match take {
        // SAFETY: there is a transaction.
        Take::Transaction => unsafe { pg_sys::GetTransactionSnapshot() },
        Take::Latest => {
            // SAFETY: there is a transaction.
            unsafe { pg_sys::CommandCounterIncrement() };
            // SAFETY: there is a transaction.
            unsafe { pg_sys::GetLatestSnapshot() }
        }
    };
    // SAFETY: the snapshot has just been taken.
    unsafe { pg_sys::PushActiveSnapshot(snapshot) };
}

fn pop() {
    active();
    // SAFETY: there is an active snapshot.
    unsafe { pg_sys::PopActiveSnapshot() };
}

/// Whether the transaction keeps its first snapshot, as it does above READ COMMITTED.
pub fn is_kept_by_transaction() -> bool {
    // SAFETY: it only reads a global.
    pg_sys::XACT_REPEATABLE_READ as c_int <= unsafe { pg_sys::XactIsoLevel }
}
