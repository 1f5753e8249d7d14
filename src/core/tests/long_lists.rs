//! Long lists of names cost in step with their length.
//!
//! Work cannot be counted from outside, so each test is sized to take a moment if it is linear and minutes if it is
//! quadratic. The deadline is a watchdog, and no measure of speed.

use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::{Map, Value, json};
use wal2cdc_core::host::NoCancel;
use wal2cdc_core::options::{BeforeImage, Given, MaskRule, Names, Settings};

const LISTED: usize = 30_000;
const EXISTING: usize = 300_000;

fn names(count: usize, spelling: &str) -> Vec<String> {
    (0..count).map(|number| spelling.replace('#', &number.to_string())).collect()
}

fn settings(options: Value) -> Settings {
    Settings::resolve(&Given::from_json(&options.to_string()).unwrap(), "slot").unwrap()
}

fn ends(test: fn()) {
    let (done, watchdog) = channel();
    std::thread::spawn(move || {
        test();
        done.send(())
    });
    watchdog.recv_timeout(Duration::from_secs(60)).expect("it failed, or is not linear");
}

fn count(spelling: &str, mut holds: impl FnMut(&[String]) -> bool) -> usize {
    names(EXISTING, spelling).chunks(1).filter(|name| holds(name)).count()
}

#[test]
fn filters() {
    ends(|| {
        let settings = settings(json!({"column.include.list": names(LISTED, "public.orders.c#")}));
        assert_eq!(
            count("public.orders.c#", |name| settings.columns.allows_any(name, NoCancel).unwrap()),
            LISTED
        );
    });
}

#[test]
fn masks() {
    ends(|| {
        let rules = names(20_000, "column.truncate.to.#.chars").into_iter().zip(names(20_000, "public.t.c#"));
        let settings =
            settings(rules.map(|(rule, column)| (rule, column.into())).collect::<Map<_, _>>().into());
        let has_its_rule = |name: &[String]| match settings.masks.rule(name, NoCancel).unwrap() {
            Some(MaskRule::Truncate(len)) => name[0] == format!("public.t.c{len}"),
            _ => false,
        };
        assert_eq!(count("public.t.c#", has_its_rule), 20_000);
    });
}

#[test]
fn key_columns() {
    ends(|| {
        let settings = settings(json!({"message.key.columns": names(LISTED, "public.orders#:id").join(";")}));
        let has_key = |name: &[String]| settings.key_columns.of(name, NoCancel).unwrap().len() == 1;
        assert_eq!(count("public.orders#", has_key), LISTED);
        let (tables, columns) = (names(EXISTING, "public.orders#"), names(EXISTING, "public.orders#.id"));
        assert!(
            settings.unmatched(&Names { tables, columns, ..Names::default() }, NoCancel).unwrap().is_empty()
        );
    });
}

#[test]
fn image_exceptions() {
    ends(|| {
        let settings = settings(json!({
            "before.image.full.tables": names(LISTED, "public.a#"),
            "before.image.key.tables": names(LISTED, "public.b#"),
        }));
        let is_key = |name: &[String]| settings.before.of(name, NoCancel).unwrap() == BeforeImage::Key;
        assert_eq!(count("public.b#", is_key), LISTED);
    });
}

#[test]
fn findings_of_a_list_that_matches_little() {
    ends(|| {
        let listed = [names(LISTED / 2, "public.t.c#"), names(LISTED / 2, "public.absent.column#")].concat();
        let settings = settings(json!({"column.exclude.list": listed}));
        let found = settings
            .unmatched(&Names { columns: names(LISTED, "public.t.c#"), ..Names::default() }, NoCancel)
            .unwrap();
        assert_eq!(found.len(), LISTED / 2);
        assert!(found.iter().all(|unmatched| unmatched.mended.is_none()));
    });
}
