//! The bytes are those that `pageinspect` shows for the same values.

use super::array::Array;
use super::jsonb::{Container, ContainerKind, Item};
use super::numeric::{self, Numeric};
use super::range::Ranges;
use super::tuple::Tuple;
use super::*;
use crate::json;
use crate::testing::{VARLENA, bytes, fixed};

/// `(7, 'ada', NULL, 12.50, -2::int8)`
const TUPLE: &str = "d6020000 00000000 0b000000 000000000100 0500 0308 18 1b \
                     07000000 09616461 0f00810c008813 00 feffffffffffffff";
const NUMERICS: [(&str, &str); 4] = [
    ("12.50", "0081 0c00 8813"),
    ("-0.00012", "ffa2 0100 d007"),
    ("100000000", "0280 0100"),
    ("0.00", "0081"),
];

fn printed(stored: &[u8]) -> String {
    let Ok(Numeric::Finite(number)) = Numeric::read(stored) else { panic!("{stored:?} is not finite") };
    json::rendered(|out| number.write(out))
}

fn located(tuple: &[u8]) -> Result<Vec<(Form, String)>, Fault> {
    let layout = [fixed(4), VARLENA, VARLENA, VARLENA, fixed(8), fixed(4)];
    let mut spans = [Span::empty(Form::Null); 6];
    let data = Tuple::heap(tuple)?.locate(&layout, &mut spans)?;
    Ok(spans.iter().map(|span| (span.form, hex::encode(span.of(data)))).collect())
}

#[test]
fn a_tuple_has_nulls_padding_and_attributes_that_came_later() {
    let expected = [
        (Form::Plain, "07000000"),
        (Form::Plain, "616461"),
        (Form::Null, ""),
        (Form::Plain, "00810c008813"),
        (Form::Plain, "feffffffffffffff"),
        (Form::Missing, ""),
    ];
    assert_eq!(located(&bytes(TUPLE)).unwrap(), expected.map(|(form, value)| (form, value.to_owned())));
}

#[test]
fn a_tuple_that_is_cut_anywhere_is_malformed() {
    let tuple = bytes(TUPLE);
    for len in 0..tuple.len() {
        assert_eq!(located(&tuple[..len]), Err(Fault::Malformed), "{len} bytes");
    }
}

#[test]
fn a_varlena_is_told_by_its_header() {
    let read = |digits: &str| next_value(&bytes(digits), 0, VARLENA).map(|it| (it.form, it.start, it.end));
    assert_eq!(read("07 6162"), Ok((Form::Plain, 1, 3)));
    assert_eq!(read("18000000 6162"), Ok((Form::Plain, 4, 6)));
    assert_eq!(read("26000000 01000000 00"), Ok((Form::Packed, 0, 9)));
    assert_eq!(read(&format!("0112{}", "00".repeat(16))), Ok((Form::Toasted, 0, 18)));
    assert_eq!(read("0105 00000000"), Err(Fault::Malformed));
    assert_eq!(read("04000000"), Err(Fault::Malformed), "shorter than its own header");
}

#[test]
fn numerics_are_read_and_stored_as_the_server_does() {
    let tiny = format!("0.{}1", "0".repeat(69));
    for (text, stored) in NUMERICS.into_iter().chain([(&*tiny, "4600 eeff 6400")]) {
        assert_eq!(printed(&bytes(stored)), text);
        assert_eq!(numeric::stored(text, None), Some(bytes(stored)), "{text}");
    }
    assert!(matches!(Numeric::read(&bytes("00c0")), Ok(Numeric::NaN)));
}

#[test]
fn a_numeric_is_stored_at_a_scale_that_holds_it() {
    assert_eq!(numeric::stored("12.5", Some(2)), Some(bytes("0081 0c00 8813")));
    assert_eq!(numeric::stored("12.5000", Some(2)), Some(bytes("0081 0c00 8813")));
    assert_eq!(numeric::stored("-0.0", Some(2)), Some(bytes("0081")));
    for text in ["12.501", "1e5", "1.2.3", "NaN"] {
        assert_eq!(numeric::stored(text, Some(2)), None, "{text}");
    }
}

#[test]
fn any_plain_number_is_printed_as_it_was_stored() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut digits = |most| -> String {
            (0..random.usize(1..most)).map(|_| if random.bool() { '0' } else { random.digit(10) }).collect()
        };
        let text = format!("-1{}.{}", digits(300), digits(80));
        assert_eq!(printed(&numeric::stored(&text, None).unwrap()), text);
    }
}

#[test]
fn an_array_gives_its_elements_in_order() {
    // {a,NULL,bc}
    let value = bytes(
        "01000000 20000000 19000000 03000000 01000000 0500000000000000 1400000061000000 1800000062630000",
    );
    let mut array = Array::read(&value).unwrap();
    assert_eq!((array.lengths(), array.count(), array.has_nulls()), (&[3][..], Ok(3), true));
    let elements =
        [(); 3].map(|()| array.next(VARLENA).map(|span| (span.form, span.of(array.data))).unwrap());
    assert_eq!(elements, [(Form::Plain, &b"a"[..]), (Form::Null, b""), (Form::Plain, b"bc")]);
    assert_eq!(Array::lower_bounds(&value), Ok(vec![1]));
    assert!(Array::read(&bytes("07000000 00000000 17000000")).is_err(), "more dimensions than any array has");
}

#[test]
fn a_jsonb_object_gives_its_keys_shortest_first() {
    // {"b": [1.5, null, true], "aa": "x\"y"}
    let document = bytes(
        "02000020 01000080 02000000 1b000050 03000000 62616100 \
         03000040 0a000090 00000040 00000030 28000000808001008813 782279",
    );
    let mut object = Container::open(&document, 0).unwrap();
    assert!(object.kind == ContainerKind::Object && object.remaining == 2);
    assert_eq!(object.next_key(&document), Ok(&b"b"[..]));
    let Ok(Item::Container(mut array)) = object.next_item(&document) else { panic!("no container") };
    assert!(matches!(array.next_item(&document), Ok(Item::Number(number)) if printed(number) == "1.5"));
    assert!(matches!(array.next_item(&document), Ok(Item::Null)));
    assert!(matches!(array.next_item(&document), Ok(Item::Bool(true))));
    assert_eq!(object.next_key(&document), Ok(&b"aa"[..]));
    assert!(matches!(object.next_item(&document), Ok(Item::String(b"x\"y"))));
}

#[test]
fn ranges_give_their_finite_bounds() {
    let bounds = |mut ranges: Ranges| {
        let mut all = Vec::new();
        while let Some(range) = ranges.next().unwrap() {
            assert_eq!(range.inclusive, [true, false]);
            all.extend(range.bounds.map(|span| hex::encode(span.of(ranges.data))));
        }
        all
    };
    let from_one = bytes("420f0000 0b00800100 12");
    assert_eq!(bounds(Ranges::of_range(&from_one, VARLENA).unwrap()), ["00800100", ""]);
    let two = bytes("63110000 02000000 08000000 02020000 01000000 03000000 05000000 07000000");
    assert_eq!(
        bounds(Ranges::of_multirange(&two, fixed(4)).unwrap()),
        ["01000000", "03000000", "05000000", "07000000"]
    );
}
