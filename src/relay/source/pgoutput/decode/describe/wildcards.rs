//! Finds whether a pattern hides a column in a table of any name.

use std::collections::HashSet;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::util::primitives::StateID;
use regex_automata::{Anchored, Input};

const MAX_BYTES: usize = 4 << 20;
/// A name that only a pattern for all of a table's columns matches.
const ANY_COLUMN: &str = "q7zx0";

/// One table's name for each state that the pattern can be in after such a name and a dot.
pub struct Tables {
    automaton: dense::DFA<Vec<u32>>,
    starts: Vec<(StateID, Vec<u8>)>,
}

impl Tables {
    /// `None` for a pattern that has no automaton, as with look-around or back-references.
    pub fn of(pattern: &str) -> Option<Self> {
        let limit = Some(MAX_BYTES);
        let config = dense::Config::new().start_kind(StartKind::Anchored).dfa_size_limit(limit);
        let automaton = dense::Builder::new()
            .configure(config.determinize_size_limit(limit))
            .build(&format!(r"(?is)(?:{pattern})\z"))
            .ok()?;
        let start = automaton.start_state_forward(&Input::new("").anchored(Anchored::Yes)).ok()?;
        let (mut reached, mut seen, mut next) = (vec![(start, Vec::new())], HashSet::from([start]), 0);
        while let Some((state, name)) = reached.get(next).cloned() {
            for byte in b' '..=u8::MAX {
                let state = automaton.next_state(state, byte);
                reached.extend(seen.insert(state).then(|| (state, [&name[..], &[byte]].concat())));
            }
            next += 1;
        }
        let starts =
            reached.into_iter().map(|(state, name)| (automaton.next_state(state, b'.'), name)).collect();
        Some(Self { automaton, starts })
    }

    fn matches(&self, start: StateID, column: &str) -> bool {
        let end = column.bytes().fold(start, |state, byte| self.automaton.next_state(state, byte));
        self.automaton.is_match_state(self.automaton.next_eoi_state(end))
    }

    /// Whether the pattern matches every column of some table whose own name has no dot.
    pub fn takes_whole_tables(&self) -> bool {
        let is_plain = |table: &[u8]| table.iter().filter(|byte| **byte == b'.').count() <= 1;
        self.starts.iter().any(|(start, table)| is_plain(table) && self.matches(*start, ANY_COLUMN))
    }

    /// Gives a qualified name of the column that the pattern matches, and not for the table's name alone.
    pub fn example(&self, column: &str) -> Option<String> {
        let fits = |start| self.matches(start, column) && !self.matches(start, ANY_COLUMN);
        let (_, table) = self.starts.iter().find(|(start, _)| fits(*start))?;
        Some(format!("{}.{column}", str::from_utf8(table).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_example_is_found_only_for_a_column_that_the_pattern_singles_out() {
        for (pattern, hidden) in [
            (r".*\.people\.secret", Some("secret")),
            (r"shop_[0-9]+\.(péople|folk)\.SEC.*", Some("secret")),
            (r".*\.a\.x|.*\.b\.id", Some("id")),
            (r".*\.secr.*", Some("secret")),
            (r"public\.audit_.*", None),
        ] {
            let whole = fancy_regex::Regex::new(&format!("(?is)^(?:{pattern})$")).unwrap();
            for column in ["id", "secret"] {
                let example = Tables::of(pattern).unwrap().example(column);
                let expected = (hidden == Some(column)).then_some(true);
                assert_eq!(
                    example.map(|name| whole.is_match(&name).unwrap()),
                    expected,
                    "{pattern} {column}"
                );
            }
        }
        assert!(Tables::of(r"(?!public).*\.secret").is_none());
    }

    #[test]
    fn a_wildcard_takes_whole_tables_only_if_it_can_start_in_the_tables_name() {
        for (pattern, expected) in [
            (r".*\.people\.secret", false),
            (r"shop_[0-9]+\.(péople|folk)\.SEC.*", false),
            (r".*\.peop.*\..*", true),
            (r"public\.audit_.*", true),
            // It takes all of public.secrets.
            (r".*\.secr.*", true),
        ] {
            assert_eq!(Tables::of(pattern).unwrap().takes_whole_tables(), expected, "{pattern}");
        }
    }
}
