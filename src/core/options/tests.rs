use super::*;
use crate::Result;
use crate::host::NoCancel;

fn settings(pairs: &[(&str, &str)]) -> Result<Settings> {
    Settings::resolve(
        &Given::from_pairs(pairs.iter().map(|(name, value)| (*name, Some(*value))), true)?,
        "slot",
    )
}

fn refusal(pairs: &[(&str, &str)]) -> String {
    settings(pairs).err().expect("the options were accepted").to_string()
}

#[test]
fn every_default_is_valid_and_every_listed_option_is_read() {
    for (word, preset) in Preset::WORDS.iter().zip(Preset::VALUES) {
        for schemas in ["true", "false"] {
            assert!(settings(&[("defaults", word), ("schemas.enable", schemas)]).is_ok());
        }
        for spec in OPTIONS.iter().filter(|spec| !spec.default(*preset, false).is_empty()) {
            assert!(settings(&[(spec.name, spec.default(*preset, false))]).is_ok(), "{}", spec.name);
        }
    }
}

#[test]
fn names_and_words_are_taken_as_people_type_them() {
    let typed =
        [("Before_Image", " FULL "), ("binary-handling-mode", "base64_url_safe"), ("batch.bytes", "64 kB")];
    let settings = settings(&typed).unwrap();
    assert_eq!(settings.before.general, BeforeImage::Full);
    assert_eq!(settings.modes.binary, BinaryMode::Base64UrlSafe);
    assert_eq!(settings.batch_bytes, 65_536);
}

#[test]
fn mistakes_name_the_option_and_the_way_out() {
    assert!(refusal(&[("befor.image", "full")]).contains("\"before.image\""));
    assert!(refusal(&[("before.image", "ful")]).contains("available, none, key, changed, full"));
    assert!(refusal(&[("format", "event"), ("config", r#"{"FORMAT":"record"}"#)]).contains("more than once"));
    assert!(refusal(&[("table.include.list", "a"), ("table.exclude.list", "b")]).contains("contradict"));
    assert!(refusal(&[("table.include.list", "a)(b")]).contains("regular expression"));
}

#[test]
fn a_salt_keeps_its_spelling_and_stays_out_of_messages() {
    let settings = settings(&[("COLUMN.mask.hash.SHA-256.with.salt.My_Salt", "a")]).unwrap();
    assert!(matches!(&settings.masks.rules[0].1, MaskRule::Hash(hash) if hash.salt == "My_Salt"));
    for name in ["column.mask.hash.SHA-9.with.salt.Secret", "colum.mask.hash.MD5.with.salt.Secret"] {
        assert!(!refusal(&[(name, "a")]).contains("Secret"));
    }
}

#[test]
fn a_connect_document_selects_debezium_with_schemas() {
    let document = "\u{feff}{\"name\":\"shop\",\r\n\"config\":{\"connector.class\":\
        \"io.debezium.connector.postgresql.PostgresConnector\",\"database.port\":5432,\"slot.name\":\"x\"}}";
    let settings = settings(&[("config", document)]).unwrap();
    assert!(settings.value_schemas && settings.envelope == Envelope::Debezium);
}

#[test]
fn a_clients_options_win_over_stored_ones() {
    let stored = Given::from_json(r#"{"format":"record","table.exclude.list":"a","origin":"none"}"#).unwrap();
    let given = Given::from_json(r#"{"format":"event","table.include.list":["a","b"]}"#).unwrap();
    let settings = Settings::resolve(&given.over(stored), "slot").unwrap();
    assert_eq!((settings.format, settings.origin), (Format::Event, Origin::None));
    assert!(
        settings.tables.allows("a", NoCancel).unwrap() && !settings.tables.allows("c", NoCancel).unwrap()
    );
}

#[test]
fn patterns_match_whole_names_in_any_case() {
    let tables =
        settings(&[("table.include.list", r"public.orders , s\.t_\d{1,2},(?!x).*\.log")]).unwrap().tables;
    for (name, allowed) in [
        ("PUBLIC.Orders", true),
        ("public.orders2", false),
        ("s.t_12", true),
        ("s.t_123", false),
        ("a.log", true),
        ("x.log", false),
    ] {
        assert_eq!(tables.allows(name, NoCancel).unwrap(), allowed, "{name}");
    }
}

fn document(json: &str) -> Result<Settings> {
    Settings::resolve(&Given::from_json(json)?, "slot")
}

#[test]
fn comments_and_whole_floats_are_accepted() {
    let json = r##"{"_comment": "a", "_comment": {"b": 1}, "//": "c", "# table.include.list": "(", "comment2": [1],
        "heartbeat.interval.ms": 10000.0, "batch.bytes": "1024.00"}"##;
    let settings = document(json).unwrap();
    assert_eq!((settings.heartbeat_ms, settings.batch_bytes, settings.notices.len()), (10_000, 1024, 0));
    assert!(refusal(&[("heartbeat.interval.ms", "10000.5")]).contains("whole number"));
}

#[test]
fn an_unlisted_transform_gets_a_notice_and_a_near_miss_an_error() {
    let with = |name: &str| {
        settings(&[
            ("transforms", "unwrap"),
            ("transforms.unwrap.type", "ExtractNewRecordState"),
            (name, "x"),
        ])
    };
    for name in
        ["transforms.route.regex", "transforms.unwrap_2.type", "predicates.p.pattern", "bootstrap.servers"]
    {
        assert_eq!(with(name).unwrap().notices.len(), 1, "{name}");
    }
    for name in
        ["transforms.unwarp.add.fields", "transforms.unwrap.add.feilds", "transform.a.type", "table.whitelst"]
    {
        assert!(with(name).err().unwrap().message.starts_with("unknown option"), "{name}");
    }
}

#[test]
fn each_refusal_is_reported_once_and_brings_no_others() {
    let mistakes = [
        ("format", "recrod"),
        ("topic.delimiter", "/"),
        ("topic.naming.strategy", "com.example.Names"),
        ("table.include.list", "("),
        ("column.mask.with.x.chars", "a"),
        ("transforms.a.type", "com.example.MaskField$Value"),
        ("transforms.b.delete.handling.mode", "keep"),
        ("predicates.p.type", "com.example.Predicate"),
        ("converters", "money"),
        ("tabel", "t"),
    ];
    let sound = [
        ("record.position", "true"),
        ("topic.transaction", "tx"),
        ("transforms", "a,b"),
        ("transforms.a.fields", "x"),
        ("transforms.b.type", "ExtractNewRecordState"),
        ("transforms.b.predicate", "p"),
        ("predicates", "p"),
        ("predicates.p.size", "1"),
        ("money.type", "com.example.Money"),
    ];
    let error = settings(&[&mistakes[..], &sound[..]].concat()).err().unwrap();
    assert_eq!(error.refusals().len(), mistakes.len(), "{error}");
    assert!(mistakes.iter().all(|(name, _)| error.message.contains(&format!("\"{name}\""))), "{error}");
}

#[test]
fn an_older_list_overrides_a_stored_one() {
    let stored = Given::from_json(r#"{"table.exclude.list": "a"}"#).unwrap();
    let given = Given::from_json(r#"{"table.whitelist": "a"}"#).unwrap().over(stored);
    assert!(Settings::resolve(&given, "slot").unwrap().tables.allows("a", NoCancel).unwrap());
}
