//! The order of a snapshot's tables, and the marks on its rows. Both are Debezium's.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::host::Host;
use crate::model::Operation;
use crate::options::{AfterImage, Filter, Settings};
use crate::plan::Plan;

/// `source.snapshot` of a backfill's rows.
pub const INCREMENTAL: &str = "incremental";

/// What lies next to a row, on one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Neighbour {
    Nothing,
    OtherTable,
    SameTable,
}

/// What can follow the last row of a part of a snapshot.
pub const ENDINGS: [Neighbour; 3] = [Neighbour::SameTable, Neighbour::OtherTable, Neighbour::Nothing];

/// What the relay asks of `wal2cdc._snapshot_part`.
#[derive(Serialize, Deserialize)]
pub struct PartRequest {
    pub table: u32,
    /// The schema and the name by which the relay knows the table.
    pub name: (String, String),
    /// What precedes the first row. `None` for a backfill's rows, whose marks do not depend on it.
    pub before: Option<Neighbour>,
    pub lsn: u64,
    pub commit_lsn: u64,
    /// The events' ordinals follow this one.
    pub ordinal: u64,
    /// The read fails unless the table is captured, and has this fingerprint.
    pub fingerprint: Option<u32>,
    /// The read fails unless the options, with those that a feed has stored, have this checksum.
    pub options: Option<u32>,
}

/// Whether the stream may lack some of a row whose key changes, even if the row has no TOAST value.
pub fn has_partial_moves(settings: &Settings, plan: &Plan) -> bool {
    let is_sent = |operation| !settings.skipped.has(operation) && plan.takes(operation, None);
    plan.after == AfterImage::Changed || !is_sent(Operation::Update) || !is_sent(Operation::Create)
}

/// Returns `source.snapshot` of a snapshot's row.
pub fn mark(previous: Neighbour, next: Neighbour) -> &'static str {
    match (previous, next) {
        (_, Neighbour::Nothing) => "last",
        (Neighbour::Nothing, _) => "first",
        (_, Neighbour::OtherTable) => "last_in_data_collection",
        (Neighbour::OtherTable, _) => "first_in_data_collection",
        (Neighbour::SameTable, Neighbour::SameTable) => "true",
    }
}

/// The mark of a row while it is not known what follows. It is the longest that the row can get, so that an event which
/// fits `max.event.bytes` with it fits in the end.
pub fn provisional_mark(previous: Neighbour) -> &'static str {
    let marks =
        [Neighbour::Nothing, Neighbour::OtherTable, Neighbour::SameTable].map(|next| mark(previous, next));
    marks.into_iter().max_by_key(|mark| mark.len()).unwrap_or_default()
}

/// Sorts tables by the first pattern of `table.include.list` that names them, then by name.
pub fn rank(settings: &Settings, plan: &Plan, host: &dyn Host) -> Result<impl Ord + use<>> {
    let (names, mut listed) = (plan.names(), None);
    if let Filter::Include(patterns) = &settings.tables {
        for name in &names {
            listed = listed.or(patterns.position(name, host)?);
        }
    }
    Ok((listed.unwrap_or(usize::MAX), names))
}
