//! What a role may read.

use pgrx::pg_sys::{self, AclResult, Oid};

use super::class::Class;
use super::relation::Relation;
use crate::pg::{backend, compat};

const SELECT: pg_sys::AclMode = pg_sys::ACL_SELECT as _;

pub fn has_replication(role: u32) -> bool {
    backend::require_transaction();
    // SAFETY: it only reads the catalogs.
    unsafe { pg_sys::has_rolreplication(role.into()) }
}

/// Whether the role has USAGE on the table's schema.
pub fn may_use_schema_of(table: u32, role: u32) -> bool {
    let schema = Class::of(table).map_or(0, |class| class.schema());
    compat::may_use_schema(schema.into(), role.into())
}

/// Whether the role has SELECT on the whole table.
pub fn may_select(table: u32, role: u32) -> bool {
    backend::require_transaction();
    // SAFETY: it only reads the catalogs.
    AclResult::ACLCHECK_OK == unsafe { pg_sys::pg_class_aclcheck(table.into(), role.into(), SELECT) }
}

/// Whether the role has SELECT on each column of `table` that has the name of one at these positions of `relation`.
pub fn may_select_columns(table: u32, relation: &Relation, positions: &[usize], role: u32) -> bool {
    let (attributes, table, role) = (relation.attributes(), Oid::from(table), Oid::from(role));
    positions.iter().all(|&position| {
        // SAFETY: it takes a C string.
        let number = unsafe { pg_sys::get_attnum(table, attributes[position].attname.data.as_ptr()) };
        // SAFETY: it only reads the catalogs.
        AclResult::ACLCHECK_OK == unsafe { pg_sys::pg_attribute_aclcheck(table, number, role, SELECT) }
    })
}

/// Whether a policy decides which of the table's rows the role sees.
pub fn has_row_security(table: u32, role: u32) -> bool {
    backend::require_transaction();
    // SAFETY: it only reads the catalogs, and passes over a table that is gone.
    let outcome = unsafe { pg_sys::check_enable_rls(table.into(), role.into(), true) };
    outcome == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
}
