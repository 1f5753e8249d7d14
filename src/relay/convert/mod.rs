//! Converts a record's JSON to the bytes that Kafka Connect's converters would write, for any sink.
//!
//! A key's exact bytes choose its partition and decide compaction, so even the spelling of an escape matters.

// Without the Kafka sink its settings are still parsed, and never used.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
mod avro;
mod config;
mod json;
mod string;

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub(crate) use self::avro::AvroConfig;
#[cfg(feature = "kafka")]
pub(crate) use self::avro::{AvroConverter, Unconverted};
use self::json::{as_header, as_jackson, respell, unquoted};
use self::string::java_text;
use crate::record::Record;

/// A converter of Kafka Connect's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Converter {
    Json,
    String,
    Bytes,
    /// Debezium's for an outbox: bytes as they are, and any other value as JSON.
    BinaryData,
    SimpleHeader,
    /// Only the Kafka sink writes Avro. Elsewhere such a part is JSON with its schema.
    Avro,
}

/// The converters that a configuration names for the parts of a record.
#[derive(Clone, Copy)]
pub struct Converters {
    pub key: Converter,
    pub value: Converter,
    pub header: Converter,
}

impl Converters {
    pub(crate) fn has_avro(&self) -> bool {
        [self.key, self.value].contains(&Converter::Avro)
    }

    /// Converts the record's key, if it has one.
    pub fn key_bytes<'a>(&self, record: &Record<'a>) -> Option<Cow<'a, [u8]>> {
        record.key.map(|json| key(self.key, json))
    }

    /// Converts the record's value. `None` for a tombstone.
    pub fn value_bytes<'a>(&self, record: &Record<'a>) -> Option<Cow<'a, [u8]>> {
        record.value.map(|json| value(self.value, json))
    }

    /// Converts the record's headers, giving each one's name and its value unless that is null.
    pub fn header_bytes<'a>(
        &self,
        record: &'a Record,
    ) -> impl Iterator<Item = (&'a str, Option<Cow<'a, [u8]>>)> {
        let converters = *self;
        let convert = move |json: &'a str| (json != "null").then(|| converters.header(json));
        record.headers.iter().map(move |(name, json)| (name.as_str(), convert(json.get())))
    }

    /// Converts the JSON of one header's value.
    pub(crate) fn header(self, json: &str) -> Cow<'_, [u8]> {
        value(self.header, json)
    }
}

fn value(converter: Converter, json: &str) -> Cow<'_, [u8]> {
    let text = match converter {
        Converter::Json | Converter::Avro => Cow::Borrowed(json),
        Converter::String => java_text(json, 0),
        Converter::SimpleHeader => unquoted(json).unwrap_or_else(|| respell(json, as_header)),
        Converter::Bytes | Converter::BinaryData => {
            match unquoted(json).map(|text| BASE64_STANDARD.decode(&*text)) {
                Some(Ok(bytes)) => return Cow::Owned(bytes),
                _ if converter == Converter::BinaryData => Cow::Borrowed(json),
                _ => java_text(json, 0),
            }
        }
    };
    into_bytes(text)
}

fn key(converter: Converter, json: &str) -> Cow<'_, [u8]> {
    match converter {
        Converter::Json => into_bytes(respell(json, as_jackson)),
        other => value(other, json),
    }
}

fn into_bytes(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Cow::Owned(text.into_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(convert: fn(Converter, &str) -> Cow<[u8]>, converter: Converter, json: &str) -> String {
        String::from_utf8(convert(converter, json).into_owned()).unwrap()
    }

    #[test]
    fn a_key_has_one_spelling_whatever_the_database_encoding() {
        let expected = r#"{"k":"é\uD83D\uDC18\u001F\n\\u\"","n":1.50}"#;
        assert_eq!(converted(key, Converter::Json, r#"{"k":"é🐘\u001f\n\\u\"","n":1.50}"#), expected);
        assert_eq!(
            converted(key, Converter::Json, r#"{"k":"\u00e9\ud83d\udc18\u001f\u000a\\u\"","n":1.50}"#),
            expected
        );
    }

    #[test]
    fn strings_lose_their_quotes_outside_json() {
        assert_eq!(converted(value, Converter::String, r#""{\"a\": 1}""#), r#"{"a": 1}"#);
        assert_eq!(
            converted(key, Converter::String, r#"{"a":"x","b":null,"c":[1,2]}"#),
            "Struct{a=x,c=[1, 2]}"
        );
        assert_eq!(converted(value, Converter::Bytes, r#""aGk=""#), "hi");
        assert_eq!(converted(value, Converter::BinaryData, r#""aGk=""#), "hi");
        assert_eq!(converted(value, Converter::BinaryData, r#"{"ts_ms":1}"#), r#"{"ts_ms":1}"#);
        assert_eq!(converted(value, Converter::SimpleHeader, r#""a\"b""#), "a\"b");
        assert_eq!(converted(value, Converter::SimpleHeader, r#"{"id":"a\"\n"}"#), "{\"id\":\"a\\\"\n\"}");
    }
}
