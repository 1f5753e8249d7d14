//! Writes keys and values as Confluent's `AvroConverter` does: a zero, the id of a registered schema, and Avro.
//!
//! A part arrives as JSON with its Kafka Connect schema. `schema` turns that into Avro's, `registry` gives its id, and
//! `encode` writes the payload. `changes` names the columns behind a schema that the registry refuses.

mod changes;
mod config;
mod encode;
mod registry;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::config::AvroConfig;
use self::config::SubjectStrategy;
use self::encode::Mismatch;
use self::registry::{Failure, Registry};
use self::schema::AvroSchema;
use crate::error::{Error, Result};
use crate::record::{Record, split_schema};

/// The text of the schemas that are kept. Beyond it they are looked up anew.
const CACHE_BYTES: usize = 8 << 20;

/// Why a part has not been converted.
pub enum Unconverted {
    /// This record never will be, though others of its table can.
    Record(Error),
    /// No record of its schema can be, for now or until a person acts.
    Schema(Error),
}

/// A schema that the registry has.
struct Registered {
    /// The start of each part that has this schema, up to the payload.
    head: Box<str>,
    id: u32,
    schema: AvroSchema,
}

#[derive(Default)]
struct TopicSchemas {
    last: Option<Arc<Registered>>,
    by_head: HashMap<Box<str>, Arc<Registered>>,
}

/// Converts either keys or values.
pub struct AvroConverter {
    config: AvroConfig,
    registry: Registry,
    topics: HashMap<Box<str>, TopicSchemas>,
    cached_bytes: usize,
}

impl AvroConverter {
    /// Reads the files for TLS, and does not connect.
    pub fn new(config: &AvroConfig) -> Result<Self> {
        let registry = Registry::new(config)?;
        Ok(Self { config: config.clone(), registry, topics: HashMap::new(), cached_bytes: 0 })
    }

    /// Fails unless the registry answers, and takes the credentials.
    pub fn check(&mut self) -> Result<()> {
        self.registry.check()
    }

    /// Converts `json`, which is this converter's part of `record`. `None` if its payload is null.
    ///
    /// Values that the schema cannot hold become null, and their names are added to `unavailable`.
    pub fn convert(
        &mut self,
        record: &Record,
        json: &str,
        unavailable: &mut Vec<String>,
    ) -> std::result::Result<Option<Vec<u8>>, Unconverted> {
        let known = self.topics.get(&*record.topic).and_then(|topic| topic.last.as_ref());
        let found;
        let registered = match known.filter(|known| json.starts_with(&*known.head)) {
            Some(known) => known,
            None => {
                let unreadable = || Unconverted::Record(Error::fatal("its schema cannot be read"));
                let (schema, payload) = split_schema(json).ok_or_else(unreadable)?;
                // Confluent's converter registers nothing for a null.
                if payload == "null" {
                    return Ok(None);
                }
                found = self.look_up(record, schema, &json[..json.len() - payload.len() - "}".len()])?;
                &found
            }
        };
        let payload = &json[registered.head.len()..];
        if payload == "null}" {
            return Ok(None);
        }
        let mut out = Vec::with_capacity(payload.len() / 2 + 16);
        out.push(0);
        out.extend_from_slice(&registered.id.to_be_bytes());
        let unavailable = (!self.config.is_key).then_some(unavailable);
        encode::write(&registered.schema, payload, &self.config.placeholder, unavailable, &mut out)
            .map_err(|mismatch| Unconverted::Record(self.explain_mismatch(mismatch)))?;
        Ok(Some(out))
    }

    fn look_up(
        &mut self,
        record: &Record,
        connect_schema: &str,
        head: &str,
    ) -> std::result::Result<Arc<Registered>, Unconverted> {
        let known = self.topics.get(&*record.topic).and_then(|topic| topic.by_head.get(head));
        let registered = match known.cloned() {
            Some(known) => known,
            None => {
                let (schema, id) = self.register(record, connect_schema)?;
                if self.cached_bytes > CACHE_BYTES {
                    (self.topics, self.cached_bytes) = Default::default();
                }
                self.cached_bytes += 4 * head.len() + record.topic.len();
                Arc::new(Registered { head: head.into(), id, schema })
            }
        };
        let topic = self.topics.entry((*record.topic).into()).or_default();
        if !topic.by_head.contains_key(head) {
            topic.by_head.insert(head.into(), Arc::clone(&registered));
        }
        Ok(Arc::clone(topic.last.insert(registered)))
    }

    fn register(
        &mut self,
        record: &Record,
        connect_schema: &str,
    ) -> std::result::Result<(AvroSchema, u32), Unconverted> {
        // An outbox's payload brings names of its own, so one row can be to blame.
        let (schema, text) =
            AvroSchema::of(connect_schema, self.config.keeps_metadata).map_err(Unconverted::Record)?;
        let subject = self.subject(&record.topic, &schema).map_err(Unconverted::Schema)?;
        let id = self.registry.id_of(&subject, &text).map_err(|failure| match failure {
            Failure::Other(error) => error,
            failure => {
                let owner = record
                    .table()
                    .map_or_else(|| format!("topic \"{}\"", record.topic), |it| format!("table {it}"));
                self.explain_refusal(failure, &owner, &subject, &text)
            }
        });
        Ok((schema, id.map_err(Unconverted::Schema)?))
    }

    fn subject(&self, topic: &str, schema: &AvroSchema) -> Result<String> {
        let name = schema.record_name.as_deref().ok_or_else(|| {
            Error::fatal(format!(
                "a {} for the topic \"{topic}\" is no record, so its subject cannot have a record's name",
                self.config.part()
            ))
            .hint("Use TopicNameStrategy.")
        });
        Ok(match self.config.strategy {
            SubjectStrategy::Topic => format!("{topic}-{}", self.config.part()),
            SubjectStrategy::Record => name?.into(),
            SubjectStrategy::TopicRecord => format!("{topic}-{}", name?),
        })
    }

    fn explain_refusal(&mut self, failure: Failure, owner: &str, subject: &str, text: &str) -> Error {
        let changes = self.registry.latest(subject).map(|latest| changes::between(&latest, text));
        let changes =
            changes.filter(|text| !text.is_empty()).map(|text| format!(": {text}")).unwrap_or_default();
        match failure {
            Failure::Incompatible => Error::fatal(format!(
                "the schema of {owner} is incompatible with the registry's subject \"{subject}\"{changes}"
            ))
            .hint(
                "Nothing is lost. Once the consumers can read both schemas, relax the subject's compatibility level in \
                 the registry, and start the relay again. Undoing the migration does not take its rows back.",
            ),
            _ => Error::fatal(format!(
                "the schema of {owner} is not registered under the subject \"{subject}\"{changes}"
            ))
            .hint(format!(
                "Nothing is lost. Set {}.converter.auto.register.schemas=true, or register this schema: {text}",
                self.config.part()
            )),
        }
    }

    fn explain_mismatch(&self, Mismatch { field, cause }: Mismatch) -> Error {
        let what =
            field.map_or(format!("its {}", self.config.part()), |field| format!("its field \"{field}\""));
        Error::fatal(format!("{what} does not fit the Avro schema: {}", cause.describe()))
            .hint(cause.remedy())
    }
}
