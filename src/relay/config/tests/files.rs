//! Properties files, providers, and the report of all refusals.

use super::*;

const CONNECT: &str = "name=shop\nconnector.class=io.debezium.connector.postgresql.PostgresConnector\n\
    database.hostname=db\ndatabase.user=cdc\ndatabase.dbname=shop\nsink.type=stdout\n";
const SERVER: &str = "debezium.source.connector.class=io.debezium.connector.postgresql.PostgresConnector\n\
    debezium.source.database.hostname=db\ndebezium.source.database.user=cdc\ndebezium.source.database.dbname=shop\n\
    debezium.sink.type=kafka\ndebezium.sink.kafka.producer.bootstrap.servers=broker:9092\n";

struct Mounted;

impl ConfigProvider for Mounted {
    fn variable(&self, name: &str) -> Option<String> {
        (name == "DB_SECRET").then(|| "a$$b${c:d}".into())
    }

    fn file(&self, path: &str) -> std::io::Result<String> {
        match path {
            "/java" => {
                Ok("# C:\\users\ncolon: a\\=b\\\\\\u00e9\nlong = x\\\n   y\nspace z\ndb:old=kept\n".into())
            }
            "/folder/password" => Ok("whole=file".into()),
            _ => Err(std::io::ErrorKind::NotFound.into()),
        }
    }
}

fn read(start: &str, more: &str) -> Result<Config> {
    Config::parse(format!("{start}{more}").as_bytes(), &Mounted)
}

fn password(start: &str, more: &str) -> String {
    read(start, more).unwrap().source.database.given_password().unwrap()
}

fn refused(start: &str, more: &str) -> String {
    read(start, more).err().expect("an error").to_string()
}

fn options(config: &Config) -> Value {
    serde_json::from_str(&config.source.plugin.json).unwrap()
}

#[test]
fn properties_are_read_as_java_reads_them_in_any_encoding() {
    let text = format!(
        "! C:\\users\n{CONNECT}database.password=first\n  database.password : é\\\n   \\u00e9\\ud83d\\ude00\\\\u#\\"
    );
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    for bytes in [text.as_bytes(), windows.as_bytes(), &utf16, &latin1] {
        let config = Config::parse(bytes, &Isolated).unwrap();
        assert_eq!(config.source.database.given_password().unwrap(), "éé😀\\u#");
    }
}

#[test]
fn a_mistake_in_properties_names_its_line_and_no_secret() {
    for line in
        ["database.password=hunter2\\user", "hunter2", "snapshot.mode=custom", "database.pasword=hunter2"]
    {
        let message = refused(CONNECT, line);
        assert!(message.starts_with("line 7") && !message.contains("hunter2"), "{message}");
    }
    assert!(refused("debezium:\n  sink:\n", "").contains("YAML"));
    assert!(refused(" \n", "").contains("is empty"));
    assert!(refused("// mine\n{}", "").contains("not valid JSON"));
}

#[test]
fn providers_read_as_kafkas_do() {
    let alias = "config.providers=secrets\n\
        config.providers.secrets.class=org.apache.kafka.common.config.provider.FileConfigProvider\n";
    for (reference, expected) in [
        ("${file:/java:colon}", "a=b\\é"),
        ("${file:/java:long}${file:/java:space}", "xyz"),
        ("${file:/java:db:old}", "kept"),
        ("${dir:/folder:password}", "whole=file"),
        ("${directory:/folder:password}", "whole=file"),
        ("${secrets:/java:space}", "z"),
        ("${env:DB_SECRET}", "a$$b${c:d}"),
        ("${UNSET:-other}", "other"),
    ] {
        assert_eq!(password(CONNECT, &format!("{alias}database.password={reference}")), expected);
    }
}

#[test]
fn an_unknown_provider_is_refused_unless_its_setting_has_no_effect() {
    for (start, key) in [(CONNECT, "database.password"), (SERVER, "debezium.source.database.password")] {
        let message = refused(start, &format!("{key}=${{secrets:hunter2:key}}"));
        assert!(message.contains("provider \"secrets\"") && !message.contains("hunter2"), "{message}");
    }
    let own_class = "config.providers.file.class=com.example.Own\ndatabase.password=${file:/java:space}";
    assert!(refused(CONNECT, own_class).contains("provider \"file\""));
    let idle =
        read(CONNECT, "database.history.producer.ssl.key.password=${secrets:a:b}\nplugin.path=/opt").unwrap();
    assert!(idle.source.plugin.ignored.contains(&"plugin.path".into()));
}

#[test]
fn debezium_servers_names_become_the_connectors() {
    let config = read(
        SERVER,
        "quarkus.http.port=${PORT}\n\
         debezium.sink.kafka.producer.key.serializer=org.apache.kafka.common.serialization.StringSerializer\n\
         debezium.format.key.schemas.enable=true\ndebezium.format.schemas.enable=false\n\
         debezium.source.value.converter.schemas.enable=true\n\
         debezium.source.topic.prefix=plain\n%prod.debezium.source.topic.prefix=live\n%dev.debezium.source.topic.prefix=dev\n\
         debezium.transforms=Outbox\ndebezium.transforms.Outbox.type=io.debezium.transforms.outbox.EventRouter\n\
         debezium.transforms.Outbox.route.topic.replacement=a.$${routedByValue}\n\
         debezium.predicates.unlisted.type=com.example.Own\n",
    )
    .unwrap();
    let options = options(&config);
    assert_eq!(options["key.converter.schemas.enable"], "true");
    assert_eq!(options["value.converter.schemas.enable"], "false");
    assert_eq!(options["topic.prefix"], "live");
    assert_eq!(options["transforms.Outbox.route.topic.replacement"], "a.${routedByValue}");
    let expected = [
        "%dev.debezium.source.topic.prefix",
        "quarkus.http.port",
        "debezium.sink.kafka.producer.key.serializer",
        "debezium.predicates.unlisted.type",
    ];
    assert_eq!(config.source.plugin.ignored, expected);
}

#[test]
fn debezium_servers_expressions_name_variables_and_properties() {
    for (expression, expected) in [
        ("${DB_SECRET:other}", "a$$b${c:d}"),
        ("${db.secret}", "a$$b${c:d}"),
        ("${UNSET:${ALSO_UNSET:a:b}}", "a:b"),
        ("${debezium.source.database.user}$$1\\\\${x}", "cdc$1${x}"),
        ("${mine}\nmine=helper", "helper"),
        ("${file:/java:space}", "z"),
    ] {
        assert_eq!(password(SERVER, &format!("debezium.source.database.password={expression}")), expected);
    }
    assert!(refused(SERVER, "debezium.source.database.password=${unset}").contains("UNSET is not set"));
    assert!(refused(SERVER, "debezium.source.database.password=${a}\na=${a}${a}").contains("without end"));
}

#[test]
fn a_sink_that_the_relay_lacks_is_refused_unless_its_own_setting_wins() {
    let redis = "debezium.sink.type=redis\ndebezium.sink.redis.address=cache:6379\n";
    assert!(refused(SERVER, redis).starts_with("line 7: \"sink.type\" cannot be \"redis\""));
    assert!(read(&format!("sink.type=stdout\n{SERVER}"), redis).is_ok());
}

#[test]
fn comments_numbers_with_a_point_and_the_servers_name_are_taken() {
    let text = r##"{"_comment": "${a:b}", "config": {"//": "a", "//": {"b": 1}, "# why": 1, "_comment2": ["x"],
        "connector.class": "PostgresConnector", "database.hostname": "db", "database.user": "first",
        "database.user": "cdc", "database.dbname": "shop", "database.port": 6000.0, "sink.type": "stdout",
        "sink.commit.interval.ms": "10000.0", "database.server.name": "old"}}"##;
    let config = read(text, "").unwrap();
    assert_eq!(
        (config.source.database.address(), config.source.database.user.as_str()),
        ("db:6000".into(), "cdc")
    );
    assert_eq!(config.batch.usual, Duration::from_secs(10));
    assert_eq!(options(&config)["database.server.name"], "old");
    assert_eq!(config.source.plugin.ignored, ["the earlier database.user"]);
}

#[test]
fn one_report_names_all_that_is_refused() {
    let lines = [
        "database.hostname=${vault:a:b}",
        "key.converter=com.example.Key",
        "value.converter=com.example.Value",
        "sink.type=redis",
        "snapshot.mode=custom",
        "slot.nmae=a",
        "metrics.prot=1",
        "replica.identity.autoset.values=public.t",
        "converters=own",
    ];
    let report = refused(CONNECT, &format!("{}\nvalue.converter.own.setting=1", lines.join("\n")));
    for line in lines {
        assert!(report.contains(&format!("\"{}\"", line.split('=').next().unwrap())), "{line}: {report}");
    }
    assert_eq!(report.matches("\n- ").count(), lines.len(), "{report}");
}
