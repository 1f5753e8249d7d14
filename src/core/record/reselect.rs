//! What the encoder and the relay's reselect post-processor tell each other.
//!
//! A record that lacks a value ends in a [`Request`], and each of its [`Place`]s stands between two tabs. A tab is
//! white space to JSON, and the encoder writes no other, so the marks hold however the line is shifted or escaped.
//! A row that is then read from its table becomes an [`Answer`].

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Stands before and after each place, and before the request.
pub const MARK: u8 = b'\t';
/// Comes between the last mark and the request, which only the record's closing brace follows.
pub const REQUEST_LABEL: &str = ",\"reselect\":";
/// The header in which an outbox record names the columns that it lacks, with commas between them.
pub const UNAVAILABLE_HEADER: &str = "__wal2cdc.unavailable";

/// The values that one record lacks, and how to find their row.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub oid: u32,
    /// The table's name at the time of the change.
    pub table: String,
    pub xid: Option<u32>,
    pub commit_lsn: Option<u64>,
    pub key: Vec<KeyPart>,
    pub columns: Vec<Wanted>,
    /// In the order of the line.
    pub places: Vec<Place>,
    /// `max.event.bytes`.
    pub max_bytes: usize,
    /// Whether a larger record stops the read. Otherwise it goes without its largest values.
    pub oversize_stops: bool,
}

/// A column as it was when the row was written or read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnId {
    pub name: String,
    /// Its place among the row's attributes.
    pub position: usize,
}

#[derive(Serialize, Deserialize)]
pub struct KeyPart {
    pub column: ColumnId,
    /// In PostgreSQL's text form. `None` for a null.
    pub text: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub column: ColumnId,
    /// Its name in events.
    pub field: String,
    /// Sums up its type and its mask. A value of another form must not take its place.
    pub form: u64,
}

/// A part of a record that depends on a fetched value. The numbers are indexes into [`Request::columns`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A placeholder or a null.
    Value(usize),
    /// Where an image has left the column out.
    Field(usize),
    /// An outbox's payload, which is nested if it is JSON.
    Payload { column: usize, is_embedded: bool, keep_null_members: bool, as_debezium: bool },
    /// A column's schema up to its field name.
    Schema { column: usize, schemas: ColumnSchemas },
    /// `unavailable`, after a comma.
    Flags,
    /// The schema of `unavailable` after a comma, where only a record that lacks something has one.
    FlagsSchema,
    /// The [`UNAVAILABLE_HEADER`], after a comma.
    FlagsHeader,
}

/// A column's schema for a value and for a null, without the closing brace.
#[derive(Clone, Serialize, Deserialize)]
pub struct ColumnSchemas {
    pub usual: String,
    pub for_null: String,
}

/// One row as it is today.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub key: Vec<KeyPart>,
    pub values: Vec<Fetched>,
}

#[derive(Serialize, Deserialize)]
pub struct Fetched {
    pub name: String,
    /// As [`Wanted::form`].
    pub form: u64,
    pub outcome: Outcome,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Value {
        json: Box<RawValue>,
        /// The value's own schema without the closing brace, if the usual one does not describe it.
        schema: Option<String>,
    },
    /// It is larger than `max.event.bytes`.
    TooBig,
    /// It cannot be sent whole.
    Unreadable,
}
