//! Any bytes are a message of pgoutput or are refused, and any text is a value of a type or is refused. A value that
//! is taken gives JSON or an error.

#![no_main]

#[allow(dead_code)]
#[path = "../../src/relay/source/pgoutput/decode/message.rs"]
mod message;

use std::rc::Rc;

use message::{Message, TupleValue};
use wal2cdc_core::encode::{Position, Row, RowValues};
use wal2cdc_core::model::{Attribute, Column, Generated, Labels, Table, TextOutput, Type, TypeKind as T};
use wal2cdc_core::options::{Given, Settings};
use wal2cdc_core::plan::TEXT_STORAGE;
use wal2cdc_core::template::PreparedPlan;
use wal2cdc_fuzz::{NoServer, transaction};

const OPTIONS: [&str; 2] =
    ["{}", r#"{"defaults": "debezium", "schemas.enable": true, "source.position": true}"#];

fn given(kind: T) -> Type {
    let output = TextOutput { function: TextOutput::GIVEN, delimiter: b',', ..TextOutput::default() };
    Type { output, ..Type::plain(kind) }
}

fn columns(types: Vec<Type>) -> (Vec<Attribute>, Vec<Column>) {
    let column = |(position, data_type)| Column {
        name: format!("c{position}"),
        position,
        data_type,
        not_null: false,
        generated: Generated::No,
        default: None,
    };
    let layout = vec![Attribute { storage: TEXT_STORAGE, missing: None }; types.len()];
    (layout, types.into_iter().enumerate().map(column).collect())
}

fn types() -> Vec<Type> {
    let array = |element| given(T::Array { element: Box::new(element), storage: TEXT_STORAGE });
    let (layout, fields) = columns(vec![given(T::Int4), array(given(T::Text))]);
    let composite = given(T::Composite { layout, fields });
    let numbers = [T::Bool, T::Int2, T::Int8, T::Oid, T::Float4, T::Float8, T::Numeric, T::Money];
    let times = [T::Date, T::Time, T::TimeTz, T::Timestamp, T::TimestampTz, T::Interval];
    let others = [T::Bytea, T::Uuid, T::VarBit, T::Point, T::Hstore, T::Enum(Rc::new(Labels::of_text(&[])))];
    let scalars = numbers.into_iter().chain(times).chain(others).map(given);
    scalars.chain([array(given(T::Int4)), array(composite.clone()), composite]).collect()
}

/// A plan of one column for each type, under each of the options.
fn plans() -> Vec<(Rc<Settings>, PreparedPlan)> {
    let mut plans = Vec::new();
    for options in OPTIONS {
        let settings = Rc::new(Settings::resolve(&Given::from_json(options).unwrap(), "slot").unwrap());
        for (layout, columns) in types().into_iter().map(|data_type| columns(vec![data_type])) {
            let plan =
                PreparedPlan::compile(&Table { layout, columns, ..Table::default() }, &settings, &NoServer);
            plans.push((Rc::clone(&settings), plan.unwrap()));
        }
    }
    plans
}

thread_local! {
    static PLANS: Vec<(Rc<Settings>, PreparedPlan)> = plans();
}

fn read_as_value(text: &[u8]) {
    let buffer = &mut Vec::new();
    PLANS.with(|plans| {
        for (settings, plan) in plans {
            let Some(value) = plan.columns[0].read_text(text, buffer) else { continue };
            let mut row = RowValues::default();
            row.push(value);
            let _ = transaction(settings, |encoder, io| {
                encoder.insert(plan, Row::Values(&row), Position::default(), io)
            });
        }
    });
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(Message::Row(change)) = Message::parse(data) {
        for tuple in change.old.into_iter().chain(change.new) {
            assert_eq!(tuple.values().count(), tuple.len);
            if let Some(TupleValue::Text(text)) = tuple.values().last() {
                read_as_value(text);
            }
        }
    }
    read_as_value(data);
});
