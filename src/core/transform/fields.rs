//! Kafka's transforms of fields and headers, such as `ReplaceField` and `ValueToKey`.

use rustc_hash::FxHashSet;

use super::mask::Masking;
use super::structs::FieldWork;
use crate::error::Result;
use crate::options::{FieldEdit, FieldTransform, Inserted, InsertedField, Part, Replacements};
use crate::record::{Node, Object, Record, RecordBuilder, RecordKind};
use crate::schema::Kind;

pub fn apply(transform: &FieldTransform, builder: &RecordBuilder, mut record: Record) -> Result<Record> {
    // A reader needs the frames of streamed and prepared transactions as they are.
    if builder.kind == RecordKind::Control {
        return Ok(record);
    }
    let work = FieldWork { transform, builder };
    match &transform.edit {
        FieldEdit::Mask { fields, replacement } => {
            Masking { work, fields, replacement: replacement.as_deref() }.apply(&mut record)?;
        }
        FieldEdit::Replace(replacements) => replace(work, replacements, &mut record)?,
        FieldEdit::ToKey(fields) => value_to_key(work, fields, &mut record)?,
        FieldEdit::Extract(path) => extract(work, path, &mut record)?,
        FieldEdit::Insert(fields) => insert(work, fields, &mut record)?,
        FieldEdit::Hoist(name) => {
            if let Some(node) = present(work, &mut record) {
                *node = Object::unnamed(vec![(name.clone(), node.clone())]).into();
                record.is_envelope &= transform.part == Part::Key;
            }
        }
        FieldEdit::Unnest(delimiter) => {
            if let Some(node) = present(work, &mut record) {
                unnest(work, delimiter, node)?;
                record.is_envelope &= transform.part == Part::Key;
            }
        }
        FieldEdit::NameSchema { name, version } => {
            if let Some(head) = record.part(transform.part).as_mut().map(Node::head_mut) {
                head.name = name.clone().or(head.name.take());
                head.version = version.or(head.version);
            }
        }
        FieldEdit::ToHeaders { pairs, moves } => to_headers(work, pairs, *moves, &mut record)?,
        FieldEdit::InsertHeader { name, literal } => record.set_header(name, header_literal(literal)),
        FieldEdit::DropHeaders(names) => record.headers.retain(|(name, _)| !names.contains(name)),
    }
    Ok(record)
}

/// Gives the key or value to work on. `None` for a null, which stays as it is.
fn present<'r>(work: FieldWork, record: &'r mut Record) -> Option<&'r mut Node> {
    record.part(work.transform.part).as_mut().filter(|node| !node.is_null())
}

/// Copies the named fields. `None` if one is missing from a record of no table, such as a heartbeat, which then passes.
fn copy<'n>(
    work: FieldWork,
    node: &mut Node,
    names: impl Iterator<Item = &'n String>,
) -> Result<Option<Vec<Node>>> {
    let field = |name: &String| match work.field(node, name)? {
        None if work.builder.plan.is_some() => Err(work.missing(name)),
        found => Ok(found),
    };
    names.map(field).collect()
}

fn replace(work: FieldWork, replacements: &Replacements, record: &mut Record) -> Result<()> {
    let Some(node) = present(work, record) else { return Ok(()) };
    let new_names: FxHashSet<_> = replacements.renames.values().map(String::as_str).collect();
    let is_affected = |name: &str| {
        !replacements.keeps(name) || replacements.renames.contains_key(name) || new_names.contains(name)
    };
    let object = work.open(node, is_affected)?;
    object.fields.retain(|(name, _)| replacements.keeps(name));
    let mut names = FxHashSet::default();
    for (name, _) in &mut object.fields {
        if let Some(new) = replacements.renames.get(name) {
            name.clone_from(new);
        }
        if !names.insert(name.as_str()) {
            return Err(work.repeated(name));
        }
    }
    Ok(())
}

fn value_to_key(work: FieldWork, names: &[String], record: &mut Record) -> Result<()> {
    let Some(value) = present(work, record) else {
        return Err(work.mismatch(
            "is null in a tombstone, which so has no fields for its key",
            "Send deletes as rows, with delete.tombstone.handling.mode=rewrite, or give the transform a negated \
             RecordIsTombstone predicate.",
        ));
    };
    if let Some(fields) = copy(work, value, names.iter())? {
        record.key = Some(Object::unnamed(names.iter().cloned().zip(fields).collect()).into());
    }
    Ok(())
}

fn extract(work: FieldWork, path: &[String], record: &mut Record) -> Result<()> {
    let part = record.part(work.transform.part);
    let Some(mut node) = part.clone() else { return Ok(()) };
    for name in path {
        let Some(field) = copy(work, &mut node, [name].into_iter())?.and_then(|mut fields| fields.pop())
        else {
            return Ok(());
        };
        node = field;
    }
    if let Node::Object(object) = &mut node {
        work.find_null(object);
    }
    *part = Some(node);
    record.is_envelope &= work.transform.part == Part::Key;
    Ok(())
}

fn insert(work: FieldWork, fields: &[InsertedField], record: &mut Record) -> Result<()> {
    let delivered = |label: &str, schema| match record.delivery.iter().find(|(name, _)| *name == label) {
        Some((_, hole)) => Node::Hole(schema, *hole),
        None => Node::null(schema),
    };
    let content = |field: &InsertedField| match &field.content {
        Inserted::Topic => Node::text(&record.topic),
        Inserted::Partition => delivered("partition", Kind::Int32.required()),
        Inserted::Timestamp => {
            delivered("timestamp", Kind::Int64.logical("org.apache.kafka.connect.data.Timestamp"))
        }
        Inserted::Text(text) => Node::text(text),
    };
    let contents: Vec<_> = fields.iter().map(content).collect();
    let Some(node) = present(work, record) else { return Ok(()) };
    let object = work.open(node, |name| fields.iter().any(|field| field.name == name))?;
    for (field, content) in fields.iter().zip(contents) {
        if object.get(&field.name).is_some() {
            return Err(work.repeated(&field.name));
        }
        if field.is_required && content.is_null() {
            return Err(work.mismatch(
                &format!("would have a null in the required field \"{}\"", field.name),
                "Take the \"!\" off its name. Only an outbox gives a record a partition or a time of its own.",
            ));
        }
        object.set(&field.name, content.optional(!field.is_required));
    }
    Ok(())
}

/// Replaces each struct inside a node with its fields, named after both.
fn unnest(work: FieldWork, delimiter: &str, node: &mut Node) -> Result<()> {
    let object = work.open(node, |_| true)?;
    let mut fields = Vec::new();
    for (name, mut field) in std::mem::take(&mut object.fields) {
        if matches!(field, Node::Object(_)) {
            unnest(work, delimiter, &mut field)?;
        }
        let Node::Object(inner) = field else {
            if matches!(field.head().kind, Kind::Struct(_) | Kind::Map(..)) {
                return Err(work.mismatch(
                    &format!("has a struct or map in its column \"{name}\", which cannot be flattened"),
                    "Leave the column out, or choose a mode that sends it as a string, as in decimal.handling.mode.",
                ));
            }
            fields.push((name, field));
            continue;
        };
        for (inner_name, leaf) in inner.fields {
            let leaf = if inner.is_null { Node::null(leaf.head().clone()) } else { leaf };
            let is_optional = inner.head.optional || leaf.head().optional;
            fields.push((format!("{name}{delimiter}{inner_name}"), leaf.optional(is_optional)));
        }
    }
    let mut names = FxHashSet::default();
    if let Some((name, _)) = fields.iter().find(|(name, _)| !names.insert(name)) {
        return Err(work.repeated(name));
    }
    object.fields = fields;
    Ok(())
}

fn to_headers(work: FieldWork, pairs: &[(String, String)], moves: bool, record: &mut Record) -> Result<()> {
    let Some(node) = present(work, record) else { return Ok(()) };
    let Some(fields) = copy(work, node, pairs.iter().map(|(field, _)| field))? else { return Ok(()) };
    if let (Node::Object(object), true) = (node, moves) {
        object.fields.retain(|(name, _)| pairs.iter().all(|(moved, _)| moved != name));
    }
    pairs.iter().zip(fields).for_each(|((_, header), field)| record.set_header(header, field));
    Ok(())
}

/// Kafka reads a header's literal as a number or a boolean if it looks like one.
fn header_literal(literal: &str) -> Node {
    match literal {
        "true" | "false" => Node::Constant(Kind::Boolean.required(), literal.into()),
        _ if literal.parse::<i64>().is_ok_and(|number| number.to_string() == literal) => {
            Node::Constant(Kind::Int64.required(), literal.into())
        }
        _ => Node::text(literal),
    }
}
