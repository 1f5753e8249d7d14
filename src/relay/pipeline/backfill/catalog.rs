//! What backfills read from the system catalogs.

use std::collections::BTreeMap;

use wal2cdc_core::model::TableName;

use crate::error::Result;
use crate::postgres::Connection;

const RELATIONS: &str = "
    SELECT c.oid, n.nspname, c.relname, c.relkind = 'p', c.relispartition,
           n.nspname = ANY (pg_catalog.current_schemas(false)), greatest(c.reltuples, 0)::int8, i.inhparent,
           c.relfilenode
    FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_catalog.pg_inherits i ON i.inhrelid = c.oid AND i.inhseqno = 1
    WHERE c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't' AND c.oid >= 16384";

const FINGERPRINT: &str = "
    SELECT coalesce(pg_catalog.sum(pg_catalog.hashtextextended(fact, 0)), 0) FROM (
        SELECT (oid, relname, relnamespace, relpersistence)::text FROM pg_catalog.pg_class
        WHERE relkind IN ('r', 'p', 'm') AND relpersistence <> 't'
        UNION ALL SELECT (oid, nspname)::text FROM pg_catalog.pg_namespace
        UNION ALL SELECT (inhrelid, inhparent)::text FROM pg_catalog.pg_inherits
        UNION ALL SELECT (oid, xmin)::text FROM pg_catalog.pg_publication
        UNION ALL SELECT (objid, refobjid)::text FROM pg_catalog.pg_depend
        WHERE refclassid = 'pg_catalog.pg_publication'::regclass
    ) facts (fact)";

/// A table of the database's users, captured or not.
#[derive(Clone, Default)]
pub struct UserTable {
    pub name: TableName,
    pub is_partitioned: bool,
    pub is_partition: bool,
    pub is_on_search_path: bool,
    /// The planner's guess.
    pub rows: u64,
    pub parent: Option<u32>,
    pub file: u32,
}

/// The tables by their numbers.
pub type Relations = BTreeMap<u32, UserTable>;

/// Lists the tables. It locks none.
pub fn relations(connection: &mut Connection) -> Result<Relations> {
    let mut relations = Relations::new();
    for row in connection.query(RELATIONS)? {
        let relation = UserTable {
            name: TableName { schema: row.get(1)?, table: row.get(2)? },
            is_partitioned: row.get(3)?,
            is_partition: row.get(4)?,
            is_on_search_path: row.get(5)?,
            rows: row.get(6)?,
            parent: row.get(7)?,
            file: row.get(8)?,
        };
        relations.insert(row.get(0)?, relation);
    }
    Ok(relations)
}

/// Gives a table and then those above it.
pub fn lineage(relations: &Relations, table: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(table), |oid| relations.get(oid)?.parent).take(relations.len())
}

/// Whether a table has come below `root` since `relations` were listed. It reads only that table's family.
pub fn has_grown(connection: &mut Connection, relations: &Relations, root: u32) -> Result<bool> {
    let family = format!(
        "WITH RECURSIVE below (child, parent) AS (
             SELECT {root}::oid, NULL::oid
             UNION SELECT next.* FROM below, LATERAL (
                 SELECT inhrelid, inhparent FROM pg_catalog.pg_inherits WHERE inhparent = child AND inhseqno = 1 OFFSET 0) next)
         SELECT child, parent FROM below WHERE parent IS NOT NULL
           AND (SELECT relkind IN ('r', 'p') AND relpersistence <> 't' FROM pg_catalog.pg_class WHERE oid = child)"
    );
    for row in connection.query(&family)? {
        if relations.get(&row.get(0)?).and_then(|known| known.parent) != Some(row.get(1)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sums up what decides which tables are captured: their names, their parents and the publications.
pub fn fingerprint(connection: &mut Connection) -> Result<String> {
    connection.query_one(FINGERPRINT)?.get(0)
}
