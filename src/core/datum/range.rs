//! Ranges and multiranges: for each range, its flags and the bounds that are finite.

use super::{Form, Span, align_up, next_value, slice, u32_at};
use crate::error::Fault;
use crate::model::Storage;

/// Alignment inside a value counts its varlena header, which the value here lacks.
const VARLENA_HEADER: usize = 4;
const AFTER_TYPE_OID: usize = 4;

const EMPTY: u8 = 0x01;
const LOWER_INCLUSIVE: u8 = 0x02;
const UPPER_INCLUSIVE: u8 = 0x04;
const LOWER_INFINITE: u8 = 0x08;
const UPPER_INFINITE: u8 = 0x10;

pub struct Range {
    pub is_empty: bool,
    /// The lower bound and the upper, as spans of [`Ranges::data`]. An infinite one is null.
    pub bounds: [Span; 2],
    pub inclusive: [bool; 2],
}

/// Walks the ranges of a multirange, or the one of a range.
pub struct Ranges<'a> {
    pub data: &'a [u8],
    flags: std::slice::Iter<'a, u8>,
    storage: Storage,
    offset: usize,
}

impl<'a> Ranges<'a> {
    /// A range is its type's oid, the bounds, and a byte of flags.
    pub fn of_range(value: &'a [u8], storage: Storage) -> Result<Self, Fault> {
        let flags_at = value.len().saturating_sub(1);
        let data = slice(value, AFTER_TYPE_OID, flags_at)?;
        Ok(Self { data, flags: value[flags_at..].iter(), storage, offset: 0 })
    }

    /// A multirange is its type's oid, a count, an index of all ranges but the first, their flags, and their bounds.
    pub fn of_multirange(value: &'a [u8], storage: Storage) -> Result<Self, Fault> {
        let count = u32_at(value, AFTER_TYPE_OID)? as usize;
        let flags_at = AFTER_TYPE_OID + 4 + 4 * count.saturating_sub(1);
        let flags = slice(value, flags_at, flags_at + count)?.iter();
        let data_at = align_up(flags_at + count + VARLENA_HEADER, storage.align) - VARLENA_HEADER;
        Ok(Self { data: value.get(data_at..).unwrap_or_default(), flags, storage, offset: 0 })
    }

    pub fn next(&mut self) -> Result<Option<Range>, Fault> {
        let Some(&flags) = self.flags.next() else { return Ok(None) };
        self.offset = align_up(self.offset, self.storage.align);
        let mut bounds = [Span::empty(Form::Null); 2];
        for (bound, infinite) in bounds.iter_mut().zip([LOWER_INFINITE, UPPER_INFINITE]) {
            if flags & (EMPTY | infinite) == 0 {
                *bound = next_value(self.data, self.offset, self.storage)?;
                self.offset = bound.end as usize;
            }
        }
        let inclusive = [LOWER_INCLUSIVE, UPPER_INCLUSIVE].map(|flag| flags & flag != 0);
        Ok(Some(Range { is_empty: flags & EMPTY != 0, bounds, inclusive }))
    }
}
