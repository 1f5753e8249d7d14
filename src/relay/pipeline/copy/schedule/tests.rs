use super::*;

const FAR: Lsn = Lsn(2 * NEAR_BYTES);
const QUIET: Situation = Situation {
    position: Lsn(0),
    has_due_news: false,
    call: Call::None,
    is_migrated: false,
    shows_rewrites: true,
    is_stuck: false,
};
const BUSY: Situation = Situation { has_due_news: true, ..QUIET };

fn look(end_of_wal: Lsn, has_other_catalog: bool) -> Option<Findings> {
    Some(Findings { end_of_wal, has_other_catalog, may_await_relay: false })
}

fn synced(now: Instant) -> Schedule {
    let mut schedule = Schedule::new(now);
    schedule.note_sync();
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
fn the_last_commit_is_followed_by_one_look() {
    let now = Instant::now();
    let (mut schedule, later) = (synced(now), now + LAST_LOOK_DELAY);
    schedule.note_commit(Duration::ZERO, Duration::ZERO, now);
    assert_eq!([now, later].map(|at| schedule.wants_look(QUIET, at)), [false, true]);
    schedule.note_look(Duration::ZERO, later);
    assert!(!schedule.wants_look(QUIET, later + LAST_LOOK_DELAY));
}

#[test]
fn commits_pause_inside_a_backlog_and_not_at_its_end() {
    let now = Instant::now();
    let mut schedule = synced(now);
    assert_eq!(schedule.next(BUSY, look(FAR, false), now), Some(Chore::Commit));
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
    let (now, near) = (Instant::now(), look(Lsn(2 * BACKLOG_BYTES), true));
    let mut schedule = Schedule::new(now);
    assert_eq!(schedule.next(BUSY, near, now), Some(Chore::Commit));
    assert!(!schedule.wants_look(QUIET, now));
    assert_eq!(schedule.next(BUSY, None, now + BACKLOG_FIRST_TIME), Some(Chore::Sync));
    let urgent = Situation { call: Call::Urgent, ..BUSY };
    for copy in [urgent, Situation { is_migrated: true, ..BUSY }] {
        assert_eq!(Schedule::new(now).next(copy, near, now), Some(Chore::Sync));
    }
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
        assert_eq!(schedule.next(copy, look(FAR, true), now), None);
        assert_eq!(schedule.next(copy, None, now + CATCHING_UP_TIME), chore);
    }
}

#[test]
fn a_migration_holds_up_commits_near_the_present_unless_syncs_keep_failing() {
    let (now, migrated) = (Instant::now(), Situation { is_migrated: true, ..BUSY });
    let mut schedule = synced(now);
    assert_eq!(schedule.next(migrated, look(FAR, true), now), Some(Chore::Commit));
    let near = Situation { position: FAR, ..migrated };
    schedule.postpone_sync(now + LONGEST_REST);
    for (is_stuck, chore) in [(false, None), (true, Some(Chore::Commit))] {
        assert_eq!(schedule.next(Situation { is_stuck, ..near }, None, now), chore);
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
        assert_eq!(schedule.next(copy, look(Lsn(0), true), now), chore);
        assert_eq!(schedule.next(copy, None, now + LONGEST_REST), Some(Chore::Sync));
    }
}

#[test]
fn a_synchronous_standby_commits_between_two_tries_and_during_a_rest() {
    let (now, due) = (Instant::now(), Situation { call: Call::Repair, ..BUSY });
    let awaited = Some(Findings { may_await_relay: true, ..Findings::default() });
    let (mut failed, mut resting) = (synced(now), synced(now));
    failed.postpone_sync(now + LONGEST_REST);
    resting.rest(LONGEST_REST, now);
    for mut schedule in [failed, resting] {
        assert_eq!(schedule.next(due, look(Lsn(0), false), now), Some(Chore::Commit));
        assert_eq!(schedule.next(due, awaited, now), Some(Chore::CommitAsStandby));
        assert_eq!(schedule.next(due, None, now + LONGEST_REST), Some(Chore::Sync));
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
    assert_eq!(schedule.next(copy, look(Lsn(0), false), later), Some(Chore::Commit));
}

#[test]
fn only_a_sync_rules_out_a_rewrite() {
    let now = Instant::now();
    let mut schedule = synced(now);
    assert_eq!(schedule.next(BUSY, look(Lsn(0), true), now), Some(Chore::Sync));
    schedule.postpone_sync(now);
    assert_eq!([false, true].map(|shows| schedule.may_lack_rewrite(shows)), [true, false]);
    schedule.note_sync();
    assert!(!schedule.may_lack_rewrite(false));
}
