//! Intervals under each `interval.handling.mode`.

use super::calendar::{Fraction, MICROS_PER_DAY, MICROS_PER_SECOND, write_fraction};
use super::temporal::write_infinity;
use crate::datum::{i32_at, i64_at};
use crate::error::{Fault, Written};
use crate::json;
use crate::options::IntervalMode;
use crate::schema::{Kind, Schema};

/// Debezium's month: a twelfth of 365.25 days.
const MICROS_PER_MONTH: i128 = 2_629_800 * MICROS_PER_SECOND as i128;
const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;

pub fn write(out: &mut Vec<u8>, value: &[u8], mode: IntervalMode) -> Written {
    let (micros, days, months) = (i64_at(value, 0)?, i32_at(value, 8)?, i32_at(value, 12)?);
    let infinite =
        matches!((micros, days, months), (i64::MAX, i32::MAX, i32::MAX) | (i64::MIN, i32::MIN, i32::MIN));
    match mode {
        IntervalMode::Numeric if infinite => json::integer(out, micros),
        IntervalMode::Numeric => {
            let total = i128::from(months) * MICROS_PER_MONTH
                + i128::from(days) * i128::from(MICROS_PER_DAY)
                + i128::from(micros);
            json::integer(out, i64::try_from(total).map_err(|_| Fault::IntervalRange)?);
        }
        _ if infinite => write_infinity(out, micros > 0),
        _ => write_duration(out, months.into(), days.into(), micros, mode == IntervalMode::String),
    }
    Ok(())
}

/// Writes an ISO 8601 duration. Each part has its own sign. Debezium writes `every_part`; PostgreSQL leaves out the
/// zeros.
fn write_duration(out: &mut Vec<u8>, months: i64, days: i64, micros: i64, every_part: bool) {
    let part = |out: &mut Vec<u8>, amount: i64, unit: u8| {
        if every_part || amount != 0 {
            json::integer(out, amount);
            out.push(unit);
        }
    };
    out.extend_from_slice(b"\"P");
    part(out, months / 12, b'Y');
    part(out, months % 12, b'M');
    part(out, days, b'D');
    if every_part || micros != 0 || (months, days) == (0, 0) {
        let (minutes, rest) = (micros / MICROS_PER_MINUTE, micros % MICROS_PER_MINUTE);
        out.push(b'T');
        part(out, minutes / 60, b'H');
        part(out, minutes % 60, b'M');
        if every_part || rest != 0 || minutes == 0 {
            if rest < 0 {
                out.push(b'-');
            }
            json::integer(out, rest.abs() / MICROS_PER_SECOND);
            write_fraction(out, (rest.abs() % MICROS_PER_SECOND) as u32, Fraction::Shortest);
            out.push(b'S');
        }
    }
    out.push(b'"');
}

pub fn schema(mode: IntervalMode) -> Schema {
    match mode {
        IntervalMode::Iso => Kind::String.required(),
        IntervalMode::String => Kind::String.logical("io.debezium.time.Interval"),
        IntervalMode::Numeric => Kind::Int64.logical("io.debezium.time.MicroDuration"),
    }
}
