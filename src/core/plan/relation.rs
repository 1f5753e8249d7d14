//! What a record says of its table under `record.relation`, so that a copy can follow it through migrations.
//!
//! It is part of every row's record, so it is written as arrays without names.

use serde::{Deserialize, Serialize};

use super::ColumnPlan;
use crate::checksum::sum;
use crate::codec::{Codec, Mask};
use crate::model::{Identity, Table};

/// One version of a table, as its records have it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "RelationFields", into = "RelationFields")]
pub struct Relation {
    /// The table whose name the events carry.
    pub owner: u32,
    /// The table that holds the rows. Where pgoutput does not say, the partition that it described last.
    pub leaf: u32,
    /// Whether a truncate empties only the leaf.
    pub is_part: bool,
    /// The sent columns, in the order of an image.
    pub columns: Vec<RelationColumn>,
    /// Indexes into `columns`. Empty unless all its columns are sent.
    pub primary_key: Vec<usize>,
    /// The same for the replica identity. `None` for the whole row.
    pub identity: Option<Vec<usize>>,
    /// Sums up the publications' row filters. 0 without one, and in pgoutput's stream.
    pub row_filter: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "ColumnFields", into = "ColumnFields")]
pub struct RelationColumn {
    pub name: String,
    /// Its `attnum` in the owner, or 0 if that is not known.
    pub number: i16,
    pub type_oid: u32,
    pub modifier: i32,
    /// Sums up its mask. 0 without one.
    pub mask: u32,
    /// Whether the mask makes text of its values.
    pub is_text: bool,
    pub not_null: bool,
    /// Whether the stream has no values for it.
    pub is_virtual: bool,
    /// Whether its values count years as ISO 8601 does. See [`crate::literal::with_era`].
    pub is_iso_date: bool,
}

type RelationFields = (u32, u32, bool, Vec<RelationColumn>, Vec<usize>, Option<Vec<usize>>, u32);
type ColumnFields = (String, i16, u32, i32, u32, u8);

impl Relation {
    pub(super) fn of(table: &Table, columns: &[ColumnPlan], sent: &[usize]) -> Self {
        let describe = |&index: &usize| {
            let column = &columns[index];
            let (number, type_oid, modifier) =
                table.ids.columns.get(column.position).copied().unwrap_or_default();
            let mask = column.mask.as_deref();
            RelationColumn {
                name: column.name.clone(),
                number,
                type_oid,
                modifier,
                mask: mask.map_or(0, |mask| sum([mask.describe()].into_iter()) | 1),
                is_text: mask.is_some() && !column.is_cut_bytea,
                not_null: column.not_null,
                is_virtual: column.is_virtual,
                is_iso_date: mask.is_none() && matches!(column.codec, Codec::Temporal(_)),
            }
        };
        let among_sent = |positions: &[usize]| {
            let find = |at: &usize| sent.iter().position(|&index| columns[index].position == *at);
            positions.iter().map(find).collect::<Option<Vec<_>>>().unwrap_or_default()
        };
        let filters = table.published.iter().flat_map(|published| published.filters_of_existing());
        Self {
            owner: table.ids.owner,
            leaf: table.ids.leaf,
            is_part: table.partition.is_some(),
            columns: sent.iter().map(describe).collect(),
            primary_key: among_sent(&table.primary_key),
            identity: match &table.identity {
                Identity::Nothing => Some(Vec::new()),
                Identity::Columns(positions) => Some(among_sent(positions)),
                Identity::Full => None,
            },
            row_filter: Self::sum_filters(&filters.collect::<Vec<_>>()),
        }
    }

    /// Gives [`Relation::row_filter`] for the filters' definitions.
    pub fn sum_filters(definitions: &[&str]) -> u32 {
        if definitions.is_empty() { 0 } else { sum(definitions.iter()) | 1 }
    }
}

/// Gives the mask that does to a `bytea`'s hex text what a truncation does to its bytes.
pub(super) fn cut_hex(mask: Option<&Mask>, codec: &Codec) -> Option<Mask> {
    match (mask?, codec) {
        (Mask::Truncate(bytes), Codec::Bytes(_)) => {
            Some(Mask::Truncate(bytes.saturating_mul(2).saturating_add(2)))
        }
        _ => None,
    }
}

impl From<RelationFields> for Relation {
    fn from((owner, leaf, is_part, columns, primary_key, identity, row_filter): RelationFields) -> Self {
        Self { owner, leaf, is_part, columns, primary_key, identity, row_filter }
    }
}

impl From<Relation> for RelationFields {
    fn from(it: Relation) -> Self {
        (it.owner, it.leaf, it.is_part, it.columns, it.primary_key, it.identity, it.row_filter)
    }
}

impl From<ColumnFields> for RelationColumn {
    fn from((name, number, type_oid, modifier, mask, flags): ColumnFields) -> Self {
        let [is_text, not_null, is_virtual, is_iso_date] = [1, 2, 4, 8].map(|bit| flags & bit != 0);
        Self { name, number, type_oid, modifier, mask, is_text, not_null, is_virtual, is_iso_date }
    }
}

impl From<RelationColumn> for ColumnFields {
    fn from(it: RelationColumn) -> Self {
        let flags = [it.is_iso_date, it.is_virtual, it.not_null, it.is_text];
        let flags = flags.into_iter().fold(0, |bits, flag| bits << 1 | u8::from(flag));
        (it.name, it.number, it.type_oid, it.modifier, it.mask, flags)
    }
}
