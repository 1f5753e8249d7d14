//! Secrets kept outside the configuration, in Kafka Connect's spelling: `${env:NAME}` and `${file:PATH:KEY}`.

use std::io::Read;
use std::{env, fs, io};

use super::MAX_BYTES;

/// Looks up what references name. Parsing touches nothing else, so it can be tested and fuzzed in isolation.
pub trait ConfigProvider {
    fn variable(&self, name: &str) -> Option<String>;
    fn file(&self, path: &str) -> io::Result<String>;

    /// Whether this is the process's own environment and files, which can be read again later.
    #[doc(hidden)]
    fn is_system(&self) -> bool {
        false
    }
}

/// The process's environment and files.
pub struct System;

impl ConfigProvider for System {
    fn is_system(&self) -> bool {
        true
    }

    fn variable(&self, name: &str) -> Option<String> {
        env::var(name).ok()
    }

    fn file(&self, path: &str) -> io::Result<String> {
        io::read_to_string(fs::File::open(path)?.take(MAX_BYTES as u64))
    }
}

/// No variables and no files.
pub struct Isolated;

impl ConfigProvider for Isolated {
    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    fn file(&self, _: &str) -> io::Result<String> {
        Err(io::ErrorKind::NotFound.into())
    }
}

/// Replaces the references in `text`. Any other `${…}` stays, for the plugin's `${routedByValue}` and the like.
pub fn expand(text: &str, provider: &dyn ConfigProvider) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        expanded.push_str(before);
        expanded.push_str(&look_up(reference, provider)?.unwrap_or_else(|| format!("${{{reference}}}")));
        rest = after;
    }
    Ok(expanded + rest)
}

fn look_up(reference: &str, provider: &dyn ConfigProvider) -> Result<Option<String>, String> {
    let variable =
        |name| provider.variable(name).ok_or_else(|| format!("the environment variable {name} is not set"));
    let is_shell_name = reference.starts_with(|c: char| c.is_ascii_uppercase())
        && reference.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    match reference.split_once(':') {
        Some(("env", name)) => variable(name).map(Some),
        Some(("file", place)) => from_file(place, provider).map(Some),
        None if is_shell_name => variable(reference).map(Some),
        _ => Ok(None),
    }
}

/// Reads the line `KEY=value` of a file for `PATH:KEY`, and all of it for `PATH` alone.
fn from_file(place: &str, provider: &dyn ConfigProvider) -> Result<String, String> {
    let (path, key) = place.split_once(':').map_or((place, None), |(path, key)| (path, Some(key)));
    let content = provider.file(path).map_err(|cause| format!("cannot read {path}: {cause}"))?;
    let content = content.trim_start_matches('\u{feff}');
    let Some(key) = key else { return Ok(content.trim_end_matches(['\r', '\n']).to_owned()) };
    let line = content.lines().filter_map(|line| line.split_once('=')).rfind(|(name, _)| name.trim() == key);
    line.map(|(_, value)| value.trim_start().to_owned()).ok_or_else(|| format!("{path} has no line {key}=…"))
}
