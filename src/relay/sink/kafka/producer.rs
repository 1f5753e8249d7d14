//! An idempotent producer with a bounded queue, transactional if asked.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};
use rdkafka::{ClientConfig, message::Headers};

use super::client::{self, Callbacks, REQUEST_TIMEOUT, Rejection};
use super::config::KafkaConfig;
use crate::error::{Error, Result};
use crate::sink::SinkContext;
use crate::sink::retry::Backoff;

const DEFAULT_QUEUE_KBYTES: usize = 16 * 1024;
/// librdkafka's own memory for a record, and for a header.
const OVERHEAD_BYTES: usize = 256;
/// How long the brokers may take no record before the cause is looked for, and the time between two looks.
const FIRST_REPORT: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_secs(15);
/// How long they may take none after a stop.
const LAST_WAIT: Duration = Duration::from_secs(20);

pub struct Producer {
    client: BaseProducer<Callbacks>,
    context: SinkContext,
    /// The topics of the records sent since the queue was last empty.
    queued_topics: BTreeSet<String>,
    transactional: bool,
    in_transaction: bool,
    /// The memory of the records sent since the queue was last empty.
    queued_bytes: usize,
    queue_limit: usize,
    /// The rejection that ended this producer's use.
    pub rejection: Option<Rejection>,
}

pub fn settings(kafka: &KafkaConfig) -> ClientConfig {
    let defaults = [
        // The Java client's choice of partition.
        ("partitioner", "murmur2_random"),
        ("linger.ms", "2"),
        // The broker judges a record's size. It hangs up without a reason only beyond this.
        ("message.max.bytes", "100000000"),
        // The sink has seen each topic before it writes, so one that stays unknown has been deleted.
        ("topic.metadata.propagation.max.ms", "5000"),
    ];
    let mut fixed = vec![
        ("enable.idempotence", "true"),
        ("delivery.report.only.error", "true"),
        // A deleted topic is to come back with its own properties, not with the broker's defaults.
        ("allow.auto.create.topics", "false"),
        // The limit is ours to keep: librdkafka would turn a record larger than its queue away for ever.
        ("queue.buffering.max.kbytes", "2147483647"),
    ];
    if !kafka.exactly_once {
        fixed.push(("message.timeout.ms", "0"));
        // No record may overtake one that was refused.
        fixed.push(("enable.gapless.guarantee", "true"));
    }
    client::settings(&kafka.client, &defaults, &fixed)
}

pub fn queue_limit(kafka: &KafkaConfig) -> Result<usize> {
    let given =
        kafka.client.get("queue.buffering.max.kbytes").map_or(Ok(DEFAULT_QUEUE_KBYTES), |text| text.parse());
    let kbytes = given
        .map_err(|_| Error::fatal("\"sink.kafka.queue.buffering.max.kbytes\" must be a whole number"))?;
    Ok(kbytes.saturating_mul(1024))
}

/// Fences the producer's predecessor, and settles the transaction that it left open.
///
/// The inner error says that the user has no right to the transactional id.
pub fn start_transactions(client: &BaseProducer<Callbacks>, id: &str) -> Result<Result<()>> {
    let Err(error) = client.init_transactions(REQUEST_TIMEOUT * 3) else { return Ok(Ok(())) };
    let code = error.rdkafka_error_code();
    let error = explain(client, "start transactions", error);
    match code {
        Some(Code::TransactionalIdAuthorizationFailed) => {
            Ok(Err(error
                .hint(format!("Give the relay's Kafka user the Write right on the transactional id {id}."))))
        }
        Some(Code::InvalidTransactionTimeout) => {
            Err(error
                .hint("Lower sink.kafka.transaction.timeout.ms to the broker's transaction.max.timeout.ms."))
        }
        _ => Err(error
            .hint("With fewer than three brokers, lower their transaction.state.log.replication.factor.")),
    }
}

fn explain(client: &BaseProducer<Callbacks>, doing: &str, error: KafkaError) -> Error {
    match error {
        KafkaError::Transaction(cause) => client::failure(doing, &cause, Some(cause.code())),
        other => client.context().explain(doing, &other),
    }
}

impl Producer {
    /// Starts a producer, with transactions if the settings ask for them.
    pub fn start(kafka: &KafkaConfig, batch_bytes: usize, context: &SinkContext) -> Result<Self> {
        let mut settings = settings(kafka);
        let client =
            settings.set("batch.size", batch_bytes.to_string()).create_with_context(Callbacks::default());
        let client = client.map_err(client::bad_settings)?;
        if let Some(id) = kafka.client.get("transactional.id") {
            start_transactions(&client, id)??;
        }
        Ok(Self {
            client,
            context: context.clone(),
            queued_topics: BTreeSet::new(),
            transactional: kafka.exactly_once,
            in_transaction: false,
            queued_bytes: 0,
            queue_limit: queue_limit(kafka)?,
            rejection: None,
        })
    }

    /// Queues a record, and first waits for room if need be.
    pub fn send(&mut self, mut record: BaseRecord<[u8], [u8]>) -> Result<()> {
        if self.transactional && !self.in_transaction {
            self.outcome("begin a transaction", self.client.begin_transaction())?;
            self.in_transaction = true;
        }
        let bytes = record.key.map_or(0, <[u8]>::len) + record.payload.map_or(0, <[u8]>::len);
        let memory = bytes + OVERHEAD_BYTES * (1 + record.headers.as_ref().map_or(0, Headers::count));
        if self.queued_bytes + memory > self.queue_limit {
            self.drain()?;
        }
        let topic = record.topic;
        while let Err((error, returned)) = self.client.send(record) {
            self.drain()?;
            match error.rdkafka_error_code().unwrap_or(Code::Unknown) {
                Code::QueueFull => record = returned,
                code => return Err(self.rejected(Rejection::new(code, returned.topic, bytes))),
            }
        }
        self.queued_bytes += memory;
        if !self.queued_topics.contains(topic) {
            self.queued_topics.insert(topic.to_owned());
        }
        Ok(())
    }

    /// Waits until the brokers have every record. rdkafka's `flush` would do so in steps of 100 ms.
    pub fn drain(&mut self) -> Result<()> {
        let mut polls = Backoff::new(Duration::from_micros(200), 1.125, Duration::from_millis(50));
        // With no time to wait, this only ends the lingering.
        let _ = self.client.flush(Duration::ZERO);
        let (mut since, mut report_after) = (Instant::now(), FIRST_REPORT);
        // Reports not yet polled count as in flight, so none is missed.
        while let waiting @ 1.. = self.client.in_flight_count() {
            self.client.poll(Duration::ZERO);
            self.client.context().check_login()?;
            // A producer that has failed keeps its other records for ever. Purged, they are reported.
            if self.client.context().rejection().is_some() || self.client.client().fatal_error().is_some() {
                self.client.purge(PurgeConfig::default().queue().inflight());
            }
            if self.client.in_flight_count() < waiting {
                (since, report_after) = (Instant::now(), FIRST_REPORT);
            } else if since.elapsed() >= LAST_WAIT && self.context.is_stopping() {
                return Err(self.stall(since));
            } else if since.elapsed() >= report_after {
                report_after += REPORT_INTERVAL;
                self.context.report_waiting(&self.stall(since));
            } else {
                thread::sleep(polls.next_delay());
            }
        }
        self.queued_bytes = 0;
        self.queued_topics.clear();
        self.client.context().rejection().map_or(Ok(()), |rejection| Err(self.rejected(rejection)))
    }

    /// Says why the brokers take no record. librdkafka retries by itself, and does not tell.
    fn stall(&self, since: Instant) -> Error {
        let deadline = Instant::now() + Duration::from_secs(2);
        let ailment = |name: &String| {
            let time = deadline.checked_duration_since(Instant::now())?;
            let Ok(metadata) = self.client.client().fetch_metadata(Some(name), time) else {
                return Some("no broker answers".to_owned());
            };
            metadata.topics().first()?.partitions().iter().find_map(|partition| {
                let (number, in_sync, all) =
                    (partition.id(), partition.isr().len(), partition.replicas().len());
                (in_sync < all).then(|| {
                    format!("partition {number} of the topic {name} has {in_sync} of {all} replicas in sync")
                })
            })
        };
        let seconds = since.elapsed().as_secs();
        let cause =
            self.queued_topics.iter().find_map(ailment).map(|cause| format!(": {cause}")).unwrap_or_default();
        Error::transient(format!("Kafka has taken no record for {seconds} seconds{cause}")).hint(
            "Nothing is lost, and the relay keeps trying. See that the brokers are up, and that each partition has as \
             many in-sync replicas as min.insync.replicas asks for.",
        )
    }

    pub fn is_in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Drains the queue, and commits the transaction if there is one.
    pub fn commit(&mut self) -> Result<()> {
        self.drain()?;
        if std::mem::take(&mut self.in_transaction) {
            self.outcome("commit", self.client.commit_transaction(REQUEST_TIMEOUT * 3))?;
        }
        Ok(())
    }

    fn outcome(&mut self, doing: &str, result: KafkaResult<()>) -> Result<()> {
        result.map_err(|error| explain(&self.client, doing, error))
    }

    fn rejected(&mut self, rejection: Rejection) -> Error {
        let (code, doing) = (rejection.code, format!("write to the topic {}", rejection.topic));
        self.rejection = Some(rejection);
        match (code, self.client.client().fatal_error()) {
            (Code::PurgeQueue | Code::PurgeInflight | Code::Fatal, Some((code, reason))) => {
                client::failure(&doing, reason, Some(code))
            }
            _ => client::failure(&doing, code, Some(code)),
        }
    }
}

impl Drop for Producer {
    /// Aborts an open transaction, which would hold `read_committed` consumers up until it times out.
    fn drop(&mut self) {
        if self.in_transaction && self.client.in_flight_count() == 0 {
            let _ = self.client.abort_transaction(Duration::from_secs(2));
        }
    }
}
