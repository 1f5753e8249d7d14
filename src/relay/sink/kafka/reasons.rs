//! Says why Kafka refuses a topic or a record, and what to do about it.

use rdkafka::error::RDKafkaErrorCode as Code;

use super::client;
use super::config::TopicSpec;
use crate::error::Error;

const LONGEST_NAME: usize = 249;
const RENAME: &str =
    "Route its records to another topic, with route.topic.regex and route.topic.replacement.";

/// Says what is wrong with a topic's name, if anything is.
pub fn bad_name(topic: &str) -> Option<Error> {
    if topic.is_empty() {
        let hint = "Make the column that route.by.field names NOT NULL.";
        return Some(Error::fatal("the row names no topic: its route is NULL or empty").hint(hint));
    }
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (topic.len() > LONGEST_NAME || matches!(topic, "." | "..") || !topic.bytes().all(is_legal)).then(|| {
        Error::fatal(format!(
            "Kafka allows no topic named {topic:?}: a name has up to {LONGEST_NAME} ASCII letters, digits, dots, \
             underscores and hyphens"
        ))
        .hint(RENAME)
    })
}

pub fn collision(topic: &str, other: Option<&str>) -> Error {
    let other = other.map_or("an existing topic".into(), |other| format!("the topic {other}"));
    Error::fatal(format!(
        "Kafka cannot create the topic {topic}: its name collides with {other}, since Kafka does not tell a dot \
         from an underscore"
    ))
    .hint(RENAME)
}

pub fn reserved(topic: &str, purpose: &str) -> Error {
    Error::fatal(format!("no record may go to the topic {topic}, which is {purpose}")).hint(RENAME)
}

pub fn missing(topic: &str) -> Error {
    Error::fatal(format!("the topic {topic} does not exist, and the relay may not create it")).hint(
        "Create it, or let the relay do so: that takes the Create right, and topic.creation.enable=true.",
    )
}

pub fn forbidden(topic: &str) -> Error {
    Error::fatal(format!("the relay has no right to write to the topic {topic}"))
        .hint("Give its Kafka user the Write right on that topic.")
}

pub fn not_created(topic: &str, spec: &TopicSpec, code: Code) -> Error {
    let TopicSpec { partitions, replication_factor, properties, .. } = spec;
    let properties: String = properties.iter().map(|(name, value)| format!(", {name}={value}")).collect();
    client::failure(&format!("create the topic {topic}"), code, Some(code)).hint(format!(
        "The relay asked for partitions={partitions}, replication.factor={replication_factor}{properties}, where -1 \
         is the broker's default. Correct the settings under topic.creation, or create the topic by hand."
    ))
}

pub fn no_partition(partition: i32, partitions: i32) -> Error {
    Error::fatal(format!(
        "the outbox row names a partition that the topic lacks: it has {partitions}, and none numbered {partition}"
    ))
    .hint("Add partitions to the topic.")
}

/// Explains a code with which Kafka refuses a record of `bytes`. `None` if it may take the record another time.
pub fn of_record(code: Code, topic: &str, bytes: usize) -> Option<Error> {
    Some(match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            Error::fatal(format!("Kafka refused a record as too large: {bytes} bytes for the topic {topic}"))
                .hint(
                    "Raise the topic's max.message.bytes (and sink.kafka.message.max.bytes, if set), or set \
                 max.event.bytes with oversize.handling=placeholder, or exclude the column.",
                )
        }
        Code::InvalidTimestamp => Error::fatal(format!(
            "Kafka refused a record's timestamp as too far from the present for the topic {topic}"
        ))
        .hint("Raise the topic's message.timestamp.after.max.ms or message.timestamp.before.max.ms."),
        Code::InvalidRecord => {
            Error::fatal(format!("Kafka refused a record as invalid for the topic {topic}"))
                .hint("A compacted topic takes no record without a key; see message.key.columns.")
        }
        Code::InvalidTopic | Code::PolicyViolation => {
            Error::fatal(format!("Kafka refused a record for the topic {topic}: {code}")).hint(RENAME)
        }
        Code::TopicAuthorizationFailed => forbidden(topic),
        _ => return None,
    })
}
