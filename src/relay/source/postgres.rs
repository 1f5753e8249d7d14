//! The source behind a replication connection, whatever the slot's output plugin.

use std::sync::Arc;

use super::choice::DecodingPlugin;
use super::reselect::Reselect;
use super::snapshot::{self, Snapshot};
use super::tables::TableReader;
use super::{Finding, OutputPlugin, Source, SourceConfig, Stream, StreamStart, choice};
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::{ExportedSnapshot, Server, ServerInfo, Slot};
use crate::stop::StopHandle;

pub struct PostgresSource {
    config: SourceConfig,
    server: Server,
    plugin: Box<dyn OutputPlugin>,
    stop: StopHandle,
}

impl PostgresSource {
    pub fn connect(config: &SourceConfig, stop: &StopHandle) -> Result<Self> {
        let mut database = config.database.clone();
        database.has_small_messages = config.decoding == DecodingPlugin::Pgoutput;
        let mut server = Server::connect(&database, stop)?;
        let plugin = choice::choose(config, &mut server, stop)?;
        Ok(Self { config: config.clone(), server, plugin, stop: stop.clone() })
    }

    fn reselect(&mut self) -> Result<Option<Reselect>> {
        Reselect::new(&self.config, &*self.plugin, &mut self.server, &self.stop)
    }

    fn import(&self, exported: &ExportedSnapshot) -> Result<Box<dyn Snapshot>> {
        snapshot::import(&self.config, exported, self.plugin.table_reader(), &self.stop)
    }
}

impl Source for PostgresSource {
    fn server(&self) -> &ServerInfo {
        &self.server.info
    }

    fn plugin(&self) -> &'static str {
        self.plugin.name()
    }

    fn take_lead(&mut self) -> Result<()> {
        let slot = &self.config.slot;
        self.server.take_lead(slot)?.map_or(Ok(()), |pid| {
            Err(Error::transient(format!("the slot \"{slot}\" is in use by server process {pid}")))
        })
    }

    fn prepare(&mut self) -> Result<()> {
        if self.config.failover {
            self.server.enable_failover(&self.config.slot)?;
        }
        self.plugin.prepare(&mut self.server)?;
        self.reselect().map(drop)
    }

    fn end_of_timeline(&mut self, earlier: u32) -> Result<Option<Lsn>> {
        self.server.end_of_timeline(earlier)
    }

    fn slot(&mut self) -> Result<Option<Slot>> {
        self.server.slot(&self.config.slot)
    }

    fn is_taken_over(&self) -> bool {
        self.plugin.is_taken_over()
    }

    fn create_slot(&mut self, with_snapshot: bool) -> Result<(Lsn, Option<Box<dyn Snapshot>>)> {
        let exported =
            self.server.create_slot(&self.config.slot, self.plugin.name(), self.config.failover)?;
        Ok((exported.lsn, with_snapshot.then(|| self.import(&exported)).transpose()?))
    }

    fn drop_slot(&mut self) -> Result<()> {
        self.server.drop_slot(&self.config.slot)?;
        self.plugin.clean_up(&mut self.server)
    }

    fn check_snapshot(&self) -> Result<()> {
        self.plugin.check_snapshot()
    }

    fn snapshot(&mut self) -> Result<Box<dyn Snapshot>> {
        // The temporary slot goes with this connection.
        let mut exporter = Server::connect(&self.config.database, &self.stop)?;
        self.import(&exporter.export_snapshot(self.plugin.name())?)
    }

    fn table_reader(&self) -> Option<Arc<dyn TableReader>> {
        Some(self.plugin.table_reader())
    }

    fn findings(&mut self) -> Result<Vec<Finding>> {
        let mut findings = self.plugin.findings(&mut self.server)?;
        findings.extend(self.reselect()?.and_then(|reselect| reselect.finding()));
        Ok(findings)
    }

    fn stream(mut self: Box<Self>, start: StreamStart) -> Result<Box<dyn Stream>> {
        let (reselect, resume_at) = (self.reselect()?, start.resume_at);
        let stream = self.plugin.stream(self.server, start)?;
        Ok(match reselect {
            Some(reselect) => reselect.wrap(stream, resume_at),
            None => stream,
        })
    }
}
