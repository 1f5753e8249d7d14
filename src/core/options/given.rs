//! Options as they were given: pairs from a client, or a JSON object.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::{MAX_OPTION_BYTES, syntax};
use crate::error::{Code, Error, Result};
use crate::json::members;

/// Replication clients' option names are cut to this length without a word.
const CLIENT_NAME_BYTES: usize = 63;
const BEFORE_SALT: &str = ".with.salt.";
/// A Kafka Connect document has these beside `config`.
pub const DOCUMENT_FIELDS: [&str; 4] = ["name", "tasks", "type", "initial_state"];

/// Puts a word in lower case, with `.` for `-` and `_`, which is how names and keywords are compared.
pub fn normalize(word: &str) -> String {
    word.trim().chars().map(|c| if c == '-' || c == '_' { '.' } else { c.to_ascii_lowercase() }).collect()
}

/// A normalized name, except that a salt stays as it is.
fn canonical(name: &str) -> String {
    let normal = normalize(name);
    match salt_start(&normal) {
        Some(at) => format!("{}{}", &normal[..at], &name.trim()[at..]),
        None => normal,
    }
}

pub(super) fn salt_start(name: &str) -> Option<usize> {
    name.find(BEFORE_SALT).map(|at| at + BEFORE_SALT.len())
}

/// A name as a message may show it: without its salt, and not endless.
pub(super) fn shown(name: &str) -> String {
    let end = salt_start(&normalize(name)).unwrap_or(name.floor_char_boundary(200));
    let name = name.trim();
    if end < name.len() { format!("{}…", &name[..name.floor_char_boundary(end)]) } else { name.to_owned() }
}

#[derive(Clone)]
pub(super) struct GivenOption {
    pub spelling: String,
    pub value: String,
}

/// Options' names and values, not yet checked. It is not `Debug`: it may hold salts and passwords.
#[derive(Clone, Default)]
pub struct Given {
    pub(super) entries: BTreeMap<String, GivenOption>,
    /// Given as JSON's null, which undoes a stored option.
    pub(super) unset: BTreeSet<String>,
    /// What became of the options that were given under former names.
    pub(super) notices: Vec<String>,
    bytes: usize,
}

impl Given {
    /// An option without a value is true. `names_may_be_cut` holds for the replication protocol.
    pub fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
        names_may_be_cut: bool,
    ) -> Result<Self> {
        let mut given = Self::default();
        let mut has_config = false;
        for (name, value) in pairs.into_iter().filter(|(name, _)| !syntax::is_comment(name)) {
            // The cut falls between characters, so it can leave up to three bytes fewer.
            let at_limit =
                name.len() == CLIENT_NAME_BYTES || (name.len() + 3 >= CLIENT_NAME_BYTES && !name.is_ascii());
            if names_may_be_cut && at_limit {
                return Err(Error::option(
                    format!("option \"{}\" may have been cut at {CLIENT_NAME_BYTES} bytes", shown(name)),
                    "Pass long names inside the option \"config\", as a JSON object.",
                ));
            }
            let value = value.unwrap_or("true");
            if normalize(name) != "config" {
                given.add(name, value)?;
            } else if std::mem::replace(&mut has_config, true) {
                return Err(repeated("config", name));
            } else {
                given.add_json(value)?;
            }
        }
        given.rename_older();
        Ok(given)
    }

    /// Reads a JSON object of options, or a Kafka Connect document around one.
    pub fn from_json(text: &str) -> Result<Self> {
        let mut given = Self::default();
        given.add_json(text)?;
        given.rename_older();
        Ok(given)
    }

    /// Adds the `stored` options that these do not override. An include list also overrides its exclude
    /// list, and the other way round.
    pub fn over(mut self, stored: Self) -> Self {
        let overridden = |name: &str| {
            [
                name.to_owned(),
                name.replace(".include.list", ".exclude.list"),
                name.replace(".exclude.list", ".include.list"),
            ]
            .iter()
            .any(|name| self.entries.contains_key(name))
        };
        let kept: Vec<_> = stored
            .entries
            .into_iter()
            .filter(|(name, _)| !overridden(name) && !self.unset.contains(name))
            .collect();
        self.entries.extend(kept);
        self.notices.extend(stored.notices);
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.entries.get(name).map(|entry| entry.value.as_str())
    }

    /// The names as they are compared, in order, with their values.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry.value.as_str()))
    }

    fn add(&mut self, name: &str, value: &str) -> Result<()> {
        self.bytes += name.len() + value.len();
        check_size(self.bytes)?;
        let entry = GivenOption { spelling: name.to_owned(), value: value.to_owned() };
        self.entries
            .insert(canonical(name), entry)
            .map_or(Ok(()), |first| Err(repeated(&first.spelling, name)))
    }

    fn add_json(&mut self, text: &str) -> Result<()> {
        check_size(text.len())?;
        let top = object(text.trim_start_matches('\u{feff}'))?;
        for (name, value) in syntax::unwrap_document(top, |config| object(config.get()))? {
            if syntax::is_comment(&name) {
                continue;
            }
            if value.get() == "null" {
                self.unset.insert(canonical(&name));
            } else {
                self.add(&name, &value_text(&name, value)?)?;
            }
        }
        Ok(())
    }
}

fn object(text: &str) -> Result<Vec<(String, &RawValue)>> {
    members(text).map_err(|error| {
        // serde quotes what it found in place of an object, which could be a secret.
        let cause =
            if error.is_data() { "it is another kind of value".to_owned() } else { error.to_string() };
        Error::option(
            format!("option \"config\" is not a JSON object: {cause}"),
            "Write it like {\"before.image\": \"full\"}.",
        )
    })
}

fn repeated(first: &str, second: &str) -> Error {
    let again = if first == second { String::new() } else { format!(", also as \"{}\"", shown(second)) };
    Error::option(
        format!("option \"{}\" is given more than once{again}", shown(first)),
        "Give it once. Letter case, \"-\", \"_\" and \".\" make no difference to a name.",
    )
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_OPTION_BYTES {
        return Ok(());
    }
    Err(Error::new(
        Code::LimitExceeded,
        format!("the options are longer than the limit of {MAX_OPTION_BYTES} bytes"),
        "Use patterns in place of long lists of names.",
    ))
}

/// A string, number or boolean as its text, and a list of strings joined with commas.
fn value_text(name: &str, value: &RawValue) -> Result<String> {
    syntax::value_text(value.get()).ok_or_else(|| {
        Error::option(
            format!("option \"{}\" has a JSON value that is no option value", shown(name)),
            "Give a string, a number, a boolean or a list of strings.",
        )
    })
}
