//! Kafka Connect's transforms. They run on a record's tree when its template is made, never on a row.

mod delivery;
mod flatten;
mod outbox;
mod payload;
mod router;
#[cfg(test)]
mod tests;

pub use delivery::Delivery;

use crate::error::Result;
use crate::options::{Predicate, Transform, TransformStep};
use crate::plan::PlanSource;
use crate::record::{Record, RecordBuilder, RecordKind};

/// Runs the transforms in order. `None` if a transform drops the record.
pub fn apply_all(builder: &RecordBuilder, mut record: Record) -> Result<Option<Record>> {
    if matches!(builder.kind, RecordKind::SchemaChange | RecordKind::Marker) {
        return Ok(Some(record));
    }
    for step in &builder.settings.transforms {
        builder.host.allow_cancel();
        if applies(step, builder, &record)? {
            let Some(transformed) = apply(&step.transform, builder, record)? else { return Ok(None) };
            record = transformed;
        }
    }
    Ok(Some(record))
}

fn applies(step: &TransformStep, builder: &RecordBuilder, record: &Record) -> Result<bool> {
    let Some((predicate, applies_if)) = &step.predicate else { return Ok(true) };
    Ok(holds(predicate, builder, record)? == *applies_if)
}

fn apply(transform: &Transform, builder: &RecordBuilder, record: Record) -> Result<Option<Record>> {
    match transform {
        Transform::Flatten(flatten) => flatten::apply(flatten, builder, record),
        Transform::Outbox(outbox) => outbox::apply(outbox, builder, record),
        Transform::Route(router) => router::apply(router, record).map(Some),
        Transform::Drop => Ok(None),
    }
}

fn holds(predicate: &Predicate, builder: &RecordBuilder, record: &Record) -> Result<bool> {
    Ok(match predicate {
        Predicate::TopicMatches(pattern) => pattern.matches(&record.topic)?,
        Predicate::HasHeader(name) => record.headers.iter().any(|(header, _)| header == name),
        Predicate::IsTombstone => record.is_tombstone(),
        Predicate::IsOutbox => builder.plan.is_some_and(|plan| plan.source != PlanSource::Table),
    })
}
