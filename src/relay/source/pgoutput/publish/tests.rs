use serde_json::{Value, json};
use wal2cdc_core::model::{Operations, TableName};

use super::catalog::{Publication, PublicationCatalog, PublishedTable, Table};
use super::late::JoinWatch;
use super::policy::Policy;
use super::survey::{PublicationSurvey, encoder_config};
use crate::config::Config;
use crate::error::Result;

const OURS: &str = "wal2cdc-relay keeps this in step with the slot cdc.";
const CONNECTOR: &str = "io.debezium.connector.postgresql.PostgresConnector";

fn table(oid: u32, name: &str, has_key: bool) -> Table {
    let name = TableName { schema: "public".into(), table: name.into() };
    Table { oid, name, has_key, has_identity: has_key, is_owned: true, ..Table::default() }
}

/// A partitioned table `p` with the partitions `p1` and `p2`, which have a replica identity.
fn partitioned(has_key: bool) -> [Table; 3] {
    let leaf = |oid, name| Table {
        parent: Some(10),
        is_partition: true,
        has_identity: true,
        ..table(oid, name, has_key)
    };
    [Table { is_partitioned: true, ..table(10, "p", has_key) }, leaf(11, "p1"), leaf(12, "p2")]
}

/// A publication whose entries are each a table's oid and the transaction that added it.
fn publication(name: &str, comment: &str, entries: &[(u32, u64)]) -> Publication {
    let is_main = !name.ends_with("_inserts");
    let entry = |&(table, xid): &(u32, u64)| {
        (table, PublishedTable { oid: table + 100 * u32::from(is_main), xid, is_narrowed: false })
    };
    Publication {
        name: name.into(),
        operations: Operations { create: true, update: is_main, delete: is_main, truncate: true },
        entries: entries.iter().map(entry).collect(),
        via_root: true,
        is_owned: true,
        comment: comment.into(),
        ..Publication::default()
    }
}

fn catalog(
    tables: impl IntoIterator<Item = Table>,
    publications: &[Publication],
    slots: &[&str],
) -> PublicationCatalog {
    PublicationCatalog {
        tables: tables.into_iter().map(|table| (table.oid, table)).collect(),
        publications: publications.to_vec(),
        slots: slots.iter().map(|slot| slot.to_string()).collect(),
        ..PublicationCatalog::default()
    }
}

fn survey(mut settings: Value, catalog: PublicationCatalog) -> Result<PublicationSurvey> {
    for (name, value) in [("hostname", "localhost"), ("user", "u"), ("dbname", "d")] {
        settings[format!("database.{name}")] = value.into();
    }
    settings["slot.name"] = "cdc".into();
    let config = Config::without_sink(&settings.to_string())?.source;
    let policy = Policy::decide(&config.pgoutput, "cdc", &catalog)?;
    let settings = encoder_config(&config, &policy).plugin.settings("cdc")?;
    PublicationSurvey::of(catalog, policy, settings, "cdc")
}

/// The plan's changes, as in "wal2cdc_cdc ADD a".
fn changes(settings: Value, catalog: PublicationCatalog) -> Vec<String> {
    let plan = survey(settings, catalog).unwrap().plan;
    let short = |sql: &str| {
        ["ALTER PUBLICATION ", "TABLE ONLY public.", "\"", ";"]
            .iter()
            .fold(sql.to_owned(), |sql, word| sql.replace(word, ""))
    };
    plan.changes.iter().flat_map(|change| change.statements()).map(short).collect()
}

#[test]
fn a_table_without_an_identity_has_only_its_inserts_published() {
    let tables = [table(1, "a", true), table(2, "b", false), table(3, "c", true)];
    assert_eq!(
        changes(json!({"table.exclude.list": "public.c"}), catalog(tables, &[], &[])),
        ["wal2cdc_cdc_inserts ADD a", "wal2cdc_cdc ADD a", "wal2cdc_cdc_inserts ADD b"]
    );
}

#[test]
fn a_table_that_lost_its_identity_leaves_before_anything_else_is_done() {
    let pair = ["wal2cdc_cdc", "wal2cdc_cdc_inserts"].map(|name| publication(name, OURS, &[(2, 0)]));
    let found = changes(json!({}), catalog([table(1, "a", true), table(2, "b", false)], &pair, &["cdc"]));
    assert_eq!(found, ["wal2cdc_cdc DROP b", "wal2cdc_cdc_inserts ADD a", "wal2cdc_cdc ADD a"]);
}

#[test]
fn a_root_has_its_updates_published_only_if_later_partitions_get_a_key() {
    let plan = |settings, has_key| changes(settings, catalog(partitioned(has_key), &[], &[]));
    assert_eq!(plan(json!({}), true), ["wal2cdc_cdc_inserts ADD p", "wal2cdc_cdc ADD p"]);
    assert_eq!(
        plan(json!({}), false),
        ["wal2cdc_cdc_inserts ADD p", "wal2cdc_cdc ADD p1", "wal2cdc_cdc ADD p2"]
    );
    let by_own_names = plan(json!({"table.include.list": "public.p[0-9]"}), true);
    assert!(by_own_names.len() == 4 && !by_own_names.iter().any(|it| it.ends_with(" p")), "{by_own_names:?}");
    let one = json!({"table.exclude.list": "public.p2"});
    assert_eq!(plan(one, true), ["wal2cdc_cdc_inserts ADD p1", "wal2cdc_cdc ADD p1"]);
}

#[test]
fn only_filtered_alters_a_publication_that_someone_else_made() {
    for mode in ["disabled", "no_tables", "all_tables", "filtered"] {
        let found = catalog([table(1, "a", true)], &[publication("dbz_publication", "", &[])], &["cdc"]);
        let expected = Vec::from_iter((mode == "filtered").then_some("dbz_publication ADD a"));
        assert_eq!(changes(json!({"publication.autocreate.mode": mode}), found), expected, "{mode}");
    }
}

#[test]
fn a_second_publication_is_read_only_once_the_slot_has_passed_its_making() {
    let state = |has_passed| {
        let inserts = publication("p_inserts", &format!("{OURS} It is newer than the slot."), &[(1, 0)]);
        let pair =
            [publication("p", "", &[(1, 0)]), Publication { comment_precedes_slot: has_passed, ..inserts }];
        let settings = json!({"publication.name": "p", "publication.autocreate.mode": "filtered"});
        let survey = survey(settings, catalog([table(1, "a", false)], &pair, &["cdc"])).unwrap();
        (survey.policy.names().len(), survey.plan.script().contains("DROP"))
    };
    assert_eq!((state(false), state(true)), ((1, false), (2, true)));
}

#[test]
fn debeziums_default_publication_is_read_unless_the_slot_has_its_own() {
    let names = |existing: &[Publication]| {
        let settings = json!({"connector.class": CONNECTOR, "plugin.name": "pgoutput"});
        survey(settings, catalog([], existing, &[])).unwrap().policy.names()
    };
    let both = [publication("dbz_publication", "", &[]), publication("wal2cdc_cdc", OURS, &[])];
    assert_eq!(names(&both[..1]), ["dbz_publication"]);
    assert_eq!(names(&both), ["wal2cdc_cdc", "wal2cdc_cdc_inserts"]);
    assert_eq!(names(&[]), names(&both));
}

#[test]
fn the_publication_of_another_relay_is_not_fought_over() {
    let theirs = [publication("p", &OURS.replace("cdc.", "other."), &[])];
    let settings = json!({"publication.name": "p", "publication.autocreate.mode": "filtered"});
    let error = survey(settings.clone(), catalog([], &theirs, &["other"])).err().unwrap();
    assert!(error.message.contains("the slot \"other\""), "{error}");
    assert!(survey(settings, catalog([], &theirs, &[])).is_ok());
}

#[test]
fn a_long_name_gives_a_second_that_fits() {
    let settings = json!({"publication.name": "é".repeat(40), "publication.autocreate.mode": "filtered"});
    let names = survey(settings, catalog([], &[], &[])).unwrap().policy.names();
    assert!(names[0] != names[1] && names.iter().all(|name| name.len() <= 63), "{names:?}");
}

#[test]
fn a_late_table_is_given_once_and_only_after_its_earlier_writers_have_ended() {
    let mut watch = JoinWatch::new(100);
    let mut late = |joined, oldest_xid, next_xid| {
        let pair = ["wal2cdc_cdc", "wal2cdc_cdc_inserts"]
            .map(|name| publication(name, OURS, &[(1, 50), (2, joined)]));
        let found = catalog([table(1, "a", true), table(2, "b", true)], &pair, &["cdc"]);
        let survey = survey(json!({}), PublicationCatalog { oldest_xid, next_xid, ..found }).unwrap();
        watch.advance(&survey).map(|joined| joined.tables).unwrap_or_default()
    };
    assert!(late(105, 103, 108).is_empty());
    assert!(late(105, 106, 110).is_empty());
    assert_eq!(late(105, 110, 115), [2]);
    assert!(late(105, 120, 120).is_empty());
    let after_wraparound = 105 + (1 << 32);
    assert!(late(after_wraparound, after_wraparound + 1, after_wraparound + 1).is_empty());
}
