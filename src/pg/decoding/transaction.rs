//! What the server knows about a decoded transaction, in the core's terms.

use pgrx::pg_sys::{self, ReorderBufferTXN};
use wal2cdc_core::MICROS_FROM_1970_TO_2000;
use wal2cdc_core::encode::Transaction;

use crate::pg::encoding::string_at;
use crate::pg::{backend, compat};

/// Describes a transaction that is still in progress.
pub fn in_progress(transaction: &ReorderBufferTXN) -> Transaction {
    Transaction { xid: Some(transaction.xid.into()), ..Transaction::default() }
}

/// Describes a transaction whose commit, prepare or rollback is being decoded. `record` gives that record's data.
#[inline]
pub fn ended<'a>(transaction: &ReorderBufferTXN, record: impl FnOnce() -> &'a [u8]) -> Transaction {
    // Under a replication origin the server gives the time at the origin, which is 0 if nobody set it.
    let time = Some(compat::commit_time(transaction))
        .filter(|&time| time != 0)
        .unwrap_or_else(|| local_time(record()));
    Transaction {
        commit_lsn: Some(transaction.final_lsn),
        commit_time: Some(time.saturating_add(MICROS_FROM_1970_TO_2000)),
        ..in_progress(transaction)
    }
}

/// The time in a commit or abort record, or in a prepare record, which starts with a magic number.
fn local_time(record: &[u8]) -> pg_sys::TimestampTz {
    const PREPARE_MAGIC: [u8; 4] = 0x57F9_4534u32.to_le_bytes();
    let at = if record.starts_with(&PREPARE_MAGIC) {
        std::mem::offset_of!(pg_sys::xl_xact_prepare, prepared_at)
    } else {
        0
    };
    record.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| i64::from_le_bytes(*bytes))
}

/// Adds the replication origin. The look-up needs a transaction, which only the callbacks that start a run of changes
/// have.
pub fn with_origin(described: Transaction, transaction: &ReorderBufferTXN) -> Transaction {
    if transaction.origin_id == 0 || u32::from(transaction.origin_id) == pg_sys::DoNotReplicateId {
        return described;
    }
    backend::require_transaction();
    let mut name = std::ptr::null_mut();
    // SAFETY: it only reads the catalogs.
    let is_known = unsafe { pg_sys::replorigin_by_oid(transaction.origin_id, true, &raw mut name) };
    // SAFETY: if it has found the origin, it has set `name` to a C string.
    let name = is_known.then(|| unsafe { string_at(name) });
    Transaction { origin: name.map(|name| (name, transaction.origin_lsn)), ..described }
}
