//! What `sql/install/25-feeds.sql` cannot do in SQL: checking options, and waiting for a feed's row.

use serde_json::{Value, json};
use wal2cdc_core::Result;
use wal2cdc_core::options::{Given, Settings};

use super::give_way::{self, Wait};
use crate::pg::catalog::privileges::has_replication;
use crate::pg::fmgr::subtransaction::Conflict;
use crate::pg::fmgr::{role, spi};
use crate::pg::{backend, error};

/// The default `topic.prefix` where there is no slot.
pub const NO_SLOT: &str = "wal2cdc";

/// Checks a feed's options, and gives them as they are stored, with what they ask of its slot.
pub fn define(options: &Given) -> Result<Value> {
    let settings = Settings::resolve(options, NO_SLOT)?;
    settings.warnings().for_each(|warning| error::warn(&warning));
    let stored = Value::from(options.to_stored());
    // Each half may be within the size limit while the whole, which every reader will parse, is not.
    Given::from_json(&format!("{stored:#}"))?;
    Ok(json!({"options": stored, "two_phase": settings.two_phase, "failover": options.wants_failover()?}))
}

/// Locks a feed's row, to change it or to delete it. A backfill holds it while it waits briefly for a user's row, which
/// may be the caller's. A plain wait would fail on that deadlock, which ends by itself.
pub fn lock_row(feed: &str, to_delete: bool) -> Result<()> {
    let mode = if to_delete { "UPDATE" } else { "NO KEY UPDATE" };
    let lock =
        || Ok(spi::execute(format!("SELECT FROM wal2cdc._feeds WHERE name = $1 FOR {mode}"), &[&feed]));
    let wait = Wait::new(format!("another transaction that changes or backfills feed \"{feed}\""));
    let mut deadlocked_since = None;
    loop {
        match give_way::briefly(give_way::patience(), lock)? {
            // The caller's own change of the row reports the serialization failure.
            Ok(_) | Err(Conflict::Serialization) => return Ok(()),
            Err(Conflict::Deadlock) => wait.bear_deadlock(&mut deadlocked_since)?,
            Err(Conflict::LockTimeout) => deadlocked_since = None,
        }
        wait.for_any(&[])?;
    }
}

/// Whether the current user can read feeds anyway, and so may use their options.
pub fn may_read_feeds() -> bool {
    let may_pull =
        "SELECT pg_catalog.has_function_privilege('wal2cdc.pull(pg_catalog.text, int)', 'EXECUTE')";
    backend::is_superuser()
        || has_replication(role::current_user())
        || spi::scalar(may_pull, &[]) == Some(true)
}
