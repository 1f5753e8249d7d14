//! `wal2cdc-relay backfill`.

use super::{print_line, request};
use crate::config::Config;
use crate::error::Result;
use crate::pipeline::backfill::control::{Request, RequestOutcome};
use crate::sink::Destination;

const ADVICE: &str =
    "Ctrl-C interrupts the backfill. Without --where, the same command then goes on from there.";

/// Has the running relay send tables' rows again, or all tables', and returns when the sink has them.
///
/// The backfill goes on only while this waits. The relay's own destination gets the rows.
pub fn backfill(
    config: &Config,
    destination: &mut Destination,
    tables: &[String],
    condition: Option<&str>,
) -> Result<()> {
    let request = Request::new(tables, condition, config.checksum)?;
    let advice = destination.copy().is_none().then_some(ADVICE);
    if let (RequestOutcome::Sent { rows }, _) = request::ask(config, &request, advice, &|| Ok(()))? {
        destination.use_dead_letters(&config.dead_letters);
        let exception =
            if destination.keeps_dead_letters() { " but those that became dead letters" } else { "" };
        print_line(format!(
            "Sent {rows} {}. The sink has all{exception}.",
            if rows == 1 { "row" } else { "rows" }
        ));
    }
    Ok(())
}
