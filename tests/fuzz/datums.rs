//! Any bytes, read as a heap tuple, an array, a composite, a jsonb or a numeric, give JSON or an error with a hint.
//! The input's first byte chooses the reader and the options.

#![no_main]

use std::rc::Rc;

use wal2cdc_core::encode::{Position, Row};
use wal2cdc_core::model::{Attribute, Column, Generated, Identity, Storage, Table, Type, TypeKind};
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::template::PreparedPlan;
use wal2cdc_fuzz::{NoServer, transaction};

const OPTIONS: [&str; 4] = [
    r#""json.handling.mode": "embed", "decimal.handling.mode": "number""#,
    r#""json.handling.mode": "string", "decimal.handling.mode": "double", "oversize.handling": "placeholder""#,
    r#""json.handling.mode": "embed", "decimal.handling.mode": "precise""#,
    r#""defaults": "debezium", "schemas.enable": true"#,
];
const VARLENA: Storage = Storage { length: None, align: 4 };

struct Case {
    settings: Rc<Settings>,
    plan: PreparedPlan,
    /// Whether the input is a whole tuple, and not the value of its one column.
    is_tuple: bool,
}

fn fixed(length: u8) -> Storage {
    Storage { length: Some(length.into()), align: length }
}

fn array(element: Type, storage: Storage) -> Type {
    Type::plain(TypeKind::Array { element: Box::new(element), storage })
}

fn table(types: Vec<(Type, Storage)>) -> Table {
    let mut table = Table { identity: Identity::Full, ..Table::default() };
    for (position, (data_type, storage)) in types.into_iter().enumerate() {
        let (name, generated) = (format!("c{position}"), Generated::No);
        table.layout.push(Attribute { storage, missing: None });
        table.columns.push(Column { name, position, data_type, not_null: false, generated, default: None });
    }
    table
}

fn mixed_table() -> Table {
    use TypeKind::*;
    table(vec![
        (Type::plain(Bool), fixed(1)),
        (Type::plain(Text), VARLENA),
        (Type::plain(Numeric), VARLENA),
        (Type::plain(Int2), fixed(2)),
        (Type::plain(Jsonb), VARLENA),
        (array(Type::plain(Int4), fixed(4)), VARLENA),
        (Type::plain(TimestampTz), fixed(8)),
        (Type::plain(Date), fixed(4)),
        (Type::plain(Float8), fixed(8)),
    ])
}

fn value_types() -> [Type; 8] {
    let Table { layout, columns: fields, .. } = mixed_table();
    let numeric_12_2 = Type { modifier: (12 << 16 | 2) + 4, ..Type::plain(TypeKind::Numeric) };
    [
        Type::plain(TypeKind::Numeric),
        numeric_12_2.clone(),
        Type::plain(TypeKind::Jsonb),
        array(Type::plain(TypeKind::Int8), fixed(8)),
        array(Type::plain(TypeKind::Text), VARLENA),
        array(Type::plain(TypeKind::Jsonb), VARLENA),
        array(numeric_12_2, VARLENA),
        Type::plain(TypeKind::Composite { layout, fields }),
    ]
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for options in OPTIONS {
        let given = Given::from_json(&format!(r#"{{"max.event.bytes": 16384, {options}}}"#)).unwrap();
        let settings = Rc::new(Settings::resolve(&given, "slot").unwrap());
        let values = value_types().map(|data_type| (table(vec![(data_type, VARLENA)]), false));
        for (table, is_tuple) in values.into_iter().chain([(mixed_table(), true)]) {
            let plan = PreparedPlan::compile(&table, &settings, &NoServer).unwrap();
            cases.push(Case { settings: Rc::clone(&settings), plan, is_tuple });
        }
    }
    cases
}

/// Makes a heap tuple of one varlena.
fn tuple_of(value: &[u8]) -> Vec<u8> {
    let mut header = [0; 24];
    (header[18], header[22]) = (1, 24);
    [&header[..], &((value.len() as u32 + 4) << 2).to_le_bytes(), value].concat()
}

thread_local! {
    static CASES: Vec<Case> = cases();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, bytes)) = input.split_first() else { return };
    CASES.with(|cases| {
        let case = &cases[usize::from(choice) % cases.len()];
        let tuple = if case.is_tuple { bytes.to_vec() } else { tuple_of(bytes) };
        let sent = transaction(&case.settings, |encoder, io| {
            encoder.insert(&case.plan, Row::Heap(&tuple), Position::default(), io)
        });
        if let Err(refusal) = sent {
            assert!(!refusal.hint.is_empty(), "{refusal}");
        }
    });
});
