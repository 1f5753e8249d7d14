//! The settings of a Kafka Connect worker and of Debezium's engine and storage, which many connectors' files have.

use super::file::Entry;

/// Each stands for itself and for the names that go on after a dot.
#[rustfmt::skip] // One subject a row.
const FOREIGN: &[&str] = &[
    "database.history", "schema.history", "offset.storage", "signal.kafka", "signal.consumer",
    "config.storage", "status.storage", "group.id", "plugin.path", "plugin.discovery", "topic.tracking",
    "rest", "listeners", "access.control", "response.http", "confluent", "scheduled.rebalance", "rebalance.timeout.ms",
    "connector.client.config.override.policy", "exactly.once.source.support", "task.shutdown.graceful.timeout.ms",
    "bootstrap.servers", "security.protocol", "sasl", "ssl", "producer", "consumer", "admin", "client.id", "acks",
    "session.timeout.ms", "request.timeout.ms", "retry.backoff.ms", "reconnect.backoff", "connections.max.idle.ms",
    "metric.reporters", "metrics.num.samples", "metrics.recording.level", "metrics.sample.window.ms",
    "schema.registry.url", "task.management.timeout.ms", "record.processing",
];
/// The JDBC driver's factories that check a certificate no more strictly than the relay does.
const SSL_FACTORIES: [&str; 2] =
    ["org.postgresql.ssl.NonValidatingFactory", "org.postgresql.ssl.LibPQFactory"];

/// Whether an entry has no effect, so that its references need not be looked up either.
pub fn is_foreign(entry: &Entry, is_connector: bool) -> bool {
    let name = entry.name();
    let is_worker_setting = FOREIGN.iter().any(|start| is_under(&name, start))
        && !name.starts_with("producer.over")
        || (name.ends_with(".sslfactory") && SSL_FACTORIES.contains(&entry.text().trim()));
    is_under(&name, "config.providers") || (is_connector && is_worker_setting)
}

/// Whether a name is `start`, or goes on from it after a dot.
pub fn is_under(name: &str, start: &str) -> bool {
    name.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
