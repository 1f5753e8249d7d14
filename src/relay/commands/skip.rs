//! `wal2cdc-relay skip`: the way past a record that the sink refuses.

use super::reset::take_lead;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pipeline::position;
use crate::sink::Destination;

/// Stores with the position that the next run is to pass over the refused record that `event` names.
pub fn skip(config: &Config, destination: &mut Destination, event: &str) -> Result<()> {
    let source = take_lead(config)?;
    let source_id = config.source.id(source.server());
    let with_request = |stored| {
        let mut stored = position::decode_stored(stored)?.ok_or_else(|| {
            Error::fatal("the sink has no position, so it has refused no record")
                .hint("Give the configuration of the relay that has stopped.")
        })?;
        stored.skips.request(event).map(|()| stored)
    };
    // Opening may create a file or a topic, which a mistake is not to leave behind.
    with_request(destination.peek(&source_id)?)?;
    let stored = with_request(destination.open(&source_id)?)?;
    destination.commit(&position::encode(Some(&stored)))?;
    super::print_line(format_args!("The next run passes over the record at {}.", event.trim()));
    Ok(())
}
