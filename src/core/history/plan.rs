//! The plan of a table that has a change log.

use crate::error::Result;
use crate::host::Host;
use crate::model::Table;
use crate::options::{LoggedTable, Settings};
use crate::plan::Plan;
use crate::template::PreparedPlan;

/// Plans a logged table, or one of its partitions, with the log's own images. The topic is the number by which
/// `log.tables` names the log.
pub fn plan(table: &Table, log: &LoggedTable, settings: &Settings, host: &dyn Host) -> Result<PreparedPlan> {
    let mut plan = Plan::compile(table, settings, host)?;
    plan.topic = log.id.to_string();
    (plan.before, plan.after) = log.images;
    // The slot's options ask for more than a log may, and `check()` reports an identity that is too weak for it.
    plan.warned.set(true);
    Ok(plan.into())
}

/// Returns the log of a plan that [`plan`] has made.
pub fn log_of(plan: &Plan) -> Option<u32> {
    plan.topic.parse().ok()
}
