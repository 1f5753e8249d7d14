//! A first load as one query, which is all that the extension of release 0.1.0 offers. It cannot be resumed.

use tracing::warn;
use wal2cdc_core::host::NoCancel;

use super::{LoadState, Snapshot, Step};
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::probe::{self, TableSize};
use crate::postgres::{Connection, Row};
use crate::source::SourceConfig;

pub struct WholeSnapshot {
    config: SourceConfig,
    connection: Connection,
    lsn: Lsn,
    /// Until it has been sent.
    query: Option<String>,
    rows: Vec<Row>,
}

impl WholeSnapshot {
    pub fn new(config: &SourceConfig, connection: Connection, lsn: Lsn, query: String) -> Self {
        Self { config: config.clone(), connection, lsn, query: Some(query), rows: Vec::new() }
    }
}

impl Snapshot for WholeSnapshot {
    fn lsn(&self) -> Lsn {
        self.lsn
    }

    fn plan(&mut self, state: &mut LoadState) -> Result<u64> {
        warn!(
            hint = "Run ALTER EXTENSION wal2cdc UPDATE; in the database.",
            "the extension is of release 0.1.0, so the snapshot has one connection and starts over if it is interrupted"
        );
        state.forget_tables();
        let settings = self.config.plugin.settings(&self.config.slot)?;
        let is_captured = |table: &&TableSize| settings.captures(&table.name, None, NoCancel).unwrap_or(true);
        let tables = probe::table_sizes(&mut self.connection)?;
        Ok(tables.iter().filter(is_captured).map(|table| table.rows).sum())
    }

    fn next(&mut self, state: &mut LoadState) -> Result<Option<Step>> {
        if let Some(query) = self.query.take() {
            state.reserve_first_block();
            self.connection.start_query(&query)?;
            return Ok(Some(Step::Store));
        }
        if !self.connection.next_rows(&mut self.rows)? {
            return Ok(None);
        }
        let mut lines = Vec::new();
        for row in &self.rows {
            lines.extend_from_slice(row.get(0)?);
            lines.push(b'\n');
        }
        Ok(Some(Step::Send(lines)))
    }
}
