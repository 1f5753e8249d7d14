//! Moves wal2cdc's change events from a replication slot to a sink.
//!
//! To embed it, read a [`Config`], make a [`Destination`] of a [`Sink`] and a [`PositionStore`], and run a
//! [`Pipeline`]. `examples/embedded.rs` is a whole program.
//!
//! Records flow one way: `source` → `pipeline` → `sink`. The slot is confirmed only up to a position that the
//! destination has committed. The library handles no signal, never ends the process, and logs through `tracing`.

pub mod commands;
pub mod config;
pub mod convert;
mod error;
mod http;
mod lsn;
mod metrics;
mod pipeline;
mod postgres;
mod random;
pub mod record;
mod settings;
pub mod sink;
mod source;
mod stop;

pub use config::Config;
pub use error::{Error, Result, ServerFields};
pub use lsn::Lsn;
pub use pipeline::Pipeline;
pub use record::Record;
pub use sink::{Destination, PositionFile, PositionStore, Sink};
pub use stop::StopHandle;
