//! ISO 8601 text for dates and times of day, over PostgreSQL's whole range, which date libraries lack.

use crate::json::{self, eight_digits, four_digits, two_digits};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// How many digits follow the seconds.
#[derive(Clone, Copy)]
pub enum Fraction {
    Shortest,
    Exactly(u8),
}

/// The proleptic Gregorian date that lies `days` after 2000-01-01. The year before 1 is 0.
#[inline]
fn civil(days: i64) -> (i64, u32, u32) {
    // Counting from a March whole eras earlier keeps all unsigned, and puts each leap day last.
    const ERAS: i64 = 20_000;
    let quarter_days = 4 * (days - 60 + ERAS * 146_097) as u64 + 3;
    let (century, of_century) = (quarter_days / 146_097, (quarter_days % 146_097) as u32 | 3);
    let (year_of_century, day_of_year) = (of_century / 1461, of_century % 1461 / 4);
    let month_index = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month_index + 2) / 5 + 1;
    let month = if month_index < 10 { month_index + 3 } else { month_index - 9 };
    (
        2000 - 400 * ERAS + 100 * century as i64 + i64::from(year_of_century) + i64::from(month <= 2),
        month,
        day,
    )
}

/// Writes the date that lies `days` after 2000-01-01. Years outside 0 to 9999 carry a sign.
#[inline]
pub fn write_date(out: &mut Vec<u8>, days: i64) {
    let (year, month, day) = civil(days);
    if !(0..10_000).contains(&year) {
        out.push(if year < 0 { b'-' } else { b'+' });
        if year >= 10_000 {
            json::integer(out, year / 10_000);
        }
    }
    json::fill(out, b"0000-00-00", |text| {
        text[..4].copy_from_slice(&four_digits((year.unsigned_abs() % 10_000) as u32));
        text[5..7].copy_from_slice(&two_digits(month));
        text[8..].copy_from_slice(&two_digits(day));
    });
}

/// Writes a time of day. `micros` is from 0 to a whole day, which is `24:00:00`.
#[inline]
pub fn write_time(out: &mut Vec<u8>, micros: i64, fraction: Fraction) {
    let (seconds, micros) = ((micros as u64 / 1_000_000) as u32, (micros as u64 % 1_000_000) as u32);
    json::fill(out, b"00:00:00", |text| {
        text[..2].copy_from_slice(&two_digits(seconds / 3600));
        text[3..5].copy_from_slice(&two_digits(seconds / 60 % 60));
        text[6..].copy_from_slice(&two_digits(seconds % 60));
    });
    write_fraction(out, micros, fraction);
}

#[inline]
pub fn write_fraction(out: &mut Vec<u8>, micros: u32, fraction: Fraction) {
    // Six digits between two zeros, of which the first becomes the point.
    let text = (u64::from_le_bytes(eight_digits(10 * micros)) - u64::from(b'0' - b'.')).to_le_bytes();
    let digits = match fraction {
        Fraction::Exactly(digits) => usize::from(digits),
        Fraction::Shortest => text.iter().rposition(|&digit| digit != b'0').unwrap_or(0),
    };
    json::prefix(out, &text, if digits == 0 { 0 } else { digits + 1 });
}

/// Writes a date and a time. `micros` counts from 2000-01-01.
#[inline]
pub fn write_timestamp(out: &mut Vec<u8>, micros: i64, fraction: Fraction) {
    write_date(out, micros.div_euclid(MICROS_PER_DAY));
    out.push(b'T');
    write_time(out, micros.rem_euclid(MICROS_PER_DAY), fraction);
}
