//! Which databases get a log worker next. With more databases than workers they take turns.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const SLOT_PREFIX: &str = "wal2cdc_logs_";
/// The least time between two starts for one database.
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a worker has died in the middle of its work. It doubles each time, since the same work may crash
/// the server again.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

/// The name of the slot that a database's logs share.
pub fn slot_of_database(database: u32) -> String {
    format!("{SLOT_PREFIX}{database}")
}

/// The database whose logs a slot of this name serves.
pub fn database_of_slot(name: &str) -> Option<u32> {
    let digits = name.strip_prefix(SLOT_PREFIX)?;
    digits.parse().ok().filter(|&oid: &u32| oid != 0 && oid.to_string() == digits)
}

/// Returns how many databases can have a worker at once. With a decoder for each, half of the server's background
/// workers stay free for other uses.
pub fn worker_limit(max_worker_processes: usize) -> usize {
    (max_worker_processes / 4).max(1)
}

struct Seat<W> {
    database: u32,
    worker: Option<W>,
    started: Option<Instant>,
    /// Since when it is known that its last worker failed, and how many have in a row.
    failed: Option<(Instant, u32)>,
}

impl<W> Seat<W> {
    fn is_due(&self, now: Instant) -> bool {
        let retry =
            |count: u32| FIRST_RETRY.saturating_mul(2u32.saturating_pow(count - 1)).min(LONGEST_RETRY);
        self.worker.is_none()
            && self.started.is_none_or(|at| now >= at + RESTART_PAUSE)
            && self.failed.is_none_or(|(at, count)| now >= at + retry(count))
    }
}

/// The databases, the one that has waited longest first.
pub struct Roster<W> {
    seats: VecDeque<Seat<W>>,
}

impl<W> Default for Roster<W> {
    fn default() -> Self {
        Self { seats: VecDeque::new() }
    }
}

impl<W> Roster<W> {
    /// Takes note of the workers that have ended and of the databases that now have logs.
    pub fn update(&mut self, databases: &[u32], is_running: impl Fn(&W) -> bool) {
        for seat in &mut self.seats {
            seat.worker.take_if(|worker| !is_running(worker));
        }
        self.seats.retain(|seat| seat.worker.is_some() || databases.contains(&seat.database));
        for &database in databases {
            if self.seats.iter().all(|seat| seat.database != database) {
                self.seats.push_front(Seat { database, worker: None, started: None, failed: None });
            }
        }
    }

    /// Asks, of each database without a worker, how many of its workers in a row have died in their work.
    pub fn note_failures(&mut self, now: Instant, failures: impl Fn(u32) -> u32) {
        for seat in self.seats.iter_mut().filter(|seat| seat.worker.is_none()) {
            let since = seat.failed.map_or(now, |(at, _)| at);
            seat.failed = Some((since, failures(seat.database))).filter(|&(_, count)| count > 0);
        }
    }

    /// Starts workers until `limit` run, none is due, or `start` fails. It is told whether this is a database's first.
    pub fn fill(&mut self, limit: usize, now: Instant, mut start: impl FnMut(u32, bool) -> Option<W>) {
        while self.seats.iter().filter(|seat| seat.worker.is_some()).count() < limit
            && let Some(next) = self.seats.iter().position(|seat| seat.is_due(now))
            && let Seat { database, started, .. } = self.seats[next]
            && let Some(worker) = start(database, started.is_none())
        {
            self.seats.remove(next);
            self.seats.push_back(Seat { database, worker: Some(worker), started: Some(now), failed: None });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(roster: &mut Roster<u32>, limit: usize, now: Instant) -> Vec<u32> {
        let mut databases = Vec::new();
        roster.fill(limit, now, |database, _| {
            databases.push(database);
            Some(database)
        });
        databases
    }

    #[test]
    fn databases_take_turns() {
        let (mut roster, mut now, mut order) = (Roster::default(), Instant::now(), Vec::new());
        for _ in 0..3 {
            roster.update(&[1, 2, 3], |_| false);
            order.extend(started(&mut roster, 2, now));
            now += RESTART_PAUSE;
        }
        assert_eq!(order, [3, 2, 1, 3, 2, 1]);
    }

    #[test]
    fn a_database_has_one_worker_and_restarts_it_after_a_pause() {
        let (mut roster, now) = (Roster::default(), Instant::now());
        roster.update(&[1], |_| true);
        assert_eq!(started(&mut roster, 4, now), [1]);
        roster.update(&[1], |_| true);
        assert!(started(&mut roster, 4, now + RESTART_PAUSE).is_empty());
        roster.update(&[1], |_| false);
        assert!(started(&mut roster, 4, now).is_empty());
        assert_eq!(started(&mut roster, 4, now + RESTART_PAUSE), [1]);
    }

    #[test]
    fn a_failing_database_waits_longer_each_time_and_holds_up_no_other() {
        let (mut roster, start, mut failures) = (Roster::default(), Instant::now(), 1);
        let (mut retries, mut others) = (Vec::new(), 0);
        for second in 0..40 {
            let now = start + Duration::from_secs(second);
            roster.update(&[1, 2], |_| false);
            roster.note_failures(now, |database| if database == 1 { failures } else { 0 });
            let databases = started(&mut roster, 2, now);
            others += u64::from(databases.contains(&2));
            if databases.contains(&1) {
                retries.push(second);
                failures += 1;
            }
        }
        assert_eq!((retries, others), (vec![5, 16, 37], 40));
    }

    #[test]
    fn only_our_slot_names_count() {
        assert_eq!(database_of_slot("wal2cdc_logs_16384"), Some(16384));
        for name in ["wal2cdc_logs_", "wal2cdc_logs_0", "wal2cdc_logs_05", "wal2cdc_logs_5.tmp", "cdc"] {
            assert_eq!(database_of_slot(name), None);
        }
    }
}
