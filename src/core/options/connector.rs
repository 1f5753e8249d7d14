//! Debezium's and Kafka Connect's options that are not the plugin's: set aside where they only concern the
//! connection or the worker, and refused by name where ignoring them would change events.

use super::given::{normalize, shown};
use crate::error::{Code, Error, Result};

/// Whole names, or with a final dot the start of names.
#[rustfmt::skip] // One subject a row.
pub const SET_ASIDE: &[&str] = &[
    "database.", "driver.", "plugin.name", "slot.", "offset.", "connection.validation.timeout.ms", "read.only",
    "status.update.interval.ms", "flush.lsn.source", "lsn.flush.", "heartbeat.action.query", "streaming.delay.ms",
    "snapshot.", "incremental.snapshot.", "legacy.snapshot.max.threads", "signal.", "notification.",
    "max.batch.size", "max.queue.size", "max.queue.size.in.bytes", "queue.provider.type", "poll.interval.ms",
    "query.fetch.size", "topic.cache.size", "memory.management.", "schema.history.internal", "schema.history.internal.",
    "schema.refresh.mode", "guardrail.", "internal.",
    "errors.", "retriable.restart.connector.wait.ms", "executor.shutdown.timeout.ms",
    "custom.metric.tags", "custom.sanitize.pattern", "statistics.metrics.enabled", "openlineage.",
    "name", "tasks.max", "tasks.max.enforce", "config.action.reload", "connector.plugin.version",
    "topic.creation.", "producer.override.", "consumer.override.", "admin.override.", "offsets.storage.topic",
    "exactly.once.support", "transaction.boundary", "transaction.boundary.interval.ms",
    "key.converter.plugin.version", "value.converter.plugin.version", "header.converter.plugin.version",
    "key.converter.schemas.cache.size", "value.converter.schemas.cache.size",
];

/// An option that changes events in a way that is not supported.
pub struct Refused {
    pub name: &'static str,
    /// The values that change nothing.
    pub harmless: &'static [&'static str],
    pub instead: &'static str,
}

const fn refuse(name: &'static str, harmless: &'static [&'static str], instead: &'static str) -> Refused {
    Refused { name, harmless, instead }
}

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";
pub(super) const STRING_CONVERTER: &str = "org.apache.kafka.connect.storage.StringConverter";
const ONLY_JSON: &str = "Events are JSON. StringConverter goes with an outbox only.";
const NO_JAVA: &str = "Java classes cannot run in the server.";
const NEVER_SKIPPED: &str = "A value that cannot be sent is flagged or stops the read; it is never skipped.";

#[rustfmt::skip] // One option a row reads as the table that it is.
pub static REFUSED: &[Refused] = &[
    refuse("key.converter", &[JSON_CONVERTER], ONLY_JSON),
    refuse("value.converter", &[JSON_CONVERTER], ONLY_JSON),
    refuse("header.converter", &["org.apache.kafka.connect.storage.SimpleHeaderConverter"], "Headers are JSON without schemas."),
    refuse("key.converter.schema.content", &[], "Each record has its own schema."),
    refuse("value.converter.schema.content", &[], "Each record has its own schema."),
    refuse("converters", &[], NO_JAVA),
    refuse("post.processors", &[], "wal2cdc-relay runs the reselect post-processor. Without the relay, use REPLICA IDENTITY FULL to get unchanged TOAST values."),
    refuse("sourceinfo.struct.maker", &["io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"], NO_JAVA),
    refuse("transaction.metadata.factory", &["io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory"], NO_JAVA),
    refuse("event.processing.failure.handling.mode", &["fail"], NEVER_SKIPPED),
    refuse("event.converting.failure.handling.mode", &["warn", "fail"], NEVER_SKIPPED),
    refuse("extended.headers.enabled", &["false"], "The __debezium.context headers are never sent."),
    refuse("heartbeat.topics.prefix", &["__debezium-heartbeat"], "Use topic.heartbeat.prefix."),
    refuse("include.schema.comments", &["false"], "Schemas have no comments."),
    refuse("replica.identity.autoset.values", &[], "Run ALTER TABLE … REPLICA IDENTITY yourself."),
    refuse("slot.stream.params", &[], "Give each as an option of its own, such as origin=none."),
    refuse("snapshot.select.statement.overrides", &[], "Use a publication's row filter."),
    refuse("table.ignore.builtin", &["true"], "System catalogs cannot be decoded."),
    refuse("xmin.fetch.interval.ms", &["0"], "source.xmin is always null."),
];

fn refused(name: &str) -> Option<&'static Refused> {
    REFUSED.iter().find(|refused| refused.name == name)
}

/// Whether the option only concerns the connection, so that the plugin has no use for it.
pub fn is_set_aside(name: &str) -> bool {
    let name = normalize(name);
    let covers = |known: &&str| if known.ends_with('.') { name.starts_with(known) } else { name == *known };
    refused(&name).is_none() && SET_ASIDE.iter().any(covers)
}

/// Sets an option aside, or refuses it. False for an option that nobody knows.
pub(super) fn accept(name: &str, value: &str) -> Result<bool> {
    let Some(Refused { harmless, instead, .. }) = refused(name) else { return Ok(is_set_aside(name)) };
    let value = normalize(value);
    if value.is_empty() || harmless.iter().any(|harmless| normalize(harmless) == value) {
        return Ok(true);
    }
    let or_set = harmless.first().map(|value| format!(", or set it to {value}")).unwrap_or_default();
    Err(Error::new(
        Code::NotSupported,
        format!("Debezium's option \"{}\" is not supported with this value", shown(name)),
        format!("Remove it{or_set}. {instead}"),
    ))
}
