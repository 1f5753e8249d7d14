//! The tables that a snapshot sees, and what has become of them since.

use pgrx::pg_sys::FormData_pg_class;
use rustc_hash::FxHashMap;
use wal2cdc_core::capture::RelationKind;
use wal2cdc_core::model::TableName;

use super::class::Class;
use super::historic::CatalogView;
use super::relation::{LockedTable, Relation};
use super::rows::{Index, View};
use super::{inheritance, names, partitions};
use crate::pg::encoding::name_bytes;
use crate::pg::locks::Mode;
use crate::pg::snapshot::Snapshot;

/// A table as a snapshot has it. It is not locked, and so may be gone by now.
#[derive(Clone, Copy)]
pub struct ListedTable {
    oid: u32,
    file: u32,
    pub is_logged: bool,
}

/// The users' tables and materialized views that the snapshot sees, and that have storage of their own.
pub fn list(snapshot: &Snapshot) -> Vec<ListedTable> {
    View::Of(snapshot)
        .collect(Index::NONE, &[], |class: &FormData_pg_class, _| ListedTable::of(Class(*class)))
}

/// One of the tables that [`list`] gives.
pub fn find(snapshot: &Snapshot, oid: u32) -> Option<ListedTable> {
    ListedTable::of(CatalogView::at(snapshot).class(oid)?)
}

impl ListedTable {
    fn of(class: Class) -> Option<Self> {
        (class.is_user_table() && class.kind() != RelationKind::Partitioned).then(|| Self {
            oid: class.oid(),
            file: class.file(),
            is_logged: class.is_logged(),
        })
    }

    /// Its name, and then those of the tables that it is a partition of.
    pub fn lineage(&self) -> Vec<TableName> {
        self.names(Class::of(self.oid).map_or(Vec::new(), |class| partitions::partitioned_above(&class)))
    }

    /// The same, also through its first parents by inheritance.
    pub fn inherited_lineage(&self) -> Vec<TableName> {
        self.names(inheritance::first_parents(self.oid))
    }

    fn names(&self, above: Vec<u32>) -> Vec<TableName> {
        [self.oid].into_iter().chain(above).map_while(Class::of).map(|class| class.name()).collect()
    }

    /// What [`ListedTable::lineage`] gave at the snapshot.
    pub fn lineage_at(&self, snapshot: &Snapshot) -> Vec<TableName> {
        CatalogView::at(snapshot).lineage(self.oid)
    }

    /// Whether a relation has the name now that this one had at the snapshot.
    pub fn has_successor(&self, snapshot: &Snapshot) -> bool {
        let past = CatalogView::at(snapshot);
        let successor = |class: Class| {
            names::find(name_bytes(&past.schema_name(class.schema())?), name_bytes(&class.0.relname))
        };
        past.class(self.oid).and_then(successor).is_some()
    }

    /// Whether a column that it had at the snapshot has another name now. It must be locked.
    pub fn has_renamed_column(&self, snapshot: &Snapshot) -> bool {
        let now = Relation::with_open(self.oid, |table| table.numbered_columns());
        let now: FxHashMap<_, _> = now.into_iter().flatten().collect();
        let columns = CatalogView::at(snapshot).columns(self.oid);
        columns.iter().any(|then| now.get(&then.number).is_some_and(|name| *name != then.name))
    }

    /// Opens it under the lock that a query takes. `None` if it is gone.
    pub fn lock(&self) -> Option<LockedTable> {
        LockedTable::open(self.oid, Mode::AccessShare)
    }

    /// Whether it has another file now. After TRUNCATE or a rewriting ALTER TABLE it looks empty to the snapshot.
    pub fn was_rewritten(&self, table: &LockedTable) -> bool {
        table.relation().class().file() != self.file
    }
}
