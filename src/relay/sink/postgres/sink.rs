//! The sink as the pipeline sees it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::schema::CopyTable;
use super::session::{self, CopySession, closed, of_copy};
use super::source::SourceCatalog;
use super::state::{self, Checkpoint, CopiedTable, State};
use super::stream::ChangeBatch;
use super::{Ddl, PostgresConfig};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::{Connection, Durability, Visibility};
use crate::record::Record;
use crate::sink::{PositionStore, Sink};

/// Tables that were loaded under a snapshot which may show some transactions that the stream has yet to bring.
///
/// Transactions do not become visible in exactly the order of their commits. It is stored with the position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ahead {
    pub visibility: Visibility,
    /// All that it shows committed before this.
    pub until: Lsn,
    pub tables: BTreeSet<u32>,
}

pub struct PostgresSink {
    pub(super) config: PostgresConfig,
    /// Between `open` and `load`.
    connected: Option<(Connection, SourceCatalog)>,
    open: Option<Open>,
    /// See [`Open::altered`]. It outlasts a session that has been rolled back.
    altered: BTreeSet<u32>,
}

/// The sink during one session of the pipeline.
pub struct Open {
    pub(super) config: PostgresConfig,
    pub(super) session: CopySession,
    pub(super) state: State,
    pub(super) batch: ChangeBatch,
    /// The copy's tables that have been looked up since the last sync.
    pub(super) tables: HashMap<u32, Arc<CopyTable>>,
    pub(super) due: BTreeSet<u32>,
    /// The tables that need DDL before the next commit, as far as is known. They are locked together.
    pub(super) altered: BTreeSet<u32>,
    /// Those of them whose locks have been asked for. A session's first commits may come before that.
    pub(super) locked: BTreeSet<u32>,
    /// Another relay's own tables, where the source is a copy itself.
    pub(super) ignored: HashSet<u32>,
    /// Whether the transaction is to be rolled back, so that nothing may be done outside it.
    pub is_rehearsal: bool,
    /// See [`StreamFacts::shows_rewrites`](super::StreamFacts::shows_rewrites).
    pub shows_rewrites: bool,
    pub source: SourceCatalog,
    pub ahead: Vec<Ahead>,
    /// Whether changes or new names have been passed over, so that a commit would show a part of a transaction.
    pub is_behind: bool,
    /// Whether the stream has shown DDL since the last sync.
    pub is_migrated: bool,
}

impl PostgresSink {
    pub(super) fn new(config: PostgresConfig) -> Self {
        Self { config, connected: None, open: None, altered: BTreeSet::new() }
    }

    /// Gives the sink's session, unless it has lost its connection.
    pub fn session(&mut self) -> Result<&mut Open> {
        self.open.as_mut().filter(|open| !open.session.is_abandoned()).ok_or_else(closed)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.session.is_in_transaction)
    }

    /// Rolls back what is not committed.
    pub fn close(&mut self) {
        self.connected = None;
        self.altered.extend(self.open.take().into_iter().flat_map(|open| open.altered));
    }

    /// Opens a connection of the caller's own to the copy.
    pub fn connect(&self) -> Result<Connection> {
        session::connect(&self.config)
    }

    /// Begins a session without fencing another, in a transaction that is left open.
    pub fn begin(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        let (connection, source) = self.connected.take().ok_or_else(closed)?;
        let mut session = CopySession::new(connection, self.config.durability.clone());
        let read = |connection: &mut Connection| {
            state::install(connection, &self.config)?;
            Ok((State::read(connection, source_id)?, Checkpoint::read(connection, source_id)?))
        };
        let (state, checkpoint) = read(session.transaction()?).map_err(of_copy)?;
        let (position, due) = checkpoint.map(|it| (it.position, it.due)).unzip();
        self.open = Some(Open {
            config: self.config.clone(),
            session,
            state,
            batch: ChangeBatch::default(),
            tables: HashMap::new(),
            due: due.unwrap_or_default(),
            altered: std::mem::take(&mut self.altered),
            locked: BTreeSet::new(),
            ignored: HashSet::new(),
            is_rehearsal: false,
            shows_rewrites: false,
            source,
            ahead: Vec::new(),
            is_behind: false,
            is_migrated: false,
        });
        Ok(position)
    }
}

impl Open {
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Whether the open transaction has locked a table against its readers.
    pub fn blocks_readers(&mut self) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock')";
        self.session.transaction()?.query_one(sql).map_err(of_copy)?.get(0)
    }

    /// See [`CopySession::give_way`].
    pub fn give_way(&mut self, gives_way: bool) -> Result<()> {
        self.session.give_way(gives_way)
    }

    /// Notes tables that need DDL, and names all that are still to be locked before it.
    pub(super) fn begin_ddl(&mut self, tables: impl IntoIterator<Item = u32>) -> Vec<String> {
        self.altered.extend(tables.into_iter().filter(|_| self.config.ddl != Ddl::None));
        let unlocked = self.altered.iter().filter(|oid| self.locked.insert(**oid));
        let entries = unlocked.filter_map(|oid| self.state.tables.get(oid));
        entries.map(|entry| entry.definition.sql_name()).collect()
    }

    pub fn has_tables(&self) -> bool {
        !self.state.tables.is_empty()
    }

    /// Makes the tables due that are, or have as a member, one that `is_meant`.
    pub fn make_due_where(&mut self, is_meant: impl Fn(u32) -> bool, cause: &str) {
        for table in Vec::from_iter(self.state.tables.keys().copied()) {
            self.make_due_if(table, &is_meant, cause);
        }
    }

    /// Does the same for one table.
    pub fn make_due_if(&mut self, table: u32, is_meant: impl Fn(u32) -> bool, cause: &str) {
        let has_member = |entry: &CopiedTable| entry.definition.members.keys().any(|oid| is_meant(*oid));
        if is_meant(table) || self.state.live(table).is_some_and(has_member) {
            self.make_due(table, cause);
        }
    }
}

impl Sink for PostgresSink {
    fn check(&mut self) -> Result<()> {
        self.connect().map(drop)
    }

    fn open(&mut self) -> Result<()> {
        self.close();
        let mut source = SourceCatalog::new(self.config.source.clone());
        self.config.durability = source.read(Durability::beside)?;
        let mut copy = self.connect()?;
        source.read(|source| session::check_target(&self.config, source, &mut copy))?;
        self.connected = Some((copy, source));
        Ok(())
    }

    fn send(&mut self, records: &[Record]) -> Result<()> {
        let open = self.session()?;
        records.iter().try_for_each(|record| open.take(record))
    }

    fn flush(&mut self) -> Result<()> {
        self.session()?.write_all()
    }
}

impl PositionStore for PostgresSink {
    fn load(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        let (connection, _) = self.connected.as_mut().ok_or_else(closed)?;
        session::fence(connection, source_id).map_err(of_copy)?;
        let position = self.begin(source_id)?;
        self.session()?.session.commit().map(|()| position)
    }

    fn peek(&mut self, source_id: &str) -> Result<Option<Vec<u8>>> {
        Ok(Checkpoint::read(&mut self.connect()?, source_id)
            .map_err(of_copy)?
            .map(|checkpoint| checkpoint.position))
    }

    fn save(&mut self, position: &[u8]) -> Result<()> {
        let open = self.session()?;
        open.state.save_position(open.session.transaction()?, position, &open.due).map_err(of_copy)?;
        open.batch.note_commit();
        if !std::mem::take(&mut open.locked).is_empty() {
            open.altered.clear();
        }
        open.session.commit()
    }
}
