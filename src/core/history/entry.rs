//! A record of the logs' slot, taken apart into the columns of a log table. Row values stay JSON text.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::{Break, LogChange, Order};
use crate::MICROS_FROM_1970_TO_2000;
use crate::error::{Code, Error, Result};
use crate::json;

/// The only field of a key's digest.
pub(super) const DIGEST: &str = "wal2cdc.sha256";

#[derive(Deserialize)]
struct LogRecord<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    value: Event<'a>,
}

#[derive(Deserialize)]
struct Event<'a> {
    op: &'a str,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    source: LogSource<'a>,
    #[serde(rename = "relationId")]
    relation: Option<u32>,
    change: Option<Box<LogChange>>,
}

#[derive(Deserialize)]
struct LogSource<'a> {
    commit_lsn: u64,
    ordinal: i64,
    lsn: u64,
    #[serde(rename = "txId")]
    xid: i64,
    ts_us: i64,
    #[serde(borrow)]
    context: Option<&'a RawValue>,
    unavailable: Option<&'a RawValue>,
    partition: Option<String>,
}

#[derive(Debug)]
pub struct Entry<'a> {
    pub commit_lsn: u64,
    pub ordinal: i64,
    pub lsn: u64,
    /// Microseconds since 1970.
    pub committed_at: i64,
    pub xid: i64,
    /// A row event's op, or `s` for a [`LogChange`].
    pub op: &'a str,
    pub key: Option<&'a str>,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
    pub context: Option<&'a str>,
    /// Only where an update changed the key.
    pub old_key: Option<String>,
    pub unavailable: Option<&'a str>,
    /// Only where one partition was truncated.
    pub partition: Option<String>,
    /// Only for a [`LogChange`]; a row's table is its topic.
    pub relation: Option<u32>,
    pub change: Option<Box<LogChange>>,
}

impl<'a> Entry<'a> {
    pub fn parse(record: &'a [u8]) -> Result<Self> {
        let record = std::str::from_utf8(record).map_err(|cause| malformed(&cause))?;
        let LogRecord { key, value: event } =
            serde_json::from_str(record).map_err(|cause| malformed(&cause))?;
        let (op, key) = (event.op, key.map(RawValue::get));
        let before = event.before.map(RawValue::get);
        let source = event.source;
        Ok(Self {
            commit_lsn: source.commit_lsn,
            ordinal: source.ordinal,
            lsn: source.lsn,
            committed_at: source.ts_us,
            xid: source.xid,
            op,
            key,
            before,
            after: event.after.map(RawValue::get),
            context: source.context.map(RawValue::get),
            old_key: key.zip(before).filter(|_| op == "u").and_then(|(key, before)| changed_key(key, before)),
            unavailable: source.unavailable.map(RawValue::get),
            partition: source.partition.filter(|_| op == "t"),
            relation: event.relation,
            change: event.change,
        })
    }

    /// Whether a record has a [`LogChange`], found without parsing it.
    pub fn is_log_change(record: &[u8]) -> bool {
        topic_of(record).is_ok_and(|topic| topic == b"schema")
    }

    /// Returns its place in the log, with the time in microseconds since 2000, as the server counts.
    pub fn order(&self) -> Order {
        (self.committed_at.saturating_sub(MICROS_FROM_1970_TO_2000), self.commit_lsn, self.ordinal)
    }

    pub fn as_break(&self) -> Option<Break> {
        let change = self.change.as_ref()?;
        Some(Break {
            position: (self.commit_lsn, self.ordinal),
            committed_at: self.order().0,
            op: change.op.clone()?,
            alteration: Some(change.alteration.clone()),
        })
    }

    /// Returns `unavailable` with more names, as JSON.
    pub fn unavailable_with(&self, lost: &[&str]) -> Option<String> {
        if lost.is_empty() {
            return self.unavailable.map(str::to_owned);
        }
        let mut names: Vec<String> =
            self.unavailable.and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default();
        names.extend(lost.iter().map(|&name| name.to_owned()));
        serde_json::to_string(&names).ok()
    }
}

/// A record's topic, which is plain ASCII under `log.tables`.
pub(super) fn topic_of(record: &[u8]) -> Result<&[u8]> {
    record
        .strip_prefix(br#"{"topic":""#)
        .and_then(|rest| rest.split(|&byte| byte == b'"').next())
        .ok_or_else(|| malformed(&"it does not start with a topic"))
}

/// What stands for a key that is too long to index.
pub fn key_digest(key: &[u8]) -> String {
    format!(r#"{{"{DIGEST}":"{}"}}"#, hex::encode(Sha256::digest(key)))
}

fn malformed(cause: &dyn std::fmt::Display) -> Error {
    Error::new(
        Code::Corrupt,
        format!("not a record of the change logs: {cause}"),
        "The table wal2cdc._log_backlog may have been edited.",
    )
}

/// The key's fields as `before` has them, if it has them all and one differs.
fn changed_key(key: &str, before: &str) -> Option<String> {
    // Most tables start with their key, and most updates keep it.
    let fields = key.strip_suffix('}')?;
    if before.strip_prefix(fields).is_some_and(|rest| rest.starts_with([',', '}'])) {
        return None;
    }
    let members = |object| serde_json::from_str::<FxHashMap<String, &RawValue>>(object).ok();
    let (key, before) = (members(key)?, members(before)?);
    let mut changed = false;
    let mut old_key = vec![b'{'];
    for (name, new) in &key {
        let old = before.get(name)?.get();
        changed |= old != new.get();
        json::key(&mut old_key, name);
        old_key.extend_from_slice(old.as_bytes());
        old_key.push(b',');
    }
    json::close(&mut old_key, b'}');
    // In ASCII, which every database encoding takes.
    changed.then(|| json::rendered(|out| json::escape_non_ascii(out, &old_key)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(key: &str, event: &str) -> String {
        let source = r#""source":{"txId":7,"lsn":8,"commit_lsn":9,"ordinal":2,"ts_us":5,"partition":"p"}"#;
        format!(r#"{{"topic":"16384","key":{key},"value":{{{event},{source}}},"headers":{{}}}}"#)
    }

    #[test]
    fn values_keep_their_text() {
        let text = record(r#"{"id":1}"#, r#""op":"c","before":null,"after":{"id":1,"n":1e400,"d":1.50}"#);
        let entry = Entry::parse(text.as_bytes()).unwrap();
        assert_eq!(topic_of(text.as_bytes()).unwrap(), b"16384");
        assert_eq!(entry.after, Some(r#"{"id":1,"n":1e400,"d":1.50}"#));
        assert_eq!((entry.commit_lsn, entry.ordinal, entry.before, entry.partition), (9, 2, None, None));
    }

    #[test]
    fn an_old_key_is_given_only_when_it_differs() {
        assert_eq!(changed_key(r#"{"id":1}"#, r#"{"id":1,"v":2}"#), None);
        assert_eq!(changed_key(r#"{"id":1}"#, r#"{"v":{"id":2},"id":1}"#), None);
        assert_eq!(changed_key(r#"{"id":1}"#, r#"{"v":2}"#), None);
        assert_eq!(changed_key(r#"{"id":1}"#, r#"{"id":12,"v":2}"#).unwrap(), r#"{"id":12}"#);
        assert_eq!(changed_key(r#"{"a\"":1}"#, r#"{"v":1,"a\"":2}"#).unwrap(), r#"{"a\"":2}"#);
    }

    #[test]
    fn other_text_is_an_error() {
        assert!(Entry::parse(b"{}").is_err());
        assert!(topic_of(b"[]").is_err());
    }
}
