//! What differs between two states of a table.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::CatalogReader;
use super::definition::{ColumnDefinition, TableDefinition};
use super::notice::Reason;
use super::state::TableState;

/// Whether a consumer's idea of the columns is out of date.
fn has_other_columns(before: &TableDefinition, after: &TableDefinition) -> bool {
    before
        .columns
        .iter()
        .map(ColumnDefinition::definition)
        .ne(after.columns.iter().map(ColumnDefinition::definition))
}

/// Whether a name has passed from one column to another.
fn has_replaced_column(before: &TableDefinition, after: &TableDefinition) -> bool {
    let numbers: BTreeMap<_, _> = before.columns.iter().map(|column| (&column.name, column.number)).collect();
    after.columns.iter().any(|column| numbers.get(&column.name).is_some_and(|&old| old != column.number))
}

fn those<const N: usize>(reasons: [(Reason, bool); N]) -> impl Iterator<Item = Reason> {
    reasons.into_iter().filter_map(|(reason, holds)| holds.then_some(reason))
}

impl CatalogReader<'_> {
    /// The reasons that the rows of a new table have no events.
    pub(super) fn filled(&self, new: &TableState, since: u32) -> BTreeSet<Reason> {
        those([
            (Reason::Persistence, self.was_unlogged(new, since)),
            (Reason::Refresh, new.own.populated == Some(true)),
        ])
        .collect()
    }

    /// The reasons that stored rows give other JSON without a row event. A partition's count for its root.
    pub(super) fn refilled(&self, old: &TableState, new: &TableState) -> BTreeSet<Reason> {
        let (before, after) = (&old.own, &new.own);
        let rewritten = before.file != after.file;
        let mut reasons: BTreeSet<_> = those([
            (Reason::Persistence, before.unlogged != after.unlogged || self.was_unlogged(new, old.command)),
            (
                Reason::Refresh,
                after.populated.is_some() && (rewritten || before.populated != after.populated),
            ),
        ])
        .collect();
        let goes_on = old.root == new.root;
        let reason = |column: &ColumnDefinition| {
            let treatment = new.treatment(column.number)?;
            match before.column(column.number) {
                _ if !old.has_column(column.number) => {
                    (column.implied || rewritten).then_some(Reason::Default)
                }
                _ if goes_on && old.treatment(column.number) != Some(treatment) => Some(Reason::Filter),
                Some(was)
                    if rewritten && was.was_altered(column) || !self.reads_alike(was, column, treatment) =>
                {
                    Some(Reason::Rewrite)
                }
                _ => None,
            }
        };
        reasons.extend(after.columns.iter().filter_map(reason));
        reasons
    }

    /// The reasons that concern only a table with events of its own.
    pub(super) fn redefined(&self, old: &TableState, new: &TableState) -> impl Iterator<Item = Reason> {
        let renamed = old.own.name != new.own.name;
        let stays = old.parent_oid() == new.parent_oid();
        let took_a_name = || self.catalog.namesake(new.own.oid).is_some_and(|other| other != new.own.oid);
        let goes_on = old.has_own_events() && new.has_own_events();
        those([
            (Reason::Name, renamed),
            (Reason::Columns, has_other_columns(&old.own, &new.own)),
            (Reason::Key, old.key != new.key || old.own.key != new.own.key),
            (
                Reason::Replace,
                goes_on && (has_replaced_column(&old.own, &new.own) || renamed && took_a_name()),
            ),
            (Reason::Captured, !old.has_own_events() && (renamed || stays)),
            (Reason::Publication, stays && old.route != new.route),
        ])
    }

    /// Whether one key has given way to another, or the first one has values that the reader never saw. The
    /// transaction may have dropped the old key some commands ago.
    pub(super) fn is_rekeyed(&self, old: &TableState, new: &TableState) -> bool {
        let (before, after) = (&old.own.key, &new.own.key);
        if after.is_empty() || before == after {
            return false;
        }
        let first = || {
            self.catalog
                .definition(new.own.oid, 0)
                .map(|definition| definition.key)
                .filter(|key| !key.is_empty())
        };
        !before.is_empty()
            || !after.iter().all(|&number| new.is_clear(number))
            || first().is_some_and(|first| first != *after)
    }

    /// Whether a table was unlogged at any command since `from`. Changing that gives it a new file, and no file
    /// comes back, so bisection finds every one.
    fn was_unlogged(&self, new: &TableState, from: u32) -> bool {
        let TableDefinition { oid, file, .. } = new.own;
        // A table's first file has its oid.
        if file == oid || new.own.partitioned {
            return false;
        }
        let at = |command| (command, self.catalog.storage(oid, command));
        let mut spans = vec![(at(from), (new.command, Some((file, new.own.unlogged))))];
        while let Some((start, end)) = spans.pop() {
            if [start.1, end.1].iter().flatten().any(|&(_, unlogged)| unlogged) {
                return true;
            }
            if start.1 != end.1 && end.0.saturating_sub(start.0) > 1 {
                let middle = at(start.0.midpoint(end.0));
                spans.extend([(start, middle), (middle, end)]);
            }
        }
        false
    }
}
