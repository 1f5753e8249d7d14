//! Sends tables' rows again among the stream's changes, and reports the tables that were never loaded.
//!
//! A command reaches the relay through `control`, which leaves its request on the `desk` for `serve`. A `job` finds its
//! `targets` and copies each `table` chunk by chunk; `watermark` finds each chunk's place in the stream. All the while
//! the `flow` of changes goes on, and the `watch` keeps the `inventory` of tables up to date. A row
//! in the table of `signals` is the other way to ask for a job.

mod catalog;
mod condition;
pub mod control;
mod desk;
mod flow;
mod inventory;
mod job;
mod marker;
mod oids;
mod serve;
mod signals;
mod state;
mod survey;
mod table;
mod targets;
mod watch;
mod watermark;

use std::cell::Cell;
use std::sync::Arc;

use self::control::Listener;
use self::desk::Desk;
use self::flow::Flow;
pub use self::flow::may_pass;
use self::signals::Signals;
pub use self::signals::{SignalState, finding as signal_finding};
pub use self::state::BackfillState;
pub(super) use self::targets::find_tables;
pub use self::watch::{command_for, unloaded_names};
pub(super) use self::watermark::{NEAR_BYTES, WATERMARK};
use super::delivery::Delivery;
use crate::config::Config;
use crate::error::Result;
use crate::lsn::Lsn;
use crate::metrics::Metrics;
use crate::source::tables::TableReader;
use crate::stop::StopHandle;

/// The requests that a pipeline has got. It outlives the sessions.
#[derive(Default)]
pub struct Backfills {
    pub(super) desk: Arc<Desk>,
    metrics: Metrics,
    /// Due tables whose rows the sink has refused. That ends the session, so the next one stores it.
    refused: Cell<Vec<u32>>,
    /// The same for the request of a signal.
    refused_signal: Cell<Option<String>>,
    _listener: Option<Listener>,
}

impl Backfills {
    /// Listens for commands until it is dropped.
    pub fn listen(config: &Config, metrics: &Metrics) -> Self {
        let desk = Arc::<Desk>::default();
        let _listener = Some(Listener::start(config, &desk, metrics));
        Self {
            desk,
            metrics: metrics.clone(),
            refused: Cell::default(),
            refused_signal: Cell::default(),
            _listener,
        }
    }

    /// Notes the tables that a first load is about to cover, so that one which joins during it is reported.
    pub fn before_load(
        &self,
        delivery: &mut Delivery,
        reader: Option<Arc<dyn TableReader>>,
        config: &Config,
        stop: &StopHandle,
    ) {
        let Some(reader) = reader else { return };
        delivery.position().backfill.inventory.start_over();
        Flow::new(delivery, self, reader, config, stop).take_first_inventory();
    }

    /// Streams until a stop, with the backfills that are due.
    pub fn stream(
        &self,
        delivery: &mut Delivery,
        reader: Option<Arc<dyn TableReader>>,
        config: &Config,
        stop: &StopHandle,
    ) -> Result<()> {
        let Some(reader) = reader else { return delivery.stream_until(Lsn(u64::MAX)) };
        let mut flow = Flow::new(delivery, self, reader, config, stop);
        flow.take_first_inventory();
        flow.signals = Signals::listen(config);
        flow.give_up_on(&self.refused.take());
        while !flow.delivery.must_stop() {
            if flow.tend() && !stop.is_requested() {
                serve::run_next(&mut flow)?;
            }
            flow.delivery.advance(|_| true)?;
        }
        flow.take_last_inventory();
        flow.delivery.commit()
    }
}
