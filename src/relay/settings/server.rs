//! Translates Debezium Server's `application.properties` into a connector's settings and the relay's.

use std::collections::BTreeMap;

use wal2cdc_core::options::normalize;

use super::expressions::Expressions;
use super::file::Entry;
use super::foreign::{is_foreign, is_under};
use super::references::{ConfigProvider, Providers, expand};
use super::refusals::Refusals;
use crate::error::Error;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const AVRO: &str = "io.confluent.connect.avro.AvroConverter";
const STRING: &str = "org.apache.kafka.connect.storage.StringConverter";
const FORMATS: [(&str, &str); 7] = [
    ("json", JSON),
    ("jsonbytearray", JSON),
    ("avro", AVRO),
    ("cloudevents", "io.debezium.converters.CloudEventsConverter"),
    ("simplestring", STRING),
    ("protobuf", "io.confluent.connect.protobuf.ProtobufConverter"),
    ("binary", "io.debezium.converters.BinaryDataConverter"),
];
const PARTS: [&str; 3] = ["key", "value", "header"];
/// All that `JsonConverter` reads.
const JSON_SETTINGS: [&str; 4] =
    ["schemas.enable", "schema.content", "decimal.format", "replace.null.with.default"];
/// The settings of the server's own framework.
const FRAMEWORK: [&str; 6] = ["quarkus", "smallrye", "mp", "otel", "log4j", "logging"];
/// The producer's settings that only Java's has a use for.
const JAVA_PRODUCER: [&str; 5] =
    ["key.serializer", "value.serializer", "key.converter", "value.converter", "schema.registry.url"];
/// The sinks whose settings are the relay's too.
const QUEUES: [&str; 3] = ["debezium.sink.kinesis", "debezium.sink.pubsub", "debezium.sink.pulsar"];
const HEADER_SCHEMAS: &str = "header.converter.schemas.enable";

/// Where a setting comes from. Of two for the same name, the later kind wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Rank {
    AllConverters,
    Source,
    AllFormats,
    Server,
    Relay,
}

pub fn is_server_file(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.name().starts_with("debezium."))
}

/// Gives the entries under the relay's names, and adds the keys of those without effect to `ignored`.
pub fn translate(
    entries: Vec<Entry>,
    provider: &dyn ConfigProvider,
    ignored: &mut Vec<String>,
    refusals: &mut Refusals,
) -> Vec<Entry> {
    let entries = in_production(entries, ignored);
    let properties = entries.iter().map(|entry| (entry.key.clone(), entry.text())).collect();
    let providers = Providers::declared(&entries);
    let mut expressions = Expressions::new(properties, &providers, provider);
    let find = |name: &str| entries.iter().rfind(|entry| entry.name() == name);
    let mut word = |name: &str| {
        let text = expressions.expand(&find(name)?.text(), true).unwrap_or_default();
        Some(expand(&text, provider).unwrap_or(text).trim().to_owned()).filter(|word| !word.is_empty())
    };
    let formats = PARTS.map(|part| word(&format!("debezium.format.{part}")).unwrap_or("json".into()));
    let is_webhook = word("debezium.sink.type").is_some_and(|sink| sink.eq_ignore_ascii_case("http"));
    if is_webhook && find("sink.type").is_none() {
        refusals.add(Error::fatal("\"debezium.sink.type\" cannot be \"http\"").hint(
            "The relay's webhook posts arrays of records, where the server posts one value. If the receiver takes \
             those, set sink.type=http and sink.http.url.",
        ));
    }
    let names = Names {
        converters: formats.each_ref().map(|format| converter(format).to_owned()),
        has_list: ["transforms", "predicates"].map(|list| word(&format!("debezium.{list}")).is_some()),
    };

    let mut chosen = Chosen::default();
    for (part, class) in PARTS.iter().zip(&names.converters) {
        let line = find(&format!("debezium.format.{part}")).and_then(|entry| entry.line);
        chosen.offer(
            Rank::Server,
            Entry { key: format!("{part}.converter"), value: class.clone().into(), line },
        );
    }
    for entry in &entries {
        match names.of(entry) {
            Some(names) => {
                for (rank, key) in names {
                    chosen.offer(rank, Entry { key, ..entry.clone() });
                }
            }
            None => ignored.push(entry.key.clone()),
        }
    }
    chosen.leave_out_header_schemas(ignored);

    let mut translated = Vec::new();
    for (_, mut entry) in chosen.0.into_values() {
        let is_rule = ["transforms.", "predicates."].iter().any(|start| entry.name().starts_with(start));
        if let Some(text) = entry.value.as_str().filter(|_| !is_foreign(&entry, true)) {
            match expressions.expand(text, is_rule) {
                Ok(text) => entry.value = text.into(),
                Err(cause) => {
                    refusals.lines.extend(entry.line.map(|line| (entry.name(), line)));
                    refusals.add(Error::fatal(format!("\"{}\": {cause}", entry.key)));
                    continue;
                }
            }
        }
        translated.push(entry);
    }
    // A property that is there only for the expressions of others.
    let is_helper = |entry: &Entry| {
        expressions.used.contains(&entry.key)
            && !entry.name().starts_with("sink.")
            && find(&entry.name()).is_some()
    };
    let is_also_source = |entry: &Entry| find(&format!("debezium.source.{}", entry.name())).is_some();
    translated.retain(|entry| !is_helper(entry) || is_also_source(entry));
    translated.sort_by_key(|entry| entry.line);
    translated
}

/// Keeps the entries of the profile `prod`, in which the server runs. Those that name it come last, and so win.
fn in_production(entries: Vec<Entry>, ignored: &mut Vec<String>) -> Vec<Entry> {
    let (with_profile, mut kept): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| it.key.starts_with('%'));
    for entry in with_profile {
        match entry.key[1..].split_once('.') {
            Some((profiles, key)) if profiles.split(',').any(|profile| profile == "prod") => {
                kept.push(Entry { key: key.trim().to_owned(), ..entry.clone() });
            }
            _ => ignored.push(entry.key),
        }
    }
    kept
}

/// Gives a format's converter. An unknown format stays, and is refused as a converter.
fn converter(format: &str) -> &str {
    FORMATS.iter().find(|(name, _)| name.eq_ignore_ascii_case(format)).map_or(format, |(_, class)| class)
}

/// What decides the relay's names for the server's.
struct Names {
    /// For each of [`PARTS`].
    converters: [String; 3],
    /// Whether `debezium.transforms` and `debezium.predicates` list any.
    has_list: [bool; 2],
}

impl Names {
    /// Gives the names that an entry stands for. `None` if it has no effect.
    fn of(&self, entry: &Entry) -> Option<Vec<(Rank, String)>> {
        let name = entry.name();
        // As the environment spells it, such as DEBEZIUM_SINK_TYPE.
        let key = if entry.key.contains('.') { &entry.key } else { &name };
        let after = |start: &str| name.starts_with(start).then(|| key[start.len()..].to_owned());
        let one = |rank, key: String| Some(vec![(rank, key)]);
        let for_all = |rank, setting: &str| {
            let names = (0..PARTS.len()).filter_map(|part| self.of_converter(part, setting));
            Some(names.map(|name| (rank, name)).collect()).filter(|all: &Vec<_>| !all.is_empty())
        };
        if let Some(rest) = after("debezium.source.converter.") {
            return for_all(Rank::AllConverters, &rest);
        }
        if let Some(rest) = after("debezium.source.") {
            return match PARTS
                .iter()
                .position(|part| is_under(&normalize(&rest), &format!("{part}.converter")))
            {
                Some(part) => {
                    one(Rank::Source, self.of_converter(part, rest.splitn(3, ['.', '_', '-']).nth(2)?)?)
                }
                // The encoder has an option of this name, and Debezium has none.
                None if normalize(&rest) == "schemas.enable" => None,
                None => one(Rank::Source, rest),
            };
        }
        if let Some(rest) = after("debezium.format.") {
            let (first, setting) = rest.split_once('.').unwrap_or((&rest, ""));
            return match PARTS.iter().position(|part| part.eq_ignore_ascii_case(first)) {
                Some(_) if setting.is_empty() => Some(vec![]),
                Some(part) => one(Rank::Server, self.of_converter(part, setting)?),
                None => for_all(Rank::AllFormats, &rest),
            };
        }
        if let Some(rest) = after("debezium.sink.kafka.producer.") {
            let is_javas = JAVA_PRODUCER.iter().any(|start| is_under(&normalize(&rest), start));
            return one(Rank::Server, format!("sink.kafka.{rest}")).filter(|_| !is_javas);
        }
        match after("debezium.") {
            Some(rest) if name == "debezium.sink.type" => one(Rank::Server, rest),
            Some(rest) if QUEUES.iter().any(|queue| is_under(&name, queue)) => one(Rank::Server, rest),
            Some(rest) => {
                let list =
                    ["transforms", "predicates"].iter().position(|list| is_under(&normalize(&rest), list))?;
                one(Rank::Server, rest).filter(|_| self.has_list[list])
            }
            None if FRAMEWORK.iter().any(|start| is_under(&name, start)) => None,
            None => one(Rank::Relay, entry.key.clone()),
        }
    }

    /// Names a setting of a part's converter, unless that converter would not read it.
    fn of_converter(&self, part: usize, setting: &str) -> Option<String> {
        let name = normalize(setting);
        let is_read = match self.converters[part].as_str() {
            _ if PARTS[part] == "header" => name == "schemas.enable",
            // It makes the server take Apicurio's converter, so it must be refused.
            _ if name == "apicurio.registry.url" => true,
            JSON => JSON_SETTINGS.contains(&name.as_str()),
            STRING => false,
            _ => !is_under(&name, "converter"),
        };
        is_read.then(|| format!("{}.converter.{setting}", PARTS[part]))
    }
}

/// The winning entry for each name.
#[derive(Default)]
struct Chosen(BTreeMap<String, (Rank, Entry)>);

impl Chosen {
    fn offer(&mut self, rank: Rank, entry: Entry) {
        let name = entry.identity();
        if self.0.get(&name).is_none_or(|(other, _)| rank >= *other) {
            self.0.insert(name, (rank, entry));
        }
    }

    /// Turns the headers' schemas off, which the server has by default and the relay cannot write.
    fn leave_out_header_schemas(&mut self, ignored: &mut Vec<String>) {
        let given = self.0.get(HEADER_SCHEMAS);
        if given.is_none_or(|(rank, entry)| *rank < Rank::Relay && normalize(&entry.text()) != "false") {
            ignored.push("debezium.format.header.schemas.enable".into());
        }
        self.offer(Rank::Server, Entry { key: HEADER_SCHEMAS.into(), value: false.into(), line: None });
    }
}
