//! Reads a configuration file into flat settings, from which each part of the relay takes its own.

mod document;
mod references;

pub use document::{Document, Setting};
pub use references::{ConfigProvider, Isolated, System, expand};

/// The limit for a configuration, and for a file that it refers to.
pub const MAX_BYTES: usize = 1 << 20;
