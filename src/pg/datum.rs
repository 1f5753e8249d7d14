//! Datums that know their type, and the bytes behind them.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{PgSqlErrorCode, varlena};

use super::encoding::{c_bytes, string_at};
use super::memory::{self, slice};

/// The varlena types whose contents are read here.
const VARLENAS: [Oid; 8] = [
    pg_sys::BYTEAOID,
    pg_sys::TEXTOID,
    pg_sys::JSONOID,
    pg_sys::JSONBOID,
    pg_sys::TEXTARRAYOID,
    pg_sys::ANYARRAYOID,
    pg_sys::INT2VECTOROID,
    pg_sys::PG_NODE_TREEOID,
];

/// A value that is not null, of an argument or a row that lives for `'a`.
#[derive(Clone, Copy)]
pub struct TypedDatum<'a> {
    datum: Datum,
    type_oid: Oid,
    owner: PhantomData<&'a ()>,
}

/// A Rust value that can be copied out of a datum.
pub trait FromSql: Sized {
    /// Copies the value out, if it can be read from the datum's type.
    fn read(value: TypedDatum) -> Option<Self>;
}

impl TypedDatum<'_> {
    /// # Safety
    /// `datum` must be a value of that type that lives as long as the result.
    pub(super) unsafe fn new(datum: Datum, type_oid: Oid) -> Self {
        Self { datum, type_oid, owner: PhantomData }
    }

    /// The datum, if it has one of these types.
    pub(super) fn of_type(self, types: &[Oid]) -> Option<Datum> {
        types.contains(&self.type_oid).then_some(self.datum)
    }

    /// Gives `read` the contents of a varlena, if it has one of these types.
    pub(super) fn with_contents<T>(self, types: &[Oid], read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let datum = self.of_type(types).and(self.of_type(&VARLENAS))?;
        // SAFETY: it is a live varlena.
        Some(read(unsafe { varlena_contents(datum) }))
    }

    /// Copies the value out. Raises an error for another type, such as a log table's owner can give a column.
    pub(super) fn read<T: FromSql>(self) -> T {
        T::read(self).unwrap_or_else(|| self.refuse())
    }

    #[cold]
    pub(super) fn refuse(self) -> ! {
        refuse_type("found a value", self.type_oid)
    }
}

#[cold]
pub(super) fn refuse_type(what: &str, type_oid: Oid) -> ! {
    // SAFETY: it takes any oid, and returns a C string.
    let name = unsafe { string_at(pg_sys::format_type_be(type_oid)) };
    pgrx::ereport!(
        ERROR,
        PgSqlErrorCode::ERRCODE_DATATYPE_MISMATCH,
        format!("wal2cdc {what} of the unexpected type {name}")
    );
}

/// A varlena's contents, unpacked and without its header.
///
/// # Safety
/// `datum` must be a varlena. It and the current memory context must live for `'a`.
#[inline]
pub(super) unsafe fn varlena_contents<'a>(datum: Datum) -> &'a [u8] {
    // SAFETY: the caller's promise. A value that is not packed comes back as it is, without a copy.
    unsafe { varlena::varlena_to_byte_slice(pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr())) }
}

/// A new varlena in the current memory context.
pub(super) fn new_varlena(contents: &[u8]) -> Datum {
    let len = pg_sys::VARHDRSZ + contents.len();
    assert!(len < 1 << 30, "a value cannot be larger than 1 GB");
    memory::copy([&((len as u32) << 2).to_le_bytes(), contents]).into()
}

/// A value as the core reads it: without a varlena header.
///
/// # Safety
/// `datum` must be a live value of the attribute's type.
pub(super) unsafe fn contents(datum: Datum, attribute: &pg_sys::FormData_pg_attribute) -> Vec<u8> {
    match usize::try_from(attribute.attlen) {
        Ok(len) if attribute.attbyval => datum.value().to_le_bytes()[..len].to_vec(),
        // SAFETY: the value has its type's length.
        Ok(len) => unsafe { slice(datum.cast_mut_ptr(), len) }.to_vec(),
        // SAFETY: an attribute without a fixed length is a varlena.
        Err(_) => unsafe { varlena_contents(datum) }.to_vec(),
    }
}

/// Calls an output function. The text is in the database's encoding.
///
/// # Safety
/// `datum` must be a live value of the function's type, and the current memory context must live for `'a`.
#[inline]
pub(super) unsafe fn output<'a>(function: u32, datum: Datum) -> &'a [u8] {
    // SAFETY: the caller's promise. An output function returns a C string.
    unsafe { c_bytes(pg_sys::OidOutputFunctionCall(function.into(), datum)) }
}

/// Calls a type's input function, which raises an error for text that is no value. The text is in the database's
/// encoding. A null is passed on too, since a domain checks it.
pub(super) fn input(type_oid: Oid, modifier: i32, text: Option<&std::ffi::CStr>) -> Datum {
    let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: it only reads the catalogs.
    unsafe { pg_sys::getTypeInputInfo(type_oid, &raw mut function, &raw mut parameter) };
    // Some input functions write to their argument.
    let text = text.map_or(std::ptr::null_mut(), |text| memory::copy([text.to_bytes_with_nul()]));
    // SAFETY: an input function takes a C string or null.
    unsafe { pg_sys::OidInputFunctionCall(function, text.cast(), parameter, modifier) }
}
