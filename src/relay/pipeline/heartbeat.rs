//! Runs `heartbeat.action.query`.

use super::chore::Chore;
use crate::config::{Config, Heartbeat};

/// They last for the query's own transaction. It gives way before the server would look for a deadlock.
const LIMITS: &str = "SET LOCAL lock_timeout = '500ms'; SET LOCAL statement_timeout = '60s'";

/// Runs the query at its interval, for as long as the result lives.
pub fn start(config: &Config) -> Option<Chore> {
    let Heartbeat { query, interval } = config.heartbeat.clone()?;
    let sql = format!("{LIMITS}; {query}");
    Some(Chore::start(
        &config.source.database,
        "heartbeat.action.query has failed",
        interval,
        move |connection| connection.execute(&sql).map(|()| Some(interval)),
    ))
}
