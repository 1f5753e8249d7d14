//! Change data capture for PostgreSQL as an output plugin.
//!
//! `entry` is what the server calls. `plugin` is a decoding session, `api` has feeds and first loads, and `logs` the
//! change logs. `pg` wraps what they need of the server, and is the only unsafe code. The logic that needs no server is
//! in `wal2cdc-core`.

mod api;
mod entry;
mod logs;
#[allow(unsafe_code)]
mod pg;
mod plugin;

pgrx::pg_module_magic!();

// The extension's SQL, for `cargo pgrx install`; see pgrx-config/build.rs.
include!(concat!(env!("OUT_DIR"), "/install_script.rs"));
