//! Dates, times and timestamps under each `time.precision.mode`.

use super::calendar::{self, Fraction, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::datum::{i32_at, i64_at};
use crate::error::{Fault, Written};
use crate::json;
use crate::options::TimeMode;
use crate::schema::{Kind, Schema};

const DAYS_FROM_1970_TO_2000: i32 = 10_957;
/// The server's timestamps count from 2000.
pub const MICROS_FROM_1970_TO_2000: i64 = DAYS_FROM_1970_TO_2000 as i64 * MICROS_PER_DAY;
/// The JDBC driver's infinite timestamps, which Debezium sends as microseconds.
const INFINITY_MICROS: i64 = 9_223_372_036_825_200_000;
const NEGATIVE_INFINITY_MICROS: i64 = -9_223_372_036_832_400_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// ISO 8601 text.
    Iso,
    /// ISO 8601 text with Debezium's `Z`.
    IsoZ,
    /// Days or milliseconds, under Kafka Connect's own logical types.
    Connect,
    /// Days or milliseconds.
    Millis,
    Micros,
    Nanos,
}

#[derive(Clone, Copy)]
pub enum Temporal {
    Date(Unit),
    Time(Unit),
    Timestamp(Unit),
    TimeWithOffset,
    TimeInUtc,
    TimestampInUtc { digits: u8 },
}

impl Unit {
    fn choose(precision: i32, mode: TimeMode) -> Self {
        match mode {
            TimeMode::Iso => Self::Iso,
            TimeMode::IsoString => Self::IsoZ,
            TimeMode::Connect => Self::Connect,
            TimeMode::Microseconds => Self::Micros,
            TimeMode::Nanoseconds => Self::Nanos,
            TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds if (0..=3).contains(&precision) => {
                Self::Millis
            }
            TimeMode::Adaptive | TimeMode::AdaptiveTimeMicroseconds => Self::Micros,
        }
    }

    fn is_text(self) -> bool {
        matches!(self, Self::Iso | Self::IsoZ)
    }
}

#[inline]
fn quoted(out: &mut Vec<u8>, unit: Unit, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    if unit == Unit::IsoZ { out.extend_from_slice(b"Z\"") } else { out.push(b'"') }
}

pub fn write_infinity(out: &mut Vec<u8>, positive: bool) {
    out.extend_from_slice(if positive { b"\"infinity\"" } else { b"\"-infinity\"" });
}

impl Temporal {
    pub fn date(mode: TimeMode) -> Self {
        Self::Date(Unit::choose(0, mode))
    }

    pub fn time(precision: i32, mode: TimeMode) -> Self {
        let micros = mode == TimeMode::AdaptiveTimeMicroseconds;
        Self::Time(if micros { Unit::Micros } else { Unit::choose(precision, mode) })
    }

    pub fn time_with_zone(mode: TimeMode) -> Self {
        if mode == TimeMode::Iso { Self::TimeWithOffset } else { Self::TimeInUtc }
    }

    pub fn timestamp(precision: i32, mode: TimeMode) -> Self {
        Self::Timestamp(Unit::choose(precision, mode))
    }

    pub fn timestamp_with_zone(precision: i32) -> Self {
        Self::TimestampInUtc { digits: u8::try_from(precision).unwrap_or(6).min(6) }
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>, value: &[u8]) -> Written {
        match self {
            Self::Date(unit) => write_date(out, i32_at(value, 0)?, unit),
            Self::Time(unit) => write_time(out, time_of_day(value)?, unit),
            Self::Timestamp(unit) if unit.is_text() => {
                write_iso(out, i64_at(value, 0)?, unit, Fraction::Shortest)
            }
            Self::Timestamp(unit) => {
                json::integer(out, since_1970(i64_at(value, 0)?, unit).ok_or(Fault::TimeRange)?)
            }
            Self::TimestampInUtc { digits } => {
                write_iso(out, i64_at(value, 0)?, Unit::IsoZ, Fraction::Exactly(digits))
            }
            Self::TimeWithOffset => write_time_with_offset(out, time_of_day(value)?, i32_at(value, 8)?),
            Self::TimeInUtc => {
                let utc = time_of_day(value)? + i64::from(i32_at(value, 8)?) * MICROS_PER_SECOND;
                write_time(out, utc.rem_euclid(MICROS_PER_DAY), Unit::IsoZ);
            }
        }
        Ok(())
    }

    pub fn schema(self) -> Schema {
        let debezium = |kind: Kind, name: &str| kind.logical(&format!("io.debezium.time.{name}"));
        let connect = |kind: Kind, name: &str| kind.logical(&format!("org.apache.kafka.connect.data.{name}"));
        match self {
            Self::Date(Unit::Iso)
            | Self::Time(Unit::Iso)
            | Self::Timestamp(Unit::Iso)
            | Self::TimeWithOffset => Kind::String.required(),
            Self::Date(Unit::IsoZ) => debezium(Kind::String, "IsoDate"),
            Self::Date(Unit::Connect) => connect(Kind::Int32, "Date"),
            Self::Date(_) => debezium(Kind::Int32, "Date"),
            Self::Time(Unit::IsoZ) => debezium(Kind::String, "IsoTime"),
            Self::Time(Unit::Connect) => connect(Kind::Int32, "Time"),
            Self::Time(Unit::Millis) => debezium(Kind::Int32, "Time"),
            Self::Time(Unit::Micros) => debezium(Kind::Int64, "MicroTime"),
            Self::Time(Unit::Nanos) => debezium(Kind::Int64, "NanoTime"),
            Self::Timestamp(Unit::IsoZ) => debezium(Kind::String, "IsoTimestamp"),
            Self::Timestamp(Unit::Connect) => connect(Kind::Int64, "Timestamp"),
            Self::Timestamp(Unit::Millis) => debezium(Kind::Int64, "Timestamp"),
            Self::Timestamp(Unit::Micros) => debezium(Kind::Int64, "MicroTimestamp"),
            Self::Timestamp(Unit::Nanos) => debezium(Kind::Int64, "NanoTimestamp"),
            Self::TimeInUtc => debezium(Kind::String, "ZonedTime"),
            Self::TimestampInUtc { .. } => debezium(Kind::String, "ZonedTimestamp"),
        }
    }

    /// The start of 1970, or midnight.
    pub fn write_epoch(self, out: &mut Vec<u8>) {
        match self {
            Self::Date(unit) => write_date(out, -DAYS_FROM_1970_TO_2000, unit),
            Self::Time(unit) => write_time(out, 0, unit),
            Self::Timestamp(unit) if unit.is_text() => {
                write_iso(out, -MICROS_FROM_1970_TO_2000, unit, Fraction::Shortest)
            }
            Self::Timestamp(_) => out.push(b'0'),
            Self::TimestampInUtc { digits } => {
                write_iso(out, -MICROS_FROM_1970_TO_2000, Unit::IsoZ, Fraction::Exactly(digits))
            }
            Self::TimeWithOffset => write_time_with_offset(out, 0, 0),
            Self::TimeInUtc => write_time(out, 0, Unit::IsoZ),
        }
    }
}

fn time_of_day(value: &[u8]) -> Result<i64, Fault> {
    Some(i64_at(value, 0)?).filter(|micros| (0..=MICROS_PER_DAY).contains(micros)).ok_or(Fault::Malformed)
}

fn write_date(out: &mut Vec<u8>, days: i32, unit: Unit) {
    match (days, unit.is_text()) {
        (i32::MAX | i32::MIN, true) => write_infinity(out, days > 0),
        (i32::MAX | i32::MIN, false) => json::integer(out, days),
        (_, true) => quoted(out, unit, |out| calendar::write_date(out, days.into())),
        (_, false) => json::integer(out, days.saturating_add(DAYS_FROM_1970_TO_2000)),
    }
}

fn write_time(out: &mut Vec<u8>, micros: i64, unit: Unit) {
    match unit {
        Unit::Iso | Unit::IsoZ => {
            quoted(out, unit, |out| calendar::write_time(out, micros, Fraction::Shortest))
        }
        Unit::Connect | Unit::Millis => json::integer(out, micros / 1000),
        Unit::Micros => json::integer(out, micros),
        Unit::Nanos => json::integer(out, micros * 1000),
    }
}

/// Writes a `timetz` as PostgreSQL prints it: the offset's minutes and seconds only where they are needed.
fn write_time_with_offset(out: &mut Vec<u8>, micros: i64, seconds_west: i32) {
    quoted(out, Unit::Iso, |out| {
        calendar::write_time(out, micros, Fraction::Shortest);
        out.push(if seconds_west > 0 { b'-' } else { b'+' });
        let offset = seconds_west.unsigned_abs();
        out.extend_from_slice(&json::two_digits(offset / 3600));
        for (rest, unit) in [(offset % 3600, 60), (offset % 60, 1)] {
            if rest > 0 {
                out.push(b':');
                out.extend_from_slice(&json::two_digits(rest / unit));
            }
        }
    });
}

#[inline]
fn write_iso(out: &mut Vec<u8>, micros: i64, unit: Unit, fraction: Fraction) {
    match micros {
        i64::MAX | i64::MIN => write_infinity(out, micros > 0),
        _ => quoted(out, unit, |out| calendar::write_timestamp(out, micros, fraction)),
    }
}

/// Writes a time in UTC to the millisecond. `micros` counts from 1970.
#[inline(never)]
pub fn write_instant(out: &mut Vec<u8>, micros: i64) {
    out.push(b'"');
    super::calendar::write_timestamp(
        out,
        micros.saturating_sub(MICROS_FROM_1970_TO_2000),
        Fraction::Exactly(3),
    );
    out.extend_from_slice(b"Z\"");
}

/// A `timestamp` or `timestamptz` as Kafka's time of a record, which is never before 1970.
pub fn record_millis(value: &[u8]) -> Option<i64> {
    let micros = i64_at(value, 0).ok()?.checked_add(MICROS_FROM_1970_TO_2000)?;
    (micros >= 0).then_some(micros / 1000)
}

/// Converts a timestamp to a count of units since 1970. `None` if the number would overflow or read as infinity.
fn since_1970(micros: i64, unit: Unit) -> Option<i64> {
    if micros == i64::MAX || micros == i64::MIN {
        let marker = if micros > 0 { INFINITY_MICROS } else { NEGATIVE_INFINITY_MICROS };
        return Some(match unit {
            Unit::Nanos => micros,
            Unit::Micros => marker,
            _ => marker / 1000,
        });
    }
    let micros = micros.checked_add(MICROS_FROM_1970_TO_2000).filter(|micros| *micros < INFINITY_MICROS)?;
    match unit {
        Unit::Nanos => micros.checked_mul(1000),
        Unit::Micros => Some(micros),
        _ => Some(micros.div_euclid(1000)),
    }
}
