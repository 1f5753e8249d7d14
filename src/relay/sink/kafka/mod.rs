//! Writes records to Kafka as Kafka Connect would. The position goes to a compacted topic: after the records, or
//! under `exactly.once` in one transaction with them.

// Without the feature the settings are still parsed, and never used.
#![cfg_attr(not(feature = "kafka"), allow(dead_code))]

#[cfg(feature = "kafka")]
mod admin;
#[cfg(feature = "kafka")]
mod client;
mod config;
#[cfg(feature = "kafka")]
mod limits;
#[cfg(feature = "kafka")]
mod message;
#[cfg(feature = "kafka")]
mod position;
#[cfg(feature = "kafka")]
mod producer;
#[cfg(feature = "kafka")]
mod reasons;
#[cfg(feature = "kafka")]
mod rehearsal;
#[cfg(feature = "kafka")]
mod sink;
#[cfg(feature = "kafka")]
mod topics;

use std::time::Duration;

use self::config::KafkaConfig;
use super::Destination;
use super::registry::{SinkConfig, SinkType};
use crate::error::Result;

const DEFAULT_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

pub const TYPE: SinkType = SinkType {
    name: "kafka",
    implied_by: Some("sink.kafka.bootstrap.servers"),
    other_names: &["sink.position.topic"],
    prefixes: &["sink.kafka.", "sink.position.topic", "topic.creation.", "producer.override."],
    has_exactly_once: true,
    takes_avro: true,
    stores_position: true,
    writes_lines: false,
    configure: |document, common| Ok(Box::new(KafkaConfig::take(document, &common)?)),
};

impl SinkConfig for KafkaConfig {
    #[cfg(feature = "kafka")]
    fn build(&self) -> Result<Destination> {
        Ok(Destination::combined(sink::KafkaSink::new(self)?).transactional(self.exactly_once).with_topics())
    }

    #[cfg(not(feature = "kafka"))]
    fn build(&self) -> Result<Destination> {
        Err(crate::error::Error::fatal("this build has no Kafka sink"))
    }

    fn has_dead_letter_place(&self) -> bool {
        self.dead_letter_topic.is_some()
    }

    fn transaction_timeout(&self) -> Option<Duration> {
        let given = self.client.get("transaction.timeout.ms").and_then(|text| text.parse().ok());
        self.exactly_once.then(|| given.map_or(DEFAULT_TRANSACTION_TIMEOUT, Duration::from_millis))
    }
}
