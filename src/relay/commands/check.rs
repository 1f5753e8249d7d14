//! `wal2cdc-relay check`.

use std::net::TcpListener;

use super::print_line;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::pipeline::backfill::signal_finding;
use crate::pipeline::position::{self, Position};
use crate::pipeline::{continuity, copy, identities, preflight, rehearsal};
use crate::sink::{Destination, TopicProblem};
use crate::source::{Finding, Source, SourceConfig};
use crate::stop::StopHandle;

/// Tests both ends and prints what it finds. It makes no slot, topic or record.
pub fn check(config: &Config, destination: &mut Destination) -> Result<()> {
    let mut report = Report { config, errors: 0 };
    let SourceConfig { database, slot, .. } = &config.source;
    let connected = format!("replication connection to \"{}\" at {}", database.name, database.address());
    let mut source = report.step("PostgreSQL", config.source.connect(&StopHandle::default()), |_| connected);
    let source_id = source.as_ref().map_or(slot.clone(), |source| config.source.id(source.server()));
    let is_alone = source.as_mut().is_some_and(|source| is_alone(config, &mut **source).unwrap_or(false));
    let (stored, problems) = match try_sink(config, source.as_deref(), destination, &source_id, is_alone) {
        Ok((stored, problems)) => (Ok(stored), problems),
        Err(error) => (Err(error), vec![]),
    };
    let stored = report.step("sink", stored, |stored| match stored {
        Some(stored) => format!("reachable, and has the changes up to {}", stored.lsn),
        None => "reachable, and has no position yet".into(),
    });
    if let Some(record) =
        stored.iter().flatten().find_map(|stored| stored.skips.refused()).filter(|_| is_alone)
    {
        let fix = format!(
            "Mend the cause that its log gives. To drop this one record, run: wal2cdc-relay skip {} --event {record}",
            config.file
        );
        report.line("warning", "sink", "the last run stopped at a record that the sink refused", Some(&fix));
    }
    for problem in problems {
        let severity =
            if destination.keeps_dead_letters() && !problem.is_blocking() { "warning" } else { "error" };
        report.line(severity, "sink", &problem.error.message, problem.error.hint.as_deref());
    }
    // A running relay has the port itself.
    if let Some((host, port)) = config.metrics.address.as_ref().filter(|_| is_alone) {
        report.step("metrics", try_metrics_port(host, *port), String::clone);
    }
    for setting in &config.source.plugin.ignored {
        report.line("note", setting, "this setting has no effect on the relay", None);
    }
    for notice in &config.source.plugin.notices {
        report.line("note", "options", notice, None);
    }
    if let Some(mut source) = source {
        let findings = source.findings();
        let state = rehearsal::describe_slot(config, source, destination, stored.is_some());
        let gap = state.as_ref().err().and_then(continuity::gap_cause);
        match gap.filter(|_| config.snapshot_mode.loads_after_gap()) {
            Some(cause) => {
                let text = format!("{cause}; the next start sends all rows again, but no delete of the gap");
                report.line("warning", &format!("slot {slot}"), &text, None);
            }
            None => drop(report.step(&format!("slot {slot}"), state, String::clone)),
        }
        let more = identities::findings(config).map(|found| found.into_iter().chain(signal_finding(config)));
        report.findings(findings.and_then(|found| Ok(found.into_iter().chain(more?).collect())));
    }
    match report.errors {
        0 => Ok(()),
        1 => Err(Error::fatal("the check found an error")),
        errors => Err(Error::fatal(format!("the check found {errors} errors"))),
    }
}

/// Takes the lead if no relay is running, and says whether it has.
fn is_alone(config: &Config, source: &mut dyn Source) -> Result<bool> {
    Ok(source.take_lead().is_ok() && continuity::check_idle(&config.source, source.slot()?.as_ref()).is_ok())
}

/// Gives the stored position, and the topics whose records the sink would refuse.
fn try_sink(
    config: &Config,
    source: Option<&dyn Source>,
    destination: &mut Destination,
    source_id: &str,
    is_alone: bool,
) -> Result<(Option<Position>, Vec<TopicProblem>)> {
    destination.use_dead_letters(&config.dead_letters);
    let stored = position::decode_stored(destination.check(source_id)?)?;
    if let (Some(source), Some(sink)) = (source, destination.copy()) {
        copy::rehearse(config, source, sink, is_alone)?;
    }
    // The source's own lines report what keeps the tables from being listed.
    let listed = source.filter(|_| destination.has_topics()).map(|source| preflight::routes(config, source));
    let routes = listed.and_then(Result::ok).unwrap_or_default();
    Ok((stored, destination.rehearse(&routes, is_alone)?))
}

fn try_metrics_port(host: &str, port: u16) -> Result<String> {
    TcpListener::bind((host, port)).map(|_| format!("{host}:{port} is free")).map_err(|cause| {
        Error::fatal(format!("cannot serve metrics on {host}:{port} (metrics.port): {cause}"))
    })
}

/// Prints the results, and counts the errors among them.
struct Report<'a> {
    config: &'a Config,
    errors: usize,
}

impl Report<'_> {
    fn line(&mut self, severity: &str, object: &str, text: &str, fix: Option<&str>) {
        self.errors += usize::from(severity == "error");
        print_line(format_args!("{severity:8}{object}: {text}"));
        if let Some(fix) = fix.filter(|fix| !fix.is_empty()) {
            let named = self.config.name_file(Error::fatal(text).hint(fix));
            print_line(format_args!("        fix: {}", named.hint.unwrap_or_default()));
        }
    }

    fn step<T>(&mut self, object: &str, result: Result<T>, describe: impl FnOnce(&T) -> String) -> Option<T> {
        match &result {
            Ok(value) => self.line("ok", object, &describe(value), None),
            Err(error) => self.line("error", object, &error.message, error.hint.as_deref()),
        }
        result.ok()
    }

    fn findings(&mut self, findings: Result<Vec<Finding>>) {
        match findings {
            Ok(findings) if !findings.is_empty() => {
                for Finding { severity, object, problem, fix } in findings {
                    self.line(&severity, &object, &problem, fix.as_deref());
                }
            }
            other => drop(self.step("findings", other, |_| "no findings".into())),
        }
    }
}
