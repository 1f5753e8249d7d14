//! Finds the brokers of topics, keeps producers there, and sends them messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use prost::Message as _;

use super::Outgoing;
use super::config::{PulsarConfig, parse_url};
use super::connection::{BrokerConnection, server_error};
use super::protocol::{
    self, Command, Lookup, MessageMetadata, Partitions, STRING_SCHEMA, Schema, Send, write_frame,
};
use super::sequence::Sequencer;
use crate::convert::Converter;
use crate::error::{Error, Result, WAITING};
use crate::sink::dispatch::refusal;

const REDIRECTS: usize = 20;
/// The values of a lookup's response.
const REDIRECT: i32 = 0;
const FOUND: i32 = 1;
const NOT_ALLOWED: i32 = 22;

/// A host, and the broker behind it if it is a proxy.
type Route = (String, Option<String>);

/// Connections and producers. After an error it is dropped whole.
pub struct PulsarClient {
    config: PulsarConfig,
    /// The first is to the service's address.
    connections: Vec<(Route, BrokerConnection)>,
    topics: HashMap<String, Topic>,
    /// By their labels.
    producers: HashMap<String, Arc<Producer>>,
    producers_made: u64,
}

struct Topic {
    partitions: u32,
    /// The size of the largest message that it has taken.
    largest: usize,
}

struct Producer {
    id: u64,
    name: String,
    /// Its partition and name.
    label: String,
    connection: usize,
    schema_version: Option<Vec<u8>>,
    /// The last sequence id that the broker had for it, when it was made.
    stored: Option<u64>,
}

/// What goes over one connection.
#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    /// Each message's place in the request, by its producer and sequence id.
    pending: HashMap<(u64, u64), usize>,
}

impl PulsarClient {
    /// Connects to the first of the service's hosts that answers.
    pub fn connect(config: &PulsarConfig) -> Result<Self> {
        let open = |host: &String| Ok(((host.clone(), None), BrokerConnection::open(config, host, None)?));
        let first = config.hosts[1..]
            .iter()
            .fold(open(&config.hosts[0]), |so_far: Result<_>, host| so_far.or_else(|_| open(host)));
        Ok(Self {
            config: config.clone(),
            connections: vec![first?],
            topics: HashMap::new(),
            producers_made: 0,
            producers: HashMap::new(),
        })
    }

    /// Sends messages, and gives the outcomes of the first one or more.
    ///
    /// Each is an entry of its own. The broker would drop a whole batch as a repeat if only its first message were one.
    /// None follows a message that may be refused for its size, which would pass for a repeat at the next attempt.
    pub fn send(&mut self, messages: &[&Outgoing], sequencer: &mut Sequencer) -> Result<Vec<Result<()>>> {
        let publish_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (mut outcomes, mut frames) = (Vec::new(), HashMap::<_, Frames>::new());
        for Outgoing { topic, metadata, payload } in messages {
            let producer = match self.producer(topic, metadata) {
                Err(error) if error.refused.is_some() => {
                    outcomes.push(Err(error));
                    break;
                }
                producer => producer?,
            };
            let Producer { id, connection, stored, .. } = *producer;
            let (producer_name, schema_version) = (producer.name.clone(), producer.schema_version.clone());
            let metadata =
                MessageMetadata { producer_name, publish_time, schema_version, ..metadata.clone() };
            let (bytes, limit) =
                (metadata.encoded_len() + payload.len(), self.connections[connection].1.message_bytes);
            if bytes > limit {
                let too_large = refusal(format!("it has {bytes} bytes, and Pulsar takes {limit}"));
                outcomes.push(Err(too_large.hint("The broker's limit is maxMessageSize.")));
                break;
            }
            outcomes.push(Ok(()));
            if !sequencer.admit(&producer.label, metadata.sequence_id, stored) {
                continue;
            }
            let Frames { bytes: out, pending } = frames.entry(connection).or_default();
            let send = Send { producer_id: Some(id), sequence_id: Some(metadata.sequence_id) };
            write_frame(out, Command::Send(send), Some((&metadata, payload)));
            pending.insert((id, metadata.sequence_id), outcomes.len() - 1);
            if self.topics.get(topic).is_some_and(|topic| bytes > topic.largest) {
                self.deliver(frames, &mut outcomes)?;
                let taken = self.topics.get_mut(topic).filter(|_| outcomes.last().is_some_and(Result::is_ok));
                taken.into_iter().for_each(|topic| topic.largest = bytes);
                return Ok(outcomes);
            }
        }
        self.deliver(frames, &mut outcomes).map(|()| outcomes)
    }

    /// Writes the frames for each connection, and reads their receipts into `outcomes`.
    fn deliver(&mut self, frames: HashMap<usize, Frames>, outcomes: &mut [Result<()>]) -> Result<()> {
        frames.iter().try_for_each(|(connection, it)| self.connections[*connection].1.write(&it.bytes))?;
        for (connection, Frames { mut pending, .. }) in frames {
            let connection = &mut self.connections[connection].1;
            while !pending.is_empty() {
                let (message, outcome) = match connection.receive()? {
                    Command::SendReceipt(it) => ((it.producer_id(), it.sequence_id()), Ok(())),
                    // A topic may have a lower limit than its broker.
                    Command::SendError(it) if it.error() == NOT_ALLOWED && it.message().contains("size") => {
                        let too_large = refusal(format!("Pulsar refuses: {}", it.message()));
                        ((it.producer_id(), it.sequence_id()), Err(too_large))
                    }
                    Command::SendError(it) => {
                        return Err(Error { refused: None, ..server_error(it.error(), it.message()) });
                    }
                    _ => return Err(connection.unexpected()),
                };
                outcomes[pending.remove(&message).ok_or_else(|| connection.unexpected())?] = outcome;
            }
        }
        Ok(())
    }

    /// Looks up a topic that is not there, which tries the namespace and the listener, and makes nothing.
    pub fn check(&mut self) -> Result<()> {
        let namespace = self.config.namespace.clone();
        self.look_up(&format!("{namespace}wal2cdc-check")).map(drop).map_err(|error| about(&namespace, error))
    }

    /// Gives the producer for a message's partition, which is chosen as Java's client does by default.
    fn producer(&mut self, topic: &str, message: &MessageMetadata) -> Result<Arc<Producer>> {
        let mut partition = format!("{}{topic}", self.config.namespace);
        if !self.topics.contains_key(topic) {
            let partitions = self.count_partitions(&partition).map_err(|error| about(&partition, error))?;
            self.topics.insert(topic.into(), Topic { partitions, largest: 0 });
        }
        let count = self.topics[topic].partitions;
        if count > 0 {
            partition += &format!("-partition-{}", java_hash(&message.partition_key) % count);
        }
        // More partitions move keys, perhaps to one that has had higher ids.
        let name = format!("{}-{count}", message.producer_name);
        let label = format!("{partition} {name}");
        if let Some(producer) = self.producers.get(&label) {
            return Ok(producer.clone());
        }
        let producer = self
            .create_producer(&partition, name, label.clone())
            .map_err(|error| about(&partition, error))?;
        Ok(self.producers.entry(label).or_insert(Arc::new(producer)).clone())
    }

    fn count_partitions(&mut self, topic: &str) -> Result<u32> {
        let service = &mut self.connections[0].1;
        let request = Partitions { topic: Some(topic.into()), request_id: Some(0) };
        let Command::PartitionsResponse(answer) = service.ask(Command::Partitions(request))? else {
            return Err(service.unexpected());
        };
        answer.error.map_or(Ok(answer.partitions()), |code| Err(server_error(code, answer.message())))
    }

    fn create_producer(&mut self, partition: &str, name: String, label: String) -> Result<Producer> {
        self.producers_made += 1;
        let (id, connection) = (self.producers_made, self.look_up(partition)?);
        let is_text = matches!(self.config.layout.converters.value, Converter::Json | Converter::String);
        let schema =
            Schema { name: Some("String".into()), data: Some(String::new()), kind: Some(STRING_SCHEMA) };
        let request = protocol::Producer {
            topic: Some(partition.into()),
            producer_id: Some(id),
            request_id: Some(id),
            producer_name: Some(name.clone()),
            schema: is_text.then_some(schema),
        };
        let broker = &mut self.connections[connection].1;
        let Command::ProducerSuccess(success) = broker.ask(Command::Producer(request))? else {
            return Err(broker.unexpected());
        };
        let stored = success.last_sequence_id.and_then(|id| id.try_into().ok());
        let schema_version = success.schema_version.filter(|version| !version.is_empty());
        Ok(Producer { id, name, label, connection, schema_version, stored })
    }

    /// Gives the connection to the broker that serves a partition.
    fn look_up(&mut self, partition: &str) -> Result<usize> {
        let (mut connection, mut authoritative) = (0, None);
        for _ in 0..REDIRECTS {
            let listener = self.config.listener.clone();
            let request =
                Lookup { topic: Some(partition.into()), request_id: Some(0), authoritative, listener };
            let asked = &mut self.connections[connection].1;
            let Command::LookupResponse(answer) = asked.ask(Command::Lookup(request))? else {
                return Err(asked.unexpected());
            };
            if ![REDIRECT, FOUND].contains(&answer.response()) {
                return Err(server_error(answer.error(), answer.message()));
            }
            let url = if self.config.tls.is_some() { answer.tls_url() } else { answer.url() };
            let broker =
                parse_url(url).or_else(|| parse_url(answer.url()).filter(|_| answer.through_proxy()));
            let broker = broker.and_then(|(mut hosts, _)| hosts.pop()).ok_or_else(|| asked.unexpected())?;
            let service = self.connections[0].0.0.clone();
            connection = self.connection(if answer.through_proxy() {
                (service, Some(broker))
            } else {
                (broker, None)
            })?;
            if answer.response() == FOUND {
                return Ok(connection);
            }
            authoritative = answer.authoritative;
        }
        Err(Error::transient("Pulsar's brokers keep redirecting the lookup").hint(WAITING))
    }

    fn connection(&mut self, route: Route) -> Result<usize> {
        if let Some(known) = self.connections.iter().position(|(known, _)| *known == route) {
            return Ok(known);
        }
        let connection = BrokerConnection::open(&self.config, &route.0, route.1.as_deref())?;
        self.connections.push((route, connection));
        Ok(self.connections.len() - 1)
    }
}

fn about(topic: &str, error: Error) -> Error {
    Error { message: format!("{topic}: {}", error.message), ..error }
}

/// Gives Java's `String.hashCode` without its sign bit.
fn java_hash(key: &str) -> u32 {
    key.encode_utf16().fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
        & (u32::MAX >> 1)
}
