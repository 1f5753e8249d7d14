//! A file's flat list of settings, and typed access to the relay's own.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use serde_json::Value;
use wal2cdc_core::options::syntax;

use super::file::{self, Entry};
use super::foreign::is_foreign;
use super::references::{self, ConfigProvider, Providers};
use super::refusals::Refusals;
use super::server;
use crate::error::{Error, Result};

/// One name with its value.
#[derive(Clone)]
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
    /// Makes the setting of an entry, with its references looked up.
    fn look_up(entry: Entry, providers: &Providers, provider: &dyn ConfigProvider) -> Result<Self> {
        let (name, Entry { key, mut value, .. }) = (entry.name(), entry);
        let mut written = None;
        if let Value::String(text) = &mut value {
            let refuse = |cause| Error::fatal(format!("\"{key}\": {cause}"));
            let plain = providers
                .without_aliases(text)
                .map_err(|error| Error { hint: error.hint, ..refuse(error.message) })?;
            *text = references::expand(&plain, provider).map_err(refuse)?;
            written = (*text != plain && provider.is_system()).then_some(plain);
        }
        Ok(Self { key, name, value, written })
    }

    /// Gives the value as text, as the plugin would read it.
    pub fn text(&self) -> Result<String> {
        let json = self.value.to_string();
        // Some generators write every number with a point.
        let json = if self.value.is_number() { syntax::without_zero_fraction(&json) } else { &json };
        syntax::value_text(json).ok_or_else(|| Error::fatal(format!("\"{}\" must be a string", self.key)))
    }
}

/// The settings that have not been taken yet.
#[derive(Clone, Default)]
pub struct Document {
    pub settings: Vec<Setting>,
    /// Every name that was asked for, as candidates for "did you mean".
    pub known_names: Vec<&'static str>,
    /// The keys that have been taken and have no effect.
    pub ignored: Vec<String>,
}

impl Document {
    /// Reads a file. It fails only if that is malformed, and leaves the settings out that it adds to `refusals`.
    pub fn read(bytes: &[u8], provider: &dyn ConfigProvider, refusals: &mut Refusals) -> Result<Self> {
        let mut document = Self::default();
        let mut entries = last_of_each_key(file::entries(bytes)?, &mut document.ignored);
        if server::is_server_file(&entries) {
            entries = server::translate(entries, provider, &mut document.ignored, refusals);
        }
        refusals.lines.extend(entries.iter().filter_map(|entry| Some((entry.name(), entry.line?))));
        let (providers, is_connector) = (Providers::declared(&entries), is_connector(&entries));
        let mut seen = HashSet::new();
        for entry in entries {
            if !seen.insert(entry.identity()) {
                refusals.add(Error::fatal(format!("\"{}\" is given twice", entry.key)));
            } else if is_foreign(&entry, is_connector) {
                document.ignored.extend(Some(entry.key).filter(|key| !key.starts_with("config.providers")));
            } else if !entry.value.is_null() {
                let written = entry.text();
                match Setting::look_up(entry, &providers, provider) {
                    Ok(setting) => {
                        let value = setting.value.as_str().filter(|value| *value != written);
                        refusals.references.extend(value.map(|value| (value.into(), written.trim().into())));
                        document.settings.push(setting);
                    }
                    Err(error) => refusals.add(error),
                }
            }
        }
        Ok(document)
    }

    #[cfg(test)]
    pub fn parse(bytes: &[u8], provider: &dyn ConfigProvider) -> Result<Self> {
        let mut refusals = Refusals::default();
        let document = Self::read(bytes, provider, &mut refusals)?;
        refusals.finish().map(|()| document)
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
            text.strip_suffix(".0")
                .unwrap_or(&text)
                .parse()
                .ok()
                .filter(|number| range.contains(number))
                .ok_or_else(|| {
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

    /// Refuses a setting under `prefix` that nothing has taken.
    pub fn refuse_prefixed(&mut self, prefix: &str) -> Result<()> {
        let Some(unknown) = self.take_prefixed(prefix).into_iter().next() else { return Ok(()) };
        let name = &unknown.name[..unknown.name.floor_char_boundary(64)];
        let nearest = self.known_names.iter().min_by_key(|known| strsim::damerau_levenshtein(name, known));
        Err(Error::fatal(format!("unknown setting \"{}\"", unknown.key))
            .hint(format!("Did you mean \"{}\"?", nearest.copied().unwrap_or_default())))
    }

    /// Adds a setting, unless the file gives it.
    pub fn add(&mut self, name: &str, value: impl Into<Value>) {
        if self.peek(name).is_some() {
            return;
        }
        self.settings.push(Setting {
            key: name.into(),
            name: name.into(),
            value: value.into(),
            written: None,
        });
    }

    /// Takes all settings whose names start with `prefix`.
    pub fn take_prefixed(&mut self, prefix: &str) -> Vec<Setting> {
        self.settings.extract_if(.., |setting| setting.name.starts_with(prefix)).collect()
    }
}

fn is_connector(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.name() == "connector.class")
}

/// Keeps the last entry of each key, as Java does with properties and Kafka Connect with a connector's JSON.
fn last_of_each_key(entries: Vec<Entry>, ignored: &mut Vec<String>) -> Vec<Entry> {
    let is_connector = is_connector(&entries);
    let last: HashMap<_, _> = entries.iter().enumerate().map(|(index, entry)| (&entry.key, index)).collect();
    let mut kept = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let winner = last[&entry.key];
        if winner == index || !(is_connector || entry.line.is_some()) {
            kept.push(entry.clone());
        } else if entry.value != entries[winner].value {
            ignored.push(format!("the earlier {}", entry.key));
        }
    }
    kept
}
