//! Streams the plugin's messages, which are records already.

use tracing::warn;

use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::postgres::{Connection, ReplicationStream, WalMessage};
use crate::source::{SourceConfig, Stream};

/// Starts the stream. A plugin of release 0.1.0 is asked again, without the options that it does not know.
pub fn start(mut connection: Connection, config: &SourceConfig, from: Lsn) -> Result<ReplicationStream> {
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
    Ok(ReplicationStream::start(connection, &config.database, from))
}

impl Stream for ReplicationStream {
    fn read(&mut self) -> Result<Option<WalMessage>> {
        self.next_message()
    }

    fn confirm(&mut self, lsn: Lsn) {
        Self::confirm(self, lsn);
    }

    fn connection_loss(&self) -> Option<Error> {
        Self::connection_loss(self)
    }
}
