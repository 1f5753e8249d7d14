//! Lays a record out in the chosen format, with its schemas.

use super::cloud_event::Attributes;
use super::fetchable::column_schemas;
use super::{Template, TextPlaceKind, open_schema};
use crate::codec::SchemaMismatch;
use crate::error::Result;
use crate::options::Format;
use crate::plan::{KeyFault, Plan, PlanSource};
use crate::record::reselect::UNAVAILABLE_HEADER;
use crate::record::{Fact, Hole, Node, Object, Record, RecordBuilder, RecordKind, Side};
use crate::schema::{Kind, Schema};
use crate::{json, transform};

/// Transforms a record and flattens it. `None` if such records are not sent.
pub(super) fn compile(builder: &RecordBuilder, record: Record) -> Result<Option<Template>> {
    let Some(mut record) = transform::apply_all(builder, record)? else { return Ok(None) };
    let attributes = match builder.settings.cloud_events {
        Some(settings) => Attributes::take(settings, builder, &mut record)?,
        None => None,
    };
    let mut template = Template::default();
    match builder.settings.format {
        Format::Event if record.is_tombstone() => return Ok(None),
        Format::Event => write_value(builder, &mut template, &record, attributes),
        Format::Record => write_record(builder, &mut template, &record, attributes),
    }
    let adapts_schema = builder.settings.value_schemas && !builder.settings.fixed_schemas;
    template.schema_omits_gaps = template.has_notes && adapts_schema && !describes_gaps(builder);
    template.text.shrink_to_fit();
    template.holes.shrink_to_fit();
    Ok(Some(template))
}

/// Writes a record's value, which with `attributes` is the data of a CloudEvent.
fn write_value(
    builder: &RecordBuilder,
    template: &mut Template,
    record: &Record,
    attributes: Option<Attributes>,
) {
    if let Some(attributes) = &attributes {
        attributes.write(builder, template);
    }
    write_part(builder, template, record.value.as_ref(), builder.settings.value_schemas);
    template.put(if attributes.is_some() { "}" } else { "" });
}

fn write_record(
    builder: &RecordBuilder,
    template: &mut Template,
    record: &Record,
    attributes: Option<Attributes>,
) {
    template.put("{\"topic\":");
    json::string(&mut template.text, &record.topic);
    template.put(",\"key\":");
    write_part(builder, template, record.key.as_ref(), builder.settings.key_schemas);
    template.put(",\"value\":");
    template.value_start = template.text.len();
    write_value(builder, template, record, attributes);
    template.put(",\"headers\":{");
    for (index, (name, node)) in record.headers.iter().enumerate() {
        let start = template.text.len();
        template.field(index, name, node);
        if builder.settings.reselect.is_some()
            && index > 0
            && name == UNAVAILABLE_HEADER
            && matches!(node, Node::Constant(..))
        {
            template.place(start, TextPlaceKind::FlagsHeader);
        }
    }
    template.put("}");
    if let Some(plan) = builder.plan.filter(|_| builder.settings.record_source) {
        write_source(builder, template, plan, record);
    }
    if builder.settings.record_position {
        for (name, hole) in &record.delivery {
            template.put(&format!(",\"{name}\":"));
            template.hole(*hole);
        }
        let position = [
            (",\"position\":{\"commit_lsn\":", Fact::CommitLsn),
            (",\"index\":", Fact::RecordIndex),
            (",\"last\":", Fact::LastRecord),
        ];
        for (label, fact) in position {
            template.put(label);
            template.hole(Hole::Fact(fact));
        }
        // Whether a heartbeat is sent depends on the clock, so it cannot stand for its transaction.
        if builder.settings.record_transaction && builder.kind != RecordKind::Heartbeat {
            template.hole(Hole::Fact(Fact::FirstRecord));
        }
        template.put("}");
    }
    template.put("}");
}

/// Writes what a transform may have taken from the value.
fn write_source(builder: &RecordBuilder, template: &mut Template, plan: &Plan, record: &Record) {
    let name = (plan.source != PlanSource::OutboxMessage).then_some(&plan.name);
    let members = [
        (",\"source\":{\"schema\":", name.map(|name| name.schema.as_str())),
        (",\"table\":", name.map(|name| name.table.as_str())),
        (",\"op\":", builder.kind.op().filter(|_| !record.is_tombstone())),
    ];
    for (label, text) in members {
        template.put(label);
        match text {
            Some(text) => json::string(&mut template.text, text),
            None => template.put("null"),
        }
    }
    template.put(",\"ts_ms\":");
    template.hole(Hole::Fact(Fact::CommitMillis));
    match plan.key_fault {
        Some(KeyFault::Unlogged) => template.put(",\"key_fault\":\"unlogged\""),
        Some(KeyFault::Deferrable) => template.put(",\"key_fault\":\"deferrable\""),
        Some(KeyFault::Missing) | None => {}
    }
    let is_wrapped = builder.settings.value_schemas && builder.settings.cloud_events.is_none();
    template.put(&format!(",\"has_schema\":{}}}", is_wrapped && !record.is_tombstone()));
}

fn describes_gaps(builder: &RecordBuilder) -> bool {
    builder.settings.extends_source() || builder.variant.has_gaps
}

/// Writes a key or a value.
fn write_part(builder: &RecordBuilder, template: &mut Template, node: Option<&Node>, with_schema: bool) {
    match node {
        None => template.put("null"),
        Some(node) if with_schema => {
            template.put("{\"schema\":");
            write_schema(builder, template, node);
            template.put("},\"payload\":");
            template.node(node);
            template.put("}");
        }
        Some(node) => template.node(node),
    }
}

/// Writes a node's schema without its closing brace, so that a field's name can follow.
fn write_schema(builder: &RecordBuilder, template: &mut Template, node: &Node) {
    match node {
        Node::Hole(schema, Hole::Column { side: Side::After, index, masked: true }) => {
            // A transform may have made it optional.
            let usual = |own: Schema| if schema.optional { SchemaMismatch::Null.adapt(own) } else { own };
            write_column_schema(builder, template, *index, schema, usual);
        }
        Node::Constant(..) | Node::Hole(..) | Node::Masked { .. } | Node::Absent { .. } => {
            template.put(&open_schema(node.head()));
        }
        Node::Object(object) => {
            let head = open_schema(&Schema { kind: Kind::Struct(Vec::new()), ..object.head.clone() });
            let (before_fields, after_fields) = head.split_at(head.find(']').unwrap_or(head.len()));
            template.put(before_fields);
            write_field_schemas(builder, template, object);
            template.put(after_fields);
        }
    }
}

fn write_field_schemas(builder: &RecordBuilder, template: &mut Template, object: &Object) {
    let first = template.text.len();
    let field = |template: &mut Template, name: &str, write: &dyn Fn(&mut Template)| {
        template.put(if template.text.len() == first { "" } else { "," });
        write(template);
        template.put(",\"field\":");
        json::string(&mut template.text, name);
        template.put("}");
    };
    if let Some((plan, side)) = builder.plan.zip(object.row) {
        let is_blank = builder.may_be_blank(side) && !object.head.optional;
        for &index in &plan.sent {
            let schema = builder.column_schema(plan, side, index, true);
            let schema = if is_blank { SchemaMismatch::Null.adapt(schema) } else { schema };
            field(template, &plan.columns[index].field, &|template| match side {
                Side::Before => template.put(&open_schema(&schema)),
                Side::After => write_column_schema(builder, template, index, &schema, |own| own),
            });
        }
    }
    for (name, node) in &object.fields {
        field(template, name, &|template| write_schema(builder, template, node));
    }
    if object.has_notes && describes_gaps(builder) {
        let (start, list) = (template.text.len(), Kind::Array(Box::new(Kind::String.required())).optional());
        field(template, "unavailable", &|template| template.put(&open_schema(&list)));
        if builder.settings.reselect.is_some()
            && !builder.settings.extends_source()
            && template.value_start > 0
        {
            template.place(start, TextPlaceKind::FlagsSchema);
        }
    }
}

/// Writes the schema of a new value. Where it describes a placeholder or a null, `usual` turns the column's own
/// schema into the one for a value that is fetched in its place.
fn write_column_schema(
    builder: &RecordBuilder,
    template: &mut Template,
    index: usize,
    schema: &Schema,
    usual: impl FnOnce(Schema) -> Schema,
) {
    let start = template.text.len();
    template.put(&open_schema(schema));
    if let Some(plan) =
        builder.plan.filter(|_| builder.settings.reselect.is_some() && template.value_start > 0)
    {
        let usual = match builder.variant.mismatch(Side::After, index) {
            Some(_) => usual(plan.columns[index].schema(true)),
            None => schema.clone(),
        };
        template.place(start, TextPlaceKind::Schema(index, column_schemas(usual, builder.settings)));
    }
}
