//! `MaskField`. A masked field's node no longer leads to its value, so no later transform and no reselect can reach it.

use rustc_hash::FxHashSet;

use super::structs::FieldWork;
use crate::codec::{Codec, SchemaMismatch};
use crate::error::Result;
use crate::json;
use crate::options::Part;
use crate::record::{Hole, KEY_HEADERS, Node, Record};
use crate::schema::{Kind, Schema};

const IMAGES: [&str; 2] = ["before", "after"];

pub struct Masking<'a> {
    pub work: FieldWork<'a>,
    pub fields: &'a FxHashSet<String>,
    pub replacement: Option<&'a str>,
}

impl Masking<'_> {
    pub fn apply(&self, record: &mut Record) -> Result<()> {
        let is_named = |field: &str| self.fields.contains(field);
        if self.work.transform.part == Part::Key {
            // A change of key has the other key in a header.
            let headers = record.headers.iter_mut().filter(|(name, _)| KEY_HEADERS.contains(&name.as_str()));
            let mut keys = record.key.iter_mut().chain(headers.map(|(_, key)| key));
            return keys.try_for_each(|key| self.mask_struct(key, &is_named));
        }
        let Some(value) = record.value.as_mut().filter(|value| !value.is_null()) else { return Ok(()) };
        let (Node::Object(envelope), true) = (&mut *value, record.is_envelope) else {
            return self.mask_struct(value, &is_named);
        };
        // Kafka looks only at the envelope's own fields, and would send the columns in clear.
        let is_column =
            |field: &str| is_named(field) || IMAGES.iter().any(|image| is_named(&format!("{image}.{field}")));
        for (_, image) in envelope.fields.iter_mut().filter(|(_, field)| field.is_row()) {
            self.mask_struct(image, &is_column)?;
        }
        // A column may be called as a field of the envelope is, such as `source`.
        let plan = self.work.builder.plan;
        self.mask_struct(value, &|field| {
            is_named(field) && plan.is_none_or(|plan| plan.find(field).is_none())
        })
    }

    fn mask_struct(&self, node: &mut Node, is_named: &dyn Fn(&str) -> bool) -> Result<()> {
        let object = self.work.open(node, is_named)?;
        let mut named = object.fields.iter_mut().filter(|(name, _)| is_named(name));
        named.try_for_each(|(name, field)| self.mask(name, field))
    }

    fn mask(&self, name: &str, node: &mut Node) -> Result<()> {
        let builder = self.work.builder;
        let (side, index) = match *node {
            Node::Absent { ref mut column, .. } => return self.mask(name, column),
            Node::Hole(_, Hole::Column { side, index, .. }) | Node::Masked { side, index, .. } => {
                (side, index)
            }
            _ if node.is_null() => return Ok(()),
            _ => {
                *node = Node::Constant(node.head().clone(), self.stand_in(name, node.head(), None)?);
                return Ok(());
            }
        };
        let Some(column) = builder.plan.map(|plan| &plan.columns[index]) else { return Ok(()) };
        let schema = match builder.variant.mismatch(side, index) {
            None | Some(SchemaMismatch::Null) => node.head().clone(),
            // What did not fit the column's own schema is gone.
            Some(_) => column.schema(true),
        };
        let json = self.stand_in(name, &schema, Some(&column.codec))?;
        *node = Node::Masked { schema, json, side, index };
        Ok(())
    }

    /// Gives the JSON that takes a value's place: the replacement, or else the empty value of its type.
    fn stand_in(&self, name: &str, schema: &Schema, codec: Option<&Codec>) -> Result<String> {
        let decimal_zero = codec.filter(|codec| matches!(codec, Codec::Decimal(_))).map(Codec::zero);
        let is_decimal_number = decimal_zero.as_ref().is_some_and(|zero| zero.starts_with('0'));
        let number = self.replacement.unwrap_or("0");
        let float = || number.parse::<f64>().ok().filter(|number| number.is_finite());
        let json = match (&schema.kind, self.replacement) {
            (Kind::Float | Kind::Double, _) => float().map(|it| json::rendered(|out| json::float(out, it))),
            _ if is_decimal_number => float().map(|number| number.to_string()),
            (Kind::String, text) => Some(json::quoted(text.unwrap_or_default())),
            (Kind::Int16, _) => number.parse::<i16>().ok().map(|number| number.to_string()),
            (Kind::Int32, _) => number.parse::<i32>().ok().map(|number| number.to_string()),
            (Kind::Int64, _) => number.parse::<i64>().ok().map(|number| number.to_string()),
            (Kind::Boolean, None) => Some("false".into()),
            (Kind::Array(_), None) => Some("[]".into()),
            (Kind::Map(..), None) => Some("{}".into()),
            (Kind::Bytes, None) => decimal_zero,
            _ => None,
        };
        json.ok_or_else(|| match self.replacement {
            Some(_) => self.work.mismatch(
                &format!("has a field \"{name}\" whose type cannot hold the replacement"),
                "A replacement is for strings and numbers. Mask this field with a transform that has none.",
            ),
            None => self.work.mismatch(
                &format!("has a field \"{name}\" of bytes or a struct, which cannot be masked"),
                "Leave it out with column.exclude.list or ReplaceField.",
            ),
        })
    }
}
