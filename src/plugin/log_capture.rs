//! What the slot of the change logs captures.

use rustc_hash::{FxHashMap, FxHashSet};
use wal2cdc_core::history::Tracking;
use wal2cdc_core::model::{Column, Identity, Table};
use wal2cdc_core::options::Settings;
use wal2cdc_core::{Result, history};

use super::capture::Capture;
use crate::pg::catalog::invalidation::Dependency;
use crate::pg::catalog::relation::Relation;
use crate::pg::server::Server;

/// Rows go to the log of the nearest table that has one: their own, or one that they are a partition or child of.
/// `is_partial` names the table as a partition of itself.
pub fn decide(
    is_partial: bool,
    relation: &Relation,
    settings: &Settings,
    server: &Server,
    dependencies: &mut Vec<Dependency>,
) -> Result<Capture> {
    let ancestors = relation.all_ancestors();
    dependencies.extend(ancestors.iter().copied().map(Dependency::Relation));
    let log_of = |oid| settings.logged_tables.as_ref()?.get(oid);
    let Some(log) = std::iter::once(relation.oid()).chain(ancestors).find_map(log_of) else {
        return Ok(Capture::Ignored);
    };
    let under =
        |root: &Relation| (relation.describe(Some(root), dependencies), root.describe(None, dependencies));
    let described = Some(log.tracking.table).filter(|&root| root != relation.oid());
    let (mut table, root) = match described.and_then(|root| Relation::with_open(root, under)) {
        Some((table, root)) => (table, Some(root)),
        None => (relation.describe(None, dependencies), None),
    };
    if let Some(root) = root.as_ref().filter(|_| !relation.is_partition()) {
        take_key_of(root, &mut table);
    }
    if is_partial {
        table.partition = Some(table.name.clone());
    }
    let logged = logged_names(root.as_ref().unwrap_or(&table), &log.tracking);
    keep_columns(&mut table, &logged);
    Ok(Capture::Planned(Box::new(history::plan(&table, &log, settings, server)?)))
}

/// A child by inheritance need not have its parent's key, but the log knows its rows by that.
fn take_key_of(parent: &Table, child: &mut Table) {
    let positions: FxHashMap<_, _> = child.columns.iter().map(|it| (&it.name, it.position)).collect();
    let in_child = |at: &usize| {
        positions.get(&parent.columns.iter().find(|column| column.position == *at)?.name).copied()
    };
    if !parent.primary_key.is_empty() {
        child.primary_key = parent.primary_key.iter().filter_map(in_child).collect();
    }
}

fn logged_names(root: &Table, tracking: &Tracking) -> FxHashSet<String> {
    let is_logged = |column: &&Column| !tracking.excludes(column.position as i16 + 1, &column.name);
    root.columns.iter().filter(is_logged).map(|column| column.name.clone()).collect()
}

/// Takes the other columns out of the table, so that nothing can show them. A key that has one is no key.
fn keep_columns(table: &mut Table, names: &FxHashSet<String>) {
    table.columns.retain(|column| names.contains(&column.name));
    let kept: FxHashSet<_> = table.columns.iter().map(|column| column.position).collect();
    let is_kept = |key: &[usize]| key.iter().all(|position| kept.contains(position));
    for key in [&mut table.primary_key, &mut table.unique_key] {
        if !is_kept(key) {
            key.clear();
        }
    }
    if matches!(&table.identity, Identity::Columns(key) if !is_kept(key)) {
        table.identity = Identity::Nothing;
    }
}
