//! Rust values as SQL parameters and results, and SQL values as Rust ones. Reading checks the type.

use std::ffi::CString;
use std::time::Duration;

use pgrx::pg_sys::{self, Datum, Oid};
use wal2cdc_core::MICROS_FROM_1970_TO_2000;
use wal2cdc_core::datum::Form;
use wal2cdc_core::datum::array::Array;
use wal2cdc_core::model::Storage;

use super::datum::{self, new_varlena};
pub use super::datum::{FromSql, TypedDatum};
use super::nodes::StoredExpression;
use super::{encoding, memory};

/// A position in the WAL.
#[derive(Clone, Copy, Default)]
pub struct Lsn(pub u64);

/// A `timestamptz`, in microseconds since 2000.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

/// An `interval`, as it is stored.
#[derive(Clone, Copy)]
pub struct Interval([u8; 16]);

/// Text that is known to be JSON, in the database's encoding.
pub struct Json<'a>(pub &'a [u8]);

pub struct Uuid(pub [u8; 16]);

impl Timestamp {
    pub const MIN: Self = Self(i64::MIN);

    pub fn now() -> Self {
        // SAFETY: it only reads the clock.
        Self(unsafe { pg_sys::GetCurrentTimestamp() })
    }

    pub fn from_unix_micros(micros: i64) -> Self {
        Self(micros.saturating_sub(MICROS_FROM_1970_TO_2000))
    }

    /// The time that has passed, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).cast_unsigned())
    }
}

/// A Rust value that has an SQL type.
///
/// # Safety
/// Each datum must be a value of the type `TYPE`.
pub unsafe trait ToSql {
    const TYPE: Oid;

    /// A datum that lives as long as the current memory context. `None` for a null.
    fn to_datum(&self) -> Option<Datum>;

    /// A datum that may also point into `self`.
    fn as_datum(&self) -> Option<Datum> {
        self.to_datum()
    }
}

macro_rules! to_sql {
    ($($rust:ty => $sql:ident, |$value:ident| $datum:expr;)*) => {$(
        // SAFETY: each conversion below makes a value of the type that stands beside it.
        unsafe impl ToSql for $rust {
            const TYPE: Oid = pg_sys::$sql;

            fn to_datum(&self) -> Option<Datum> {
                let $value = self;
                Some($datum)
            }
        }
    )*};
}

to_sql! {
    bool => BOOLOID, |value| (*value).into();
    i64 => INT8OID, |value| (*value).into();
    u32 => OIDOID, |value| (*value).into();
    Lsn => PG_LSNOID, |value| value.0.into();
    Timestamp => TIMESTAMPTZOID, |value| value.0.into();
    Interval => INTERVALOID, |value| memory::copy([&value.0]).into();
    &str => TEXTOID, |value| new_varlena(encoding::from_utf8(value).to_bytes());
    String => TEXTOID, |value| new_varlena(encoding::from_utf8(value).to_bytes());
    &[u8] => BYTEAOID, |value| new_varlena(value);
    Json<'_> => JSONOID, |value| new_varlena(value.0);
    serde_json::Value => JSONBOID, |value| {
        datum::input(pg_sys::JSONBOID, -1, Some(&encoding::from_utf8(&value.to_string())))
    };
}

// SAFETY: a null is a value of any type.
unsafe impl<T: ToSql> ToSql for Option<T> {
    const TYPE: Oid = T::TYPE;

    fn to_datum(&self) -> Option<Datum> {
        self.as_ref()?.to_datum()
    }

    fn as_datum(&self) -> Option<Datum> {
        self.as_ref()?.as_datum()
    }
}

/// A query's parameter: a value, or a vector of them as an array.
///
/// # Safety
/// The datum must be a value of the type beside it, and live as long as `self` and the current memory context do.
pub unsafe trait Parameter {
    fn bind(&self) -> (Oid, Option<Datum>);
}

// SAFETY: `ToSql` promises the same.
unsafe impl<T: ToSql> Parameter for T {
    fn bind(&self) -> (Oid, Option<Datum>) {
        (T::TYPE, self.as_datum())
    }
}

// SAFETY: it makes an array of the elements' type.
unsafe impl<T: ToSql> Parameter for Vec<T> {
    fn bind(&self) -> (Oid, Option<Datum>) {
        let (mut values, mut nulls): (Vec<_>, Vec<_>) = self
            .iter()
            .map(T::as_datum)
            .map(|datum| (datum.unwrap_or(Datum::null()), datum.is_none()))
            .unzip();
        let (mut len, mut by_value, mut align) = (0, false, 0);
        // SAFETY: it only reads the catalogs.
        unsafe { pg_sys::get_typlenbyvalalign(T::TYPE, &raw mut len, &raw mut by_value, &raw mut align) };
        let (count, first) = (&mut (values.len() as i32), &mut 1);
        let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
        // SAFETY: there are that many datums of the element type, and the server copies them.
        let array = unsafe {
            pg_sys::construct_md_array(values, nulls, 1, count, first, T::TYPE, len.into(), by_value, align)
        };
        // SAFETY: it only reads the catalogs.
        (unsafe { pg_sys::get_array_type(T::TYPE) }, Some(array.into()))
    }
}

macro_rules! from_sql {
    ($($rust:ty, |$value:ident| $read:expr;)*) => {$(
        impl FromSql for $rust {
            fn read($value: TypedDatum) -> Option<Self> {
                $read
            }
        }
    )*};
}

from_sql! {
    bool, |value| word(value, &[pg_sys::BOOLOID]).map(|word| word as u8 != 0);
    i16, |value| word(value, &[pg_sys::INT2OID]).map(|word| word as i16);
    i64, |value| word(value, &[pg_sys::INT8OID]).or(word(value, &[pg_sys::INT4OID]).map(|word| (word as i32).into()));
    u32, |value| word(value, &[pg_sys::OIDOID, pg_sys::REGCLASSOID, pg_sys::XIDOID]).map(|word| word as u32);
    Lsn, |value| word(value, &[pg_sys::PG_LSNOID]).map(|word| Lsn(word as u64));
    Timestamp, |value| word(value, &[pg_sys::TIMESTAMPTZOID]).map(Timestamp);
    Interval, |value| sixteen_bytes(value, pg_sys::INTERVALOID).map(Interval);
    Uuid, |value| sixteen_bytes(value, pg_sys::UUIDOID).map(Uuid);
    String, |value| text(value).or_else(|| jsonb_text(value));
    Vec<u8>, |value| value.with_contents(&[pg_sys::BYTEAOID, pg_sys::TEXTOID], <[u8]>::to_vec);
    Vec<i16>, |value| value.with_contents(&[pg_sys::INT2VECTOROID], numbers)?;
    Vec<Option<String>>, |value| value.with_contents(&[pg_sys::TEXTARRAYOID], texts)?;
    StoredExpression, |value| stored_expression(value);
}

fn word(value: TypedDatum, types: &[Oid]) -> Option<i64> {
    value.of_type(types).map(|datum| datum.value() as i64)
}

fn sixteen_bytes(value: TypedDatum, wanted: Oid) -> Option<[u8; 16]> {
    let datum = value.of_type(&[wanted]).and(value.of_type(&[pg_sys::INTERVALOID, pg_sys::UUIDOID]))?;
    // SAFETY: both types have that length.
    Some(unsafe { *datum.cast_mut_ptr() })
}

fn text(value: TypedDatum) -> Option<String> {
    value.with_contents(&[pg_sys::TEXTOID, pg_sys::JSONOID], encoding::to_string)
}

fn jsonb_text(value: TypedDatum) -> Option<String> {
    let jsonb = value.of_type(&[pg_sys::JSONBOID])?;
    // SAFETY: the function is jsonb's, and its text is copied at once.
    Some(encoding::to_string(unsafe { datum::output(pg_sys::F_JSONB_OUT, jsonb) }))
}

fn stored_expression(value: TypedDatum) -> Option<StoredExpression> {
    let text = value.with_contents(&[pg_sys::PG_NODE_TREEOID], |text| CString::new(text))?.ok()?;
    // SAFETY: the type has no input function, so only the server can make a value of it.
    Some(unsafe { StoredExpression::new(&text) })
}

/// An array's elements, each without a varlena header. `None` if it is malformed.
pub(super) fn elements(contents: &[u8], storage: Storage) -> Option<Vec<Option<&[u8]>>> {
    let mut array = Array::read(contents).ok()?;
    let element = |_| {
        let span = array.next(storage).ok()?;
        Some((span.form == Form::Plain).then(|| span.of(array.data)))
    };
    (0..Array::read(contents).ok()?.count().ok()?).map(element).collect()
}

fn numbers(contents: &[u8]) -> Option<Vec<i16>> {
    let number = |bytes: Option<&[u8]>| Some(i16::from_le_bytes(bytes?.try_into().ok()?));
    elements(contents, Storage { length: Some(2), align: 2 })?.into_iter().map(number).collect()
}

fn texts(contents: &[u8]) -> Option<Vec<Option<String>>> {
    let texts = elements(contents, Storage { length: None, align: 4 })?;
    Some(texts.into_iter().map(|text| text.map(encoding::to_string)).collect())
}
