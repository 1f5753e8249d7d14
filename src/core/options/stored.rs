//! The options that belong to feeds and snapshots, which a decoding session sets aside.

use serde_json::{Map, Value};

use super::connector::is_set_aside;
use super::given::Given;
use super::lists::Patterns;
use super::reader::OptionReader;
use crate::error::Result;

const FAILOVER: &str = "slot.failover";
const SNAPSHOT_TABLES: &str = "snapshot.include.collection.list";

impl Given {
    /// What a feed stores: no connection settings, and so no password.
    pub fn to_stored(&self) -> Map<String, Value> {
        let kept = |name: &str| !is_set_aside(name) || [FAILOVER, SNAPSHOT_TABLES].contains(&name);
        let entries = self.entries.iter().filter(|(name, _)| kept(name));
        entries.map(|(_, entry)| (entry.spelling.clone(), entry.value.as_str().into())).collect()
    }

    pub fn wants_failover(&self) -> Result<bool> {
        OptionReader::new(self).or(FAILOVER, "false").boolean()
    }

    /// The captured tables that a snapshot is narrowed to; empty for all.
    pub fn snapshot_tables(&self) -> Result<Patterns> {
        let reader = OptionReader::new(self);
        reader.patterns(&reader.or(SNAPSHOT_TABLES, ""))
    }
}
