//! A key or a value as a struct whose fields a transform can take one by one.

use crate::error::{Error, Result};
use crate::options::{AfterImage, FieldTransform, Part, UnavailableMode};
use crate::record::{Node, Object, RecordBuilder, Side};

/// A transform at work on one kind of record.
#[derive(Clone, Copy)]
pub struct FieldWork<'a> {
    pub transform: &'a FieldTransform,
    pub builder: &'a RecordBuilder<'a>,
}

impl FieldWork<'_> {
    /// Makes the error for a record that the transform does not fit. `problem` follows "the value of table t".
    pub fn mismatch(self, problem: &str, hint: &str) -> Error {
        let part = if self.transform.part == Part::Key { "key" } else { "value" };
        let owner =
            self.builder.plan.map_or("a record without a table".into(), |it| format!("table {}", it.name));
        Error::option(
            format!("\"{}\" does not fit: the {part} of {owner} {problem}", self.transform.name),
            hint,
        )
    }

    pub fn missing(self, field: &str) -> Error {
        self.mismatch(
            &format!("has no field \"{field}\""),
            "Put ExtractNewRecordState first to reach a row's columns, and give the transform a predicate if only \
             some tables have the field.",
        )
    }

    pub fn repeated(self, field: &str) -> Error {
        self.mismatch(
            &format!("would have two fields named \"{field}\""),
            "Choose another name for one of them.",
        )
    }

    /// Gives a node as a struct, which may be null. The columns of its row are among its fields if any `is_wanted`.
    pub fn open(self, node: &mut Node, is_wanted: impl Fn(&str) -> bool) -> Result<&mut Object> {
        let Node::Object(object) = node else {
            return Err(self.mismatch(
                "is a single value or an outbox's payload, and has no fields",
                "Move the transform before the one that took the value out, or give it a predicate.",
            ));
        };
        self.find_null(object);
        if let Some((plan, side)) = self.builder.plan.zip(object.row)
            && plan.sent.iter().any(|&index| is_wanted(&plan.columns[index].field))
        {
            self.spell_out(object, side);
        }
        Ok(object)
    }

    /// Marks an old row as null where the change at hand has none.
    pub fn find_null(self, object: &mut Object) {
        if object.row == Some(Side::Before) && !object.is_null && object.fields.is_empty() {
            self.builder.need(|needs| needs.image_columns[Side::Before as usize] = true);
            object.is_null = self.builder.variant.lacks_before;
        }
    }

    /// Replaces an object's row with a field for each column.
    fn spell_out(self, object: &mut Object, side: Side) {
        let RecordBuilder { settings, plan: Some(plan), variant, .. } = *self.builder else { return };
        let may_lack_columns = side == Side::Before
            || plan.after != AfterImage::Full
            || settings.unavailable == UnavailableMode::Omit;
        self.builder.need(|needs| {
            needs.image_columns[side as usize] |= may_lack_columns && self.builder.kind.has_image(side)
        });
        let is_blank = self.builder.may_be_blank(side) && !object.head.optional;
        let field = |&index: &usize| {
            let mut node = self.builder.column(plan, side, index, true);
            if is_blank {
                node.allow_null();
            }
            let name = plan.columns[index].field.clone();
            if let Ok(at) =
                variant.absent.binary_search_by_key(&(side, index), |&(side, index, _)| (side, index))
            {
                let unavailable_as = variant.absent[at].2.then(|| name.clone());
                node = Node::Absent { column: Box::new(node), unavailable_as };
            }
            (name, node)
        };
        object.fields.splice(..0, plan.sent.iter().map(field));
        object.row = None;
    }

    /// Copies a struct's field, which is null if the struct is.
    pub fn field(self, node: &mut Node, name: &str) -> Result<Option<Node>> {
        let object = self.open(node, |field| field == name)?;
        Ok(object.get(name).map(|field| match field.clone() {
            Node::Object(inner) if object.is_null => {
                Node::from(Object { is_null: true, ..inner }).optional(true)
            }
            field if object.is_null => Node::null(field.head().clone()),
            Node::Absent { column, .. } => *column,
            field => field,
        }))
    }
}
