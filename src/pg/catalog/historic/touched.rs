//! The tables that a transaction may have changed, going by its invalidations.

use std::collections::BTreeSet;
use std::ffi::c_int;

use pgrx::pg_sys::{self, Oid, SysCacheIdentifier as Cache};
use wal2cdc_core::encode::Position;

use super::{CLASSES, CatalogView, SCHEMAS};
use crate::pg::backend;
use crate::pg::catalog::invalidation::Dependency;
use crate::pg::catalog::rows::{Index, Key, PgDepend};
use crate::pg::memory::slice;

/// `DependReferenceIndexId`.
const DEPENDENTS: Index<PgDepend> = Index::new(2674);

/// A transaction whose changes, or a block of them, have just been replayed.
pub struct Replayed<'a>(&'a pg_sys::ReorderBufferTXN);

/// What a transaction has invalidated.
#[derive(Default)]
struct Invalidated {
    /// 0 stands for all.
    relations: BTreeSet<u32>,
    /// These two are the hashes of oids.
    schemas: BTreeSet<u32>,
    labels: BTreeSet<u32>,
    publications: bool,
}

impl<'a> Replayed<'a> {
    /// Wraps a transaction that has changed the catalog. `None` once the server has left the historic snapshot, as
    /// it has after a concurrent abort.
    ///
    /// # Safety
    /// The server must have given the transaction to the running callback.
    pub(in crate::pg) unsafe fn new(transaction: &'a pg_sys::ReorderBufferTXN) -> Option<Self> {
        (transaction.ninvalidations > 0 && backend::has_historic_snapshot()).then_some(Self(transaction))
    }

    pub fn in_progress(&self) -> bool {
        self.0.end_lsn == 0
    }

    /// Its commit. While it is in progress, a place that no savepoint's STREAM_ABORT takes back.
    pub fn position(&self) -> Position {
        Position {
            lsn: if self.in_progress() { self.0.first_lsn } else { self.0.final_lsn },
            xid: Some(self.0.xid.into()),
        }
    }

    /// How many invalidations it has made so far. Later ones are added at the end.
    pub fn invalidations(&self) -> usize {
        self.0.ninvalidations as usize
    }

    fn invalidated(&self, skipped: usize) -> Invalidated {
        let mut found = Invalidated::default();
        // SAFETY: there are that many messages.
        let messages = unsafe { slice(self.0.invalidations, self.invalidations()) };
        for message in messages.get(skipped..).unwrap_or(messages) {
            // SAFETY: it is read only from a message about a relation.
            let relation = || unsafe { message.rc.relId };
            // SAFETY: it is read only from a message about a row of a cache.
            let hash = || unsafe { message.cc.hashValue };
            // SAFETY: `id` is the first field of every member, and tells which is in use.
            match c_int::from(unsafe { message.id }) {
                pg_sys::SHAREDINVALRELCACHE_ID => found.relations.extend([relation().to_u32()]),
                id if id == Cache::NAMESPACEOID as c_int => found.schemas.extend([hash()]),
                id if id == Cache::ENUMOID as c_int => found.labels.extend([hash()]),
                id => found.publications |= id == Cache::PUBLICATIONOID as c_int,
            }
        }
        found
    }

    /// The relations that it may have changed, going by its invalidations after the first `skipped`. `publications`
    /// are the reader's.
    pub fn touched_relations(&self, skipped: usize, publications: &[String]) -> Vec<u32> {
        let Invalidated { mut relations, schemas, labels, publications: has_publication } =
            self.invalidated(skipped);
        let (past, present) = (CatalogView::before(0), CatalogView::DECODED);
        // A publication of many tables invalidates all relations at once, and one that is renamed none.
        let all = relations.remove(&0);
        let differs = |name: &String| {
            all || has_publication && (skipped > 0 || past.publication(name) != present.publication(name))
        };
        if publications.iter().any(differs) {
            relations.extend(present.0.collect(CLASSES, &[], |class, _| Some(class.oid.to_u32())));
        }
        present.add_users(&labels, &mut relations);
        // Renaming a schema invalidates none of its relations.
        let changed: Option<Vec<_>> =
            schemas.iter().map(|&hash| oid_with_hash(Cache::NAMESPACEOID, hash)).collect();
        let all_schemas = || present.0.collect(SCHEMAS, &[], |schema, _| Some(schema.oid.into()));
        for schema in changed.unwrap_or_else(all_schemas) {
            pgrx::check_for_interrupts!();
            let names = past.schema_name(schema).zip(present.schema_name(schema));
            // An earlier block may have announced tables under a name that the schema had only for a while.
            if skipped > 0 || names.is_some_and(|(old, new)| old.data != new.data) {
                let members = present.dependents(pg_sys::NamespaceRelationId, schema).into_iter();
                relations.extend(
                    members.filter(|it| it.catalog == pg_sys::RelationRelationId).map(|it| it.object),
                );
            }
        }
        relations.into_iter().collect()
    }
}

impl CatalogView<'_> {
    /// The objects that depend on one. For a column it is the table.
    fn dependents(self, catalog: Oid, object: u32) -> Vec<PgDepend> {
        self.0.collect(DEPENDENTS, &[Key::Oid(catalog.into()), Key::Oid(object)], |dependent, _| {
            Some(*dependent)
        })
    }

    /// Adds the relations that have, anywhere in a column's type, one of the labels or a row of one of `relations`.
    /// Altering a type invalidates none of them.
    fn add_users(self, label_hashes: &BTreeSet<u32>, relations: &mut BTreeSet<u32>) {
        let labels: Option<Vec<_>> =
            label_hashes.iter().map(|&hash| oid_with_hash(Cache::ENUMOID, hash)).collect();
        let mut types = match labels {
            Some(labels) => labels.into_iter().flat_map(|label| self.enums(&[Key::Oid(label)])).collect(),
            None => self.enums(&[]),
        };
        types.extend(relations.iter().filter_map(|&relation| self.row_type(relation)));
        let mut seen = BTreeSet::new();
        while let Some(oid) = types.pop() {
            if !seen.insert(oid) {
                continue;
            }
            pgrx::check_for_interrupts!();
            for PgDepend { catalog, object } in self.dependents(pg_sys::TypeRelationId, oid) {
                if catalog == pg_sys::TypeRelationId {
                    types.push(object);
                } else if catalog == pg_sys::RelationRelationId && relations.insert(object) {
                    types.extend(self.row_type(object));
                }
            }
        }
    }

    fn row_type(self, relation: u32) -> Option<u32> {
        pgrx::check_for_interrupts!();
        self.class(relation).map(|class| class.0.reltype.into()).filter(|&oid| oid != 0)
    }
}

/// The object that an invalidation names by the hash of its oid, which spares reading its whole catalog.
///
/// The server's hash of an oid is MurmurHash3's finalizer, which can be undone. `None` if the server does not confirm
/// the result, as it would not with another hash.
fn oid_with_hash(cache: Cache::Type, hash: u32) -> Option<u32> {
    let mut oid = hash ^ hash >> 16;
    oid = oid.wrapping_mul(0x7ed1_b41d);
    oid ^= oid >> 13 ^ oid >> 26;
    oid = oid.wrapping_mul(0xa5cb_9243);
    oid ^= oid >> 16;
    (Dependency::row(cache, oid) == Dependency::Row(cache as c_int, hash)).then_some(oid)
}
