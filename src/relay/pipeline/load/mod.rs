//! Decides whether a snapshot is due, and sends it so that it meets the stream.

mod commits;
mod progress;

use std::time::{Duration, Instant};

use self::commits::CommitSchedule;
use self::progress::LoadProgress;
use super::delivery::Delivery;
use super::position::Position;
use crate::config::SnapshotMode;
use crate::error::Result;
use crate::metrics::Metrics;
use crate::record::Record;
pub use crate::source::snapshot::LoadState;
use crate::source::snapshot::{Snapshot, SnapshotCut, Step};
use crate::stop::StopHandle;

/// The time that the server gets to flush an asynchronous commit.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// Whether a snapshot must be sent: at a first start, or after an interrupted one.
pub fn is_due(mode: SnapshotMode, stored: Option<&Position>) -> bool {
    mode != SnapshotMode::NoData && stored.is_none_or(|stored| stored.snapshot_pending)
}

/// Whether `initial_only` has done its work. Its slot may be gone then.
pub fn was_the_only_task(mode: SnapshotMode, stored: Option<&Position>) -> bool {
    mode == SnapshotMode::InitialOnly && !is_due(mode, stored)
}

/// Gives an unfinished first load up under `no_data`, and says whether it has. Its other tables are then reported.
pub fn give_up_if_unwanted(mode: SnapshotMode, stored: &mut Position) -> bool {
    let is_unwanted = mode == SnapshotMode::NoData && stored.snapshot_pending;
    if is_unwanted {
        stored.snapshot_pending = false;
        stored.backfill.note_load_given_up(stored.load.give_up());
    }
    is_unwanted
}

/// Sends the changes from before the snapshot, and then the rows that are left, or as many as come before a stop.
///
/// A new slot has no such changes. After an interruption they bring the rows that the earlier attempts sent up to
/// date, and no row then follows a newer state of itself.
pub(super) fn send(
    mut snapshot: Box<dyn Snapshot>,
    delivery: &mut Delivery,
    metrics: &Metrics,
    stop: &StopHandle,
) -> Result<()> {
    metrics.snapshot_running.set(1);
    // Before the stream moves: a table that is no longer captured misses changes from here on.
    let estimated_rows = match snapshot.plan(&mut delivery.position().load) {
        Err(_) if stop.is_requested() => return delivery.commit(),
        planned => planned?,
    };
    delivery.stream_until(snapshot.lsn())?;
    let (mut progress, mut commits) = (
        LoadProgress::start(estimated_rows),
        CommitSchedule::new(delivery.position().load.rows, estimated_rows),
    );
    while !stop.is_requested() {
        let step = match snapshot.next(&mut delivery.position().load) {
            Ok(step) => step,
            Err(error) => return delivery.commit().and(Err(error)),
        };
        match step {
            Some(Step::Send(lines)) => {
                let mut records = Vec::new();
                Record::parse_lines(&lines, &mut records)?;
                let rows = records.len() as u64;
                delivery.send_rows(records)?;
                delivery.position().load.rows += rows;
                metrics.snapshot_rows.inc_by(rows);
                progress.advance(rows);
            }
            Some(Step::Store) => delivery.commit()?,
            Some(Step::Advanced) => commits.note_advance(),
            Some(Step::Stream(cut)) => stream_to(&cut, delivery)?,
            None => {
                let position = delivery.position();
                (position.snapshot_pending, position.load) = (false, LoadState::default());
                snapshot.read_again().iter().for_each(|table| position.backfill.note_loaded(table));
                delivery.commit()?;
                metrics.snapshot_running.set(0);
                progress.finish();
                return Ok(());
            }
        }
        commits.commit_if_due(delivery)?;
    }
    delivery.commit()
}

/// Sends the transactions up to the first that a snapshot does not see.
fn stream_to(cut: &SnapshotCut, delivery: &mut Delivery) -> Result<()> {
    let mut flushed_at = None;
    while delivery.position().lsn < cut.until && !delivery.must_stop() {
        let position = delivery.position();
        let is_flushed = position.lsn >= cut.flushed && position.partial.is_none();
        if (is_flushed && flushed_at.get_or_insert_with(Instant::now).elapsed() >= FLUSH_TIME)
            || delivery.advance(|next| cut.sees(next.lsn, next.xid))?.is_some()
        {
            break;
        }
    }
    Ok(())
}
