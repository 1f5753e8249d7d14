//! Gives each record a producer's name and a sequence id, and makes sure that what a broker drops by them is a repeat.
//!
//! Under deduplication a broker drops a message whose id is not above the last that it has stored for that name in that
//! partition. That is right for the transactions before the last id's own, which the partition has whole. But that one may
//! come back with other records, as after a change of a feed's options. So an id ends in a checksum of the transaction up to
//! its record, and a replay must meet the broker's last id exactly. If it does not, all is sent again under other names.

use std::collections::HashSet;

use crate::error::{Error, Result};
use crate::record::{Origin, Record, RecordPosition};

/// From its high end an id has 27 bits of the commit's position, these of the record's index, and these of the checksum.
/// What does not fit of the first two is in the name.
const INDEX_BITS: u32 = 16;
const CHECKSUM_BITS: u32 = 20;
/// Two commits lie at least 2^5 bytes apart.
const SPARE_LSN_BITS: u32 = 5;

pub struct Sequencer {
    /// With `count`, numbers the records that have no lasting position.
    run: u64,
    count: u64,
    /// Changes the names of streamed records.
    salt: u64,
    /// The producers that have had a message dropped which is not yet known to be a repeat.
    doubted: HashSet<String>,
    has_diverged: bool,
}

impl Sequencer {
    pub fn new(run: u64) -> Self {
        Self { run, count: 0, salt: 0, doubted: HashSet::new(), has_diverged: false }
    }

    /// A record of a streamed transaction gets the same again in a replay of the same `series`.
    pub fn next(&mut self, record: &Record, series: u64) -> (String, u64) {
        let RecordPosition { commit_lsn, index, xid, .. } = record.position;
        // A heartbeat, or a message outside a transaction, can have the position of the next commit.
        if record.origin == Origin::Table || (index == 1 && xid.is_none()) {
            self.count += 1;
            return (format!("wal2cdc-{:016x}", self.run), self.count << CHECKSUM_BITS);
        }
        let name =
            format!("wal2cdc-{:016x}-{:X}-{}", series ^ self.salt, commit_lsn.0 >> 32, index >> INDEX_BITS);
        let place =
            (u64::from(commit_lsn.0 as u32 >> SPARE_LSN_BITS) << INDEX_BITS) + index % (1 << INDEX_BITS);
        (name, (place << CHECKSUM_BITS) + u64::from(record.fingerprint()) % (1 << CHECKSUM_BITS))
    }

    /// Takes the id that a producer is about to send, and the last that its broker had when the producer was made.
    ///
    /// `false` once a replay has diverged. Nothing is to be sent then, and [`settle`](Self::settle) fails.
    pub fn admit(&mut self, producer: &str, id: u64, stored: Option<u64>) -> bool {
        let (place, transaction) = (|id| id >> CHECKSUM_BITS, |id| id >> (CHECKSUM_BITS + INDEX_BITS));
        match stored {
            Some(stored) if id == stored => drop(self.doubted.remove(producer)),
            Some(stored) if place(id) < place(stored) => {
                self.doubted.extend((transaction(id) == transaction(stored)).then(|| producer.to_owned()));
            }
            Some(stored) if place(id) == place(stored) => self.has_diverged = true,
            _ => self.has_diverged |= self.doubted.contains(producer),
        }
        !self.has_diverged
    }

    /// Fails unless all that has been dropped is known to be a repeat. The position must not move then.
    pub fn settle(&mut self) -> Result<()> {
        if self.doubted.is_empty() && !self.has_diverged {
            return Ok(());
        }
        self.salt = self.salt.wrapping_add(self.run | 1);
        Err(Error::transient("Pulsar has a part of a transaction that may have come back with other records")
            .hint("Nothing is lost. The records since the last commit are sent again, and may repeat."))
    }

    /// Begins again at the stored position.
    pub fn rewind(&mut self) {
        (self.doubted, self.has_diverged) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(
        sequencer: &mut Sequencer,
        (lsn, index, checksum): (u64, u64, u32),
        xid: &str,
        origin: Origin,
    ) -> (String, u64) {
        let position = format!(r#"{{"commit_lsn":{lsn},"index":{index},"last":false,"xid":{xid}}}"#);
        let line = format!(r#"{{"topic":"t","key":1,"value":1,"headers":{{}},"position":{position}}}"#);
        let mut records = Vec::new();
        Record::parse_lines(line.as_bytes(), &mut records).unwrap();
        (records[0].origin, records[0].position.checksum) = (origin, checksum);
        sequencer.next(&records[0], 7)
    }

    fn streamed(sequencer: &mut Sequencer, place: (u64, u64, u32)) -> (String, u64) {
        next(sequencer, place, "5", Origin::Stream)
    }

    #[test]
    fn ids_rise_under_each_name_fit_a_long_and_survive_a_restart() {
        let places = [
            (8, 1),
            (8, 65_535),
            (8, 65_536),
            (8, 5_000_000_000),
            (48, 1),
            (0xFFFF_FFF8, 65_535),
            (1 << 32, 1),
        ];
        let run = |run| {
            places.map(|(lsn, index)| streamed(&mut Sequencer::new(run), (lsn, index, !(index as u32))))
        };
        let ids = run(1);
        for (place, (name, id)) in ids.iter().enumerate() {
            assert!(ids[..place].iter().all(|(other, earlier)| other != name || earlier < id), "{place}");
            assert!(i64::try_from(*id).is_ok());
        }
        assert_eq!(ids, run(2));
    }

    #[test]
    fn a_record_without_a_lasting_position_is_never_taken_for_another() {
        let mut sequencer = Sequencer::new(1);
        let heartbeat = next(&mut sequencer, (8, 1, 0), "null", Origin::Stream);
        let row = next(&mut sequencer, (8, 2, 0), "5", Origin::Table);
        assert!(heartbeat.0 == row.0 && heartbeat.1 < row.1);
        assert_ne!(row.0, streamed(&mut sequencer, (8, 1, 0)).0);
        assert_ne!(row.0, next(&mut Sequencer::new(2), (8, 2, 0), "5", Origin::Table).0);
    }

    #[test]
    fn a_replay_must_meet_the_brokers_last_id() {
        let (name, stored) = streamed(&mut Sequencer::new(1), (100, 3, 33));
        for (replay, is_same) in [
            (&[(8, 1, 9), (100, 1, 11), (100, 3, 33), (100, 4, 44)][..], true),
            (&[(8, 1, 9), (200, 1, 11)], true),
            (&[(100, 4, 44)], true),
            (&[(100, 1, 11), (100, 3, 34)], false),
            (&[(100, 3, 32)], false),
            (&[(100, 1, 11), (100, 4, 44)], false),
            (&[(100, 1, 11)], false),
        ] {
            let mut sequencer = Sequencer::new(2);
            for place in replay {
                let (_, id) = streamed(&mut sequencer, *place);
                sequencer.admit("producer", id, Some(stored));
            }
            assert_eq!(sequencer.settle().is_ok(), is_same, "{replay:?}");
            assert_eq!(streamed(&mut sequencer, (100, 1, 11)).0 == name, is_same);
        }
    }
}
