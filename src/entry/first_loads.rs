//! The SQL of first loads: `snapshot` and `backfill`.

use wal2cdc_core::Result;

use super::arguments;
use crate::api::backfill::{self, Arguments};
use crate::api::snapshot::{Listing, SnapshotReader};
use crate::api::snapshot_part::{self, PartReader};
use crate::pg::deadlocks::watching;
use crate::pg::fmgr::call::{Call, Returned, sql_function};

sql_function!(snapshot);
fn snapshot(call: &Call) -> Result<Returned<'_>> {
    call.stream(|| watching(|| SnapshotReader::start(arguments::options(call, 0)?)))
}

sql_function!(snapshot_tables);
fn snapshot_tables(call: &Call) -> Result<serde_json::Value> {
    let listing = if call.value(1) == Some(true) { Listing::InParts } else { Listing::Captured };
    watching(|| snapshot_part::tables(arguments::options(call, 0)?, listing))
}

sql_function!(snapshot_part);
fn snapshot_part(call: &Call) -> Result<Returned<'_>> {
    call.stream(|| {
        let request = call.text(1).unwrap_or_default();
        watching(|| {
            PartReader::start(call.text(0).unwrap_or("{}".into()), &request, call.value(2), call.value(3))
        })
    })
}

// It notes who its caller is, and then takes the rights that it needs.
sql_function!(backfill);
fn backfill(call: &Call) -> Result<()> {
    let arguments = Arguments {
        feed: call.value(0),
        table: call.value(1),
        chunk_rows: call.value(2),
        restart: call.value(3) == Some(true),
        condition: call.value(4),
        max_lag: call.value(5),
        skip_keyless: call.value(6) == Some(true),
    };
    call.procedure(|transactions| backfill::backfill(transactions, arguments))
}
