//! Runs the statements for a batch, which are made beforehand so that the copy's server never waits for the next.

use std::collections::BTreeMap;

use super::super::session::{Unapplied, attempt};
use crate::error::{Error, Result};
use crate::postgres::{BinaryArray, Connection};

pub enum Command {
    Sql(String),
    Copy {
        sql: String,
        rows: Vec<u8>,
    },
    /// A statement on arrays, which is to change so many `rows`.
    Change {
        sql: String,
        arrays: Vec<BinaryArray>,
        rows: u64,
        if_fewer: IfFewer,
    },
}

pub enum IfFewer {
    Fail,
    GoOn,
    /// A statement on the same arrays, for the rest.
    Run(String),
}

/// Writes each table's changes, or none of them. The tables are tried one by one only if that fails for all together.
pub fn write(connection: &mut Connection, tables: &BTreeMap<u32, Vec<Command>>) -> Result<Unapplied> {
    let mut unapplied = Unapplied::new();
    if attempt(connection, |connection| tables.values().flatten().try_for_each(|it| it.run(connection)))?
        .is_ok()
    {
        return Ok(unapplied);
    }
    for (table, commands) in tables {
        match attempt(connection, |connection| commands.iter().try_for_each(|it| it.run(connection)))? {
            Err(error) if error.transient => return Err(error),
            applied => unapplied.extend(applied.err().map(|error| (*table, error.message))),
        }
    }
    Ok(unapplied)
}

impl Command {
    fn run(&self, connection: &mut Connection) -> Result<()> {
        match self {
            Self::Sql(sql) => connection.execute(sql),
            Self::Copy { sql, rows } => connection.copy_in(sql, rows),
            Self::Change { sql, arrays, rows, if_fewer } => {
                let count = match (connection.execute_on(sql, arrays)?, if_fewer) {
                    (count, IfFewer::GoOn) => count.max(*rows),
                    (count, IfFewer::Run(rest)) if count < *rows => {
                        count + connection.execute_on(rest, arrays)?
                    }
                    (count, _) => count,
                };
                if count == *rows {
                    Ok(())
                } else {
                    Err(Error::fatal("a change did not find exactly one row"))
                }
            }
        }
    }
}
