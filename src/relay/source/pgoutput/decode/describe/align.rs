//! Finds a change's columns in today's catalog, where they may have been renamed or dropped.

use std::collections::HashMap;

use super::super::catalog::Attribute;
use super::super::message::RelationColumn;

/// Gives, for each column, the attributes that it may be. `may_be_newer` tells of a catalog row's writer.
///
/// Columns never change places. So one whose name is gone lies between its neighbours, in a row that is newer.
pub fn align<'a>(
    columns: &[RelationColumn],
    attributes: &'a [Attribute],
    may_be_newer: impl Fn(u32) -> bool,
) -> Vec<Vec<&'a Attribute>> {
    let live = attributes.iter().filter(|attribute| !attribute.is_dropped);
    let mut by_name: HashMap<_, _> = live.map(|attribute| (&attribute.name, attribute)).collect();
    let mut found: Vec<Vec<_>> =
        columns.iter().map(|it| by_name.remove(&it.name).into_iter().collect()).collect();
    let is_free = |it: &&Attribute| it.is_dropped || (!it.is_generated && by_name.contains_key(&it.name));

    let mut end = 0;
    while let Some(start) = (end..found.len()).find(|&at| found[at].is_empty()) {
        end = (start..found.len()).find(|&at| !found[at].is_empty()).unwrap_or(found.len());
        let after = start.checked_sub(1).map_or(0, |before| found[before][0].number);
        let before = found.get(end).map(|next| next[0].number);
        let is_between =
            |it: &&Attribute| it.number > after && before.is_none_or(|before| it.number < before);
        let between: Vec<_> = attributes.iter().filter(is_free).filter(is_between).collect();
        let mut newer: Vec<_> = between.iter().copied().filter(|it| may_be_newer(it.writer)).collect();
        if before.is_none() {
            // Those that were added since come last.
            newer.truncate(end - start);
        }
        match [&between, &newer].into_iter().find(|attributes| attributes.len() == end - start) {
            Some(attributes) => {
                found[start..end].iter_mut().zip(attributes).for_each(|(it, one)| it.push(one))
            }
            None if between.len() > end - start => found[start..end].fill(between.clone()),
            None => found[start..end].fill(attributes.iter().filter(is_free).collect()),
        }
    }
    found
}

/// Gives the columns' numbers by their places alone, or nothing if those do not fit the names that are unchanged.
pub fn by_place(
    columns: &[RelationColumn],
    attributes: &[Attribute],
    is_newer: impl Fn(u32) -> bool,
) -> Vec<i16> {
    let was_sent = |it: &&Attribute| match it.is_dropped {
        true => is_newer(it.writer),
        false => !it.is_generated || columns.iter().any(|column| column.name == it.name),
    };
    let then: Vec<_> = attributes.iter().filter(was_sent).collect();
    let fits = |(at, it): (usize, &&Attribute)| {
        columns.get(at).is_some_and(|column| column.name == it.name) || is_newer(it.writer)
    };
    match then.len() >= columns.len() && then.iter().enumerate().all(fits) {
        true => then.iter().take(columns.len()).map(|it| it.number).collect(),
        false => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `today`, `-` is a dropped attribute, and `*` marks a newer row.
    fn numbers(then: &str, today: &str) -> Vec<Vec<i16>> {
        let columns: Vec<_> = then
            .split(' ')
            .map(|name| RelationColumn { name: name.into(), ..RelationColumn::default() })
            .collect();
        let attribute = |(number, name): (i16, &str)| Attribute {
            number,
            name: name.trim_end_matches('*').into(),
            is_dropped: name.starts_with('-'),
            writer: name.ends_with('*').into(),
            ..Attribute::default()
        };
        let attributes: Vec<_> = (1..).zip(today.split(' ')).map(attribute).collect();
        let aligned = align(&columns, &attributes, |writer| writer == 1);
        aligned.iter().map(|candidates| candidates.iter().map(|it| it.number).collect()).collect()
    }

    #[test]
    fn a_renamed_or_dropped_column_is_found_between_its_neighbours() {
        assert_eq!(numbers("a b c", "a x* c"), [[1], [2], [3]]);
        assert_eq!(numbers("a b c", "a - x* -* y*"), [[1], [3], [4]]);
        assert_eq!(numbers("b c", "- x* c"), [[2], [3]]);
    }

    #[test]
    fn a_column_that_cannot_be_told_has_all_its_candidates() {
        assert_eq!(numbers("a b c", "a - x c"), [vec![1], vec![2, 3], vec![4]]);
        assert!(align(&[RelationColumn::default()], &[], |_| true)[0].is_empty());
    }
}
