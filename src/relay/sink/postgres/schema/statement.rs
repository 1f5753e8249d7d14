//! Runs DDL in the copy, and explains what is refused.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tracing::{info, warn};

use super::super::Ddl;
use super::super::session::attempt;
use super::locks::{in_use, lock_timeout, patience, usual_timeout};
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE, Result};
use crate::postgres::Connection;

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// The first that succeeds will do.
    pub ways: Vec<String>,
    /// Whether the copy's rows cannot be right without it.
    pub is_needed: bool,
}

impl Statement {
    pub fn needed(sql: String) -> Self {
        Self { ways: vec![sql], is_needed: true }
    }

    pub fn optional(sql: String) -> Self {
        Self { ways: vec![sql], is_needed: false }
    }

    pub fn or(mut self, sql: String) -> Self {
        self.ways.push(sql);
        self
    }

    /// Makes a schema, unless it exists: `IF NOT EXISTS` would still take the right to create one.
    pub fn for_schema(connection: &mut Connection, schema: &str) -> Result<Option<Self>> {
        let name = escape_identifier(schema);
        let is_missing = format!("SELECT to_regnamespace({}) IS NULL", escape_literal(&name));
        Ok(connection
            .query_one(&is_missing)?
            .get::<bool>(0)?
            .then(|| Self::needed(format!("CREATE SCHEMA {name}"))))
    }
}

/// Runs statements for `subject`, a table or a type, in the open transaction.
pub fn run(connection: &mut Connection, ddl: Ddl, subject: &str, statements: &[Statement]) -> Result<()> {
    if ddl == Ddl::None {
        return refuse_needed(subject, statements);
    }
    if statements.is_empty() {
        return Ok(());
    }
    let usual = usual_timeout(connection)?;
    for statement in statements {
        let mut first_error = None;
        for sql in &statement.ways {
            let timed =
                format!("SET LOCAL {}; {sql}; SET LOCAL {usual}", lock_timeout(patience(connection)?));
            match attempt(connection, |connection| connection.execute(&timed))? {
                Ok(()) => {
                    info!("the copy: {sql}");
                    first_error = None;
                    break;
                }
                Err(error) if error.transient || error.has_sqlstate(LOCK_NOT_AVAILABLE) => {
                    return Err(explain(subject, sql, error));
                }
                Err(error) => drop(first_error.get_or_insert(explain(subject, sql, error))),
            }
        }
        match first_error {
            Some(error) if statement.is_needed => return Err(error),
            Some(error) => warn!(statement = statement.ways[0], "going on, although {}", error.message),
            None => {}
        }
    }
    Ok(())
}

pub(super) fn refuse_needed(subject: &str, statements: &[Statement]) -> Result<()> {
    let needed = statements.iter().filter(|statement| statement.is_needed);
    let script: Vec<_> = needed.map(|statement| format!("{};", statement.ways[0])).collect();
    if script.is_empty() {
        return Ok(());
    }
    Err(Error::fatal(format!("the copy does not fit {subject}, and sink.postgres.ddl is none"))
        .hint(format!("Run this in the copy's database, and start the relay again: {}", script.join(" "))))
}

pub(super) fn explain(subject: &str, sql: &str, error: Error) -> Error {
    if error.has_sqlstate(LOCK_NOT_AVAILABLE) {
        return in_use(subject);
    }
    let message = format!("the copy cannot follow {subject}: {}", error.message);
    let hint = match error.sqlstate.as_deref() {
        // A view or another object depends on it.
        Some("0A000" | "2BP01") => {
            "Drop what depends on it in the copy's database, and start the relay again. \
                                    Make that again once the relay has caught up."
                .into()
        }
        Some(INSUFFICIENT_PRIVILEGE) => {
            format!("Run this in the copy's database as a role that may, and start the relay again: {sql};")
        }
        _ => format!(
            "Mend the cause in the copy's database, and start the relay again. The statement was: {sql};"
        ),
    };
    // Without its SQLSTATE it is not taken for the source's, which may pass.
    Error { message, hint: Some(hint), sqlstate: None, ..error }
}
