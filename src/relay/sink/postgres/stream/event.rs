//! Splits a record's value, as `record.relation` lays it out.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use wal2cdc_core::json::string_len;
use wal2cdc_core::plan::Relation;

use crate::error::{Error, Result};

const START: &str = r#"{"relation":"#;
const OPERATION: &str = r#"],"op":""#;

/// It cannot match inside a string, where quotes are escaped.
static FIND_OPERATION: LazyLock<Finder> = LazyLock::new(|| Finder::new(OPERATION));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowOperation {
    Insert,
    Update,
    Delete,
    Truncate,
}

/// A row's event. Its parts are JSON.
pub struct Event<'a> {
    pub owner: u32,
    pub leaf: u32,
    pub relation: &'a str,
    pub operation: RowOperation,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
}

pub fn unreadable() -> Error {
    Error::fatal("the plugin sent a row that the relay cannot read")
        .hint("Use the same release of wal2cdc and wal2cdc-relay.")
}

impl<'a> Event<'a> {
    /// `None` for the value of another kind of record.
    pub fn read(value: &'a str) -> Result<Option<Self>> {
        value.strip_prefix(START).map(|rest| Self::split(rest).ok_or_else(unreadable)).transpose()
    }

    fn split(text: &'a str) -> Option<Self> {
        let end = FIND_OPERATION.find(text.as_bytes())?;
        let (relation, rest) = (&text[..=end], &text[end + OPERATION.len()..]);
        let operation = match rest.as_bytes().first()? {
            b'c' | b'r' => RowOperation::Insert,
            b'u' => RowOperation::Update,
            b'd' => RowOperation::Delete,
            b't' => RowOperation::Truncate,
            _ => return None,
        };
        let images = rest[1..].strip_prefix(r#"","before":"#)?.strip_suffix('}')?;
        let (before, rest) = images.split_at_checked(image_len(images.as_bytes())?)?;
        let after = rest.strip_prefix(r#","after":"#)?;
        let mut oids = relation.strip_prefix('[')?.split(',').map(|oid| oid.parse().ok());
        let (owner, leaf) = (oids.next()??, oids.next()??);
        let present = |json: &'a str| (json != "null").then_some(json);
        Some(Self { owner, leaf, relation, operation, before: present(before), after: present(after) })
    }

    pub fn describe(&self) -> Result<Relation> {
        let relation: Relation = serde_json::from_str(self.relation).map_err(|_| unreadable())?;
        let keys = relation.primary_key.iter().chain(relation.identity.iter().flatten());
        if keys.max().is_some_and(|index| *index >= relation.columns.len()) {
            Err(unreadable())
        } else {
            Ok(relation)
        }
    }
}

/// Measures the image that `json` starts with. None of its values is an object.
fn image_len(json: &[u8]) -> Option<usize> {
    if json.starts_with(b"null") {
        return Some(4);
    }
    let mut at = 0;
    loop {
        at += memchr::memchr2(b'"', b'}', json.get(at..)?)?;
        if json[at] == b'}' {
            return Some(at + 1);
        }
        at += string_len(&json[at..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUE: &str = r#"{"relation":[7,7,false,[["],\"op\":\"",1,25,-1,0,0]],[0],[0],0],"op":"u","before":{"a}":"\",\"after\":}"},"after":{"a}":1}}"#;

    #[test]
    fn names_and_values_that_look_like_the_layout_do_not_mislead() {
        let event = Event::read(VALUE).unwrap().unwrap();
        assert_eq!(
            (event.owner, event.operation, event.after),
            (7, RowOperation::Update, Some(r#"{"a}":1}"#))
        );
        assert_eq!(event.describe().unwrap().columns[0].name, r#"],"op":""#);
    }

    #[test]
    fn a_value_that_is_cut_short_does_not_panic() {
        let read = |end: usize| Event::read(&VALUE[..end]).is_ok_and(|event| event.is_some());
        assert_eq!((0..VALUE.len() - 1).filter(|end| read(*end)).count(), 1);
    }
}
