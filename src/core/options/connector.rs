//! Debezium's and Kafka Connect's options that are not the plugin's: set aside where they only concern the
//! connection or the worker, and refused by name where ignoring them would change events.

use super::converters::CLOUD_EVENTS;
use super::given::{normalize, shown};
use super::older::SERVER_NAME;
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

/// What documents often carry and Debezium's PostgreSQL connector never reads: the settings of a worker or a producer,
/// of other connectors, of a transform but without its prefix, and of converters that are not in use. Each gets a notice.
#[rustfmt::skip] // One subject a row.
pub const LEFT_OVER: &[&str] = &[
    "bootstrap.servers", "group.id", "plugin.path", "rest.", "config.storage.", "status.storage.", "config.providers",
    "config.providers.", "confluent.", "kafka.consumer.", "acks", "compression.type", "max.request.size",
    "auto.create.topics.enable", "auto.offset.reset", "connector.client.config.override.policy",
    "topics", "auto.create", "auto.evolve", "insert.mode", "delete.enabled", "pk.mode", "pk.fields", "table.name.format",
    "schema.evolution", "primary.key.mode", "primary.key.fields", "tombstone.handling.mode", "delete.tombstone.handling.mode",
    "behavior.on.null.values", "include.query", "bigint.unsigned.handling.mode", "inconsistent.schema.handling.mode",
    "event.deserialization.failure.handling.mode", "enable.time.adjuster", "connect.keep.alive", "connect.timeout.ms",
    "schema.history.kafka.", "drop.tombstones", "delete.handling.mode",
    "schema.registry.", "key.converter.schema.registry.", "value.converter.schema.registry.",
    "key.converter.basic.auth.", "value.converter.basic.auth.",
    "key.converter.enhanced.avro.schema.support", "value.converter.enhanced.avro.schema.support",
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
const ONLY_JSON: &str = "The plugin writes JSON, and takes StringConverter with an outbox only. wal2cdc-relay has that one and AvroConverter.";
const FAILURE_HANDLING: &str = "event.processing.failure.handling.mode";
const NO_JAVA: &str = "Java classes cannot run in the server.";
const NEVER_SKIPPED: &str = "A value that cannot be sent is flagged or stops the read; it is never skipped.";

#[rustfmt::skip] // One option a row reads as the table that it is.
pub static REFUSED: &[Refused] = &[
    refuse("key.converter", &[JSON_CONVERTER], ONLY_JSON),
    refuse("value.converter", &[JSON_CONVERTER, CLOUD_EVENTS], ONLY_JSON),
    refuse("header.converter", &["org.apache.kafka.connect.storage.SimpleHeaderConverter"], "Headers are JSON without schemas."),
    refuse("key.converter.schema.content", &[], "Each record has its own schema."),
    refuse("value.converter.schema.content", &[], "Each record has its own schema."),
    refuse("converters", &[], NO_JAVA),
    refuse("post.processors", &[], "wal2cdc-relay runs the reselect post-processor. Without the relay, use REPLICA IDENTITY FULL to get unchanged TOAST values."),
    refuse("sourceinfo.struct.maker", &["io.debezium.connector.postgresql.PostgresSourceInfoStructMaker"], NO_JAVA),
    refuse("transaction.metadata.factory", &["io.debezium.pipeline.txmetadata.DefaultTransactionMetadataFactory"], NO_JAVA),
    refuse(FAILURE_HANDLING, &["fail", "warn", "skip"], NEVER_SKIPPED),
    refuse("event.converting.failure.handling.mode", &["warn", "fail"], NEVER_SKIPPED),
    refuse("extended.headers.enabled", &["false"], "The __debezium.context headers are never sent."),
    refuse("include.schema.comments", &["false"], "Schemas have no comments."),
    refuse("replica.identity.autoset.values", &[], "wal2cdc-relay has it. Without the relay, run ALTER TABLE … REPLICA IDENTITY yourself."),
    refuse("slot.stream.params", &[], "Give each as an option of its own, such as origin=none."),
    refuse("snapshot.select.statement.overrides", &[], "Use a publication's row filter."),
    refuse("source.struct.version", &["v2"], "source has the fields of Debezium 0.10 and later."),
    refuse("table.ignore.builtin", &["true"], "System catalogs cannot be decoded."),
    refuse("xmin.fetch.interval.ms", &["0"], "source.xmin is always null."),
];

fn refused(name: &str) -> Option<&'static Refused> {
    REFUSED.iter().find(|refused| refused.name == name)
}

/// Whether the option only concerns the connection, so that the plugin has no use for it.
pub fn is_set_aside(name: &str) -> bool {
    let name = normalize(name);
    refused(&name).is_none() && name != SERVER_NAME && (covers(SET_ASIDE, &name) || covers(LEFT_OVER, &name))
}

fn covers(list: &[&str], name: &str) -> bool {
    list.iter().any(|known| if known.ends_with('.') { name.starts_with(known) } else { name == *known })
}

/// Gives the notice for an accepted option that does less than its author may think.
pub(super) fn notice(name: &str, value: &str) -> Option<String> {
    if name == FAILURE_HANDLING && matches!(normalize(value).as_str(), "warn" | "skip") {
        return Some(format!(
            "option \"{name}\" has no effect: a value that cannot be sent is flagged or stops the read"
        ));
    }
    (covers(LEFT_OVER, name) && !covers(SET_ASIDE, name))
        .then(|| format!("option \"{}\" has no effect", shown(name)))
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
