//! Heap tuples and composite values, which share one layout.

use super::{Form, Span, is_null, next_value, slice, u8_at, u16_at};
use crate::error::Fault;
use crate::model::Storage;

/// A composite value is a tuple whose first four bytes serve as its varlena header.
const VARLENA_HEADER: usize = 4;
const ATTRIBUTE_COUNT_AT: usize = 18 - VARLENA_HEADER;
const INFOMASK_AT: usize = 20 - VARLENA_HEADER;
const DATA_OFFSET_AT: usize = 22 - VARLENA_HEADER;
const BITMAP_AT: usize = 23 - VARLENA_HEADER;

/// Walks a tuple's attributes in storage order.
pub struct Tuple<'a> {
    pub data: &'a [u8],
    bitmap: Option<&'a [u8]>,
    stored: usize,
    index: usize,
    offset: usize,
}

impl<'a> Tuple<'a> {
    /// Opens a heap tuple with its header.
    pub fn heap(tuple: &'a [u8]) -> Result<Self, Fault> {
        Self::composite(slice(tuple, VARLENA_HEADER, tuple.len())?)
    }

    pub fn composite(value: &'a [u8]) -> Result<Self, Fault> {
        let data_at = usize::from(u8_at(value, DATA_OFFSET_AT)?).saturating_sub(VARLENA_HEADER);
        let has_nulls = u16_at(value, INFOMASK_AT)? & 1 == 1;
        Ok(Self {
            data: slice(value, data_at, value.len())?,
            bitmap: if has_nulls { Some(slice(value, BITMAP_AT, data_at)?) } else { None },
            stored: usize::from(u16_at(value, ATTRIBUTE_COUNT_AT)? & 0x07ff),
            index: 0,
            offset: 0,
        })
    }

    /// How many attributes it was made with.
    pub fn stored(&self) -> usize {
        self.stored
    }

    /// Finds every attribute, and returns the data that the spans are of.
    pub fn locate(mut self, layout: &[Storage], spans: &mut [Span]) -> Result<&'a [u8], Fault> {
        let places = spans.iter_mut().zip(layout);
        if self.bitmap.is_none() && self.stored >= layout.len() {
            // The usual tuple has them all, and needs no test for each.
            for (span, storage) in places {
                *span = next_value(self.data, self.offset, *storage)?;
                self.offset = span.end as usize;
            }
        } else {
            for (span, storage) in places {
                *span = self.next(*storage)?;
            }
        }
        Ok(self.data)
    }

    /// The next attribute, as a span of [`Tuple::data`].
    #[inline(always)]
    pub fn next(&mut self, storage: Storage) -> Result<Span, Fault> {
        let index = self.index;
        self.index += 1;
        if index >= self.stored {
            return Ok(Span::empty(Form::Missing));
        }
        if is_null(self.bitmap, index) {
            return Ok(Span::empty(Form::Null));
        }
        let span = next_value(self.data, self.offset, storage)?;
        self.offset = span.end as usize;
        Ok(span)
    }
}
