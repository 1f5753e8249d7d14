//! Takes a snapshot of the source, and streams to the place where it belongs.
//!
//! The snapshot must see every transaction that has been delivered. Its place is before the first that it does not see.
//! It sees none beyond a watermark that is written after it.

use std::time::Duration;

use tracing::warn;

use super::Driver;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pipeline::backfill::WATERMARK;
use crate::pipeline::delivery::Upcoming;
use crate::postgres::{CommitWait, Commits, Connection, Mode, Visibility, probe};
use crate::sink::postgres::prepare_reading;
use crate::source::{SourceConfig, definitions};
use crate::stop::StopHandle;

/// How long the stream stands still for delivered transactions to become visible.
pub const VISIBLE_WITHIN: Duration = Duration::from_secs(1);

/// The source at one moment.
pub struct Look {
    pub commits: Commits,
    pub end_of_wal: Lsn,
    /// See [`definitions::digest`].
    pub digest: String,
}

impl Look {
    pub fn take(connection: &mut Connection) -> Result<Self> {
        Ok(Self {
            commits: Commits::ask(connection)?,
            end_of_wal: probe::ask_end_of_wal(connection)?,
            digest: definitions::digest(connection)?,
        })
    }
}

/// Lists the transactions that an earlier session may have delivered, and that wait for a synchronous standby.
///
/// Only a role that may see other sessions can tell those from the others that are open.
pub fn awaiting_standby(connection: &mut Connection) -> Result<Vec<u32>> {
    let sql = "SELECT backend_xid FROM pg_stat_activity
               WHERE backend_xid IS NOT NULL AND datname = current_database() AND (wait_event = 'SyncRep' OR state IS NULL)
                 AND current_setting('synchronous_standby_names') <> ''";
    connection.query(sql)?.iter().map(|row| row.get(0)).collect()
}

/// Names some of the tables that cannot be read now.
pub fn locked_tables(connection: &mut Connection) -> Result<Option<String>> {
    let sql = "SELECT string_agg(name, ', ') FROM (
                   SELECT DISTINCT c.oid::regclass::text FROM pg_locks JOIN pg_class c ON c.oid = relation
                   WHERE mode = 'AccessExclusiveLock' AND relkind IN ('r', 'p', 'm') AND relpersistence = 'p'
                     AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                   ORDER BY 1 LIMIT 5) locked (name)";
    connection.query_one(sql)?.get(0)
}

/// Opens a connection whose transaction has yet to take its snapshot.
pub fn begin(source: &SourceConfig, stop: &StopHandle) -> Result<Connection> {
    let mut connection = Connection::open(&source.database, Mode::Sql)?;
    connection.interrupt_on(stop);
    connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
    prepare_reading(&mut connection).map(|()| connection)
}

impl Driver<'_, '_> {
    /// Takes a snapshot that sees all that has been delivered, after locking some tables against migrations.
    pub(super) fn take_snapshot(&mut self, locked: &[String]) -> Result<(Connection, Visibility)> {
        let wait = CommitWait::at_most(VISIBLE_WITHIN);
        loop {
            let mut connection = begin(&self.session.config.source, self.session.stop)?;
            for table in locked {
                connection.execute(&format!("LOCK ONLY {table} IN ACCESS SHARE MODE"))?;
            }
            let commits = Commits::ask(&mut connection)?;
            self.delivered.retain(|xid| !commits.visibility.sees(*xid));
            self.inherited.retain(|xid| !commits.visibility.sees(*xid));
            let Some(&xid) = self.delivered.first().or(self.inherited.first()) else {
                return Ok((connection, commits.visibility));
            };
            drop(connection);
            if wait.pause(&commits) {
                continue;
            }
            if commits.may_await_relay {
                warn!("committing the copy while some of its tables are behind");
                self.sink()?.write_all()?;
                self.commit_anyway()?;
            }
            return Err(Error::transient(format!(
                "the committed transaction {xid} is not visible yet; a synchronous standby may be away"
            )));
        }
    }

    /// Gives a position that the stream will reach, and before which all that has committed so far lies.
    pub(super) fn write_watermark(&self) -> Result<Lsn> {
        let mut connection = Connection::open(&self.session.config.source.database, Mode::Sql)?;
        if connection.query_one("SELECT pg_catalog.pg_is_in_recovery()")?.get(0)? {
            return probe::ask_end_of_wal(&mut connection);
        }
        connection.query_one(WATERMARK)?.get(0)
    }

    /// Delivers transactions while `admit` takes them, up to a position at most. Says whether it has reached that.
    pub(super) fn stream_while(&mut self, until: Lsn, admit: impl Fn(u32) -> bool) -> Result<bool> {
        while self.delivery.position().lsn < until {
            if let Some(next) =
                self.advance(|next: Upcoming| next.lsn < until && next.xid.is_none_or(&admit))?
            {
                self.delivery.pass_to(next.lsn);
                return Ok(next.lsn >= until);
            }
        }
        Ok(true)
    }
}
