//! The bytes are those that `pageinspect` shows for the same values.

use super::*;
use crate::model::{Table, Type, TypeKind as T};
use crate::options::MaskRule;
use crate::testing::{TestHost, VARLENA, bytes, fixed, settings, table};

const TWELVE_FIFTY: &str = "0081 0c00 8813";
const DOCUMENT: &str = "02000020 01000080 02000000 1b000050 03000000 62616100 \
                        03000040 0a000090 00000040 00000030 28000000808001008813 782279";
/// `{{1,2},{3,4}}`
const SQUARE: &str = "02000000 00000000 17000000 02000000 02000000 01000000 01000000 \
                      01000000 02000000 03000000 04000000";

fn codec(data_type: &Type, option: &str) -> Codec {
    let option = option.split_once('=').map(|(name, value)| format!("{name:?}: {value:?}"));
    Codec::choose(data_type, &settings(&format!("{{{}}}", option.unwrap_or_default())).modes)
}

fn written(room: usize, write: impl FnOnce(&mut Writer) -> Written) -> Result<String, Fault> {
    let (mut out, host) = (Vec::new(), TestHost::default());
    write(&mut Writer::new(&mut out, &mut Scratch::default(), &host, room))?;
    Ok(String::from_utf8(out).unwrap())
}

fn json_of(kind: T, option: &str, stored: &str) -> Result<String, Fault> {
    written(1000, |w| codec(&Type::plain(kind), option).write(w, &bytes(stored)))
}

fn check<const N: usize>(cases: [(T, &str, &str, &str); N]) {
    for (kind, option, stored, expected) in cases {
        assert_eq!(json_of(kind.clone(), option, stored).as_deref(), Ok(expected), "{kind:?} with {option}");
    }
}

fn array_of(kind: T, storage: crate::model::Storage) -> T {
    T::Array { element: Box::new(Type::plain(kind)), storage }
}

#[test]
fn scalars() {
    check([
        (T::Bool, "", "01", "true"),
        (T::Int2, "", "0080", "-32768"),
        (T::Int8, "", "feffffffffffffff", "-2"),
        (T::Int8, "bigint.handling.mode=string", "feffffffffffffff", r#""-2""#),
        (T::Float8, "", "9a9999999999b93f", "0.1"),
        (T::Text, "", "c3a9 22 0a", r#""é\"\n""#),
        (T::Name, "", "6162 0000 63", r#""ab""#),
        (T::Bytea, "binary.handling.mode=base64", "00ff", r#""AP8=""#),
        (T::Bytea, "binary.handling.mode=hex", "00ff", r#""00ff""#),
        (T::Uuid, "", "00112233445566778899aabbccddeeff", r#""00112233-4455-6677-8899-aabbccddeeff""#),
        (T::Textual, "", "", r#""printed""#),
    ]);
}

#[test]
fn decimals_in_each_mode() {
    check([
        (T::Numeric, "decimal.handling.mode=number", TWELVE_FIFTY, "12.50"),
        (T::Numeric, "decimal.handling.mode=string", TWELVE_FIFTY, r#""12.50""#),
        (T::Numeric, "decimal.handling.mode=double", TWELVE_FIFTY, "12.5"),
        (T::Numeric, "decimal.handling.mode=precise", TWELVE_FIFTY, r#"{"scale":1,"value":"fQ=="}"#),
        (T::Numeric, "decimal.handling.mode=string", "00c0", r#""NAN""#),
        (T::Money, "decimal.handling.mode=string", "fbffffffffffffff", r#""-0.05""#),
    ]);
    let declared = Type { modifier: (10 << 16 | 2) + 4, ..Type::plain(T::Numeric) };
    let precise = codec(&declared, "decimal.handling.mode=precise");
    // 1250 is 0x04e2.
    assert_eq!(written(100, |w| precise.write(w, &bytes(TWELVE_FIFTY))).unwrap(), r#""BOI=""#);
    assert_eq!(
        json::rendered(|out| precise.schema().write(out)),
        r#"{"type":"bytes","optional":false,"name":"org.apache.kafka.connect.data.Decimal","version":1,"parameters":{"scale":"2","connect.decimal.precision":"10"}}"#
    );
}

#[test]
fn times_in_each_mode() {
    let (leap_day, interval) = ("0886724183b50200", "a061936c03000000 03000000 0e000000");
    check([
        (T::Date, "time.precision.mode=iso", "ffffffff", r#""1999-12-31""#),
        (T::Date, "time.precision.mode=adaptive", "ffffffff", "10956"),
        (T::Date, "time.precision.mode=iso", "ffffff7f", r#""infinity""#),
        (T::Timestamp, "time.precision.mode=iso", leap_day, r#""2024-02-29T12:34:56.789""#),
        (T::Timestamp, "time.precision.mode=connect", leap_day, "1709210096789"),
        (T::TimestampTz, "", leap_day, r#""2024-02-29T12:34:56.789000Z""#),
        (T::TimeTz, "time.precision.mode=iso", "00b0eb0e0a000000 a8b2ffff", r#""12:00:00+05:30""#),
        (T::TimeTz, "time.precision.mode=adaptive", "00b0eb0e0a000000 a8b2ffff", r#""06:30:00Z""#),
        (T::Interval, "interval.handling.mode=iso", interval, r#""P1Y2M3DT4H5M6.5S""#),
        (T::Interval, "interval.handling.mode=numeric", interval, "37091106500000"),
    ]);
    assert_eq!(
        json_of(T::Timestamp, "time.precision.mode=nanoseconds", "0000000000000040"),
        Err(Fault::TimeRange)
    );
}

#[test]
fn nested_values() {
    let Table { layout, columns: fields, .. } = table(&[("n", T::Int4), ("s", T::Text)]);
    let pair = "28555701 32350000 00000000 fcff 0200 020c 18 00 07000000 09782079";
    let with_null =
        "01000000 20000000 19000000 03000000 01000000 0500000000000000 1400000061000000 1800000062630000";
    check([
        (T::Jsonb, "json.handling.mode=embed", DOCUMENT, r#"{"b":[1.5,null,true],"aa":"x\"y"}"#),
        (
            T::Jsonb,
            "json.handling.mode=string",
            DOCUMENT,
            r#""{\"b\": [1.5, null, true], \"aa\": \"x\\\"y\"}""#,
        ),
        (T::Jsonb, "json.handling.mode=embed", "01000050 01000080 73", r#""s""#),
        (array_of(T::Int4, fixed(4)), "", SQUARE, "[[1,2],[3,4]]"),
        (array_of(T::Text, VARLENA), "", with_null, r#"["a",null,"bc"]"#),
        (T::Composite { layout, fields }, "", pair, r#"{"n":7,"s":"x y"}"#),
    ]);
}

#[test]
fn a_second_dimension_needs_another_schema() {
    let codec = codec(&Type::plain(array_of(T::Int4, fixed(4))), "");
    let mismatch = codec.mismatch(&bytes(SQUARE)).unwrap();
    let of = |items: Schema| Kind::Array(Box::new(items));
    assert_eq!(mismatch.adapt(codec.schema()), of(of(Kind::Int32.optional()).optional()).required());
}

#[test]
fn masks_cut_by_character_and_apply_to_text_only() {
    let modes = settings("{}").modes;
    let masked = |rule: MaskRule, kind: T| {
        let data_type = Type::plain(kind);
        let codec = Codec::choose(&data_type, &modes);
        let mask = Mask::new(&rule, &data_type, &codec, &modes)?;
        written(100, |w| mask.write(w, &codec, "éléphant".as_bytes())).ok()
    };
    assert_eq!(masked(MaskRule::Stars(3), T::Text).unwrap(), r#""***""#);
    assert_eq!(masked(MaskRule::Truncate(3), T::Text).unwrap(), r#""élé""#);
    assert_eq!(masked(MaskRule::Stars(3), T::Int4), None);
}

#[test]
fn a_value_beyond_the_limit_is_refused() {
    let codec = codec(&Type::plain(T::Text), "");
    assert_eq!(written(5000, |w| codec.write(w, &[b'\n'; 4500])), Err(Fault::TooBig));
    assert_eq!(written(5000, |w| codec.write(w, &[b'a'; 4500])).map(|json| json.len()), Ok(4502));
}

#[test]
fn a_numeric_that_no_server_stores_is_malformed() {
    let (no_first_group, zero_first_group, group_over_9999) = ("0000 0601", "0180 0000 0100", "0080 653a");
    for stored in [no_first_group, zero_first_group, group_over_9999] {
        for mode in ["decimal.handling.mode=number", "decimal.handling.mode=precise"] {
            assert_eq!(json_of(T::Numeric, mode, stored), Err(Fault::Malformed), "{stored}");
        }
    }
}

#[test]
fn a_bare_jsonb_value_is_exactly_one() {
    for stored in ["00000050", "02000050 00000040 00000040"] {
        assert_eq!(json_of(T::Jsonb, "json.handling.mode=embed", stored), Err(Fault::Malformed), "{stored}");
    }
}
