//! The launcher, which starts a worker for each database with change logs.

use std::fs;
use std::time::Instant;

use wal2cdc_core::history::pace::PAUSE;
use wal2cdc_core::history::{Roster, database_of_slot, slot_of_database, worker_limit};

use crate::api::workers;
use crate::pg::backend::in_transaction;
use crate::pg::catalog::databases;
use crate::pg::worker::{self, Handle};

/// Each slot is a directory here. The data directory is the working directory.
const SLOTS: &str = "pg_replslot";

/// Set in a worker's argument, above the database's OID, for that database's first worker since the server's start.
pub const FIRST_WORKER: u64 = 1 << 32;

pub fn databases_with_logs() -> Vec<u32> {
    let slots = fs::read_dir(SLOTS).into_iter().flatten().flatten();
    slots.filter_map(|slot| database_of_slot(slot.file_name().to_str()?)).collect()
}

pub fn limit() -> usize {
    worker_limit(worker::max_worker_processes())
}

pub fn run() {
    workers::connect(0);
    let mut roster = Roster::default();
    loop {
        let mut wanted = databases_with_logs();
        if !wanted.is_empty() {
            let open = in_transaction(databases::open);
            wanted.retain(|database| open.contains(database));
        }
        roster.update(&wanted, Handle::is_running);
        roster.note_failures(Instant::now(), failures);
        roster.fill(limit(), Instant::now(), |database, is_first| {
            let argument = u64::from(database) | if is_first { FIRST_WORKER } else { 0 };
            Handle::start("wal2cdc log worker", "log_worker", argument)
        });
        worker::idle(PAUSE / 2);
    }
}

/// A file, since a crash wipes all memory and rolls every table back. It goes with its slot.
fn failures_file(database: u32) -> String {
    format!("{SLOTS}/{}/wal2cdc_failures", slot_of_database(database))
}

/// How many workers in a row have died in their work.
fn failures(database: u32) -> u32 {
    fs::read_to_string(failures_file(database)).map_or(0, |count| count.parse().unwrap_or(1))
}

/// Counts a failure beforehand, and takes it back if `work` returns.
pub fn counting_failure<T>(database: u32, work: impl FnOnce() -> T) -> T {
    // Without the file a failure is only retried sooner.
    let _ = fs::write(failures_file(database), failures(database).saturating_add(1).to_string());
    let result = work();
    clear_failures(database);
    result
}

pub fn clear_failures(database: u32) {
    let _ = fs::remove_file(failures_file(database));
}
