//! The tables whose changes the stream would send, as they are now.

use std::collections::BTreeMap;

use wal2cdc_core::Result;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::Settings;
use wal2cdc_core::plan::Plan;
use wal2cdc_core::snapshot::rank;
use wal2cdc_core::template::PreparedPlan;

use crate::pg::catalog::relation::LockedTable;
use crate::pg::catalog::tables::{self, ListedTable};
use crate::pg::memory::MemoryContext;
use crate::pg::server::Server;
use crate::pg::snapshot::Snapshot;
use crate::plugin::Capture;

/// What `visit` makes of each captured table, in snapshot order. Only one is locked at a time.
pub fn survey<T>(
    snapshot: &Snapshot,
    settings: &Settings,
    server: &Server,
    mut visit: impl FnMut(ListedTable, &LockedTable, &Plan) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let mut ranked = Vec::new();
    let mut add = |listed: ListedTable| {
        let lineage =
            if settings.via_inheritance_root { listed.inherited_lineage() } else { listed.lineage() };
        // Going by names alone takes no lock, so DDL on other tables holds nothing up.
        if settings.may_capture(&lineage, server)?
            && let Some((table, plan)) = open(&listed, settings, server)?
        {
            let rank = rank(settings, &plan, server)?;
            ranked.extend(visit(listed, &table, &plan)?.map(|found| (rank, found)));
            table.release();
        }
        Result::Ok(())
    };
    let mut memory = MemoryContext::for_rows();
    tables::list(snapshot).into_iter().try_for_each(|listed| memory.scope(|| add(listed)))?;
    ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(ranked.into_iter().map(|(_, found)| found).collect())
}

/// Lists the partitioned tables that the include list names in vain, since partitions of theirs are not captured.
pub fn unsent_parents(snapshot: &Snapshot, settings: &Settings, server: &Server) -> Result<Vec<TableName>> {
    let mut parents = BTreeMap::new();
    if settings.via_partition_root && settings.publications.is_none() {
        return Ok(Vec::new());
    }
    let mut add = |listed: ListedTable| {
        if let Some(parent) = settings.listed_parent(&listed.lineage(), server)?
            && !parents.contains_key(&parent.quoted())
        {
            // One partition answers for the others.
            let opened = open(&listed, settings, server)?;
            parents.insert(parent.quoted(), opened.is_none().then(|| parent.clone()));
            opened.into_iter().for_each(|(table, _)| table.release());
        }
        Result::Ok(())
    };
    let mut memory = MemoryContext::for_rows();
    tables::list(snapshot).into_iter().try_for_each(|listed| memory.scope(|| add(listed)))?;
    Ok(parents.into_values().flatten().collect())
}

/// Locks a table, and makes its plan. `None` for one that is gone or not captured after all.
pub fn open(
    table: &ListedTable,
    settings: &Settings,
    server: &Server,
) -> Result<Option<(LockedTable, Box<PreparedPlan>)>> {
    let Some(table) = table.lock() else { return Ok(None) };
    if let Capture::Planned(plan) = Capture::decide(&table.relation(), settings, server, &mut Vec::new())? {
        return Ok(Some((table, plan)));
    }
    table.release();
    Ok(None)
}

/// The attribute positions of some of a plan's columns.
pub fn positions<'a>(plan: &'a Plan, columns: &'a [usize]) -> impl Iterator<Item = usize> + 'a {
    columns.iter().map(|&index| plan.columns[index].position)
}
