//! Keeps values out of a schema event while a rule may have lost its column.
//!
//! `column.rules.unmatched=error` stops a read at a table's next row. A default could get out before that.

use super::catalog::CatalogReader;
use super::definition::TableDefinition;
use super::notice::{ColumnDetails, Notice};
use crate::error::Result;
use crate::options::{NamedColumns, UnmatchedRules};

impl CatalogReader<'_> {
    pub(super) fn withhold_unmatched(&self, notices: &mut [Notice], now: u32) -> Result<()> {
        if notices.is_empty() || self.settings.unmatched_rules != UnmatchedRules::Error {
            return Ok(());
        }
        let rules = NamedColumns::of(self.settings);
        if rules.is_empty() {
            return Ok(());
        }
        for notice in notices {
            let table =
                self.catalog.definition(notice.table.oid, now).unwrap_or_else(|| notice.table.clone());
            let is_unmatched = self.has_unmatched_rule(&rules, &table, now)?;
            for column in &notice.table.columns {
                // A rule for a column of this name may spell out a name that the table has had.
                if is_unmatched || rules.naming(&column.name).any(|rule| rule.table != table.name) {
                    let details = notice.details.entry(column.number).or_default();
                    let previous_name = details.previous_name.take();
                    *details = ColumnDetails { previous_name, ..ColumnDetails::default() };
                    notice.partitions.iter_mut().for_each(|partition| partition.bound = None);
                }
            }
        }
        Ok(())
    }

    /// Whether a rule for the table or an ancestor matches none of its columns, by any of their names.
    fn has_unmatched_rule(&self, rules: &NamedColumns, table: &TableDefinition, now: u32) -> Result<bool> {
        let ancestors = self.other_ancestors(std::slice::from_ref(table), now);
        let owners: Vec<_> = std::iter::once(table).chain(&ancestors).collect();
        let histories = self.histories(&owners);
        for TableDefinition { name, .. } in owners {
            let present: Vec<_> =
                table.columns.iter().map(|column| format!("{name}.{}", column.name)).collect();
            let own = histories.values().flat_map(|history| history.names.iter().cloned());
            let former = own.chain(self.settings.former_names.behind(&present));
            if !rules.unmatched(name, present.into_iter().chain(former))?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
