//! An expanded outbox payload: the Kafka Connect schema that is read off it, and its JSON under that schema.

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::error::{Fault, Written};
use crate::json;
use crate::options::Expansion;
use crate::schema::{Kind, Schema};

/// Each level reads its part of the text again, so depth is bounded.
const MAX_DEPTH: usize = 32;
/// Every object of an array gets the fields of all, so their number is bounded too.
const MAX_MERGED_FIELDS: usize = 200;
/// A schema is many times the size of its payload, and each struct's name repeats those above it.
const MAX_PAYLOAD_BYTES: usize = 4 << 20;
const MAX_STRUCT_NAME_BYTES: usize = 512;

/// Takes an object apart. Of a repeated name, the first place and the last value.
fn members(object: &str) -> Option<IndexMap<String, &RawValue>> {
    Some(json::members(object).ok()?.into_iter().collect())
}

fn items(array: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(array).ok()
}

fn is_empty_array(json: &str) -> bool {
    json.strip_prefix('[').is_some_and(|rest| rest.trim_start() == "]")
}

impl Expansion {
    /// Infers a payload's schema. `None` for a payload that no schema describes: one that is no JSON, too large or
    /// deep, or has a mixed array.
    pub fn schema_of(self, payload: &str) -> Option<Schema> {
        if payload.len() > MAX_PAYLOAD_BYTES || (self.as_debezium && !payload.starts_with(['{', '['])) {
            return None;
        }
        self.schema(serde_json::from_str::<&RawValue>(payload).ok()?.get(), "payload", MAX_DEPTH)
    }

    /// Writes nothing for a payload that stays a string. `is_json` spares the check.
    pub fn write(self, out: &mut Vec<u8>, payload: &str, is_json: bool, limit: usize) -> Written {
        if self.as_debezium {
            if let Some(schema) = self.schema_of(payload) {
                write_as(out, payload.trim_end(), &schema, limit)?;
            }
        } else if is_json || json::is_valid(payload) {
            let copy =
                if self.keep_null_members { json::compact } else { json::compact_without_null_members };
            copy(out, payload.as_bytes());
        }
        Ok(())
    }

    fn keeps(self, member: &str) -> bool {
        (self.keep_null_members || member != "null") && !(self.as_debezium && is_empty_array(member))
    }

    fn schema(self, json: &str, name: &str, depth: usize) -> Option<Schema> {
        let depth = depth.checked_sub(1)?;
        let kind = match json.as_bytes().first()? {
            b'{' if name.len() > MAX_STRUCT_NAME_BYTES => return None,
            b'{' => {
                let kept = members(json)?.into_iter().filter(|(_, value)| self.keeps(value.get()));
                let field = |(field, value): (String, &RawValue)| {
                    self.schema(value.get(), &format!("{name}.{field}"), depth).map(|schema| (field, schema))
                };
                return Some(
                    Kind::Struct(kept.map(field).collect::<Option<_>>()?).optional().named(name, None),
                );
            }
            b'[' => Kind::Array(Box::new(self.item_schema(json, name, depth)?)),
            b'"' => Kind::String,
            b't' | b'f' => Kind::Boolean,
            b'n' => Kind::Bytes,
            _ if json.parse::<i32>().is_ok() => Kind::Int32,
            _ if json.parse::<i64>().is_ok() => Kind::Int64,
            _ => Kind::Double,
        };
        Some(kind.optional())
    }

    fn item_schema(self, array: &str, name: &str, depth: usize) -> Option<Schema> {
        let (mut merged, mut has_null, mut has_unlike_objects) = (Kind::Bytes.optional(), false, false);
        for item in items(array)? {
            if self.as_debezium && merged.kind == Kind::Bytes && is_empty_array(item.get()) {
                return None;
            }
            let schema = self.schema(item.get(), name, depth)?;
            let unlike = merged.kind != Kind::Bytes && schema.kind != Kind::Bytes && merged != schema;
            if self.as_debezium && unlike && matches!(schema.kind, Kind::Int32 | Kind::Int64 | Kind::Double) {
                return None;
            }
            has_null |= schema.kind == Kind::Bytes;
            has_unlike_objects |= unlike && matches!(schema.kind, Kind::Struct(_));
            merge(&mut merged, schema)?;
        }
        if self.as_debezium && has_null && merged.kind == Kind::Bytes && !self.keep_null_members {
            return None;
        }
        // Debezium's merged schema is not optional.
        Some(merged.optional(has_null || !(self.as_debezium && has_unlike_objects)))
    }
}

/// Widens `first` to a schema for both. Bytes stand for a null, which fits any.
fn merge(first: &mut Schema, second: Schema) -> Option<()> {
    use Kind::*;
    first.optional |= second.optional;
    match (&mut first.kind, second.kind) {
        (Bytes, kind) => *first = Schema { kind, optional: first.optional, ..second },
        (_, Bytes) => {}
        (known, other) if *known == other => {}
        (Array(items), Array(others)) => merge(items, *others)?,
        (Struct(fields), Struct(others)) => {
            for (name, other) in others {
                if fields.len() > MAX_MERGED_FIELDS {
                    return None;
                }
                match fields.iter_mut().find(|(known, _)| *known == name) {
                    Some((_, known)) => merge(known, other)?,
                    None => fields.push((name, other)),
                }
            }
        }
        (known @ (Int32 | Int64), Int32 | Int64) => *known = Int64,
        (known @ (Int32 | Int64 | Double), Int32 | Int64 | Double) => *known = Double,
        _ => return None,
    }
    Some(())
}

/// Writes JSON as a Connect struct is written: each of the schema's fields, and no other.
fn write_as(out: &mut Vec<u8>, json: &str, schema: &Schema, limit: usize) -> Written {
    if out.len() > limit {
        return Err(Fault::TooBig);
    }
    match &schema.kind {
        Kind::Struct(fields) if json != "null" => {
            let members = members(json).unwrap_or_default();
            out.push(b'{');
            for (name, field) in fields {
                json::key(out, name);
                write_as(out, members.get(name).map_or("null", |value| value.get()), field, limit)?;
                out.push(b',');
            }
            json::close(out, b'}');
        }
        Kind::Array(item_schema) if json != "null" => {
            out.push(b'[');
            for item in items(json).unwrap_or_default() {
                write_as(out, item.get(), item_schema, limit)?;
                out.push(b',');
            }
            json::close(out, b']');
        }
        _ => json::compact(out, json.as_bytes()),
    }
    Ok(())
}
