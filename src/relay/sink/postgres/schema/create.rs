//! The statements that make a table, and that give it its constraints once it has its rows.

use std::collections::BTreeMap;

use postgres_protocol::escape::escape_identifier as quoted;

use super::super::Ddl;
use super::super::state::CopiedTable;
use super::{CopyTable, Statement, list};
use crate::source::definitions::{ColumnDefinition, TableDefinition};

pub(super) fn declare(column: &ColumnDefinition, generation: Option<&String>) -> String {
    let generated = generation.map_or(String::new(), |sql| format!(" GENERATED ALWAYS AS ({sql}) STORED"));
    format!("{} {}{generated}", quoted(&column.name), column.type_name)
}

/// Makes a table without its key, which is built faster after the load.
pub fn create(new: &TableDefinition, generations: &BTreeMap<i16, String>, ddl: Ddl) -> Vec<Statement> {
    let table = new.sql_name();
    // Whoever runs it by hand needs the key too.
    let key = (ddl == Ddl::None && !new.primary_key.is_empty())
        .then(|| format!("PRIMARY KEY ({})", names(new, &new.primary_key)));
    let with = |generations: &BTreeMap<i16, String>| {
        let columns = new.columns.iter().map(|column| declare(column, generations.get(&column.number)));
        format!("CREATE TABLE {table} ({})", list(columns.chain(key.clone())))
    };
    let mut statements = vec![Statement::needed(with(generations)).or(with(&BTreeMap::new()))];
    let defaults: Vec<_> =
        new.columns.iter().filter(|column| column.default.is_some()).map(set_default).collect();
    statements.extend(
        (!defaults.is_empty())
            .then(|| Statement::optional(format!("ALTER TABLE {table} {}", list(defaults)))),
    );
    statements
}

pub(super) fn set_default(column: &ColumnDefinition) -> String {
    let action = column.default.as_ref().map_or("DROP DEFAULT".into(), |sql| format!("SET DEFAULT {sql}"));
    format!("ALTER {} {action}", quoted(&column.name))
}

fn names(table: &TableDefinition, numbers: &[i16]) -> String {
    list(table.names(numbers).iter().map(|name| quoted(name)))
}

/// Gives a table whose rows are right its key, its `NOT NULL`s, and an index by which changes find their rows.
pub fn tighten(entry: &CopiedTable, copy: &CopyTable) -> Vec<Statement> {
    let (table, mut statements) = (&entry.definition, Vec::new());
    let is_loose = |column: &&ColumnDefinition| {
        !entry.is_adopted && column.not_null && copy.column(&column.name).is_some_and(|it| !it.not_null)
    };
    let loose: Vec<_> = table
        .columns
        .iter()
        .filter(is_loose)
        .map(|it| format!("ALTER {} SET NOT NULL", quoted(&it.name)))
        .collect();
    statements.extend(
        (!loose.is_empty())
            .then(|| Statement::optional(format!("ALTER TABLE {} {}", copy.name, list(loose)))),
    );

    let lookup = table.names(&table.lookup);
    let serves =
        |columns: &[String]| lookup.is_empty() || columns.first().is_some_and(|first| lookup.contains(first));
    let is_served = lookup.is_empty() || copy.indexes.iter().any(|index| serves(&index.columns));
    let mut index =
        (!is_served).then(|| format!("CREATE INDEX ON {} ({})", copy.name, names(table, &table.lookup)));
    if !table.primary_key.is_empty() && copy.primary_key().is_none() && !(entry.is_adopted && is_served) {
        let key = format!("ALTER TABLE {} ADD PRIMARY KEY ({})", copy.name, names(table, &table.primary_key));
        // A table that is partitioned by another column cannot have that key.
        let instead = index.take_if(|_| serves(&table.names(&table.primary_key)));
        statements.push(instead.into_iter().fold(Statement::optional(key), Statement::or));
    }
    statements.extend(index.map(Statement::optional));
    statements
}
