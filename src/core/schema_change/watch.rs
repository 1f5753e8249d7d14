//! One transaction's progress through its schema changes.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::catalog::CatalogReader;
use super::found::FoundChanges;
use super::notice::Notice;
use crate::error::Result;

#[derive(Default)]
pub struct Watch {
    /// For each table, the command up to which its changes have been announced.
    announced: FxHashMap<u32, u32>,
    /// The commands before this one are known to be over.
    complete: u32,
    /// The table that was last announced under each name.
    holders: FxHashMap<String, u32>,
    /// The tables that were looked at for a row since the last block ended, and those announced under a new name.
    met: BTreeSet<u32>,
    renamed: BTreeSet<u32>,
}

impl Watch {
    /// What must be said before a row of `table` that follows the command `now`.
    pub fn before_row(&mut self, reader: CatalogReader, table: u32, now: u32) -> Result<Vec<Notice>> {
        self.complete = now;
        if self.announced_for(table) == now {
            return Ok(Vec::new());
        }
        // A table that gave up its name must be heard of before the one that took it.
        let (mut tables, mut next) = (BTreeSet::new(), vec![table]);
        while let Some(table) = next.pop() {
            if !tables.insert(table) {
                continue;
            }
            let Some(definition) = reader.catalog.definition(table, now) else { continue };
            next.extend(reader.parent(&definition));
            next.extend(self.holders.get(&definition.name.to_string()));
            if reader
                .catalog
                .definition(table, self.announced_for(table))
                .is_none_or(|old| old.name != definition.name)
            {
                next.extend(reader.catalog.namesake(table));
            }
        }
        self.met.extend(&tables);
        self.advance(reader, &Vec::from_iter(tables), now, now)
    }

    /// What has not been said yet about `tables`, and about those whose change the transaction may have taken back.
    pub fn catch_up(&mut self, reader: CatalogReader, tables: &[u32], now: u32) -> Result<Vec<Notice>> {
        self.review(reader, tables, now, now)
    }

    /// Like [`Watch::catch_up`], at the end of a streamed block. That may be the last chance, or the middle of a
    /// command, which must then be looked at again.
    pub fn pause(&mut self, reader: CatalogReader, tables: &[u32], now: u32) -> Result<Vec<Notice>> {
        let settled =
            if std::mem::replace(&mut self.complete, now) == now { now } else { now.saturating_sub(1) };
        self.review(reader, tables, now, settled)
    }

    /// Also looks at the tables that were seen midway. A schema that was renamed and renamed back touches none of them.
    fn review(
        &mut self,
        reader: CatalogReader,
        tables: &[u32],
        now: u32,
        settled: u32,
    ) -> Result<Vec<Notice>> {
        let all: Vec<_> = tables.iter().chain(&self.met).chain(&self.renamed).copied().collect();
        let notices = self.advance(reader, &all, now, settled)?;
        self.met.clear();
        Ok(notices)
    }

    fn announced_for(&self, table: u32) -> u32 {
        self.announced.get(&table).copied().unwrap_or(0)
    }

    fn advance(
        &mut self,
        reader: CatalogReader,
        tables: &[u32],
        now: u32,
        settled: u32,
    ) -> Result<Vec<Notice>> {
        let behind: BTreeSet<_> =
            tables.iter().copied().filter(|&table| self.announced_for(table) != now).collect();
        let mut found = FoundChanges::new(reader, now);
        for &table in &behind {
            found.compare(table, self.announced_for(table))?;
        }
        let notices = found.into_notices()?;
        // Only now: a concurrent rollback of a savepoint can fail any read, and decoding then goes on.
        self.announced.extend(behind.into_iter().map(|table| (table, settled)));
        self.holders.extend(notices.iter().map(|notice| (notice.table.name.to_string(), notice.table.oid)));
        let renames = notices.iter().filter(|notice| notice.previous_name.is_some());
        self.renamed.extend(renames.map(|notice| notice.table.oid));
        Ok(notices)
    }
}
