//! Relations by name, and their names as SQL has them.

use pgrx::pg_sys::{self, FormData_pg_class};
use wal2cdc_core::model::TableName;

use super::class::Class;
use super::rows::{Index, View};
use crate::pg::encoding::{self, c_bytes, from_utf8};
use crate::pg::{backend, datum};

/// The relation that has these names, which are in the database's encoding.
pub(super) fn find(schema: &[u8], table: &[u8]) -> Option<u32> {
    backend::require_transaction();
    if schema.len().max(table.len()) >= pg_sys::NAMEDATALEN as usize {
        return None;
    }
    let (schema, table) = (encoding::c_string(schema), encoding::c_string(table));
    // SAFETY: they take C strings, and give no oid where there is no such name.
    let found = unsafe {
        pg_sys::get_relname_relid(table.as_ptr(), pg_sys::get_namespace_oid(schema.as_ptr(), true))
    };
    Some(found.to_u32()).filter(|&oid| oid != 0)
}

/// The relation that has this name. A character that the database lacks is an error.
pub fn relation_named(name: &TableName) -> Option<u32> {
    find(from_utf8(&name.schema).to_bytes(), from_utf8(&name.table).to_bytes())
}

/// Whether a relation has this name, in any letter case. A name that is spelled otherwise costs a scan of them all.
pub fn has_table(wanted: &TableName) -> bool {
    let lower = TableName { schema: wanted.schema.to_lowercase(), table: wanted.table.to_lowercase() };
    // ASCII is the same in every encoding.
    let has_exactly =
        |name: &TableName| name.schema.is_ascii() && name.table.is_ascii() && relation_named(name).is_some();
    has_exactly(wanted) || has_exactly(&lower) || has_in_any_case(&lower)
}

fn has_in_any_case(lower: &TableName) -> bool {
    let mut found = false;
    View::Latest.scan(Index::NONE, &[], |class: &FormData_pg_class, _| {
        found = found
            || encoding::name(&class.relname).to_lowercase() == lower.table
                && Class(*class).name().schema.to_lowercase() == lower.schema;
    });
    found
}

/// A table's name, without a lock. `None` if it is gone.
pub fn table_name(table: u32) -> Option<TableName> {
    Class::of(table).map(|class| class.name())
}

/// A table's qualified name as SQL needs it, in the database's encoding. `None` if it is gone.
pub fn quoted_name(table: u32) -> Option<Vec<u8>> {
    let class = Class::of(table)?;
    let (schema, table) = (class.schema_name().data, class.0.relname.data);
    // SAFETY: it takes two C strings, and returns one.
    Some(unsafe { c_bytes(pg_sys::quote_qualified_identifier(schema.as_ptr(), table.as_ptr())) }.to_vec())
}

/// A table's name as a cast from regclass shows it.
pub fn shown_name(table: u32) -> String {
    backend::require_transaction();
    // SAFETY: the function takes any oid, and its text is copied at once.
    encoding::to_string(unsafe { datum::output(pg_sys::F_REGCLASSOUT, table.into()) })
}
