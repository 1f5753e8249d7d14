//! Writes records as lines, for the file and for standard output.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use serde_json::value::RawValue;
use wal2cdc_core::json::Members;

use crate::convert::{Converter, Converters};
use crate::record::Record;

/// How a line is written.
#[derive(Clone, Copy)]
pub struct LineFormat {
    pub converters: Converters,
    /// `record.position`.
    pub keep_position: bool,
}

impl LineFormat {
    /// Writes the records as one piece of text, so that one `write` takes them all.
    pub fn lines(&self, records: &[Record]) -> Vec<u8> {
        let Converters { key, value, header } = self.converters;
        let is_converted = [key, value, header].into_iter().any(makes_string);
        let mut text = Vec::new();
        for record in records {
            let start = text.len();
            record.write_line(self.keep_position, &mut text);
            if is_converted && let Ok(Members(members)) = serde_json::from_slice(&text[start..]) {
                let line = self.converted(record, members);
                text.truncate(start);
                text.extend_from_slice(line.as_bytes());
            }
        }
        text
    }

    /// Gives the line with a string for each part that is converted: its text, or its bytes in base64.
    fn converted(&self, record: &Record, members: Vec<(String, &RawValue)>) -> String {
        let converters @ Converters { key, value, header } = self.converters;
        let member = |(name, json): (String, &RawValue)| {
            let json = match name.as_str() {
                "key" if makes_string(key) => string(key, converters.key_bytes(record)).to_string(),
                "value" if makes_string(value) => string(value, converters.value_bytes(record)).to_string(),
                "headers" if makes_string(header) => {
                    let headers = converters.header_bytes(record);
                    Value::from_iter(headers.map(|(name, bytes)| (name, string(header, bytes)))).to_string()
                }
                _ => json.get().to_owned(),
            };
            format!("{}:{json}", Value::from(name))
        };
        format!("{{{}}}\n", members.into_iter().map(member).collect::<Vec<_>>().join(","))
    }
}

fn makes_string(converter: Converter) -> bool {
    matches!(converter, Converter::String | Converter::Bytes | Converter::BinaryData)
}

fn string(converter: Converter, bytes: Option<Cow<[u8]>>) -> Value {
    match bytes {
        None => Value::Null,
        Some(bytes) if converter != Converter::String => BASE64_STANDARD.encode(bytes).into(),
        Some(bytes) => String::from_utf8_lossy(&bytes).into(),
    }
}
