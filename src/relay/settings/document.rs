//! From a file's bytes to a flat list of settings, and typed access to the relay's own.

use std::ops::RangeInclusive;

use serde_json::Value;
use serde_json::value::RawValue;
use wal2cdc_core::json::Members;
use wal2cdc_core::options::{normalize, syntax};

use super::MAX_BYTES;
use super::references::{self, ConfigProvider};
use crate::error::{Error, Result};

/// One name with its value.
pub struct Setting {
    /// As written, for messages and for the plugin.
    pub key: String,
    /// In lower case and with dots, for matching.
    pub name: String,
    pub value: Value,
    /// The text before its references were expanded, if it has any that can be looked up again.
    pub written: Option<String>,
}

impl Setting {
    /// Gives the value as text, as the plugin would read it.
    pub fn text(&self) -> Result<String> {
        let json = self.value.to_string();
        // Some generators write every number with a point.
        let json = if self.value.is_number() { json.trim_end_matches(".0") } else { &json };
        syntax::value_text(json).ok_or_else(|| Error::fatal(format!("\"{}\" must be a string", self.key)))
    }
}

/// The settings that have not been taken yet.
pub struct Document {
    pub settings: Vec<Setting>,
    /// Every name that was asked for, as candidates for "did you mean".
    pub known_names: Vec<&'static str>,
    /// The keys that have been taken and have no effect.
    pub ignored: Vec<String>,
}

impl Document {
    pub fn parse(bytes: &[u8], provider: &dyn ConfigProvider) -> Result<Self> {
        let text = decode(bytes)?;
        let mut settings: Vec<Setting> = Vec::new();
        let mut seen = std::collections::HashSet::new();
        for (key, raw) in members(&text)? {
            let key = key.trim().to_owned();
            let name = normalize(&key);
            let mut value = serde_json::from_str(raw.get()).map_err(|_| {
                Error::fatal(format!("the value of \"{key}\" is out of range or not valid Unicode"))
            })?;
            let mut written = None;
            if let Value::String(text) = &mut value {
                let expanded = references::expand(text, provider)
                    .map_err(|cause| Error::fatal(format!("\"{key}\": {cause}")))?;
                if expanded != *text {
                    written = provider.is_system().then_some(std::mem::replace(text, expanded));
                }
            }
            // Names with a transform's alias or a salt in them may differ by case alone.
            let has_free_part = ["transforms.", "predicates.", "column."].iter().any(|p| name.starts_with(p));
            if !seen.insert(if has_free_part { key.clone() } else { name.clone() }) {
                return Err(Error::fatal(format!("\"{key}\" is given twice")));
            }
            if !value.is_null() {
                settings.push(Setting { key, name, value, written });
            }
        }
        Ok(Self { settings, known_names: Vec::new(), ignored: Vec::new() })
    }

    /// Finds a setting without taking it.
    pub fn peek(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.name == name)
    }

    /// Takes a value exactly as given. An empty one counts as not given, here and below.
    pub fn secret(&mut self, name: &'static str) -> Result<Option<String>> {
        self.known_names.push(name);
        let taken = self.settings.extract_if(.., |setting| setting.name == name).next();
        Ok(taken.map(|setting| setting.text()).transpose()?.filter(|text| !text.is_empty()))
    }

    /// Takes a value without the space around it.
    pub fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        Ok(self.secret(name)?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// Takes a value that must be there. The error suggests a given name that is close.
    pub fn required(&mut self, name: &'static str) -> Result<String> {
        self.text(name)?.ok_or_else(|| {
            let missing = Error::fatal(format!("\"{name}\" is missing"));
            let distance = |setting: &&Setting| strsim::damerau_levenshtein(&setting.name, name);
            let near =
                self.settings.iter().filter(|s| s.name.len() < 64 && distance(s) <= 4).min_by_key(distance);
            match near {
                Some(setting) => missing.hint(format!("Is \"{}\" meant to be it?", setting.key)),
                None => missing,
            }
        })
    }

    pub fn number(&mut self, name: &'static str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let parse = |text: String| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let (low, high) = (range.start(), range.end());
                Error::fatal(format!(
                    "\"{name}\" must be a whole number from {low} to {high}, not \"{text}\""
                ))
            })
        };
        self.text(name)?.map(parse).transpose()
    }

    pub fn keyword<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let chosen = self.peek_keyword(name, choices);
        self.text(name).and(chosen)
    }

    /// Reads a keyword without taking it.
    pub fn peek_keyword<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let choose = |text: &str| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            syntax::find_keyword(words.iter().copied(), text).map(|index| choices[index].1).ok_or_else(|| {
                Error::fatal(format!("\"{name}\" cannot be \"{text}\""))
                    .hint(format!("Use one of: {}.", words.join(", ")))
            })
        };
        let text = self.peek(name).map(Setting::text).transpose()?;
        text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(choose).transpose()
    }

    pub fn boolean(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.keyword(name, &syntax::BOOLEANS)
    }

    /// Takes all settings whose names start with `prefix`, as having no effect.
    pub fn ignore_prefixed(&mut self, prefix: &str) {
        let taken = self.take_prefixed(prefix);
        self.ignored.extend(taken.into_iter().map(|setting| setting.key));
    }

    /// Takes all settings whose names start with `prefix`.
    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<Setting> {
        self.settings.extract_if(.., |setting| setting.name.starts_with(prefix)).collect()
    }
}

/// Decodes UTF-8, or the UTF-16 that Windows tools write.
fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| Error::fatal("the file is not valid UTF-16; save it as UTF-8"))
    };
    match bytes {
        _ if bytes.len() > MAX_BYTES => Err(Error::fatal("the file is larger than 1 MB")),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|cause| {
            let line = 1 + rest[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            Error::fatal(format!("line {line} is not valid UTF-8; save the file as UTF-8"))
        }),
    }
}

/// Reads the top level's members, with those of a Kafka Connect document's `config` lifted up among them.
fn members(text: &str) -> Result<Vec<(String, &RawValue)>> {
    let whole: &RawValue = serde_json::from_str(text).map_err(|cause| {
        Error::fatal(format!("not valid JSON: {cause}")).hint(
            "JSON takes straight double quotes, and has neither comments nor a comma after the last item.",
        )
    })?;
    let flat = syntax::unwrap_document(object(whole, "the file")?, |config| object(config, "\"config\""))?;
    match flat.iter().find(|(_, value)| value.get().starts_with('{')) {
        Some((key, _)) => Err(Error::fatal(format!("\"{key}\" holds an object"))
            .hint("Settings are flat, with dots in their names: {\"database.hostname\": \"localhost\"}.")),
        None => Ok(flat),
    }
}

/// Reads an object's members. The error leaves out serde's wording, which would quote the value.
fn object<'a>(json: &'a RawValue, what: &str) -> Result<Vec<(String, &'a RawValue)>> {
    let members = serde_json::from_str(json.get()).map(|Members(members)| members);
    members.map_err(|_| Error::fatal(format!("{what} must hold one JSON object of settings")))
}
