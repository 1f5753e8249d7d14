//! `publication.name`.

use super::given::normalize;
use super::keywords::AutocreateMode;
use super::reader::OptionReader;
use crate::error::Result;

const MAX_NAMES: usize = 100;

pub struct Publications {
    pub names: Vec<String>,
    /// Whether a missing one counts as `FOR ALL TABLES`, which is what Debezium would create.
    pub missing_takes_all: bool,
    /// Whether the name is Debezium's default, which nobody gave, so that its absence is no mistake.
    pub is_implied: bool,
}

impl Publications {
    /// The publication that Debezium reads with `plugin.name=pgoutput` unless it is told another.
    pub const DEBEZIUM_DEFAULT: &str = "dbz_publication";

    /// Reads the publications' names. `None` where publications have no say.
    pub(super) fn read(reader: &OptionReader) -> Result<Option<Self>> {
        let list = reader.value("publication.name");
        let names = Self::parse_names(list.text).ok_or_else(|| {
            list.invalid(format!(
                "List up to {MAX_NAMES} names as SQL spells them, such as orders,\"Big Orders\"."
            ))
        })?;
        let mode: AutocreateMode = reader.keyword("publication.autocreate.mode")?;
        // Under `filtered` Debezium rewrites the publication to fit the lists, so they alone decide.
        if mode == AutocreateMode::Filtered {
            return Ok(None);
        }
        let is_implied = reader.given("publication.name").is_none()
            && reader.given("connector.class").is_some()
            && reader.given("plugin.name").is_some_and(|plugin| normalize(plugin.text) == "pgoutput");
        let names = if is_implied { vec![Self::DEBEZIUM_DEFAULT.into()] } else { names };
        let missing_takes_all = is_implied || mode == AutocreateMode::AllTables;
        Ok((!names.is_empty()).then_some(Self { names, missing_takes_all, is_implied }))
    }

    /// Reads the value of `publication.name`. `None` if it is not valid.
    pub fn parse_names(list: &str) -> Option<Vec<String>> {
        identifiers(list).filter(|names| names.len() <= MAX_NAMES)
    }
}

/// Splits a list of SQL identifiers. `None` for an unclosed quote.
fn identifiers(list: &str) -> Option<Vec<String>> {
    let (mut names, mut name, mut quoted) = (Vec::new(), String::new(), false);
    let mut characters = list.chars().chain([',']).peekable();
    while let Some(c) = characters.next() {
        match c {
            '"' if quoted && characters.next_if_eq(&'"').is_some() => name.push(c),
            '"' => quoted = !quoted,
            _ if quoted => name.push(c),
            ',' => names.extend(Some(std::mem::take(&mut name)).filter(|name| !name.is_empty())),
            _ if c.is_whitespace()
                && (name.is_empty()
                    || characters.peek().is_some_and(|next| *next == ',' || next.is_whitespace())) => {}
            _ => name.push(c.to_ascii_lowercase()),
        }
    }
    (!quoted).then_some(names)
}
