//! Drives a PostgreSQL copy: it streams, commits between transactions, and syncs at a `cut` when the `schedule` says so.
//!
//! The first load is the first sync, at which every table is new. `requests` serves `backfill` and `verify`.

mod cut;
mod failures;
mod options;
mod requests;
mod schedule;
mod sync;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tracing::warn;

use self::cut::{Look, VISIBLE_WITHIN};
use self::failures::Failures;
use self::options::OptionsVersion;
use self::requests::Served;
use self::schedule::{Call, Chore, Findings, Schedule, Situation};
pub use self::sync::rehearse;
use super::delivery::{Delivery, Upcoming};
use super::session::Session;
use crate::config::SnapshotMode;
use crate::error::{Error, Result};
use crate::metrics::Activity;
use crate::sink::postgres::{Ahead, Open, StreamFacts};
use crate::source::tables::TableReader;

const CHORE_INTERVAL: Duration = Duration::from_millis(5);
const GAP: &str = "the stream may lack some of its changes";

/// What a copy stores with the position. The fields' names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyState {
    /// Whether the first load has made the tables due that the copy had before a `reset`.
    is_load_begun: bool,
    ahead: Vec<Ahead>,
    /// The digest of the source's catalog at the last sync. Empty if the stream has shown DDL since.
    #[serde(skip_serializing_if = "String::is_empty")]
    catalog: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    options: Option<OptionsVersion>,
}

impl CopyState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

struct Driver<'a, 'd> {
    session: &'a Session<'a>,
    delivery: &'a mut Delivery<'d>,
    reader: Arc<dyn TableReader>,
    facts: StreamFacts,
    /// The transactions that have been delivered, and that no snapshot has seen yet.
    delivered: Vec<u32>,
    /// Those that an earlier session may have delivered.
    inherited: Vec<u32>,
    /// The tables whose gaps have been noted since the last sync began.
    gaps: HashSet<u32>,
    schedule: Schedule,
    failures: Failures,
    /// Whether a commit has shown a part of a transaction since the last sync.
    has_shown_part: bool,
    served: Served,
}

/// Runs until a stop. Under `initial_only` it asks for another session after the first load.
pub(super) fn run(
    session: &Session,
    delivery: &mut Delivery,
    reader: Arc<dyn TableReader>,
    is_pgoutput: bool,
) -> Result<ControlFlow<()>> {
    let mut driver = Driver {
        session,
        delivery,
        reader,
        facts: StreamFacts::new(&session.config.source, is_pgoutput)?,
        delivered: Vec::new(),
        inherited: Vec::new(),
        gaps: HashSet::new(),
        schedule: Schedule::new(Instant::now()),
        failures: Failures::default(),
        has_shown_part: false,
        served: Served::default(),
    };
    match driver.start().and_then(|()| driver.stream()) {
        // What is not committed is rolled back, and comes again.
        Err(error) if error.transient && session.stop.is_requested() => Ok(ControlFlow::Break(())),
        ended => ended,
    }
}

fn sink_of<'a>(delivery: &'a mut Delivery) -> Result<&'a mut Open> {
    delivery.copy().ok_or_else(|| Error::fatal("the sink keeps no copy"))?.session()
}

impl Driver<'_, '_> {
    fn sink(&mut self) -> Result<&mut Open> {
        sink_of(self.delivery)
    }

    fn is_loading(&mut self) -> bool {
        self.delivery.position().snapshot_pending
    }

    fn start(&mut self) -> Result<()> {
        self.sink()?.shows_rewrites = self.facts.shows_rewrites();
        self.sink()?.ahead = self.delivery.position().copy.ahead.clone();
        self.sink()?.is_migrated = self.delivery.position().copy.catalog.is_empty();
        // A commit would pass over the changes of a table that is left out now, before a sync has retired it.
        let (file, synced) =
            (self.session.config.source.plugin.checksum(), self.delivery.position().copy.options);
        self.sink()?.is_behind |= synced.is_some_and(|synced| synced.file != file);
        self.inherited = self.sink()?.source.read(cut::awaiting_standby)?;
        if self.is_loading() && !std::mem::replace(&mut self.delivery.position().copy.is_load_begun, true) {
            self.sink()?.make_due_where(|_| true, "this is a first start");
        }
        let is_selective = self.session.config.source.plugin.has("snapshot.include.collection.list");
        if (!self.is_loading() || is_selective) && !self.sink()?.has_tables() {
            self.make_empty_tables()?;
        }
        Ok(())
    }

    fn stream(&mut self) -> Result<ControlFlow<()>> {
        let Session { config, metrics, stop, .. } = *self.session;
        let mut chores_at = Instant::now();
        while !stop.is_requested() {
            if self.delivery.position().partial.is_none()
                && (Instant::now() >= chores_at || self.ends_backlog())
            {
                let is_loading = self.is_loading();
                if config.snapshot_mode == SnapshotMode::InitialOnly && !is_loading {
                    return Ok(ControlFlow::Continue(()));
                }
                metrics.snapshot_running.set(is_loading.into());
                metrics.enter(if is_loading { Activity::Syncing } else { Activity::Streaming });
                self.tend()?;
                chores_at = Instant::now() + CHORE_INTERVAL;
            }
            self.advance(|_| true)?;
        }
        // What needs a sync, or under pgoutput a look at the catalog, is left for the next start.
        let is_whole =
            !self.sink()?.is_migrated && (self.facts.shows_rewrites() || self.delivered.is_empty());
        if is_whole && self.delivery.position().partial.is_none() {
            self.commit()?;
        }
        Ok(ControlFlow::Break(()))
    }

    /// Delivers the stream's next message, unless `admit` turns it away.
    fn advance(&mut self, admit: impl FnOnce(Upcoming) -> bool) -> Result<Option<Upcoming>> {
        if self.session.stop.is_requested() {
            return Err(Error::transient("stopped"));
        }
        let delivered = &mut self.delivered;
        self.delivery.advance(|next| {
            let is_admitted = admit(next);
            delivered.extend(next.xid.filter(|_| is_admitted));
            is_admitted
        })
    }

    /// Makes the tables due whose changes were not published or not captured for a time.
    fn note_gaps(&mut self) -> Result<()> {
        let late: HashSet<_> = self.session.config.source.take_late_tables().into_iter().collect();
        if late.is_empty() {
            return Ok(());
        }
        self.sink()?.make_due_where(|table| late.contains(&table), GAP);
        self.gaps.extend(late);
        Ok(())
    }

    /// A gap that is noted after a sync's snapshot may lie after it too, so that sync does not close it.
    fn keep_gap_due(&mut self, table: u32) -> Result<()> {
        sink_of(self.delivery)?.make_due_if(table, |table| self.gaps.contains(&table), GAP);
        Ok(())
    }

    fn ends_backlog(&mut self) -> bool {
        self.schedule.ends_backlog(self.delivery.position().lsn)
    }

    /// Commits or syncs, if either is due. It runs between two transactions.
    fn tend(&mut self) -> Result<()> {
        self.note_gaps()?;
        self.sink()?.source.close_if_idle();
        self.tend_requests()?;
        let (copy, now) = (self.situation()?, Instant::now());
        let look = self.schedule.wants_look(copy, now).then(|| self.look()).transpose()?;
        match self.schedule.next(copy, look, now) {
            Some(Chore::Sync) => self.sync(),
            Some(Chore::Commit) => self.commit(),
            Some(Chore::CommitAsStandby) => self.commit_as_standby(),
            None => Ok(()),
        }
    }

    fn situation(&mut self) -> Result<Situation> {
        let is_awaited = self.is_loading() || self.served.wants_sync();
        let sink = self.sink()?;
        let call = match sink.has_due() {
            true => Call::Repair,
            false if is_awaited || sink.is_behind => Call::Urgent,
            false => Call::None,
        };
        let (is_migrated, shows_rewrites) = (sink.is_migrated, self.facts.shows_rewrites());
        let (position, has_due_news) = (self.delivery.position().lsn, self.delivery.has_due_news());
        Ok(Situation {
            position,
            has_due_news,
            call,
            is_migrated,
            shows_rewrites,
            is_stuck: self.failures.is_stuck(),
        })
    }

    fn look(&mut self) -> Result<Findings> {
        let (mut look, mut is_blind) = self.take_look()?;
        if is_blind && sink_of(self.delivery)?.source.wait_for(&self.delivered, VISIBLE_WITHIN)? {
            (look, is_blind) = self.take_look()?;
        }
        Ok(Findings {
            end_of_wal: look.end_of_wal,
            has_other_catalog: is_blind || look.digest != self.delivery.position().copy.catalog,
            may_await_relay: look.commits.may_await_relay,
        })
    }

    /// Also says whether the look may have missed DDL, in a transaction that is not visible yet.
    fn take_look(&mut self) -> Result<(Look, bool)> {
        let began = Instant::now();
        let look = self.look_at_source()?;
        self.schedule.note_look(began.elapsed(), Instant::now());
        self.delivered.retain(|xid| !look.commits.visibility.sees(*xid));
        let is_blind =
            !self.facts.shows_rewrites() && !self.delivered.is_empty() && !look.commits.may_await_relay;
        Ok((look, is_blind))
    }

    /// Whether a commit may show a part of a transaction.
    fn is_behind(&mut self) -> Result<bool> {
        let may_lack_rewrite =
            !self.is_loading() && self.schedule.may_lack_rewrite(self.facts.shows_rewrites());
        Ok(may_lack_rewrite || self.sink()?.is_behind)
    }

    /// Whether the copy needs no sync to be like the source.
    fn is_whole(&mut self) -> Result<bool> {
        Ok(!self.is_behind()? && !self.sink()?.is_migrated)
    }

    /// Commits, unless that would show a part of a transaction.
    ///
    /// It pays to do so inside a backlog: until then the copy's server cannot reuse the room of updated rows.
    fn commit(&mut self) -> Result<()> {
        let (metrics, began) = (self.session.metrics, Instant::now());
        metrics.during(Activity::WaitingForSink, || self.sink()?.write_all())?;
        let written = Instant::now();
        self.note_gaps()?;
        if !self.is_behind()? {
            self.commit_anyway()?;
        }
        self.schedule.note_commit(written - began, written.elapsed(), Instant::now());
        Ok(())
    }

    /// Commits whatever that shows, since the source's commits may be waiting for it.
    fn commit_as_standby(&mut self) -> Result<()> {
        self.sink()?.write_all()?;
        if self.is_behind()? && !self.is_loading() && !std::mem::replace(&mut self.has_shown_part, true) {
            warn!(
                hint =
                    "To keep transactions whole, name only the real standbys in synchronous_standby_names.",
                "committing the copy while some of its tables are behind: the source's commits may be waiting for the relay"
            );
        }
        self.commit_anyway()
    }

    /// Commits, with the tables that are due noted as such.
    fn commit_anyway(&mut self) -> Result<()> {
        self.note_gaps()?;
        if self.sink()?.is_migrated {
            self.delivery.position().copy.catalog.clear();
        }
        let reached = self.delivery.position().lsn;
        let ahead = &mut self.sink()?.ahead;
        ahead.retain(|ahead| ahead.until > reached);
        self.delivery.position().copy.ahead = ahead.clone();
        self.delivery.commit()
    }
}
