//! The source for servers that have wal2cdc. The plugin shapes the records, and the extension reads the tables.

mod findings;
mod stream;
mod tables;

use std::sync::Arc;

use self::tables::PluginTables;
use super::pgoutput::DefaultPublication;
use super::tables::TableReader;
use super::{Finding, OutputPlugin, SourceConfig, Stream, StreamStart};
use crate::error::{Error, Result};
use crate::postgres::{Connection, Mode, Server};
use crate::stop::StopHandle;

pub const NAME: &str = "wal2cdc";

pub struct Wal2cdc {
    config: SourceConfig,
    publication: DefaultPublication,
    /// The version of the extension in this database, if it has been created there.
    extension: Option<String>,
    stop: StopHandle,
}

impl Wal2cdc {
    pub(super) fn new(
        config: &SourceConfig,
        publication: DefaultPublication,
        server: &mut Server,
        stop: &StopHandle,
    ) -> Result<Self> {
        let sql = "SELECT (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'wal2cdc')";
        Ok(Self {
            config: config.clone(),
            publication,
            extension: server.connection.query_one(sql)?.get(0)?,
            stop: stop.clone(),
        })
    }
}

impl OutputPlugin for Wal2cdc {
    fn name(&self) -> &'static str {
        NAME
    }

    fn prepare(&mut self, _: &mut Server) -> Result<()> {
        Ok(())
    }

    fn check_snapshot(&self) -> Result<()> {
        if self.extension.is_some() {
            let mut connection = Connection::open(&self.config.database, Mode::Sql)?;
            connection.interrupt_on(&self.stop);
            let checked =
                PluginTables::new(&self.config, self.extension.clone()).check_readable(&mut connection);
            connection.close();
            return checked;
        }
        let database = &self.config.database.name;
        Err(Error::fatal(format!("the snapshot needs the extension in the database \"{database}\"")).hint(
            "Run CREATE EXTENSION wal2cdc; there, or set decoding.plugin=pgoutput or snapshot.mode=no_data.",
        ))
    }

    fn table_reader(&self) -> Arc<dyn TableReader> {
        Arc::new(PluginTables::new(&self.config, self.extension.clone()))
    }

    fn findings(&mut self, server: &mut Server) -> Result<Vec<Finding>> {
        findings::read(server, &self.config, self.extension.is_some())
    }

    fn stream(self: Box<Self>, server: Server, start: StreamStart) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::start(server.connection, &self.config, self.publication, &start)?))
    }
}
