//! Keeps the position in a PostgreSQL table, for a relay that has no lasting disk.

use postgres_protocol::escape::escape_identifier;

use super::PositionStore;
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE, Result};
use crate::postgres::{Connection, Database, Durability, Mode};

const READ_ONLY: &str = "25006";
const EXISTS: &str = "SELECT to_regclass('wal2cdc_relay.sink_positions') IS NOT NULL";
const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS wal2cdc_relay.sink_positions (name text PRIMARY KEY, position json NOT NULL)";
const READ: &str = "SELECT position FROM wal2cdc_relay.sink_positions WHERE name = $1";
const WRITE: &str = "INSERT INTO wal2cdc_relay.sink_positions VALUES ($1, $2)
                     ON CONFLICT (name) DO UPDATE SET position = excluded.position";

/// The row has a name of the user's, and not the server's identity, so that another server in its place is noticed.
pub struct PositionTable {
    database: Database,
    name: String,
    source: Database,
    durability: Durability,
    connection: Option<Connection>,
}

impl PositionTable {
    pub fn new(database: Database, name: String, source: Database) -> Self {
        Self { database, name, source, durability: Durability::default(), connection: None }
    }

    /// Does some work in a transaction that has the table, and ends that with `end`.
    ///
    /// A connection that has been idle may be gone, so a new one gets a second try.
    fn transact<T>(&mut self, end: &str, work: impl Fn(&mut Connection, &str) -> Result<T>) -> Result<T> {
        let idle = self.connection.take();
        let is_new = idle.is_none();
        let attempt = |mut connection: Connection| {
            connection.begin("ISOLATION LEVEL READ COMMITTED")?;
            connection
                .execute(&format!("SET LOCAL lock_timeout = '5s'; {}", self.durability.statement(true)))?;
            if !connection.query_one(EXISTS)?.get(0)? {
                create_schema(&mut connection, &self.database)?;
                connection.execute(CREATE)?;
            }
            let result = work(&mut connection, &self.name)?;
            connection.execute(end).map(|()| (result, connection))
        };
        match idle.map_or_else(|| Connection::open(&self.database, Mode::Sql), Ok).and_then(attempt) {
            Ok((result, connection)) => {
                self.connection = Some(connection);
                Ok(result)
            }
            Err(error) if error.transient && !is_new => self.transact(end, work),
            Err(error) => Err(self.explain(error)),
        }
    }

    fn explain(&self, error: Error) -> Error {
        let role = escape_identifier(&self.database.user);
        let grant = error.has_sqlstate(INSUFFICIENT_PRIVILEGE).then(|| {
            format!(
                "Run GRANT USAGE, CREATE ON SCHEMA wal2cdc_relay TO {role}; and GRANT SELECT, INSERT, UPDATE ON \
                 wal2cdc_relay.sink_positions TO {role}; there."
            )
        });
        let writable = error
            .has_sqlstate(READ_ONLY)
            .then(|| "Name a primary in sink.position.postgres.hostname.".into());
        Error {
            message: format!(
                "cannot keep the position in the database \"{}\": {}",
                self.database.name, error.message
            ),
            transient: error.transient || error.has_sqlstate(LOCK_NOT_AVAILABLE),
            hint: error.hint.clone().or(grant).or(writable),
            ..error
        }
    }
}

impl PositionStore for PositionTable {
    /// The lock waits for the last commit of a relay that has been killed.
    fn load(&mut self, _: &str) -> Result<Option<Vec<u8>>> {
        self.durability = Durability::beside(&mut Connection::open(&self.source, Mode::Sql)?)?;
        self.transact("COMMIT", |connection, name| read(connection, &format!("{READ} FOR UPDATE"), name))
    }

    /// It tries all that a run needs, and takes that back.
    fn peek(&mut self, _: &str) -> Result<Option<Vec<u8>>> {
        self.transact("ROLLBACK", |connection, name| {
            connection.execute(&WRITE.replace("VALUES ($1, $2)", "SELECT '', NULL WHERE false"))?;
            read(connection, READ, name)
        })
    }

    fn save(&mut self, position: &[u8]) -> Result<()> {
        let position = String::from_utf8_lossy(position);
        self.transact("COMMIT", |connection, name| {
            connection.query_with(WRITE, &[Some(name), Some(&position)]).map(drop)
        })
    }
}

fn read(connection: &mut Connection, sql: &str, name: &str) -> Result<Option<Vec<u8>>> {
    let found = connection.query_with(sql, &[Some(name)])?.pop();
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
