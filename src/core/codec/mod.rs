//! Codecs turn stored values into JSON. Each owns both its value and its Kafka Connect schema, so that
//! the two cannot drift.

mod bits;
mod calendar;
mod choose;
mod decimal;
mod document;
mod hstore;
mod input;
mod interval;
mod java;
mod mask;
mod mismatch;
mod nested;
mod nested_text;
mod spatial;
mod stand_in;
mod temporal;
#[cfg(test)]
mod tests;
mod vector;
mod writer;

use std::rc::Rc;

pub use input::BinaryFormat;
pub use mask::Mask;
pub use mismatch::SchemaMismatch;
pub use temporal::{MICROS_FROM_1970_TO_2000, record_millis, write_instant};
pub use writer::{Loss, Scratch, Writer, binary, binary_len};

use crate::datum::{bytes_at, f32_at, f64_at, i16_at, i32_at, i64_at, u8_at, u32_at};
use crate::error::{Fault, Written};
use crate::host::Host;
use crate::json;
use crate::model::{Labels, TextOutput};
use crate::options::{BinaryMode, IntervalMode};
use crate::schema::{Kind, Schema};

/// The limit of [`Codec::json`]. A larger default is left to the backfill.
const MAX_VALUE_BYTES: usize = 64 << 10;
const JSON_SCHEMA: &str = "io.debezium.data.Json";
const TSVECTOR_SCHEMA: &str = "io.debezium.data.Tsvector";

pub enum Codec {
    Bool,
    Int2,
    Int4,
    Int8,
    Int8String,
    Oid,
    Float4,
    Float8,
    Decimal(decimal::Decimal),
    Text,
    Name,
    Uuid,
    Bytes(BinaryMode),
    JsonString,
    JsonEmbedded,
    JsonbString,
    JsonbEmbedded,
    Temporal(temporal::Temporal),
    Interval(IntervalMode),
    Enum(Rc<Labels>),
    Bits(bits::Bits),
    Hstore {
        as_map: bool,
    },
    Spatial(spatial::Spatial),
    Vector(vector::Vector),
    Array(Box<nested::ArrayCodec>),
    Composite(nested::CompositeCodec),
    /// The type's own text, with the name of its logical type if Debezium has one.
    Output(TextOutput, Option<&'static str>),
    /// The type's own text as bytes, which is how Debezium sends what it does not know.
    OutputBytes(TextOutput, BinaryMode),
    /// The same for a geometric type, whose text Debezium gets through the JDBC driver.
    GeometricBytes(TextOutput, BinaryMode),
    /// Text in the place of a value whose parts cannot be named. If it has parts, the event says that it lacks them.
    Undescribed,
}

impl Codec {
    /// [`Codec::write`] for the loop over a row's columns, where the cheapest types cost less than its call.
    #[inline(always)]
    pub fn write_inline(&self, w: &mut Writer, value: &[u8]) -> Written {
        match self {
            Self::Int4 => json::integer(w.out, i32_at(value, 0)?),
            Self::Int8 => json::integer(w.out, i64_at(value, 0)?),
            Self::Bool => json::boolean(w.out, u8_at(value, 0)? != 0),
            Self::Text => w.string(value)?,
            Self::Decimal(decimal) => decimal.write(w, value)?,
            Self::Temporal(temporal) => temporal.write(w.out, value)?,
            _ => self.write(w, value)?,
        }
        Ok(())
    }

    /// Writes a value that is not null, given without its varlena header.
    #[inline(never)]
    pub fn write(&self, w: &mut Writer, value: &[u8]) -> Written {
        match self {
            Self::Bool => json::boolean(w.out, u8_at(value, 0)? != 0),
            Self::Int2 => json::integer(w.out, i16_at(value, 0)?),
            Self::Int4 => json::integer(w.out, i32_at(value, 0)?),
            Self::Int8 => json::integer(w.out, i64_at(value, 0)?),
            Self::Int8String => {
                w.out.push(b'"');
                json::integer(w.out, i64_at(value, 0)?);
                w.out.push(b'"');
            }
            Self::Oid => json::integer(w.out, u32_at(value, 0)?),
            Self::Float4 => json::float(w.out, f32_at(value, 0)?),
            Self::Float8 => json::float(w.out, f64_at(value, 0)?),
            Self::Decimal(decimal) => decimal.write(w, value)?,
            Self::Text | Self::JsonString => w.string(value)?,
            Self::Name => w.string(value.split(|&byte| byte == 0).next().unwrap_or_default())?,
            Self::Uuid => write_uuid(w.out, bytes_at(value, 0)?),
            Self::Bytes(mode) => w.binary(value, *mode)?,
            Self::JsonEmbedded => document::write_json(w, value)?,
            Self::JsonbString => document::write_jsonb::<true>(w, value)?,
            Self::JsonbEmbedded => document::write_jsonb::<false>(w, value)?,
            Self::Temporal(temporal) => temporal.write(w.out, value)?,
            Self::Interval(mode) => interval::write(w.out, value, *mode)?,
            Self::Undescribed => {
                w.string(value)?;
                if matches!(value.first(), Some(b'(' | b'[' | b'{')) {
                    w.loss = Loss::Characters;
                }
            }
            Self::Enum(labels) if labels.are_text => w.string(value)?,
            Self::Enum(labels) => {
                w.put(labels.quoted.get(&u32_at(value, 0)?).ok_or(Fault::Malformed)?.as_bytes())
            }
            Self::Bits(bits) => bits.write(w, value)?,
            Self::Hstore { as_map } => hstore::write(w, value, *as_map)?,
            Self::Spatial(spatial) => spatial.write(w, value)?,
            Self::Vector(vector) => vector.write(w, value)?,
            Self::Array(array) => array.write(w, value)?,
            Self::Composite(composite) => composite.write(w, value)?,
            Self::Output(output, _) => w.printed(&w.text_of(output, value)?)?,
            Self::GeometricBytes(output, mode) => {
                w.binary(java::with_doubles(&w.text_of(output, value)?).as_bytes(), *mode)?
            }
            Self::OutputBytes(output, mode) => {
                let text = w.text_of(output, value)?;
                let text = w.utf8(&text);
                w.binary(text, *mode)?;
            }
        }
        Ok(())
    }

    /// Writes one value outside a row. `None` if it is large, or cannot be written whole.
    pub fn json(&self, value: &[u8], host: &dyn Host) -> Option<String> {
        let (mut out, mut scratch) = (Vec::new(), Scratch::default());
        let mut writer = Writer::new(&mut out, &mut scratch, host, MAX_VALUE_BYTES);
        self.write(&mut writer, value).and_then(|()| writer.check_limit()).ok()?;
        (writer.loss == Loss::None).then(|| String::from_utf8(out).ok())?
    }

    /// Returns the schema of a required value.
    pub fn schema(&self) -> Schema {
        match self {
            Self::Bool => Kind::Boolean.required(),
            Self::Int2 => Kind::Int16.required(),
            Self::Int4 => Kind::Int32.required(),
            Self::Int8 | Self::Oid => Kind::Int64.required(),
            Self::Float4 => Kind::Float.required(),
            Self::Float8 => Kind::Double.required(),
            Self::Decimal(decimal) => decimal.schema(),
            Self::Int8String | Self::Text | Self::Name | Self::Undescribed | Self::Output(_, None) => {
                Kind::String.required()
            }
            Self::Uuid => Kind::String.logical("io.debezium.data.Uuid"),
            Self::Bytes(mode) | Self::OutputBytes(_, mode) | Self::GeometricBytes(_, mode) => {
                binary_schema(*mode)
            }
            // The options refuse embedded documents together with schemas.
            Self::JsonString | Self::JsonEmbedded | Self::JsonbString | Self::JsonbEmbedded => {
                Kind::String.logical(JSON_SCHEMA)
            }
            Self::Temporal(temporal) => temporal.schema(),
            Self::Interval(mode) => interval::schema(*mode),
            Self::Enum(labels) => {
                Kind::String.logical("io.debezium.data.Enum").parameter("allowed", &labels.allowed)
            }
            Self::Bits(bits) => bits.schema(),
            Self::Hstore { as_map } => hstore::schema(*as_map),
            Self::Spatial(spatial) => spatial.schema(),
            Self::Vector(vector) => vector.schema(),
            Self::Array(array) => array.schema(),
            Self::Composite(composite) => composite.schema(),
            Self::Output(_, Some(name)) => Kind::String.logical(name),
        }
    }

    pub fn is_timestamp(&self) -> bool {
        use temporal::Temporal::{Timestamp, TimestampInUtc};
        matches!(self, Self::Temporal(Timestamp(_) | TimestampInUtc { .. }))
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self, Self::JsonEmbedded | Self::JsonbEmbedded)
    }

    /// Whether the JSON is never shorter than the stored value, so that a large one need not be unpacked
    /// to be refused.
    pub fn never_shrinks(&self) -> bool {
        matches!(self, Self::Text | Self::JsonString | Self::Bytes(_))
    }
}

pub fn binary_schema(mode: BinaryMode) -> Schema {
    if mode == BinaryMode::Bytes { Kind::Bytes.required() } else { Kind::String.required() }
}

fn write_uuid(out: &mut Vec<u8>, bytes: [u8; 16]) {
    const DIGITS_AT: [usize; 16] = [1, 3, 5, 7, 10, 12, 15, 17, 20, 22, 25, 27, 29, 31, 33, 35];
    const HEX: &[u8; 16] = b"0123456789abcdef";
    json::fill(out, b"\"00000000-0000-0000-0000-000000000000\"", |text| {
        for (byte, at) in bytes.into_iter().zip(DIGITS_AT) {
            text[at] = HEX[usize::from(byte >> 4)];
            text[at + 1] = HEX[usize::from(byte & 15)];
        }
    });
}
