//! Decides when a batch, the records between two commits, ends. This is the same for every sink.

use std::time::{Duration, Instant};

use super::SinkConfig;
use crate::error::Result;
use crate::settings::Document;

/// How long a batch may stay open.
#[derive(Clone, Copy)]
pub struct BatchPolicy {
    /// The limit once it has whole transactions.
    pub usual: Duration,
    /// The limit when only the position has moved.
    pub idle: Duration,
    /// The limit for one transaction or a snapshot, which is then committed in parts.
    pub longest: Duration,
}

impl BatchPolicy {
    /// Reads `sink.commit.interval.ms`.
    pub fn take(document: &mut Document, sink: Option<&dyn SinkConfig>) -> Result<Self> {
        let default = if sink.is_some_and(|sink| sink.shows_at_commit()) { 100 } else { 500 };
        // A sink aborts a transaction that is open too long.
        let limit =
            sink.and_then(|sink| sink.transaction_timeout()).map_or(Duration::MAX, |timeout| timeout / 4);
        let usual = Duration::from_millis(
            document.number("sink.commit.interval.ms", 0..=600_000)?.unwrap_or(default),
        );
        let longest = usual.max(Duration::from_secs(1)).min(limit);
        Ok(Self { usual: usual.min(longest), idle: (usual * 5).min(longest), longest })
    }
}

/// Counts the records since the last commit.
pub struct Batch {
    policy: BatchPolicy,
    opened_at: Instant,
    /// When the first record since the last transaction's end was sent.
    part_started_at: Option<Instant>,
    records: u64,
}

impl Batch {
    pub fn new(policy: BatchPolicy) -> Self {
        Self { policy, opened_at: Instant::now(), part_started_at: None, records: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// Counts records that have been sent.
    pub fn add(&mut self, records: usize) {
        self.part_started_at.get_or_insert_with(Instant::now);
        self.records += records as u64;
    }

    /// Whether to commit now. It prefers the end of a transaction, so that only a long one is committed in parts.
    pub fn is_due(&mut self, between_transactions: bool) -> bool {
        if between_transactions {
            self.part_started_at = None;
        }
        match self.part_started_at {
            Some(start) => start.elapsed() >= self.policy.longest,
            None if self.is_empty() => self.opened_at.elapsed() >= self.policy.idle,
            None => between_transactions && self.opened_at.elapsed() >= self.policy.usual,
        }
    }

    /// Starts the next batch, and gives the number of records in this one.
    pub fn finish(&mut self) -> u64 {
        std::mem::replace(self, Self::new(self.policy)).records
    }
}
