//! Reads what a record's value says about itself: its schema, table, operation and commit time.

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use wal2cdc_core::plan::KeyFault;

use super::parse::member;

/// An event's `op`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    Create,
    Update,
    Delete,
    Truncate,
    /// A row of a snapshot or a backfill.
    Read,
    /// A logical message.
    Message,
    SchemaChange,
    /// The start or the end of a table's backfill.
    BackfillMarker,
    /// An `op` that a newer plugin has sent. The record is delivered like any other.
    Other(String),
}

impl Operation {
    pub(super) fn op(&self) -> &str {
        match self {
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
            Self::Read => "r",
            Self::Message => "m",
            Self::SchemaChange => "s",
            Self::BackfillMarker => "b",
            Self::Other(op) => op,
        }
    }

    fn from_op(op: &str) -> Self {
        match op {
            "c" => Self::Create,
            "u" => Self::Update,
            "d" => Self::Delete,
            "t" => Self::Truncate,
            "r" => Self::Read,
            "m" => Self::Message,
            "s" => Self::SchemaChange,
            "b" => Self::BackfillMarker,
            other => Self::Other(other.to_owned()),
        }
    }
}

/// A table's name, without quotes. It is displayed as `schema.table`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName<'a> {
    pub schema: Cow<'a, str>,
    pub table: Cow<'a, str>,
}

impl fmt::Display for TableName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

/// What the plugin puts beside the value of a table's record, under `record.source`.
pub(super) struct RecordSource<'a> {
    pub table: Option<TableName<'a>>,
    pub operation: Option<Operation>,
    pub commit_time: Option<SystemTime>,
    pub key_fault: Option<KeyFault>,
    pub has_schema: bool,
}

impl<'de> Deserialize<'de> for RecordSource<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        #[derive(Deserialize)]
        #[serde(bound = "'de: 'a")]
        struct Fields<'a> {
            schema: Option<Text<'a>>,
            table: Option<Text<'a>>,
            op: Option<&'a str>,
            ts_ms: Option<&'a RawValue>,
            key_fault: Option<KeyFault>,
            has_schema: bool,
        }

        let Fields { schema, table, op, ts_ms, key_fault, has_schema } = Fields::deserialize(deserializer)?;
        Ok(Self {
            table: schema.zip(table).map(|(Text(schema), Text(table))| TableName { schema, table }),
            operation: op.map(Operation::from_op),
            commit_time: ts_ms.and_then(time),
            key_fault,
            has_schema,
        })
    }
}

/// What has been read from a value.
#[derive(Default)]
pub(super) struct Contents<'a> {
    pub schema: Option<&'a str>,
    pub payload: Option<&'a str>,
    pub table: Option<TableName<'a>>,
    pub operation: Option<Operation>,
    pub commit_time: Option<SystemTime>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    source: SourceBlock<'a>,
    #[serde(borrow)]
    op: Cow<'a, str>,
}

#[derive(Deserialize)]
struct SourceBlock<'a> {
    connector: &'a str,
    /// A number, which may be quoted.
    #[serde(borrow)]
    ts_ms: Option<&'a RawValue>,
    #[serde(borrow)]
    schema: Cow<'a, str>,
    #[serde(borrow)]
    table: Cow<'a, str>,
}

impl<'a> Contents<'a> {
    /// Reads a value that the plugin has described. It may be a user's own JSON, which can look like anything.
    pub fn split(value: &'a str, has_schema: bool) -> Self {
        let parts = has_schema.then(|| split_schema(value)).flatten();
        let (schema, payload) = parts.map_or((None, value), |(schema, payload)| (Some(schema), payload));
        Self { schema, payload: Some(payload), ..Self::default() }
    }

    /// Reads a value that is expected to be an envelope.
    pub fn read(value: &'a str) -> Self {
        let bare = Self::split(value, true);
        match serde_json::from_str(bare.payload.unwrap_or(value)) {
            // A flattened row may have columns named source and op.
            Ok(Envelope { source, op }) if source.connector == "postgresql" => Self {
                operation: Some(Operation::from_op(&op)),
                commit_time: source.ts_ms.and_then(time),
                table: (!source.table.is_empty())
                    .then_some(TableName { schema: source.schema, table: source.table }),
                ..bare
            },
            _ => bare,
        }
    }
}

/// Splits `{"schema":…,"payload":…}`, which is how `JsonConverter` writes a value with its schema.
pub fn split_schema(value: &str) -> Option<(&str, &str)> {
    let (schema, rest) = member::<&RawValue>(value, r#"{"schema":"#)?;
    let payload = rest.strip_prefix(r#","payload":"#)?.strip_suffix('}')?;
    schema.get().starts_with(r#"{"type":"#).then_some((schema.get(), payload))
}

fn time(millis: &RawValue) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis.get().trim_matches('"').parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn envelope(op: &str, table: &str) -> String {
        let source = format!(r#"{{"connector":"postgresql","ts_ms":1500,"schema":"s","table":"{table}"}}"#);
        format!(r#"{{"before":null,"after":{{"op":"d","source":1e400}},"source":{source},"op":"{op}"}}"#)
    }

    #[test]
    fn an_envelope_tells_its_table_operation_and_time_with_or_without_a_schema() {
        let (schema, payload) = (r#"{"type":"struct","fields":[]}"#, envelope("c", r#"a\"b"#));
        let described = format!(r#"{{"schema":{schema},"payload":{payload}}}"#);
        for (value, schema) in [(&payload, None), (&described, Some(schema))] {
            let contents = Contents::read(value);
            assert_eq!((contents.schema, contents.payload), (schema, Some(&*payload)));
            assert_eq!(contents.table.unwrap().to_string(), "s.a\"b");
            assert_eq!(contents.operation, Some(Operation::Create));
            assert_eq!(contents.commit_time, Some(SystemTime::UNIX_EPOCH + Duration::from_millis(1500)));
        }
    }

    #[test]
    fn a_message_has_no_table_and_an_unknown_operation_is_kept() {
        assert_eq!(Contents::read(&envelope("m", "")).table, None);
        assert_eq!(Contents::read(&envelope("b", "t")).operation, Some(Operation::BackfillMarker));
        assert_eq!(Contents::read(&envelope("zz", "t")).operation, Some(Operation::Other("zz".into())));
    }

    #[test]
    fn a_flattened_row_is_no_envelope() {
        for row in [r#"{"schema":"a","payload":"b"}"#, r#"{"source":"web","op":"c"}"#, r#""text""#] {
            let contents = Contents::read(row);
            assert_eq!((contents.schema, contents.payload), (None, Some(row)));
            assert_eq!((contents.table, contents.operation), (None, None));
        }
    }
}
