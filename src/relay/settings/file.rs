//! From a file's bytes to its entries. The content tells JSON from properties.

use serde_json::Value;
use serde_json::value::RawValue;
use wal2cdc_core::json::Members;
use wal2cdc_core::options::{normalize, syntax};

use super::{MAX_BYTES, properties};
use crate::error::{Error, Result};

/// A key and its value, as the file has them.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub value: Value,
    /// `None` in JSON.
    pub line: Option<usize>,
}

impl Entry {
    /// Gives the key in lower case and with dots.
    pub fn name(&self) -> String {
        normalize(&self.key)
    }

    /// Gives what two entries for one setting have in common. A transform's alias or a salt may differ by case alone.
    pub fn identity(&self) -> String {
        let name = self.name();
        let has_free_part =
            ["transforms.", "predicates.", "column."].iter().any(|start| name.starts_with(start));
        if has_free_part { self.key.clone() } else { name }
    }

    pub fn text(&self) -> String {
        syntax::value_text(&self.value.to_string()).unwrap_or_default()
    }
}

/// Reads all entries but the comments, in their order.
pub fn entries(bytes: &[u8]) -> Result<Vec<Entry>> {
    match decode(bytes)? {
        (text, _) if text.trim().is_empty() => {
            Err(Error::fatal("the file is empty").hint("wal2cdc-relay --help has an example."))
        }
        (text, None) if is_json(&text) => from_json(&text),
        (text, Some(line)) if is_json(&text) => {
            Err(Error::fatal(format!("line {line} is not valid UTF-8; save the file as UTF-8")))
        }
        (text, _) => from_properties(&text),
    }
}

/// Decodes UTF-8, or the UTF-16 that Windows tools write. Anything else is Latin-1, as Java reads properties, and
/// comes with its first line that is not UTF-8.
fn decode(bytes: &[u8]) -> Result<(String, Option<usize>)> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        let invalid = |_| Error::fatal("the file is not valid UTF-16; save it as UTF-8");
        Ok((String::from_utf16(&units).map_err(invalid)?, None))
    };
    match bytes {
        _ if bytes.len() > MAX_BYTES => Err(Error::fatal("the file is larger than 1 MB")),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ if bytes.contains(&0) => Err(Error::fatal("the file holds zero bytes; save it as UTF-8 text")),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => Ok(match str::from_utf8(rest) {
            Ok(text) => (text.to_owned(), None),
            Err(cause) => {
                let line = 1 + rest[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
                (rest.iter().copied().map(char::from).collect(), Some(line))
            }
        }),
    }
}

/// Whether the first line that is no comment of either format starts as JSON does.
fn is_json(text: &str) -> bool {
    let is_content =
        |line: &&str| !line.is_empty() && !line.starts_with(['#', '!']) && !line.starts_with("//");
    let first = text.split(['\r', '\n']).map(str::trim).find(is_content);
    first.is_some_and(|line| line.starts_with(['{', '[', '"', '/']))
}

fn from_properties(text: &str) -> Result<Vec<Entry>> {
    let properties = properties::parse(text).map_err(|line| {
        Error::fatal(format!("line {line} has \\u without a character's four hex digits"))
            .hint("In a properties file a backslash is written twice.")
    })?;
    let mut entries = Vec::new();
    for property in properties.into_iter().filter(|property| !syntax::is_comment(property.key.trim())) {
        let (key, line) = (property.key.trim().to_owned(), property.line);
        if ["debezium", "apiVersion", "---"].contains(&key.as_str()) {
            return Err(Error::fatal(format!("line {line} looks like YAML, which the relay does not read"))
                .hint("Write the settings as JSON, or as lines of name=value."));
        }
        // It may be the rest of a secret, so it is not quoted.
        if property.is_bare || key.contains(['"', '\'', '{', '}']) {
            return Err(Error::fatal(format!("line {line} is not of the form name=value"))
                .hint("Start a comment with #. End a line with \\ if its value goes on in the next."));
        }
        entries.push(Entry { key, value: property.value.into(), line: Some(line) });
    }
    Ok(entries)
}

/// Reads the top level's members, with those of a Kafka Connect document's `config` lifted up among them.
fn from_json(text: &str) -> Result<Vec<Entry>> {
    let whole: &RawValue = serde_json::from_str(text).map_err(|cause| {
        Error::fatal(format!("not valid JSON: {cause}")).hint(
            "JSON takes straight double quotes, and has neither comments nor a comma after the last item.",
        )
    })?;
    let flat = syntax::unwrap_document(object(whole, "the file")?, |config| object(config, "\"config\""))?;
    let entry = |(key, raw): (String, &RawValue)| {
        let key = key.trim().to_owned();
        match serde_json::from_str(raw.get()) {
            Ok(Value::Object(_)) => Err(Error::fatal(format!("\"{key}\" holds an object")).hint(
                "Settings are flat, with dots in their names: {\"database.hostname\": \"localhost\"}.",
            )),
            Ok(value) => Ok(Entry { key, value, line: None }),
            Err(_) => {
                Err(Error::fatal(format!("the value of \"{key}\" is out of range or not valid Unicode")))
            }
        }
    };
    flat.into_iter().filter(|(key, _)| !syntax::is_comment(key.trim())).map(entry).collect()
}

/// Reads an object's members. The error leaves out serde's wording, which would quote the value.
fn object<'a>(json: &'a RawValue, what: &str) -> Result<Vec<(String, &'a RawValue)>> {
    let members = serde_json::from_str(json.get()).map(|Members(members)| members);
    members.map_err(|_| Error::fatal(format!("{what} must hold one JSON object of settings")))
}
