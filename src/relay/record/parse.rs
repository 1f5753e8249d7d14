//! Splits `format=record` lines into records: forwards, in one pass, and without copying.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::str::FromStr;
use std::sync::LazyLock;

use memchr::arch::all::packedpair::HeuristicFrequencyRank;
use memchr::memmem::{Finder, FinderBuilder};
use serde::Deserialize;
use serde_json::value::RawValue;
use wal2cdc_core::json::Members;

use super::{Origin, Record};
use crate::error::{Error, Result};

/// Every line starts with this.
pub const LINE_START: &str = r#"{"topic":"#;
const HEADERS: &str = r#","headers":"#;

/// Finds a member named `headers` that holds an object. It cannot match inside a string, where quotes are escaped.
static FIND_HEADERS: LazyLock<Finder> = LazyLock::new(|| {
    FinderBuilder::new().build_forward_with_ranker(RareInJson, &format!("{HEADERS}{{")).into_owned()
});

/// Tells the search which bytes to look for. Left alone it chooses punctuation, which JSON is full of.
struct RareInJson;

impl HeuristicFrequencyRank for RareInJson {
    fn rank(&self, byte: u8) -> u8 {
        if matches!(byte, b'h' | b'{') { u8::MIN } else { u8::MAX }
    }
}

impl<'a> Record<'a> {
    /// Appends the records of a message, which has one a line, as under `record.position=true`.
    pub fn parse_lines(message: &'a [u8], records: &mut Vec<Self>) -> Result<()> {
        let text = str::from_utf8(message).map_err(|_| unreadable())?;
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', message).chain([text.len()]) {
            if start < end {
                records.push(Self::parse(&text[start..end]).ok_or_else(unreadable)?);
            }
            start = end + 1;
        }
        Ok(())
    }

    /// Reads one line. It searches for the value's end, since reading through the value and its schema would
    /// cost more than all the rest of the relay's work.
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Topic<'a>(#[serde(borrow)] Cow<'a, str>);

        let (Topic(topic), rest) = member(line, LINE_START)?;
        let (key, rest) = member::<&RawValue>(rest, r#","key":"#)?;
        let from_value = rest.strip_prefix(r#","value":"#)?;
        let present = |json: &'a str| (json != "null").then_some(json);
        let mut rest = from_value;
        loop {
            rest = &rest[FIND_HEADERS.find(rest.as_bytes())?..];
            let value = &from_value[..from_value.len() - rest.len()];
            rest = &rest[HEADERS.len()..];
            let Some((headers, after_headers)) = headers(rest) else { continue };
            rest = after_headers;
            let (source, end) =
                member(rest, r#","source":"#).map_or((None, rest), |(it, end)| (Some(it), end));
            let (partition, end) = optional_number(end, r#","partition":"#);
            let (timestamp_ms, end) = optional_number(end, r#","timestamp":"#);
            // Members of these names inside the value are followed by more than one closing brace.
            if let Some((position, "}")) = member(end, r#","position":"#) {
                return Some(Self {
                    topic,
                    key: present(key.get()),
                    value: present(value),
                    headers,
                    partition,
                    timestamp_ms,
                    position,
                    origin: Origin::Stream,
                    source,
                    line,
                    headers_end: line.len() - rest.len(),
                    contents: OnceCell::new(),
                });
            }
        }
    }
}

/// Reads the object that `text` starts with, and gives the text after it. Most records have no header.
fn headers(text: &str) -> Option<(Vec<(String, &RawValue)>, &str)> {
    match text.strip_prefix("{}") {
        Some(rest) => Some((Vec::new(), rest)),
        None => member(text, "").map(|(Members(headers), rest)| (headers, rest)),
    }
}

/// Reads the JSON value after `start`, and gives the text after it.
pub(super) fn member<'a, T: Deserialize<'a>>(text: &'a str, start: &str) -> Option<(T, &'a str)> {
    let text = text.strip_prefix(start)?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// Reads the number after `start`, if that comes next. It may be quoted, as under `bigint.handling.mode=string`.
fn optional_number<'a, T: FromStr>(text: &'a str, start: &str) -> (Option<T>, &'a str) {
    member::<&RawValue>(text, start)
        .map_or((None, text), |(json, rest)| (json.get().trim_matches('"').parse().ok(), rest))
}

fn unreadable() -> Error {
    Error::fatal("the plugin sent a record that the relay cannot read")
        .hint("Use the same release of wal2cdc and wal2cdc-relay.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Operation;

    const POSITION: &str = r#""position":{"commit_lsn":9,"index":2,"last":true}"#;

    #[test]
    fn columns_named_like_the_records_members_do_not_mislead() {
        let row = format!(r#"{{"a":",\"value\":","value":1e400,"headers":{{}},{POSITION}}}"#);
        let plain = format!(r#"{{"topic":"t","key":{row},"value":{row},"headers":{{"old":{row}}}"#);
        let line = format!("{plain},{POSITION}}}");
        let record = Record::parse(&line).unwrap();
        assert_eq!((record.key, record.value), (Some(&*row), Some(&*row)));
        assert_eq!(record.headers[0].1.get(), row);

        let mut out = Vec::new();
        record.write_line(false, &mut out);
        record.write_line(true, &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), format!("{plain}}}\n{line}\n"));
    }

    #[test]
    fn an_outbox_record_has_a_bare_key_and_may_choose_its_partition_and_time() {
        let start = r#"{"topic":"\u00e9","key":41,"value":null,"headers":{},"partition":3,"timestamp":"17""#;
        let line = format!("{start},{POSITION}}}");
        let record = Record::parse(&line).unwrap();
        assert_eq!((&*record.topic, record.key, record.value), ("é", Some("41"), None));
        assert_eq!((record.partition, record.timestamp_ms), (Some(3), Some(17)));
    }

    #[test]
    fn a_flattened_row_and_a_tombstone_know_their_table() {
        for (value, op, operation) in
            [(r#"{"op":"c"}"#, r#""u""#, Some(&Operation::Update)), ("null", "null", None)]
        {
            let source =
                format!(r#""source":{{"schema":"s","table":"a\"b","op":{op},"ts_ms":1,"has_schema":false}}"#);
            let line =
                format!(r#"{{"topic":"t","key":1,"value":{value},"headers":{{}},{source},{POSITION}}}"#);
            let record = Record::parse(&line).unwrap();
            assert_eq!(
                (record.table().unwrap().to_string(), record.operation()),
                ("s.a\"b".into(), operation)
            );
        }
    }

    #[test]
    fn an_outbox_message_has_no_table_and_keeps_a_payload_that_looks_like_a_schema() {
        let value = r#"{"schema":{"type":"order"},"payload":{"a":1}}"#;
        let source = r#""source":{"schema":null,"table":null,"op":"c","ts_ms":1,"has_schema":false}"#;
        let line = format!(r#"{{"topic":"t","key":1,"value":{value},"headers":{{}},{source},{POSITION}}}"#);
        let record = Record::parse(&line).unwrap();
        assert_eq!((record.table(), record.schema(), record.payload()), (None, None, Some(value)));
        assert!(record.commit_time().is_some());
    }

    #[test]
    fn headers_inside_the_value_may_be_anything() {
        for inner in [r#"{"\ud800":1}"#, r#"{"a":1,"headers":{"b":2,"headers":{}}}"#, r#"{},"position":7"#] {
            let value = format!(r#"{{"id":1,"headers":{inner}}}"#);
            let line = format!(r#"{{"topic":"t","key":null,"value":{value},"headers":{{}},{POSITION}}}"#);
            assert_eq!(Record::parse(&line).unwrap().value, Some(&*value));
        }
    }

    #[test]
    fn a_line_that_is_cut_anywhere_is_an_error() {
        let line = format!(r#"{{"topic":"é","key":1,"value":{{"a":"é"}},"headers":{{"h":1}},{POSITION}}}"#);
        for end in 1..line.len() {
            assert!(Record::parse_lines(&line.as_bytes()[..end], &mut Vec::new()).is_err(), "{end}");
        }
        let (two, mut records) = (format!("{line}\n{line}\n"), Vec::new());
        Record::parse_lines(two.as_bytes(), &mut records).unwrap();
        assert_eq!(records.len(), 2);
    }
}
