//! The stream's own connection to the catalog.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use wal2cdc_core::host::Encoding;

use super::{Catalog, CatalogSnapshot};
use crate::error::{Error, Result};
use crate::postgres::{CommitWait, Commits, Connection, Database, Mode, Row};
use crate::source::tables::oid_array;
use crate::stop::StopHandle;

/// How long to wait for a commit to show, once such a wait has been in vain.
const SHORT_PATIENCE: Duration = Duration::from_millis(20);
const TRANSACTION: &str = "ISOLATION LEVEL REPEATABLE READ READ ONLY";

pub struct CatalogSession {
    database: Database,
    encoding: Encoding,
    stop: StopHandle,
    connection: Option<Connection>,
    /// Whether the last wait for a commit was in vain, so that the next is short.
    has_given_up: bool,
}

impl CatalogSession {
    pub fn new(database: &Database, encoding: Encoding, stop: &StopHandle) -> Self {
        Self {
            database: database.clone(),
            encoding,
            stop: stop.clone(),
            connection: None,
            has_given_up: false,
        }
    }

    /// Runs `read` under one snapshot. The server sends a transaction a moment before others can see it, so the
    /// snapshot waits for `xid`.
    pub fn read<T>(
        &mut self,
        xid: Option<u32>,
        read: impl FnOnce(&mut Catalog, CatalogSnapshot) -> Result<T>,
    ) -> Result<T> {
        let wait = CommitWait::at_most(if self.has_given_up { SHORT_PATIENCE } else { CommitWait::PATIENCE });
        loop {
            let (mut connection, ()) = self.start(|connection| connection.begin(TRANSACTION))?;
            let mut catalog = Catalog::new(&mut connection, self.encoding)?;
            let snapshot = catalog.snapshot()?;
            // A standby decodes only what it has replayed.
            let is_seen = xid.is_none_or(|xid| snapshot.running.is_none() || snapshot.sees(xid));
            if is_seen || !wait.pause(&Commits::ask(catalog.0)?) {
                self.has_given_up = xid.map_or(self.has_given_up, |_| !is_seen);
                let found = read(&mut catalog, snapshot)?;
                return self.end(connection).map(|()| found);
            }
            self.end(connection)?;
            if self.stop.is_requested() {
                return Err(Error::transient("stopped while waiting for a commit to show"));
            }
        }
    }

    /// Converts bytes in the database's encoding to UTF-8. `None` if they are no such text.
    pub fn convert(&mut self, text: &[u8]) -> Result<Option<String>> {
        let digits = hex::encode(text);
        let sql = format!("SELECT convert_from(decode('{digits}', 'hex'), getdatabaseencoding())");
        match self.read(None, |catalog, _| catalog.0.query_one(&sql)?.get(0)) {
            Err(error) if error.has_sqlstate("22021") || error.has_sqlstate("22P05") => Ok(None),
            converted => converted,
        }
    }

    /// Selects lists of expressions in one round trip, each under a snapshot of its own.
    pub(super) fn ask<const N: usize>(&mut self, lists: [&str; N]) -> Result<[Row; N]> {
        let selects = lists.map(|list| format!("SELECT {list};")).concat();
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL search_path = pg_catalog; {selects} COMMIT"
        );
        let (connection, rows) = self.start(|connection| connection.query(&sql))?;
        self.connection = Some(connection);
        rows.try_into()
            .map_err(|_| Error::transient("PostgreSQL did not answer a question about its catalog"))
    }

    /// Runs a first step, on a new connection if the server has closed the idle one.
    fn start<T>(&mut self, step: impl Fn(&mut Connection) -> Result<T>) -> Result<(Connection, T)> {
        if let Some(mut connection) = self.connection.take()
            && let Ok(found) = step(&mut connection)
        {
            return Ok((connection, found));
        }
        let mut connection = Connection::open(&self.database, Mode::Sql)?;
        connection.interrupt_on(&self.stop);
        step(&mut connection).map(|found| (connection, found))
    }

    fn end(&mut self, mut connection: Connection) -> Result<()> {
        connection.execute("COMMIT")?;
        self.connection = Some(connection);
        Ok(())
    }
}

/// The parts of a plan that can change without a word from pgoutput: composites, enums and inherited names.
pub struct CatalogWatch {
    query: String,
    state: String,
    /// The newest snapshot under which the state was the same.
    snapshot: RefCell<Rc<CatalogSnapshot>>,
}

impl CatalogWatch {
    /// Starts to watch. `None` if there is nothing to watch.
    pub fn new(
        catalog: &mut Catalog,
        snapshot: &Rc<CatalogSnapshot>,
        composites: &[u32],
        enums: &[u32],
        ancestors: &[u32],
    ) -> Result<Option<Self>> {
        let sources = [
            (composites, "xmin", "pg_attribute WHERE attnum > 0 AND attrelid"),
            (enums, "xmin", "pg_enum WHERE enumtypid"),
            (ancestors, "oid::regclass", "pg_class WHERE oid"),
        ];
        let select = |(oids, column, rows): (&[u32], &str, &str)| {
            (!oids.is_empty())
                .then(|| format!("SELECT {column}::text FROM {rows} = ANY({})", oid_array(oids)))
        };
        let selects: Vec<_> = sources.into_iter().filter_map(select).collect();
        if selects.is_empty() {
            return Ok(None);
        }
        let query = format!(
            "SELECT coalesce(string_agg(DISTINCT part, ',' ORDER BY part), '') FROM ({}) parts (part)",
            selects.join(" UNION ALL ")
        );
        let state = catalog.0.query_one(&query)?.get(0)?;
        Ok(Some(Self { query, state, snapshot: RefCell::new(Rc::clone(snapshot)) }))
    }

    /// Whether the plan is not older than a transaction. One look serves all that had committed by then.
    pub fn holds(&self, xid: u32, session: &mut CatalogSession) -> Result<bool> {
        if self.snapshot.borrow().sees(xid) {
            return Ok(true);
        }
        session.read(Some(xid), |catalog, snapshot| {
            self.snapshot.replace(Rc::new(snapshot));
            Ok(catalog.0.query_one(&self.query)?.get::<String>(0)? == self.state)
        })
    }
}
