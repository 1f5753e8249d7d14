//! The catalog's rows for tables and their columns.

use std::collections::{BTreeMap, BTreeSet};

use postgres_protocol::escape::escape_literal;
use serde::Deserialize;
use wal2cdc_core::model::TableName;

use crate::error::{Error, Result};
use crate::postgres::{Connection, Row};
use crate::source::tables::{CapturedTable, oid_array, sql_name, text_array};

/// Every server has the objects below this oid.
pub(super) const FIRST_USER_OID: u32 = 16384;

const DEFAULT_COLLATION: u32 = 100;

/// A default has no column in it, so it is printed without its table, which would be locked.
const TABLES: &str = "
    SELECT to_json(t) FROM (
        SELECT c.oid::int8, nspname AS schema, relname AS name, relkind = 'p' AS is_partitioned,
               relfilenode::int8 AS file, relnatts AS last_number,
               EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS has_parent,
               ARRAY(WITH RECURSIVE above (id, writer) AS (
                         SELECT c.oid, NULL::int8
                         UNION SELECT inhparent, i.xmin::text::int8 FROM pg_inherits i, above WHERE inhrelid = id)
                     SELECT writer FROM above WHERE writer IS NOT NULL ORDER BY 1) AS linked_by,
               relkind = 'p' AND NOT EXISTS (
                   WITH RECURSIVE below (id) AS (
                       SELECT c.oid UNION SELECT inhrelid FROM pg_inherits, below WHERE inhparent = id)
                   SELECT FROM below JOIN pg_class part ON part.oid = id WHERE part.relkind <> 'p') AS is_hollow,
               (SELECT (indkey::int2[])[:indnkeyatts - 1] FROM pg_index
                WHERE indrelid = c.oid AND indisprimary AND indimmediate AND indisvalid) AS primary_key,
               (SELECT (indkey::int2[])[:indnkeyatts - 1] FROM pg_index
                WHERE indrelid = c.oid AND indisreplident AND indisvalid) AS identity_key,
               (SELECT coalesce(json_agg(a ORDER BY number), '[]') FROM (
                    SELECT attnum AS number, attname AS name, atttypid::int8 AS type_oid, atttypmod AS modifier,
                           format_type(atttypid, atttypmod) AS type_name, attnotnull AS not_null,
                           attgenerated <> '' AS is_generated, adbin::text AS tree,
                           CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, 0) END AS expression
                    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a) AS attributes
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ($oids)) t";

/// A row of the catalog gets another `xmin` whenever DDL changes it.
const DIGEST: &str = "
    WITH tables AS MATERIALIZED (
        SELECT oid, xmin FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'm', 'c') AND relpersistence <> 't')
    SELECT count(*) || ' ' || coalesce(sum(hashtextextended(writer::text, 0)), 0) FROM (
        SELECT xmin FROM tables
        UNION ALL SELECT a.xmin FROM pg_attribute a JOIN tables ON attrelid = tables.oid WHERE attrelid >= 16384
        UNION ALL SELECT i.xmin FROM pg_index i JOIN tables ON indrelid = tables.oid WHERE indisunique
        UNION ALL SELECT d.xmin FROM pg_attrdef d JOIN tables ON adrelid = tables.oid
        UNION ALL SELECT i.xmin FROM pg_inherits i JOIN tables ON inhrelid = tables.oid
        UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'e', 'r')
        UNION ALL SELECT xmin FROM pg_enum
        UNION ALL SELECT xmin FROM pg_namespace WHERE nspname NOT LIKE 'pg\\_%'
        UNION ALL SELECT xmin FROM pg_publication
        UNION ALL SELECT xmin FROM pg_depend WHERE refclassid = 'pg_publication'::regclass
    ) facts (writer)";

#[derive(Deserialize)]
pub struct CatalogTable {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub is_partitioned: bool,
    /// Whether it is partitioned and has no partition.
    pub is_hollow: bool,
    pub has_parent: bool,
    /// The transactions that gave it, and its ancestors, their parents.
    pub linked_by: Vec<u32>,
    pub file: u32,
    pub last_number: i16,
    pub(super) primary_key: Option<Vec<i16>>,
    pub(super) identity_key: Option<Vec<i16>>,
    pub attributes: Vec<LiveAttribute>,
}

/// A column that has not been dropped.
#[derive(Default, Deserialize)]
pub struct LiveAttribute {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub type_name: String,
    pub not_null: bool,
    pub is_generated: bool,
    /// Its default or generation, as the catalog stores it.
    tree: Option<String>,
    expression: Option<String>,
}

impl CatalogTable {
    /// Reads those of the tables that exist.
    pub fn read(
        connection: &mut Connection,
        oids: impl IntoIterator<Item = u32>,
    ) -> Result<BTreeMap<u32, Self>> {
        let rows = connection.query(&TABLES.replace("$oids", &oid_array(oids)))?;
        rows.iter().map(|row| row.json(0).map(|table: Self| (table.oid, table))).collect()
    }

    pub fn table_name(&self) -> TableName {
        TableName { schema: self.schema.clone(), table: self.name.clone() }
    }

    pub fn attribute(&self, number: i16) -> Option<&LiveAttribute> {
        self.attributes.binary_search_by_key(&number, |it| it.number).ok().map(|at| &self.attributes[at])
    }
}

/// Gives the numbers that follow a label in a stored expression.
fn numbers<'a>(tree: &'a str, label: &'a str) -> impl Iterator<Item = u32> + 'a {
    tree.split(label).skip(1).filter_map(|rest| rest.split([' ', '}']).next()?.parse().ok())
}

/// Whether an expression uses no function, operator or sequence of the users'.
fn is_portable(tree: &str) -> bool {
    const REGCLASS: u32 = 2205;
    [":funcid ", ":opno "].into_iter().flat_map(|label| numbers(tree, label)).all(|oid| oid < FIRST_USER_OID)
        && numbers(tree, ":consttype ").all(|oid| oid != REGCLASS)
}

impl LiveAttribute {
    pub(super) fn portable_default(&self) -> Option<String> {
        self.expression.clone().filter(|_| self.tree.as_deref().is_some_and(is_portable))
    }

    /// Whether it is generated from a column that `is_meant` picks by its number.
    pub fn is_generated_from(&self, is_meant: impl Fn(i16) -> bool) -> bool {
        let tree = self.tree.as_deref().filter(|_| self.is_generated).unwrap_or_default();
        numbers(tree, ":varattno ").any(|number| is_meant(number as i16))
    }

    pub(super) fn portable_generation(&self, columns: &BTreeSet<i16>) -> Option<u32> {
        let tree = self.tree.as_deref().filter(|tree| self.is_generated && is_portable(tree))?;
        // The copy's columns have its database's collation.
        let has_own_collation = numbers(tree, ":varcollid ").any(|oid| oid != 0 && oid != DEFAULT_COLLATION);
        (!self.is_generated_from(|number| !columns.contains(&number)) && !has_own_collation)
            .then(|| crc32fast::hash(tree.as_bytes()))
    }
}

/// Gives a text that changes with any DDL on users' tables, types, schemas and publications.
pub fn digest(connection: &mut Connection) -> Result<String> {
    connection.query_one(DIGEST)?.get(0)
}

/// Fails, as a transient error, if a table with one of these oids or names has lost its name since the snapshot.
pub fn check_still_named(connection: &mut Connection, oids: &[u32], names: &[String]) -> Result<()> {
    let sql = format!(
        "SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE (c.oid = ANY ({}) OR relname = ANY ({}::name[])) AND relpersistence = 'p'
           AND (pg_identify_object_as_address(c.tableoid, c.oid, 0)).object_names
               IS DISTINCT FROM ARRAY[nspname, relname]::text[] COLLATE \"C\"",
        oid_array(oids),
        text_array(names)
    );
    let Some(row) = connection.query(&sql)?.pop() else { return Ok(()) };
    Err(Error::transient(format!(
        "table {} was dropped or renamed after the snapshot was taken",
        row.get::<String>(0)?
    )))
}

/// How a column is generated.
pub struct Generation {
    pub sql: String,
    pub is_stored: bool,
    /// Whether a function or operator in it is given the database's collation.
    pub may_use_locale: bool,
}

/// Prints a generated column's expression. It needs a transaction, and locks the table for a moment.
pub fn generation(connection: &mut Connection, table: u32, number: i16) -> Result<Option<Generation>> {
    let sql = format!(
        "SAVEPOINT expression; SELECT pg_get_expr(adbin, adrelid), attgenerated = 's', adbin
         FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
         WHERE adrelid = {table}::oid AND adnum = {number}; ROLLBACK TO expression; RELEASE expression"
    );
    let Some(row) = connection.query(&sql)?.pop() else { return Ok(None) };
    let may_use_locale = numbers(&row.get::<String>(2)?, ":inputcollid ").any(|oid| oid == DEFAULT_COLLATION);
    let is_stored = row.get(1)?;
    Ok(row.get::<Option<String>>(0)?.map(|sql| Generation { sql, is_stored, may_use_locale }))
}

/// Names the database's locale. PostgreSQL 15 and 17 have each added a column for it.
pub fn locale(connection: &mut Connection) -> Result<String> {
    let sql = "SELECT concat_ws(' ', datcollate, datctype, to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale')
               FROM pg_database d WHERE datname = current_database()";
    connection.query_one(sql)?.get(0)
}

/// What the rows that are older than a column have in it.
#[derive(Clone, Debug, PartialEq)]
pub enum Fill {
    Null,
    Value(String),
    /// They differ, or nothing tells.
    Unknown,
}

/// Finds a new column's fill. It holds only if none of the members has been rewritten.
pub fn fill(
    connection: &mut Connection,
    members: impl IntoIterator<Item = u32>,
    column: &str,
) -> Result<Fill> {
    let rows = connection.query(&format!(
        "SELECT DISTINCT CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END COLLATE \"C\"
         FROM pg_attribute WHERE attrelid = ANY ({}) AND attname = {}",
        oid_array(members),
        escape_literal(column)
    ))?;
    Ok(match &rows[..] {
        [] => Fill::Null,
        [only] => only.get::<Option<String>>(0)?.map_or(Fill::Null, Fill::Value),
        _ => Fill::Unknown,
    })
}

/// Whether a partition or child may have had rows before it got its parent. It locks the table for a moment.
pub fn has_brought_rows(connection: &mut Connection, member: &CapturedTable) -> Result<bool> {
    let (oid, name) = (member.oid, sql_name(&member.name));
    let sql = format!(
        "SAVEPOINT member;
         SELECT NOT EXISTS (
             WITH RECURSIVE links (child, parent, writer) AS (
                 SELECT inhrelid, inhparent, xmin FROM pg_inherits WHERE inhrelid = {oid}::oid
                 UNION ALL SELECT inhrelid, inhparent, i.xmin FROM pg_inherits i, links WHERE inhrelid = parent)
             SELECT FROM pg_type made
             WHERE typrelid = {oid}::oid AND EXISTS (SELECT FROM links WHERE child = typrelid AND writer = made.xmin)
               AND NOT EXISTS (SELECT FROM links WHERE age(writer) < age(made.xmin))
               AND NOT EXISTS (SELECT FROM ONLY {name} own WHERE age(own.xmin) >= age(made.xmin)));
         ROLLBACK TO member; RELEASE member"
    );
    connection.query_one(&sql)?.get(0)
}

/// A partition, with the SQL for its name, its parent's, its bound and how it is partitioned itself.
pub struct Partition {
    pub name: String,
    pub parent: String,
    pub bound: String,
    pub key: Option<String>,
}

/// Lists a table's partitions, each after its parent.
pub fn partitions(connection: &mut Connection, table: u32) -> Result<Vec<Partition>> {
    let rows = connection.query(&format!(
        "WITH RECURSIVE below (child, parent, depth) AS (
             SELECT {table}::oid, NULL::oid, 0
             UNION ALL SELECT inhrelid, inhparent, depth + 1 FROM pg_inherits, below WHERE inhparent = child)
         SELECT child::regclass, parent::regclass, pg_get_expr(relpartbound, 0), pg_get_partkeydef(child)
         FROM below JOIN pg_class ON oid = child WHERE relispartition AND depth > 0 ORDER BY depth, child"
    ))?;
    let read = |row: &Row| {
        Ok(Partition { name: row.get(0)?, parent: row.get(1)?, bound: row.get(2)?, key: row.get(3)? })
    };
    rows.iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_expressions_of_built_in_parts_and_sent_columns_are_copied() {
        let generated = |tree: &str| LiveAttribute {
            is_generated: true,
            tree: Some(tree.into()),
            ..LiveAttribute::default()
        };
        let sent = BTreeSet::from([1, 2]);
        assert!(
            generated("{OPEXPR :opno 551 :args ({VAR :varattno 2})}").portable_generation(&sent).is_some()
        );
        for tree in [
            "{VAR :varattno 3}",
            "{VAR :varattno 2 :varcollid 12345}",
            "{FUNCEXPR :funcid 16400 :args <>}",
            "{CONST :consttype 2205 :constlen 4}",
        ] {
            assert_eq!(generated(tree).portable_generation(&sent), None, "{tree}");
        }
    }
}
