//! Makes the publications that pgoutput needs, and keeps them in step with the captured tables.
//!
//! A `survey` reads the `catalog`, applies the `policy` of the settings and gives a `plan`, which `apply` runs. That
//! happens before the slot is made or read, and then again and again in the `keeper`, which also finds `late` tables.

mod apply;
mod catalog;
mod keeper;
mod late;
mod plan;
mod policy;
mod stream;
mod survey;
#[cfg(test)]
mod tests;

use postgres_protocol::escape::escape_identifier;
use tracing::{info, warn};

use self::catalog::PublicationCatalog;
pub use self::catalog::{Table, reading};
use self::keeper::Keeper;
use self::late::Handover;
pub use self::late::LateTables;
use self::policy::{Policy, Scope};
use self::stream::KeptStream;
pub use self::stream::PublicationState;
pub use self::survey::PublicationSurvey;
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::source::{SourceConfig, Stream, StreamStart};

/// The publications of one session.
pub struct Publisher {
    config: SourceConfig,
    /// An error waits for `prepare`, since commands such as `reset` need no publication.
    policy: Result<Policy>,
    names: Vec<String>,
    is_taken_over: bool,
    /// Set by `prepare`: the transaction from which a table that joins is late, unless the position says otherwise.
    late_from: Option<u64>,
}

impl Publisher {
    pub fn new(config: &SourceConfig, connection: &mut Connection) -> Result<Self> {
        let catalog = PublicationCatalog::read_without_tables(connection, &config.slot)?;
        let policy = Policy::decide(&config.pgoutput, &config.slot, &catalog);
        let names = policy.as_ref().map(Policy::names).unwrap_or_default();
        let main = names.first().and_then(|name| catalog.publication(name));
        let is_taken_over = catalog.slot_was_read && main.is_some_and(|main| Scope::of(main).is_none());
        Ok(Self { config: config.clone(), policy, names, is_taken_over, late_from: None })
    }

    pub fn config(&self) -> &SourceConfig {
        &self.config
    }

    /// Names the publications to read the slot with.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Whether the slot has been read before, with a publication that no relay has made.
    pub fn is_taken_over(&self) -> bool {
        self.is_taken_over
    }

    /// Gives the settings for the encoder, which name the publications only if those decide what is captured.
    pub fn encoder_config(&self) -> SourceConfig {
        let config = &self.config;
        self.policy.as_ref().map_or_else(|_| config.clone(), |policy| survey::encoder_config(config, policy))
    }

    /// Fails as `prepare` would, and changes nothing.
    pub fn rehearse(survey: &PublicationSurvey, connection: &mut Connection) -> Result<()> {
        survey.check_missing()?;
        // A slot that exists goes on with what is published, so that it keeps no WAL. The keeper warns of the rest.
        if survey.has_slot {
            return Ok(());
        }
        survey.try_setup(connection)?;
        let Some(first) = survey.forbidden().next() else { return Ok(()) };
        let cause =
            if survey.catalog.is_standby { "the server is a standby" } else { "its role lacks the right" };
        Err(Error::fatal(format!("the relay cannot publish the table {}: {cause}", first.table))
            .hint(survey.advice(&survey.plan.script())))
    }

    /// Brings the publications in step. A new slot is made only after that.
    pub fn prepare(&mut self, connection: &mut Connection) -> Result<()> {
        let mut survey = PublicationSurvey::take(&self.config, connection)?;
        Self::rehearse(&survey, connection)?;
        let mut failures = Vec::from_iter(survey.set_up(connection).err());
        failures.extend(survey.change_tables(connection)?);
        // With a slot that exists, the keeper tries again what has failed, and finds the tables that have joined.
        if !survey.has_slot {
            failures.into_iter().next().map_or(Ok(()), Err)?;
            survey.catalog = PublicationCatalog::read_without_tables(connection, &self.config.slot)?;
        }
        self.late_from = Some(survey.catalog.next_xid);
        self.names = survey.policy.names();
        self.policy = Ok(survey.policy);
        info!(publications = self.names.join(", "), "reading pgoutput");
        Ok(())
    }

    /// Opens a stream, and after `prepare` keeps its publications in step for as long as it lasts.
    pub fn keep_during(
        &self,
        start: StreamStart,
        open: impl FnOnce(StreamStart) -> Result<Box<dyn Stream>>,
    ) -> Result<Box<dyn Stream>> {
        self.policy.clone()?;
        let state = PublicationState::read(start.state)?;
        let inner = open(StreamStart { state: state.decoder, ..start })?;
        let late_tables = self.config.pgoutput.late_tables.clone();
        let keeper = self.late_from.map(|now| {
            let since = state.joined_before.map_or(now, |stored| stored.min(now));
            *late_tables.lock() = Handover::starting_at(since);
            Keeper::start(&self.config, &self.names, since)
        });
        Ok(Box::new(KeptStream { keeper, inner, late_tables }))
    }

    /// Drops the publications that were made for this slot alone. Nobody would keep them in step any more.
    pub fn clean_up(&self, connection: &mut Connection) -> Result<()> {
        let catalog = PublicationCatalog::read_without_tables(connection, &self.config.slot)?;
        let ours = Some(Scope::Slot(self.config.slot.clone()));
        for publication in catalog.publications.iter().filter(|it| Scope::of(it) == ours) {
            let statement = format!("DROP PUBLICATION {};", escape_identifier(&publication.name));
            if let Err(error) = apply::commit(connection, std::slice::from_ref(&statement)) {
                warn!(hint = format!("Run: {statement}"), "cannot drop a publication: {}", error.message);
            }
        }
        Ok(())
    }
}

/// Names a publication, and the one with its other inserts if a relay has made the two.
pub fn with_companion(name: &str, connection: &mut Connection) -> Result<Vec<String>> {
    Ok(policy::with_companion(name, &PublicationCatalog::read_without_tables(connection, "")?))
}

/// Gives the statements that a first start with these settings would run.
pub fn statements_for_new_slot(config: &SourceConfig, connection: &mut Connection) -> Result<String> {
    let survey = PublicationSurvey::take(config, connection)?;
    survey.check_missing().map(|()| survey.plan.script())
}
