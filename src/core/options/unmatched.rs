//! Patterns that name nothing in the database, which is how a typo in a filter or a mask shows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::given::salt_start;
use super::key_columns::KeyColumns;
use super::lists::{Filter, Patterns};
use super::masks::MaskRules;
use super::pattern::Pattern;
use super::settings::Settings;
use crate::error::Result;
use crate::host::Cancel;

/// A name within this many slips of the hand is taken to be the one that was meant.
const MAX_TYPOS: usize = 2;
/// Only the first findings get a suggestion, since each one reads all the names.
const MAX_SUGGESTIONS: usize = 100;
/// Each finding repeats its whole option, so a long list with many findings is not written out.
const MAX_MENDED_BYTES: usize = 4 << 20;

/// Everything in the database, qualified as patterns expect it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Names {
    pub schemas: Vec<String>,
    pub publications: Vec<String>,
    pub tables: Vec<String>,
    pub columns: Vec<String>,
    /// What a feed's captured tables were called before a rename, which is a finding of its own.
    pub former_tables: Vec<String>,
    /// What a feed's hidden columns were called before a rename. Their rules still hide them.
    pub former_columns: Vec<String>,
}

#[derive(Serialize)]
pub struct Unmatched {
    /// Without its salt.
    pub option: String,
    pub pattern: String,
    pub meant: Option<String>,
    /// Whether the pattern is a mask or an exclusion.
    pub hides: bool,
    /// The option with its patterns corrected, as `alter_feed` takes it. It hides all that it did before.
    pub mended: Option<Map<String, Value>>,
}

/// What a list does with the names in it, which decides how it may be mended.
#[derive(Clone, Copy)]
enum Effect<'a> {
    /// A pattern is corrected or removed.
    Selects,
    /// The same, but never on a guess, which could send a column that was left out on purpose.
    Reveals,
    /// A pattern stays, since unread changes or a later table may have its name. A guess is added, unless one of these
    /// patterns has it already: a second rule could take the place of a stronger one.
    Hides(&'a Patterns),
}

/// A pattern as a plain name.
fn as_typed(pattern: &str) -> String {
    pattern.replace(['\\', '"'], "").to_lowercase()
}

/// Whether the pattern is this very name, but for its qualification, quotes or escapes.
fn spells(pattern: &str, name: &str) -> bool {
    format!(".{}", name.to_lowercase()).ends_with(&format!(".{}", as_typed(pattern)))
}

/// The name that was probably meant.
fn nearest(pattern: &str, names: &[String]) -> Option<String> {
    let typed = as_typed(pattern);
    let unqualified = format!(".{typed}");
    let typos = |name: &str| match name.to_lowercase() {
        name if name.ends_with(&unqualified) => Some(0),
        name if name.len().abs_diff(typed.len()) > MAX_TYPOS => None,
        name => Some(strsim::osa_distance(&name, &typed)).filter(|typos| *typos <= MAX_TYPOS),
    };
    names.iter().filter_map(|name| Some((typos(name)?, name))).min().map(|(_, name)| name.clone())
}

impl Settings {
    pub fn unmatched(&self, names: &Names, cancel: impl Cancel) -> Result<Vec<Unmatched>> {
        let mut search = UnmatchedSearch { found: Vec::new(), cancel };
        search.filter(&self.schemas, Effect::Selects, &names.schemas, [&[], &[]])?;
        search.filter(&self.tables, Effect::Selects, &names.tables, [&names.former_tables, &[]])?;
        search.filter(&self.columns, Effect::Reveals, &names.columns, [&[], &names.former_columns])?;
        search.list(&self.outbox_tables, Effect::Selects, &names.tables)?;
        search.masks(&self.masks, &names.columns, &names.former_columns)?;
        let before = self.before.exceptions.iter().map(|(_, tables, _)| tables);
        for tables in before.chain(self.after.exceptions.iter().map(|(_, tables, _)| tables)) {
            search.list(tables, Effect::Selects, &names.tables)?;
        }
        search.key_columns(&self.key_columns, names)?;
        let required = self.publications.iter().filter(|wanted| !wanted.missing_takes_all);
        for name in
            required.flat_map(|wanted| &wanted.names).filter(|name| !names.publications.contains(name))
        {
            search.report("publication.name", name, &names.publications);
        }
        Ok(search.found)
    }
}

struct UnmatchedSearch<C> {
    found: Vec<Unmatched>,
    cancel: C,
}

impl<C: Cancel> UnmatchedSearch<C> {
    /// Returns the name that was meant.
    fn report(&mut self, option: &str, pattern: &str, names: &[String]) -> Option<&str> {
        self.cancel.check();
        let meant = if self.found.len() < MAX_SUGGESTIONS { nearest(pattern, names) } else { None };
        self.found.push(Unmatched {
            option: option.to_owned(),
            pattern: pattern.to_owned(),
            meant,
            hides: false,
            mended: None,
        });
        self.found.last()?.meant.as_deref()
    }

    /// Tells, for each pattern, whether it matches one of the names.
    fn matched(&self, patterns: &Patterns, names: &[String]) -> Result<Vec<bool>> {
        let mut matched = vec![false; patterns.list().len()];
        for name in names.iter().take_while(|_| !patterns.is_empty()) {
            self.cancel.check();
            for alike in patterns.plain_matches(name) {
                if !matched[alike[0]] {
                    alike.iter().for_each(|&index| matched[index] = true);
                }
            }
        }
        for (index, pattern) in
            patterns.list().iter().enumerate().filter(|(_, pattern)| pattern.plain().is_none())
        {
            for name in names {
                self.cancel.check();
                if pattern.matches(name)? {
                    matched[index] = true;
                    break;
                }
            }
        }
        Ok(matched)
    }

    /// The last argument has the former names that count for an include list, and for an exclude list.
    fn filter(
        &mut self,
        filter: &Filter,
        of_including: Effect,
        names: &[String],
        [included, excluded]: [&[String]; 2],
    ) -> Result<()> {
        let (patterns, effect, former) = match filter {
            Filter::Include(patterns) => (patterns, of_including, included),
            Filter::Exclude(patterns) => (patterns, Effect::Hides(patterns), excluded),
        };
        let matched = self.matched(patterns, &[names, former].concat())?;
        self.report_option(patterns.list(), &matched, effect, names)
    }

    fn list(&mut self, patterns: &Patterns, effect: Effect, names: &[String]) -> Result<()> {
        let matched = self.matched(patterns, names)?;
        self.report_option(patterns.list(), &matched, effect, names)
    }

    fn masks(&mut self, masks: &MaskRules, names: &[String], former: &[String]) -> Result<()> {
        let (matched, mut start) = (self.matched(&masks.columns, &[names, former].concat())?, 0);
        for &(end, _) in &masks.rules {
            let patterns = &masks.columns.list()[start..end];
            self.report_option(patterns, &matched[start..end], Effect::Hides(&masks.columns), names)?;
            start = end;
        }
        Ok(())
    }

    /// Reports an unmatched pattern, and returns the patterns that should stand in its place.
    fn replacements(&mut self, pattern: &Pattern, effect: Effect, names: &[String]) -> Result<Vec<String>> {
        let meant = self.report(&pattern.option, &pattern.text, names).map(str::to_owned);
        let is_sure = meant.as_ref().is_some_and(|name| spells(&pattern.text, name));
        let kept = pattern.text.clone();
        Ok(match (effect, meant) {
            (Effect::Hides(all), Some(name)) if !all.matches(&name, self.cancel)? => {
                (!is_sure).then_some(kept).into_iter().chain([as_pattern(&name)]).collect()
            }
            (Effect::Hides(_), _) => vec![kept],
            (Effect::Reveals, Some(_)) if !is_sure => vec![kept],
            (_, meant) => meant.as_deref().map(as_pattern).into_iter().collect(),
        })
    }

    /// Reports one option's unmatched patterns, each with the option as it should be.
    fn report_option(
        &mut self,
        patterns: &[Pattern],
        matched: &[bool],
        effect: Effect,
        names: &[String],
    ) -> Result<()> {
        let (start, mut mended, mut is_changed) = (self.found.len(), Vec::new(), Vec::new());
        for (pattern, &matched) in patterns.iter().zip(matched) {
            if matched {
                mended.push(pattern.text.clone());
            } else {
                let replacements = self.replacements(pattern, effect, names)?;
                is_changed.push(replacements != [pattern.text.as_str()]);
                mended.extend(replacements);
            }
        }
        let value = (!mended.is_empty()).then(|| mended.join(","));
        let repeated_bytes = value.as_ref().map_or(0, String::len) * (self.found.len() - start);
        // A pattern that got no suggestion for lack of time must not be removed as if there were none.
        let is_whole = self.found.len() <= MAX_SUGGESTIONS && repeated_bytes <= MAX_MENDED_BYTES;
        for (unmatched, is_changed) in self.found[start..].iter_mut().zip(is_changed) {
            unmatched.hides = matches!(effect, Effect::Hides(_));
            // An empty include list would let everything through, and a salt must not be shown.
            let opens_up = value.is_none() && unmatched.option.ends_with(".include.list");
            if is_whole && is_changed && !opens_up && salt_start(&unmatched.option).is_none() {
                unmatched.mended = Some(Map::from_iter([(unmatched.option.clone(), value.clone().into())]));
            }
        }
        Ok(())
    }

    /// A key's columns are looked for in the tables of its own entry.
    fn key_columns(&mut self, keys: &KeyColumns, names: &Names) -> Result<()> {
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for (table, column) in names.columns.iter().filter_map(|name| name.rsplit_once('.')) {
            by_table.entry(table).or_default().push(column);
        }
        let mut by_entry = vec![Vec::new(); keys.columns.len()];
        for (table, columns) in &by_table {
            for entry in keys.tables.positions(table, self.cancel)? {
                by_entry[entry].push(columns);
            }
        }
        let matched = self.matched(&keys.tables, &names.tables)?;
        for (entry, (table, columns)) in keys.tables.list().iter().zip(&keys.columns).enumerate() {
            if !matched[entry] {
                self.report(&table.option, &table.text, &names.tables);
            }
            let its_columns: BTreeSet<_> = by_entry[entry].iter().copied().flatten().collect();
            let its_columns: Vec<_> = its_columns.into_iter().map(|column| column.to_string()).collect();
            for (column, matched) in columns.list().iter().zip(self.matched(columns, &its_columns)?) {
                if !matched && !its_columns.is_empty() {
                    self.report(&column.option, &column.text, &its_columns);
                }
            }
        }
        Ok(())
    }
}

/// Dots stay as people write them.
fn as_pattern(name: &str) -> String {
    super::pattern::literal(name).replace("\\.", ".")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::options::Given;

    fn findings(options: Value) -> Value {
        let list = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        let names = Names {
            schemas: list(&["public"]),
            publications: Vec::new(),
            tables: list(&["public.orders", "public.cost ($)"]),
            columns: list(&["public.orders.id"]),
            former_tables: list(&["public.sales"]),
            former_columns: list(&["public.sales.pin"]),
        };
        let settings = Settings::resolve(&Given::from_json(&options.to_string()).unwrap(), "slot").unwrap();
        let found = settings.unmatched(&names, crate::host::NoCancel).unwrap();
        found.into_iter().map(|unmatched| json!([unmatched.pattern, unmatched.mended])).collect()
    }

    #[test]
    fn corrects_what_is_near_and_removes_the_rest() {
        let mended = json!({"table.include.list": r"public.orders,public.cost \(\$\)"});
        assert_eq!(
            findings(json!({"table.include.list": "orders, public.absent, public.cost ($)"})),
            json!([["orders", mended], ["public.absent", mended], ["public.cost ($)", mended]])
        );
    }

    #[test]
    fn never_takes_a_pattern_out_of_a_mask_or_an_exclusion() {
        for option in ["column.exclude.list", "column.mask.with.8.chars", "column.truncate.to.2.chars"] {
            let mended = |patterns: &str| findings(json!({option: patterns}))[0][1][option].clone();
            assert_eq!(mended("public.orders.email"), Value::Null);
            assert_eq!(mended("public.orders.uid"), "public.orders.uid,public.orders.id");
            assert_eq!(mended("orders.id,public.orders.email"), "public.orders.id,public.orders.email");
        }
        for option in ["table.exclude.list", "schema.exclude.list"] {
            assert_eq!(findings(json!({option: "audit.trail"})), json!([["audit.trail", null]]));
        }
    }

    #[test]
    fn never_shows_more_of_a_column_on_a_guess() {
        let expected = json!([["public.orders.uid", null]]);
        assert_eq!(findings(json!({"column.include.list": "public.orders.uid"})), expected);
        let rules =
            json!({"column.truncate.to.9.chars": "public.orders.uid", "column.mask.with.8.chars": ".*id"});
        assert_eq!(findings(rules), expected);
    }

    #[test]
    fn a_former_name_counts_where_a_feed_follows_it() {
        let rules = json!({"column.exclude.list": "public.sales.pin", "column.mask.with.8.chars": ".*pin"});
        assert_eq!(findings(rules), json!([]));
        assert_eq!(findings(json!({"table.include.list": "public.orders,public.sales"})), json!([]));
        assert_eq!(findings(json!({"table.exclude.list": "public.sales"})), json!([["public.sales", null]]));
    }

    #[test]
    fn never_empties_an_include_list() {
        assert_eq!(findings(json!({"schema.include.list": "sales"})), json!([["sales", null]]));
    }

    #[test]
    fn looks_for_key_columns_in_their_own_table() {
        assert_eq!(
            findings(json!({"message.key.columns": "public.orders:id,tenant"})),
            json!([["tenant", null]])
        );
    }
}
