//! Goes through a session's checks of the slot and the stored position, and changes neither.

use super::continuity::{check_idle, check_primary, check_resumable, check_slot_kind};
use super::position::Position;
use super::{history, load, position};
use crate::config::{Config, SnapshotMode};
use crate::error::Result;
use crate::sink::Destination;
use crate::source::{Slot, Source};
use crate::stop::StopHandle;

/// Says what a start would find, or fails as it would. The position is left out unless `is_reachable`.
pub fn describe_slot(
    config: &Config,
    mut source: Box<dyn Source>,
    destination: &mut Destination,
    is_reachable: bool,
) -> Result<String> {
    let lead = source.take_lead();
    let slot = source.slot()?;
    check_primary(&config.source, source.server(), slot.as_ref())?;
    slot.iter().try_for_each(|slot| check_slot_kind(&config.source, source.plugin(), slot))?;
    let stored = if is_reachable { destination.peek(&config.source.id(source.server()))? } else { None };
    let stored = position::decode_stored(stored)?;
    if load::was_the_only_task(config.snapshot_mode, stored.as_ref()) {
        return Ok("not needed any more: the snapshot has been sent".into());
    }
    if config.snapshot_mode == SnapshotMode::Always || load::is_due(config.snapshot_mode, stored.as_ref()) {
        source.check_snapshot()?;
    }
    // A running relay moves both positions while we look.
    if let Err(in_use) = lead.and_then(|()| check_idle(&config.source, slot.as_ref())) {
        let pid = slot.and_then(|slot| slot.active_pid);
        return Ok(pid.map_or(in_use.message, |pid| format!("in use by server process {pid}")));
    }
    stored
        .iter()
        .try_for_each(|stored| check_resumable(&config.source, &mut *source, slot.as_ref(), stored))?;
    let Some(slot) = slot else { return Ok("will be made at the first start".into()) };
    if let Some(stored) = stored {
        let options = config.source.plugin.checksum();
        history::resume(source, slot.confirmed, &stored, options, &StopHandle::default())?;
    }
    Ok(format!("confirmed up to {}", slot.confirmed))
}

/// Fails if the server's history is not the one that the sink was fed from, as after a restore.
///
/// `slot` must have been looked up before `stored` was read. It is read only if it has fallen behind that.
pub fn check_history(config: &Config, slot: &Slot, stored: &Position) -> Result<()> {
    let stop = StopHandle::default();
    let mut source = config.source.connect(&stop)?;
    check_resumable(&config.source, &mut *source, Some(slot), stored)?;
    let is_behind = slot.confirmed < stored.lsn || stored.partial.is_some();
    // A relay that has started meanwhile makes this check itself.
    let is_untouched = |now: Slot| now.active_pid.is_none() && now.confirmed == slot.confirmed;
    if is_behind && source.take_lead().is_ok() && source.slot()?.is_some_and(is_untouched) {
        history::resume(source, slot.confirmed, stored, config.source.plugin.checksum(), &stop)?;
    }
    Ok(())
}
