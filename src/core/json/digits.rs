//! Decimal digits, made eight at a time in a register.
//!
//! An event has seven integers before its first column. `itoa` would format each on the stack and copy it with a call.

const ZEROS: u64 = 0x3030_3030_3030_3030;
const EIGHT_DIGITS: u64 = 100_000_000;

/// The values of the eight digits of a number below 10^8, the first in the lowest byte.
#[inline(always)]
fn spread(number: u64) -> u64 {
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    // Multiplying and shifting divides each lane at once: by 100, then by 10.
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - 10 * tens) << 8)
}

/// A number below 10^8, with leading zeros.
#[inline(always)]
pub fn eight_digits(number: u32) -> [u8; 8] {
    (spread(number.into()) | ZEROS).to_le_bytes()
}

/// A number below 10,000, with leading zeros.
#[inline(always)]
pub fn four_digits(number: u32) -> [u8; 4] {
    let ([a, b], [c, d]) = (two_digits(number / 100), two_digits(number % 100));
    [a, b, c, d]
}

/// A number below 100, with a leading zero.
#[inline(always)]
pub const fn two_digits(number: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 128] = {
        let mut pairs = [[b'0'; 2]; 128];
        let mut n = 0;
        while n < 100 {
            pairs[n] = [b'0' + (n / 10) as u8, b'0' + (n % 10) as u8];
            n += 1;
        }
        pairs
    };
    PAIRS[number as usize % 128]
}

#[inline(always)]
fn leading_group(out: &mut Vec<u8>, number: u64) {
    let digits = spread(number);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    super::prefix(out, &((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize);
}

#[inline(always)]
fn unsigned(out: &mut Vec<u8>, number: u64) {
    if number < EIGHT_DIGITS { leading_group(out, number) } else { long(out, number) }
}

#[inline(never)]
fn long(out: &mut Vec<u8>, number: u64) {
    let high = number / EIGHT_DIGITS;
    if high < EIGHT_DIGITS {
        leading_group(out, high);
    } else {
        leading_group(out, high / EIGHT_DIGITS);
        out.extend_from_slice(&eight_digits((high % EIGHT_DIGITS) as u32));
    }
    out.extend_from_slice(&eight_digits((number % EIGHT_DIGITS) as u32));
}

/// Any integer of up to 64 bits.
#[inline(always)]
pub fn integer(out: &mut Vec<u8>, value: impl Into<i128>) {
    let value: i128 = value.into();
    if value < 0 {
        out.push(b'-');
    }
    unsigned(out, value.unsigned_abs() as u64);
}

/// The digits of the integer that was written last, for one that seldom changes from event to event.
#[derive(Clone, Copy, Default)]
pub struct Repeated {
    value: Option<i128>,
    len: usize,
    digits: [u8; 24],
}

impl Repeated {
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, value: impl Into<i128>) {
        let value = value.into();
        if self.value != Some(value) {
            self.remember(out, value);
        }
        super::prefix(out, &self.digits, self.len);
    }

    #[inline(never)]
    fn remember(&mut self, scratch: &mut Vec<u8>, value: i128) {
        let start = scratch.len();
        integer(scratch, value);
        (self.value, self.len) = (Some(value), scratch.len() - start);
        self.digits[..self.len].copy_from_slice(&scratch[start..]);
        scratch.truncate(start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::rendered;

    #[test]
    fn digits_equal_those_of_the_standard_library() {
        let mut random = fastrand::Rng::with_seed(11);
        let edges =
            (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]).chain([u64::MAX, 1 << 63]);
        // Each half of a group goes through all of its values.
        let halves = (0..10_000).map(|half| half * 10_001);
        let mut repeated = Repeated::default();
        for number in edges.chain(halves).chain((0..100_000).map(|_| random.u64(..) >> random.u32(0..64))) {
            assert_eq!(rendered(|out| integer(out, number)), number.to_string());
            assert_eq!(rendered(|out| integer(out, number as i64)), (number as i64).to_string());
            let twice = rendered(|out| (0..2).for_each(|_| repeated.write(out, number as i64)));
            assert_eq!(twice, (number as i64).to_string().repeat(2));
            let group = (number % EIGHT_DIGITS) as u32;
            assert_eq!(eight_digits(group), format!("{group:08}").as_bytes());
        }
    }
}
