//! The captured tables and their types as a copy needs them, read from the source's catalog.
//!
//! The queries expect `search_path` to be `pg_catalog`. They lock no table unless they say so.

mod catalog;
mod types;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wal2cdc_core::model::TableName;
use wal2cdc_core::plan::RelationColumn;

pub use self::catalog::{
    CatalogTable, Fill, LiveAttribute, check_still_named, digest, fill, generation, has_brought_rows, locale,
    partitions,
};
pub use self::types::{TypeDefinition, TypeKind, Types, describe_types};
use super::tables::{CapturedTable, sql_name};
use crate::error::{Error, Result};
use crate::postgres::Connection;

/// Stands in [`ColumnDefinition::masks`] for a column that is sent as it is, and for one that is left out.
pub const IN_CLEAR: u32 = 0;
pub const LEFT_OUT: u32 = 2;

/// A table with all whose rows are sent under its name. The copy stores it, so the fields' names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableDefinition {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub is_partitioned: bool,
    /// The columns that any member sends, by rising number.
    pub columns: Vec<ColumnDefinition>,
    /// The highest number that any column has had.
    pub last_number: i16,
    /// Its primary key, if that is always unique among the sent rows.
    pub primary_key: Vec<i16>,
    /// The same for its replica identity's index.
    pub identity_key: Vec<i16>,
    /// The columns by which a change finds its row. They need not be unique.
    pub lookup: Vec<i16>,
    /// The file of each table that holds its rows.
    pub members: BTreeMap<u32, u32>,
    /// For each that has a parent: see [`CatalogTable::linked_by`].
    pub links: BTreeMap<u32, Vec<u32>>,
    pub row_filters: BTreeSet<u32>,
    /// See [`CapturedTable::coverage`].
    #[serde(default)]
    pub coverage: BTreeSet<i32>,
    /// The names of the columns that are masked or left out, by their numbers.
    pub hidden: BTreeMap<i16, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    /// The type of the sent values, as SQL writes it.
    pub type_name: String,
    /// Whether a mask makes text of them.
    pub is_text: bool,
    /// What the members do to it: the checksums of their masks, [`IN_CLEAR`] or [`LEFT_OUT`].
    pub masks: BTreeSet<u32>,
    pub not_null: bool,
    /// Only one that every server can evaluate.
    pub default: Option<String>,
    /// The checksum of its expression, if it is generated and every server can compute it from the sent columns.
    pub generation: Option<u32>,
}

impl TableDefinition {
    pub fn table_name(&self) -> TableName {
        TableName { schema: self.schema.clone(), table: self.name.clone() }
    }

    pub fn sql_name(&self) -> String {
        sql_name(&self.table_name())
    }

    pub fn column(&self, number: i16) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| column.number == number)
    }

    pub fn names(&self, numbers: &[i16]) -> Vec<String> {
        numbers.iter().filter_map(|number| self.column(*number)).map(|column| column.name.clone()).collect()
    }

    /// Whether one `CREATE TABLE` would do for both.
    pub fn is_declared_like(&self, other: &Self) -> bool {
        fn declare(it: &ColumnDefinition) -> impl PartialEq {
            (&it.name, &it.type_name, it.not_null, &it.default, it.generation)
        }
        self.table_name() == other.table_name()
            && self.names(&self.primary_key) == other.names(&other.primary_key)
            && self.columns.iter().map(declare).eq(other.columns.iter().map(declare))
    }

    /// The types that the copy needs for it.
    pub fn type_oids(&self) -> impl Iterator<Item = u32> {
        self.columns.iter().filter(|column| !column.is_text).map(|column| column.type_oid)
    }
}

impl ColumnDefinition {
    /// Defines a column from what each member sends of it. `None` stands for a member that leaves it out.
    pub fn new(attribute: &LiveAttribute, sent: &[Option<&RelationColumn>]) -> Self {
        let is_text = sent.iter().flatten().any(|column| column.is_text);
        let mut column = Self {
            number: attribute.number,
            name: attribute.name.clone(),
            type_oid: attribute.type_oid,
            modifier: attribute.modifier,
            type_name: if is_text { "text".into() } else { attribute.type_name.clone() },
            is_text,
            masks: sent.iter().map(|column| column.map_or(LEFT_OUT, |column| column.mask)).collect(),
            ..Self::default()
        };
        if column.is_in_clear() {
            (column.not_null, column.default) = (attribute.not_null, attribute.portable_default());
        }
        column
    }

    pub fn is_in_clear(&self) -> bool {
        self.masks.iter().all(|mask| *mask == IN_CLEAR)
    }
}

/// The captured tables that hold the rows of each name, by the oid of the table that has the name.
pub type Members = BTreeMap<u32, Vec<CapturedTable>>;

pub fn group(captured: Vec<CapturedTable>) -> Members {
    let mut members = Members::new();
    for table in captured {
        if let Some(owner) = table.relation.as_ref().map(|relation| relation.owner) {
            members.entry(owner).or_default().push(table);
        }
    }
    members
}

/// Defines the tables under the connection's snapshot. It fails, as a transient error, if the listing is newer.
pub fn describe(connection: &mut Connection, members: &Members) -> Result<BTreeMap<u32, TableDefinition>> {
    let oids =
        members.iter().flat_map(|(owner, members)| members.iter().map(|member| member.oid).chain([*owner]));
    let tables = CatalogTable::read(connection, oids)?;
    let overtaken = || Error::transient("a table was altered while the tables were being listed");
    let define = |(owner, members): (&u32, &Vec<CapturedTable>)| {
        Ok((
            *owner,
            define(tables.get(owner).ok_or_else(overtaken)?, members, &tables).ok_or_else(overtaken)?,
        ))
    };
    members.iter().map(define).collect()
}

fn define(
    owner: &CatalogTable,
    members: &[CapturedTable],
    tables: &BTreeMap<u32, CatalogTable>,
) -> Option<TableDefinition> {
    let relations: Vec<_> = members.iter().filter_map(|member| member.relation.as_deref()).collect();
    let by_number: Vec<BTreeMap<_, _>> = relations
        .iter()
        .map(|relation| relation.columns.iter().map(|it| (it.number, it)).collect())
        .collect();
    let mut columns = Vec::new();
    for number in by_number.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
        let sent: Vec<_> = by_number.iter().map(|columns| columns.get(number).copied()).collect();
        let attribute = owner.attribute(*number)?;
        let is_same = |it: &&RelationColumn| (&it.name, it.type_oid) == (&attribute.name, attribute.type_oid);
        columns.push(sent.iter().flatten().all(is_same).then(|| ColumnDefinition::new(attribute, &sent))?);
    }
    let in_clear: BTreeSet<_> = columns.iter().filter(|it| it.is_in_clear()).map(|it| it.number).collect();
    for column in columns.iter_mut().filter(|column| column.is_in_clear()) {
        column.generation = owner.attribute(column.number)?.portable_generation(&in_clear);
    }

    // An index of a parent by inheritance does not cover its children.
    let is_covered = owner.is_partitioned || members.iter().all(|member| member.oid == owner.oid);
    let usable = |key: &Option<Vec<i16>>| {
        key.clone().filter(|key| is_covered && key.iter().all(|it| in_clear.contains(it))).unwrap_or_default()
    };
    let (primary_key, first) = (usable(&owner.primary_key), relations.first()?);
    let identity = first.identity.as_ref().filter(|key| !key.is_empty()).unwrap_or(&first.primary_key);
    let mut lookup: Vec<_> = identity.iter().map(|&index| first.columns[index].number).collect();
    if !primary_key.is_empty()
        && (first.identity.is_none() || primary_key.iter().all(|it| lookup.contains(it)))
    {
        lookup.clone_from(&primary_key);
    }
    let hidden = owner.attributes.iter().filter(|attribute| !in_clear.contains(&attribute.number));
    let is_named = |member: &CapturedTable| {
        member.event_name == owner.table_name()
            && tables.get(&member.oid).is_some_and(|table| table.table_name() == member.name)
    };
    members.iter().all(is_named).then(|| TableDefinition {
        oid: owner.oid,
        schema: owner.schema.clone(),
        name: owner.name.clone(),
        is_partitioned: owner.is_partitioned,
        columns,
        last_number: owner.last_number,
        primary_key,
        identity_key: usable(&owner.identity_key),
        lookup,
        hidden: hidden.map(|attribute| (attribute.number, attribute.name.clone())).collect(),
        members: members.iter().map(|member| (member.oid, tables[&member.oid].file)).collect(),
        links: members
            .iter()
            .map(|member| (member.oid, tables[&member.oid].linked_by.clone()))
            .filter(|(_, writers)| !writers.is_empty())
            .collect(),
        coverage: members.iter().flat_map(|member| member.coverage.clone()).collect(),
        row_filters: relations.iter().map(|relation| relation.row_filter).filter(|sum| *sum != 0).collect(),
    })
}
