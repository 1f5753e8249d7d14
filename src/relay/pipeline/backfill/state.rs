//! What is stored with the position. It is written at every commit, so a table takes only a few bytes.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::inventory::{Inventory, Standing};
use super::oids::{Checksums, Oids};
use super::signals::SignalState;
use crate::source::tables::CapturedTable;
use crate::source::tables::keys::Bound;

const MAX_UNFINISHED: usize = 4;
const MAX_FINISHED: usize = 8;
/// After this long, whoever asks for the same tables again expects all their rows.
const RESUMABLE_FOR: Duration = Duration::from_secs(24 * 3600);

/// The tables that the relay knows, and the progress of backfills.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackfillState {
    pub(super) inventory: Inventory,
    /// The newest is last.
    pub(super) unfinished: Vec<Progress>,
    /// The last requests that were met, with their rows. A command that has missed its answer asks again.
    pub(super) finished: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signals: Option<SignalState>,
}

/// How far a backfill has got.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// What was asked for. A request with the same subject goes on from here.
    pub subject: String,
    /// The checksum of the settings that the rows were sent under.
    pub settings: u32,
    /// In seconds since 1970.
    pub saved_at: u64,
    pub rows: u64,
    /// The tables whose rows have all been sent, each with its version of that time.
    pub sent: Checksums,
    /// Those among them that no END marker has followed yet.
    pub open: Oids,
    /// The name that rows are being sent under, and the id of its markers.
    pub begun: Option<(String, String)>,
    pub cursor: Option<Cursor>,
}

/// How far a table has been read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub table: u32,
    /// The table's version and the index. Under others the bound means nothing.
    pub version: (u32, u32),
    /// `None` at the start of the second pass.
    pub after: Option<Bound>,
    /// The oldest transaction that the first chunk's snapshot could not see.
    pub since: u32,
    /// Whether the key is being walked again, for the rows that have changed since then.
    pub is_second_pass: bool,
}

impl Progress {
    /// Makes the name that is being sent start over, with a new BEGIN marker.
    pub fn reopen(&mut self) {
        for table in std::mem::take(&mut self.open).iter() {
            self.sent.remove(table);
        }
        (self.begun, self.cursor) = (None, None);
    }

    /// Forgets what was sent of a table, and says whether there was anything.
    pub fn forget(&mut self, table: u32) -> bool {
        self.sent.remove(table) | self.cursor.take_if(|cursor| cursor.table == table).is_some()
    }

    fn is_recent(&self) -> bool {
        now().saturating_sub(self.saved_at) < RESUMABLE_FOR.as_secs()
    }
}

impl BackfillState {
    /// Says in a sentence for each how far the unfinished backfills are.
    pub fn describe(&self) -> Vec<String> {
        let describe = |progress: &Progress| {
            let place = progress.begun.as_ref().map_or(String::new(), |(name, _)| format!(", in {name}"));
            format!("interrupted after {} rows{place}", progress.rows)
        };
        self.unfinished.iter().filter(|progress| progress.is_recent()).map(describe).collect()
    }

    /// Notes that the sink has a table's rows, under the name that its events carry.
    pub fn note_loaded(&mut self, table: &CapturedTable) {
        self.inventory.set(table.oid, Standing::loaded(table));
    }

    /// Notes that the first load has ended after these tables. The next survey reports the others.
    pub fn note_load_given_up(&mut self, finished: impl Iterator<Item = u32>) {
        self.inventory.given_up_after = Some(finished.collect());
    }

    /// Gives the progress to go on from, which may be none yet.
    pub(super) fn resume(&self, subject: String, settings: u32) -> Progress {
        let is_same = |progress: &&Progress| progress.subject == subject && progress.settings == settings;
        let found = self.unfinished.iter().find(is_same).filter(|progress| progress.is_recent());
        found.cloned().unwrap_or(Progress { subject, settings, ..Progress::default() })
    }

    pub(super) fn save(&mut self, progress: &Progress) {
        self.unfinished.retain(|other| other.subject != progress.subject && other.is_recent());
        self.unfinished.drain(..self.unfinished.len().saturating_sub(MAX_UNFINISHED - 1));
        self.unfinished.push(Progress { saved_at: now(), ..progress.clone() });
    }

    pub(super) fn finish(&mut self, request: Option<String>, progress: &Progress) {
        self.unfinished.retain(|other| other.subject != progress.subject);
        self.finished.extend(request.map(|id| (id, progress.rows)));
        self.finished.drain(..self.finished.len().saturating_sub(MAX_FINISHED));
    }

    /// Forgets what was sent of a table that is not captured any more: its changes are being missed.
    pub(super) fn forget(&mut self, table: u32) {
        for progress in &mut self.unfinished {
            progress.forget(table);
        }
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_tables_take_little_room_and_read_back() {
        let oids = || (0..10_000).map(|table| 4_000_000_000 + table * 7);
        let mut state = BackfillState::default();
        oids().for_each(|oid| state.inventory.set(oid, Standing::Loaded(!oid)));
        let mut progress = Progress::default();
        oids().for_each(|oid| progress.sent.set(oid, !oid));
        state.save(&progress);
        let stored = serde_json::to_vec(&state).unwrap();
        // Each table is there twice, with two bytes for its number and less than six for a checksum.
        assert!(stored.len() < 150_000, "{}", stored.len());
        assert_eq!(serde_json::from_slice::<BackfillState>(&stored).unwrap(), state);
    }

    #[test]
    fn only_the_same_recent_request_under_the_same_settings_resumes() {
        let mut state = BackfillState::default();
        state.save(&Progress { subject: "all".into(), settings: 1, rows: 5, ..Progress::default() });
        assert_eq!(state.resume("all".into(), 1).rows, 5);
        assert_eq!(state.resume("all".into(), 2).rows, 0);
        assert_eq!(state.resume("other".into(), 1).rows, 0);
        state.unfinished[0].saved_at -= RESUMABLE_FOR.as_secs();
        assert_eq!(state.resume("all".into(), 1).rows, 0);
    }
}
