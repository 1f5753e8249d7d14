//! `ByLogicalTableRouter` and `RegexRouter`: another topic, and for the former the old one in the key.

use crate::error::Result;
use crate::options::Router;
use crate::record::{Node, Record};

pub fn apply(router: &Router, mut record: Record) -> Result<Record> {
    let Some(topic) = router.topic.apply(&record.topic)?.filter(|topic| !topic.is_empty()) else {
        return Ok(record);
    };
    let old_topic = std::mem::replace(&mut record.topic, topic);
    let Some(names) = router.schema_names else { return Ok(record) };
    let name = |suffix: &str| Some(names.schema_name(&record.topic, suffix));
    if let Some(Node::Object(key)) = &mut record.key {
        key.head.name = name("Key");
        if let Some(field) = &router.key_field {
            let rewritten =
                router.key_value.as_ref().map(|rewrite| rewrite.apply(&old_topic)).transpose()?.flatten();
            key.set(field, Node::text(&rewritten.unwrap_or(old_topic)));
        }
    }
    if let (Some(Node::Object(envelope)), true) = (&mut record.value, record.is_envelope) {
        envelope.head.name = name("Envelope");
        for (_, image) in
            envelope.fields.iter_mut().filter(|(field, _)| field == "before" || field == "after")
        {
            image.head_mut().name = name("Value");
        }
    }
    Ok(record)
}
