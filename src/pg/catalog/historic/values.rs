//! The values that the catalog holds: defaults and partition bounds. Expressions are printed and never run.

use std::collections::BTreeMap;

use pgrx::pg_sys;

use super::{CLASSES, CatalogView};
use crate::pg::catalog::nesting::{ATTRIBUTES, NestingReader};
use crate::pg::catalog::rows::{Index, Key, PgAttrdef, PgPartitionedTable, long_column, with_toast};
use crate::pg::catalog::types::{base_type, type_row};
use crate::pg::nodes::StoredExpression;
use crate::pg::server::Server;
use crate::pg::tuple::storage;
use crate::pg::value::elements;

/// `AttrDefaultIndexId` and `PartitionedRelidIndexId`.
const DEFAULTS: Index<PgAttrdef> = Index::new(2656);
const PARTITIONED: Index<PgPartitionedTable> = Index::new(3351);

impl CatalogView<'_> {
    /// What the rows that are older than a column have in it, by column number.
    pub fn missing_values(self, table: u32) -> BTreeMap<i16, Vec<u8>> {
        let values = self.0.collect(ATTRIBUTES, &[Key::Oid(table)], |column, row| {
            // The value is the one element of an array of the column's type.
            let array = row.datum(column.atthasmissing.then(|| row.position("attmissingval"))??)?;
            let first = |array: &[u8]| {
                Some(elements(array, storage(column.attlen, column.attalign))?.pop()??.to_vec())
            };
            Some((column.attnum, with_toast(|| array.with_contents(&[pg_sys::ANYARRAYOID], first))??))
        });
        values.into_iter().collect()
    }

    /// The columns' defaults as SQL, by column number. A generated column has none.
    pub fn default_expressions(self, table: u32, server: &Server) -> BTreeMap<i16, String> {
        let stored = self
            .0
            .collect(DEFAULTS, &[Key::Oid(table)], |it, row| Some((it.column, long_column(row, "adbin")?)));
        if stored.is_empty() {
            return BTreeMap::new();
        }
        let stored: BTreeMap<_, _> = stored.into_iter().collect();
        let plain = self.columns(table).into_iter().filter(|column| !column.generated);
        plain
            .filter_map(|column| Some((column.number, print(stored.get(&column.number)?, server)?)))
            .collect()
    }

    /// The numbers of the columns that a table is partitioned by; 0 stands for an expression.
    pub fn partition_key(self, table: u32) -> Vec<i16> {
        self.0
            .collect(PARTITIONED, &[Key::Oid(table)], |_, row| row.named("partattrs"))
            .pop()
            .unwrap_or_default()
    }

    /// A partition's bound as SQL.
    pub fn bound(self, partition: u32, server: &Server) -> Option<String> {
        let bound = self
            .0
            .collect(CLASSES, &[Key::Oid(partition)], |_, row| long_column(row, "relpartbound"))
            .pop()?;
        print(&bound, server)
    }
}

/// Whether a stored expression names no column, has no constant of a type that is gone, and has no composite value.
/// Printing one of those would lock the table whose row type it has.
fn is_printable(tree: &str) -> bool {
    let is_plain = |oid: u32| {
        type_row(oid.into()).typtype != 0
            && NestingReader::default().read(base_type(oid.into(), -1).0, &mut Vec::new()).is_none()
    };
    let mut constants = tree.split(":consttype ").skip(1).map(|rest| rest.split(' ').next()?.parse().ok());
    !["{VAR ", "{ROWEXPR ", "{FIELDSELECT "].iter().any(|node| tree.contains(node))
        && constants.all(|oid| oid.is_some_and(is_plain))
}

/// Prints an expression as `pg_get_expr` would, going by the present catalog.
fn print(expression: &StoredExpression, server: &Server) -> Option<String> {
    pgrx::check_for_interrupts!();
    is_printable(&expression.text()).then(|| {
        server.fix_text_settings();
        expression.print()
    })
}
