use std::collections::BTreeMap;

use super::*;
use crate::error::{Error, Result};
use crate::host::{Encoding, Host};
use crate::model::{TableName, TextOutput, Type};
use crate::options::{Given, Settings};

/// The tables before each command.
struct Commands(Vec<Vec<TableDefinition>>);

impl Commands {
    fn reader<'a>(&'a self, settings: &'a Settings) -> CatalogReader<'a> {
        CatalogReader { catalog: self, settings, host: self }
    }
}

impl Catalog for Commands {
    fn definition(&self, table: u32, command: u32) -> Option<TableDefinition> {
        self.0[command as usize].iter().find(|definition| definition.oid == table).cloned()
    }

    fn storage(&self, table: u32, command: u32) -> Option<(u32, bool)> {
        self.definition(table, command).map(|definition| (definition.file, definition.unlogged))
    }

    fn namesake(&self, _: u32) -> Option<u32> {
        self.0[0].first().map(|definition| definition.oid)
    }

    fn type_definition(&self, _: u32, _: u32) -> Option<TypeDefinition> {
        None
    }

    fn present_type(&self, _: &ColumnDefinition) -> Option<Type> {
        None
    }

    fn publication(&self, _: &str, _: u32) -> Option<PublicationDefinition> {
        None
    }

    fn listing(&self, _: u32, _: &TableDefinition, _: u32) -> Option<Listing> {
        None
    }

    fn missing_values(&self, _: u32, _: u32) -> BTreeMap<i16, Vec<u8>> {
        BTreeMap::new()
    }

    fn default_expressions(&self, _: u32, _: u32) -> BTreeMap<i16, String> {
        BTreeMap::new()
    }

    fn partition_key(&self, _: u32, _: u32) -> Vec<i16> {
        Vec::new()
    }

    fn bound(&self, _: u32, _: u32) -> Option<String> {
        None
    }
}

impl Host for Commands {
    fn encoding(&self) -> Encoding {
        Encoding::Utf8
    }

    fn unpacked_len(&self, _: &[u8]) -> usize {
        unreachable!()
    }

    fn briefly(&self, work: &mut dyn FnMut(&dyn Host)) {
        work(self)
    }

    fn unpack<'a>(&'a self, _: &'a [u8]) -> &'a [u8] {
        unreachable!()
    }

    fn text_of(&self, _: &TextOutput, _: &[u8]) -> &[u8] {
        unreachable!()
    }

    fn to_utf8(&self, _: &[u8]) -> (&[u8], bool) {
        unreachable!()
    }

    fn now(&self) -> i64 {
        0
    }

    fn warn(&self, _: &Error) {}
}

/// The column "secret" is never sent.
fn settings(options: &[(&str, &str)]) -> Settings {
    let pairs = options
        .iter()
        .chain(&[("column.exclude.list", ".*secret")])
        .map(|(name, value)| (*name, Some(*value)));
    Settings::resolve(&Given::from_pairs(pairs, true).unwrap(), "slot").unwrap()
}

fn under(
    options: &[(&str, &str)],
    before: Vec<TableDefinition>,
    after: Vec<TableDefinition>,
) -> Vec<(u32, ChangeType, Vec<Reason>)> {
    summary(Watch::default().catch_up(
        Commands(vec![before, after]).reader(&settings(options)),
        &[1, 2, 3],
        1,
    ))
}

fn table(oid: u32, columns: &[&str]) -> TableDefinition {
    let column = |(number, name): (i16, &&str)| ColumnDefinition {
        number,
        name: name.to_string(),
        ..Default::default()
    };
    let name = TableName { schema: "s".into(), table: format!("t{oid}") };
    TableDefinition { oid, name, columns: (1..).zip(columns).map(column).collect(), ..Default::default() }
}

fn summary(notices: Result<Vec<Notice>>) -> Vec<(u32, ChangeType, Vec<Reason>)> {
    let line = |notice: Notice| (notice.table.oid, notice.change, notice.reasons.into_iter().collect());
    notices.unwrap().into_iter().map(line).collect()
}

fn between(before: Vec<TableDefinition>, after: Vec<TableDefinition>) -> Vec<(u32, ChangeType, Vec<Reason>)> {
    under(&[], before, after)
}

#[test]
fn a_change_is_announced_once() {
    let settings = settings(&[]);
    let catalog =
        Commands(vec![vec![table(1, &["a"])], vec![table(1, &["a", "b"])], vec![table(1, &["a", "b"])]]);
    let mut watch = Watch::default();
    assert_eq!(summary(watch.before_row(catalog.reader(&settings), 1, 0)), []);
    assert_eq!(
        summary(watch.before_row(catalog.reader(&settings), 1, 1)),
        [(1, ChangeType::Alter, vec![Reason::Columns])]
    );
    assert_eq!(summary(watch.before_row(catalog.reader(&settings), 1, 1)), []);
    assert_eq!(summary(watch.catch_up(catalog.reader(&settings), &[1], 2)), []);
}

#[test]
fn columns_that_are_not_sent_do_not_count() {
    assert_eq!(between(vec![table(1, &["a"])], vec![table(1, &["a", "secret"])]), []);
}

#[test]
fn a_drop_comes_before_a_creation() {
    let settings = settings(&[]);
    let catalog = Commands(vec![vec![table(2, &[])], vec![table(1, &[])]]);
    let notices = summary(Watch::default().before_row(catalog.reader(&settings), 1, 1));
    assert_eq!(notices, [(2, ChangeType::Drop, vec![]), (1, ChangeType::Create, vec![])]);
}

#[test]
fn a_dropped_partition_changes_its_root() {
    let leaf = TableDefinition { parents: vec![1], is_partition: true, ..table(2, &[]) };
    let notices = between(vec![table(1, &[]), leaf], vec![table(1, &[])]);
    assert_eq!(notices, [(1, ChangeType::Alter, vec![Reason::Detach])]);
}

#[test]
fn a_new_file_is_a_rewrite_only_if_a_column_was_altered() {
    let with = |file, row, next_row, implied| TableDefinition {
        file,
        columns: vec![ColumnDefinition { row, next_row, implied, ..Default::default() }],
        ..table(1, &[])
    };
    let rewrite = [(1, ChangeType::Alter, vec![Reason::Rewrite])];
    assert_eq!(between(vec![with(1, 5, 5, false)], vec![with(2, 5, 5, false)]), []);
    assert_eq!(between(vec![with(1, 5, 6, false)], vec![with(2, 6, 6, false)]), rewrite);
    assert_eq!(between(vec![with(1, 5, 6, true)], vec![with(2, 6, 6, false)]), []);
    assert_eq!(between(vec![with(1, 5, 6, true)], vec![with(2, 7, 7, false)]), rewrite);
}

#[test]
fn a_wider_type_is_a_rewrite_only_where_values_read_differently() {
    let is_rewrite = |options: &[(&str, &str)], old, new| {
        let [before, after] = [old, new].map(|(type_oid, modifier)| {
            let mut definition = table(1, &["a"]);
            (definition.columns[0].type_oid, definition.columns[0].modifier) = (type_oid, modifier);
            vec![definition]
        });
        under(options, before, after)[0].2.contains(&Reason::Rewrite)
    };
    let (text, varchar, timestamp) = ((25, -1), |len: i32| (1043, len + 4), |digits| (1114, digits));
    let (numeric, any_numeric) = (|digits: i32| (1700, (digits << 16 | 2) + 4), (1700, -1));
    let (hashed, debezium) = ([("column.mask.hash.MD5.with.salt.x", ".*")], [("defaults", "debezium")]);
    assert!(!is_rewrite(&[], varchar(5), varchar(9)) && !is_rewrite(&[], varchar(5), text));
    assert!(is_rewrite(&hashed, varchar(5), varchar(9)));
    assert!(!is_rewrite(&debezium, numeric(5), numeric(9)) && !is_rewrite(&[], numeric(5), any_numeric));
    assert!(is_rewrite(&debezium, numeric(5), any_numeric));
    assert!(!is_rewrite(&[], timestamp(3), timestamp(6)));
    assert!(is_rewrite(&debezium, timestamp(3), timestamp(6)));
}

#[test]
fn an_unlogged_spell_is_found_at_any_command() {
    for spell in 1..40 {
        let at = |command: u32| {
            let file = 10 + u32::from(command >= spell) + u32::from(command > spell);
            vec![TableDefinition { file, unlogged: command == spell, ..table(1, &[]) }]
        };
        let catalog = Commands((0..=40).map(at).collect());
        let notices = Watch::default().catch_up(catalog.reader(&settings(&[])), &[1], 40);
        assert_eq!(summary(notices), [(1, ChangeType::Alter, vec![Reason::Persistence])]);
    }
}

#[test]
fn a_chain_of_renames_frees_each_name_first() {
    let moved = |oid| TableDefinition { name: table(oid + 1, &[]).name, ..table(oid, &[]) };
    let notices = between([1, 2, 3].map(|oid| table(oid, &[])).into(), [1, 2, 3].map(moved).into());
    assert_eq!(notices.iter().map(|notice| notice.0).collect::<Vec<_>>(), [3, 2, 1]);
}
