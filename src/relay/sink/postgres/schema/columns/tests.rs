use super::*;
use crate::source::definitions::IN_CLEAR;

fn column(number: i16, name: &str) -> ColumnDefinition {
    let (name, type_name, masks) = (name.into(), "text".into(), [IN_CLEAR].into());
    ColumnDefinition { number, name, type_oid: TEXT, type_name, masks, ..ColumnDefinition::default() }
}

/// Gives the statements without their `ALTER TABLE t`, and whether the table is due.
fn plan(old: &[ColumnDefinition], new: &[ColumnDefinition], fill: Fill, ddl: Ddl) -> (Vec<String>, bool) {
    let table = |columns: &[_]| TableDefinition { columns: columns.to_vec(), ..TableDefinition::default() };
    let present = |it: &ColumnDefinition| CopyColumn {
        name: it.name.clone(),
        type_name: it.type_name.clone(),
        ..CopyColumn::default()
    };
    let mut copy = CopyTable::default();
    (copy.name, copy.columns) = ("t".into(), old.iter().map(present).collect());
    let added = NewColumns { fills: [(3, fill)].into(), ..NewColumns::default() };
    let found = alter(
        &CopiedTable { definition: table(old), ..CopiedTable::default() },
        &table(new),
        &copy,
        &added,
        ddl,
        false,
    );
    let actions = found.statements.iter().map(|it| it.ways[0].replace("ALTER TABLE t ", "").replace('"', ""));
    (actions.collect(), found.is_due)
}

#[test]
fn exchanged_names_go_by_way_of_spare_ones() {
    let (old, new) = ([column(1, "a"), column(2, "b")], [column(1, "b"), column(2, "a")]);
    let expected =
        ["RENAME a TO a_renamed", "RENAME b TO b_renamed", "RENAME a_renamed TO b", "RENAME b_renamed TO a"];
    assert_eq!(plan(&old, &new, Fill::Null, Ddl::Safe), (expected.map(String::from).into(), false));
    assert_eq!(plan(&old, &new, Fill::Null, Ddl::None), (vec![], true));
}

#[test]
fn only_all_drops_a_column_that_is_replaced() {
    let (old, new) = ([column(1, "a")], [column(3, "a")]);
    assert_eq!(
        plan(&old, &new, Fill::Null, Ddl::Safe),
        (vec!["RENAME a TO a_dropped".into(), "ADD a text".into()], true)
    );
    assert_eq!(plan(&old, &new, Fill::Null, Ddl::All), (vec!["DROP a".into(), "ADD a text".into()], true));
}

#[test]
fn a_new_column_needs_no_reload_if_its_fill_is_known_and_unmasked() {
    let (fill, new) = (Fill::Value("it's".into()), [column(3, "a")]);
    let expected = vec!["ADD a text DEFAULT 'it''s'".into(), "ALTER a DROP DEFAULT".into()];
    assert_eq!(plan(&[], &new, fill.clone(), Ddl::Safe), (expected, false));
    assert_eq!(plan(&[], &new, Fill::Unknown, Ddl::Safe), (vec!["ADD a text".into()], true));
    let masked = [ColumnDefinition { masks: [7].into(), ..column(3, "a") }];
    assert_eq!(plan(&[], &masked, fill, Ddl::Safe), (vec!["ADD a text".into()], true));
}

#[test]
fn another_type_drops_only_a_default_that_the_source_has_given() {
    let typed = |type_oid, name: &str, default: Option<&str>| {
        [ColumnDefinition {
            type_oid,
            type_name: name.into(),
            default: default.map(Into::into),
            ..column(1, "a")
        }]
    };
    let first = |default| {
        plan(&typed(23, "int", default), &typed(20, "bigint", None), Fill::Null, Ddl::Safe).0.remove(0)
    };
    assert_eq!(first(None), "ALTER a TYPE bigint USING a::text::bigint");
    assert!(first(Some("1")).contains("DROP DEFAULT"));
}

#[test]
fn a_longer_type_keeps_the_rows_and_another_one_does_not() {
    let typed =
        |type_oid, name: &str| [ColumnDefinition { type_oid, type_name: name.into(), ..column(1, "a") }];
    let old = typed(VARCHAR, "varchar(8)");
    assert_eq!(
        plan(&old, &typed(TEXT, "text"), Fill::Null, Ddl::Safe),
        (vec!["ALTER a TYPE text".into()], false)
    );
    assert!(plan(&old, &typed(23, "integer"), Fill::Null, Ddl::Safe).1);
}
