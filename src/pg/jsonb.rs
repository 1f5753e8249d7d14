//! Values of the type `jsonb`.

use std::borrow::Cow;
use std::ffi::c_char;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::{PgSqlErrorCode, PgTryBuilder};
use wal2cdc_core::history::{ParsedEntry, stored_jsonb};
use wal2cdc_core::host::Encoding;
use wal2cdc_core::json;

use super::datum::{self, FromSql, TypedDatum};
use super::value::ToSql;
use super::{encoding, memory};

unsafe extern "C-unwind" {
    fn toast_compress_datum(value: Datum, method: c_char) -> Datum;
}

/// Prepares the encoder's JSON for `jsonb_in`. Outside UTF-8 it has an escape for all that is not ASCII, and each
/// would have to be converted.
fn for_database(text: &str) -> Cow<'_, str> {
    match encoding::of_database() {
        Encoding::Unchecked => json::unescape_non_ascii(text).into(),
        // Few encodings have U+FFFD, which stands for a bad byte in a value that is flagged anyway.
        Encoding::Other if text.contains(r"\ufffd") => {
            text.split(r"\\").map(|part| part.replace(r"\ufffd", "?")).collect::<Vec<_>>().join(r"\\").into()
        }
        _ => text.into(),
    }
}

/// A jsonb value as it is stored, unpacked and with a header of four bytes.
#[derive(Clone)]
pub struct Jsonb(Vec<u8>);

impl Jsonb {
    /// Parses the encoder's JSON. What jsonb cannot hold is an error.
    pub fn parse(text: &str) -> Self {
        let datum = datum::input(pg_sys::JSONBOID, -1, Some(&encoding::c_string(&*for_database(text))));
        // SAFETY: the input function has just made it.
        unsafe { TypedDatum::new(datum, pg_sys::JSONBOID) }.read()
    }

    /// Like [`Jsonb::parse`], with `None` for valid JSON that jsonb cannot hold: `\u0000`, a vast exponent, too deep,
    /// too large.
    pub fn try_parse(text: &str) -> Option<Self> {
        use PgSqlErrorCode::*;
        if let Some(stored) = stored_jsonb(text) {
            return Some(Self(stored));
        }
        // Parsing holds nothing but memory, so no subtransaction is needed to recover.
        PgTryBuilder::new(|| Some(Self::parse(text)))
            .catch_others(|error| match &error {
                CaughtError::PostgresError(report)
                    if matches!(
                        report.sql_error_code(),
                        ERRCODE_INVALID_TEXT_REPRESENTATION
                            | ERRCODE_UNTRANSLATABLE_CHARACTER
                            | ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE
                            | ERRCODE_FEATURE_NOT_SUPPORTED
                            | ERRCODE_SYNTAX_ERROR
                            | ERRCODE_PROGRAM_LIMIT_EXCEEDED
                            | ERRCODE_STATEMENT_TOO_COMPLEX
                    ) =>
                {
                    None
                }
                _ => error.rethrow(),
            })
            .execute()
    }

    /// The documents of an entry that the decoder has parsed.
    pub fn of_entry(entry: &ParsedEntry) -> [Option<Self>; 6] {
        entry.documents.map(|contents| contents.map(Self::with_header))
    }

    fn with_header(contents: &[u8]) -> Self {
        let header = ((pg_sys::VARHDRSZ + contents.len()) as u32) << 2;
        Self([&header.to_le_bytes(), contents].concat())
    }

    /// Parses text that may have any character. Outside UTF-8 the database must have them.
    pub fn from_utf8(text: &str) -> Self {
        Self::parse(&json::rendered(|out| json::escape_non_ascii(out, text.as_bytes())))
    }

    /// The value at an aligned address: its own, or a copy in the current memory context.
    fn as_ptr(&self) -> *mut pg_sys::Jsonb {
        let own = self.0.as_ptr().cast::<pg_sys::Jsonb>().cast_mut();
        if own.is_aligned() { own } else { memory::copy([&self.0]).cast() }
    }

    /// Compares as the operator `=` does: 1.0 equals 1.00.
    pub fn equals(&self, other: &Self) -> bool {
        let (left, right) = (self.as_ptr(), other.as_ptr());
        // SAFETY: both are plain jsonb values, which it only reads.
        0 == unsafe { pg_sys::compareJsonbContainers(&raw mut (*left).root, &raw mut (*right).root) }
    }

    /// Whether an index on a column that is compressed with pglz can store this in `room` bytes.
    pub fn fits(&self, room: usize) -> bool {
        if self.0.len() <= room {
            return true;
        }
        let value = self.as_ptr().into();
        // SAFETY: the value is a plain varlena.
        let compressed = unsafe { pg_guard_ffi_boundary(|| toast_compress_datum(value, b'p' as c_char)) };
        // SAFETY: compression gives a varlena or null.
        !compressed.is_null() && unsafe { pgrx::varsize_any(compressed.cast_mut_ptr()) } <= room
    }

    /// The normalised text, in the database's encoding.
    pub fn text(&self) -> Vec<u8> {
        // SAFETY: the function is jsonb's, and its text is copied at once.
        unsafe { datum::output(pg_sys::F_JSONB_OUT, self.as_ptr().into()) }.to_vec()
    }

    /// The normalised text.
    pub fn to_utf8(&self) -> String {
        encoding::to_string(&self.text())
    }
}

impl FromSql for Jsonb {
    fn read(value: TypedDatum) -> Option<Self> {
        value.with_contents(&[pg_sys::JSONBOID], Self::with_header)
    }
}

// SAFETY: the bytes are the server's own, or come from `stored_jsonb`, which writes the same.
unsafe impl ToSql for Jsonb {
    const TYPE: Oid = pg_sys::JSONBOID;

    fn to_datum(&self) -> Option<Datum> {
        Some(memory::copy([&self.0]).into())
    }

    fn as_datum(&self) -> Option<Datum> {
        Some(self.as_ptr().into())
    }
}
