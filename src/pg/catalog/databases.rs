//! The cluster's databases, which a process can list without being connected to one.

use pgrx::pg_sys::FormData_pg_database;

use super::rows::{Index, View, with_cached};
use crate::pg::{backend, encoding};

/// The connection limit that marks a database whose DROP was interrupted.
const HALF_DROPPED: i32 = -2;

/// The oids of those that take connections. Needs a transaction.
pub fn open() -> Vec<u32> {
    View::Latest.collect(Index::NONE, &[], |database: &FormData_pg_database, _| {
        (database.datallowconn && database.datconnlimit != HALF_DROPPED).then(|| database.oid.into())
    })
}

/// This database's name. It is stored in the encoding of the database that it was made from, which is mostly UTF-8.
pub fn current_name() -> String {
    let name = with_cached(backend::database(), |database: &FormData_pg_database| database.datname);
    let name = name.as_ref().map_or(&[][..], encoding::name_bytes);
    str::from_utf8(name).map_or_else(|_| encoding::to_string(name), str::to_owned)
}
