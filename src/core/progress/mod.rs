//! How far behind a slot's reader is in time, whether it moves, and whether an open transaction keeps its WAL.
//!
//! The server records none of that, so it is read from the WAL's records, without decoding. A [`Progress`] is kept
//! from one look to the next: it shows movement, and lets each search go on where it stopped. Times are microseconds.

mod record;
#[cfg(test)]
mod tests;
mod transactions;

use std::ops::ControlFlow::{self, Break, Continue};

use serde::{Deserialize, Serialize};

pub use record::{Target, Visit, Wal, WalRecord};
use transactions::{LOG_SLOTS, TransactionOutcome, Transactions};

/// How far before a stored position the earlier writes of the transaction that has stored it are looked for.
const LOOK_BACK_BYTES: u64 = 4 << 20;

/// A slot as it is now.
#[derive(Default)]
pub struct SlotState {
    pub name: String,
    /// `None` for a physical slot.
    pub database: Option<u32>,
    pub restart_lsn: u64,
    /// Every transaction that commits before this has been read.
    pub position: u64,
    /// Whether another database may have a later position for it, which `pull` or the change logs have stored.
    pub is_elsewhere: bool,
    /// When its connected client last answered.
    pub answered_at: Option<i64>,
    /// When its stored position was last written.
    pub read_at: Option<i64>,
    /// When the server last wrote it to disk, as it does when the restart point moves.
    pub saved_at: i64,
    /// Tells what gives events. Only a feed of this database that is pulled has it.
    pub captures: Option<Box<dyn Fn(Target) -> bool>>,
}

/// What all slots share.
#[derive(Default)]
pub struct Moment {
    pub now: i64,
    pub end: u64,
    /// The oldest open or prepared transaction.
    pub oldest_xid: Option<u32>,
    /// The database and file number of the extension's tables, as far as they are known.
    pub own_files: Vec<(u32, u32)>,
}

/// The last `pull` or round of the logs that the WAL shows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct LastRead {
    position: u64,
    committed_at: Option<i64>,
    has_failed: bool,
}

/// A search through the WAL, which may take several looks.
#[derive(Default, Serialize, Deserialize)]
struct Search<T> {
    from: u64,
    next: u64,
    found: T,
}

impl<T: Default> Search<T> {
    /// Forgets what was found from another place.
    fn start_at(&mut self, from: u64) {
        if self.from != from {
            *self = Self { from, next: from, found: T::default() };
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    seen_at: Option<i64>,
    moved_at: i64,
    last_read: Search<LastRead>,
    /// The position and time of the first commit that waits for the reader.
    unread: Search<Option<(u64, i64)>>,
    /// The transaction whose start `next` is.
    holder: Search<Option<u32>>,
}

/// What the view `wal2cdc.slots` judges by. Unknown values are `None`.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Measures {
    pub position: u64,
    pub lag_seconds: Option<f64>,
    /// How long the reader has been behind without moving.
    pub still_seconds: Option<f64>,
    pub holder: Option<u32>,
    pub held_bytes: Option<u64>,
    /// These two are only for a slot whose position is in another database.
    pub read_seconds: Option<f64>,
    pub read_has_failed: bool,
}

impl Progress {
    pub fn measure(&mut self, slot: &SlotState, moment: &Moment, wal: &mut dyn Wal) -> Measures {
        let age = |time: i64| (moment.now.saturating_sub(time).max(0) / 1000) as f64 / 1000.0;
        let is_placed = !slot.is_elsewhere || self.find_last_read(slot, moment, wal);
        let read = if slot.is_elsewhere { self.last_read.found } else { LastRead::default() };
        let position = slot.position.max(read.position);
        self.note_movement(position, slot, read.committed_at.or(slot.read_at), moment.now);

        let is_known = self.find_unread(slot, moment, wal);
        let unread = self.unread.found;
        let lag = is_known.then(|| unread.map_or(0.0, |(_, at)| age(at)));
        // A dead reader must show even if the search for its last read never ends. The logs' worker is not one.
        let is_judged = is_placed || !slot.name.starts_with(LOG_SLOTS);
        // A transaction that began after an unread commit keeps nothing that the reader does not.
        let limit = unread.map_or(moment.end, |(lsn, _)| lsn);
        let holder = moment.oldest_xid.filter(|_| slot.database.is_some());
        let held_from = holder.and_then(|xid| self.find_start(xid, slot.restart_lsn, limit, wal));
        Measures {
            position,
            lag_seconds: lag.filter(|_| is_placed),
            still_seconds: lag.filter(|_| is_judged).map(|lag| lag.min(age(self.moved_at))),
            holder: held_from.and(holder),
            held_bytes: held_from.map(|lsn| moment.end.saturating_sub(lsn)),
            read_seconds: read.committed_at.map(age),
            read_has_failed: read.has_failed,
        }
    }

    /// A move is seen only afterwards, so its time is an estimate.
    fn note_movement(&mut self, position: u64, slot: &SlotState, read_at: Option<i64>, now: i64) {
        let heard_at = read_at.or(slot.answered_at).map(|at| at.min(now));
        match self.seen_at.replace(now) {
            Some(_) if self.unread.from == position => {}
            Some(seen_at) => self.moved_at = heard_at.unwrap_or(slot.saved_at.max(seen_at)),
            // A client can answer without moving.
            None => self.moved_at = read_at.unwrap_or(slot.saved_at),
        }
        self.unread.start_at(position);
    }

    /// Whether the search has reached the end of the WAL.
    fn find_last_read(&mut self, slot: &SlotState, moment: &Moment, wal: &mut dyn Wal) -> bool {
        self.last_read.start_at(slot.position);
        let read = &mut self.last_read.found;
        follow(&mut self.last_read.next, slot, moment, wal, |_, outcome| {
            match outcome {
                TransactionOutcome::Read { position, at } => {
                    *read = LastRead { position, committed_at: Some(at), has_failed: false };
                }
                TransactionOutcome::FailedRead => read.has_failed = true,
                TransactionOutcome::Changes { .. } => {}
            }
            Continue(())
        })
    }

    /// Whether the search has found a commit, or that there is none.
    fn find_unread(&mut self, slot: &SlotState, moment: &Moment, wal: &mut dyn Wal) -> bool {
        let found = &mut self.unread.found;
        let is_clear = found.is_none()
            && follow(&mut self.unread.next, slot, moment, wal, |lsn, outcome| {
                let TransactionOutcome::Changes { at } = outcome else { return Continue(()) };
                *found = Some((lsn, at));
                Break(())
            });
        is_clear || found.is_some()
    }

    /// About where a transaction began, if that is before `limit`. Transaction ids are given out in order.
    fn find_start(&mut self, xid: u32, restart_lsn: u64, limit: u64, wal: &mut dyn Wal) -> Option<u64> {
        self.holder.start_at(restart_lsn);
        let search = &mut self.holder;
        if search.found != Some(xid) {
            let mut start = None;
            let reached = wal.scan(search.next, limit, &mut |lsn, writer, _| {
                start = (writer != 0 && writer.wrapping_sub(xid).cast_signed() >= 0).then_some(lsn);
                if start.is_some() { Break(()) } else { Continue(()) }
            });
            (search.next, search.found) = (start.unwrap_or(reached), start.map(|_| xid));
        }
        search.found.map(|_| search.next).filter(|&start| start < limit)
    }
}

/// Tells `visit` how transactions end, from `next` on, and moves that up. Whether it got to the end of the WAL.
fn follow(
    next: &mut u64,
    slot: &SlotState,
    moment: &Moment,
    wal: &mut dyn Wal,
    mut visit: impl FnMut(u64, TransactionOutcome) -> ControlFlow<()>,
) -> bool {
    let mut open = Transactions::new(slot, &moment.own_files);
    if slot.captures.is_some() && *next < moment.end && *next == slot.position {
        let from = slot.position.saturating_sub(LOOK_BACK_BYTES).max(slot.restart_lsn);
        wal.scan(from, *next, &mut |_, xid, record| {
            open.note_earlier(xid, &record);
            Continue(())
        });
    }
    let reached = wal.scan(*next, moment.end, &mut |lsn, xid, record| {
        open.note(lsn, xid, record).map_or(Continue(()), |outcome| visit(lsn, outcome))
    });
    let is_done = reached >= moment.end;
    *next = open.first_needed().filter(|_| is_done).unwrap_or(reached);
    is_done
}
