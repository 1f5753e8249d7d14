//! `numeric`: a sign, a display scale, and digits in base 10,000 around a weight.

use num_bigint::BigInt;

use super::{i16_at, u16_at};
use crate::error::Fault;
use crate::json;

pub enum Numeric<'a> {
    Finite(Finite<'a>),
    NaN,
    Infinity,
    NegativeInfinity,
}

pub struct Finite<'a> {
    negative: bool,
    /// The power of 10,000 of the first group.
    weight: i32,
    display_scale: usize,
    groups: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    #[inline(always)]
    pub fn read(value: &'a [u8]) -> Result<Self, Fault> {
        let header = u16_at(value, 0)?;
        let (negative, weight, display_scale, groups_at) = match header >> 12 {
            0xc => return Ok(Self::NaN),
            0xd => return Ok(Self::Infinity),
            0xe => return Err(Fault::Malformed),
            0xf => return Ok(Self::NegativeInfinity),
            // The short form: the weight is the low seven bits, signed.
            0x8..=0xb => (header & 0x2000 != 0, (header << 9) as i16 >> 9, header >> 7 & 0x3f, 2),
            _ => (header & 0x4000 != 0, i16_at(value, 2)?, header & 0x3fff, 4),
        };
        let groups: &[[u8; 2]] = value[groups_at..].as_chunks().0;
        let number = Finite { negative, weight: weight.into(), display_scale: display_scale.into(), groups };
        // Either would be printed with a leading zero, which JSON forbids, or as other digits.
        if groups.iter().any(|group| u16::from_le_bytes(*group) > 9999)
            || (weight > 0 && number.group(0) == 0)
        {
            return Err(Fault::Malformed);
        }
        Ok(Self::Finite(number))
    }
}

/// An integer that is nearly always small.
pub enum Unscaled {
    Small(i128),
    Big(BigInt),
}

impl Finite<'_> {
    /// Returns a group of four digits. Leading and trailing zero groups are not stored.
    #[inline(always)]
    fn group(&self, index: i32) -> u32 {
        self.groups.get(index as usize).map_or(0, |bytes| u16::from_le_bytes(*bytes).into())
    }

    /// Writes it in the binary format of the protocol.
    pub fn write_binary(&self, out: &mut Vec<u8>) {
        let sign = if self.negative { 0x4000 } else { 0 };
        let header = [self.groups.len() as u16, self.weight as u16, sign, self.display_scale as u16];
        out.extend(header.map(u16::to_be_bytes).as_flattened());
        out.extend(self.groups.iter().flat_map(|&[low, high]| [high, low]));
    }

    /// Writes plain digits with the scale kept, as PostgreSQL prints them.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        if self.negative {
            out.push(b'-');
        }
        if self.weight < 0 {
            out.push(b'0');
        } else {
            let first = self.group(0);
            let zeros = usize::from(first < 10) + usize::from(first < 100) + usize::from(first < 1000);
            let digits = u32::from_le_bytes(json::four_digits(first)) >> (8 * zeros);
            json::prefix(out, &digits.to_le_bytes(), 4 - zeros);
            for index in 1..=self.weight {
                out.extend_from_slice(&json::four_digits(self.group(index)));
            }
        }
        if self.display_scale > 0 {
            out.push(b'.');
            let end = out.len() + self.display_scale;
            let mut index = self.weight;
            while out.len() < end {
                index += 1;
                out.extend_from_slice(&json::four_digits(self.group(index)));
            }
            out.truncate(end);
        }
    }

    /// The power of ten of the last stored digit.
    fn exponent(&self) -> i32 {
        4 * (self.weight + 1 - self.groups.len() as i32)
    }

    /// The least scale, from zero up, that holds the value.
    pub fn least_scale(&self) -> i32 {
        if self.groups.is_empty() {
            return 0;
        }
        let last = self.group(self.groups.len() as i32 - 1);
        let zeros = [10, 100, 1000].iter().filter(|&&power| last.is_multiple_of(power)).count() as i32;
        (-self.exponent() - zeros).max(0)
    }

    /// The value times ten to the `scale`, which must hold it.
    pub fn unscaled(&self, scale: i32) -> Unscaled {
        let shift = self.exponent() + scale;
        if let Some(small) = self.small_magnitude(shift) {
            return Unscaled::Small(if self.negative { -small } else { small });
        }
        let groups = (0..self.groups.len() as i32).map(|index| self.group(index));
        let digits = groups.fold(BigInt::ZERO, |sum, group| sum * 10_000u32 + group);
        let power = BigInt::from(10).pow(shift.unsigned_abs());
        let magnitude = if shift >= 0 { digits * power } else { digits / power };
        Unscaled::Big(if self.negative { -magnitude } else { magnitude })
    }

    fn small_magnitude(&self, shift: i32) -> Option<i128> {
        let Some(last) = (self.groups.len() as i32).checked_sub(1).filter(|last| *last >= 0) else {
            return Some(0);
        };
        if last > 8 || shift < -3 {
            return None;
        }
        let head = (0..last).fold(0i128, |sum, index| sum * 10_000 + i128::from(self.group(index)));
        if shift >= 0 {
            return (head * 10_000 + i128::from(self.group(last)))
                .checked_mul(10i128.checked_pow(shift as u32)?);
        }
        // Only the last group's trailing zeros are cut, which spares a 128-bit division.
        let cut = 10u32.pow(shift.unsigned_abs());
        Some(head * i128::from(10_000 / cut) + i128::from(self.group(last) / cut))
    }
}

/// Appends plain digits in the stored form, without a varlena header. The `scale` defaults to the text's own.
/// `None` for other text, or for a number that does not fit the scale.
pub fn store(out: &mut Vec<u8>, text: &[u8], scale: Option<usize>) -> Option<()> {
    store_up_to(out, text, scale, [1000, 1000])
}

/// Does the same for any number that the server can print.
pub fn store_printed(out: &mut Vec<u8>, text: &[u8]) -> Option<()> {
    let special: u16 = match text {
        b"NaN" => 0xc000,
        b"Infinity" => 0xd000,
        b"-Infinity" => 0xf000,
        b"" | b"-" => return None,
        _ => return store_up_to(out, text, None, [131_072, 16_383]),
    };
    out.extend_from_slice(&special.to_le_bytes());
    Some(())
}

/// `most` limits the digits before the point, and those after it.
fn store_up_to(out: &mut Vec<u8>, text: &[u8], scale: Option<usize>, most: [usize; 2]) -> Option<()> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, fraction) = unsigned.split_at(unsigned.iter().take_while(|&&byte| byte != b'.').count());
    let fraction = fraction.get(1..).unwrap_or_default();
    let scale = scale.unwrap_or(fraction.len());
    let digits = || whole.iter().chain(fraction);
    let fits =
        whole.len() <= most[0] && scale <= most[1] && fraction.iter().skip(scale).all(|&digit| digit == b'0');
    if !fits || !digits().all(u8::is_ascii_digit) {
        return None;
    }

    // Places count from the start of the first group, which zeros fill up.
    let whole_groups = whole.len().div_ceil(4);
    let significant =
        || (4 * whole_groups - whole.len()..).zip(digits()).filter(|(_, digit)| **digit != b'0');
    let first = significant().next().map(|(place, _)| place / 4);
    let weight = first.map_or(0, |first| (whole_groups as i32 - 1 - first as i32) as i16);
    let is_negative = u16::from(first.is_some() && unsigned.len() < text.len());
    if scale < 64 && (-64..64).contains(&weight) {
        let short_header = 0x8000 | is_negative << 13 | (scale as u16) << 7 | weight.cast_unsigned() & 0x7f;
        out.extend_from_slice(&short_header.to_le_bytes());
    } else {
        out.extend_from_slice(&(is_negative << 14 | scale as u16).to_le_bytes());
        out.extend_from_slice(&weight.to_le_bytes());
    }
    let Some(mut index) = first else { return Some(()) };
    let mut group = 0u16;
    for (place, digit) in significant() {
        while index < place / 4 {
            out.extend_from_slice(&std::mem::take(&mut group).to_le_bytes());
            index += 1;
        }
        group += u16::from(digit - b'0') * [1000, 100, 10, 1][place % 4];
    }
    out.extend_from_slice(&group.to_le_bytes());
    Some(())
}

/// Returns what [`store`] appends.
pub fn stored(text: &str, scale: Option<usize>) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    store(&mut out, text.as_bytes(), scale).map(|()| out)
}
