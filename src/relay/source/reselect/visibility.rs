//! Whether a commit can be seen yet. It is in the WAL a moment earlier, or much earlier while it waits for a standby.

use crate::error::Result;
use crate::postgres::{Connection, Visibility};

/// The commits that the server's queries see now.
pub struct Commits {
    pub visibility: Visibility,
    /// Whether others may be waiting for the relay itself, as their synchronous standby.
    pub may_await_relay: bool,
}

impl Commits {
    pub fn ask(connection: &mut Connection) -> Result<Self> {
        let row = connection.query_one(
            "SELECT pg_catalog.pg_current_snapshot(), \
             pg_catalog.current_setting('synchronous_standby_names') ~* '[*]|wal2cdc-relay'",
        )?;
        Ok(Self { visibility: row.get::<String>(0)?.parse()?, may_await_relay: row.get(1)? })
    }
}
