//! Keeps the relation cache right when PostgreSQL's slot functions decode in a user's backend.
//!
//! Majors: all.
//!
//! Reason: those functions reset the cache before and after the read, so that decoding builds its entries from the
//! historic catalog and the caller builds them again from the present one. Two kinds of entry escape that:
//!
//! - One that the caller has open is rebuilt at once, and so keeps its present columns. Old rows would be misread.
//! - One that has a new file in the caller's transaction, as after TRUNCATE, is skipped by both resets. If the read
//!   rebuilds it, the caller then writes to the old file, which the commit deletes.
//!
//! The caller holds a lock on every such relation. So the locked ones are invalidated when the replay begins, and
//! again when the read ends.
//!
//! Test: `test_rows_are_read_as_they_were_whatever_the_caller_holds` in `tests/harm/test_slot_functions.py`.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};

use crate::pg::{backend, memory, worker};

thread_local! {
    static REGISTERED: Cell<bool> = const { Cell::new(false) };
    /// The relations to rebuild from the present catalog when the read ends.
    static TO_RESTORE: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

/// The relations that the caller of one read has locked.
pub struct CallersRelations {
    /// Whether they are still to be rebuilt from the historic catalog.
    are_present: Cell<bool>,
}

impl CallersRelations {
    /// A read `over_replication`, or in one of our own workers, has no caller whose relations could be in the way.
    /// Other extensions' workers, such as a job scheduler's, run users' SQL.
    pub fn new(over_replication: bool) -> Self {
        Self { are_present: Cell::new(!over_replication && !worker::is_ours()) }
    }

    /// Gives the relations their historic definitions, the first time that it is called. From then on the replayed
    /// invalidations keep them in step.
    ///
    /// It belongs in a callback that starts a run of changes. Any later is too late: the server takes a row with TOAST
    /// values apart before it calls the plugin.
    #[inline]
    pub fn enter_history(&self) {
        if self.are_present.replace(false) {
            rebuild_from_history()
        }
    }
}

#[cold]
fn rebuild_from_history() {
    backend::require_transaction();
    let mut locked = locked_relations();
    // A transaction without an id has given no relation a new file.
    if backend::has_xid() {
        if !REGISTERED.replace(true) {
            // SAFETY: the callback is static.
            unsafe {
                pg_sys::CacheRegisterSyscacheCallback(Cache::RELOID as c_int, Some(restore), Datum::null())
            };
        }
        TO_RESTORE.set(locked.clone());
    }
    locked.retain(|&oid| oid >= pg_sys::FirstNormalObjectId);
    if !locked.is_empty() {
        // The first reset left present rows in these caches, when it rebuilt what is open.
        // SAFETY: they may be emptied at any time.
        unsafe { pg_sys::ResetCatalogCaches() };
    }
    for relation in locked {
        // SAFETY: it only reads the catalogs.
        let kind = unsafe { pg_sys::get_rel_relkind(relation.into()) } as u8;
        // One that does not exist yet is invalidated when its creation is replayed. Decoding opens no index.
        if ![0, pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&kind) {
            invalidate(relation);
        }
    }
}

fn invalidate(relation: u32) {
    // SAFETY: any look-up in the catalogs may do the same, so those who hold a relation allow for its being rebuilt.
    unsafe { pg_sys::RelationCacheInvalidateEntry(relation.into()) }
}

/// The relations of this database on which this backend has a lock.
fn locked_relations() -> Vec<u32> {
    let is_ours = |lock: &&pg_sys::LockInstanceData| {
        lock.pid == backend::pid()
            && u32::from(lock.locktag.locktag_type) == pg_sys::LockTagType::LOCKTAG_RELATION
            && lock.locktag.locktag_field1 == backend::database()
    };
    let mut relations: Vec<_> = memory::scope(|| {
        // SAFETY: the server returns a copy of its lock table, in the current memory context.
        let table = unsafe { &*pg_sys::GetLockStatusData() };
        // SAFETY: it has that many items.
        let locks = unsafe { memory::slice(table.locks, table.nelements as usize) };
        locks.iter().filter(is_ours).map(|lock| lock.locktag.locktag_field2).collect()
    });
    relations.sort_unstable();
    relations.dedup();
    relations
}

/// Completes the reset that ends a read, by rebuilding the entries that it skips.
///
/// The reset is the only hook that comes after an error too, and before a query that has caught the error goes on
/// with its open relations. The server has just rebuilt other entries in the same state, so the catalog can be read.
#[pg_guard]
unsafe extern "C-unwind" fn restore(_argument: Datum, _cache: c_int, hash: u32) {
    if hash == 0 && !backend::has_historic_snapshot() && backend::is_in_transaction() {
        // A cancel must not leave the work half done.
        // SAFETY: this is `HOLD_INTERRUPTS`. An error resets the count.
        unsafe { pg_sys::InterruptHoldoffCount += 1 };
        TO_RESTORE.take().into_iter().for_each(invalidate);
        // SAFETY: this is `RESUME_INTERRUPTS`.
        unsafe { pg_sys::InterruptHoldoffCount -= 1 };
    }
}
