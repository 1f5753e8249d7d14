//! One look at the server: how the publications stand, what is to be done, and what is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use postgres_protocol::escape::escape_identifier;
use wal2cdc_core::capture::unsent_parent_warning;
use wal2cdc_core::host::NoCancel;
use wal2cdc_core::model::TableName;
use wal2cdc_core::options::{AutocreateMode, Settings};

use super::catalog::{Publication, PublicationCatalog, Table};
use super::plan::{Change, Effect, Plan, listed_tables};
use super::policy::Policy;
use crate::error::{Error, Result};
use crate::postgres::Connection;
use crate::source::{Finding, SourceConfig};

pub struct PublicationSurvey {
    pub catalog: PublicationCatalog,
    pub policy: Policy,
    pub settings: Settings,
    /// The tables with rows of their own that the options' lists take.
    pub listed: BTreeSet<u32>,
    pub plan: Plan,
    pub has_slot: bool,
}

/// Gives the settings as the encoder is to read them: with the publications only if those decide what is captured.
pub fn encoder_config(config: &SourceConfig, policy: &Policy) -> SourceConfig {
    match policy {
        Policy::Given { names, .. } if config.pgoutput.mode != Some(AutocreateMode::Filtered) => {
            config.with_publications(names)
        }
        _ => config.with_publications(&[]),
    }
}

impl PublicationSurvey {
    pub fn take(config: &SourceConfig, connection: &mut Connection) -> Result<Self> {
        let catalog = PublicationCatalog::read(connection, &config.slot)?;
        let policy = Policy::decide(&config.pgoutput, &config.slot, &catalog)?;
        let settings = encoder_config(config, &policy).plugin.settings(&config.slot)?;
        Self::of(catalog, policy, settings, &config.slot)
    }

    pub fn of(catalog: PublicationCatalog, policy: Policy, settings: Settings, slot: &str) -> Result<Self> {
        let found: Vec<_> = policy.names().iter().filter_map(|name| catalog.publication(name)).collect();
        let listed = listed_tables(&catalog, &found, &settings)?;
        let plan = Plan::new(&policy, &catalog, &listed, &settings);
        Ok(Self { has_slot: catalog.has_slot(slot), catalog, policy, settings, listed, plan })
    }

    /// Gives those that exist of the publications that the slot is read with.
    pub fn publications(&self) -> Vec<&Publication> {
        self.policy.names().iter().filter_map(|name| self.catalog.publication(name)).collect()
    }

    /// Gives the tables whose rows are to reach the sink.
    pub fn captured(&self) -> impl Iterator<Item = &Table> {
        let given = self.settings.publications.is_some().then(|| self.publications());
        self.listed.iter().filter_map(|oid| self.catalog.tables.get(oid)).filter(move |table| {
            given.as_ref().is_none_or(|given| given.iter().any(|it| self.catalog.is_published(table, it)))
        })
    }

    /// Names a publication that the slot is to be read with, and that does not exist.
    pub fn missing(&self) -> Option<String> {
        self.policy.names().into_iter().find(|name| self.catalog.publication(name).is_none())
    }

    /// Fails if a publication is missing that the relay must not make.
    pub fn check_missing(&self) -> Result<()> {
        let Some(name) = self.missing() else { return Ok(()) };
        if self.has_slot {
            return Err(self.missing_behind_slot(&name));
        }
        if matches!(self.policy, Policy::Given { may_create: false, .. }) {
            let tables = self.listed.iter().filter_map(|oid| self.catalog.tables.get(oid));
            let tables = tables.filter(|table| table.has_identity && !table.is_unlogged);
            let tables: Vec<_> = tables.map(|table| format!("ONLY {}", table.name.quoted())).collect();
            let list =
                if tables.is_empty() { String::new() } else { format!(" FOR TABLE {}", tables.join(", ")) };
            return Err(Error::fatal(format!("the publication \"{name}\" does not exist")).hint(format!(
                "Correct publication.name, or let the relay make it with publication.autocreate.mode=filtered, \
                 or run: CREATE PUBLICATION {}{list};",
                escape_identifier(&name)
            )));
        }
        Ok(())
    }

    /// Makes the error for a publication that would be newer than the slot's unread changes.
    pub fn missing_behind_slot(&self, name: &str) -> Error {
        let names: Vec<_> = self.catalog.publications.iter().map(|it| escape_identifier(&it.name)).collect();
        let existing = if names.is_empty() { "none".into() } else { names.join(", ") };
        Error::fatal(format!(
            "the publication \"{name}\" does not exist, and a new one would not have the slot's unread changes"
        ))
        .hint(format!(
            "Set publication.name to the one that the slot has been read with (the database has {existing}). \
             To start over instead, drop the slot and run: wal2cdc-relay reset CONFIG.json"
        ))
    }

    /// Tells a person to run statements that the relay cannot.
    pub fn advice(&self, statements: &str) -> String {
        let how = if self.catalog.is_standby {
            "on the primary"
        } else if statements.contains(" FOR ALL TABLES WITH ") {
            "as a superuser or the service's stand-in, or set publication.autocreate.mode=filtered"
        } else {
            "as a role that owns the tables and may create or alter the publications"
        };
        format!("Run this {how}: {statements}")
    }

    /// Gives the changes that matter and that the relay's role may not make.
    pub fn forbidden(&self) -> impl Iterator<Item = &Change> {
        let matters = |change: &Change| change.has(Effect::Publishes) || change.has(Effect::Protects);
        self.plan.changes.iter().filter(move |change| !change.is_allowed() && matters(change))
    }

    /// Says which publications are read, and warns of operations that none of them sends, or of empty lists.
    pub fn describe(&self) -> Vec<Finding> {
        let object = format!("publication {}", self.policy.names().join(", "));
        let finding = |severity: &str, problem, fix| Finding {
            severity: severity.into(),
            object: object.clone(),
            problem,
            fix,
        };
        let state = match (&self.policy, self.missing()) {
            (_, Some(_)) => "will be made at the first start",
            (Policy::Kept(_), None) => "kept in step by the relay",
            (Policy::Given { .. }, None) => "read as it is",
        };
        let summary = finding(
            "ok",
            format!("for pgoutput, {state}; captured tables: {}", self.captured().count()),
            None,
        );
        let sent = self.publications().iter().fold(self.settings.skipped, |all, it| all.with(it.operations));
        let kinds = [
            (sent.create, "insert"),
            (sent.update, "update"),
            (sent.delete, "delete"),
            (sent.truncate, "truncate"),
        ];
        let unsent =
            kinds.into_iter().filter(|(is_sent, _)| !is_sent && self.missing().is_none()).map(|(_, kind)| {
                let fix = format!("Add {kind} to the publication's option publish, unless that is meant.");
                finding("warning", format!("No {kind} is published, so none gives an event."), Some(fix))
            });
        let has_tables = self.catalog.tables.values().any(|it| !it.is_partitioned && !it.name.is_internal());
        let unlisted = (has_tables && self.listed.is_empty()).then(|| {
            let fix = "Correct the lists of tables and schemas, unless their tables are yet to be made.";
            finding("warning", "The lists take no table, so there are no events.".into(), Some(fix.into()))
        });
        std::iter::once(summary).chain(unsent).chain(unlisted).collect()
    }

    /// Finds the tables whose changes are not all sent, or that the publications keep from being changed.
    pub fn findings(&self) -> Vec<Finding> {
        let mut found = Vec::new();
        let mut report = |severity: &str, table: &str, problem: String, fix| {
            found.push(Finding { severity: severity.into(), object: table.into(), problem, fix: Some(fix) });
        };
        for change in self.forbidden() {
            let problem = if change.has(Effect::Protects) {
                "A publication sends its updates without a replica identity, so UPDATE and DELETE can fail on it."
            } else {
                "It is captured but not published, so its changes give no events."
            };
            let fix = self.advice(&change.statements().collect::<Vec<_>>().join(" "));
            report("error", &change.table.quoted(), format!("{problem} The relay may not change that."), fix);
        }
        let publications = self.publications();
        let sends_old_rows = !(self.settings.skipped.update && self.settings.skipped.delete);
        let captured: BTreeSet<_> = self.captured().map(|table| table.oid).collect();
        let kept = match &self.policy {
            Policy::Kept(pair) => Some(pair),
            Policy::Given { .. } => None,
        };
        for table in self.catalog.tables.values().filter(|it| !it.is_partitioned && !it.name.is_internal()) {
            let (name, is_captured) = (table.name.quoted(), captured.contains(&table.oid));
            let mut holders = publications.iter().filter(|it| self.catalog.is_published(table, it));
            let identity_fix =
                || format!("Give it a primary key, or run: ALTER TABLE {name} REPLICA IDENTITY FULL;");
            if table.is_unlogged {
                if is_captured {
                    let problem = "It is unlogged: its changes are not in the WAL and give no events.";
                    report("warning", &name, problem.into(), format!("ALTER TABLE {name} SET LOGGED;"));
                }
            } else if let Some(holder) =
                holders.find(|it| it.needs_identity() && !table.can_be_changed_in(it))
                && kept.is_none_or(|pair| pair.inserts_is_early || self.catalog.is_narrowed(table, holder))
            {
                let problem = format!(
                    "It has no replica identity that the publication \"{}\" can send, so UPDATE and DELETE fail on it.",
                    holder.name
                );
                report("warning", &name, problem, identity_fix());
            } else if is_captured && !table.has_identity && sends_old_rows {
                let problem = "It has no replica identity that can be published: its updates and deletes give no events.";
                report("warning", &name, problem.into(), identity_fix());
            } else if kept.is_none()
                && self.settings.has_table_lists()
                && self.listed.contains(&table.oid)
                && let Some(first) = publications.first()
                && !publications.iter().any(|it| self.catalog.is_published(table, it))
            {
                let mut fix =
                    format!("ALTER PUBLICATION {} ADD TABLE ONLY {name};", escape_identifier(&first.name));
                if first.needs_identity() && !table.can_be_changed_in(first) {
                    fix = format!("ALTER TABLE {name} REPLICA IDENTITY FULL; {fix}");
                }
                report("warning", &name, "The lists take it, but no publication has it.".into(), fix);
            }
        }
        for parent in self.unsent_parents() {
            let warning = unsent_parent_warning(&parent);
            report("warning", &parent.quoted(), format!("The {}.", warning.message), warning.hint.clone());
        }
        found
    }

    /// Gives the partitioned tables that the include list names in vain, since partitions of theirs are not listed.
    fn unsent_parents(&self) -> Vec<TableName> {
        let tables = &self.catalog.tables;
        let parent_of = |table: &Table| {
            let lineage = successors(Some(table), |table| tables.get(&table.parent?)).take(tables.len());
            let lineage: Vec<_> = lineage.map(|table| table.name.clone()).collect();
            self.settings.listed_parent(&lineage, NoCancel).ok()?.map(|name| (name.quoted(), name.clone()))
        };
        let unlisted = |it: &&Table| it.is_partition && !it.is_partitioned && !self.listed.contains(&it.oid);
        tables
            .values()
            .filter(unlisted)
            .filter_map(parent_of)
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect()
    }
}
