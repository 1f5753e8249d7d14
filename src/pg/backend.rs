//! The state of this process: its database, its user and its transaction.

use pgrx::pg_sys;

/// The oid of the database that this process is connected to, or 0.
pub fn database() -> u32 {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::MyDatabaseId }.into()
}

pub(super) fn pid() -> i32 {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::MyProcPid }
}

pub fn is_superuser() -> bool {
    require_transaction();
    // SAFETY: it only reads the catalogs.
    unsafe { pg_sys::superuser() }
}

pub(super) fn is_walsender() -> bool {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::am_walsender }
}

/// This process's registration, if it is a background worker.
pub(super) fn worker_entry() -> Option<&'static pg_sys::BackgroundWorker> {
    // SAFETY: the entry is null, or stays as it is for as long as the process lives.
    unsafe { pg_sys::MyBgworkerEntry.as_ref() }
}

/// Whether the catalogs are read as of a change that is being decoded.
pub(super) fn has_historic_snapshot() -> bool {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::HistoricSnapshotActive() }
}

pub(super) fn is_in_transaction() -> bool {
    // SAFETY: it only reads the transaction's state.
    unsafe { pg_sys::IsTransactionState() }
}

pub(super) fn is_in_subtransaction() -> bool {
    // SAFETY: it only reads the transaction's state.
    unsafe { pg_sys::IsSubTransaction() }
}

pub(super) fn subtransaction_id() -> pg_sys::SubTransactionId {
    // SAFETY: it only reads the transaction's state.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// Whether the transaction has an id, as it does once it has written.
pub(super) fn has_xid() -> bool {
    // SAFETY: it only reads the transaction's state.
    pg_sys::InvalidTransactionId != unsafe { pg_sys::GetTopTransactionIdIfAny() }
}

/// The transaction's id. This assigns one if it has none.
pub fn xid() -> u32 {
    require_transaction();
    // SAFETY: there is a transaction.
    unsafe { pg_sys::GetTopTransactionId() }.into()
}

pub(super) fn resource_owner() -> pg_sys::ResourceOwner {
    // SAFETY: it only reads a global.
    unsafe { pg_sys::CurrentResourceOwner }
}

/// Raises an error outside a transaction, where reading a catalog would crash the server.
pub(super) fn require_transaction() {
    assert!(!resource_owner().is_null(), "wal2cdc needs a transaction here");
}

/// Runs `work`, and then makes the present memory context and resource owner current again. Starting or ending a
/// transaction or subtransaction changes both.
///
/// # Safety
/// `work` must not end the transaction that they belong to.
pub(super) unsafe fn keeping_context<T>(work: impl FnOnce() -> T) -> T {
    let saved = (super::memory::current(), resource_owner());
    let result = work();
    // SAFETY: the caller's promise.
    unsafe { (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = saved };
    result
}

/// Runs `work` in the present transaction, or else in one of its own. After an error the server aborts that.
pub fn in_transaction<T>(work: impl FnOnce() -> T) -> T {
    if is_in_transaction() {
        return work();
    }
    let transaction = || {
        // SAFETY: no transaction is running.
        unsafe { pg_sys::StartTransactionCommand() };
        let result = work();
        // SAFETY: it ends the transaction that was started above.
        unsafe { pg_sys::CommitTransactionCommand() };
        result
    };
    // SAFETY: the context and the owner are older than that transaction.
    unsafe { keeping_context(transaction) }
}

/// Random bytes that are fit for cryptography. `None` if the system has none.
pub fn random_bytes<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the buffer has that length.
    unsafe { pg_sys::pg_strong_random(bytes.as_mut_ptr().cast(), N) }.then_some(bytes)
}

/// Secret bytes from the control file, which are random for each cluster and shared by its standbys.
pub fn cluster_nonce() -> [u8; pg_sys::MOCK_AUTH_NONCE_LEN as usize] {
    // SAFETY: the nonce is an array of that length in shared memory.
    unsafe { *pg_sys::GetMockAuthenticationNonce().cast() }
}
