//! Templates: records flattened to constant text, schemas included, with holes for the encoder to fill.

mod cache;
mod cloud_event;
mod compile;
mod fetchable;
mod prepared;

pub(crate) use cache::{CustomRecord, TemplateCache};
pub(crate) use fetchable::{ReselectPlan, TextPlace, TextPlaceKind, open_schema};
pub use prepared::PreparedPlan;

pub use crate::record::reselect;

use crate::json;
use crate::record::{Hole, Node, Object, Side};

#[derive(Default)]
pub(crate) struct Template {
    pub text: Vec<u8>,
    /// Each hole, with its offset in `text`.
    pub holes: Vec<(usize, Hole)>,
    /// Whether the record can say that something is missing from it.
    pub has_notes: bool,
    /// Whether a record that does so needs another template: Debezium's schema has no place for it.
    pub schema_omits_gaps: bool,
    /// Where in `text` the topic and the key have ended.
    pub value_start: usize,
    /// Under `record.reselect`, the parts of `text` that a fetched value can change, in order.
    pub places: Vec<TextPlace>,
}

impl Template {
    /// The memory that it takes.
    fn bytes(&self) -> usize {
        let places: usize = self.places.iter().map(TextPlace::bytes).sum();
        size_of::<Self>() + self.text.len() + size_of_val(&self.holes[..]) + places
    }

    /// Notes the text from `start` on as a place.
    fn place(&mut self, start: usize, kind: TextPlaceKind) {
        self.places.push(TextPlace { range: start..self.text.len(), kind });
    }

    fn put(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    fn hole(&mut self, hole: Hole) {
        self.has_notes |= matches!(hole, Hole::Notes);
        self.holes.push((self.text.len(), hole));
    }

    fn node(&mut self, node: &Node) {
        match node {
            Node::Constant(_, json) => self.put(json),
            Node::Hole(_, hole) => self.hole(*hole),
            Node::Masked { json, side, index, .. } => {
                self.put(json);
                self.hole(Hole::NullForMask { side: *side, index: *index, len: json.len() as u32 });
            }
            Node::Absent { column, .. } => self.node(column),
            Node::Object(Object { is_null: true, .. }) => self.put("null"),
            Node::Object(Object { row: Some(side), fields, .. }) if fields.is_empty() => {
                self.hole(Hole::Image(*side))
            }
            Node::Object(object) => {
                self.put("{");
                if let Some(side) = object.row {
                    self.hole(Hole::ImageFields(side));
                }
                self.fields(&object.fields);
                if object.has_notes {
                    self.hole(Hole::Notes);
                }
                self.put("}");
            }
        }
    }

    fn fields(&mut self, fields: &[(String, Node)]) {
        let mut written = 0;
        for (name, node) in fields {
            match node {
                Node::Absent { column, unavailable_as: Some(own) } => self.omitted(column, own == name),
                Node::Absent { .. } => {}
                _ => {
                    self.field(written, name, node);
                    written += 1;
                }
            }
        }
    }

    fn omitted(&mut self, column: &Node, has_own_name: bool) {
        match *column {
            Node::Hole(_, Hole::Column { side, index, .. }) => {
                self.hole(Hole::Omitted { side, index, is_fetchable: has_own_name && side == Side::After });
            }
            Node::Masked { side, index, .. } => self.hole(Hole::Omitted { side, index, is_fetchable: false }),
            _ => {}
        }
    }

    fn field(&mut self, index: usize, name: &str, node: &Node) {
        self.put(if index == 0 { "" } else { "," });
        json::key(&mut self.text, name);
        self.node(node);
    }
}
