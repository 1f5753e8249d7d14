//! Lays a record out as Debezium Server does for a queue: the key as text, the value's bytes, and headers as text.

use super::{Rehearsal, TopicProblem};
use crate::convert::Converters;
use crate::error::{Error, Result};
use crate::record::Record;
use crate::settings::Document;

#[derive(Clone)]
pub struct MessageLayout {
    pub converters: Converters,
    /// Stands for the key of a record that has none.
    null_key: String,
}

impl MessageLayout {
    /// `null_key` names the sink's setting for that.
    pub fn take(document: &mut Document, null_key: &'static str, converters: Converters) -> Result<Self> {
        let prefix = null_key.trim_end_matches("null.key");
        let is_place =
            |name: &str| ["topic", "stream"].iter().any(|word| name.starts_with(&format!("{prefix}{word}")));
        if let Some(setting) = document.settings.iter().find(|setting| is_place(&setting.name)) {
            return Err(Error::fatal(format!("unknown setting \"{}\"", setting.key)).hint(
                "Each record goes where its topic says. Choose that with topic.prefix or a RegexRouter.",
            ));
        }
        Ok(Self { converters, null_key: document.text(null_key)?.unwrap_or("default".into()) })
    }

    /// Gives the key, which is never empty.
    pub fn key(&self, record: &Record) -> String {
        match self.converters.key_bytes(record).filter(|key| !key.is_empty()) {
            Some(key) => String::from_utf8_lossy(&key).into_owned(),
            None => self.null_key.clone(),
        }
    }

    /// Gives the value. `None` for a tombstone.
    pub fn value(&self, record: &Record) -> Option<Vec<u8>> {
        self.converters.value_bytes(record).map(Into::into)
    }

    /// Gives the headers that are not null.
    #[cfg(any(feature = "pubsub", feature = "pulsar"))]
    pub fn headers(&self, record: &Record) -> Vec<(String, String)> {
        let text = |(name, value): (&str, Option<std::borrow::Cow<[u8]>>)| {
            Some((name.to_owned(), String::from_utf8_lossy(&value?).into_owned()))
        };
        self.converters.header_bytes(record).filter_map(text).collect()
    }
}

/// Gives the topics whose names a queue refuses.
pub fn misnamed(rehearsal: &Rehearsal, check_name: fn(&str) -> Result<()>) -> Vec<TopicProblem> {
    let errors = rehearsal.topics.iter().filter_map(|topic| check_name(topic).err());
    errors.map(|error| TopicProblem { error, prevents_start: true }).collect()
}
