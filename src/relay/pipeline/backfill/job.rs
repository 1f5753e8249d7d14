//! Serves one request: finds its tables, sends each between its markers, and gets over the errors that may pass.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use tracing::info;
use wal2cdc_core::backfill::Status;
use wal2cdc_core::model::TableName;
use wal2cdc_core::transform::Delivery;

use super::control::Request;
use super::desk::Desk;
use super::flow::{Flow, Halt, Step, may_pass};
use super::marker::{Markers, new_id};
use super::oids::Oids;
use super::state::Progress;
use super::survey::{self, TableListing};
use super::table::{Copy, Turn};
use super::targets::{self, Load};
use super::watermark::Sessions;
use super::{catalog, condition};
use crate::error::{Error, LOCK_NOT_AVAILABLE, Result};
use crate::source::tables::keys::Key;
use crate::source::tables::{CapturedTable, is_overtaken};

/// How often in a row a step may fail, other than for a lock, and how often a table may start over.
const MAX_FAILURES: u32 = 8;
const MAX_RESTARTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LOCK_PAUSE: Duration = Duration::from_secs(1);
/// A query that has held up the stream until its timeout is not tried again.
const QUERY_CANCELED: &str = "57014";

pub struct Job<'j, 'a, 'd> {
    flow: &'j mut Flow<'a, 'd>,
    desk: &'a Desk,
    request: &'j Request,
    /// `None` for all tables.
    named: Option<BTreeSet<u32>>,
    listing: Rc<TableListing>,
    /// What is still to be sent. The next is last.
    loads: Vec<Load>,
    /// How many of its first members are known to be sent.
    passed: usize,
    /// How many loads there were, and about how many rows.
    size: (usize, u64),
    progress: Progress,
    markers: Option<Markers>,
    /// Dropped after an error.
    sessions: Option<Sessions>,
    failures: u32,
}

impl<'j, 'a, 'd> Job<'j, 'a, 'd> {
    pub fn new(flow: &'j mut Flow<'a, 'd>, request: &'j Request, due: &[u32]) -> Step<Self> {
        Ok(Self {
            desk: &flow.backfills.desk,
            markers: Markers::new(&flow.config.source)?,
            flow,
            request,
            named: (!due.is_empty()).then(|| due.iter().copied().collect()),
            listing: Rc::default(),
            loads: Vec::new(),
            passed: 0,
            size: (0, 0),
            progress: Progress::default(),
            sessions: None,
            failures: 0,
        })
    }

    /// Gives the number of rows, once the sink has them.
    pub fn run(mut self) -> Step<u64> {
        self.desk.set_progress(&self.request.id, Some("listing the tables".into()));
        self.listing = self.persist(|job| job.flow.list_tables())?;
        if self.flow.request.is_none() && !self.persist(Self::choose_unasked)? {
            return Ok(0);
        }
        self.plan()?;
        if let Some(condition) = &self.request.condition {
            for load in self.loads.clone() {
                self.persist(|job| Ok(condition::check(job.sessions()?, &load.name, condition)?))?;
            }
        }
        info!(tables = self.loads.len(), is_asked_for = self.flow.request.is_some(), "a backfill begins");
        while !self.loads.is_empty() {
            self.send_load()?;
        }
        // The last commit must come between two transactions.
        self.persist(|job| job.with_sessions(Sessions::place_marker))?;
        let id = self.flow.request.clone();
        self.flow.state().finish(id, &self.progress);
        self.flow.delivery.position().skips.forget_rows();
        self.flow.commit()?;
        info!(rows = self.progress.rows, "the backfill is finished");
        Ok(self.progress.rows)
    }

    /// Keeps the due tables that have rows, and whose consumers can tell a row that comes twice. False if none is left.
    fn choose_unasked(&mut self) -> Step<bool> {
        let (listing, due, mut chosen) =
            (self.listing.clone(), self.named.clone().unwrap_or_default(), BTreeSet::new());
        for table in listing.captured.iter().filter(|table| due.contains(&table.oid)) {
            let sessions = self.sessions()?;
            sessions.begin()?;
            let has_rows = survey::has_pages(&mut sessions.reading, table.oid)?;
            let has_key = Key::find(&mut sessions.reading, table)?.is_some();
            sessions.end()?;
            if !has_rows {
                self.flow.note_loaded(table);
            } else if has_key && table.delivery == Delivery::Rows {
                chosen.insert(table.oid);
            }
        }
        Ok(!self.named.insert(chosen).is_empty())
    }

    /// Finds the loads, and the progress of an earlier run.
    fn plan(&mut self) -> Result<()> {
        let (request, listing) = (self.request, self.listing.clone());
        let note = |note| self.desk.add_note(&request.id, note);
        if !request.tables.is_empty() {
            self.named = Some(targets::resolve(&listing, &request.tables)?);
        }
        self.loads = targets::loads(&listing, self.named.as_ref());
        if self.named.is_none() {
            for outbox in listing.captured.iter().filter(|table| table.delivery == Delivery::Outbox) {
                note(format!(
                    "The outbox table {} is sent only when it is named.",
                    outbox.event_name.quoted()
                ));
            }
        }
        if self.loads.is_empty() {
            return Err(Error::fatal("the relay captures no table to send")
                .hint("Look at the filters in CONFIG.json."));
        }
        let rows =
            |table: &CapturedTable| listing.relations.get(&table.oid).map_or(0, |relation| relation.rows);
        self.size = (self.loads.len(), self.loads.iter().flat_map(|load| &load.members).map(rows).sum());

        // A condition may hold a hidden value, so nothing of it is stored.
        let subject = match (&request.condition, &self.named) {
            (Some(_), _) => request.id.clone(),
            _ if self.flow.serves_signal() => request.id.clone(),
            (None, Some(named)) => {
                format!("{} {:08x}", named.len(), crc32fast::hash(format!("{named:?}").as_bytes()))
            }
            (None, None) => "all".into(),
        };
        let settings = self.flow.config.checksum;
        self.progress = self.flow.state().resume(subject, settings);
        let members = self.loads.iter().flat_map(|load| &load.members);
        let version = |table: &CapturedTable| Some(table.version(listing.relations.get(&table.oid)?.file));
        let is_stale = |table: &&CapturedTable| {
            self.progress.sent.get(table.oid).is_some_and(|sent| Some(sent) != version(table))
        };
        let stale: Vec<_> = members.filter(is_stale).collect();
        for table in &stale {
            self.progress.forget(table.oid);
        }
        match stale[..] {
            [] => {}
            [only] => note(starts_over(&only.name)),
            _ => note(format!("{} tables have changed, and start over.", stale.len())),
        }
        let Progress { rows, sent, begun, .. } = &self.progress;
        if *rows > 0 {
            note(format!("Going on with an interrupted backfill, which has sent {rows} rows."));
        }
        let is_begun = |load: &Load| begun.as_ref().is_some_and(|(name, _)| *name == load.name.quoted());
        self.loads
            .retain(|load| is_begun(load) || load.members.iter().any(|member| !sent.contains(member.oid)));
        self.loads.sort_by_key(|load| !is_begun(load));
        self.loads.reverse();
        if !self.loads.last().is_some_and(is_begun) {
            self.progress.reopen();
        }
        Ok(())
    }

    /// Lists the tables again, and fails if one that is still to be sent has gone.
    ///
    /// True if rows of the next load have been sent that are stale now.
    fn follow_catalog(&mut self) -> Step<bool> {
        let listing = self.flow.list_tables()?;
        let loads = targets::loads(&listing, self.named.as_ref());
        let mut loads: HashMap<_, _> = loads.into_iter().map(|load| (load.name.quoted(), load)).collect();
        let follow =
            |earlier: &Load| targets::follow(&listing, earlier, loads.remove(&earlier.name.quoted()));
        let loads: Vec<_> = self.loads.iter().map(follow).collect::<Result<_>>()?;
        let mut forgotten = 0;
        // The next load is last.
        for (now, earlier) in loads.iter().zip(&self.loads) {
            forgotten = now.changed_since(earlier).filter(|member| self.progress.forget(member.oid)).count();
        }
        (self.loads, self.listing, self.passed) = (loads, listing, 0);
        Ok(forgotten > 0)
    }

    /// Whether the next load may have members that have not been listed. After the last, all tables are looked at.
    fn may_have_grown(&mut self) -> Step<bool> {
        let listing = self.listing.clone();
        match self.load().root(&listing) {
            _ if self.loads.len() == 1 => Ok(true),
            Some(root) => Ok(catalog::has_grown(&mut self.sessions()?.reading, &listing.relations, root)?),
            None => Ok(false),
        }
    }

    fn load(&self) -> &Load {
        self.loads.last().expect("a load is under way")
    }

    fn unsent_member(&mut self) -> Option<CapturedTable> {
        let (members, Progress { sent, cursor, .. }) = (&self.loads.last()?.members, &self.progress);
        self.passed += members[self.passed..].iter().take_while(|member| sent.contains(member.oid)).count();
        let unsent = &members[self.passed..];
        let begun =
            cursor.as_ref().and_then(|cursor| unsent.iter().find(|member| member.oid == cursor.table));
        begun.or(unsent.first()).cloned()
    }

    /// Sends the next load, with the partitions that it gets meanwhile.
    fn send_load(&mut self) -> Step<()> {
        let mut restarts = 0;
        loop {
            if self.progress.begun.is_none() {
                (self.progress.begun, self.passed) = (Some((self.load().name.quoted(), new_id()?)), 0);
                if self.markers.is_some() {
                    // The END vouches for rows that were sent after this BEGIN.
                    for member in self.load().members.clone() {
                        self.progress.sent.remove(member.oid);
                    }
                    self.persist(|job| job.mark(Status::Begin))?;
                }
            }
            let name = match self.unsent_member() {
                Some(member) if self.send_table(&member)? => continue,
                Some(member) => member.name,
                None if self.persist(|job| Ok(job.may_have_grown()? && job.follow_catalog()?))? => {
                    self.load().name.clone()
                }
                None if self.unsent_member().is_some() => continue,
                None => break,
            };
            restarts += 1;
            if restarts > MAX_RESTARTS {
                let error = Error::fatal(format!(
                    "the table {} has had to start over {MAX_RESTARTS} times",
                    name.quoted()
                ));
                return Err(error
                    .hint("Run the command again when it is not being truncated or altered.")
                    .into());
            }
            self.desk.add_note(&self.request.id, starts_over(&name));
            if self.markers.is_some() {
                self.progress.reopen();
            }
        }
        self.persist(|job| job.mark(Status::End))?;
        self.loads.pop();
        Ok(())
    }

    /// Notes a load's beginning or end. If markers are wanted, it streams up to the present and sends one.
    fn mark(&mut self, status: Status) -> Step<()> {
        let (load, has_condition) = (self.load().clone(), self.request.condition.is_some());
        if self.markers.is_some() {
            let commit_lsn = self.with_sessions(Sessions::place_marker)?;
            if let (Some(markers), Some((_, id))) = (&mut self.markers, &self.progress.begun) {
                self.flow.send(&markers.encode(status, id, &load, has_condition, commit_lsn)?)?;
            }
        }
        if status == Status::End {
            (self.progress.open, self.progress.begun) = (Oids::default(), None);
            load.members.iter().filter(|_| !has_condition).for_each(|member| self.flow.note_loaded(member));
        }
        self.flow.state().save(&self.progress);
        Ok(())
    }

    /// Sends a table's rows, or as many as come before it changes or leaves its load. False if it must start over.
    fn send_table(&mut self, table: &CapturedTable) -> Step<bool> {
        let (desk, request, (loads, rows)) = (self.desk, self.request, self.size);
        let place =
            format!("sending {} (table {} of {loads})", table.name.quoted(), loads + 1 - self.loads.len());
        let say = |sent: u64, reason: &str| {
            let is_known = sent < rows && request.condition.is_none();
            let of_all = if is_known { format!(" of about {rows}") } else { String::new() };
            let colon = if reason.is_empty() { "" } else { ": " };
            desk.set_progress(
                &request.id,
                Some(format!("{place}, {sent}{of_all} rows so far{colon}{reason}")),
            );
        };
        let mut copy = Copy::new(table, request.condition.as_deref(), &self.progress);
        self.flow.delivered = None;
        loop {
            let mut progress = self.progress.clone();
            say(progress.rows, "");
            let turn = self.with_sessions(|sessions, flow| {
                if flow.delivered.is_none() {
                    sessions.outwait_writers(flow, table.oid, |reason| say(progress.rows, reason))?;
                }
                copy.next_chunk(flow, sessions, &mut progress, &say)
            });
            self.progress = progress;
            match turn {
                Ok(Turn::More) => self.failures = 0,
                Ok(ended) => {
                    (self.failures, self.flow.delivered) = (0, None);
                    return Ok(matches!(ended, Turn::Finished));
                }
                Err(halt) => {
                    let has_changed = matches!(&halt, Halt::Failed(error) if is_overtaken(error));
                    self.wait_out(halt)?;
                    let is_stale = self.persist(|job| {
                        let seen = catalog::fingerprint(&mut job.sessions()?.reading)?;
                        Ok((has_changed || seen != job.listing.fingerprint) && job.follow_catalog()?)
                    })?;
                    let is_spoilt = copy.recover();
                    let is_same =
                        |member: &&CapturedTable| member.oid == table.oid && member.name == table.name;
                    match self.load().members.iter().find(is_same) {
                        None => return Ok(true),
                        Some(_) if is_stale || is_spoilt => return Ok(false),
                        Some(now) if now.fingerprint != table.fingerprint => return Ok(!copy.is_begun()),
                        Some(_) => {}
                    }
                }
            }
        }
    }

    fn sessions(&mut self) -> Result<&mut Sessions> {
        let sessions = self.sessions.take().map_or_else(|| Sessions::open(self.flow), Ok)?;
        Ok(self.sessions.insert(sessions))
    }

    fn with_sessions<T>(
        &mut self,
        work: impl FnOnce(&mut Sessions, &mut Flow<'a, 'd>) -> Step<T>,
    ) -> Step<T> {
        let sessions = self.sessions.take().map_or_else(|| Sessions::open(self.flow), Ok)?;
        work(self.sessions.insert(sessions), self.flow)
    }

    /// Repeats a step until it succeeds, or fails for good.
    fn persist<T>(&mut self, step: impl Fn(&mut Self) -> Step<T>) -> Step<T> {
        let earlier = self.failures;
        loop {
            match step(self) {
                Err(halt) => self.wait_out(halt)?,
                done => {
                    self.failures = earlier;
                    return done;
                }
            }
        }
    }

    /// Streams for a while after an error that may pass. A lock is waited for without end, and never in its queue.
    fn wait_out(&mut self, halt: Halt) -> Step<()> {
        (self.sessions, self.flow.delivered) = (None, None);
        let Halt::Failed(error) = halt else { return Err(halt) };
        let (reason, pause) = if error.has_sqlstate(LOCK_NOT_AVAILABLE) {
            ("waiting for a table that another transaction has locked".into(), LOCK_PAUSE)
        } else if may_pass(&error) && !error.has_sqlstate(QUERY_CANCELED) && self.failures < MAX_FAILURES {
            self.failures += 1;
            (format!("trying again after an error: {}", error.message), RETRY_PAUSE * self.failures.pow(2))
        } else {
            return Err(error.into());
        };
        self.desk.set_progress(&self.request.id, Some(reason));
        self.flow.stream_for(pause)
    }
}

fn starts_over(table: &TableName) -> String {
    format!("The table {} has changed, and starts over.", table.quoted())
}
