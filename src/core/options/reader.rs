//! Typed access to the given options, which remembers what was read so that the rest can be refused.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::budget::PatternBudget;
use super::connector;
use super::given::{Given, normalize, shown};
use super::keywords::{Keyword, Preset};
use super::lists::{Filter, Patterns};
use super::pattern::{Pattern, split_list};
use super::syntax::{BOOLEANS, find_keyword};
use super::table::{OPTIONS, OptionType};
use crate::error::{Error, Result};

pub struct OptionReader<'a> {
    given: &'a Given,
    pub preset: Preset,
    pub schemas: bool,
    asked: RefCell<BTreeSet<String>>,
    budget: PatternBudget,
}

/// One option's value, given or default.
#[derive(Clone)]
pub struct OptionValue<'a> {
    pub name: String,
    pub text: &'a str,
}

impl<'a> OptionReader<'a> {
    pub fn new(given: &'a Given) -> Self {
        Self {
            given,
            preset: Preset::Readable,
            schemas: false,
            asked: RefCell::default(),
            budget: PatternBudget::default(),
        }
    }

    pub fn given(&self, name: &str) -> Option<OptionValue<'a>> {
        self.asked.borrow_mut().insert(name.to_owned());
        self.given.get(name).map(|text| OptionValue { name: shown(name), text })
    }

    pub fn or(&self, name: &str, default: &'a str) -> OptionValue<'a> {
        self.given(name).unwrap_or_else(|| OptionValue { name: name.to_owned(), text: default })
    }

    /// An option of the table, with the preset's default.
    pub fn value(&self, name: &str) -> OptionValue<'a> {
        let spec = OPTIONS.iter().find(|spec| spec.name == name);
        self.or(name, spec.map_or("", |spec| spec.default(self.preset, self.schemas)))
    }

    /// An option that Kafka Connect documents give to their converters.
    pub fn converter_value(&self, name: &str) -> Result<OptionValue<'a>> {
        let spellings = [name.to_owned(), format!("value.converter.{name}"), format!("key.converter.{name}")];
        let given: Vec<_> = spellings.iter().filter_map(|name| self.given(name)).collect();
        match given.iter().find(|other| normalize(other.text) != normalize(given[0].text)) {
            Some(other) => Err(contradiction(
                &given[0].name,
                &other.name,
                "Give them the same value, or only one of them.",
            )),
            None => Ok(given.into_iter().next().unwrap_or_else(|| self.value(name))),
        }
    }

    /// The given names that start with `prefix`, each with the rest of its name.
    pub fn names_after(&self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.given.entries.keys().filter_map(move |name| Some((name.as_str(), name.strip_prefix(prefix)?)))
    }

    pub fn pattern(&self, name: &str, text: &str, ignore_case: bool) -> Result<Pattern> {
        Pattern::new(&name.into(), text, ignore_case, &self.budget)
    }

    pub fn patterns(&self, value: &OptionValue) -> Result<Patterns> {
        self.each_pattern(value).collect()
    }

    pub fn each_pattern(&self, value: &OptionValue) -> impl Iterator<Item = Result<Pattern>> {
        let option = value.name.as_str().into();
        split_list(value.text).into_iter().map(move |text| Pattern::new(&option, text, true, &self.budget))
    }

    /// Reads `<subject>.include.list` or `<subject>.exclude.list`. An empty list counts as not given.
    pub fn filter(&self, subject: &str) -> Result<Filter> {
        let [include, exclude] =
            ["include", "exclude"].map(|word| self.or(&format!("{subject}.{word}.list"), ""));
        match (self.patterns(&include)?, self.patterns(&exclude)?) {
            (included, excluded) if included.is_empty() => Ok(Filter::Exclude(excluded)),
            (included, excluded) if excluded.is_empty() => Ok(Filter::Include(included)),
            _ => Err(contradiction(&include.name, &exclude.name, "Give only one of them.")),
        }
    }

    /// Refuses the first option that nothing has read.
    pub fn finish(&self) -> Result<()> {
        let asked = self.asked.borrow();
        for (name, entry) in self.given.entries.iter().filter(|(name, _)| !asked.contains(*name)) {
            if connector::accept(name, &entry.value)? {
                continue;
            }
            let known = OPTIONS.iter().map(|spec| spec.name).chain(asked.iter().map(String::as_str));
            let nearest = nearest(&shown(name), known).map(shown).unwrap_or_default();
            return Err(Error::option(
                format!("unknown option \"{}\"", shown(&entry.spelling)),
                format!("Did you mean \"{nearest}\"? The view wal2cdc.options lists them all."),
            ));
        }
        Ok(())
    }
}

fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |known: &str| {
        strsim::normalized_damerau_levenshtein(word, known) + strsim::sorensen_dice(word, known)
    };
    known.map(|known| (likeness(known), known)).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

pub fn contradiction(first: &str, second: &str, hint: &str) -> Error {
    Error::option(format!("options \"{first}\" and \"{second}\" contradict each other"), hint)
}

impl<'a> OptionValue<'a> {
    pub fn invalid(&self, hint: impl Into<String>) -> Error {
        let text = &self.text[..self.text.floor_char_boundary(200)];
        Error::option(format!("invalid value \"{}\" for option \"{}\"", text.escape_debug(), self.name), hint)
    }

    pub fn trimmed(&self) -> &'a str {
        self.text.trim()
    }

    /// PostgreSQL's spellings, which include any unambiguous start of a word.
    pub fn boolean(&self) -> Result<bool> {
        let text = self.trimmed().to_ascii_lowercase();
        let abbreviates = |meaning| {
            !text.is_empty()
                && BOOLEANS.iter().any(|&(word, value)| value == meaning && word.starts_with(&text))
        };
        match (abbreviates(true), abbreviates(false)) {
            (true, false) => Ok(true),
            (false, true) => Ok(false),
            // Some clients can only send an empty string for an option without a value.
            _ if text.is_empty() => Ok(true),
            _ => Err(self.invalid("Use true or false; on, off, yes, no, 1 and 0 work too.")),
        }
    }

    pub fn keyword<K: Keyword>(&self) -> Result<K> {
        let index = find_keyword(K::WORDS.iter().copied(), self.text);
        let choices = || OptionType::Keyword(K::WORDS).describe().replace(" |", ",");
        index.map(|index| K::VALUES[index]).ok_or_else(|| self.invalid(format!("Use one of: {}.", choices())))
    }

    pub fn integer(&self, most: usize) -> Result<usize> {
        let number = self.trimmed().parse().ok().filter(|number| *number <= most);
        number.ok_or_else(|| self.invalid(format!("Use a whole number from 0 to {most}.")))
    }

    /// Reads a size with PostgreSQL's units, which are powers of 1024.
    pub fn bytes(&self, least: usize, most: usize) -> Result<usize> {
        let text = self.trimmed().to_ascii_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let power = ["b", "kb", "mb", "gb"].iter().position(|known| unit.is_empty() || unit.trim() == *known);
        let bytes = digits
            .parse::<usize>()
            .ok()
            .zip(power)
            .and_then(|(count, power)| count.checked_mul(1 << (10 * power)));
        bytes.filter(|bytes| (least..=most).contains(bytes)).ok_or_else(|| {
            self.invalid(format!("Use a number of bytes from {least} to {most}, alone or with kB or MB."))
        })
    }

    /// A Java class's own name, without its package, normalized.
    pub fn class_name(&self) -> String {
        normalize(self.text.rsplit('.').next().unwrap_or_default())
    }

    pub fn list(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.text.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}
