//! The tables that a table inherits from, and those that inherit from it. None of this locks a table.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use wal2cdc_core::capture::RelationKind;

use super::class::Class;
use super::partitions;
use super::relation::Relation;
use super::rows::{Index, Key, PgInherits, View};

/// `InheritsRelidSeqnoIndexId` and `InheritsParentIndexId`.
const BY_CHILD: Index<PgInherits> = Index::new(2680);
const BY_PARENT: Index<PgInherits> = Index::new(2187);

/// A table's parents, in the order of its INHERITS clause.
pub(super) fn parents(view: View, table: u32) -> Vec<u32> {
    let mut links = view.collect(BY_CHILD, &[Key::Oid(table)], |link, _| Some(*link));
    links.sort_by_key(|link| link.place);
    links.into_iter().map(|link| link.parent).collect()
}

/// All that can be reached from a table, nearest first and without the table itself.
fn reach(table: u32, next: impl Fn(u32) -> Vec<u32>) -> Vec<u32> {
    let (mut seen, mut queue, mut found) =
        (FxHashSet::from_iter([table]), VecDeque::from([table]), Vec::new());
    while let Some(table) = queue.pop_front() {
        pgrx::check_for_interrupts!();
        for other in next(table).into_iter().filter(|other| seen.insert(*other)) {
            found.push(other);
            queue.push_back(other);
        }
    }
    found
}

/// A table's first parent, the first parent of that, and so on up to the root.
pub fn first_parents(table: u32) -> Vec<u32> {
    reach(table, |table| parents(View::Latest, table).into_iter().take(1).collect())
}

/// A table's partitions or children, and theirs.
pub fn descendants(table: u32) -> Vec<u32> {
    reach(table, |table| View::Latest.collect(BY_PARENT, &[Key::Oid(table)], |link, _| Some(link.child)))
}

impl Relation<'_> {
    /// The partitioned tables above a partition, the root last.
    pub fn ancestors(&self) -> Vec<u32> {
        partitions::partitioned_above(&self.class())
    }

    /// Its parents by inheritance and all of theirs, nearest first. A partition has none.
    pub fn inheritance_ancestors(&self) -> Vec<u32> {
        if self.is_partition() { Vec::new() } else { reach(self.oid(), |table| parents(View::Latest, table)) }
    }

    /// Its first parent by inheritance, the first parent of that, and so on up to the root.
    pub fn first_parents(&self) -> Vec<u32> {
        if self.is_partition() { Vec::new() } else { first_parents(self.oid()) }
    }

    /// The tables that it is a partition or a child of.
    pub fn all_ancestors(&self) -> Vec<u32> {
        if self.is_partition() { self.ancestors() } else { self.inheritance_ancestors() }
    }

    /// Whether a child by inheritance that writes WAL is not among `tables`.
    pub fn has_children_beyond(&self, tables: &FxHashSet<u32>) -> bool {
        let writes_wal = |class: Class| class.kind() == RelationKind::Table && class.is_logged();
        let is_left = |child: u32| !tables.contains(&child) && Class::of(child).is_some_and(writes_wal);
        !self.is_partitioned() && descendants(self.oid()).into_iter().any(is_left)
    }
}
