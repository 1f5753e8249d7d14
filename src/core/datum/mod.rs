//! PostgreSQL's storage formats, read from byte slices. Every access is bounds-checked, so damaged
//! data gives [`Fault::Malformed`] and never a read outside the tuple.

pub mod array;
pub(crate) mod jsonb;
pub(crate) mod numeric;
pub mod pglz;
pub(crate) mod range;
#[cfg(test)]
mod tests;
pub mod tuple;
mod version;

use crate::error::Fault;
use crate::model::Storage;

#[inline(always)]
pub fn bytes_at<const N: usize>(data: &[u8], at: usize) -> Result<[u8; N], Fault> {
    data.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Fault::Malformed)
}

macro_rules! readers {
    ($($name:ident: $number:ty),*) => {$(
        #[inline(always)]
        pub fn $name(data: &[u8], at: usize) -> Result<$number, Fault> {
            bytes_at(data, at).map(<$number>::from_le_bytes)
        }
    )*};
}
readers!(u8_at: u8, i16_at: i16, u16_at: u16, i32_at: i32, u32_at: u32, i64_at: i64, f32_at: f32, f64_at: f64);

#[inline(always)]
pub fn slice(data: &[u8], start: usize, end: usize) -> Result<&[u8], Fault> {
    data.get(start..end).ok_or(Fault::Malformed)
}

/// What stands in a tuple's place for one attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The value itself, without a varlena header.
    Plain,
    /// Compressed, or held elsewhere in memory; with its header.
    Packed,
    Null,
    /// A pointer into the TOAST table. By the time a change is decoded, its rows may be gone.
    Toasted,
    /// The tuple is older than the attribute.
    Missing,
    /// Left out to make the event fit, or because it is older than its type.
    Oversize,
    /// The same, for a value that an update left alone.
    OversizeUnchanged,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub form: Form,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub const fn empty(form: Form) -> Self {
        Self { form, start: 0, end: 0 }
    }

    #[inline(always)]
    pub fn of(self, data: &[u8]) -> &[u8] {
        data.get(self.start as usize..self.end as usize).unwrap_or_default()
    }
}

#[inline(always)]
fn align_up(offset: usize, align: u8) -> usize {
    let mask = usize::from(align) - 1;
    (offset + mask) & !mask
}

/// The value that starts at `offset` or after its padding. `data` starts at an aligned address of the original.
#[inline(always)]
pub fn next_value(data: &[u8], offset: usize, storage: Storage) -> Result<Span, Fault> {
    let (form, start, end) = match storage.length {
        Some(length) => {
            let start = align_up(offset, storage.align);
            (Form::Plain, start, start + usize::from(length))
        }
        // Padding is zero and a one-byte header never is, which tells them apart.
        None => {
            varlena(data, if u8_at(data, offset)? == 0 { align_up(offset, storage.align) } else { offset })?
        }
    };
    if start > end || end > data.len() {
        return Err(Fault::Malformed);
    }
    Ok(Span { form, start: start as u32, end: end as u32 })
}

#[inline(always)]
fn varlena(data: &[u8], at: usize) -> Result<(Form, usize, usize), Fault> {
    const EXTERNAL: u8 = 1;
    const TAG_INDIRECT: u8 = 1;
    const TAG_ON_DISK: u8 = 18;
    let first = u8_at(data, at)?;
    if first == EXTERNAL {
        return match u8_at(data, at + 1)? {
            TAG_INDIRECT => Ok((Form::Packed, at, at + 2 + size_of::<usize>())),
            TAG_ON_DISK => Ok((Form::Toasted, at, at + 2 + 16)),
            _ => Err(Fault::Malformed),
        };
    }
    if first & 1 == 1 {
        return Ok((Form::Plain, at + 1, at + usize::from(first >> 1)));
    }
    let end = at + (u32_at(data, at)? >> 2) as usize;
    Ok(if first & 2 == 0 { (Form::Plain, at + 4, end) } else { (Form::Packed, at, end) })
}

/// Whether the bitmap, in which a set bit means a value, marks item `index` as null.
#[inline(always)]
fn is_null(bitmap: Option<&[u8]>, index: usize) -> bool {
    bitmap.is_some_and(|bits| bits.get(index / 8).is_none_or(|byte| byte >> (index % 8) & 1 == 0))
}
