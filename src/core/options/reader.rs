//! Typed access to the given options, which remembers what was read so that the rest can be refused.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeSet;

use super::budget::PatternBudget;
use super::given::{Given, GivenOption, normalize, shown};
use super::keywords::{Keyword, Preset};
use super::lists::{Filter, Patterns};
use super::pattern::{Pattern, split_list};
use super::syntax::{BOOLEANS, find_keyword, without_zero_fraction};
use super::table::{OPTIONS, OptionType};
use crate::error::{Error, Result};

/// No more refusals, and no more notices, than this are reported.
const MAX_REPORTED: usize = 100;

pub struct OptionReader<'a> {
    given: &'a Given,
    pub preset: Preset,
    pub schemas: bool,
    asked: RefCell<BTreeSet<String>>,
    budget: PatternBudget,
    /// While set, no option counts as given.
    defaults_only: Cell<bool>,
    /// The starts of the names that belong to something refused, each with its final dot.
    passed_over: RefCell<BTreeSet<String>>,
    refusals: RefCell<Vec<Error>>,
    notices: RefCell<Vec<String>>,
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
            defaults_only: Cell::new(false),
            passed_over: RefCell::default(),
            refusals: RefCell::default(),
            notices: RefCell::new(given.notices.clone()),
        }
    }

    pub fn given(&self, name: &str) -> Option<OptionValue<'a>> {
        self.asked.borrow_mut().insert(name.to_owned());
        let text = self.given.get(name).filter(|_| !self.defaults_only.get());
        text.map(|text| OptionValue { name: shown(name), text })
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
        let of_values = if self.has_cloud_events() { "value.converter.json" } else { "value.converter" };
        let spellings = [name.to_owned(), format!("{of_values}.{name}"), format!("key.converter.{name}")];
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
        let is_hidden = self.defaults_only.get();
        let names = self.given.entries.keys().filter(move |_| !is_hidden);
        names.filter_map(move |name| Some((name.as_str(), name.strip_prefix(prefix)?)))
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
        let [include, exclude] = ["include", "exclude"].map(|word| format!("{subject}.{word}.list"));
        let list = |name| self.lenient(|| self.patterns(&self.or(name, "")));
        match (list(&include)?, list(&exclude)?) {
            (included, excluded) if included.is_empty() => Ok(Filter::Exclude(excluded)),
            (included, excluded) if excluded.is_empty() => Ok(Filter::Include(included)),
            (included, _) => {
                self.refuse(contradiction(&include, &exclude, "Give only one of them."));
                Ok(Filter::Include(included))
            }
        }
    }

    /// Reads some options. If they are refused, it notes that and gives their defaults, so that the rest get checked too.
    pub fn lenient<T>(&self, read: impl Fn() -> Result<T>) -> Result<T> {
        read().or_else(|error| {
            self.refuse(error);
            let before = self.defaults_only.replace(true);
            let defaults = read();
            self.defaults_only.set(before);
            defaults
        })
    }

    pub fn keyword<K: Keyword>(&self, name: &str) -> Result<K> {
        self.lenient(|| self.value(name).keyword())
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.lenient(|| self.value(name).boolean())
    }

    /// Notes a refusal for [`OptionReader::finish`].
    pub fn refuse(&self, error: Error) {
        let is_new = !self.refusals.borrow().iter().any(|noted| noted.message == error.message);
        if is_new && !self.has_enough_refusals() {
            self.refusals.borrow_mut().push(error);
        }
    }

    pub(super) fn has_enough_refusals(&self) -> bool {
        self.refusals.borrow().len() >= MAX_REPORTED
    }

    /// Keeps the options that start with `prefix` from being called unknown, once their owner is refused.
    pub fn pass_over(&self, prefix: String) {
        self.passed_over.borrow_mut().insert(prefix);
    }

    pub fn notice(&self, notice: String) {
        let mut notices = self.notices.borrow_mut();
        if notices.len() < MAX_REPORTED && !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    pub(super) fn asked(&self) -> Ref<'_, BTreeSet<String>> {
        self.asked.borrow()
    }

    /// Lists the options that nothing has read or passed over.
    pub(super) fn unread(&self) -> Vec<(&'a String, &'a GivenOption)> {
        let (asked, passed_over) = (self.asked(), self.passed_over.borrow());
        let is_passed_over =
            |name: &str| name.match_indices('.').any(|(at, _)| passed_over.contains(&name[..=at]));
        self.given
            .entries
            .iter()
            .filter(|(name, _)| !asked.contains(*name) && !is_passed_over(name))
            .collect()
    }

    /// Gives the notices, or one error with all that is refused, which includes the options that nothing has read.
    pub fn finish(&self) -> Result<Vec<String>> {
        self.judge_unread();
        Error::of_all(self.refusals.take()).map_or_else(|| Ok(self.notices.take()), Err)
    }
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
        let number = without_zero_fraction(self.trimmed()).parse().ok().filter(|number| *number <= most);
        number.ok_or_else(|| self.invalid(format!("Use a whole number from 0 to {most}.")))
    }

    /// Reads a size with PostgreSQL's units, which are powers of 1024.
    pub fn bytes(&self, least: usize, most: usize) -> Result<usize> {
        let text = without_zero_fraction(self.trimmed()).to_ascii_lowercase();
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
