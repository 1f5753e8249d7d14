//! The users' own types: enums, domains, composites, ranges, and those of extensions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::catalog::FIRST_USER_OID;
use crate::error::Result;
use crate::postgres::Connection;
use crate::source::tables::oid_array;

const TYPES: &str = "
    SELECT json_build_object('oid', t.oid::int8, 'schema', nspname, 'name', typname,
        'parts', ARRAY(SELECT part::int8 FROM (
            SELECT typbasetype UNION SELECT typelem UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
            UNION SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid
            UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) parts (part)
            WHERE part >= 16384 ORDER BY 1),
        'kind', CASE
            WHEN extension.name IS NOT NULL THEN json_build_object('extension', extension)
            WHEN typtype = 'e' THEN json_build_object('enum', ARRAY(
                SELECT json_build_array(oid::int8, enumlabel) FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
            WHEN typtype = 'd' THEN json_build_object('domain', format_type(typbasetype, typtypmod))
            WHEN typtype = 'c' THEN json_build_object('composite', json_build_object(
                'table', (SELECT oid::int8 FROM pg_class WHERE oid = typrelid AND relkind <> 'c'),
                'fields', ARRAY(SELECT json_build_array(attnum, attname, format_type(atttypid, atttypmod)) FROM pg_attribute
                                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)))
            WHEN typtype = 'r' THEN (
                SELECT json_build_object('range', json_build_object(
                    'subtype', format_type(rngsubtype, NULL), 'multirange', format_type(rngmultitypid, NULL)))
                FROM pg_range WHERE rngtypid = t.oid)
            ELSE '\"other\"' END)
    FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
    LEFT JOIN LATERAL (
        SELECT extname AS name, (SELECT nspname FROM pg_namespace WHERE oid = extnamespace) AS schema
        FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e') extension ON true
    WHERE t.oid = ANY ($oids)";

pub type Types = BTreeMap<u32, TypeDefinition>;

/// The copy stores it, so the fields' names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeDefinition {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// The users' types that it is made of.
    pub parts: Vec<u32>,
    pub kind: TypeKind,
}

/// Types are named as SQL writes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TypeKind {
    /// Each label's oid and text, in order.
    Enum(Vec<(u32, String)>),
    /// With its base type.
    Domain(String),
    Composite {
        /// The table whose row type it is.
        table: Option<u32>,
        /// Each field's number, name and type.
        fields: Vec<(i16, String, String)>,
    },
    Range {
        subtype: String,
        multirange: String,
    },
    Extension {
        name: String,
        schema: String,
    },
    /// An array or a multirange, which comes with its element, or a base type that cannot be copied.
    Other,
}

/// Describes those of some types that are the users', with all that they are made of.
pub fn describe_types(connection: &mut Connection, oids: impl IntoIterator<Item = u32>) -> Result<Types> {
    let mut wanted: BTreeSet<_> = oids.into_iter().filter(|oid| *oid >= FIRST_USER_OID).collect();
    let mut types = Types::new();
    while !wanted.is_empty() {
        for row in connection.query(&TYPES.replace("$oids", &oid_array(std::mem::take(&mut wanted))))? {
            let found: TypeDefinition = row.json(0)?;
            wanted.extend(&found.parts);
            types.insert(found.oid, found);
        }
        wanted.retain(|oid| !types.contains_key(oid));
    }
    Ok(types)
}
