//! The connection on which the sink looks at the source's catalog between cuts.

use std::time::{Duration, Instant};

use wal2cdc_core::host::Encoding;

use crate::error::{Error, Result};
use crate::postgres::{CommitWait, Commits, Connection, Database, Mode, text_settings};

/// A smart shutdown waits for every connection, so an idle one is closed.
const IDLE_TIME: Duration = Duration::from_secs(3);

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
        match self.wait_for(xid.as_slice(), CommitWait::PATIENCE)? {
            true => self.read(work),
            false => Err(Error::fatal("a migration has committed, and is not visible yet")),
        }
    }

    /// Waits for transactions to become visible, and says whether they have.
    pub fn wait_for(&mut self, xids: &[u32], limit: Duration) -> Result<bool> {
        let wait = CommitWait::at_most(limit);
        loop {
            let commits = self.read(Commits::ask)?;
            let is_visible = xids.iter().all(|xid| commits.visibility.sees(*xid));
            if is_visible || !wait.pause(&commits) {
                return Ok(is_visible);
            }
        }
    }

    pub fn close_if_idle(&mut self) {
        self.open.take_if(|(_, used_at)| used_at.elapsed() >= IDLE_TIME);
    }
}
