//! A row as it was at a moment: from its entries up to then, else from the old values in later ones, else from the
//! table. Entries are taken one by one in the log's order, and only two images are kept, both with the moment's names.

mod future;
mod past;

use std::collections::BTreeSet;
use std::iter::Peekable;

use future::Future;
use past::KnownRow;

use super::{Alteration, Image, Images};

/// An entry that concerns the wanted key, or a truncate.
#[derive(Clone, Copy, Default)]
pub struct Step<'a> {
    /// Its `commit_lsn` and `ordinal`.
    pub position: (u64, i64),
    pub committed_at: i64,
    pub op: &'a str,
    /// An update gave the row the wanted key, or took it away.
    pub moved_in: bool,
    pub moved_out: bool,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
    pub unavailable: Option<&'a str>,
    /// A truncate emptied only one partition.
    pub is_partial: bool,
}

impl Step<'_> {
    fn unavailable(&self) -> Vec<String> {
        self.unavailable.and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default()
    }
}

/// A change that has no entries, and is stored apart from them.
#[derive(Clone)]
pub struct Break {
    pub position: (u64, i64),
    pub committed_at: i64,
    /// `a` only altered columns; `s` may have changed any row.
    pub op: String,
    /// Release 0.1.0 stored none.
    pub alteration: Option<Alteration>,
}

/// What keeps the later entries from telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub committed_at: i64,
    pub what: &'static str,
}

pub enum Answer {
    /// `None` if there was no such row.
    Row(Option<Image>),
    /// It takes the table's present row.
    Present(Rewind),
    CannotTell(Obstacle),
}

/// The way from the table's present row back to the moment.
pub struct Rewind {
    since: Vec<Alteration>,
    known: Image,
    lost: Option<Obstacle>,
    /// The row with the placeholders that its last entry has, if it lacks nothing else.
    pub as_logged: Option<Image>,
}

impl Rewind {
    pub fn apply(self, present: Option<Image>) -> Result<Option<Image>, Obstacle> {
        match (present, self.lost) {
            (None, _) => Ok(None),
            (Some(_), Some(obstacle)) => self.as_logged.map(Some).ok_or(obstacle),
            (Some(row), None) => Ok(Some(future::undo(&self.since, row).overlaid(self.known))),
        }
    }
}

pub struct Replay {
    images: Images,
    moment: i64,
    /// Whether the moment lies after the row's erasure, so that its values may be looked for elsewhere.
    is_after_erasure: bool,
    breaks: Peekable<std::vec::IntoIter<Break>>,
    /// `None` if there was no such row.
    past: Option<KnownRow>,
    future: Future,
}

impl Replay {
    /// Starts a replay up to `moment`. `breaks` are in the log's order.
    pub fn new(images: Images, moment: i64, breaks: Vec<Break>, erased_at: Option<i64>) -> Self {
        Self {
            images,
            moment,
            is_after_erasure: erased_at.is_some_and(|erased_at| erased_at <= moment),
            breaks: breaks.into_iter().peekable(),
            past: Some(KnownRow::default()),
            future: Future::default(),
        }
    }

    /// Takes the next entry. Returns whether the answer is settled, so that later entries do not matter.
    pub fn push(&mut self, step: &Step) -> bool {
        self.take_breaks_before(step.position);
        if step.committed_at <= self.moment {
            self.past = past::after(self.past.take(), step, self.images);
            if let (Some(known), true) = (&mut self.past, self.is_after_erasure) {
                known.lacking.extend(known.values.erased_names().cloned());
            }
            return false;
        }
        self.future.take(step, self.images);
        !self.future.is_open() || self.past.as_ref().is_none_or(KnownRow::is_complete)
    }

    /// The `excluded` columns, by their names at the moment, need not be known.
    pub fn finish(mut self, excluded: &BTreeSet<String>) -> Answer {
        self.take_breaks_before((u64::MAX, i64::MAX));
        let Some(mut past) = self.past else { return Answer::Row(None) };
        past.lacking.retain(|name| !excluded.contains(name));
        if past.is_complete() {
            return Answer::Row(Some(past.values));
        }
        let Future { old, since, lost, end } = self.future;
        let has_placeholders =
            past.is_whole && past.lacking.iter().all(|name| past.values.0.contains_key(name));
        let as_logged = has_placeholders.then(|| past.values.clone());
        let known = old.overlaid(past.values.without(&past.lacking));
        let is_needed = |name: &String| !known.0.contains_key(name) && !excluded.contains(name);
        let lost = lost.into_iter().find(|(name, _)| is_needed(name)).map(|(_, obstacle)| obstacle);
        match (end, lost) {
            (Some(future::End::Created), _) => Answer::Row(None),
            _ if past.is_whole && !past.lacking.iter().any(is_needed) => Answer::Row(Some(known)),
            (Some(future::End::Obstacle(obstacle)), _) | (Some(future::End::WholeRow), Some(obstacle)) => {
                as_logged.map_or(Answer::CannotTell(obstacle), |row| Answer::Row(Some(row)))
            }
            (Some(future::End::WholeRow), None) => Answer::Row(Some(known)),
            (None, lost) => Answer::Present(Rewind { since, known, lost, as_logged }),
        }
    }

    fn take_breaks_before(&mut self, limit: (u64, i64)) {
        while let Some(next) = self.breaks.next_if(|next| next.position < limit) {
            let alteration = next.alteration.filter(|_| next.op == "a");
            if next.committed_at > self.moment {
                self.future.take_break(alteration, next.committed_at);
            } else if let Some(alteration) = alteration {
                self.past = self.past.take().map(|known| known.altered(&alteration));
            } else {
                self.past = Some(KnownRow::default());
            }
        }
    }
}

#[cfg(test)]
mod tests;
