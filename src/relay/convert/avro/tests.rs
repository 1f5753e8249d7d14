//! The recordings in `tests/debezium/avro` hold the bytes and schemas. These are the cases that Debezium has none for.

use super::changes;
use super::encode::{self, Cause, Mismatch};
use super::schema::AvroSchema;

const PLACEHOLDER: &str = r#""GONE""#;

fn row(columns: &str) -> String {
    format!(r#"{{"type":"struct","fields":[{columns}],"optional":false,"name":"t.Value"}}"#)
}

fn column(kind: &str, is_optional: bool) -> String {
    let items = r#""items":{"type":"int32","optional":true}"#;
    let id = r#"{"type":"int32","optional":false,"field":"id"}"#;
    row(&format!(r#"{{"type":"{kind}",{items},"optional":{is_optional},"field":"c"}},{id}"#))
}

fn encoded(connect: &str, payload: &str) -> Result<(Vec<u8>, Vec<String>), Mismatch> {
    let (schema, _) = AvroSchema::of(connect, true).unwrap();
    let (mut out, mut names) = Default::default();
    encode::write(&schema, payload, PLACEHOLDER, Some(&mut names), &mut out).map(|()| (out, names))
}

#[test]
fn a_value_that_does_not_fit_is_null_and_named_or_an_error() {
    for (kind, json, cause) in [
        ("array", "[[1,2],[3,4]]", Cause::Dimensions),
        ("array", PLACEHOLDER, Cause::Placeholder),
        ("bytes", PLACEHOLDER, Cause::Placeholder),
        ("int16", "32768", Cause::Type),
        ("string", r#"{"a":"}"}"#, Cause::Type),
    ] {
        let payload = format!(r#"{{"c":{json},"id":1}}"#);
        assert_eq!(encoded(&column(kind, true), &payload), Ok((vec![0, 2], vec!["c".into()])));
        assert_eq!(encoded(&column(kind, false), &payload), Err(Mismatch { field: Some("c".into()), cause }));
    }
}

#[test]
fn a_required_value_that_is_missing_is_a_named_zero_in_an_old_row_and_an_error_in_a_new_one() {
    let image =
        |name| column("bytes", false).replace(r#"false,"name""#, &format!(r#"true,"field":"{name}","name""#));
    let envelope =
        row(&format!("{},{}", image("before"), image("after"))).replace(r#"false,"name":"t.Value""#, "false");
    let old = encoded(&envelope, r#"{"before":{"c":null,"id":1},"after":null}"#);
    assert_eq!(old, Ok((vec![2, 2, 0, 2, 0], vec!["before.c".into()])));
    let new = encoded(&envelope, r#"{"before":null,"after":{"c":null,"id":1}}"#);
    assert_eq!(new, Err(Mismatch { field: Some("after.c".into()), cause: Cause::Null }));
}

#[test]
fn members_may_be_missing_unknown_spaced_or_in_any_order() {
    let schema = column("array", true);
    let payload = r#"{ "x": [{}], "id" : -1 , "\u0063": [ 64 , null ] }"#;
    assert_eq!(encoded(&schema, payload), Ok((vec![2, 4, 2, 0x80, 1, 0, 0, 1], vec![])));
    assert_eq!(encoded(&schema, r#"{"id":1}"#), Ok((vec![0, 2], vec!["c".into()])));
}

#[test]
fn a_payload_that_is_cut_anywhere_is_an_error() {
    let (schema, payload) = (column("array", true), r#"{"c":[1,null],"é":"é\"","id":1}"#);
    for (end, _) in payload.char_indices() {
        assert!(encoded(&schema, &payload[..end]).is_err(), "{end}");
    }
}

#[test]
fn the_columns_that_differ_are_named() {
    let text = |connect: String| AvroSchema::of(&connect, true).unwrap().1;
    let old = text(column("int32", true));
    let new = text(row(
        r#"{"type":"string","optional":false,"field":"c"},{"type":"int32","optional":false,"field":"n"}"#,
    ));
    assert_eq!(
        changes::between(&old, &new),
        "the column \"c\" has changed from optional int to required string, the column \"n\" is new and has no \
         default, the column \"id\" is gone"
    );
}
