//! What the catalog says of tables. None of it locks a table, but for the text of a row filter.

use std::collections::HashMap;

use serde::Deserialize;
use wal2cdc_core::capture::Membership;
use wal2cdc_core::history::LOG_TABLE_MARK;
use wal2cdc_core::model::TableName;

use super::super::message::{Relation, RelationColumn};
use super::Catalog;
use crate::error::Result;
use crate::source::tables::{oid_array, text_array};

/// The oid of the first object that is not built in.
pub(super) const FIRST_USER_OID: u32 = 16384;
const WITH_SCHEMA: &str = "JOIN pg_namespace n ON n.oid = c.relnamespace";
const IS_PARENT: &str = "(relkind = 'p' OR relhassubclass)";
const COLUMN_NAMES: &str = "ARRAY(SELECT attname FROM pg_attribute \
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)";
/// A table's row type is renamed and moved with it, and is written less often than its own row.
const NAME_WRITERS: &str = "json_build_object('schema', n.xmin::text::int8, \
    'table', (SELECT xmin::text::int8 FROM pg_type WHERE oid = c.reltype)) AS name_writers";

/// Each `writer` is the transaction that made that version of a catalog row.
#[derive(Default, Deserialize)]
pub struct TableFacts {
    pub oid: u32,
    #[serde(flatten, with = "Name")]
    pub name: TableName,
    pub is_partitioned: bool,
    pub is_partition: bool,
    pub is_parent: bool,
    pub is_log_table: bool,
    pub identity: char,
    /// Changes whenever the rows are written anew.
    pub file: u32,
    pub may_use_schema: bool,
    /// Whether policies apply to the relay's role.
    pub has_row_security: bool,
    pub writer: u32,
    /// The transaction that made the table.
    pub creator: u32,
    /// The transaction that put it into its schema.
    pub mover: u32,
    pub name_writers: NameWriters,
    /// Dropped ones included.
    pub attributes: Vec<Attribute>,
    /// The valid unique ones.
    pub indexes: Vec<Index>,
    /// The nearest first.
    pub ancestors: Vec<Ancestor>,
    pub listings: Vec<Listing>,
}

#[derive(Deserialize)]
#[serde(remote = "TableName")]
struct Name {
    schema: String,
    table: String,
}

/// The last transactions that may have changed the two parts of a table's name.
#[derive(Default, Deserialize)]
pub struct NameWriters {
    pub schema: u32,
    table: u32,
}

impl NameWriters {
    /// Lists those that may have made one name of another.
    pub fn of(&self, former: &TableName, present: &TableName) -> impl Iterator<Item = u32> + use<> {
        let writers = [(former != present, self.table), (former.schema != present.schema, self.schema)];
        writers.into_iter().filter_map(|(differs, writer)| differs.then_some(writer))
    }
}

#[derive(Clone, Default, Deserialize)]
pub struct Attribute {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub not_null: bool,
    pub is_dropped: bool,
    pub is_generated: bool,
    pub is_virtual: bool,
    pub may_select: bool,
    /// Whether it is a string or an enum, which any mask can hide.
    pub is_text: bool,
    /// The expression, and the name of the column's type as a cast in it would have it.
    pub default: Option<(String, String)>,
    pub writer: u32,
}

#[derive(Default, Deserialize)]
pub struct Index {
    pub name: String,
    pub is_primary: bool,
    pub is_identity: bool,
    pub is_deferrable: bool,
    pub columns: Vec<i16>,
    pub key_count: usize,
    pub writer: u32,
}

#[derive(Default, Deserialize)]
pub struct Ancestor {
    pub oid: u32,
    #[serde(flatten, with = "Name")]
    pub name: TableName,
    /// Whether first parents lead to it.
    pub is_first: bool,
    pub columns: Vec<String>,
    /// Those columns' numbers.
    pub numbers: Vec<i16>,
    pub primary_key: Vec<String>,
    pub writer: u32,
    pub name_writers: NameWriters,
    /// Of the row that makes it a parent.
    pub link_writer: u32,
}

/// A publication that has the table or one of its ancestors.
#[derive(Deserialize)]
pub struct Listing {
    pub publication: String,
    pub via_root: bool,
    /// Changes with the publication's options, and when a table that it has by its schema leaves and comes back.
    pub version: i32,
    pub table: u32,
    pub columns: Option<Vec<String>>,
    pub row_filter: Option<String>,
    /// The row filter as it is stored, which takes no lock to read.
    pub filter_tree: Option<String>,
}

/// A table with partitions or children.
#[derive(Deserialize)]
pub struct Parent {
    #[serde(flatten, with = "Name")]
    pub name: TableName,
    pub is_partitioned: bool,
    pub columns: Vec<String>,
}

#[derive(Deserialize)]
pub struct ListedTable {
    pub oid: u32,
    #[serde(flatten, with = "Name")]
    pub name: TableName,
    pub is_partitioned: bool,
    pub has_parent: bool,
    pub is_parent: bool,
}

#[derive(Deserialize)]
pub struct Descendant {
    pub oid: u32,
    #[serde(flatten, with = "Name")]
    pub name: TableName,
    pub link_writer: u32,
}

/// Which of the costlier facts are wanted.
pub struct TableQuery<'a> {
    pub version: u32,
    /// Those that the slot is read with.
    pub publications: &'a [String],
    pub defaults: bool,
    pub row_filters: bool,
}

/// Gives the SQL for the transaction that has put a table into its schema. The cast keeps the server to the table's index.
fn mover(table: &str) -> String {
    format!(
        "coalesce((SELECT xmin::text::int8 FROM pg_depend WHERE (classid, objid) = ('pg_class'::regclass, {table}.oid) \
         AND refclassid::int8 = 'pg_namespace'::regclass::int8 LIMIT 1), 0)"
    )
}

impl TableQuery<'_> {
    fn listings(&self) -> String {
        let (schema_entry, columns, filter_tree, row_filter) = match self.version {
            ..150_000 => ("NULL::oid", "NULL", "NULL", "NULL"),
            _ => (
                "(SELECT oid FROM pg_publication_namespace WHERE (pnpubid, pnnspid) = (p.oid, t.relnamespace))",
                "(SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = t.oid AND attnum = ANY(r.prattrs))",
                "r.prqual::text",
                if self.row_filters { "pg_get_expr(r.prqual, r.prrelid)" } else { "NULL" },
            ),
        };
        // Without the limit, the server may read all entries for each table.
        format!(
            "SELECT p.pubname AS publication, p.pubviaroot AS via_root, t.oid::int8 AS table, \
             hashtext(concat_ws(' ', p.oid, p.xmin, entry, CASE WHEN entry IS NOT NULL THEN {} END)) AS version, \
             CASE WHEN NOT is_whole THEN {columns}::json END AS columns, \
             CASE WHEN NOT is_whole THEN {filter_tree} END AS filter_tree, \
             CASE WHEN NOT is_whole THEN {row_filter} END AS row_filter \
             FROM pg_publication p JOIN pg_class t ON t.oid = ANY(c.oid || ARRAY(SELECT parent FROM above)) \
             CROSS JOIN LATERAL (SELECT {schema_entry} OFFSET 0) s (entry) \
             CROSS JOIN LATERAL (SELECT p.puballtables OR entry IS NOT NULL) w (is_whole) \
             LEFT JOIN LATERAL (SELECT * FROM pg_publication_rel \
              WHERE (prpubid, prrelid) = (p.oid, t.oid) LIMIT 1) r ON true \
             WHERE p.pubname = ANY({}) AND (is_whole OR r.oid IS NOT NULL)",
            mover("t"),
            text_array(self.publications)
        )
    }

    fn sql(&self, oids: &[u32]) -> String {
        let list = |rows: &str| format!("(SELECT coalesce(json_agg(item), '[]') FROM ({rows}) item)");
        // A default reads no column. Given the table, the function would lock it.
        let attributes = list(&format!(
            "SELECT attnum AS number, attname AS name, atttypid::int8 AS type_oid, atttypmod AS modifier, \
             attnotnull AS not_null, attisdropped AS is_dropped, attgenerated <> '' AS is_generated, \
             attgenerated = 'v' AS is_virtual, a.xmin::text::int8 AS writer, \
             coalesce(has_column_privilege(attrelid, attnum, 'SELECT'), true) AS may_select, \
             coalesce((SELECT typcategory IN ('S', 'E') FROM pg_type WHERE oid = atttypid), false) AS is_text, \
             (SELECT ARRAY[pg_get_expr(adbin, 0), format_type(atttypid, -1)] FROM pg_attrdef \
              WHERE {} AND (adrelid, adnum) = (attrelid, attnum) AND attgenerated = '') AS default \
             FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum",
            self.defaults
        ));
        let indexes = list(
            "SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) AS name, indisprimary AS is_primary, \
             NOT indimmediate AS is_deferrable, \
             CASE c.relreplident WHEN 'd' THEN indisprimary AND indimmediate WHEN 'i' THEN indisreplident \
             ELSE false END AS is_identity, indkey::int2[] AS columns, indnkeyatts AS key_count, \
             i.xmin::text::int8 AS writer FROM pg_index i WHERE indrelid = c.oid AND indisunique AND indisvalid",
        );
        let ancestors = list(&format!(
            "SELECT c.oid::int8, nspname AS schema, relname AS table, is_first, link_writer, \
             c.xmin::text::int8 AS writer, {NAME_WRITERS}, {COLUMN_NAMES} AS columns, \
             ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped \
              ORDER BY attnum) AS numbers, \
             ARRAY(SELECT attname FROM pg_index, unnest(indkey) WITH ORDINALITY k (number, place), pg_attribute \
              WHERE indrelid = c.oid AND indisprimary AND place <= indnkeyatts \
              AND (attrelid, attnum) = (c.oid, number) ORDER BY place) AS primary_key \
             FROM above JOIN pg_class c ON c.oid = parent {WITH_SCHEMA} ORDER BY depth, c.oid"
        ));
        let listings =
            if self.publications.is_empty() { "'[]'::json".into() } else { list(&self.listings()) };
        format!(
            "SELECT c.oid::int8, nspname AS schema, relname AS table, relkind = 'p' AS is_partitioned, \
             relispartition AS is_partition, relreplident AS identity, c.xmin::text::int8 AS writer, \
             {IS_PARENT} AS is_parent, coalesce((SELECT xmin::text::int8 FROM pg_attribute \
              WHERE (attrelid, attnum) = (c.oid, -1)), 0) AS creator, {NAME_WRITERS}, {} AS mover, \
             relfilenode::int8 AS file, coalesce(has_schema_privilege(n.oid, 'USAGE'), true) AS may_use_schema, \
             row_security_active(c.oid) AS has_row_security, \
             EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conname = '{LOG_TABLE_MARK}') \
             AS is_log_table, {attributes} AS attributes, {indexes} AS indexes, family.* \
             FROM pg_class c {WITH_SCHEMA}, LATERAL (WITH RECURSIVE above (parent, depth, is_first, link_writer) AS ( \
              SELECT inhparent, 1, inhseqno = (SELECT min(inhseqno) FROM pg_inherits WHERE inhrelid = c.oid), \
              xmin::text::int8 FROM pg_inherits WHERE inhrelid = c.oid AND NOT inhdetachpending \
              UNION SELECT inhparent, depth + 1, \
              is_first AND inhseqno = (SELECT min(inhseqno) FROM pg_inherits WHERE inhrelid = parent), \
              i.xmin::text::int8 FROM above JOIN pg_inherits i ON inhrelid = parent AND NOT inhdetachpending) \
              SELECT {ancestors} AS ancestors, {listings} AS listings) family \
             WHERE c.oid = ANY({}) AND relkind IN ('r', 'p')",
            mover("c"),
            oid_array(oids)
        )
    }
}

impl Catalog<'_> {
    /// How many tables to ask for at a time.
    pub const BATCH: usize = 100;

    /// Reads those of the tables that exist.
    pub fn tables(&mut self, oids: &[u32], query: &TableQuery) -> Result<Vec<TableFacts>> {
        self.rows(&query.sql(oids))
    }

    /// Lists the users' tables that write WAL, and the partitioned ones.
    pub fn list_tables(&mut self) -> Result<Vec<ListedTable>> {
        self.rows(&format!(
            "SELECT c.oid::int8, nspname AS schema, relname AS table, relkind = 'p' AS is_partitioned, \
             {IS_PARENT} AS is_parent, \
             EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) AS has_parent FROM pg_class c {WITH_SCHEMA} \
             WHERE c.oid >= {FIRST_USER_OID} AND relkind IN ('r', 'p') AND relpersistence = 'p'"
        ))
    }

    /// Gives for each table a number that changes with its name, its columns and whether it is a parent.
    pub fn versions(&mut self) -> Result<HashMap<u32, u64>> {
        let rows = self.0.query(&format!(
            "SELECT c.oid, c.xmin::text::int8 + n.xmin::text::int8 + relhassubclass::int + \
             (SELECT coalesce(sum(xmin::text::int8), 0) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) \
             FROM pg_class c {WITH_SCHEMA} WHERE c.oid >= {FIRST_USER_OID} AND relkind IN ('r', 'p')"
        ))?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect()
    }

    pub fn parents(&mut self) -> Result<Vec<Parent>> {
        self.rows(&format!(
            "SELECT nspname AS schema, relname AS table, relkind = 'p' AS is_partitioned, {COLUMN_NAMES} AS columns \
             FROM pg_class c {WITH_SCHEMA} WHERE relkind = 'p' OR relkind = 'r' AND relhassubclass"
        ))
    }

    /// Lists a table and all below it, as far as they hold rows and write WAL.
    pub fn tree(&mut self, root: u32) -> Result<Vec<Descendant>> {
        self.rows(&format!(
            "WITH RECURSIVE below (child, link_writer) AS (SELECT '{root}'::oid, 0::int8 \
              UNION SELECT inhrelid, i.xmin::text::int8 FROM below JOIN pg_inherits i ON inhparent = child) \
             SELECT c.oid::int8, nspname AS schema, relname AS table, link_writer \
             FROM below JOIN pg_class c ON c.oid = child {WITH_SCHEMA} WHERE relkind = 'r' AND relpersistence = 'p'"
        ))
    }

    /// Whether a relation has this name, in any letter case.
    pub fn has_table(&mut self, name: &TableName) -> Result<bool> {
        let name = text_array(&[name.to_string().to_lowercase()]);
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_class c {WITH_SCHEMA} \
             WHERE lower((nspname || '.' || relname) COLLATE \"default\") = ANY({name}))"
        );
        self.0.query_one(&sql)?.get(0)
    }
}

impl TableFacts {
    pub fn live(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| !attribute.is_dropped)
    }

    /// Its first parent, the first parent of that, and so on up to the root.
    pub fn parents(&self) -> impl Iterator<Item = &Ancestor> {
        self.ancestors.iter().filter(|ancestor| ancestor.is_first)
    }

    /// Its own oid, and then those of its [`parents`](Self::parents).
    fn lineage(&self) -> impl Iterator<Item = u32> {
        [self.oid].into_iter().chain(self.parents().map(|parent| parent.oid))
    }

    /// Tells what each publication says of the first `levels` of its lineage.
    pub fn memberships(&self, publications: &[String], levels: usize) -> Vec<Membership> {
        let lineage: Vec<_> = self.lineage().take(levels).collect();
        let membership = |name: &String| {
            let mut listings = self.listings.iter().filter(|listing| listing.publication == *name);
            let topmost =
                lineage.iter().rposition(|&oid| listings.clone().any(|listing| listing.table == oid));
            Membership { via_root: listings.any(|listing| listing.via_root), topmost }
        };
        publications.iter().map(membership).collect()
    }

    /// What publications say of the table at a level of its lineage.
    pub fn listings_at(&self, level: usize) -> impl Iterator<Item = &Listing> {
        let table = self.lineage().nth(level);
        self.listings.iter().filter(move |listing| Some(listing.table) == table)
    }

    /// Whether the column lists at that level have a column.
    pub fn publishes(&self, level: usize, column: &String) -> bool {
        self.listings_at(level)
            .all(|listing| listing.columns.as_ref().is_none_or(|list| list.contains(column)))
    }

    /// Describes the table as pgoutput would today, but with its stored generated columns.
    pub fn relation(&self, level: usize) -> Relation {
        let identity = self.indexes.iter().find(|index| index.is_identity);
        let is_in_identity = |number| {
            identity.is_some_and(|index| index.columns.iter().take(index.key_count).any(|it| *it == number))
        };
        let column = |attribute: &Attribute| RelationColumn {
            name: attribute.name.clone(),
            type_oid: attribute.type_oid,
            modifier: attribute.modifier,
            is_logged: self.identity == 'f' || is_in_identity(attribute.number),
        };
        let sent = self.live().filter(|it| !it.is_virtual && self.publishes(level, &it.name));
        Relation {
            oid: self.oid,
            name: self.name.clone(),
            identity: self.identity as u8,
            columns: sent.map(column).collect(),
        }
    }
}
