//! The masks and exclusions that spell out their table, and so can be seen to have lost their column.
//!
//! A pattern such as `.*\.ssn` is not among them: most tables are not meant to have that column.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lists::Filter;
use super::pattern::Pattern;
use super::settings::Settings;
use crate::error::{Code, Error, Result};
use crate::model::TableName;

/// One column of a rule, as it was typed.
pub struct NamedColumn {
    pub table: TableName,
    /// A name, or the rest of the pattern.
    column: String,
    /// Where `column` is no plain name.
    pattern: Option<Pattern>,
    option: Arc<str>,
}

/// The keys are in lower case, since patterns ignore case.
#[derive(Default)]
pub struct NamedColumns {
    all: Vec<NamedColumn>,
    /// The rules that do not spell out their table.
    pub unnamed: Vec<Pattern>,
    by_table: FxHashMap<String, Vec<usize>>,
    by_column: FxHashMap<String, Vec<usize>>,
}

/// The name at the start of a pattern, and what follows it.
fn literal(pattern: &str) -> (String, &str) {
    let (mut name, mut rest) = (String::new(), pattern);
    loop {
        let mut characters = rest.chars();
        match (characters.next(), characters.clone().next()) {
            (Some('\\'), Some(c)) if c != '.' && !c.is_alphanumeric() => name.extend(characters.next()),
            (Some(c), _) if !r"\.^$|?*+()[]{}".contains(c) => name.push(c),
            _ => return (name, rest),
        }
        rest = characters.as_str();
    }
}

/// A name that a dot follows, and what comes after the dot.
fn qualifier(pattern: &str) -> Option<(String, &str)> {
    let (name, rest) = literal(pattern);
    let rest = [".", "\\.", "[.]"].into_iter().find_map(|dot| rest.strip_prefix(dot))?;
    (!name.is_empty() && !rest.starts_with(['*', '+', '?', '{'])).then_some((name, rest))
}

/// The names in `name` or `(one|other)`.
fn alternatives(pattern: &str) -> Option<Vec<String>> {
    let whole = |part| Some(literal(part)).filter(|(_, rest)| rest.is_empty()).map(|(name, _)| name);
    match pattern.strip_prefix('(').and_then(|inner| inner.strip_suffix(')')) {
        Some(inner) => inner.trim_start_matches("?:").split('|').map(whole).collect(),
        None => whole(pattern).map(|name| vec![name]),
    }
}

impl NamedColumn {
    fn parse(pattern: &Pattern) -> Option<Vec<Self>> {
        let (schema, rest) = qualifier(pattern.text.trim_start_matches('^').trim_end_matches('$'))?;
        let (table, rest) = qualifier(rest)?;
        let named = |column, kept: Option<&Pattern>| Self {
            table: TableName { schema: schema.clone(), table: table.clone() },
            column,
            pattern: kept.cloned(),
            option: Arc::clone(&pattern.option),
        };
        Some(match alternatives(rest) {
            Some(names) => names.into_iter().map(|name| named(name, None)).collect(),
            None => vec![named(rest.to_owned(), Some(pattern))],
        })
    }

    fn name(&self) -> String {
        format!("{}.{}", self.table, self.column)
    }

    /// Whether it matches one of `names`, which are in lower case.
    fn is_among(&self, names: &FxHashSet<String>) -> Result<bool> {
        match &self.pattern {
            Some(pattern) => names.iter().try_fold(false, |found, name| Ok(found || pattern.matches(name)?)),
            None => Ok(names.contains(&self.name().to_lowercase())),
        }
    }

    fn unmatched(&self, cause: String) -> Error {
        Error::new(
            Code::NotInRequiredState,
            format!("\"{}\" in option \"{}\" matches no column: {cause}", self.name(), self.option),
            "After a rename the values are sent in clear: name the new column too. A feed follows renames by itself. \
             column.rules.unmatched chooses between a warning and an error that consumes nothing.",
        )
    }

    /// Makes the error for a rule whose table is gone, while `heir` sends a column of that name.
    pub fn lost_its_table(&self, heir: &TableName) -> Error {
        self.unmatched(format!("there is no such table, and table {heir} has a column of that name"))
    }
}

impl NamedColumns {
    pub fn of(settings: &Settings) -> Self {
        let excluded = if let Filter::Exclude(patterns) = &settings.columns { patterns.list() } else { &[] };
        let patterns = settings.masks.columns.list().iter().chain(excluded);
        let mut rules = Self::default();
        for pattern in patterns {
            match NamedColumn::parse(pattern) {
                Some(named) => rules.all.extend(named),
                None => rules.unnamed.push(pattern.clone()),
            }
        }
        for (index, named) in rules.all.iter().enumerate() {
            rules.by_table.entry(named.table.to_string().to_lowercase()).or_default().push(index);
            if named.pattern.is_none() && !settings.former_names.contains(&named.name().to_lowercase()) {
                rules.by_column.entry(named.column.to_lowercase()).or_default().push(index);
            }
        }
        rules
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// An error for each rule of `table` that none of `names` satisfies: its columns' qualified names, former ones too.
    pub fn unmatched(&self, table: &TableName, names: impl Iterator<Item = String>) -> Result<Vec<Error>> {
        let Some(rules) = self.by_table.get(&table.to_string().to_lowercase()) else { return Ok(Vec::new()) };
        let (names, mut errors) = (names.map(|name| name.to_lowercase()).collect(), Vec::new());
        for named in rules.iter().map(|&index| &self.all[index]) {
            if !named.is_among(&names)? {
                errors.push(named.unmatched(format!("table {table} has none of that name")));
            }
        }
        Ok(errors)
    }

    /// The tables in which a rule would hide such a column, by its name or by a pattern.
    pub fn tables_hiding(&self, column: &str) -> Result<Vec<&TableName>> {
        let mut tables: Vec<_> = self.naming(column).map(|named| &named.table).collect();
        for NamedColumn { table, pattern, .. } in &self.all {
            if let Some(pattern) = pattern
                && pattern.matches(&format!("{table}.{column}"))?
            {
                tables.push(table);
            }
        }
        Ok(tables)
    }

    /// The rules that name such a column in any table, apart from those that a feed follows.
    pub fn naming(&self, column: &str) -> impl Iterator<Item = &NamedColumn> {
        self.by_column.get(&column.to_lowercase()).into_iter().flatten().map(|&index| &self.all[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Given;

    fn unmatched(list: &str, columns: &[&str]) -> usize {
        let given = Given::from_pairs([("column.exclude.list", Some(list))], false).unwrap();
        let rules = NamedColumns::of(&Settings::resolve(&given, "slot").unwrap());
        let table = TableName { schema: "public".into(), table: "Péople$".into() };
        rules.unmatched(&table, columns.iter().map(|column| format!("{table}.{column}"))).unwrap().len()
    }

    #[test]
    fn a_rule_that_spells_out_its_table_needs_its_columns() {
        assert_eq!(unmatched(r"public.péople\$.ssn, public.other.x", &["SSN"]), 0);
        assert_eq!(unmatched(r"^public\.Péople\$\.ssn$", &["tax_id"]), 1);
        assert_eq!(unmatched(r"public.péople\$.(?:a|b|c)", &["b"]), 2);
        assert_eq!(unmatched(r"public.péople\$.secret_.*", &["secret_a"]), 0);
        assert_eq!(unmatched(r"public.péople\$.secret_.*", &["a"]), 1);
    }

    #[test]
    fn a_rule_for_many_tables_needs_none() {
        assert_eq!(
            unmatched(r".*\.ssn, public\..*\.ssn, public.péople\$.*\.ssn, public.p\w+.ssn", &["a"]),
            0
        );
    }
}
