//! Which transactions a snapshot sees, and the wait for one that it does not see yet.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Connection, Row};
use crate::error::{Error, Result};

pub(super) const MAY_AWAIT_RELAY: &str =
    "pg_catalog.current_setting('synchronous_standby_names') ~* '[*]|wal2cdc-relay'";

/// Compares transaction ids, which wrap around.
pub fn precedes(xid: u32, other: u32) -> bool {
    xid.wrapping_sub(other).cast_signed() < 0
}

/// Which transactions had ended when a snapshot was taken. It is read from the text of `pg_current_snapshot()`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visibility {
    xmax: u32,
    running: BTreeSet<u32>,
}

impl FromStr for Visibility {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The stream gives only the low half of an id.
        let xid = |digits: &str| digits.parse::<u64>().ok().map(|xid| xid as u32);
        let parse = || {
            let (xmax, running) = text.split_once(':')?.1.split_once(':')?;
            Some(Self {
                xmax: xid(xmax)?,
                running: running.split_terminator(',').map(xid).collect::<Option<_>>()?,
            })
        };
        parse().ok_or_else(|| Error::fatal(format!("PostgreSQL sent {text:?} where a snapshot belongs")))
    }
}

impl Visibility {
    pub fn sees(&self, xid: u32) -> bool {
        precedes(xid, self.xmax) && !self.running.contains(&xid)
    }
}

/// The commits that queries see now. One is in the WAL a moment earlier, or much earlier while it waits for a standby.
pub struct Commits {
    pub visibility: Visibility,
    /// Whether others may be waiting for the relay itself, as their synchronous standby.
    pub may_await_relay: bool,
}

impl Commits {
    /// What [`read`](Self::read) takes as a row's first two columns.
    pub fn columns() -> String {
        format!("pg_catalog.pg_current_snapshot(), {MAY_AWAIT_RELAY}")
    }

    pub fn ask(connection: &mut Connection) -> Result<Self> {
        Self::read(&connection.query_one(&format!("SELECT {}", Self::columns()))?)
    }

    pub fn read(row: &Row) -> Result<Self> {
        Ok(Self { visibility: row.get::<String>(0)?.parse()?, may_await_relay: row.get(1)? })
    }
}

/// A wait for a commit to become visible.
pub struct CommitWait {
    since: Instant,
    limit: Duration,
}

impl CommitWait {
    /// The limit where giving up costs precision or a repair.
    pub const PATIENCE: Duration = Duration::from_secs(10);
    /// The limit where the commit may itself be waiting for the relay.
    pub const PATIENCE_AS_STANDBY: Duration = Duration::from_secs(1);

    pub fn at_most(limit: Duration) -> Self {
        Self { since: Instant::now(), limit }
    }

    /// Pauses before another try, or gives false if the time is up. Most waits are over at once.
    pub fn pause(&self, commits: &Commits) -> bool {
        let waited = self.since.elapsed();
        let goes_on =
            waited <= self.limit && !(commits.may_await_relay && waited > Self::PATIENCE_AS_STANDBY);
        if goes_on {
            thread::sleep((waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(20)));
        }
        goes_on
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_sees_what_had_ended_also_across_the_wraparound() {
        let visibility: Visibility = "4294967290:4294967300:4294967290,4294967299".parse().unwrap();
        let seen = [4294967289, 4294967290, 4294967295, 3, 4, 5].map(|xid| visibility.sees(xid));
        assert_eq!(seen, [true, false, true, false, false, false]);
        assert!("7:7:".parse::<Visibility>().unwrap().sees(6));
        assert!("7".parse::<Visibility>().is_err());
    }

    #[test]
    fn a_commit_that_may_wait_for_the_relay_is_given_up_early() {
        let goes_on = |seconds, may_await_relay| {
            let since = Instant::now() - Duration::from_secs(seconds);
            let commits = Commits { visibility: "7:7:".parse().unwrap(), may_await_relay };
            CommitWait { since, limit: CommitWait::PATIENCE }.pause(&commits)
        };
        assert_eq!([goes_on(2, false), goes_on(2, true), goes_on(11, false)], [true, false, false]);
    }

    #[test]
    fn ids_are_compared_across_the_wraparound() {
        let snapshot: Visibility = "4294967290:4294967301:4294967290,4294967299".parse().unwrap();
        let seen = [4294967289, 4294967290, 4294967295, 3, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
    }
}
