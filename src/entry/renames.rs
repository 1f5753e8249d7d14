//! The SQL functions by which a feed follows renames.

use wal2cdc_core::Result;

use crate::api::former_names;
use crate::pg::fmgr::call::{Call, sql_function};
use crate::pg::fmgr::role;

sql_function!(note_names);
fn note_names(call: &Call) -> Result<()> {
    role::require_superuser();
    former_names::note_feed(&call.text(0).unwrap_or_default(), call.value(1) == Some(true))
}

sql_function!(sync_rename_trigger);
fn sync_rename_trigger(_: &Call) -> Result<()> {
    role::require_superuser();
    former_names::sync_trigger();
    Ok(())
}

sql_function!(before_rename);
fn before_rename(call: &Call) -> Result<()> {
    if let Some(command) = call.renaming() {
        role::as_superuser(|| former_names::note_before(command))?;
    }
    Ok(())
}

sql_function!(renamed_tables);
fn renamed_tables(call: &Call) -> Result<serde_json::Value> {
    Ok(former_names::renamed_tables(&call.text(0).unwrap_or_default()).into())
}
