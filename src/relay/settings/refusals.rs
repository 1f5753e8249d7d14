//! Gathers all that is wrong with a configuration, so that one report can name it.

use std::collections::{HashMap, HashSet};

use wal2cdc_core::options::normalize;

use super::Document;
use super::foreign::is_under;
use crate::error::{Error, Result};

const MAX_REFUSALS: usize = 50;

#[derive(Default)]
pub struct Refusals {
    errors: Vec<Error>,
    /// The settings that have been refused. That they are then missing is no further mistake.
    refused: HashSet<String>,
    /// Each setting's line, in a properties file.
    pub(super) lines: HashMap<String, usize>,
    /// Each value that came from a reference, with the text that stands for it in the file.
    pub(super) references: HashMap<String, String>,
}

impl Refusals {
    /// Adds an error, with the line of the setting that it names.
    pub fn add(&mut self, mut error: Error) {
        let subject = subject(&error).unwrap_or_default();
        let is_consequence = !self.refused.insert(subject.clone()) && error.message.contains("\" is missing");
        if let Some(line) = self.lines.get(&subject).filter(|_| !error.message.contains('\n')) {
            error.message = format!("line {line}: {}", error.message);
        }
        if !is_consequence
            && self.errors.len() < MAX_REFUSALS
            && !self.errors.iter().any(|other| other.message == error.message)
        {
            self.errors.push(error);
        }
    }

    /// Lets a part of the relay take its settings. Each that it refuses is noted and left out, and it tries again.
    ///
    /// If that does not help, the settings under the names in `own` are dropped, which would pass for unknown ones.
    /// The result is then what the part makes of none.
    pub fn take<T>(
        &mut self,
        document: &mut Document,
        own: &[&str],
        take: impl Fn(&mut Document) -> Result<T>,
    ) -> Option<T> {
        loop {
            let before = document.clone();
            let error = match take(document) {
                Ok(taken) => return Some(taken),
                Err(error) => error,
            };
            let subject = subject(&error);
            self.add(error);
            match subject.filter(|name| before.peek(name).is_some() && self.errors.len() < MAX_REFUSALS) {
                Some(name) => {
                    *document = before;
                    document.settings.retain(|setting| !is_under(&setting.name, &name));
                }
                None => {
                    document.settings.retain(|setting| !own.iter().any(|name| is_under(&setting.name, name)));
                    return take(document).ok();
                }
            }
        }
    }

    /// Fails if anything has been refused. A single error stays as it is.
    pub fn finish(mut self) -> Result<()> {
        self.hide_referenced_values();
        if self.errors.len() < 2 {
            return self.errors.pop().map_or(Ok(()), Err);
        }
        let item = |error: &Error| format!("\n- {}", error.to_string().replace('\n', "\n  "));
        let items: String = self.errors.iter().map(item).collect();
        let more = if self.errors.len() >= MAX_REFUSALS { "\nThere may be more." } else { "" };
        Err(Error::fatal(format!("several settings are refused:{items}{more}")))
    }

    /// Names the reference where a message quotes what it gave, since that may be a secret.
    fn hide_referenced_values(&mut self) {
        for error in &mut self.errors {
            for (value, written) in self.references.iter().filter(|(value, _)| !value.trim().is_empty()) {
                let name = format!("the value of {written}");
                for quoted in [value, value.trim(), &value.escape_debug().to_string()] {
                    error.message = error.message.replace(&format!("\"{quoted}\""), &name);
                }
            }
        }
    }
}

/// Gives the name of the setting that an error is about, which is the first that it quotes.
fn subject(error: &Error) -> Option<String> {
    error.message.split('"').nth(1).map(normalize)
}
