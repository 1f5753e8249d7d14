//! Tries what a run needs of the brokers. It leaves no topic and no record, and fences no running relay.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::admin::Admin;
use super::client::{self, Callbacks, REQUEST_TIMEOUT};
use super::config::{KafkaConfig, TopicSpec};
use super::{position, producer, reasons};
use crate::error::{Error, Result};
use crate::sink::{Rehearsal, TopicProblem};

/// Tries the relay's own topics and the captured tables'. An error is for what would stop every run.
pub fn topics(kafka: &KafkaConfig, rehearsal: &Rehearsal) -> Result<Vec<TopicProblem>> {
    if let Some((name, purpose)) =
        rehearsal.topics.iter().find_map(|name| Some((name, kafka.reserved_for(name)?)))
    {
        return Err(reasons::reserved(name, purpose));
    }
    let admin = Admin::new(kafka, true)?;
    let mut existing = Vec::new();
    for (name, spec) in kafka.own_topics() {
        if exists(&admin, name)? {
            existing.push(name);
        } else {
            create_own(&admin, name, spec)?;
        }
    }
    if let Some(name) = forbidden_among(kafka, &existing)?.first() {
        return Err(reasons::forbidden(name));
    }
    position::check_retention(&kafka.position_topic, &admin.properties(&kafka.position_topic)?)?;
    // A row may choose a topic of any group.
    for group in &kafka.topic_groups {
        let name = format!("{}.rehearsal", kafka.position_topic);
        if let Some(code @ (Code::InvalidConfig | Code::InvalidPartitions | Code::InvalidReplicationFactor)) =
            admin.create(&name, &group.spec)?
        {
            let error = reasons::not_created(&name, &group.spec, code);
            let message = format!("Kafka cannot create topics as topic.creation.{} says: {code}", group.name);
            return Err(Error { message, ..error });
        }
    }
    table_topics(kafka, &admin, rehearsal.topics)
}

/// Creates the position topic or the dead-letter topic, and says whether it was this call that did.
pub fn create_own(admin: &Admin, name: &str, spec: &TopicSpec) -> Result<bool> {
    match admin.create(name, spec)? {
        None => Ok(true),
        Some(Code::TopicAlreadyExists) => Ok(false),
        Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
            let properties: String =
                spec.properties.iter().map(|(name, value)| format!(" with {name}={value}")).collect();
            Err(reasons::missing(name)
                .hint(format!("Create it{properties}, or give the relay the Create right on it.")))
        }
        Some(Code::InvalidTopic) => {
            Err(reasons::bad_name(name).unwrap_or_else(|| reasons::collision(name, None)))
        }
        Some(code) => Err(reasons::not_created(name, spec, code)),
    }
}

/// Asks whether a topic exists. `admin` must be one for rehearsals, or the question could create it.
pub fn exists(admin: &Admin, name: &str) -> Result<bool> {
    match admin.partitions(name)? {
        Ok(_) | Err(Code::LeaderNotAvailable) => Ok(true),
        Err(Code::UnknownTopicOrPartition | Code::InvalidTopic) => Ok(false),
        Err(Code::TopicAuthorizationFailed) => Err(reasons::forbidden(name)),
        Err(code) => Err(client::failure(&format!("look up the topic {name}"), code, Some(code))),
    }
}

fn table_topics(kafka: &KafkaConfig, admin: &Admin, names: &[String]) -> Result<Vec<TopicProblem>> {
    let (mut problems, mut existing, mut spellings) = (Vec::new(), Vec::new(), HashMap::new());
    let mut add = |error, prevents_start| problems.push(TopicProblem { error, prevents_start });
    let mut creates_on_first_use = None;
    for name in names {
        let twin = spellings.insert(name.replace('.', "_"), name.as_str());
        if let Some(error) =
            reasons::bad_name(name).or_else(|| twin.map(|twin| reasons::collision(name, Some(twin))))
        {
            add(error, false);
            continue;
        }
        match (exists(admin, name), kafka.topic_spec(name)) {
            (Err(error), _) if error.transient => return Err(error),
            (Err(error), _) => add(error, true),
            (Ok(true), _) => existing.push(name.as_str()),
            (Ok(false), Some(spec)) => match admin.create(name, spec)? {
                None | Some(Code::TopicAlreadyExists) => {}
                Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
                    add(reasons::missing(name), false);
                }
                Some(Code::InvalidTopic) => add(reasons::collision(name, None), false),
                Some(code) => add(reasons::not_created(name, spec, code), true),
            },
            (Ok(false), None) => {
                if *creates_on_first_use.get_or_insert_with(|| admin.creates_on_first_use(name))
                    == Some(false)
                {
                    add(reasons::missing(name), false);
                }
            }
        }
    }
    forbidden_among(kafka, &existing)?.iter().for_each(|name| add(reasons::forbidden(name), true));
    Ok(problems)
}

/// Starts a producer as a run would, and lets the brokers say whether it may write.
pub fn producer(kafka: &KafkaConfig, is_alone: bool) -> Result<()> {
    let Some(id) = kafka.client.get("transactional.id") else { return idempotence(kafka) };
    let start = |id: &str| {
        let client =
            producer::settings(kafka).set("transactional.id", id).create_with_context(Callbacks::default());
        producer::start_transactions(&client.map_err(client::bad_settings)?, id)
    };
    // The relay's own id would fence one that is running. A right may cover that id alone, though.
    match start(&format!("{id}.check"))? {
        Err(_) if is_alone => start(id)?,
        _ => Ok(()),
    }
}

/// Waits for a producer id, which the brokers give only to a user who may write to some topic.
fn idempotence(kafka: &KafkaConfig) -> Result<()> {
    let mut settings = producer::settings(kafka);
    let client = settings.set("statistics.interval.ms", "20").create_with_context(Answers::default());
    let client: BaseProducer<Answers> = client.map_err(client::bad_settings)?;
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    // The client connects only once it has something to ask.
    let _ = client.client().fetch_metadata(Some(&kafka.position_topic), REQUEST_TIMEOUT);
    while !client.context().with(|answers| answers.has_producer_id) {
        if let Some((code, reason)) = client.client().fatal_error() {
            return Err(client::failure("start a producer", reason, Some(code))
                .hint("Give the relay's Kafka user the Write right on its topics."));
        }
        if Instant::now() > deadline {
            return Err(client::failure("start a producer", "timed out", None));
        }
        client.poll(Duration::from_millis(10));
    }
    Ok(())
}

/// Finds the existing topics that the relay may not write to, without writing to any.
///
/// The protocol allows no `acks` of 2. A broker refuses such a request whole, but looks at the rights first.
pub fn forbidden_among(kafka: &KafkaConfig, names: &[&str]) -> Result<Vec<String>> {
    if names.is_empty() {
        return Ok(vec![]);
    }
    let fixed = [
        ("acks", "2"),
        ("enable.idempotence", "false"),
        ("allow.auto.create.topics", "false"),
        ("message.timeout.ms", "10000"),
        ("linger.ms", "0"),
    ];
    let mut settings = client::settings(&kafka.client, &[], &fixed);
    let client = settings.remove("transactional.id").create_with_context(Answers::default());
    let client: BaseProducer<Answers> = client.map_err(client::bad_settings)?;
    for name in names {
        if let Err((error, _)) = client.send(BaseRecord::<(), ()>::to(name).partition(0)) {
            return Err(client::failure(
                &format!("try the topic {name}"),
                &error,
                error.rdkafka_error_code(),
            ));
        }
    }
    while client.in_flight_count() > 0 {
        client.poll(Duration::from_millis(2));
    }
    Ok(client.context().with(|answers| std::mem::take(&mut answers.forbidden)))
}

/// Collects what the brokers tell a producer that is only trying.
#[derive(Default)]
struct Answers(Mutex<Collected>);

#[derive(Default)]
struct Collected {
    forbidden: Vec<String>,
    has_producer_id: bool,
}

impl Answers {
    fn with<T>(&self, action: impl FnOnce(&mut Collected) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl ClientContext for Answers {
    fn stats_raw(&self, json: &[u8]) {
        let statistics: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
        self.with(|answers| answers.has_producer_id |= statistics["eos"]["idemp_state"] == "Assigned");
    }
}

impl ProducerContext for Answers {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, record)) = result
            && error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed)
        {
            self.with(|answers| answers.forbidden.push(record.topic().to_owned()));
        }
    }
}
