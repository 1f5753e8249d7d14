//! Whether a commit can be seen yet. It is in the WAL a moment earlier, or much earlier while it waits for a standby.

use crate::error::{Error, Result};
use crate::postgres::Connection;

/// Which transactions the server's queries see as ended.
pub struct Visibility {
    /// The first that had not begun.
    next: u32,
    running: Vec<u32>,
    /// Whether commits may be waiting for the relay itself, as their synchronous standby.
    pub may_await_relay: bool,
}

impl Visibility {
    pub fn ask(connection: &mut Connection) -> Result<Self> {
        let row = connection.query_one(
            "SELECT pg_catalog.pg_current_snapshot(), \
             pg_catalog.current_setting('synchronous_standby_names') ~* '[*]|wal2cdc-relay'",
        )?;
        let snapshot: String = row.get(0)?;
        Self::parse(&snapshot, row.get(1)?)
            .ok_or_else(|| Error::fatal(format!("PostgreSQL sent {snapshot:?} where a snapshot belongs")))
    }

    fn parse(snapshot: &str, may_await_relay: bool) -> Option<Self> {
        let without_epoch = |xid: &str| xid.parse::<u64>().ok().map(|xid| xid as u32);
        let (next, running) = snapshot.split_once(':')?.1.split_once(':')?;
        let running = running.split_terminator(',').map(without_epoch).collect::<Option<_>>()?;
        Some(Self { next: without_epoch(next)?, running, may_await_relay })
    }

    pub fn sees(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.next) as i32) < 0 && !self.running.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_the_wraparound() {
        let snapshot = Visibility::parse("4294967290:4294967301:4294967290,4294967299", false).unwrap();
        let seen = [4294967289, 4294967290, 4294967295, 3, 4, 5, 6].map(|xid| snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
        assert!(Visibility::parse("7:7:", false).unwrap().sees(6));
    }
}
