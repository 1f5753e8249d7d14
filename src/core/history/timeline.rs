//! The names that a log's columns have had. An epoch is the stretch between two alterations, counted from 0.

use std::collections::BTreeSet;

use super::{Alteration, Break, Image};

/// An entry's `committed_at`, `commit_lsn` and `ordinal`. Unlike the last two alone, it also holds across a restore.
pub type Order = (i64, u64, i64);

/// A set of names for each epoch.
pub type EpochNames = Vec<BTreeSet<String>>;

#[derive(Default)]
pub struct Timeline(Vec<(Order, Alteration)>);

impl Timeline {
    pub fn new(breaks: &[Break]) -> Self {
        let altering = |next: &Break| {
            let alteration = next.alteration.clone().filter(|alteration| !alteration.is_empty())?;
            Some(((next.committed_at, next.position.0, next.position.1), alteration))
        };
        let mut changes: Vec<_> = breaks.iter().filter_map(altering).collect();
        changes.sort_by_key(|(order, _)| *order);
        Self(changes)
    }

    pub fn epoch(&self, entry: Order) -> usize {
        self.0.partition_point(|(order, _)| *order < entry)
    }

    pub fn last_epoch(&self) -> usize {
        self.0.len()
    }

    pub fn is_respelled(&self) -> bool {
        self.0.iter().any(|(_, alteration)| alteration.is_respelled)
    }

    pub fn is_in_utc(&self) -> bool {
        self.0.iter().any(|(_, alteration)| alteration.is_in_utc)
    }

    /// Lists where the key's values were computed anew.
    pub fn key_rewrites(&self) -> impl Iterator<Item = (Order, &Alteration)> {
        self.0.iter().filter(|(_, it)| !it.rewritten.is_empty()).map(|(order, it)| (*order, it))
    }

    /// Lists where other columns became the key, the latest first.
    pub fn rekeyings(&self) -> impl Iterator<Item = Order> {
        self.0.iter().rev().filter(|(_, alteration)| alteration.is_rekeyed).map(|(order, _)| *order)
    }

    /// The name, in each epoch, of the column that has this name in this one.
    fn follow<'a>(&'a self, epoch: usize, name: &'a str) -> Vec<Option<&'a str>> {
        let mut names = vec![None; self.0.len() + 1];
        names[epoch] = Some(name);
        for at in epoch..self.0.len() {
            names[at + 1] = names[at].and_then(|name| self.0[at].1.later_name(name));
        }
        for at in (0..epoch).rev() {
            names[at] = names[at + 1].and_then(|name| self.0[at].1.earlier_name(name));
        }
        names
    }

    /// A key of one epoch under the names of each, where all its columns are there.
    pub fn translate(&self, epoch: usize, key: &Image) -> Vec<Option<Image>> {
        let mut keys = vec![None; self.0.len() + 1];
        keys[epoch] = Some(key.clone());
        for at in epoch..self.0.len() {
            keys[at + 1] = keys[at].as_ref().and_then(|key| self.0[at].1.later_key(key));
        }
        for at in (0..epoch).rev() {
            keys[at] = keys[at + 1].as_ref().and_then(|key| self.0[at].1.earlier_key(key));
        }
        keys
    }

    /// An image of one epoch under the names of another, without the columns that are not there.
    pub fn with_names_of(&self, wanted: usize, epoch: usize, image: Image) -> Image {
        image.renamed(|name| self.follow(epoch, name)[wanted].map(str::to_owned))
    }

    /// A key under the present names, if it has the names of any epoch.
    pub fn with_present_names(&self, key: &Image, present: &[String]) -> Option<Image> {
        let of_epoch = |epoch| self.translate(epoch, key).pop()?.filter(|key| key.has_exactly(present));
        (0..=self.0.len()).rev().find_map(of_epoch)
    }

    /// The name, after the last alteration, of the column that has this one in this epoch. `None` if it was dropped.
    pub fn last_name<'a>(&'a self, epoch: usize, name: &'a str) -> Option<&'a str> {
        self.0[epoch..].iter().try_fold(name, |name, (_, alteration)| alteration.later_name(name))
    }

    pub fn mentions(&self, name: &str) -> bool {
        let mut names = self.0.iter().flat_map(|(_, it)| it.dropped.iter().chain(it.renamed.keys()));
        names.any(|other| other == name)
    }

    /// The names in entries of the columns that have these names now. A change that an excluded column has gone
    /// through since is in no alteration, so the entries from before its exclusion have it under one of them.
    pub fn names_of_excluded(&self, names: &BTreeSet<String>) -> EpochNames {
        let tracks: Vec<_> = names.iter().map(|name| self.follow(self.0.len(), name)).collect();
        (0..=self.0.len())
            .map(|at| tracks.iter().filter_map(|track| track[at]).map(str::to_owned).collect())
            .collect()
    }

    /// Collects all names of these columns, and of the dropped columns whose place they took. A name that no column has
    /// now stands for each column that has had it.
    pub fn names_of(&self, columns: &[String], present: &[String]) -> EpochNames {
        let mut found = vec![BTreeSet::new(); self.0.len() + 1];
        let mut add = |name: &str, others_too: bool| {
            let mut former = BTreeSet::new();
            for track in (0..=self.0.len()).map(|epoch| self.follow(epoch, name)) {
                let now = track[self.0.len()];
                if now.is_none() || others_too || now == Some(name) && columns.iter().any(|it| it == name) {
                    former.extend(track.iter().flatten().map(|&name| name.to_owned()));
                    found
                        .iter_mut()
                        .zip(track)
                        .for_each(|(names, name)| names.extend(name.map(str::to_owned)));
                }
            }
            former
        };
        let former: BTreeSet<_> =
            columns.iter().flat_map(|name| add(name, !present.contains(name))).collect();
        former.iter().for_each(|name| drop(add(name, false)));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::super::alteration::tests::definition;
    use super::*;

    fn timeline(definitions: &[&[&str]]) -> Timeline {
        let step = |(at, pair): (i64, &[&[&str]])| {
            ((at, 0, 0), Alteration::between(&definition(1, pair[0], &[1]), &definition(1, pair[1], &[1])))
        };
        Timeline((1..).zip(definitions.windows(2)).map(step).collect())
    }

    #[test]
    fn a_column_is_found_under_former_names_and_spares_the_one_that_took_its_name() {
        let timeline = timeline(&[&["id", "mail"], &["id", "contact"], &["id", "contact", "mail"]]);
        let names = |column: &str| timeline.names_of(&[column.into()], &["contact".into(), "mail".into()]);
        let has = |column, epoch: usize, name: &str| names(column)[epoch].contains(name);
        assert!(has("contact", 0, "mail") && has("contact", 2, "contact") && !has("contact", 2, "mail"));
        assert!(has("mail", 2, "mail") && !has("mail", 0, "mail") && !has("mail", 2, "contact"));
    }

    #[test]
    fn a_column_stands_for_the_one_that_it_replaced() {
        let timeline = timeline(&[&["id", "mail", "new"], &["id", "", "mail"], &["id", "", "contact"]]);
        let names = timeline.names_of(&["contact".into()], &["contact".into()]);
        assert!(names[0].contains("mail") && names[0].contains("new"));
    }

    #[test]
    fn a_key_goes_by_the_names_of_any_epoch() {
        let timeline = timeline(&[&["id"], &["key"]]);
        let key =
            timeline.with_present_names(&Image::parse(r#"{"id":1}"#).unwrap(), &["key".into()]).unwrap();
        let spelled: Vec<_> = timeline.translate(1, &key).iter().flatten().map(Image::text).collect();
        assert_eq!(spelled, [r#"{"id":1}"#, r#"{"key":1}"#]);
    }
}
