//! Publications in the catalog.

use std::collections::BTreeSet;
use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum, FormData_pg_publication, SysCacheIdentifier as Cache};
use rustc_hash::FxHashMap;
use wal2cdc_core::model::Operations;

use super::class::Class;
use super::invalidation::Dependency;
use super::relation::Relation;
use super::rows::{Index, Key, PgPublicationRel, View, long_column};
pub use crate::pg::nodes::StoredExpression;
use crate::pg::{backend, compat, encoding};

const NAMES: Index<FormData_pg_publication> = Index::new(pg_sys::PublicationNameIndexId);
/// `PublicationRelPrrelidPrpubidIndexId`.
const TABLES: Index<PgPublicationRel> = Index::new(6113);

pub struct Publication {
    pub(super) oid: u32,
    pub all_tables: bool,
    pub via_root: bool,
    pub operations: Operations,
}

/// What a publication says of a table that it lists.
#[derive(Default)]
pub struct PublishedPart {
    pub row_filter: Option<StoredExpression>,
    pub columns: Option<BTreeSet<String>>,
}

/// The caches that hold publications.
pub(super) fn caches() -> impl Iterator<Item = Cache::Type> {
    [Cache::PUBLICATIONOID, Cache::PUBLICATIONRELMAP].into_iter().chain(compat::PUBLISHED_SCHEMAS)
}

/// The row filter and the column numbers with which a publication lists a table. Both came in 15.
pub(super) fn table_entry(
    view: View,
    publication: u32,
    table: u32,
) -> Option<(Option<StoredExpression>, Option<Vec<i16>>)> {
    let keys = [Key::Oid(table), Key::Oid(publication)];
    view.collect(TABLES, &keys, |_, row| Some((long_column(row, "prqual"), long_column(row, "prattrs"))))
        .pop()
}

impl Publication {
    /// The publication of this name. What could change the answer is added to `dependencies`.
    pub fn named(name: &str, dependencies: &mut Vec<Dependency>) -> Option<Self> {
        let whole = caches().filter(|cache| *cache != Cache::PUBLICATIONRELMAP);
        dependencies.extend(whole.map(|cache| Dependency::Cache(cache as c_int)));
        Self::find(View::Latest, name)
    }

    pub(super) fn find(view: View, name: &str) -> Option<Self> {
        let row = view.find(NAMES, &[Key::Name(encoding::to_name(encoding::from_utf8(name).to_bytes()))])?;
        Some(Self {
            oid: row.oid.into(),
            all_tables: row.puballtables,
            via_root: row.pubviaroot,
            operations: Operations {
                create: row.pubinsert,
                update: row.pubupdate,
                delete: row.pubdelete,
                truncate: row.pubtruncate,
            },
        })
    }

    /// The row that lists the table here, whether it exists or not.
    pub fn entry(&self, table: u32) -> Dependency {
        Dependency::row_by(Cache::PUBLICATIONRELMAP, [table, self.oid])
    }

    fn has_entry(&self, cache: Cache::Type, object: u32) -> bool {
        backend::require_transaction();
        let (cache, unused) = (cache as c_int, Datum::null());
        // SAFETY: both caches have two keys: the object, and the publication.
        unsafe { pg_sys::SearchSysCacheExists(cache, object.into(), self.oid.into(), unused, unused) }
    }

    fn has_schema_of(&self, table: u32) -> bool {
        let found = compat::PUBLISHED_SCHEMAS.zip(Class::of(table));
        found.is_some_and(|(cache, class)| self.has_entry(cache, class.schema()))
    }

    /// Whether it names the table, its schema or all tables.
    pub fn has(&self, table: u32) -> bool {
        self.all_tables || self.has_entry(Cache::PUBLICATIONRELMAP, table) || self.has_schema_of(table)
    }

    /// What it says of the table. A schema's tables are published whole.
    pub fn listing(&self, table: &Relation) -> PublishedPart {
        let is_listed = !self.all_tables && !self.has_schema_of(table.oid());
        let entry = is_listed.then(|| table_entry(View::Latest, self.oid, table.oid())).flatten();
        let (row_filter, numbers) = entry.unwrap_or_default();
        let names = |numbers: Vec<i16>| {
            let mut names: FxHashMap<_, _> = table.numbered_columns().collect();
            numbers.iter().filter_map(|number| names.remove(number)).collect()
        };
        PublishedPart { row_filter, columns: numbers.map(names) }
    }
}
