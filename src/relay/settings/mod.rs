//! Reads a configuration file into flat settings, from which each part of the relay takes its own.
//!
//! A `file` is JSON or Java's `properties`. Debezium `server`'s names and `expressions` are translated, `foreign`
//! settings are put aside, and `references` are looked up. What is left is the `document`.

mod document;
mod expressions;
mod file;
mod foreign;
mod properties;
mod references;
mod refusals;
mod server;

pub use document::{Document, Setting};
pub use references::{ConfigProvider, Isolated, System, expand, reads_file};
pub use refusals::Refusals;

/// The limit for a configuration, and for a file that it refers to.
pub const MAX_BYTES: usize = 1 << 20;
