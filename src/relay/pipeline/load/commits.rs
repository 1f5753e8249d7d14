//! Decides when finished parts are stored. A kill repeats all that is not, but each commit holds the sink up.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::pipeline::delivery::Delivery;

/// The time between two commits, as a multiple of the time that one takes, and its limits.
const SPACING: u32 = 8;
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_millis(400);
/// The fewest commits for a whole load. One that has been interrupted may well be again.
const COMMITS_AT_FIRST: u64 = 20;
const COMMITS_WHEN_RESUMED: u64 = 200;

pub struct CommitSchedule {
    has_news: bool,
    due_at: Instant,
    /// The rows that had been sent at the last commit.
    committed_rows: u64,
    estimated_rows: u64,
    fewest: u64,
}

impl CommitSchedule {
    pub fn new(rows_sent: u64, rows_left: u64) -> Self {
        Self {
            has_news: false,
            due_at: Instant::now(),
            committed_rows: rows_sent,
            estimated_rows: rows_sent + rows_left,
            fewest: if rows_sent == 0 { COMMITS_AT_FIRST } else { COMMITS_WHEN_RESUMED },
        }
    }

    /// Notes that a part has been finished.
    pub fn note_advance(&mut self) {
        self.has_news = true;
    }

    pub fn commit_if_due(&mut self, delivery: &mut Delivery) -> Result<()> {
        let (started, rows) = (Instant::now(), delivery.position().load.rows);
        let are_many = rows - self.committed_rows > self.estimated_rows.max(rows) / self.fewest;
        if !self.has_news || (started < self.due_at && !are_many) {
            return delivery.commit_if_due(false);
        }
        delivery.commit()?;
        (self.has_news, self.committed_rows) = (false, rows);
        self.due_at = Instant::now() + (started.elapsed() * SPACING).clamp(SHORTEST, LONGEST);
        Ok(())
    }
}
