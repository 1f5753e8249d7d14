//! A publication's row filter, prepared for one table version.
//!
//! Tuples come as bytes. The core's reader takes them apart, since it checks each length and the server's does not.

use std::ffi::c_int;
use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, List};
use wal2cdc_core::datum::Form;
use wal2cdc_core::datum::tuple::Tuple;
use wal2cdc_core::error::Fault;
use wal2cdc_core::model::{RowFilter, Storage};

use crate::pg::catalog::relation::Relation;
use crate::pg::error::OrRaise;
use crate::pg::memory::{self, MemoryContext};
use crate::pg::nodes::StoredExpression;
use crate::pg::toast::Packed;
use crate::pg::tuple::{Descriptor, storage};

/// The range table index under which the catalog stores the filter's columns.
const TABLE: c_int = 1;

unsafe extern "C-unwind" {
    fn map_partition_varattnos(
        list: *mut List,
        table: c_int,
        to: pg_sys::Relation,
        from: pg_sys::Relation,
    ) -> *mut List;
}

/// A filter that the executor can evaluate. All that it points to is in its own memory.
#[derive(Debug)]
pub struct PreparedFilter {
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    slot: *mut pg_sys::TupleTableSlot,
    /// The attributes up to the last one that it reads.
    attributes: Vec<FilterAttribute>,
    positions: Vec<usize>,
    definition: String,
    _memory: MemoryContext,
}

#[derive(Debug)]
struct FilterAttribute {
    storage: Storage,
    by_value: bool,
    is_read: bool,
    /// Its value in the tuples that are older than it.
    missing: Option<Datum>,
}

/// What a tuple has for an attribute that the filter reads.
enum Found<'a> {
    Value(Option<Datum>),
    /// A pointer into the TOAST table.
    Toasted(&'a [u8]),
}

/// The filter as a list of conditions on the columns of `relation`, and the set of those that it reads.
fn conditions(
    filter: &StoredExpression,
    owner: &Relation,
    relation: &Relation,
) -> (*mut List, *mut pg_sys::Bitmapset) {
    let (from, to, mut read) = (owner.as_ptr(), relation.as_ptr(), null_mut());
    // SAFETY: the planner takes an expression, and a list takes any node.
    let list =
        unsafe { pg_sys::lappend(null_mut(), pg_sys::expression_planner(filter.parse().cast()).cast()) };
    // SAFETY: both relations are open. Columns that do not match are an error.
    let list = unsafe { pg_guard_ffi_boundary(|| map_partition_varattnos(list, TABLE, to, from)) };
    // SAFETY: a list is a node.
    unsafe { pg_sys::pull_varattnos(list.cast(), TABLE as _, &raw mut read) };
    (list, read)
}

impl PreparedFilter {
    /// Prepares a filter that is written for `owner`: the relation itself, or a table that it is a partition of.
    pub fn new(filter: &StoredExpression, owner: &Relation, relation: &Relation) -> Self {
        let memory = MemoryContext::small(c"wal2cdc row filter");
        let (state, context, slot, attributes) = memory.enter(|| {
            let (conditions, read) = conditions(filter, owner, relation);
            // SAFETY: the copy lives as long as the filter's memory.
            let copy =
                |own: Descriptor| unsafe { Descriptor::new(pg_sys::CreateTupleDescCopyConstr(own.as_ptr())) };
            let descriptor: Descriptor = relation.with_descriptor(copy);
            let describe = |form: &pg_sys::FormData_pg_attribute| {
                let member = c_int::from(form.attnum) - pg_sys::FirstLowInvalidHeapAttributeNumber;
                FilterAttribute {
                    storage: storage(form.attlen, form.attalign),
                    by_value: form.attbyval,
                    // SAFETY: the set is null or live.
                    is_read: unsafe { pg_sys::bms_is_member(member, read) },
                    missing: descriptor.missing(form.attnum.into()),
                }
            };
            let attributes: Vec<_> = descriptor.attributes().iter().map(describe).collect();
            // SAFETY: the descriptor outlives the slot.
            let slot = unsafe {
                pg_sys::MakeSingleTupleTableSlot(descriptor.as_ptr(), &raw const pg_sys::TTSOpsVirtual)
            };
            // SAFETY: it only allocates.
            let context = unsafe { &mut *pg_sys::CreateStandaloneExprContext() };
            context.ecxt_scantuple = slot;
            // SAFETY: the conditions are planned. The executor checks their columns' types against the slot's.
            (unsafe { pg_sys::ExecInitQual(conditions, null_mut()) }, &raw mut *context, slot, attributes)
        });
        let mut attributes: Vec<FilterAttribute> = attributes;
        let positions: Vec<_> = (0..attributes.len()).filter(|&at| attributes[at].is_read).collect();
        attributes.truncate(positions.last().map_or(0, |last| last + 1));
        let definition = filter.text().into_owned();
        Self { state, context, slot, attributes, positions, definition, _memory: memory }
    }

    /// Visits the attributes that the filter reads. The values lie in the tuple or in the current memory context.
    fn visit<'a>(&self, tuple: &'a [u8], mut visit: impl FnMut(usize, Found<'a>)) {
        let mut walk = || {
            let (mut values, mut offset) = (Tuple::heap(tuple)?, 0);
            for (position, attribute) in self.attributes.iter().enumerate() {
                let span = values.next(attribute.storage)?;
                let bytes = span.of(values.data);
                let found = match span.form {
                    _ if !attribute.is_read => None,
                    Form::Missing => Some(Found::Value(attribute.missing)),
                    Form::Toasted => Some(Found::Toasted(bytes)),
                    Form::Packed => Some(Found::Value(Some(Packed::check(bytes).datum()))),
                    Form::Plain => Some(Found::Value(Some(attribute.plain(
                        values.data,
                        offset,
                        span.start as usize,
                        bytes,
                    )))),
                    _ => Some(Found::Value(None)),
                };
                found.into_iter().for_each(|found| visit(position, found));
                offset = offset.max(span.end as usize);
            }
            Ok::<_, Fault>(())
        };
        walk().map_err(|fault| fault.at("a row that a publication filters")).or_raise()
    }

    fn set(&self, position: usize, value: Option<Datum>) {
        // SAFETY: the slot has room for each attribute.
        unsafe { *(*self.slot).tts_values.add(position) = value.unwrap_or(Datum::null()) };
        // SAFETY: as above.
        unsafe { *(*self.slot).tts_isnull.add(position) = value.is_none() };
    }

    /// Evaluates the filter. Each attribute that it reads must have been set from a tuple that is still live.
    fn evaluate(&self) -> bool {
        let (state, context, mut is_null) = (self.state, self.context, false);
        // SAFETY: nothing else uses the slot now.
        let slot = unsafe { &mut *self.slot };
        slot.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        slot.tts_nvalid = self.attributes.len() as _;
        // SAFETY: the state is null for a filter that is always true.
        let Some(evaluate) = unsafe { state.as_ref() }.and_then(|state| state.evalfunc) else { return true };
        // SAFETY: the expression was prepared for this slot, and reads only the attributes that are set.
        unsafe { pg_guard_ffi_boundary(|| evaluate(state, context, &raw mut is_null)) }.value() != 0
    }
}

impl FilterAttribute {
    /// The datum of a value that is not packed. Its `bytes` start at `start` of `data`, and the one before ends at
    /// `offset`.
    fn plain(&self, data: &[u8], offset: usize, start: usize, bytes: &[u8]) -> Datum {
        if self.by_value {
            let sign = bytes.last().map_or(0, |&last| i64::from(last.cast_signed()) >> 7);
            return bytes.iter().rev().fold(sign, |word, &byte| word << 8 | i64::from(byte)).into();
        }
        let (header, align) = match self.storage.length {
            Some(_) => (0, self.storage.align),
            None if start == offset + 1 => (1, 1),
            None => (pg_sys::VARHDRSZ, self.storage.align),
        };
        let whole = &data[start - header..start + bytes.len()];
        let is_aligned = whole.as_ptr().addr().is_multiple_of(align.into());
        if is_aligned { whole.as_ptr().into() } else { memory::copy([whole]).into() }
    }
}

impl RowFilter for PreparedFilter {
    fn positions(&self) -> &[usize] {
        &self.positions
    }

    fn definition(&self) -> &str {
        &self.definition
    }

    fn admits(&self, tuple: &[u8], old: Option<&[u8]>) -> bool {
        let mut toasted = Vec::new();
        self.visit(tuple, |position, found| match found {
            Found::Value(value) => self.set(position, value),
            Found::Toasted(_) => toasted.push(position),
        });
        if let Some(old) = old.filter(|_| !toasted.is_empty()) {
            self.visit(old, |position, found| {
                if let (Found::Value(Some(value)), Ok(at)) = (found, toasted.binary_search(&position)) {
                    self.set(toasted.remove(at), Some(value));
                }
            });
        }
        // A pointer that is left must not be followed, and a row too many is better than one lost.
        !toasted.is_empty() || self.evaluate()
    }

    fn admits_existing(&self, tuple: &[u8]) -> bool {
        self.visit(tuple, |position, found| match found {
            Found::Value(value) => self.set(position, value),
            Found::Toasted(pointer) => self.set(position, Some(Packed::check(pointer).datum())),
        });
        self.evaluate()
    }
}
