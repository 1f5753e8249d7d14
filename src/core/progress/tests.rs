use super::record::StoredPosition;
use super::*;

const SECOND: i64 = 1_000_000;
const DATABASE: u32 = 5;

enum Step {
    Write(u32),
    Read(&'static str, u64),
    /// At that second.
    Commit(i64),
    Abort,
}
use Step::*;

/// A record's position is its index plus one. Each scan takes at most `.1` records.
struct Script(Vec<(u32, Step)>, u64);

fn position_row(slot: &str, lsn: u64, xid: u32) -> Vec<u8> {
    let mut values = [&[(slot.len() as u8 + 1) << 1 | 1], slot.as_bytes()].concat();
    values.resize(values.len().next_multiple_of(8), 0);
    values.extend([lsn, xid.into(), 0, 0].iter().flat_map(|value| value.to_le_bytes()));
    [&[5, 0, 0, 0, 24, 0], &values[..]].concat()
}

impl Wal for Script {
    fn scan(&mut self, from: u64, to: u64, visit: &mut Visit) -> u64 {
        let to = to.min(from + self.1);
        for lsn in from..to {
            let (xid, ref step) = self.0[lsn as usize - 1];
            let row = if let Read(slot, lsn) = step { position_row(slot, *lsn, xid) } else { Vec::new() };
            let record = match *step {
                Write(file) => WalRecord::Write { database: DATABASE, file, update: &[] },
                Read(..) => WalRecord::Write { database: DATABASE, file: 30_000, update: &row },
                Commit(at) => WalRecord::Commit { xid, subxids: &[], database: DATABASE, at: at * SECOND },
                Abort => WalRecord::Abort { xid, subxids: &[] },
            };
            if visit(lsn, xid, record).is_break() {
                return lsn;
            }
        }
        to.max(from)
    }
}

fn slot(position: u64) -> SlotState {
    SlotState {
        name: "shop".into(),
        database: Some(DATABASE),
        restart_lsn: 1,
        position,
        ..SlotState::default()
    }
}

fn at(second: i64, wal: &Script) -> Moment {
    Moment { now: second * SECOND, end: wal.0.len() as u64 + 1, ..Moment::default() }
}

#[test]
fn reads_and_catalog_work_are_no_lag() {
    let mut steps = vec![(7, Read("shop", 1)), (7, Write(20_000)), (7, Commit(1))];
    steps.extend([(8, Read("other", 1)), (8, Commit(2)), (9, Write(2619))]);
    let (mut wal, mut progress) = (Script(steps, 99), Progress::default());
    assert_eq!(progress.measure(&slot(1), &at(50, &wal), &mut wal).lag_seconds, Some(0.0));
    wal.0.extend([(9, Commit(51)), (10, Read("other", 1)), (10, Write(20_000)), (10, Commit(52))]);
    assert_eq!(progress.measure(&slot(1), &at(60, &wal), &mut wal).lag_seconds, Some(8.0));
}

#[test]
fn a_read_is_lag_if_its_transaction_writes_what_is_captured() {
    for (before, after, lag) in [(20_000, 20_001, 4.0), (20_001, 20_000, 4.0), (20_001, 20_001, 0.0)] {
        let earlier = [(6, Write(20_000)), (6, Commit(0)), (7, Write(before))];
        let later = [(7, Read("shop", 4)), (7, Write(after)), (7, Commit(1))];
        let mut wal = Script(earlier.into_iter().chain(later).collect(), 99);
        let slot = SlotState { captures: Some(Box::new(|target| target == Target::File(20_000))), ..slot(4) };
        assert_eq!(Progress::default().measure(&slot, &at(5, &wal), &mut wal).lag_seconds, Some(lag));
    }
}

#[test]
fn a_long_search_goes_on_at_the_next_look() {
    let mut wal = Script(vec![(7, Write(20_000)), (7, Write(20_000)), (7, Commit(1))], 2);
    let mut progress = Progress::default();
    let lags = [5, 6].map(|now| progress.measure(&slot(1), &at(now, &wal), &mut wal).lag_seconds);
    assert_eq!(lags, [None, Some(5.0)]);
}

#[test]
fn a_reader_that_answers_is_still_unless_it_moves() {
    let mut wal = Script(vec![(7, Commit(1)), (8, Commit(2))], 99);
    let mut progress = Progress::default();
    let still = [(1, 100), (2, 200), (2, 300)].map(|(position, now)| {
        let slot = SlotState { answered_at: Some(now * SECOND), ..slot(position) };
        progress.measure(&slot, &at(now, &wal), &mut wal).still_seconds
    });
    assert_eq!(still, [Some(99.0), Some(0.0), Some(100.0)]);
}

#[test]
fn another_databases_position_is_found_in_the_wal() {
    let mut wal = Script(vec![(7, Commit(1)), (8, Read("shop", 2)), (8, Commit(2))], 99);
    let (slot, mut progress) = (SlotState { is_elsewhere: true, ..slot(1) }, Progress::default());
    let found = progress.measure(&slot, &at(10, &wal), &mut wal);
    assert_eq!((found.position, found.lag_seconds, found.read_seconds), (2, Some(0.0), Some(8.0)));
    wal.0.extend([(9, Read("shop", 4)), (9, Abort)]);
    let found = progress.measure(&slot, &at(10, &wal), &mut wal);
    assert_eq!((found.position, found.read_has_failed), (2, true));
}

#[test]
fn a_dead_reader_of_another_database_shows_before_the_search_for_its_last_read_ends() {
    let mut wal = Script(vec![(7, Commit(1)), (8, Commit(2)), (9, Commit(3))], 1);
    let found =
        Progress::default().measure(&SlotState { is_elsewhere: true, ..slot(1) }, &at(10, &wal), &mut wal);
    assert_eq!((found.lag_seconds, found.still_seconds), (None, Some(9.0)));
}

#[test]
fn a_transaction_holds_only_what_the_reader_has_passed() {
    let mut wal = Script(vec![(7, Commit(1)), (8, Write(20_000)), (9, Commit(2))], 99);
    let moment = Moment { oldest_xid: Some(8), ..at(10, &wal) };
    let held =
        [1, 4].map(|position| Progress::default().measure(&slot(position), &moment, &mut wal).held_bytes);
    assert_eq!(held, [None, Some(2)]);
}

#[test]
fn only_a_whole_row_of_its_own_transaction_is_a_position() {
    let row = position_row("shop", 9, 700);
    assert_eq!(StoredPosition::parse(&row, 701), Some(StoredPosition { slot: "shop", lsn: 9 }));
    assert_eq!(StoredPosition::parse(&row, 699), None);
    assert!((0..row.len() - 8).all(|len| StoredPosition::parse(&row[..len], 700).is_none()));
}
