//! Keeps the publications in step while the slot is read, on a thread and a connection of its own.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use tracing::warn;

use super::late::JoinWatch;
use super::policy::Policy;
use super::survey::PublicationSurvey;
use crate::error::{Error, Result};
use crate::postgres::{Connection, Mode};
use crate::source::SourceConfig;
use crate::stop::StopHandle;

const INTERVAL: Duration = Duration::from_secs(1);
/// With very many tables the pause grows to this multiple of a survey's time.
const PAUSE_PER_SURVEY: u32 = 20;
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// Each refusal is an error in the server's log, so what it has refused is tried again only after this.
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// What is still wrong is logged again after this.
const REMINDER: Duration = Duration::from_secs(3600);

/// Ends the thread when it is dropped.
pub struct Keeper {
    stop: StopHandle,
    fault: Arc<OnceLock<Error>>,
}

impl Keeper {
    /// Starts the thread for a stream that reads `names`. Tables that joined from the transaction `since` on are late.
    pub fn start(config: &SourceConfig, names: &[String], since: u64) -> Self {
        let keeper = Self { stop: StopHandle::default(), fault: Arc::default() };
        let rounds = Rounds {
            config: config.clone(),
            names: names.to_vec(),
            joins: JoinWatch::new(since),
            stop: keeper.stop.clone(),
            fault: keeper.fault.clone(),
            pause: INTERVAL,
            refused_setup: None,
        };
        thread::spawn(move || rounds.run());
        keeper
    }

    /// Fails once the stream must not go on with the publications that it has named.
    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop.stop();
    }
}

/// A warning's message and hint.
type Warning = (String, Option<String>);

struct Rounds {
    config: SourceConfig,
    names: Vec<String>,
    joins: JoinWatch,
    stop: StopHandle,
    fault: Arc<OnceLock<Error>>,
    pause: Duration,
    refused_setup: Option<(Instant, Error)>,
}

impl Rounds {
    fn run(mut self) {
        let (mut connection, mut logged, mut reminded) = (None, BTreeSet::new(), Instant::now());
        while !self.stop.is_requested() && self.fault.get().is_none() {
            let warnings = self.connected_round(&mut connection).unwrap_or_else(|error| {
                let message = format!("cannot keep the publications in step for now: {}", error.message);
                logged.iter().cloned().chain([(message, error.hint)]).collect()
            });
            if reminded.elapsed() > REMINDER {
                (logged, reminded) = (BTreeSet::new(), Instant::now());
            }
            for (message, hint) in warnings.difference(&logged).filter(|_| !self.stop.is_requested()) {
                warn!(hint, "{message}");
            }
            logged = warnings;
            self.stop.sleep(self.pause);
        }
    }

    /// Runs a round. The connection is kept unless that fails.
    fn connected_round(&mut self, kept: &mut Option<Connection>) -> Result<BTreeSet<Warning>> {
        // The server may have closed the idle one.
        let open = kept.take().and_then(|mut it| it.execute("SELECT").is_ok().then_some(it));
        let mut connection = open.map_or_else(|| Connection::open(&self.config.database, Mode::Sql), Ok)?;
        connection.interrupt_on(&self.stop);
        let warnings = self.round(&mut connection)?;
        *kept = Some(connection);
        Ok(warnings)
    }

    fn round(&mut self, connection: &mut Connection) -> Result<BTreeSet<Warning>> {
        let started = Instant::now();
        let survey = PublicationSurvey::take(&self.config, connection)?;
        self.pause = (started.elapsed() * PAUSE_PER_SURVEY).clamp(INTERVAL, MAX_INTERVAL);
        if let Some(fault) = self.fault_in(&survey) {
            let _ = self.fault.set(fault);
        }
        if self.fault.get().is_some() || self.stop.is_requested() {
            return Ok(BTreeSet::new());
        }
        let mut failures = Vec::from_iter(self.set_up(&survey, connection));
        failures.extend(survey.change_tables(connection)?);
        self.hand_over(&survey);
        let mut findings = survey.findings();
        // What a publication of the user's leaves out is likely meant.
        if matches!(survey.policy, Policy::Kept(_)) {
            findings.extend(survey.describe().into_iter().filter(|it| it.severity != "ok"));
        }
        let findings = findings.into_iter().map(|it| (format!("{}: {}", it.object, it.problem), it.fix));
        Ok(findings.chain(failures.into_iter().map(|error| (error.message, error.hint))).collect())
    }

    /// Sets the publications up, and gives the error if that fails or has just been refused.
    fn set_up(&mut self, survey: &PublicationSurvey, connection: &mut Connection) -> Option<Error> {
        self.refused_setup
            .take_if(|(at, _)| survey.plan.setup.is_empty() || at.elapsed() > RETRY_AFTER_REFUSAL);
        if let Some((_, refusal)) = &self.refused_setup {
            return Some(refusal.clone());
        }
        let error = survey.set_up(connection).err()?;
        self.refused_setup = (!error.transient).then(|| (Instant::now(), error.clone()));
        Some(error)
    }

    fn fault_in(&self, survey: &PublicationSurvey) -> Option<Error> {
        // From PostgreSQL 18 on the server passes over a missing publication, and the changes with it.
        let dropped = self.names.iter().find(|name| survey.catalog.publication(name).is_none());
        dropped.map(|name| survey.missing_behind_slot(name)).or_else(|| {
            let names = survey.policy.names();
            (names != self.names).then(|| {
                Error::transient(format!("reconnecting to read the publications {}", names.join(", ")))
            })
        })
    }

    /// Has late tables backfilled. Where the user keeps the publications, that is left to the user too.
    ///
    /// A copy repairs such a table by itself, deleted rows included.
    fn hand_over(&mut self, survey: &PublicationSurvey) {
        let Some(mut joined) = self.joins.advance(survey) else { return };
        let is_for_copy = self.config.plugin.is_for_copy();
        let reported = joined.tables.iter().filter(|_| !is_for_copy);
        for table in reported.filter_map(|oid| survey.catalog.tables.get(oid)) {
            let (file, name) = (self.config.pgoutput.file.as_deref(), table.name.quoted());
            let command = format!(
                "wal2cdc-relay backfill {} {}",
                file.unwrap_or("CONFIG.json"),
                shell_words::quote(&name)
            );
            let hint = match survey.policy {
                Policy::Kept(_) => {
                    format!("A row that was deleted meanwhile gets no event. To load it by hand: {command}")
                }
                Policy::Given { .. } => format!("To send its rows, run: {command}"),
            };
            warn!(
                hint,
                "{} was published after the slot began, so the stream lacks its earlier changes", table.name
            );
        }
        if matches!(survey.policy, Policy::Given { .. }) && !is_for_copy {
            joined.tables.clear();
        }
        let mut handover = self.config.pgoutput.late_tables.lock();
        // After a stop it is the next session's.
        if !self.stop.is_requested() {
            handover.offer(joined);
        }
    }
}
