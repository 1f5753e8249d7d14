//! Serves the commands `backfill` and `verify`, each with the next sync.

use std::time::{Duration, Instant};

use super::Driver;
use crate::error::{Error, Result};
use crate::pipeline::backfill::control::{Request, RequestOutcome, Task};
use crate::pipeline::backfill::{find_tables, may_pass};
use crate::postgres::{Connection, Mode};
use crate::sink::postgres::Cut;

/// The longest that snapshots are kept for a command, which needs only a moment to import them.
const LENDING_TIME: Duration = Duration::from_secs(60);
/// How long `verify` waits for the publications to come in step, and the pause between two tries.
const PUBLISHING_TIME: Duration = Duration::from_secs(30);
const PUBLISHING_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Served {
    request: Option<Request>,
    taken_at: Option<Instant>,
    /// The rows that have been written or deleted since it came.
    pub rows: u64,
    /// The transactions whose snapshots a request has got.
    lent: Vec<(String, Instant, [Connection; 2])>,
}

impl Served {
    pub fn wants_sync(&self) -> bool {
        self.request.is_some()
    }

    pub fn id(&self) -> &str {
        self.request.as_ref().map_or("", |request| &request.id)
    }
}

impl Driver<'_, '_> {
    /// Forgets the requests whose commands have gone, and takes the next.
    pub(super) fn tend_requests(&mut self) -> Result<()> {
        let desk = &self.session.backfills.desk;
        // A copy loads each table unasked, so none is left to report.
        desk.settle_fingerprint(|_| false);
        desk.set_unloaded(Some(Vec::new()));
        self.served.lent.retain(|(id, since, _)| desk.is_wanted(id) && since.elapsed() < LENDING_TIME);
        self.served.request.take_if(|request| !desk.is_wanted(&request.id));
        let Some(request) = desk.next_request().filter(|_| self.served.request.is_none()) else {
            return Ok(());
        };
        let tables = match &request.task {
            Task::Snapshots => Some(Vec::new()),
            Task::Repair(tables) => Some(tables.clone()),
            Task::Backfill if request.tables.is_empty() => None,
            Task::Backfill => match self.find(&request.tables) {
                Err(error) if may_pass(&error) => return Ok(()),
                Err(Error { message, hint, .. }) => {
                    desk.set_outcome(&request.id, RequestOutcome::Failed { message, hint });
                    return Ok(());
                }
                Ok(found) => Some(found),
            },
        };
        if request.condition.is_some() {
            desk.add_note(&request.id, "A copy gets every row that differs, whatever --where says.".into());
        }
        self.sink()?.make_due_where(
            |table| tables.as_ref().is_none_or(|tables| tables.contains(&table)),
            "a command asks for it",
        );
        (self.served.request, self.served.taken_at, self.served.rows) =
            (Some(request), Some(Instant::now()), 0);
        self.schedule.allow_sync(Instant::now());
        Ok(())
    }

    fn find(&self, names: &[String]) -> Result<Vec<u32>> {
        let connection = &mut Connection::open(&self.session.config.source.database, Mode::Sql)?;
        connection.begin("ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        connection.execute("SET LOCAL lock_timeout = '100ms'")?;
        let captured = self.reader.tables(connection)?;
        find_tables(connection, captured, names)
    }

    /// Says whether the sync whose snapshot has just been taken can answer the request, or else plans another.
    ///
    /// A table that is being published lacks changes until its gap is noted, which `verify` would take for damage.
    pub(super) fn may_answer(&mut self) -> bool {
        let is_verify = self.served.request.as_ref().is_some_and(|request| request.task == Task::Snapshots);
        let may_wait = self.served.taken_at.is_some_and(|at| at.elapsed() < PUBLISHING_TIME);
        if !(self.facts.is_pgoutput && is_verify && may_wait)
            || self.session.config.source.has_all_late_tables().unwrap_or(false)
        {
            return true;
        }
        let progress = "waiting for a table to be published".into();
        self.session.backfills.desk.set_progress(self.served.id(), Some(progress));
        self.schedule.postpone_sync(Instant::now() + PUBLISHING_PAUSE);
        false
    }

    /// Answers the request after a sync has been committed. `source` has the cut's snapshot.
    ///
    /// Unless the cut `is_exact`, the stream shows whether the snapshot sees a transaction that the copy lacked.
    pub(super) fn answer(&mut self, mut source: Connection, cut: &Cut, is_exact: bool) -> Result<()> {
        let Some(request) = self.served.request.clone() else { return Ok(()) };
        let mut outcome = RequestOutcome::Sent { rows: self.served.rows };
        if request.task == Task::Snapshots {
            let mut copy =
                self.delivery.copy().ok_or_else(|| Error::fatal("the sink keeps no copy"))?.connect()?;
            copy.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            outcome = RequestOutcome::Snapshots {
                source: super::cut::export(&mut source)?,
                copy: copy.query_one("SELECT pg_export_snapshot()")?.get(0)?,
            };
            if !is_exact && !self.stream_while(cut.until, |xid| !cut.visibility.sees(xid))? {
                return Ok(());
            }
            self.served.lent.push((request.id.clone(), Instant::now(), [source, copy]));
        }
        self.session.backfills.desk.set_outcome(&request.id, outcome);
        self.served.request = None;
        Ok(())
    }
}
