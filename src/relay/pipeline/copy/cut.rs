//! Takes a snapshot of the source, and streams to the place where it belongs.
//!
//! The snapshot must see every transaction that has been delivered. Its place is before the first that it does not see.
//! It sees none beyond a watermark that is written after it.

use std::time::Duration;

use super::failures::Families;
use super::{Driver, sink_of};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::pipeline::backfill::WATERMARK;
use crate::pipeline::delivery::Upcoming;
use crate::postgres::{CommitWait, Commits, Connection, Mode, Visibility, probe};
use crate::sink::postgres::prepare_reading;
use crate::source::tables::{TableReader, oid_array};
use crate::source::{SourceConfig, definitions};
use crate::stop::StopHandle;

/// How long the stream stands still for delivered transactions to become visible.
pub const VISIBLE_WITHIN: Duration = Duration::from_secs(1);

/// The source at one moment.
pub struct Look {
    pub commits: Commits,
    pub end_of_wal: Lsn,
    /// See [`digest`].
    pub digest: String,
}

impl Look {
    pub fn take(connection: &mut Connection, reader: &dyn TableReader) -> Result<Self> {
        Ok(Self {
            commits: Commits::ask(connection)?,
            end_of_wal: probe::ask_end_of_wal(connection)?,
            digest: digest(connection, reader)?,
        })
    }
}

/// Gives a text that changes with any DDL, and with a feed's options.
pub fn digest(connection: &mut Connection, reader: &dyn TableReader) -> Result<String> {
    Ok(format!("{} {}", definitions::digest(connection)?, reader.feed_version(connection)?))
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

/// Gives the statements that lock tables against migrations, under their present names.
///
/// A root's lock also covers the partitions that have come since, and keeps new ones out. `LOCK` takes neither a
/// materialized view nor a grant on columns. A query does, but it takes the snapshot too, and so comes last.
fn lock_statements(connection: &mut Connection, tables: &Families) -> Result<String> {
    let (mut locks, mut queries) = (String::new(), String::new());
    for (root, members) in tables {
        let sql = format!(
            "SELECT oid, oid::regclass, relkind <> 'm' AND has_table_privilege(oid, 'SELECT') FROM pg_class
             WHERE relispopulated AND has_any_column_privilege(oid, 'SELECT') AND oid = ANY (
                 CASE WHEN has_any_column_privilege({root}::oid, 'SELECT') THEN ARRAY[{root}::oid] ELSE {} END)",
            oid_array(members)
        );
        for row in connection.query(&sql)? {
            let has_parts = row.get::<u32>(0)? == *root && members.iter().any(|member| member != root);
            let table = format!("{}{}", if has_parts { "" } else { "ONLY " }, row.get::<String>(1)?);
            match row.get(2)? {
                true => locks += &format!("LOCK {table} IN ACCESS SHARE MODE;"),
                false => queries += &format!("SELECT FROM {table} LIMIT 0;"),
            }
        }
    }
    Ok(locks + &queries)
}

/// Gives up the locks of [`Driver::take_snapshot`], and keeps its snapshot.
pub fn unlock(connection: &mut Connection) -> Result<()> {
    connection.execute("ROLLBACK TO locks")
}

/// Lets other sessions import that snapshot, which no savepoint can do.
pub fn export(connection: &mut Connection) -> Result<String> {
    connection.query_one("RELEASE locks; SELECT pg_export_snapshot()")?.get(0)
}

/// Opens a connection whose transaction has yet to take its snapshot.
pub fn begin(source: &SourceConfig, stop: &StopHandle) -> Result<Connection> {
    let mut connection = Connection::open(&source.database, Mode::Sql)?;
    connection.interrupt_on(stop);
    connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
    prepare_reading(&mut connection).map(|()| connection)
}

impl Driver<'_, '_> {
    pub(super) fn look_at_source(&mut self) -> Result<Look> {
        let reader = &*self.reader;
        sink_of(self.delivery)?.source.read(|source| Look::take(source, reader))
    }

    /// Takes a snapshot that sees all that has been delivered, after locking some tables against migrations.
    pub(super) fn take_snapshot(&mut self, locked: &Families) -> Result<(Connection, Visibility)> {
        let locks = match locked.is_empty() {
            true => String::new(),
            false => self.sink()?.source.read(|source| lock_statements(source, locked))?,
        };
        let (mut wait, mut has_committed) = (CommitWait::at_most(VISIBLE_WITHIN), false);
        loop {
            let mut connection = begin(&self.session.config.source, self.session.stop)?;
            connection.execute(&format!("SAVEPOINT locks; {locks}"))?;
            let commits = Commits::ask(&mut connection)?;
            self.delivered.retain(|xid| !commits.visibility.sees(*xid));
            self.inherited.retain(|xid| !commits.visibility.sees(*xid));
            let Some(&xid) = self.delivered.first().or(self.inherited.first()) else {
                return Ok((connection, commits.visibility));
            };
            drop(connection);
            // A commit of the copy may be what the transaction waits for.
            let may_help = commits.may_await_relay && !has_committed;
            let commits_now = may_help && (!self.failures.is_empty() || self.is_whole()?);
            if !commits_now && wait.pause(&commits) {
                continue;
            }
            if !may_help {
                return Err(Error::transient(format!(
                    "the committed transaction {xid} is not visible yet; a synchronous standby may be away"
                )));
            }
            self.commit_as_standby()?;
            (wait, has_committed) = (CommitWait::at_most(VISIBLE_WITHIN), true);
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
