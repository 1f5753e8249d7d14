//! Notice of catalog changes.
//!
//! The server's callbacks cannot be removed, outlive a read, and may fire in the middle of a row. So they are
//! registered once for each process and only take notes, which the plan cache collects before its next look-up.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier as Cache};
use rustc_hash::{FxBuildHasher, FxHashSet};
use wal2cdc_core::model::TableName;

use super::relation::Relation;
use super::{enums, publication};
use crate::pg::nodes::StoredExpression;
use crate::pg::{backend, encoding};

/// With more notes than this, or with nobody to collect them, everything counts as changed.
const MAX_NOTES: usize = 50_000;

/// Something in the catalog that a plan was made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dependency {
    Relation(u32),
    /// A row of a system cache, by its hash.
    Row(c_int, u32),
    /// Any row of a system cache.
    Cache(c_int),
    /// What a partition takes from a partitioned table above it.
    Ancestor(u32),
    /// The labels of an enum.
    Enum(u32),
    Everything,
}

/// What the catalog holds for a dependency whose notes come also when it has not changed.
#[derive(PartialEq, Eq)]
pub enum Version {
    /// Its columns' names are in order, and its defaults go by column number.
    Ancestor {
        name: TableName,
        columns: Vec<String>,
        defaults: Vec<(i16, StoredExpression)>,
    },
    Enum(enums::LabelList),
}

impl Dependency {
    /// The row that has this oid in one of the caches that are watched.
    pub(super) fn row(cache: Cache::Type, oid: u32) -> Self {
        Self::row_by(cache, [oid, 0])
    }

    pub(super) fn row_by(cache: Cache::Type, keys: [u32; 2]) -> Self {
        assert!(watched_caches().any(|watched| watched == cache));
        backend::require_transaction();
        let (cache, [first, second], unused) = (cache as c_int, keys.map(Datum::from), Datum::null());
        // SAFETY: those caches have one or two keys, which are oids.
        Self::Row(cache, unsafe { pg_sys::GetSysCacheHashValue(cache, first, second, unused, unused) })
    }

    /// The note that tells of a change to it.
    pub fn note(self) -> Self {
        match self {
            Self::Ancestor(oid) => Self::Relation(oid),
            // The note of a new label does not say which enum has it.
            Self::Enum(_) => Self::Cache(Cache::ENUMOID as c_int),
            _ => self,
        }
    }

    /// Reads its present version. `None` if it is gone, or if each of its notes means a change.
    pub fn version(self) -> Option<Version> {
        match self {
            Self::Ancestor(oid) => Relation::with_open(oid, |table| Version::Ancestor {
                name: table.name(&mut Vec::new()),
                columns: table
                    .attributes()
                    .iter()
                    .map(|attribute| encoding::name(&attribute.attname))
                    .collect(),
                defaults: table.defaults(),
            }),
            Self::Enum(oid) => Some(Version::Enum(enums::label_list(oid.into()))),
            _ => None,
        }
    }
}

fn watched_caches() -> impl Iterator<Item = Cache::Type> {
    [Cache::NAMESPACEOID, Cache::TYPEOID, Cache::ENUMOID].into_iter().chain(publication::caches())
}

thread_local! {
    static REGISTERED: Cell<bool> = const { Cell::new(false) };
    static HAS_NOTES: Cell<bool> = const { Cell::new(false) };
    static NOTES: RefCell<FxHashSet<Dependency>> = const { RefCell::new(FxHashSet::with_hasher(FxBuildHasher)) };
}

fn note(changed: Dependency) {
    HAS_NOTES.set(true);
    NOTES.with_borrow_mut(|notes| {
        if notes.len() >= MAX_NOTES {
            notes.clear();
            notes.insert(Dependency::Everything);
        }
        notes.insert(changed);
    });
}

extern "C-unwind" fn relation_changed(_: Datum, oid: Oid) {
    note(if oid == pg_sys::InvalidOid { Dependency::Everything } else { Dependency::Relation(oid.into()) });
}

extern "C-unwind" fn row_changed(_: Datum, cache: c_int, hash: u32) {
    note(if hash == 0 { Dependency::Everything } else { Dependency::Row(cache, hash) });
}

/// Starts taking notes, and drops those from before.
pub fn watch() {
    if !REGISTERED.replace(true) {
        // SAFETY: the callback is static, and calls nothing of the server's.
        unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::null()) };
        for cache in watched_caches() {
            // SAFETY: as above.
            unsafe {
                pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(row_changed), Datum::null())
            };
        }
    }
    collect();
}

/// What has changed since the last call.
#[inline]
pub fn collect() -> Option<FxHashSet<Dependency>> {
    HAS_NOTES.replace(false).then(|| NOTES.take())
}
