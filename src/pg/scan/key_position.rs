//! A place in an index as bytes that can be stored: its key's values, in the format of the server's `datumSerialize`.
//!
//! Each value has a length of four bytes. That is -2 for a null, and -1 before a whole datum that is passed by value.

use pgrx::pg_sys::{self, Datum, FormData_pg_attribute};

use crate::pg::memory;

const NULL: i32 = -2;
const BY_VALUE: i32 = -1;

/// Adds a key column's value.
///
/// # Safety
/// `value` must be a live value of the column's type, whose TOAST rows a snapshot or a lock protects.
pub(super) unsafe fn write(out: &mut Vec<u8>, value: Option<Datum>, column: &FormData_pg_attribute) {
    let Some(value) = value else { return out.extend(NULL.to_le_bytes()) };
    if column.attbyval {
        return out.extend(BY_VALUE.to_le_bytes().into_iter().chain(value.value().to_le_bytes()));
    }
    let (start, len) = match usize::try_from(column.attlen) {
        Ok(len) => (value.cast_mut_ptr::<u8>(), len),
        Err(_) => {
            // SAFETY: the caller's promise. A value that is not external comes back as it is.
            let inline = unsafe { pg_sys::detoast_external_attr(value.cast_mut_ptr()) };
            // SAFETY: it is a varlena.
            (inline.cast(), unsafe { pgrx::varsize_any(inline) })
        }
    };
    out.extend((len as i32).to_le_bytes());
    // SAFETY: the value has that length.
    out.extend_from_slice(unsafe { memory::slice(start, len) });
}

/// Takes a key column's value off the front, as a copy in the current memory context. `None` unless it is framed as the
/// column's values are.
pub(super) fn read(rest: &mut &[u8], column: &FormData_pg_attribute) -> Option<Option<Datum>> {
    let len = i32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
    if len == NULL {
        return Some(None);
    }
    if column.attbyval {
        let word = rest.split_off(..size_of::<usize>()).filter(|_| len == BY_VALUE)?;
        return Some(Some(usize::from_le_bytes(word.try_into().ok()?).into()));
    }
    let value = rest.split_off(..usize::try_from(len).ok()?)?;
    let stated = match *value {
        _ if column.attlen > 0 => column.attlen as usize,
        [first, ..] if first & 1 == 1 => usize::from(first >> 1),
        // A compressed value has its raw length too.
        [a, b, c, d, ref more @ ..] if a & 2 == 0 || more.len() >= 4 => {
            u32::from_le_bytes([a, b, c, d]) as usize >> 2
        }
        _ => return None,
    };
    (stated == value.len()).then(|| Some(memory::copy([value]).into()))
}
