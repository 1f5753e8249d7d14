//! Change logs. Their tables are in `sql/install/6*-log-*.sql`, and the logic that needs no server in
//! `wal2cdc_core::history`.
//!
//! Unless it says otherwise, a function here runs as a superuser and expects [`locks::lock_logs`] to be held.

mod breaks;
pub mod catalog;
mod doubts;
pub mod erase;
mod expiry;
pub mod history;
pub mod identity;
mod journal;
mod key;
pub mod launcher;
pub mod locks;
mod pending;
pub mod refresh;
pub mod row_at;
pub mod setup;
pub mod slot;
mod sought;
pub mod table;
mod tend;
pub mod worker;
