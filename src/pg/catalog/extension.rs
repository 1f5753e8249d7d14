//! The extension in this database, and direct scans of its tables.
//!
//! A scan needs no privilege and takes no transaction id, so the plugin can use it.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use super::names;
use super::rows::View;
use crate::pg::backend;
pub use crate::pg::tuple::Row;

const NAME: &CStr = c"wal2cdc";

fn oid() -> Option<Oid> {
    backend::require_transaction();
    // SAFETY: it takes a C string.
    Some(unsafe { pg_sys::get_extension_oid(NAME.as_ptr(), true) }).filter(|&oid| oid != Oid::INVALID)
}

/// Whether this database has the extension. Without it, the schema of that name could be anybody's.
pub fn is_installed() -> bool {
    oid().is_some()
}

/// Which rows a scan sees, whatever the isolation level.
#[derive(Clone, Copy)]
pub enum Visibility {
    Committed,
    /// Also those of transactions that are running or prepared.
    AlsoUncommitted,
}

/// What `read` makes of the rows of one of the extension's tables. Nothing if it has no such table.
pub fn scan<T>(table: &CStr, rows: Visibility, mut read: impl FnMut(&Row) -> Option<T>) -> Vec<T> {
    // SAFETY: it only reads the catalogs.
    let extension_of =
        |table: u32| unsafe { pg_sys::getExtensionOfObject(pg_sys::RelationRelationId, table.into()) };
    let view = match rows {
        Visibility::Committed => View::Latest,
        Visibility::AlsoUncommitted => View::Uncommitted,
    };
    let (table, mut found) = (names::find(NAME.to_bytes(), table.to_bytes()), Vec::new());
    // Any user could make a table of that name.
    if let Some(table) = table.filter(|&table| Some(extension_of(table)) == oid()) {
        view.scan_table(table.into(), 0, &[], |row| found.extend(read(&row)));
    }
    found
}
