//! What happens to a record whose value could not be fetched: `reselect.error.handling.mode`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tracing::warn;
use wal2cdc_core::template::reselect::Request;

use super::rows::Miss;
use crate::error::{Error, Result};
use crate::lsn::Lsn;

/// Misses of one kind in one table are logged at once, and then summed up this often.
const SUM_EVERY: Duration = Duration::from_secs(60);

pub struct Reporter {
    must_fetch: bool,
    /// For each table and reason, the misses since the one that was logged.
    unlogged: HashMap<(String, String), u64>,
    since: Instant,
}

impl Reporter {
    pub fn new(must_fetch: bool) -> Self {
        Self { must_fetch, unlogged: HashMap::new(), since: Instant::now() }
    }

    /// Warns or fails. It never shows the key, which may be a masked value.
    pub fn miss(&mut self, request: &Request, column: usize, miss: &Miss) -> Result<()> {
        let reason = match miss {
            Miss::TooBig => "the event would be larger than max.event.bytes",
            Miss::Other(reason) => reason,
        };
        let message = || {
            let (name, commit) =
                (&request.columns[column].column.name, Lsn(request.commit_lsn.unwrap_or_default()));
            format!(
                "cannot reselect column \"{name}\" of table {} for the commit at {commit}: {reason}",
                request.table
            )
        };
        match miss {
            Miss::TooBig if request.oversize_stops => {
                return Err(Error::fatal(message())
                    .hint("Raise max.event.bytes, or set oversize.handling=placeholder."));
            }
            Miss::Other(_) if self.must_fetch => {
                return Err(Error::fatal(message())
                    .hint("With reselect.error.handling.mode=warn the event is sent without the value."));
            }
            _ => {}
        }
        let kind = (request.table.clone(), reason.to_owned());
        self.unlogged.entry(kind).and_modify(|count| *count += 1).or_insert_with(|| {
            warn!("{}", message());
            0
        });
        Ok(())
    }

    pub fn sum_up_if_due(&mut self) {
        if !self.unlogged.is_empty() && self.since.elapsed() > SUM_EVERY {
            self.sum_up();
        }
    }

    fn sum_up(&mut self) {
        for ((table, reason), values) in self.unlogged.drain().filter(|(_, count)| *count > 0) {
            warn!(table, values, "more values could not be reselected: {reason}");
        }
        self.since = Instant::now();
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.sum_up();
    }
}
