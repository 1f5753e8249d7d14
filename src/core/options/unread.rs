//! The options that nothing has read: each is set aside, gets a notice, or is refused.

use std::collections::BTreeSet;

use super::connector;
use super::given::{normalize, shown};
use super::older::RENAMED;
use super::reader::OptionReader;
use super::table::OPTIONS;
use crate::error::Error;

/// A name within this many slips of the hand is taken for a mistake.
const MAX_TYPOS: usize = 2;

impl OptionReader<'_> {
    pub(super) fn judge_unread(&self) {
        // These list classes, whose own settings start with the listed names.
        for list in ["converters", "post.processors"] {
            let Some(names) = self.given(list) else { continue };
            if let Err(error) = connector::accept(list, names.text) {
                self.refuse(error);
                self.pass_over(format!("{list}."));
                names.list().for_each(|name| self.pass_over(format!("{}.", normalize(name))));
            }
        }
        let listed = ["transforms", "predicates"]
            .map(|list| (list, self.value(list).list().map(normalize).collect::<BTreeSet<_>>()));
        for (name, entry) in self.unread() {
            if self.has_enough_refusals() {
                return;
            }
            match connector::accept(name, &entry.value) {
                Ok(true) => connector::notice(name, &entry.value).into_iter().for_each(|it| self.notice(it)),
                Ok(false) => match self.unlisted(name, &entry.spelling, &listed) {
                    Some(notice) => self.notice(notice),
                    None => self.refuse(self.unknown(name, &entry.spelling)),
                },
                Err(error) => self.refuse(error),
            }
        }
    }

    /// Gives the notice for a setting of a transform or predicate that is not listed, which Kafka Connect ignores.
    fn unlisted(&self, name: &str, spelling: &str, lists: &[(&str, BTreeSet<String>)]) -> Option<String> {
        let (list, rest) = name.split_once('.')?;
        let (_, listed) = lists.iter().find(|(known, _)| *known == list)?;
        // Only the spelling tells an alias with "_" or "-" in it from the start of a setting.
        let alias = match spelling.trim().splitn(3, '.').collect::<Vec<_>>()[..] {
            [_, alias, _] => normalize(alias),
            _ => rest.split_once('.')?.0.to_owned(),
        };
        let alias = &alias[..alias.floor_char_boundary(200)];
        let has_class = self.given(&format!("{list}.{alias}.type")).is_some();
        let is_meant = |known: &String| {
            let is_near = || {
                known.len().abs_diff(alias.len()) <= MAX_TYPOS
                    && strsim::osa_distance(known, alias) <= MAX_TYPOS
            };
            known == alias || (!has_class && (rest.starts_with(&format!("{known}.")) || is_near()))
        };
        (!listed.iter().any(is_meant)).then(|| {
            format!("the options \"{list}.{alias}.*\" have no effect, since \"{list}\" does not list it")
        })
    }

    fn unknown(&self, name: &str, spelling: &str) -> Error {
        let (word, asked) = (shown(name), self.asked());
        let likeness = |known: &str| {
            strsim::normalized_damerau_levenshtein(&word, known) + strsim::sorensen_dice(&word, known)
        };
        let names = OPTIONS.iter().map(|spec| spec.name).chain(asked.iter().map(String::as_str));
        let scored = names.map(|known| (likeness(known), known));
        // A slip in a former name leads to the present one.
        let renamed = RENAMED.iter().map(|&(former, present)| (likeness(former), present));
        let nearest = scored.chain(renamed).max_by(|a, b| a.0.total_cmp(&b.0));
        Error::option(
            format!("unknown option \"{}\"", shown(spelling)),
            format!(
                "Did you mean \"{}\"? The view wal2cdc.options lists them all.",
                nearest.map(|(_, known)| shown(known)).unwrap_or_default()
            ),
        )
    }
}
