//! What the callbacks of one read share, and the steps that they have in common.

use std::cell::{Cell, RefCell};

use pgrx::pg_sys::{self, LogicalDecodingContext as Context, ReorderBufferTXN as Txn, XLogRecPtr};
use wal2cdc_core::Result;
use wal2cdc_core::encode::{Control, Transaction};

use super::output::Output;
use super::plugin::{OutputPlugin, Startup};
use super::transaction;
use crate::pg::catalog::historic::Replayed;
use crate::pg::compat;
use crate::pg::encoding::string_at;
use crate::pg::error::OrRaise;
use crate::pg::memory::MemoryContext;
use crate::pg::workarounds::callers_relations::CallersRelations;
use crate::pg::workarounds::send_queue::SendQueue;
use crate::pg::workarounds::synchronous_reply;

const CHANGES_PER_PROGRESS_REPORT: u32 = 100;

/// One read. It lives as long as the decoding context's memory: an error skips the shutdown callback.
pub(super) struct State<P> {
    /// With the memory for one callback.
    plugin: RefCell<(P, MemoryContext)>,
    queue: SendQueue,
    callers_relations: CallersRelations,
    changes: Cell<u32>,
    skips_replicated: bool,
}

impl<P> State<P> {
    pub fn new(plugin: P, startup: &Startup) -> Self {
        Self {
            plugin: RefCell::new((plugin, MemoryContext::for_rows())),
            queue: SendQueue::default(),
            callers_relations: CallersRelations::new(startup.over_replication),
            changes: Cell::new(0),
            skips_replicated: startup.skips_replicated,
        }
    }
}

/// A running callback.
pub(super) struct Callback<'a, P> {
    context: *mut Context,
    /// `None` while a slot is being made.
    state: Option<&'a State<P>>,
}

impl<P: OutputPlugin> Callback<'_, P> {
    /// # Safety
    /// The value must live only inside one of the callbacks for `P`, which has got this context.
    #[inline]
    pub unsafe fn new(context: *mut Context) -> Self {
        // SAFETY: only `startup` sets the pointer, to a state that outlives the callbacks.
        Self { context, state: unsafe { (*context).output_plugin_private.cast::<State<P>>().as_ref() } }
    }

    pub fn skips_replicated(&self) -> bool {
        self.state.is_some_and(|state| state.skips_replicated)
    }

    pub fn context(&self) -> &Context {
        // SAFETY: the context is live.
        unsafe { &*self.context }
    }

    pub fn reader(&self) -> &pg_sys::XLogReaderState {
        // SAFETY: the context has its reader.
        unsafe { &*self.context().reader }
    }

    /// Runs `work` in the callback's memory. The SQL functions copy each message into the current context, so sending
    /// must happen there too. `end_lsn` is 0 unless the callback finishes a transaction.
    #[inline]
    pub fn run(&self, end_lsn: XLogRecPtr, work: impl FnOnce(&mut P, &mut Output) -> Result<()>) {
        let Some(state) = self.state else { return };
        // SAFETY: this is inside a callback. The server raises an error if that may not write.
        let mut output = unsafe { Output::new(self.context, &state.queue, end_lsn) };
        let (plugin, memory) = &mut *state.plugin.borrow_mut();
        memory.scope(|| work(plugin, &mut output)).or_raise();
        plugin.free_memory();
        if end_lsn != 0 {
            // SAFETY: this is inside a callback, which has sent its messages.
            unsafe { synchronous_reply::ask_for_reply(self.context(), end_lsn) };
        } else if !compat::SERVER_REPORTS_PROGRESS {
            state.changes.set((state.changes.get() + 1) % CHANGES_PER_PROGRESS_REPORT);
            if state.changes.get() == 0 {
                output.report_progress(false);
            }
        }
    }

    /// Starts a run of changes. It must come before the catalog is read.
    #[inline]
    pub fn before_changes(&self) {
        self.state.into_iter().for_each(|state| state.callers_relations.enter_history());
    }

    /// Ends a run of changes. It must come before anything else is written.
    ///
    /// # Safety
    /// The transaction must be the callback's.
    #[inline]
    pub unsafe fn after_changes(&self, transaction: &Txn) {
        // SAFETY: the caller's promise.
        if let Some(replayed) = unsafe { Replayed::new(transaction) } {
            self.run(0, |plugin, output| plugin.after_changes(&replayed, output));
        }
    }

    /// Describes the transaction that the record being decoded ends.
    #[inline]
    pub fn ended(&self, transaction: &Txn) -> Transaction {
        // SAFETY: the reader stays at a record during a callback.
        transaction::ended(transaction, || unsafe { compat::record_data(self.reader()) })
    }

    pub fn control(&self, control: Control, end_lsn: XLogRecPtr, transaction: impl FnOnce() -> Transaction) {
        self.run(end_lsn, |plugin, output| plugin.control(control, transaction(), end_lsn, output))
    }

    /// Passes on a step that ends a prepared transaction, or its first phase.
    ///
    /// # Safety
    /// The transaction must be the callback's, and prepared.
    pub unsafe fn end_prepared(&self, transaction: *mut Txn, step: fn(&str) -> Control) {
        // SAFETY: the caller's promise. A prepared transaction has its name.
        let (transaction, name) = unsafe { (&*transaction, string_at((*transaction).gid)) };
        self.control(step(&name), transaction.end_lsn, || self.ended(transaction))
    }
}
