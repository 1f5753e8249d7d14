//! Moves records from a source to a destination, and keeps the position.
//!
//! A pipeline runs one `session` after another. Each takes the lead, checks `continuity` and `history` against the
//! stored `position`, sends the first `load` if one is due, and then streams through `delivery`, with any `backfill`.
//! For a PostgreSQL `copy` the loads and the stream are that module's. A `chore` runs beside the stream, for the
//! `heartbeat` query, replica `identities` and signals. After a clean stop may come the slot's `retirement`.

pub mod backfill;
mod chore;
pub mod continuity;
pub mod copy;
mod delivery;
mod heartbeat;
mod history;
pub mod identities;
#[cfg(test)]
mod in_memory;
pub mod load;
pub mod position;
pub mod preflight;
pub mod rehearsal;
mod retirement;
mod session;
#[cfg(test)]
mod tests;
mod tracker;

use tracing::info;

use self::backfill::Backfills;
use self::session::Session;
use crate::config::Config;
use crate::error::Result;
use crate::metrics::{Activity, Metrics, MetricsConfig};
use crate::sink::{Destination, SinkContext, retry};
use crate::source::Source;
use crate::stop::StopHandle;

/// One slot's way to one destination.
pub struct Pipeline {
    config: Config,
    destination: Destination,
    stop: StopHandle,
}

impl Pipeline {
    /// Makes a pipeline. Nothing connects before [`run`](Self::run).
    pub fn new(config: Config, destination: Destination) -> Self {
        Self { config, destination, stop: StopHandle::default() }
    }

    /// Gives a handle with which any thread can end [`run`](Self::run).
    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    /// Makes the slot and sends the snapshot if they are due, and then streams, on the calling thread.
    ///
    /// It waits out transient errors. It returns after a stop, after the snapshot under
    /// `snapshot.mode=initial_only`, or with an error that needs a person.
    pub fn run(mut self) -> Result<()> {
        run(&self.config, &mut self.destination, &self.stop, &self.config.metrics)
    }
}

/// Does the same with borrowed parts.
pub fn run(
    config: &Config,
    destination: &mut Destination,
    stop: &StopHandle,
    served: &MetricsConfig,
) -> Result<()> {
    let metrics = Metrics::default();
    let _watch = metrics.watch(served, &config.source.database)?;
    let backfills = Backfills::listen(config, &metrics);
    let session = Session::new(config, &metrics, stop, &backfills);
    run_sessions(&session, destination, || config.source.connect(stop))
}

fn run_sessions(
    session: &Session,
    destination: &mut Destination,
    connect: impl Fn() -> Result<Box<dyn Source>>,
) -> Result<()> {
    let Session { config, metrics, stop, .. } = *session;
    let ignored = &config.source.plugin.ignored;
    if !ignored.is_empty() {
        info!(settings = ignored.join(", "), "these settings have no effect on the relay");
    }
    config.source.plugin.notices.iter().for_each(|notice| info!("{notice}"));
    destination.attach(SinkContext::new(metrics, stop));
    destination.use_dead_letters(&config.dead_letters);
    let outcome = retry(stop, metrics, || {
        let connect = || connect().inspect_err(|_| metrics.enter(Activity::Connecting));
        loop {
            let next = session.run(connect()?, destination);
            // Its open transaction would keep its locks for as long as the source is away.
            destination.copy().into_iter().for_each(|copy| copy.close());
            if next?.is_break() {
                return Ok(());
            }
        }
    });
    // Only a relay that was leading and has drained has stopped cleanly.
    let is_retiring = config.drops_slot && stop.must_drain();
    let outcome =
        outcome.and_then(|()| if is_retiring { retirement::run(config, destination) } else { Ok(()) });
    outcome.map_err(|error| config.name_file(error))
}
