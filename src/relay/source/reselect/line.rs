//! A line whose record lacks values: its request, and the record that it becomes.

use std::borrow::Cow;

use bytes::Bytes;
use wal2cdc_core::json;
use wal2cdc_core::options::Expansion;
use wal2cdc_core::template::reselect::{MARK, Place, REQUEST_LABEL, Request};

use crate::error::{Error, Result};

/// A value that was fetched for one of a request's columns.
#[derive(Clone, Copy)]
pub struct FetchedValue<'a> {
    pub json: &'a str,
    /// Its own schema, if the column's usual one does not describe it.
    pub schema: Option<&'a str>,
}

pub struct MarkedLine {
    /// The record with its marks, up to the request.
    text: Bytes,
    pub request: Request,
}

impl MarkedLine {
    pub fn parse(line: Bytes) -> Result<Self> {
        let parse = || {
            let end = memchr::memrchr(MARK, &line)?;
            let json = line[end + 1..].strip_prefix(REQUEST_LABEL.as_bytes())?.strip_suffix(b"}")?;
            let (text, request): (_, Request) = (line.slice(..end), serde_json::from_slice(json).ok()?);
            let is_known = |place| column_of(place).is_none_or(|column| column < request.columns.len());
            let fits = memchr::memchr_iter(MARK, &text).count() == 2 * request.places.len();
            (fits && request.places.iter().all(is_known)).then_some(Self { text, request })
        };
        parse().ok_or_else(unreadable)
    }

    /// Writes the record with a value, or none, for each of the request's columns.
    pub fn complete(&self, values: &[Option<FetchedValue>]) -> Vec<u8> {
        let mut out = Vec::with_capacity(
            self.text.len() + values.iter().flatten().map(|it| it.json.len()).sum::<usize>(),
        );
        let mut start = 0;
        let pieces = memchr::memchr_iter(MARK, &self.text).chain([self.text.len()]);
        let pieces: Vec<_> =
            pieces.map(|end| &self.text[std::mem::replace(&mut start, end + 1)..end]).collect();
        let fields = self.request.columns.iter().zip(values).filter(|(_, value)| value.is_some());
        let fetched: Vec<_> = fields.map(|(column, _)| column.field.as_str()).collect();
        let places = || self.request.places.iter().zip(pieces[1..].as_chunks::<2>().0);
        let flags = places().find(|(place, _)| matches!(place, Place::Flags));
        let flags = flags.map(|(_, [flags, _])| remaining_flags(flags, &fetched)).unwrap_or_default();

        out.extend_from_slice(pieces[0]);
        for (place, [old, following]) in places() {
            match (place, column_of(place).and_then(|column| values[column])) {
                (Place::Value(_), Some(value)) => out.extend_from_slice(value.json.as_bytes()),
                (Place::Field(column), Some(value)) => {
                    out.extend(out.last().is_some_and(|last| *last != b'{').then_some(b','));
                    json::key(&mut out, &self.request.columns[*column].field);
                    out.extend_from_slice(value.json.as_bytes());
                }
                (&Place::Payload { is_embedded, keep_null_members, as_debezium, .. }, Some(value)) => {
                    let expansion = Expansion { keep_null_members, as_debezium };
                    let nested = expand(value.json, is_embedded, expansion, self.request.max_bytes);
                    out.extend_from_slice(nested.as_deref().unwrap_or(value.json.as_bytes()));
                }
                (Place::Schema { schemas, .. }, Some(value)) => {
                    let usual = if value.json == "null" { &schemas.for_null } else { &schemas.usual };
                    out.extend_from_slice(value.schema.unwrap_or(usual).as_bytes());
                }
                (Place::Flags, _) => out.extend_from_slice(&flags),
                (Place::FlagsSchema, _) if flags.is_empty() => {}
                (Place::FlagsHeader, _) => out.extend_from_slice(&remaining_header(old, &fetched)),
                _ => out.extend_from_slice(old),
            }
            // A field that is put in first has no comma after it yet.
            if matches!(place, Place::Field(_)) && following.starts_with(b"\"") && out.last() != Some(&b'{') {
                out.push(b',');
            }
            out.extend_from_slice(following);
        }
        out.push(b'}');
        out
    }
}

pub fn unreadable() -> Error {
    Error::fatal("the plugin sent something for the reselect post-processor that the relay cannot read")
        .hint("Use the same release of wal2cdc and wal2cdc-relay.")
}

fn column_of(place: &Place) -> Option<usize> {
    match place {
        Place::Value(column)
        | Place::Field(column)
        | Place::Payload { column, .. }
        | Place::Schema { column, .. } => Some(*column),
        Place::Flags | Place::FlagsSchema | Place::FlagsHeader => None,
    }
}

/// Nests an outbox's payload. `None` for one that stays as it is.
fn expand(json: &str, is_embedded: bool, expansion: Expansion, limit: usize) -> Option<Vec<u8>> {
    let text: Cow<str> =
        if is_embedded { json.into() } else { serde_json::from_str::<String>(json).ok()?.into() };
    let mut nested = Vec::new();
    expansion.write(&mut nested, &text, false, limit).ok()?;
    Some(nested).filter(|nested| !nested.is_empty())
}

/// Splits `,"name":value` after its colon.
fn split_member(member: &[u8]) -> (&[u8], &[u8]) {
    member.split_at(memchr::memchr(b':', member).map_or(0, |colon| colon + 1))
}

/// Takes the fetched fields out of `,"unavailable":[…]`. Nothing is left of an empty list.
fn remaining_flags(member: &[u8], fetched: &[&str]) -> Vec<u8> {
    let (label, list) = split_member(member);
    let Ok(mut flags) = serde_json::from_slice::<Vec<String>>(list) else { return member.to_vec() };
    flags.retain(|flag| flag.strip_prefix("after.").is_none_or(|field| !fetched.contains(&field)));
    if flags.is_empty() {
        Vec::new()
    } else {
        [label, serde_json::Value::from(flags).to_string().as_bytes()].concat()
    }
}

/// Does the same for an outbox record's header.
fn remaining_header(member: &[u8], fetched: &[&str]) -> Vec<u8> {
    let (label, list) = split_member(member);
    let Ok(list) = serde_json::from_slice::<String>(list) else { return member.to_vec() };
    let fields: Vec<_> = list.split(',').filter(|field| !fetched.contains(field)).collect();
    if fields.is_empty() { Vec::new() } else { [label, json::quoted(&fields.join(",")).as_bytes()].concat() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a line that lacks the columns `a` and `b`. A bar stands for a mark.
    fn line(text: &str, places: &str) -> Result<MarkedLine> {
        let column =
            |name| format!(r#"{{"column":{{"name":"{name}","position":1}},"field":"{name}","form":0}}"#);
        let (a, b) = (column("a"), column("b"));
        let request = format!(
            r#"{{"oid":1,"table":"t","key":[],"columns":[{a},{b}],"places":[{places}],"max_bytes":99,"oversize_stops":true}}"#
        );
        MarkedLine::parse(format!("{text}|{REQUEST_LABEL}{request}}}").replace('|', "\t").into())
    }

    fn complete(line: &MarkedLine, values: [Option<&str>; 2]) -> String {
        String::from_utf8(
            line.complete(&values.map(|json| json.map(|json| FetchedValue { json, schema: None }))),
        )
        .unwrap()
    }

    #[test]
    fn only_the_fetched_values_lose_their_flags() {
        let text = r#"{"a":|"?"|,"b":|"?"|,"s":{"n":1|,"unavailable":["after.a","after.b"]|}"#;
        let line = line(text, r#"{"value":0},{"value":1},"flags""#).unwrap();
        assert_eq!(complete(&line, [None, None]), format!("{}}}", text.replace('|', "")));
        assert_eq!(
            complete(&line, [None, Some("2")]),
            r#"{"a":"?","b":2,"s":{"n":1,"unavailable":["after.a"]}}"#
        );
        assert_eq!(complete(&line, [Some("1"), Some("2")]), r#"{"a":1,"b":2,"s":{"n":1}}"#);
    }

    #[test]
    fn fields_that_were_left_out_get_their_commas_anywhere() {
        for text in ["{||||", r#"{||||"x":0"#, r#"{"x":0||||"#, r#"{||"x":0||,"y":0"#] {
            let line = line(text, r#"{"field":0},{"field":1}"#).unwrap();
            for values in [[None, None], [Some("1"), None], [None, Some("2")], [Some("1"), Some("2")]] {
                let object: serde_json::Value = serde_json::from_str(&complete(&line, values)).unwrap();
                assert_eq!(["a", "b"].map(|name| object.get(name).is_some()), values.map(|it| it.is_some()));
            }
        }
    }

    #[test]
    fn marks_that_do_not_match_the_request_are_an_error() {
        assert!(line("{|1", r#"{"value":0}"#).is_err());
        assert!(line("{|1|", r#"{"value":2}"#).is_err());
    }
}
