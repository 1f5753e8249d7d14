//! What a schema-change event says.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::definition::TableDefinition;
use crate::model::TableName;

/// What happened to a table. They are in the order of sending, so that a name is given up before another table takes
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeType {
    Drop,
    Alter,
    Create,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Name,
    Columns,
    Key,
    /// A column's type changed, or its values were computed anew.
    Rewrite,
    /// A new column has values in the existing rows.
    Default,
    /// A column or table has the name that another one had.
    Replace,
    Attach,
    Detach,
    /// SET LOGGED or SET UNLOGGED.
    Persistence,
    /// The table came into the filters or the publications.
    Captured,
    /// The publications take other rows, columns or operations of the table.
    Publication,
    /// A column came into the filters, or its mask changed.
    Filter,
    /// A partition or child was created.
    Partition,
    /// An enum has other labels.
    Enum,
    /// Stored values read differently: a label was renamed, or a composite type changed.
    Type,
    /// A materialized view was filled or emptied.
    Refresh,
}

impl ChangeType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drop => "DROP",
            Self::Alter => "ALTER",
            Self::Create => "CREATE",
        }
    }
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Columns => "columns",
            Self::Key => "key",
            Self::Rewrite => "rewrite",
            Self::Default => "default",
            Self::Replace => "replace",
            Self::Attach => "attach",
            Self::Detach => "detach",
            Self::Persistence => "persistence",
            Self::Captured => "captured",
            Self::Publication => "publication",
            Self::Filter => "filter",
            Self::Partition => "partition",
            Self::Enum => "enum",
            Self::Type => "type",
            Self::Refresh => "refresh",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartitionEvent {
    Create,
    Attach,
    Detach,
    Drop,
}

impl PartitionEvent {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Attach => "ATTACH",
            Self::Detach => "DETACH",
            Self::Drop => "DROP",
        }
    }

    pub(super) fn reason(self) -> Reason {
        match self {
            Self::Create => Reason::Partition,
            Self::Attach => Reason::Attach,
            Self::Detach | Self::Drop => Reason::Detach,
        }
    }
}

/// A partition or child that came or went.
#[derive(Clone, Debug)]
pub struct PartitionChange {
    pub event: PartitionEvent,
    pub name: TableName,
    pub parent: TableName,
    /// `None` for a child by inheritance, or if it would show a hidden column's values.
    pub bound: Option<String>,
}

/// What an event says of a column besides its definition. Of a hidden column it has only the name.
#[derive(Clone, Debug, Default)]
pub struct ColumnDetails {
    pub previous_name: Option<String>,
    pub default_expression: Option<String>,
    /// What all existing rows have in a new column, as a tuple would hold it.
    pub default_value: Option<Vec<u8>>,
    /// An enum's labels, in sort order.
    pub labels: Option<Rc<[String]>>,
    /// Each label that was renamed, and its former name.
    pub renamed_labels: Rc<[(String, String)]>,
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub change: ChangeType,
    /// The new definition, with the columns that events carry; of a dropped table, its last.
    pub table: TableDefinition,
    pub key: Vec<String>,
    pub previous_name: Option<TableName>,
    /// By column number.
    pub details: BTreeMap<i16, ColumnDetails>,
    pub partitions: Vec<PartitionChange>,
    pub reasons: BTreeSet<Reason>,
    /// Whether the rows are known by other values than before.
    pub rekeyed: bool,
    /// Whether rows are sent under the table's name from here on.
    pub captured: bool,
}

impl Notice {
    /// Whether the table's rows are no longer what its row events add up to.
    pub fn needs_backfill(&self) -> bool {
        let changes_rows = |reason: &Reason| match reason {
            Reason::Name | Reason::Columns | Reason::Key | Reason::Partition | Reason::Enum => false,
            Reason::Publication | Reason::Filter | Reason::Replace => self.captured,
            _ => true,
        };
        self.change == ChangeType::Drop
            || self.rekeyed && self.captured
            || self.reasons.iter().any(changes_rows)
    }
}
