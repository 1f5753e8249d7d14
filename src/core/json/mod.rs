//! Writing JSON as bytes, without a serializer in between.

mod digits;
mod escape;
mod members;
mod text;

pub use digits::integer;
pub(crate) use digits::{Repeated, eight_digits, four_digits, two_digits};
pub use escape::{ascii_len, escape, escape_non_ascii, escape_twice, escaped_len, unescape_non_ascii};
pub(crate) use escape::{enclose_short, first_special};
pub use members::{Members, members};
pub use text::string_len;
pub use text::{compact, compact_without_null_members, is_object, is_valid};

pub fn string(out: &mut Vec<u8>, text: &str) {
    out.push(b'"');
    escape(out, text.as_bytes());
    out.push(b'"');
}

pub fn key(out: &mut Vec<u8>, name: &str) {
    string(out, name);
    out.push(b':');
}

/// What `write` writes, for the fragments that are rendered once.
pub fn rendered(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}

pub fn quoted(text: &str) -> String {
    rendered(|out| string(out, text))
}

#[inline]
pub fn null(out: &mut Vec<u8>) {
    out.extend_from_slice(b"null");
}

#[inline]
pub fn boolean(out: &mut Vec<u8>, value: bool) {
    if value { out.extend_from_slice(b"true") } else { out.extend_from_slice(b"false") }
}

/// The shortest digits that read back as the same float. JSON has no NaN or infinity, so they are strings.
#[inline]
pub fn float<F: zmij::Float + Into<f64> + Copy>(out: &mut Vec<u8>, value: F) {
    let wide: f64 = value.into();
    if wide.is_finite() {
        out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
    } else if wide.is_nan() {
        out.extend_from_slice(b"\"NaN\"");
    } else if wide > 0.0 {
        out.extend_from_slice(b"\"Infinity\"");
    } else {
        out.extend_from_slice(b"\"-Infinity\"");
    }
}

/// Splits text at each line feed, which no compact JSON has inside.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// Ends a list in which every item was followed by a comma.
#[inline]
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    match out.last_mut() {
        Some(last) if *last == b',' => *last = bracket,
        _ => out.push(bracket),
    }
}

/// Appends the first `len` bytes. Copying all and cutting back compiles to moves, not a call to memcpy.
#[inline(always)]
pub(crate) fn prefix<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// Appends a pattern to be filled in where it lies, which spares a copy from the stack.
#[inline(always)]
pub(crate) fn fill<const N: usize>(out: &mut Vec<u8>, pattern: &[u8; N], fill: impl FnOnce(&mut [u8; N])) {
    out.extend_from_slice(pattern);
    if let Some(place) = out.last_chunk_mut() {
        fill(place);
    }
}
