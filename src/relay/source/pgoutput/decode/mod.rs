//! Turns pgoutput's messages, and the tables' rows, into the records that the plugin would give.
//!
//! `message` reads the protocol and `decoder` follows its transactions. For each table, `describe` joins what pgoutput
//! says with today's `catalog` and with the `memory` of earlier descriptions, and `planner` makes the core's plan of it.
//! `renames` places the names that pgoutput does not tell of.

mod catalog;
mod context;
mod decoder;
mod describe;
mod host;
mod memory;
mod message;
mod partitions;
mod planner;
mod relations;
mod renames;
mod rows;
mod schema_changes;
mod stream;
mod survey;
mod tables;

use self::host::Warnings;
use self::memory::Descriptions;
use crate::error::{Error, Result};
use crate::source::SourceConfig;

/// What a slot's stream shares with the readers of its tables. Clones share it too.
#[derive(Clone, Default)]
pub struct Decoding {
    descriptions: Descriptions,
    warnings: Warnings,
}

/// Refuses by name the options that cannot work with pgoutput.
pub fn check_options(config: &SourceConfig) -> Result<()> {
    let settings = config.plugin.settings(&config.slot)?;
    let options = [
        (
            settings.materialized_views,
            "\"include.materialized.views\" (a publication cannot hold a materialized view)",
        ),
        (settings.logged_tables.is_some(), "\"log.tables\" (change logs need the extension)"),
    ];
    let refused: Vec<_> = options.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect();
    if refused.is_empty() {
        return Ok(());
    }
    Err(Error::fatal(format!("these options cannot be used with pgoutput: {}", refused.join(", ")))
        .hint("Remove them, or install wal2cdc on the server and read a slot of that plugin."))
}
