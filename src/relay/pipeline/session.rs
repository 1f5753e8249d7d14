//! Runs one connection's worth of a pipeline, from the stored position to a stop or an error.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::SystemTime;

use tracing::{info, warn};

use super::backfill::{Backfills, SignalState};
use super::continuity::{check_idle, check_primary, check_resumable, check_slot_kind, gap_cause};
use super::delivery::Delivery;
use super::position::{self, Position};
use super::{copy, heartbeat, history, identities, load, preflight};
use crate::config::{Config, SnapshotMode};
use crate::error::{Error, Result};
use crate::metrics::{Activity, Metrics};
use crate::sink::{Destination, SinkContext};
use crate::source::snapshot::Snapshot;
use crate::source::{Slot, Source};
use crate::stop::StopHandle;

/// What all sessions of a pipeline share.
pub struct Session<'a> {
    pub config: &'a Config,
    pub metrics: &'a Metrics,
    pub stop: &'a StopHandle,
    pub backfills: &'a Backfills,
    /// After a lost connection: the position that was stored last, and the one that the sink has reached since.
    pub unsaved: Cell<Option<(Position, Position)>>,
    /// Whether `snapshot.mode=always` is still to begin the load of this process.
    owes_load: Cell<bool>,
}

impl<'a> Session<'a> {
    pub fn new(
        config: &'a Config,
        metrics: &'a Metrics,
        stop: &'a StopHandle,
        backfills: &'a Backfills,
    ) -> Self {
        let owes_load = Cell::new(config.snapshot_mode == SnapshotMode::Always);
        Self { config, metrics, stop, backfills, unsaved: Cell::default(), owes_load }
    }

    /// Runs one session. It asks for another after the snapshot under `initial_only`: that one drops the slot. So it
    /// does after a gap that the mode answers with a new load.
    pub fn run(&self, mut source: Box<dyn Source>, destination: &mut Destination) -> Result<ControlFlow<()>> {
        let Self { config, metrics, stop, .. } = *self;
        // Before the sink is opened, which would fence a relay that is doing well.
        let slot = self.take_lead(&mut *source)?;
        let source_id = config.source.id(source.server());
        let stored = metrics.during(Activity::WaitingForSink, || destination.open(&source_id))?;
        let is_takeover = stored.is_none() && slot.is_some() && source.is_taken_over();
        let stored = self.latest(stored)?;

        if load::was_the_only_task(config.snapshot_mode, stored.as_ref()) {
            self.store(destination, stored.as_ref())?;
            if slot.is_some() && stored.is_some_and(|stored| stored.slot_is_disposable) {
                source.drop_slot()?;
            }
            info!("the snapshot has been sent, and snapshot.mode is initial_only");
            return Ok(ControlFlow::Break(()));
        }
        let confirmed = slot.as_ref().map(|slot| slot.confirmed);
        let mut snapshot_pending =
            self.owes_load.get() || load::is_due(config.snapshot_mode, stored.as_ref());
        let is_copy = destination.copy().is_some();
        if is_takeover
            && !is_copy
            && matches!(config.snapshot_mode, SnapshotMode::Initial | SnapshotMode::WhenNeeded)
        {
            info!("going on from the slot that exists, with no snapshot; the backfill command sends one");
            snapshot_pending = false;
        }
        // A copy that resumes finds the same faults at its first sync.
        if snapshot_pending || (is_copy && stored.is_none()) {
            source.check_snapshot()?;
        }
        let is_first = stored.is_none() && slot.is_none();
        metrics
            .during(Activity::WaitingForSink, || preflight::run(config, &*source, destination, is_first))?;
        if is_first {
            // After a kill, the slot that is about to be made must not pass for another program's.
            self.store(destination, None)?;
        }
        if let Some(stored) = &stored
            && let Err(error) = check_resumable(&config.source, &mut *source, slot.as_ref(), stored)
        {
            return self.start_over_after(error, destination);
        }
        let inherits_slot = stored.is_none() && slot.is_some() && !snapshot_pending;
        let signals =
            SignalState::at_start(config, stored.as_ref().map(|it| &it.backfill), inherits_slot, stop)?;
        // Before the publications are brought in step, which follow the identities.
        let _identities = identities::set(config, stop)?;
        let (mut start, snapshot) = self.prepare(&mut *source, slot, stored, snapshot_pending && !is_copy)?;
        start.backfill.signals = signals;
        // A copy takes its own snapshots.
        start.snapshot_pending = snapshot_pending;
        let (confirmed, reader) = (confirmed.unwrap_or(start.lsn), source.table_reader());
        let is_pgoutput = source.is_pgoutput();
        let series = start.series(source.server(), config.source.plugin.checksum());

        // The stream runs during the snapshot too, held back: an active slot cannot be taken or dropped.
        let (mut stream, held) =
            match history::resume(source, confirmed, &start, config.source.plugin.checksum(), stop) {
                Ok(resumed) => resumed,
                Err(error) => return self.start_over_after(error, destination),
            };
        start.source = stream.state(start.lsn);
        self.store(destination, Some(&start))?;
        self.owes_load.set(false);
        stream.confirm(start.lsn);
        metrics.note_confirmed(start.lsn);
        info!(slot = config.source.slot, lsn = %start.lsn, "connected");

        let _heartbeat = heartbeat::start(config);
        destination.attach(SinkContext::new(metrics, stop).streaming(stream.watch(), series));
        let mut delivery = Delivery::new(stream, held, destination, start, self);
        if let Some(reader) = reader.clone().filter(|_| is_copy) {
            return copy::run(self, &mut delivery, reader, is_pgoutput);
        }
        if let Some(snapshot) = snapshot {
            metrics.enter(Activity::Loading);
            self.backfills.before_load(&mut delivery, reader.clone(), config, stop);
            load::send(snapshot, &mut delivery, metrics, stop)?;
        }
        if config.snapshot_mode == SnapshotMode::InitialOnly && !stop.is_requested() {
            return Ok(ControlFlow::Continue(()));
        }
        metrics.enter(Activity::Streaming);
        self.backfills.stream(&mut delivery, reader, config, stop).map(ControlFlow::Break)
    }

    /// Takes the lead, and then looks the slot up: until then another relay could still move it.
    fn take_lead(&self, source: &mut dyn Source) -> Result<Option<Slot>> {
        let Self { config, metrics, .. } = *self;
        let lead = source.take_lead();
        let mut slot = source.slot()?;
        check_primary(&config.source, source.server(), slot.as_ref())?;
        let fault =
            slot.as_ref().and_then(|slot| check_slot_kind(&config.source, source.plugin(), slot).err());
        if let Some(cause) =
            fault.as_ref().and_then(gap_cause).filter(|_| config.snapshot_mode.loads_after_gap())
        {
            lead.clone().and_then(|()| check_idle(&config.source, slot.as_ref()))?;
            warn!("{cause}; dropping it, to make a new one");
            source.drop_slot()?;
            slot = None;
        }
        if let Some(slot) = &slot {
            check_slot_kind(&config.source, source.plugin(), slot)?;
            metrics.note_confirmed(slot.confirmed);
            metrics.note_written(source.server().end_of_wal, SystemTime::now());
        }
        let lead = lead.and_then(|()| check_idle(&config.source, slot.as_ref()));
        metrics.enter(if lead.is_ok() { Activity::Connecting } else { Activity::StandingBy });
        lead.map(|()| slot)
    }

    /// Forgets the position if the error is a gap that the mode answers with a new load. Otherwise it fails.
    ///
    /// It may follow the loss of the lead: another relay would find the same gap, and at worst loads twice.
    fn start_over_after(&self, error: Error, destination: &mut Destination) -> Result<ControlFlow<()>> {
        let Some(cause) = gap_cause(&error).filter(|_| self.config.snapshot_mode.loads_after_gap()) else {
            return Err(error);
        };
        warn!(
            hint = "Rows that were deleted in the gap get no event, so consumers may still have them.",
            "there is a gap in the changes: {cause}; all rows are sent again, as snapshot.mode asks"
        );
        self.store(destination, None).map(ControlFlow::Continue)
    }

    fn store(&self, destination: &mut Destination, position: Option<&Position>) -> Result<()> {
        self.metrics.during(Activity::WaitingForSink, || destination.commit(&position::encode(position)))
    }

    /// Gives the stored position, or the unsaved one that follows it if no other relay has led meanwhile.
    fn latest(&self, stored: Option<Vec<u8>>) -> Result<Option<Position>> {
        let stored = position::decode_stored(stored)?;
        let unsaved = self.unsaved.take().filter(|(saved, _)| Some(saved) == stored.as_ref());
        self.unsaved.set(unsaved.clone());
        Ok(unsaved.map(|(_, reached)| reached).or(stored))
    }

    /// Makes the slot if there is none, and gives the position to start from, with the snapshot if one is due.
    fn prepare(
        &self,
        source: &mut dyn Source,
        slot: Option<Slot>,
        stored: Option<Position>,
        snapshot_pending: bool,
    ) -> Result<(Position, Option<Box<dyn Snapshot>>)> {
        let Self { config, metrics, .. } = *self;
        source.prepare()?;
        let (mut earlier, mut snapshot) = match (stored, slot) {
            (Some(stored), _) => (stored, None),
            (None, Some(slot)) => (Position { lsn: slot.confirmed, ..Position::default() }, None),
            (None, None) => {
                info!(
                    slot = config.source.slot,
                    "creating the slot, once the running transactions have ended"
                );
                let (lsn, snapshot) = metrics
                    .during(Activity::WaitingForTransactions, || source.create_slot(snapshot_pending))?;
                (Position { lsn, slot_is_disposable: true, ..Position::default() }, snapshot)
            }
        };
        if load::give_up_if_unwanted(config.snapshot_mode, &mut earlier) {
            warn!(
                hint = format!("To see the tables that lack rows, run: wal2cdc-relay status {}", config.file),
                "the first load is unfinished, and is given up since snapshot.mode is no_data"
            );
        }
        if snapshot_pending && snapshot.is_none() {
            info!("taking a new snapshot, once the running transactions have ended");
            snapshot = Some(metrics.during(Activity::WaitingForTransactions, || source.snapshot())?);
        }
        let server = source.server();
        let start = Position {
            system_id: server.system_id.clone(),
            timeline: (!server.is_standby).then_some(server.timeline),
            slot: config.source.slot.clone(),
            slot_is_disposable: earlier.slot_is_disposable
                && config.snapshot_mode == SnapshotMode::InitialOnly,
            ..earlier
        };
        Ok((start, snapshot))
    }
}
