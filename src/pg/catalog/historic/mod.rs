//! The catalog as it was: before a command of the transaction being decoded, or at a snapshot.
//!
//! A historic snapshot shows a transaction's own catalog changes up to its command id, so a copy with a lower id
//! looks into the past. The scans go round the server's caches, which must only ever hold the present.

mod publications;
mod touched;
mod types;
mod values;

use pgrx::pg_sys::{self, FormData_pg_class, FormData_pg_index, FormData_pg_namespace, NameData};
use wal2cdc_core::capture::{Keys, RelationKind, UniqueIndex};
use wal2cdc_core::history::LOG_TABLE_MARK;
use wal2cdc_core::model::TableName;
use wal2cdc_core::schema_change::{ColumnDefinition, TableDefinition};

pub use touched::Replayed;
pub use types::{PresentTypes, present_type};

use super::class::Class;
use super::inheritance::parents;
use super::nesting::ATTRIBUTES;
use super::rows::{Index, Key, PgConstraint, View, historic_snapshot, index_columns};
use crate::pg::encoding::{name, name_bytes};
use crate::pg::snapshot::Snapshot;

const CLASSES: Index<FormData_pg_class> = Index::new(pg_sys::ClassOidIndexId);
const CLASS_NAMES: Index<FormData_pg_class> = Index::new(pg_sys::ClassNameNspIndexId);
const INDEXES: Index<FormData_pg_index> = Index::new(pg_sys::IndexIndrelidIndexId);
const SCHEMAS: Index<FormData_pg_namespace> = Index::new(pg_sys::NamespaceOidIndexId);
const SCHEMA_NAMES: Index<FormData_pg_namespace> = Index::new(pg_sys::NamespaceNameIndexId);
/// `ConstraintRelidTypidNameIndexId`.
const CONSTRAINTS: Index<PgConstraint> = Index::new(2665);

/// The catalog at one point of the past.
#[derive(Clone, Copy)]
pub struct CatalogView<'a>(View<'a>);

/// The number of the command that the transaction being decoded has reached; 0 until it changes the catalog.
#[inline]
pub fn current_command() -> u32 {
    historic_snapshot().curcid
}

impl<'a> CatalogView<'a> {
    /// The catalog as of the change that is being decoded.
    const DECODED: Self = Self(View::Historic);

    /// The catalog before a command of the transaction being decoded.
    pub fn before(command: u32) -> Self {
        Self(View::BeforeCommand(command))
    }

    pub(super) fn at(snapshot: &'a Snapshot) -> Self {
        Self(View::Of(snapshot))
    }

    /// A table's name, and then those of the tables that it is a partition of.
    pub(super) fn lineage(self, table: u32) -> Vec<TableName> {
        let (mut names, mut next) = (Vec::new(), Some(table));
        while let Some(class) = next.and_then(|table| self.class(table))
            && let Some(name) = self.name(&class)
        {
            names.push(name);
            next = if class.is_partition() { parents(self.0, class.oid()).pop() } else { None };
        }
        names
    }

    /// A user's table or materialized view. `None` for a log table, and for the copy that a rewrite makes.
    pub fn definition(self, table: u32) -> Option<TableDefinition> {
        let class =
            self.class(table).filter(|it| it.is_user_table() && it.0.relrewrite == pg_sys::InvalidOid)?;
        if class.0.relchecks > 0 && self.has_constraint(table, LOG_TABLE_MARK) {
            return None;
        }
        Some(TableDefinition {
            oid: table,
            name: self.name(&class)?,
            namespace: class.schema(),
            populated: (class.kind() == RelationKind::MaterializedView).then_some(class.0.relispopulated),
            partitioned: class.kind() == RelationKind::Partitioned,
            unlogged: !class.is_logged(),
            file: class.file(),
            is_partition: class.is_partition(),
            parents: parents(self.0, table),
            columns: self.columns(table),
            key: self.key(table),
        })
    }

    /// A table's file, and whether it is unlogged.
    pub fn storage(self, table: u32) -> Option<(u32, bool)> {
        let class = self.class(table)?;
        Some((class.file(), class.0.relpersistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED))
    }

    fn has_constraint(self, table: u32, name: &str) -> bool {
        let names = self.0.collect(CONSTRAINTS, &[Key::Oid(table)], |constraint, _| Some(constraint.name));
        names.iter().any(|other| name_bytes(other) == name.as_bytes())
    }

    pub(super) fn class(self, oid: u32) -> Option<Class> {
        self.0.find(CLASSES, &[Key::Oid(oid)]).map(Class)
    }

    fn name(self, class: &Class) -> Option<TableName> {
        Some(TableName { schema: name(&self.schema_name(class.schema())?), table: name(&class.0.relname) })
    }

    pub(super) fn schema_name(self, schema: u32) -> Option<NameData> {
        self.0.find(SCHEMAS, &[Key::Oid(schema)]).map(|schema| schema.nspname)
    }

    /// A table's live columns, in the order of their numbers.
    pub(super) fn columns(self, table: u32) -> Vec<ColumnDefinition> {
        let mut columns = self.0.collect(ATTRIBUTES, &[Key::Oid(table)], |column, row| {
            let [row, next_row] = row.places();
            (column.attnum > 0 && !column.attisdropped).then(|| ColumnDefinition {
                number: column.attnum,
                name: name(&column.attname),
                type_oid: column.atttypid.into(),
                modifier: column.atttypmod,
                not_null: column.attnotnull,
                generated: column.attgenerated != 0,
                implied: column.atthasmissing || column.attgenerated as u8 == b'v',
                row,
                next_row,
            })
        });
        columns.sort_by_key(|column| column.number);
        columns
    }

    /// The numbers of the columns that identify a row.
    fn key(self, table: u32) -> Vec<i16> {
        let indexes = self.0.collect(INDEXES, &[Key::Oid(table)], |index, _| {
            index.indisunique.then(|| UniqueIndex {
                name: String::new(),
                is_primary: index.indisprimary,
                is_deferrable: !index.indimmediate,
                is_replica_identity: index.indisreplident,
                // SAFETY: the row is in place.
                columns: unsafe { index_columns(index) }.to_vec(),
                key_count: index.indnkeyatts as usize,
            })
        });
        Keys::of(indexes, false).declared().iter().map(|position| *position as i16 + 1).collect()
    }
}

/// The relation that had, before the transaction, the schema's name and the name that this one has now.
pub fn former_namesake(table: u32) -> Option<u32> {
    let (class, CatalogView(before)) = (CatalogView::DECODED.class(table)?, CatalogView::before(0));
    let schema =
        before.find(SCHEMA_NAMES, &[Key::Name(CatalogView::DECODED.schema_name(class.schema())?)])?;
    before
        .find(CLASS_NAMES, &[Key::Name(class.0.relname), Key::Oid(schema.oid.into())])
        .map(|class| class.oid.into())
}
