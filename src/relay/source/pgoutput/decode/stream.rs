//! Reads a slot of pgoutput as a stream of records.

use postgres_protocol::escape::escape_identifier;
use serde_json::Value;
use wal2cdc_core::options::{Given, Origin, Settings};

use super::Decoding;
use super::catalog::{CatalogSession, DatabaseFacts};
use super::context::Context;
use super::decoder::Decoder;
use super::host::refused;
use super::memory::Memory;
use super::planner::Planner;
use super::relations::Relations;
use super::survey::Survey;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::text_settings;
use crate::postgres::{ConnectionWatch, ReplicationStream, Server};
use crate::source::{SourceConfig, Stream, StreamStart, WalMessage};
use crate::stop::StopHandle;

/// After this many messages without a record, the caller gets its turn.
const MESSAGES_PER_READ: usize = 1000;

struct DecodedStream {
    wal: ReplicationStream,
    decoder: Decoder,
    stop: StopHandle,
    /// Whether a stop has cut a look at the catalog short, so that nothing more can be decoded.
    is_cut_off: bool,
}

impl Decoding {
    /// Streams what the publications hold.
    pub fn stream(
        &self,
        config: &SourceConfig,
        publications: &[String],
        server: Server,
        start: StreamStart,
        stop: &StopHandle,
    ) -> Result<Box<dyn Stream>> {
        let Server { mut connection, info } = server;
        let given = Given::from_json(&config.plugin.for_stream()).map_err(refused)?;
        let settings = Settings::resolve(&given, &config.slot).map_err(refused)?;
        let database = DatabaseFacts::read(&mut connection)?;
        connection.execute(&text_settings("SESSION", database.encoding))?;

        let names = publications.iter().map(|name| escape_identifier(name)).collect::<Vec<_>>().join(",");
        let mut options = vec![("proto_version", "1"), ("publication_names", &names), ("messages", "true")];
        options.extend(
            (settings.origin == Origin::None && info.version >= 160_000).then_some(("origin", "none")),
        );

        let catalog = CatalogSession::new(&config.database, database.encoding, stop);
        let context = Context::new(settings, database, publications, &self.warnings);
        let (memory, has_same_options) =
            Memory::open(start.state.clone(), config.plugin.checksum(), &self.descriptions)?;
        let planner = Planner::new(&context, memory, config.pgoutput.late_tables.clone());
        let relations = Relations::new(planner, catalog, Survey::new(!has_same_options));
        let decoder = Decoder::new(context, relations, &start, info.end_of_wal)?;
        connection.start_replication(&config.slot, start.from, &options)?;
        let wal = ReplicationStream::start(connection, &config.database, start.from);
        Ok(Box::new(DecodedStream { wal, decoder, stop: stop.clone(), is_cut_off: false }))
    }
}

impl Stream for DecodedStream {
    fn read(&mut self) -> Result<Option<WalMessage>> {
        for _ in 0..MESSAGES_PER_READ {
            if self.is_cut_off || !self.decoder.output.messages.is_empty() {
                break;
            }
            let Some(message) = self.wal.next_message()? else { break };
            if let Err(error) = self.decoder.take(&message) {
                self.is_cut_off =
                    error.transient && self.stop.is_requested() && self.decoder.is_between_transactions();
                if !self.is_cut_off {
                    return Err(error);
                }
            }
        }
        Ok(self.decoder.output.messages.pop_front())
    }

    fn confirm(&mut self, lsn: Lsn) {
        self.wal.confirm(lsn);
    }

    fn watch(&self) -> ConnectionWatch {
        self.wal.watch()
    }

    fn state(&mut self, lsn: Lsn) -> Option<Value> {
        self.decoder.relations.planner.memory.state(lsn)
    }
}
