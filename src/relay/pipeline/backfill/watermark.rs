//! Finds the place in the stream at which rows that were read under a snapshot belong.
//!
//! The snapshot must see every transaction that has been delivered. The stream then goes on up to the first one that
//! it does not see, or up to a watermark that is written after it. There, no event before the rows is newer than they
//! are, and every change that they lack is still to come. The watermark is known by its position alone, so no other
//! message can pass for it.

use std::thread;
use std::time::{Duration, Instant};

use super::flow::{Flow, Step};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::pipeline::delivery::Upcoming;
use crate::postgres::{Connection, Mode, Row, Visibility};

/// A snapshot is taken only when the stream is within this of the WAL's end, so that it is held only briefly.
pub const NEAR_BYTES: u64 = 16 << 20;
/// How long the stream stands still for delivered transactions to become visible.
const VISIBLE_WITHIN: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The server ends a transaction that a stalled sink keeps open, and a query that holds up the stream.
const LIMITS: &str = "SET LOCAL idle_in_transaction_session_timeout = '30s'; SET LOCAL tcp_user_timeout = '30s'; \
    SET LOCAL statement_timeout = '60s'; SET LOCAL lock_timeout = '100ms'; SET LOCAL row_security = off; \
    SET LOCAL jit = off";

/// It does not wait for a synchronous standby. The encoder makes no event of a message with this prefix.
pub const WATERMARK: &str = "BEGIN; SET LOCAL synchronous_commit = local; \
    SELECT pg_catalog.pg_logical_emit_message(true, 'wal2cdc.watermark', ''::text); COMMIT";

/// What keeps a snapshot from being of use.
enum Obstacle {
    /// The stream is this many bytes behind.
    Lag(u64),
    /// This transaction is in the WAL but not visible, as while it waits for a synchronous standby.
    Invisible(u32),
    /// It will pass at once.
    Fleeting,
}

/// A backfill's two connections.
pub struct Sessions {
    /// It holds the snapshots.
    pub reading: Connection,
    writing: Connection,
    /// The last place that was given out, or the WAL's end at the time of connecting. The next lies beyond it, so
    /// that no two chunks share a `commit_lsn`, even across a restart.
    floor: Lsn,
}

impl Sessions {
    pub fn open(flow: &Flow) -> Result<Self> {
        let open = || {
            let connection = Connection::open(&flow.config.source.database, Mode::Sql);
            connection.map(|mut connection| {
                connection.interrupt_on(flow.stop);
                connection
            })
        };
        let (reading, mut writing) = (open()?, open()?);
        let floor = writing.query_one("SELECT pg_catalog.pg_current_wal_flush_lsn()")?.get(0)?;
        Ok(Self { reading, writing, floor })
    }

    /// Begins a read-only transaction on the reading connection.
    pub fn begin(&mut self) -> Result<()> {
        self.reading.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        self.reading.execute(LIMITS)
    }

    /// Ends it, and undoes whatever a condition has set.
    pub fn end(&mut self) -> Result<()> {
        self.reading.execute("ROLLBACK")
    }

    /// Streams until those that are writing to a table now have ended, and tells `waiting` of each.
    ///
    /// One may have been delivered long ago and still be invisible, or have written before the table was captured.
    pub fn outwait_writers(&mut self, flow: &mut Flow, table: u32, waiting: impl Fn(&str)) -> Step<()> {
        let writers = format!(
            "WITH locks AS MATERIALIZED (SELECT * FROM pg_catalog.pg_locks WHERE granted)
             SELECT own.transactionid, own.pid FROM locks own JOIN locks held USING (virtualtransaction)
             WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
               AND held.locktype = 'relation' AND held.relation = {table}::oid
               AND held.mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')
               AND held.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())"
        );
        flow.delivered = Some(Vec::new());
        let read = |row: &Row| Ok((row.get::<u32>(0)?, row.get::<Option<u32>>(1)?));
        let mut writers = self.reading.query(&writers)?.iter().map(read).collect::<Result<Vec<_>>>()?;
        let mut pause = Duration::from_millis(5);
        while !writers.is_empty() {
            flow.stream_for(pause)?;
            pause = POLL_INTERVAL.min(pause * 2);
            let (visibility, _) = self.look(flow)?;
            writers.retain(|(xid, _)| !visibility.sees(*xid));
            if let Some((xid, pid)) = writers.first().filter(|_| pause == POLL_INTERVAL) {
                let owner = pid.map_or("prepared".into(), |pid| format!("server process {pid}"));
                waiting(&format!(
                    "waiting for the open transaction {xid} ({owner}), which has written to the table"
                ));
            }
        }
        Ok(())
    }

    /// Asks what a snapshot sees and where the WAL ends, and forgets the delivered transactions that it sees.
    fn look(&mut self, flow: &mut Flow) -> Result<(Visibility, Lsn)> {
        let row = self
            .reading
            .query_one("SELECT pg_catalog.pg_current_snapshot(), pg_catalog.pg_current_wal_flush_lsn()")?;
        let visibility: Visibility = row.get::<String>(0)?.parse()?;
        flow.delivered.iter_mut().for_each(|delivered| delivered.retain(|xid| !visibility.sees(*xid)));
        Ok((visibility, row.get(1)?))
    }

    /// Takes a snapshot and streams to its place. Gives the `commit_lsn` for its rows, and leaves it open.
    pub fn place_snapshot(&mut self, flow: &mut Flow, waiting: impl Fn(&str)) -> Step<Lsn> {
        loop {
            let obstacle = match self.take_snapshot(flow)? {
                Ok(visibility) => match self.stream_to_watermark(flow, Some(&visibility))? {
                    Some(commit_lsn) => return Ok(commit_lsn),
                    None => Obstacle::Fleeting,
                },
                Err(obstacle) => obstacle,
            };
            self.end()?;
            match obstacle {
                Obstacle::Lag(bytes) => {
                    waiting(&format!("waiting for the stream, which is {} MB behind", bytes >> 20))
                }
                Obstacle::Invisible(xid) => waiting(&format!(
                    "waiting for the committed transaction {xid} to become visible; a synchronous standby may be away"
                )),
                Obstacle::Fleeting => {}
            }
            flow.stream_for(if matches!(obstacle, Obstacle::Fleeting) {
                Duration::ZERO
            } else {
                POLL_INTERVAL
            })?;
        }
    }

    /// Streams all that has committed so far, and gives the `commit_lsn` for a marker there.
    pub fn place_marker(&mut self, flow: &mut Flow) -> Step<Lsn> {
        flow.delivered = None;
        loop {
            if let Some(commit_lsn) = self.stream_to_watermark(flow, None)? {
                return Ok(commit_lsn);
            }
        }
    }

    fn take_snapshot(&mut self, flow: &mut Flow) -> Step<std::result::Result<Visibility, Obstacle>> {
        let deadline = Instant::now() + VISIBLE_WITHIN;
        loop {
            self.begin()?;
            let (visibility, end_of_wal) = self.look(flow)?;
            let lag = end_of_wal.0.saturating_sub(flow.delivery.position().lsn.0);
            match flow.delivered.iter().flatten().next() {
                _ if lag > NEAR_BYTES => return Ok(Err(Obstacle::Lag(lag))),
                None => return Ok(Ok(visibility)),
                Some(xid) if Instant::now() > deadline => return Ok(Err(Obstacle::Invisible(*xid))),
                Some(_) => self.end()?,
            }
            // The relay itself may be the synchronous standby.
            if flow.delivery.position().partial.is_none() {
                flow.delivery.commit().map_err(|error| flow.blame(error))?;
            }
            thread::sleep(VISIBLE_WITHIN / 50);
        }
    }

    /// Stops early at a transaction that `visibility` does not see. `None` if that place has been given out before.
    fn stream_to_watermark(&mut self, flow: &mut Flow, visibility: Option<&Visibility>) -> Step<Option<Lsn>> {
        let watermark: Lsn = self.writing.query_one(WATERMARK)?.get(0)?;
        let is_seen = |xid| visibility.is_none_or(|visibility| visibility.sees(xid));
        let admit = |next: Upcoming| next.lsn < watermark && next.xid.is_none_or(is_seen);
        let place = loop {
            if let Some(next) = flow.advance(admit)? {
                break next.lsn;
            }
        };
        if place <= self.floor {
            return flow.advance(|_| true).map(|_| None);
        }
        self.floor = place;
        flow.delivery.pass_to(place);
        // No WAL record starts at an odd position, so this lies between the neighbours' commits.
        Ok(Some(Lsn(place.0 - 1)))
    }
}
