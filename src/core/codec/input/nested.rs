//! Arrays, composites and `hstore`. Each value inside them is stored with a four-byte header and no padding.

use std::borrow::Cow;

use super::Cursor;
use crate::codec::Codec;
use crate::codec::nested::{ArrayCodec, CompositeCodec};
use crate::datum::array::MAX_DIMENSIONS;

const VARLENA_HEADER: usize = 4;
/// The largest length that a varlena header or an `hstore` entry holds.
const MAX_LEN: usize = 0x3fff_ffff;

fn set(out: &mut [u8], at: usize, number: usize) -> Option<()> {
    out[at..at + 4].copy_from_slice(&u32::try_from(number).ok()?.to_le_bytes());
    Some(())
}

fn item(codec: &Codec, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.extend([0; VARLENA_HEADER]);
    codec.store(text, out)?;
    let len = Some(out.len() - start).filter(|len| *len <= MAX_LEN)?;
    set(out, start, len << 2)
}

impl<'a> Cursor<'a> {
    /// Reads up to the closing quote. A backslash or a second quote escapes what follows it.
    fn quoted(&mut self) -> Option<Cow<'a, [u8]>> {
        let is_plain = |byte| !matches!(byte, b'"' | b'\\');
        let mut text = Cow::Borrowed(self.take_while(is_plain));
        while let [b'\\', escaped, rest @ ..] | [b'"', escaped @ b'"', rest @ ..] = self.0 {
            self.0 = rest;
            text.to_mut().push(*escaped);
            text.to_mut().extend_from_slice(self.take_while(is_plain));
        }
        self.expect(b"\"").map(|()| text)
    }
}

/// Reads an array. Its lower bounds are passed over, since no codec shows them.
pub fn array(codec: &ArrayCodec, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const DATA_OFFSET_AT: usize = 4;
    const LENGTHS_AT: usize = 12;
    let mut text = Cursor(text);
    if text.eat(b"[") {
        text.take_while(|byte| byte != b'=');
        text.expect(b"=")?;
    }
    // `int2vector` and `oidvector` have no braces.
    let has_braces = codec.delimiter != b' ';
    let dimensions = if has_braces { text.0.iter().take_while(|&&byte| byte == b'{').count() } else { 1 };
    let start = out.len();
    if text.0 == if has_braces { &b"{}"[..] } else { b"" } {
        out.resize(start + LENGTHS_AT, 0);
        return Some(());
    }
    if !(1..=MAX_DIMENSIONS).contains(&dimensions) {
        return None;
    }
    let bitmap_at = start + LENGTHS_AT + 8 * dimensions;
    out.resize(bitmap_at, 0);
    let mut elements =
        Elements { codec, text, has_braces, lengths: [0; MAX_DIMENSIONS], count: 0, nulls: Vec::new() };
    elements.dimension(0, dimensions, out)?;
    elements.text.end()?;
    set(out, start, dimensions)?;
    for (index, length) in elements.lengths[..dimensions].iter().enumerate() {
        set(out, start + LENGTHS_AT + 4 * index, *length)?;
    }
    if !elements.nulls.is_empty() {
        let mut bitmap = vec![u8::MAX; elements.count.div_ceil(8)];
        elements.nulls.iter().for_each(|index| bitmap[index / 8] &= !(1 << (index % 8)));
        set(out, start + DATA_OFFSET_AT, VARLENA_HEADER + bitmap_at - start + bitmap.len())?;
        out.splice(bitmap_at..bitmap_at, bitmap);
    }
    Some(())
}

struct Elements<'a> {
    codec: &'a ArrayCodec,
    text: Cursor<'a>,
    has_braces: bool,
    /// 0 until a dimension has been read once.
    lengths: [usize; MAX_DIMENSIONS],
    count: usize,
    nulls: Vec<usize>,
}

impl Elements<'_> {
    fn dimension(&mut self, depth: usize, dimensions: usize, out: &mut Vec<u8>) -> Option<()> {
        let (open, close): (&[u8], &[u8]) = if self.has_braces { (b"{", b"}") } else { (b"", b"") };
        self.text.expect(open)?;
        let mut length = 0;
        while length == 0 || self.text.eat(&[self.codec.delimiter]) {
            if depth + 1 < dimensions {
                self.dimension(depth + 1, dimensions, out)
            } else {
                self.element(out)
            }?;
            length += 1;
        }
        self.text.expect(close)?;
        [0, length].contains(&std::mem::replace(&mut self.lengths[depth], length)).then_some(())
    }

    fn element(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let ArrayCodec { element, delimiter, .. } = self.codec;
        self.count += 1;
        if self.text.eat(b"\"") {
            return item(element, &self.text.quoted()?, out);
        }
        match self.text.take_while(|byte| byte != *delimiter && !matches!(byte, b'{' | b'}')) {
            b"" => return None,
            b"NULL" => self.nulls.push(self.count - 1),
            text => item(element, text, out)?,
        }
        Some(())
    }
}

/// Reads a composite, which must have as many fields as the codec. The codec has no dropped attribute.
pub fn composite(codec: &CompositeCodec, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // Places in a tuple's header, after its varlena header.
    const ATTRIBUTE_COUNT_AT: usize = 14;
    const HAS_NULLS: u8 = 1;
    let (mut text, count) = (Cursor(text), codec.codecs().count());
    out.resize(out.len() + ATTRIBUTE_COUNT_AT, 0);
    out.extend(u16::try_from(count).ok()?.to_le_bytes());
    let data_offset = VARLENA_HEADER + ATTRIBUTE_COUNT_AT + 5 + count.div_ceil(8);
    out.extend([HAS_NULLS, 0, u8::try_from(data_offset).ok()?]);
    let bitmap_at = out.len();
    out.resize(bitmap_at + count.div_ceil(8), 0);

    text.expect(b"(")?;
    for (index, field) in codec.codecs().enumerate() {
        text.expect(if index == 0 { b"" } else { b"," })?;
        let value = match text.eat(b"\"") {
            true => Some(text.quoted()?),
            false => Some(text.take_while(|byte| !matches!(byte, b',' | b')')).into())
                .filter(|plain: &Cow<[u8]>| !plain.is_empty()),
        };
        if let Some(value) = value {
            out[bitmap_at + index / 8] |= 1 << (index % 8);
            item(field, &value, out)?;
        }
    }
    text.expect(b")")?;
    text.end()
}

/// Reads text like `"a"=>"1", "b"=>NULL`.
pub fn hstore(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const ENTRY_IS_NULL: u32 = 0x4000_0000;
    let (mut text, start, mut texts, mut pairs) = (Cursor(text), out.len(), Vec::new(), 0);
    out.extend([0; 4]);
    while text.end().is_none() {
        for separator in [if pairs == 0 { &b""[..] } else { b", " }, b"=>"] {
            text.expect(separator)?;
            let is_null = separator == b"=>" && text.eat(b"NULL");
            if !is_null {
                text.expect(b"\"")?;
                texts.extend_from_slice(&text.quoted()?);
            }
            let end = Some(texts.len()).filter(|len| *len <= MAX_LEN)? as u32;
            out.extend((end | if is_null { ENTRY_IS_NULL } else { 0 }).to_le_bytes());
        }
        pairs += 1;
    }
    out.append(&mut texts);
    set(out, start, pairs)
}
