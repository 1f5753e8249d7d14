//! The sink and its position store, which share a producer and so a transaction.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, Headers};
use rdkafka::producer::BaseRecord;

use super::admin::Admin;
use super::client::{self, Rejection};
use super::config::KafkaConfig;
use super::limits::Shape;
use super::message::{KafkaMessage, MessageWriter};
use super::position::{self, PositionReader};
use super::producer::{self, Producer};
use super::topics::{Advice, Topics};
use super::{reasons, rehearsal};
use crate::convert::Unconverted;
use crate::error::{Error, Refused, Result};
use crate::record::Record;
use crate::sink::{DeadLetter, PositionStore, Rehearsal, Sink, SinkContext, TopicProblem};

const LIBRDKAFKA_BATCH_BYTES: usize = 1_000_000;
/// A topic that refuses a batch twice within this time does so for a reason that its configuration does not show.
const REPEAT_WITHIN: Duration = Duration::from_secs(600);

pub struct KafkaSink {
    settings: KafkaConfig,
    context: SinkContext,
    messages: MessageWriter,
    /// It shrinks to what the strictest topic takes: librdkafka does not split a refused batch as the Java client does.
    batch_bytes: usize,
    /// Whether any record has chosen its own timestamp. If none has, only a clock or a long wait can be at fault.
    has_chosen_timestamps: bool,
    /// When each topic last refused a batch that was expected to pass.
    refused_batches: HashMap<String, Instant>,
    /// `None` before `open`.
    topics: Option<Topics>,
    /// `None` before `open` and after an error.
    producer: Option<Producer>,
    /// Kept from `open` for the `load` that follows it. `None` if the position topic has only just been created.
    position_reader: Option<PositionReader>,
}

impl KafkaSink {
    /// Checks the settings with librdkafka, without connecting.
    pub fn new(settings: &KafkaConfig) -> Result<Self> {
        producer::settings(settings).create_native_config().map_err(client::bad_settings)?;
        producer::queue_limit(settings)?;
        let batch_bytes = settings.client.get("batch.size").and_then(|text| text.parse().ok());
        Ok(Self {
            settings: settings.clone(),
            context: SinkContext::default(),
            messages: MessageWriter::new(settings)?,
            batch_bytes: batch_bytes.unwrap_or(LIBRDKAFKA_BATCH_BYTES),
            has_chosen_timestamps: false,
            refused_batches: HashMap::new(),
            topics: None,
            producer: None,
            position_reader: None,
        })
    }

    fn start_producer(&mut self) -> Result<()> {
        self.producer = None;
        self.producer = Some(Producer::start(&self.settings, self.batch_bytes, &self.context)?);
        Ok(())
    }

    /// Runs `action`. If that fails, drops the producer and explains the rejection behind it.
    fn with_producer<T>(&mut self, action: impl FnOnce(&mut Producer) -> Result<T>) -> Result<T> {
        action(self.producer.as_mut().ok_or_else(not_connected)?).map_err(|error| {
            let rejection = self.producer.take().and_then(|mut producer| producer.rejection.take());
            rejection.and_then(|rejection| self.explain_batch(&rejection)).unwrap_or(error)
        })
    }

    /// Gives the error for a batch that was expected to pass, if one of its records is to blame.
    fn explain_batch(&mut self, rejection: &Rejection) -> Option<Error> {
        let Rejection { code, topic, bytes, records } = rejection;
        let refusal = self.reason(*code, topic, *bytes)?;
        if *topic == self.settings.position_topic {
            return Some(refusal);
        }
        let is_too_large = matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge);
        if is_too_large && *records > 1 && self.batch_bytes > *bytes {
            self.batch_bytes = (self.batch_bytes / 8).max(1);
            let message =
                format!("a batch was too large for the topic {topic}; now using {} bytes", self.batch_bytes);
            return Some(
                Error::transient(message)
                    .hint("Set sink.kafka.batch.size below the topic's max.message.bytes."),
            );
        }
        Some(match self.refused_batches.insert(topic.clone(), Instant::now()) {
            Some(earlier) if earlier.elapsed() < REPEAT_WITHIN => refusal.refusing(Refused::Unknown),
            _ => Error::transient(format!("{}; looking at the topic's limits again", refusal.message)),
        })
    }

    fn reason(&self, code: Code, topic: &str, bytes: usize) -> Option<Error> {
        reasons::of_record(code, topic, bytes)
            .filter(|_| code != Code::InvalidTimestamp || self.has_chosen_timestamps)
    }

    /// Sends the record at `index` of a call, or refuses it.
    fn produce(&mut self, record: BaseRecord<[u8], [u8]>, index: usize, must_wait: bool) -> Result<()> {
        let (topic, shape) = (record.topic, shape(&record));
        self.has_chosen_timestamps |= record.timestamp.is_some();
        let topics = self.topics.as_mut().ok_or_else(not_connected)?;
        let max_bytes = match topics.advise(&self.settings, topic, shape, record.partition)? {
            Advice::Send if !must_wait => return self.with_producer(|producer| producer.send(record)),
            Advice::Send => None,
            Advice::SendAlone { max_bytes } => max_bytes,
            Advice::Refuse(refusal) => return Err(refusal.refusing(Refused::Record(index))),
        };
        self.with_producer(Producer::drain)?;
        if let Some(limit) = max_bytes.filter(|&limit| limit < self.batch_bytes) {
            self.shrink_batches(topic, limit)?;
        }
        let (Some(producer), Some(topics)) = (&mut self.producer, &mut self.topics) else {
            return Err(not_connected());
        };
        let Err(error) = producer.send(record).and_then(|()| producer.drain()) else {
            topics.note_taken(topic, shape);
            return Ok(());
        };
        let code = self.producer.take().and_then(|producer| Some(producer.rejection.as_ref()?.code));
        if code == Some(Code::TopicAuthorizationFailed) {
            topics.note_forbidden(topic);
        }
        let refusal = code.and_then(|code| self.reason(code, topic, shape.bytes)).ok_or(error)?;
        if self.settings.exactly_once {
            return Err(refusal.refusing(Refused::RolledBack(index)));
        }
        self.start_producer()?;
        Err(refusal.refusing(Refused::Record(index)))
    }

    /// Replaces the drained producer with one whose batches fit a topic's `limit`.
    fn shrink_batches(&mut self, topic: &str, limit: usize) -> Result<()> {
        self.batch_bytes = (limit / 10 * 9).max(1);
        if self.producer.take().is_some_and(|producer| producer.is_in_transaction()) {
            let message =
                format!("the topic {topic} needs smaller batches; now using {} bytes", self.batch_bytes);
            return Err(Error::transient(message));
        }
        self.start_producer()
    }
}

impl Sink for KafkaSink {
    fn attach(&mut self, context: SinkContext) {
        self.context = context;
    }

    fn rehearse(&mut self, rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
        self.messages.check()?;
        let problems = rehearsal::topics(&self.settings, rehearsal)?;
        if self.producer.is_none() {
            rehearsal::producer(&self.settings, rehearsal.is_alone)?;
        }
        Ok(problems)
    }

    fn has_dead_letter_place(&self) -> bool {
        self.settings.dead_letter_topic.is_some()
    }

    fn open(&mut self) -> Result<()> {
        (self.producer, self.position_reader) = (None, None);
        let KafkaConfig { position_topic, position_spec, dead_letter_topic, .. } = &self.settings;
        let reader = PositionReader::new(&self.settings)?;
        let exists = reader.topic_exists()?;
        let topics = match &mut self.topics {
            Some(topics) => topics,
            none => none.insert(Topics::new(&self.settings)?),
        };
        topics.forget();
        let is_new = !exists && rehearsal::create_own(&topics.admin, position_topic, position_spec)?;
        if let Some((name, spec)) = dead_letter_topic
            && !rehearsal::exists(&Admin::new(&self.settings, true)?, name)?
        {
            rehearsal::create_own(&topics.admin, name, spec)?;
        }
        self.position_reader = (!is_new).then_some(reader);
        self.start_producer()
    }

    fn send(&mut self, records: &[Record]) -> Result<()> {
        records.iter().enumerate().try_for_each(|(index, record)| {
            if let Some(purpose) = self.settings.reserved_for(&record.topic) {
                return Err(reasons::reserved(&record.topic, purpose).refusing(Refused::Record(index)));
            }
            let KafkaMessage { key, value, headers } =
                self.messages.write(record, &self.context).map_err(|failure| match failure {
                    Unconverted::Record(error) => error.refusing(Refused::Record(index)),
                    Unconverted::Schema(error) if error.transient => error,
                    Unconverted::Schema(error) => error.refusing(Refused::Blocked(index)),
                })?;
            let record = BaseRecord {
                key: key.as_deref(),
                payload: value.as_deref(),
                partition: record.partition,
                timestamp: record.timestamp_ms.filter(|&time| time > 0),
                headers,
                ..BaseRecord::to(&record.topic)
            };
            self.produce(record, index, false)
        })
    }

    /// Sends the key, value and headers as they are. More headers say the rest, by Kafka Connect's names if it has them.
    fn send_dead_letter(&mut self, record: &Record, letter: &DeadLetter) -> Result<bool> {
        let Some((topic, _)) = self.settings.dead_letter_topic.clone() else { return Ok(false) };
        let KafkaMessage { key, value, headers } = self.messages.write_dead_letter(record);
        let context = [
            ("__connect.errors.topic", Some(record.topic.to_string())),
            ("__connect.errors.partition", record.partition.map(|partition| partition.to_string())),
            ("__connect.errors.exception.message", Some(letter.reason.to_owned())),
            ("__wal2cdc.errors.timestamp", record.timestamp_ms.map(|time| time.to_string())),
            ("__wal2cdc.errors.position", Some(letter.position.to_owned())),
        ];
        let given = context.iter().filter(|(_, value)| value.is_some());
        let headers = given.fold(headers.unwrap_or_default(), |headers, (key, value)| {
            headers.insert(Header { key, value: value.as_ref() })
        });
        let (key, payload, headers) = (key.as_deref(), value.as_deref(), Some(headers));
        self.produce(BaseRecord { key, payload, headers, ..BaseRecord::to(&topic) }, 0, true).map(|()| true)
    }

    /// Under `exactly.once` the records show only once `save` has committed them with the position.
    fn flush(&mut self) -> Result<()> {
        self.with_producer(Producer::drain)
    }
}

impl PositionStore for KafkaSink {
    fn load(&mut self, _: &str) -> Result<Option<Vec<u8>>> {
        let (Some(reader), Some(topics)) = (self.position_reader.take(), &self.topics) else {
            return Ok(None);
        };
        let topic = &self.settings.position_topic;
        position::check_retention(topic, &topics.admin.properties(topic)?)?;
        reader.last_position()
    }

    /// Reads without a producer, which would fence a running relay.
    fn peek(&mut self, _: &str) -> Result<Option<Vec<u8>>> {
        let reader = PositionReader::new(&self.settings)?;
        if reader.topic_exists()? { reader.last_position() } else { Ok(None) }
    }

    fn save(&mut self, position: &[u8]) -> Result<()> {
        let topic = self.settings.position_topic.clone();
        self.with_producer(|producer| {
            producer.send(
                BaseRecord::to(&topic).partition(position::PARTITION).key(position::KEY).payload(position),
            )?;
            producer.commit()
        })
    }
}

fn not_connected() -> Error {
    Error::transient("Kafka is not connected")
}

fn shape(record: &BaseRecord<[u8], [u8]>) -> Shape {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers =
        record.headers.iter().flat_map(Headers::iter).map(|header| header.key.len() + length(header.value));
    let now_ms = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    Shape {
        bytes: length(record.key) + length(record.payload) + headers.sum::<usize>(),
        has_key: record.key.is_some(),
        lead_ms: record.timestamp.map_or(0, |time| time.saturating_sub(now_ms())),
    }
}
