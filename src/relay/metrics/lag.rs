//! How far the sink is behind the server, in bytes and in seconds.

use std::collections::VecDeque;
use std::time::SystemTime;

use crate::lsn::Lsn;

const MAX_MARKS: usize = 1024;

#[derive(Default)]
pub struct Lag {
    confirmed: Option<Lsn>,
    end_of_wal: Lsn,
    /// Unconfirmed positions, each with a time by which it had been written.
    marks: VecDeque<(Lsn, SystemTime)>,
}

impl Lag {
    pub fn note_written(&mut self, lsn: Lsn, by: SystemTime) {
        self.end_of_wal = self.end_of_wal.max(lsn);
        if self.confirmed.is_none_or(|confirmed| lsn > confirmed) && self.marks.len() < MAX_MARKS {
            self.marks.push_back((lsn, by));
        }
    }

    pub fn note_confirmed(&mut self, lsn: Lsn) {
        self.confirmed = Some(lsn);
        self.marks.retain(|(mark, _)| *mark > lsn);
    }

    pub fn bytes(&self) -> u64 {
        self.confirmed.map_or(0, |confirmed| self.end_of_wal.0.saturating_sub(confirmed.0))
    }

    pub fn seconds(&self) -> f64 {
        let oldest = self.marks.iter().map(|(_, time)| *time).min();
        oldest.and_then(|time| time.elapsed().ok()).unwrap_or_default().as_secs_f64()
    }
}
