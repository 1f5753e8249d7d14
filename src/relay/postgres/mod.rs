//! A small blocking PostgreSQL client over `postgres-protocol`; the `postgres` crate has no replication mode.

mod authentication;
mod connection;
mod database;
mod durability;
mod gathering;
pub mod probe;
mod replication;
mod row;
mod server;
mod slot;
mod text;
mod transport;
mod visibility;

pub use connection::{BinaryArray, Connection, Mode, binary_rows};
pub use database::Database;
pub use durability::Durability;
pub use replication::{ConnectionWatch, ReplicationStream, WalMessage};
pub use row::Row;
pub use server::{Server, ServerInfo};
pub use slot::{ExportedSnapshot, Slot};
pub use text::text_settings;
pub use visibility::{CommitWait, Commits, Visibility, precedes};
