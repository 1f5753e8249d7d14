//! Keeps masks and exclusions on their columns: a feed follows renames, and any reader is told of a rule that has
//! lost its column.

use rustc_hash::FxHashMap;
use wal2cdc_core::host::Host;
use wal2cdc_core::model::{ColumnHistory, TableName};
use wal2cdc_core::options::{NamedColumns, Settings, UnmatchedRules};
use wal2cdc_core::plan::Plan;
use wal2cdc_core::{Error, Result};

use crate::pg::catalog::names::has_table;
use crate::pg::catalog::relation::Relation;
use crate::pg::server::Server;

/// What the feed has noted of a table's columns, there or in an ancestor, by their present names.
pub fn histories(relation: &Relation, settings: &Settings) -> FxHashMap<String, ColumnHistory> {
    let (known, mut histories) = (&settings.former_names, FxHashMap::<_, ColumnHistory>::default());
    if known.is_empty() {
        return histories;
    }
    for table in
        relation.all_ancestors().into_iter().chain([relation.oid()]).filter(|&oid| known.has_table(oid))
    {
        for (number, name) in
            Relation::with_open(table, |table| table.numbered_columns()).into_iter().flatten()
        {
            if let Some(ColumnHistory { names, was_text }) = known.history(table, number) {
                let past = histories.entry(name).or_default();
                past.names.extend(names);
                past.was_text |= was_text;
            }
        }
    }
    histories
}

/// Looks for unmatched rules in each table that a read meets.
#[derive(Default)]
pub struct RuleCheck {
    rules: Option<NamedColumns>,
    /// Whether each table that a rule names exists.
    exists: FxHashMap<String, bool>,
}

impl RuleCheck {
    pub fn catalog_changed(&mut self) {
        self.exists.clear();
    }

    /// Warns or fails, as `column.rules.unmatched` says.
    pub fn run(
        &mut self,
        relation: &Relation,
        plan: &Plan,
        settings: &Settings,
        server: &Server,
    ) -> Result<()> {
        let rules = self.rules.get_or_insert_with(|| NamedColumns::of(settings));
        if rules.is_empty() {
            return Ok(());
        }
        let report = |error: Error| match settings.unmatched_rules {
            UnmatchedRules::Warn => {
                server.warn_once(error);
                Ok(())
            }
            UnmatchedRules::Error => Err(error),
        };
        let histories = histories(relation, settings);
        let columns: Vec<_> = relation.numbered_columns().map(|(_, name)| name).collect();
        for table in lineage(relation) {
            let present: Vec<_> = columns.iter().map(|column| format!("{table}.{column}")).collect();
            let own = histories.values().flat_map(|past| past.names.iter().cloned());
            let former = own.chain(settings.former_names.behind(&present));
            rules.unmatched(&table, present.into_iter().chain(former))?.into_iter().try_for_each(report)?;
        }
        for named in plan.columns_in_clear().flat_map(|column| rules.naming(column)) {
            server.allow_cancel();
            if !*self.exists.entry(named.table.to_string()).or_insert_with(|| has_table(&named.table)) {
                report(named.lost_its_table(&plan.name))?;
            }
        }
        Ok(())
    }
}

fn lineage(relation: &Relation) -> Vec<TableName> {
    let name = |oid| Relation::with_open(oid, |table| table.name(&mut Vec::new()));
    [relation.oid()].into_iter().chain(relation.all_ancestors()).filter_map(name).collect()
}
