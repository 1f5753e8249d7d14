//! Surveys the tables in the background when the catalog has changed, and reports those that were never loaded.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, bounded};
use tracing::{info, warn};

use super::catalog::{self, Relations};
use super::inventory::{Inventory, Standing};
use super::survey::{Surveyor, TableListing};
use super::{BackfillState, Backfills};
use crate::config::{Config, shell_word};
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::stop::StopHandle;

/// A feed's stored options can change with no trace in the catalog.
const SURVEY_INTERVAL: Duration = Duration::from_secs(300);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const TABLES_IN_A_NOTICE: usize = 100;

type Outcome = Result<(TableListing, BTreeMap<u32, Standing>)>;

/// One session's surveys.
pub struct Watch<'a> {
    backfills: &'a Backfills,
    config: &'a Config,
    surveyor: Surveyor,
    /// The survey under way, and the inventory that it began from.
    running: Option<(Receiver<Outcome>, Inventory)>,
    next_at: Instant,
    /// The last survey's result.
    latest: Option<Result<Rc<TableListing>>>,
    /// The tables that the log has named.
    reported: BTreeSet<u32>,
}

impl<'a> Watch<'a> {
    pub fn new(backfills: &'a Backfills, config: &'a Config, surveyor: Surveyor) -> Self {
        let (next_at, reported) = (Instant::now(), BTreeSet::new());
        Self { backfills, config, surveyor, running: None, next_at, latest: None, reported }
    }

    /// Starts a survey, in place of any that is under way.
    pub fn start(&mut self, state: &BackfillState) {
        let ((sender, outcome), surveyor, basis) =
            (bounded(1), self.surveyor.clone(), state.inventory.clone());
        self.running = Some((outcome, basis.clone()));
        thread::spawn(move || sender.send(surveyor.survey(&basis)));
    }

    /// Gives the last survey's result, unless another is under way.
    pub fn result(&self) -> Option<Result<Rc<TableListing>>> {
        self.latest.clone().filter(|_| self.running.is_none())
    }

    /// Takes a survey's result if one has come, and starts the next one if it is due.
    pub fn tend(&mut self, state: &mut BackfillState) {
        self.collect(state, Duration::ZERO);
        if self.running.is_some() {
            return;
        }
        let listed = self.latest.as_ref().and_then(|latest| latest.as_ref().ok());
        let is_news = |seen: &str| listed.is_some_and(|listing| listing.fingerprint != seen);
        if self.backfills.desk.settle_fingerprint(is_news) || Instant::now() >= self.next_at {
            self.start(state);
        }
    }

    /// Waits for the survey under way, and takes its result. True if it has succeeded.
    pub fn collect(&mut self, state: &mut BackfillState, patience: Duration) -> bool {
        let Some((outcome, basis)) = &self.running else { return false };
        let outcome = match outcome.recv_timeout(patience) {
            Err(wait) if wait.is_timeout() => return false,
            received => {
                received.unwrap_or_else(|_| Err(Error::fatal("the thread that lists the tables failed")))
            }
        };
        let listing = outcome.map(|(listing, standings)| {
            let has_left = |oid: &u32| standings.get(oid).is_some_and(|standing| !standing.is_captured());
            basis
                .select(Standing::is_captured)
                .into_iter()
                .filter(has_left)
                .for_each(|oid| state.forget(oid));
            state.inventory.merge(basis, standings);
            state.inventory.unsurveyed = Some(self.config.source.plugin.checksum());
            Rc::new(listing)
        });
        let lasting = listing.as_ref().err().filter(|error| !super::flow::may_pass(error));
        if let Some(error) = lasting.filter(|_| !matches!(self.latest, Some(Err(_)))) {
            info!(hint = error.hint, "tables that were never loaded will go unnoticed: {}", error.message);
        }
        let pause = if listing.is_err() && lasting.is_none() { RETRY_INTERVAL } else { SURVEY_INTERVAL };
        (self.running, self.next_at, self.latest) = (None, Instant::now() + pause, Some(listing));
        self.report(&state.inventory);
        matches!(self.latest, Some(Ok(_)))
    }

    /// Shows the tables that were never loaded in the gauge and to `status`, and logs those that are new.
    pub fn report(&mut self, inventory: &Inventory) {
        let Some(Ok(listing)) = &self.latest else { return };
        let unloaded = inventory.select(Standing::needs_notice);
        let names = names_of(&listing.relations, inventory, &unloaded);
        self.backfills.metrics.unloaded_tables.set(names.len() as i64);
        self.backfills.desk.set_unloaded(Some(names));

        let new: Vec<_> = unloaded.iter().copied().filter(|oid| !self.reported.contains(oid)).collect();
        for names in names_of(&listing.relations, inventory, &new).chunks(TABLES_IN_A_NOTICE) {
            warn!(
                hint = format!("To send the rows, run: {}", command_for(self.config, names)),
                "never loaded: the sink gets the changes of {}, but lacks the earlier rows",
                names.join(", ")
            );
        }
        self.reported = unloaded.into_iter().collect();
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.backfills.desk.set_unloaded(None);
    }
}

/// Gives the command that backfills some tables.
pub fn command_for(config: &Config, names: &[String]) -> String {
    let names: Vec<_> = names.iter().map(|name| shell_word(name)).collect();
    format!("wal2cdc-relay backfill {} {}", config.file, names.join(" "))
}

/// Names the tables that a stored state holds to be never loaded.
pub fn unloaded_names(
    config: &Config,
    connection: &mut Connection,
    state: &BackfillState,
) -> Result<Vec<String>> {
    let mut inventory = state.inventory.clone();
    if inventory.given_up_after.is_some()
        && let Some(reader) = config.source.connect(&StopHandle::default())?.table_reader()
    {
        let (_, standings) = Surveyor { source: config.source.clone(), reader }.survey(&inventory)?;
        inventory.merge(&state.inventory, standings);
    }
    Ok(names_of(&catalog::relations(connection)?, &inventory, &inventory.select(Standing::needs_notice)))
}

/// Names tables as SQL does. A partitioned table stands for its partitions if all the captured ones are meant.
fn names_of(relations: &Relations, inventory: &Inventory, tables: &[u32]) -> Vec<String> {
    if tables.is_empty() {
        return Vec::new();
    }
    let root = |oid: u32| {
        let root = catalog::lineage(relations, oid).last();
        root.filter(|root| relations.get(root).is_some_and(|root| root.is_partitioned)).unwrap_or(oid)
    };
    let mut others = HashMap::<u32, isize>::new();
    inventory
        .select(Standing::is_captured)
        .into_iter()
        .for_each(|oid| *others.entry(root(oid)).or_default() += 1);
    tables.iter().for_each(|oid| *others.entry(root(*oid)).or_default() -= 1);
    let named = tables.iter().map(|&oid| if others[&root(oid)] == 0 { root(oid) } else { oid });
    let names: BTreeSet<_> = named.filter_map(|oid| Some(relations.get(&oid)?.name.quoted())).collect();
    names.into_iter().collect()
}
