//! Dates, times and intervals, as `DateStyle=ISO` and `IntervalStyle=postgres` print them.

use super::{Cursor, magnitude};
use crate::codec::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::codec::temporal::Temporal;

const SECOND: i128 = MICROS_PER_SECOND as i128;

/// Whether the text is the positive infinity, or the negative one.
fn infinity(text: &[u8]) -> Option<bool> {
    matches!(text, b"infinity" | b"-infinity").then(|| text[0] != b'-')
}

pub fn store(codec: Temporal, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (is_bc, mut text) =
        text.strip_suffix(b" BC").map_or((false, Cursor(text)), |rest| (true, Cursor(rest)));
    match (codec, infinity(text.0)) {
        (Temporal::Date(_), Some(is_positive)) => {
            out.extend(if is_positive { i32::MAX } else { i32::MIN }.to_le_bytes());
            return Some(());
        }
        (Temporal::Timestamp(_) | Temporal::TimestampInUtc { .. }, Some(is_positive)) => {
            out.extend(if is_positive { i64::MAX } else { i64::MIN }.to_le_bytes());
            return Some(());
        }
        (Temporal::Date(_), _) => out.extend(i32::try_from(text.date(is_bc)?).ok()?.to_le_bytes()),
        (Temporal::Time(_), _) => out.extend(i64::try_from(text.time()?).ok()?.to_le_bytes()),
        (Temporal::TimeWithOffset | Temporal::TimeInUtc, _) => {
            out.extend(i64::try_from(text.time()?).ok()?.to_le_bytes());
            out.extend(i32::try_from(-text.seconds_east()?).ok()?.to_le_bytes());
        }
        (Temporal::Timestamp(_) | Temporal::TimestampInUtc { .. }, _) => {
            let days = text.date(is_bc)?;
            text.expect(b" ")?;
            let mut micros = i128::from(days) * i128::from(MICROS_PER_DAY) + text.time()?;
            if let Temporal::TimestampInUtc { .. } = codec {
                micros -= i128::from(text.seconds_east()?) * SECOND;
            }
            out.extend(i64::try_from(micros).ok()?.to_le_bytes());
        }
    }
    text.end()
}

/// Reads text like `1 year 2 mons -3 days +04:05:06.7`.
pub fn interval(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (micros, days, months) = match infinity(text) {
        Some(true) => (i64::MAX, i32::MAX, i32::MAX),
        Some(false) => (i64::MIN, i32::MIN, i32::MIN),
        None => finite_interval(text)?,
    };
    out.extend(micros.to_le_bytes());
    out.extend(days.to_le_bytes());
    out.extend(months.to_le_bytes());
    Some(())
}

fn finite_interval(text: &[u8]) -> Option<(i64, i32, i32)> {
    let (mut words, mut micros, mut days, mut months) = (text.split(|&byte| byte == b' '), 0, 0, 0);
    while let Some(word) = words.next() {
        let mut word = Cursor(word);
        let sign = word.sign().unwrap_or(1);
        if word.0.contains(&b':') {
            micros = i128::from(sign) * word.time()?;
        } else {
            let amount = i128::from(sign * word.number()?);
            match words.next()? {
                b"year" | b"years" => months += 12 * amount,
                b"mon" | b"mons" => months += amount,
                b"day" | b"days" => days += amount,
                _ => return None,
            }
        }
        word.end()?;
    }
    Some((micros.try_into().ok()?, days.try_into().ok()?, months.try_into().ok()?))
}

impl Cursor<'_> {
    fn sign(&mut self) -> Option<i64> {
        if self.eat(b"-") { Some(-1) } else { self.eat(b"+").then_some(1) }
    }

    /// Reads a number that is small enough for any sum below.
    #[inline]
    fn number(&mut self) -> Option<i64> {
        let number = magnitude(self.take_while(|byte| byte.is_ascii_digit()).iter())?;
        u32::try_from(number).ok().map(i64::from)
    }

    #[inline]
    fn number_after(&mut self, separator: u8) -> Option<i64> {
        self.expect(&[separator])?;
        self.number()
    }

    /// Counts the days since 2000-01-01.
    #[inline]
    pub(super) fn date(&mut self, is_bc: bool) -> Option<i64> {
        const DAYS_FROM_MARCH_OF_YEAR_0: i64 = 730_425;
        let (year, month, day) = (self.number()?, self.number_after(b'-')?, self.number_after(b'-')?);
        // A year that starts in March has its leap day last.
        let year = if is_bc { 1 - year } else { year } - i64::from(month <= 2);
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        let days = 365 * year + leap_days + (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
        ((1..=12).contains(&month) && (1..=31).contains(&day)).then_some(days - DAYS_FROM_MARCH_OF_YEAR_0)
    }

    /// Counts microseconds. An interval's hours have no limit.
    #[inline]
    pub(super) fn time(&mut self) -> Option<i128> {
        let seconds = 3600 * self.number()? + 60 * self.number_after(b':')? + self.number_after(b':')?;
        let mut fraction = 0;
        if self.eat(b".") {
            let digits = self.take_while(|byte| byte.is_ascii_digit());
            let scale = 10u64.pow(6usize.checked_sub(digits.len())? as u32);
            fraction = magnitude(digits.iter())? * scale;
        }
        Some(i128::from(seconds) * SECOND + i128::from(fraction))
    }

    fn seconds_east(&mut self) -> Option<i64> {
        let (sign, mut seconds) = (self.sign()?, 3600 * self.number()?);
        for unit in [60, 1] {
            if self.eat(b":") {
                seconds += unit * self.number()?;
            }
        }
        Some(sign * seconds)
    }
}
