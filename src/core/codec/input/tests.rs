use crate::codec::Codec;
use crate::model::{Attribute, Column, Generated, TextOutput, Type, TypeKind as T};
use crate::plan::TEXT_STORAGE;
use crate::testing::{TestHost, settings};

fn array(element: Type) -> Type {
    let kind = T::Array { element: Box::new(element), storage: TEXT_STORAGE };
    Type { output: TextOutput { delimiter: b',', ..TextOutput::default() }, ..Type::plain(kind) }
}

fn pair() -> Type {
    let field = |(position, name): (usize, &str)| Column {
        name: name.into(),
        position,
        data_type: Type::plain(T::Text),
        not_null: false,
        generated: Generated::No,
        default: None,
    };
    Type::plain(T::Composite {
        layout: vec![Attribute { storage: TEXT_STORAGE, missing: None }; 2],
        fields: ["a", "b"].into_iter().enumerate().map(field).collect(),
    })
}

fn json(data_type: &Type, text: &str) -> Option<String> {
    let modes = settings(r#"{"hstore.handling.mode": "map"}"#).modes;
    let stored = data_type.read_text(text.as_bytes(), &modes)?;
    Some(Codec::choose(data_type, &modes).json(&stored, &TestHost::default()).unwrap())
}

fn samples() -> Vec<(Type, &'static str, &'static str)> {
    let plain = Type::plain;
    vec![
        (plain(T::Int8), "-9223372036854775808", "-9223372036854775808"),
        (plain(T::Numeric), "-0.00120", "-0.00120"),
        (plain(T::Money), "-$92,233,720,368,547,758.08", "-92233720368547758.08"),
        (plain(T::Date), "0044-03-15 BC", r#""-0043-03-15""#),
        (plain(T::TimestampTz), "2024-02-29 01:02:03.5+00", r#""2024-02-29T01:02:03.500000Z""#),
        (plain(T::TimeTz), "24:00:00-05:30:15", r#""24:00:00-05:30:15""#),
        (plain(T::Interval), "-1 years -2 mons +3 days -04:05:06.7", r#""P-1Y-2M3DT-4H-5M-6.7S""#),
        (plain(T::Hstore), r#""a\""=>NULL"#, r#"{"a\"":null}"#),
        (array(plain(T::Int4)), "[0:1][1:2]={{1,NULL},{3,4}}", "[[1,null],[3,4]]"),
        (array(plain(T::Text)), r#"{"NULL","","a\\b"}"#, r#"["NULL","","a\\b"]"#),
        (pair(), r#"(,"x""y")"#, r#"{"a":null,"b":"x\"y"}"#),
        (array(pair()), r#"{"(\"\",b)",NULL}"#, r#"[{"a":"","b":"b"},null]"#),
    ]
}

#[test]
fn text_gives_the_json_of_its_value() {
    for (data_type, text, expected) in samples() {
        assert_eq!(json(&data_type, text).as_deref(), Some(expected));
    }
}

#[test]
fn text_that_is_cut_or_ragged_is_refused() {
    for (data_type, text, _) in samples().into_iter().filter(|(_, text, _)| text.ends_with(['}', ')'])) {
        (0..text.len()).for_each(|len| assert_eq!(json(&data_type, &text[..len]), None, "{}", &text[..len]));
    }
    for text in ["{{1},{2,3}}", "{{1},2}", "{1,{2}}", "{{{{{{{1}}}}}}}", "{2147483648}", "{1}x"] {
        assert_eq!(json(&array(Type::plain(T::Int4)), text), None, "{text}");
    }
}

#[test]
fn a_composite_with_more_or_fewer_fields_is_refused() {
    assert_eq!([json(&pair(), "(a)"), json(&pair(), "(a,b,c)")], [None, None]);
}

#[test]
fn the_longest_number_keeps_its_digits() {
    let text = format!("{}.{}", "9".repeat(131_072), "1".repeat(16_383));
    let stored = Type::plain(T::Numeric).read_text(text.as_bytes(), &settings("{}").modes).unwrap();
    let Ok(crate::datum::numeric::Numeric::Finite(number)) = crate::datum::numeric::Numeric::read(&stored)
    else {
        panic!("no number")
    };
    let mut printed = Vec::new();
    number.write(&mut printed);
    assert_eq!(printed, text.as_bytes());
}
