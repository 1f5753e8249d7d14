//! A table's partitions and children, and their replica identities, as they are now. None of this locks a table.

use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Bitmapset, List, Oid};
use wal2cdc_core::capture::RelationKind;
use wal2cdc_core::history::ReplicaIdentity;

use super::class::Class;
use super::relation::Relation;
use crate::pg::compat;
use crate::pg::nodes::oids;

unsafe extern "C-unwind" {
    fn get_partition_ancestors(partition: Oid) -> *mut List;
    fn find_all_inheritors(parent: Oid, lock: pg_sys::LOCKMODE, parents: *mut *mut List) -> *mut List;
    fn get_primary_key_attnos(table: Oid, may_be_deferrable: bool, constraint: *mut Oid) -> *mut Bitmapset;
}

/// The partitioned tables above a partition, the root last.
pub(super) fn partitioned_above(class: &Class) -> Vec<u32> {
    if !class.is_partition() {
        return Vec::new();
    }
    // SAFETY: the closure is one call into C, which returns a list of oids.
    unsafe { oids(pg_guard_ffi_boundary(|| get_partition_ancestors(class.0.oid))) }
}

/// The table and all its partitions or children, parents first. Empty if it is gone.
pub fn tree(root: u32) -> Vec<u32> {
    let Some(Class(class)) = Class::of(root) else { return Vec::new() };
    if !class.relhassubclass {
        return vec![root];
    }
    // SAFETY: the closure is one call into C, which returns a list of oids.
    unsafe { oids(pg_guard_ffi_boundary(|| find_all_inheritors(class.oid, pg_sys::NoLock as _, null_mut()))) }
}

/// The tables that a locked one is a partition or a child of.
pub fn ancestors(table: u32) -> Vec<u32> {
    Relation::with_open(table, |relation| relation.all_ancestors()).unwrap_or_default()
}

pub fn is_partition(table: u32) -> bool {
    Class::of(table).is_some_and(|class| class.is_partition())
}

pub fn is_partitioned(table: u32) -> bool {
    Class::of(table).is_some_and(|class| class.kind() == RelationKind::Partitioned)
}

pub fn owner(table: u32) -> Option<u32> {
    Class::of(table).map(|class| class.owner())
}

/// A table's replica identity. `None` for a foreign table, and for one that is gone.
pub fn replica_identity(table: u32) -> Option<ReplicaIdentity> {
    let is_table = |class: &Class| matches!(class.kind(), RelationKind::Table | RelationKind::Partitioned);
    let Class(class) = Class::of(table).filter(is_table)?;
    let mut key = Oid::INVALID;
    // SAFETY: it only reads the catalogs, and gives no constraint where there is none.
    unsafe { pg_guard_ffi_boundary(|| get_primary_key_attnos(class.oid, false, &raw mut key)) };
    let has_primary_key = key != Oid::INVALID;
    // SAFETY: they only read the catalogs.
    let key_is_chosen = || unsafe { pg_sys::get_index_isreplident(pg_sys::get_constraint_index(key)) };
    Some(match class.relreplident as u8 {
        pg_sys::REPLICA_IDENTITY_FULL => ReplicaIdentity::Full,
        pg_sys::REPLICA_IDENTITY_DEFAULT if has_primary_key => ReplicaIdentity::PrimaryKey,
        pg_sys::REPLICA_IDENTITY_INDEX if has_primary_key && key_is_chosen() => ReplicaIdentity::PrimaryKey,
        _ => ReplicaIdentity::Other { has_primary_key },
    })
}

/// Whether ALTER TABLE would neither wait nor fail: this transaction has the table to itself and is not using it.
pub fn can_alter_at_once(table: u32) -> bool {
    let test = |relation: &Relation| {
        let exclusive = pg_sys::AccessExclusiveLock as _;
        // SAFETY: the relation is open.
        let is_locked = unsafe { pg_sys::CheckRelationLockedByMe(relation.as_ptr(), exclusive, false) };
        // SAFETY: it only reads the queue of triggers.
        let has_triggers = unsafe { pg_sys::AfterTriggerPendingOnRel(table.into()) };
        // The one use of the relation is this one.
        is_locked && relation.data().rd_refcnt == 1 && !has_triggers
    };
    Relation::with_open(table, test) == Some(true)
}

/// Whether this transaction has truncated or rewritten a table that it has locked.
pub fn has_new_storage(table: u32) -> bool {
    Relation::with_open(table, |relation| compat::has_new_storage(relation.data())) == Some(true)
}
