//! The results of functions that return a set of json values.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;

use pgrx::pg_sys::{self, Datum, ExprDoneCond, ReturnSetInfo, SetFunctionReturnMode as Mode};
use pgrx::{PgMemoryContexts, PgSqlErrorCode, PgTryBuilder, pg_guard};
use wal2cdc_core::Result;

use super::call::{Call, Returned};
use crate::pg::datum::new_varlena;
use crate::pg::memory;
use crate::pg::nodes::downcast;
use crate::pg::tuple::new_descriptor;

/// A set that is made in one call. The executor stores it, on disk past `work_mem`.
pub struct Spool<'a> {
    store: *mut pg_sys::Tuplestorestate,
    columns: pg_sys::TupleDesc,
    call: PhantomData<&'a Call>,
}

/// A set whose values are made on demand, one a call.
pub trait LazySet {
    fn next(&mut self) -> Result<Option<&[u8]>>;

    /// Gives back what it holds of the server's. After an error the abort does that instead.
    fn close(&mut self);
}

/// What a function keeps in `fn_extra`, for as long as its query runs.
type Running = RefCell<Option<Box<dyn LazySet>>>;

impl Call {
    /// Tells the executor how the set is returned. Raises an error if it takes none in that way.
    fn result_set(&self, mode: Mode::Type) -> *mut ReturnSetInfo {
        let set = self.result_info();
        // SAFETY: it is null or a live node.
        if unsafe { downcast::<ReturnSetInfo>(set) }.is_none_or(|set| set.allowedModes & mode as i32 == 0) {
            pgrx::ereport!(
                ERROR,
                PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                "set-valued function called in context that cannot accept a set"
            );
        }
        let set = set.cast::<ReturnSetInfo>();
        // SAFETY: that is what it is, and the function may fill it in.
        unsafe { (*set).returnMode = mode };
        set
    }

    /// Makes the result a [`Spool`]. The function then returns `()`.
    pub fn spool(&self) -> Spool<'_> {
        self.require_result(&[pg_sys::JSONOID]);
        // SAFETY: nothing else uses it before this returns.
        let set = unsafe { &mut *self.result_set(Mode::SFRM_Materialize) };
        let scrolls = set.allowedModes & Mode::SFRM_Materialize_Random as i32 != 0;
        // SAFETY: it only allocates.
        let new_store = || unsafe { pg_sys::tuplestore_begin_heap(scrolls, false, pg_sys::work_mem) };
        let make = || (new_store(), new_descriptor(c"data", pg_sys::JSONOID, -1, 0));
        // SAFETY: the query's context outlives the call. The executor takes both over.
        (set.setResult, set.setDesc) =
            unsafe { memory::switch_to((*set.econtext).ecxt_per_query_memory, make) };
        self.has_stored_result.set(true);
        Spool { store: set.setResult, columns: set.setDesc, call: PhantomData }
    }

    /// Returns the next value of a [`LazySet`]. `start` runs for the first.
    pub fn stream<S: LazySet + 'static>(&self, start: impl FnOnce() -> Result<S>) -> Result<Returned<'_>> {
        let (set, running) = (self.result_set(Mode::SFRM_ValuePerCall), self.running());
        // SAFETY: the set's info is live.
        let (query, argument) = (unsafe { (*set).econtext }, Datum::from(std::ptr::from_ref(running)));
        let mut stream = running.borrow_mut();
        if stream.is_none() {
            self.require_result(&[pg_sys::JSONOID]);
            *stream = Some(Box::new(start()?));
            // SAFETY: the executor runs the callback before it frees the function's memory.
            unsafe { pg_sys::RegisterExprContextCallback(query, Some(stop_early), argument) };
        }
        let value = stream.as_mut().map_or(Ok(None), |stream| stream.next())?;
        let is_done = value.is_none();
        // SAFETY: the function returns json, which is stored as text is.
        let result = unsafe { self.returning(|| value.map(new_varlena)) };
        if is_done {
            // SAFETY: it was registered with this context.
            unsafe { pg_sys::UnregisterExprContextCallback(query, Some(stop_early), argument) };
            stream.take().into_iter().for_each(|mut stream| stream.close());
        }
        let state = if is_done { ExprDoneCond::ExprEndResult } else { ExprDoneCond::ExprMultipleResult };
        // SAFETY: the set's info is live.
        unsafe { (*set).isDone = state };
        Ok(result)
    }

    fn running(&self) -> &Running {
        // SAFETY: the function's info is live, and nothing else uses it before this returns.
        let function = unsafe { &mut *self.function() };
        if function.fn_extra.is_null() {
            function.fn_extra =
                PgMemoryContexts::For(function.fn_mcxt).leak_and_drop_on_delete(Running::default()).cast();
        }
        // SAFETY: nothing else sets `fn_extra`, and its memory outlives the call.
        unsafe { &*function.fn_extra.cast() }
    }
}

/// Closes a stream that the executor does not read to its end, as under a LIMIT.
#[pg_guard]
unsafe extern "C-unwind" fn stop_early(running: Datum) {
    // SAFETY: `Call::stream` has registered this callback with that argument.
    let running = unsafe { &*running.cast_mut_ptr::<Running>() };
    running.take().into_iter().for_each(|mut stream| stream.close());
}

impl Spool<'_> {
    /// Adds values. Returns false if they do not fit `temp_file_limit`; the transaction must then fail.
    pub fn extend<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) -> bool {
        let push_all = || {
            values.for_each(|json| self.push(json));
            true
        };
        PgTryBuilder::new(AssertUnwindSafe(push_all))
            .catch_when(PgSqlErrorCode::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, |_| false)
            .execute()
    }

    fn push(&mut self, json: &[u8]) {
        let (mut value, mut is_null) = (new_varlena(json), false);
        // SAFETY: the store has one json column, and copies the value.
        unsafe { pg_sys::tuplestore_putvalues(self.store, self.columns, &raw mut value, &raw mut is_null) };
        // SAFETY: it is not used again.
        unsafe { pg_sys::pfree(value.cast_mut_ptr()) };
    }
}
