//! Drives a PostgreSQL copy: it streams, commits between transactions, and syncs at a `cut` when that is due.
//!
//! The first load is the first sync, at which every table is new. `requests` serves `backfill` and `verify`.

mod cut;
mod requests;
mod sync;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::cut::Look;
use self::requests::Served;
pub use self::sync::rehearse;
use super::backfill::NEAR_BYTES;
use super::delivery::{Delivery, Upcoming};
use super::session::Session;
use crate::config::SnapshotMode;
use crate::error::{Error, Result};
use crate::metrics::Activity;
use crate::sink::postgres::{Ahead, Open, Rules, StreamFacts};
use crate::source::tables::TableReader;

const CHORE_INTERVAL: Duration = Duration::from_millis(5);
/// The time between two looks at the source's catalog, as a multiple of the time that one takes.
const LOOK_SPACING: u32 = 10;
/// The same for commits, during which the stream is not read. The longest pause holds for a copy that is catching up.
const COMMIT_SPACING: u32 = 10;
/// Writing the last changes before a commit counts for less, since that is work on the backlog too.
const WRITE_SPACING: u32 = 2;
const LONGEST_COMMIT_PAUSE: Duration = Duration::from_secs(1);
/// A sync waits this long for the stream to come near the present, since its snapshot holds back vacuum meanwhile.
const CATCHING_UP_TIME: Duration = Duration::from_secs(30);
/// So much WAL that the stream has yet to bring is a backlog. Its end is committed at once, without the usual wait for more.
const BACKLOG_BYTES: u64 = 1 << 20;
/// A session's first sync seldom has anything to do, so for this long it lets a backlog go first.
const BACKLOG_FIRST_TIME: Duration = Duration::from_secs(1);

/// What a copy stores with the position. The fields' names are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyState {
    /// Whether the first load has made the tables due that the copy had before a `reset`.
    is_load_begun: bool,
    ahead: Vec<Ahead>,
    /// The digest of the source's catalog at the last sync.
    #[serde(skip_serializing_if = "String::is_empty")]
    catalog: String,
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
    /// The last look at the source, and when the next may be.
    look: Look,
    look_at: Instant,
    commit_at: Instant,
    /// Whether a look has found a backlog, and the stream has not caught up since.
    has_backlog: bool,
    /// The catalog's digest at this session's last sync.
    synced: String,
    /// Since when a sync has been wanted, and when the next may begin.
    wanted_since: Option<Instant>,
    sync_at: Instant,
    /// How many syncs in a row have failed, and the table at which the last one did, with its members' names.
    failures: u32,
    failed_table: Option<(u32, Vec<String>)>,
    served: Served,
}

/// Runs until a stop. Under `initial_only` it asks for another session after the first load.
pub(super) fn run(
    session: &Session,
    delivery: &mut Delivery,
    reader: Arc<dyn TableReader>,
    shows_rewrites: bool,
) -> Result<ControlFlow<()>> {
    let now = Instant::now();
    let mut driver = Driver {
        session,
        delivery,
        reader,
        facts: StreamFacts { shows_rewrites, rules: Rules::of(&session.config.source)? },
        delivered: Vec::new(),
        look: Look::default(),
        look_at: now,
        commit_at: now,
        has_backlog: false,
        synced: String::new(),
        wanted_since: None,
        sync_at: now,
        failures: 0,
        failed_table: None,
        served: Served::default(),
    };
    match driver.start().and_then(|()| driver.stream()) {
        // What is not committed is rolled back, and comes again.
        Err(error) if error.transient && session.stop.is_requested() => Ok(ControlFlow::Break(())),
        ended => ended,
    }
}

impl Driver<'_, '_> {
    fn sink(&mut self) -> Result<&mut Open> {
        self.delivery.copy().ok_or_else(|| Error::fatal("the sink keeps no copy"))?.session()
    }

    fn is_loading(&mut self) -> bool {
        self.delivery.position().snapshot_pending
    }

    fn start(&mut self) -> Result<()> {
        self.sink()?.shows_rewrites = self.facts.shows_rewrites;
        self.sink()?.ahead = self.delivery.position().copy.ahead.clone();
        self.delivered = self.sink()?.source.read(cut::awaiting_standby)?;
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
        if self.delivery.position().partial.is_none() {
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
        let late = self.session.config.source.take_late_tables();
        if !late.is_empty() {
            self.sink()?
                .make_due_where(|table| late.contains(&table), "the stream may lack some of its changes");
        }
        Ok(())
    }

    /// Whether the stream has brought all that the source had at the last look.
    fn has_caught_up(&mut self) -> bool {
        self.delivery.position().lsn >= self.look.end_of_wal
    }

    fn ends_backlog(&mut self) -> bool {
        self.has_backlog && self.has_caught_up()
    }

    /// Whether DDL may have changed rows without a word in the stream. Only a sync can tell, and commits wait for it.
    fn may_lack_rewrite(&mut self) -> bool {
        !self.facts.shows_rewrites
            && !self.is_loading()
            && self.look.digest != self.delivery.position().copy.catalog
    }

    /// Commits or syncs, if either is due. It runs between two transactions.
    fn tend(&mut self) -> Result<()> {
        self.note_gaps()?;
        self.sink()?.source.close_if_idle();
        self.tend_requests()?;
        let (now, ends_backlog) = (Instant::now(), self.ends_backlog());
        let is_commit_due = self.delivery.has_due_news() && (now >= self.commit_at || self.has_caught_up());
        let is_urgent = self.is_loading() || self.sink()?.is_behind || self.sink()?.has_due();
        let is_asked = self.served.wants_sync() || self.sink()?.wants_sync;
        let must_look =
            if ends_backlog { !self.facts.shows_rewrites } else { is_commit_due || is_urgent || is_asked };
        if must_look && now >= self.look_at {
            self.look = self.sink()?.source.read(Look::take)?;
            self.delivered.retain(|xid| !self.look.sees(*xid));
            self.look_at = Instant::now() + now.elapsed() * LOOK_SPACING;
        }
        let lag = self.look.end_of_wal.0.saturating_sub(self.delivery.position().lsn.0);
        self.has_backlog = lag > BACKLOG_BYTES || (self.has_backlog && !ends_backlog);
        if !(is_urgent || is_asked || self.look.digest != self.synced) {
            self.wanted_since = None;
        } else if now >= self.sync_at {
            let waited = self.wanted_since.get_or_insert(now).elapsed();
            let is_needed = is_urgent || self.served.wants_sync() || self.may_lack_rewrite();
            let can_wait = self.synced.is_empty() && !is_needed && waited < BACKLOG_FIRST_TIME;
            let gives_way = can_wait && (self.has_backlog || ends_backlog);
            if (lag <= NEAR_BYTES && !gives_way) || (is_needed && waited >= CATCHING_UP_TIME) {
                return self.sync();
            }
        }
        if is_commit_due || ends_backlog { self.commit() } else { Ok(()) }
    }

    /// Commits, unless that would show a part of a transaction.
    ///
    /// It pays to do so inside a backlog: until then the copy's server cannot reuse the room of updated rows.
    fn commit(&mut self) -> Result<()> {
        let (metrics, began) = (self.session.metrics, Instant::now());
        metrics.during(Activity::WaitingForSink, || self.sink()?.write_all())?;
        let written = Instant::now();
        self.note_gaps()?;
        if !self.sink()?.is_behind && !self.may_lack_rewrite() {
            self.commit_anyway()?;
        }
        let pause = (written - began) * WRITE_SPACING + written.elapsed() * COMMIT_SPACING;
        self.commit_at = Instant::now() + pause.min(LONGEST_COMMIT_PAUSE);
        Ok(())
    }

    /// Commits, with the tables that are due noted as such.
    fn commit_anyway(&mut self) -> Result<()> {
        self.note_gaps()?;
        let reached = self.delivery.position().lsn;
        let ahead = &mut self.sink()?.ahead;
        ahead.retain(|ahead| ahead.until > reached);
        self.delivery.position().copy.ahead = ahead.clone();
        self.delivery.commit()
    }
}
