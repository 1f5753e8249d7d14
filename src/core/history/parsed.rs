//! The usual entry as the values of a log table's columns. The decoder parses it, on another core than the process that
//! inserts it.

use super::{Entry, stored_jsonb};
use crate::json;

/// The first byte of a message of parsed entries. No record starts with it.
pub(super) const TAG: u8 = 0;
/// A longer record is parsed by the process that inserts it.
const MAX_RECORD_BYTES: usize = 1 << 20;

/// An entry whose documents are in jsonb's stored form.
#[derive(Debug, PartialEq)]
pub struct ParsedEntry<'a> {
    pub commit_lsn: u64,
    pub ordinal: i64,
    pub lsn: u64,
    /// Microseconds since 1970.
    pub committed_at: i64,
    pub xid: i64,
    pub op: &'a str,
    /// `key`, `old_key`, `before`, `after`, `context` and `unavailable`, each without its varlena header.
    pub documents: [Option<&'a [u8]>; 6],
}

/// Makes a message with a part for each record in `lines`. The part of an unusual one is empty.
pub fn parse_entries(lines: &[u8], out: &mut Vec<u8>) {
    let mut part = Vec::new();
    out.clear();
    out.push(TAG);
    for record in json::lines(lines) {
        part.clear();
        let is_usual = record.len() <= MAX_RECORD_BYTES && write(record, &mut part).is_some();
        put_part(out, if is_usual { &part } else { &[] });
    }
}

fn write(record: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let entry = Entry::parse(record).ok().filter(|entry| entry.partition.is_none())?;
    let Entry { key, before, after, context, unavailable, .. } = entry;
    out.extend([entry.commit_lsn, entry.lsn].map(u64::to_le_bytes).as_flattened());
    out.extend([entry.ordinal, entry.committed_at, entry.xid].map(i64::to_le_bytes).as_flattened());
    put_part(out, entry.op.as_bytes());
    for document in [key, entry.old_key.as_deref(), before, after, context, unavailable] {
        match document {
            Some(text) => put_part(out, &stored_jsonb(text)?[4..]),
            None => put_part(out, &[]),
        }
    }
    Some(())
}

pub(super) fn put_part(out: &mut Vec<u8>, part: &[u8]) {
    out.extend_from_slice(&(part.len() as u32).to_le_bytes());
    out.extend_from_slice(part);
}

/// Takes the next part. It is empty if there is none.
pub(super) fn take_part<'a>(parts: &mut &'a [u8]) -> &'a [u8] {
    let len = parts.split_off(..4).and_then(<[u8]>::first_chunk).map_or(0, |len| u32::from_le_bytes(*len));
    parts.split_off(..len as usize).unwrap_or_default()
}

impl<'a> ParsedEntry<'a> {
    /// Reads a record's part. `None` for an empty one.
    pub(super) fn read(mut part: &'a [u8]) -> Option<Self> {
        let [commit_lsn, lsn, ordinal, committed_at, xid] =
            *part.split_off(..40)?.as_chunks().0.first_chunk()?;
        Some(Self {
            commit_lsn: u64::from_le_bytes(commit_lsn),
            lsn: u64::from_le_bytes(lsn),
            ordinal: i64::from_le_bytes(ordinal),
            committed_at: i64::from_le_bytes(committed_at),
            xid: i64::from_le_bytes(xid),
            op: str::from_utf8(take_part(&mut part)).ok()?,
            documents: std::array::from_fn(|_| {
                Some(take_part(&mut part)).filter(|stored| !stored.is_empty())
            }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::Batches;
    use super::*;

    fn record(topic: u32, op: &str, after: &str) -> String {
        let source = r#""source":{"txId":7,"lsn":8,"commit_lsn":9,"ordinal":2,"ts_us":5,"partition":"p"}"#;
        let value = format!(r#"{{"op":"{op}","before":{{"id":2}},"after":{after},{source}}}"#);
        format!(r#"{{"topic":"{topic}","key":{{"id":1}},"value":{value}}}"#)
    }

    #[test]
    fn each_record_keeps_its_own_entry_and_an_unusual_one_has_none() {
        let records = [
            record(1, "c", r#"{"n":1e400}"#),
            record(2, "t", "null"),
            record(1, "u", "{}"),
            record(2, "d", "null"),
        ];
        let (mut batches, mut message) = (Batches::default(), Vec::new());
        parse_entries(records.join("\n").as_bytes(), &mut message);
        for message in [&message, &b""[..], records.join("\n").as_bytes()] {
            assert_eq!(batches.receive(message).unwrap(), []);
        }
        let batches = batches.take_all();
        let entries: Vec<_> =
            batches.iter().flat_map(|batch| batch.entries()).map(|(_, entry)| entry).collect();
        let ops: Vec<_> = entries.iter().map(|entry| Some(entry.as_ref()?.op)).collect();
        assert_eq!(ops, [None, Some("u"), None, Some("d")]);

        let [new, old, empty] = [r#"{"id":1}"#, r#"{"id":2}"#, "{}"].map(|text| stored_jsonb(text).unwrap());
        let [new, old, empty] = [&new, &old, &empty].map(|stored| Some(&stored[4..]));
        let documents = [new, old, old, empty, None, None];
        let update =
            ParsedEntry { commit_lsn: 9, ordinal: 2, lsn: 8, committed_at: 5, xid: 7, op: "u", documents };
        assert_eq!(entries[1], Some(update));
    }
}
