//! `jsonb` containers: a header, one entry for each key and value, then their bytes.

use super::{Form, align_up, next_value, slice, u32_at};
use crate::error::Fault;
use crate::model::Storage;

const COUNT_OR_LENGTH: u32 = 0x0fff_ffff;
const HEADER_SCALAR: u32 = 0x1000_0000;
const HEADER_OBJECT: u32 = 0x2000_0000;
/// The entry holds the offset of its end instead of its length.
const ENTRY_HAS_OFFSET: u32 = 0x8000_0000;

pub enum Item<'a> {
    String(&'a [u8]),
    Number(&'a [u8]),
    Bool(bool),
    Null,
    Container(Container),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContainerKind {
    Object,
    Array,
    /// A document that is one bare value, stored as an array of one.
    Scalar,
}

/// A cursor over entries and the bytes that they describe.
#[derive(Clone, Copy)]
struct Entries {
    entry_at: usize,
    offset: usize,
}

impl Entries {
    /// The entry, and its start and end among the container's bytes.
    #[inline(always)]
    fn advance(&mut self, document: &[u8]) -> Result<(u32, usize, usize), Fault> {
        let entry = u32_at(document, self.entry_at)?;
        let (start, field) = (self.offset, (entry & COUNT_OR_LENGTH) as usize);
        self.entry_at += 4;
        self.offset = if entry & ENTRY_HAS_OFFSET == 0 { start + field } else { field };
        Ok((entry, start, self.offset))
    }
}

/// A cursor over one container. It holds offsets only, so that a stack of them can outlive the document.
#[derive(Clone, Copy)]
pub struct Container {
    pub kind: ContainerKind,
    pub remaining: usize,
    data_at: usize,
    keys: Entries,
    values: Entries,
}

impl Container {
    #[inline(always)]
    pub fn open(document: &[u8], at: usize) -> Result<Self, Fault> {
        let header = u32_at(document, at)?;
        let count = (header & COUNT_OR_LENGTH) as usize;
        let keys = Entries { entry_at: at + 4, offset: 0 };
        let mut values = keys;
        let kind = if header & HEADER_OBJECT != 0 {
            // All keys come before the first value.
            for _ in 0..count {
                values.advance(document)?;
            }
            ContainerKind::Object
        } else if header & HEADER_SCALAR != 0 {
            if count != 1 {
                return Err(Fault::Malformed);
            }
            ContainerKind::Scalar
        } else {
            ContainerKind::Array
        };
        Ok(Self { kind, remaining: count, data_at: values.entry_at + 4 * count, keys, values })
    }

    #[inline(always)]
    pub fn next_key<'a>(&mut self, document: &'a [u8]) -> Result<&'a [u8], Fault> {
        let (_, start, end) = self.keys.advance(document)?;
        slice(document, self.data_at + start, self.data_at + end)
    }

    #[inline(always)]
    pub fn next_item<'a>(&mut self, document: &'a [u8]) -> Result<Item<'a>, Fault> {
        let (entry, start, end) = self.values.advance(document)?;
        self.remaining -= 1;
        let aligned = self.data_at + align_up(start, 4);
        Ok(match entry >> 28 & 7 {
            0 => Item::String(slice(document, self.data_at + start, self.data_at + end)?),
            1 => {
                let span = next_value(document, aligned, Storage { length: None, align: 1 })?;
                if span.form != Form::Plain {
                    return Err(Fault::Malformed);
                }
                Item::Number(span.of(document))
            }
            2 => Item::Bool(false),
            3 => Item::Bool(true),
            4 => Item::Null,
            5 => Item::Container(Self::open(document, aligned)?),
            _ => return Err(Fault::Malformed),
        })
    }
}
