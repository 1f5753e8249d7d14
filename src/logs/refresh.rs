//! Bringing a database's logs up to date. The entries and the slot's position commit together.
//!
//! A round writes all logs in one subtransaction, since every other reader of the WAL pays for each one. If a log
//! fails, the round is undone and done again, with that log's changes going to the backlog.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use wal2cdc_core::Result;
use wal2cdc_core::history::{Batch, Batches, Entry};

use super::catalog::{self, Log};
use super::pending::Agenda;
use super::slot::{self, LogPosition};
use super::{identity, launcher, locks, tend};
use crate::api::decoder::{ReadProgress, Request};
use crate::api::{give_way, reading};
use crate::pg::backend;
use crate::pg::deadlocks::watching;
use crate::pg::fmgr::procedure::TransactionControl;
use crate::pg::fmgr::subtransaction::{Failure, attempt};
use crate::pg::fmgr::{role, spi};
use crate::pg::value::{Json, Lsn, Timestamp};
use crate::pg::wal;

/// A round ends with the transaction that passes this many bytes of events.
pub const ROUND_BYTES: u64 = 256 << 20;

pub struct Round<'a> {
    pub max_bytes: u64,
    /// Whether the transaction does nothing but this round.
    pub is_alone: bool,
    /// Whether the logs of dropped tables end, and the slot with the last of them.
    pub ends_logs: bool,
    /// Is asked now and then. Its error ends the round, and nothing is logged.
    pub may_go_on: &'a dyn Fn() -> Result<()>,
}

#[derive(Default)]
pub struct Outcome {
    /// Where it stopped, if that was short of the present.
    pub stopped_at: Option<u64>,
    pub rereading: Duration,
}

/// `CALL wal2cdc.refresh_logs()`, for a caller who has the right to. It takes the lock itself.
pub fn refresh_logs(transactions: Option<&TransactionControl>) -> Result<()> {
    locks::refuse_reentry()?;
    let step = |work: &mut dyn FnMut() -> Result<bool>| {
        transactions.inspect(|transactions| transactions.next());
        watching(|| role::as_superuser(|| locks::lock_logs().and_then(|()| work())))
    };
    // Expiry comes first so that it holds even while the slot is lost.
    let mut is_first = true;
    while step(&mut || tend::tend(std::mem::take(&mut is_first)).map(|tended| tended.has_more))? {}

    let is_alone = transactions.is_some();
    let round = |max_bytes| Round { max_bytes, is_alone, ends_logs: true, may_go_on: &|| Ok(()) }.run();
    // A fixed goal ends the call even if writers outrun it.
    let (goal, max_bytes) = (wal::flush(), if is_alone { ROUND_BYTES } else { u64::MAX });
    while step(&mut || round(max_bytes).map(|outcome| outcome.stopped_at.is_some_and(|lsn| lsn < goal)))? {}
    if is_alone {
        // Only a later read can release the WAL of a committed one.
        step(&mut || round(0).map(|_| false))?;
        step(&mut || identity::prepare_newcomers().map(|_| false))?;
    }
    launcher::clear_failures(backend::database());
    Ok(())
}

/// Logs all that has been committed, before a log ends, is erased from or gets other settings.
pub fn drain() -> Result<()> {
    if catalog::logs()?.values().any(|log| log.retry_at.is_some()) {
        let mut is_first = true;
        while tend::tend(std::mem::take(&mut is_first))?.has_more {}
    }
    if slot::gap().is_none() {
        Round { max_bytes: u64::MAX, is_alone: false, ends_logs: false, may_go_on: &|| Ok(()) }.run()?;
    }
    Ok(())
}

/// [`drain`], unless nothing has been committed since the last round.
pub fn drain_if_behind() -> Result<()> {
    let position = spi::with_latest_snapshot(LogPosition::find).filter(|_| slot::gap().is_none());
    match position.map(|position| position.first_unread_commit(0, wal::flush())).transpose()? {
        Some(Some(_)) => drain(),
        _ => Ok(()),
    }
}

impl Round<'_> {
    pub fn run(&self) -> Result<Outcome> {
        if !catalog::has_logs() {
            return slot::drop_if_unused().map(|()| Outcome::default());
        }
        spi::execute("SELECT wal2cdc._require_log_slot()", &[]);
        catalog::forget_dropped_log_tables();
        // Listed before the read's end is fixed, so that their last changes lie within it.
        let dropped =
            "SELECT source FROM wal2cdc._logs WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = source)";
        let dropped: Vec<u32> = spi::query(dropped, &[], |row| row.value(0));
        let mut erasures = Agenda::list();

        locks::lock_slot()?;
        wal::log_running_transactions();
        let began = Timestamp::now();
        let options = catalog::slot_options(&catalog::logs()?);
        let request = Request {
            options,
            max_bytes: self.max_bytes,
            parses_entries: true,
            ..reading::claim(&slot::name())
        };
        let progress = self.write(&request, &mut erasures);
        locks::SLOT.release();
        let progress = progress?;

        reading::advance(&request.slot, progress.reached);
        catalog::distrust_unlogged_log_tables();
        let stopped_at = Some(progress.reached).filter(|&reached| reached < request.end);
        erasures.finish(stopped_at.is_none())?;
        if self.is_alone && progress.events == 0 {
            LogPosition::mark_round_as_empty();
        }
        if stopped_at.is_none() {
            catalog::record_refresh(began);
            end_logs_of(if self.ends_logs { dropped } else { Vec::new() })?;
        }
        Ok(Outcome { stopped_at, rereading: progress.rereading })
    }

    /// Each failed attempt marks one more log as broken, so this ends.
    fn write(&self, request: &Request, erasures: &mut Agenda) -> Result<ReadProgress> {
        let is_updated = catalog::is_updated();
        loop {
            let mut writer = EntryWriter {
                logs: catalog::logs()?,
                erasures,
                is_updated,
                appending: None,
                has_waited: false,
            };
            let read = || {
                let mut batches = Batches::default();
                let progress = reading::read(request, |batch| {
                    (self.may_go_on)()?;
                    writer.store(batches.receive(batch)?)
                })?;
                writer.store(batches.take_all()).map(|()| progress)
            };
            let failure = match attempt(read) {
                Ok(progress) => return Ok(progress),
                Err(failure) => failure,
            };
            let Some((source, began)) = writer.appending else {
                return match failure {
                    Failure::Returned(error) => Err(error),
                    Failure::Raised(error) => error.raise(),
                };
            };
            catalog::record_fault(&catalog::logs()?[&source], failure.message(), began.elapsed());
        }
    }
}

/// Ends the logs of tables that were dropped, unless changes still wait in their backlog, or another table has taken
/// the name that they gave up: `check()` reports that.
fn end_logs_of(dropped: Vec<u32>) -> Result<()> {
    if dropped.is_empty() {
        return Ok(());
    }
    let delete = "DELETE FROM wal2cdc._logs l
                  WHERE source = ANY ($1) AND NOT EXISTS (SELECT FROM wal2cdc._log_backlog WHERE source = l.source)";
    let unless_replaced = " AND source NOT IN (SELECT source FROM wal2cdc._replaced_logs)";
    if spi::execute([delete, if catalog::is_updated() { unless_replaced } else { "" }].concat(), &[&dropped])
        > 0
    {
        identity::sync_trigger();
        slot::drop_if_unused()?;
    }
    Ok(())
}

struct EntryWriter<'a> {
    /// By the tables that they had when the read began.
    logs: BTreeMap<u32, Log>,
    erasures: &'a mut Agenda,
    is_updated: bool,
    /// The log that is to blame for an error now, and since when.
    appending: Option<(u32, Instant)>,
    /// A round waits for one locked log table at most.
    has_waited: bool,
}

impl EntryWriter<'_> {
    fn store(&mut self, batches: Vec<Batch>) -> Result<()> {
        batches.iter().try_for_each(|batch| match batch.table {
            Some(source) => self.append_or_park(source, batch),
            None => self.record_changes(batch),
        })
    }

    fn append_or_park(&mut self, source: u32, batch: &Batch) -> Result<()> {
        let Some(log) = self.logs.get_mut(&source) else { return Ok(()) };
        self.erasures.note(log.table, batch)?;
        if log.retry_at.is_none() && !log.lock().try_acquire() {
            let may_wait = !std::mem::replace(&mut self.has_waited, true);
            if !may_wait || give_way::queue_for(log.lock(), give_way::patience())?.is_err() {
                log.retry_at =
                    Some(catalog::record_fault(log, "another transaction has locked it", Duration::ZERO));
            }
        }
        if log.retry_at.is_some() {
            let events: Vec<_> = batch.records().map(Json).collect();
            let park = "INSERT INTO wal2cdc._log_backlog (source, start_lsn, events) VALUES ($1, $2, $3)";
            spi::execute(park, &[&log.source, &Lsn(log.start_lsn), &events]);
            return Ok(());
        }
        self.appending = Some((source, Instant::now()));
        log.append(batch, log.start_lsn)?;
        self.appending = None;
        Ok(())
    }

    fn record_changes(&mut self, batch: &Batch) -> Result<()> {
        for record in batch.records() {
            let entry = Entry::parse(record)?;
            if let Some(log) = entry.relation.and_then(|source| self.logs.get_mut(&source))
                && entry.lsn >= log.start_lsn
            {
                log.record_change(&entry, self.is_updated);
            }
        }
        Ok(())
    }
}
