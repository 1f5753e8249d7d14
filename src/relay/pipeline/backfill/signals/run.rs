//! Serves the oldest pending signal: one job for the tables of each condition, and one for the others.

use std::time::{Duration, Instant};

use tracing::{info, warn};
use wal2cdc_core::transform::Delivery;

use super::Pending;
use super::message::Condition;
use crate::config::TablePattern;
use crate::error::{Error, Result};
use crate::pipeline::backfill::control::Request;
use crate::pipeline::backfill::flow::{Flow, Halt, Step, may_pass};
use crate::pipeline::backfill::survey::TableListing;
use crate::pipeline::backfill::{serve, targets};
use crate::source::tables::CapturedTable;

const RETRY_PAUSE: Duration = Duration::from_secs(10);
const QUERY_CANCELED: &str = "57014";

/// Takes the next step of the oldest signal, if there is one. Fails only if the session must end.
pub fn run_next(flow: &mut Flow) -> Result<()> {
    let next = flow.state().signals.as_ref().and_then(|state| state.next().cloned());
    let (Some(pending), Some(signals)) = (next, &mut flow.signals) else { return Ok(()) };
    let Some(known) = signals.conditions.as_ref().filter(|_| Instant::now() >= signals.retry_at) else {
        return Ok(());
    };
    let (signal, conditions) = (&pending.id, known.get(&pending.mark).cloned().unwrap_or_default());
    if conditions.len() != pending.conditions {
        warn!(
            signal,
            hint = "Insert it again.",
            "a signal is given up: its row with the conditions has been deleted"
        );
        finish_step(flow, &pending, true);
        return Ok(());
    }
    let request = Request {
        id: format!("signal {:08x} {}", pending.mark, pending.step),
        condition: conditions.get(pending.step).map(|condition| condition.filter.clone()),
        ..Request::default()
    };
    signals.served = Some(pending.clone());
    let was_refused = flow.backfills.refused_signal.take().is_some_and(|id| id == request.id);
    let outcome = if was_refused { Ok(()) } else { send(flow, &pending, &conditions, &request) };
    flow.signals.iter_mut().for_each(|signals| signals.served = None);

    match outcome {
        Ok(()) => {}
        Err(Halt::Interrupted) => return Ok(()),
        Err(Halt::Session(error)) => return Err(error),
        Err(Halt::Failed(_)) if flow.stop.is_requested() => return Ok(()),
        Err(Halt::Failed(error)) if may_pass(&error) && !error.has_sqlstate(QUERY_CANCELED) => {
            warn!(
                signal,
                sqlstate = error.sqlstate,
                "a signal's backfill is held up by an error, and goes on later"
            );
            flow.signals.iter_mut().for_each(|signals| signals.retry_at = Instant::now() + RETRY_PAUSE);
            return Ok(());
        }
        Err(Halt::Failed(error)) => report(signal, &request, error),
        Err(Halt::Refused(error)) => {
            report(signal, &Request::default(), error);
            flow.backfills.refused_signal.set(Some(request.id));
            return Err(serve::reopening());
        }
    }
    finish_step(flow, &pending, pending.step >= pending.conditions);
    Ok(())
}

fn send(flow: &mut Flow, pending: &Pending, conditions: &[Condition], request: &Request) -> Step<()> {
    let listing = flow.list_tables()?;
    let tables = choose(&listing, pending, conditions);
    if !tables.is_empty() {
        flow.request = Some(request.id.clone());
        let rows = serve::run(flow, request, &tables)?;
        info!(signal = pending.id, rows, "the sink has the rows that a signal asked for");
    }
    Ok(())
}

/// Gives the tables of a signal's present step. A table belongs to the first condition that matches it.
fn choose(listing: &TableListing, pending: &Pending, conditions: &[Condition]) -> Vec<u32> {
    let compile =
        |texts: &[String]| texts.iter().filter_map(|text| TablePattern::new(text)).collect::<Vec<_>>();
    let (asked, stopped) = (compile(&pending.tables), compile(&pending.stopped));
    let conditions: Vec<_> = conditions.iter().filter_map(|it| TablePattern::new(&it.tables)).collect();
    let names = |pattern: &TablePattern, table: &CapturedTable| {
        targets::named_by(listing, table)
            .any(|oid| listing.relations.get(&oid).is_some_and(|it| pattern.matches(&it.name)))
    };
    let sent = || listing.captured.iter().filter(|table| table.delivery != Delivery::Dropped);
    for (text, pattern) in pending.tables.iter().zip(&asked).filter(|_| pending.step == 0) {
        if !sent().any(|table| names(pattern, table)) {
            warn!(
                signal = pending.id,
                "a signal's pattern \"{text}\" matches no table that the relay captures"
            );
        }
    }
    let is_chosen = |table: &&CapturedTable| {
        let any = |patterns: &[TablePattern]| patterns.iter().any(|pattern| names(pattern, table));
        let step = conditions.iter().position(|pattern| names(pattern, table)).unwrap_or(conditions.len());
        any(&asked) && !any(&stopped) && step == pending.step
    };
    sent().filter(is_chosen).map(|table| table.oid).collect()
}

/// Logs a failure. A condition's error can quote any value of a row, hidden or not.
fn report(signal: &str, request: &Request, error: Error) {
    let (cause, hint) = match request.condition {
        Some(_) => (
            "its condition is not valid, or a table could not be read",
            Some("To see the cause, run wal2cdc-relay backfill with the condition after --where."),
        ),
        None => (error.message.as_str(), error.hint.as_deref()),
    };
    warn!(signal, hint, sqlstate = error.sqlstate, "a signal's backfill has failed: {cause}");
}

fn finish_step(flow: &mut Flow, served: &Pending, is_last: bool) {
    let Some(state) = &mut flow.state().signals else { return };
    state.pending.retain(|pending| !(is_last && pending.mark == served.mark));
    state
        .pending
        .iter_mut()
        .filter(|pending| pending.mark == served.mark)
        .for_each(|pending| pending.step += 1);
    state.is_paused &= !state.pending.is_empty();
}
