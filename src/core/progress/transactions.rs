//! Tells the commits that may have events for a reader from those that cannot: its own reads, rounds of the change
//! logs, and work on the catalogs or the extension's tables alone. Otherwise no reader would ever have caught up.
//!
//! A read's transaction usually writes what it has read to a table. It counts only if the feed captures what it writes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::SlotState;
use super::record::{StoredPosition, Target, WalRecord};

/// Lower numbers are the catalogs'.
const FIRST_USER_FILE: u32 = 16384;
pub const LOG_SLOTS: &str = "wal2cdc_logs_";

/// How a transaction has ended, as far as one slot is concerned.
pub enum TransactionOutcome {
    Changes { at: i64 },
    Read { position: u64, at: i64 },
    FailedRead,
}

/// What a transaction has done. Of several things the last kind counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Internal,
    Changes,
    LogRound,
    /// Of this slot, up to that position.
    Read(u64),
}

pub struct Transactions<'a> {
    slot: &'a SlotState,
    own_files: &'a [(u32, u32)],
    /// By transaction or subtransaction, with the position of its first record.
    open: FxHashMap<u32, (Work, u64)>,
    /// What each has written, if the slot can tell what it captures.
    targets: FxHashMap<u32, FxHashSet<Target>>,
}

impl<'a> Transactions<'a> {
    pub fn new(slot: &'a SlotState, own_files: &'a [(u32, u32)]) -> Self {
        Self { slot, own_files, open: FxHashMap::default(), targets: FxHashMap::default() }
    }

    /// Takes a record from before the slot's position, where a read's transaction may have written already.
    pub fn note_earlier(&mut self, xid: u32, record: &WalRecord) {
        match *record {
            WalRecord::Commit { xid, subxids, .. } | WalRecord::Abort { xid, subxids } => {
                drop(self.end(xid, subxids))
            }
            _ => self.note_targets(xid, record),
        }
    }

    fn note_targets(&mut self, xid: u32, record: &WalRecord) {
        if xid == 0 || self.slot.captures.is_none() {
            return;
        }
        let mut add = |target| self.targets.entry(xid).or_default().extend([target]);
        match *record {
            WalRecord::Write { database, file, .. }
                if Some(database) == self.slot.database
                    && file >= FIRST_USER_FILE
                    && !self.own_files.contains(&(database, file)) =>
            {
                add(Target::File(file))
            }
            WalRecord::Truncate(ref tables) => tables.iter().copied().map(Target::Table).for_each(add),
            WalRecord::Message => add(Target::Message),
            _ => {}
        }
    }

    pub fn note(&mut self, lsn: u64, xid: u32, record: WalRecord) -> Option<TransactionOutcome> {
        // A standby needs every commit.
        let Some(own_database) = self.slot.database else {
            return if let WalRecord::Commit { at, .. } = record {
                Some(TransactionOutcome::Changes { at })
            } else {
                None
            };
        };
        self.note_targets(xid, &record);
        let work = match record {
            WalRecord::Write { database, file, update } if database == own_database => {
                self.classify((database, file), StoredPosition::parse(update, xid))
            }
            WalRecord::Truncate(_) | WalRecord::Message => Work::Changes,
            WalRecord::Upkeep => Work::Internal,
            WalRecord::Commit { xid, subxids, database, at } => {
                let (work, targets) = self.end(xid, subxids);
                let is_captured =
                    |target| self.slot.captures.as_ref().is_some_and(|captures| captures(target));
                return match work {
                    _ if database != own_database => None,
                    Some(Work::Read(_)) if targets.into_iter().any(is_captured) => {
                        Some(TransactionOutcome::Changes { at })
                    }
                    Some(Work::Read(position)) => Some(TransactionOutcome::Read { position, at }),
                    Some(Work::Internal | Work::LogRound) => None,
                    // One that has shown nothing may have written before the search began.
                    Some(Work::Changes) | None => Some(TransactionOutcome::Changes { at }),
                };
            }
            WalRecord::Abort { xid, subxids } => {
                return matches!(self.end(xid, subxids).0?, Work::Read(_))
                    .then_some(TransactionOutcome::FailedRead);
            }
            WalRecord::Write { .. } | WalRecord::Other => return None,
        };
        if xid != 0 {
            let (known, _) = self.open.entry(xid).or_insert((work, lsn));
            *known = work.max(*known);
        }
        None
    }

    fn classify(&self, file: (u32, u32), stored: Option<StoredPosition>) -> Work {
        match stored {
            Some(stored) if stored.slot == self.slot.name => Work::Read(stored.lsn),
            Some(stored) if stored.slot.starts_with(LOG_SLOTS) => Work::LogRound,
            None if file.1 >= FIRST_USER_FILE && !self.own_files.contains(&file) => Work::Changes,
            _ => Work::Internal,
        }
    }

    fn end(&mut self, xid: u32, subxids: &[u32]) -> (Option<Work>, FxHashSet<Target>) {
        let xids = || subxids.iter().chain([&xid]);
        let work = xids().filter_map(|xid| Some(self.open.remove(xid)?.0)).max();
        (work, xids().filter_map(|xid| self.targets.remove(xid)).flatten().collect())
    }

    /// Returns where a later search must begin so as not to take an open transaction for one with changes.
    pub fn first_needed(&self) -> Option<u64> {
        self.open.values().filter(|(work, _)| *work != Work::Changes).map(|(_, lsn)| *lsn).min()
    }
}
