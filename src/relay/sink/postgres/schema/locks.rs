//! Locks the copy's tables for DDL, without catching a reader in a deadlock.
//!
//! A reader may hold one table while it waits for another. So the relay takes all of a migration's locks before its work,
//! and never waits for a lock while someone is waiting for the relay.

use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;

use super::super::session::attempt;
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::postgres::Connection;
use crate::source::tables::text_array;

/// Readers queue behind DDL that waits, so it gives way and is tried again. It is below the usual `deadlock_timeout`.
pub const PATIENCE: Duration = Duration::from_millis(500);
/// The wait for each further table, which lets a short query end.
const BRIEF_WAIT: Duration = Duration::from_millis(20);
/// Autovacuum gives way only to a session that has waited for `deadlock_timeout`.
const VACUUM_WAIT: Duration = Duration::from_secs(2);

/// Gives the assignment for `SET`. Zero would mean no limit.
pub fn lock_timeout(wait: Duration) -> String {
    format!("lock_timeout = {}", wait.as_millis().max(1))
}

/// Gives the assignment that brings the session's present limit back.
pub fn usual_timeout(connection: &mut Connection) -> Result<String> {
    Ok(format!(
        "lock_timeout = {}",
        escape_literal(&connection.query_one("SHOW lock_timeout")?.get::<String>(0)?)
    ))
}

/// How long a statement may wait for a lock now.
pub fn patience(connection: &mut Connection) -> Result<Duration> {
    let is_awaited = "
        SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))),
               pg_stat_clear_snapshot()";
    Ok(if connection.query_one(is_awaited)?.get(0)? { Duration::ZERO } else { PATIENCE })
}

pub fn in_use(subject: &str) -> Error {
    Error::transient(format!("the copy's {subject} must be altered, and another session is using it")).hint(
        "The relay tries again. If this lasts, pause the readers of the migration's tables for a moment.",
    )
}

/// Locks all these tables against readers, or none. Those that are missing or not the role's are left to their DDL.
pub fn lock_together(connection: &mut Connection, names: &[String]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let found = connection.query(&format!(
        "SELECT name FROM unnest({}) name JOIN pg_class c ON c.oid = to_regclass(name)
         WHERE relkind IN ('r', 'p') AND pg_has_role(relowner, 'USAGE')",
        text_array(names)
    ))?;
    let mut tables = found.iter().map(|row| row.get(0)).collect::<Result<Vec<String>>>()?;
    let usual = usual_timeout(connection)?;
    // This mode keeps no reader waiting.
    if let Some(at) = try_locks(connection, &tables, "SHARE UPDATE EXCLUSIVE", [VACUUM_WAIT; 2])? {
        return Err(in_use(&format!("table {}", tables[at])));
    }
    let deadline = Instant::now() + patience(connection)?;
    let left = || deadline.saturating_duration_since(Instant::now());
    while let Some(at) = try_locks(connection, &tables, "ACCESS EXCLUSIVE", [left(), left().min(BRIEF_WAIT)])?
    {
        if left().is_zero() {
            return Err(in_use(&format!("table {}", tables[at])));
        }
        // Its readers take it first, so the next try does too.
        tables[..=at].rotate_right(1);
    }
    connection.execute(&format!("SET LOCAL {usual}"))
}

/// Locks the tables in turn, with one wait for the first and another for the rest. Gives the place of one that it has not
/// got, and then holds none.
fn try_locks(
    connection: &mut Connection,
    tables: &[String],
    mode: &str,
    waits: [Duration; 2],
) -> Result<Option<usize>> {
    let mut at = 0;
    let tried = attempt(connection, |connection| {
        tables.iter().try_for_each(|table| {
            let timeout = lock_timeout(waits[at.min(1)]);
            connection.execute(&format!("SET LOCAL {timeout}; LOCK {table} IN {mode} MODE")).map(|()| at += 1)
        })
    })?;
    match tried {
        Err(error) if error.has_sqlstate(LOCK_NOT_AVAILABLE) => Ok(Some(at)),
        tried => tried.map(|()| None),
    }
}
