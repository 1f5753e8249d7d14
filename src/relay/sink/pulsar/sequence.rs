//! Gives each record a producer's name and a sequence id. Under deduplication a broker drops a message whose id is not
//! above the last that it has stored for that name, so a wrong one would lose a record.

use crate::record::{Origin, Record, RecordPosition};

/// An id's low bits count a transaction's records. The 29 above them hold the low half of the commit's position, whose
/// last three bits are zero. The high half is in the name.
const INDEX_BITS: u32 = 34;

pub struct Sequencer {
    /// With `count`, numbers the records that have no lasting position.
    run: u64,
    count: u64,
}

impl Sequencer {
    pub fn new(run: u64) -> Self {
        Self { run, count: 0 }
    }

    /// A record of a streamed transaction gets the same again in a replay of the same `series`.
    pub fn next(&mut self, record: &Record, series: u64) -> (String, u64) {
        let RecordPosition { commit_lsn, index, xid, .. } = record.position;
        // A heartbeat, or a message outside a transaction, can have the position of the next commit.
        if record.origin == Origin::Stream && (index > 1 || xid.is_some()) {
            let (high, low) = (commit_lsn.0 >> 32, u64::from(commit_lsn.0 as u32));
            return (format!("wal2cdc-{series:016x}-{high:X}"), (low >> 3 << INDEX_BITS) + index);
        }
        self.count += 1;
        (format!("wal2cdc-{:016x}", self.run), self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(sequencer: &mut Sequencer, lsn: u64, index: u64, xid: &str, origin: Origin) -> (String, u64) {
        let position = format!(r#"{{"commit_lsn":{lsn},"index":{index},"last":false,"xid":{xid}}}"#);
        let line = format!(r#"{{"topic":"t","key":1,"value":1,"headers":{{}},"position":{position}}}"#);
        let mut records = Vec::new();
        Record::parse_lines(line.as_bytes(), &mut records).unwrap();
        records[0].origin = origin;
        sequencer.next(&records[0], 7)
    }

    #[test]
    fn ids_rise_under_each_name_fit_a_long_and_survive_a_restart() {
        let places =
            [(8, 1), (8, 5_000_000_000), (48, 1), (0xFFFF_FFF8, 9), (0x1_0000_0020, 1), (0x1_0000_0020, 2)];
        let run =
            |run| places.map(|(lsn, index)| next(&mut Sequencer::new(run), lsn, index, "5", Origin::Stream));
        let ids = run(1);
        assert!(ids.is_sorted() && ids.windows(2).all(|pair| pair[0] != pair[1]));
        assert!(ids.iter().all(|(_, id)| i64::try_from(*id).is_ok()) && ids[3].0 != ids[4].0);
        assert_eq!(ids, run(2));
    }

    #[test]
    fn a_record_without_a_lasting_position_is_never_taken_for_another() {
        let mut sequencer = Sequencer::new(1);
        let heartbeat = next(&mut sequencer, 8, 1, "null", Origin::Stream);
        let row = next(&mut sequencer, 8, 2, "5", Origin::Table);
        assert!(heartbeat.0 == row.0 && heartbeat.1 < row.1);
        assert_ne!(row.0, next(&mut sequencer, 8, 1, "5", Origin::Stream).0);
        assert_ne!(row.0, next(&mut Sequencer::new(2), 8, 2, "5", Origin::Table).0);
    }
}
