//! Keeps the stream going while a backfill waits, and does the chores that go with streaming.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::inventory::Standing;
use super::signals::Signals;
use super::survey::{Surveyor, TableListing};
use super::watch::Watch;
use super::{BackfillState, Backfills};
use crate::config::Config;
use crate::error::{Error, LOCK_NOT_AVAILABLE};
use crate::pipeline::delivery::{Delivery, Upcoming};
use crate::record::Record;
use crate::source::tables::{CapturedTable, TableReader, is_overtaken};
use crate::stop::StopHandle;

const CHORE_INTERVAL: Duration = Duration::from_millis(20);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that the stream waits for the first survey. After that it goes on in the background.
const FIRST_SURVEY_TIME: Duration = Duration::from_secs(10);
const LAST_SURVEY_TIME: Duration = Duration::from_secs(1);

/// Why a backfill does not go on.
pub enum Halt {
    /// The relay is stopping, the command has gone, or a signal has stopped it.
    Interrupted,
    /// The backfill has failed, and the stream is none the worse.
    Failed(Error),
    /// The sink will not take the backfill's rows. It must be opened again.
    Refused(Error),
    /// The stream or the sink has failed, which ends the session.
    Session(Error),
}

pub type Step<T> = Result<T, Halt>;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Whether an error of a query may not come again.
pub fn may_pass(error: &Error) -> bool {
    const IDLE_TOO_LONG: &str = "25P03";
    error.transient
        || error.has_sqlstate(LOCK_NOT_AVAILABLE)
        || error.has_sqlstate(IDLE_TOO_LONG)
        || is_overtaken(error)
}

/// One session's stream, with all that a backfill needs of the session.
pub struct Flow<'a, 'd> {
    pub delivery: &'a mut Delivery<'d>,
    pub backfills: &'a Backfills,
    pub reader: Arc<dyn TableReader>,
    pub config: &'a Config,
    pub stop: &'a StopHandle,
    /// The request that is being served, if a command or a signal has made it.
    pub request: Option<String>,
    pub signals: Option<Signals>,
    /// While a table is copied: the transactions that have been delivered, and that no snapshot has seen yet.
    pub delivered: Option<Vec<u32>>,
    watch: Watch<'a>,
    chores_at: Instant,
    /// When to show the inventory, which has changed. That takes time for each table.
    report_at: Option<Instant>,
    may_have_due: bool,
}

impl<'a, 'd> Flow<'a, 'd> {
    pub fn new(
        delivery: &'a mut Delivery<'d>,
        backfills: &'a Backfills,
        reader: Arc<dyn TableReader>,
        config: &'a Config,
        stop: &'a StopHandle,
    ) -> Self {
        delivery.position().backfill.inventory.unsurveyed.get_or_insert(config.source.plugin.checksum());
        let watch =
            Watch::new(backfills, config, Surveyor { source: config.source.clone(), reader: reader.clone() });
        let chores_at = Instant::now();
        Self {
            delivery,
            backfills,
            reader,
            config,
            stop,
            request: None,
            signals: None,
            delivered: None,
            watch,
            chores_at,
            report_at: None,
            may_have_due: true,
        }
    }

    pub fn state(&mut self) -> &mut BackfillState {
        &mut self.delivery.position().backfill
    }

    /// Waits for a survey if there has never been one: later ones can only be compared with it.
    pub fn take_first_inventory(&mut self) {
        let (state, deadline) = (&mut self.delivery.position().backfill, Instant::now() + FIRST_SURVEY_TIME);
        if !state.inventory.is_taken {
            self.watch.start(state);
            while self.watch.result().is_none() && Instant::now() < deadline && !self.stop.is_requested() {
                self.watch.collect(state, CHORE_INTERVAL);
            }
        }
    }

    /// Surveys the tables before a stop. One that is new at the next start then has all its changes ahead.
    pub fn take_last_inventory(&mut self) {
        let state = &mut self.delivery.position().backfill;
        self.watch.start(state);
        if self.watch.collect(state, LAST_SURVEY_TIME) {
            state.inventory.unsurveyed = None;
        }
    }

    /// Does the chores if it is time for them, and says whether it was.
    pub fn tend(&mut self) -> bool {
        let now = Instant::now();
        if now < self.chores_at {
            return false;
        }
        self.chores_at = now + CHORE_INTERVAL;
        self.watch.tend(&mut self.delivery.position().backfill);
        if let (Some(signals), Some(state)) =
            (&mut self.signals, &mut self.delivery.position().backfill.signals)
        {
            signals.tend(state);
        }
        if self.report_at.take_if(|at| now >= *at).is_some() {
            self.report_inventory();
        }
        true
    }

    /// Lists the tables that the relay is to load unasked.
    pub fn due_tables(&mut self) -> Vec<u32> {
        let inventory = &mut self.delivery.position().backfill.inventory;
        for table in self.config.source.take_late_tables() {
            // Whether to load one that the settings have left out so far is for the user to say.
            if !matches!(inventory.get(table), Some(Standing::Excluded | Standing::Unloaded)) {
                inventory.set(table, Standing::Due);
                self.may_have_due = true;
            }
        }
        if std::mem::take(&mut self.may_have_due) {
            inventory.select(|standing| standing == Standing::Due)
        } else {
            Vec::new()
        }
    }

    /// Leaves those of some tables that are still due to the user.
    pub fn give_up_on(&mut self, tables: &[u32]) {
        let inventory = &mut self.state().inventory;
        for &table in tables {
            if inventory.get(table) == Some(Standing::Due) {
                inventory.set(table, Standing::Missed);
            }
        }
        self.report_inventory();
    }

    /// Notes that all of a table's rows have been sent.
    pub fn note_loaded(&mut self, table: &CapturedTable) {
        self.state().note_loaded(table);
        self.report_at.get_or_insert_with(|| Instant::now() + REPORT_INTERVAL);
    }

    /// Shows the inventory after a change that no survey has made.
    fn report_inventory(&mut self) {
        self.watch.report(&self.delivery.position().backfill.inventory);
    }

    /// Whether the request that is being served comes from a signal.
    pub fn serves_signal(&self) -> bool {
        self.signals.as_ref().is_some_and(|signals| signals.served.is_some())
    }

    /// Whether the request's command is still waiting, or its signal still stands as it did.
    fn is_wanted(&mut self) -> bool {
        match self.signals.as_ref().and_then(|signals| signals.served.as_ref()) {
            Some(served) => {
                self.delivery.position().backfill.signals.as_ref().and_then(|it| it.next()) == Some(served)
            }
            None => self.request.as_ref().is_none_or(|id| self.backfills.desk.is_wanted(id)),
        }
    }

    /// Fails if the backfill is not to go on.
    pub fn check(&mut self) -> Step<()> {
        let is_abandoned = self.tend() && !self.is_wanted();
        if is_abandoned || self.stop.is_requested() { Err(Halt::Interrupted) } else { Ok(()) }
    }

    /// Delivers the stream's next message, unless `admit` turns it away.
    pub fn advance(&mut self, admit: impl FnOnce(Upcoming) -> bool) -> Step<Option<Upcoming>> {
        self.check()?;
        let delivered = &mut self.delivered;
        let note = |next: Upcoming| {
            let is_admitted = admit(next);
            delivered.iter_mut().for_each(|delivered| delivered.extend(next.xid.filter(|_| is_admitted)));
            is_admitted
        };
        self.delivery.advance(note).map_err(|error| self.blame(error))
    }

    pub fn stream_for(&mut self, duration: Duration) -> Step<()> {
        let end = Instant::now() + duration;
        while self.advance(|_| true).map(|_| Instant::now() < end)? {}
        Ok(())
    }

    /// Streams until a new survey has listed the tables.
    pub fn list_tables(&mut self) -> Step<Rc<TableListing>> {
        self.watch.start(&self.delivery.position().backfill);
        loop {
            self.advance(|_| true)?;
            if let Some(listing) = self.watch.result() {
                return Ok(listing?);
            }
        }
    }

    /// Sends a backfill's records, which are lines of text.
    pub fn send(&mut self, lines: &[u8]) -> Step<()> {
        let mut records = Vec::new();
        Record::parse_lines(lines, &mut records)?;
        self.delivery.send_rows(records).map_err(blame_backfill)
    }

    /// Gives the halt for an error of the stream or the sink. A small table's rows wait for the stream's next commit.
    pub fn blame(&self, error: Error) -> Halt {
        if self.delivery.has_uncommitted_rows() { blame_backfill(error) } else { Halt::Session(error) }
    }

    /// Commits a backfill's records and its progress.
    pub fn commit(&mut self) -> Step<()> {
        self.delivery.commit().map_err(blame_backfill)
    }
}

/// A lasting error that is the stream's own comes again in the next session, and then stops the relay.
fn blame_backfill(error: Error) -> Halt {
    if error.transient { Halt::Session(error) } else { Halt::Refused(error) }
}
