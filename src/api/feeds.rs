//! What `sql/install/25-feeds.sql` cannot do in SQL: checking options.

use serde_json::{Value, json};
use wal2cdc_core::Result;
use wal2cdc_core::options::{Given, Settings};

use crate::pg::backend;
use crate::pg::catalog::privileges::has_replication;
use crate::pg::fmgr::{role, spi};

/// The default `topic.prefix` where there is no slot.
pub const NO_SLOT: &str = "wal2cdc";

/// Checks a feed's options, and gives them as they are stored, with what they ask of its slot.
pub fn define(options: &Given) -> Result<Value> {
    let settings = Settings::resolve(options, NO_SLOT)?;
    let stored = Value::from(options.to_stored());
    // Each half may be within the size limit while the whole, which every reader will parse, is not.
    Given::from_json(&format!("{stored:#}"))?;
    Ok(json!({"options": stored, "two_phase": settings.two_phase, "failover": options.wants_failover()?}))
}

/// Whether the current user can read feeds anyway, and so may use their options.
pub fn may_read_feeds() -> bool {
    let may_pull =
        "SELECT pg_catalog.has_function_privilege('wal2cdc.pull(pg_catalog.text, int)', 'EXECUTE')";
    backend::is_superuser()
        || has_replication(role::current_user())
        || spi::scalar(may_pull, &[]) == Some(true)
}
