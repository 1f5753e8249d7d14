//! Debezium's `CloudEventsConverter`: an event in the structured JSON form of CloudEvents 1.0.

use super::Template;
use crate::envelope::{CLOCKS, TRANSACTION};
use crate::error::{Error, Result};
use crate::json;
use crate::options::CloudEvents;
use crate::record::{Fact, Hole, Node, Object, Record, RecordBuilder};
use crate::schema::Kind;

const POSTGRESQL: &str = "io.debezium.connector.postgresql";

/// What stands around an event's `data`.
pub(super) struct Attributes {
    extensions: Vec<(String, Node)>,
}

impl Attributes {
    /// Takes the attributes out of a record's value, and leaves the data. What is no event, such as a heartbeat or a
    /// BEGIN, loses its value as it does in Debezium.
    pub fn take(settings: CloudEvents, builder: &RecordBuilder, record: &mut Record) -> Result<Option<Self>> {
        if builder.kind.op().is_none() || record.is_tombstone() {
            record.value = None;
            return Ok(None);
        }
        let Some(Node::Object(data)) = &mut record.value else { return Err(no_envelope(record)) };
        let (Some(op), Some(Node::Object(source))) = (data.take("op"), data.take("source")) else {
            return Err(no_envelope(record));
        };
        let mut extensions = vec![("op".to_owned(), op)];
        extensions.extend(source.fields);
        if let Some(Node::Object(block)) = data.take("transaction") {
            let field = |name: &str| block.get(name).filter(|_| !block.is_null).cloned();
            let or_null = |name| field(name).unwrap_or_else(|| Node::null(Kind::String.required()));
            extensions.extend(TRANSACTION.map(|name| (format!("tx{name}"), or_null(name))));
        }
        extensions.retain(|_| settings.has_extensions);
        data.fields.retain(|(name, _)| !CLOCKS.contains(&name.as_str()));
        // An attribute cannot be a list, so the data says what it lacks.
        let fields = std::mem::take(&mut data.fields);
        *data = Object { has_notes: true, ..Object::new(&format!("{POSTGRESQL}.Data"), None, fields) };
        Ok(Some(Self { extensions }))
    }

    /// Writes the event up to the value of its `data`.
    pub fn write(&self, builder: &RecordBuilder, template: &mut Template) {
        let name = &builder.settings.topic_prefix;
        template.put("{\"id\":\"name:");
        json::escape(&mut template.text, name.as_bytes());
        for (label, fact) in
            [(";lsn:", Fact::Lsn), (";txId:", Fact::TransactionId), (";sequence:", Fact::BareSequence)]
        {
            template.put(label);
            template.hole(Hole::Fact(fact));
        }
        template.put("\",\"source\":");
        json::string(&mut template.text, &format!("/debezium/postgresql/{name}"));
        template
            .put(&format!(",\"specversion\":\"1.0\",\"type\":\"{POSTGRESQL}.DataChangeEvent\",\"time\":"));
        template.hole(Hole::Fact(Fact::CommitTime));
        template.put(",\"datacontenttype\":\"application/json\"");
        for (name, node) in &self.extensions {
            let name: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
            template.put(&format!(",\"iodebezium{name}\":"));
            match node {
                // An attribute's integer has only 32 bits.
                Node::Hole(schema, Hole::Fact(fact)) if schema.kind == Kind::Int64 => {
                    template.hole(Hole::QuotedFact(*fact));
                }
                _ => template.node(node),
            }
        }
        template.put(",\"data\":");
    }
}

fn no_envelope(record: &Record) -> Error {
    Error::option(
        format!(
            "a record for topic \"{}\" has no \"source\" and \"op\" to make a CloudEvent of",
            record.topic
        ),
        "Remove the transform that takes them away, or value.converter.",
    )
}
