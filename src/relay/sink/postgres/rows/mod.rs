//! Loads a table of the copy, or compares it with the source's and mends the rows that differ.
//!
//! `checksums` finds the ranges of keys that differ. `load` sends their rows to a temporary table in the copy's
//! database, where `differences` matches them with the copy's. So the two servers never need to sort alike.

mod checksums;
mod differences;
mod load;
mod refusal;

use std::sync::Arc;

use tracing::warn;

use self::checksums::Ranges;
pub use self::differences::Difference;
pub use self::refusal::explain_commit;
use super::schema::CopyTable;
use super::stream::mapping::{Layout, Matching};
use crate::error::Result;
use crate::postgres::Connection;
use crate::source::definitions::TableDefinition;
use crate::source::tables::{CapturedTable, TableReader};

/// The source under a snapshot.
pub struct Reading<'a> {
    pub connection: &'a mut Connection,
    pub reader: &'a dyn TableReader,
    /// Is told in a few words how far the work is.
    pub progress: &'a dyn Fn(String),
}

/// One table on both sides.
pub struct Pair<'a> {
    pub definition: &'a TableDefinition,
    pub members: &'a [CapturedTable],
    layout: Layout,
}

impl<'a> Pair<'a> {
    pub fn new(
        definition: &'a TableDefinition,
        members: &'a [CapturedTable],
        table: CopyTable,
    ) -> Result<Self> {
        Ok(Self { definition, members, layout: Layout::new(Arc::new(table), definition, Matching::Nothing)? })
    }

    /// Finds the rows that differ. It leaves temporary tables, which the caller must roll back.
    pub fn compare(&self, source: &mut Reading, copy: &mut Connection) -> Result<Vec<Difference>> {
        let found =
            if self.find_differences(source, copy)? { self.list_differences(copy)? } else { Vec::new() };
        if found.is_empty() { self.compare_generated(source, copy) } else { Ok(found) }
    }

    /// Finds the columns that the copy computes otherwise from equal rows, as under another collation.
    fn compare_generated(&self, source: &mut Reading, copy: &mut Connection) -> Result<Vec<Difference>> {
        let pairs = self.definition.columns.iter().zip(&self.layout.columns);
        let generated = pairs
            .filter(|(sent, own)| own.is_generated && sent.is_in_clear() && sent.type_name == own.type_name);
        let mut found = Vec::new();
        for name in generated.map(|(_, own)| own.sql_name()) {
            let text = format!("ROW({name})::text COLLATE \"C\"");
            let key = if self.has_masks() { text.clone() } else { self.key_text() };
            if let Some(Ranges::Some(_) | Ranges::All) = self.differing_ranges(source, copy, [&key, &text])? {
                let kind = format!(
                    "the generated column {name} has other values. Give the copy the source's expression and locale. \
                     Or, if it is a stored column and the stream has its values, as with the wal2cdc plugin, run in the copy: \
                     ALTER TABLE {} ALTER {name} DROP EXPRESSION;",
                    self.layout.table.name
                );
                found.push(Difference { kind, rows: 0, keys: Vec::new() });
            }
        }
        Ok(found)
    }

    /// Makes the copy's rows those of the source, and gives the number that it has written or deleted.
    ///
    /// With `keeps_extra`, rows that the source lacks are left and reported: they are not the relay's.
    pub fn repair(&self, source: &mut Reading, copy: &mut Connection, keeps_extra: bool) -> Result<u64> {
        let table = &self.layout.table;
        if copy
            .query(&format!("SELECT FROM {} LIMIT 1", table.rows()))
            .map_err(|error| self.explain(error, None))?
            .is_empty()
        {
            return self.load(source, copy, &table.name, None);
        }
        if !self.find_differences(source, copy)? {
            return Ok(0);
        }
        let (mended, extra) = self.mend(copy, keeps_extra).map_err(|error| self.explain(error, None))?;
        if extra > 0 {
            warn!(
                hint = "verify lists them, and verify --repair deletes them.",
                "the copy's table {} had {extra} rows that the source lacks, and keeps them", table.name
            );
        }
        Ok(mended)
    }

    /// Whether only the encoder knows some of its values.
    fn has_masks(&self) -> bool {
        !self.definition.columns.iter().all(|column| column.is_in_clear())
    }

    /// Gives the SQL for the text of the columns that name a row: its key's, or else all.
    fn key_text(&self) -> String {
        let key = self.key_names();
        let names = if key.is_empty() { self.layout.written_names() } else { super::schema::list(key) };
        format!("ROW({names})::text COLLATE \"C\"")
    }

    fn key_names(&self) -> Vec<String> {
        let TableDefinition { primary_key, lookup, .. } = self.definition;
        let names = self.definition.names(if primary_key.is_empty() { lookup } else { primary_key });
        let written = |name: &String| {
            self.layout.table.column(name).filter(|it| !it.is_generated).map(|it| it.sql_name())
        };
        names.iter().map(written).collect::<Option<_>>().unwrap_or_default()
    }

    fn row_text(&self) -> String {
        format!("ROW({})::text COLLATE \"C\"", self.layout.written_names())
    }
}
