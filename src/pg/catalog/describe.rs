//! A relation as a table of the core's model: its columns, its unique indexes and its defaults.

use pgrx::pg_sys::{self, FormData_pg_attribute, FormData_pg_index};
use rustc_hash::FxHashMap;
use wal2cdc_core::capture::{Keys, UniqueIndex};
use wal2cdc_core::model::{CatalogIds, ColumnDefault, Table, TableName};

use super::class::Class;
use super::invalidation::Dependency;
use super::relation::Relation;
use super::rows::{index_columns, with_cached};
use super::types::TypeReader;
use crate::pg::nodes::{StoredExpression, downcast, oids};
use crate::pg::settings::{text_settings, with_settings};
use crate::pg::{datum, encoding};

impl Relation<'_> {
    /// Describes the relation. With a `root`, the table has that one's name and column order.
    pub fn describe(&self, root: Option<&Relation>, dependencies: &mut Vec<Dependency>) -> Table {
        let mut types = TypeReader::default();
        let (layout, mut columns) = types.columns(self.layout(), 0);
        dependencies.append(&mut types.dependencies);
        let identify = |it: &FormData_pg_attribute| (it.attnum, it.atttypid.into(), it.atttypmod);
        let mut ids = CatalogIds {
            owner: root.unwrap_or(self).oid(),
            leaf: self.oid(),
            columns: self.attributes().iter().map(identify).collect(),
        };
        if let Some(root) = root {
            let order: FxHashMap<_, _> =
                root.numbered_columns().map(|(number, name)| (name, number)).collect();
            columns.sort_by_key(|column| order.get(&column.name).copied());
            for column in &columns {
                ids.columns[column.position].0 = order.get(&column.name).copied().unwrap_or(0);
            }
        }
        let logs_whole_row = self.class().0.relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL;
        let Keys { primary_key, unique_key, identity, has_deferrable_key } =
            Keys::of(self.unique_indexes(), logs_whole_row);
        Table {
            oid: self.oid(),
            name: root.unwrap_or(self).name(dependencies),
            partition: root.map(|_| self.name(dependencies)),
            ancestors: self.ancestor_names(dependencies),
            layout,
            columns,
            primary_key,
            has_deferrable_key,
            unique_key,
            identity,
            ids,
            ..Table::default()
        }
    }

    fn ancestor_names(&self, dependencies: &mut Vec<Dependency>) -> Vec<TableName> {
        let name = |oid| {
            dependencies.push(Dependency::Relation(oid));
            Self::with_open(oid, |ancestor| ancestor.name(dependencies))
        };
        self.all_ancestors().into_iter().filter_map(name).collect()
    }

    fn unique_indexes(&self) -> Vec<UniqueIndex> {
        // SAFETY: the relation is open. Listing its indexes also settles which one is its replica identity.
        let indexes = unsafe { oids(pg_sys::RelationGetIndexList(self.as_ptr())) };
        let identity = self.data().rd_replidindex;
        let read = |index: &FormData_pg_index| {
            (index.indisunique && index.indisvalid).then(|| UniqueIndex {
                name: Class::of(index.indexrelid.into())
                    .map(|class| encoding::name(&class.0.relname))
                    .unwrap_or_default(),
                is_primary: index.indisprimary,
                is_deferrable: !index.indimmediate,
                is_replica_identity: index.indexrelid == identity,
                // SAFETY: the row is in place.
                columns: unsafe { index_columns(index) }.to_vec(),
                key_count: index.indnkeyatts as usize,
            })
        };
        indexes.into_iter().filter_map(|oid| with_cached(oid, read)?).collect()
    }

    /// Gives the columns of `table`, which is this relation or a partition of it, the defaults that they have here.
    /// They are printed and never run, since running one can fail.
    pub fn add_defaults(&self, table: &mut Table) {
        let (defaults, attributes) = (self.defaults(), self.attributes());
        if defaults.is_empty() {
            return;
        }
        let mut columns: FxHashMap<_, _> =
            table.columns.iter_mut().map(|column| (column.name.clone(), column)).collect();
        with_settings(text_settings(), || {
            for (number, expression) in defaults {
                let attribute = &attributes[number as usize - 1];
                let column = columns
                    .get_mut(&encoding::name(&attribute.attname))
                    .filter(|_| attribute.attgenerated == 0);
                // No schema has a composite's default, and printing one would lock the table whose row type it has.
                if let Some(column) = column.filter(|column| column.data_type.output.nesting.is_none()) {
                    let constant = constant(&expression, attribute);
                    column.default = Some(ColumnDefault { expression: expression.print(), constant });
                }
            }
        });
    }
}

/// The value of a default that is a constant of its column's type.
fn constant(default: &StoredExpression, attribute: &FormData_pg_attribute) -> Option<Vec<u8>> {
    // SAFETY: it takes an expression and gives a part of it, which lives as long as the current memory context.
    let constant: &pg_sys::Const = unsafe { downcast(pg_sys::strip_implicit_coercions(default.parse())) }?;
    let types = (constant.consttype, attribute.atttypid);
    let fits = !constant.constisnull && (types.0 == types.1 || types == (pg_sys::BITOID, pg_sys::VARBITOID));
    // SAFETY: the value has the attribute's type, or one that is stored alike.
    fits.then(|| unsafe { datum::contents(constant.constvalue, attribute) })
}
