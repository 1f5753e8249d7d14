//! The little that measuring a slot needs of the WAL.

use std::ops::ControlFlow;

/// What a record changes or sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// By its number.
    File(u32),
    Table(u32),
    Message,
}

pub enum WalRecord<'a> {
    /// A change of rows in the file with this number. `update` is an update's new row, as the record holds it.
    Write {
        database: u32,
        file: u32,
        update: &'a [u8],
    },
    /// With the oids of its tables.
    Truncate(Vec<u32>),
    Message,
    /// What VACUUM writes in a transaction.
    Upkeep,
    Commit {
        xid: u32,
        subxids: &'a [u32],
        database: u32,
        at: i64,
    },
    Abort {
        xid: u32,
        subxids: &'a [u32],
    },
    Other,
}

/// Takes a record's position, the transaction or subtransaction that wrote it or 0, and the record.
pub type Visit<'a> = dyn FnMut(u64, u32, WalRecord) -> ControlFlow<()> + 'a;

pub trait Wal {
    /// Visits the records that start in this range, and returns how far it got. It may stop early to bound its work.
    fn scan(&mut self, from: u64, to: u64, visit: &mut Visit) -> u64;
}

/// A row of `wal2cdc._positions` that a read has written.
#[derive(Debug, PartialEq)]
pub(super) struct StoredPosition<'a> {
    pub slot: &'a str,
    pub lsn: u64,
}

const COLUMNS: u16 = 5;
const COLUMN_COUNT_MASK: u16 = 0x07ff;
/// The part of a tuple's header that a record leaves out, and the part that it has in its place.
const TUPLE_HEADER: usize = 23;
const LOGGED_HEADER: usize = 5;
/// How far a subtransaction's id may be past its transaction's.
const MAX_XID_DISTANCE: u32 = 1 << 24;

impl<'a> StoredPosition<'a> {
    /// Another database's catalog is out of reach, so the row is known by its form: a name, a position, the id of the
    /// very transaction that writes it, and one or two more values of eight bytes.
    pub fn parse(update: &'a [u8], xid: u32) -> Option<Self> {
        let &[low, high, _, _, offset] = update.first_chunk::<LOGGED_HEADER>()?;
        let values = update.get(LOGGED_HEADER + usize::from(offset).checked_sub(TUPLE_HEADER)?..)?;
        let name_end = usize::from(values.first().filter(|header| *header & 1 == 1)? >> 1);
        let ([lsn, reader, _] | [lsn, reader, _, _], []) =
            values.get(name_end.next_multiple_of(8)..)?.as_chunks()
        else {
            return None;
        };
        let is_one = u16::from_le_bytes([low, high]) & COLUMN_COUNT_MASK == COLUMNS
            && xid.wrapping_sub(u64::from_le_bytes(*reader) as u32) < MAX_XID_DISTANCE;
        let slot = str::from_utf8(values.get(1..name_end).filter(|_| is_one)?).ok()?;
        Some(Self { slot, lsn: u64::from_le_bytes(*lsn) })
    }
}
