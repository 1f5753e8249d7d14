//! The connection to the copy, its open transaction, and the thread that writes while the stream is read on.

use std::thread::{self, JoinHandle};

use postgres_protocol::escape::escape_literal;
use wal2cdc_core::host::Encoding;

use super::PostgresConfig;
use super::rows::explain_commit;
use super::schema::locks::{PATIENCE, lock_timeout};
use crate::error::{Error, INSUFFICIENT_PRIVILEGE, Result};
use crate::postgres::{Connection, Durability, Mode, text_settings};
use crate::stop::StopHandle;

/// The server is to notice soon that the relay has gone.
const SETTINGS: &str = "
    SET client_min_messages = error; SET jit = off; SET random_page_cost = 1.1; SET row_security = off;
    SET xmloption = content; SET array_nulls = on; SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 15; SET tcp_keepalives_count = 3;
    SELECT set_config('work_mem', '32MB', false) WHERE pg_size_bytes(current_setting('work_mem')) < 32 * 1024 * 1024";

/// Says of an error that it comes from the copy, and not from the source.
pub fn of_copy(error: Error) -> Error {
    Error { message: format!("the copy: {}", error.message), ..error }
}

/// Connects to the copy. Triggers and foreign keys are off, as for a subscription, if the role may turn them off.
pub fn connect(config: &PostgresConfig) -> Result<Connection> {
    let open = || {
        let mut connection = Connection::open(&config.copy, Mode::Sql)?;
        connection.disable_timeouts()?;
        connection.execute(&format!(
            "{} {SETTINGS}; {}",
            text_settings("SESSION", Encoding::Utf8),
            config.durability.statement(false)
        ))?;
        match connection.execute("SET session_replication_role = replica") {
            Err(error) if !error.has_sqlstate(INSUFFICIENT_PRIVILEGE) => Err(error),
            _ => Ok(connection),
        }
    };
    open().map_err(of_copy)
}

/// Fails if the copy's database is the source's, under whatever address, or cannot be written.
pub fn check_target(config: &PostgresConfig, source: &mut Connection, copy: &mut Connection) -> Result<()> {
    // An advisory lock belongs to one database of one running server.
    let lock = format!("SELECT pg_try_advisory_xact_lock({})", crate::random::number()? >> 1);
    source.execute(&lock)?;
    let state = copy
        .query_one(&format!("{lock}, current_setting('transaction_read_only')::bool"))
        .map_err(of_copy)?;
    let name = &config.copy.name;
    if !state.get::<bool>(0)? {
        Err(Error::fatal(format!(
            "the copy's database \"{name}\" is the source itself, whose tables would be written"
        ))
        .hint("Name another database in sink.postgres.dbname, or another server in sink.postgres.hostname."))
    } else if state.get(1)? {
        Err(Error::transient(format!("the copy's database \"{name}\" is read-only")).hint(
            "sink.postgres.hostname must lead to a primary, and default_transaction_read_only must be off for the role.",
        ))
    } else {
        Ok(())
    }
}

/// Becomes the only session that writes a source's copy. The caller leads, so any other is a former relay's.
pub fn fence(connection: &mut Connection, source_id: &str) -> Result<()> {
    let key = format!("2003921458, hashtext({}) & 2147483647", escape_literal(source_id));
    connection.execute(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_locks
         WHERE locktype = 'advisory' AND granted AND (classid::int8, objid::int8, objsubid) = ({key}, 2)
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND pid <> pg_backend_pid();
         SELECT pg_advisory_lock({key})"
    ))
}

/// Runs `work` in a savepoint, which it rolls back after an error. Fails itself if the connection is of no more use.
pub fn attempt<T>(
    connection: &mut Connection,
    work: impl FnOnce(&mut Connection) -> Result<T>,
) -> Result<Result<T>> {
    connection.execute("SAVEPOINT attempt")?;
    let done = work(connection);
    let end = if done.is_ok() { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" };
    match (connection.execute(end), done) {
        (Ok(()), done) => Ok(done),
        (Err(lost), done) => Err(done.err().filter(|cause| cause.transient).unwrap_or(lost)),
    }
}

/// The tables whose changes could not be applied, each with the cause.
pub type Unapplied = Vec<(u32, String)>;

pub struct CopySession {
    /// `None` while the thread has it, and after the thread has failed.
    connection: Option<Connection>,
    writing: Option<JoinHandle<(Connection, Result<Unapplied>)>>,
    durability: Durability,
    /// Whether all statements give way to a lock, as DDL does.
    gives_way: bool,
    pub unapplied: Unapplied,
    pub is_in_transaction: bool,
    /// Ends the thread's waits.
    pub abort: StopHandle,
}

impl CopySession {
    pub fn new(mut connection: Connection, durability: Durability) -> Self {
        let abort = StopHandle::default();
        connection.interrupt_on(&abort);
        Self {
            connection: Some(connection),
            writing: None,
            durability,
            gives_way: false,
            unapplied: Vec::new(),
            is_in_transaction: false,
            abort,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.writing.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits until the thread has written its changes.
    pub fn settle(&mut self) -> Result<()> {
        if let Some(writing) = self.writing.take() {
            let (connection, written) =
                writing.join().map_err(|_| Error::fatal("the thread that writes the copy has failed"))?;
            self.unapplied.extend(written.map_err(of_copy)?);
            self.connection = Some(connection);
        }
        Ok(())
    }

    /// Gives the connection, inside the transaction that the next position commits.
    pub fn transaction(&mut self) -> Result<&mut Connection> {
        self.settle()?;
        let connection = self.connection.as_mut().ok_or_else(closed)?;
        if !std::mem::replace(&mut self.is_in_transaction, true) {
            // A reload may have changed the server's settings.
            connection
                .execute(&format!("BEGIN; SET CONSTRAINTS ALL DEFERRED; {}", self.durability.statement(true)))
                .map_err(of_copy)?;
        }
        Ok(connection)
    }

    /// Has all statements give way to a lock as DDL does, or wait again.
    pub fn give_way(&mut self, gives_way: bool) -> Result<()> {
        if std::mem::replace(&mut self.gives_way, gives_way) == gives_way {
            return Ok(());
        }
        let setting = if gives_way { lock_timeout(PATIENCE) } else { "lock_timeout = 0".into() };
        self.transaction()?.execute(&format!("SET {setting}")).map_err(of_copy)
    }

    pub fn write_in_background(
        &mut self,
        write: impl FnOnce(&mut Connection) -> Result<Unapplied> + Send + 'static,
    ) -> Result<()> {
        self.transaction()?;
        let mut connection = self.connection.take().ok_or_else(closed)?;
        let thread = thread::Builder::new().name("copy".into()).spawn(move || {
            let written = write(&mut connection);
            (connection, written)
        });
        self.writing =
            Some(thread.map_err(|cause| Error::transient(format!("cannot start a thread: {cause}")))?);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.transaction()?.execute("COMMIT").map_err(explain_commit)?;
        self.is_in_transaction = false;
        Ok(())
    }

    /// Gives up the transaction and the connection.
    pub fn abandon(&mut self) {
        self.connection = None;
    }

    pub fn is_abandoned(&self) -> bool {
        self.connection.is_none() && self.writing.is_none()
    }
}

impl Drop for CopySession {
    fn drop(&mut self) {
        self.abort.stop();
    }
}

pub fn closed() -> Error {
    Error::transient("the connection to the copy is closed")
}
