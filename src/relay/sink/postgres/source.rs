//! The connection on which the sink looks at the source's catalog between cuts.

use std::thread;
use std::time::{Duration, Instant};

use wal2cdc_core::host::Encoding;

use crate::error::{Error, Result};
use crate::postgres::{Commits, Connection, Database, Mode, text_settings};

/// A smart shutdown waits for every connection, so an idle one is closed.
const IDLE_TIME: Duration = Duration::from_secs(3);
/// How long a delivered transaction gets to become visible, and how long if it may be waiting for the relay itself.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_AS_STANDBY: Duration = Duration::from_millis(100);

/// Sets up a transaction that reads the source. It waits only briefly for a lock, so that a migration never waits for it
/// in turn, and the server ends it if the relay has gone.
pub fn prepare_reading(connection: &mut Connection) -> Result<()> {
    connection.execute(&format!(
        "{} SET LOCAL lock_timeout = '100ms'; SET LOCAL tcp_user_timeout = '30s'; SET LOCAL row_security = off;
         SET LOCAL jit = off",
        text_settings("LOCAL", Encoding::Utf8)
    ))
}

pub struct SourceCatalog {
    database: Database,
    open: Option<(Connection, Instant)>,
}

impl SourceCatalog {
    pub fn new(database: Database) -> Self {
        Self { database, open: None }
    }

    /// Runs queries under one snapshot of the present.
    pub fn read<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let open = self.open.take().filter(|(_, used_at)| used_at.elapsed() < IDLE_TIME);
        let mut connection =
            open.map_or_else(|| Connection::open(&self.database, Mode::Sql), |open| Ok(open.0))?;
        connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        prepare_reading(&mut connection)?;
        let found = work(&mut connection)?;
        connection.execute("ROLLBACK")?;
        self.open = Some((connection, Instant::now()));
        Ok(found)
    }

    /// Does the same under a snapshot that sees `xid`. The stream brings a commit before other sessions can see it.
    pub fn read_after<T>(
        &mut self,
        xid: Option<u32>,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let commits = self.read(Commits::ask)?;
            if xid.is_none_or(|xid| commits.visibility.sees(xid)) {
                return self.read(work);
            }
            if started.elapsed() > if commits.may_await_relay { PATIENCE_AS_STANDBY } else { PATIENCE } {
                return Err(Error::fatal("a migration has committed, and is not visible yet"));
            }
            thread::sleep((started.elapsed() / 4).max(Duration::from_millis(1)));
        }
    }

    pub fn close_if_idle(&mut self) {
        self.open.take_if(|(_, used_at)| used_at.elapsed() >= IDLE_TIME);
    }
}
