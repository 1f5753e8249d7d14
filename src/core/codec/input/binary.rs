//! From a value's text to the binary format of PostgreSQL's protocol, which a server reads with less work.
//!
//! It takes only a value's usual spelling, for which the type's input function would give the same value. Any other
//! text is left to that function, to read or to refuse.

use super::{Cursor, bytes, integer, parse, uuid};
use crate::codec::calendar::{MICROS_PER_DAY, write_date};
use crate::datum::numeric::{self, Numeric};
use crate::model::TypeKind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BinaryFormat {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Uuid,
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Jsonb,
    /// The text as it is: text, varchar, char(n), json and enums.
    Text,
}

impl BinaryFormat {
    /// Gives the format of a built-in type, if it is one of these.
    pub fn of(kind: &TypeKind) -> Option<Self> {
        Some(match kind {
            TypeKind::Bool => Self::Bool,
            TypeKind::Int2 => Self::Int2,
            TypeKind::Int4 => Self::Int4,
            TypeKind::Int8 => Self::Int8,
            TypeKind::Float4 => Self::Float4,
            TypeKind::Float8 => Self::Float8,
            TypeKind::Numeric => Self::Numeric,
            TypeKind::Uuid => Self::Uuid,
            TypeKind::Bytea => Self::Bytea,
            TypeKind::Date => Self::Date,
            TypeKind::Time => Self::Time,
            TypeKind::Timestamp => Self::Timestamp,
            TypeKind::TimestampTz => Self::TimestampTz,
            TypeKind::Jsonb => Self::Jsonb,
            TypeKind::Text | TypeKind::Json => Self::Text,
            _ => return None,
        })
    }

    /// Appends a value. After `None` the end of `out` is of no use.
    pub fn write(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        const JSONB_VERSION: u8 = 1;
        // Rust reads a number that is out of range as zero or infinity, where the server refuses it.
        let is_zero = text == b"0";
        match self {
            Self::Bool => out.push(match text {
                b"t" | b"true" => 1,
                b"f" | b"false" => 0,
                _ => return None,
            }),
            Self::Int2 => out.extend(i16::try_from(integer(text)?).ok()?.to_be_bytes()),
            Self::Int4 => out.extend(i32::try_from(integer(text)?).ok()?.to_be_bytes()),
            Self::Int8 => out.extend(integer(text)?.to_be_bytes()),
            Self::Float4 => {
                out.extend(parse(text).filter(|it: &f32| is_zero || it.is_normal())?.to_be_bytes())
            }
            Self::Float8 => {
                out.extend(parse(text).filter(|it: &f64| is_zero || it.is_normal())?.to_be_bytes())
            }
            Self::Numeric => decimal(text, out)?,
            Self::Uuid if [8, 13, 18, 23].iter().all(|&at| text.get(at) == Some(&b'-')) => uuid(text, out)?,
            Self::Uuid => return None,
            Self::Bytea => bytes(text.strip_prefix(b"\\x")?, out)?,
            Self::Date => days(text, out).map(|days| out.extend((days as i32).to_be_bytes()))?,
            Self::Time => out.extend(micros(text)?.to_be_bytes()),
            Self::Timestamp => timestamp(text, out)?,
            Self::TimestampTz => timestamp(text.strip_suffix(b"Z").or(text.strip_suffix(b"+00"))?, out)?,
            Self::Jsonb => {
                out.push(JSONB_VERSION);
                out.extend_from_slice(text);
            }
            Self::Text => out.extend_from_slice(text),
        }
        Some(())
    }
}

fn decimal(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut stored = Vec::new();
    text.last().filter(|last| last.is_ascii_digit())?;
    numeric::store(&mut stored, text, None)?;
    let Ok(Numeric::Finite(number)) = Numeric::read(&stored) else { return None };
    number.write_binary(out);
    Some(())
}

/// Reads a date of the years 1 to 9999. It is written back at the end of `scratch`, which shows a day that does not exist.
fn days(text: &[u8], scratch: &mut Vec<u8>) -> Option<i64> {
    if text.len() != 10 || text[4] != b'-' || text.starts_with(b"0000") {
        return None;
    }
    let (days, start) = (Cursor(text).date(false)?, scratch.len());
    write_date(scratch, days);
    let exists = scratch[start..] == *text;
    scratch.truncate(start);
    exists.then_some(days)
}

/// Reads a time before `24:00:00`.
fn micros(text: &[u8]) -> Option<i64> {
    let [_, _, b':', b'0'..=b'5', _, b':', b'0'..=b'5', _, fraction @ ..] = text else { return None };
    let mut rest = Cursor(text);
    let micros = i64::try_from(rest.time()?).ok()?;
    (rest.0.is_empty() && matches!(fraction, [] | [b'.', ..]) && micros < MICROS_PER_DAY).then_some(micros)
}

fn timestamp(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (date, [b'T' | b' ', time @ ..]) = text.split_at_checked(10)? else { return None };
    let micros = days(date, out)? * MICROS_PER_DAY + micros(time)?;
    out.extend(micros.to_be_bytes());
    Some(())
}

#[cfg(test)]
mod tests {
    use super::BinaryFormat::*;
    use super::*;

    fn written(format: BinaryFormat, text: &str) -> Option<String> {
        let mut out = Vec::new();
        format.write(text.as_bytes(), &mut out).map(|()| hex::encode(out))
    }

    /// The bytes are those of the types' send functions.
    #[test]
    fn usual_values_are_as_the_server_sends_them() {
        for (format, text, bytes) in [
            (Bool, "true", "01"),
            (Int2, "-2", "fffe"),
            (Float4, "1.1", "3f8ccccd"),
            (Float8, "0", "0000000000000000"),
            (Numeric, "-12345.600", "0003000140000003000109291770"),
            (Numeric, "0.00", "0000000000000002"),
            (Bytea, "\\x00ff", "00ff"),
            (Date, "1999-12-31", "ffffffff"),
            (Time, "00:00:01.5", "000000000016e360"),
            (Timestamp, "2000-01-02T00:00:00", "000000141dd76000"),
            (TimestampTz, "1999-12-31T23:59:59.999999Z", "ffffffffffffffff"),
            (Jsonb, "{}", "017b7d"),
        ] {
            assert_eq!(written(format, text).as_deref(), Some(bytes), "{text}");
        }
    }

    #[test]
    fn other_text_is_left_to_the_server() {
        let others: [(BinaryFormat, &[&str]); 10] = [
            (Bool, &["yes", ""]),
            (Int2, &["32768", " 1", "1.0", "-"]),
            (Float4, &["1e39", "1e-60", "-0", "NaN", "inf"]),
            (Numeric, &["NaN", "1e3", ".", "-", "1.2.3", ""]),
            (Uuid, &["0000000000000-0000-0000-000000000000", "0"]),
            (Bytea, &["ab", "\\xa"]),
            (Date, &["2023-02-29", "0000-01-01", "2024-1-011", "0044-03-15 BC", "infinity"]),
            (Time, &["24:00:00", "10:60:00", "10:00:001", "10:00:00.", "10:00:00.1234567", "10:00:00+02"]),
            (Timestamp, &["2024-01-01", "2024-01-01T00:00:00Z", "2024-04-31 00:00:00"]),
            (TimestampTz, &["2024-01-01T00:00:00", "2024-01-01 00:00:00+02", "Z"]),
        ];
        for (format, texts) in others {
            texts.iter().for_each(|text| assert_eq!(written(format, text), None, "{text}"));
        }
    }
}
