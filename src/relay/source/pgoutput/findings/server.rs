//! What in the server's settings stops a slot, or lets it fill the disk.

use postgres_protocol::escape::escape_literal;

use crate::error::Result;
use crate::postgres::Server;
use crate::source::{Finding, SourceConfig};

struct Facts {
    wal_level: String,
    max_slots: u32,
    slots: u32,
    max_senders: u32,
    senders: u32,
    keeps_any_wal: bool,
    synchronous_standbys: String,
    has_slot: bool,
}

/// Looks at the settings that any role can read.
pub fn server_findings(server: &mut Server, config: &SourceConfig) -> Result<Vec<Finding>> {
    let row = server.connection.query_one(&format!(
        "SELECT pg_catalog.current_setting('wal_level'), pg_catalog.current_setting('max_replication_slots'), \
           (SELECT count(*) FROM pg_catalog.pg_replication_slots), pg_catalog.current_setting('max_wal_senders'), \
           (SELECT count(*) FROM pg_catalog.pg_stat_replication), \
           pg_catalog.current_setting('max_slot_wal_keep_size') = '-1', \
           pg_catalog.current_setting('synchronous_standby_names'), \
           EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = {})",
        escape_literal(&config.slot)
    ))?;
    Ok(judge(&Facts {
        wal_level: row.get(0)?,
        max_slots: row.get(1)?,
        slots: row.get(2)?,
        max_senders: row.get(3)?,
        senders: row.get(4)?,
        keeps_any_wal: row.get(5)?,
        synchronous_standbys: row.get(6)?,
        has_slot: row.get(7)?,
    }))
}

fn judge(facts: &Facts) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut report = |severity: &str, setting: &str, problem: String, value: String| {
        let fix = format!("ALTER SYSTEM SET {setting} = {value}; -- or in a managed service's own settings");
        found.push(Finding { severity: severity.into(), object: setting.into(), problem, fix: Some(fix) });
    };
    let restart = "The change needs a restart.";
    if facts.wal_level != "logical" {
        let problem = format!("wal_level is {}, and decoding needs logical. {restart}", facts.wal_level);
        report("error", "wal_level", problem, "logical".into());
    }
    if facts.slots >= facts.max_slots {
        let (severity, need) =
            if facts.has_slot { ("warning", "a new snapshot") } else { ("error", "the relay") };
        let problem = format!("No replication slot is free, and {need} needs one. {restart}");
        report(severity, "max_replication_slots", problem, (facts.max_slots + 10).to_string());
    }
    if facts.senders >= facts.max_senders {
        let problem =
            format!("No WAL sender is free beside the relay's, and a new snapshot needs one. {restart}");
        report("warning", "max_wal_senders", problem, (facts.max_senders + 10).to_string());
    }
    if facts.keeps_any_wal {
        let problem = "max_slot_wal_keep_size is unlimited, so a slot that nobody reads fills the disk. \
                       Choose a size that the disk has room for. The change needs a reload.";
        report("warning", "max_slot_wal_keep_size", problem.into(), "'50GB'".into());
    }
    if ["*", "wal2cdc-relay"].iter().any(|name| facts.synchronous_standbys.to_lowercase().contains(name)) {
        let problem = "The relay can be elected as a synchronous standby. Every commit then waits for it, and it \
                       stands in for a real one. The change needs a reload.";
        report("warning", "synchronous_standby_names", problem.into(), "'the real standbys, by name'".into());
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(change: impl FnOnce(&mut Facts)) -> Vec<String> {
        let mut facts = Facts {
            wal_level: "logical".into(),
            max_slots: 2,
            slots: 1,
            max_senders: 2,
            senders: 1,
            keeps_any_wal: false,
            synchronous_standbys: "FIRST 1 (a, b)".into(),
            has_slot: false,
        };
        change(&mut facts);
        judge(&facts).iter().map(|it| format!("{} {}", it.severity, it.object)).collect()
    }

    #[test]
    fn only_what_stops_a_start_is_an_error() {
        assert!(found(|_| {}).is_empty());
        assert_eq!(found(|it| it.wal_level = "replica".into()), ["error wal_level"]);
        assert_eq!(found(|it| it.slots = 2), ["error max_replication_slots"]);
        assert_eq!(found(|it| (it.slots, it.has_slot) = (2, true)), ["warning max_replication_slots"]);
        assert_eq!(found(|it| it.senders = 2), ["warning max_wal_senders"]);
        assert_eq!(found(|it| it.keeps_any_wal = true), ["warning max_slot_wal_keep_size"]);
        assert_eq!(found(|it| it.synchronous_standbys = "*".into()), ["warning synchronous_standby_names"]);
    }
}
