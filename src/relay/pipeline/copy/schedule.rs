//! Decides when a copy looks at its source, commits and syncs.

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
}

#[derive(Debug, PartialEq)]
pub enum Chore {
    Commit,
    Sync,
}

pub struct Schedule {
    look_at: Instant,
    commit_at: Instant,
    sync_at: Instant,
    /// No sync that may compare a table starts earlier.
    rest_until: Instant,
    /// The end of the source's WAL at the last look, if there has been one.
    end_of_wal: Option<Lsn>,
    /// Whether that look has found another catalog than the last sync, or there has been none.
    has_other_catalog: bool,
    /// Whether a look has found a backlog, and the stream has not caught up since.
    has_backlog: bool,
    /// Whether this session has had a whole sync.
    has_synced: bool,
    /// Whether syncs keep failing, as while the source has a table locked.
    is_stuck: bool,
    wanted_since: Option<Instant>,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self {
            look_at: now,
            commit_at: now,
            sync_at: now,
            rest_until: now,
            end_of_wal: None,
            has_other_catalog: true,
            has_backlog: false,
            has_synced: false,
            is_stuck: false,
            wanted_since: None,
        }
    }

    fn lag(&self, position: Lsn) -> u64 {
        self.end_of_wal.map_or(0, |end| end.0.saturating_sub(position.0))
    }

    pub fn ends_backlog(&self, position: Lsn) -> bool {
        self.has_backlog && self.lag(position) == 0
    }

    /// Whether DDL may have changed rows without a word in the stream. Only a sync can tell, and commits wait for it.
    pub fn may_lack_rewrite(&self, shows_rewrites: bool) -> bool {
        !shows_rewrites && self.has_other_catalog
    }

    fn is_commit_due(&self, copy: Situation, now: Instant) -> bool {
        copy.has_due_news && (now >= self.commit_at || self.lag(copy.position) == 0)
    }

    pub fn wants_look(&self, copy: Situation, now: Instant) -> bool {
        let wants_sync = copy.call != Call::None || copy.is_migrated || !self.has_synced;
        match self.ends_backlog(copy.position) {
            true => !copy.shows_rewrites,
            false => now >= self.look_at && (self.is_commit_due(copy, now) || wants_sync),
        }
    }

    /// Gives what is due. `look` is what a look has just found: the end of the WAL, and whether the catalog differs.
    pub fn next(&mut self, copy: Situation, look: Option<(Lsn, bool)>, now: Instant) -> Option<Chore> {
        let (ends_backlog, is_commit_due) = (self.ends_backlog(copy.position), self.is_commit_due(copy, now));
        if let Some((end_of_wal, has_other_catalog)) = look {
            (self.end_of_wal, self.has_other_catalog) = (Some(end_of_wal), has_other_catalog);
        }
        let lag = self.lag(copy.position);
        self.has_backlog = lag > BACKLOG_BYTES || (self.has_backlog && !ends_backlog);

        let is_migrated = copy.is_migrated || (self.end_of_wal.is_some() && self.has_other_catalog);
        if self.is_sync_due(copy, is_migrated, ends_backlog, now) {
            return Some(Chore::Sync);
        }
        // A new column that no row has needed yet may lag only inside a backlog, or while syncs keep failing.
        let awaits_sync = is_migrated && lag <= NEAR_BYTES && !self.is_stuck;
        // Only a look after the last transaction can rule out a rewrite that the stream does not show.
        let may_commit = !awaits_sync && (copy.shows_rewrites || look.is_some());
        ((is_commit_due || ends_backlog) && may_commit).then_some(Chore::Commit)
    }

    fn is_sync_due(&mut self, copy: Situation, is_migrated: bool, ends_backlog: bool, now: Instant) -> bool {
        let is_first = self.end_of_wal.is_some() && !self.has_synced;
        if copy.call == Call::None && !is_migrated && !is_first {
            self.wanted_since = None;
            return false;
        }
        let may_lack_rewrite = self.may_lack_rewrite(copy.shows_rewrites);
        let may_compare = copy.call == Call::Repair || may_lack_rewrite;
        if now < self.sync_at || (may_compare && now < self.rest_until) {
            return false;
        }
        let waited = now - *self.wanted_since.get_or_insert(now);
        let is_needed = copy.call != Call::None || may_lack_rewrite;
        let can_wait = !is_needed && !is_migrated && waited < BACKLOG_FIRST_TIME;
        let gives_way = can_wait && (self.has_backlog || ends_backlog);
        (self.lag(copy.position) <= NEAR_BYTES && !gives_way) || (is_needed && waited >= CATCHING_UP_TIME)
    }

    pub fn note_look(&mut self, took: Duration, now: Instant) {
        self.look_at = now + took * LOOK_SPACING;
    }

    pub fn note_commit(&mut self, writing: Duration, committing: Duration, now: Instant) {
        self.commit_at =
            now + (writing * WRITE_SPACING + committing * COMMIT_SPACING).min(LONGEST_COMMIT_PAUSE);
    }

    /// Notes a sync that has succeeded, for all tables or only for one.
    pub fn note_sync(&mut self, is_whole: bool) {
        (self.wanted_since, self.is_stuck) = (None, false);
        if is_whole {
            (self.has_synced, self.has_other_catalog) = (true, false);
        }
    }

    pub fn note_failure(&mut self, retry_at: Instant, is_stuck: bool) {
        (self.sync_at, self.is_stuck) = (retry_at, is_stuck);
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

#[cfg(test)]
mod tests {
    use super::*;

    const FAR: Lsn = Lsn(2 * NEAR_BYTES);
    const QUIET: Situation = Situation {
        position: Lsn(0),
        has_due_news: false,
        call: Call::None,
        is_migrated: false,
        shows_rewrites: true,
    };
    const BUSY: Situation = Situation { has_due_news: true, ..QUIET };

    fn synced(now: Instant) -> Schedule {
        let mut schedule = Schedule::new(now);
        schedule.note_sync(true);
        schedule
    }

    #[test]
    fn an_idle_copy_leaves_its_source_alone() {
        let now = Instant::now();
        assert!(Schedule::new(now).wants_look(QUIET, now));
        assert!(!synced(now).wants_look(QUIET, now));
        assert_eq!(synced(now).next(QUIET, None, now), None);
    }

    #[test]
    fn commits_pause_inside_a_backlog_and_not_at_its_end() {
        let now = Instant::now();
        let mut schedule = synced(now);
        assert_eq!(schedule.next(BUSY, Some((FAR, false)), now), Some(Chore::Commit));
        schedule.note_commit(Duration::ZERO, Duration::from_secs(5), now);
        assert_eq!(schedule.next(BUSY, None, now), None);
        assert_eq!(schedule.next(BUSY, None, now + LONGEST_COMMIT_PAUSE), Some(Chore::Commit));

        let at_end = Situation { position: FAR, ..QUIET };
        assert!(schedule.wants_look(Situation { shows_rewrites: false, ..at_end }, now));
        assert_eq!(schedule.next(at_end, None, now), Some(Chore::Commit));
        assert_eq!(schedule.next(at_end, None, now), None);
    }

    #[test]
    fn a_sessions_first_sync_lets_a_backlog_go_first() {
        let (now, near) = (Instant::now(), Some((Lsn(2 * BACKLOG_BYTES), false)));
        let mut schedule = Schedule::new(now);
        assert_eq!(schedule.next(BUSY, near, now), Some(Chore::Commit));
        assert_eq!(schedule.next(BUSY, None, now + BACKLOG_FIRST_TIME), Some(Chore::Sync));
        let urgent = Situation { call: Call::Urgent, ..BUSY };
        assert_eq!(Schedule::new(now).next(urgent, near, now), Some(Chore::Sync));
    }

    #[test]
    fn only_a_sync_that_commits_wait_for_runs_far_from_the_present() {
        let now = Instant::now();
        for (copy, chore) in [
            (QUIET, None),
            (Situation { is_migrated: true, ..QUIET }, None),
            (Situation { call: Call::Urgent, ..QUIET }, Some(Chore::Sync)),
            (Situation { shows_rewrites: false, ..QUIET }, Some(Chore::Sync)),
        ] {
            let mut schedule = synced(now);
            assert_eq!(schedule.next(copy, Some((FAR, true)), now), None);
            assert_eq!(schedule.next(copy, None, now + CATCHING_UP_TIME), chore);
        }
    }

    #[test]
    fn a_migration_holds_up_commits_near_the_present_unless_syncs_keep_failing() {
        let (now, migrated) = (Instant::now(), Situation { is_migrated: true, ..BUSY });
        let mut schedule = synced(now);
        assert_eq!(schedule.next(migrated, Some((FAR, true)), now), Some(Chore::Commit));
        let near = Situation { position: FAR, ..migrated };
        for (is_stuck, chore) in [(false, None), (true, Some(Chore::Commit))] {
            schedule.note_failure(now + LONGEST_REST, is_stuck);
            assert_eq!(schedule.next(near, None, now), chore);
        }
        assert_eq!(schedule.next(near, None, now + LONGEST_REST), Some(Chore::Sync));
    }

    #[test]
    fn only_a_sync_that_may_compare_a_table_waits_for_the_rest() {
        let now = Instant::now();
        for (copy, chore) in [
            (Situation { is_migrated: true, ..QUIET }, Some(Chore::Sync)),
            (Situation { call: Call::Urgent, ..QUIET }, Some(Chore::Sync)),
            (Situation { call: Call::Repair, ..QUIET }, None),
            (Situation { shows_rewrites: false, ..QUIET }, None),
        ] {
            let mut schedule = synced(now);
            schedule.rest(2 * LONGEST_REST, now);
            assert_eq!(schedule.next(copy, Some((Lsn(0), true)), now), chore);
            assert_eq!(schedule.next(copy, None, now + LONGEST_REST), Some(Chore::Sync));
        }
    }

    #[test]
    fn without_rewrites_in_the_stream_each_commit_waits_for_a_look() {
        let (now, copy) = (Instant::now(), Situation { shows_rewrites: false, ..BUSY });
        let mut schedule = synced(now);
        schedule.note_look(Duration::from_millis(1), now);
        assert!(!schedule.wants_look(copy, now));
        assert_eq!(schedule.next(copy, None, now), None);
        let later = now + Duration::from_millis(1) * LOOK_SPACING;
        assert!(schedule.wants_look(copy, later));
        assert_eq!(schedule.next(copy, Some((Lsn(0), false)), later), Some(Chore::Commit));
    }

    #[test]
    fn only_a_whole_sync_rules_out_a_rewrite() {
        let now = Instant::now();
        let mut schedule = synced(now);
        assert_eq!(schedule.next(BUSY, Some((Lsn(0), true)), now), Some(Chore::Sync));
        schedule.note_sync(false);
        assert_eq!([false, true].map(|shows| schedule.may_lack_rewrite(shows)), [true, false]);
        schedule.note_sync(true);
        assert!(!schedule.may_lack_rewrite(false));
    }
}
