//! Which entries belong to one row. A life is a row's stay under one key; a change of key links two of them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::Order;
use crate::error::Result;

/// An entry, as one of its keys sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    Created,
    Updated,
    Deleted,
    /// With the other key, as the entry spells it.
    CameFrom(String),
    WentTo(String),
}

type Life = Vec<(Order, Mark)>;

/// The lives under one key, in their order.
#[derive(Default)]
pub struct Lives(Vec<Life>);

impl Lives {
    pub fn new(marks: BTreeMap<Order, Mark>) -> Self {
        let mut lives: Vec<Life> = Vec::new();
        for (order, mark) in marks {
            let goes_on = |life: &&mut Life| match (&life[life.len() - 1], &mark) {
                // An update that moves a row to another partition is a delete and an insert.
                ((deleted, Mark::Deleted), Mark::Created) => deleted.1 == order.1,
                ((_, Mark::Deleted | Mark::WentTo(_)), _) | (_, Mark::Created | Mark::CameFrom(_)) => false,
                _ => true,
            };
            match lives.last_mut().filter(goes_on) {
                Some(life) => life.push((order, mark)),
                None => lives.push(vec![(order, mark)]),
            }
        }
        Self(lives)
    }

    fn around(&self, entry: Order) -> Option<&Life> {
        self.0[..self.0.partition_point(|life| life[0].0 <= entry)].last()
    }
}

/// The entries found so far.
#[derive(Default)]
pub struct Trace {
    pub entries: BTreeSet<Order>,
    links: Vec<(String, Order)>,
    /// The inserts and deletes at the ends of its lives, since they were last asked for.
    ends: Vec<(Order, Mark)>,
    /// The earliest entry that has been taken, and what it did.
    first: Option<(Order, Mark)>,
    /// The key that the row had before its earliest change of key, and that change.
    first_key: Option<(Order, String)>,
}

impl Trace {
    /// Starts with the rows that have or last had a key. One that left the key to a later row is not among them.
    pub fn of(lives: &Lives) -> Self {
        let mut trace = Self::default();
        for (index, life) in lives.0.iter().enumerate() {
            if index + 1 == lives.0.len() || !matches!(life.last(), Some((_, Mark::WentTo(_)))) {
                trace.take(life);
            }
        }
        trace
    }

    /// Has [`Trace::follow`] add the row of this entry, which has this key.
    pub fn link(&mut self, key: String, entry: Order) {
        self.links.push((key, entry));
    }

    /// Follows the changes of key. `lives` gets a key and an entry that spells it so.
    pub fn follow(&mut self, mut lives: impl FnMut(&str, Order) -> Result<Rc<Lives>>) -> Result<()> {
        while let Some((key, entry)) = self.links.pop() {
            if let Some(life) = lives(&key, entry)?.around(entry) {
                self.take(life);
            }
        }
        Ok(())
    }

    /// Whether the row is known from before this entry, or to have been made after it.
    pub fn reaches_back_to(&self, entry: Order) -> bool {
        self.first.as_ref().is_some_and(|(first, mark)| *first < entry || *mark == Mark::Created)
    }

    pub fn was_made_after(&self, entry: Order) -> bool {
        self.first.as_ref().is_some_and(|(first, mark)| *first > entry && *mark == Mark::Created)
    }

    /// The row's earliest key, if it has changed, with an entry that spells it so.
    pub fn first_key(&mut self) -> Option<(String, Order)> {
        self.first_key.take().map(|(entry, key)| (key, entry))
    }

    /// The deletes and inserts, in pairs, that may be the row's moves to other partitions. Each is given once.
    pub fn possible_moves(&mut self) -> Vec<[Order; 2]> {
        let pair = |((at, lsn, ordinal), mark): (Order, Mark)| {
            let deleted = ordinal - i64::from(mark == Mark::Created);
            [(at, lsn, deleted), (at, lsn, deleted + 1)]
        };
        let is_open = |pair: &[Order; 2]| !pair.iter().all(|order| self.entries.contains(order));
        self.ends.drain(..).map(pair).filter(is_open).collect()
    }

    fn take(&mut self, life: &Life) {
        for (end, wanted) in [(&life[0], Mark::Created), (&life[life.len() - 1], Mark::Deleted)] {
            if end.1 == wanted && !self.entries.contains(&end.0) {
                self.ends.push(end.clone());
            }
        }
        let (start, mark) = &life[0];
        if self.first.as_ref().is_none_or(|(first, _)| start < first) {
            self.first = Some(life[0].clone());
        }
        if let Mark::CameFrom(key) = mark
            && self.first_key.as_ref().is_none_or(|(first, _)| start < first)
        {
            self.first_key = Some((*start, key.clone()));
        }
        for (order, mark) in life {
            if let (true, Mark::CameFrom(key) | Mark::WentTo(key)) = (self.entries.insert(*order), mark) {
                self.links.push((key.clone(), *order));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change is an old and a new key, where a space stands for none.
    fn traced(changes: &[&str], key: &str) -> Vec<i64> {
        let lives = |key: &str| {
            let mark = |(at, change): (i64, &&str)| {
                let mark = match change.split_at(1) {
                    (old, new) if old != key && new != key => return None,
                    (old, new) if old == new => Mark::Updated,
                    (" ", _) => Mark::Created,
                    (_, " ") => Mark::Deleted,
                    (old, new) if new == key => Mark::CameFrom(old.into()),
                    (_, new) => Mark::WentTo(new.into()),
                };
                Some(((at, at as u64, 0), mark))
            };
            Lives::new((0..).zip(changes).filter_map(mark).collect())
        };
        let mut trace = Trace::of(&lives(key));
        trace.follow(|key, _| Ok(Rc::new(lives(key)))).unwrap();
        trace.entries.iter().map(|order| order.0).collect()
    }

    #[test]
    fn a_row_is_followed_through_its_keys_and_kept_apart_from_others_that_had_them() {
        let changes = [" a", "aa", "ab", " a", "bc", "cc", "a ", " a"];
        assert_eq!(traced(&changes, "c"), [0, 1, 2, 4, 5]);
        assert_eq!(traced(&changes, "b"), [0, 1, 2, 4, 5]);
        assert_eq!(traced(&changes, "a"), [3, 6, 7]);
        assert_eq!(traced(&["ab", "ba", "ab"], "a"), [0, 1, 2]);
        assert_eq!(traced(&["ab", "bc"], "c"), [0, 1]);
    }
}
