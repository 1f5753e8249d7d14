//! The source for servers without wal2cdc. It reads PostgreSQL's own plugin, and encodes the rows in the relay.
//!
//! `publish` sees to it that the server sends the captured tables, and `decode` makes records of what it sends.

mod config;
mod decode;
mod findings;
mod publish;

use std::sync::Arc;

use postgres_protocol::escape::escape_literal;
use tracing::{info, warn};
use wal2cdc_core::options::{AutocreateMode, Publications};

pub use self::config::PgoutputConfig;
use self::decode::Decoding;
pub(super) use self::findings::server_findings;
use self::publish::Publisher;
use super::tables::TableReader;
use super::{Finding, OutputPlugin, SourceConfig, Stream, StreamStart};
use crate::error::{Error, Result};
use crate::postgres::Server;
use crate::stop::StopHandle;

pub const NAME: &str = "pgoutput";

pub struct Pgoutput {
    publisher: Publisher,
    decoding: Decoding,
    stop: StopHandle,
}

impl Pgoutput {
    pub fn new(config: &SourceConfig, server: &mut Server, stop: &StopHandle) -> Result<Self> {
        let publisher = Publisher::new(config, &mut server.connection)?;
        Ok(Self { publisher, decoding: Decoding::default(), stop: stop.clone() })
    }
}

impl OutputPlugin for Pgoutput {
    fn name(&self) -> &'static str {
        NAME
    }

    fn prepare(&mut self, server: &mut Server) -> Result<()> {
        let config = self.publisher.config();
        decode::check_options(config)?;
        // Publications must not be left behind by a slot that cannot be made.
        if let Some(obstacle) = server_findings(server, config)?.into_iter().find(|it| it.severity == "error")
        {
            return Err(Error { hint: obstacle.fix, ..Error::fatal(obstacle.problem) });
        }
        self.publisher.prepare(&mut server.connection)
    }

    fn clean_up(&mut self, server: &mut Server) -> Result<()> {
        self.publisher.clean_up(&mut server.connection)
    }

    fn is_taken_over(&self) -> bool {
        self.publisher.is_taken_over()
    }

    fn check_snapshot(&self) -> Result<()> {
        findings::check_readable(&self.publisher, &*self.table_reader(), &self.stop)
    }

    fn table_reader(&self) -> Arc<dyn TableReader> {
        self.decoding.table_reader(&self.publisher.encoder_config(), self.publisher.names())
    }

    fn findings(&mut self, server: &mut Server) -> Result<Vec<Finding>> {
        let config = self.publisher.config();
        let mut found = server_findings(server, config)?;
        found.extend(decode::check_options(config).err().map(|error| findings::failure("options", error)));
        found.extend(findings::read(&self.publisher, &mut server.connection)?);
        Ok(found)
    }

    fn stream(self: Box<Self>, server: Server, start: StreamStart) -> Result<Box<dyn Stream>> {
        let Self { publisher, decoding, stop } = *self;
        let config = publisher.encoder_config();
        publisher
            .keep_during(start, |start| decoding.stream(&config, publisher.names(), server, start, &stop))
    }
}

/// Whether Debezium's default publication decides what wal2cdc's own plugin captures.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DefaultPublication {
    NotMeant,
    Missing,
    Used,
}

/// Gives the settings for wal2cdc's own plugin, with Debezium's default publication if that is meant and exists.
pub(super) fn with_default_publication(
    config: &SourceConfig,
    server: &mut Server,
) -> Result<(SourceConfig, DefaultPublication)> {
    let name = Publications::DEBEZIUM_DEFAULT;
    if config.pgoutput.mode == Some(AutocreateMode::Filtered) {
        warn_if_narrowed(config.pgoutput.names.first().map_or(name, String::as_str), server)?;
    }
    if !config.pgoutput.implies_default_name || config.pgoutput.mode == Some(AutocreateMode::Filtered) {
        return Ok((config.clone(), DefaultPublication::NotMeant));
    }
    let sql = format!("SELECT FROM pg_catalog.pg_publication WHERE pubname = {}", escape_literal(name));
    if server.connection.query(&sql)?.is_empty() {
        return Ok((config.clone(), DefaultPublication::Missing));
    }
    info!(publication = name, "Debezium's default publication exists, and decides what is captured");
    Ok((
        config.with_publications(&publish::with_companion(name, &mut server.connection)?),
        DefaultPublication::Used,
    ))
}

/// Warns of column lists and row filters that the plugin passes over, since under `filtered` the lists alone decide.
fn warn_if_narrowed(publication: &str, server: &mut Server) -> Result<()> {
    // PostgreSQL 14 has neither column.
    let sql = format!(
        "SELECT FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = prpubid
         WHERE pubname = {} AND pg_catalog.jsonb_strip_nulls(pg_catalog.to_jsonb(r)) ?| ARRAY['prattrs', 'prqual'] LIMIT 1",
        escape_literal(publication)
    );
    if !server.connection.query(&sql)?.is_empty() {
        warn!(
            publication,
            hint = "To keep them, set publication.autocreate.mode=disabled.",
            "the publication's column lists and row filters do not apply under publication.autocreate.mode=filtered"
        );
    }
    Ok(())
}

/// Makes the error for a slot of another plugin, with the steps that turn it into one of pgoutput.
pub(super) fn refuse_slot(config: &SourceConfig, server: &mut Server, plugin: &str) -> Error {
    let name = &config.slot;
    let copy = SourceConfig { slot: format!("{name:.54}_pgoutput"), ..config.clone() };
    let statements = match publish::statements_for_new_slot(&copy, &mut server.connection) {
        Ok(statements) if statements.is_empty() => "keep the publication as it is;".into(),
        Ok(statements) => statements,
        Err(error) => return error,
    };
    let copy = &copy.slot;
    Error::fatal(format!("the slot \"{name}\" uses the plugin {plugin}, not {NAME}")).hint(format!(
        "To switch over without a gap: (1) {statements} \
         (2) once the transactions that are open now have ended, let the slot's consumer catch up, and stop it; \
         (3) SELECT pg_copy_logical_replication_slot('{name}', '{copy}', false, '{NAME}'); \
         (4) start the relay with slot.name={copy} and snapshot.mode=no_data; \
         (5) once events flow, SELECT pg_drop_replication_slot('{name}');"
    ))
}
