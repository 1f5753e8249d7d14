//! The SQL functions of change logs.
//!
//! None is SECURITY DEFINER, which would hide the caller. Each notes who that is, and then takes the rights it needs.

use serde_json::{Value, json};
use wal2cdc_core::error::Code;
use wal2cdc_core::history::{Images, WantedImages, image};
use wal2cdc_core::{Error, Result};

use crate::logs::slot::LogPosition;
use crate::logs::{self, identity, refresh, setup, table};
use crate::pg::deadlocks::watching;
use crate::pg::fmgr::call::{Call, sql_function};
use crate::pg::fmgr::{role, spi};
use crate::pg::jsonb::Jsonb;
use crate::pg::server::Server;
use crate::pg::value::Timestamp;
use crate::pg::wal;

/// An argument that lists columns.
fn column_names(call: &Call, index: usize) -> Result<Option<Vec<String>>> {
    let null = || Error::option("a column's name is null", "Give each column's name, without quotes.");
    let names: Option<Vec<Option<String>>> = call.value(index);
    names.map(|names| names.into_iter().collect::<Option<_>>().ok_or_else(null)).transpose()
}

/// The first two arguments.
fn table_and_key(call: &Call) -> Result<(u32, Jsonb)> {
    let null =
        || Error::option("the table or the key is null", r#"Name a row, as in ('orders', '{"id": 1}')."#);
    call.value(0).zip(call.value::<Jsonb>(1)).ok_or_else(null)
}

sql_function!(enable_log);
fn enable_log(call: &Call) -> Result<Option<u32>> {
    let (caller, images) =
        (role::current_user(), WantedImages::parse(call.text(1).as_deref(), call.text(2).as_deref())?);
    let excluded = column_names(call, 4)?;
    watching(|| role::as_superuser(|| setup::enable(caller, call.value(0), images, call.value(3), excluded)))
}

sql_function!(disable_log);
fn disable_log(call: &Call) -> Result<()> {
    let caller = role::current_user();
    watching(|| role::as_superuser(|| setup::disable(caller, call.value(0))))
}

sql_function!(restart_logs);
fn restart_logs(_: &Call) -> Result<()> {
    watching(|| role::as_superuser(setup::restart))
}

sql_function!(refresh_logs);
fn refresh_logs(call: &Call) -> Result<()> {
    call.procedure(refresh::refresh_logs)
}

sql_function!(row_at);
fn row_at(call: &Call) -> Result<Option<Jsonb>> {
    let row = match (call.value(0), call.value::<Jsonb>(1), call.value(2)) {
        (Some(table), Some(key), Some(moment)) => watching(|| logs::row_at::row_at(table, key, moment))?,
        _ => None,
    };
    Ok(row)
}

sql_function!(history);
fn history(call: &Call) -> Result<()> {
    let ((table, key), mut spool) = (table_and_key(call)?, call.spool());
    let too_large = || {
        Error::new(Code::ConfigurationLimit, "the row's history exceeds temp_file_limit", "Raise that limit.")
    };
    watching(|| {
        logs::history::history(table, key, |entry| {
            spool.extend([entry].into_iter()).then_some(()).ok_or_else(too_large)
        })
    })
}

sql_function!(erase);
fn erase(call: &Call) -> Result<i64> {
    let (table, key) = table_and_key(call)?;
    watching(|| logs::erase::erase(table, key, column_names(call, 2)?))
}

sql_function!(key_literals);
fn key_literals(call: &Call) -> Result<Option<Jsonb>> {
    let literals = call.record(0)?.zip(call.text(1)).map(|((key_type, _), keys)| {
        Jsonb::from_utf8(&wal2cdc_core::history::key_literals(&key_type, &keys))
    });
    Ok(literals)
}

sql_function!(log_key);
fn log_key(call: &Call) -> Result<Option<Jsonb>> {
    Ok(call.value::<Jsonb>(0).map(table::indexable))
}

sql_function!(row_image);
fn row_image(call: &Call) -> Result<Option<Jsonb>> {
    let Some((data_type, value)) = call.record(0)? else { return Ok(None) };
    let server = Server::new();
    let text = image(&data_type, &value, &server)?;
    server.restore_settings();
    Ok(Some(Jsonb::parse(&text)))
}

sql_function!(prepare_logged_partitions);
fn prepare_logged_partitions(call: &Call) -> Result<()> {
    if let Some(partition) = call.new_partition() {
        role::as_superuser(|| identity::prepare_partition(partition))?;
    }
    Ok(())
}

sql_function!(weak_log_identities);
fn weak_log_identities(call: &Call) -> Result<Value> {
    let images = Images::parse(call.text(1).as_deref(), call.text(2).as_deref())?;
    let weak = identity::weak(call.value(0).unwrap_or_default(), images);
    Ok(weak.into_iter().map(|(table, needed)| json!({"relation": table, "needed": needed})).collect())
}

sql_function!(first_unlogged_commit);
fn first_unlogged_commit(_: &Call) -> Result<Option<Timestamp>> {
    role::require_superuser();
    let position = spi::with_latest_snapshot(LogPosition::find).filter(|position| !position.is_handed_over);
    position.map_or(Ok(None), |position| position.first_unread_commit(0, wal::flush()))
}
