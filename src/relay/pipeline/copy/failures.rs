//! Counts the syncs that have failed in a row, and says what the next one does about them.

use std::collections::BTreeMap;
use std::time::Duration;

/// After this many, the tables that migrations have overtaken are locked before the snapshot is taken.
const BEFORE_LOCK: u32 = 3;
/// After this many, which take about a second, a transaction that has altered the copy is rolled back to let readers in.
const BEFORE_ROLLBACK: u32 = 5;
/// An error that a migration may have caused is lasting once it has come this often.
const MAX_DOUBTFUL: u32 = 12;
/// After this many, which take about half a minute, a table is replaced although its successor is not published.
const BEFORE_UNPUBLISHED: u32 = 12;
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The members of each table, by the table's oid.
pub type Families = BTreeMap<u32, Vec<u32>>;

#[derive(Default)]
pub struct Failures {
    count: u32,
    /// How often each table has been the cause, and its members at the last time.
    tables: BTreeMap<u32, (u32, Vec<u32>)>,
    last_table: Option<u32>,
}

impl Failures {
    pub fn note_table(&mut self, table: u32, members: Vec<u32>) {
        let (count, known) = self.tables.entry(table).or_default();
        (*count, *known, self.last_table) = (*count + 1, members, Some(table));
    }

    /// Counts one, and gives the pause before the next try.
    pub fn add(&mut self) -> Duration {
        self.count += 1;
        RETRY_PAUSE.saturating_mul(1 << self.count.min(10)).min(LONGEST_PAUSE)
    }

    /// Gives the last table that failed, and those that keep failing, which could otherwise take turns for ever.
    pub fn to_lock(&self) -> Families {
        let is_locked =
            |table, count| self.count >= BEFORE_LOCK && (count > 1 || self.last_table == Some(table));
        let locked = self.tables.iter().filter(|(table, (count, _))| is_locked(**table, *count));
        locked.map(|(table, (_, members))| (*table, members.clone())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether a lock has not helped either.
    pub fn is_stuck(&self) -> bool {
        self.count > BEFORE_LOCK
    }

    pub fn wants_rollback(&self) -> bool {
        self.count > BEFORE_ROLLBACK
    }

    pub fn may_be_overtaken(&self) -> bool {
        self.count < MAX_DOUBTFUL
    }

    pub fn may_await_publication(&self) -> bool {
        self.count < BEFORE_UNPUBLISHED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locked_after(tables: &[u32]) -> Vec<u32> {
        let mut failures = Failures::default();
        for &table in tables {
            failures.note_table(table, vec![table]);
            failures.add();
        }
        failures.to_lock().into_keys().collect()
    }

    #[test]
    fn only_the_last_table_and_those_that_keep_failing_are_locked() {
        assert!(locked_after(&[1, 1]).is_empty());
        assert_eq!(locked_after(&[1, 2, 3]), [3]);
        assert_eq!(locked_after(&[1, 2, 2, 2, 3]), [2, 3]);
    }
}
