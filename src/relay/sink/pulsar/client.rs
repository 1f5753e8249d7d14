//! Finds the brokers of topics, keeps producers there, and sends them messages.

use std::collections::HashMap;
use std::time::SystemTime;

use prost::Message as _;

use super::Outgoing;
use super::config::{PulsarConfig, parse_url};
use super::connection::{Connection, server_error};
use super::protocol::{self, Command, Lookup, Partitions, STRING_SCHEMA, Schema, Send, write_frame};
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
pub struct Client {
    config: PulsarConfig,
    /// The first is to the service's address.
    connections: Vec<(Route, Connection)>,
    partitions: HashMap<String, u32>,
    /// By partition and name.
    producers: HashMap<(String, String), Producer>,
}

#[derive(Clone)]
struct Producer {
    id: u64,
    connection: usize,
    schema_version: Option<Vec<u8>>,
}

impl Client {
    /// Connects to the first of the service's hosts that answers.
    pub fn connect(config: &PulsarConfig) -> Result<Self> {
        let open = |host: &String| Ok(((host.clone(), None), Connection::open(config, host, None)?));
        let first = config.hosts[1..]
            .iter()
            .fold(open(&config.hosts[0]), |so_far: Result<_>, host| so_far.or_else(|_| open(host)));
        Ok(Self {
            config: config.clone(),
            connections: vec![first?],
            partitions: HashMap::new(),
            producers: HashMap::new(),
        })
    }

    /// Sends messages, and gives the outcomes up to the first that is too large.
    ///
    /// Each is an entry of its own. The broker would drop a whole batch as a repeat if only its first message were one.
    pub fn send(&mut self, messages: &[&Outgoing]) -> Result<Vec<Result<()>>> {
        let publish_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let (mut outcomes, mut frames, mut pending) =
            (Vec::new(), HashMap::<_, (Vec<u8>, usize)>::new(), HashMap::new());
        for Outgoing { topic, metadata, payload } in messages {
            let partition = self.partition(topic, &metadata.partition_key)?;
            let Producer { id, connection, schema_version } =
                self.producer(partition, &metadata.producer_name)?;
            let metadata = protocol::MessageMetadata { publish_time, schema_version, ..metadata.clone() };
            let (bytes, limit) =
                (metadata.encoded_len() + payload.len(), self.connections[connection].1.message_bytes);
            if bytes > limit {
                outcomes.push(Err(refusal(format!("it has {bytes} bytes, and Pulsar takes {limit}"))
                    .hint("The broker's limit is maxMessageSize.")));
                break;
            }
            let (out, count) = frames.entry(connection).or_default();
            let send = Send { producer_id: Some(id), sequence_id: Some(metadata.sequence_id) };
            write_frame(out, Command::Send(send), Some((&metadata, payload)));
            *count += 1;
            pending.insert((id, metadata.sequence_id), outcomes.len());
            outcomes.push(Ok(()));
        }
        frames.iter().try_for_each(|(connection, (out, _))| self.connections[*connection].1.write(out))?;
        for (connection, (_, count)) in frames {
            let connection = &mut self.connections[connection].1;
            for _ in 0..count {
                let (message, outcome) = match connection.receive()? {
                    Command::SendReceipt(it) => ((it.producer_id(), it.sequence_id()), Ok(())),
                    // A topic may have a lower limit than its broker.
                    Command::SendError(it) if it.error() == NOT_ALLOWED && it.message().contains("size") => (
                        (it.producer_id(), it.sequence_id()),
                        Err(refusal(format!("Pulsar refuses: {}", it.message()))),
                    ),
                    Command::SendError(it) => return Err(server_error(it.error(), it.message())),
                    _ => return Err(connection.unexpected()),
                };
                outcomes[pending.remove(&message).ok_or_else(|| connection.unexpected())?] = outcome;
            }
        }
        Ok(outcomes)
    }

    /// Gives the full name of a key's partition, chosen as Java's client does by default.
    fn partition(&mut self, topic: &str, key: &str) -> Result<String> {
        let topic = format!("{}{topic}", self.config.namespace);
        if !self.partitions.contains_key(&topic) {
            let service = &mut self.connections[0].1;
            let request = Partitions { topic: Some(topic.clone()), request_id: Some(0) };
            let Command::PartitionsResponse(answer) = service.ask(Command::Partitions(request))? else {
                return Err(service.unexpected());
            };
            answer.error.map_or(Ok(()), |code| Err(about(&topic, server_error(code, answer.message()))))?;
            self.partitions.insert(topic.clone(), answer.partitions());
        }
        Ok(match self.partitions[&topic] {
            0 => topic,
            count => format!("{topic}-partition-{}", java_hash(key) % count),
        })
    }

    fn producer(&mut self, partition: String, name: &str) -> Result<Producer> {
        let known = (partition, name.to_owned());
        if let Some(producer) = self.producers.get(&known) {
            return Ok(producer.clone());
        }
        let producer = self.create_producer(&known.0, name).map_err(|error| about(&known.0, error))?;
        Ok(self.producers.entry(known).or_insert(producer).clone())
    }

    fn create_producer(&mut self, partition: &str, name: &str) -> Result<Producer> {
        let (id, connection) = (self.producers.len() as u64, self.look_up(partition)?);
        let is_text = matches!(self.config.layout.converters.value, Converter::Json | Converter::String);
        let schema =
            Schema { name: Some("String".into()), data: Some(String::new()), kind: Some(STRING_SCHEMA) };
        let request = protocol::Producer {
            topic: Some(partition.into()),
            producer_id: Some(id),
            request_id: Some(id),
            producer_name: Some(name.into()),
            schema: is_text.then_some(schema),
        };
        let broker = &mut self.connections[connection].1;
        let Command::ProducerSuccess(success) = broker.ask(Command::Producer(request))? else {
            return Err(broker.unexpected());
        };
        Ok(Producer {
            id,
            connection,
            schema_version: success.schema_version.filter(|version| !version.is_empty()),
        })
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
        let connection = Connection::open(&self.config, &route.0, route.1.as_deref())?;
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
