//! A table as the copy's own catalog has it.

use postgres_protocol::escape::escape_identifier;
use serde::Deserialize;
use wal2cdc_core::BinaryFormat;
use wal2cdc_core::capture::built_in_kind;
use wal2cdc_core::model::TypeKind;

use crate::error::{Error, Result};
use crate::postgres::Connection;

const TABLE: &str = "
    SELECT to_json(t) FROM (
        SELECT relname AS short_name, relkind AS kind, row_security_active(c.oid) AS has_row_security,
               (SELECT inhparent::regclass::text FROM pg_inherits WHERE inhrelid = c.oid AND relispartition) AS parent,
               pg_partition_root(c.oid)::regclass::text AS root,
               (SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
                WHERE contype = 'f' AND c.oid IN (conrelid, confrelid)
                  AND current_setting('session_replication_role') <> 'replica' LIMIT 1) AS foreign_key,
               (SELECT coalesce(json_agg(a), '[]') FROM (
                    SELECT attname AS name, format_type(atttypid, atttypmod) AS type_name,
                           format_type(base, -1) AS base_type, base::int8 AS base_oid,
                           (SELECT typtype = 'e' FROM pg_type WHERE oid = base) AS is_enum,
                           attnotnull AS not_null, atthasdef AS has_default,
                           attgenerated <> '' AS is_generated, attidentity = 'a' AS is_identity,
                           attidentity <> '' AS has_sequence,
                           (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                            WHERE (adrelid, adnum) = (attrelid, attnum) AND attgenerated <> '') AS generation,
                           coalesce((SELECT oprnamespace::regnamespace::text FROM pg_operator
                                     WHERE (oprname, oprleft, oprright) = ('=', base, base) ORDER BY oid LIMIT 1),
                                    'pg_catalog') AS operator_schema
                    FROM pg_attribute, LATERAL (
                        WITH RECURSIVE types (id, under) AS (
                            SELECT oid, typbasetype FROM pg_type WHERE oid = atttypid
                            UNION ALL SELECT oid, typbasetype FROM pg_type, types WHERE oid = under)
                        SELECT id FROM types WHERE under = 0) found (base)
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) a) AS columns,
               (SELECT coalesce(json_agg(i), '[]') FROM (
                    SELECT indexrelid::regclass::text AS sql_name, indrelid = c.oid AS is_own, indisprimary AS is_primary,
                           indisunique OR indisexclusion AS is_unique,
                           (SELECT relname FROM pg_class WHERE oid = indexrelid) AS name,
                           EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f') AS is_constraint,
                           ARRAY(SELECT coalesce((SELECT attname FROM pg_attribute
                                                  WHERE (attrelid, attnum) = (indrelid, indkey[n]) AND indpred IS NULL), '')
                                 FROM generate_series(0, indnkeyatts - 1) n) AS columns
                    FROM pg_index WHERE indrelid = c.oid
                       OR (indisunique AND relkind = 'p' AND indrelid IN (SELECT relid FROM pg_partition_tree(c.oid)))
                ) i) AS indexes
        FROM pg_class c WHERE oid = to_regclass($1)) t";

#[derive(Clone, Debug, Default, Deserialize)]
pub struct CopyTable {
    /// With its schema, as SQL writes it.
    #[serde(skip)]
    pub name: String,
    pub short_name: String,
    kind: char,
    /// Whether policies apply to the relay's role.
    pub has_row_security: bool,
    /// The table that it is a partition of, and the topmost one.
    pub parent: Option<String>,
    pub root: Option<String>,
    /// The statement that drops a foreign key from or to it, if the session cannot turn such keys off.
    foreign_key: Option<String>,
    pub columns: Vec<CopyColumn>,
    pub indexes: Vec<CopyIndex>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct CopyColumn {
    pub name: String,
    pub type_name: String,
    /// Without domains and lengths. A cast to those would cut a value that an assignment refuses.
    pub base_type: String,
    pub base_oid: u32,
    pub is_enum: bool,
    pub not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    /// Whether an `UPDATE` may not set it.
    pub is_identity: bool,
    /// Whether it is an identity column of either kind.
    pub has_sequence: bool,
    /// Its expression, if it is generated.
    pub generation: Option<String>,
    pub operator_schema: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct CopyIndex {
    pub name: String,
    pub sql_name: String,
    /// False for a partition's.
    pub is_own: bool,
    pub is_primary: bool,
    pub is_unique: bool,
    pub is_constraint: bool,
    /// Empty names stand for expressions, and for all columns of a partial index.
    pub columns: Vec<String>,
}

impl CopyTable {
    /// Looks a table up. It fails if the name is something else's, such as a view's.
    pub fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>> {
        let Some(row) = connection.query_with(TABLE, &[Some(name)])?.pop() else { return Ok(None) };
        let table = Self { name: name.into(), ..row.json(0)? };
        if !matches!(table.kind, 'r' | 'p') {
            return Err(Error::fatal(format!("{name} in the copy's database is not a table"))
                .hint("Rename or drop it there, or leave the table out with table.exclude.list."));
        }
        if let Some(statement) = &table.foreign_key {
            return Err(Error::fatal(format!(
                "the copy's table {name} has a foreign key that the relay cannot turn off"
            ))
            .hint(format!(
                "Changes are applied in sets, table by table. Run {statement}; there, or \
                     GRANT SET ON PARAMETER session_replication_role to the relay's role."
            )));
        }
        Ok(Some(table))
    }

    pub fn get(connection: &mut Connection, name: &str) -> Result<Self> {
        Self::find(connection, name)?.ok_or_else(|| Error::fatal(format!("the copy has no table {name}")))
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    /// Names its own rows in a query. A child by inheritance is a table of its own.
    pub fn rows(&self) -> String {
        if self.is_partitioned() { self.name.clone() } else { format!("ONLY {}", self.name) }
    }

    pub fn column(&self, name: &str) -> Option<&CopyColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn primary_key(&self) -> Option<&CopyIndex> {
        self.indexes.iter().find(|index| index.is_primary && index.is_own)
    }
}

impl CopyColumn {
    /// Whether its type may have a precision that values are rounded to.
    pub fn may_round(&self) -> bool {
        use TypeKind::{Interval, Numeric, Time, TimeTz, Timestamp, TimestampTz};
        matches!(built_in_kind(self.base_oid), Numeric | Time | TimeTz | Timestamp | TimestampTz | Interval)
    }

    pub fn binary_format(&self) -> Option<BinaryFormat> {
        BinaryFormat::of(&built_in_kind(self.base_oid)).or(self.is_enum.then_some(BinaryFormat::Text))
    }

    pub fn sql_name(&self) -> String {
        escape_identifier(&self.name)
    }
}

/// Joins items with commas.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
