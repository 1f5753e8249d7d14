//! An image taken apart into its columns, and the erasing of their values.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::value::RawValue;

use super::Entry;
use super::entry::DIGEST;
use crate::json;
use crate::literal::ERASED;
use crate::options::DEFAULT_PLACEHOLDER;

/// Column values as JSON text.
#[derive(Clone, Default)]
pub struct Image(pub(super) BTreeMap<String, Box<RawValue>>);

impl Image {
    /// Takes an image apart. `None` unless it is a JSON object.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().map(Self)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(&self.0).unwrap_or_default()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn has_exactly(&self, names: &[String]) -> bool {
        self.0.len() == names.len() && names.iter().all(|name| self.0.contains_key(name))
    }

    /// A column's value as JSON text.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.get())
    }

    /// Whether this stands for a key that is too long to index.
    pub fn is_digest(&self) -> bool {
        self.0.contains_key(DIGEST)
    }

    /// Only these columns. `None` unless it has them all.
    pub fn only<'a>(&self, names: impl Iterator<Item = &'a str>) -> Option<Self> {
        names.map(|name| Some((name.to_owned(), self.0.get(name)?.clone()))).collect::<Option<_>>().map(Self)
    }

    /// Replaces each string for which `replace`, given the column's name and the string, has another.
    pub fn with_strings(mut self, replace: impl Fn(&str, &str) -> Option<String>) -> Self {
        for (name, value) in &mut self.0 {
            let new = serde_json::from_str::<String>(value.get()).ok().and_then(|old| replace(name, &old));
            if let Some(new) = new.and_then(|new| serde_json::value::to_raw_value(&new).ok()) {
                *value = new;
            }
        }
        self
    }

    /// Whether the values that both have are equal. `None` if there is none but markers and placeholders.
    pub fn agrees_with(&self, other: &Self) -> Option<bool> {
        let is_value =
            |text: &&str| ![ERASED, DEFAULT_PLACEHOLDER].iter().any(|marker| text.contains(marker));
        let equal = |name| Some(self.value(name).filter(is_value)? == other.value(name).filter(is_value)?);
        self.names().filter_map(equal).reduce(|all, one| all && one)
    }

    /// This image, with the other's values in place of its own.
    pub fn overlaid(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Goes through the columns in the order of [`Image::names`]. One that gets no name is left out.
    pub fn renamed(self, mut name: impl FnMut(&str) -> Option<String>) -> Self {
        Self(self.0.into_iter().filter_map(|(old, value)| Some((name(&old)?, value))).collect())
    }

    pub fn without(mut self, names: &BTreeSet<String>) -> Self {
        self.0.retain(|name, _| !names.contains(name));
        self
    }

    /// Whether both have the same values beside the key, and there are any.
    pub fn differs_only_in(&self, other: &Self, key: &Self) -> bool {
        let rest =
            |image: &Self| image.clone().renamed(|name| (!key.0.contains_key(name)).then(|| name.into()));
        !rest(self).0.is_empty() && rest(self).text() == rest(other).text()
    }

    pub(super) fn erased_names(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(_, value)| value.get().trim_matches('"') == ERASED).map(|(name, _)| name)
    }
}

/// An image with the marker in place of these columns' values, or of all. Those of the entry's key stay.
pub fn erase_values(image: &str, key: Option<&str>, columns: Option<&BTreeSet<String>>) -> String {
    let marker = serde_json::value::to_raw_value(ERASED).unwrap_or_default();
    let Some(mut image) = Image::parse(image) else { return marker.get().to_owned() };
    let key = key.and_then(Image::parse).unwrap_or_default();
    for (name, value) in &mut image.0 {
        if columns.is_none_or(|columns| columns.contains(name)) && !key.0.contains_key(name) {
            value.clone_from(&marker);
        }
    }
    image.text()
}

/// The record that `entry` was parsed from, with [`erase_values`] done on its images.
pub fn erase_in_record(record: &[u8], entry: &Entry, columns: Option<&BTreeSet<String>>) -> Vec<u8> {
    let mut images: Vec<_> = [entry.before, entry.after].into_iter().flatten().collect();
    images.sort_by_key(|image| image.as_ptr());
    let (mut erased, mut done) = (Vec::new(), 0);
    for image in images {
        let start = image.as_ptr().addr() - record.as_ptr().addr();
        erased.extend_from_slice(&record[done..start]);
        json::escape_non_ascii(&mut erased, erase_values(image, entry.key, columns).as_bytes());
        done = start + image.len();
    }
    erased.extend_from_slice(&record[done..]);
    erased
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_key_and_its_other_values() {
        let record = br#"{"topic":"1","key":{"id":2},"value":{"before":{"id":1,"a":"x","b":1.50},
            "after":{"id":2,"a":"y"},"op":"u","source":{"txId":7,"lsn":8,"commit_lsn":9,"ordinal":2,"ts_us":5}}}"#;
        let entry = Entry::parse(record).unwrap();
        let erased = erase_in_record(record, &entry, Some(&["a".into(), "id".into()].into()));
        let entry = Entry::parse(&erased).unwrap();
        assert_eq!(entry.before.unwrap(), format!(r#"{{"a":"{ERASED}","b":1.50,"id":1}}"#));
        assert_eq!(entry.after.unwrap(), format!(r#"{{"a":"{ERASED}","id":2}}"#));
        assert_eq!(entry.old_key.unwrap(), r#"{"id":1}"#);
    }
}
