//! What Debezium writes where it has no value: zeros for columns that the WAL left out, and
//! placeholders in the column's own type for unchanged TOAST values.

use md5::{Digest, Md5};

use super::temporal::Temporal;
use super::{Codec, binary, interval, write_uuid};
use crate::json;
use crate::options::BinaryMode;
use crate::schema::{Kind, Schema};

impl Codec {
    /// Returns the JSON that fills a NOT NULL column without a default.
    pub fn zero(&self) -> String {
        match self {
            Self::Decimal(decimal) => decimal.zero(),
            Self::Hstore { as_map: false } => json::quoted("{}"),
            Self::Spatial(spatial) => spatial.zero().to_owned(),
            Self::Int8String => json::quoted("0"),
            Self::Temporal(Temporal::TimestampInUtc { .. }) => json::quoted("1970-01-01T00:00:00Z"),
            Self::Temporal(temporal) => json::rendered(|out| temporal.write_epoch(out)),
            Self::Interval(mode) => {
                json::rendered(|out| interval::write(out, &[0; 16], *mode).unwrap_or_default())
            }
            _ => json::rendered(|out| write_zero(out, &self.schema())),
        }
    }

    /// Returns the JSON that fills a column whose default calls a function. Debezium knows none for the other types.
    pub fn function_default(&self) -> Option<String> {
        match self {
            Self::Uuid => Some(json::rendered(|out| write_uuid(out, [0; 16]))),
            Self::Temporal(temporal) => Some(json::rendered(|out| temporal.write_epoch(out))),
            Self::JsonString | Self::JsonbString => Some(json::quoted("{}")),
            Self::Bool | Self::Int2 | Self::Int4 | Self::Int8 | Self::Int8String => Some(self.zero()),
            Self::Float4 | Self::Float8 | Self::Decimal(_) | Self::Text | Self::Interval(_) => {
                Some(self.zero())
            }
            _ => None,
        }
    }

    /// The placeholder in a form that fits the codec's schema, if Debezium has one.
    pub fn typed_placeholder(&self, placeholder: &str) -> Option<String> {
        let quoted = json::quoted(placeholder);
        let bytes = |mode| json::rendered(|out| binary(out, placeholder.as_bytes(), mode));
        match self {
            Self::Bytes(mode) | Self::OutputBytes(_, mode) | Self::GeometricBytes(_, mode) => {
                Some(if *mode == BinaryMode::Hex { quoted } else { bytes(*mode) })
            }
            Self::Hstore { as_map: true } => Some(format!("{{{quoted}:{quoted}}}")),
            Self::Hstore { as_map: false } => Some(json::quoted(&format!("{{{quoted}:{quoted}}}"))),
            Self::Array(array) => {
                let items = match &array.element {
                    Self::Int4 | Self::Int8 => {
                        placeholder.bytes().map(|byte| (byte as i8).to_string()).collect::<Vec<_>>().join(",")
                    }
                    Self::Uuid => json::rendered(|out| write_uuid(out, name_based_uuid(placeholder))),
                    element => element.typed_placeholder(placeholder)?,
                };
                Some(format!("[{items}]"))
            }
            Self::Text | Self::JsonString | Self::JsonbString | Self::Output(..) => Some(quoted),
            _ => None,
        }
    }
}

/// Computes Java's `UUID.nameUUIDFromBytes`.
fn name_based_uuid(name: &str) -> [u8; 16] {
    let mut bytes: [u8; 16] = Md5::digest(name).into();
    bytes[6] = bytes[6] & 0x0f | 0x30;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    bytes
}

fn write_zero(out: &mut Vec<u8>, schema: &Schema) {
    match &schema.kind {
        _ if schema.optional => json::null(out),
        Kind::Boolean => json::boolean(out, false),
        Kind::Int16 | Kind::Int32 | Kind::Int64 => out.push(b'0'),
        Kind::Float | Kind::Double => json::float(out, 0.0),
        Kind::String | Kind::Bytes => binary(out, &[], BinaryMode::Bytes),
        Kind::Array(_) => out.extend_from_slice(b"[]"),
        Kind::Map(..) => out.extend_from_slice(b"{}"),
        Kind::Struct(fields) => {
            out.push(b'{');
            for (name, field) in fields {
                json::key(out, name);
                write_zero(out, field);
                out.push(b',');
            }
            json::close(out, b'}');
        }
    }
}
