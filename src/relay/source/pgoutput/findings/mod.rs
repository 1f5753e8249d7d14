//! The findings of `check` that need no extension.

mod access;
mod server;

use wal2cdc_core::host::NoCancel;
use wal2cdc_core::options::Names;

pub use self::server::server_findings;
use super::publish::{PublicationSurvey, Publisher, reading};
use crate::error::{Error, Result};
use crate::postgres::{Connection, Mode};
use crate::source::Finding;
use crate::source::tables::TableReader;
use crate::stop::StopHandle;

const COLUMNS: &str = "
    SELECT nspname || '.' || relname || '.' || attname
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND c.oid >= 16384 AND attnum > 0 AND NOT attisdropped";
const SCHEMAS: &str = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'";

/// Looks at the publications, the captured tables and the options' patterns.
pub fn read(publisher: &Publisher, connection: &mut Connection) -> Result<Vec<Finding>> {
    let survey = match PublicationSurvey::take(publisher.config(), connection) {
        Err(error) if !error.transient => return Ok(vec![failure("publications", error)]),
        survey => survey?,
    };
    let mut found = survey.findings();
    if let Err(error) = Publisher::rehearse(&survey, connection) {
        // Its fix has those of the single tables in it.
        found.retain(|finding| finding.severity != "error");
        found.insert(0, failure("publications", error));
    } else {
        found.extend(survey.describe());
    }
    found.extend(access::read(&survey, &publisher.config().database.user, connection)?.into_values());
    found.extend(unmatched_patterns(&survey, connection)?);
    Ok(found)
}

/// Fails if a snapshot could not read one of its tables whole.
pub fn check_readable(publisher: &Publisher, reader: &dyn TableReader, stop: &StopHandle) -> Result<()> {
    let config = publisher.config();
    let mut connection = Connection::open(&config.database, Mode::Sql)?;
    connection.interrupt_on(stop);
    let survey = PublicationSurvey::take(config, &mut connection)?;
    let mut limited = access::read(&survey, &config.database.user, &mut connection)?;
    // A publication that decides what is captured, and is missing, has no tables.
    if survey.settings.publications.is_some() && survey.missing().is_some() {
        return Ok(());
    }
    let tables = reading(&mut connection, |connection| reader.tables(connection))?;
    let in_snapshot = tables.iter().filter(|table| table.is_in_snapshot);
    let findings: Vec<_> = in_snapshot.filter_map(|table| limited.remove(&table.oid)).collect();
    let Some(first) = findings.first() else {
        return reading(&mut connection, |connection| reader.snapshot_tables(connection)).map(drop);
    };
    let fixes: Vec<_> = findings.iter().filter_map(|finding| finding.fix.as_deref()).collect();
    Err(Error::fatal(format!("{}: {}", first.object, first.problem))
        .hint(format!("Leave the table out, or set snapshot.mode=no_data, or run: {}", fixes.join(" "))))
}

/// Reports an error that would stop a start.
pub fn failure(object: &str, error: Error) -> Finding {
    let severity = if error.transient { "warning" } else { "error" };
    Finding { severity: severity.into(), object: object.into(), problem: error.message, fix: error.hint }
}

fn unmatched_patterns(survey: &PublicationSurvey, connection: &mut Connection) -> Result<Vec<Finding>> {
    let mut list = |sql| -> Result<Vec<String>> {
        reading(connection, |connection| connection.query(sql)?.iter().map(|row| row.get(0)).collect())
    };
    let names = Names {
        schemas: list(SCHEMAS)?,
        tables: survey.catalog.tables.values().map(|table| table.name.to_string()).collect(),
        columns: list(COLUMNS)?,
        ..Names::default()
    };
    let unmatched = survey.settings.unmatched(&names, NoCancel);
    let unmatched = unmatched.map_err(|error| Error::fatal(&error.message).hint(&error.hint))?;
    let findings = unmatched.into_iter().map(|it| {
        let meant = it.meant.map(|meant| format!(" Did you mean {meant}?")).unwrap_or_default();
        let fix = if it.hides {
            "If what it hid has another name, add that. Keep the pattern: unread changes may need it."
        } else {
            "Create what the pattern names, or correct it."
        };
        let problem = format!("\"{}\" in {} matches nothing.{meant}", it.pattern, it.option);
        Finding { severity: "warning".into(), object: it.option, problem, fix: Some(fix.into()) }
    });
    Ok(findings.collect())
}
