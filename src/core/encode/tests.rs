use std::rc::Rc;

use serde_json::{Value, json};

use super::*;
use crate::error::Code;
use crate::model::{Identity, Operations, Published, RowFilter, Rule, Table, TypeKind as T};
use crate::testing::{AT, bytes, messages, records, row, table};

/// `(7, 'ada', NULL, 12.50, -2)`, as `pageinspect` shows it.
const TUPLE: &str = "d6020000 00000000 0b000000 000000000100 0500 0308 18 1b \
                     07000000 09616461 0f00810c008813 00 feffffffffffffff";
/// The same with the id 8, and a pointer into the TOAST table for the name.
const TOASTED_TUPLE: &str = "d6020000 00000000 0b000000 000000000100 0500 0708 18 1b \
                             08000000 0112 14270000102700000140000002400000 0f00810c008813 000000 feffffffffffffff";

fn wide_table() -> Table {
    table(&[("id", T::Int4), ("name", T::Text), ("note", T::Text), ("amount", T::Numeric), ("big", T::Int8)])
}

fn wide_row(id: i32, name: Option<&str>) -> RowValues {
    let mut row = row(id, name.as_slice());
    if name.is_none() {
        row.push_unchanged();
    }
    row.push_null();
    row.push(&bytes("0081 0c00 8813"));
    row.push(&(-2i64).to_le_bytes());
    row
}

fn orders(identity: Identity) -> Table {
    Table { identity, ..table(&[("id", T::Int4), ("status", T::Text), ("note", T::Text)]) }
}

fn updated(identity: Identity, options: &str, old: &RowValues, new: &RowValues) -> Vec<Value> {
    records(&orders(identity), options, |encoder, plan, io| {
        encoder.update(plan, Some(Row::Values(old)), Row::Values(new), AT, io)
    })
}

fn pointed(records: &[Value], pointer: &str) -> Value {
    records.iter().map(|record| record.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn an_insert_is_one_event() {
    let tuple = bytes(TUPLE);
    let sent =
        messages(&wide_table(), "{}", |encoder, plan, io| encoder.insert(plan, Row::Heap(&tuple), AT, io));
    let expected = concat!(
        r#"{"before":null,"after":{"id":7,"name":"ada","note":null,"amount":12.50,"big":-2},"#,
        r#""source":{"version":""#,
        env!("CARGO_PKG_VERSION"),
        r#"","connector":"postgresql","name":"shop","ts_ms":5,"snapshot":"false","db":"db","schema":"public","#,
        r#""table":"orders","txId":9,"lsn":80,"commit_lsn":96,"ordinal":1,"last":true},"op":"c","ts_ms":1700000000000}"#
    );
    assert_eq!(sent.unwrap(), [expected]);
}

#[test]
fn values_one_by_one_give_the_json_of_their_heap_tuple() {
    let (tuples, values) = ([TUPLE, TOASTED_TUPLE].map(bytes), [wide_row(7, Some("ada")), wide_row(8, None)]);
    for options in [
        "{}",
        r#"{"before.image": "changed", "after.image": "changed", "key.change": "update"}"#,
        r#"{"defaults": "debezium", "format": "record", "schemas.enable": true}"#,
        r#"{"flatten": true, "column.mask.hash.v2.sha-256.with.salt.x": "public.orders.name"}"#,
    ] {
        for identity in [Identity::Full, Identity::Columns(vec![0])] {
            let table = Table { identity, ..wide_table() };
            let sent = |[old, new]: [Row; 2]| {
                messages(&table, options, |encoder, plan, io| {
                    encoder.read(plan, old, "true", AT, io)?;
                    encoder.insert(plan, old, AT, io)?;
                    encoder.update(plan, None, new, AT, io)?;
                    encoder.update(plan, Some(old), new, AT, io)?;
                    encoder.delete(plan, Some(old), AT, io)
                })
                .unwrap()
            };
            let from_heap = sent(tuples.each_ref().map(|tuple| Row::Heap(tuple)));
            assert!(from_heap.len() >= 5, "{options}");
            assert_eq!(sent(values.each_ref().map(Row::Values)), from_heap, "{options}");
        }
    }
}

#[test]
fn a_value_that_the_source_lacks_is_flagged_and_never_fetched() {
    let row = wide_row(8, None);
    let sent = records(&wide_table(), "{}", |encoder, plan, io| {
        encoder.read(plan, Row::Values(&row), "true", AT, io)
    });
    assert_eq!(sent[0]["after"]["name"], "__debezium_unavailable_value");
    assert_eq!(sent[0]["source"]["unavailable"], json!(["after.name"]));
}

#[derive(Debug)]
struct TakesNothing;

impl RowFilter for TakesNothing {
    fn admits(&self, _: &[u8], _: Option<&[u8]>) -> bool {
        false
    }

    fn positions(&self) -> &[usize] {
        &[]
    }

    fn admits_existing(&self, _: &[u8]) -> bool {
        false
    }

    fn definition(&self) -> &str {
        "false"
    }
}

#[test]
fn values_that_do_not_fit_the_plan_are_refused() {
    let refusal = |table: &Table, row: RowValues| {
        messages(table, "{}", |encoder, plan, io| encoder.insert(plan, Row::Values(&row), AT, io))
            .unwrap_err()
            .code
    };
    let mut table = orders(Identity::Full);
    assert_eq!(refusal(&table, row(1, &["a"])), Code::Corrupt);
    assert_eq!(refusal(&table, row(1, &["a", "b", "c"])), Code::Corrupt);
    let operations = Operations { create: true, ..Operations::default() };
    let rules = vec![Rule { operations, filter: Some(Rc::new(TakesNothing)) }];
    table.published = Some(Published { rules, columns: None });
    assert_eq!(refusal(&table, row(1, &["a", "b"])), Code::NotSupported);
}

#[test]
fn changed_images_have_the_key_and_what_differs() {
    let (old, new) = (row(1, &["new", "x"]), row(1, &["paid", "x"]));
    let sent =
        updated(Identity::Full, r#"{"before.image": "changed", "after.image": "changed"}"#, &old, &new);
    assert_eq!(sent[0]["before"], json!({"id": 1, "status": "new"}));
    assert_eq!(sent[0]["after"], json!({"id": 1, "status": "paid"}));
}

#[test]
fn a_change_that_a_mask_hides_counts_as_none() {
    let options =
        r#"{"skip.messages.without.change": true, "column.truncate.to.2.chars": "public.orders.note"}"#;
    let sent = |note| updated(Identity::Full, options, &row(1, &["new", "abc"]), &row(1, &["new", note]));
    assert_eq!(pointed(&sent("abd"), "/after/note"), json!([]));
    assert_eq!(pointed(&sent("axc"), "/after/note"), json!(["ax"]));
}

#[test]
fn a_change_of_key_is_a_delete_a_tombstone_and_a_create() {
    let options = r#"{"defaults": "debezium", "format": "record"}"#;
    let sent = updated(Identity::Columns(vec![0]), options, &row(1, &["a", "x"]), &row(2, &["a", "x"]));
    assert_eq!(pointed(&sent, "/value/op"), json!(["d", null, "c"]));
    assert_eq!(pointed(&sent, "/key/id"), json!([1, 1, 2]));
    assert_eq!(sent[2]["headers"], json!({"__debezium.oldkey": {"id": 1}}));
}

#[test]
fn metadata_frames_a_transaction_and_only_its_last_event_is_last() {
    let options = r#"{"provide.transaction.metadata": true}"#;
    let sent = records(&orders(Identity::Full), options, |encoder, plan, io| {
        (1..3).try_for_each(|id| encoder.insert(plan, Row::Values(&row(id, &["a", "x"])), AT, io))
    });
    assert_eq!(pointed(&sent, "/status"), json!(["BEGIN", null, null, "END"]));
    assert_eq!(pointed(&sent, "/source/last"), json!([null, false, true, null]));
    assert_eq!(sent[3]["data_collections"], json!([{"data_collection": "public.orders", "event_count": 2}]));
}

#[test]
fn a_streamed_transaction_counts_on_after_another_has_come_between() {
    let running = Transaction { xid: Some(5), ..Transaction::default() };
    let sent = records(&orders(Identity::Full), r#"{"streaming": true}"#, |encoder, plan, io| {
        for id in 1..3 {
            encoder.control(Control::StreamStart, running.clone(), 0, io)?;
            encoder.insert(plan, Row::Values(&row(id, &["a", "x"])), AT, io)?;
            encoder.control(Control::StreamStop, running.clone(), 0, io)?;
            encoder.begin(Transaction::default());
            encoder.commit(100, io)?;
        }
        encoder.control(Control::StreamCommit, running.clone(), 128, io).map(drop)
    });
    let (start, stop) = ("STREAM_START", "STREAM_STOP");
    assert_eq!(pointed(&sent, "/status"), json!([start, null, stop, start, null, stop, "STREAM_COMMIT"]));
    assert_eq!(pointed(&sent, "/source/ordinal"), json!([null, 1, null, null, 2, null, null]));
}

#[test]
fn an_oversized_event_loses_its_largest_value_or_names_it() {
    let row = row(1, &[&"s".repeat(300), &"n".repeat(2000)]);
    let sent = |handling: &str| {
        let options = json!({"max.event.bytes": 1000, "oversize.handling": handling}).to_string();
        messages(&orders(Identity::Full), &options, |encoder, plan, io| {
            encoder.insert(plan, Row::Values(&row), AT, io)
        })
    };
    let event: Value = serde_json::from_str(&sent("placeholder").unwrap()[0]).unwrap();
    assert_eq!(
        event["after"],
        json!({"id": 1, "status": "s".repeat(300), "note": "__debezium_unavailable_value"})
    );
    assert_eq!(event["source"]["unavailable"], json!(["after.note"]));
    assert_eq!(
        sent("error").unwrap_err().message,
        r#"column "note" of table public.orders with key (id=1) makes the event larger than max.event.bytes"#
    );
}
