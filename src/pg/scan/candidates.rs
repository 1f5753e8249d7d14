//! Rows that a scan has read, for a query to choose from.
//!
//! The rows reach the query as a trigger's transition table does. So it sees only the columns that it is given.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum};

use crate::pg::catalog::relation::Relation;
use crate::pg::fmgr::spi;
use crate::pg::memory::MemoryContext;
use crate::pg::resource::Owned;
use crate::pg::tuple::{Row, new_descriptor, split};

/// The name of the candidates in a query, and of the column that counts them from 0.
pub const ROWS: &CStr = c"wal2cdc rows";
pub const ORDINAL: &CStr = c"wal2cdc ordinal";

/// Some columns of some rows of one table, on disk past `work_mem`.
pub struct Candidates<'a> {
    columns: &'a [usize],
    descriptor: pg_sys::TupleDesc,
    store: Owned<*mut pg_sys::Tuplestorestate>,
    count: usize,
    _memory: MemoryContext,
}

impl<'a> Candidates<'a> {
    pub(super) fn new(table: &Relation, columns: &'a [usize]) -> Self {
        let memory = MemoryContext::new(c"wal2cdc candidates");
        let descriptor = memory.enter(|| new_descriptor(ORDINAL, pg_sys::INT8OID, -1, columns.len()));
        table.with_descriptor(|source| {
            for (number, &position) in (2..).zip(columns) {
                let from = source.attributes()[position].attnum;
                // SAFETY: both descriptors have that attribute.
                unsafe { pg_sys::TupleDescCopyEntry(descriptor, number, source.as_ptr(), from) };
            }
        });
        // SAFETY: it only allocates.
        let new_store = || unsafe { pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem) };
        Self {
            columns,
            descriptor,
            store: Owned::acquire(|| memory.enter(new_store)),
            count: 0,
            _memory: memory,
        }
    }

    /// Adds a row of the table, whose TOAST values a snapshot or a lock protects.
    pub(super) fn push(&mut self, row: Row) {
        let (all, ordinal) = (row.deform(), Some(Datum::from(self.count)));
        let chosen: Vec<_> = [ordinal].into_iter().chain(self.columns.iter().map(|&at| all[at])).collect();
        let ((mut values, mut nulls), store) = (split(&chosen), self.store.get());
        // SAFETY: there is a value for each attribute, and the store copies them.
        unsafe {
            pg_sys::tuplestore_putvalues(store, self.descriptor, values.as_mut_ptr(), nulls.as_mut_ptr())
        };
        self.count += 1;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Tells for each row whether a query over [`ROWS`] gives its [`ORDINAL`].
    pub fn select(self, query: &[u8]) -> Vec<bool> {
        let mut rows =
            pg_sys::EphemeralNamedRelationData { reldata: self.store.get().cast(), ..Default::default() };
        rows.md.name = ROWS.as_ptr().cast_mut();
        (rows.md.tupdesc, rows.md.enrtuples) = (self.descriptor, self.count as f64);
        let mut chosen = vec![false; self.count];
        let choose = |row: &Row| {
            let ordinal = row.datum(0)?.of_type(&[pg_sys::INT8OID])?;
            chosen.get_mut(ordinal.value()).map(|is_chosen| *is_chosen = true)
        };
        // SAFETY: the store's rows fit the descriptor, and both live as long as `self`.
        unsafe { spi::query_over(&mut rows, query, choose) };
        // SAFETY: it is not used again.
        unsafe { pg_sys::tuplestore_end(self.store.get()) };
        chosen
    }
}
