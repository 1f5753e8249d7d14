//! The events around a table's backfill.

use serde_json::json;

use super::subject::Subject;
use super::{Encoder, Io, Position};
use crate::backfill::{Marker, MarkerEvent};
use crate::error::Result;
use crate::record::RecordKind;

impl Encoder {
    pub fn marker(&mut self, marker: &Marker, event: &MarkerEvent, at: Position, io: &mut Io) -> Result<()> {
        // In the order of `record::marker::MarkerArgument`.
        let values = [
            json!(event.table.schema),
            json!(event.table.table),
            json!(marker.status),
            json!(marker.id),
            json!(event.scope),
            json!(event.partitions),
        ]
        .map(|value| value.to_string());
        let arguments = values.each_ref().map(String::as_bytes);
        let subject = Subject { arguments: &arguments, ..Subject::new(RecordKind::Marker, at) };
        self.stream.event(&subject, &event.table.to_string().into(), io).map(drop)
    }
}
