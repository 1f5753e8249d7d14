//! The names under which a feed's masks and exclusions first met their columns.
//!
//! A rule is a pattern over `schema.table.column`. Before a rename, the feed notes each name that a rule matches
//! together with the column's number. From then on the column answers to that name too, and so does any column that
//! replaces it under its new name.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::given::{Given, GivenOption};
use super::lists::Filter;
use super::pattern::literal;
use super::reader::OptionReader;
use super::settings::Settings;
use crate::error::Result;
use crate::host::Cancel;
use crate::model::ColumnHistory;

const STRICT_LIST: &str = "column.strict.list";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerName {
    pub relation: u32,
    /// 0 for a name of the table itself.
    pub column_number: i16,
    pub name: String,
    /// Whether the column had a type that any mask can hide.
    pub is_text: bool,
    /// The name that a rename gave it, and the rename's place in the WAL.
    pub later_name: Option<String>,
    pub renamed_at_lsn: Option<i64>,
}

/// Empty for a slot that is no feed. It grows while a session meets renames.
#[derive(Clone, Default)]
pub struct FormerNames {
    by_table: RefCell<FxHashMap<u32, FxHashMap<i16, ColumnHistory>>>,
    in_lower_case: RefCell<FxHashSet<String>>,
    /// The names under which a column has had a type that any mask can hide.
    of_text: RefCell<FxHashSet<String>>,
    /// For each later name, the former ones with the places of their renames.
    by_later_name: RefCell<FxHashMap<String, Vec<(u64, String)>>>,
    /// How far the session has read. `None` is the present.
    position: Cell<Option<u64>>,
}

impl FormerNames {
    /// The names of tables are for `check()` alone.
    pub fn add(&self, former: FormerName) {
        let FormerName { relation, column_number, name, is_text, later_name, renamed_at_lsn } = former;
        if column_number == 0 {
            return;
        }
        self.in_lower_case.borrow_mut().insert(name.to_lowercase());
        self.of_text.borrow_mut().extend(is_text.then(|| name.clone()));
        if let Some((later, lsn)) = later_name.zip(renamed_at_lsn) {
            self.by_later_name.borrow_mut().entry(later).or_default().push((lsn as u64, name.clone()));
        }
        let mut by_table = self.by_table.borrow_mut();
        let history = by_table.entry(relation).or_default().entry(column_number).or_default();
        history.was_text |= is_text;
        if !history.names.contains(&name) {
            history.names.push(name);
        }
    }

    /// Sets the place in the WAL of the change at hand. Before a rename, its new name may have been another column's.
    #[inline]
    pub fn reach(&self, lsn: u64) {
        self.position.set(Some(lsn));
    }

    /// The former names of the columns that have been renamed to one of these.
    pub fn behind(&self, names: &[String]) -> Vec<String> {
        let (by_later_name, position) =
            (self.by_later_name.borrow(), self.position.get().unwrap_or(u64::MAX));
        let renames = names.iter().filter_map(|name| by_later_name.get(name)).flatten();
        renames.filter(|(lsn, _)| *lsn <= position).map(|(_, name)| name.clone()).collect()
    }

    /// Whether any column of one of these names has had a type that any mask can hide.
    pub fn was_text(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.of_text.borrow().contains(name))
    }

    pub fn is_empty(&self) -> bool {
        self.by_table.borrow().is_empty()
    }

    pub fn has_table(&self, table: u32) -> bool {
        self.by_table.borrow().contains_key(&table)
    }

    pub fn history(&self, table: u32, column_number: i16) -> Option<ColumnHistory> {
        self.by_table.borrow().get(&table)?.get(&column_number).cloned()
    }

    /// The qualified names that a column has had.
    pub fn of(&self, table: u32, column_number: i16) -> Vec<String> {
        self.history(table, column_number).unwrap_or_default().names
    }

    /// Whether any column has had this name, which must be in lower case.
    pub(super) fn contains(&self, name: &str) -> bool {
        self.in_lower_case.borrow().contains(name)
    }
}

impl FromIterator<FormerName> for FormerNames {
    fn from_iter<I: IntoIterator<Item = FormerName>>(names: I) -> Self {
        let all = Self::default();
        names.into_iter().for_each(|name| all.add(name));
        all
    }
}

impl Settings {
    /// Whether `column.exclude.list` names a column by any of its qualified names.
    pub fn excludes(&self, names: &[String], cancel: impl Cancel) -> Result<bool> {
        match &self.columns {
            Filter::Exclude(patterns) => Ok(patterns.matches_any(names, cancel)?
                || patterns.matches_any(&self.former_names.behind(names), cancel)?),
            Filter::Include(_) => Ok(false),
        }
    }

    /// Whether an exclusion, a mask, a hash or a truncation does.
    pub fn hides(&self, names: &[String], cancel: impl Cancel) -> Result<bool> {
        let is_masked = |names| self.masks.columns.matches_any(names, cancel);
        Ok(self.excludes(names, cancel)? || is_masked(names)? || is_masked(&self.former_names.behind(names))?)
    }

    pub fn has_column_rules(&self) -> bool {
        !self.masks.columns.is_empty() || matches!(&self.columns, Filter::Exclude(list) if !list.is_empty())
    }
}

impl Given {
    /// Adds to each mask and exclusion the present names of the columns that it matches by a former one. A dump needs
    /// this, since a restore numbers columns anew. Each pair is a former name and the present one.
    pub fn with_present_names(mut self, renamed: &[(String, String)], cancel: impl Cancel) -> Result<Self> {
        let is_rule = |name: &&String| {
            ["column.exclude.list", STRICT_LIST, "column.mask.", "column.truncate."]
                .iter()
                .any(|start| name.starts_with(start))
        };
        let mut additions = BTreeSet::new();
        let reader = OptionReader::new(&self);
        for option in self.entries.keys().filter(is_rule) {
            let patterns = reader.patterns(&reader.or(option, ""))?;
            for (former, present) in renamed {
                if patterns.matches(former, cancel)? && !patterns.matches(present, cancel)? {
                    additions.insert((option.clone(), literal(present)));
                }
            }
        }
        additions.into_iter().for_each(|(option, pattern)| self.add_pattern(option, &pattern));
        Ok(self)
    }

    /// Adds to `column.strict.list` those of the `retyped` columns that have a mask. A dump needs this, since a
    /// restored feed never sees that they were text.
    pub fn with_strict_columns(mut self, retyped: &[String], cancel: impl Cancel) -> Result<Self> {
        if retyped.is_empty() {
            return Ok(self);
        }
        let reader = OptionReader::new(&self);
        let (masks, listed) = (super::masks::read(&reader), reader.patterns(&reader.or(STRICT_LIST, ""))?);
        for name in retyped {
            if masks.columns.matches(name, cancel)? && !listed.matches(name, cancel)? {
                self.add_pattern(STRICT_LIST.into(), &literal(name));
            }
        }
        Ok(self)
    }

    fn add_pattern(&mut self, option: String, pattern: &str) {
        let first = GivenOption { spelling: option.clone(), value: pattern.into() };
        self.entries.entry(option).and_modify(|entry| entry.value.extend([",", pattern])).or_insert(first);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::host::NoCancel;

    #[test]
    fn a_present_name_keeps_the_white_space_at_its_ends() {
        for present in [" s.t.a", "s.t.a b  ", "s.t.a\n", "\u{a0}s.t.a\u{a0}", "s.t.\\ "] {
            let given = Given::from_json(r#"{"column.exclude.list": "s.t.x"}"#).unwrap();
            let given = given.with_present_names(&[("s.t.x".into(), present.into())], NoCancel).unwrap();
            assert!(
                Settings::resolve(&given, "slot").unwrap().excludes(&[present.into()], NoCancel).unwrap()
            );
        }
    }

    #[test]
    fn each_rule_gains_the_present_names_of_its_own_columns() {
        let options = json!({
            "column.exclude.list": "public.t.a",
            "column.mask.hash.SHA-256.with.salt.Pepper": "public.t.b.*",
            "table.exclude.list": "public.t.*",
        });
        let renamed =
            [("public.t.a", "x.y.$ (a,b)"), ("public.t.b", "public.t.b2"), ("public.t.bb", "public.u.c")]
                .map(|(former, present)| (former.to_owned(), present.to_owned()));
        let given =
            Given::from_json(&options.to_string()).unwrap().with_present_names(&renamed, NoCancel).unwrap();
        let stored = given.to_stored();
        assert_eq!(stored["column.mask.hash.SHA-256.with.salt.Pepper"], r"public.t.b.*,public\.u\.c");
        assert_eq!(stored["table.exclude.list"], "public.t.*");
        assert!(
            Settings::resolve(&given, "slot").unwrap().excludes(&["x.y.$ (a,b)".into()], NoCancel).unwrap()
        );
    }
}
