//! The logic of change logs that needs no server: their entries, the pace of their refreshing, what they know of their
//! tables' identity, and the reading of one row's history.

mod alteration;
mod batches;
mod entry;
mod events;
mod image;
mod images;
mod lives;
pub mod pace;
mod parsed;
mod plan;
mod replay;
mod roster;
mod stored_jsonb;
mod timeline;
mod tracking;
mod values;

pub use alteration::Alteration;
pub use batches::{Batch, Batches};
pub use entry::{Entry, key_digest};
pub use events::LogEvents;
pub use image::{image, key_literals};
pub use images::{Images, ReplicaIdentity, WantedImages};
pub use lives::{Lives, Mark, Trace};
pub use parsed::{ParsedEntry, parse_entries};
pub use plan::{log_of, plan};
pub use replay::{Answer, Break, Obstacle, Replay, Rewind, Step};
pub use roster::{Roster, database_of_slot, slot_of_database, worker_limit};
pub use stored_jsonb::stored_jsonb;
pub use timeline::{EpochNames, Order, Timeline};
pub use tracking::LogChange;

pub use crate::literal::ERASED;
pub use crate::options::Tracking;

pub use values::{Image, erase_in_record, erase_values};

/// The name of the check constraint that marks a log table.
pub const LOG_TABLE_MARK: &str = "wal2cdc_log_v1";
