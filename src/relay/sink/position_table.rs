//! Keeps the position in a PostgreSQL table, for a relay that has no lasting disk.

use postgres_protocol::escape::escape_identifier;

use super::PositionStore;
use crate::error::{Error, Result};
use crate::postgres::{Connection, Database, Mode};

const EXISTS: &str = "SELECT to_regclass('wal2cdc_relay.sink_positions') IS NOT NULL";
const CREATE: &str = "CREATE TABLE IF NOT EXISTS wal2cdc_relay.sink_positions (source text PRIMARY KEY, position json NOT NULL)";
const READ: &str = "SELECT position FROM wal2cdc_relay.sink_positions WHERE source = $1";
const WRITE: &str = "INSERT INTO wal2cdc_relay.sink_positions VALUES ($1, $2)
                     ON CONFLICT (source) DO UPDATE SET position = excluded.position";
/// The slot is confirmed next, so a crash must not take the position back.
const BE_DURABLE: &str = "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";

pub struct PositionTable {
    database: Database,
    connection: Option<Connection>,
    source_id: String,
}

impl PositionTable {
    pub fn new(database: Database) -> Self {
        Self { database, connection: None, source_id: String::new() }
    }

    /// Does some work in a transaction. A connection that has been idle may be gone, so a new one gets a second try.
    fn transact<T>(&mut self, work: impl Fn(&mut Connection, &Database) -> Result<T>) -> Result<T> {
        let idle = self.connection.take();
        let is_new = idle.is_none();
        let attempt = |mut connection: Connection| {
            connection.begin("ISOLATION LEVEL READ COMMITTED")?;
            let result = work(&mut connection, &self.database)?;
            connection.execute("COMMIT").map(|()| (result, connection))
        };
        match idle.map_or_else(|| Connection::open(&self.database, Mode::Sql), Ok).and_then(attempt) {
            Ok((result, connection)) => {
                self.connection = Some(connection);
                Ok(result)
            }
            Err(error) if error.transient && !is_new => self.transact(work),
            Err(error) => {
                let message =
                    format!("cannot keep the position in \"{}\": {}", self.database.name, error.message);
                Err(Error { message, ..error })
            }
        }
    }
}

impl PositionStore for PositionTable {
    fn load(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        self.source_id = source_id.into();
        self.transact(|connection, database| {
            if !connection.query_one(EXISTS)?.get(0)? {
                create_schema(connection, database)?;
                connection.execute(CREATE)?;
            }
            // The lock waits for the last commit of a relay that has been killed.
            read(connection, &format!("{READ} FOR UPDATE"), source_id)
        })
    }

    fn peek(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        self.transact(|connection, _| {
            if connection.query_one(EXISTS)?.get(0)? { read(connection, READ, source_id) } else { Ok(None) }
        })
    }

    fn save(&mut self, position: &[u8]) -> Result<()> {
        let (source_id, position) = (self.source_id.clone(), String::from_utf8_lossy(position));
        self.transact(|connection, _| {
            connection.execute(BE_DURABLE)?;
            connection.query_with(WRITE, &[Some(&source_id), Some(&position)]).map(drop)
        })
    }
}

fn read(connection: &mut Connection, sql: &str, source_id: &str) -> Result<Option<Vec<u8>>> {
    let found = connection.query_with(sql, &[Some(source_id)])?.pop();
    found.map(|row| row.get::<&[u8]>(0).map(<[u8]>::to_vec)).transpose()
}

/// Makes the schema `wal2cdc_relay` if it is missing, and keeps other relays out of it until the transaction ends.
pub fn create_schema(connection: &mut Connection, database: &Database) -> Result<()> {
    connection.execute("SELECT pg_advisory_xact_lock(2003921459, 0)")?;
    if !connection.query_one("SELECT to_regnamespace('wal2cdc_relay') IS NULL")?.get(0)? {
        return Ok(());
    }
    let (name, role) = (escape_identifier(&database.name), escape_identifier(&database.user));
    let explain = |error: Error| error.hint(format!("Run GRANT CREATE ON DATABASE {name} TO {role}; there."));
    connection.execute("CREATE SCHEMA IF NOT EXISTS wal2cdc_relay").map_err(explain)
}
