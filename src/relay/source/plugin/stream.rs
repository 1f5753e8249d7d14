//! Streams the plugin's messages, which are records already.

use serde_json::Value;
use tracing::warn;
use wal2cdc_core::options::Publications;

use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::{Connection, ConnectionWatch, ReplicationStream, WalMessage};
use crate::source::pgoutput::DefaultPublication;
use crate::source::{SourceConfig, Stream, StreamStart};

pub struct PluginStream {
    wal: ReplicationStream,
    publication: DefaultPublication,
}

/// Starts the stream. A plugin of release 0.1.0 is asked again, without the options that it does not know.
pub fn start(
    mut connection: Connection,
    config: &SourceConfig,
    publication: DefaultPublication,
    start: &StreamStart,
) -> Result<PluginStream> {
    let (from, name) = (start.from, Publications::DEBEZIUM_DEFAULT);
    if publication == DefaultPublication::Missing && start.state.as_ref().is_some_and(|state| state == name) {
        return Err(Error::fatal(format!("the publication \"{name}\" has decided what is captured, and is gone")).hint(
            "Without it, tables, columns and rows that it left out would be sent. Make it again, or give its new name \
             in publication.name. To let the lists alone decide, set publication.name to \"\".",
        ));
    }
    let mut request =
        |options: String| connection.start_replication(&config.slot, from, &[("config", &options)]);
    match request(config.plugin.for_plugin_stream()) {
        Err(error) if !error.transient && error.message.contains("\"record.") => {
            request(config.plugin.for_first_release())?;
            warn!(
                hint = "Install wal2cdc 0.2.0 there.",
                "the server's plugin is too old to show that it was restored"
            );
        }
        outcome => outcome?,
    }
    Ok(PluginStream { wal: ReplicationStream::start(connection, &config.database, from), publication })
}

impl Stream for PluginStream {
    fn read(&mut self) -> Result<Option<WalMessage>> {
        self.wal.next_message()
    }

    fn confirm(&mut self, lsn: Lsn) {
        self.wal.confirm(lsn);
    }

    fn watch(&self) -> ConnectionWatch {
        self.wal.watch()
    }

    /// Names Debezium's default publication while that decides, so that it is missed when it has gone.
    fn state(&mut self, _: Lsn) -> Option<Value> {
        (self.publication == DefaultPublication::Used).then(|| Publications::DEBEZIUM_DEFAULT.into())
    }
}
