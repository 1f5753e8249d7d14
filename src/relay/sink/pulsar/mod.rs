//! Produces records to Apache Pulsar, with sequence ids by which a broker can drop repeats.
//!
//! The `pulsar` crate counts its sequence ids from 0 at each start, so a broker would take new records for repeats.
//! That is why `protocol`, `connection` and `client` are the relay's own.

mod client;
mod config;
mod connection;
mod protocol;
mod sequence;

use std::time::{Duration, Instant};

use self::client::PulsarClient;
use self::config::{PREFIX, PulsarConfig, SERVICE_URL};
use self::protocol::{KeyValue, MessageMetadata};
use self::sequence::Sequencer;
use super::dispatch::{Limits, Service, refusal, sink_config, sink_type};
use super::message::misnamed;
use super::registry::{Common, SinkConfig, SinkType};
use super::{Rehearsal, SinkContext, TopicProblem};
use crate::error::Result;
use crate::record::Record;
use crate::settings::Document;

/// Connections are made anew after this long. That finds new partitions and closes producers that are done with.
const CLIENT_LIFE: Duration = Duration::from_secs(600);
/// Nothing answers the broker's pings between requests, and after two of them it hangs up.
const LONGEST_IDLE: Duration = Duration::from_secs(25);

pub const TYPE: SinkType = sink_type("pulsar", SERVICE_URL, &[PREFIX], configure);

fn configure(document: &mut Document, common: Common) -> Result<Box<dyn SinkConfig>> {
    Ok(sink_config::<Pulsar>(PulsarConfig::take(document, &common)?, common))
}

struct Pulsar {
    config: PulsarConfig,
    sequencer: Sequencer,
    /// With the times of its making and of its last use.
    client: Option<(PulsarClient, Instant, Instant)>,
}

struct Outgoing {
    topic: String,
    metadata: MessageMetadata,
    payload: Vec<u8>,
}

impl Service for Pulsar {
    type Config = PulsarConfig;
    type Item = Outgoing;

    const HAS_TOPICS: bool = true;

    fn new(config: &PulsarConfig) -> Result<Self> {
        Ok(Self { config: config.clone(), sequencer: Sequencer::new(crate::random::number()?), client: None })
    }

    /// Fewer than the 1,000 messages after which a broker stops reading a connection until it has stored them.
    fn limits(&self) -> Limits {
        Limits { items: 900, bytes: 4 << 20, one_of_each_key: false }
    }

    fn encode(&mut self, record: &Record, context: &SinkContext) -> Result<Option<(Outgoing, usize)>> {
        check_name(&record.topic)?;
        let (layout, (producer_name, sequence_id)) =
            (&self.config.layout, self.sequencer.next(record, context.series()));
        let (value, headers) = (layout.value(record), layout.headers(record));
        let (null_value, payload) = (value.is_none().then_some(true), value.unwrap_or_default());
        let metadata = MessageMetadata {
            producer_name,
            sequence_id,
            properties: headers
                .into_iter()
                .map(|(key, value)| KeyValue { key: Some(key), value: Some(value) })
                .collect(),
            partition_key: layout.key(record),
            uncompressed_size: payload.len() as u32,
            null_value,
            ..MessageMetadata::default()
        };
        let bytes = prost::Message::encoded_len(&metadata) + payload.len();
        Ok(Some((Outgoing { topic: record.topic.to_string(), metadata, payload }, bytes)))
    }

    /// Sends the first messages that have the same producer's name. The broker keeps no order between two producers.
    fn deliver(&mut self, messages: &[&Outgoing]) -> Result<Vec<Result<()>>> {
        let mut runs =
            messages.chunk_by(|one, next| one.metadata.producer_name == next.metadata.producer_name);
        let is_fresh = |(_, made, used): &(_, Instant, Instant)| {
            made.elapsed() < CLIENT_LIFE && used.elapsed() < LONGEST_IDLE
        };
        let (mut client, made) = match self.client.take().filter(is_fresh) {
            Some((client, made, _)) => (client, made),
            None => (PulsarClient::connect(&self.config)?, Instant::now()),
        };
        let outcomes = client.send(runs.next().unwrap_or_default(), &mut self.sequencer)?;
        self.client = Some((client, made, Instant::now()));
        Ok(outcomes)
    }

    /// Drops the producers too, so that their brokers say again how far they have got.
    fn rewind(&mut self) {
        self.client = None;
        self.sequencer.rewind();
    }

    fn settle(&mut self) -> Result<()> {
        self.sequencer.settle()
    }

    fn check(&mut self) -> Result<()> {
        PulsarClient::connect(&self.config)?.check()
    }

    fn rehearse(&mut self, rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        self.check().map(|()| misnamed(rehearsal, check_name))
    }
}

/// Refuses a name that would lead out of the namespace, to a single partition, or to one of the broker's own topics.
fn check_name(topic: &str) -> Result<()> {
    let is_brokers = ["__change_events", "__transaction_"].iter().any(|start| topic.starts_with(start));
    if topic.trim().is_empty() || topic.contains('/') || topic.contains("-partition-") || is_brokers {
        return Err(refusal(format!("\"{topic}\" cannot be the name of a Pulsar topic"))
            .hint("A name is not empty, has neither a slash nor -partition- in it, and is none of the broker's own."));
    }
    Ok(())
}
