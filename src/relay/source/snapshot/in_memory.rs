//! A snapshot in memory, for the pipeline's tests.

use super::{LoadState, Snapshot, Step};
use crate::error::Result;
use crate::lsn::Lsn;

/// Gives a snapshot of one table without a key, whose rows come one by one.
pub fn snapshot(lsn: Lsn, lines: Vec<String>) -> Box<dyn Snapshot> {
    Box::new(MemorySnapshot { lsn, lines: lines.into_iter() })
}

struct MemorySnapshot {
    lsn: Lsn,
    lines: std::vec::IntoIter<String>,
}

impl Snapshot for MemorySnapshot {
    fn lsn(&self) -> Lsn {
        self.lsn
    }

    fn plan(&mut self, _: &mut LoadState) -> Result<u64> {
        Ok(self.lines.len() as u64)
    }

    fn next(&mut self, _: &mut LoadState) -> Result<Option<Step>> {
        Ok(self.lines.next().map(|line| Step::Send(line.into_bytes())))
    }
}
