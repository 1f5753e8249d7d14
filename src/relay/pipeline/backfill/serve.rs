//! Gives the next request to a job, and tells its command the outcome.

use tracing::{info, warn};

use super::control::{Request, RequestOutcome};
use super::flow::{Flow, Halt, Step};
use super::job::Job;
use super::signals;
use crate::error::{Error, Result};

/// Serves the oldest request, or else the tables that are due, or else a signal. Fails only if the session must end.
pub fn run_next(flow: &mut Flow) -> Result<()> {
    let desk = &flow.backfills.desk;
    let asked = desk.next_request();
    let due = if asked.is_some() { Vec::new() } else { flow.due_tables() };
    if asked.is_none() && due.is_empty() {
        return signals::run_next(flow);
    }
    flow.request = asked.as_ref().map(|request| request.id.clone());
    let request = asked.unwrap_or_default();
    let outcome = run(flow, &request, &due);

    let (error, session) = match outcome {
        Ok(rows) => {
            flow.give_up_on(&due);
            desk.set_outcome(&request.id, RequestOutcome::Sent { rows });
            return Ok(());
        }
        Err(_)
            if flow.stop.is_requested() && !matches!(outcome, Err(Halt::Session(_) | Halt::Refused(_))) =>
        {
            return Ok(());
        }
        Err(Halt::Interrupted) => {
            info!("the backfill is interrupted, since its command has gone");
            return Ok(());
        }
        Err(Halt::Session(error)) => return Err(error),
        Err(Halt::Failed(error)) => (error, Ok(())),
        Err(Halt::Refused(error)) => {
            flow.backfills.refused.set(due.clone());
            let own = error.hint.clone().unwrap_or_default();
            let hint = format!(
                "The relay goes on without the backfill. Leave the row out with --where, or stop the relay for \
                 the following and run the backfill again. {own}"
            );
            (error.hint(hint), Err(reopening()))
        }
    };
    // A condition's error can quote any value of a row, hidden or not.
    let is_quotable = request.condition.is_none();
    let cause = if is_quotable { error.message.as_str() } else { "its command says why" };
    warn!(sqlstate = error.sqlstate, "the backfill has failed: {cause}");
    flow.give_up_on(&due);
    desk.set_outcome(&request.id, RequestOutcome::Failed { message: error.message, hint: error.hint });
    session
}

/// Runs a request's job, unless it has been met before. With `tables` it is for those.
pub fn run(flow: &mut Flow, request: &Request, tables: &[u32]) -> Step<u64> {
    let finished = flow.state().finished.iter().find(|(id, _)| *id == request.id).map(|(_, rows)| *rows);
    let mut outcome = finished.map_or_else(|| Job::new(flow, request, tables).and_then(Job::run), Ok);
    // From here on, what the sink refuses would pass for the stream's own.
    if matches!(outcome, Err(Halt::Interrupted | Halt::Failed(_))) && flow.delivery.has_uncommitted_rows() {
        outcome = flow.commit().and(outcome);
    }
    (flow.request, flow.delivered) = (None, None);
    flow.backfills.desk.set_progress(&request.id, None);
    outcome
}

/// Makes the error that ends the session after the sink has refused a backfill's rows.
pub fn reopening() -> Error {
    Error::transient("opening the sink again after it has refused a backfill's rows")
}
