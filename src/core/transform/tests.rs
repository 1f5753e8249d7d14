use serde_json::{Value, json};

use crate::encode::Row;
use crate::model::{Table, TypeKind as T};
use crate::testing::{AT, messages, records, row, table};

fn orders() -> Table {
    table(&[("id", T::Int4), ("status", T::Text)])
}

fn outbox() -> Table {
    table(&[("id", T::Int4), ("aggregatetype", T::Text), ("aggregateid", T::Text), ("payload", T::Text)])
}

/// Returns the records of inserting a row and deleting it.
fn life_of(table: &Table, texts: &[&str], mut options: Value) -> Vec<Value> {
    options["format"] = json!("record");
    options["tombstones.on.delete"] = json!(true);
    let row = row(7, texts);
    records(table, &options.to_string(), |encoder, plan, io| {
        encoder.insert(plan, Row::Values(&row), AT, io)?;
        encoder.delete(plan, Some(Row::Values(&row)), AT, io)
    })
}

fn parts(records: &[Value], name: &str) -> Value {
    records.iter().map(|record| record[name].clone()).collect()
}

#[test]
fn flatten_adds_fields_and_headers_and_rewrites_a_delete() {
    let options = json!({
        "flatten": true,
        "flatten.add.fields": "op,lsn:position",
        "flatten.add.headers": "table",
        "flatten.delete.tombstone.handling.mode": "rewrite",
    });
    let sent = life_of(&orders(), &["new"], options);
    assert_eq!(
        parts(&sent, "value"),
        json!([
            {"id": 7, "status": "new", "__deleted": "false", "__op": "c", "__position": 80},
            {"id": 7, "__deleted": "true", "__op": "d", "__position": 80},
        ])
    );
    assert_eq!(sent[0]["headers"], json!({"__table": "orders"}));
}

#[test]
fn flatten_routes_each_row_by_its_own_value() {
    let options = r#"{"format": "record", "flatten": true, "flatten.route.by.field": "status"}"#;
    let sent = records(&orders(), options, |encoder, plan, io| {
        let insert = |status: &&str| encoder.insert(plan, Row::Values(&row(1, &[status])), AT, io);
        ["new", "paid", " ", "new"].iter().try_for_each(insert)
    });
    assert_eq!(parts(&sent, "topic"), json!(["new", "paid", "shop.public.orders", "new"]));
}

#[test]
fn a_router_renames_the_topic_and_keeps_the_old_one_in_the_key() {
    let options = json!({"route.topic.regex": "(.*)\\.orders", "route.topic.replacement": "$1.all"});
    let sent = life_of(&orders(), &["new"], options);
    assert_eq!(parts(&sent, "topic"), Value::from(vec!["shop.public.all"; 3]));
    assert_eq!(sent[2]["key"], json!({"id": 7, "__dbz__physicalTableIdentifier": "shop.public.orders"}));
}

#[test]
fn a_predicate_chooses_the_records_that_a_filter_drops() {
    let operations = |negate: bool| {
        let options = json!({
            "transforms": "drop",
            "transforms.drop.type": "org.apache.kafka.connect.transforms.Filter",
            "transforms.drop.predicate": "gone",
            "transforms.drop.negate": negate,
            "predicates": "gone",
            "predicates.gone.type": "org.apache.kafka.connect.transforms.predicates.RecordIsTombstone",
        });
        life_of(&orders(), &["new"], options)
            .iter()
            .map(|record| record["value"]["op"].clone())
            .collect::<Value>()
    };
    assert_eq!(operations(false), json!(["c", "d"]));
    assert_eq!(operations(true), json!([null]));
}

#[test]
fn an_outbox_row_becomes_its_event_and_its_delete_nothing() {
    let sent = |expands: bool| {
        let options = json!({"outbox.table": "public.orders", "outbox.table.expand.json.payload": expands});
        life_of(&outbox(), &["order", "o-1", r#"{"total": 3}"#], options)
    };
    let event =
        |value| json!({"topic": "outbox.event.order", "key": "o-1", "value": value, "headers": {"id": 7}});
    assert_eq!(sent(true), [event(json!({"total": 3}))]);
    assert_eq!(sent(false), [event(json!(r#"{"total": 3}"#))]);
}

#[test]
fn an_expanded_payload_gets_a_schema_that_holds_all_its_items() {
    let options = json!({"outbox.table": "public.orders", "outbox.table.expand.json.payload": true, "schemas.enable": true});
    let sent = life_of(&outbox(), &["order", "o-1", r#"{"sizes": [1, 5000000000]}"#], options);
    assert_eq!(
        sent[0]["value"]["schema"]["fields"],
        json!([{"type": "array", "items": {"type": "int64", "optional": true}, "optional": true, "field": "sizes"}])
    );
}

#[test]
fn a_table_that_is_no_outbox_is_refused_by_name() {
    let sent = messages(&orders(), r#"{"outbox.table": "public.orders"}"#, |encoder, plan, io| {
        encoder.insert(plan, Row::Values(&row(1, &["new"])), AT, io)
    });
    assert_eq!(
        sent.unwrap_err().message,
        r#"table public.orders is routed as an outbox but has no column "aggregatetype""#
    );
}
