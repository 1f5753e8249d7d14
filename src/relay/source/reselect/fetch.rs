//! Asks the server for a batch of rows, and gives way to whatever holds their tables or hides their commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;
use wal2cdc_core::template::reselect::Request;

use super::rows::{self, Budget, Miss, Reply};
use super::table::{self, ReselectTable};
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::postgres::{CommitWait, Commits, Connection, Database, Mode};
use crate::source::tables::TableReader;
use crate::stop::StopHandle;

/// The most requests in one batch.
pub const MAX_REQUESTS: usize = 256;
/// The memory for one batch's answers. A single row may be larger.
const ANSWER_BYTES: usize = 16 << 20;
/// How long we wait in a lock's queue, and how long a migration can wait for us. The encoder's warnings would only
/// repeat those of the stream.
const SETTINGS: &str = "SET LOCAL lock_timeout = '100ms'; SET LOCAL statement_timeout = '10s'; \
     SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL jit = off; SET LOCAL client_min_messages = error";
const REPORT_EVERY: Duration = Duration::from_secs(10);
const IDLE_TOO_LONG: &str = "25P03";
const QUERY_CANCELED: &str = "57014";

/// What keeps the first request from its reply.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    Commit(u32),
    Lock(u32),
}

struct Wait {
    obstacle: Obstacle,
    since: Instant,
    reported_at: Instant,
}

/// Holds no transaction, and so no lock, between its calls.
pub struct Fetcher {
    database: Database,
    reader: Arc<dyn TableReader>,
    knows_positions: bool,
    stop: StopHandle,
    connection: Option<Connection>,
    /// How many requests the next batch takes. It follows the size of the rows.
    batch_size: usize,
    wait: Option<Wait>,
}

impl Fetcher {
    pub fn new(
        database: Database,
        reader: Arc<dyn TableReader>,
        knows_positions: bool,
        stop: StopHandle,
    ) -> Self {
        Self { database, reader, knows_positions, stop, connection: None, batch_size: 16, wait: None }
    }

    /// Replies to some of the requests, by their index. If the first is not among them, it must wait.
    pub fn fetch(&mut self, requests: &[&Request]) -> Result<Vec<(usize, Reply)>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(&self.database, Mode::Sql)?,
        };
        connection.interrupt_on(&self.stop);
        let replies = self.fetch_on(&mut connection, &requests[..requests.len().min(self.batch_size)])?;
        self.connection = Some(connection);
        Ok(replies)
    }

    /// Gives the pause before the next try. Most waits are over at once.
    pub fn pause(&self) -> Duration {
        let waited = self.wait.as_ref().map_or(Duration::ZERO, |wait| wait.since.elapsed());
        (waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(500))
    }

    fn fetch_on(
        &mut self,
        connection: &mut Connection,
        requests: &[&Request],
    ) -> Result<Vec<(usize, Reply)>> {
        let Some(first) = requests.first() else { return Ok(Vec::new()) };
        let commits = Commits::ask(connection)?;
        let is_visible = |request: &&&Request| request.xid.is_none_or(|xid| commits.visibility.sees(xid));
        let visible = &requests[..requests.iter().take_while(is_visible).count()];
        if let Some(xid) = first.xid.filter(|_| visible.is_empty()) {
            return Ok(self.wait_for(Obstacle::Commit(xid), requests, &commits));
        }
        // Asking is quieter than another timeout, which the server would log.
        let lock = Obstacle::Lock(first.oid);
        if self.wait.as_ref().is_some_and(|wait| wait.obstacle == lock)
            && table::is_locked(connection, first.oid)?
        {
            return Ok(self.wait_for(lock, requests, &commits));
        }

        let (mut replies, mut oids) = (Vec::new(), Vec::new());
        let mut budget = Budget { used: 0, limit: ANSWER_BYTES };
        for oid in visible.iter().map(|request| request.oid) {
            if oids.contains(&oid) || budget.used > budget.limit {
                continue;
            }
            oids.push(oid);
            let (indexes, of_table): (Vec<_>, Vec<_>) =
                visible.iter().copied().enumerate().filter(|(_, request)| request.oid == oid).unzip();
            match self.read_table(connection, &of_table, &mut budget) {
                Ok(found) => {
                    replies.extend(indexes.into_iter().zip(found).filter_map(|(at, it)| Some((at, it?))))
                }
                Err(error) if error.has_sqlstate(LOCK_NOT_AVAILABLE) && oid == first.oid => {
                    return Ok(self.wait_for(lock, requests, &commits));
                }
                Err(error) if error.has_sqlstate(LOCK_NOT_AVAILABLE) => break,
                Err(error) if error.has_sqlstate(QUERY_CANCELED) && of_table.len() > 1 => {
                    self.batch_size = of_table.len().div_ceil(4);
                    return Ok(replies);
                }
                Err(error) => {
                    let miss = as_miss(error)?;
                    replies.extend(indexes.into_iter().map(|at| (at, Err(miss.clone()))));
                }
            }
        }
        let fitting = (ANSWER_BYTES / 2).saturating_mul(visible.len()) / budget.used.max(1);
        self.batch_size = fitting.clamp(1, MAX_REQUESTS.min(4 * self.batch_size));
        self.wait = None;
        Ok(replies)
    }

    /// Reads one table in a transaction of its own, so that we never hold one lock and wait for another.
    fn read_table(
        &self,
        connection: &mut Connection,
        requests: &[&Request],
        budget: &mut Budget,
    ) -> Result<Vec<Option<Reply>>> {
        // Each statement has a new snapshot, so the rows' is younger than the lock and than any rewrite of the table.
        connection.begin("ISOLATION LEVEL READ COMMITTED READ ONLY")?;
        connection.execute(SETTINGS)?;
        let replies = match ReselectTable::lock(connection, requests[0].oid, self.knows_positions) {
            Ok(Some(table)) => rows::read(connection, &*self.reader, &table, requests, budget, &self.stop),
            Ok(None) => {
                Ok(requests.iter().map(|_| Some(Err(Miss::because("the table has been dropped")))).collect())
            }
            Err(error) => Err(error),
        };
        // After any other error a query may still be under way, and the connection goes.
        if replies.as_ref().err().is_none_or(|error| error.sqlstate.is_some()) {
            connection.execute("ROLLBACK")?;
        }
        replies
    }

    /// Notes that the first request must wait. It gives up only where the wait may be a deadlock.
    fn wait_for(
        &mut self,
        obstacle: Obstacle,
        requests: &[&Request],
        commits: &Commits,
    ) -> Vec<(usize, Reply)> {
        let now = Instant::now();
        self.wait.take_if(|wait| wait.obstacle != obstacle);
        let wait = self.wait.get_or_insert(Wait { obstacle, since: now, reported_at: now });
        let cause = match obstacle {
            Obstacle::Commit(_) => "its commit is not visible yet",
            Obstacle::Lock(_) => "the table is locked",
        };
        if commits.may_await_relay && now - wait.since > CommitWait::PATIENCE_AS_STANDBY {
            let miss = Miss::because(&format!(
                "{cause}, and synchronous_standby_names lets commits wait for the relay"
            ));
            let is_held = |request: &&&Request| match obstacle {
                Obstacle::Commit(xid) => request.xid == Some(xid),
                Obstacle::Lock(oid) => request.oid == oid,
            };
            return (0..requests.iter().take_while(is_held).count())
                .map(|at| (at, Err(miss.clone())))
                .collect();
        }
        if now - wait.reported_at > REPORT_EVERY {
            wait.reported_at = now;
            let waited_s = (now - wait.since).as_secs();
            warn!(table = requests[0].table, waited_s, "waiting to reselect a row: {cause}");
        }
        Vec::new()
    }
}

/// Turns the server's refusal of a query into the reason for a miss. Any other error ends the session.
fn as_miss(error: Error) -> Result<Miss> {
    match error.sqlstate.as_deref() {
        // The server's words would quote the key, which may be a masked value.
        Some(code) if code.starts_with("22") => {
            Ok(Miss::because("the key does not fit its columns' present types"))
        }
        Some(IDLE_TOO_LONG) => Err(Error { transient: true, ..error }),
        Some(code) if code == QUERY_CANCELED || !error.transient => Ok(Miss::because(&error.message)),
        _ => Err(error),
    }
}
