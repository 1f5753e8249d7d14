//! The record that begins or ends a table's backfill.

use super::builder::{argument, plain_record};
use super::{Node, Object, Record, RecordBuilder};
use crate::model::TableName;
use crate::schema::Kind;

/// The arguments of [`super::RecordKind::Marker`].
#[derive(Clone, Copy)]
pub(super) enum MarkerArgument {
    Schema,
    Table,
    Status,
    Id,
    Scope,
    Partitions,
}

impl MarkerArgument {
    pub(super) fn text(self) -> Node {
        argument(Kind::String.required(), self as usize)
    }
}

impl RecordBuilder<'_> {
    /// Builds a marker's record. It has a topic of its own, since the sinks of a table's topic expect rows.
    pub(super) fn marker_record(&self) -> Record {
        let names = Kind::Array(Box::new(Kind::String.required())).optional();
        let mut fields = vec![("source", self.source())];
        fields.extend(self.transaction());
        fields.extend([
            ("op", self.metadata("op")),
            ("ts_ms", self.metadata("ts_ms")),
            ("status", MarkerArgument::Status.text()),
            ("id", MarkerArgument::Id.text()),
            ("scope", MarkerArgument::Scope.text()),
            ("partitions", argument(names, MarkerArgument::Partitions as usize)),
        ]);
        let key = [("schema", MarkerArgument::Schema.text()), ("table", MarkerArgument::Table.text())];
        plain_record(
            self.settings.naming.table_topic(&TableName { schema: String::new(), table: "backfill".into() }),
            Object::new("wal2cdc.BackfillMarkerKey", Some(1), key),
            Object::new("wal2cdc.BackfillMarker", Some(1), fields),
        )
    }
}
