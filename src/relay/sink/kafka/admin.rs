//! Asks the brokers about topics, and creates them.

use std::collections::BTreeMap;

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tracing::info;

use super::client::{self, Callbacks, REQUEST_TIMEOUT};
use super::config::{KafkaConfig, TopicSpec};
use crate::error::{Error, Result};

/// A topic's or a broker's configuration. Empty without the right to describe it.
pub type Properties = BTreeMap<String, String>;

pub struct Admin {
    client: AdminClient<Callbacks>,
    /// Whether the brokers only say what they would do.
    is_rehearsal: bool,
}

impl Admin {
    pub fn new(kafka: &KafkaConfig, is_rehearsal: bool) -> Result<Self> {
        let fixed: &[_] = if is_rehearsal { &[("allow.auto.create.topics", "false")] } else { &[] };
        let mut settings = client::settings(&kafka.client, &[], fixed);
        let client = settings.remove("transactional.id").create_with_context(Callbacks::default());
        Ok(Self { client: client.map_err(client::bad_settings)?, is_rehearsal })
    }

    /// Counts a topic's partitions, or gives the broker's objection. The broker may create the topic on being asked.
    pub fn partitions(&self, topic: &str) -> Result<std::result::Result<i32, Code>> {
        let metadata = self.client.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT);
        let metadata = metadata.map_err(|error| failed("look up", topic, &error))?;
        Ok(metadata.topics().first().map_or(Err(Code::Unknown), |topic| {
            topic.error().map_or(Ok(topic.partitions().len() as i32), |error| Err(error.into()))
        }))
    }

    pub fn properties(&self, topic: &str) -> Result<Properties> {
        self.describe(&ResourceSpecifier::Topic(topic)).map_err(|error| failed("describe", topic, &error))
    }

    /// Whether the brokers create a topic at its first use, if they tell.
    pub fn creates_on_first_use(&self, topic: &str) -> Option<bool> {
        let metadata = self.client.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT).ok()?;
        let properties = self.describe(&ResourceSpecifier::Broker(metadata.brokers().first()?.id())).ok()?;
        properties.get("auto.create.topics.enable")?.parse().ok()
    }

    /// Creates a topic, or gives the broker's objection. If that is to the preferred properties, it does without.
    pub fn create(&self, name: &str, spec: &TopicSpec) -> Result<Option<Code>> {
        let options =
            AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).validate_only(self.is_rehearsal);
        let attempt = |preferred: &[(&str, &str)]| {
            let mut topic =
                NewTopic::new(name, spec.partitions, TopicReplication::Fixed(spec.replication_factor));
            let required = spec.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            topic.config = required.chain(preferred.iter().copied()).collect();
            let results = block_on(self.client.create_topics([&topic], &options));
            let results = results.map_err(|error| failed("create", name, &error))?;
            Ok(results.into_iter().find_map(|result| Some(result.err()?.1)))
        };
        let objection = match attempt(spec.preferred)? {
            Some(Code::PolicyViolation | Code::InvalidConfig) if !spec.preferred.is_empty() => attempt(&[])?,
            other => other,
        };
        if objection.is_none() && !self.is_rehearsal {
            info!(topic = name, "created a topic");
        }
        Ok(objection)
    }

    fn describe(&self, resource: &ResourceSpecifier) -> std::result::Result<Properties, KafkaError> {
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let resources = match block_on(self.client.describe_configs([resource], &options)) {
            Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => vec![],
            described => described?,
        };
        let entries = resources.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }
}

fn failed(verb: &str, topic: &str, error: &KafkaError) -> Error {
    client::failure(&format!("{verb} the topic {topic}"), error, error.rdkafka_error_code())
}
