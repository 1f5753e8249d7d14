//! What the sink's clients share: their settings, and a context that collects librdkafka's errors.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};
use tracing::{info, warn};

use crate::error::{Error, Result};

/// The time limit for one request to the brokers.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Lays the user's settings over `defaults`, and `fixed` over both.
pub fn settings(
    given: &BTreeMap<String, String>,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> ClientConfig {
    let common = [("client.id", "wal2cdc-relay"), ("reconnect.backoff.max.ms", "2000")];
    let given = given.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let all = common.iter().chain(defaults).copied().chain(given).chain(fixed.iter().copied());
    all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Describes a setting that librdkafka refused, without its value: that may be a secret under a misspelt name.
pub fn bad_settings(error: KafkaError) -> Error {
    let problem = match error {
        KafkaError::ClientConfig(_, problem, name, value) if value.len() > 3 => {
            format!("\"sink.kafka.{name}\": {}", problem.replace(&format!("\"{value}\""), "\"…\""))
        }
        KafkaError::ClientConfig(_, problem, name, _) => format!("\"sink.kafka.{name}\": {problem}"),
        other => format!("sink.kafka.*: {other}"),
    };
    Error::fatal(problem).hint(
        "The names are librdkafka's, such as security.protocol, ssl.ca.location, sasl.mechanism, sasl.username \
         and sasl.password. A setting under producer.override counts as one under sink.kafka.",
    )
}

/// Makes the error for a failed request, which is fatal if waiting cannot help.
pub fn failure(doing: &str, cause: impl std::fmt::Display, code: Option<Code>) -> Error {
    let message = format!("Kafka: cannot {doing}: {cause}");
    match code {
        Some(
            Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::InvalidTopic
            | Code::InvalidRecord
            | Code::InvalidConfig
            | Code::InvalidPartitions
            | Code::InvalidReplicationFactor
            | Code::InvalidTransactionTimeout
            | Code::PolicyViolation
            | Code::UnsupportedFeature,
        ) => Error::fatal(message),
        _ => Error::transient(message),
    }
}

/// Records that Kafka did not take.
#[derive(Clone)]
pub struct Rejection {
    pub code: Code,
    /// The topic and size are those of the largest record.
    pub topic: String,
    pub bytes: usize,
    pub records: usize,
}

/// Receives a client's callbacks.
#[derive(Default)]
pub struct Callbacks(Mutex<Reports>);

#[derive(Default)]
struct Reports {
    rejection: Option<Rejection>,
    last_error: Option<(String, Option<Code>)>,
    logged_at: Option<Instant>,
}

impl Callbacks {
    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rejection(&self) -> Option<Rejection> {
        self.reports().rejection.clone()
    }

    /// Describes a failed request by the client's last error, since the request itself says only that it timed out.
    pub fn explain(&self, doing: &str, error: &KafkaError) -> Error {
        match &self.reports().last_error {
            Some((reason, code)) => failure(doing, reason, *code),
            None => failure(doing, error, error.rdkafka_error_code()),
        }
    }

    pub fn check_login(&self) -> Result<()> {
        match &self.reports().last_error {
            Some((reason, code @ Some(Code::Authentication))) => Err(failure("log in", reason, *code)),
            _ => Ok(()),
        }
    }
}

impl ClientContext for Callbacks {
    /// Logs what `sink.kafka.debug` asks for. Failures also arrive as errors.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if matches!(level, RDKafkaLogLevel::Debug) {
            info!(facility, "Kafka: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // A connection that breaks during the login is reported as a failed login too, with a local cause.
        let code = error
            .rdkafka_error_code()
            .filter(|code| *code != Code::Authentication || !reason.contains("Local: "));
        let mut reports = self.reports();
        // No group is used, so the right to one is not needed.
        if matches!(code, Some(Code::PartitionEOF | Code::GroupAuthorizationFailed))
            || (code == Some(Code::AllBrokersDown) && reports.last_error.is_some())
        {
            return;
        }
        // A producer that fails does so over a record, and the sink reports that.
        if code != Some(Code::Fatal)
            && code != Some(Code::GaplessGuarantee)
            && reports.logged_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
        {
            reports.logged_at = Some(Instant::now());
            warn!("Kafka: {reason}");
        }
        reports.last_error = Some((reason.to_owned(), code));
    }
}

impl ConsumerContext for Callbacks {}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        let Err((error, record)) = result else { return };
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let rejection = Rejection::new(code, record.topic(), record.key_len() + record.payload_len());
        // One rejection makes the client give up the rest of its queue, and those reports may come first.
        let is_side_effect = |code| {
            matches!(
                code,
                Code::PurgeQueue | Code::PurgeInflight | Code::Fatal | Code::InvalidDifferentRecord
            )
        };
        let mut reports = self.reports();
        reports.rejection = Some(match reports.rejection.take() {
            Some(earlier) if earlier.code == code => Rejection {
                records: earlier.records + 1,
                ..std::cmp::max_by_key(rejection, earlier, |r| r.bytes)
            },
            Some(earlier) if !is_side_effect(earlier.code) => earlier,
            _ => rejection,
        });
    }
}

impl Rejection {
    pub fn new(code: Code, topic: &str, bytes: usize) -> Self {
        Self { code, topic: topic.to_owned(), bytes, records: 1 }
    }
}
