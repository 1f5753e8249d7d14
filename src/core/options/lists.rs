//! Lists of patterns. A list may hold many thousands of plain names, so those are looked up and not tried in turn.

use super::pattern::{ANY, Pattern};
use crate::error::Result;
use crate::host::Cancel;

#[derive(Clone, Debug, Default)]
pub struct Patterns {
    list: Vec<Pattern>,
    /// The indexes of the plain names, sorted by name. Those with the same start lie together, as in a trie.
    plain: Vec<usize>,
    /// The indexes of the regular expressions.
    expressions: Vec<usize>,
}

impl FromIterator<Pattern> for Patterns {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let list = Vec::from_iter(patterns);
        let (mut plain, expressions): (Vec<_>, _) =
            (0..list.len()).partition(|&index| list[index].plain().is_some());
        plain.sort_by_key(|&index| list[index].plain());
        Self { list, plain, expressions }
    }
}

impl Patterns {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn list(&self) -> &[Pattern] {
        &self.list
    }

    /// The indexes of the plain names that match: for each spelling one slice, in the list's order.
    pub(super) fn plain_matches(&self, name: &str) -> impl Iterator<Item = &[usize]> {
        let byte_at = |index: usize, depth: usize| self.list[index].plain()?.get(depth).copied();
        let mut matching = Vec::from_iter((!self.plain.is_empty()).then_some(&self.plain[..]));
        let (mut next, mut depth) = (Vec::new(), 0);
        for c in name.chars() {
            if matching.is_empty() {
                break;
            }
            let literal = u8::try_from(c.to_ascii_lowercase()).ok().filter(|byte| *byte != ANY);
            for group in matching.drain(..) {
                for wanted in [ANY].into_iter().chain(literal).map(Some) {
                    let rest = &group[group.partition_point(|&index| byte_at(index, depth) < wanted)..];
                    let fitting = &rest[..rest.partition_point(|&index| byte_at(index, depth) == wanted)];
                    next.extend((!fitting.is_empty()).then_some(fitting));
                }
            }
            std::mem::swap(&mut matching, &mut next);
            depth += 1;
        }
        matching
            .into_iter()
            .map(move |group| &group[..group.partition_point(|&index| byte_at(index, depth).is_none())])
            .filter(|whole| !whole.is_empty())
    }

    /// The index of the first pattern that matches.
    pub fn position(&self, name: &str, cancel: impl Cancel) -> Result<Option<usize>> {
        let plain = self.plain_matches(name).map(|indexes| indexes[0]).min();
        for &index in self.expressions.iter().take_while(|&&index| plain.is_none_or(|plain| index < plain)) {
            cancel.check();
            if self.list[index].matches(name)? {
                return Ok(Some(index));
            }
        }
        Ok(plain)
    }

    /// The indexes of all the patterns that match, in no order.
    pub fn positions(&self, name: &str, cancel: impl Cancel) -> Result<Vec<usize>> {
        let mut found: Vec<_> = self.plain_matches(name).flatten().copied().collect();
        for &index in &self.expressions {
            cancel.check();
            found.extend(self.list[index].matches(name)?.then_some(index));
        }
        Ok(found)
    }

    pub fn matches(&self, name: &str, cancel: impl Cancel) -> Result<bool> {
        Ok(self.position(name, cancel)?.is_some())
    }

    pub fn matches_any(&self, names: &[String], cancel: impl Cancel) -> Result<bool> {
        names.iter().try_fold(false, |found, name| Ok(found || self.matches(name, cancel)?))
    }
}

#[derive(Clone, Debug)]
pub enum Filter {
    Include(Patterns),
    Exclude(Patterns),
}

impl Filter {
    pub fn allows(&self, name: &str, cancel: impl Cancel) -> Result<bool> {
        match self {
            Self::Include(patterns) => patterns.matches(name, cancel),
            Self::Exclude(patterns) => Ok(!patterns.matches(name, cancel)?),
        }
    }

    /// Whether something with several names passes. A list may use any of them.
    pub fn allows_any(&self, names: &[String], cancel: impl Cancel) -> Result<bool> {
        match self {
            Self::Include(patterns) => patterns.matches_any(names, cancel),
            Self::Exclude(patterns) => Ok(!patterns.matches_any(names, cancel)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::NoCancel;
    use crate::options::budget::PatternBudget;

    #[test]
    fn a_look_up_finds_what_trying_each_pattern_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |parts: &[&str]| -> String {
            (0..random.usize(..5)).map(|_| parts[random.usize(..parts.len())]).collect()
        };
        for _ in 0..50 {
            let budget = PatternBudget::default();
            let texts: Vec<_> = (0..30).map(|_| word(&["a", "B", ".", ".", "\\.", "_", "b", "a+"])).collect();
            let patterns: Patterns =
                texts.iter().map(|text| Pattern::new(&"list".into(), text, true, &budget).unwrap()).collect();
            for _ in 0..200 {
                let name = word(&["A", "a", "b", ".", "é", "\0"]);
                let expected: Vec<_> =
                    (0..30).filter(|&at| patterns.list[at].matches(&name).unwrap()).collect();
                let mut found = patterns.positions(&name, NoCancel).unwrap();
                found.sort();
                assert_eq!(found, expected, "{name} in {texts:?}");
                assert_eq!(patterns.position(&name, NoCancel).unwrap(), expected.first().copied());
            }
        }
    }
}
