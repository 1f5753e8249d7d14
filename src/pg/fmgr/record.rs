//! Arguments and results that are rows.

use pgrx::pg_sys::{self, Datum, Oid};
use wal2cdc_core::error::{Code, Error, Result};
use wal2cdc_core::model::{Column, Type, TypeKind};

use super::call::{Call, Returned};
use crate::pg::catalog::nesting::NestingReader;
use crate::pg::catalog::types::{TypeReader, type_row};
use crate::pg::settings::{text_settings, with_settings};
use crate::pg::tuple::Descriptor;
use crate::pg::{datum, encoding};

/// The length of an attribute that ends with a zero byte.
const C_STRING: i16 = -2;

/// Makes a row of the type of a function's first argument, which is the type of its result too.
pub struct RowBuilder<'a> {
    call: &'a Call,
    row_type: Oid,
}

/// Gives `read` a copy of a row type's descriptor.
fn with_descriptor<T>(row_type: Oid, modifier: i32, read: impl FnOnce(Descriptor) -> T) -> T {
    // SAFETY: the copy is in the current memory context, which outlives `read`. Any other type is an error.
    read(unsafe { Descriptor::new(pg_sys::lookup_rowtype_tupdesc_copy(row_type, modifier)) })
}

impl Call {
    /// An argument that is declared as `record`: its type, and its bytes without the varlena header.
    pub fn record(&self, index: usize) -> Result<Option<(Type, Vec<u8>)>> {
        let Some(argument) = self.argument(index) else { return Ok(None) };
        let record = argument.of_type(&[pg_sys::RECORDOID]).unwrap_or_else(|| argument.refuse());
        // SAFETY: a record is a varlena, and is copied at once.
        let bytes = unsafe { datum::varlena_contents(record) }.to_vec();
        // It starts with its own type's modifier and oid.
        let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| bytes[at + byte]));
        let (modifier, row_type) = (word(0).cast_signed(), Oid::from(word(4)));
        check_version(row_type, &bytes)?;
        let attributes = with_descriptor(row_type, modifier, |descriptor| descriptor.layout());
        // Only a record can have such a field, as for a literal without a type.
        if attributes.iter().any(|(form, _)| form.attlen == C_STRING) {
            return Err(Error::option("the row has a field of type cstring or unknown", "Cast it to text."));
        }
        let (layout, fields) = TypeReader::default().columns(attributes, 0);
        Ok(Some((Type::plain(TypeKind::Composite { layout, fields }), bytes)))
    }

    /// Starts a row of the first argument's type, if that is a table's or a composite's.
    pub fn row_builder(&self) -> Option<RowBuilder<'_>> {
        let row_type = self.argument_type(0)?;
        (type_row(row_type).typtype as u8 == pg_sys::TYPTYPE_COMPOSITE)
            .then_some(RowBuilder { call: self, row_type })
    }
}

/// Refuses a row that is older than its type. An outdated field can be flagged, but then the fields cannot even be
/// told apart.
fn check_version(row_type: Oid, row: &[u8]) -> Result<()> {
    if NestingReader::default()
        .read(row_type, &mut Vec::new())
        .is_some_and(|nesting| nesting.is_outdated_row(row))
    {
        let message = "the row is older than a change of its type's attributes";
        return Err(Error::new(Code::NotInRequiredState, message, "Select the row again."));
    }
    Ok(())
}

impl<'a> RowBuilder<'a> {
    pub fn columns(&self) -> Vec<Column> {
        TypeReader::default()
            .columns(with_descriptor(self.row_type, -1, |descriptor| descriptor.layout()), 0)
            .1
    }

    /// Makes the row. The attributes at these positions get the values of these literals, as the encoder's settings
    /// read them. The others are those of the argument, if that is not null.
    pub fn build(self, literals: Vec<(usize, Option<String>)>) -> Returned<'a> {
        self.call.require_result(&[self.row_type]);
        let settings = text_settings()
            .into_iter()
            .chain([(c"array_nulls", Some(c"on")), (c"xmloption", Some(c"content"))]);
        let row = |descriptor: Descriptor| {
            let values = with_settings(settings, || self.values(descriptor, literals));
            // SAFETY: each value has its attribute's type.
            unsafe { pg_sys::HeapTupleHeaderGetDatum((*descriptor.form_tuple(&values)).t_data) }
        };
        // SAFETY: the row has the function's type.
        unsafe { self.call.returning(|| Some(with_descriptor(self.row_type, -1, row))) }
    }

    fn values(&self, descriptor: Descriptor, literals: Vec<(usize, Option<String>)>) -> Vec<Option<Datum>> {
        let mut given: Vec<Option<Option<String>>> = vec![None; descriptor.attributes().len()];
        literals.into_iter().for_each(|(position, literal)| given[position] = Some(literal));
        let base = self.call.argument(0).and_then(|base| base.of_type(&[self.row_type]));
        // SAFETY: a row is a varlena.
        let base = base.map(|base| unsafe { pg_sys::pg_detoast_datum(base.cast_mut_ptr()) }.cast());
        let value = |(attribute, literal): (&pg_sys::FormData_pg_attribute, Option<Option<String>>)| match (
            literal, base,
        ) {
            _ if attribute.attisdropped => None,
            (None, Some(base)) => {
                let mut is_null = true;
                // SAFETY: the argument is a row of the descriptor's type.
                let value = unsafe { pg_sys::GetAttributeByNum(base, attribute.attnum, &raw mut is_null) };
                (!is_null).then_some(value)
            }
            (literal, _) => {
                let text = literal.flatten().map(|text| encoding::from_utf8(&text));
                let value = datum::input(attribute.atttypid, attribute.atttypmod, text.as_deref());
                text.map(|_| value)
            }
        };
        descriptor.attributes().iter().zip(given).map(value).collect()
    }
}
