//! Which codec a type gets under the options.

use std::rc::Rc;

use super::bits::Bits;
use super::decimal::Decimal;
use super::nested::{ArrayCodec, CompositeCodec};
use super::spatial::Spatial;
use super::temporal::Temporal;
use super::vector::Vector;
use super::{Codec, TSVECTOR_SCHEMA};
use crate::model::{TextOutput, Type, TypeKind as T};
use crate::options::{BigintMode, HstoreMode, JsonMode, OtherTypes, TimeMode, ValueModes, VarbitMode};

impl Codec {
    pub fn choose(data_type: &Type, modes: &ValueModes) -> Self {
        let Type { kind, modifier, output, .. } = data_type;
        let embed = modes.json == JsonMode::Embed;
        let as_text = modes.other_types == OtherTypes::Text;
        match kind {
            T::Bool => Self::Bool,
            T::Int2 => Self::Int2,
            T::Int4 => Self::Int4,
            T::Int8 if modes.bigint == BigintMode::String => Self::Int8String,
            T::Int8 => Self::Int8,
            T::Oid => Self::Oid,
            T::Float4 => Self::Float4,
            T::Float8 => Self::Float8,
            T::Numeric => Self::Decimal(Decimal::numeric(*modifier, modes)),
            T::Money => Self::Decimal(Decimal::money(*modifier, modes)),
            T::Text if output.function == TextOutput::UNDESCRIBED => Self::Undescribed,
            T::Text => Self::Text,
            T::Name => Self::Name,
            T::Bytea => Self::Bytes(modes.binary),
            T::Uuid => Self::Uuid,
            T::Json if embed => Self::JsonEmbedded,
            T::Json => Self::JsonString,
            T::Jsonb if embed => Self::JsonbEmbedded,
            T::Jsonb => Self::JsonbString,
            T::Date => Self::Temporal(Temporal::date(modes.time)),
            T::Time => Self::Temporal(Temporal::time(*modifier, modes.time)),
            T::TimeTz => Self::Temporal(Temporal::time_with_zone(modes.time)),
            T::Timestamp => Self::Temporal(Temporal::timestamp(*modifier, modes.time)),
            T::TimestampTz => Self::Temporal(Temporal::timestamp_with_zone(*modifier)),
            T::Interval => Self::Interval(modes.interval),
            T::Enum(labels) => Self::Enum(Rc::clone(labels)),
            T::Hstore if modes.hstore == HstoreMode::Text => Self::Output(output.clone(), None),
            T::Hstore => Self::Hstore { as_map: modes.hstore == HstoreMode::Map },
            T::Xml => Self::Output(output.clone(), Some("io.debezium.data.Xml")),
            T::Ltree => Self::Output(output.clone(), Some("io.debezium.data.Ltree")),
            T::TsVector => Self::Output(output.clone(), Some(TSVECTOR_SCHEMA)),
            T::Textual => Self::Output(output.clone(), None),
            T::Array { element, storage } => Self::Array(Box::new(ArrayCodec {
                element: Self::choose_inner(element, modes),
                storage: *storage,
                delimiter: output.delimiter,
            })),
            T::Composite { layout, fields } if as_text => {
                Self::Composite(CompositeCodec::new(layout, fields, output, modes))
            }
            _ if as_text => Self::Output(output.clone(), None),
            T::Bit => Self::Bits(Bits::new(*modifier, false)),
            T::VarBit => Self::Bits(Bits::new(*modifier, modes.varbit == VarbitMode::Padded)),
            T::Point => Self::Spatial(Spatial::Point),
            T::Geometry => Self::Spatial(Spatial::Geometry(output.clone())),
            T::Geography => Self::Spatial(Spatial::Geography(output.clone())),
            T::Vector => Self::Vector(Vector::Double(output.clone())),
            T::HalfVector => Self::Vector(Vector::Float(output.clone())),
            T::SparseVector => Self::Vector(Vector::Sparse(output.clone())),
            T::Geometric => Self::GeometricBytes(output.clone(), modes.binary),
            T::Composite { .. } | T::Unknown => Self::OutputBytes(output.clone(), modes.binary),
        }
    }

    /// Chooses a codec whose string, number or boolean is text that the type's input function reads back exactly.
    ///
    /// Dates and timestamps keep ISO 8601's years, which spares each transaction the fixing of the output settings.
    pub fn choose_text(data_type: &Type, modes: &ValueModes) -> Self {
        let output = &data_type.output;
        match data_type.kind {
            T::Json => Self::JsonString,
            T::Jsonb => Self::JsonbString,
            T::Bool | T::Int2 | T::Int4 | T::Int8 | T::Oid | T::Float4 | T::Float8 => {
                Self::choose(data_type, modes)
            }
            T::Text | T::Name | T::Uuid | T::Enum(_) => Self::choose(data_type, modes),
            T::Numeric => Self::Output(output.clone(), None),
            _ if output.function == TextOutput::GIVEN => Self::Output(output.clone(), None),
            T::Date => Self::Temporal(Temporal::date(TimeMode::Iso)),
            T::Timestamp => Self::Temporal(Temporal::timestamp(-1, TimeMode::Iso)),
            T::TimestampTz => Self::Temporal(Temporal::timestamp_with_zone(-1)),
            _ => Self::Output(TextOutput { obeys_settings: true, ..output.clone() }, None),
        }
    }

    /// Chooses the codec of an element or a field. A schema can follow the dimensions of a column's array, but not of
    /// one inside a value, so that one goes as text.
    pub(super) fn choose_inner(data_type: &Type, modes: &ValueModes) -> Self {
        match data_type.kind {
            _ if data_type.is_domain && modes.other_types == OtherTypes::Debezium => {
                Self::OutputBytes(data_type.output.clone(), modes.binary)
            }
            T::Array { .. } if modes.described => Self::Output(data_type.output.clone(), None),
            _ => Self::choose(data_type, modes),
        }
    }
}

impl Type {
    /// Whether `include.unknown.datatypes=false` leaves a column of this type out.
    pub(crate) fn is_unknown_to_debezium(&self) -> bool {
        match &self.kind {
            T::Composite { .. } | T::Geometric | T::Unknown => true,
            T::Array { element, .. } => element.is_domain || element.is_unknown_to_debezium(),
            _ => false,
        }
    }
}
