//! Secrets kept outside the configuration, in Kafka Connect's spelling: `${env:NAME}`, `${file:PATH:KEY}` and
//! `${dir:PATH:FILE}`.

use std::collections::HashMap;
use std::io::Read;
use std::{env, fs, io};

use super::file::Entry;
use super::{MAX_BYTES, properties};
use crate::error::Error;

/// Each provider's class, and the name under which [`expand`] knows it.
const CLASSES: [(&str, &str); 4] = [
    ("org.apache.kafka.common.config.provider.EnvVarConfigProvider", "env"),
    ("io.strimzi.kafka.EnvVarConfigProvider", "env"),
    ("org.apache.kafka.common.config.provider.FileConfigProvider", "file"),
    ("org.apache.kafka.common.config.provider.DirectoryConfigProvider", "dir"),
];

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

/// The providers that a file's references can name, each with its name for [`expand`] if the relay has it.
pub struct Providers(HashMap<String, Option<&'static str>>);

impl Providers {
    /// Gives the usual ones, and those that `config.providers.NAME.class` declares.
    pub(super) fn declared(entries: &[Entry]) -> Self {
        let usual = [("env", "env"), ("file", "file"), ("dir", "dir"), ("directory", "dir")];
        let declared = entries.iter().filter_map(|entry| {
            let alias = entry.key.split_once("config.providers.")?.1.strip_suffix(".class")?;
            let known = CLASSES.iter().find(|(class, _)| *class == entry.text().trim());
            Some((alias.to_owned(), known.map(|(_, name)| *name)))
        });
        Self(usual.map(|(alias, name)| (alias.to_owned(), Some(name))).into_iter().chain(declared).collect())
    }

    /// Whether `${NAME:…}` means a provider even where it could be a variable with a default.
    pub(super) fn is_provider(&self, name: &str) -> bool {
        const STORES: [&str; 7] =
            ["secrets", "secret", "secretsmanager", "vault", "keyvault", "ssm", "configmaps"];
        self.0.contains_key(name) || STORES.contains(&name)
    }

    /// Gives the text with each provider under its name for [`expand`]. Fails for one that the relay lacks.
    pub(super) fn without_aliases(&self, text: &str) -> Result<String, Error> {
        replace_references(text, |reference| {
            let is_name = |name: &str| {
                name.starts_with(|c: char| c.is_ascii_alphabetic())
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
            };
            let Some((alias, place)) = reference.split_once(':').filter(|(alias, _)| is_name(alias)) else {
                return Ok(None);
            };
            match self.0.get(alias).copied().flatten() {
                Some(name) => Ok(Some(format!("${{{name}:{place}}}"))),
                None if is_shell_name(alias) && place.starts_with('-') => Ok(None),
                None => Err(Error::fatal(format!("the relay has no config provider \"{alias}\"")).hint(
                    "Use ${env:NAME}, ${file:PATH:KEY} or ${dir:PATH:FILE}. If the name stands for one of these, \
                     add the worker's config.providers settings.",
                )),
            }
        })
    }
}

/// Replaces the references in `text`. Any other `${…}` stays, for the plugin's `${routedByValue}` and the like.
pub fn expand(text: &str, provider: &dyn ConfigProvider) -> Result<String, String> {
    replace_references(text, |reference| look_up(reference, provider))
}

/// Whether [`expand`] reads a file for this text, which may then give another value later.
pub fn reads_file(text: &str) -> bool {
    text.contains("${file:") || text.contains("${dir:")
}

/// Replaces each `${…}` for whose inside `replace` has a text.
fn replace_references<E>(
    text: &str,
    replace: impl Fn(&str) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        expanded.push_str(before);
        expanded.push_str(&replace(reference)?.unwrap_or_else(|| format!("${{{reference}}}")));
        rest = after;
    }
    Ok(expanded + rest)
}

fn is_shell_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

fn look_up(reference: &str, provider: &dyn ConfigProvider) -> Result<Option<String>, String> {
    let variable =
        |name| provider.variable(name).ok_or_else(|| format!("the environment variable {name} is not set"));
    match reference.split_once(':') {
        Some(("env", name)) => variable(name.strip_prefix(':').unwrap_or(name)).map(Some),
        Some(("file", place)) => from_file(place, provider).map(Some),
        Some(("dir", place)) => from_folder(place, provider).map(Some),
        Some((name, default)) if is_shell_name(name) => Ok(default.strip_prefix('-').map(|default| {
            provider.variable(name).filter(|text| !text.is_empty()).unwrap_or(default.into())
        })),
        None if is_shell_name(reference) => variable(reference).map(Some),
        _ => Ok(None),
    }
}

fn read(path: &str, provider: &dyn ConfigProvider) -> Result<String, String> {
    provider.file(path).map_err(|cause| format!("cannot read {path}: {cause}"))
}

/// Reads a property of a file for `PATH:KEY`, and all of the file for `PATH` alone.
fn from_file(place: &str, provider: &dyn ConfigProvider) -> Result<String, String> {
    let (path, key) = place.split_once(':').map_or((place, None), |(path, key)| (path, Some(key)));
    let content = read(path, provider)?;
    let content = content.trim_start_matches('\u{feff}');
    let Some(key) = key else { return Ok(content.trim_end_matches(['\r', '\n']).to_owned()) };
    // For a file that is not quite Java's, as with a colon in a key.
    let plain_line = || {
        let line =
            content.lines().filter_map(|line| line.split_once('=')).rfind(|(name, _)| name.trim() == key);
        line.map(|(_, value)| value.trim_start().to_owned())
    };
    match properties::parse(content) {
        Ok(all) => {
            let found = all.into_iter().rfind(|property| property.key == key).map(|property| property.value);
            found.or_else(plain_line).ok_or_else(|| format!("{path} has no line {key}=…"))
        }
        Err(line) => plain_line().ok_or_else(|| format!("line {line} of {path} has a malformed \\u escape")),
    }
}

/// Reads all of a folder's file for `PATH:FILE`, with any newline at its end, as Kafka does.
fn from_folder(place: &str, provider: &dyn ConfigProvider) -> Result<String, String> {
    match place.split_once(':') {
        Some((folder, file)) if !folder.is_empty() && !file.contains('/') => {
            read(&format!("{folder}/{file}"), provider)
        }
        _ => Err("write ${dir:PATH:FILE}, with a folder and the name of a file in it".into()),
    }
}
