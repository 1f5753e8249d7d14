//! Values that their column's usual schema does not describe. Kafka Connect would read them wrongly, so
//! their row gets a schema of its own.

use super::Codec;
use super::vector::{Vector, sparse_fields};
use crate::datum::array::Array;
use crate::datum::i32_at;
use crate::datum::numeric::Numeric;
use crate::model::TextOutput;
use crate::schema::{Kind, Schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaMismatch {
    /// A null where the schema requires a value, or has a default that would replace it.
    Null,
    /// The placeholder as a string, in a column of another type.
    Placeholder,
    /// Several dimensions, or a null among elements that are declared as required.
    Array { dimensions: usize },
    /// A sparse vector with more dimensions than Debezium's 16 bits count.
    LongVector,
}

impl SchemaMismatch {
    pub fn adapt(self, mut schema: Schema) -> Schema {
        match (self, &mut schema.kind) {
            (Self::Null, _) => Schema { optional: true, default: None, ..schema },
            (Self::Array { dimensions }, Kind::Array(items)) => {
                items.optional = true;
                for _ in 1..dimensions {
                    **items = Kind::Array(items.clone()).optional();
                }
                Schema { default: None, ..schema }
            }
            (Self::LongVector, _) => Schema { kind: sparse_fields(&Kind::Int32), ..schema },
            _ => Kind::String.optional(),
        }
    }
}

impl Codec {
    /// Whether [`Codec::mismatch`] can find one. `null_fits` is true for an optional column without a default.
    pub fn can_mismatch(&self, null_fits: bool) -> bool {
        match self {
            Self::Array(_) | Self::Vector(Vector::Sparse(_)) => true,
            Self::Decimal(decimal) => !null_fits && decimal.is_finite_only(),
            _ => false,
        }
    }

    pub fn mismatch(&self, value: &[u8]) -> Option<SchemaMismatch> {
        match self {
            Self::Array(codec) => {
                let array = Array::read(value).ok()?;
                let dimensions = array.lengths().len();
                (dimensions > 1 || (array.has_nulls() && codec.declares_no_nulls()))
                    .then_some(SchemaMismatch::Array { dimensions })
            }
            Self::Vector(Vector::Sparse(output)) if output.function == TextOutput::GIVEN => {
                let dimensions = str::from_utf8(value).ok()?.rsplit_once('/')?.1;
                dimensions.parse::<i16>().is_err().then_some(SchemaMismatch::LongVector)
            }
            Self::Vector(_) => {
                (i32_at(value, 0).ok()? > i16::MAX.into()).then_some(SchemaMismatch::LongVector)
            }
            Self::Decimal(_) => {
                (!matches!(Numeric::read(value).ok()?, Numeric::Finite(_))).then_some(SchemaMismatch::Null)
            }
            _ => None,
        }
    }
}
