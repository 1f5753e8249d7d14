//! From a value's text to what its codec reads: the stored form, or the text itself where the codec prints that.
//!
//! It takes what output functions print under the fixed settings, and not all that input functions accept.

mod binary;
mod nested;
mod temporal;
#[cfg(test)]
mod tests;

use std::str::FromStr;

pub use self::binary::BinaryFormat;
use super::Codec;
use super::spatial::Spatial;
use crate::datum::numeric;

impl Codec {
    /// Whether [`Codec::store`] gives the text as it is.
    #[inline]
    pub fn takes_text(&self) -> bool {
        matches!(
            self,
            Self::Text
                | Self::Name
                | Self::JsonString
                | Self::JsonEmbedded
                | Self::Enum(_)
                | Self::Output(..)
                | Self::OutputBytes(..)
                | Self::GeometricBytes(..)
                | Self::Undescribed
                | Self::Vector(_)
                | Self::Spatial(Spatial::Geometry(_) | Spatial::Geography(_))
        )
    }

    /// Appends the value, without a varlena header. `None` if the text is not of the codec's type.
    pub fn store(&self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Bool => out.push(matches!(text, b"t" | b"f").then_some(u8::from(text == b"t"))?),
            Self::Int2 => out.extend(i16::try_from(integer(text)?).ok()?.to_le_bytes()),
            Self::Int4 => out.extend(i32::try_from(integer(text)?).ok()?.to_le_bytes()),
            Self::Int8 | Self::Int8String => out.extend(integer(text)?.to_le_bytes()),
            Self::Oid => out.extend(u32::try_from(integer(text)?).ok()?.to_le_bytes()),
            Self::Float4 => out.extend(parse::<f32>(text)?.to_le_bytes()),
            Self::Float8 => out.extend(parse::<f64>(text)?.to_le_bytes()),
            Self::Decimal(decimal) if decimal.is_money() => out.extend(money(text)?.to_le_bytes()),
            Self::Decimal(_) => numeric::store_printed(out, text)?,
            Self::Uuid => uuid(text, out)?,
            Self::Bytes(_) => bytes(text.strip_prefix(b"\\x")?, out)?,
            Self::Temporal(temporal) => temporal::store(*temporal, text, out)?,
            Self::Interval(_) => temporal::interval(text, out)?,
            Self::Bits(_) => bits(text, out)?,
            Self::Spatial(Spatial::Point) => point(text, out)?,
            Self::Hstore { .. } => nested::hstore(text, out)?,
            Self::Array(array) => nested::array(array, text, out)?,
            Self::Composite(composite) => nested::composite(composite, text, out)?,
            _ => self.takes_text().then(|| out.extend_from_slice(text))?,
        }
        Some(())
    }
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn magnitude<'a>(mut digits: impl Iterator<Item = &'a u8>) -> Option<u64> {
    let value = |digit: &u8| digit.is_ascii_digit().then(|| u64::from(digit - b'0'));
    let first = value(digits.next()?)?;
    digits.try_fold(first, |sum, digit| sum.checked_mul(10)?.checked_add(value(digit)?))
}

fn signed(magnitude: u64, is_negative: bool) -> Option<i64> {
    if is_negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

fn integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    signed(magnitude(digits.iter())?, digits.len() < text.len())
}

/// Reads `-$1,234.56` as a count of the currency's smallest unit, whatever the real currency's scale is.
fn money(text: &[u8]) -> Option<i64> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let digits = unsigned.strip_prefix(b"$")?.iter().filter(|byte| !matches!(byte, b',' | b'.'));
    signed(magnitude(digits)?, unsigned.len() < text.len())
}

fn bytes(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut out[start..]).ok()
}

fn uuid(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let text: &[u8; 36] = text.try_into().ok()?;
    [0..8, 9..13, 14..18, 19..23, 24..36].into_iter().try_for_each(|group| bytes(&text[group], out))
}

fn bits(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend(u32::try_from(text.len()).ok()?.to_le_bytes());
    for chunk in text.chunks(8) {
        let add = |byte: u8, bit: &u8| matches!(bit, b'0' | b'1').then(|| byte << 1 | (bit - b'0'));
        out.push(chunk.iter().try_fold(0, add)? << (8 - chunk.len()));
    }
    Some(())
}

fn point(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (x, y) = str::from_utf8(text).ok()?.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    out.extend(x.parse::<f64>().ok()?.to_le_bytes());
    out.extend(y.parse::<f64>().ok()?.to_le_bytes());
    Some(())
}

/// The text that is still to be read.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// Passes over `start`, if that comes next.
    #[inline]
    fn eat(&mut self, start: &[u8]) -> bool {
        self.0.strip_prefix(start).map(|rest| self.0 = rest).is_some()
    }

    #[inline]
    fn expect(&mut self, start: &[u8]) -> Option<()> {
        self.eat(start).then_some(())
    }

    #[inline]
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|byte| wanted(**byte)).count());
        self.0 = rest;
        taken
    }

    fn end(&self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}
