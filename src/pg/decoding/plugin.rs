//! What an output plugin implements in safe Rust, and what it is told at its start.

use pgrx::pg_sys::{self, LogicalDecodingContext};
use wal2cdc_core::Result;
use wal2cdc_core::encode::{Control, Message, Position, Transaction};

use super::output::Output;
use crate::pg::catalog::historic::Replayed;
use crate::pg::catalog::relation::Relation;
use crate::pg::encoding::{self, string_at};
use crate::pg::nodes::items;
use crate::pg::workarounds::two_phase_slot;
use crate::pg::{backend, compat};

/// One read of a slot. An error ends the read, and nothing that has not been acknowledged is lost.
pub trait OutputPlugin: Sized + 'static {
    /// Starts a read. It runs inside a transaction, and not while a slot is being made.
    fn start(startup: &Startup) -> Result<Self>;

    /// Tells the server how to decode, right after the start.
    fn configure(&self, startup: &mut Startup) -> Result<()>;

    fn begin(&mut self, transaction: Transaction);

    fn change(
        &mut self,
        relation: &Relation,
        change: RowChange,
        at: Position,
        output: &mut Output,
    ) -> Result<()>;

    fn truncate(&mut self, relations: &[Relation], at: Position, output: &mut Output) -> Result<()>;

    /// Takes a logical message that is a part of the transaction.
    fn message(&mut self, message: Message, at: Position, output: &mut Output) -> Result<()>;

    /// Takes a logical message outside any transaction, with the start and the end of its record.
    fn loose_message(
        &mut self,
        message: Message,
        start_lsn: u64,
        end_lsn: u64,
        output: &mut Output,
    ) -> Result<()>;

    /// Follows the changes of a transaction, or of a streamed block, that has changed the catalog.
    fn after_changes(&mut self, replayed: &Replayed, output: &mut Output) -> Result<()>;

    fn commit(&mut self, end_lsn: u64, output: &mut Output) -> Result<()>;

    /// Takes a step of a streamed or prepared transaction. `end_lsn` is 0 for one that does not end it.
    fn control(
        &mut self,
        control: Control,
        transaction: Transaction,
        end_lsn: u64,
        output: &mut Output,
    ) -> Result<()>;

    /// Frees what the last of these calls has needed.
    fn free_memory(&mut self);
}

/// A change of a row, with heap tuples as the WAL holds them.
#[derive(Clone, Copy)]
pub enum RowChange<'a> {
    Insert { new: &'a [u8] },
    Update { old: Option<&'a [u8]>, new: &'a [u8] },
    Delete { old: Option<&'a [u8]> },
}

/// A read that is about to begin.
pub struct Startup<'a> {
    pub(super) context: &'a mut LogicalDecodingContext,
    pub(super) over_replication: bool,
    pub(super) skips_replicated: bool,
}

impl<'a> Startup<'a> {
    /// # Safety
    /// Only in the startup callback of `context`.
    pub(super) unsafe fn new(context: &'a mut LogicalDecodingContext) -> Self {
        let over_replication = backend::is_walsender() && !backend::is_in_transaction();
        Self { context, over_replication, skips_replicated: false }
    }

    fn slot(&self) -> pg_sys::ReplicationSlotPersistentData {
        // SAFETY: this process holds the slot.
        unsafe { (*self.context.slot).data }
    }

    pub fn slot_name(&self) -> String {
        encoding::name(&self.slot().name)
    }

    /// Whether the reader is a replication client, and not an SQL function.
    pub fn is_over_replication(&self) -> bool {
        self.over_replication
    }

    /// The names and values that the reader has passed.
    pub fn options(&self) -> Vec<(String, Option<String>)> {
        // SAFETY: the list lasts as the context does.
        let options = unsafe { items::<pg_sys::DefElem>(self.context.output_plugin_options) };
        let read = |option: &pg_sys::DefElem| {
            // SAFETY: it only reads the option, which has an argument, and gives a C string.
            let value = || unsafe { string_at(pg_sys::defGetString(std::ptr::from_ref(option).cast_mut())) };
            // SAFETY: an option has a name.
            (unsafe { string_at(option.defname) }, (!option.arg.is_null()).then(value))
        };
        options.into_iter().map(read).collect()
    }

    /// Has large transactions decoded while they are in progress.
    pub fn enable_streaming(&mut self) {
        self.context.streaming = true;
    }

    /// Has prepared transactions decoded at their PREPARE. False if this slot cannot do that.
    pub fn enable_two_phase(&mut self) -> bool {
        let slot_has_it = self.slot().two_phase;
        compat::request_two_phase(self.context, slot_has_it)
    }

    /// Has prepared transactions decoded at their commit.
    pub fn disable_two_phase(&mut self) {
        self.context.twophase = false;
        // SAFETY: this process holds the slot.
        unsafe { two_phase_slot::leave_two_phase(self.context.slot) }
    }

    /// Leaves out the changes that were replicated from elsewhere.
    pub fn skip_replicated(&mut self) {
        self.skips_replicated = true;
    }
}
