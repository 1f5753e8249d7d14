//! Counts committed records by table and operation.

use std::collections::HashMap;

use crate::record::{Operation, TableName};

/// Further tables are counted together, under an empty schema and name, so that the series are bounded.
const MAX_TABLES: usize = 1000;
const OPERATIONS: [&str; 7] = ["create", "update", "delete", "truncate", "read", "tombstone", "other"];

#[derive(Default)]
pub struct TableCounts {
    tables: Vec<Table>,
    /// Indexes into `tables`, by schema and name.
    indexes: HashMap<String, HashMap<String, usize>>,
    /// The table of the last record, which is mostly that of the next.
    last: usize,
    /// The tables with records that are not committed yet.
    touched: Vec<usize>,
}

#[derive(Default)]
struct Table {
    schema: String,
    name: String,
    is_touched: bool,
    pending: [u64; OPERATIONS.len()],
    committed: [u64; OPERATIONS.len()],
}

impl TableCounts {
    /// Counts a record that is on its way. One without a table, such as a heartbeat, is left out.
    pub fn add(&mut self, table: Option<&TableName>, operation: Option<&Operation>) {
        let Some(TableName { schema, table: name }) = table.filter(|table| !table.table.is_empty()) else {
            return;
        };
        if !self.tables.get(self.last).is_some_and(|last| last.name == *name && last.schema == *schema) {
            self.last = self.index(schema, name);
        }
        let table = &mut self.tables[self.last];
        if !std::mem::replace(&mut table.is_touched, true) {
            self.touched.push(self.last);
        }
        table.pending[match operation {
            Some(Operation::Create) => 0,
            Some(Operation::Update) => 1,
            Some(Operation::Delete) => 2,
            Some(Operation::Truncate) => 3,
            Some(Operation::Read) => 4,
            None => 5,
            Some(_) => 6,
        }] += 1;
    }

    fn index(&mut self, schema: &str, name: &str) -> usize {
        if let Some(index) = self.indexes.get(schema).and_then(|tables| tables.get(name)) {
            return *index;
        }
        if self.tables.len() >= MAX_TABLES {
            self.tables.resize_with(MAX_TABLES + 1, Table::default);
            return MAX_TABLES;
        }
        self.indexes.entry(schema.into()).or_default().insert(name.into(), self.tables.len());
        self.tables.push(Table { schema: schema.into(), name: name.into(), ..Table::default() });
        self.tables.len() - 1
    }

    pub fn commit(&mut self) {
        for index in &self.touched {
            let Table { pending, committed, .. } = &mut self.tables[*index];
            committed.iter_mut().zip(pending).for_each(|(committed, pending)| *committed += *pending);
        }
        self.roll_back();
    }

    /// Forgets the records that are not committed.
    pub fn roll_back(&mut self) {
        for index in self.touched.drain(..) {
            let table = &mut self.tables[index];
            (table.is_touched, table.pending) = Default::default();
        }
    }

    /// Gives the schema, table, operation and count of each series that is not zero.
    pub fn committed(&self) -> Vec<(String, String, &'static str, u64)> {
        let series = self.tables.iter().flat_map(|table| {
            let counts = OPERATIONS.into_iter().zip(table.committed).filter(|(_, count)| *count > 0);
            counts.map(|(operation, count)| (table.schema.clone(), table.name.clone(), operation, count))
        });
        series.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(counts: &mut TableCounts, schema: &str, table: &str, operation: Option<Operation>) {
        counts.add(Some(&TableName { schema: schema.into(), table: table.into() }), operation.as_ref());
    }

    #[test]
    fn a_record_counts_once_and_only_when_it_is_committed() {
        let mut counts = TableCounts::default();
        for end in [TableCounts::roll_back, TableCounts::commit] {
            add(&mut counts, "a", "t", Some(Operation::Delete));
            add(&mut counts, "b", "t", None);
            add(&mut counts, "a", "t", Some(Operation::Delete));
            counts.add(None, None);
            assert_eq!(counts.committed(), []);
            end(&mut counts);
        }
        counts.commit();
        let expected = [("a".into(), "t".into(), "delete", 2), ("b".into(), "t".into(), "tombstone", 1)];
        assert_eq!(counts.committed(), expected);
    }

    #[test]
    fn tables_beyond_the_limit_share_one_series() {
        let mut counts = TableCounts::default();
        (0..MAX_TABLES + 5)
            .for_each(|number| add(&mut counts, "s", &number.to_string(), Some(Operation::Read)));
        counts.commit();
        assert_eq!(counts.committed()[MAX_TABLES..], [(String::new(), String::new(), "read", 5)]);
    }
}
