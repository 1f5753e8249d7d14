//! A record as a tree of places for values. Schema and template both come from it, so they cannot drift.

use super::{Hole, Side};
use crate::codec::SchemaMismatch;
use crate::json;
use crate::options::Part;
use crate::schema::{Kind, Schema};

#[derive(Clone)]
pub enum Node {
    /// JSON that is the same in every record.
    Constant(Schema, String),
    Hole(Schema, Hole),
    Object(Object),
    /// JSON that stands for a column's value, unless that is null.
    Masked {
        schema: Schema,
        json: String,
        side: Side,
        index: usize,
    },
    /// A column that its object's schema has, and that this image leaves out.
    Absent {
        column: Box<Node>,
        /// The column's own name, if it is left out because its value is unavailable.
        unavailable_as: Option<String>,
    },
}

#[derive(Clone)]
pub struct Object {
    /// All of the schema but its fields.
    pub head: Schema,
    /// The image whose columns come before `fields`.
    pub row: Option<Side>,
    pub fields: Vec<(String, Node)>,
    /// Null in every record of this kind, though the schema describes it.
    pub is_null: bool,
    /// Whether `unavailable` and `context` follow the fields when there are any.
    pub has_notes: bool,
}

pub struct Record {
    pub topic: String,
    pub key: Option<Node>,
    /// `None` for a tombstone.
    pub value: Option<Node>,
    pub headers: Vec<(String, Node)>,
    /// The `partition` and `timestamp` that an outbox row asks Kafka for.
    pub delivery: Vec<(&'static str, Hole)>,
    /// Whether the value is still a row's envelope.
    pub is_envelope: bool,
}

impl Node {
    pub fn text(text: &str) -> Self {
        Self::Constant(Kind::String.required(), json::quoted(text))
    }

    pub fn null(schema: Schema) -> Self {
        Self::Constant(schema.optional(true), "null".into())
    }

    pub fn head(&self) -> &Schema {
        match self {
            Self::Constant(schema, _) | Self::Hole(schema, _) | Self::Masked { schema, .. } => schema,
            Self::Object(object) => &object.head,
            Self::Absent { column, .. } => column.head(),
        }
    }

    pub fn head_mut(&mut self) -> &mut Schema {
        match self {
            Self::Constant(schema, _) | Self::Hole(schema, _) | Self::Masked { schema, .. } => schema,
            Self::Object(object) => &mut object.head,
            Self::Absent { column, .. } => column.head_mut(),
        }
    }

    /// Makes its schema describe a null.
    pub fn allow_null(&mut self) {
        *self.head_mut() = SchemaMismatch::Null.adapt(self.head().clone());
    }

    /// Whether it is null in every record of this kind.
    pub fn is_null(&self) -> bool {
        match self {
            Self::Constant(_, json) => json == "null",
            Self::Object(object) => object.is_null,
            _ => false,
        }
    }

    /// Whether it is an image of the row, with its columns still together or as fields.
    pub fn is_row(&self) -> bool {
        let is_column = |(_, field): &(String, Self)| {
            matches!(field, Self::Hole(_, Hole::Column { .. }) | Self::Masked { .. } | Self::Absent { .. })
        };
        matches!(self, Self::Object(object) if object.row.is_some() || object.fields.iter().any(is_column))
    }

    /// Whether a transform has masked this column in it.
    pub fn masks(&self, column: usize) -> bool {
        match self {
            Self::Masked { index, .. } => *index == column,
            Self::Absent { column: inner, .. } => inner.masks(column),
            Self::Object(object) => object.fields.iter().any(|(_, field)| field.masks(column)),
            Self::Constant(..) | Self::Hole(..) => false,
        }
    }

    pub fn into_field(self, name: &str) -> Option<Self> {
        let Self::Object(mut object) = self else { return None };
        object.take(name)
    }

    pub fn optional(mut self, optional: bool) -> Self {
        self.head_mut().optional = optional;
        self
    }
}

impl Object {
    pub fn new<Name: Into<String>>(
        name: &str,
        version: Option<u32>,
        fields: impl IntoIterator<Item = (Name, Node)>,
    ) -> Self {
        Self {
            head: Kind::Struct(Vec::new()).required().named(name, version),
            row: None,
            fields: fields.into_iter().map(|(name, node)| (name.into(), node)).collect(),
            is_null: false,
            has_notes: false,
        }
    }

    /// Makes a struct whose schema has no name.
    pub fn unnamed(fields: Vec<(String, Node)>) -> Self {
        Self { head: Kind::Struct(Vec::new()).required(), ..Self::new("", None, fields) }
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.fields.iter().find(|(field, _)| field == name).map(|(_, node)| node)
    }

    pub fn take(&mut self, name: &str) -> Option<Node> {
        let index = self.fields.iter().position(|(field, _)| field == name)?;
        Some(self.fields.remove(index).1)
    }

    pub fn set(&mut self, name: &str, node: Node) {
        self.take(name);
        self.fields.push((name.to_owned(), node));
    }
}

impl From<Object> for Node {
    fn from(object: Object) -> Self {
        Self::Object(object)
    }
}

impl Record {
    /// A null value may still have a schema.
    pub fn is_tombstone(&self) -> bool {
        self.value.as_ref().is_none_or(Node::is_null)
    }

    pub fn part(&mut self, part: Part) -> &mut Option<Node> {
        if part == Part::Key { &mut self.key } else { &mut self.value }
    }

    /// Sets a header. Kafka lets a header repeat, but a JSON object does not: the last one wins.
    pub fn set_header(&mut self, name: &str, node: Node) {
        self.headers.retain(|(header, _)| header != name);
        self.headers.push((name.to_owned(), node));
    }
}
