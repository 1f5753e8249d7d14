//! From plain facts of the catalog to what is captured: which tables, by which keys, and as which kinds of type.
//!
//! Every source of changes asks here, and so gives the same answers.

mod decision;
mod keys;
#[cfg(test)]
mod tests;
mod types;

pub use decision::{
    CatalogTable, Decision, Membership, RelationKind, Route, is_user_table, unsent_parent_warning,
};
pub(crate) use keys::declared_key;
pub use keys::{Keys, UniqueIndex};
pub use types::{CatalogType, NestingBudget, TypeClass, built_in_kind};

use crate::error::Result;
use crate::host::Cancel;
use crate::model::TableName;
use crate::options::{Filter, Settings};

/// The extension's own schema, and PostgreSQL's one that is not a catalog.
const NEVER_CAPTURED: [&str; 2] = ["wal2cdc", "information_schema"];

impl TableName {
    pub fn is_internal(&self) -> bool {
        NEVER_CAPTURED.contains(&self.schema.as_str()) || self.is_work_table() || self.is_position_table()
    }

    /// Whether relays keep their positions here. Each event of it would have a relay store another.
    fn is_position_table(&self) -> bool {
        self.schema == "wal2cdc_relay" && self.table == "sink_positions"
    }

    /// Whether a tool that rewrites tables online keeps a copy of the rows here, or its own record of their changes.
    /// These are the names that pg_repack and pg-osc give.
    fn is_work_table(&self) -> bool {
        let starts = |starts: [&str; 2]| starts.into_iter().find_map(|start| self.table.strip_prefix(start));
        (self.schema == "repack" && starts(["table_", "log_"]).is_some_and(|oid| oid.parse::<u32>().is_ok()))
            || starts(["pgosc_st_", "pgosc_at_"]).is_some()
    }
}

impl Settings {
    pub fn has_table_lists(&self) -> bool {
        [&self.schemas, &self.tables]
            .iter()
            .any(|filter| !matches!(filter, Filter::Exclude(list) if list.is_empty()))
    }

    /// Whether the lists take a table of this name. A partition that is sent under its root may answer to both names.
    pub fn captures(
        &self,
        name: &TableName,
        partition: Option<&TableName>,
        cancel: impl Cancel,
    ) -> Result<bool> {
        if name.is_internal() {
            return Ok(false);
        }
        let names = qualified_names(name, partition.filter(|_| self.match_partitions));
        Ok(self.outbox_tables.matches_any(&names, cancel)?
            || (self.schemas.allows(&name.schema, cancel)? && self.tables.allows_any(&names, cancel)?))
    }

    /// Whether an exclude list names a table or its schema.
    pub fn excludes_table(&self, name: &TableName, cancel: impl Cancel) -> Result<bool> {
        let names = |filter: &Filter, name: &str| match filter {
            Filter::Exclude(patterns) => patterns.matches(name, cancel),
            Filter::Include(_) => Ok(false),
        };
        Ok(names(&self.schemas, &name.schema)? || names(&self.tables, &name.to_string())?)
    }
}

pub(crate) fn qualified_names(name: &TableName, partition: Option<&TableName>) -> Vec<String> {
    std::iter::once(name).chain(partition).map(TableName::to_string).collect()
}
