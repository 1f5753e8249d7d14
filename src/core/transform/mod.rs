//! Kafka Connect's transforms. They run on a record's tree when its template is made, never on a row.

mod delivery;
mod fields;
mod flatten;
mod mask;
mod outbox;
mod payload;
mod router;
mod structs;
#[cfg(test)]
mod tests;

pub use delivery::Delivery;

use crate::error::{Error, Result};
use crate::options::{Predicate, Transform, TransformStep};
use crate::plan::{Plan, PlanSource};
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
        Transform::Fields(fields) => fields::apply(fields, builder, record).map(Some),
    }
}

/// Refuses to read a column anew from the row once it has been masked in the envelope.
fn refuse_masked(record: &Record, plan: &Plan, index: usize) -> Result<()> {
    if !record.value.as_ref().is_some_and(|value| value.masks(index)) {
        return Ok(());
    }
    Err(Error::option(
        format!("{} is masked, and a later transform would send it in clear", plan.describe_column(index)),
        "Mask it with column.mask.with.<n>.chars, or put MaskField after ExtractNewRecordState or EventRouter.",
    ))
}

fn holds(predicate: &Predicate, builder: &RecordBuilder, record: &Record) -> Result<bool> {
    Ok(match predicate {
        Predicate::TopicMatches(pattern) => pattern.matches(&record.topic)?,
        Predicate::HasHeader(name) => record.headers.iter().any(|(header, _)| header == name),
        Predicate::IsTombstone => record.is_tombstone(),
        Predicate::IsOutbox => builder.plan.is_some_and(|plan| plan.source != PlanSource::Table),
    })
}
