//! Options, plans and the event encoder, in safe Rust that needs no server.
//!
//! Data flows one way. [`options::Given`] becomes [`options::Settings`]; a [`model::Table`] and the
//! settings become a [`plan::Plan`]; the [`encode::Encoder`] reads rows through the plan and
//! hands finished messages to a sink. What only the server can do is behind [`host::Host`].

#[cfg(target_endian = "big")]
compile_error!("wal2cdc reads datums in their little-endian layout");

pub mod backfill;
pub mod cache;
pub mod capture;
mod checksum;
pub mod chunk;
mod codec;
pub mod datum;
pub mod encode;
mod envelope;
pub mod error;
pub mod fingerprint;
pub mod history;
pub mod host;
pub mod json;
pub mod literal;
pub mod model;
pub mod options;
pub mod plan;
pub mod progress;
pub mod read_ahead;
mod record;
mod schema;
pub mod schema_change;
pub mod snapshot;
pub mod template;
#[cfg(test)]
mod testing;
pub mod topics;
pub mod transform;

pub use codec::{BinaryFormat, MICROS_FROM_1970_TO_2000};
pub use error::{Error, Result};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
