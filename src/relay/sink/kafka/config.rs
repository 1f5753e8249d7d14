//! The Kafka sink's settings.

use std::collections::BTreeMap;

use fancy_regex::Regex;
use wal2cdc_core::options::normalize;
use wal2cdc_core::options::syntax::BOOLEANS;

use crate::convert::{AvroConfig, Converters};
use crate::error::{Error, Result};
use crate::settings::{Document, Setting};
use crate::sink::dead_letter::is_tolerant;
use crate::sink::registry::Common;

/// The client's settings that the relay decides. A record is never given up on, since the next would overtake it.
const DECIDED: [&str; 5] = [
    "message.timeout.ms",
    "retries",
    "message.send.max.retries",
    "enable.gapless.guarantee",
    "delivery.report.only.error",
];

/// Settings that mean nothing here: the Java producer's own, and a consumer's.
const FOREIGN: [&str; 6] = [
    "buffer.memory",
    "max.block.ms",
    "group.id",
    "enable.auto.commit",
    "auto.offset.reset",
    "isolation.level",
];
/// A commit waits for the records that linger, so a longer wait would look like a stall.
const LONGEST_LINGER_MS: f64 = 1000.0;
const POSITION_PREFIX: &str = "wal2cdc-position.";
const INTERNAL_TOPICS: [&str; 4] =
    ["__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"];

/// The settings. Has no `Debug`, so that the client's secrets cannot reach a log.
#[derive(Clone)]
pub struct KafkaConfig {
    /// For librdkafka, by its names.
    pub client: BTreeMap<String, String>,
    pub exactly_once: bool,
    pub position_topic: String,
    pub position_spec: TopicSpec,
    pub dead_letter_topic: Option<(String, TopicSpec)>,
    pub converters: Converters,
    pub avro: [Option<AvroConfig>; 2],
    /// The first that matches a missing topic says how to create it. Empty when the relay creates none.
    pub topic_groups: Vec<TopicGroup>,
}

/// Kafka Connect's `topic.creation.GROUP.*`.
#[derive(Clone)]
pub struct TopicGroup {
    pub name: String,
    include: Vec<Regex>,
    exclude: Vec<Regex>,
    pub spec: TopicSpec,
}

/// How to create a topic.
#[derive(Clone)]
pub struct TopicSpec {
    /// -1 leaves it to the broker.
    pub partitions: i32,
    pub replication_factor: i32,
    pub properties: BTreeMap<String, String>,
    /// More properties, which are left out if the broker's policy forbids them.
    pub preferred: &'static [(&'static str, &'static str)],
}

impl KafkaConfig {
    pub fn take(document: &mut Document, common: &Common) -> Result<Self> {
        let Common { exactly_once, converters, slot, .. } = *common;
        let identity = identity(document, slot)?;
        let mut client = BTreeMap::new();
        for prefix in ["producer.override.", "sink.kafka."] {
            for setting in document.take_prefixed(prefix) {
                let (name, text) = (&setting.name[prefix.len()..], setting.text()?);
                let text = if name.contains("password") { &text } else { text.trim() };
                match librdkafka_name(name) {
                    name if DECIDED.contains(&name) || FOREIGN.contains(&name) => {
                        document.ignored.push(setting.key.clone())
                    }
                    "sasl.jaas.config" => client.extend(jaas_login(&setting.key, text)?),
                    "linger.ms" if text.parse().is_ok_and(|ms: f64| ms > LONGEST_LINGER_MS) => {
                        client.insert("linger.ms".into(), LONGEST_LINGER_MS.to_string());
                    }
                    name => drop(client.insert(name.to_owned(), text.to_owned())),
                }
            }
        }
        if client.get("bootstrap.servers").is_none_or(String::is_empty) {
            return Err(Error::fatal("\"sink.kafka.bootstrap.servers\" is missing"));
        }
        refuse_weaker_delivery(&client, exactly_once)?;
        if exactly_once {
            client.entry("transactional.id".into()).or_insert_with(|| format!("wal2cdc.{identity}"));
        }
        let topic_groups = topic_groups(document)?;
        let replication_factor = topic_groups.last().map_or(-1, |default| default.spec.replication_factor);
        let config = Self {
            client,
            exactly_once,
            converters,
            avro: common.avro.clone(),
            position_topic: document
                .text("sink.position.topic")?
                .unwrap_or(format!("{POSITION_PREFIX}{identity}")),
            // Compaction keeps the last record, and small segments keep the topic quick to read.
            position_spec: TopicSpec::own(replication_factor, "compact", &[("segment.bytes", "1048576")]),
            dead_letter_topic: dead_letter_topic(document, replication_factor)?,
            topic_groups,
        };
        config.refuse_reserved_own_topics()?;
        Ok(config)
    }

    fn refuse_reserved_own_topics(&self) -> Result<()> {
        let refuse = |setting: &str, topic: &str, purpose: &str| {
            Err(Error::fatal(format!("\"{setting}\" cannot be \"{topic}\", which is {purpose}"))
                .hint("Choose a topic that nothing else uses."))
        };
        if INTERNAL_TOPICS.contains(&self.position_topic.as_str()) {
            return refuse("sink.position.topic", &self.position_topic, "internal to Kafka");
        }
        let Some((name, _)) = &self.dead_letter_topic else { return Ok(()) };
        self.purpose_besides_dead_letters(name)
            .map_or(Ok(()), |purpose| refuse("errors.deadletterqueue.topic.name", name, purpose))
    }

    /// Says what a topic is reserved for, if no record may go to it. A row can name any topic.
    pub fn reserved_for(&self, topic: &str) -> Option<&'static str> {
        let has_dead_letters = self.dead_letter_topic.as_ref().is_some_and(|(name, _)| name == topic);
        self.purpose_besides_dead_letters(topic).or(has_dead_letters.then_some("the dead-letter topic"))
    }

    fn purpose_besides_dead_letters(&self, topic: &str) -> Option<&'static str> {
        if topic == self.position_topic || topic.starts_with(POSITION_PREFIX) {
            Some("a relay's position topic")
        } else {
            INTERNAL_TOPICS.contains(&topic).then_some("internal to Kafka")
        }
    }

    /// Gives the position topic and the dead-letter topic.
    pub fn own_topics(&self) -> impl Iterator<Item = (&str, &TopicSpec)> {
        let dead_letters = self.dead_letter_topic.iter().map(|(name, spec)| (name.as_str(), spec));
        [(self.position_topic.as_str(), &self.position_spec)].into_iter().chain(dead_letters)
    }

    /// Says how to create a topic, if the relay is to.
    pub fn topic_spec(&self, topic: &str) -> Option<&TopicSpec> {
        let own = self.own_topics().find(|(name, _)| *name == topic).map(|(_, spec)| spec);
        own.or_else(|| Some(&self.topic_groups.iter().find(|group| group.covers(topic))?.spec))
    }

    pub fn is_compressed(&self) -> bool {
        let codecs = ["compression.type", "compression.codec"].map(|name| self.client.get(name));
        codecs.iter().flatten().any(|codec| !codec.eq_ignore_ascii_case("none"))
    }
}

impl TopicSpec {
    fn own(replication_factor: i32, cleanup: &str, preferred: &'static [(&str, &str)]) -> Self {
        let properties = [("cleanup.policy".into(), cleanup.into())].into();
        Self { partitions: 1, replication_factor, properties, preferred }
    }
}

fn dead_letter_topic(document: &mut Document, default_replicas: i32) -> Result<Option<(String, TopicSpec)>> {
    let name =
        if is_tolerant(document)? { document.text("errors.deadletterqueue.topic.name")? } else { None };
    let Some(name) = name else { return Ok(None) };
    let replicas = document.take_prefixed("errors.deadletterqueue.topic.replication.factor");
    let replicas = replicas.first().map_or(Ok(default_replicas), count)?;
    // The headers are always written: they hold the reason.
    const HEADERS: &str = "errors.deadletterqueue.context.headers.enable";
    if document.peek_keyword(HEADERS, &BOOLEANS)? == Some(true) {
        document.text(HEADERS)?;
    }
    // A letter may be one because of its size, and is the only copy of its record.
    let preferred = &[("max.message.bytes", "100000000"), ("retention.ms", "-1")];
    Ok(Some((name, TopicSpec::own(replicas, "delete", preferred))))
}

/// Names this relay among those that write to the same brokers. The slot's name alone is not enough: every
/// Debezium connector's is `debezium` by default.
fn identity(document: &Document, slot: &str) -> Result<String> {
    let Some(prefix) = document.peek("topic.prefix") else { return Ok(slot.to_owned()) };
    let prefix =
        prefix.text()?.trim().replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
    Ok(format!("{prefix}.{slot}"))
}

/// Translates the Java producer's names, which a Connect document has. librdkafka shares most of them.
fn librdkafka_name(name: &str) -> &str {
    match name {
        "max.request.size" => "message.max.bytes",
        "queue.buffering.max.ms" => "linger.ms",
        "delivery.timeout.ms" => "message.timeout.ms",
        "request.required.acks" => "acks",
        "metadata.broker.list" => "bootstrap.servers",
        other => other,
    }
}

/// Reads the user and the password from the Java client's login for PLAIN or SCRAM.
fn jaas_login(key: &str, text: &str) -> Result<[(String, String); 2]> {
    let words = shell_words::split(text.trim_end_matches(';')).unwrap_or_default();
    let has_password = words
        .first()
        .is_some_and(|module| module.ends_with(".PlainLoginModule") || module.ends_with(".ScramLoginModule"));
    let find = |name: &str| {
        let value = words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
        has_password.then(|| (format!("sasl.{name}"), value.to_owned()))
    };
    find("username").zip(find("password")).map(Into::into).ok_or_else(|| {
        Error::fatal(format!("\"{key}\" is no login with a user and a password"))
            .hint("Set sink.kafka.sasl.username and sink.kafka.sasl.password instead.")
    })
}

fn refuse_weaker_delivery(client: &BTreeMap<String, String>, exactly_once: bool) -> Result<()> {
    for (name, value) in client {
        let reason = match (name.as_str(), value.to_lowercase().as_str()) {
            ("acks", "all" | "-1") | ("enable.idempotence", "true" | "t" | "1") => continue,
            ("acks", _) => "must be all: the slot moves on once Kafka has answered",
            ("enable.idempotence", _) => "must be true: a retry could otherwise reorder a key's events",
            ("transactional.id", _) if !exactly_once => "needs exactly.once=true",
            _ => continue,
        };
        return Err(Error::fatal(format!("\"sink.kafka.{name}\" {reason}")));
    }
    Ok(())
}

impl TopicGroup {
    pub fn covers(&self, topic: &str) -> bool {
        let any =
            |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(topic).unwrap_or(false));
        any(&self.include) && !any(&self.exclude)
    }

    fn set(&mut self, property: &str, setting: &Setting) -> Result<()> {
        let text = setting.text()?.trim().to_owned();
        let patterns = || {
            whole_name_patterns(&text).map_err(|_| invalid(setting, "a list of regular expressions", &text))
        };
        match property {
            "partitions" => self.spec.partitions = count(setting)?,
            "replication.factor" => self.spec.replication_factor = count(setting)?,
            "include" => self.include = patterns()?,
            "exclude" => self.exclude = patterns()?,
            property => drop(self.spec.properties.insert(property.to_owned(), text)),
        }
        Ok(())
    }
}

fn count(setting: &Setting) -> Result<i32> {
    let text = setting.text()?;
    text.trim()
        .parse()
        .ok()
        .filter(|&n| n > 0 || n == -1)
        .ok_or_else(|| invalid(setting, "-1 or at least 1", &text))
}

fn invalid(setting: &Setting, what: &str, text: &str) -> Error {
    Error::fatal(format!("\"{}\" must be {what}, not \"{text}\"", setting.key))
}

fn topic_groups(document: &mut Document) -> Result<Vec<TopicGroup>> {
    if document.boolean("topic.creation.enable")? == Some(false) {
        document.ignore_prefixed("topic.creation.");
        return Ok(vec![]);
    }
    let names = document.text("topic.creation.groups")?.unwrap_or_default();
    let listed = names.split(',').map(str::trim).filter(|name| !name.is_empty() && *name != "default");
    let names: Vec<_> = listed.chain(["default"]).collect();
    let settings = document.take_prefixed("topic.creation.");
    let owned =
        settings.iter().map(|setting| Ok((owner(setting, &names)?, setting))).collect::<Result<Vec<_>>>()?;
    let group = |name: &str, partitions, replication_factor| -> Result<TopicGroup> {
        let spec = TopicSpec { partitions, replication_factor, properties: [].into(), preferred: &[] };
        let mut group = TopicGroup { name: name.to_owned(), include: vec![], exclude: vec![], spec };
        for ((_, property), setting) in owned.iter().filter(|((owner, _), _)| *owner == name) {
            group.set(property, setting)?;
        }
        Ok(group)
    };
    let mut default = group("default", -1, -1)?;
    (default.include, default.exclude) = (whole_name_patterns(".*").unwrap_or_default(), vec![]);
    // As in Kafka Connect, a group inherits the two counts but no topic property.
    let TopicSpec { partitions, replication_factor, .. } = default.spec;
    let others = names[..names.len() - 1].iter().map(|name| group(name, partitions, replication_factor));
    others.chain([Ok(default)]).collect()
}

/// Finds a setting's group, and its property. The group whose name is spelled just so comes first, and then the longest.
fn owner<'a>(setting: &'a Setting, groups: &[&'a str]) -> Result<(&'a str, &'a str)> {
    let fitting = groups.iter().filter_map(|&group| {
        Some((group, setting.name.strip_prefix(&format!("topic.creation.{}.", normalize(group)))?))
    });
    fitting
        .max_by_key(|(group, _)| (setting.key.starts_with(&format!("topic.creation.{group}.")), group.len()))
        .ok_or_else(|| {
            Error::fatal(format!("\"{}\" belongs to no group in topic.creation.groups", setting.key))
        })
}

fn whole_name_patterns(list: &str) -> std::result::Result<Vec<Regex>, Box<fancy_regex::Error>> {
    list.split(',')
        .map(|pattern| Regex::new(&format!("^(?:{})$", pattern.trim())).map_err(Box::new))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_java_login_gives_its_user_and_password_and_is_never_quoted() {
        let plain = r#"org.apache.kafka.common.security.plain.PlainLoginModule required username='$Me' password="a=\"b; c";"#;
        assert_eq!(jaas_login("k", plain).unwrap().map(|(_, value)| value), ["$Me", "a=\"b; c"]);
        let other = jaas_login("k", &plain.replace("Plain", "Krb5")).unwrap_err();
        assert!(!other.to_string().contains("a="));
    }
}
