//! What the encoder knows about the transaction at hand.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::json;
use crate::options::Shard;

/// What the server says about a transaction.
#[derive(Clone, Default)]
pub struct Transaction {
    pub xid: Option<u32>,
    /// Where its commit or prepare record starts; unknown while it is in progress.
    pub commit_lsn: Option<u64>,
    /// Microseconds since 1970; unknown while it is in progress.
    pub commit_time: Option<i64>,
    /// The replication origin's name, and the transaction's position there.
    pub origin: Option<(String, u64)>,
}

/// Where in the WAL a change is.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub lsn: u64,
    /// The subtransaction that made it, or the transaction itself.
    pub xid: Option<u32>,
}

/// How far a transaction has been encoded.
#[derive(Default)]
pub struct TransactionState {
    pub events: u64,
    pub records: u64,
    /// In a snapshot, whose shards each count only their own rows: the one whose ordinals to take.
    pub shard: Option<Shard>,
    /// Whether transaction metadata's BEGIN was sent.
    pub began: bool,
    pub total_order: u64,
    pub collection_order: u64,
    collections: FxHashMap<Rc<str>, u64>,
    /// Each context with its position; the last one holds. A streamed transaction needs the earlier ones
    /// again when a subtransaction aborts.
    contexts: Vec<(u64, Box<[u8]>)>,
}

impl TransactionState {
    /// Starts over, and keeps the buffers.
    pub fn reset(&mut self) {
        (self.events, self.records, self.began, self.total_order) = (0, 0, false, 0);
        self.collections.clear();
        self.contexts.clear();
    }

    /// Gives the newest event's ordinal.
    #[inline]
    pub fn ordinal(&self) -> u64 {
        self.shard.map_or(self.events, |shard| shard.interleave(self.events))
    }

    pub fn count(&mut self, collection: &Rc<str>) {
        let count = self.collections.entry(Rc::clone(collection)).or_default();
        *count += 1;
        self.collection_order = *count;
        self.total_order += 1;
    }

    /// Writes the count of each collection. They are sorted by name, so that a redelivered END is the same.
    pub fn write_collections(&self, out: &mut Vec<u8>) {
        let mut collections: Vec<_> = self.collections.iter().collect();
        collections.sort();
        out.push(b'[');
        for (name, count) in collections {
            out.extend_from_slice(b"{\"data_collection\":");
            json::string(out, name);
            out.extend_from_slice(b",\"event_count\":");
            json::integer(out, *count);
            out.extend_from_slice(b"},");
        }
        json::close(out, b']');
    }

    /// Returns the context as compact JSON, or nothing.
    pub fn context(&self) -> &[u8] {
        self.contexts.last().map_or(&[], |(_, json)| json)
    }

    pub fn set_context(&mut self, lsn: u64, json: Vec<u8>, may_be_undone: bool) {
        if !may_be_undone {
            self.contexts.clear();
        }
        self.contexts.push((lsn, json.into()));
    }

    pub fn undo_from(&mut self, lsn: u64) {
        self.contexts.truncate(self.contexts.partition_point(|(set_at, _)| *set_at < lsn));
    }
}
