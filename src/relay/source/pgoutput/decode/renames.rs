//! Places in the stream a rename that only the catalog shows.
//!
//! pgoutput does not describe a table again when its root is renamed, or before PostgreSQL 16 its schema. The rename
//! lies somewhere before the look that has found it. Transaction ids suggest where, but mislead if transactions
//! overlap. So they decide only where no change is lost by that.

use std::cell::Cell;
use std::collections::HashMap;

use wal2cdc_core::model::TableName;

use super::host::RelayHost;
use super::memory::Lineage;
use super::planner::Commit;
use crate::lsn::Lsn;
use crate::postgres::precedes;

/// A transaction is taken to be open while fewer than this many others begin. In time every id seems to lie ahead.
const MAX_OVERLAP: u32 = 1 << 24;

fn began_before(xid: u32, other: u32) -> bool {
    (1..MAX_OVERLAP).contains(&other.wrapping_sub(xid))
}

/// A table's own name, and its parents'.
#[derive(Clone, Default, PartialEq)]
pub struct Names {
    pub own: TableName,
    pub lineage: Lineage,
}

/// The source at a moment when it had the present names.
#[derive(Clone, Copy, Default)]
pub struct Sighting {
    pub lsn: Lsn,
    pub next_xid: u32,
}

/// Which names a change gets if it may be from either side of the rename.
#[derive(Clone, Copy, PartialEq)]
pub enum InDoubt {
    Former,
    Present,
    ByIds,
}

impl InDoubt {
    /// Prefers the names that the lists take.
    pub fn of(is_former_captured: bool, is_present_captured: bool) -> Self {
        match (is_former_captured, is_present_captured) {
            (true, false) => Self::Former,
            (false, true) => Self::Present,
            _ => Self::ByIds,
        }
    }
}

/// How today's names differ from those in a plan.
pub struct Rename {
    pub former: Names,
    pub present: Names,
    pub seen: Sighting,
    /// By their ids, the first transaction after the rename. `None` if that is not ahead.
    pub first_xid: Option<u32>,
    pub in_doubt: InDoubt,
    /// Given once, when a change gets other names than its id suggests.
    pub warning: Cell<Option<String>>,
}

#[derive(Debug, PartialEq)]
enum Side {
    Before,
    After,
    /// After, but a transaction that began before this one may yet commit changes from before.
    AfterFrom(u32),
}

impl Rename {
    /// Gives a transaction's side, and whether its id suggests the other. `successor` is the transaction in which
    /// pgoutput has described another table under the former name.
    fn place(&self, commit: Commit, successor: Option<u32>) -> (Side, bool) {
        let Commit { xid, lsn } = commit;
        let (is_seen, seems_later) =
            (lsn >= self.seen.lsn, self.first_xid.is_none_or(|it| !precedes(xid, it)));
        match (self.in_doubt, successor) {
            (InDoubt::Former, Some(it)) if it == xid => (Side::AfterFrom(it), false),
            (InDoubt::Former, _) if is_seen && !began_before(xid, self.seen.next_xid) => {
                (Side::AfterFrom(self.seen.next_xid), false)
            }
            (InDoubt::Former, Some(it)) if seems_later && precedes(it, xid) => (Side::AfterFrom(it), false),
            (InDoubt::Former, _) => (Side::Before, seems_later),
            (InDoubt::Present, _) => (Side::After, !is_seen && !seems_later),
            (InDoubt::ByIds, _) if is_seen || seems_later || successor == Some(xid) => (Side::After, false),
            (InDoubt::ByIds, _) => (Side::Before, false),
        }
    }
}

/// What a session knows of its tables' names, beyond their descriptions.
#[derive(Default)]
pub struct Renames {
    /// The names that tables have got since they were described.
    assumed: HashMap<u32, TableName>,
    /// The table last described under each name since the names have changed, and in which transaction.
    holders: HashMap<TableName, (u32, u32)>,
    /// The former names of tables, for the transactions that began before an id.
    former: HashMap<u32, (Names, u32)>,
}

impl Renames {
    pub fn assumed(&self, table: u32) -> Option<&TableName> {
        self.assumed.get(&table)
    }

    pub fn describe(&mut self, table: u32, name: TableName, xid: u32) {
        self.forget(table);
        self.holders.insert(name, (table, xid));
    }

    pub fn forget(&mut self, table: u32) {
        self.assumed.remove(&table);
        self.former.remove(&table);
    }

    /// Forgets the holders of names that `is_current` turns down.
    pub fn retain_holders(&mut self, is_current: impl Fn(u32) -> bool) {
        self.holders.retain(|_, (table, _)| is_current(*table));
    }

    /// Gives a table other names. `former` are those for the transactions that began before an id.
    pub fn assume(&mut self, table: u32, names: &Names, former: Option<(Names, u32)>) {
        self.forget(table);
        self.assumed.insert(table, names.own.clone());
        self.former.extend(former.map(|former| (table, former)));
    }

    /// Gives a table's former names again, if the transaction was open while it had them.
    #[inline]
    pub fn go_back(&mut self, table: u32, xid: u32) -> Option<Names> {
        self.former.get(&table).filter(|(_, until)| began_before(xid, *until))?;
        let (names, _) = self.former.remove(&table)?;
        self.assume(table, &names, None);
        Some(names)
    }

    /// Gives a table's present names, if the transaction is to have them.
    pub fn go_on(&mut self, table: u32, rename: &Rename, commit: Commit, host: &RelayHost) -> Option<Names> {
        let holder = self.holders.get(&rename.former.own).filter(|(holder, _)| *holder != table);
        let (side, is_doubtful) = rename.place(commit, holder.map(|(_, xid)| *xid));
        if let Some(message) = is_doubtful.then(|| rename.warning.take()).flatten() {
            host.doubt(
                message,
                "This lasts until the relay has read the transactions that began before it saw the new name.",
            );
        }
        let former = match side {
            Side::Before => return None,
            Side::After => None,
            Side::AfterFrom(xid) => Some((rename.former.clone(), xid)),
        };
        self.assume(table, &rename.present, former);
        Some(rename.present.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::Side::{After, AfterFrom, Before};
    use super::*;

    /// Places a transaction beside a rename by transaction 100, which was seen at position 1000, before 110 began.
    fn place(captured: (bool, bool), xid: u32, lsn: u64, successor: Option<u32>) -> (Side, bool) {
        let rename = Rename {
            former: Names::default(),
            present: Names::default(),
            seen: Sighting { lsn: Lsn(1000), next_xid: 110 },
            first_xid: Some(100),
            in_doubt: InDoubt::of(captured.0, captured.1),
            warning: Cell::default(),
        };
        rename.place(Commit { xid, lsn: Lsn(lsn) }, successor)
    }

    #[test]
    fn a_table_that_leaves_the_lists_keeps_its_name_for_all_that_began_before_the_look() {
        let placed = [(99, 999), (100, 999), (109, 1000), (110, 1000)]
            .map(|(xid, lsn)| place((true, false), xid, lsn, None));
        assert_eq!(placed, [(Before, false), (Before, true), (Before, true), (AfterFrom(110), false)]);
    }

    #[test]
    fn a_successor_ends_the_former_name_unless_the_rename_is_still_ahead() {
        let placed = [(99, 90), (104, 105), (105, 105), (106, 105)]
            .map(|(xid, it)| place((true, false), xid, 999, Some(it)).0);
        assert_eq!(placed, [Before, Before, AfterFrom(105), AfterFrom(105)]);
    }

    #[test]
    fn a_table_that_enters_the_lists_has_its_name_at_once() {
        let placed =
            [(99, 999), (100, 999), (99, 1000)].map(|(xid, lsn)| place((false, true), xid, lsn, None));
        assert_eq!(placed, [(After, true), (After, false), (After, false)]);
    }

    #[test]
    fn ids_decide_where_the_lists_take_both_names_or_neither() {
        for captured in [(true, true), (false, false)] {
            let placed =
                [(99, 999), (100, 999), (99, 1000)].map(|(xid, lsn)| place(captured, xid, lsn, None));
            assert_eq!(placed, [(Before, false), (After, false), (After, false)]);
        }
    }
}
