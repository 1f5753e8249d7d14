//! Writes a change's images and columns, and notes what they lack.

use super::change::{Change, ImageColumns};
use super::row::ColumnValue;
use super::subject::Subject;
use crate::codec::{Codec, Loss, Mask, Scratch, Writer, record_millis};
use crate::error::{Fault, Written};
use crate::host::Host;
use crate::json;
use crate::options::{Expansion, Settings, UnavailableMode};
use crate::plan::{ColumnPlan, PlanSource};
use crate::record::Side;

/// A larger value is freed once it is written. A row can have many, and an oversized one is tried several times.
const HUGE_VALUE: usize = 256 << 10;

/// A value that the event lacks, in whole or in part.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Gap {
    side: Side,
    index: usize,
    /// Debezium's own events have the same placeholder, and no note of it.
    as_in_debezium: bool,
}

/// A fault, and the column that has it.
#[derive(Clone, Copy)]
pub struct ColumnFault {
    pub fault: Fault,
    pub column: Option<usize>,
}

/// The buffers of [`Values`], which outlive a row so that rows allocate nothing.
#[derive(Default)]
pub struct ValueBuffers {
    scratch: Scratch,
    gaps: Vec<Gap>,
    payload: Vec<u8>,
}

/// Writes the column values of one record.
pub struct Values<'a> {
    w: Writer<'a>,
    settings: &'a Settings,
    host: &'a dyn Host,
    gaps: &'a mut Vec<Gap>,
    payload: &'a mut Vec<u8>,
    /// Whether the record can list its gaps. If not, a value must not turn into a null.
    has_notes: bool,
}

impl<'a> Values<'a> {
    #[inline]
    pub fn new(
        out: &'a mut Vec<u8>,
        buffers: &'a mut ValueBuffers,
        change: Option<&Change>,
        settings: &'a Settings,
        host: &'a dyn Host,
    ) -> Self {
        let ValueBuffers { scratch, gaps, payload } = buffers;
        let mut w = Writer::new(out, scratch, host, settings.max_event_bytes);
        if change.is_some_and(|change| change.plan.source == PlanSource::OutboxMessage) {
            // It was converted before it was parsed.
            w.assume_utf8();
        }
        gaps.clear();
        Self { w, settings, host, gaps, payload, has_notes: false }
    }

    /// Says whether the record has a place to list what it lacks.
    #[inline]
    pub fn with_notes(self, has_notes: bool) -> Self {
        Self { has_notes, ..self }
    }

    #[inline(always)]
    pub fn out(&mut self) -> &mut Vec<u8> {
        self.w.out
    }

    /// Whether a value that was written is not whole.
    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Whether the record lacks a value, its old row or its content.
    #[inline]
    pub fn is_incomplete(&self, subject: &Subject) -> bool {
        !self.gaps.is_empty() || subject.lacks_content || subject.lacks_old_row()
    }

    /// Writes `unavailable` after a comma, if the record lacks anything.
    #[inline]
    pub fn unavailable(&mut self, subject: &Subject) {
        if self.is_incomplete(subject) {
            self.list_gaps(subject);
        }
    }

    fn list_gaps(&mut self, subject: &Subject) {
        let Self { w, gaps, settings, .. } = self;
        let (lists_all, lacks_old_row) = (settings.extends_source(), subject.lacks_old_row());
        // A key's columns are written twice.
        gaps.sort_unstable_by_key(|gap| (gap.side == Side::After, gap.index));
        gaps.dedup();
        gaps.retain(|gap| lists_all || !gap.as_in_debezium);
        if gaps.is_empty() && !lacks_old_row && !subject.lacks_content {
            return;
        }
        w.put(b",\"unavailable\":[");
        w.put(if lacks_old_row { b"\"before\"," } else { b"" });
        w.put(if subject.lacks_content { b"\"message.content\"," } else { b"" });
        for (gap, change) in gaps.iter().filter_map(|gap| Some((gap, subject.change?))) {
            w.put(if gap.side == Side::Before { b"\"before." } else { b"\"after." });
            json::escape(w.out, change.plan.columns[gap.index].field.as_bytes());
            w.put(b"\",");
        }
        json::close(w.out, b']');
    }

    /// Writes an image as an object, or as null.
    #[inline]
    pub fn image(&mut self, change: &Change, side: Side) -> Result<(), ColumnFault> {
        if let ImageColumns::Null = change.image(side) {
            json::null(self.w.out);
            return Ok(());
        }
        self.w.out.push(b'{');
        self.fields(change, side)?;
        json::close(self.w.out, b'}');
        Ok(())
    }

    /// Writes an image's fields, each followed by a comma.
    pub fn fields(&mut self, change: &Change, side: Side) -> Result<(), ColumnFault> {
        let row = if side == Side::Before { change.old } else { change.new };
        let (ImageColumns::Columns(indexes), Some(row)) = (change.image(side), row) else {
            return change.columns(side, self.host).try_for_each(|index| self.field(change, side, index));
        };
        for &index in indexes {
            let column = &change.plan.columns[index];
            match row.plain(column) {
                Some(bytes) if column.mask.is_none() && (side == Side::After || column.logged) => {
                    column.label.write(self.w.out);
                    let written = column.codec.write_inline(&mut self.w, bytes);
                    self.check(written, side, index)?;
                    self.w.out.push(b',');
                }
                _ => self.field(change, side, index)?,
            }
        }
        Ok(())
    }

    /// Writes one of an image's fields with a comma after it, unless it is left out.
    #[inline(never)]
    pub fn field(&mut self, change: &Change, side: Side, index: usize) -> Result<(), ColumnFault> {
        let column = &change.plan.columns[index];
        let value = change.value(side, column);
        if matches!(value, ColumnValue::Toasted | ColumnValue::Withheld)
            && self.settings.unavailable == UnavailableMode::Omit
        {
            self.note_omitted(side, index);
            return Ok(());
        }
        column.label.write(self.w.out);
        self.value(column, value, column.mask.as_deref(), (side, index))?;
        self.w.out.push(b',');
        Ok(())
    }

    /// Notes a field that is left out because its value is unavailable.
    pub fn note_omitted(&mut self, side: Side, index: usize) {
        self.gaps.push(Gap { side, index, as_in_debezium: false });
    }

    /// Writes one column outside an image: in a key, a header or an outbox event.
    pub fn column(
        &mut self,
        change: &Change,
        side: Side,
        index: usize,
        masked: bool,
    ) -> Result<(), ColumnFault> {
        let column = &change.plan.columns[index];
        let had_notes = std::mem::replace(&mut self.has_notes, false);
        let written = self.value(
            column,
            change.value(side, column),
            column.mask.as_deref().filter(|_| masked),
            (side, index),
        );
        self.has_notes = had_notes;
        written
    }

    #[inline(always)]
    fn value(
        &mut self,
        column: &ColumnPlan,
        value: ColumnValue,
        mask: Option<&Mask>,
        (side, index): (Side, usize),
    ) -> Result<(), ColumnFault> {
        let written = match (value, mask) {
            (ColumnValue::Plain(bytes), None) => column.codec.write(&mut self.w, bytes),
            _ => self.unusual_value(column, value, mask, (side, index)),
        };
        self.check(written, side, index)
    }

    #[inline(always)]
    fn check(&mut self, written: Written, side: Side, index: usize) -> Result<(), ColumnFault> {
        if written.is_ok() && self.w.is_intact() {
            return Ok(());
        }
        let noted = written.and_then(|()| self.w.check_limit()).and_then(|()| self.note_loss(side, index));
        noted.map_err(|fault| ColumnFault { fault, column: Some(index) })
    }

    #[inline(never)]
    fn unusual_value(
        &mut self,
        column: &ColumnPlan,
        value: ColumnValue,
        mask: Option<&Mask>,
        (side, index): (Side, usize),
    ) -> Written {
        match (value, mask) {
            (ColumnValue::Unlogged, _) => self.w.put(column.fill.as_deref().unwrap_or("null").as_bytes()),
            (_, Some(Mask::Fixed(stars))) => self.w.put(stars.as_bytes()),
            (ColumnValue::Null, _) => json::null(self.w.out),
            (ColumnValue::Toasted | ColumnValue::Withheld, _) => {
                let placeholder = column.placeholder(self.settings);
                self.w.put(placeholder.json.as_bytes());
                let as_in_debezium = value == ColumnValue::Toasted && placeholder.typed && mask.is_none();
                self.gaps.push(Gap { side, index, as_in_debezium });
            }
            (ColumnValue::Plain(bytes), _) => self.contents(column, bytes, mask)?,
            (ColumnValue::Packed(packed), _) => self.packed(column, packed, mask)?,
        }
        Ok(())
    }

    fn packed(&mut self, column: &ColumnPlan, packed: &[u8], mask: Option<&Mask>) -> Written {
        let host = self.host;
        host.allow_cancel();
        let (len, room) = (host.unpacked_len(packed), self.w.room());
        if len > room && mask.is_none() && column.codec.never_shrinks() {
            return Err(Fault::TooBig);
        }
        let mut written = Ok(());
        let mut write = |host: &dyn Host| written = self.contents(column, host.unpack(packed), mask);
        if len > HUGE_VALUE {
            host.briefly(&mut write)
        } else {
            write(host)
        }
        written
    }

    #[inline(always)]
    fn contents(&mut self, column: &ColumnPlan, bytes: &[u8], mask: Option<&Mask>) -> Written {
        match mask {
            Some(mask) => mask.write(&mut self.w, &column.codec, bytes),
            None => column.codec.write(&mut self.w, bytes),
        }
    }

    #[cold]
    fn note_loss(&mut self, side: Side, index: usize) -> Written {
        if self.w.take_loss() == Loss::Number && !self.has_notes {
            return Err(Fault::DecimalRange);
        }
        self.gaps.push(Gap { side, index, as_in_debezium: false });
        Ok(())
    }

    /// Lets `read` see a column's value as text: a string's contents, or else its JSON. `None` for a null.
    pub fn text<T>(
        &mut self,
        change: &Change,
        side: Side,
        index: usize,
        read: impl FnOnce(Option<&str>) -> T,
    ) -> Result<T, ColumnFault> {
        let start = self.w.out.len();
        self.column(change, side, index, true)?;
        let json = &self.w.out[start..];
        let is_embedded = change.plan.columns[index].codec.is_embedded();
        let result = match json {
            b"null" => read(None),
            [b'"', plain @ .., b'"'] if !is_embedded && !plain.contains(&b'\\') => {
                read(str::from_utf8(plain).ok())
            }
            [b'"', ..] if !is_embedded => read(serde_json::from_slice::<String>(json).ok().as_deref()),
            _ => read(str::from_utf8(json).ok()),
        };
        self.w.out.truncate(start);
        Ok(result)
    }

    /// Runs `write`, and takes back what it wrote and lost.
    pub fn trial<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.w.out.len();
        let result = write(self);
        self.w.out.truncate(start);
        self.w.take_loss();
        result
    }

    /// Replaces the last `len` bytes, which stand for a masked column, with null if the column is null.
    #[inline(never)]
    pub fn null_for_mask(&mut self, change: &Change, side: Side, index: usize, len: u32) {
        let column = &change.plan.columns[index];
        let is_null = match change.value(side, column) {
            ColumnValue::Unlogged => column.fill.is_none(),
            ColumnValue::Null => !matches!(column.mask.as_deref(), Some(Mask::Fixed(_))),
            _ => false,
        };
        if is_null {
            self.w.out.truncate(self.w.out.len().saturating_sub(len as usize));
            json::null(self.w.out);
        }
    }

    /// Writes a new timestamp as Kafka's time of a record.
    pub fn millis(&mut self, change: &Change, index: usize) {
        match change.value(Side::After, &change.plan.columns[index]).bytes(self.host).and_then(record_millis)
        {
            Some(millis) => json::integer(self.w.out, millis),
            None => json::null(self.w.out),
        }
    }

    /// Whether the old and the new value give different JSON: a mask or a mode may hide the change.
    pub fn shows_change(&mut self, change: &Change, index: usize, masked: bool) -> bool {
        let start = self.w.out.len();
        let old = self.column(change, Side::Before, index, masked);
        let middle = self.w.out.len();
        let new = self.column(change, Side::After, index, masked);
        old.is_err() || new.is_err() || self.w.out[start..middle] != self.w.out[middle..]
    }

    /// Writes an outbox's payload: nested if it is JSON, else as the string that it is.
    pub fn payload(
        &mut self,
        change: &Change,
        index: usize,
        expansion: Expansion,
    ) -> Result<(), ColumnFault> {
        let column = &change.plan.columns[index];
        let is_json = matches!(column.codec, Codec::JsonString | Codec::JsonbString) && column.mask.is_none();
        let stored =
            matches!(change.value(Side::After, column), ColumnValue::Plain(_) | ColumnValue::Packed(_));
        let mut nested = std::mem::take(self.payload);
        nested.clear();
        let room = self.w.room();
        let expand = |text: Option<&str>| {
            text.map_or(Ok(()), |text| expansion.write(&mut nested, text, is_json && stored, room))
        };
        self.text(change, Side::After, index, expand)?
            .map_err(|fault| ColumnFault { fault, column: Some(index) })?;
        self.w.put(&nested);
        let is_nested = !nested.is_empty();
        *self.payload = nested;
        if is_nested { Ok(()) } else { self.column(change, Side::After, index, true) }
    }
}
