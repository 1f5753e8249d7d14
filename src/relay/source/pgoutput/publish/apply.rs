//! Runs a plan's statements, and gives way to whoever holds a lock.

use tracing::info;

use super::plan::{Change, Effect};
use super::survey::PublicationSurvey;
use crate::error::{Error, Result};
use crate::postgres::Connection;

/// The wait for a lock is far below `deadlock_timeout`, so in a deadlock it is the relay that gives up.
/// The commit waits for no synchronous standby, which may be the relay.
const BEGIN: &str = "BEGIN READ WRITE; SET LOCAL lock_timeout = '100ms'; SET LOCAL statement_timeout = '10s'; \
    SET LOCAL synchronous_commit = local;";
/// Each of a transaction's tables stays locked until its end.
const TABLES_AT_ONCE: usize = 50;

/// Runs statements as one transaction, which `end` ends.
fn run<'a>(connection: &mut Connection, statements: impl Iterator<Item = &'a str>, end: &str) -> Result<()> {
    let outcome = connection.execute(&format!("{BEGIN} {} {end}", statements.collect::<String>()));
    outcome.or_else(|error| connection.execute("ROLLBACK").and(Err(error))).map_err(|error| {
        // A lock, or what another session has just done: an object is gone, or is there already.
        let passes =
            ["55P03", "42P01", "3F000", "42704", "23505"].iter().any(|code| error.has_sqlstate(code));
        Error { transient: error.transient || passes, ..error }
    })
}

/// Runs statements as one transaction.
pub fn commit(connection: &mut Connection, statements: &[String]) -> Result<()> {
    run(connection, statements.iter().map(String::as_str), "COMMIT")
}

impl PublicationSurvey {
    /// Makes the publications and sets their options.
    pub fn set_up(&self, connection: &mut Connection) -> Result<()> {
        self.run_setup(connection, "COMMIT")?;
        self.plan.setup.iter().for_each(|statement| info!(statement, "set up a publication"));
        Ok(())
    }

    /// Fails as [`set_up`](Self::set_up) would, and changes nothing. Services differ in who may do what.
    pub fn try_setup(&self, connection: &mut Connection) -> Result<()> {
        self.run_setup(connection, "ROLLBACK")
    }

    fn run_setup(&self, connection: &mut Connection, end: &str) -> Result<()> {
        if self.plan.setup.is_empty() {
            return Ok(());
        }
        run(connection, self.plan.setup.iter().map(String::as_str), end).map_err(|error| {
            let message = format!("cannot set up the publications: {}", error.message);
            let hint = (!error.transient).then(|| self.advice(&self.plan.script()));
            Error { message, hint, ..error }
        })
    }

    /// Makes the changes that the role may make. Gives the errors of those that failed.
    pub fn change_tables(&self, connection: &mut Connection) -> Result<Vec<Error>> {
        let mut failures = Vec::new();
        for changes in self.plan.changes.chunks(TABLES_AT_ONCE) {
            if changes.len() > 1 && apply(connection, changes).is_ok() {
                continue;
            }
            for change in changes {
                match apply(connection, std::slice::from_ref(change)) {
                    Err(lost) if lost.sqlstate.is_none() => return Err(lost),
                    Err(error) => {
                        let message =
                            format!("cannot publish {} as it should be: {}", change.table, error.message);
                        let hint =
                            (!error.transient).then(|| self.advice(&change.statements().collect::<String>()));
                        failures.push(Error { message, hint, ..error });
                    }
                    Ok(()) => {}
                }
            }
        }
        Ok(failures)
    }
}

/// Makes changes in one transaction. Of one that is not allowed whole, only what protects applications is done.
fn apply(connection: &mut Connection, changes: &[Change]) -> Result<()> {
    let mut statements = Vec::new();
    for change in changes {
        let is_whole = change.is_allowed();
        let steps = change
            .steps
            .iter()
            .filter(|step| is_whole || (step.is_allowed && step.effect == Effect::Protects));
        statements.extend(steps.map(|step| step.sql.clone()));
    }
    if !statements.is_empty() {
        commit(connection, &statements)?;
        info!(statements = statements.join(" "), "changed the publications");
    }
    Ok(())
}
