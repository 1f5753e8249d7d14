//! ISO 8601 text for dates and times of day, over PostgreSQL's whole range, which date libraries lack.

use crate::json::{self, eight_digits, four_digits, two_digits};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

const DAYS_IN_FOUR_YEARS: u32 = 1461;
const DAYS_TO_2100: u32 = 25 * DAYS_IN_FOUR_YEARS;

/// The calendar repeats every four years from 2000 to 2099. For each day: its year of the four, and the digits of its
/// month and day.
static FOUR_YEARS: [[u8; 5]; DAYS_IN_FOUR_YEARS as usize] = {
    let (mut table, mut index) = ([[0; 5]; DAYS_IN_FOUR_YEARS as usize], 0);
    while index < table.len() {
        let (year, month, day) = civil(index as i64);
        let ([m, n], [d, e]) = (two_digits(month), two_digits(day));
        table[index] = [(year - 2000) as u8, m, n, d, e];
        index += 1;
    }
    table
};

/// How many digits follow the seconds.
#[derive(Clone, Copy)]
pub enum Fraction {
    Shortest,
    Exactly(u8),
}

/// The proleptic Gregorian date that lies `days` after 2000-01-01. The year before 1 is 0.
const fn civil(days: i64) -> (i64, u32, u32) {
    // Counting from a March whole eras earlier keeps all unsigned, and puts each leap day last.
    const ERAS: i64 = 20_000;
    let quarter_days = 4 * (days - 60 + ERAS * 146_097) as u64 + 3;
    let (century, of_century) = (quarter_days / 146_097, (quarter_days % 146_097) as u32 | 3);
    let (year_of_century, day_of_year) = (of_century / 1461, of_century % 1461 / 4);
    let month_index = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month_index + 2) / 5 + 1;
    let month = if month_index < 10 { month_index + 3 } else { month_index - 9 };
    (2000 - 400 * ERAS + 100 * century as i64 + year_of_century as i64 + (month <= 2) as i64, month, day)
}

/// Writes the date that lies `days` after 2000-01-01. Years outside 0 to 9999 carry a sign.
#[inline(always)]
pub fn write_date(out: &mut Vec<u8>, days: i64) {
    let Ok(days @ 0..DAYS_TO_2100) = u32::try_from(days) else { return write_any_date(out, days) };
    let [year, m, n, d, e] = FOUR_YEARS[(days % DAYS_IN_FOUR_YEARS) as usize];
    let [y, z] = two_digits(days / DAYS_IN_FOUR_YEARS * 4 + u32::from(year));
    out.extend_from_slice(&[b'2', b'0', y, z, b'-', m, n, b'-', d, e]);
}

#[inline(never)]
fn write_any_date(out: &mut Vec<u8>, days: i64) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_agrees_with_the_arithmetic() {
        for days in -800..38_000 {
            let expected = json::rendered(|out| write_any_date(out, days));
            assert_eq!(json::rendered(|out| write_date(out, days)), expected);
        }
    }
}
