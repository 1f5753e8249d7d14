//! Places in the stream a rename that only the catalog shows.
//!
//! pgoutput does not describe a table again when its root is renamed, or before PostgreSQL 16 its schema. The rename
//! lies somewhere before the look that has found it. Transaction ids suggest where, but mislead if transactions
//! overlap. So they decide only where no change is lost by that.

use std::cell::Cell;

use wal2cdc_core::model::TableName;

use super::host::RelayHost;
use super::memory::Lineage;
use super::planner::Commit;
use crate::lsn::Lsn;
use crate::postgres::precedes;

/// Which name a change gets if it may be from either side of the rename.
#[derive(Clone, Copy, PartialEq)]
pub enum InDoubt {
    Former,
    Present,
    ByIds,
}

impl InDoubt {
    /// Prefers the name that the lists take.
    pub fn of(is_former_captured: bool, is_present_captured: bool) -> Self {
        match (is_former_captured, is_present_captured) {
            (true, false) => Self::Former,
            (false, true) => Self::Present,
            _ => Self::ByIds,
        }
    }
}

/// Today's names of a table and of its parents, which its plan does not have yet.
pub struct Rename {
    pub name: TableName,
    pub lineage: Lineage,
    /// The table's own name in the plan.
    pub former: TableName,
    /// All that commits from here on has today's names.
    pub certain_from: Lsn,
    /// By their ids, the first transaction that has them. `None` if that is not ahead.
    pub first_xid: Option<u32>,
    pub in_doubt: InDoubt,
    /// Given once, when a change gets another name than its id suggests.
    pub warning: Cell<Option<String>>,
}

impl Rename {
    /// Tells whether a transaction is to have today's names, and whether its id suggests otherwise.
    fn place(&self, commit: Commit) -> (bool, bool) {
        let seems_later = self.first_xid.is_none_or(|first| !precedes(commit.xid, first));
        match self.in_doubt {
            _ if commit.lsn >= self.certain_from => (true, false),
            InDoubt::Former => (false, seems_later),
            InDoubt::Present => (true, !seems_later),
            InDoubt::ByIds => (seems_later, false),
        }
    }

    /// Whether a transaction is to have today's names.
    pub fn applies(&self, commit: Commit, host: &RelayHost) -> bool {
        let (applies, is_doubtful) = self.place(commit);
        if let Some(message) = is_doubtful.then(|| self.warning.take()).flatten() {
            host.doubt(
                message,
                "This lasts until the relay has read what was committed before it saw the new name.",
            );
        }
        applies
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Places four transactions around a rename by transaction 100, which was found at position 1000.
    fn placed(in_doubt: InDoubt) -> [(bool, bool); 4] {
        let rename = Rename {
            name: TableName::default(),
            lineage: Lineage::default(),
            former: TableName::default(),
            certain_from: Lsn(1000),
            first_xid: Some(100),
            in_doubt,
            warning: Cell::default(),
        };
        [(99, 999), (100, 999), (99, 1000), (100, 1000)]
            .map(|(xid, lsn)| rename.place(Commit { xid, lsn: Lsn(lsn) }))
    }

    #[test]
    fn a_change_in_doubt_gets_the_name_that_is_captured() {
        let certain = (true, false);
        assert_eq!(placed(InDoubt::of(true, false)), [(false, false), (false, true), certain, certain]);
        assert_eq!(placed(InDoubt::of(false, true)), [(true, true), (true, false), certain, certain]);
    }

    #[test]
    fn ids_decide_where_the_lists_take_both_names_or_neither() {
        for is_captured in [true, false] {
            let sides = placed(InDoubt::of(is_captured, is_captured));
            assert_eq!(sides, [(false, false), (true, false), (true, false), (true, false)]);
        }
    }
}
