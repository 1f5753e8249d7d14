//! Typed rows of the catalogs, from the server's caches or from a scan.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, NameData, Oid, SysCacheIdentifier as Cache};

use crate::pg::backend;
use crate::pg::datum::FromSql;
use crate::pg::memory::slice;
use crate::pg::snapshot::Snapshot;
use crate::pg::tuple::{Descriptor, Row};

const LOCK: pg_sys::LOCKMODE = pg_sys::AccessShareLock as _;

/// The fixed part of a catalog's rows.
///
/// # Safety
/// Each row of `CATALOG` must start with a `Self`.
pub(super) unsafe trait CatalogRow {
    const CATALOG: Oid;
}

/// A row that the server caches by its oid.
///
/// # Safety
/// `CACHE` must be a cache of that catalog, with an oid as its only key.
pub(super) unsafe trait CachedRow: CatalogRow {
    const CACHE: Cache::Type;
}

/// Pairs structs with their catalogs and caches. The oids, unlike columns' numbers, are the same in every major.
macro_rules! catalogs {
    ($($row:ty: $catalog:expr $(, $cache:ident)?;)*) => {$(
        // SAFETY: the struct is the catalog's own, or repeats its first columns.
        unsafe impl CatalogRow for $row {
            const CATALOG: Oid = $catalog;
        }
        $(
            // SAFETY: the cache is that catalog's, by oid.
            unsafe impl CachedRow for $row {
                const CACHE: Cache::Type = Cache::$cache;
            }
        )?
    )*};
}

catalogs! {
    pg_sys::FormData_pg_attribute: pg_sys::AttributeRelationId;
    pg_sys::FormData_pg_class: pg_sys::RelationRelationId, RELOID;
    pg_sys::FormData_pg_database: pg_sys::DatabaseRelationId, DATABASEOID;
    pg_sys::FormData_pg_enum: pg_sys::EnumRelationId;
    pg_sys::FormData_pg_index: pg_sys::IndexRelationId, INDEXRELID;
    pg_sys::FormData_pg_namespace: pg_sys::NamespaceRelationId, NAMESPACEOID;
    pg_sys::FormData_pg_publication: pg_sys::PublicationRelationId;
    pg_sys::FormData_pg_type: pg_sys::TypeRelationId, TYPEOID;
    PgAttrdef: Oid::from_u32(2604);
    PgConstraint: Oid::from_u32(2606);
    PgDepend: Oid::from_u32(2608);
    PgInherits: Oid::from_u32(2611);
    PgPartitionedTable: Oid::from_u32(3350);
    PgRange: Oid::from_u32(3541), RANGETYPE;
    PgPublicationRel: Oid::from_u32(6106);
    PgPublicationNamespace: Oid::from_u32(6237);
}

// The bindings lack these catalogs.

#[repr(C)]
pub(super) struct PgAttrdef {
    oid: u32,
    table: u32,
    pub column: i16,
}

#[repr(C)]
pub(super) struct PgConstraint {
    oid: u32,
    pub name: NameData,
}

/// An object that depends on another, after its catalog.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct PgDepend {
    pub catalog: Oid,
    pub object: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct PgInherits {
    pub child: u32,
    pub parent: u32,
    pub place: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct PgRange {
    range: u32,
    pub subtype: u32,
}

pub(super) struct PgPartitionedTable;
pub(super) struct PgPublicationRel;
pub(super) struct PgPublicationNamespace;

/// Reads the cached row that has this oid.
pub(super) fn with_cached<R: CachedRow, T>(oid: u32, read: impl FnOnce(&R) -> T) -> Option<T> {
    backend::require_transaction();
    // SAFETY: the cache has one key, an oid. The row is pinned until it is released, after an error by the abort.
    let tuple = unsafe { pg_sys::SearchSysCache1(R::CACHE as c_int, oid.into()).as_mut() }?;
    // SAFETY: it is a row of that catalog.
    let result = read(unsafe { &*pg_sys::heap_tuple_get_struct(tuple) });
    // SAFETY: it is pinned, and is not used again.
    unsafe { pg_sys::ReleaseSysCache(tuple) };
    Some(result)
}

/// A copy of the cached row that has this oid.
pub(super) fn cached<R: CachedRow + Copy>(oid: u32) -> Option<R> {
    with_cached(oid, |row| *row)
}

/// The numbers of the table's columns that an index has, where 0 stands for an expression.
///
/// # Safety
/// `index` must be a row in place, and no copy.
pub(in crate::pg) unsafe fn index_columns(index: &pg_sys::FormData_pg_index) -> &[i16] {
    // SAFETY: the vector follows the row's fixed part, and is never packed.
    unsafe { slice(index.indkey.values.as_ptr(), index.indnatts as usize) }
}

/// The oid of an index on the catalog of `R`.
pub(super) struct Index<R>(u32, PhantomData<R>);

impl<R> Index<R> {
    /// For a scan without keys.
    pub const NONE: Self = Self::new(0);

    pub const fn new(oid: u32) -> Self {
        Self(oid, PhantomData)
    }
}

/// A value for a column of an index.
pub(super) enum Key {
    Oid(u32),
    Name(NameData),
}

/// Which versions of its rows a scan sees.
#[derive(Clone, Copy)]
pub(super) enum View<'a> {
    /// The same as the server's caches: the latest commit, or while decoding the catalog as of the change.
    Latest,
    /// Also what other transactions have not committed yet.
    Uncommitted,
    /// While decoding, the catalog as of the change.
    Historic,
    /// The same, without what the decoded transaction has done from this command on.
    BeforeCommand(u32),
    Of(&'a Snapshot),
}

/// A copy of the snapshot for the catalogs, whose arrays outlive the running callback or function.
pub(super) fn historic_snapshot() -> pg_sys::SnapshotData {
    backend::require_transaction();
    // SAFETY: there is a transaction.
    unsafe { *pg_sys::GetCatalogSnapshot(pg_sys::RelationRelationId) }
}

impl View<'_> {
    /// Visits the rows that have these values in the index's first columns. Without any, it visits all rows.
    pub fn scan<R: CatalogRow>(self, index: Index<R>, keys: &[Key], mut visit: impl FnMut(&R, Row)) {
        // SAFETY: the row is one of that catalog.
        let fixed_part = |row: Row| unsafe { &*pg_sys::heap_tuple_get_struct(row.as_ptr()) };
        self.scan_table(R::CATALOG, index.0, keys, |row| visit(fixed_part(row), row));
    }

    /// What `read` makes of each of those rows.
    pub fn collect<R: CatalogRow, T>(
        self,
        index: Index<R>,
        keys: &[Key],
        mut read: impl FnMut(&R, Row) -> Option<T>,
    ) -> Vec<T> {
        let mut found = Vec::new();
        self.scan(index, keys, |fixed, row| found.extend(read(fixed, row)));
        found
    }

    /// A copy of the row that has this unique key.
    pub fn find<R: CatalogRow + Copy>(self, index: Index<R>, keys: &[Key]) -> Option<R> {
        self.collect(index, keys, |row, _| Some(*row)).pop()
    }

    /// Like [`View::scan`], for any table. `visit` must not end the transaction. After an error the abort closes all.
    pub fn scan_table(self, table: Oid, index: u32, keys: &[Key], mut visit: impl FnMut(Row)) {
        self.visit_rows(table, index, keys, &mut visit);
    }

    fn visit_rows(self, table: Oid, index: u32, keys: &[Key], visit: &mut dyn FnMut(Row)) {
        backend::require_transaction();
        // SAFETY: a relation that does not exist is an error.
        let relation = unsafe { pg_sys::table_open(table, LOCK) };
        let mut keys = scan_keys(relation, index, keys);
        let mut own = match self {
            Self::Historic => historic_snapshot(),
            Self::BeforeCommand(curcid) => pg_sys::SnapshotData { curcid, ..historic_snapshot() },
            _ => pg_sys::SnapshotData {
                snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY,
                ..Default::default()
            },
        };
        let snapshot = match self {
            Self::Latest => null_mut(),
            Self::Of(snapshot) => snapshot.as_ptr(),
            Self::Historic | Self::BeforeCommand(_) | Self::Uncommitted => &raw mut own,
        };
        let (count, keys) = (keys.len() as c_int, keys.as_mut_ptr());
        // SAFETY: the keys fit the index. They and the snapshot outlive the scan.
        let scan =
            unsafe { pg_sys::systable_beginscan(relation, index.into(), count > 0, snapshot, count, keys) };
        // SAFETY: the scan is live.
        while let Some(tuple) = unsafe { pg_sys::systable_getnext(scan).as_mut() } {
            // SAFETY: the tuple lasts until the next is fetched, and the lock keeps the descriptor as it is.
            visit(unsafe { Row::new(tuple, (*relation).rd_att) });
        }
        // SAFETY: it is not used again.
        unsafe { pg_sys::systable_endscan(scan) };
        // SAFETY: it is not used again.
        unsafe { pg_sys::table_close(relation, LOCK) };
    }
}

/// Conditions for equality on an index's first columns, which are checked to have the keys' types.
fn scan_keys(table: pg_sys::Relation, index: u32, keys: &[Key]) -> Vec<pg_sys::ScanKeyData> {
    if keys.is_empty() {
        return Vec::new();
    }
    // SAFETY: the row is in place.
    let read = |form: &pg_sys::FormData_pg_index| (form.indrelid, unsafe { index_columns(form) }.to_vec());
    let (indexed, columns) = with_cached(index, read).unwrap_or_default();
    // SAFETY: the table is open and locked.
    let (oid, attributes) = unsafe { ((*table).rd_id, Descriptor::new((*table).rd_att).attributes()) };
    assert!(indexed == oid && keys.len() <= columns.len());
    let condition = |(key, column): (&Key, i16)| {
        let (type_oid, equals, value): (_, _, Datum) = match key {
            Key::Oid(oid) => (pg_sys::OIDOID, pg_sys::F_OIDEQ, (*oid).into()),
            Key::Name(name) => (pg_sys::NAMEOID, pg_sys::F_NAMEEQ, name.data.as_ptr().into()),
        };
        assert_eq!(attributes[column as usize - 1].atttypid, type_oid);
        let (mut condition, strategy) =
            (pg_sys::ScanKeyData::default(), pg_sys::BTEqualStrategyNumber as u16);
        // SAFETY: it only fills the struct in.
        unsafe { pg_sys::ScanKeyInit(&raw mut condition, column, strategy, equals.into(), value) };
        condition
    };
    keys.iter().zip(columns).map(condition).collect()
}

/// Runs `read` under a registered snapshot, which fetching a value from a TOAST table needs.
pub(super) fn with_toast<T>(read: impl FnOnce() -> T) -> T {
    let snapshot = Snapshot::of_catalog();
    let result = read();
    snapshot.release();
    result
}

/// A column that may lie in the catalog's TOAST table. `None` if it is null, or if this major lacks it.
pub(super) fn long_column<T: FromSql>(row: Row, name: &str) -> Option<T> {
    let value = row.datum(row.position(name)?)?;
    Some(with_toast(|| value.read()))
}
