//! Takes row changes in: applies publications and `skipped.operations`, and locates the rows' values.

use super::change::Change;
use super::row_events::RowEvents;
use super::{Encoder, Io, Position, Row};
use crate::datum::Span;
use crate::error::Result;
use crate::json;
use crate::model::Operation;
use crate::record::RecordKind;
use crate::template::PreparedPlan;

impl Encoder {
    pub fn insert(&mut self, plan: &PreparedPlan, new: Row, at: Position, io: &mut Io) -> Result<()> {
        if plan.takes(Operation::Create, new.tuple()) { self.create(plan, None, new, at, io) } else { Ok(()) }
    }

    /// Sends a new row. `old` supplies the unchanged TOAST values of one that an update brought into a publication.
    #[inline]
    fn create(
        &mut self,
        plan: &PreparedPlan,
        old: Option<Row>,
        new: Row,
        at: Position,
        io: &mut Io,
    ) -> Result<()> {
        if self.settings.skipped.create {
            return self.skip(Operation::Create, at, io);
        }
        let (mut events, spans) = self.row_events(at);
        let change = deform(plan, old, Some(new), spans)?.checked(io.host);
        events.row(RecordKind::Create, change, io)
    }

    /// Sends a row of a snapshot or backfill. `mark` is its `source.snapshot`. Unlike a change from the WAL, a heap
    /// tuple's TOAST pointers must still hold: they are followed.
    pub fn read(
        &mut self,
        plan: &PreparedPlan,
        row: Row,
        mark: &str,
        at: Position,
        io: &mut Io,
    ) -> Result<()> {
        let deformed = row.deform(plan, &mut self.spans[1])?;
        if let Row::Heap(_) = row {
            deformed.follow_toast();
        }
        let change = Change::new(plan, None, Some(deformed)).checked(io.host);
        self.stream.keep_snapshot_mark();
        self.mark.clear();
        json::string(&mut self.mark, mark);
        let mut events = RowEvents::new(&self.settings, &mut self.stream, &mut self.warnings, at);
        events.send(RecordKind::Read, change, &[&self.mark], io).map(drop)
    }

    /// Gives the row that was just read another mark. Its event is still held back.
    pub fn replace_mark(&mut self, mark: &str) {
        self.stream.replace_snapshot_mark(&self.mark, json::quoted(mark).as_bytes());
    }

    pub fn update(
        &mut self,
        plan: &PreparedPlan,
        old: Option<Row>,
        new: Row,
        at: Position,
        io: &mut Io,
    ) -> Result<()> {
        if let Some(published) = &plan.published {
            match published.update_becomes(old.and_then(Row::tuple), new.tuple()) {
                Some(Operation::Create) => return self.create(plan, old, new, at, io),
                Some(Operation::Delete) => return self.remove(plan, old, at, io),
                Some(_) => {}
                None => return Ok(()),
            }
        }
        if self.settings.skipped.update {
            return self.skip(Operation::Update, at, io);
        }
        let (mut events, spans) = self.row_events(at);
        events.update(deform(plan, old, Some(new), spans)?.checked(io.host), io)
    }

    pub fn delete(&mut self, plan: &PreparedPlan, old: Option<Row>, at: Position, io: &mut Io) -> Result<()> {
        if plan.takes(Operation::Delete, old.and_then(Row::tuple)) {
            self.remove(plan, old, at, io)
        } else {
            Ok(())
        }
    }

    fn remove(&mut self, plan: &PreparedPlan, old: Option<Row>, at: Position, io: &mut Io) -> Result<()> {
        if self.settings.skipped.delete {
            return self.skip(Operation::Delete, at, io);
        }
        let (mut events, spans) = self.row_events(at);
        let change = deform(plan, old, None, spans)?.checked(io.host);
        events.delete([RecordKind::Delete, RecordKind::Tombstone], change, io)
    }

    pub fn truncate(&mut self, plan: &PreparedPlan, at: Position, io: &mut Io) -> Result<()> {
        // Without source.partition, a partition's truncate would read as the whole table's. No publication has it.
        if (plan.partition.is_some() && (!self.settings.extends_source() || plan.published.is_some()))
            || !plan.takes(Operation::Truncate, None)
        {
            return Ok(());
        }
        if self.settings.skipped.truncate {
            return self.skip(Operation::Truncate, at, io);
        }
        self.row_events(at).0.send(RecordKind::Truncate, Change::new(plan, None, None), &[], io).map(drop)
    }

    /// Notes a change to a user's table that is filtered out.
    #[inline]
    pub fn skip(&mut self, operation: Operation, at: Position, io: &mut Io) -> Result<()> {
        self.row_events(at).0.skip(operation, io)
    }

    /// Lends what a change's events need, and apart from it the buffers that its rows borrow.
    #[inline(always)]
    pub(super) fn row_events(&mut self, at: Position) -> (RowEvents<'_>, &mut [Vec<Span>; 2]) {
        (RowEvents::new(&self.settings, &mut self.stream, &mut self.warnings, at), &mut self.spans)
    }
}

#[inline(always)]
pub(super) fn deform<'a>(
    plan: &'a PreparedPlan,
    old: Option<Row<'a>>,
    new: Option<Row<'a>>,
    [old_spans, new_spans]: &'a mut [Vec<Span>; 2],
) -> Result<Change<'a>> {
    let old = old.map(|old| old.deform(plan, old_spans)).transpose()?;
    let new = new.map(|new| new.deform(plan, new_spans)).transpose()?;
    Ok(Change::new(plan, old, new))
}
