//! Sorts the records of the logs' slot by table, into batches that are worth a statement, in bounded memory.

use std::collections::BTreeMap;

use super::entry::topic_of;
use super::parsed::{self, ParsedEntry, put_part, take_part};
use crate::error::Result;
use crate::json;

const BATCH_BYTES: usize = 256 << 10;
/// For all tables together.
const MAX_HELD_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    /// The logged table; `None` for schema changes.
    pub table: Option<u32>,
    /// Records in their order, with a line feed between them.
    pub lines: Vec<u8>,
    /// A part for each record, if the decoder has parsed them.
    parsed: Vec<u8>,
}

impl Batch {
    pub fn new(table: Option<u32>, lines: Vec<u8>) -> Self {
        Self { table, lines, parsed: Vec::new() }
    }

    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        json::lines(&self.lines)
    }

    /// Each record, with its entry if the decoder has parsed that.
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], Option<ParsedEntry<'_>>)> {
        let mut parts = &self.parsed[..];
        self.records().map(move |record| (record, ParsedEntry::read(take_part(&mut parts))))
    }

    fn bytes(&self) -> usize {
        self.lines.len() + self.parsed.len()
    }
}

#[derive(Default)]
pub struct Batches {
    held: BTreeMap<Option<u32>, Batch>,
    bytes: usize,
    /// The parsed entries of the records that come next.
    parsed: Vec<u8>,
}

impl Batches {
    /// Takes a decoder's message: records, or before them their parsed entries. Gives the batches that must be written now.
    pub fn receive(&mut self, message: &[u8]) -> Result<Vec<Batch>> {
        let mut due = Vec::new();
        match message {
            [] => {}
            [parsed::TAG, parts @ ..] => self.parsed = parts.to_vec(),
            lines => {
                let parsed = std::mem::take(&mut self.parsed);
                let mut parts = &parsed[..];
                for record in json::lines(lines) {
                    due.extend(self.push(record, take_part(&mut parts))?);
                }
            }
        }
        Ok(due)
    }

    fn push(&mut self, record: &[u8], parsed: &[u8]) -> Result<Vec<Batch>> {
        let table = str::from_utf8(topic_of(record)?).ok().and_then(|topic| topic.parse().ok());
        let batch = self.held.entry(table).or_insert_with(|| Batch::new(table, Vec::new()));
        let earlier = batch.bytes();
        batch.lines.extend((earlier > 0).then_some(b'\n'));
        batch.lines.extend_from_slice(record);
        put_part(&mut batch.parsed, parsed);
        self.bytes += batch.bytes() - earlier;
        if batch.lines.len() >= BATCH_BYTES {
            self.bytes -= batch.bytes();
            return Ok(self.held.remove(&table).into_iter().collect());
        }
        Ok(if self.bytes >= MAX_HELD_BYTES { self.take_all() } else { Vec::new() })
    }

    pub fn take_all(&mut self) -> Vec<Batch> {
        self.bytes = 0;
        std::mem::take(&mut self.held).into_values().collect()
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
            written.extend(batches.receive(record(number).as_bytes()).unwrap());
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
        assert_eq!(batches.receive(br#"{"topic":"schema"}"#).unwrap(), []);
        let large = format!(r#"{{"topic":"7","pad":"{}"}}"#, "x".repeat(BATCH_BYTES)).into_bytes();
        let contents = |all: Vec<Batch>| all.into_iter().map(|it| (it.table, it.lines)).collect::<Vec<_>>();
        assert_eq!(contents(batches.receive(&large).unwrap()), [(Some(7), large)]);
        assert_eq!(contents(batches.take_all()), [(None, br#"{"topic":"schema"}"#.into())]);
    }
}
