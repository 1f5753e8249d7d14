//! Whether what has been sent of a table still counts.

use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

/// What the rows that were read from a table depend on. If it changes, they may be stale with no event to say so.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScanBasis {
    /// The index that orders the rows.
    pub key_index: u32,
    /// The table's name in events, its file, and its ties to parents and publications. Release 0.1.0 did not store it.
    pub version: Option<String>,
}

impl ScanBasis {
    pub fn holds(&self, now: &Self) -> bool {
        self.key_index == now.key_index && (self.version.is_none() || self.version == now.version)
    }
}

/// The stored progress of a table, or of one of the partitions that are sent under its name.
#[derive(Clone, Debug)]
pub struct StoredProgress {
    pub relation: u32,
    /// That of the BEGIN marker, until the END.
    pub id: Option<String>,
    /// `None` before the first chunk.
    pub basis: Option<ScanBasis>,
    pub is_finished: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Begin,
    /// A member has changed or left since its rows were read.
    StartOver,
    GoOn,
    /// Release 0.1.0 began it, and sent no marker.
    GoOnUnmarked,
    Ended,
}

/// Decides how a backfill goes on from what it has stored. `members` are the tables that hold the rows now.
pub fn judge(
    stored: &[StoredProgress],
    members: &FxHashMap<u32, &ScanBasis>,
    wants_markers: bool,
) -> Verdict {
    let is_overtaken = |row: &StoredProgress| {
        row.basis.as_ref().is_some_and(|then| !members.get(&row.relation).is_some_and(|now| then.holds(now)))
    };
    if stored.iter().any(is_overtaken) {
        return Verdict::StartOver;
    }
    let is_from_0_1 = |row: &StoredProgress| row.basis.as_ref().is_some_and(|basis| basis.version.is_none());
    if stored.iter().any(|row| row.id.is_some()) {
        Verdict::GoOn
    } else if stored.len() == members.len() && stored.iter().all(|row| row.is_finished) {
        Verdict::Ended
    } else if !wants_markers && stored.iter().any(is_from_0_1) {
        Verdict::GoOnUnmarked
    } else {
        Verdict::Begin
    }
}

/// Tells apart the backfills of one table, so that each resumes only its own. Empty for that of all rows.
///
/// Makes the text that tells one request for a table from another. `condition` comes with the role and the
/// `search_path` that give it its meaning.
pub fn request_key(partition: Option<u32>, condition: Option<(&[u8], u32, &str)>) -> String {
    if partition.is_none() && condition.is_none() {
        return String::new();
    }
    hex::encode(Sha256::digest(serde_json::to_vec(&(partition, condition)).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn basis(version: &str) -> ScanBasis {
        ScanBasis { key_index: 7, version: Some(version.into()) }
    }

    fn row(relation: u32, version: Option<&str>, is_finished: bool) -> StoredProgress {
        StoredProgress { relation, id: Some("x".into()), basis: version.map(basis), is_finished }
    }

    fn verdict(stored: &[StoredProgress], members: &[u32]) -> Verdict {
        let now = basis("a");
        judge(stored, &members.iter().map(|&member| (member, &now)).collect(), false)
    }

    #[test]
    fn a_member_that_changes_or_leaves_matters_once_it_has_been_read() {
        let stored = [row(1, Some("a"), true), row(2, None, false)];
        assert_eq!(verdict(&stored, &[1, 2, 3]), Verdict::GoOn);
        assert_eq!(verdict(&stored, &[1]), Verdict::GoOn);
        assert_eq!(verdict(&stored, &[2]), Verdict::StartOver);
        assert_eq!(verdict(&[row(1, Some("b"), false)], &[1]), Verdict::StartOver);
    }

    #[test]
    fn a_finished_table_begins_again_for_a_new_member() {
        assert_eq!(verdict(&[row(1, Some("a"), true)], &[1]), Verdict::GoOn);
        let ended = [StoredProgress { id: None, ..row(1, Some("a"), true) }];
        assert_eq!(verdict(&ended, &[1]), Verdict::Ended);
        assert_eq!(verdict(&ended, &[1, 2]), Verdict::Begin);
        assert_eq!(verdict(&[], &[1]), Verdict::Begin);
    }

    #[test]
    fn a_run_of_the_first_release_goes_on_unless_markers_are_wanted() {
        let then = ScanBasis { key_index: 7, version: None };
        let stored = [StoredProgress { relation: 1, id: None, basis: Some(then), is_finished: false }];
        assert_eq!(verdict(&stored, &[1]), Verdict::GoOnUnmarked);
        assert_eq!(judge(&stored, &[(1, &basis("a"))].into_iter().collect(), true), Verdict::Begin);
    }

    #[test]
    fn each_request_has_its_own_key() {
        let mut keys = vec![
            request_key(None, None),
            request_key(Some(1), None),
            request_key(None, Some((b"a", 10, "public"))),
            request_key(None, Some((b"b", 10, "public"))),
            request_key(None, Some((b"a", 11, "public"))),
            request_key(None, Some((b"a", 10, "other"))),
        ];
        assert_eq!(keys[0], "");
        keys.sort();
        keys.dedup();
        assert_eq!(keys.len(), 6);
    }
}
