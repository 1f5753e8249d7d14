//! Fetches from the tables the values that the stream lacks, as Debezium's reselect post-processor does.
//!
//! The encoder marks each `line` that lacks a value. The `stream` gathers a batch of those, `fetch` reads their `rows`
//! through the same encoder, and the values take the places that were marked.

mod config;
mod fetch;
mod line;
mod report;
mod rows;
mod stream;
mod table;

use std::sync::Arc;

pub use self::config::ReselectConfig;
use self::fetch::Fetcher;
use self::report::Reporter;
use self::stream::ReselectStream;
use super::tables::TableReader;
use super::{DecodingPlugin, Finding, OutputPlugin, SourceConfig, Stream, choice, plugin};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::{Connection, Database, Mode, Server};
use crate::stop::StopHandle;

/// The post-processor, ready to read the tables of one server.
pub(super) struct Reselect {
    database: Database,
    /// Gives answers in place of records.
    reader: Arc<dyn TableReader>,
    /// pgoutput knows a column only by its name.
    knows_positions: bool,
    must_fetch: bool,
    stop: StopHandle,
}

impl Reselect {
    /// `None` unless the configuration asks for it. Fails if the server lacks what reading the tables needs.
    pub fn new(
        config: &SourceConfig,
        plugin: &dyn OutputPlugin,
        server: &mut Server,
        stop: &StopHandle,
    ) -> Result<Option<Self>> {
        let Some(reselect) = &config.reselect else { return Ok(None) };
        let is_ours = plugin.name() == plugin::NAME;
        if !plugin.table_reader().can_read_parts() {
            let database = &config.database.name;
            return Err(Error::fatal(format!(
                "the reselect post-processor needs release 0.2.0 or later of the extension in the database \"{database}\""
            ))
            .hint("Run CREATE EXTENSION IF NOT EXISTS wal2cdc; ALTER EXTENSION wal2cdc UPDATE; there. A search index always uses it."));
        }
        let decoding = if is_ours { DecodingPlugin::Wal2cdc } else { DecodingPlugin::Pgoutput };
        let for_answers = SourceConfig { decoding, ..reselect.for_answers(config) };
        Ok(Some(Self {
            database: config.database.clone(),
            reader: choice::choose(&for_answers, server, stop)?.table_reader(),
            knows_positions: is_ours,
            must_fetch: reselect.must_fetch,
            stop: stop.clone(),
        }))
    }

    /// Tells if a captured table cannot be read.
    pub fn finding(&self) -> Option<Finding> {
        let list = |mut connection: Connection| {
            connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            self.reader.snapshot_tables(&mut connection)
        };
        let error = Connection::open(&self.database, Mode::Sql).and_then(list).err()?;
        Some(Finding {
            severity: if self.must_fetch { "error" } else { "warning" }.into(),
            object: "reselect".into(),
            problem: error.message,
            fix: error.hint,
        })
    }

    /// Completes the stream's records from `resume_at` on.
    pub fn wrap(self, stream: Box<dyn Stream>, resume_at: Lsn) -> Box<dyn Stream> {
        let fetcher = Fetcher::new(self.database, self.reader, self.knows_positions, self.stop.clone());
        Box::new(ReselectStream::new(stream, fetcher, Reporter::new(self.must_fetch), resume_at, self.stop))
    }
}
