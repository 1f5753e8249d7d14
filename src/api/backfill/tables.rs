//! The tables of a backfill, as they are now: which hold a load's rows, and by which key they are read.

use rustc_hash::FxHashSet;
use wal2cdc_core::Result;
use wal2cdc_core::backfill::Delivery;
use wal2cdc_core::backfill::progress::ScanBasis;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::Settings;
use wal2cdc_core::plan::Plan;
use wal2cdc_core::template::PreparedPlan;

use super::Run;
use crate::api::captured;
use crate::pg::catalog::relation::Relation;
use crate::pg::catalog::{self, inheritance};
use crate::pg::fmgr::spi;
use crate::pg::locks::{Lock, Mode};
use crate::pg::memory::MemoryContext;
use crate::pg::snapshot::Snapshot;
use crate::plugin::Capture;

/// A table whose rows the feed delivers. A partitioned table is one only while it has no partition.
#[derive(Clone)]
pub struct Member {
    pub oid: u32,
    /// The table whose name its events carry, and that name.
    pub root: u32,
    pub name: TableName,
    pub own_name: TableName,
    pub is_outbox: bool,
    pub has_rows: bool,
    pub has_parent: bool,
    /// `None` without a usable key.
    pub basis: Option<ScanBasis>,
}

/// The key index and the version of a table. The index is a B-tree whose keys identify every row: from 18 on a NOT NULL
/// can be NOT VALID, and leave nulls.
///
/// A table may have been away and come back, so the version has the transactions that attached it, and the one that
/// last wrote the row type of its root $5, as a rename does.
const BASIS: &str = "
    SELECT (SELECT i.indexrelid FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am am ON am.oid = c.relam
            WHERE i.indrelid = $1 AND am.amname = 'btree'
              AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
              AND NOT EXISTS (
                  SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
                  AND (NOT attnotnull OR EXISTS (
                      SELECT FROM pg_constraint
                      WHERE conrelid = $1 AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey))))
            ORDER BY i.indisprimary DESC, i.indisreplident DESC, i.indexrelid LIMIT 1),
           concat_ws(' ', $4, pg_relation_filenode($1), ARRAY(
               SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
               WHERE r.prrelid = ANY ($2) AND p.pubname = ANY ($3::name[]) ORDER BY 1),
               ARRAY(SELECT xmin::text FROM pg_inherits WHERE inhrelid = ANY ($2) ORDER BY inhrelid, inhseqno),
               (SELECT t.xmin FROM pg_class c JOIN pg_type t ON t.oid = c.reltype WHERE c.oid = $5))";

const CHILDLESS_ROOTS: &str = "SELECT oid FROM pg_class c WHERE relkind = 'p' AND NOT relispartition
                               AND relpersistence = 'p' AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)";

/// The table and all that are below it.
pub fn tree(top: u32) -> Vec<u32> {
    [vec![top], inheritance::descendants(top)].concat()
}

/// The table and all that are above it.
pub fn lineage(relation: &Relation) -> Vec<u32> {
    [vec![relation.oid()], relation.all_ancestors()].concat()
}

/// A table's name, unless it is gone.
pub fn name_of(table: u32) -> Option<TableName> {
    let query =
        "SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE c.oid = $1";
    spi::query(query, &[&table], |row| TableName { schema: row.value(0), table: row.value(1) }).pop()
}

pub fn is_unlogged(table: u32) -> bool {
    spi::scalar("SELECT relpersistence <> 'p' FROM pg_class WHERE oid = $1", &[&table]) == Some(true)
}

pub fn is_partitioned(table: u32) -> bool {
    spi::scalar("SELECT relkind = 'p' FROM pg_class WHERE oid = $1", &[&table]) == Some(true)
}

impl Run<'_> {
    /// All members, in snapshot order. Only those in `wanted`, if that is given, get their basis.
    pub(super) fn survey(&self, settings: &Settings, wanted: Option<&FxHashSet<u32>>) -> Result<Vec<Member>> {
        let snapshot = Snapshot::of_query();
        let mut members = captured::survey(&snapshot, settings, &self.server, |listed, table, plan| {
            let relation = table.relation();
            let is_wanted = wanted.is_none_or(|wanted| wanted.contains(&relation.oid()));
            Ok(self.member(&relation, plan, settings, is_wanted).filter(|_| listed.is_logged))
        })?;
        snapshot.release();
        self.server.restore_settings();
        members.extend(self.members_among(&spi::query(CHILDLESS_ROOTS, &[], |row| row.value(0)), settings)?);
        Ok(members)
    }

    /// The members among these tables. Only one is locked at a time.
    pub(super) fn members_among(&self, tables: &[u32], settings: &Settings) -> Result<Vec<Member>> {
        let inspect = |table| {
            let lock = Lock::Table(table, Mode::AccessShare);
            lock.acquire();
            let found = self.inspect(table, settings)?;
            lock.release();
            Ok(found.map(|(member, _)| member))
        };
        let mut memory = MemoryContext::for_rows();
        tables.iter().filter_map(|&table| memory.scope(|| inspect(table)).transpose()).collect()
    }

    /// Describes a locked table, and makes its plan. `None` if it is no member.
    pub(super) fn inspect(
        &self,
        table: u32,
        settings: &Settings,
    ) -> Result<Option<(Member, Box<PreparedPlan>)>> {
        let may_be_member = "SELECT relpersistence = 'p' AND (relkind = 'r' OR relkind = 'p'
                                    AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = $1))
                             FROM pg_class WHERE oid = $1";
        if catalog::names::quoted_name(table).is_none() || spi::scalar(may_be_member, &[&table]) != Some(true)
        {
            return Ok(None);
        }
        let inspect = |relation: &Relation| {
            let capture = Capture::decide(relation, settings, &self.server, &mut Vec::new())?;
            let Capture::Planned(plan) = capture else { return Ok(None) };
            Ok(self.member(relation, &plan, settings, true).map(|member| (member, plan)))
        };
        let found = Relation::with_open(table, inspect).unwrap_or(Ok(None));
        self.server.restore_settings();
        found
    }

    fn member(
        &self,
        relation: &Relation,
        plan: &Plan,
        settings: &Settings,
        with_basis: bool,
    ) -> Option<Member> {
        let delivery = plan.delivery(settings, &self.server);
        if delivery == Delivery::Dropped || relation.is_materialized_view() {
            return None;
        }
        let (oid, lineage, has_rows) = (relation.oid(), lineage(relation), !relation.is_partitioned());
        let has_the_name = |table| {
            Relation::with_open(table, |table| table.name(&mut Vec::new()) == plan.name) == Some(true)
        };
        let root = lineage.iter().copied().find(|&table| has_the_name(table)).unwrap_or(oid);
        let read_basis = || {
            let publications: Vec<_> =
                settings.publications.iter().flat_map(|all| all.names.clone()).collect();
            let read = |row: &spi::Row| {
                let key_index = if has_rows { row.get(0)? } else { 0 };
                Some(ScanBasis { key_index, version: row.get(1) })
            };
            spi::query(BASIS, &[&oid, &lineage, &publications, &plan.name.quoted(), &root], read).pop()?
        };
        Some(Member {
            oid,
            root,
            name: plan.name.clone(),
            own_name: plan.leaf().clone(),
            is_outbox: delivery == Delivery::Outbox,
            has_rows,
            has_parent: lineage.len() > 1,
            basis: with_basis.then(read_basis).flatten(),
        })
    }
}
