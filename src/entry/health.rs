//! The SQL functions behind `check()` and the view `wal2cdc.slots`.

use std::time::Duration;

use serde_json::Value;
use wal2cdc_core::Result;

use super::arguments::layered_options;
use crate::api::health::{progress, trial_read};
use crate::api::survey;
use crate::pg::deadlocks::watching;
use crate::pg::fmgr::call::{Call, sql_function};
use crate::pg::fmgr::role;

sql_function!(survey_tables);
fn survey_tables(call: &Call) -> Result<Value> {
    watching(|| survey::captured_tables(&layered_options(call)?, None))
}

sql_function!(survey_feed);
fn survey_feed(call: &Call) -> Result<Value> {
    watching(|| survey::captured_tables(&layered_options(call)?, call.text(2).as_deref()))
}

sql_function!(unmatched_patterns);
fn unmatched_patterns(call: &Call) -> Result<Value> {
    watching(|| survey::unmatched_patterns(&layered_options(call)?, &call.text(2).unwrap_or_default()))
}

sql_function!(slot_progress);
fn slot_progress(_: &Call) -> Result<Value> {
    Ok(progress::measure_slots())
}

sql_function!(try_read);
fn try_read(call: &Call) -> Result<Value> {
    role::require_superuser();
    let limit = Duration::from_millis(call.value::<i64>(2).unwrap_or_default().unsigned_abs());
    watching(|| trial_read::try_read(&call.text(0).unwrap_or_default(), call.value(1) == Some(true), limit))
        .map(Value::from)
}
