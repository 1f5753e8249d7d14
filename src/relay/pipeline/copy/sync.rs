//! Runs a sync at a cut, and tries again after what may pass.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use tracing::subscriber::NoSubscriber;
use tracing::{info, warn};

use super::Driver;
use super::cut;
use super::failures::{Failures, Families};
use super::options::OptionsVersion;
use crate::config::Config;
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::lsn::Lsn;
use crate::metrics::Activity;
use crate::pipeline::backfill::may_pass;
use crate::pipeline::load::LoadState;
use crate::pipeline::session::Session;
use crate::postgres::{Commits, Connection};
use crate::sink::Sink;
use crate::sink::postgres::{Cut, Extent, Open, PostgresSink, Reading, StreamFacts};
use crate::source::tables::{CapturedTable, TableReader};
use crate::source::{Source, SourceConfig};
use crate::stop::StopHandle;

/// How often the first load commits the tables that are finished, and how often progress is logged.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Makes or takes the tables as they are today, without their rows.
fn make_tables(
    sink: &mut Open,
    config: &SourceConfig,
    reader: &dyn TableReader,
    stream: StreamFacts,
    stop: &StopHandle,
    loads: bool,
) -> Result<()> {
    let connection = &mut cut::begin(config, stop)?;
    let (place, captured) =
        ((Commits::ask(connection)?.visibility, Lsn::default()), reader.tables(connection)?);
    let cut = sink.describe(connection, captured, place, stream)?;
    for table in sink.follow(&cut, connection, stop)? {
        if !(loads && cut.members[&table].iter().all(|member| member.is_in_snapshot)) {
            sink.sync_table(
                &cut,
                table,
                Extent::NoRows,
                &mut Reading { connection, reader, progress: &drop },
                stop,
            )?;
        }
    }
    Ok(())
}

/// Tries what a start would do to the copy's tables, and rolls it back. With a relay running it only connects.
pub fn rehearse(config: &Config, source: &dyn Source, sink: &mut PostgresSink, is_alone: bool) -> Result<()> {
    let mut rehearse = || {
        sink.open()?;
        source.check_snapshot()?;
        let (Some(reader), true) = (source.table_reader(), is_alone) else { return Ok(()) };
        sink.begin(&config.source.id(source.server()))?;
        let sink = sink.session()?;
        // A copy that has begun follows its source only at the right place in the stream.
        if sink.has_tables() {
            return Ok(());
        }
        sink.is_rehearsal = true;
        let stream = StreamFacts::new(&config.source, source.is_pgoutput())?;
        let make = || make_tables(sink, &config.source, &*reader, stream, &StopHandle::default(), false);
        match tracing::subscriber::with_default(NoSubscriber::new(), make) {
            Err(error) if may_pass(&error) => Ok(()),
            made => made,
        }
    };
    let rehearsed = rehearse();
    sink.close();
    rehearsed
}

impl Driver<'_, '_> {
    /// Makes the tables that the first load leaves out, before the stream brings their changes.
    pub(super) fn make_empty_tables(&mut self) -> Result<()> {
        let Session { config, stop, .. } = *self.session;
        let (reader, stream, loads) = (self.reader.clone(), self.facts.clone(), self.is_loading());
        match make_tables(self.sink()?, &config.source, &*reader, stream, stop, loads) {
            Err(error) if may_pass(&error) => Err(Error { transient: true, ..error }),
            made => made.and_then(|()| self.commit_anyway()),
        }
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        let mut digest = None;
        let locked = self.failures.to_lock();
        // The source's migrations must not queue behind a user of the copy.
        self.sink()?.give_way(!locked.is_empty())?;
        let mut error = match self.try_sync(&locked, &mut digest)? {
            Ok(()) => return Ok(()),
            Err(error) => error,
        };
        if self.session.stop.is_requested() || self.sink().is_err() {
            return Err(error);
        }
        self.sink()?.give_way(false)?;
        // A migration after the snapshot can cause almost any error.
        let mut is_overtaken = || Ok::<_, Error>(Some(self.look_at_source()?.digest) != digest);
        let is_passing = may_pass(&error) || (is_overtaken()? && self.failures.may_be_overtaken());
        if !is_passing {
            // The tables that are loaded need not be loaded again.
            return if self.is_loading() { self.commit_anyway().and(Err(error)) } else { Err(error) };
        }
        let pause = self.failures.add();
        if error.has_sqlstate(LOCK_NOT_AVAILABLE)
            && let Some(tables) = self.sink()?.source.read(cut::locked_tables)?
        {
            error.message = format!("another session has locked the source's table {tables}");
        }
        if self.failures.wants_rollback() && !self.is_loading() && self.sink()?.blocks_readers()? {
            return Err(Error { transient: true, ..error });
        }
        if self.failures.is_stuck() {
            warn!(
                hint = error.hint,
                retry_in_ms = pause.as_millis() as u64,
                "the copy waits: {}",
                error.message
            );
            self.session.metrics.note_holdup(&error);
            self.session
                .backfills
                .desk
                .set_progress(self.served.id(), Some(format!("waiting: {}", error.message)));
        }
        self.schedule.postpone_sync(Instant::now() + pause);
        if self.is_loading() { self.commit_anyway() } else { Ok(()) }
    }

    fn unlock(&mut self, source: &mut Connection) -> Result<()> {
        cut::unlock(source).and_then(|()| self.sink()?.give_way(false))
    }

    /// The outer error is the stream's or a commit's, and ends the session. `digest` is set to the catalog's at the cut.
    fn try_sync(&mut self, locked: &Families, digest: &mut Option<String>) -> Result<Result<()>> {
        self.gaps.clear();
        let (mut connection, cut, options) = match self.describe(locked, digest) {
            Ok(described) => described,
            Err(error) => return Ok(Err(error)),
        };
        let may_answer = self.may_answer();
        let is_exact = self.stream_while(cut.until, |xid| cut.visibility.sees(xid))?;
        self.note_gaps()?;
        if self.delivery.position().copy.options.is_some_and(|synced| options.skips_some_since(synced)) {
            self.sink()?.make_due_where(|_| true, "the feed's options have changed more than once");
        }
        let (started, &Session { metrics, stop, .. }) = (Instant::now(), self.session);
        let mut tables = match self.sink()?.follow(&cut, &mut connection, stop) {
            Ok(tables) => tables,
            Err(error) => return Ok(Err(error)),
        };
        self.delivery.position().copy.options = Some(options);
        // The tables that are locked go first, so that their locks are soon given up.
        tables.sort_by_key(|table| !locked.contains_key(table));
        let mut committed_at = started;
        for (done, &table) in tables.iter().enumerate() {
            metrics.enter(Activity::Syncing);
            let place = format!("{} (table {} of {})", cut.name(table), done + 1, tables.len());
            let unlocked = if locked.contains_key(&table) { Ok(()) } else { self.unlock(&mut connection) };
            if let Err(error) = unlocked.and_then(|()| self.sync_table(&mut connection, &cut, table, &place))
            {
                self.failures.note_table(table, cut.members[&table].iter().map(|it| it.oid).collect());
                return Ok(Err(error));
            }
            self.keep_gap_due(table)?;
            if self.is_loading() && committed_at.elapsed() >= COMMIT_INTERVAL {
                self.commit_anyway()?;
                committed_at = Instant::now();
            }
        }
        self.unlock(&mut connection)?;
        (self.failures, self.has_shown_part) = (Failures::default(), false);
        self.schedule.note_sync();
        if !self.is_loading() && !self.served.wants_sync() {
            self.schedule.rest(started.elapsed(), Instant::now());
        }
        let sink = self.sink()?;
        (sink.is_behind, sink.is_migrated) = (sink.has_due(), false);
        let position = self.delivery.position();
        position.copy.catalog = digest.clone().unwrap_or_default();
        if std::mem::take(&mut position.snapshot_pending) {
            info!(rows = position.load.rows, "snapshot finished");
            (position.load, position.copy.is_load_begun) = (LoadState::default(), false);
        }
        self.commit_anyway()?;
        if may_answer { self.answer(connection, &cut, is_exact).map(Ok) } else { Ok(Ok(())) }
    }

    fn describe(
        &mut self,
        locked: &Families,
        digest: &mut Option<String>,
    ) -> Result<(Connection, Cut, OptionsVersion)> {
        let (mut connection, visibility) = self.take_snapshot(locked)?;
        *digest = Some(cut::digest(&mut connection, &*self.reader)?);
        // A missing privilege should not show only after hours of loading.
        if self.is_loading() && self.failures.is_empty() {
            connection.execute("SAVEPOINT listing")?;
            self.reader.check_snapshot_tables(&mut connection)?;
            connection.execute("ROLLBACK TO listing; RELEASE listing")?;
        }
        let (captured, until, stream) =
            (self.reader.tables(&mut connection)?, self.write_watermark()?, self.facts.clone());
        let options = self.listed_options(&mut connection)?;
        let captured = self.keep_published(captured)?;
        let cut = self.sink()?.describe(&mut connection, captured, (visibility, until), stream)?;
        Ok((connection, cut, options))
    }

    /// Gives the options under which the tables have just been listed. They must be the snapshot's: the plugin takes the
    /// latest, but the stream takes them up only at their place.
    fn listed_options(&mut self, snapshot: &mut Connection) -> Result<OptionsVersion> {
        let reader = self.reader.clone();
        let feed = reader.feed_version(snapshot)?;
        if self.sink()?.source.read(|source| reader.feed_version(source))? != feed {
            return Err(Error::transient(
                "the feed's options were changed while its tables were being listed",
            ));
        }
        Ok(OptionsVersion { file: self.session.config.source.plugin.checksum(), feed })
    }

    /// Leaves out the new tables that pgoutput sends nothing of yet, since they would fall behind the others.
    ///
    /// One that replaces a table of the copy cannot be left out. The sync waits for it, for as long as that is likely to help.
    fn keep_published(&mut self, mut captured: Vec<CapturedTable>) -> Result<Vec<CapturedTable>> {
        if !self.facts.is_pgoutput {
            return Ok(captured);
        }
        let (may_wait, sink) = (self.failures.may_await_publication(), self.sink()?);
        let published: HashSet<_> =
            captured.iter().filter(|it| !it.coverage.is_empty()).map(|it| it.event_name.clone()).collect();
        let is_waiting =
            |table: &CapturedTable| !published.contains(&table.event_name) && !sink.follows(table);
        captured.retain(|table| !is_waiting(table) || sink.has_predecessor(table));
        match captured.iter().find(|table| may_wait && is_waiting(table)) {
            Some(table) => Err(Error::transient(format!("table {} is not published yet", table.event_name))),
            None => Ok(captured),
        }
    }

    fn sync_table(&mut self, connection: &mut Connection, cut: &Cut, table: u32, place: &str) -> Result<()> {
        let (&Session { metrics, stop, backfills, .. }, reader) = (self.session, self.reader.clone());
        let (request, logged_at) = (self.served.id().to_owned(), Cell::new(Instant::now()));
        let progress = |words: String| {
            if logged_at.get().elapsed() >= LOG_INTERVAL {
                logged_at.set(Instant::now());
                info!("syncing {place}: {words}");
            }
            backfills.desk.set_progress(&request, Some(format!("syncing {place}: {words}")));
        };
        progress("starting".into());
        let synced = self.sink()?.sync_table(
            cut,
            table,
            Extent::Rows,
            &mut Reading { connection, reader: &*reader, progress: &progress },
            stop,
        );
        backfills.desk.set_progress(&request, None);
        let rows = synced?;
        self.served.rows += rows;
        if self.is_loading() {
            self.delivery.position().load.rows += rows;
            metrics.snapshot_rows.inc_by(rows);
        } else {
            metrics.backfill_rows.inc_by(rows);
        }
        Ok(())
    }
}
