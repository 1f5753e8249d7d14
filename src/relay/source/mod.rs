//! Where records come from: a slot's stream and the snapshot that goes with it, behind [`Source`].
//!
//! `postgres` does what is the same for every slot. What depends on the slot's [`OutputPlugin`] is in `plugin`
//! and `pgoutput`. Both give records as the same lines of text, made by the same encoder.

mod choice;
pub mod definitions;
mod options;
mod pgoutput;
mod plugin;
mod postgres;
mod reselect;
pub mod snapshot;
pub mod tables;

use std::sync::Arc;

pub use self::choice::DecodingPlugin;
pub use self::options::PluginOptions;
pub use self::pgoutput::PgoutputConfig;
use self::postgres::PostgresSource;
pub use self::reselect::ReselectConfig;
use self::snapshot::{Snapshot, SnapshotConfig};
use self::tables::TableReader;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::postgres::{ConnectionWatch, Database, Server};
pub use crate::postgres::{ServerInfo, Slot, WalMessage};
use crate::stop::StopHandle;

/// The settings that say what to read.
#[derive(Clone)]
pub struct SourceConfig {
    pub database: Database,
    pub slot: String,
    /// Whether the slot is to be a failover slot.
    pub failover: bool,
    pub decoding: DecodingPlugin,
    /// The encoder's options, whichever plugin decodes.
    pub plugin: PluginOptions,
    pub pgoutput: PgoutputConfig,
    pub snapshot: SnapshotConfig,
    pub reselect: Option<ReselectConfig>,
}

impl SourceConfig {
    /// Connects to the server. Waits for it end when `stop` is requested.
    pub fn connect(&self, stop: &StopHandle) -> Result<Box<dyn Source>> {
        Ok(Box::new(PostgresSource::connect(self, stop)?))
    }

    /// Names the server, database and slot, for a store that keeps the positions of several sources.
    pub fn id(&self, server: &ServerInfo) -> String {
        format!("{}-{}-{}", server.system_id, server.database_oid, self.slot)
    }
}

/// One connection to a server, for the configured slot. After an error the pipeline makes a new one.
pub trait Source {
    /// Describes the server as it was at the time of connecting, or of taking the lead.
    fn server(&self) -> &ServerInfo;

    /// Names the output plugin whose slots this source reads.
    fn plugin(&self) -> &'static str;

    /// Becomes the one relay that may use the slot and the stored position, for as long as the connection lasts.
    ///
    /// Fails, as a transient error, while another has the lead.
    fn take_lead(&mut self) -> Result<()>;

    /// Makes on the server what the slot needs besides itself. It comes before the slot is made or read.
    fn prepare(&mut self) -> Result<()>;

    /// Finds where the server's history left an earlier timeline, if it descends from it.
    fn end_of_timeline(&mut self, earlier: u32) -> Result<Option<Lsn>>;

    /// Looks the slot up.
    fn slot(&mut self) -> Result<Option<Slot>>;

    /// Whether the slot was made by another program, such as Debezium, which has sent its own snapshot.
    fn is_taken_over(&self) -> bool {
        false
    }

    fn is_pgoutput(&self) -> bool {
        self.plugin() == pgoutput::NAME
    }

    /// Creates the slot and gives its first position, and if asked the snapshot at that position.
    fn create_slot(&mut self, with_snapshot: bool) -> Result<(Lsn, Option<Box<dyn Snapshot>>)>;

    /// Drops the slot.
    fn drop_slot(&mut self) -> Result<()>;

    /// Fails if the server lacks something that a snapshot needs.
    fn check_snapshot(&self) -> Result<()>;

    /// Takes a snapshot of the present, for a slot that exists.
    fn snapshot(&mut self) -> Result<Box<dyn Snapshot>>;

    /// Gives the reader of the captured tables' rows, if this source has tables to read.
    fn table_reader(&self) -> Option<Arc<dyn TableReader>>;

    /// Looks for problems in the server's set-up and the captured tables, and changes nothing.
    fn findings(&mut self) -> Result<Vec<Finding>>;

    /// Starts streaming.
    fn stream(self: Box<Self>, start: StreamStart) -> Result<Box<dyn Stream>>;
}

/// What differs between the output plugins. The methods are those of [`Source`].
trait OutputPlugin {
    fn name(&self) -> &'static str;

    fn prepare(&mut self, server: &mut Server) -> Result<()>;

    /// Removes what `prepare` made, once the slot is gone.
    fn clean_up(&mut self, _server: &mut Server) -> Result<()> {
        Ok(())
    }

    fn is_taken_over(&self) -> bool {
        false
    }

    fn check_snapshot(&self) -> Result<()>;

    fn table_reader(&self) -> Arc<dyn TableReader>;

    fn findings(&mut self, server: &mut Server) -> Result<Vec<Finding>>;

    fn stream(self: Box<Self>, server: Server, start: StreamStart) -> Result<Box<dyn Stream>>;
}

/// Where a stream starts.
pub struct StreamStart {
    /// It gives the transactions that committed at or after this.
    pub from: Lsn,
    /// The sink has those that committed before this. They are read again only to be recognised.
    pub resume_at: Lsn,
    /// What [`Stream::state`] gave for `resume_at`.
    pub state: Option<serde_json::Value>,
}

/// A slot's transactions, in the order of their commits. Dropping it frees the slot and gives up the lead.
pub trait Stream {
    /// Reads the next message. `None` if nothing arrives within a moment.
    ///
    /// Its data is some records of one transaction, a line each, as under `format=record`, `record.position` and
    /// `record.transaction`. It is empty if only the position has moved. Its position may be 0, unless it ends the
    /// transaction.
    fn read(&mut self) -> Result<Option<WalMessage>>;

    /// Lets the server discard the WAL before `lsn`.
    fn confirm(&mut self, lsn: Lsn);

    /// Gives what tells of the connection's end, even if messages from before it are still to be read.
    fn watch(&self) -> ConnectionWatch;

    /// Gives what a stream that resumes at `lsn` must know, to be stored with that position.
    fn state(&mut self, _lsn: Lsn) -> Option<serde_json::Value> {
        None
    }
}

/// A problem that `check` reports.
pub struct Finding {
    /// `error` fails the check.
    pub severity: String,
    pub object: String,
    pub problem: String,
    pub fix: Option<String>,
}
