//! What the catalog says of a table at one moment.

use crate::model::TableName;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableDefinition {
    pub oid: u32,
    pub name: TableName,
    pub namespace: u32,
    pub partitioned: bool,
    /// For a materialized view, whether it has data.
    pub populated: Option<bool>,
    pub unlogged: bool,
    /// Changes whenever the rows are written anew.
    pub file: u32,
    pub is_partition: bool,
    /// The table that this is a partition of, or those that it inherits from, in order.
    pub parents: Vec<u32>,
    pub columns: Vec<ColumnDefinition>,
    /// The numbers of the key's columns, in index order.
    pub key: Vec<i16>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnDefinition {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub not_null: bool,
    pub generated: bool,
    /// Whether rows that do not store the column have a value for it all the same.
    pub implied: bool,
    /// Where the column's catalog row lies, and where its next version does.
    pub row: u64,
    pub next_row: u64,
}

/// The parts of a user's type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TypeDefinition {
    /// The labels with their oids, in sort order.
    Enum(Vec<(u32, String)>),
    Composite(Vec<ColumnDefinition>),
    /// An array, a domain or a range of this type.
    Of(u32),
}

impl TableDefinition {
    pub fn column(&self, number: i16) -> Option<&ColumnDefinition> {
        let index = self.columns.binary_search_by_key(&number, |column| column.number).ok()?;
        self.columns.get(index)
    }
}

impl ColumnDefinition {
    pub(super) fn definition(&self) -> (i16, &str, u32, i32, bool) {
        (self.number, &self.name, self.type_oid, self.modifier, self.not_null)
    }

    /// Whether a command named this column. Any rewrite, VACUUM FULL included, updates the catalog row of a
    /// column with an implied value exactly once.
    pub(crate) fn was_altered(&self, later: &Self) -> bool {
        let only_materialized = self.implied && !later.implied && self.next_row == later.row;
        self.row != later.row && !only_materialized
    }
}
