//! The way back from a `readable` image: each value as the text that its type's input function takes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustc_hash::FxHashMap;
use serde_json::value::RawValue;

use crate::error::{Code, Error, Result};
use crate::model::{Column, Type, TypeKind as T};
use crate::options::DEFAULT_PLACEHOLDER;

/// What stands in an image for a value that `erase` removed.
pub const ERASED: &str = "__wal2cdc_erased_value";

/// PostgreSQL's own limit on an array.
const MAX_DIMENSIONS: usize = 6;
/// Each level of nesting can double a value's escapes.
const MAX_LITERAL_BYTES: usize = 256 << 20;
const PLACEHOLDER_UUID: &str = "\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"";

/// Why a value has no literal.
enum Refusal {
    Placeholder,
    Expected(&'static str),
    TooLong,
}

/// The attribute position and the literal of each column that the image has; `None` for a null. Other fields of the
/// image are ignored. A `money` literal is for `lc_monetary=C`.
pub fn literals(columns: &[Column], image: &str) -> Result<Vec<(usize, Option<String>)>> {
    let fields = fields(image).map_err(|_| {
        Error::option("an image must be a JSON object", "Pass an event's \"after\" or \"before\".")
    })?;
    let convert = |(column, value): (&Column, &RawValue)| {
        literal(&column.data_type, value)
            .map(|text| (column.position, text))
            .map_err(|why| why.at(&column.name))
    };
    columns.iter().filter_map(|column| Some((column, *fields.get(&column.name)?))).map(convert).collect()
}

impl Refusal {
    fn at(self, column: &str) -> Error {
        match self {
            Self::Placeholder => Error::new(
                Code::NotInRequiredState,
                format!("the image has a placeholder for column \"{column}\", and not its value"),
                "Leave the field out, and pass the copy's row in place of NULL to keep its value. \
                 REPLICA IDENTITY FULL puts unchanged large values into later events.",
            ),
            Self::Expected(what) => Error::option(
                format!("the image's value for column \"{column}\" is not {what}"),
                "populate takes images made under the default options for values.",
            ),
            Self::TooLong => Error::new(
                Code::LimitExceeded,
                format!("the text of column \"{column}\" would be longer than {MAX_LITERAL_BYTES} bytes"),
                "Load this column in another way.",
            ),
        }
    }
}

fn fields(object: &str) -> Result<FxHashMap<String, &RawValue>, Refusal> {
    serde_json::from_str(object).map_err(|_| Refusal::Expected("an object"))
}

fn literal(data_type: &Type, value: &RawValue) -> Result<Option<String>, Refusal> {
    let json = value.get();
    let text = match (json.as_bytes().first(), &data_type.kind) {
        (Some(b'n'), _) => return Ok(None),
        (Some(b'"'), _) => serde_json::from_str(json).map_err(|_| Refusal::Expected("valid text"))?,
        (Some(b'['), T::Array { element, .. }) => {
            return array(element, data_type.output.delimiter.into(), json, 1).map(Some);
        }
        (Some(b'{'), T::Composite { fields, .. }) => return composite(fields, json).map(Some),
        (Some(b'[' | b'{'), kind) if !matches!(kind, T::Json | T::Jsonb) => {
            return Err(Refusal::Expected("a single value"));
        }
        (_, T::Date | T::Time | T::Timestamp | T::TimestampTz | T::Interval | T::Bit | T::VarBit) => {
            return Err(Refusal::Expected("a string"));
        }
        _ => json.to_owned(),
    };
    if text == DEFAULT_PLACEHOLDER || text == ERASED {
        return Err(Refusal::Placeholder);
    }
    if text.contains('\0') {
        return Err(Refusal::Expected("free of \\u0000"));
    }
    Ok(Some(match data_type.kind {
        T::Bytea => {
            let bytes = STANDARD.decode(text).map_err(|_| Refusal::Expected("base64"))?;
            if bytes == DEFAULT_PLACEHOLDER.as_bytes() {
                return Err(Refusal::Placeholder);
            }
            format!("\\x{}", hex::encode(bytes))
        }
        T::Date | T::Timestamp | T::TimestampTz => with_era(&text).unwrap_or(text),
        T::Money => {
            cents(&text, data_type.modifier).ok_or(Refusal::Expected("an amount of this currency"))?
        }
        _ => text,
    }))
}

/// Appends an element or a field in double quotes.
fn push_quoted(out: &mut String, text: &str) -> Result<(), Refusal> {
    out.push('"');
    for c in text.chars() {
        out.extend(matches!(c, '"' | '\\').then_some('\\'));
        out.push(c);
    }
    out.push('"');
    if out.len() > MAX_LITERAL_BYTES { Err(Refusal::TooLong) } else { Ok(()) }
}

/// Whether an array stands for an unavailable value. Under a schema, a placeholder takes its column's type: a list of
/// its bytes, or of the UUID that is made of it.
fn is_typed_placeholder(element: &Type, items: &[&RawValue]) -> bool {
    match (&element.kind, items) {
        (T::Uuid, [only]) => only.get() == PLACEHOLDER_UUID,
        (T::Int4 | T::Int8, _) => {
            items.iter().map(|item| item.get().parse().ok()).eq(DEFAULT_PLACEHOLDER.bytes().map(Some))
        }
        _ => false,
    }
}

/// A space as the delimiter stands for `int2vector` and `oidvector`, which have neither braces nor quotes.
fn array(element: &Type, delimiter: char, json: &str, dimension: usize) -> Result<String, Refusal> {
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|_| Refusal::Expected("a list"))?;
    if is_typed_placeholder(element, &items) {
        return Err(Refusal::Placeholder);
    }
    if delimiter == ' ' {
        return Ok(items.iter().map(|item| item.get()).collect::<Vec<_>>().join(" "));
    }
    let mut out = String::from("{");
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(delimiter));
        if item.get().starts_with('[')
            && !matches!(element.kind, T::Array { .. })
            && dimension < MAX_DIMENSIONS
        {
            out += &array(element, delimiter, item.get(), dimension + 1)?;
        } else if let Some(text) = literal(element, item)? {
            push_quoted(&mut out, &text)?;
        } else {
            out += "NULL";
        }
    }
    Ok(out + "}")
}

fn composite(columns: &[Column], json: &str) -> Result<String, Refusal> {
    let (fields, mut out) = (fields(json)?, String::from("("));
    for (index, column) in columns.iter().enumerate() {
        out.extend((index > 0).then_some(','));
        if let Some(text) =
            fields.get(&column.name).map_or(Ok(None), |value| literal(&column.data_type, value))?
        {
            push_quoted(&mut out, &text)?;
        }
    }
    Ok(out + ")")
}

/// ISO 8601's year 0 is 1 BC, and PostgreSQL reads no sign on a year. `None` for what starts with no year.
pub fn with_era(iso: &str) -> Option<String> {
    let (year, rest) = iso.split_at(1 + iso.get(1..)?.find('-')?);
    let year: i32 = year.parse().ok()?;
    Some(if year > 0 { format!("{year:04}{rest}") } else { format!("{:04}{rest} BC", 1 - i64::from(year)) })
}

/// An amount with `scale` decimal places, written with two for the same number of smallest units.
fn cents(amount: &str, scale: i32) -> Option<String> {
    let (sign, amount) = amount.strip_prefix('-').map_or(("", amount), |rest| ("-", rest));
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let scale = usize::try_from(scale).ok().filter(|&scale| fraction.len() <= scale)?;
    let units: u64 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
    Some(format!("{sign}{}.{:02}", units / 100, units % 100))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn years_get_their_era() {
        let dates = ["2024-02-29", "+10000-01-01T00:00:00Z", "0000-01-01", "-0043-03-15"].map(with_era);
        assert_eq!(
            dates.map(Option::unwrap),
            ["2024-02-29", "10000-01-01T00:00:00Z", "0001-01-01 BC", "0044-03-15 BC"]
        );
        assert_eq!(["infinity", "-infinity", "", "é-"].map(with_era), [None, None, None, None]);
    }

    #[test]
    fn money_keeps_its_smallest_units_in_any_currency() {
        let amounts = [("12.30", 2), ("-5", 0), ("1.5", 3), ("1.234", 2), ("1e3", 2)];
        let expected = [Some("12.30"), Some("-0.05"), Some("15.00"), None, None];
        assert_eq!(
            amounts.map(|(amount, scale)| cents(amount, scale)),
            expected.map(|text| text.map(String::from))
        );
    }
}
