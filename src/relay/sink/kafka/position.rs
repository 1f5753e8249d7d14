//! Reads the position back: the last committed record in partition 0 of the position topic.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::admin::Properties;
use super::client::{self, Callbacks, REQUEST_TIMEOUT};
use super::config::KafkaConfig;
use crate::error::{Error, Result};
use crate::sink::retry::Backoff;

pub const KEY: &[u8] = b"checkpoint";
pub const PARTITION: i32 = 0;

/// Fails if the position topic is set up to delete its last record one day.
pub fn check_retention(topic: &str, properties: &Properties) -> Result<()> {
    let is_limited = |name| properties.get(name).is_some_and(|limit: &String| !limit.starts_with('-'));
    match properties.get("cleanup.policy") {
        Some(policy) if policy.contains("delete") && (is_limited("retention.ms") || is_limited("retention.bytes")) => {
            Err(Error::fatal(format!(
                "the position topic {topic} has cleanup.policy={policy}, so the position would expire and a gap go unseen"
            ))
            .hint(format!(
                "Make it compacted: kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic {topic} \
                 --add-config cleanup.policy=compact"
            )))
        }
        _ => Ok(()),
    }
}

pub struct PositionReader {
    consumer: BaseConsumer<Callbacks>,
    topic: String,
}

impl PositionReader {
    pub fn new(kafka: &KafkaConfig) -> Result<Self> {
        let fixed = [
            // Needed to assign a partition. No group is joined, and no offset committed.
            ("group.id", kafka.position_topic.as_str()),
            ("enable.auto.commit", "false"),
            ("allow.auto.create.topics", "false"),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "earliest"),
            ("fetch.wait.max.ms", "10"),
            ("queued.max.messages.kbytes", "1024"),
            ("fetch.queue.backoff.ms", "1"),
        ];
        let mut settings = client::settings(&kafka.client, &[], &fixed);
        settings.remove("transactional.id").remove("message.max.bytes");
        let consumer = settings.create_with_context(Callbacks::default()).map_err(client::bad_settings)?;
        Ok(Self { consumer, topic: kafka.position_topic.clone() })
    }

    /// Asks whether the topic exists, which also tests the connection. Only the broker's own word counts as "no":
    /// a position that is overlooked would turn the check for gaps off.
    pub fn topic_exists(&self) -> Result<bool> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut timeouts = Backoff::new(Duration::from_millis(500), 2.0, REQUEST_TIMEOUT);
        let metadata = loop {
            let error = match self.consumer.fetch_metadata(Some(&self.topic), timeouts.next_delay()) {
                Ok(metadata) => break metadata,
                Err(error) => error,
            };
            while self.consumer.poll(Duration::from_millis(10)).is_some() {}
            self.consumer.context().check_login()?;
            if Instant::now() > deadline {
                return Err(self.consumer.context().explain("reach a broker", &error));
            }
        };
        match metadata.topics().first().map_or(Some(Code::Unknown), |topic| topic.error().map(Code::from)) {
            None => Ok(true),
            Some(Code::UnknownTopicOrPartition) => Ok(false),
            Some(code) => Err(client::failure(&self.doing(), code, Some(code))),
        }
    }

    /// Reads the topic to its end.
    pub fn last_position(&self) -> Result<Option<Vec<u8>>> {
        let failed = |error: KafkaError| client::failure(&self.doing(), &error, error.rdkafka_error_code());
        let mut partition = TopicPartitionList::new();
        partition.add_partition_offset(&self.topic, PARTITION, Offset::Beginning).map_err(failed)?;
        self.consumer.assign(&partition).map_err(failed)?;
        let mut last = None;
        loop {
            match self.consumer.poll(REQUEST_TIMEOUT) {
                Some(Ok(record)) if record.key() == Some(KEY) => last = record.payload().map(<[u8]>::to_vec),
                // No group is used, so the right to one is not needed.
                Some(Ok(_) | Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed))) => {}
                Some(Err(KafkaError::PartitionEOF(_))) if last.is_some() => return Ok(last),
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    let offsets = self.consumer.fetch_watermarks(&self.topic, PARTITION, REQUEST_TIMEOUT);
                    return if offsets.map_err(failed)?.0 > 0 { Err(self.expired()) } else { Ok(None) };
                }
                // One broker being away need not matter.
                Some(Err(KafkaError::MessageConsumption(Code::BrokerTransportFailure | Code::Resolve))) => {}
                Some(Err(error)) => return Err(failed(error)),
                None => return Err(client::failure(&self.doing(), "timed out", None)),
            }
        }
    }

    fn expired(&self) -> Error {
        let topic = &self.topic;
        Error::fatal(format!(
            "the position in the topic {topic} has expired or was deleted, so a gap could go unseen"
        ))
        .hint("Give the topic cleanup.policy=compact, and start over with: wal2cdc-relay reset CONFIG.json")
    }

    fn doing(&self) -> String {
        format!("read the position from the topic {}", self.topic)
    }
}
