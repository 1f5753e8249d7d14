//! Whether a slot can carry on where the sink left off, with no change missing in between.

use super::position::Position;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::source::{ServerInfo, Slot, Source, SourceConfig};

/// Fails, as a transient error, while another client reads the slot.
pub fn check_idle(config: &SourceConfig, slot: Option<&Slot>) -> Result<()> {
    match slot.and_then(|slot| slot.active_pid) {
        Some(pid) => {
            Err(Error::transient(format!("the slot \"{}\" is in use by server process {pid}", config.slot)))
        }
        None => Ok(()),
    }
}

/// Fails, as a transient error, on a standby that can serve this slot only after its promotion.
pub fn check_primary(config: &SourceConfig, server: &ServerInfo, slot: Option<&Slot>) -> Result<()> {
    let is_for_failover = slot.map_or(config.failover, |slot| slot.is_synced);
    if server.is_standby && (is_for_failover || !server.can_decode_as_standby()) {
        return Err(not_promoted(config));
    }
    Ok(())
}

fn not_promoted(config: &SourceConfig) -> Error {
    Error::transient(format!("the server is a standby, and cannot serve the slot \"{}\" yet", config.slot))
        .hint("The relay goes on when the standby is promoted, or when the address leads to the primary.")
}

/// Fails unless a source that reads slots of `plugin` can read this one.
pub fn check_slot_kind(config: &SourceConfig, plugin: &str, slot: &Slot) -> Result<()> {
    let name = &config.slot;
    let choose_another = "Choose another slot.name.";
    let (Some(slot_plugin), Some(database)) = (&slot.plugin, &slot.database) else {
        return Err(Error::fatal(format!("the slot \"{name}\" is a physical one")).hint(choose_another));
    };
    if *database != config.database.name {
        Err(Error::fatal(format!("the slot \"{name}\" belongs to the database \"{database}\""))
            .hint(choose_another))
    } else if slot_plugin != plugin {
        let copy = format!("{name:.55}_wal2cdc");
        Err(Error::fatal(format!("the slot \"{name}\" uses the plugin {slot_plugin}, not {plugin}")).hint(
            format!(
                "To switch over without a gap: (1) stop the slot's consumer; \
             (2) SELECT pg_copy_logical_replication_slot('{name}', '{copy}', false, '{plugin}'); \
             (3) start the relay with slot.name={copy} and snapshot.mode=no_data; \
             (4) once events flow, SELECT pg_drop_replication_slot('{name}');"
            ),
        ))
    } else if slot.two_phase {
        Err(Error::fatal(format!("the slot \"{name}\" decodes prepared transactions (two_phase)"))
            .hint(choose_another))
    } else if slot.is_lost {
        Err(gap(format!("the slot \"{name}\" is lost: the server has removed WAL that it still needed"))
            .hint(format!("Drop it with SELECT pg_drop_replication_slot('{name}'); {START_OVER}")))
    } else {
        Ok(())
    }
}

/// Fails unless the slot and the server have every change after the stored position, and all before it happened.
pub fn check_resumable(
    config: &SourceConfig,
    source: &mut dyn Source,
    slot: Option<&Slot>,
    stored: &Position,
) -> Result<()> {
    let server = source.server().clone();
    let (name, lsn) = (&config.slot, stored.lsn);
    if stored.system_id != server.system_id || stored.slot != *name {
        let owner = format!("the slot \"{}\" of the server {}", stored.slot, stored.system_id);
        return Err(Error::fatal(format!(
            "the stored position belongs to {owner}, not to \"{name}\" of {}",
            server.system_id
        ))
        .hint(format!(
            "Give each relay its own sink.position.topic or sink.position.path. Otherwise: {START_OVER}"
        )));
    }
    let Some(slot) = slot else {
        // The slot was on a primary, and this standby need not be the server that takes its place.
        if server.is_standby && stored.timeline.is_some() {
            return Err(not_promoted(config));
        }
        return Err(gap(format!(
            "the slot \"{name}\" is missing, though the sink has its changes up to {lsn}"
        )));
    };
    if slot.confirmed > lsn {
        return Err(gap(format!(
            "the slot \"{name}\" was recreated or advanced by someone else: it is at {}, the sink at {lsn}",
            slot.confirmed
        )));
    }
    let timeline = stored.timeline.unwrap_or(server.timeline);
    let shared_until = if timeline == server.timeline {
        Some(server.end_of_wal)
    } else {
        source.end_of_timeline(timeline)?
    };
    // A half-sent transaction's commit lies beyond the position.
    let lsn = stored.partial.map_or(lsn, |partial| lsn.max(Lsn(partial.commit_lsn.0 + 1)));
    match shared_until {
        Some(end) if end >= lsn => Ok(()),
        _ if server.is_standby && timeline >= server.timeline => {
            Err(Error::transient(format!("the standby has not replayed up to {lsn} yet")))
        }
        _ => Err(diverged(lsn)),
    }
}

/// Makes the error for a server whose WAL before `lsn` is not the one that the sink was fed from.
pub fn diverged(lsn: Lsn) -> Error {
    Error::fatal(format!("the sink has changes up to {lsn} that this server does not{DIVERGED}"))
        .hint(START_OVER)
}

/// Says what has happened, if an error of these checks means that changes are gone.
pub fn gap_cause(error: &Error) -> Option<&str> {
    error.message.strip_suffix(GAP).or(error.message.ends_with(DIVERGED).then_some(&error.message))
}

const GAP: &str = "; going on would leave a gap";
const DIVERGED: &str = ": it was restored, or promoted while behind";
const START_OVER: &str = "Rows deleted during a gap get no event, so rebuild what consumers keep; a PostgreSQL copy \
                          repairs itself. To start over with a new snapshot, run: wal2cdc-relay reset CONFIG.json";

fn gap(cause: String) -> Error {
    Error::fatal(format!("{cause}{GAP}")).hint(START_OVER)
}
