//! Feeds, `pull`, first loads and what `check()` needs.

pub mod backfill;
mod captured;
pub mod decoder;
pub mod dump;
pub mod feeds;
pub mod former_names;
mod forwarder;
pub mod give_way;
pub mod handover;
pub mod health;
mod open_table;
pub mod pull;
mod read_ahead;
mod readable;
pub mod reading;
mod renames;
pub mod snapshot;
pub mod snapshot_part;
pub mod survey;
pub mod workers;
