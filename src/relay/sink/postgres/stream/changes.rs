//! Sums up a run of changes to one table, so that each row is written once.

use std::sync::Arc;

use foldhash::HashMap;

use super::event::RowOperation;
use super::mapping::{Layout, Matching};
use super::values::{Value, Values};

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Added,
    /// It cannot be summed up with the earlier changes.
    WriteFirst,
    /// Nothing tells what it does to the copy.
    Unknown(&'static str),
}

/// A row as it is to be.
pub struct PendingRow {
    /// The key under which the copy has it. `None` for a new row.
    pub origin: Option<Values>,
    pub row: Values,
    pub is_moved: bool,
    /// 0 once it is deleted. Without a key, the number of such rows to add, or below 0 to delete.
    pub count: i64,
}

pub struct Changes {
    pub layout: Arc<Layout>,
    /// Whether all the copy's rows go first.
    pub is_emptied: bool,
    pub deleted: Vec<Values>,
    /// In the order of the stream, which keeps neighbouring keys together.
    pub rows: Vec<PendingRow>,
    /// The place of each key's row. Without a key, that of each whole row.
    places: HashMap<Values, usize>,
}

impl Changes {
    pub fn new(layout: &Arc<Layout>) -> Self {
        Self {
            layout: Arc::clone(layout),
            is_emptied: false,
            deleted: Vec::new(),
            rows: Vec::new(),
            places: HashMap::default(),
        }
    }

    /// Whether rows of this layout can join. All of a table's layouts have the same columns.
    pub fn has_layout(&self, layout: &Arc<Layout>) -> bool {
        Arc::ptr_eq(&self.layout, layout) || self.layout.matching == layout.matching
    }

    pub fn needs_scan(&self) -> bool {
        matches!(&self.layout.matching, Matching::Row { indexed } if indexed.is_empty())
            && self.rows.iter().any(|row| row.count < 0)
    }

    pub fn add(&mut self, operation: RowOperation, old: Option<&[Value]>, new: Option<&[Value]>) -> Outcome {
        let layout = Arc::clone(&self.layout);
        let is_whole = |row: &[Value]| layout.written().all(|(index, _)| row[index] != Value::Unchanged);
        match (operation, &layout.matching, new) {
            (RowOperation::Truncate, ..) => *self = Self { is_emptied: true, ..Self::new(&layout) },
            (RowOperation::Insert, _, new) if !new.is_some_and(is_whole) => {
                return Outcome::Unknown("a new row lacks a value");
            }
            (_, Matching::Key { key, is_unique }, _) => {
                let key_of = |row: &[Value]| Values::pack(key.iter().map(|&index| &row[index]));
                let from = old.or(new).filter(|_| operation != RowOperation::Insert).map(key_of);
                return self.add_by_key(from, new.map(|row| (key_of(row), row)), *is_unique);
            }
            (RowOperation::Insert, Matching::Nothing, Some(new)) => {
                self.push(None, Values::pack(new.iter()), false)
            }
            (_, Matching::Row { .. }, _)
                if (old.is_some() || operation == RowOperation::Insert)
                    && old.into_iter().chain(new).all(is_whole) =>
            {
                old.into_iter()
                    .filter(|_| operation != RowOperation::Insert)
                    .for_each(|row| self.count(row, -1));
                new.into_iter().for_each(|row| self.count(row, 1));
            }
            _ => {
                return Outcome::Unknown(
                    "its changes do not say which row they are of; it needs REPLICA IDENTITY FULL or a key that is sent",
                );
            }
        }
        Outcome::Added
    }

    fn push(&mut self, origin: Option<Values>, row: Values, is_moved: bool) {
        self.rows.push(PendingRow { origin, row, is_moved, count: 1 });
    }

    fn count(&mut self, row: &[Value], change: i64) {
        let (row, next) = (Values::pack(row.iter()), self.rows.len());
        let place = *self.places.entry(row.clone()).or_insert(next);
        if place == next {
            self.rows.push(PendingRow { origin: None, row, is_moved: false, count: 0 });
        }
        self.rows[place].count += change;
    }

    /// Takes a row from one key to another. An insert has no `from`, and a delete no `to`.
    fn add_by_key(
        &mut self,
        from: Option<Values>,
        to: Option<(Values, &[Value])>,
        is_unique: bool,
    ) -> Outcome {
        let mut keys = from.iter().chain(to.iter().map(|(key, _)| key));
        if !keys.clone().all(Values::is_whole) || keys.clone().next().is_none() {
            return Outcome::Unknown("a change lacks its key");
        }
        if !is_unique && from.is_some() && keys.any(|key| self.places.contains_key(key)) {
            return Outcome::WriteFirst;
        }
        let place = from
            .as_ref()
            .and_then(|key| self.places.get(key))
            .copied()
            .filter(|place| self.rows[*place].count > 0);
        let Some((key, row)) = to else {
            match place {
                Some(place) => {
                    self.rows[place].count = 0;
                    self.deleted.extend(self.rows[place].origin.take());
                }
                None => self.deleted.extend(from.clone()),
            }
            // A key that is not unique counts as touched.
            if let Some(key) = from.filter(|_| !is_unique) {
                self.places.insert(key, self.rows.len());
                self.rows.push(PendingRow {
                    origin: None,
                    row: Values::default(),
                    is_moved: false,
                    count: 0,
                });
            }
            return Outcome::Added;
        };
        let holder = self.places.get(&key).copied().filter(|holder| self.rows[*holder].count > 0);
        if is_unique && holder.is_some() && holder != place {
            return Outcome::Unknown("two rows have the same key");
        }
        if let Some(left) = from.as_ref().filter(|from| **from != key) {
            if is_unique {
                self.places.remove(left)
            } else {
                self.places.insert(left.clone(), self.rows.len())
            };
        }
        match place {
            Some(place) => {
                let earlier = &mut self.rows[place];
                earlier.row.update(row);
                earlier.is_moved = earlier.origin.as_ref().is_some_and(|origin| *origin != key);
            }
            None => {
                let is_moved = from.as_ref().is_some_and(|from| *from != key);
                self.push(from, Values::pack(row.iter()), is_moved);
            }
        }
        self.places.insert(key, place.unwrap_or(self.rows.len() - 1));
        Outcome::Added
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::super::super::schema::CopyColumn;
    use super::*;

    fn changes(matching: Matching) -> Changes {
        Changes::new(&Arc::new(Layout {
            columns: vec![CopyColumn::default(); 2],
            matching,
            ..Layout::default()
        }))
    }

    fn row(key: u8, value: Option<u8>) -> [Value<'static>; 2] {
        [
            Value::Text(vec![key].into()),
            value.map_or(Value::Unchanged, |value| Value::Text(vec![value].into())),
        ]
    }

    fn byte(values: &Values, index: usize) -> Option<u8> {
        Some(values.iter().nth(index)?.text()?[0])
    }

    #[test]
    fn the_sum_of_random_changes_does_what_they_do_one_by_one() {
        for seed in 0..500 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let before: BTreeMap<u8, u8> = (0..6).map(|key| (key, key)).filter(|_| dice.bool()).collect();
            let (mut table, mut sum) =
                (before.clone(), changes(Matching::Key { key: vec![0], is_unique: true }));
            for step in 10..30 {
                let (from, to, value) = (dice.u8(..6), dice.u8(..6), dice.bool().then_some(step));
                let outcome = match table.remove(&from) {
                    None => {
                        table.insert(from, step);
                        sum.add(RowOperation::Insert, None, Some(&row(from, Some(step))))
                    }
                    Some(old) if !table.contains_key(&to) => {
                        table.insert(to, value.unwrap_or(old));
                        sum.add(
                            RowOperation::Update,
                            (from != to).then_some(&row(from, None)),
                            Some(&row(to, value)),
                        )
                    }
                    Some(_) => sum.add(RowOperation::Delete, Some(&row(from, None)), None),
                };
                assert_eq!(outcome, Outcome::Added);
            }
            let (mut copy, live) = (before.clone(), sum.rows.iter().filter(|pending| pending.count > 0));
            for key in sum.deleted.iter().chain(live.clone().flat_map(|pending| &pending.origin)) {
                assert!(copy.remove(&byte(key, 0).unwrap()).is_some(), "seed {seed}");
            }
            for PendingRow { origin, row, .. } in live {
                let kept = || before[&byte(origin.as_ref().unwrap(), 0).unwrap()];
                assert_eq!(
                    copy.insert(byte(row, 0).unwrap(), byte(row, 1).unwrap_or_else(kept)),
                    None,
                    "seed {seed}"
                );
            }
            assert_eq!(copy, table, "seed {seed}");
        }
    }

    #[test]
    fn rows_that_may_share_a_key_are_never_merged() {
        let mut sum = changes(Matching::Key { key: vec![0], is_unique: false });
        assert_eq!(sum.add(RowOperation::Insert, None, Some(&row(1, Some(1)))), Outcome::Added);
        assert_eq!(sum.add(RowOperation::Insert, None, Some(&row(1, Some(2)))), Outcome::Added);
        assert_eq!(sum.add(RowOperation::Delete, Some(&row(1, None)), None), Outcome::WriteFirst);
    }

    #[test]
    fn equal_rows_without_a_key_are_counted() {
        let (mut sum, [one, other]) =
            (changes(Matching::Row { indexed: vec![] }), [row(1, Some(1)), row(1, Some(2))]);
        sum.add(RowOperation::Update, Some(&one), Some(&other));
        sum.add(RowOperation::Delete, Some(&one), None);
        assert_eq!(sum.rows.iter().map(|pending| pending.count).collect::<Vec<_>>(), [-2, 1]);
        assert!(matches!(
            changes(Matching::Nothing).add(RowOperation::Delete, None, None),
            Outcome::Unknown(_)
        ));
    }
}
