use super::*;
use crate::model::{Identity, TypeKind};
use crate::testing::{TestHost, settings};

fn lineage(names: &[&str]) -> Vec<TableName> {
    let name = |name: &&str| {
        name.split_once('.').map(|(schema, table)| TableName { schema: schema.into(), table: table.into() })
    };
    names.iter().filter_map(name).collect()
}

fn table(lineage: &[TableName]) -> CatalogTable<'_> {
    CatalogTable { lineage, kind: RelationKind::Table, is_partition: false, is_log_table: false }
}

fn decide(table: CatalogTable, options: &str, publications: Option<&[(bool, Option<usize>)]>) -> Decision {
    let memberships = publications
        .map(|all| all.iter().map(|&(via_root, topmost)| Membership { via_root, topmost }).collect());
    table.decide(|_| memberships, &settings(options), &TestHost::default()).unwrap()
}

fn at(level: usize) -> Route {
    Route { level, publications: Vec::new() }
}

#[test]
fn the_lists_filter_users_tables() {
    let (orders, options) = (lineage(&["public.orders"]), r#"{"table.exclude.list": "public.orders"}"#);
    assert_eq!(decide(table(&orders), "{}", None), Decision::Captured(at(0)));
    assert_eq!(decide(table(&orders), options, None), Decision::Filtered(at(0)));
}

#[test]
fn internal_tables_are_ignored_without_a_look_at_the_publications() {
    let (own, repacked, orders) =
        (lineage(&["wal2cdc._feeds"]), lineage(&["repack.log_1"]), lineage(&["public.orders"]));
    let log = CatalogTable { is_log_table: true, ..table(&orders) };
    let view = CatalogTable { kind: RelationKind::MaterializedView, ..table(&orders) };
    for table in [table(&own), table(&repacked), log, view, table(&[])] {
        let decision = table.decide(|_| panic!("asked"), &settings("{}"), &TestHost::default());
        assert_eq!(decision.unwrap(), Decision::Ignored);
    }
}

#[test]
fn a_partition_goes_under_its_root_or_its_own_name() {
    let names = lineage(&["public.leaf", "public.middle", "public.root"]);
    let leaf = CatalogTable { is_partition: true, ..table(&names) };
    let root = CatalogTable { kind: RelationKind::Partitioned, ..table(&names[2..]) };
    let [on, off] = [true, false].map(|value| format!(r#"{{"publish.via.partition.root": {value}}}"#));
    assert_eq!(decide(leaf, &on, None), Decision::Captured(at(2)));
    assert_eq!(decide(root, &on, None), Decision::Captured(at(0)));
    assert_eq!(decide(leaf, &off, None), Decision::Captured(at(0)));
    assert_eq!(decide(root, &off, None), Decision::Ignored);
}

#[test]
fn a_child_goes_under_its_root_only_if_asked() {
    let names = lineage(&["public.child", "public.parent"]);
    let options = r#"{"publish.via.inheritance.root": true, "table.include.list": "public.parent"}"#;
    assert_eq!(decide(table(&names), "{}", None), Decision::Captured(at(0)));
    assert_eq!(decide(table(&names), options, None), Decision::Captured(at(1)));
    assert!(settings(options).may_capture(&names, &TestHost::default()).unwrap());
    assert!(!settings(options).may_capture(&names[..1], &TestHost::default()).unwrap());
}

#[test]
fn the_publication_that_asks_for_the_highest_level_decides() {
    let names = lineage(&["public.leaf", "public.middle", "public.root"]);
    let (leaf, options) =
        (CatalogTable { is_partition: true, ..table(&names) }, r#"{"publication.name": "a,b,c"}"#);
    let route = Route { level: 1, publications: vec![Some(0), None, Some(1)] };
    assert_eq!(
        decide(leaf, options, Some(&[(false, Some(2)), (true, None), (true, Some(1))])),
        Decision::Captured(route)
    );
    assert_eq!(decide(leaf, options, Some(&[(true, None)])), Decision::Ignored);
    assert_eq!(decide(leaf, options, Some(&[])), Decision::Ignored);
}

#[test]
fn only_users_lasting_tables_are_listed() {
    let kind = RelationKind::from_relkind;
    assert!(b"rpm".iter().all(|&relkind| is_user_table(20000, kind(relkind), false)));
    assert!(!b"iSvtfc".iter().any(|&relkind| is_user_table(20000, kind(relkind), false)));
    assert!(!is_user_table(1259, kind(b'r'), false) && !is_user_table(20000, kind(b'r'), true));
}

fn index(name: &str, columns: &[i16], key_count: usize) -> UniqueIndex {
    UniqueIndex {
        name: name.into(),
        is_primary: false,
        is_replica_identity: false,
        is_deferrable: false,
        columns: columns.into(),
        key_count,
    }
}

#[test]
fn the_primary_key_comes_before_the_replica_identity() {
    let primary = UniqueIndex { is_primary: true, ..index("pk", &[2, 1, 4], 2) };
    let identity = || UniqueIndex { is_replica_identity: true, ..index("u", &[3, 4], 1) };
    let keys = Keys::of(vec![identity(), primary], false);
    assert_eq!(
        keys,
        Keys {
            primary_key: vec![1, 0],
            unique_key: vec![2, 3],
            identity: Identity::Columns(vec![2]),
            has_deferrable_key: false
        }
    );
    assert_eq!(keys.declared(), [1, 0]);
    assert_eq!(Keys::of(vec![identity()], false).declared(), [2]);
}

#[test]
fn the_unique_key_is_the_first_by_name_on_plain_columns() {
    let keys = Keys::of(vec![index("c", &[1], 1), index("b", &[2], 1), index("a", &[3, 0], 2)], true);
    assert_eq!(
        keys,
        Keys {
            primary_key: Vec::new(),
            unique_key: vec![1],
            identity: Identity::Full,
            has_deferrable_key: false
        }
    );
    assert!(keys.declared().is_empty());
}

#[test]
fn built_in_types_go_by_oid_and_those_of_extensions_by_name() {
    let classify = |oid, name, typtype| CatalogType { oid, name, typtype, is_array: false }.classify(true);
    assert!(matches!(classify(23, "hstore", b'b'), TypeClass::Scalar(TypeKind::Int4)));
    assert!(matches!(classify(20000, "hstore", b'b'), TypeClass::Scalar(TypeKind::Hstore)));
    assert!(matches!(classify(20000, "int4", b'b'), TypeClass::Scalar(TypeKind::Unknown)));
    // Any user can give these a name.
    assert!(matches!(classify(20000, "hstore", b'e'), TypeClass::Enum));
    assert!(matches!(classify(20000, "hstore", b'r'), TypeClass::Scalar(TypeKind::Unknown)));
}

#[test]
fn a_type_that_nests_too_deep_goes_as_its_text() {
    let array = CatalogType { oid: 1007, name: "_int4", typtype: b'b', is_array: true };
    let mut budget = NestingBudget::default();
    assert!(matches!(array.classify(budget.take(0)), TypeClass::Array));
    assert!(matches!(array.classify(budget.take(32)), TypeClass::Scalar(TypeKind::Unknown)));
    assert!(!(0..10_000).all(|_| budget.take(1)));
    assert!(budget.take(0));
}

#[test]
fn ranges_of_times_obey_settings() {
    let obeys = |oid| {
        CatalogType { oid, name: "", typtype: b'r', is_array: false }.obeys_settings(&TypeKind::Textual)
    };
    assert!(obeys(3910) && !obeys(3904));
}
