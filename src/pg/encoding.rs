//! Text between the database's encoding and UTF-8. The way to UTF-8 never raises an error over a character.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid, pg_enc};
use wal2cdc_core::host::Encoding;

use super::{backend, memory};

const CHUNK_BYTES: usize = 16 << 10;
const UTF8: i32 = pg_enc::PG_UTF8 as i32;

thread_local! {
    /// Looked up once, since a walsender decodes some messages outside any transaction.
    static CONVERSION: Cell<*mut pg_sys::FmgrInfo> = const { Cell::new(null_mut()) };
}

pub(super) fn database_encoding() -> i32 {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::GetDatabaseEncoding() }
}

pub fn of_database() -> Encoding {
    match database_encoding() as pg_enc::Type {
        pg_enc::PG_UTF8 => Encoding::Utf8,
        // PostgreSQL has no conversion from either.
        pg_enc::PG_SQL_ASCII | pg_enc::PG_MULE_INTERNAL => Encoding::Unchecked,
        _ => Encoding::Other,
    }
}

/// The function that converts to UTF-8. The first call in a process needs a transaction.
pub(super) fn conversion() -> *mut pg_sys::FmgrInfo {
    if CONVERSION.get().is_null() {
        backend::require_transaction();
        // SAFETY: it only reads the catalogs.
        let function = unsafe { pg_sys::FindDefaultConversionProc(database_encoding(), UTF8) };
        let info = Box::leak(Box::default());
        // SAFETY: the info and the memory context last as the process does.
        unsafe { pg_sys::fmgr_info_cxt(function, info, memory::top()) };
        CONVERSION.set(info);
    }
    CONVERSION.get()
}

/// Converts to UTF-8. True if a character had no equivalent and became U+FFFD.
pub fn convert(mut text: &[u8]) -> (Vec<u8>, bool) {
    if of_database() != Encoding::Other {
        let utf8 = String::from_utf8_lossy(text).into_owned().into_bytes();
        let lossy = utf8 != text;
        return (utf8, lossy);
    }
    let (source, function) = (database_encoding(), conversion());
    let (mut utf8, mut lossy) = (Vec::with_capacity(text.len()), false);
    let mut converted = vec![0u8; text.len().min(CHUNK_BYTES) * pg_sys::MAX_CONVERSION_GROWTH as usize + 1];
    while !text.is_empty() {
        let chunk = &text[..text.len().min(CHUNK_BYTES)];
        let (from, to) = (Datum::from(source), Datum::from(UTF8));
        let (input, output) = (Datum::from(chunk.as_ptr()), Datum::from(converted.as_mut_ptr()));
        let (len, may_stop) = (Datum::from(chunk.len()), Datum::from(true));
        // SAFETY: conversions read `len` bytes, and write a C string that fits `converted`. With the last argument
        // they stop at a bad or cut character and return how far they got.
        let used = unsafe {
            pg_sys::FunctionCall6Coll(function, Oid::INVALID, from, to, input, output, len, may_stop)
        };
        let mut used = used.value() as u32 as usize;
        if used > 0 {
            utf8.extend_from_slice(CStr::from_bytes_until_nul(&converted).unwrap_or_default().to_bytes());
        } else {
            let (start, len) = (chunk.as_ptr().cast(), chunk.len() as i32);
            // SAFETY: it reads no more than the given length.
            used = unsafe { pg_sys::pg_encoding_verifymbchar(source, start, len) }.max(1) as usize;
            lossy = true;
            utf8.extend_from_slice("\u{fffd}".as_bytes());
        }
        text = text.get(used..).unwrap_or_default();
    }
    (utf8, lossy)
}

/// Converts to the database's encoding. A character that the database lacks is an error.
pub(super) fn from_utf8(text: &str) -> CString {
    let text = c_string(text);
    // SAFETY: it reads no more than the given length.
    let local = unsafe { pg_sys::pg_any_to_server(text.as_ptr(), text.count_bytes() as i32, UTF8) };
    // SAFETY: it has given its argument back, or a new C string.
    if local.cast_const() == text.as_ptr() { text } else { unsafe { CStr::from_ptr(local) }.into() }
}

/// Adds the terminator. Text with a zero byte becomes empty.
pub(super) fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

/// Converts a name, an option or a prefix to UTF-8.
pub fn to_string(text: &[u8]) -> String {
    if text.is_ascii() || of_database() != Encoding::Other {
        return String::from_utf8_lossy(text).into_owned();
    }
    String::from_utf8_lossy(&convert(text).0).into_owned()
}

/// A C string without its terminator.
///
/// # Safety
/// `text` must be null, which gives no bytes, or a C string that stays as it is for `'a`.
#[inline]
pub(super) unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Converts a C string to UTF-8.
///
/// # Safety
/// `text` must be null, which gives an empty string, or a C string.
pub(super) unsafe fn string_at(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    to_string(unsafe { c_bytes(text) })
}

/// The text in a fixed array, up to its first zero byte.
pub(super) fn array_bytes(array: &[c_char]) -> &[u8] {
    let len = array.iter().position(|byte| *byte == 0).unwrap_or(array.len());
    // SAFETY: the array has that many bytes.
    unsafe { memory::slice(array.as_ptr().cast(), len) }
}

pub(super) fn name_bytes(name: &pg_sys::NameData) -> &[u8] {
    array_bytes(&name.data)
}

/// Converts a value of the type `name` to UTF-8.
pub(super) fn name(name: &pg_sys::NameData) -> String {
    to_string(name_bytes(name))
}

/// Makes a value of the type `name`, which cuts long text short.
pub(super) fn to_name(text: &[u8]) -> pg_sys::NameData {
    let mut name = pg_sys::NameData::default();
    let room = name.data.len() - 1;
    name.data[..room].iter_mut().zip(text).for_each(|(to, byte)| *to = *byte as c_char);
    name
}
