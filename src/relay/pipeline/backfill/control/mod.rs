//! How the commands `backfill` and `status` talk to the running relay: by `NOTIFY`, so from any host.
//!
//! Any role may listen and notify on any channel. So each side heeds only sessions of its own role. On the slot's
//! channel they say no more than their public keys, and go on on a channel that is named by the secret they then share.

mod client;
mod line;
mod listener;

use serde::{Deserialize, Serialize};

pub use self::client::Client;
pub use self::listener::Listener;

#[derive(Serialize, Deserialize)]
enum Message {
    /// A command to all relays of the slot.
    Hello {
        key: Vec<u8>,
    },
    /// A relay to the command with that server process.
    Welcome {
        to: u32,
        key: Vec<u8>,
    },
    /// `None` asks for the status.
    Ask(Option<Request>),
    Answer(Answer),
}

/// A backfill, or a copy's task. It goes on for as long as its command stays connected.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Request {
    /// The same for as long as the command runs.
    pub id: String,
    /// As they were typed. Empty for all.
    pub tables: Vec<String>,
    pub condition: Option<String>,
    /// The checksum of the command's settings. A relay with others does nothing.
    pub settings: u32,
    #[serde(default)]
    pub task: Task,
}

/// What a request is for. All but a backfill are for a PostgreSQL copy.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Task {
    #[default]
    Backfill,
    /// Snapshots of the source and the copy at one position, which last for as long as the command is connected.
    Snapshots,
    /// Making the tables with these oids equal to the source's.
    Repair(Vec<u32>),
}

impl Request {
    pub fn new(tables: &[String], condition: Option<&str>, settings: u32) -> crate::Result<Self> {
        Ok(Self {
            id: super::marker::new_id()?,
            tables: tables.to_vec(),
            condition: condition.map(Into::into),
            settings,
            task: Task::Backfill,
        })
    }
}

/// What a relay says, at once and whenever it changes.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// Whether it is reading the slot, as a spare relay is not.
    pub is_leading: bool,
    pub settings: u32,
    /// What it is doing, and what holds it up.
    pub activity: String,
    /// What its running backfill is doing, whoever has asked for that.
    pub backfill: Option<String>,
    /// The tables that were never loaded, if it has listed the tables.
    pub unloaded: Option<Vec<String>>,
    /// Whether that list may be about to change.
    pub is_surveying: bool,
    pub report: Report,
}

/// How a request fares.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// `None` while it waits for its turn.
    pub progress: Option<String>,
    pub notes: Vec<String>,
    pub outcome: Option<RequestOutcome>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum RequestOutcome {
    /// The sink has committed them.
    Sent {
        rows: u64,
    },
    /// Their names, for `SET TRANSACTION SNAPSHOT`.
    Snapshots {
        source: String,
        copy: String,
    },
    Failed {
        message: String,
        hint: Option<String>,
    },
}
