//! The layer over PostgreSQL, and the only unsafe code. What it exports is safe to use, and decides nothing.
//!
//! The files here are the base. The folders build on it in this order, and each imports only those before it:
//! `catalog`, `fmgr`, `scan`, `workarounds`, `decoding`.
//!
//! pgrx inlines kilobytes of error handling into each call of the server. So a generic function leaves such calls to a
//! plain one, which is compiled once.

pub mod backend;
pub mod catalog;
mod compat;
mod datum;
pub mod deadlocks;
pub mod decoding;
pub mod encoding;
pub mod error;
pub mod fmgr;
pub mod jsonb;
pub mod locks;
pub mod memory;
mod nodes;
mod resource;
pub mod scan;
pub mod server;
pub mod settings;
pub mod snapshot;
mod timer;
pub mod toast;
mod tuple;
pub mod value;
pub mod wal;
pub mod workarounds;
pub mod worker;
