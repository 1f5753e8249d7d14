//! Measures every slot for the view `wal2cdc.slots`. [`wal2cdc_core::progress`] has the method.

use std::collections::BTreeMap;
use std::fs;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};
use wal2cdc_core::progress::{Moment, Progress, SlotState, Visit, Wal};

use super::own_writes;
use crate::pg::fmgr::spi;
use crate::pg::fmgr::subtransaction::attempt;
use crate::pg::scan::wal_records;
use crate::pg::value::{Lsn, Timestamp};
use crate::pg::wal;

/// What the last look found. A file serves every database, a read-only transaction and a standby, and needs no
/// preloaded library. Backups leave its directory out, and losing it costs only time.
const LAST_LOOK: &str = "pg_stat_tmp/wal2cdc_slots.json";
/// The most WAL that one look reads for one search, and for all.
const SEARCH_BYTES: u64 = 128 << 20;
const LOOK_BYTES: u64 = 512 << 20;
/// What a search may read once the look has had its fill, so that slots far behind do not hide the others.
const LEAST_BYTES: u64 = 1 << 20;

struct BoundedWal {
    end: u64,
    bytes_left: u64,
}

impl Wal for BoundedWal {
    fn scan(&mut self, from: u64, to: u64, visit: &mut Visit) -> u64 {
        let to = to.min(from.saturating_add(self.bytes_left.clamp(LEAST_BYTES, SEARCH_BYTES)));
        if from >= to {
            return from;
        }
        // A checkpoint can remove the WAL meanwhile.
        let reached = attempt(|| wal_records::scan(from, to, self.end, visit)).unwrap_or(from);
        self.bytes_left = self.bytes_left.saturating_sub(reached.saturating_sub(from));
        reached
    }
}

/// Each slot's measures, by its name.
pub fn measure_slots() -> Value {
    let (slots, moment) = (slots(), moment());
    let mut wal = BoundedWal { end: moment.end, bytes_left: LOOK_BYTES };
    let mut before: BTreeMap<String, Progress> =
        fs::read(LAST_LOOK).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let (mut measures, mut after) = (BTreeMap::new(), BTreeMap::new());
    for slot in &slots {
        let mut progress = before.remove(&slot.name).unwrap_or_default();
        measures.insert(&slot.name, progress.measure(slot, &moment, &mut wal));
        after.insert(&slot.name, progress);
    }
    remember(&json!(after).to_string());
    json!(measures)
}

/// Health must be told on a full disk too, so a failure is none.
fn remember(json: &str) {
    let draft = format!("{LAST_LOOK}.{}", std::process::id());
    if fs::write(&draft, json).and_then(|()| fs::rename(&draft, LAST_LOOK)).is_err() {
        fs::remove_file(&draft).ok();
    }
}

fn slots() -> Vec<SlotState> {
    let slots = "SELECT slot_name, datoid, restart_lsn, position, is_elsewhere, answered_at, moved_at,
                        moved_at IS NOT NULL AND slot_name IN (SELECT name FROM wal2cdc._feeds)
                 FROM wal2cdc._slot_readers WHERE restart_lsn IS NOT NULL AND position IS NOT NULL AND NOT is_lost";
    spi::query(slots, &[], |row| {
        let name: String = row.value(0);
        let feed = name.clone();
        let captures = Box::new(move |target| own_writes::is_captured(&feed, target));
        SlotState {
            captures: if row.value(7) { Some(captures) } else { None },
            database: row.get(1),
            restart_lsn: row.value::<Lsn>(2).0,
            position: row.value::<Lsn>(3).0,
            is_elsewhere: row.value(4),
            answered_at: row.get(5).map(|Timestamp(at)| at),
            read_at: row.get(6).map(|Timestamp(at)| at),
            saved_at: saved_at(&name).unwrap_or_default().0,
            name,
        }
    })
}

fn saved_at(slot: &str) -> Option<Timestamp> {
    let modified = fs::metadata(format!("pg_replslot/{slot}/state")).ok()?.modified().ok()?;
    Some(Timestamp::from_unix_micros(modified.duration_since(UNIX_EPOCH).ok()?.as_micros().try_into().ok()?))
}

fn moment() -> Moment {
    let own_files = "SELECT d.oid, f.relfilenode
                     FROM pg_depend JOIN pg_extension e ON e.oid = refobjid AND extname = 'wal2cdc'
                     JOIN pg_class c ON c.oid = objid JOIN pg_class f ON f.oid IN (c.oid, c.reltoastrelid)
                     JOIN pg_database d ON datname = current_database()
                     WHERE refclassid = 'pg_extension'::regclass AND classid = 'pg_class'::regclass AND c.relkind = 'r'";
    Moment {
        oldest_xid: spi::scalar("SELECT xid FROM wal2cdc._open_writers ORDER BY age(xid) DESC LIMIT 1", &[]),
        own_files: spi::query(own_files, &[], |row| (row.value(0), row.value(1))),
        // Reading up to anything but the end of a record could wait.
        end: wal::flush(),
        now: Timestamp::now().0,
    }
}
