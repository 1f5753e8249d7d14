//! The server's callbacks for an output plugin. Each turns its pointers into safe values for an [`OutputPlugin`].

use std::ffi::c_char;

use pgrx::pg_sys::{self, LogicalDecodingContext as Context, ReorderBufferChangeType as Action};
use pgrx::pg_sys::{ReorderBufferChange, ReorderBufferTXN as Txn, XLogRecPtr};
use pgrx::{PgMemoryContexts, pg_guard};
use wal2cdc_core::encode::{Control, Message, Position};

use super::plugin::{OutputPlugin, RowChange, Startup};
use super::state::{Callback, State};
use super::transaction::{in_progress, with_origin};
use crate::pg::catalog::relation::Relation;
use crate::pg::encoding::string_at;
use crate::pg::error::OrRaise;
use crate::pg::memory::slice;
use crate::pg::toast::{self, IndirectPointers};
use crate::pg::tuple::tuple_bytes;
use crate::pg::workarounds::{prepared_rollback, restart_point, streamed_aborts, streamed_catalog};
use crate::pg::{backend, compat};

/// Exports an [`OutputPlugin`] as this library's.
macro_rules! output_plugin {
    ($plugin:ty) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn _PG_output_plugin_init(
                callbacks: *mut pgrx::pg_sys::OutputPluginCallbacks,
            ) {
                // SAFETY: the server passes its own struct to be filled.
                unsafe { callbacks.write($crate::pg::decoding::callbacks::of::<$plugin>()) }
            }
        };
    };
}
pub(crate) use output_plugin;

/// The callbacks that serve `P`.
pub fn of<P: OutputPlugin>() -> pg_sys::OutputPluginCallbacks {
    pg_sys::OutputPluginCallbacks {
        startup_cb: Some(startup::<P>),
        begin_cb: Some(begin::<P>),
        change_cb: Some(change::<P>),
        truncate_cb: Some(truncate::<P>),
        commit_cb: Some(commit::<P>),
        message_cb: Some(message::<P>),
        filter_by_origin_cb: Some(filter_by_origin::<P>),
        shutdown_cb: Some(shutdown),
        filter_prepare_cb: None,
        begin_prepare_cb: Some(begin_prepare::<P>),
        prepare_cb: Some(prepare::<P>),
        commit_prepared_cb: Some(commit_prepared::<P>),
        rollback_prepared_cb: Some(rollback_prepared::<P>),
        stream_start_cb: Some(stream_start::<P>),
        stream_stop_cb: Some(stream_stop::<P>),
        stream_abort_cb: Some(stream_abort::<P>),
        stream_prepare_cb: Some(prepare::<P>),
        stream_commit_cb: Some(stream_commit::<P>),
        stream_change_cb: Some(change::<P>),
        stream_message_cb: Some(message::<P>),
        stream_truncate_cb: Some(truncate::<P>),
    }
}

/// Where a change is in the WAL, and which subtransaction made it.
///
/// # Safety
/// The change must be the callback's.
#[inline]
unsafe fn position(change: *mut ReorderBufferChange) -> Position {
    // SAFETY: a change that is being replayed belongs to a transaction.
    unsafe { Position { lsn: (*change).lsn, xid: Some((*(*change).txn).xid.into()) } }
}

#[pg_guard]
unsafe extern "C-unwind" fn startup<P: OutputPlugin>(
    context: *mut Context,
    options: *mut pg_sys::OutputPluginOptions,
    creates_slot: bool,
) {
    // SAFETY: the server passes live structs, and leaves them to this callback.
    let (context, options) = unsafe { (&mut *context, &mut *options) };
    options.output_type = pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_TEXTUAL_OUTPUT;
    context.streaming = false;
    if creates_slot {
        return;
    }
    // SAFETY: this is the startup callback.
    let mut startup = unsafe { Startup::new(context) };
    let plugin = backend::in_transaction(|| P::start(&startup)).or_raise();
    plugin.configure(&mut startup).or_raise();
    let (state, context) = (State::new(plugin, &startup), startup.context);
    // SAFETY: this is the startup callback of an existing slot.
    unsafe { restart_point::recall_prepared_ddl(context) }.or_raise();
    context.output_plugin_private =
        PgMemoryContexts::For(context.context).leak_and_drop_on_delete(state).cast();
}

#[pg_guard]
unsafe extern "C-unwind" fn shutdown(context: *mut Context) {
    // SAFETY: the context is live until this returns; its memory frees the state right afterwards.
    unsafe { (*context).output_plugin_private = std::ptr::null_mut() }
}

// It cannot fail, and runs for every record, so it has no guard.
unsafe extern "C-unwind" fn filter_by_origin<P: OutputPlugin>(
    context: *mut Context,
    origin: pg_sys::RepOriginId,
) -> bool {
    // SAFETY: the server passes its live context.
    origin != 0 && unsafe { Callback::<P>::new(context) }.skips_replicated()
}

#[pg_guard]
unsafe extern "C-unwind" fn begin<P: OutputPlugin>(context: *mut Context, transaction: *mut Txn) {
    // SAFETY: the server passes live structs.
    let (callback, transaction) = unsafe { (Callback::<P>::new(context), &*transaction) };
    callback.before_changes();
    callback.run(0, |plugin, _| {
        plugin.begin(with_origin(callback.ended(transaction), transaction));
        Ok(())
    });
}

#[pg_guard]
unsafe extern "C-unwind" fn commit<P: OutputPlugin>(
    context: *mut Context,
    transaction: *mut Txn,
    _lsn: XLogRecPtr,
) {
    // SAFETY: the server passes live structs.
    let (callback, transaction) = unsafe { (Callback::<P>::new(context), &*transaction) };
    // SAFETY: it is the callback's transaction.
    unsafe { callback.after_changes(transaction) };
    callback.run(transaction.end_lsn, |plugin, output| plugin.commit(transaction.end_lsn, output));
}

#[pg_guard]
unsafe extern "C-unwind" fn change<P: OutputPlugin>(
    context: *mut Context,
    _transaction: *mut Txn,
    relation: pg_sys::Relation,
    change: *mut ReorderBufferChange,
) {
    // SAFETY: the server passes live structs, and holds the relation open until this returns.
    let (callback, relation) = unsafe { (Callback::<P>::new(context), Relation::new(relation)) };
    // SAFETY: it is an insert, update or delete, whose tuples the server holds until this returns.
    let [old, new] = unsafe { compat::tuples(change).map(|tuple| tuple_bytes(tuple)) };
    // SAFETY: the change is the callback's.
    let (action, at) = unsafe { ((*change).action, position(change)) };
    let row = match (action, new) {
        (Action::REORDER_BUFFER_CHANGE_INSERT, Some(new)) => RowChange::Insert { new },
        (Action::REORDER_BUFFER_CHANGE_UPDATE, Some(new)) => RowChange::Update { old, new },
        (Action::REORDER_BUFFER_CHANGE_DELETE, _) => RowChange::Delete { old },
        _ => return,
    };
    // SAFETY: the server has put the new tuple's TOAST values in memory, and keeps them until this returns.
    let trust =
        |tuple| relation.with_descriptor(|descriptor| unsafe { IndirectPointers::trust(tuple, descriptor) });
    let _pointers = new.filter(|tuple| toast::has_external(tuple)).and_then(trust);
    callback.run(0, |plugin, output| plugin.change(&relation, row, at, output));
}

#[pg_guard]
unsafe extern "C-unwind" fn truncate<P: OutputPlugin>(
    context: *mut Context,
    _transaction: *mut Txn,
    count: i32,
    relations: *mut pg_sys::Relation,
    change: *mut ReorderBufferChange,
) {
    // SAFETY: the server passes live structs.
    let (callback, at) = unsafe { (Callback::<P>::new(context), position(change)) };
    // SAFETY: it passes `count` relations, and holds them open until this returns.
    let relations: Vec<_> =
        unsafe { slice(relations, count as usize).iter().map(|&it| Relation::new(it)).collect() };
    callback.run(0, |plugin, output| plugin.truncate(&relations, at, output));
}

#[pg_guard]
unsafe extern "C-unwind" fn message<P: OutputPlugin>(
    context: *mut Context,
    transaction: *mut Txn,
    end_lsn: XLogRecPtr,
    transactional: bool,
    prefix: *const c_char,
    len: usize,
    content: *const c_char,
) {
    // SAFETY: the server passes live structs, and no transaction for some messages outside one.
    let (callback, transaction) = unsafe { (Callback::<P>::new(context), transaction.as_ref()) };
    // SAFETY: it passes a C string and `len` bytes.
    let (prefix, content) = unsafe { (string_at(prefix), slice(content.cast(), len)) };
    let message = Message { prefix: &prefix, content, transactional };
    if let Some(transaction) = transaction.filter(|_| transactional) {
        // The server does not say which subtransaction wrote it. Placed inside its own record, it is after the
        // start of that one and before the start of any later one, which is what STREAM_ABORT goes by.
        let at = Position { lsn: end_lsn - u64::from(transaction.end_lsn == 0), xid: None };
        callback.run(0, |plugin, output| plugin.message(message, at, output));
    } else {
        let start_lsn = callback.reader().ReadRecPtr;
        callback.run(end_lsn, |plugin, output| plugin.loose_message(message, start_lsn, end_lsn, output));
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn begin_prepare<P: OutputPlugin>(context: *mut Context, transaction: *mut Txn) {
    // SAFETY: the server passes a prepared transaction that it is about to replay.
    unsafe { prepared_rollback::expect_rollback(transaction) };
    // SAFETY: it passes live structs.
    let (callback, transaction) = unsafe { (Callback::<P>::new(context), &*transaction) };
    callback.before_changes();
    // SAFETY: a prepared transaction has its name.
    let name = unsafe { string_at(transaction.gid) };
    callback
        .control(Control::BeginPrepare(&name), 0, || with_origin(callback.ended(transaction), transaction));
}

#[pg_guard]
unsafe extern "C-unwind" fn prepare<P: OutputPlugin>(
    context: *mut Context,
    transaction: *mut Txn,
    _lsn: XLogRecPtr,
) {
    // SAFETY: the server passes live structs, and the transaction is prepared.
    unsafe {
        let callback = Callback::<P>::new(context);
        callback.after_changes(&*transaction);
        callback.end_prepared(transaction, |name| Control::Prepare(name));
        prepared_rollback::note_prepared(&mut *transaction);
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn commit_prepared<P: OutputPlugin>(
    context: *mut Context,
    transaction: *mut Txn,
    _lsn: XLogRecPtr,
) {
    // SAFETY: the server passes live structs, and the transaction is prepared.
    unsafe { Callback::<P>::new(context).end_prepared(transaction, |name| Control::CommitPrepared(name)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn rollback_prepared<P: OutputPlugin>(
    context: *mut Context,
    transaction: *mut Txn,
    _lsn: XLogRecPtr,
    _time: pg_sys::TimestampTz,
) {
    // SAFETY: the server passes live structs, and the transaction is prepared.
    unsafe { Callback::<P>::new(context).end_prepared(transaction, |name| Control::RollbackPrepared(name)) }
}

#[pg_guard]
unsafe extern "C-unwind" fn stream_start<P: OutputPlugin>(context: *mut Context, transaction: *mut Txn) {
    // SAFETY: the server passes a transaction that it is about to stream.
    unsafe { streamed_aborts::expect_aborts(transaction) };
    // SAFETY: it passes live structs.
    let (callback, transaction) = unsafe { (Callback::<P>::new(context), &*transaction) };
    callback.before_changes();
    // SAFETY: this is the callback that starts a block.
    unsafe { streamed_catalog::start_block(transaction) };
    callback.control(Control::StreamStart, 0, || with_origin(in_progress(transaction), transaction))
}

#[pg_guard]
unsafe extern "C-unwind" fn stream_stop<P: OutputPlugin>(context: *mut Context, transaction: *mut Txn) {
    // SAFETY: the server passes live structs, and leaves the transaction to this callback.
    let (callback, transaction) = unsafe { (Callback::<P>::new(context), &mut *transaction) };
    // SAFETY: it is the callback's transaction.
    unsafe { callback.after_changes(transaction) };
    streamed_catalog::end_block(transaction);
    callback.control(Control::StreamStop, 0, || in_progress(transaction));
}

#[pg_guard]
unsafe extern "C-unwind" fn stream_abort<P: OutputPlugin>(
    context: *mut Context,
    aborted: *mut Txn,
    _lsn: XLogRecPtr,
) {
    // SAFETY: the server passes live structs.
    let (callback, aborted) = unsafe { (Callback::<P>::new(context), &*aborted) };
    let mut transaction = in_progress(aborted);
    // SAFETY: a subtransaction points to its top-level one.
    if let Some(top) = unsafe { aborted.toptxn.as_mut() } {
        if !streamed_aborts::was_streamed(top) {
            return;
        }
        // SAFETY: this is the abort of its subtransaction.
        unsafe { streamed_aborts::renew_snapshot(callback.context(), top) };
        transaction = in_progress(top);
    }
    callback.control(
        Control::StreamAbort { xid: aborted.xid.into(), from_lsn: aborted.first_lsn },
        0,
        || transaction,
    );
}

#[pg_guard]
unsafe extern "C-unwind" fn stream_commit<P: OutputPlugin>(
    context: *mut Context,
    transaction: *mut Txn,
    _lsn: XLogRecPtr,
) {
    // SAFETY: the server passes live structs.
    let (callback, transaction) = unsafe { (Callback::<P>::new(context), &*transaction) };
    callback.control(Control::StreamCommit, transaction.end_lsn, || callback.ended(transaction))
}
