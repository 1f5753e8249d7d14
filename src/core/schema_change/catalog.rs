//! What the comparison reads.

use std::collections::BTreeMap;

use super::definition::{ColumnDefinition, TableDefinition, TypeDefinition};
use super::route::{Listing, PublicationDefinition};
use crate::host::Host;
use crate::model::Type;
use crate::options::Settings;

/// The catalog as it was before a `command` of the transaction, by that command's number.
pub trait Catalog {
    /// Reads a table as it was at a command. `None` if the table did not exist, or is of a kind that is never captured.
    fn definition(&self, table: u32, command: u32) -> Option<TableDefinition>;

    /// A table's file, and whether it was unlogged.
    fn storage(&self, table: u32, command: u32) -> Option<(u32, bool)>;

    /// The relation that had this table's qualified name before the transaction.
    fn namesake(&self, table: u32) -> Option<u32>;

    /// Reads a type as it was at a command. `None` for a type that is built in or has no parts.
    fn type_definition(&self, oid: u32, command: u32) -> Option<TypeDefinition>;

    /// A column's type as it is now. `None` if it has been dropped.
    fn present_type(&self, column: &ColumnDefinition) -> Option<Type>;

    fn publication(&self, name: &str, command: u32) -> Option<PublicationDefinition>;

    /// Reads what a publication says of a table. `None` unless the publication names the table or its schema.
    fn listing(&self, publication: u32, table: &TableDefinition, command: u32) -> Option<Listing>;

    /// Reads, by column number, what the rows that are older than a column have in it, as a tuple would hold it.
    fn missing_values(&self, table: u32, command: u32) -> BTreeMap<i16, Vec<u8>>;

    /// Reads the defaults by column number, as SQL writes them.
    fn default_expressions(&self, table: u32, command: u32) -> BTreeMap<i16, String>;

    /// The numbers of the columns that a table is partitioned by; 0 stands for an expression.
    fn partition_key(&self, table: u32, command: u32) -> Vec<i16>;

    /// A partition's bound as SQL writes it.
    fn bound(&self, partition: u32, command: u32) -> Option<String>;
}

/// The catalog, and the options through which a reader sees it.
#[derive(Clone, Copy)]
pub struct CatalogReader<'a> {
    pub catalog: &'a dyn Catalog,
    pub settings: &'a Settings,
    pub host: &'a dyn Host,
}

/// Columns' types, going by the present catalog.
pub trait ColumnTypes {
    /// Names a column's type as SQL writes it.
    fn name(&self, column: &ColumnDefinition) -> String;

    fn read(&self, column: &ColumnDefinition) -> Option<Type>;
}
