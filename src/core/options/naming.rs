//! The names of topics, schemas and fields.

use std::fmt::Write;

use super::keywords::NameAdjustment;
use super::reader::{OptionReader, OptionValue};
use crate::error::{Code, Error, Result};
use crate::model::TableName;

pub(super) const MAX_TOPIC_BYTES: usize = 249;

/// One of Debezium's classes that name a table's topic.
#[derive(Clone, Copy)]
struct Strategy {
    class: &'static str,
    with_schema: bool,
    /// Whether `_` and the characters that Kafka refuses become `_uXXXX`.
    escapes: bool,
}

const STRATEGIES: [Strategy; 4] = [
    Strategy { class: "io.debezium.schema.SchemaTopicNamingStrategy", with_schema: true, escapes: false },
    Strategy {
        class: "io.debezium.schema.SchemaUnicodeTopicNamingStrategy",
        with_schema: true,
        escapes: true,
    },
    Strategy { class: "io.debezium.schema.DefaultTopicNamingStrategy", with_schema: false, escapes: false },
    Strategy {
        class: "io.debezium.schema.DefaultUnicodeTopicNamingStrategy",
        with_schema: false,
        escapes: true,
    },
];

pub struct Naming {
    prefix: String,
    delimiter: String,
    strategy: Strategy,
    pub message_topic: String,
    pub transaction_topic: String,
    pub heartbeat_topic: String,
    pub schemas: NameAdjustment,
    pub fields: NameAdjustment,
}

fn fits_topic(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(&byte)
}

/// Joins the parts of a topic's name. Kafka allows few characters in a topic; Debezium puts `_` for each UTF-16 unit of
/// the others.
fn topic(parts: &[&str], delimiter: &str) -> String {
    let allowed = |unit| u8::try_from(unit).ok().filter(|byte| fits_topic(*byte)).map_or('_', char::from);
    parts.join(delimiter).encode_utf16().take(MAX_TOPIC_BYTES).map(allowed).collect()
}

/// Appends the escape of a UTF-16 unit. Debezium puts two zeros before one or two digits, and leaves three as they are.
fn push_escape(out: &mut String, unit: u16) {
    write!(out, "_u{}{unit:x}", if unit < 0x100 { "00" } else { "" }).unwrap_or_default();
}

fn escaped_topic(name: &str) -> String {
    let mut topic = String::new();
    for unit in name.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if fits_topic(byte) && byte != b'_' => topic.push(byte.into()),
            _ => push_escape(&mut topic, unit),
        }
    }
    topic.truncate(MAX_TOPIC_BYTES);
    topic
}

fn topic_part<'a>(value: &OptionValue<'a>) -> Result<&'a str> {
    Some(value.trimmed())
        .filter(|part| part.bytes().all(fits_topic))
        .ok_or_else(|| value.invalid("Use only letters, digits, \".\", \"_\" and \"-\"."))
}

impl Strategy {
    fn read(reader: &OptionReader) -> Result<Self> {
        let given = reader.value("topic.naming.strategy");
        let class = format!(".{}", given.class_name());
        let known = STRATEGIES.into_iter().find(|known| known.class.to_ascii_lowercase().ends_with(&class));
        known.ok_or_else(|| {
            Error::new(
                Code::NotSupported,
                format!("option \"{}\" names a class that is not supported", given.name),
                "Use SchemaTopicNamingStrategy, DefaultTopicNamingStrategy, SchemaUnicodeTopicNamingStrategy or \
                 DefaultUnicodeTopicNamingStrategy, or route.topic.regex.",
            )
        })
    }
}

impl Naming {
    pub(super) fn read(reader: &OptionReader, prefix: &str) -> Result<Self> {
        let part = |name| reader.lenient(|| topic_part(&reader.value(name)));
        let delimiter = part("topic.delimiter")?;
        let strategy = reader.lenient(|| Strategy::read(reader))?;
        let transaction_topic = topic(&[prefix, part("topic.transaction")?], delimiter);
        let older_transaction_topic = reader.lenient(|| {
            let Some(value) = reader.older("transaction.topic", "topic.transaction") else { return Ok(None) };
            let whole = value.text.replace("${database.server.name}", &topic(&[prefix], ""));
            topic_part(&OptionValue { text: &whole, ..value }).map(|whole| Some(topic(&[whole], "")))
        })?;
        Ok(Self {
            prefix: prefix.to_owned(),
            delimiter: delimiter.to_owned(),
            strategy,
            // Debezium does not apply the delimiter to this one.
            message_topic: topic(&[prefix, "message"], "."),
            transaction_topic: older_transaction_topic.unwrap_or(transaction_topic),
            heartbeat_topic: match (part("topic.heartbeat.name")?, part("topic.heartbeat.prefix")?) {
                ("", start) => topic(&[start, prefix], delimiter),
                (whole, _) => topic(&[whole], ""),
            },
            schemas: reader.keyword("schema.name.adjustment.mode")?,
            fields: reader.keyword("field.name.adjustment.mode")?,
        })
    }

    pub fn schema_change_topic(&self) -> String {
        topic(&[&self.prefix], "")
    }

    pub fn table_topic(&self, name: &TableName) -> String {
        self.topic_under(self.strategy, name)
    }

    /// A table's topic if Kafka took any name.
    pub(crate) fn unadjusted_topic(&self, name: &TableName) -> String {
        self.join(self.strategy, name)
    }

    /// The class that gives two tables different topics, if there is one.
    pub(crate) fn strategy_that_separates(&self, one: &TableName, other: &TableName) -> Option<&'static str> {
        let mut strategies = STRATEGIES;
        strategies.sort_by_key(|known| {
            (known.with_schema != self.strategy.with_schema, known.escapes != self.strategy.escapes)
        });
        let separates = |known: &Strategy| self.topic_under(*known, one) != self.topic_under(*known, other);
        // Leaving the schema out would join other tables.
        let keeps_schema = |known: &Strategy| known.with_schema || !self.strategy.with_schema;
        strategies.into_iter().filter(keeps_schema).find(separates).map(|known| known.class)
    }

    fn topic_under(&self, strategy: Strategy, name: &TableName) -> String {
        let whole = self.join(strategy, name);
        if strategy.escapes { escaped_topic(&whole) } else { topic(&[&whole], "") }
    }

    fn join(&self, strategy: Strategy, name: &TableName) -> String {
        let schema = Some(name.schema.as_str()).filter(|schema| strategy.with_schema && !schema.is_empty());
        let parts: Vec<_> =
            [Some(self.prefix.as_str()), schema, Some(&name.table)].into_iter().flatten().collect();
        parts.join(&self.delimiter)
    }
}

impl NameAdjustment {
    /// Names a topic's schema. `suffix` is `Key`, `Value` or `Envelope`.
    pub fn schema_name(self, topic: &str, suffix: &str) -> String {
        self.adjust(&format!("{topic}.{suffix}"), true)
    }

    pub fn field_name(self, column: &str) -> String {
        self.adjust(column, false)
    }

    fn adjust(self, name: &str, allows_dots: bool) -> String {
        if self == Self::None {
            return name.to_owned();
        }
        let mut adjusted = String::new();
        for (index, unit) in name.encode_utf16().enumerate() {
            match char::from_u32(unit.into()).unwrap_or_default() {
                c if c.is_ascii_alphabetic() => adjusted.push(c),
                c if index > 0 && (c.is_ascii_digit() || (allows_dots && c == '.')) => adjusted.push(c),
                c if self == Self::Avro => {
                    adjusted.extend(['_', c].iter().take(1 + usize::from(c.is_ascii_digit())))
                }
                _ => push_escape(&mut adjusted, unit),
            }
        }
        adjusted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_debeziums() {
        assert_eq!(escaped_topic("a_b.订-é\tω😀"), "a_u005fb._u8ba2-_u00e9_u009_u3c9_ud83d_ude00");
        assert_eq!(escaped_topic(&"订".repeat(50)), "_u8ba2".repeat(50)[..MAX_TOPIC_BYTES]);
    }
}
