//! The worker that refreshes one database's logs. While the WAL stands still it runs no transaction.

use std::ffi::CString;
use std::time::{Duration, Instant};

use wal2cdc_core::error::Code;
use wal2cdc_core::history::pace::{self, PAUSE, Retention};
use wal2cdc_core::{Error, Result};

use super::launcher::{self, FIRST_WORKER};
use super::refresh::{ROUND_BYTES, Round};
use super::slot::{self, LogPosition};
use super::{catalog, identity, locks, tend};
use crate::api::decoder::Request;
use crate::api::reading;
use crate::api::workers;
use crate::pg::backend;
use crate::pg::catalog::{databases, extension};
use crate::pg::deadlocks::watching;
use crate::pg::decoding::slots;
use crate::pg::error::{self, OrRaise};
use crate::pg::fmgr::spi;
use crate::pg::worker::{self, Lease};
use crate::pg::{settings, wal};

/// How long a worker keeps its place while other databases may be waiting for one.
const TURN: Duration = Duration::from_secs(20);
/// How often it looks whether its database is wanted.
const TICK: Duration = Duration::from_millis(100);
/// Expiry looks at least this often, in case the clock was set.
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// The WAL of other databases that a slot may keep while it waits for `pg_upgrade`.
const HANDOVER_BYTES: u64 = 64 << 20;

pub fn run(argument: u64) {
    let database = argument as u32;
    let has_logs = || launcher::databases_with_logs().contains(&database);
    let Some(lease) = Lease::take(database).filter(|_| has_logs()) else { return };
    workers::connect(database);
    let (started, is_first) = (Instant::now(), argument & FIRST_WORKER != 0);
    let mut worker = Worker {
        lease,
        is_first,
        seen_until: 0,
        clear_until: 0,
        is_handed_over: false,
        tend_at: started,
        rest_until: started,
        last_warning: None,
    };
    while let Some(pause) = worker.step() {
        let databases = launcher::databases_with_logs().len();
        if databases > launcher::limit() || databases > 1 && started.elapsed() > TURN || !has_logs() {
            // The launcher makes the usual pause, but knows nothing of a longer one.
            return worker.idle(pause.saturating_sub(PAUSE));
        }
        worker.idle(pause);
    }
}

/// What a look at the database calls for.
enum NextStep {
    Leave,
    Nothing,
    /// Another transaction is using the logs.
    LookAgain,
    Round,
}

struct Worker {
    lease: Lease,
    is_first: bool,
    /// The end of the WAL when there was last nothing to do.
    seen_until: u64,
    /// No commit of this database that calls for a round lies before this.
    clear_until: u64,
    is_handed_over: bool,
    tend_at: Instant,
    /// Tending is not repeated before this, so that it stays a small part of the time however many logs there are.
    rest_until: Instant,
    last_warning: Option<String>,
}

impl Worker {
    fn idle(&self, pause: Duration) {
        let end = Instant::now() + pause;
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|_| !self.lease.is_wanted())
        {
            worker::idle(TICK.min(left + Duration::from_millis(1)));
        }
    }

    /// Returns the pause before the next step, or `None` to leave the database.
    fn step(&mut self) -> Option<Duration> {
        if self.lease.is_wanted() {
            return None;
        }
        if wal::current_lsn() == self.seen_until && !self.is_tending_due() {
            self.keep_slot_alive();
            return Some(PAUSE);
        }
        launcher::counting_failure(backend::database(), || match self.work() {
            Err(_) if self.lease.is_wanted() => None,
            // No decoder could be had. Leaving would give up this worker's own place too.
            Err(error) if error.code == Code::ConfigurationLimit => {
                self.warn_once(&error);
                Some(PAUSE)
            }
            outcome => outcome.or_raise(),
        })
    }

    fn is_tending_due(&self) -> bool {
        Instant::now() >= self.tend_at.max(self.rest_until) && !self.is_handed_over
    }

    fn work(&mut self) -> Result<Option<Duration>> {
        worker::report_activity("refreshing the change logs");
        let end = wal::flush();
        let mut pause = PAUSE;
        match worker::transaction(|| watching(|| self.look(end)))? {
            NextStep::Leave => return Ok(None),
            NextStep::LookAgain => return Ok(Some(PAUSE)),
            NextStep::Nothing => self.seen_until = end,
            NextStep::Round => pause = worker::transaction(|| watching(|| self.round()))?,
        }
        if self.is_tending_due() && worker::transaction(|| watching(|| self.tend()))? {
            pause = Duration::ZERO;
        }
        self.keep_slot_alive();
        Ok(Some(pause))
    }

    fn look(&mut self, end: u64) -> Result<NextStep> {
        if !databases::open().contains(&backend::database()) {
            return Ok(NextStep::Leave);
        }
        if !extension::is_installed() {
            let drop_slot = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                             WHERE slot_name = $1 AND database = current_database() AND NOT active";
            spi::execute(drop_slot, &[&slot::name()]);
            return Ok(NextStep::Leave);
        }
        if !locks::try_lock_logs() {
            return Ok(NextStep::LookAgain);
        }
        if !catalog::has_logs() {
            return Ok(NextStep::Round);
        }
        let (gap, position) = (slot::gap(), spi::with_latest_snapshot(LogPosition::find));
        let Some(position) = position.filter(|_| gap.is_none()) else {
            self.is_handed_over = false;
            if self.is_first {
                let problem =
                    format!("the change logs of this database have stopped: {}", gap.unwrap_or_default());
                let hint = "To go on logging from now, run SELECT wal2cdc.restart_logs().";
                self.warn_once(&Error::new(Code::NotInRequiredState, problem, hint));
            }
            return Ok(NextStep::Nothing);
        };
        self.is_handed_over = position.is_handed_over;
        Ok(if self.is_round_due(&position, end)? { NextStep::Round } else { NextStep::Nothing })
    }

    fn is_round_due(&mut self, position: &LogPosition, end: u64) -> Result<bool> {
        if position.is_handed_over {
            // A round is a commit, after which pg_upgrade would refuse the slots.
            locks::lock_slot()?;
            let options = catalog::slot_options(&catalog::logs()?);
            let peek = Request { options, max_events: 1, ..reading::from(&slot::name(), position.lsn) };
            return Ok(end.saturating_sub(position.lsn) > HANDOVER_BYTES
                || reading::read(&peek, |_| Ok(()))?.events > 0);
        }
        let LogPosition { restart_lsn: restart, lsn, is_pinned, .. } = *position;
        if (Retention { restart, position: lsn, end, is_pinned }).is_worth_a_round()
            || position.first_unread_commit(self.clear_until, end)?.is_some()
        {
            return Ok(true);
        }
        self.clear_until = end;
        Ok(false)
    }

    /// Returns the pause that should follow.
    fn round(&mut self) -> Result<Duration> {
        if !locks::try_lock_logs() || catalog::has_logs() && slot::gap().is_some() {
            return Ok(PAUSE);
        }
        let may_go_on = || match self.lease.is_wanted() {
            true => Err(Error::new(Code::InUse, "the database is wanted", "The worker leaves it.")),
            false => Ok(()),
        };
        let outcome =
            Round { max_bytes: ROUND_BYTES, is_alone: true, ends_logs: true, may_go_on: &may_go_on }.run()?;
        (self.tend_at, self.last_warning) = (Instant::now(), None);
        Ok(if outcome.stopped_at.is_some() { Duration::ZERO } else { pace::pause_after(outcome.rereading) })
    }

    /// Returns whether more is due at once.
    fn tend(&mut self) -> Result<bool> {
        if !locks::try_lock_logs() {
            return Ok(false);
        }
        let began = Instant::now();
        let tended = tend::tend(std::mem::take(&mut self.is_first))?;
        if !tended.has_more {
            self.rest_until = began + (50 * began.elapsed()).clamp(2 * PAUSE, TURN);
            self.tend_at = began + tended.next_in.map_or(LONGEST_REST, |pause| pause.min(LONGEST_REST));
        }
        if !tended.has_more && identity::prepare_newcomers()? {
            self.tend_at = self.tend_at.min(began + TURN);
        }
        Ok(tended.has_more)
    }

    /// From 18 on, the server can give up a slot that has not been used for a while.
    fn keep_slot_alive(&self) {
        if settings::current("idle_replication_slot_timeout").is_some_and(|timeout| timeout != "0") {
            worker::transaction(|| {
                let is_free = "SELECT NOT active AND wal_status <> 'lost' FROM pg_replication_slots WHERE slot_name = $1";
                if locks::SLOT.try_acquire() && spi::scalar(is_free, &[&slot::name()]) == Some(true) {
                    slots::touch(&CString::new(slot::name()).unwrap_or_default());
                }
            });
        }
    }

    fn warn_once(&mut self, warning: &Error) {
        if self.last_warning.replace(warning.message.clone()).as_ref() != Some(&warning.message) {
            error::warn(warning);
        }
    }
}
