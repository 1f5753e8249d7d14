//! Makes a sink's commits durable, since the slot is confirmed after them.

use postgres_protocol::escape::escape_literal;

use super::Connection;
use super::visibility::MAY_AWAIT_RELAY;
use crate::error::Result;

/// Tells a running server from every other, its own clones included.
const STARTED_AT: &str = "extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text";

/// A commit waits for the disk, and for the standbys that its server asks for. On the source's own server it waits for no
/// standby if that may be the relay, which confirms only afterwards.
#[derive(Clone, Default)]
pub struct Durability {
    source_started_at: String,
}

impl Durability {
    /// It holds until the source restarts, which ends the relay's session too.
    pub fn beside(source: &mut Connection) -> Result<Self> {
        Ok(Self { source_started_at: source.query_one(&format!("SELECT {STARTED_AT}"))?.get(0)? })
    }

    /// Gives the statement for a session, or only for its transaction.
    pub fn statement(&self, is_local: bool) -> String {
        format!(
            "SELECT pg_catalog.set_config('synchronous_commit', 'local', {is_local})
             WHERE pg_catalog.current_setting('synchronous_commit') = 'off' OR {STARTED_AT} = {} AND {MAY_AWAIT_RELAY}",
            escape_literal(&self.source_started_at)
        )
    }
}
