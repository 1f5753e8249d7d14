//! `EventRouter`: a row that is inserted into an outbox becomes the event that it describes.

use super::refuse_masked;
use crate::codec::Codec;
use crate::error::{Code, Error, Result};
use crate::options::{InvalidOperation, Outbox, Place};
use crate::plan::{Plan, PlanSource};
use crate::record::reselect::UNAVAILABLE_HEADER;
use crate::record::{Hole, Node, Object, Record, RecordBuilder, RecordKind, Side};

pub fn apply(outbox: &Outbox, builder: &RecordBuilder, mut record: Record) -> Result<Option<Record>> {
    let Some(plan) = builder.plan.filter(|_| record.is_envelope || record.is_tombstone()) else {
        return Ok(Some(record));
    };
    // An earlier outbox has routed this row, and found its payload empty.
    if record.is_tombstone() && builder.kind.has_image(Side::After) {
        return Ok(Some(record));
    }
    let find = |name: &str| plan.find(name).ok_or_else(|| not_an_outbox(plan, name));
    let (route_by, key, payload) = (find(&outbox.route_by)?, find(&outbox.key)?, find(&outbox.payload)?);
    match builder.kind {
        RecordKind::Create | RecordKind::MovedCreate | RecordKind::Read => {}
        RecordKind::Update if outbox.on_update == InvalidOperation::Fatal => {
            return Err(Error::new(
                Code::NotInRequiredState,
                format!("a row of the outbox {} was updated", plan.name),
                "An outbox takes inserts and deletes only. table.op.invalid.behavior=warn skips updates.",
            ));
        }
        _ => return Ok(None),
    }
    let placed = outbox.placements.iter().map(|placement| &placement.column);
    let others = placed.chain([&outbox.id]).chain(&outbox.timestamp).chain(&outbox.schema_version);
    for index in others.filter_map(|name| plan.find(name)).chain([route_by, key, payload]) {
        refuse_masked(&record, plan, index)?;
    }
    let column = |index: usize| builder.column(plan, Side::After, index, true);

    // A message has no primary key to force an id on it.
    if plan.source != PlanSource::OutboxMessage || plan.find(&outbox.id).is_some() {
        record.set_header("id", column(find(&outbox.id)?));
    }
    let mut envelope = Vec::new();
    for placement in &outbox.placements {
        match (plan.find(&placement.column), placement.place) {
            (Some(index), Place::Header) => record.set_header(&placement.name, column(index)),
            (Some(index), Place::Envelope) => envelope.push((placement.name.as_str(), column(index))),
            (Some(index), Place::Partition) if is_integer(plan, index) => {
                record.delivery =
                    vec![("partition", Hole::Column { side: Side::After, index, masked: false })];
            }
            (Some(index), Place::Partition) => return Err(wrong_type(plan, index, "an integer")),
            (None, _) if outbox.placements_required => return Err(not_an_outbox(plan, &placement.column)),
            (None, _) => {}
        }
    }
    if let Some(index) = outbox.timestamp.as_deref().map(find).transpose()? {
        let millis = match &plan.columns[index].codec {
            Codec::Int8 => Hole::Column { side: Side::After, index, masked: false },
            codec if codec.is_timestamp() => Hole::Millis(index),
            _ => return Err(wrong_type(plan, index, "a timestamp or a bigint")),
        };
        record.delivery.push(("timestamp", millis));
    }

    builder.need(|needs| needs.route = Some((Side::After, route_by)));
    let routed_by = &builder.variant.route;
    record.topic = outbox.topic.apply(routed_by)?.unwrap_or_else(|| routed_by.clone());
    // A row without a route gets the empty topic, and not what is left of the pattern.
    if routed_by.is_empty() && outbox.topic.apply("x")?.as_ref() != Some(&record.topic) {
        record.topic.clear();
    }
    flag_withheld(outbox, builder, plan, &mut record);
    record.key = Some(column(key));
    record.is_envelope = false;

    let mut value = payload_node(outbox, builder, plan, payload);
    if outbox.placements.iter().any(|placement| matches!(placement.place, Place::Envelope)) {
        let version = outbox.schema_version.as_deref().map(find).transpose()?;
        builder.need(|needs| needs.schema_version = version);
        let row = record.value.and_then(|envelope| envelope.into_field("after")?.head_mut().name.take());
        let name =
            format!("{}{routed_by}.Value", row.as_deref().unwrap_or_default().trim_end_matches("Value"));
        let mut wrapper = Object::new(&name, builder.variant.schema_version, [("payload", value)]);
        for (name, node) in envelope {
            wrapper.set(name, node);
        }
        value = wrapper.into();
    }
    builder.need(|needs| needs.empty_payload = outbox.tombstone_on_empty.then_some(payload));
    record.value = (!builder.variant.empty_payload).then_some(value);
    Ok(Some(record))
}

/// Names in a header the columns for which the event has a placeholder, since it has no `source` to say so.
fn flag_withheld(outbox: &Outbox, builder: &RecordBuilder, plan: &Plan, record: &mut Record) {
    builder.need(|needs| needs.withheld = true);
    let is_used = |field: &&str| {
        let placed = outbox.placements.iter().map(|placement| &placement.column);
        [&outbox.payload, &outbox.key, &outbox.id, &outbox.route_by]
            .into_iter()
            .chain(placed)
            .any(|name| name == field)
    };
    let fields = builder.variant.withheld.iter().map(|&index| plan.columns[index].field.as_str());
    let fields: Vec<_> = fields.filter(is_used).collect();
    if !fields.is_empty() {
        record.set_header(UNAVAILABLE_HEADER, Node::text(&fields.join(",")));
    }
}

fn payload_node(outbox: &Outbox, builder: &RecordBuilder, plan: &Plan, index: usize) -> Node {
    let mut as_stored = builder.column(plan, Side::After, index, true);
    let Some(expansion) = outbox.expansion.filter(|_| plan.columns[index].is_string()) else {
        return as_stored;
    };
    let hole = Hole::Payload { index, expansion };
    if !builder.settings.value_schemas {
        return Node::Hole(as_stored.head_mut().clone(), hole);
    }
    // A payload that no schema describes stays a string.
    builder.need(|needs| needs.payload_schema = Some((index, expansion)));
    builder.variant.payload_schema.clone().map_or(as_stored, |schema| Node::Hole(schema, hole))
}

fn is_integer(plan: &Plan, index: usize) -> bool {
    matches!(plan.columns[index].codec, Codec::Int2 | Codec::Int4 | Codec::Int8)
}

fn wrong_type(plan: &Plan, index: usize, wanted: &str) -> Error {
    Error::option(
        format!("{} is not {wanted}", plan.describe_column(index)),
        "Name another in the outbox's table.field.event.timestamp or table.fields.additional.placement.",
    )
}

fn not_an_outbox(plan: &Plan, column: &str) -> Error {
    let (kind, part) =
        if plan.source == PlanSource::OutboxMessage { ("message", "field") } else { ("table", "column") };
    Error::option(
        format!(
            "{kind} {} is routed as an outbox but has no {part} \"{column}\"",
            plan.collection.trim_start_matches('.')
        ),
        "Apply the outbox transform to the outbox alone, with outbox.table, table.include.list or a predicate. \
         Its settings table.field.event.* and route.by.field name the columns.",
    )
}
