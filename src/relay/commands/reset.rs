//! `wal2cdc-relay reset`: the way on after a gap.

use crate::config::Config;
use crate::error::Result;
use crate::pipeline::{continuity, position};
use crate::sink::Destination;
use crate::source::Source;
use crate::stop::StopHandle;

/// Forgets the stored position. The slot and the records stay as they are.
pub fn reset(config: &Config, destination: &mut Destination) -> Result<()> {
    let source = take_lead(config)?;
    destination.overwrite(&config.source.id(source.server()), &position::encode(None))?;
    super::print_line("The stored position is forgotten. The next run is a first start.");
    Ok(())
}

/// Takes the right to change the stored position, for as long as the result lives.
pub(super) fn take_lead(config: &Config) -> Result<Box<dyn Source>> {
    let mut source = config.source.connect(&StopHandle::default())?;
    let lead = source.take_lead();
    lead.and_then(|()| continuity::check_idle(&config.source, source.slot()?.as_ref()))
        .map_err(|error| error.hint("Stop the relay first."))?;
    Ok(source)
}
