//! `ExtractNewRecordState`: the row in place of its envelope.

use super::refuse_masked;
use crate::envelope::resolve;
use crate::error::{Error, Result};
use crate::options::{AddedField, DeleteHandling, Flatten, Format};
use crate::record::{Node, Object, Record, RecordBuilder, RecordKind, Side};

const DELETED: &str = "__deleted";

pub fn apply(flatten: &Flatten, builder: &RecordBuilder, mut record: Record) -> Result<Option<Record>> {
    let kind = builder.kind;
    let Some(plan) = builder.plan.filter(|_| record.is_envelope || record.is_tombstone()) else {
        return Ok(Some(record));
    };
    let deletes = match flatten.deletes {
        // This format has no tombstones, so the delete would be lost.
        DeleteHandling::Tombstone | DeleteHandling::DeleteToTombstone
            if builder.settings.format == Format::Event =>
        {
            DeleteHandling::Rewrite
        }
        chosen => chosen,
    };
    let rewrites = deletes.rewrites();
    if kind == RecordKind::Truncate
        || (kind.is_delete() && deletes == DeleteHandling::Drop)
        || (record.is_tombstone() && !flatten.keeps_tombstones)
    {
        return Ok(None);
    }

    let paths = flatten.fields.iter().chain(&flatten.headers).map(|field| resolve(&field.path));
    let columns = paths.filter(|(parent, _)| matches!(*parent, "before" | "after")).map(|(_, column)| column);
    for index in columns.chain(flatten.route_by.as_deref()).filter_map(|column| plan.find(column)) {
        refuse_masked(&record, plan, index)?;
    }
    for (name, node) in added(&flatten.headers, builder) {
        record.set_header(name, node);
    }
    if record.is_tombstone() {
        return Ok(Some(record));
    }
    let side = kind.key_side();
    if let Some(name) = &flatten.route_by {
        let index = plan.find(name).ok_or_else(|| {
            Error::option(
                format!("table {} has no column \"{name}\" to route by", plan.name),
                "Apply route.by.field only to tables that have the column, with a predicate.",
            )
        })?;
        builder.need(|needs| needs.route = Some((side, index)));
        if !builder.variant.route.trim().is_empty() {
            record.topic.clone_from(&builder.variant.route);
        }
    }
    record.is_envelope = false;
    let image = if side == Side::Before { "before" } else { "after" };
    let Some(Node::Object(mut row)) = record.value.take().and_then(|envelope| envelope.into_field(image))
    else {
        return Err(Error::option(
            format!("the envelope of table {} has no \"{image}\" to flatten", plan.name),
            "Put ExtractNewRecordState before the transform that removes or renames that field.",
        ));
    };
    if kind.is_delete() && !rewrites {
        // One mode leaves the row's schema on the null.
        record.value = (deletes == DeleteHandling::Tombstone).then(|| Object { is_null: true, ..row }.into());
        return Ok(Some(record));
    }
    if builder.may_be_blank(side) {
        // A mask has made fields of the columns, under the schemas that they have in an envelope.
        row.fields.iter_mut().for_each(|(_, column)| column.allow_null());
    }
    let deleted = Node::text(if kind.is_delete() { "true" } else { "false" }).optional(true);
    for (name, node) in
        rewrites.then_some((DELETED, deleted)).into_iter().chain(added(&flatten.fields, builder))
    {
        if plan.find(name).is_some() {
            return Err(Error::option(
                format!("the flattened row of table {} would have two fields named \"{name}\"", plan.name),
                "Rename the added field, as in add.fields=op:action, or exclude the column.",
            ));
        }
        row.set(name, node);
    }
    // A rewritten delete is sent even without its old row.
    row.is_null = false;
    record.value = Some(Node::from(row).optional(false));
    Ok(Some(record))
}

fn added<'a>(fields: &'a [AddedField], builder: &'a RecordBuilder) -> impl Iterator<Item = (&'a str, Node)> {
    fields.iter().filter_map(|field| Some((field.name.as_str(), builder.added_field(&field.path)?)))
}
