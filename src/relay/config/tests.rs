mod files;
mod sinks;

use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::settings;

struct Secrets;

impl ConfigProvider for Secrets {
    fn variable(&self, name: &str) -> Option<String> {
        (name == "SECRET").then(|| "hunter2".into())
    }

    fn file(&self, _: &str) -> std::io::Result<String> {
        Ok("# comment\r\npassword = from=file\r\n".into())
    }
}

fn document(extra: Value) -> Value {
    let mut all = json!({"database.hostname": "db", "database.user": "cdc", "database.dbname": "shop",
        "sink.kafka.bootstrap.servers": "broker:9092"});
    all.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    all
}

fn parse(extra: Value) -> Config {
    Config::parse(document(extra).to_string().as_bytes(), &Secrets).unwrap()
}

fn refusal(text: impl ToString) -> String {
    Config::parse(text.to_string().as_bytes(), &Secrets).err().expect("an error").to_string()
}

#[test]
fn no_secret_is_among_the_plugins_options() {
    let config = parse(json!({
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.password": "${env:SECRET}", "database.sslpassword": "${SECRET}", "driver.password": "hunter2",
        "sink.kafka.sasl.password": "hunter2", "producer.override.ssl.key.password": "hunter2",
        "schema.history.internal.producer.sasl.jaas.config": "hunter2", "table.include.list": "public.é",
    }));
    assert_eq!(config.source.database.given_password().as_deref(), Some("hunter2"));
    let options = config.source.plugin.json;
    assert!(!options.contains("hunter2") && options.contains("public.é"), "{options}");
}

#[test]
fn a_misspelt_secret_is_refused_and_not_repeated() {
    for key in ["database.pasword", "sinks.kafka.sasl.password", "kafka.sasl.password", "password"] {
        let message = refusal(document(json!({key: "hunter2"})));
        assert!(message.contains(key) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_refused_value_that_came_from_a_reference_is_not_repeated() {
    for key in [
        "database.port",
        "snapshot.mode",
        "sink.commit.interval.ms",
        "decimal.handling.mode",
        "slot.failover",
    ] {
        let message = refusal(document(json!({key: " ${env:SECRET}"})));
        assert!(message.contains(key) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn references_are_expanded_and_placeholders_of_transforms_are_not() {
    assert_eq!(
        parse(json!({"database.password": "${file:/s:password}"})).source.database.given_password().unwrap(),
        "from=file"
    );
    assert_eq!(
        settings::expand("a.${routedByValue}.${env:SECRET}", &Secrets).unwrap(),
        "a.${routedByValue}.hunter2"
    );
}

#[test]
fn names_and_keywords_match_as_people_type_them() {
    let config =
        parse(json!({" Database_Port ": " 6432 ", "SNAPSHOT-MODE": "No-Data", "exactly_once": "ON"}));
    assert_eq!(
        (config.source.database.address(), config.snapshot_mode),
        ("db:6432".into(), SnapshotMode::NoData)
    );
    assert!(config.sink.unwrap().transaction_timeout().is_some());
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let text =
        format!("\u{feff}{:#}", json!({"name": "shop", "config": document(json!({}))})).replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        assert_eq!(Config::parse(bytes, &Isolated).unwrap().source.database.name, "shop");
    }
}

#[test]
fn a_mistake_names_its_line_or_key() {
    assert!(refusal("{\n\"a\": 1,\n}").contains("line 3"));
    assert!(refusal(r#"{"slot.name": "a", "SLOT_NAME": "b"}"#).contains("\"SLOT_NAME\" is given twice"));
    assert!(refusal(r#"{"database.host": "a"}"#).contains("\"database.host\""));
    for (key, value) in [
        ("database.port", json!(70000)),
        ("database.password", json!("${env:UNSET}")),
        ("database.sslmode", json!("yes")),
        ("slot.name", json!("My Slot")),
        ("snapshot.mode", json!("custom")),
        ("snapshot.mod", json!("no_data")),
        ("streaming", json!(true)),
        ("two.phase", json!("on")),
        ("format", json!("event")),
        ("before.image", json!("ful")),
        ("sink.kafka.acks", json!(1)),
        ("sink", json!({"type": "file"})),
        ("value.converter", json!("io.confluent.connect.protobuf.ProtobufConverter")),
        ("topic.creation.default.partitions", json!(0)),
        ("topic.creation.other.partitions", json!(2)),
    ] {
        let message = refusal(document(json!({key: value})));
        assert!(message.contains(&format!("\"{key}\"")), "{key}: {message}");
    }
}

#[test]
fn a_topic_or_a_file_has_one_purpose() {
    let (topic, path) = ("errors.deadletterqueue.topic.name", "errors.deadletterqueue.path");
    for (sink, key, value) in [
        ("kafka", "sink.position.topic", "__consumer_offsets"),
        ("kafka", topic, "wal2cdc-position.wal2cdc"),
        ("kafka", topic, "__transaction_state"),
        ("file", "sink.position.path", "./events"),
        ("file", path, "events"),
        ("file", path, "events.position"),
    ] {
        let settings =
            json!({"sink.type": sink, "sink.file.path": "events", "errors.tolerance": "all", key: value});
        let message = refusal(document(settings));
        assert!(message.contains(&format!("\"{key}\"")) && message.contains(value), "{key}: {message}");
    }
}

#[test]
fn settings_of_other_clients_and_a_host_without_a_port_have_no_effect() {
    for key in ["producer.override.buffer.memory", "sink.kafka.group.id", "metrics.host"] {
        assert_eq!(parse(json!({key: "1"})).source.plugin.ignored, [key]);
    }
}

#[test]
fn a_kafka_transaction_ends_well_before_its_timeout() {
    let config =
        parse(json!({"exactly.once.support": "required", "sink.kafka.transaction.timeout.ms": 2000}));
    assert_eq!(config.batch.longest, Duration::from_millis(500));
}

#[test]
fn a_program_with_its_own_sink_takes_no_setting_of_another() {
    let with = |key: &str, value: &str| {
        let settings =
            json!({"database.hostname": "db", "database.user": "cdc", "database.dbname": "shop", key: value});
        Config::without_sink(&settings.to_string())
    };
    assert_eq!(with("sink.commit.interval.ms", "7").unwrap().batch.usual, Duration::from_millis(7));
    for (key, value) in
        [("sink.type", "stdout"), ("exactly.once.support", "required"), ("record.position", "false")]
    {
        assert!(with(key, value).err().expect("an error").message.contains(key));
    }
}
