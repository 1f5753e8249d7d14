//! The start and the end of a table's backfill, as the WAL holds them and as a reader is told.
//!
//! A reader's own options may name or filter the tables in another way than the feed's. So the WAL has the tables
//! that were read, and each reader works out what that covers.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::chunk::Chunk;
use crate::error::Result;
use crate::model::TableName;

/// A marker travels as a chunk of this table, which no table is. Earlier releases pass over it.
const NO_TABLE: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Begin,
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    pub status: Status,
    /// The same for a BEGIN and its END.
    pub id: String,
    /// The schema and name of the table, if the backfill is of all its partitions.
    pub whole: Option<(String, String)>,
    /// The tables that are read.
    pub members: Vec<u32>,
    /// The partitions and children that are not.
    pub left_out: Vec<u32>,
    /// Its text stays out, since it may hold a value that the feed hides.
    pub has_condition: bool,
}

/// Which of a table's rows a backfill sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Table,
    Partitions,
    Condition,
}

#[derive(Debug, PartialEq)]
pub struct MarkerEvent {
    pub table: TableName,
    pub scope: Scope,
    /// `None` for all of them.
    pub partitions: Option<Vec<String>>,
}

impl Marker {
    pub fn to_chunk(&self) -> Chunk {
        let mut chunk = Chunk::new(NO_TABLE);
        chunk.push(&serde_json::to_vec(self).unwrap_or_default());
        chunk
    }

    /// Reads the marker that a chunk holds. `None` for a chunk of rows.
    pub fn from_chunk(chunk: &Chunk) -> Option<Self> {
        serde_json::from_slice(chunk.tuples().next().filter(|_| chunk.table() == NO_TABLE)?).ok()
    }

    /// Makes one event for each name under which the reader gets rows. `sent_as` gives that name for a table that the
    /// reader captures, with the table's own if that differs.
    pub fn events(
        &self,
        mut sent_as: impl FnMut(u32) -> Result<Option<(TableName, Option<TableName>)>>,
    ) -> Result<Vec<MarkerEvent>> {
        let mut tables: IndexMap<(String, String), (bool, Vec<String>)> = IndexMap::new();
        for &member in &self.members {
            let Some((name, partition)) = sent_as(member)? else { continue };
            let name = (name.schema, name.table);
            let is_root = partition.is_none() || self.whole.as_ref() == Some(&name);
            let partition = partition.map_or_else(|| name.1.clone(), |partition| partition.table);
            let (is_whole, partitions) = tables.entry(name).or_default();
            *is_whole |= is_root;
            partitions.push(partition);
        }
        for &other in &self.left_out {
            if let Some((name, _)) = sent_as(other)? {
                tables.entry((name.schema, name.table)).and_modify(|(is_whole, _)| *is_whole = false);
            }
        }
        let event = |((schema, table), (is_whole, partitions)): (_, (bool, _))| MarkerEvent {
            table: TableName { schema, table },
            scope: match (self.has_condition, is_whole) {
                (true, _) => Scope::Condition,
                (false, true) => Scope::Table,
                (false, false) => Scope::Partitions,
            },
            partitions: (!is_whole).then_some(partitions),
        };
        Ok(tables.into_iter().map(event).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(table: &str) -> TableName {
        TableName { schema: "s".into(), table: table.into() }
    }

    fn marker(is_whole: bool, members: &[u32], left_out: &[u32]) -> Marker {
        Marker {
            status: Status::End,
            id: "x".into(),
            whole: is_whole.then(|| ("s".into(), "root".into())),
            members: members.to_vec(),
            left_out: left_out.to_vec(),
            has_condition: false,
        }
    }

    /// The reader captures the partitions p1 to p3.
    fn told(marker: &Marker, via_root: bool) -> Vec<String> {
        let sent_as = |oid| {
            let own = name(&format!("p{oid}"));
            Ok((oid <= 3).then(|| if via_root { (name("root"), Some(own)) } else { (own, None) }))
        };
        let show = |event: MarkerEvent| {
            format!(
                "{} {:?} {}",
                event.table.table,
                event.scope,
                event.partitions.unwrap_or_default().join(",")
            )
        };
        marker.events(sent_as).unwrap().into_iter().map(show).collect()
    }

    #[test]
    fn a_table_is_whole_only_if_the_reader_gets_no_partition_that_was_left_out() {
        assert_eq!(told(&marker(true, &[1, 2, 3], &[4]), true), ["root Table "]);
        assert_eq!(told(&marker(true, &[1, 2], &[3]), true), ["root Partitions p1,p2"]);
        assert_eq!(told(&marker(false, &[2], &[]), true), ["root Partitions p2"]);
    }

    #[test]
    fn a_reader_gets_markers_under_its_own_names() {
        assert_eq!(told(&marker(true, &[1, 2, 4], &[3]), false), ["p1 Table ", "p2 Table "]);
        assert!(told(&marker(true, &[4], &[]), true).is_empty());
    }

    #[test]
    fn a_condition_is_never_taken_for_the_table() {
        let marker = Marker { has_condition: true, ..marker(true, &[1, 2, 3], &[]) };
        assert_eq!(told(&marker, true), ["root Condition "]);
    }

    #[test]
    fn no_row_passes_for_a_marker() {
        let marker = marker(true, &[1], &[]);
        assert_eq!(Marker::from_chunk(&marker.to_chunk()).as_ref(), Some(&marker));
        let mut rows = Chunk::new(16384);
        rows.push(&serde_json::to_vec(&marker).unwrap());
        assert_eq!(Marker::from_chunk(&rows), None);
    }
}
