//! `slot.drop.on.stop`: drops the slot and forgets the position after a clean stop.

use std::thread;
use std::time::{Duration, Instant};

use tracing::warn;

use super::continuity::check_idle;
use super::position;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::sink::Destination;
use crate::source::Source;
use crate::stop::StopHandle;

/// How long the server gets to end the process that has streamed the slot.
const RELEASE_TIME: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub fn run(config: &Config, destination: &mut Destination) -> Result<()> {
    let slot = &config.source.slot;
    drop_slot(config, destination).map_err(|error| {
        Error::fatal(format!("the slot \"{slot}\" was not dropped: {}", error.message)).hint(format!(
            "It keeps WAL. Unless a relay is to go on with it, run SELECT pg_drop_replication_slot('{slot}'); \
             and: wal2cdc-relay reset CONFIG.json"
        ))
    })
}

fn drop_slot(config: &Config, destination: &mut Destination) -> Result<()> {
    let (slot, mut source) = (&config.source.slot, config.source.connect(&StopHandle::default())?);
    let deadline = Instant::now() + RELEASE_TIME;
    while let Err(error) = take_lead(config, &mut *source) {
        if Instant::now() > deadline {
            warn!("the slot is kept despite slot.drop.on.stop: {}", error.message);
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
    // The position goes first: without its slot it would stop the next start.
    destination.open(&config.source.id(source.server()))?;
    destination.commit(&position::encode(None))?;
    if source.slot()?.is_some() {
        source.drop_slot()?;
    }
    warn!(slot, "dropped the slot, as slot.drop.on.stop asks; changes until the next start get no events");
    Ok(())
}

fn take_lead(config: &Config, source: &mut dyn Source) -> Result<()> {
    source.take_lead().and_then(|()| check_idle(&config.source, source.slot()?.as_ref()))
}
