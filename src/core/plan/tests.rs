use super::*;
use crate::error::Code;
use crate::model::{ColumnDefault, ColumnHistory, TypeKind as T};
use crate::testing::{TestHost, settings, table};

fn orders() -> Table {
    table(&[("id", T::Int4), ("email", T::Text), ("amount", T::Numeric), ("note", T::Text)])
}

fn plan(table: &Table, options: &str) -> Plan {
    Plan::compile(table, &settings(options), &TestHost::default()).unwrap()
}

fn names<'a>(plan: &'a Plan, indexes: &[usize]) -> Vec<&'a str> {
    indexes.iter().map(|&index| plan.columns[index].name.as_str()).collect()
}

#[test]
fn the_column_lists_choose_what_is_sent_but_not_the_key() {
    let excluded = plan(&orders(), r#"{"column.exclude.list": "public.orders.(id|note)"}"#);
    assert_eq!(names(&excluded, &excluded.sent), ["email", "amount"]);
    assert_eq!(names(&excluded, &excluded.key), ["id"]);
    let included = plan(&orders(), r#"{"column.include.list": "public.orders.(note|id)"}"#);
    assert_eq!(names(&included, &included.sent), ["id", "note"]);
    assert_eq!(included.topic, "shop.public.orders");
}

#[test]
fn a_key_outside_the_identity_leaves_the_identity_to_deletes() {
    let plan = plan(&orders(), r#"{"message.key.columns": "public.orders:note,email"}"#);
    assert_eq!(names(&plan, &plan.key), ["note", "email"]);
    assert_eq!(names(&plan, &plan.key_image), ["email", "note"]);
    assert_eq!(names(&plan, &plan.delete_key), ["id"]);
    assert!(!plan.key_is_logged);
}

#[test]
fn a_publication_without_the_key_column_leaves_no_key() {
    let columns = Some(["email".to_owned()].into());
    let plan = plan(&Table { published: Some(Published { rules: Vec::new(), columns }), ..orders() }, "{}");
    assert_eq!((names(&plan, &plan.sent), plan.key.len()), (vec!["email"], 0));
}

#[test]
fn a_mask_goes_by_an_ancestor_and_by_a_former_name() {
    let mut table = orders();
    table.ancestors = vec![TableName { schema: "public".into(), table: "all_orders".into() }];
    let history = ColumnHistory { names: vec!["public.orders.secret".into()], was_text: true };
    table.histories.insert("note".into(), history);
    let plan =
        plan(&table, r#"{"column.mask.with.3.chars": "public.all_orders.email,public.orders.secret"}"#);
    assert_eq!(plan.columns_in_clear().collect::<Vec<_>>(), ["id", "amount"]);
}

#[test]
fn a_mask_that_cannot_apply_is_reported_and_withholds_a_column_that_was_text() {
    let (mut table, host) = (orders(), TestHost::default());
    let settings = settings(r#"{"column.mask.with.3.chars": "public.orders.id"}"#);
    assert_eq!(Plan::compile(&table, &settings, &host).unwrap().sent, [0, 1, 2, 3]);
    table.histories.insert("id".into(), ColumnHistory { names: Vec::new(), was_text: true });
    assert_eq!(Plan::compile(&table, &settings, &host).unwrap().sent, [1, 2, 3]);
    assert_eq!(
        host.warnings.take(),
        ["is sent in full", "is left out"].map(|outcome| format!(
            "column public.orders.id {outcome}: its type cannot be masked, hashed or truncated"
        ))
    );
}

#[test]
fn a_before_image_is_filled_with_the_default_else_a_zero_else_null() {
    let mut table = orders();
    (table.columns[1].not_null, table.columns[2].not_null) = (true, true);
    table.columns[2].default = Some(ColumnDefault { expression: "1.50".into(), constant: None });
    let plan = plan(&table, r#"{"defaults": "debezium", "decimal.handling.mode": "string"}"#);
    let fills: Vec<_> = plan.columns.iter().map(|column| column.fill.as_deref()).collect();
    assert_eq!(fills, [None, Some(r#""""#), Some(r#""1.50""#), None]);
}

#[test]
fn columns_that_would_share_a_field_are_refused() {
    let table = table(&[("a b", T::Int4), ("a-b", T::Int4)]);
    let avro = settings(r#"{"field.name.adjustment.mode": "avro"}"#);
    let error = Plan::compile(&table, &avro, &TestHost::default()).err().unwrap();
    assert_eq!(error.code, Code::InvalidOption);
    assert_eq!(error.message, r#"columns "a b" and "a-b" of table public.orders would have the same name"#);
    let plan = plan(&table, r#"{"field.name.adjustment.mode": "avro_unicode"}"#);
    assert_eq!([&plan.columns[0].field, &plan.columns[1].field], ["a_u0020b", "a_u002db"]);
}
