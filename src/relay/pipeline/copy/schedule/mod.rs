//! Decides when a copy looks at its source, commits and syncs.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use crate::lsn::Lsn;
use crate::pipeline::backfill::NEAR_BYTES;

/// The time between two looks at the source's catalog, as a multiple of the time that one takes.
const LOOK_SPACING: u32 = 10;
/// The same for commits, during which the stream is not read. The longest pause holds for a copy that is catching up.
const COMMIT_SPACING: u32 = 10;
/// Writing the last changes before a commit counts for less, since that is work on the backlog too.
const WRITE_SPACING: u32 = 2;
const LONGEST_COMMIT_PAUSE: Duration = Duration::from_secs(1);
/// A sync waits this long for the stream to come near the present, since its snapshot holds back vacuum meanwhile.
const CATCHING_UP_TIME: Duration = Duration::from_secs(30);
/// So much WAL that the stream has yet to bring is a backlog. Its end is committed at once, without the usual wait for more.
const BACKLOG_BYTES: u64 = 1 << 20;
/// A session's first sync seldom has anything to do, so for this long it lets a backlog go first.
const BACKLOG_FIRST_TIME: Duration = Duration::from_secs(1);
/// One more look comes this long after the last commit, for DDL without events that was not visible before.
const LAST_LOOK_DELAY: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// What calls for a sync.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    None,
    /// A table is to be loaded, names have changed, or a command waits.
    Urgent,
    /// A table is to be compared with the source's.
    Repair,
}

/// The copy between two transactions.
#[derive(Clone, Copy)]
pub struct Situation {
    pub position: Lsn,
    /// Whether something has waited `sink.commit.interval.ms` for its commit.
    pub has_due_news: bool,
    pub call: Call,
    /// Whether the stream has shown DDL since the last sync.
    pub is_migrated: bool,
    /// Whether the stream tells of DDL that changes rows.
    pub shows_rewrites: bool,
    /// Whether syncs keep failing, as while the source has a table locked.
    pub is_stuck: bool,
}

/// What a look at the source has found.
#[derive(Clone, Copy, Default)]
pub struct Findings {
    pub end_of_wal: Lsn,
    /// Whether its catalog may differ from the last sync's.
    pub has_other_catalog: bool,
    /// Whether its commits may wait for the relay, as their synchronous standby.
    pub may_await_relay: bool,
}

#[derive(Debug, PartialEq)]
pub enum Chore {
    Commit,
    /// A commit that does not wait for the sync that it needs.
    CommitAsStandby,
    Sync,
}

pub struct Schedule {
    look_at: Instant,
    look_again_at: Option<Instant>,
    commit_at: Instant,
    sync_at: Instant,
    /// No sync that may compare a table starts earlier.
    rest_until: Instant,
    last_look: Option<Findings>,
    /// Whether a look has found a backlog, and the stream has not caught up since.
    has_backlog: bool,
    /// Whether this session has had a sync.
    has_synced: bool,
    wanted_since: Option<Instant>,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self {
            look_at: now,
            look_again_at: None,
            commit_at: now,
            sync_at: now,
            rest_until: now,
            last_look: None,
            has_backlog: false,
            has_synced: false,
            wanted_since: None,
        }
    }

    fn lag(&self, position: Lsn) -> u64 {
        self.last_look.map_or(0, |look| look.end_of_wal.0.saturating_sub(position.0))
    }

    pub fn ends_backlog(&self, position: Lsn) -> bool {
        self.has_backlog && self.lag(position) == 0
    }

    /// Whether DDL may have changed rows without a word in the stream. Only a sync can tell, and commits wait for it.
    pub fn may_lack_rewrite(&self, shows_rewrites: bool) -> bool {
        !shows_rewrites && self.last_look.is_none_or(|look| look.has_other_catalog)
    }

    fn is_commit_due(&self, copy: Situation, now: Instant) -> bool {
        copy.has_due_news && (now >= self.commit_at || self.lag(copy.position) == 0)
    }

    pub fn wants_look(&self, copy: Situation, now: Instant) -> bool {
        let wants_sync = copy.call != Call::None || copy.is_migrated || self.last_look.is_none();
        let looks_again = self.look_again_at.is_some_and(|at| now >= at);
        match self.ends_backlog(copy.position) {
            true => !copy.shows_rewrites,
            false => now >= self.look_at && (self.is_commit_due(copy, now) || wants_sync || looks_again),
        }
    }

    /// Gives what is due. `look` is what a look has just found.
    pub fn next(&mut self, copy: Situation, look: Option<Findings>, now: Instant) -> Option<Chore> {
        let (ends_backlog, is_commit_due) = (self.ends_backlog(copy.position), self.is_commit_due(copy, now));
        self.last_look = look.or(self.last_look);
        let lag = self.lag(copy.position);
        self.has_backlog = lag > BACKLOG_BYTES || (self.has_backlog && !ends_backlog);

        if self.is_sync_due(copy, ends_backlog, now) {
            return Some(Chore::Sync);
        }
        // Such a commit may hold the very lock that the sync waits for.
        let is_awaited = self.last_look.is_some_and(|look| look.may_await_relay);
        if is_awaited && is_commit_due && self.needs_sync(copy) && self.is_paused(copy, now) {
            return Some(Chore::CommitAsStandby);
        }
        // A new column that no row has needed yet may lag only inside a backlog, or while syncs keep failing.
        let awaits_sync = copy.is_migrated && lag <= NEAR_BYTES && !copy.is_stuck;
        // Only a look after the last transaction can rule out a rewrite that the stream does not show.
        let may_commit = !awaits_sync && (copy.shows_rewrites || look.is_some());
        ((is_commit_due || ends_backlog) && may_commit).then_some(Chore::Commit)
    }

    /// Whether a commit or a command waits for a sync, wherever the stream is.
    fn is_sync_urgent(&self, copy: Situation) -> bool {
        copy.call != Call::None || self.may_lack_rewrite(copy.shows_rewrites)
    }

    /// Whether one may be waiting, at least near the present.
    fn needs_sync(&self, copy: Situation) -> bool {
        copy.is_migrated || self.is_sync_urgent(copy)
    }

    /// Whether a sync must wait after a failure, or for the end of a rest.
    fn is_paused(&self, copy: Situation, now: Instant) -> bool {
        let may_compare = copy.call == Call::Repair || self.may_lack_rewrite(copy.shows_rewrites);
        now < self.sync_at || (may_compare && now < self.rest_until)
    }

    fn is_sync_due(&mut self, copy: Situation, ends_backlog: bool, now: Instant) -> bool {
        let is_unchecked = self.last_look.is_some_and(|look| look.has_other_catalog || !self.has_synced);
        if copy.call == Call::None && !copy.is_migrated && !is_unchecked {
            self.wanted_since = None;
            return false;
        }
        if self.is_paused(copy, now) {
            return false;
        }
        let waited = now - *self.wanted_since.get_or_insert(now);
        let can_wait = !self.has_synced && !self.needs_sync(copy) && waited < BACKLOG_FIRST_TIME;
        let gives_way = can_wait && (self.has_backlog || ends_backlog);
        (self.lag(copy.position) <= NEAR_BYTES && !gives_way)
            || (self.is_sync_urgent(copy) && waited >= CATCHING_UP_TIME)
    }

    pub fn note_look(&mut self, took: Duration, now: Instant) {
        self.look_at = now + took * LOOK_SPACING;
        self.look_again_at.take_if(|at| now >= *at);
    }

    pub fn note_commit(&mut self, writing: Duration, committing: Duration, now: Instant) {
        self.commit_at =
            now + (writing * WRITE_SPACING + committing * COMMIT_SPACING).min(LONGEST_COMMIT_PAUSE);
        self.look_again_at = Some(now + LAST_LOOK_DELAY);
    }

    /// Notes a sync that has succeeded.
    pub fn note_sync(&mut self) {
        (self.wanted_since, self.has_synced) = (None, true);
        self.last_look.get_or_insert_default().has_other_catalog = false;
    }

    pub fn postpone_sync(&mut self, until: Instant) {
        self.sync_at = until;
    }

    /// Rests as long as a sync took, so that a table that is due again and again does not tie up the source.
    pub fn rest(&mut self, took: Duration, now: Instant) {
        self.rest_until = self.rest_until.max(now + took.min(LONGEST_REST));
    }

    /// Ends a rest or a pause.
    pub fn allow_sync(&mut self, now: Instant) {
        (self.sync_at, self.rest_until) = (now, now);
    }
}
