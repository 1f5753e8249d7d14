//! Writes a JSON payload in Avro's binary encoding, in one pass over its text.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;
use wal2cdc_core::json;

use super::schema::{AvroSchema, AvroType, Field, Kind};

/// A value that its schema cannot hold.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    pub field: Option<String>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Null,
    Placeholder,
    Dimensions,
    Type,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Null => "it lacks a value where one is required",
            Self::Placeholder => "the change lacks its value, and its type has no placeholder",
            Self::Dimensions => "it is an array of several dimensions",
            Self::Type => "it is of another type, or out of range",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Null => "If it is a NaN or an infinite numeric, set decimal.handling.mode=string.",
            Self::Placeholder => {
                "The value is an unchanged TOAST value, is oversized, or is a generated one that pgoutput does not \
                 send. column.exclude.list leaves the column out. For later TOAST values, set REPLICA IDENTITY FULL."
            }
            Self::Dimensions | Self::Type => "column.exclude.list can leave the column out.",
        }
    }
}

impl From<Cause> for Mismatch {
    fn from(cause: Cause) -> Self {
        Self { field: None, cause }
    }
}

type Written = Result<(), Mismatch>;

/// Which part of an event a record is. Only a row's values can give way to null.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Envelope,
    Source,
    /// With what comes before a column's name in `source.unavailable`.
    Row(&'static str),
    Inner,
}

/// Writes the value at the start of `payload`. Without `unavailable`, any mismatch is an error.
pub fn write(
    schema: &AvroSchema,
    payload: &str,
    placeholder: &str,
    unavailable: Option<&mut Vec<String>>,
    out: &mut Vec<u8>,
) -> Written {
    // A transform may have renamed an envelope, or flattened one under its name.
    let is_image =
        |field: &Field| matches!((&*field.name, &field.slot.kind), ("before" | "after", Kind::Record(_)));
    let is_envelope =
        matches!(&schema.root.kind, Kind::Record(fields) if fields.iter().take(2).any(is_image));
    let mut encoder = Encoder { rest: payload, placeholder, unavailable, out };
    match &schema.root {
        // Confluent's serializer gives bare bytes no length.
        AvroType { kind: Kind::Bytes, null_branch: None } => encoder.bytes(),
        root => encoder.slot(root, if is_envelope { Place::Envelope } else { Place::Row("") }),
    }
}

/// Gives the JSON value that a text starts with.
fn first_value(json: &str) -> Option<&str> {
    serde_json::Deserializer::from_str(json).into_iter::<&RawValue>().next()?.ok().map(RawValue::get)
}

struct Encoder<'a> {
    rest: &'a str,
    placeholder: &'a str,
    unavailable: Option<&'a mut Vec<String>>,
    out: &'a mut Vec<u8>,
}

impl<'a> Encoder<'a> {
    /// Passes `token` if it comes next.
    #[inline]
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Written {
        if self.eat(token) { Ok(()) } else { Err(self.mismatch()) }
    }

    /// Says why the next value is not what was expected.
    #[cold]
    fn mismatch(&self) -> Mismatch {
        Mismatch::from(match first_value(self.rest) {
            Some(json) if json == self.placeholder => Cause::Placeholder,
            Some(json) if json.starts_with('[') => Cause::Dimensions,
            _ => Cause::Type,
        })
    }

    /// Gives the text of the next string, with its quotes, or of the next number.
    #[inline]
    fn scalar(&self) -> &'a str {
        let bytes = self.rest.as_bytes();
        let length = match bytes.first() {
            Some(b'"') => json::string_len(bytes),
            _ => bytes.iter().position(|byte| matches!(byte, b',' | b'}' | b']' | ..=b' ')).unwrap_or(0),
        };
        self.rest.get(..length).unwrap_or_default()
    }

    /// Reads a scalar with `parse`, which gets it without quotes. NaN and the infinities have those.
    #[inline]
    fn parse<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Mismatch> {
        let json = self.scalar();
        let value = parse(json.trim_matches('"')).filter(|_| json != self.placeholder);
        value.inspect(|_| self.rest = &self.rest[json.len()..]).ok_or_else(|| self.mismatch())
    }

    fn long(&mut self, number: i64) {
        let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
        while zigzag >= 0x80 {
            self.out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.out.push(zigzag as u8);
    }

    /// Puts a count before all that has been written since `start`.
    fn count_before(&mut self, start: usize, count: usize) {
        let end = self.out.len();
        self.long(count as i64);
        let length = self.out.len() - end;
        self.out[start..].rotate_right(length);
    }

    #[inline]
    fn null(&mut self, slot: &AvroType) -> Written {
        slot.null_branch.map(|branch| self.out.push(2 * branch)).ok_or_else(|| Cause::Null.into())
    }

    fn slot(&mut self, slot: &AvroType, place: Place) -> Written {
        if self.eat("null") {
            return self.null(slot);
        }
        self.out.extend(slot.null_branch.map(|branch| 2 - 2 * branch));
        match &slot.kind {
            Kind::Boolean => self.parse(|text| text.parse::<bool>().ok()).map(|it| self.out.push(it.into())),
            Kind::Integer(bits) => {
                let fits = |number: &i64| matches!(number >> (bits - 1), 0 | -1);
                self.parse(|text| text.parse().ok().filter(fits)).map(|number| self.long(number))
            }
            Kind::Float => {
                self.parse(|text| text.parse::<f32>().ok()).map(|it| self.out.extend(it.to_le_bytes()))
            }
            Kind::Double => {
                self.parse(|text| text.parse::<f64>().ok()).map(|it| self.out.extend(it.to_le_bytes()))
            }
            Kind::String => self.string(),
            Kind::Bytes => {
                let start = self.out.len();
                self.bytes().map(|()| self.count_before(start, self.out.len() - start))
            }
            Kind::Array(items) => self.blocks(["[", "]"], |this| this.slot(items, Place::Inner)),
            Kind::Map(values) => self.blocks(["{", "}"], |this| {
                this.string()?;
                this.expect(":")?;
                this.slot(values, Place::Inner)
            }),
            Kind::Entries(slots) => self.blocks(["[", "]"], |this| {
                for (before, slot) in ["[", ","].into_iter().zip(&**slots) {
                    this.expect(before)?;
                    this.slot(slot, Place::Inner)?;
                }
                this.expect("]")
            }),
            Kind::Record(fields) => self.record(fields, place),
        }
    }

    fn string(&mut self) -> Written {
        self.rest = self.rest.trim_ascii_start();
        let json = self.scalar();
        let unescaped;
        let text = match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !text.contains('\\') => text,
            _ => {
                unescaped = serde_json::from_str::<String>(json).map_err(|_| self.mismatch())?;
                &unescaped
            }
        };
        self.long(text.len() as i64);
        self.out.extend_from_slice(text.as_bytes());
        self.rest = &self.rest[json.len()..];
        Ok(())
    }

    fn bytes(&mut self) -> Written {
        let json = self.scalar();
        let text = json
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .filter(|_| json != self.placeholder);
        text.and_then(|text| BASE64_STANDARD.decode_vec(text, self.out).ok())
            .ok_or_else(|| self.mismatch())?;
        self.rest = &self.rest[json.len()..];
        Ok(())
    }

    /// Writes an array's or a map's items as one block, and then the empty block that ends them.
    fn blocks(&mut self, [open, close]: [&str; 2], mut item: impl FnMut(&mut Self) -> Written) -> Written {
        self.expect(open)?;
        let (start, mut count) = (self.out.len(), 0);
        while !self.eat(close) {
            if count > 0 {
                self.expect(",")?;
            }
            item(self)?;
            count += 1;
        }
        if count > 0 {
            self.count_before(start, count);
        }
        self.out.push(0);
        Ok(())
    }

    fn record(&mut self, fields: &[Field], place: Place) -> Written {
        self.expect("{")?;
        for (index, field) in fields.iter().enumerate() {
            if !self.eat(&field.label) {
                return self.other_members(&fields[index..], place);
            }
            self.field(field, place)?;
            self.eat(",");
        }
        if self.eat("}") { Ok(()) } else { self.other_members(&[], place) }
    }

    /// Writes the rest of a record whose members are not just the schema's, in the schema's order.
    #[cold]
    fn other_members(&mut self, fields: &[Field], place: Place) -> Written {
        let mut members = HashMap::new();
        while !self.eat("}") {
            let name = self.value().and_then(|json| serde_json::from_str::<String>(json).ok());
            self.expect(":")?;
            members.insert(name.ok_or(Cause::Type)?, (self.rest, self.value().ok_or(Cause::Type)?));
            self.eat(",");
        }
        let after = self.rest;
        for field in fields {
            let given = members.remove(&field.name);
            if let (None, Place::Row(start @ ("" | "after."))) = (given, place) {
                self.flag(format!("{start}{}", field.name));
            }
            self.rest = given.map_or("null", |(from_value, _)| from_value);
            self.field(field, place)?;
        }
        if let Some((_, names)) = members.get("unavailable").filter(|_| place == Place::Source) {
            serde_json::from_str::<Vec<String>>(names).into_iter().flatten().for_each(|name| self.flag(name));
        }
        self.rest = after;
        Ok(())
    }

    /// Passes the next value, whatever it is.
    fn value(&mut self) -> Option<&'a str> {
        self.rest = self.rest.trim_ascii_start();
        first_value(self.rest).inspect(|json| self.rest = &self.rest[json.len()..])
    }

    #[inline]
    fn field(&mut self, field: &Field, place: Place) -> Written {
        let inner = match (place, field.name.as_str()) {
            (Place::Envelope, "before") => Place::Row("before."),
            (Place::Envelope, "after") => Place::Row("after."),
            (Place::Envelope, "source") => Place::Source,
            _ => Place::Inner,
        };
        let mark = (self.rest, self.out.len());
        self.slot(&field.slot, inner).or_else(|mismatch| self.give_way(field, place, mark, mismatch))
    }

    /// Writes null for a row's value that does not fit, if the column can be null.
    ///
    /// A required column that an old row lacks gets its type's zero, as the other such columns have.
    #[cold]
    fn give_way(
        &mut self,
        field: &Field,
        place: Place,
        mark: (&'a str, usize),
        mismatch: Mismatch,
    ) -> Written {
        let Place::Row(start) = place else {
            return Err(Mismatch { field: mismatch.field.or_else(|| Some(field.name.clone())), ..mismatch });
        };
        let name = format!("{start}{}", field.name);
        let has_stand_in =
            field.slot.null_branch.is_some() || (mismatch.cause == Cause::Null && start != "after.");
        self.rest = mark.0;
        if !has_stand_in || self.unavailable.is_none() || self.value().is_none() {
            return Err(Mismatch { field: Some(name), ..mismatch });
        }
        self.out.truncate(mark.1);
        self.flag(name);
        self.blank(&field.slot);
        Ok(())
    }

    /// Writes null, or else the type's zero.
    fn blank(&mut self, slot: &AvroType) {
        match (slot.null_branch, &slot.kind) {
            (Some(branch), _) => self.out.push(2 * branch),
            (None, Kind::Record(fields)) => fields.iter().for_each(|field| self.blank(&field.slot)),
            (None, Kind::Float) => self.out.extend([0; 4]),
            (None, Kind::Double) => self.out.extend([0; 8]),
            // One byte, since a decimal cannot have none.
            (None, Kind::Bytes) => self.out.extend([2, 0]),
            (None, _) => self.out.push(0),
        }
    }

    fn flag(&mut self, name: String) {
        self.unavailable.iter_mut().for_each(|names| names.push(name.clone()));
    }
}
