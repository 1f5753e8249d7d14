//! Whether the relays of all shards are sure to give a table's rows the same key.
//!
//! Each reads the catalog at another time, and has met other partitions. If they differed, a row could be left to another
//! shard by all of them. So a relay that is not sure sends every row.

use wal2cdc_core::model::Table;
use wal2cdc_core::template::PreparedPlan;

use super::super::catalog::Parts;
use super::super::memory::Description;
use super::super::partitions::Partitions;
use super::Sources;
use super::columns::has_composite;

const FOR_A_TIME: &str =
    "This lasts until the relay has read the changes that were made before the migration.";

impl Sources<'_> {
    /// Gives the reason for a doubt, and a hint.
    pub fn doubt_of_shard(
        &self,
        (table, plan): (&Table, &PreparedPlan),
        description: &Description,
        partitions: Option<&Partitions>,
        parts: &Parts,
    ) -> Option<(&'static str, &'static str)> {
        let depends_on_partition = |partitions: &Partitions| {
            !plan.key_is_logged || (table.primary_key.is_empty() && partitions.differ())
        };
        if partitions.is_some_and(depends_on_partition) {
            let hint = "Give all its partitions a replica identity that has the key.";
            Some(("a partition's replica identity lacks its key", hint))
        } else if plan.shard_key().iter().any(|&index| has_composite(&table.columns[index].data_type)) {
            let hint = "Give it another key with message.key.columns, or use the wal2cdc plugin.";
            Some(("its key has a composite type, whose fields pgoutput does not name", hint))
        } else if !parts.gone.is_empty() || !self.is_key_certain(description) {
            Some(("a migration has hidden which key its rows had", FOR_A_TIME))
        } else {
            None
        }
    }
}
