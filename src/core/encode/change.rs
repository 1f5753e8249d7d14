//! One row change: its old and new values, and the columns that each image takes from them.

use std::cell::Cell;

use super::row::{ColumnValue, DeformedRow};
use crate::datum::{Form, Span};
use crate::host::Host;
use crate::model::Identity;
use crate::options::{AfterImage, BeforeImage, Settings};
use crate::plan::ColumnPlan;
use crate::record::{RecordKind, Side};
use crate::template::PreparedPlan;

/// Which columns an image has.
#[derive(Clone, Copy)]
pub enum ImageColumns<'a> {
    Null,
    Columns(&'a [usize]),
    /// The key and the columns that changed.
    Changed,
}

#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub plan: &'a PreparedPlan,
    pub old: Option<DeformedRow<'a>>,
    pub new: Option<DeformedRow<'a>>,
    pub before: ImageColumns<'a>,
    pub after: ImageColumns<'a>,
    /// The WAL does not hold the old row as it was asked for.
    pub lacks_old_row: bool,
}

impl<'a> Change<'a> {
    /// Makes a change that has no images until [`Change::as_event`] chooses them.
    pub fn new(plan: &'a PreparedPlan, old: Option<DeformedRow<'a>>, new: Option<DeformedRow<'a>>) -> Self {
        Self { plan, old, new, before: ImageColumns::Null, after: ImageColumns::Null, lacks_old_row: false }
    }

    /// Strikes out the values that are older than their types, before anything reads them.
    #[inline]
    pub fn checked(self, host: &dyn Host) -> Self {
        if !self.plan.versioned.is_empty() {
            self.withhold_outdated(host);
        }
        self
    }

    #[inline(never)]
    fn withhold_outdated(&self, host: &dyn Host) {
        for (index, output) in &self.plan.versioned {
            for (side, row) in [(Side::Before, self.old), (Side::After, self.new)] {
                let Some(value) = row.map(|row| row.value(&self.plan.columns[*index])) else { continue };
                let mut check = |host: &dyn Host| {
                    if value.bytes(host).is_some_and(|bytes| output.is_outdated(bytes, host)) {
                        self.withhold(side, *index, host);
                    }
                };
                if let ColumnValue::Packed(_) = value { host.briefly(&mut check) } else { check(host) }
            }
        }
    }

    pub fn has_whole_old_row(&self) -> bool {
        self.old.is_some() && self.plan.identity == Identity::Full
    }

    /// Chooses the images for one kind of event.
    #[inline]
    pub fn as_event(mut self, kind: RecordKind, settings: &Settings) -> Self {
        let plan = self.plan;
        let (whole, is_update) = (self.has_whole_old_row(), kind == RecordKind::Update);
        if is_update || kind.is_delete() {
            let identified = self.old.is_some() || (is_update && plan.identity != Identity::Nothing);
            let available = match self.old {
                None => ImageColumns::Null,
                Some(_) if plan.fills(settings) => ImageColumns::Columns(&plan.sent),
                Some(_) => ImageColumns::Columns(&plan.logged_image),
            };
            self.before = match plan.before {
                _ if !identified => ImageColumns::Null,
                BeforeImage::None if is_update => ImageColumns::Null,
                BeforeImage::None | BeforeImage::Key if is_update || plan.key_is_logged => {
                    ImageColumns::Columns(&plan.key_image)
                }
                BeforeImage::Changed if whole && is_update => ImageColumns::Changed,
                _ => available,
            };
            let needs_whole = matches!(plan.before, BeforeImage::Changed | BeforeImage::Full)
                || (is_update && plan.after == AfterImage::Changed);
            self.lacks_old_row = !identified || (needs_whole && !whole);
        }
        self.after = match plan.after {
            _ if self.new.is_none() || kind.is_delete() => ImageColumns::Null,
            // A row that nothing identifies is sent whole.
            AfterImage::Key if !plan.key.is_empty() || plan.identity != Identity::Nothing => {
                ImageColumns::Columns(&plan.key_image)
            }
            AfterImage::Changed if whole && is_update => ImageColumns::Changed,
            _ => ImageColumns::Columns(&plan.sent),
        };
        self
    }

    pub fn image(&self, side: Side) -> ImageColumns<'a> {
        if side == Side::Before { self.before } else { self.after }
    }

    #[inline]
    pub fn value(&self, side: Side, column: &'a ColumnPlan) -> ColumnValue<'a> {
        let old = || self.old.filter(|_| column.logged).map(|old| old.value(column));
        let new = || self.new.map(|new| new.value(column));
        match side {
            Side::After => match new() {
                Some(ColumnValue::Toasted) => {
                    old().filter(|old| *old != ColumnValue::Null).unwrap_or(ColumnValue::Toasted)
                }
                new => new.unwrap_or(ColumnValue::Null),
            },
            // An update logs the old key only if it changed.
            Side::Before => old()
                .or_else(|| new().filter(|_| self.takes_key_from_new_row()))
                .unwrap_or(ColumnValue::Unlogged),
        }
    }

    fn takes_key_from_new_row(&self) -> bool {
        self.plan.before == BeforeImage::Key
    }

    /// Whether the stored bytes differ, which needs no decoding. The old row must hold the column.
    #[inline]
    pub fn differs(&self, index: usize, host: &dyn Host) -> bool {
        let column = &self.plan.columns[index];
        match (self.value(Side::Before, column), self.value(Side::After, column)) {
            (ColumnValue::Plain(old), ColumnValue::Plain(new)) => old != new,
            (ColumnValue::Withheld, ColumnValue::Withheld) => {
                self.span(Side::After, index).is_some_and(|span| span.get().form == Form::Oversize)
            }
            (old, new) if old == new => false,
            (
                old @ (ColumnValue::Plain(_) | ColumnValue::Packed(_)),
                new @ (ColumnValue::Plain(_) | ColumnValue::Packed(_)),
            ) => {
                let len = |value| match value {
                    ColumnValue::Packed(packed) => host.unpacked_len(packed),
                    _ => value.bytes(host).map_or(0, <[u8]>::len),
                };
                len(old) != len(new) || old.bytes(host) != new.bytes(host)
            }
            _ => true,
        }
    }

    pub fn changes_key(&self, host: &dyn Host) -> bool {
        self.old.is_some()
            && self.plan.key_is_logged
            && self.plan.key.iter().any(|&index| self.differs(index, host))
    }

    /// The columns of an image; none for a null one.
    pub fn columns<'s>(&'s self, side: Side, host: &'s dyn Host) -> impl Iterator<Item = usize> + 's {
        let (columns, only_changed): (&[usize], _) = match self.image(side) {
            ImageColumns::Null => (&[], false),
            ImageColumns::Columns(columns) => (columns, false),
            ImageColumns::Changed => (&self.plan.sent, true),
        };
        // Both lists are in table order, so one pass finds the key's columns.
        let mut key = self.plan.key_image.iter().peekable();
        // Nothing tells whether a virtual column has changed, so it is flagged and not left out.
        let may_differ = move |index: usize| self.plan.columns[index].is_virtual || self.differs(index, host);
        columns
            .iter()
            .copied()
            .filter(move |index| !only_changed || key.next_if_eq(&index).is_some() || may_differ(*index))
    }

    fn span(&self, side: Side, index: usize) -> Option<&'a Cell<Span>> {
        let row = if side == Side::Before { self.old } else { self.new };
        row?.span(&self.plan.columns[index])
    }

    /// Strikes a value out, so that the placeholder takes its place. An unchanged one goes on both sides, or it
    /// would count as changed.
    pub fn withhold(&self, side: Side, index: usize, host: &dyn Host) {
        let unchanged = self.has_whole_old_row() && self.new.is_some() && !self.differs(index, host);
        let (sides, form): (&[Side], _) = if unchanged {
            (&[Side::Before, Side::After], Form::OversizeUnchanged)
        } else {
            (&[side], Form::Oversize)
        };
        for span in sides.iter().filter_map(|&side| self.span(side, index)) {
            span.set(Span::empty(form));
        }
    }
}
