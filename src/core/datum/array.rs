//! Arrays: dimensions, a null bitmap and the elements in row order.

use super::{Form, Span, align_up, i32_at, is_null, next_value, slice, u32_at};
use crate::error::Fault;
use crate::model::Storage;

pub const MAX_DIMENSIONS: usize = 6;
/// Offsets inside an array count its varlena header, which the value here lacks.
const VARLENA_HEADER: usize = 4;
const LENGTHS_AT: usize = 12;

pub struct Array<'a> {
    pub data: &'a [u8],
    lengths: [u32; MAX_DIMENSIONS],
    dimensions: usize,
    bitmap: Option<&'a [u8]>,
    index: usize,
    offset: usize,
}

impl<'a> Array<'a> {
    pub fn read(value: &'a [u8]) -> Result<Self, Fault> {
        let dimensions = u32_at(value, 0)? as usize;
        let mut lengths = [0; MAX_DIMENSIONS];
        for (index, length) in lengths.get_mut(..dimensions).ok_or(Fault::Malformed)?.iter_mut().enumerate() {
            *length = u32_at(value, LENGTHS_AT + 4 * index)?;
        }
        let bitmap_at = LENGTHS_AT + 8 * dimensions;
        let (data_at, bitmap) = match u32_at(value, 4)? as usize {
            0 => (align_up(bitmap_at + VARLENA_HEADER, 8) - VARLENA_HEADER, None),
            offset => {
                let data_at = offset.saturating_sub(VARLENA_HEADER);
                (data_at, Some(slice(value, bitmap_at, data_at)?))
            }
        };
        let data = value.get(data_at..).unwrap_or_default();
        Ok(Self { data, lengths, dimensions, bitmap, index: 0, offset: 0 })
    }

    /// The length of each dimension; none for an empty array.
    pub fn lengths(&self) -> &[u32] {
        &self.lengths[..self.dimensions]
    }

    /// The first subscript of each dimension.
    pub fn lower_bounds(value: &[u8]) -> Result<Vec<i32>, Fault> {
        let dimensions = u32_at(value, 0)? as usize;
        (0..dimensions).map(|index| i32_at(value, LENGTHS_AT + 4 * (dimensions + index))).collect()
    }

    /// The number of elements. Each takes at least a bit.
    pub fn count(&self) -> Result<usize, Fault> {
        let most = self.bitmap.map_or(self.data.len(), |bits| 8 * bits.len());
        let times = |count: usize, &length: &u32| count.checked_mul(length as usize);
        let count = self.lengths().iter().try_fold(usize::from(self.dimensions > 0), times);
        count.filter(|&count| count <= most).ok_or(Fault::Malformed)
    }

    pub fn has_nulls(&self) -> bool {
        self.bitmap.is_some()
    }

    /// The next element, as a span of [`Array::data`].
    #[inline]
    pub fn next(&mut self, storage: Storage) -> Result<Span, Fault> {
        self.index += 1;
        if is_null(self.bitmap, self.index - 1) {
            return Ok(Span::empty(Form::Null));
        }
        let span = next_value(self.data, self.offset, storage)?;
        self.offset = align_up(span.end as usize, storage.align);
        Ok(span)
    }
}
