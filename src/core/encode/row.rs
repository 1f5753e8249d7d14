//! Rows as sources give them: a heap tuple, or values one by one.

use std::cell::Cell;

use crate::datum::tuple::Tuple;
use crate::datum::{Form, Span};
use crate::error::{Code, Error, Fault, Result};
use crate::host::Host;
use crate::plan::{ColumnPlan, Plan};

/// An old or a new row of a table.
#[derive(Clone, Copy)]
pub enum Row<'a> {
    /// A heap tuple with its header, as the WAL or a table holds it.
    Heap(&'a [u8]),
    Values(&'a RowValues),
}

/// A row that is given value by value: one for each attribute of the table's layout, in that order.
///
/// A publication's row filter reads only heap tuples, so the source must apply it and leave it out of the plan.
#[derive(Default)]
pub struct RowValues {
    data: Vec<u8>,
    /// One for each attribute, and then one for each of `key_texts`.
    spans: Vec<Span>,
    key_texts: usize,
}

impl RowValues {
    /// Adds a value in its type's stored form, uncompressed and without a varlena header.
    pub fn push(&mut self, value: &[u8]) {
        let start = self.data.len() as u32;
        self.data.extend_from_slice(value);
        self.spans.push(Span { form: Form::Plain, start, end: self.data.len() as u32 });
    }

    /// Adds a null, which also stands for a dropped attribute.
    pub fn push_null(&mut self) {
        self.spans.push(Span::empty(Form::Null));
    }

    /// Adds a TOAST value that an update left alone, and that the source does not have.
    pub fn push_unchanged(&mut self) {
        self.spans.push(Span::empty(Form::Toasted));
    }

    /// Adds, after all attributes, PostgreSQL's text for the next one of the plan's `lookup_key`. `None` is a null or
    /// an unchanged TOAST value.
    pub fn push_key_text(&mut self, text: Option<&[u8]>) {
        match text {
            Some(text) => self.push(text),
            None => self.push_null(),
        }
        self.key_texts += 1;
    }

    /// Empties the row for the next one, and keeps its buffers.
    pub fn clear(&mut self) {
        self.data.clear();
        self.spans.clear();
        self.key_texts = 0;
    }

    #[inline(never)]
    fn locate(&self, plan: &Plan, spans: &mut Vec<Span>) -> Result<&[u8]> {
        if plan.published.as_ref().is_some_and(|published| published.has_row_filter()) {
            return Err(Error::new(
                Code::NotSupported,
                format!("the row filter of table {} cannot be applied to this source's rows", plan.name),
                "Let the server apply the publication's filter.",
            ));
        }
        if self.spans.len() != spans.len() + self.key_texts {
            return Err(row_error(Fault::Malformed, plan));
        }
        if u32::try_from(self.data.len()).is_err() {
            return Err(row_error(Fault::TooBig, plan));
        }
        spans.clone_from(&self.spans);
        Ok(&self.data)
    }
}

#[cold]
fn row_error(fault: Fault, plan: &Plan) -> Error {
    fault.at(&format!("a row of table {}", plan.name))
}

impl<'a> Row<'a> {
    /// Returns the heap tuple, if it is one.
    #[inline(always)]
    pub(super) fn tuple(self) -> Option<&'a [u8]> {
        match self {
            Self::Heap(tuple) => Some(tuple),
            Self::Values(_) => None,
        }
    }

    /// Finds each attribute's value. `spans` is a buffer that outlives the row.
    #[inline]
    pub(super) fn deform(self, plan: &Plan, spans: &'a mut Vec<Span>) -> Result<DeformedRow<'a>> {
        spans.resize(plan.storage.len(), Span::empty(Form::Null));
        let data = match self {
            Self::Heap(tuple) => Tuple::heap(tuple)
                .and_then(|tuple| tuple.locate(&plan.storage, spans))
                .map_err(|fault| row_error(fault, plan))?,
            Self::Values(values) => values.locate(plan, spans)?,
        };
        Ok(DeformedRow { data, spans: Cell::from_mut(&mut spans[..]).as_slice_of_cells() })
    }
}

/// A row whose attributes have been located.
#[derive(Clone, Copy)]
pub struct DeformedRow<'a> {
    data: &'a [u8],
    /// Cells, so that an oversized value can be struck out between tries.
    spans: &'a [Cell<Span>],
}

impl<'a> DeformedRow<'a> {
    pub fn span(&self, column: &ColumnPlan) -> Option<&'a Cell<Span>> {
        self.spans.get(column.position)
    }

    /// Returns the value, if it lies in the row as it is.
    #[inline(always)]
    pub fn plain(&self, column: &ColumnPlan) -> Option<&'a [u8]> {
        self.spans
            .get(column.position)
            .map(Cell::get)
            .filter(|span| span.form == Form::Plain)
            .map(|span| span.of(self.data))
    }

    /// Returns the text that the source gave for a part of the plan's `lookup_key`.
    pub fn key_text(&self, plan: &Plan, part: usize) -> Option<&'a [u8]> {
        let span = self.spans.get(plan.storage.len() + part)?.get();
        (span.form == Form::Plain).then(|| span.of(self.data))
    }

    /// Lets the host fetch the values that are in the TOAST table, as it does compressed ones.
    pub fn follow_toast(&self) {
        for span in self.spans.iter().filter(|span| span.get().form == Form::Toasted) {
            span.set(Span { form: Form::Packed, ..span.get() });
        }
    }

    #[inline]
    pub fn value(&self, column: &'a ColumnPlan) -> ColumnValue<'a> {
        let span = self.spans.get(column.position).map_or(Span::empty(Form::Null), Cell::get);
        match span.form {
            Form::Plain => ColumnValue::Plain(span.of(self.data)),
            Form::Packed => ColumnValue::Packed(span.of(self.data)),
            Form::Toasted => ColumnValue::Toasted,
            Form::Oversize | Form::OversizeUnchanged => ColumnValue::Withheld,
            Form::Null | Form::Missing if column.is_virtual => ColumnValue::Withheld,
            Form::Null => ColumnValue::Null,
            Form::Missing => column.missing.as_deref().map_or(ColumnValue::Null, ColumnValue::Plain),
        }
    }
}

/// What a change holds for one column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnValue<'a> {
    Plain(&'a [u8]),
    Packed(&'a [u8]),
    Null,
    /// Unchanged, and not in the WAL.
    Toasted,
    /// Too large, older than its type, or virtual.
    Withheld,
    /// Outside the replica identity.
    Unlogged,
}

impl<'a> ColumnValue<'a> {
    pub fn bytes(self, host: &'a dyn Host) -> Option<&'a [u8]> {
        match self {
            Self::Plain(bytes) => Some(bytes),
            Self::Packed(packed) => Some(host.unpack(packed)),
            _ => None,
        }
    }
}
