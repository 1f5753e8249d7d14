//! What an event tells of columns and partitions, so that a consumer need not ask the source.

use std::collections::BTreeMap;

use super::catalog::CatalogReader;
use super::definition::ColumnDefinition;
use super::notice::{ColumnDetails, PartitionChange, PartitionEvent};
use super::state::TableState;
use super::types::Types;

/// By name, what the existing rows have in each new column. `None` if they differ, or if it is hidden.
pub(super) type NewValues = BTreeMap<String, Option<Vec<u8>>>;

impl CatalogReader<'_> {
    /// The change logs use no values, and keep their records for a while.
    fn wants_values(&self) -> bool {
        self.settings.logged_tables.is_none()
    }

    pub(super) fn details(
        &self,
        old: Option<&TableState>,
        new: &TableState,
        types: &mut Types,
    ) -> BTreeMap<i16, ColumnDetails> {
        let shows_values = self.wants_values() && new.has_own_events();
        let mut expressions = if shows_values {
            self.catalog.default_expressions(new.own.oid, new.command)
        } else {
            BTreeMap::new()
        };
        let describe = |column: &ColumnDefinition| {
            let number = column.number;
            let before = old.and_then(|old| old.own.column(number));
            let previous_name = before.map(|before| before.name.clone()).filter(|name| *name != column.name);
            let mut details = ColumnDetails { previous_name, ..ColumnDetails::default() };
            let was_hidden = old.is_some_and(|old| old.has_column(number) && !old.is_clear(number));
            // A log follows its rows through the renaming of a label in their key.
            let is_logged_key = !self.wants_values() && new.own.key.contains(&number);
            if (shows_values || is_logged_key) && new.is_clear(number) && !was_hidden {
                details.default_expression = expressions.remove(&number);
                let same_type = before.is_some_and(|before| before.type_oid == column.type_oid);
                let since = old.filter(|_| same_type).unwrap_or(new).command;
                if let Some(labels) = types.labels(column.type_oid, since) {
                    (details.labels, details.renamed_labels) = (Some(labels.all), labels.renamed);
                }
            }
            (number, details)
        };
        new.own.columns.iter().map(describe).collect()
    }

    /// A partitioned table has no rows, so its values are those of its partitions.
    pub(super) fn new_values(&self, old: &TableState, new: &TableState) -> NewValues {
        let added: Vec<_> = new.own.columns.iter().filter(|column| !old.has_column(column.number)).collect();
        if added.is_empty() || new.own.partitioned || !self.wants_values() {
            return NewValues::new();
        }
        let mut values = self.catalog.missing_values(new.own.oid, new.command);
        let value = |column: &ColumnDefinition| {
            (column.name.clone(), values.remove(&column.number).filter(|_| new.is_clear(column.number)))
        };
        added.into_iter().map(value).collect()
    }

    /// Describes what happened to a partition. `None` for a table without a parent.
    pub(super) fn partition_change(
        &self,
        event: PartitionEvent,
        table: &TableState,
    ) -> Option<PartitionChange> {
        let parent = table.parent.as_ref()?;
        let is_shown = table.own.is_partition
            && table.root.is_some()
            && self.wants_values()
            && table.may_show_bound(&self.catalog.partition_key(parent.oid, table.command));
        let bound = is_shown.then(|| self.catalog.bound(table.own.oid, table.command)).flatten();
        Some(PartitionChange { event, name: table.own.name.clone(), parent: parent.name.clone(), bound })
    }
}
