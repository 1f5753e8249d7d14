//! A small blocking PostgreSQL client over `postgres-protocol`; the `postgres` crate has no replication mode.

mod authentication;
mod connection;
mod database;
pub mod probe;
mod replication;
mod row;
mod server;
mod slot;
mod transport;

pub use connection::{Connection, Mode};
pub use database::Database;
pub use replication::{ReplicationStream, WalMessage};
pub use row::Row;
pub use server::{Server, ServerInfo};
pub use slot::{ExportedSnapshot, Slot};
