//! The events that tell a change log of anything but a row. They take the place of schema changes.

use super::LogChange;
use crate::encode::{Encoder, Io, Position};
use crate::error::Result;
use crate::json;
use crate::record::{Node, Object, Record, RecordBuilder, RecordKind, argument, plain_record};
use crate::schema::Kind;
use crate::template::CustomRecord;

/// Sends the [`LogChange`]s of one read.
pub struct LogEvents(CustomRecord);

impl Default for LogEvents {
    fn default() -> Self {
        Self(CustomRecord::new(record))
    }
}

impl LogEvents {
    pub fn send(
        &self,
        log: u32,
        change: &LogChange,
        at: Position,
        encoder: &mut Encoder,
        io: &mut Io,
    ) -> Result<()> {
        let (log, change) = (log.to_string(), serde_json::to_vec(change).unwrap_or_default());
        let change = json::rendered(|out| json::escape_non_ascii(out, &change));
        let arguments = ["null", "null", &log, &change].map(str::as_bytes);
        encoder.custom_event(&self.0, RecordKind::SchemaChange, &arguments, at, io)
    }
}

/// Builds the record. Its arguments are the source's schema and table, the log, and the change.
fn record(builder: &RecordBuilder) -> Record {
    let fields = [
        ("source", builder.source()),
        ("op", builder.metadata("op")),
        ("relationId", argument(Kind::Int64.required(), 2)),
        ("change", argument(Kind::String.required(), 3)),
    ];
    plain_record(
        "schema".into(),
        Object::new("wal2cdc.LogChangeKey", Some(1), [("databaseName", Node::text(builder.database))]),
        Object::new("wal2cdc.LogChange", Some(1), fields),
    )
}
