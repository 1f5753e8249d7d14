//! PostgreSQL's text for composites, and for the arrays and ranges that have them.
//!
//! The server's own function locks the table whose row type it prints. A read would wait there for a migration, which
//! may in turn be waiting for the read. So only the values inside go to their output functions.

use std::borrow::Cow;

use super::Writer;
use crate::datum::array::Array;
use crate::datum::range::Ranges;
use crate::datum::tuple::Tuple;
use crate::datum::{Form, Span};
use crate::error::{Fault, Written};
use crate::model::{CompositeField, ElementType, NestedType, TextOutput};

/// When a value inside another needs quotes, and what is put before a quote or backslash in it.
struct Quoting {
    special: &'static [u8],
    /// Otherwise the character is doubled.
    backslash: bool,
}

const IN_COMPOSITE: Quoting = Quoting { special: b"(),", backslash: false };
const IN_RANGE: Quoting = Quoting { special: b"()[],", backslash: false };
const IN_ARRAY: Quoting = Quoting { special: b"{},", backslash: true };

impl<'a> Writer<'a> {
    /// A value's text form, in the database's encoding.
    pub(super) fn text_of<'v>(&self, output: &TextOutput, value: &'v [u8]) -> Result<Cow<'v, [u8]>, Fault>
    where
        'a: 'v,
    {
        let Some(nesting) = &output.nesting else { return Ok(self.host.text_of(output, value).into()) };
        let mut text = NestedText { w: self, bytes: Vec::new() };
        match &nesting.container {
            NestedType::Composite(members) => text.composite(members, value)?,
            NestedType::Array(element) => text.array(element, value)?,
            NestedType::Range(bound) => text.ranges(bound, Ranges::of_range(value, bound.storage)?)?,
            NestedType::Multirange(bound) => {
                text.put(b"{")?;
                text.ranges(bound, Ranges::of_multirange(value, bound.storage)?)?;
                text.put(b"}")?;
            }
        }
        Ok(text.bytes.into())
    }
}

struct NestedText<'w, 'a> {
    w: &'w Writer<'a>,
    bytes: Vec<u8>,
}

impl NestedText<'_, '_> {
    /// Refuses text that cannot fit the event, even if UTF-8 takes half the bytes.
    fn reserve(&mut self, len: usize) -> Written {
        if (self.bytes.len() + len) / 2 > self.w.room() {
            return Err(Fault::TooBig);
        }
        self.bytes.try_reserve(len).map_err(|_| Fault::OutOfMemory)
    }

    fn put(&mut self, bytes: &[u8]) -> Written {
        self.reserve(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes nothing for a null.
    fn item(&mut self, output: &TextOutput, span: Span, data: &[u8], quoting: &Quoting) -> Written {
        self.w.contents(span, data)?.map_or(Ok(()), |value| self.value(output, value, quoting))
    }

    fn value(&mut self, output: &TextOutput, value: &[u8], quoting: &Quoting) -> Written {
        self.w.host.allow_cancel();
        let text = self.w.text_of(output, value)?;
        let is_escaped = |byte: &u8| matches!(byte, b'"' | b'\\');
        let is_special = |byte: &u8| {
            is_escaped(byte) || matches!(byte, b' ' | b'\t'..=b'\r') || quoting.special.contains(byte)
        };
        if !text.is_empty() && !text.iter().any(is_special) {
            return self.put(&text);
        }
        self.reserve(text.len() + text.iter().filter(|byte| is_escaped(byte)).count() + 2)?;
        self.bytes.push(b'"');
        for byte in text.iter() {
            if is_escaped(byte) {
                self.bytes.push(if quoting.backslash { b'\\' } else { *byte });
            }
            self.bytes.push(*byte);
        }
        self.bytes.push(b'"');
        Ok(())
    }

    fn composite(&mut self, members: &[CompositeField], value: &[u8]) -> Written {
        let (mut tuple, mut separator) = (Tuple::composite(value)?, &b""[..]);
        self.put(b"(")?;
        for member in members {
            let span = tuple.next(member.attribute.storage)?;
            let Some(output) = &member.output else { continue };
            self.put(std::mem::replace(&mut separator, b","))?;
            match (span.form, &member.attribute.missing) {
                (Form::Missing, Some(missing)) => self.value(output, missing, &IN_COMPOSITE)?,
                _ => self.item(output, span, tuple.data, &IN_COMPOSITE)?,
            }
        }
        self.put(b")")
    }

    /// The elements are composites, arrays or ranges, so none has the text NULL, which would need quotes.
    fn array(&mut self, element: &ElementType, value: &[u8]) -> Written {
        let mut array = Array::read(value)?;
        let lower_bounds = Array::lower_bounds(value)?;
        if lower_bounds.iter().any(|&lower| lower != 1) {
            for (&lower, &length) in lower_bounds.iter().zip(array.lengths()) {
                self.put(format!("[{lower}:{}]", i64::from(lower) + i64::from(length) - 1).as_bytes())?;
            }
            self.put(b"=")?;
        }
        self.dimension(element, &mut array, 0)
    }

    fn dimension(&mut self, element: &ElementType, array: &mut Array, dimension: usize) -> Written {
        self.put(b"{")?;
        for index in 0..array.lengths().get(dimension).copied().unwrap_or(0) {
            self.put(if index == 0 { b"" } else { b"," })?;
            if dimension + 1 < array.lengths().len() {
                self.dimension(element, array, dimension + 1)?;
                continue;
            }
            match array.next(element.storage)? {
                Span { form: Form::Null, .. } => self.put(b"NULL")?,
                span => self.item(&element.output, span, array.data, &IN_ARRAY)?,
            }
        }
        self.put(b"}")
    }

    fn ranges(&mut self, bound: &ElementType, mut ranges: Ranges) -> Written {
        let mut separator = &b""[..];
        while let Some(range) = ranges.next()? {
            self.put(std::mem::replace(&mut separator, b","))?;
            if range.is_empty {
                self.put(b"empty")?;
                continue;
            }
            self.put(if range.inclusive[0] { b"[" } else { b"(" })?;
            self.item(&bound.output, range.bounds[0], ranges.data, &IN_RANGE)?;
            self.put(b",")?;
            self.item(&bound.output, range.bounds[1], ranges.data, &IN_RANGE)?;
            self.put(if range.inclusive[1] { b"]" } else { b")" })?;
        }
        Ok(())
    }
}
