//! Which events a row change becomes.

use super::change::Change;
use super::stream::RecordStream;
use super::subject::Subject;
use super::warnings::Warnings;
use super::{Io, Position};
use crate::error::{Code, Error, Result};
use crate::host::Host;
use crate::model::{Identity, Operation};
use crate::options::{Format, KeyChange, MissingImage, Settings};
use crate::record::{RecordKind, Side};

/// Sends the events of one row change.
pub struct RowEvents<'a> {
    settings: &'a Settings,
    stream: &'a mut RecordStream,
    warnings: &'a mut Warnings,
    at: Position,
}

impl<'a> RowEvents<'a> {
    #[inline]
    pub fn new(
        settings: &'a Settings,
        stream: &'a mut RecordStream,
        warnings: &'a mut Warnings,
        at: Position,
    ) -> Self {
        Self { settings, stream, warnings, at }
    }

    /// Sends one event, and returns whether a record was made.
    #[inline]
    pub fn send(
        &mut self,
        kind: RecordKind,
        change: Change,
        arguments: &[&[u8]],
        io: &mut Io,
    ) -> Result<bool> {
        let change = change.as_event(kind, self.settings);
        let plan = change.plan;
        if change.lacks_old_row || (!plan.key_is_logged && (kind == RecordKind::Update || kind.is_delete())) {
            self.report_weak_identity(&change, io)?;
        }
        let subject = Subject { change: Some(&change), arguments, ..Subject::new(kind, self.at) };
        self.stream.event(&subject, &plan.collection, io)
    }

    /// Sends an event that has a new row, unless that is another shard's.
    #[inline]
    pub fn row(&mut self, kind: RecordKind, change: Change, io: &mut Io) -> Result<()> {
        self.if_own(&change, Side::After, io, |events, io| events.send(kind, change, &[], io).map(drop))
    }

    #[inline(always)]
    fn if_own(
        &mut self,
        change: &Change,
        side: Side,
        io: &mut Io,
        send: impl FnOnce(&mut RowEvents, &mut Io) -> Result<()>,
    ) -> Result<()> {
        let Some(shard) = self.settings.shard else { return send(self, io) };
        let (settings, warnings, at) = (self.settings, &mut *self.warnings, self.at);
        let send = |stream: &mut RecordStream, io: &mut Io| {
            send(&mut RowEvents { settings, stream, warnings, at }, io)
        };
        self.stream.for_shard(shard, (change, side), at, io, send)
    }

    /// Sends an update: as one event, as a delete and a create where the key changes, or not at all.
    #[inline]
    pub fn update(&mut self, change: Change, io: &mut Io) -> Result<()> {
        let (plan, settings) = (change.plan, self.settings);
        let changes_key =
            change.changes_key(io.host) && self.shows_change(&change, &plan.key, false, io.host);
        if changes_key && settings.key_change == KeyChange::Split {
            if !settings.skipped.delete {
                self.delete([RecordKind::MovedDelete, RecordKind::MovedTombstone], change, io)?;
            }
            if !settings.skipped.create {
                self.row(RecordKind::MovedCreate, change, io)?;
            }
            return Ok(());
        }
        if settings.skip_unchanged
            && !changes_key
            && change.has_whole_old_row()
            && !self.shows_change(&change, &plan.sent, true, io.host)
        {
            return self.skip(Operation::Update, io);
        }
        self.row(RecordKind::Update, change, io)
    }

    /// Sends a delete, and its tombstone if the settings have them, unless its row is another shard's.
    pub fn delete(&mut self, kinds: [RecordKind; 2], change: Change, io: &mut Io) -> Result<()> {
        self.if_own(&change, Side::Before, io, |events, io| events.send_delete(kinds, change, io))
    }

    fn send_delete(
        &mut self,
        [event, tombstone]: [RecordKind; 2],
        change: Change,
        io: &mut Io,
    ) -> Result<()> {
        let sent = self.send(event, change, &[], io)?;
        if self.settings.tombstones && self.settings.format == Format::Record {
            // A tombstone whose delete was dropped stands in for it.
            self.stream.emit(
                &Subject { change: Some(&change), ..Subject::new(tombstone, self.at) },
                !sent,
                io,
            )?;
        }
        Ok(())
    }

    /// Notes a change that is filtered out.
    #[inline]
    pub fn skip(&mut self, operation: Operation, io: &mut Io) -> Result<()> {
        if self.settings.unseen.has(operation) { Ok(()) } else { self.stream.note_filtered(self.at, io) }
    }

    /// Whether the change can be seen in the JSON of one of the columns. The old row must hold them.
    fn shows_change(&mut self, change: &Change, columns: &[usize], masked: bool, host: &dyn Host) -> bool {
        columns.iter().filter(|&&index| change.differs(index, host)).any(|&index| {
            let column = &change.plan.columns[index];
            (column.mask.is_none() && column.codec.never_shrinks())
                || self.stream.shows_change(change, index, masked, host)
        })
    }

    fn report_weak_identity(&mut self, change: &Change, io: &mut Io) -> Result<()> {
        let plan = change.plan;
        let stops = change.lacks_old_row && self.settings.missing_image == MissingImage::Error;
        if !stops && plan.warned.replace(true) {
            return Ok(());
        }
        let table = plan.leaf();
        let problem = match plan.identity {
            Identity::Nothing => format!(
                "table {table} has no replica identity, so the WAL does not say which row an update or delete changed"
            ),
            _ if change.lacks_old_row => format!(
                "the replica identity of table {table} is not FULL, so the WAL lacks the old row that the images need"
            ),
            _ => format!(
                "the replica identity of table {table} lacks its key, so a change of key goes unseen and a delete has the identity as its key"
            ),
        };
        let mut hint = format!("Run ALTER TABLE {} REPLICA IDENTITY FULL;", table.quoted());
        if stops {
            hint += " That mends later changes only: pass before.image.missing=flag to read this one.";
            return Err(Error::new(Code::NotInRequiredState, problem, hint));
        }
        self.warnings.warn_once(&Error::new(Code::NotInRequiredState, problem, hint), io.host);
        Ok(())
    }
}
