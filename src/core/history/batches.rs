//! Sorts the records of the logs' slot by table, into batches that are worth a statement, in bounded memory.

use std::collections::BTreeMap;

use super::entry::topic_of;
use crate::error::Result;

const BATCH_BYTES: usize = 256 << 10;
/// For all tables together.
const MAX_HELD_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    /// The logged table; `None` for schema changes.
    pub table: Option<u32>,
    /// Records in their order, with a line feed between them.
    pub lines: Vec<u8>,
}

impl Batch {
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', &self.lines).chain([self.lines.len()]);
        ends.map(move |end| &self.lines[std::mem::replace(&mut start, end + 1)..end])
    }
}

#[derive(Default)]
pub struct Batches {
    held: BTreeMap<Option<u32>, Vec<u8>>,
    bytes: usize,
}

impl Batches {
    /// Takes a record, and gives the batches that must be written now.
    pub fn push(&mut self, record: &[u8]) -> Result<Vec<Batch>> {
        let table = str::from_utf8(topic_of(record)?).ok().and_then(|topic| topic.parse().ok());
        let lines = self.held.entry(table).or_default();
        let earlier = lines.len();
        lines.extend((earlier > 0).then_some(b'\n'));
        lines.extend_from_slice(record);
        self.bytes += lines.len() - earlier;
        if lines.len() >= BATCH_BYTES {
            self.bytes -= lines.len();
            return Ok(vec![Batch { table, lines: self.held.remove(&table).unwrap_or_default() }]);
        }
        Ok(if self.bytes >= MAX_HELD_BYTES { self.take_all() } else { Vec::new() })
    }

    pub fn take_all(&mut self) -> Vec<Batch> {
        std::mem::take(self).held.into_iter().map(|(table, lines)| Batch { table, lines }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_keeps_its_order_and_little_is_held() {
        let (mut batches, mut written) = (Batches::default(), Vec::new());
        let record =
            |number: usize| format!(r#"{{"topic":"{}","n":{number},"pad":"{:900}"}}"#, number % 500, "");
        for number in 0..40_000 {
            written.extend(batches.push(record(number).as_bytes()).unwrap());
            assert!(batches.bytes < MAX_HELD_BYTES);
        }
        written.extend(batches.take_all());
        assert!(written.len() <= 3 * 500);
        written.sort_by_key(|batch| batch.table);
        let expected = (0..500).flat_map(|table| (table..40_000).step_by(500)).map(record);
        assert!(
            written.iter().flat_map(Batch::records).map(|text| str::from_utf8(text).unwrap()).eq(expected)
        );
    }

    #[test]
    fn a_large_record_goes_at_once_and_schema_changes_have_no_table() {
        let mut batches = Batches::default();
        assert_eq!(batches.push(br#"{"topic":"schema"}"#).unwrap(), []);
        let large = format!(r#"{{"topic":"7","pad":"{}"}}"#, "x".repeat(BATCH_BYTES)).into_bytes();
        assert_eq!(batches.push(&large).unwrap(), [Batch { table: Some(7), lines: large }]);
        assert_eq!(batches.take_all(), [Batch { table: None, lines: br#"{"topic":"schema"}"#.into() }]);
    }
}
