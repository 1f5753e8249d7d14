//! Makes a record's message, within Pub/Sub's limits.

use google_cloud_pubsub::model::Message;

use super::config::{Ordering, PubSubConfig};
use crate::error::Result;
use crate::record::Record;
use crate::sink::dispatch::refusal;
use crate::sink::identity::fitting_key;

/// A request's 10 MB, less room for the topic and the framing.
const MESSAGE_BYTES: usize = 9_990_000;
const ORDERING_KEY_BYTES: usize = 1024;
const ATTRIBUTES: usize = 100;
const ATTRIBUTE_NAME_BYTES: usize = 256;
const ATTRIBUTE_VALUE_BYTES: usize = 1024;
/// The attribute of a message that would be empty, such as a tombstone. Pub/Sub refuses those.
const EMPTY: &str = "__wal2cdc.empty";

/// Gives the message and its size.
pub fn of(record: &Record, PubSubConfig { layout, ordering, .. }: &PubSubConfig) -> Result<(Message, usize)> {
    check_name(&record.topic)?;
    let key = match ordering {
        Ordering::None => String::new(),
        Ordering::ByKey => layout.key(record),
        Ordering::Fixed(key) => key.clone(),
    };
    let key = fitting_key(&key, key.len() <= ORDERING_KEY_BYTES);
    let (data, mut attributes) = (layout.value(record).unwrap_or_default(), layout.headers(record));
    if data.is_empty() && attributes.is_empty() {
        attributes.push((EMPTY.into(), "true".into()));
    }
    check_attributes(&attributes)?;
    let bytes =
        attributes.iter().fold(key.len() + data.len(), |sum, (name, value)| sum + name.len() + value.len());
    if bytes > MESSAGE_BYTES {
        return Err(refusal(format!("it has {bytes} bytes, and Pub/Sub takes {MESSAGE_BYTES}")));
    }
    Ok((Message::new().set_data(data).set_attributes(attributes).set_ordering_key(key), bytes))
}

pub fn check_name(topic: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~+%".contains(&byte);
    let starts_well = topic.starts_with(|c: char| c.is_ascii_alphabetic()) && !topic.starts_with("goog");
    if starts_well && (3..=255).contains(&topic.len()) && topic.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(refusal(format!("\"{topic}\" cannot be the name of a Pub/Sub topic")).hint(
        "A name has 3 to 255 letters, digits and - _ . ~ + %, and starts with a letter but not with goog. Its start is \
         topic.prefix, for heartbeats topic.heartbeat.prefix, and for an outbox the route.",
    ))
}

fn check_attributes(attributes: &[(String, String)]) -> Result<()> {
    if attributes.len() > ATTRIBUTES {
        return Err(refusal(format!("it has {} headers, and Pub/Sub takes {ATTRIBUTES}", attributes.len())));
    }
    let fits = |(name, value): &&(String, String)| {
        (1..=ATTRIBUTE_NAME_BYTES).contains(&name.len()) && value.len() <= ATTRIBUTE_VALUE_BYTES
    };
    attributes.iter().find(|attribute| !fits(attribute)).map_or(Ok(()), |(name, _)| {
        Err(refusal(format!(
            "its header \"{name}\" is too long: Pub/Sub takes {ATTRIBUTE_NAME_BYTES} bytes of a name and \
             {ATTRIBUTE_VALUE_BYTES} of a value"
        )))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_attributes_stay_within_the_limits() {
        assert!(check_name("shop.public.orders").is_ok());
        assert!(
            ["ab", "__debezium-heartbeat.shop", "google.a", "a/b/c"].iter().all(|it| check_name(it).is_err())
        );
        let attributes = |count, bytes| vec![("h".to_owned(), "x".repeat(bytes)); count];
        assert!(check_attributes(&attributes(100, 1024)).is_ok());
        assert!(
            check_attributes(&attributes(101, 1)).is_err() && check_attributes(&attributes(1, 1025)).is_err()
        );
    }
}
